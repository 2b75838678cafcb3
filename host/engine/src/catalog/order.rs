//! Orders: statements that a flow carries out between two syncs, and that wait in the catalog till then.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::flow::Way;

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    /// Rises by one with each order that a flow is given.
    pub number: u64,
    pub task: Task,
}

/// The catalog keeps its history, so no task holds a value of a row.
#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// `REPLAY` or `DISCARD`, with the name of the file that has the statement until it is done.
    Settle(String),
    /// A source table, and the hash of one of its record keys.
    Purge(Arc<str>, [u8; 16]),
    /// With the time in seconds, which names the archives.
    Clean(i64),
    /// The flow has another source. These are the definitions by which it read before.
    Switch {
        source: String,
        flow: String,
        keeps_position: bool,
    },
    Rebuild(Way),
    /// With the way of the rebuild, by which it is taken back if it has ended meanwhile.
    CancelRebuild(Way),
}
