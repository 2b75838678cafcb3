//! A plugin's code under its name and limits.

use std::sync::Arc;

use wasmtime::Store;
use wasmtime::component::Instance as Running;
use weir_core::{Error, Result, State, names};

use crate::instance::{Host, Instance};
use crate::limits::size;
use crate::voice::LogRate;
use crate::{Account, Code, Limits};

pub struct Plugin {
    pub name: String,
    pub code: Arc<Code>,
    pub limits: Limits,
    pub(crate) log_rate: LogRate,
    pub(crate) account: Account,
}

impl Plugin {
    pub fn new(name: &str, code: Arc<Code>, limits: Limits, account: Account) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), code, limits, log_rate: LogRate::default(), account })
    }

    /// A new instance, and what `set_up` makes of it.
    pub(crate) fn start<T>(
        self: &Arc<Self>,
        set_up: impl FnOnce(&mut Store<Host>, &Running) -> wasmtime::Result<Result<T, String>>,
    ) -> Result<(Instance, T)> {
        let mut instance = Instance::new(self.clone());
        let started = instance.call(self.limits.timeout, None, |store| {
            let running = self.code.ready.instantiate(&mut *store)?;
            set_up(store, &running)
        })?;
        let made = started.map_err(|trap| Error::new("plugin", format!("plugin `{}`: {trap}", self.name)))?;
        Ok((instance, made))
    }

    /// Notes that what a stage stores is about to grow or shrink, and fails if it would grow past the limit.
    pub fn count_state(&self, state: &dyn State, bytes: i64) -> Result<()> {
        if bytes == 0 || state.tally(bytes)? <= self.limits.state || bytes < 0 {
            return Ok(());
        }
        let message =
            format!("plugin `{}` would store more than {} of state", self.name, size(self.limits.state));
        Err(Error::new("limit", message).fix(format!(
            "make it delete keys, or raise the limit: ALTER PLUGIN {} SET 'state' = '…'",
            names::quoted(&self.name)
        )))
    }
}
