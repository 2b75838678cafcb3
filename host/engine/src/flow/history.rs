//! A flow's recent syncs: for `SHOW SYNCS`, and to judge how much it rejects.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result};

use super::settings::MAX_RATIO;
use super::status::Counts;

const KEPT: usize = 50;
/// Fewer changes than this say little about a share.
const SAMPLE: u64 = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PastSync {
    pub sync: u64,
    /// In microseconds.
    pub at: i64,
    pub duration_ms: u64,
    pub counts: Counts,
    /// For each stage, the changes that broke it or failed in it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rules: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The hash of each plugin that made it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub plugins: BTreeMap<String, String>,
}

/// Newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct History(pub VecDeque<PastSync>);

impl History {
    pub fn add(&mut self, sync: PastSync) {
        if sync.counts.read > 0 || sync.note.is_some() {
            self.0.truncate(KEPT - 1);
            self.0.push_front(sync);
        }
    }

    /// When changes were last committed, in microseconds.
    pub fn last_read(&self) -> Option<i64> {
        self.0.iter().find(|sync| sync.counts.read > 0).map(|sync| sync.at)
    }

    /// Fails if a sync with these counts would quarantine more than `most` of its changes.
    pub fn judge(&self, counts: Counts, rules: &BTreeMap<String, u64>, most: f64) -> Result<()> {
        let (mut read, mut rejected) = (counts.read, counts.quarantined as f64);
        for earlier in self.0.iter().map(|sync| sync.counts).filter(|earlier| earlier.read > 0) {
            let taken = SAMPLE.saturating_sub(read).min(earlier.read);
            read += taken;
            rejected += (earlier.quarantined * taken) as f64 / earlier.read as f64;
        }
        if counts.quarantined == 0 || rejected / read as f64 <= most {
            return Ok(());
        }
        let rules: Vec<String> = rules.iter().map(|(rule, count)| format!("`{rule}` {count}")).collect();
        let message = format!(
            "{rejected:.0} of the last {read} changes are rejected ({}), and '{MAX_RATIO}' is {most}",
            rules.join(", ")
        );
        Err(Error::new("too-many-bad-rows", message).fix(format!(
            "nothing of this sync is committed; mend the stages or the data, or raise '{MAX_RATIO}'"
        )))
    }
}
