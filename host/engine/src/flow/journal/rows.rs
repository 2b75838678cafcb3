//! Changes as the rows of a journal, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimestampMicrosecondType};
use weir_core::{Changes, Error, Flaw, Metadata, Op, Positions, Result, ResultExt, Unusable, types};

/// The places of the columns that come before the source's.
pub const SEQUENCE: usize = 0;
pub const OP: usize = 1;
pub const POSITION: usize = 2;
pub const TIME: usize = 3;
pub const FLAWS: usize = 4;
pub const LEADING: usize = 5;

/// The operations of rows that say what became of a quarantined change. They are never merged.
pub const REPAIR: &str = "repair";
pub const DISCARD: &str = "discard";

const METADATA: [Metadata; 3] = [Metadata::Op, Metadata::Position, Metadata::CommitTime];

pub fn schema(source: &Schema) -> SchemaRef {
    let own =
        [Field::new("_sequence", DataType::Int64, true)].into_iter().chain(METADATA.map(Metadata::field));
    // The source's columns keep their names, so the journal's give way.
    let free = |mut field: Field| {
        while types::find(source, field.name()).is_some() {
            field.set_name(format!("_{}", field.name()));
        }
        Arc::new(field)
    };
    let own = own.chain([Field::new("_flaws", DataType::Utf8, true)]).map(free);
    Arc::new(Schema::new(own.chain(source.fields().iter().cloned()).collect::<Vec<_>>()))
}

/// `first` is the sequence number of the first change. A `note` stands in place of their operations.
pub fn encode(changes: &Changes, note: Option<&str>, first: i64, schema: &SchemaRef) -> Result<RecordBatch> {
    let all = UInt32Array::from_iter_values(0..changes.len() as u32);
    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(Int64Array::from_iter_values(first..first + all.len() as i64))];
    columns.extend(METADATA.iter().map(|&which| changes.metadata(which, &all)).collect::<Result<Vec<_>>>()?);
    if let Some(note) = note {
        columns[OP] = Arc::new(StringArray::from(vec![note; all.len()]));
    }
    let mut flaws: BTreeMap<usize, String> = BTreeMap::new();
    for same in changes.flaws.chunk_by(|a, b| a.row == b.row) {
        let stored: Vec<(&String, &Unusable)> =
            same.iter().map(|flaw| (&flaw.reason, &flaw.unusable)).collect();
        flaws.insert(same[0].row, serde_json::to_string(&stored).or_bug()?);
    }
    columns.push(Arc::new((0..all.len()).map(|row| flaws.get(&row)).collect::<StringArray>()));
    columns.extend(changes.rows.columns().iter().cloned());
    types::batch(schema.clone(), columns, all.len())
}

pub fn sequences(rows: &RecordBatch) -> &[i64] {
    rows.column(SEQUENCE).as_primitive::<Int64Type>().values()
}

pub fn times(rows: &RecordBatch) -> &[i64] {
    rows.column(TIME).as_primitive::<TimestampMicrosecondType>().values()
}

pub fn ops(rows: &RecordBatch) -> Result<Vec<Op>> {
    let op = |name: Option<&str>| {
        let found = Op::ALL.into_iter().find(|op| Some(op.name()) == name);
        // Folding takes them for versions of their key.
        let found = found.or(matches!(name, Some(REPAIR | DISCARD)).then_some(Op::Update));
        found.ok_or_else(|| Error::new("damaged", format!("a journal has the unknown operation {name:?}")))
    };
    rows.column(OP).as_string::<i32>().iter().map(op).collect()
}

/// Batches in the shape of `source`, whose columns are matched by name.
pub fn decode(rows: &RecordBatch, table: &Arc<str>, source: &SchemaRef) -> Result<Vec<Changes>> {
    let (ops, mut start) = (ops(rows)?, 0);
    let batch = |ops: &[Op]| {
        let rows = rows.slice(start, ops.len());
        start += ops.len();
        let own = types::conform(&rows.project(&(LEADING..rows.num_columns()).collect::<Vec<_>>())?, source)?;
        let positions = Positions::Text(rows.column(POSITION).as_string().clone());
        let mut changes = Changes::new(table.clone(), own, ops.to_vec(), positions, times(&rows).to_vec());
        for (row, text) in rows.column(FLAWS).as_string::<i32>().iter().enumerate() {
            let stored: Vec<(String, Unusable)> =
                text.map_or(Ok(Vec::new()), serde_json::from_str).or_bug()?;
            for (reason, mut unusable) in stored {
                if let Unusable::Value { column, .. } | Unusable::Record { column: Some(column), .. } =
                    &mut unusable
                {
                    let name = rows.schema_ref().fields().get(LEADING + *column).map(|field| field.name());
                    let Some(place) = name.and_then(|name| types::find(source, name)) else { continue };
                    *column = place;
                }
                changes.flaws.push(Flaw { row, reason, unusable });
            }
        }
        Ok(changes)
    };
    ops.chunk_by(|a, b| !a.is_marker() && !b.is_marker()).map(batch).collect()
}
