//! A table's time in a flow, from its first copy until it is restarted or removed.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stay {
    pub number: u64,
    /// The requests to restart that have been followed.
    restarts: u64,
    pub left: bool,
}

impl Stay {
    /// Of a table that starts now, whatever was asked before.
    pub fn first(restarts: u64) -> Self {
        Self { restarts, ..Self::default() }
    }

    pub fn is_told_to_restart(&self, restarts: u64) -> bool {
        restarts > self.restarts
    }

    /// Begins another if the table is back or has been told to restart, and says whether it did.
    pub fn renew(&mut self, restarts: u64) -> bool {
        let due = self.left || self.is_told_to_restart(restarts);
        *self = Self { number: self.number + u64::from(due), restarts, left: false };
        due
    }
}
