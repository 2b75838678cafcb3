//! The rows of a table that is written as plain files, which start with their operation and time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weir_core::{Changes, Error, Metadata, Op, Result, json, types};
use weir_lake::files::Format;
use weir_lake::{Table, Write};
use weir_stages::Work;

const OP: &str = "Op";
const TIME: &str = "RecordModifiedTimeStamp";

pub fn schema(output: &Schema, format: Format) -> Result<SchemaRef> {
    if let Some(name) = [OP, TIME].into_iter().find(|name| types::find(output, name).is_some()) {
        let error = Error::new("column-name", format!("Weir needs the column name `{name}` in these files"));
        return Err(error.fix("rename that column with a rule, or in a transformation"));
    }
    let stored = |field: &Arc<Field>| match field.data_type().is_nested() && format == Format::Csv {
        true => Field::new(field.name(), DataType::Utf8, true),
        false => field.as_ref().clone(),
    };
    let leading = [Field::new(OP, DataType::Utf8, true), Field::new(TIME, types::timestamp_tz(), true)];
    Ok(Arc::new(Schema::new(
        leading.into_iter().chain(output.fields().iter().map(stored)).collect::<Vec<_>>(),
    )))
}

/// For copied rows that must come after the changes so far, and so cannot be in a file of the load.
pub fn as_changes(rows: &mut Changes) {
    rows.ops.iter_mut().filter(|op| **op == Op::Snapshot).for_each(|op| *op = Op::Insert);
}

pub fn write(schema: &SchemaRef, work: &Work, table: &mut Table) -> Result<()> {
    let ops: Vec<Op> = work.origins.iter().map(|&change| work.changes.ops[change as usize]).collect();
    let letter = |op: &Op| match op {
        Op::Update => "U",
        Op::Delete => "D",
        Op::Truncate | Op::Reload => "T",
        _ => "I",
    };
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(ops.iter().map(letter))),
        work.metadata(Metadata::CommitTime)?,
    ];
    for (values, field) in work.rows.columns().iter().zip(&schema.fields()[columns.len()..]) {
        columns.push(if values.data_type() == field.data_type() {
            values.clone()
        } else {
            json::texts(values)?
        });
    }
    let (rows, mut start) = (RecordBatch::try_new(schema.clone(), columns)?, 0);
    for same in ops.chunk_by(|a, b| (*a == Op::Snapshot) == (*b == Op::Snapshot)) {
        table.expect_load(same[0] == Op::Snapshot)?;
        table.write(Write::append(rows.slice(start, same.len())))?;
        start += same.len();
    }
    Ok(())
}
