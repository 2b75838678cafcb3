//! Partition values: text in the log, a folder in the path, and no column in the data file.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use weir_core::{Result, ResultExt, names, types};

use super::actions::Properties;

pub fn can_partition_by(data_type: &DataType) -> bool {
    !(data_type.is_nested() || data_type.is_floating() || *data_type == DataType::Binary)
}

/// The partition that `row` is in.
pub fn values(rows: &RecordBatch, row: usize, columns: &[String]) -> Result<Properties> {
    let options = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let value = |name: &String| {
        let column = rows.column(types::require(rows.schema_ref(), name)?);
        let formatter = ArrayFormatter::try_new(column, &options)?;
        Ok((name.clone(), column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose()?))
    };
    columns.iter().map(value).collect()
}

/// Ends with a slash unless empty. Readers take values from the log, so long ones are cut short here.
pub fn folder(values: &Properties, columns: &[String]) -> String {
    let short = |text: &str| names::to_folder(text).chars().take(100).collect::<String>();
    let level = |name: &String| {
        let value = values.get(name).and_then(Option::as_deref).unwrap_or("__HIVE_DEFAULT_PARTITION__");
        format!("{}={}/", short(name), short(value))
    };
    columns.iter().map(level).collect()
}

/// A partition's value as a column of `rows` rows.
pub fn column(values: &Properties, field: &Field, rows: usize) -> Result<ArrayRef> {
    let text = values.get(field.name()).and_then(Option::as_deref).filter(|text| !text.is_empty());
    let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
    let value =
        cast_with_options(&text, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })
            .or_fail("delta", || format!("cannot read the partition value of `{}`", field.name()))?;
    Ok(take(&value, &UInt32Array::from_value(0, rows), None)?)
}
