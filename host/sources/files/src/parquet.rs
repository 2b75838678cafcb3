//! Parquet files as rows.

use arrow::array::RecordBatch;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use weir_core::{Changes, Op, Positions, Result, names, types};
use weir_records::infer::Survey;
use weir_records::{Origin, convert};

use crate::handle::Handle;
use crate::input::unreadable;
use crate::listing::File;

const BATCH_BYTES: usize = 8 << 20;

fn builder(file: &File, handle: &Handle) -> Result<ParquetRecordBatchReaderBuilder<Handle>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(handle.twin()?)
        .map_err(|error| unreadable(&file.name, format!("it is not a whole Parquet file ({error})")))?;
    if let Handle::Remote(object) = handle {
        object.expect_streams(builder.parquet_schema().num_columns());
    }
    Ok(builder)
}

pub fn survey(file: &File, handle: &Handle, survey: &mut Survey) -> Result<()> {
    survey.see_schema(builder(file, handle)?.schema());
    Ok(())
}

pub fn open(
    origin: &Origin,
    file: &File,
    handle: &Handle,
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

/// `first_row` counts from 1.
pub fn decode(origin: &Origin, rows: &RecordBatch, first_row: u64) -> Result<Changes> {
    let ((rows, flaws), count) = (convert::rows(&origin.columns, rows)?, rows.num_rows());
    let positions =
        Positions::Lines { file: origin.file.clone(), numbers: (first_row..).take(count).collect() };
    let (ops, times) = (vec![Op::Insert; count], vec![origin.modified; count]);
    Ok(Changes { flaws, ..Changes::new(origin.table.clone(), rows, ops, positions, times) })
}
