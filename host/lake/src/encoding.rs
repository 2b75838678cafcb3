//! How Parquet files are encoded.

use arrow::array::{Array, AsArray, RecordBatch};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Layout, Profile};

const LEAST_SAMPLE: usize = 1024;
const MOST_SAMPLE: usize = 4096;

/// `rows` is a generous guess at how many the file will have, and `first` are its first.
pub fn writer_options(layout: &Layout, rows: u64, first: Option<&RecordBatch>) -> ArrowWriterOptions {
    const SMALL_GROUP: u64 = 1 << 15;
    let usual = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_coerce_types(true)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_page_size_limit(128 << 10)
        .set_data_page_size_limit(96 << 10)
        .set_max_row_group_row_count(Some(1 << 17));
    // A row that is replaced is read again, for views and precombine, and with it its whole page.
    let usual = if layout.key.is_empty() { usual } else { usual.set_data_page_row_count_limit(1024) };
    let usual = first.into_iter().flat_map(diverse_columns).fold(usual, |properties, name| {
        properties.set_column_dictionary_enabled(ColumnPath::new(vec![name.clone()]), false)
    });
    let properties = match &layout.profile {
        Profile::FastestWrite => usual.set_dictionary_enabled(false),
        Profile::Balanced => usual,
        Profile::FastestRead(lookups) => lookups.iter().fold(
            usual
                .set_compression(Compression::ZSTD(ZstdLevel::try_new(3).unwrap_or_default()))
                .set_statistics_enabled(EnabledStatistics::Page)
                .set_max_row_group_row_count(Some(SMALL_GROUP as usize)),
            |properties, column| {
                let path = ColumnPath::new(vec![column.clone()]);
                properties
                    .set_column_bloom_filter_fpp(path.clone(), 0.01)
                    .set_column_bloom_filter_max_ndv(path, rows.clamp(1, SMALL_GROUP))
            },
        ),
    };
    ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true)
}

/// The columns whose dictionary would overflow, and so be built in each row group only to be given up.
fn diverse_columns(rows: &RecordBatch) -> impl Iterator<Item = &String> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns());
    columns.filter(|(_, values)| is_diverse(values)).map(|(field, _)| field.name())
}

fn is_diverse(values: &dyn Array) -> bool {
    if values.len() < LEAST_SAMPLE {
        return false;
    }
    let (data, texts) = (values.to_data(), values.as_string_opt::<i32>());
    let bytes = |row: usize| match (texts, values.data_type().primitive_width()) {
        (Some(texts), _) => Some(texts.value(row).as_bytes()),
        (None, width) => Some(&data.buffers().first()?[(data.offset() + row) * width?..][..width?]),
    };
    let valid = (0..values.len().min(MOST_SAMPLE)).filter(|&row| values.is_valid(row));
    let mut hashes: Vec<u64> = valid.filter_map(bytes).map(xxh3_64).collect();
    hashes.sort_unstable();
    // Among n draws from d values, some n² / 2d repeat. A dictionary holds at most 32,768.
    let repeats = hashes.windows(2).filter(|pair| pair[0] == pair[1]).count();
    hashes.len() >= LEAST_SAMPLE && repeats < hashes.len().pow(2) / (2 * 32_768)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray};

    use super::*;

    #[test]
    fn only_columns_with_very_many_values_go_without_a_dictionary() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut numbers = |values: i64| (0..3000).map(|_| random.i64(0..values)).collect::<Int64Array>();
        let texts =
            |numbers: Int64Array| numbers.iter().map(|it| Some(it?.to_string())).collect::<StringArray>();
        let columns: [(&str, ArrayRef); 7] = [
            ("id", Arc::new(Int64Array::from_iter_values(0..3000))),
            ("town", Arc::new(numbers(10_000))),
            ("amount", Arc::new(numbers(200_000))),
            ("status", Arc::new(texts(numbers(5)))),
            ("note", Arc::new(texts(numbers(1 << 40)))),
            ("nothing", Arc::new(Int64Array::new_null(3000))),
            ("flag", Arc::new(BooleanArray::from(vec![true; 3000]))),
        ];
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        assert_eq!(diverse_columns(&rows.slice(500, 2500)).collect::<Vec<_>>(), ["id", "amount", "note"]);
        assert_eq!(diverse_columns(&rows.slice(0, 100)).count(), 0);
    }
}
