//! Wakes the threads that wait for a table to change, when this process has committed to one.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

static RINGS: Mutex<u64> = Mutex::new(0);
static BELL: Condvar = Condvar::new();

pub fn ring() {
    *RINGS.lock().unwrap_or_else(PoisonError::into_inner) += 1;
    BELL.notify_all();
}

/// Waits until there have been more rings than were `heard`, or for `most`. Gives their number.
pub fn wait(heard: u64, most: Duration) -> u64 {
    let rings = RINGS.lock().unwrap_or_else(PoisonError::into_inner);
    *BELL.wait_timeout_while(rings, most, |rings| *rings == heard).unwrap_or_else(PoisonError::into_inner).0
}
