//! What a flow tells about itself: counts and progress while it runs, and its last failure.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use weir_core::source::Backlog;
use weir_core::{Error, Result};

use crate::Project;

const FAILURE: &str = "failure.txt";

/// Source changes. Each that is read is then written, quarantined or dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub written: u64,
    pub quarantined: u64,
    pub dropped: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.quarantined += other.quarantined;
        self.dropped += other.dropped;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, written, quarantined, dropped } = self;
        write!(f, "{read} read, {written} written, {quarantined} quarantined, {dropped} dropped")
    }
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub flow: String,
    /// By this process.
    pub committed: Counts,
    /// Read since the last sync.
    pub uncommitted: u64,
    pub backlog: Option<Backlog>,
    /// Why the whole flow is not running.
    pub error: Option<Error>,
    /// Why some of its many tables are not.
    pub failed_tables: Vec<Error>,
}

impl Report {
    pub fn has_failed(&self) -> bool {
        self.error.is_some() || !self.failed_tables.is_empty()
    }
}

/// Keeps a flow's failures in the lake for `SHOW FLOWS`, or clears them.
pub fn record_failures(project: &Project, flow_id: &str, report: &Report) -> Result<()> {
    let store = project.flow_store(flow_id)?;
    let errors: Vec<String> =
        report.error.iter().chain(&report.failed_tables).map(Error::to_string).collect();
    if errors.is_empty() { store.delete(FAILURE) } else { store.put(FAILURE, errors.join("\n")) }
}

pub fn failure(project: &Project, flow_id: &str) -> Result<Option<String>> {
    Ok(project.flow_store(flow_id)?.get(FAILURE)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}
