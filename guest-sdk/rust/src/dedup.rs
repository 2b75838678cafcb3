//! Deduplication policies: plugins that keep or drop a row in the light of what they stored for its key.

use crate::array::{Array, push_bit};
use crate::bindings::{dedup as raw, types as wire};
use crate::instance::{self, Export, Slot};
use crate::{Batch, Binary, Builder, Column, DataType, Options, Result, Setup};

/// Export it with [`export_dedup!`](crate::export_dedup). An error after `init` counts as a trap.
pub trait Dedup: Sized + 'static {
    /// Its options, each as `"name"` or `"name: help"`. Any other is an error before `init` runs.
    const OPTIONS: &[&str] = &[];

    /// Runs once for each instance. An error refuses the flow.
    fn init(options: &Options, setup: &mut Setup) -> Result<Self>;

    /// Gives each row a key; see [`Column::write_identity`]. A row whose key is NULL is kept unseen.
    fn keys(&mut self, batch: &Batch, keys: Builder<'_, Binary>) -> Result<()>;

    /// Gives each row a verdict. Rows come in source order, and no two in a call share a key.
    /// `stored` holds what was last stored for each row's key, or NULL.
    fn decide(&mut self, batch: &Batch, stored: Column<'_, Binary>, verdicts: &mut Verdicts) -> Result<()>;
}

/// Makes a [`Dedup`] the module's deduplication policy.
#[macro_export]
macro_rules! export_dedup {
    ($plugin:ty) => {
        $crate::__export!(dedup, $plugin);
        $crate::__declare!(Dedup, $plugin);
    };
}

/// One verdict for each row, in order.
pub struct Verdicts {
    keep: Vec<u8>,
    store: Array,
}

impl Verdicts {
    /// Keeps the next row. `None` leaves what is stored for its key.
    pub fn keep(&mut self, store: Option<&[u8]>) {
        self.push(true, store);
    }

    /// Drops the next row. `None` leaves what is stored for its key.
    pub fn discard(&mut self, store: Option<&[u8]>) {
        self.push(false, store);
    }

    fn push(&mut self, keep: bool, store: Option<&[u8]>) {
        push_bit(&mut self.keep, self.store.len, keep);
        Builder::<Binary>::new(&mut self.store).push(store);
    }
}

thread_local!(static PLUGIN: Slot = const { Slot::new(None) });

impl<P: Dedup> raw::Guest for Export<P> {
    fn init(setup: wire::Setup) -> Result<raw::Plan, String> {
        instance::init(&PLUGIN, setup, P::OPTIONS, P::init, |setup| {
            if !setup.writes.is_empty() || setup.stateful {
                return Err("a deduplication policy cannot write columns or use the state store".into());
            }
            Ok(raw::Plan { reads: setup.read_names() })
        })
    }

    fn keys(input: wire::Batch) -> Result<wire::Array, String> {
        instance::call(&PLUGIN, input, |plugin: &mut P, _, batch| {
            let mut keys = Array::new(DataType::Binary, batch.len());
            plugin.keys(batch, Builder::new(&mut keys))?;
            keys.expect_rows(batch.len(), "the column of keys")?;
            Ok(keys.split().0)
        })
    }

    fn decide(input: wire::Batch, stored: wire::Array) -> Result<raw::Verdict, String> {
        instance::call(&PLUGIN, input, |plugin: &mut P, _, batch| {
            let stored = Array::from_wire(DataType::Binary, batch.len(), vec![stored])?;
            let mut verdicts =
                Verdicts { keep: Vec::new(), store: Array::new(DataType::Binary, batch.len()) };
            plugin.decide(batch, Column::new(&stored), &mut verdicts)?;
            verdicts.store.expect_rows(batch.len(), "the list of verdicts")?;
            Ok(raw::Verdict { keep: verdicts.keep, store: verdicts.store.split().0 })
        })
    }
}
