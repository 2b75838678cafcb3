//! A stage's state as one call sees it.

use std::collections::HashMap;
use std::sync::Arc;

use wasmtime::bail;
use weir_core::{Error, Result, State, StateEntry};

use crate::Plugin;
use crate::contract::weir::plugin::state;
use crate::instance::Host;

const KEY_BYTES: usize = 4 << 10;
pub const VALUE_BYTES: usize = 1 << 20;
/// Of the gets of one request, and of the puts of one call.
const TRANSFER_BYTES: usize = 128 << 20;

pub struct Pending {
    state: Arc<dyn State>,
    puts: HashMap<Vec<u8>, Option<Vec<u8>>>,
    put_bytes: usize,
    failure: Option<Error>,
}

impl Pending {
    pub fn new(state: Arc<dyn State>) -> Self {
        Self { state, puts: HashMap::new(), put_bytes: 0, failure: None }
    }

    /// Applies the puts if the call `succeeded`.
    pub fn end(self, plugin: &Plugin, succeeded: bool) -> Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        if !succeeded {
            return Ok(());
        }
        let entries: Vec<_> = self.puts.into_iter().map(|(key, value)| StateEntry { key, value }).collect();
        let size = |key: &[u8], value: &Option<Vec<u8>>| {
            value.as_ref().map_or(0, |it| (key.len() + it.len()) as i64)
        };
        let mut growth = 0;
        for entries in entries.chunks(128) {
            let before = self.state.get(&entries.iter().map(|it| &it.key[..]).collect::<Vec<_>>())?;
            let changes =
                entries.iter().zip(&before).map(|(it, old)| size(&it.key, &it.value) - size(&it.key, old));
            growth += changes.sum::<i64>();
        }
        plugin.count_state(&*self.state, growth)?;
        self.state.put(&entries)
    }
}

impl Host {
    fn pending(&mut self) -> wasmtime::Result<&mut Pending> {
        self.state
            .as_mut()
            .ok_or_else(|| wasmtime::format_err!("it used state in `init`, or without a stateful plan"))
    }
}

impl state::Host for Host {
    fn get(&mut self, keys: Vec<Vec<u8>>) -> wasmtime::Result<Vec<Option<Vec<u8>>>> {
        let (pending, mut values, mut bytes) = (self.pending()?, Vec::with_capacity(keys.len()), 0);
        // In parts, so that the same large value asked for many times is noticed in time.
        for keys in keys.chunks(128) {
            let stored = pending.state.get(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
            let stored = stored.inspect_err(|error| pending.failure = Some(error.clone()))?;
            for (key, stored) in keys.iter().zip(stored) {
                let value = pending.puts.get(key).cloned().unwrap_or(stored);
                bytes += value.as_ref().map_or(0, Vec::len);
                values.push(value);
            }
            if bytes > TRANSFER_BYTES {
                bail!("it asked for more than {} MiB of state at once", TRANSFER_BYTES >> 20);
            }
        }
        Ok(values)
    }

    fn put(&mut self, entries: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> wasmtime::Result<()> {
        let pending = self.pending()?;
        for (key, value) in entries {
            let value_bytes = value.as_ref().map_or(0, Vec::len);
            pending.put_bytes += key.len() + value_bytes + 64;
            if key.len() > KEY_BYTES || value_bytes > VALUE_BYTES || pending.put_bytes > TRANSFER_BYTES {
                bail!("it put more state than allowed (4 KiB a key, 1 MiB a value, 128 MiB a call)");
            }
            pending.puts.insert(key, value);
        }
        Ok(())
    }
}
