//! Parquet files as rows. A value that its column cannot hold exactly spoils only its row.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use weir_core::builder::ColumnBuilder;
use weir_core::{Changes, Flaw, Op, Positions, Result, Unusable, names, types};

use crate::columns::Origin;
use crate::infer::{Kind, Survey};
use crate::input::{self, unreadable};
use crate::listing::File;

const BATCH_BYTES: usize = 8 << 20;

fn builder(file: &File, handle: std::fs::File) -> Result<ParquetRecordBatchReaderBuilder<std::fs::File>> {
    ParquetRecordBatchReaderBuilder::try_new(handle)
        .map_err(|error| unreadable(&file.name, format!("it is not a whole Parquet file ({error})")))
}

pub fn survey(file: &File, survey: &mut Survey) -> Result<()> {
    for field in builder(file, input::open(file)?)?.schema().fields() {
        let column = survey.column(field.name().as_bytes());
        survey.see(
            column,
            if field.data_type().is_null() {
                Kind::Unknown
            } else {
                Kind::Exactly(types::storable(field.data_type()))
            },
        );
    }
    Ok(())
}

pub fn open(
    origin: &Origin,
    file: &File,
    handle: std::fs::File,
    most_rows: usize,
) -> Result<ParquetRecordBatchReader> {
    let builder = builder(file, handle)?;
    if builder.schema().fields().iter().all(|field| origin.columns.find(field.name()).is_none()) {
        let own = names::list(&types::column_names(builder.schema()));
        return Err(unreadable(&file.name, format!("none of its columns ({own}) is a column of the source")));
    }
    let (rows, groups) =
        (builder.metadata().file_metadata().num_rows() as usize, builder.metadata().row_groups());
    let bytes = groups.iter().map(|group| group.total_byte_size() as usize).fold(1, usize::saturating_add);
    builder
        .with_batch_size((BATCH_BYTES.saturating_mul(rows) / bytes).clamp(1, most_rows))
        .build()
        .map_err(|error| unreadable(&file.name, error))
}

fn convert(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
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

/// `first_row` counts from 1.
pub fn decode(origin: &Origin, rows: &RecordBatch, first_row: u64) -> Result<Changes> {
    let (schema, count, mut flaws) = (&origin.columns.schema, rows.num_rows(), Vec::new());
    let mut columns: Vec<ArrayRef> =
        schema.fields().iter().map(|field| new_null_array(field.data_type(), count)).collect();
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let Some(column) = origin.columns.find(field.name()) else { continue };
        let to = schema.field(column).data_type();
        let mut one = |row| {
            convert(&values.slice(row, 1), to).unwrap_or_else(|| {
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
        columns[column] = match convert(values, to) {
            Some(converted) => converted,
            None => concat(
                &(0..count).map(&mut one).collect::<Vec<_>>().iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            )?,
        };
    }
    flaws.sort_by_key(|flaw| flaw.row);
    let positions =
        Positions::Lines { file: origin.file.clone(), numbers: (first_row..).take(count).collect() };
    let (rows, ops, times) = (
        types::batch(schema.clone(), columns, count)?,
        vec![Op::Insert; count],
        vec![origin.modified; count],
    );
    Ok(Changes { flaws, ..Changes::new(origin.config.name.clone(), rows, ops, positions, times) })
}
