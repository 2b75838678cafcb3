//! Typed rows in a source's columns. A value that its column cannot hold exactly spoils only its row.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use weir_core::builder::ColumnBuilder;
use weir_core::{Flaw, Result, Unusable, names, types};

use crate::Columns;

pub fn exactly(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let converted = if types::storable(values.data_type()) == DataType::Utf8 && *to != DataType::Utf8 {
        let (texts, mut parsed) =
            (types::cast_exactly(values, &DataType::Utf8).ok()?, ColumnBuilder::new(to, values.len()));
        for text in texts.as_string::<i32>() {
            match text {
                Some(text) => parsed.push_text(text.as_bytes()).ok()?,
                None => parsed.push_null(),
            }
        }
        parsed.finish().ok()?
    } else {
        types::cast_exactly(values, to).ok()?
    };
    types::check_range(&converted).ok().map(|()| converted)
}

/// `rows` in the shape of `target`, NULL where a column is missing or a value is unfit.
pub fn rows(target: &Columns, rows: &RecordBatch) -> Result<(RecordBatch, Vec<Flaw>)> {
    let (schema, count, mut flaws) = (&target.schema, rows.num_rows(), Vec::new());
    let mut columns: Vec<ArrayRef> =
        schema.fields().iter().map(|field| new_null_array(field.data_type(), count)).collect();
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let Some(column) = target.find(field.name()) else { continue };
        let to = schema.field(column).data_type();
        let mut one = |row| {
            exactly(&values.slice(row, 1), to).unwrap_or_else(|| {
                if values.is_valid(row) {
                    let text = array_value_to_string(values, row).unwrap_or_default();
                    let reason = format!(
                        "column `{}`: {} does not fit {}",
                        field.name(),
                        names::excerpt(text.as_bytes()),
                        types::name(to)
                    );
                    flaws.push(Flaw { row, reason, unusable: Unusable::Value { column, text } });
                }
                new_null_array(to, 1)
            })
        };
        columns[column] = match exactly(values, to) {
            Some(converted) => converted,
            None => concat(
                &(0..count).map(&mut one).collect::<Vec<_>>().iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            )?,
        };
    }
    flaws.sort_by_key(|flaw| flaw.row);
    Ok((types::batch(schema.clone(), columns, count)?, flaws))
}
