//! `TRACE`: the history of one key, from its flow's journal and quarantine.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, Schema, SchemaRef};
use weir_core::source::SourceTable;
use weir_core::{Error, Key, Result, json, types};
use weir_lake::{Snapshot, Store};
use weir_sql::{KeyOf, Kind};

use super::checkpoint::Checkpoint;
use super::journal::record::Origin;
use super::journal::rows::{self, DISCARD, REPAIR};
use super::logic::Version;
use super::orders::known::{Known, KnownTable};
use super::quarantine::{SCHEMA, entry, texts};
use super::{Checkpoints, Flow, seed};
use crate::Project;
use crate::catalog::Catalog;
use crate::listings::Columns;
use crate::tables::TableName;

const MOST_CHANGES: usize = 100_000;

#[derive(Default)]
pub struct Step<'a> {
    sequence: Option<i64>,
    position: String,
    time: Option<i64>,
    op: String,
    record: Option<String>,
    version: Option<&'a Version>,
    outcome: String,
    reason: Option<String>,
}

pub fn columns(steps: &[Step]) -> Columns {
    let texts = |text: &dyn Fn(&Step) -> Option<String>| {
        Arc::new(steps.iter().map(text).collect::<StringArray>()) as ArrayRef
    };
    let numbers = |number: fn(&Step) -> Option<i64>| {
        Arc::new(steps.iter().map(number).collect::<Int64Array>()) as ArrayRef
    };
    let times: TimestampMicrosecondArray = steps.iter().map(|step| step.time).collect();
    vec![
        ("sequence", numbers(|it| it.sequence)),
        ("position", texts(&|it| Some(it.position.clone()))),
        ("commit_time", Arc::new(times.with_data_type(types::timestamp_tz()))),
        ("op", texts(&|it| Some(it.op.clone()))),
        ("record", texts(&|it| it.record.clone())),
        ("version", numbers(|it| Some(it.version?.number as i64))),
        ("logic", texts(&|it| Some(it.version?.logic.description.clone()))),
        ("outcome", texts(&|it| Some(it.outcome.clone()))),
        ("reason", texts(&|it| it.reason.clone())),
    ]
}

struct Search<'a> {
    lake: &'a Store,
    flow: &'a Flow,
    checkpoint: &'a Checkpoint,
    table: &'a KnownTable,
    key_columns: SchemaRef,
    key: Key,
}

impl Project {
    pub(crate) fn trace(&self, catalog: &Catalog, wanted: &KeyOf) -> Result<Columns> {
        let flow = Flow::resolve(self, catalog, catalog.require(Kind::Flow, &wanted.flow)?)?;
        let mut checkpoint = Checkpoints::new(self, &flow.id)?.load()?;
        checkpoint.undo_rebuild();
        let known = Known::find(&flow, &checkpoint.tables, checkpoint.position.as_ref())?;
        let table = known.named(&flow, wanted.table.as_ref(), "TRACE")?;
        let (key_columns, key) = (table.key_columns()?, table.key(&wanted.values, flow.hasher)?);
        let search =
            Search { lake: &self.lake, flow: &flow, checkpoint: &checkpoint, table, key_columns, key };
        let mut steps = search.in_journal()?;
        search.in_quarantine(&mut steps).map(|()| columns(&steps))
    }
}

impl<'a> Search<'a> {
    fn matches(&self, rows: &RecordBatch) -> Result<Vec<bool>> {
        let keys = seed::keys_in(rows, &[types::column_names(&self.key_columns)], self.flow.hasher)?;
        Ok(keys.into_iter().map(|key| key == Some(self.key)).collect())
    }

    fn in_journal(&self) -> Result<Vec<Step<'a>>> {
        let (name, mut steps) = (&self.table.source.name, Vec::new());
        let Some(record) = self.checkpoint.journals.iter().rfind(|record| record.source_table == *name)
        else {
            tracing::warn!("{name} has no journal, so only its quarantined changes are known");
            return Ok(steps);
        };
        if !Origin::load(self.lake, &record.stem)?.is_some_and(|it| it.complete && !it.folded) {
            tracing::warn!(
                "the journal of {name} is incomplete or folded, so earlier changes may be missing"
            );
        }
        for generation in &record.generations {
            let journal = Snapshot::load(record.name(generation).store(self.lake)?)?;
            let schema = Arc::new(Schema::new(
                journal.schema().fields().iter().skip(rows::LEADING).cloned().collect::<Vec<_>>(),
            ));
            let excluded = self.flow.source.excluded(&SourceTable { schema, ..self.table.source.clone() });
            let fields = journal.schema().fields().iter().enumerate().skip(rows::LEADING);
            let own: Vec<usize> =
                fields.filter(|(_, it)| !excluded.contains(it.name())).map(|(at, _)| at).collect();
            let Some(counter) = journal.schema().fields().get(rows::SEQUENCE) else { continue };
            let spans = weir_lake::in_order(&journal.scans()?, counter)?;
            for batch in spans.into_iter().flat_map(|span| span.read(journal.schema().clone())) {
                let batch = batch?;
                let concerns = self.matches(&batch.project(&own)?)?.into_iter().zip(rows::ops(&batch)?);
                let mut is_known = !steps.is_empty();
                let concerns = concerns.map(|(is_key, op)| {
                    is_known |= is_key;
                    Some(is_key || (op.is_marker() && is_known))
                });
                let batch = filter_record_batch(&batch, &concerns.collect::<BooleanArray>())?;
                let mut records = Vec::new();
                json::for_each_row(&batch.project(&own)?, |text| records.push(text.to_owned()))?;
                for ((row, text), op) in records.into_iter().enumerate().zip(rows::ops(&batch)?) {
                    let [name, position] =
                        [rows::OP, rows::POSITION].map(|at| batch.column(at).as_string::<i32>().value(row));
                    let sequence = rows::sequences(&batch)[row];
                    let outcome = match name {
                        REPAIR => "repaired",
                        DISCARD => "discarded",
                        _ if sequence > record.merged => "waiting",
                        _ => "merged",
                    };
                    steps.push(Step {
                        sequence: Some(sequence),
                        position: position.into(),
                        time: Some(rows::times(&batch)[row]),
                        op: name.into(),
                        record: (!op.is_marker()).then_some(text),
                        version: self.checkpoint.logic.of_change(record, sequence),
                        outcome: outcome.into(),
                        reason: None,
                    });
                }
                if steps.len() > MOST_CHANGES {
                    let error = Error::new("limit", format!("the key has more than {MOST_CHANGES} changes"));
                    return Err(error.fix(format!("SELECT them from {}", record.name(generation))));
                }
            }
        }
        Ok(steps)
    }

    /// An entry tells what became of its change in the journal, unless a rebuild has handled that since.
    fn in_quarantine(&self, steps: &mut Vec<Step<'a>>) -> Result<()> {
        let (quarantine, mut found) =
            (Snapshot::load(TableName::quarantine(&self.flow.name).store(self.lake)?)?, Vec::new());
        for entries in quarantine.scans()?.into_iter().flat_map(|scan| scan.read(SCHEMA.clone())) {
            let entries = entries?;
            let by =
                |column| self.matches(&entry::parse_objects(texts(&entries, column)?, &self.key_columns)?);
            let (by_key, by_record) = (by("key")?, by("record")?);
            for row in (0..entries.num_rows()).filter(|&row| by_key[row] || by_record[row]) {
                let text =
                    |name| texts(&entries, name).map(|it| it.is_valid(row).then(|| it.value(row).to_owned()));
                if !text("source_table")?.is_some_and(|table| self.table.shape.was_filled_by(&table)) {
                    continue;
                }
                let (id, state) = (
                    entries.column(0).as_primitive::<Int64Type>().value(row),
                    text("state")?.unwrap_or_default(),
                );
                let step = Step {
                    position: text("position")?.unwrap_or_default(),
                    op: text("op")?.unwrap_or_default(),
                    record: text("record")?,
                    version: self.checkpoint.logic.of_entry(id),
                    outcome: format!("quarantined, {state}"),
                    reason: text("reason")?,
                    ..Step::default()
                };
                found.push((id, state, step));
            }
        }
        found.sort_by_key(|(id, ..)| *id);
        let (mut older, mut replayed) = (Vec::new(), HashSet::new());
        for (_, state, entry) in found {
            let is_same = |a: Option<&Version>, b: Option<&Version>| {
                a.map(std::ptr::from_ref) == b.map(std::ptr::from_ref)
            };
            // A rebuild meets a repair in the place of its original.
            let is_repaired = replayed.contains(&entry.position);
            replayed.extend((state == "replayed").then(|| entry.position.clone()));
            let is_own = |it: &&mut Step| {
                it.position == entry.position && (it.op == entry.op || is_repaired && it.op == REPAIR)
            };
            match steps.iter_mut().rfind(is_own) {
                Some(step) if state == "superseded" && !is_same(step.version, entry.version) => {}
                Some(step) => {
                    *step = Step { sequence: step.sequence, time: step.time, op: step.op.clone(), ..entry }
                }
                None => older.push(entry),
            }
        }
        steps.splice(..0, older);
        Ok(())
    }
}
