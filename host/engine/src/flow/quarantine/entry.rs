//! A change as the texts of a quarantine's entry, and back.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Field, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_core::builder::{ColumnBuilder, RowsBuilder, Unfit};
use weir_core::source::SourceTable;
use weir_core::{Changes, Flaw, Op, Positions, Result, ResultExt, Unusable, json, names, types};
use weir_records::json::{push_document, push_own};
use weir_stages::{Step, Work};

use super::texts;
use crate::flow::plan::{Plan, RecordKey};

pub const REPLAY: &str = "_replay";

type Members = HashMap<String, Box<RawValue>>;

/// What a replay needs beside the record.
#[derive(Serialize, Deserialize)]
struct Particulars {
    /// The source's, in microseconds.
    time: i64,
    /// The columns about a message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hidden: Option<Box<RawValue>>,
    /// The columns whose values in the record did not fit, each with the type that it had.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unfit: BTreeMap<String, String>,
}

pub fn flaws_of(work: &Work, change: u32) -> &[Flaw] {
    let flaws = &work.changes.flaws;
    &flaws[flaws.partition_point(|flaw| flaw.row < change as usize)
        ..flaws.partition_point(|flaw| flaw.row <= change as usize)]
}

pub fn key_texts(plan: &Plan, work: &Work, changes: &UInt32Array) -> Result<StringArray> {
    let RecordKey::Source(columns) = &plan.key else { return Ok(StringArray::new_null(changes.len())) };
    Ok(as_json(work, columns, changes)?
        .into_iter()
        .zip(changes.values())
        .map(|(text, &change)| work.keys[change as usize].map(|_| text))
        .collect())
}

fn as_json(work: &Work, columns: &[usize], changes: &UInt32Array) -> Result<Vec<String>> {
    if columns.is_empty() {
        return Ok(vec!["{}".into(); changes.len()]);
    }
    let (rows, mut texts) = (take_record_batch(&work.changes.rows.project(columns)?, changes)?, Vec::new());
    json::for_each_row(&rows, |text| texts.push(text.to_owned())).map(|()| texts)
}

/// Each change as it entered the flow. A value that did not fit its column is there as text.
pub fn records(plan: &Plan, work: &Work, changes: &UInt32Array) -> Result<StringArray> {
    let own = plan.pipeline.input.fields();
    let record = |(text, &change): (String, &u32)| {
        let flaws = flaws_of(work, change);
        if flaws.is_empty() {
            return Ok(Some(text));
        }
        let mut members: Members = serde_json::from_str(&text).or_bug()?;
        for flaw in flaws {
            let Some(column) = flaw.column() else { return Ok(None) };
            let name = plan.source.schema.field(column).name().clone();
            members.insert(name, serde_json::value::to_raw_value(&flaw.text()).or_bug()?);
        }
        let member = |field: &Arc<Field>| {
            format!("{}:{}", serde_json::Value::from(field.name().as_str()), members[field.name()])
        };
        Ok(Some(format!("{{{}}}", own.iter().map(member).collect::<Vec<_>>().join(","))))
    };
    as_json(work, &Vec::from_iter(0..own.len()), changes)?
        .into_iter()
        .zip(changes.values())
        .map(record)
        .collect()
}

pub fn particulars(plan: &Plan, work: &Work, changes: &UInt32Array) -> Result<StringArray> {
    let schema = &plan.source.schema;
    let hidden = Vec::from_iter(plan.pipeline.input.fields().len()..schema.fields().len());
    let particulars = |(text, &change): (String, &u32)| {
        let unfit = flaws_of(work, change).iter().filter_map(Flaw::column).map(|column| schema.field(column));
        let particulars = Particulars {
            time: work.changes.times[change as usize],
            hidden: RawValue::from_string(text).ok().filter(|_| !hidden.is_empty()),
            unfit: unfit.map(|field| (field.name().clone(), types::name(field.data_type()))).collect(),
        };
        serde_json::to_string(&particulars).map(Some).or_bug()
    };
    as_json(work, &hidden, changes)?.into_iter().zip(changes.values()).map(particulars).collect()
}

fn named<'a, T: 'a>(
    mut members: impl Iterator<Item = (&'a String, &'a T)> + Clone,
    name: &str,
) -> Option<&'a T> {
    let exact = members.clone().find(|(own, _)| *own == name);
    exact.or_else(|| members.find(|(own, _)| names::same(own, name))).map(|(_, value)| value)
}

fn member<'a>(members: &'a Members, name: &str) -> Option<&'a RawValue> {
    members.get(name).or_else(|| named(members.iter(), name)).map(|value| &**value)
}

/// Rows of `columns` from JSON objects such as an entry's `key`, with NULL for what does not fit.
pub fn parse_objects(objects: &StringArray, columns: &arrow::datatypes::SchemaRef) -> Result<RecordBatch> {
    let mut rows = RowsBuilder::new(columns, objects.len());
    for object in objects {
        let members: Members = object.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        for (column, field) in rows.columns.iter_mut().zip(columns.fields()) {
            let _ = member(&members, field.name()).map(|value| push_own(column, value.get()));
        }
        rows.end_row();
    }
    rows.finish()
}

/// The changes that `entries` stand for, in the columns that `source` has now, of which the first
/// `own` are the record's. Each value that is still unusable has a flaw.
pub fn restore(entries: &RecordBatch, source: &SourceTable, own: usize) -> Result<Changes> {
    let [records, particulars, stages, reasons] =
        ["record", REPLAY, "stage", "reason"].map(|name| texts(entries, name));
    let (records, particulars, stages, reasons) = (records?, particulars?, stages?, reasons?);
    let raw = entries.column(entries.schema_ref().index_of("raw")?);
    let held_at = entries
        .column(entries.schema_ref().index_of("quarantined_at")?)
        .as_primitive::<TimestampMicrosecondType>();
    let (mut rows, mut times, mut flaws) =
        (RowsBuilder::new(&source.schema, entries.num_rows()), Vec::new(), Vec::new());
    for row in 0..entries.num_rows() {
        let (record, reason) = (serde_json::from_str::<Members>(records.value(row)).ok(), reasons.value(row));
        // An entry without particulars names its unfit columns only in its reason.
        let particulars = serde_json::from_str(particulars.value(row)).unwrap_or_else(|_| {
            let blamed = |it: &&Arc<Field>| {
                stages.value(row) == Step::Decode.name() && reason.contains(&format!("`{}`", it.name()))
            };
            let unfit = source
                .schema
                .fields()
                .iter()
                .filter(blamed)
                .map(|it| (it.name().clone(), types::name(it.data_type())));
            Particulars { time: held_at.value(row), hidden: None, unfit: unfit.collect() }
        });
        let hidden: Members =
            particulars.hidden.and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        for (column, (builder, field)) in rows.columns.iter_mut().zip(source.schema.fields()).enumerate() {
            let members = if column < own { record.as_ref() } else { Some(&hidden) };
            let value = members.and_then(|members| member(members, field.name()));
            let text = || {
                value
                    .map(|it| serde_json::from_str(it.get()).unwrap_or_else(|_| it.get().to_owned()))
                    .unwrap_or_default()
            };
            let complaint = match named(particulars.unfit.iter(), field.name()) {
                _ if members.is_none() => Some(reason.to_owned()),
                Some(old)
                    if raw.is_null(row)
                        || *old == types::name(field.data_type())
                        || value.is_none_or(|it| it.get() == "null") =>
                {
                    Some(reason.to_owned())
                }
                Some(_) => push_again(builder, &text())
                    .err()
                    .map(|Unfit| builder.complaint(field.name(), text().as_bytes())),
                None => value
                    .and_then(|it| push_own(builder, it.get()).err())
                    .map(|Unfit| builder.complaint(field.name(), text().as_bytes())),
            };
            flaws.extend(complaint.map(|reason| Flaw {
                row,
                reason,
                unusable: Unusable::Value { column, text: text() },
            }));
        }
        rows.end_row();
        times.push(particulars.time);
    }
    let op =
        |name: Option<&str>| Op::ALL.into_iter().find(|op| Some(op.name()) == name).unwrap_or(Op::Insert);
    let (ops, positions) = (
        texts(entries, "op")?.iter().map(op).collect(),
        Positions::Text(texts(entries, "position")?.clone()),
    );
    Ok(Changes { flaws, ..Changes::new(source.name.clone(), rows.finish()?, ops, positions, times) })
}

/// Tries a value's text in the type that its column has been given since.
fn push_again(column: &mut ColumnBuilder, text: &str) -> Result<(), Unfit> {
    if column.data_type().is_nested() {
        push_document(column, text.as_bytes())
    } else {
        column.push_text(text.as_bytes())
    }
}
