//! The idle instances of a stage or function, and how many rows a call of theirs should have.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use wasmtime::Store;
use weir_core::{Result, State};

use crate::columns::{self, Batch};
use crate::instance::{Host, Instance};
use crate::{Cost, Outcome, Plugin};

/// A call with several rows gets this share of the time. It is split if that is not enough, so a
/// row that loops is found quickly, and only a single row is ever blamed for the full time.
const BATCH_TIME_DIVISOR: u32 = 20;
/// Calls are sized to take this share of their time.
const AIM: f64 = 0.25;

pub struct Pool<G> {
    pub plugin: Arc<Plugin>,
    idle: Mutex<Vec<(Instance, G)>>,
    most_rows: AtomicUsize,
}

impl<G> Pool<G> {
    pub fn new(plugin: Arc<Plugin>, first: (Instance, G)) -> Self {
        Self { plugin, idle: Mutex::new(vec![first]), most_rows: usize::MAX.into() }
    }

    /// At the pace of the last call, more would come near the time limit.
    pub fn most_rows(&self) -> usize {
        self.most_rows.load(Ordering::Relaxed)
    }

    /// `start` makes an instance if none is idle.
    pub fn call<T>(
        &self,
        (columns, rows): (&[ArrayRef], usize),
        state: Option<&Arc<dyn State>>,
        start: impl FnOnce() -> Result<(Instance, G)>,
        call: impl FnOnce(&G, &mut Store<Host>, Batch) -> wasmtime::Result<Result<T, String>>,
    ) -> Outcome<T> {
        let idle = self.idle.lock().pop();
        let (mut instance, guest) = idle.map_or_else(start, Ok)?;
        let lowered: Vec<_> = columns.iter().map(|column| columns::lower(column)).collect();
        let (timeout, began) = (self.plugin.limits.timeout, Instant::now());
        let shared = timeout / BATCH_TIME_DIVISOR;
        let outcome = instance.call(if rows > 1 { shared } else { timeout }, state, |store| {
            call(&guest, store, Batch::of(&lowered, rows))
        })?;
        let (Plugin { name, code, account, .. }, time) = (&*self.plugin, began.elapsed());
        let (done, failures) = if outcome.is_ok() { (rows as u64, 0) } else { (0, 1) };
        account.charge(name, &code.hash, Cost { calls: 1, rows: done, failures, time });
        match &outcome {
            Err(trap) if rows > 1 => {
                tracing::debug!("plugin {name}: a call with {rows} rows failed: {}", trap.reason)
            }
            Err(trap) => account.note(name, "error", format!("a call failed: {}", trap.reason)),
            Ok(_) => {
                let fitting = (rows as f64 * AIM * shared.div_duration_f64(time)) as usize;
                // A few rows that were quick say nothing against the size that calls have now.
                let known = if fitting >= rows { self.most_rows() } else { 1 };
                self.most_rows.store(fitting.max(known), Ordering::Relaxed);
                if !instance.is_worn() {
                    self.idle.lock().push((instance, guest));
                }
            }
        }
        Ok(outcome)
    }
}
