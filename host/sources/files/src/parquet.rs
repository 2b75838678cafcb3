//! Parquet files as rows.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use weir_core::{Changes, Op, Positions, Result, names, types};
use weir_records::infer::Survey;
use weir_records::{Origin, convert};
use weir_store::parquet_limits as limits;

use crate::content::Cut;
use crate::handle::Handle;
use crate::input::unreadable;
use crate::listing::File;

const BATCH_BYTES: u64 = 8 << 20;

fn depth(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => 1 + fields.iter().map(|it| depth(it.data_type())).max().unwrap_or(0),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            1 + depth(item.data_type())
        }
        DataType::Map(entry, _) => depth(entry.data_type()),
        _ => 0,
    }
}

fn builder(file: &File, handle: &Handle) -> Result<ParquetRecordBatchReaderBuilder<Handle>> {
    limits::check_footer(handle).map_err(|why| unreadable(&file.name, why))?;
    let builder = ParquetRecordBatchReaderBuilder::try_new(handle.twin()?)
        .map_err(|error| unreadable(&file.name, format!("it is not a whole Parquet file ({error})")))?;
    if builder.schema().fields().iter().any(|field| depth(field.data_type()) > 16) {
        return Err(unreadable(&file.name, limits::TOO_DEEP));
    }
    if let Handle::Remote(object) = handle {
        object.expect_streams(builder.parquet_schema().num_columns());
    }
    Ok(builder)
}

pub fn survey(file: &File, handle: &Handle, survey: &mut Survey) -> Result<()> {
    survey.see_schema(builder(file, handle)?.schema());
    Ok(())
}

/// Runs of row groups of about so many bytes.
pub fn cut(file: &File, handle: &Handle, bytes: u64) -> Result<Vec<Cut>> {
    let (mut cuts, mut size, mut line) = (Vec::<Cut>::new(), 0u64, 1u64);
    for (group, start) in builder(file, handle)?.metadata().row_groups().iter().zip(0..) {
        match cuts.last_mut().filter(|_| size < bytes) {
            Some(last) => last.end = start + 1,
            None => {
                cuts.push(Cut { start, end: start + 1, line, is_first: start == 0, framing: (0, None) });
                size = 0;
            }
        }
        size = size.saturating_add(group.total_byte_size() as u64);
        line = line.saturating_add(group.num_rows() as u64);
    }
    Ok(cuts)
}

pub fn open(
    origin: &Origin,
    file: &File,
    handle: &Handle,
    most_rows: usize,
    cut: Option<Cut>,
) -> Result<ParquetRecordBatchReader> {
    let mut builder = builder(file, handle)?;
    if builder.schema().fields().iter().all(|field| origin.columns.find(field.name()).is_none()) {
        let own = names::list(&types::column_names(builder.schema()));
        return Err(unreadable(&file.name, format!("none of its columns ({own}) is a column of the source")));
    }
    let bytes = limits::bytes_of_a_row(
        handle,
        matches!(handle, Handle::Local(_)),
        builder.metadata(),
        &parquet::arrow::ProjectionMask::all(),
    )
    .map_err(|why| unreadable(&file.name, why))?;
    if let Some(cut) = cut {
        builder = builder.with_row_groups((cut.start as usize..cut.end as usize).collect());
    }
    builder
        .with_batch_size(((BATCH_BYTES / bytes) as usize).clamp(1, most_rows))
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
