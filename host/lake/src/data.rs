//! Writing and reading a table's Parquet files.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{
    SortColumn, concat_batches, filter_record_batch, lexsort_to_indices, take_record_batch,
};
use arrow::datatypes::{Schema, SchemaRef};
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::PageIndexPolicy;
use roaring::RoaringBitmap;
use weir_core::{Result, ResultExt, fault, types};
use weir_store::{NewFile, Object, parquet_limits};

use crate::delta::actions::{Add, Properties, decode_path, now_ms};
use crate::delta::{partition, stats};
use crate::encoding::writer_options;
use crate::files::{self, csv};
use crate::{Layout, Snapshot, Store};

/// Rows are held in memory up to this size, to be collapsed, sorted and written as one file.
pub const CHUNK_BYTES: usize = 64 << 20;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;

/// The size of the rows themselves, which may be a slice of larger buffers.
pub fn size_of_rows(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// The order of `rows` by `columns`; equal rows keep theirs.
pub fn sort_order<'a>(rows: &RecordBatch, columns: impl Iterator<Item = &'a String>) -> Result<UInt32Array> {
    let column = |name: &String| Ok(rows.column(types::require(rows.schema_ref(), name)?).clone());
    let mut keys = columns.map(column).collect::<Result<Vec<_>>>()?;
    keys.push(Arc::new(UInt32Array::from_iter_values(0..rows.num_rows() as u32)));
    let keys: Vec<SortColumn> = keys.into_iter().map(|values| SortColumn { values, options: None }).collect();
    Ok(lexsort_to_indices(&keys, None)?)
}

static NEXT_TIME: AtomicI64 = AtomicI64::new(0);

/// Makes new files come after one of this time, whatever the clock says.
pub fn follow(modification_time: i64) {
    NEXT_TIME.fetch_max(modification_time.saturating_add(1), Ordering::Relaxed);
}

/// Times ascend strictly, so that files are read in the order of their making.
pub fn next_time() -> i64 {
    NEXT_TIME.fetch_max(now_ms(), Ordering::Relaxed);
    NEXT_TIME.fetch_add(1, Ordering::Relaxed)
}

/// Names a new file.
pub fn new_file(partition_values: Properties, partitions: &[String]) -> Add {
    let modification_time = next_time();
    let folder = partition::folder(&partition_values, partitions);
    let path = format!("{folder}part-{modification_time}-{}.parquet", uuid::Uuid::new_v4().simple());
    Add {
        path,
        partition_values,
        size: 0,
        modification_time,
        data_change: true,
        stats: None,
        deletion_vector: None,
        tags: None,
    }
}

/// Writes the file that `add` names, and fills in its size and statistics. No rows, no file.
pub fn write(
    store: &Store,
    add: Add,
    likely_bytes: usize,
    schema: &SchemaRef,
    layout: &Layout,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<Option<Add>> {
    let mut file = store.create(&add.path, likely_bytes);
    let stats = if add.path.ends_with(".csv") {
        let (bytes, rows) = csv::encode(schema, batches)?;
        // It has no room for checksums, and so is checked whole.
        file.end_body();
        file.write_all(&bytes)
            .or_bug()
            .map(|()| (rows > 0).then(|| serde_json::json!({"numRecords": rows}).to_string()))
    } else {
        let stored = schema.fields().iter().filter(|field| !add.partition_values.contains_key(field.name()));
        let stored = Arc::new(Schema::new(stored.cloned().collect::<Vec<_>>()));
        let mut batches = batches.peekable();
        let options =
            writer_options(layout, likely_bytes as u64 / 4, batches.peek().and_then(|it| it.as_ref().ok()));
        encode(&mut file, &stored, options, batches)
    };
    let Some(stats) = stats.map_err(|error| file.failure().unwrap_or(error))? else { return Ok(None) };
    Ok(Some(add.filled(file.finish()?, stats)))
}

/// Files that are named and not yet written, with their rows.
pub type Files = Vec<(Add, Vec<RecordBatch>)>;

pub fn write_all(store: &Store, files: Files, schema: &SchemaRef, layout: &Layout) -> Result<Vec<Add>> {
    let one = |(add, batches): (Add, Vec<RecordBatch>)| {
        fault::point("data-file")?;
        let bytes = batches.iter().map(size_of_rows).sum::<usize>();
        write(store, add, bytes / 2, schema, layout, batches.into_iter().map(Ok))
    };
    files.into_iter().filter_map(|file| one(file).transpose()).collect()
}

/// Gives the statistics, if there are rows.
fn encode(
    file: &mut NewFile,
    schema: &SchemaRef,
    options: ArrowWriterOptions,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<Option<String>> {
    let mut writer = ArrowWriter::try_new_with_options(file, schema.clone(), options).or_bug()?;
    for rows in batches {
        writer.write(&types::conform(&rows?, schema)?).or_bug()?;
        if writer.memory_size() > CHUNK_BYTES {
            writer.flush().or_bug()?;
        }
    }
    writer.flush().or_bug()?;
    writer.sync().or_bug()?;
    // Readers find everything by its offset, and so never meet these bytes.
    let sums = writer.inner_mut().end_body();
    writer.write_all(&sums).or_bug()?;
    let footer = writer.finish().or_bug()?;
    (footer.file_metadata().num_rows() > 0).then(|| stats::of_file(schema, &footer)).transpose()
}

/// Copies the rows of scans of one partition into a new file.
pub fn rewrite(scans: Vec<Scan>, schema: &SchemaRef, layout: &Layout) -> Result<Option<Add>> {
    let Some(first) = scans.first() else { return Ok(None) };
    let (store, add) =
        (first.store.clone(), new_file(first.add.partition_values.clone(), &layout.partitions));
    // The copy takes its original's place in the order of files.
    let add = Add { modification_time: first.add.modification_time, ..add };
    let add = if files::outlet(&store)?.is_some() { files::succeed(&first.add, add) } else { add };
    let bytes = scans.iter().map(|scan| scan.add.size).sum::<u64>().min(CHUNK_BYTES as u64) as usize;
    let batches = scans.into_iter().flat_map(|scan| scan.read(schema.clone()));
    write(&store, add, bytes, schema, layout, sorted(batches, &layout.sorting))
}

/// Sorts each chunk's worth of `batches` by `columns`.
pub fn sorted<'a>(
    mut batches: impl Iterator<Item = Result<RecordBatch>> + 'a,
    columns: &'a [String],
) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
    let mut next = move || {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES {
            let Some(rows) = batches.next().transpose()? else { break };
            if columns.is_empty() {
                return Ok(Some(rows));
            }
            bytes += size_of_rows(&rows);
            chunk.push(rows);
        }
        let Some(first) = chunk.first() else { return Ok(None) };
        let rows = concat_batches(first.schema_ref(), &chunk)?;
        Ok(Some(take_record_batch(&rows, &sort_order(&rows, columns.iter())?)?))
    };
    std::iter::from_fn(move || next().transpose())
}

#[derive(Debug, Clone)]
pub enum Rows {
    Only(Arc<RoaringBitmap>),
    Except(Arc<RoaringBitmap>),
}

impl Rows {
    fn has(&self, row: u32) -> bool {
        match self {
            Self::Only(only) => only.contains(row),
            Self::Except(deleted) => !deleted.contains(row),
        }
    }
}

/// Some rows of one data file, to be read in the file's order.
#[derive(Debug, Clone)]
pub struct Scan {
    pub(crate) store: Store,
    pub(crate) add: Add,
    pub(crate) rows: Rows,
}

impl Snapshot {
    /// A scan of each data file's live rows, oldest first.
    pub fn scans(&self) -> Result<Vec<Scan>> {
        let scan = |file: &crate::delta::log::DataFile| {
            let rows = Rows::Except(file.deleted(&self.store)?.clone());
            Ok(Scan { store: self.store.clone(), add: file.add.clone(), rows })
        };
        self.ordered_files().into_iter().map(scan).collect()
    }
}

impl Scan {
    /// At least the range of an integer or timestamp column in the file, if its statistics say.
    pub fn bounds(&self, column: &str) -> Option<(i64, i64)> {
        stats::bounds(self.add.stats.as_ref()?, column)
    }

    /// The number of rows that it reads, if the file's statistics say.
    pub fn rows(&self) -> Option<u64> {
        match &self.rows {
            Rows::Only(only) => Some(only.len()),
            Rows::Except(deleted) => self.add.rows()?.checked_sub(deleted.len()),
        }
    }

    /// When its oldest rows were written, in microseconds.
    pub fn written_at(&self) -> i64 {
        self.add.modification_time.saturating_mul(1000)
    }

    /// The number in the file of each row that is read.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let rows = self.rows.clone();
        (0..).filter(move |&row| rows.has(row))
    }

    /// How many of its rows come before the one with this number in the file.
    pub fn place_of(&self, number: u32) -> u32 {
        let before = |rows: &RoaringBitmap| rows.range_cardinality(..number) as u32;
        match &self.rows {
            Rows::Only(only) => before(only),
            Rows::Except(deleted) => number - before(deleted),
        }
    }

    /// The rows in the shape of `schema`, which is any part of the table's.
    pub fn read(self, schema: SchemaRef) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let batches = self.batches(&schema).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        batches.map(move |rows| {
            let rows = types::conform(&rows?, &schema)?;
            let mut columns = rows.columns().to_vec();
            for (column, field) in columns.iter_mut().zip(schema.fields()) {
                if self.add.partition_values.contains_key(field.name()) {
                    *column = partition::column(&self.add.partition_values, field, rows.num_rows())?;
                }
            }
            types::batch(schema.clone(), columns, rows.num_rows())
        })
    }

    fn batches(&self, schema: &SchemaRef) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        let path = decode_path(&self.add.path);
        let place = match files::outlet(&self.store)? {
            Some(_) => files::locate(&self.store, &path)?,
            None => Some((self.store.clone(), path, self.add.size)),
        };
        // Plain files are their readers' to move away.
        let Some((store, name, size)) = place else { return Ok(Box::new(std::iter::empty())) };
        if size != self.add.size {
            let error = store.damaged(&name, "it has changed since Weir wrote it");
            return Err(error.fix("put it back as it was, or move it out of the table's folder"));
        }
        let object = store.object(&name, size).sealed(self.add.seal());
        if name.ends_with(".csv") {
            let batches = csv::decode(object.range(0, size)?, schema.clone())
                .map_err(|why| store.damaged(&name, why))?;
            let (wanted, mut numbers) = (self.rows.clone(), 0..);
            return Ok(Box::new(batches.map(move |rows| {
                let rows = rows.map_err(|why| store.damaged(&name, why))?;
                let keep = numbers.by_ref().take(rows.num_rows()).map(|row| Some(wanted.has(row))).collect();
                Ok(filter_record_batch(&rows, &keep)?)
            })));
        }
        let opened = self.open(&object, schema);
        let explain = move |why: String| object.failure().unwrap_or_else(|| store.damaged(&name, why));
        let reader = opened.map_err(|error| explain(error.to_string()))?;
        Ok(Box::new(reader.map(move |rows| rows.map_err(|error| explain(error.to_string())))))
    }

    fn open(&self, object: &Object, schema: &Schema) -> Result<ParquetRecordBatchReader, ParquetError> {
        let is_own = self.add.seal().is_some();
        if !is_own {
            parquet_limits::check_footer(object).map_err(ParquetError::General)?;
        }
        let options = ArrowReaderOptions::new()
            .with_skip_arrow_metadata(true)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(object.clone(), options)?;
        object.expect_streams(builder.parquet_schema().num_columns());
        let total = builder.metadata().file_metadata().num_rows() as usize;
        let stored = builder.schema().fields().iter().enumerate();
        let wanted =
            stored.filter(|(_, field)| types::find(schema, field.name()).is_some()).map(|(index, _)| index);
        let projection = ProjectionMask::roots(builder.parquet_schema(), wanted);
        // In an object store each look at a page is a request, and a read of some rows must not cost as all do.
        let is_thorough = !is_own && !self.store.is_remote() && matches!(self.rows, Rows::Except(_));
        let bytes = parquet_limits::bytes_of_a_row(object, is_thorough, builder.metadata(), &projection);
        let bytes =
            bytes.or_else(|why| if is_own { Ok(u64::MAX) } else { Err(ParquetError::General(why)) })?;
        let batch_rows = (BATCH_BYTES / bytes as usize).clamp(1, BATCH_ROWS);
        let ranges: Vec<_> = match &self.rows {
            Rows::Only(rows) => rows.iter().map(|row| row as usize..row as usize + 1).collect(),
            Rows::Except(rows) => {
                let starts = [0].into_iter().chain(rows.iter().map(|row| row as usize + 1));
                starts
                    .zip(rows.iter().map(|row| row as usize).chain([total]))
                    .map(|(start, end)| start..end)
                    .collect()
            }
        };
        let ranges = ranges.into_iter().filter(|range| range.start < range.end && range.end <= total);
        let selection = RowSelection::from_consecutive_ranges(ranges, total);
        builder.with_projection(projection).with_row_selection(selection).with_batch_size(batch_rows).build()
    }
}
