//! How one source table, with the columns that it has now, becomes a table in the lake.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use weir_core::source::{SourceTable, restart_advice};
use weir_core::{Changes, Error, Key, KeyHasher, Op, Result, State, types};
use weir_lake::Snapshot;
use weir_stages::{Dedup, Pipeline, Step, Work};

use super::mapped::Mapping;
use super::shape::{Shape, same_names};
use super::{clean_advice, rebuild_advice};

pub enum RecordKey {
    None,
    Source(Vec<usize>),
    /// Columns that only a transformation produces.
    Output(Vec<usize>),
}

pub struct Plan {
    pub flow: String,
    pub source: SourceTable,
    pub shape: Shape,
    pub key: RecordKey,
    pub pipeline: Pipeline,
    pub mapping: Mapping,
    pub dedup: Option<Dedup>,
    pub dedup_state: Option<Arc<dyn State>>,
    /// How often each plugin has just failed.
    pub streaks: Option<Arc<dyn State>>,
    /// A column of the pipeline's output.
    pub precombine: Option<usize>,
    /// The pipeline's output, then the columns that Weir adds.
    pub stored: SchemaRef,
    /// Whether two rows with different keys in the source have different record keys.
    pub distinct_like_source: bool,
    /// Whether the source reports updates and deletes, and not only rows and tombstones.
    pub has_changes: bool,
    pub hasher: KeyHasher,
}

impl Plan {
    /// Whether it writes plain files that give the source's table if they are applied in order.
    pub fn is_change_log(&self) -> bool {
        !self.shape.layout.format.is_delta() && self.has_changes && self.dedup.is_none()
    }

    /// Whether a change makes the earlier ones of its key obsolete, as it does for those who apply plain files in order.
    pub fn follows_keys(&self) -> bool {
        self.shape.mutable || (self.is_change_log() && matches!(self.key, RecordKey::Source(_)))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.of_table(self.source.name.clone())
    }

    fn follows_source_key(&self) -> bool {
        same_names(&self.shape.key, &self.source.key)
    }

    fn reload_advice(&self) -> String {
        let path = self.source.path.as_ref().filter(|_| self.shape.is_replaceable());
        path.map_or_else(|| self.rebuild_advice(), |path| restart_advice(&self.flow, path))
    }

    fn is_mapped(&self) -> bool {
        !self.source.natives.is_empty()
    }

    /// A dataflow that was dropped would come back paused.
    fn rebuild_advice(&self) -> String {
        if self.is_mapped() { clean_advice(&self.flow) } else { rebuild_advice(&self.flow) }
    }

    pub fn refuse_other_shape(&self, known: &Shape) -> Result<()> {
        let Some(what) = self.shape.difference_from(known) else { return Ok(()) };
        let error = Error::new(
            "needs-rebuild",
            format!("{} is already being written, so its {what} cannot change", known.destination),
        );
        if what == "record key"
            && known.is_replaceable()
            && self.source.path.is_some()
            && self.follows_source_key()
        {
            return Err(error.fix(format!("undo the change, or {}", self.reload_advice())).waiting());
        }
        if what == "source table" {
            let name = &known.source_table;
            return Err(error.fix(format!("name the source of {name}, which it reads now; ALTER FLOW … SET SOURCE moves a flow to another.\nOr {}", rebuild_advice(&self.flow))));
        }
        Err(error.fix(format!("undo the change, or {}", self.rebuild_advice())))
    }

    /// Fails if the table as it is stored cannot take this plan's rows. `known` is its shape in this flow.
    pub fn check_fit(&self, stored: &Snapshot, known: Option<&Shape>) -> Result<()> {
        let table = &self.shape.destination;
        if known.is_none() && stored.has_rows() {
            let error = Error::new(
                "table-exists",
                format!("the table {table} already has rows, and a new flow starts with an empty one"),
            );
            let other = if self.is_mapped() { "name with a rule" } else { "TABLE_NAME" };
            return Err(error.fix(format!("choose another {other}, or delete it: {}", table.drop_command())));
        }
        let is_shared = |field: &Arc<Field>| types::find(stored.schema(), field.name()).is_some();
        if known.is_some_and(|shape| shape.vacant)
            && stored.has_rows()
            && !self.pipeline.output.fields().iter().any(is_shared)
        {
            let message = format!("{} has none of the columns of {table}", self.source.name);
            return Err(Error::new("unfit", message).fix("give it a flow and a table of its own"));
        }
        let (empty, afresh) = (Schema::empty(), known.is_none_or(|shape| shape.gives_way_to(&self.source)));
        weir_lake::merge_schemas(if afresh { &empty } else { stored.schema() }, &self.stored)
            .map(drop)
            .map_err(|error| self.explain(error))
    }

    pub fn explain(&self, error: Error) -> Error {
        let table = &self.shape.destination;
        match error.code {
            "type-change" => error
                .within(table)
                .fix(format!("cast it back in a transformation, or {}", self.reload_advice())),
            _ => error.within(table),
        }
    }

    pub fn keys(&self, rows: &RecordBatch, columns: &[usize]) -> Result<Vec<Option<Key>>> {
        self.hasher.rows(rows.project(columns)?.columns())
    }

    /// Does all that needs neither the order of batches nor the table.
    pub fn begin(&self, changes: Changes) -> Result<Work> {
        let keys = match &self.key {
            RecordKey::Source(columns) => self.keys(&changes.rows, columns)?,
            _ => Vec::new(),
        };
        let mut work = Work::new(changes, keys);
        if work.changes.unchanged.is_empty() && work.changes.marker().is_none() {
            self.admit(&mut work)?;
            if !self.mapping.needs_order() {
                self.pipeline.run(&mut work, false)?;
            }
        }
        Ok(work)
    }

    /// Leaves in `work` the rows that the stages are to see.
    pub fn admit(&self, work: &mut Work) -> Result<()> {
        let mutable = self.shape.mutable;
        let key_columns = if let RecordKey::Source(columns) = &self.key { &columns[..] } else { &[] };
        work.changes.flaws.retain(|flaw| flaw.column().is_none_or(|it| !self.mapping.unread.contains(&it)));
        let (flaws, ops) = (work.changes.flaws.clone(), work.changes.ops.clone());
        let own = work.changes.rows.columns()[..self.pipeline.input.fields().len()].to_vec();
        work.rows = types::batch(self.pipeline.input.clone(), own, ops.len())?;
        for flaw in flaws {
            let key_is_sound = flaw.column().is_some_and(|column| !key_columns.contains(&column));
            if !(mutable && ops[flaw.row] == Op::Delete && key_is_sound) {
                work.reject(flaw.row as u32, Step::Decode, None, flaw.reason);
            }
        }
        let keyless: Vec<u32> = work
            .keys
            .iter()
            .zip(0..)
            .filter(|(key, _)| mutable && key.is_none())
            .map(|(_, change)| change)
            .collect();
        for change in keyless {
            if !work.rejected.contains_key(&change) {
                work.reject(change, Step::Decode, None, self.null_key());
            }
        }
        if mutable && matches!(self.key, RecordKey::Output(_)) {
            for change in (0..).zip(&ops).filter(|(_, op)| **op == Op::Delete).map(|(change, _)| change) {
                let reason = "a transformation makes the record key, so a delete cannot find its row";
                work.reject(change, Step::Decode, None, reason.into());
            }
        }
        let keeps_deletes = !mutable && self.has_changes;
        work.retain(|_, change| keeps_deletes || ops[change as usize] != Op::Delete)
    }

    pub fn null_key(&self) -> String {
        format!("the record key ({}) is NULL", self.shape.key.join(", "))
    }
}
