//! Checkpoints: writing one commits a sync, and the last one is where a flow resumes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::Result;
use weir_lake::{Prepared, SyncNumber, Table};

use super::journal::record::Record;
use super::shape::Shape;
use super::status::Counts;
use crate::Project;
use crate::numbered::Numbered;

/// Where a table stands in a flow's syncs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    /// The last earlier sync that wrote to it. A table that lacks it was replaced behind Weir's back.
    pub published: SyncNumber,
    /// Its share of this sync, which may not have been published yet.
    pub pending: Option<Prepared>,
    /// The branch that takes its changes while it is reloaded.
    #[serde(default)]
    pub branch: Option<String>,
    /// With this sync the branch becomes the table.
    #[serde(default)]
    pub switches: bool,
    /// The sync that `pending` and `switches` belong to, if the table has been missing since.
    #[serde(default)]
    pub stranded: Option<SyncNumber>,
}

impl Standing {
    /// Whether `table` has every earlier sync, and the files of this one.
    pub fn is_held_by(&self, table: &Table, flow_id: &str, sync: SyncNumber) -> bool {
        let published = table.published(flow_id);
        published >= self.published
            && (published >= sync || self.pending.as_ref().is_none_or(|it| table.has_files_of(it)))
    }

    pub fn publish(&mut self, table: &mut Table, flow_id: &str, sync: SyncNumber) -> Result<()> {
        if let Some(prepared) = self.pending.take() {
            table.publish(&prepared, flow_id, sync)?;
            self.published = sync;
        }
        if std::mem::take(&mut self.switches) && self.branch.take().is_some() {
            table.adopt_branch(flow_id, sync)?;
            self.published = sync;
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableRecord {
    pub shape: Shape,
    pub standing: Standing,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub sync: SyncNumber,
    pub position: Option<serde_json::Value>,
    /// The runs that hold the flow's state.
    pub state: Vec<String>,
    /// The time by which deduplication forgets, in microseconds.
    pub clock: i64,
    pub tables: Vec<TableRecord>,
    #[serde(default)]
    pub journals: Vec<Record>,
    pub quarantine: Standing,
    pub last_quarantine_id: i64,
    /// Since the flow was created.
    pub counts: Counts,
    pub definition_version: u64,
    /// The SHA-256 of each plugin that made this sync.
    pub plugins: BTreeMap<String, String>,
}

pub struct Checkpoints(Numbered);

impl Checkpoints {
    pub fn new(project: &Project, flow_id: &str) -> Result<Self> {
        Ok(Self(Numbered(project.flow_store(flow_id)?.child("checkpoints")?)))
    }

    /// The last checkpoint, or that of a flow that has not begun.
    pub fn load(&self) -> Result<Checkpoint> {
        Ok(self.0.latest()?.map(|(_, checkpoint)| checkpoint).unwrap_or_default())
    }

    /// Returns false if another process has committed that sync.
    pub fn commit(&self, checkpoint: &Checkpoint) -> Result<bool> {
        self.0.put(checkpoint.sync.0, checkpoint)
    }

    pub fn remove_before(&self, sync: SyncNumber) -> Result<()> {
        self.0.remove_before(sync.0)
    }
}
