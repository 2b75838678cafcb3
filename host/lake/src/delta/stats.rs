//! The statistics by which readers skip a data file, taken from its Parquet footer.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::{DataType, Schema, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use serde_json::{Map, Value, json};
use weir_core::{Result, ResultExt, text};

const COLUMNS: usize = 32;

pub fn of_file(schema: &Schema, footer: &ParquetMetaData) -> Result<String> {
    let (mut least, mut greatest, mut nulls) = (Map::new(), Map::new(), Map::new());
    for field in schema.fields().iter().take(COLUMNS).filter(|field| !field.data_type().is_nested()) {
        let name = field.name();
        let column =
            StatisticsConverter::try_new(name, schema, footer.file_metadata().schema_descr()).or_bug()?;
        let groups = footer.row_groups();
        let null_count: u64 = column.row_group_null_counts(groups).or_bug()?.iter().flatten().sum();
        nulls.insert(name.clone(), null_count.into());
        let low = bound(&column.row_group_mins(groups).or_bug()?, false);
        if let (Some(low), Some(high)) = (low, bound(&column.row_group_maxes(groups).or_bug()?, true)) {
            least.insert(name.clone(), low);
            greatest.insert(name.clone(), high);
        }
    }
    let rows = footer.file_metadata().num_rows();
    Ok(json!({"numRecords": rows, "minValues": least, "maxValues": greatest, "nullCount": nulls}).to_string())
}

/// Floats have no bounds, because Parquet's leave out NaN; nor have decimals that a reader might
/// round on their way through a double.
fn bound(of_groups: &ArrayRef, upper: bool) -> Option<Value> {
    let extreme =
        sort_limit(of_groups, Some(SortOptions { descending: upper, nulls_first: false }), Some(1)).ok()?;
    if extreme.is_empty() || extreme.is_null(0) {
        return None;
    }
    let shown = array_value_to_string(&extreme, 0).ok()?;
    match extreme.data_type() {
        DataType::Utf8 => Some(shown.into()),
        DataType::Date32 => text::date(shown.as_bytes()).map(|_| shown.into()),
        DataType::Timestamp(_, zone) => {
            let micros = extreme.as_primitive::<TimestampMicrosecondType>().value(0);
            let millis =
                micros.checked_add(if upper { 999 } else { 0 }).filter(|&at| text::timestamp_in_range(at))?;
            let time = chrono::DateTime::from_timestamp_millis(millis.div_euclid(1000))?;
            Some(
                format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" })
                    .into(),
            )
        }
        DataType::Decimal128(precision, scale) if *precision <= 15 && *scale <= 4 => shown.parse().ok(),
        other if other.is_integer() => shown.parse().ok(),
        _ => None,
    }
}

pub fn bounds(stats: &str, column: &str) -> Option<(i64, i64)> {
    let stats: Value = serde_json::from_str(stats).ok()?;
    let bound = |which: &str| match &stats[which][column] {
        Value::String(time) => text::timestamp(time.as_bytes()).map(|(micros, _)| micros),
        number => number.as_i64(),
    };
    bound("minValues").zip(bound("maxValues"))
}

/// The statistics of a file that has a deletion vector: its bounds may belong to deleted rows.
pub fn loosened(stats: &str) -> Option<String> {
    let mut stats: std::collections::BTreeMap<&str, &serde_json::value::RawValue> =
        serde_json::from_str(stats).ok()?;
    stats.insert("tightBounds", serde_json::value::RawValue::FALSE);
    serde_json::to_string(&stats).ok()
}
