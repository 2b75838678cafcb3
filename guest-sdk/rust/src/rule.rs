//! Rules: plugins that validate rows.

use crate::bindings::{rule as raw, types as wire};
use crate::instance::{self, Export, Slot};
use crate::{Batch, Options, Rejection, Result, Setup};

/// Export it with [`export_rule!`](crate::export_rule).
pub trait Rule: Sized + 'static {
    /// The names of its options. Any other is an error before `init` runs.
    const OPTIONS: &[&str] = &[];

    /// Runs once for each instance. An error refuses the flow.
    fn init(options: &Options, setup: &mut Setup) -> Result<Self>;

    /// Names the rows that break the rule; see [`Batch::check_rows`]. An error counts as a trap.
    fn check(&mut self, batch: &Batch) -> Result<Vec<Rejection>>;
}

/// Makes a [`Rule`] the module's rule.
#[macro_export]
macro_rules! export_rule {
    ($plugin:ty) => {
        $crate::__export!(rule, $plugin);
    };
}

thread_local!(static PLUGIN: Slot = const { Slot::new(None) });

impl<P: Rule> raw::Guest for Export<P> {
    fn init(setup: wire::Setup) -> Result<raw::Plan, String> {
        instance::init(&PLUGIN, setup, P::OPTIONS, P::init, |setup| {
            if !setup.writes.is_empty() {
                return Err("a rule cannot write columns".into());
            }
            Ok(raw::Plan { reads: setup.read_names(), stateful: setup.stateful })
        })
    }

    fn check(input: wire::Batch) -> Result<Vec<wire::Rejection>, String> {
        instance::call(&PLUGIN, input, |plugin: &mut P, _, batch| {
            Ok(plugin.check(batch)?.into_iter().map(Rejection::into_wire).collect())
        })
    }
}
