//! A flow's quarantine: a table of the changes that were rejected, and why.
//!
//! In a mutable flow a held entry has a `_key`, by which a later change finds and supersedes it.

pub mod entry;
mod follow;
pub mod settle;

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
    UInt32Array,
};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use weir_core::{Error, Key, Metadata, Result, State, Unusable, types};
use weir_lake::{Layout, StateStore, Table, Write};
use weir_stages::{Rejection, Work};

use self::entry::{flaws_of, key_texts};
use self::follow::Followed;
use super::Flow;
use super::checkpoint::Checkpoint;
use super::plan::Plan;

pub const HELD: &str = "held";
const SUPERSEDED: &str = "superseded";
/// The columns that statements do not see.
pub const OWN_COLUMNS: [&str; 2] = [Key::COLUMN, entry::REPLAY];

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let column = |name, data_type| Field::new(name, data_type, true);
    let texts = ["source_table", "position", "op", "key", "stage", "rule", "reason", "record"]
        .map(|name| column(name, DataType::Utf8));
    let first = [column("id", DataType::Int64), column("quarantined_at", types::timestamp_tz())];
    let last = [
        column("raw", DataType::Binary),
        column("state", DataType::Utf8),
        column(Key::COLUMN, DataType::Binary),
        column(entry::REPLAY, DataType::Utf8),
    ];
    Arc::new(Schema::new([&first[..], &texts, &last].concat()))
});

/// One of the text columns of entries.
pub fn texts<'a>(entries: &'a RecordBatch, name: &str) -> Result<&'a StringArray> {
    Ok(entries.column(entries.schema_ref().index_of(name)?).as_string())
}

fn with_columns(entries: &RecordBatch, replacements: Vec<(&str, ArrayRef)>) -> Result<RecordBatch> {
    let mut columns = entries.columns().to_vec();
    for (name, column) in replacements {
        columns[SCHEMA.index_of(name)?] = column;
    }
    types::batch(SCHEMA.clone(), columns, entries.num_rows())
}

/// Entries to add, each with the key that it is to be found by. No two have the same.
fn keyed(entries: RecordBatch, keys: Vec<Option<Key>>) -> Write {
    let mut numbers = 0..;
    let owners = keys.iter().map(|key| key.and_then(|_| numbers.next()).unwrap_or(Write::NO_KEY)).collect();
    Write { keys: keys.into_iter().flatten().collect(), rows: entries, owners, new_keys: true }
}

pub struct Quarantine {
    pub table: Table,
    pub last_id: i64,
    enabled: bool,
    copy_on_write: bool,
    swept: Option<Instant>,
    /// Marks the keys whose latest version was given up, so that the table's values are no guide to the source's.
    marks: Arc<dyn State>,
    pub given_up: u64,
}

impl Quarantine {
    /// Without a sync so far, numbering goes on from what an earlier flow of this name left.
    pub fn new(table: Table, checkpoint: &Checkpoint, flow: &Flow, state: &StateStore) -> Result<Self> {
        let (enabled, copy_on_write) = (flow.settings.quarantine, flow.settings.copy_on_write);
        let (last_id, given_up, marks) =
            (checkpoint.last_quarantine_id, checkpoint.given_up, state.namespace("given up"));
        let mut quarantine = Self { table, last_id, enabled, copy_on_write, swept: None, marks, given_up };
        if quarantine.table.snapshot().exists() {
            quarantine.prepare(false)?;
        }
        if checkpoint.sync.0 == 0 {
            let ids = Arc::new(SCHEMA.project(&[0])?);
            for rows in
                quarantine.table.snapshot().scans()?.into_iter().flat_map(|scan| scan.read(ids.clone()))
            {
                quarantine.last_id = rows?
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .iter()
                    .flatten()
                    .fold(quarantine.last_id, i64::max);
            }
        }
        Ok(quarantine)
    }

    pub fn prepare(&mut self, mutable: bool) -> Result<()> {
        if !self.enabled && !self.table.snapshot().exists() {
            return Ok(());
        }
        let key = if mutable { vec![Key::COLUMN.into()] } else { self.table.layout().key.clone() };
        self.table.evolve(&SCHEMA, Layout { key, copy_on_write: self.copy_on_write, ..Layout::default() })
    }

    /// Adds the batch's rejected changes, and supersedes what its changes replace.
    pub fn record(&mut self, plan: &Plan, work: &Work) -> Result<()> {
        if let Some((&change, rejection)) =
            work.rejected.iter().find(|(_, rejection)| rejection.fatal || !self.enabled)
        {
            return Err(refusal(plan, work, change, rejection)?);
        }
        let Followed { keys, latest } = self.follow(plan, work)?;
        if work.rejected.is_empty() {
            return Ok(());
        }
        let key_of = |change: u32| keys.get(&change).copied();
        let is_held = |change: u32| key_of(change).is_none_or(|key| latest.get(&key) == Some(&change));
        let changes = UInt32Array::from_iter_values(work.rejected.keys().copied());
        let held_keys: Vec<Option<Key>> =
            changes.values().iter().map(|&it| key_of(it).filter(|_| is_held(it))).collect();
        let texts = |text: &dyn Fn(u32, &Rejection) -> Option<String>| {
            Arc::new(
                work.rejected
                    .iter()
                    .map(|(&change, rejection)| text(change, rejection))
                    .collect::<StringArray>(),
            ) as ArrayRef
        };
        let raw = |&change: &u32| {
            flaws_of(work, change).iter().find_map(|flaw| match &flaw.unusable {
                Unusable::Record { raw, .. } => Some(raw),
                Unusable::Value { .. } => None,
            })
        };
        let now = TimestampMicrosecondArray::from_value(chrono::Utc::now().timestamp_micros(), changes.len());
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(self.last_id + 1..=self.last_id + changes.len() as i64)),
            Arc::new(now.with_data_type(types::timestamp_tz())),
            work.changes.metadata(Metadata::SourceTable, &changes)?,
            work.changes.metadata(Metadata::Position, &changes)?,
            work.changes.metadata(Metadata::Op, &changes)?,
            Arc::new(key_texts(plan, work, &changes)?),
            texts(&|_, rejection| Some(rejection.step.name().into())),
            texts(&|_, rejection| (!rejection.rules.is_empty()).then(|| rejection.rules.join(", "))),
            texts(&|_, rejection| Some(rejection.reasons.join("; "))),
            Arc::new(entry::records(plan, work, &changes)?),
            Arc::new(changes.values().iter().map(raw).collect::<BinaryArray>()),
            texts(&|change, _| Some(if is_held(change) { HELD } else { SUPERSEDED }.into())),
            Key::column(held_keys.iter().copied()),
            Arc::new(entry::particulars(plan, work, &changes)?),
        ];
        self.last_id += changes.len() as i64;
        self.table.write(keyed(types::batch(SCHEMA.clone(), columns, changes.len())?, held_keys))
    }
}

/// The tables of a flow share its quarantine.
pub fn namespace(plan: &Plan) -> Key {
    plan.hasher.bytes(format!("quarantine of {}", plan.shape.identity()).as_bytes())
}

fn refusal(plan: &Plan, work: &Work, change: u32, rejection: &Rejection) -> Result<Error> {
    let key = key_texts(plan, work, &UInt32Array::from(vec![change]))?;
    let key = if key.is_valid(0) { format!(" with the key {}", key.value(0)) } else { String::new() };
    let rules = if rejection.rules.is_empty() {
        String::new()
    } else {
        format!(" `{}`", rejection.rules.join("`, `"))
    };
    let (table, position) = (&plan.source.name, work.changes.positions.text(change as usize));
    let message = format!(
        "the row of {table} at {position}{key} failed the {}{rules}: {}",
        rejection.step.name(),
        rejection.reasons.join("; ")
    );
    let remedy = if rejection.fatal {
        "change the validation or its ON VIOLATION FAIL"
    } else {
        "set QUARANTINE_ENABLED = 'true'"
    };
    Ok(Error::new("bad-row", message).fix(format!(
        "nothing from this row on is committed; change the logic, \
         replace the file if it came from one, or {remedy}"
    )))
}
