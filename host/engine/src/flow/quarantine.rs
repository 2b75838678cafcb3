//! A flow's quarantine: a table of the changes that were rejected, and why.
//!
//! In a mutable flow a held entry has a `_key`, by which a later change finds and supersedes it.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, StringArray, TimestampMicrosecondArray, UInt32Array,
    new_null_array,
};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use weir_core::{Error, Flaw, Key, KeyMap, Metadata, Result, ResultExt, Unusable, json, types};
use weir_lake::{Found, Layout, Table, Write};
use weir_stages::{Rejection, Work};

use super::Flow;
use super::plan::{Plan, RecordKey};

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let column = |name, data_type| Field::new(name, data_type, true);
    let texts = ["source_table", "position", "op", "key", "stage", "rule", "reason", "record"]
        .map(|name| column(name, DataType::Utf8));
    let first = [column("id", DataType::Int64), column("quarantined_at", types::timestamp_tz())];
    let last = [
        column("raw", DataType::Binary),
        column("state", DataType::Utf8),
        column(Key::COLUMN, DataType::Binary),
    ];
    Arc::new(Schema::new([&first[..], &texts, &last].concat()))
});

pub struct Quarantine {
    pub table: Table,
    pub last_id: i64,
    enabled: bool,
    copy_on_write: bool,
}

impl Quarantine {
    /// Without `last_id`, numbering goes on from what an earlier flow of this name left.
    pub fn new(table: Table, last_id: Option<i64>, flow: &Flow) -> Result<Self> {
        let (enabled, copy_on_write) = (flow.settings.quarantine, flow.settings.copy_on_write);
        let mut quarantine = Self { table, last_id: last_id.unwrap_or(0), enabled, copy_on_write };
        if last_id.is_none() {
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

    pub fn prepare_for(&mut self, plan: &Plan) -> Result<()> {
        if !self.enabled && !self.table.snapshot().exists() {
            return Ok(());
        }
        let key = if plan.shape.mutable { vec![Key::COLUMN.into()] } else { self.table.layout().key.clone() };
        self.table.evolve(&SCHEMA, Layout { key, copy_on_write: self.copy_on_write, ..Layout::default() })
    }

    /// Which of `keys` have a held entry.
    pub fn held(&mut self, plan: &Plan, keys: &[Key]) -> Result<KeyMap<()>> {
        if !self.table.may_have_keys()? {
            return Ok(KeyMap::default());
        }
        let namespace = namespace(plan);
        let found = self.table.current(
            keys.iter().map(|key| key.within(namespace)).collect(),
            &Arc::new(SCHEMA.project(&[0])?),
        )?;
        Ok(found.keys.into_iter().map(|key| (key.within(namespace), ())).collect())
    }

    fn supersede(&mut self, keys: Vec<Key>) -> Result<()> {
        let Found { rows, keys } = self.table.current(keys, &SCHEMA)?;
        let (mut columns, count) = (rows.columns().to_vec(), keys.len());
        columns.truncate(columns.len() - 2);
        columns.extend([
            Arc::new(StringArray::from(vec!["superseded"; count])),
            new_null_array(&DataType::Binary, count),
        ]);
        self.table.write(Write {
            keys,
            new_keys: count == 0,
            ..Write::append(types::batch(SCHEMA.clone(), columns, count)?)
        })
    }

    /// After a truncate.
    pub fn supersede_all(&mut self, plan: &Plan) -> Result<()> {
        if !self.table.may_have_keys()? {
            return Ok(());
        }
        for rows in self.table.scans()?.into_iter().flat_map(|scan| scan.read(SCHEMA.clone())) {
            let rows = rows?;
            let tables = rows.column(SCHEMA.index_of("source_table")?).as_string::<i32>();
            let own = self
                .table
                .keys_of(&rows)?
                .into_iter()
                .zip(tables)
                .filter(|(_, table)| *table == Some(&plan.source.name));
            self.supersede(own.filter_map(|(key, _)| key).collect())?;
        }
        Ok(())
    }

    /// Adds the batch's rejected changes, and supersedes what its changes replace.
    pub fn record(&mut self, plan: &Plan, work: &Work) -> Result<()> {
        if let Some((&change, rejection)) =
            work.rejected.iter().find(|(_, rejection)| rejection.fatal || !self.enabled)
        {
            return Err(refusal(plan, work, change, rejection)?);
        }
        let namespace = namespace(plan);
        let keys = || {
            work.keys.iter().map(|key| key.filter(|_| plan.shape.mutable).map(|key| key.within(namespace)))
        };
        if plan.shape.mutable && self.table.may_have_keys()? {
            self.supersede(keys().flatten().collect())?;
        }
        if work.rejected.is_empty() {
            return Ok(());
        }
        let last_change: KeyMap<u32> =
            keys().zip(0..).filter_map(|(key, change)| Some((key?, change))).collect();
        let keys: Vec<Option<Key>> = keys().collect();
        let key_of = |change: u32| keys.get(change as usize).copied().flatten();
        let is_held = |change: u32| key_of(change).is_none_or(|key| last_change[&key] == change);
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
            Arc::new(records(work, &changes)?),
            Arc::new(changes.values().iter().map(raw).collect::<BinaryArray>()),
            texts(&|change, _| Some(if is_held(change) { "held" } else { "superseded" }.into())),
            Key::column(held_keys.iter().copied()),
        ];
        self.last_id += changes.len() as i64;
        let mut numbers = 0..;
        let owners =
            held_keys.iter().map(|key| key.and_then(|_| numbers.next()).unwrap_or(Write::NO_KEY)).collect();
        let rows = types::batch(SCHEMA.clone(), columns, changes.len())?;
        self.table.write(Write {
            keys: held_keys.into_iter().flatten().collect(),
            rows,
            owners,
            new_keys: true,
        })
    }
}

/// The tables of a flow share its quarantine.
fn namespace(plan: &Plan) -> Key {
    plan.hasher.bytes(format!("quarantine of {}", plan.source.name).as_bytes())
}

fn flaws_of(work: &Work, change: u32) -> &[Flaw] {
    let flaws = &work.changes.flaws;
    &flaws[flaws.partition_point(|flaw| flaw.row < change as usize)
        ..flaws.partition_point(|flaw| flaw.row <= change as usize)]
}

fn key_texts(plan: &Plan, work: &Work, changes: &UInt32Array) -> Result<StringArray> {
    let RecordKey::Source(columns) = &plan.key else { return Ok(StringArray::new_null(changes.len())) };
    let mut texts = Vec::new();
    json::for_each_row(&take_record_batch(&work.changes.rows.project(columns)?, changes)?, |text| {
        texts.push(text.to_owned())
    })?;
    Ok(texts
        .into_iter()
        .zip(changes.values())
        .map(|(text, &change)| work.keys[change as usize].map(|_| text))
        .collect())
}

/// Each change as it entered the flow. A value that did not fit its column is there as text.
fn records(work: &Work, changes: &UInt32Array) -> Result<StringArray> {
    let (rows, mut texts) = (&work.changes.rows, Vec::new());
    json::for_each_row(&take_record_batch(rows, changes)?, |text| texts.push(text.to_owned()))?;
    let record = |(text, &change): (String, &u32)| {
        let flaws = flaws_of(work, change);
        if flaws.is_empty() {
            return Ok(Some(text));
        }
        let mut members: std::collections::HashMap<String, Box<serde_json::value::RawValue>> =
            serde_json::from_str(&text).or_bug()?;
        for flaw in flaws {
            let Unusable::Value { column, text } = &flaw.unusable else { return Ok(None) };
            members.insert(
                rows.schema_ref().field(*column).name().clone(),
                serde_json::value::to_raw_value(text).or_bug()?,
            );
        }
        let member = |field: &Arc<Field>| {
            format!("{}:{}", serde_json::Value::from(field.name().as_str()), members[field.name()])
        };
        Ok(Some(format!(
            "{{{}}}",
            rows.schema_ref().fields().iter().map(member).collect::<Vec<_>>().join(",")
        )))
    };
    texts.into_iter().zip(changes.values()).map(record).collect()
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
