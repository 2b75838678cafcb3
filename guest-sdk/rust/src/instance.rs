//! Keeps a plugin between the host's calls.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::thread::LocalKey;

use crate::bindings::types as wire;
use crate::{Batch, Options, Result, Setup, log};

/// Implements the raw interfaces for the plugin `P`. The export macros name it.
pub struct Export<P>(PhantomData<P>);

/// Holds the plugin of one interface. A static cannot be generic, so the plugin's type is erased.
pub(crate) type Slot = RefCell<Option<(Box<dyn Any>, Setup)>>;

/// Makes the plugin, puts it in the slot, and returns the plan made from what it declared.
pub(crate) fn init<P: 'static, Plan>(
    slot: &'static LocalKey<Slot>,
    setup: wire::Setup,
    known_options: &[&str],
    init: impl FnOnce(&Options, &mut Setup) -> Result<P>,
    plan: impl FnOnce(&Setup) -> Result<Plan, String>,
) -> Result<Plan, String> {
    log::report_panics();
    let (plugin, setup) = Setup::run(setup, known_options, init).map_err(|error| error.to_string())?;
    let plan = plan(&setup)?;
    slot.set(Some((Box::new(plugin), setup)));
    Ok(plan)
}

/// Hands a batch to the plugin in the slot.
pub(crate) fn call<P: 'static, R>(
    slot: &'static LocalKey<Slot>,
    batch: wire::Batch,
    body: impl FnOnce(&mut P, &Setup, &Batch) -> Result<R>,
) -> Result<R, String> {
    let result = slot.with_borrow_mut(|slot| {
        let found = slot.as_mut().and_then(|(plugin, setup)| Some((plugin.downcast_mut()?, &*setup)));
        let (plugin, setup) = found.ok_or("the plugin was called before `init`")?;
        body(plugin, setup, &Batch::from_wire(batch, setup.reads.iter().map(|field| &field.data_type))?)
    });
    result.map_err(|error| error.to_string())
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($interface:ident, $plugin:ty) => {
        const _: () = {
            type __WeirExport = $crate::Export<$plugin>;
    $crate::bindings::$interface::export!(__WeirExport with_types_in $crate::bindings::$interface);
        };
    };
}
