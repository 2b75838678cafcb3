//! Checkpoints: writing one commits a sync, and the last one is where a flow resumes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::source::{Natives, SourceTable};
use weir_core::{Error, Result, types};
use weir_lake::{Prepared, SyncNumber, Table};

use super::history::History;
use super::journal::record::Record;
use super::logic::Versions;
use super::rebuild::{Epochs, Rebuild, Way};
use super::shape::Shape;
use super::status::Counts;
use crate::Project;
use crate::catalog::Entry;
use crate::catalog::order::Task;
use crate::monitor::meter::Committed;
use crate::monitor::model::FlowState;
use crate::numbered::Numbered;
use crate::tables::TableName;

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
    /// Its plain files tell of a reload, whose rows must come after the changes so far, and so as changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reloaded: bool,
}

impl Standing {
    /// Whether `table` has every earlier sync, and the files of this one.
    pub fn is_held_by(&self, table: &Table, flow_id: &str, sync: SyncNumber) -> Result<bool> {
        let published = table.published(flow_id);
        if published > sync {
            // It passes if the process before this one has only just committed.
            let (table, (published, sync)) = (table.snapshot().location(), (published.0, sync.0));
            let message = format!(
                "the table at {table} has sync {published}, but the last checkpoint in _weir/flows/{flow_id} is {sync}"
            );
            return Err(Error::retry("damaged", message).fix("restore the whole lake from one backup"));
        }
        Ok(published >= self.published
            && (published >= sync || self.pending.as_ref().map_or(Ok(true), |it| table.has_files_of(it))?))
    }

    /// Takes a table that was just opened to its branch, and publishes what `sync` left. Says whether it has all.
    pub fn reopen(&mut self, table: &mut Table, flow_id: &str, sync: SyncNumber) -> Result<bool> {
        self.branch.take_if(|_| self.switches && table.published(flow_id) >= sync);
        let found = self.branch.as_ref().map_or(Ok(true), |branch| table.resume_branch(branch))?;
        let is_whole = found && self.is_held_by(table, flow_id, sync)?;
        if is_whole { self.publish(table, flow_id, sync) } else { Ok(()) }.map(|()| is_whole)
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
    /// As it was last read, for statements that must work while the source is away.
    #[serde(default)]
    pub source: Option<LastSeen>,
    /// The policy of deduplication that has seen all its rows, or nothing. Early records do not say.
    #[serde(default)]
    pub deduplicated_by: Option<String>,
    /// It may have rows of an earlier source, which a reload would not bring back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_former_rows: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastSeen {
    path: Option<[String; 3]>,
    schema: String,
    key: Vec<String>,
    revision: String,
    #[serde(default, skip_serializing_if = "Natives::is_empty")]
    natives: Natives,
}

impl LastSeen {
    pub fn of(table: &SourceTable) -> Result<Self> {
        let SourceTable { path, key, revision, natives, .. } = table.clone();
        Ok(Self { path, schema: weir_lake::schema_to_json(&table.schema)?, key, revision, natives })
    }
}

impl TableRecord {
    pub fn source_table(&self) -> Result<Option<SourceTable>> {
        let Some(LastSeen { path, schema, key, revision, natives }) = self.source.clone() else {
            return Ok(None);
        };
        let (name, schema) = (self.shape.source_table.clone(), weir_lake::schema_from_json(&schema)?);
        Ok(Some(SourceTable {
            name,
            path,
            schema,
            key,
            delete_carries: None,
            stay: self.shape.stay,
            revision,
            natives,
        }))
    }

    /// Whether the record key is of the source's columns, and the append-only table lacks their values.
    pub fn has_lost_key(&self) -> Result<bool> {
        let (shape, source) = (&self.shape, self.source_table()?);
        let is_in_source =
            |name: &String| source.as_ref().is_some_and(|it| types::find(&it.schema, name).is_some());
        Ok(!shape.mutable
            && !shape.key.is_empty()
            && shape.key.iter().all(is_in_source)
            && shape.key_carriers().is_empty())
    }

    pub fn vacate(&mut self) {
        self.shape.vacate();
        (self.source, self.has_former_rows) = (None, true);
    }
}

/// How an order ended: with an answer, or an error's message and fix.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub order: u64,
    /// In seconds.
    pub at: i64,
    pub result: Result<String, (String, Option<String>)>,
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
    /// The number of keys that the state marks as given up.
    #[serde(default)]
    pub given_up: u64,
    /// Since the flow was created or cleaned.
    pub counts: Counts,
    pub definition_version: u64,
    /// The SHA-256 of each plugin that made this sync.
    pub plugins: BTreeMap<String, String>,
    #[serde(default)]
    pub history: History,
    /// The last order that was carried out, and the recent outcomes, for the statements that wait.
    #[serde(default)]
    pub obeyed: u64,
    #[serde(default)]
    pub outcomes: Vec<Outcome>,
    /// The number of times that the flow has begun on another source.
    #[serde(default)]
    pub switches: u64,
    /// It was cleaned, and is to read all that its source has.
    #[serde(default)]
    pub from_start: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebuild: Option<Rebuild>,
    /// The last order for which a rebuild was given up.
    #[serde(default)]
    pub undone_for: u64,
    /// Rows were purged, repaired or discarded, which its source knows nothing of.
    #[serde(default)]
    pub is_edited: bool,
    #[serde(default)]
    pub epochs: Epochs,
    #[serde(default)]
    pub logic: Versions,
    /// The tables that an open order is about to empty and forget.
    #[serde(skip)]
    pub cleaned: Vec<TableName>,
}

impl Checkpoint {
    /// Makes it what the flow's open orders will, as far as checking a definition needs.
    pub fn anticipate(&mut self, entry: &Entry) {
        let obeyed = self.obeyed;
        for order in entry.orders.iter().filter(|order| order.number > obeyed) {
            if let Task::Clean(_) | Task::Rebuild(_) | Task::CancelRebuild(_) = order.task {
                self.undo_rebuild();
            }
            if let Task::Rebuild(way) = &order.task {
                self.tables.iter_mut().for_each(|table| table.shape.yields = true);
                if let Way::Source { start, .. } = way {
                    self.position.clone_from(start);
                }
            }
            if let Task::Clean(_) | Task::Switch { keeps_position: false, .. } = order.task {
                self.position = None;
            }
            if let Task::Clean(_) = order.task {
                self.cleaned.extend(self.tables.drain(..).map(|table| table.shape.destination));
            }
            if let Task::Switch { .. } = order.task {
                self.tables.iter_mut().for_each(TableRecord::vacate);
            }
        }
    }

    pub fn for_meter(&self) -> Committed {
        Committed {
            counts: self.counts,
            history: self.history.clone(),
            destinations: self.tables.iter().map(|table| table.shape.destination.clone()).collect(),
            has_quarantined: self.last_quarantine_id > 0,
            is_reading: self.position.is_some() && self.rebuild.is_none(),
            state: self.rebuild.as_ref().map(|_| FlowState::Rebuilding),
        }
    }

    /// The part of the state that belongs to the present source.
    pub fn source_namespace(&self) -> String {
        self.epochs.source_namespace(self.switches)
    }
}

pub struct Checkpoints(Numbered);

impl Checkpoints {
    pub fn new(project: &Project, flow_id: &str) -> Result<Self> {
        Ok(Self(Numbered(project.flow_store(flow_id)?.child("checkpoints")?)))
    }

    /// The last checkpoint, or that of a flow that has not begun.
    pub fn load(&self) -> Result<Checkpoint> {
        let latest = self.0.latest().map_err(|error| match error.code {
            "damaged" => error.fix(
                "restore the file from a backup, or start over: DROP FLOW, DROP TABLE, and create it again",
            ),
            _ => error,
        });
        Ok(latest?.map(|(_, checkpoint)| checkpoint).unwrap_or_default())
    }

    pub fn make_durable(&self) -> Result<()> {
        self.0.make_durable()
    }

    /// Returns false if another process has committed that sync.
    pub fn commit(&self, checkpoint: &Checkpoint) -> Result<bool> {
        self.0.put(checkpoint.sync.0, checkpoint)
    }

    pub fn remove_before(&self, sync: SyncNumber) -> Result<()> {
        self.0.remove_before(sync.0)
    }
}
