//! What a sync has written to a table so far: rows in memory, new files, and rows to mask.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch, partition, take_record_batch};
use arrow::datatypes::SchemaRef;
use crossbeam_channel::bounded;
use roaring::RoaringBitmap;
use weir_core::{Error, Key, KeyMap, Result, pool, types};

use crate::bag::Adjustments;
use crate::data::{self, CHUNK_BYTES, Files};
use crate::delta::actions::Add;
use crate::delta::log::FileId;
use crate::delta::partition::values;
use crate::index::Location;
use crate::stream::{Stream, Written};
use crate::{Layout, Store};

const CHUNK_CHANGES: usize = 1 << 20;
/// Chunks that may be in the course of encoding, which bounds memory.
const CHUNKS_IN_FLIGHT: usize = 2;

/// Changes in source order. Each replaces the rows of its key with those that it owns.
pub struct Write {
    pub keys: Vec<Key>,
    pub rows: RecordBatch,
    /// For each row its change, never descending; or [`Self::NO_KEY`].
    pub owners: Vec<u32>,
    /// None of the keys has been written before.
    pub new_keys: bool,
}

impl Write {
    /// The owner of a row that nothing will replace.
    pub const NO_KEY: u32 = u32::MAX;

    pub fn append(rows: RecordBatch) -> Self {
        Self { keys: Vec::new(), owners: vec![Self::NO_KEY; rows.num_rows()], rows, new_keys: true }
    }
}

/// Writes that are still in memory.
#[derive(Default)]
pub struct Chunk {
    batches: Vec<RecordBatch>,
    /// The number of the first row of each batch.
    starts: Vec<u32>,
    pub bytes: usize,
    /// Each change's key and rows. One without rows has the place where they would be, so the ranges ascend.
    changes: Vec<(Key, Range<u32>)>,
    unkeyed: RoaringBitmap,
    rows: u32,
    pub has_old_keys: bool,
    /// The last change of each key among the first `mapped`. Built only if someone asks.
    latest: KeyMap<u32>,
    mapped: usize,
}

/// The last change of each key of a chunk, and where its rows have gone.
pub struct Sealed {
    /// In key order.
    last: Vec<(Key, Range<u32>)>,
    /// For each of the chunk's rows, its place among those of all the files.
    places: Vec<u32>,
    /// Each file, and the place of its first row.
    starts: Vec<(FileId, u32)>,
}

impl Sealed {
    /// Every key that changed, ascending.
    pub fn keys(&self) -> Vec<Key> {
        self.last.iter().map(|(key, _)| *key).collect()
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.starts.iter().map(|(file, _)| *file)
    }

    /// In key order.
    pub fn entries(&self) -> impl Iterator<Item = (Key, Location)> {
        let locate = |row: u32| {
            let place = self.places[row as usize];
            let (file, start) = self.starts[self.starts.partition_point(|it| it.1 <= place) - 1];
            Location { file, row: place - start }
        };
        self.last.iter().flat_map(move |(key, rows)| rows.clone().map(move |row| (*key, locate(row))))
    }
}

impl Chunk {
    pub fn push(&mut self, write: Write) {
        let (first, mut row) = (self.changes.len(), self.rows);
        let without_rows = |changes: &mut Vec<_>, end: usize, row: u32| {
            changes.extend(write.keys[changes.len() - first..end].iter().map(|&key| (key, row..row)));
        };
        for same in write.owners.chunk_by(|a, b| a == b) {
            let rows = row..row + same.len() as u32;
            row = rows.end;
            match same[0] {
                Write::NO_KEY => drop(self.unkeyed.insert_range(rows)),
                owner => {
                    without_rows(&mut self.changes, owner as usize, rows.start);
                    self.changes.push((write.keys[owner as usize], rows));
                }
            }
        }
        without_rows(&mut self.changes, write.keys.len(), row);
        self.has_old_keys |= !write.new_keys;
        self.bytes += write.keys.len() * size_of::<(Key, Range<u32>)>();
        if write.rows.num_rows() > 0 {
            self.starts.push(self.rows);
            self.bytes += data::size_of_rows(&write.rows) + 256 * write.rows.num_columns();
            self.batches.push(write.rows);
        }
        self.rows = row;
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 && self.changes.is_empty()
    }

    pub fn has_keys(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        // Keys take working memory of their own, and their files are rewritten as rows change.
        let most = if self.has_keys() { CHUNK_BYTES / 2 } else { CHUNK_BYTES };
        self.bytes >= most || self.changes.len().max(self.rows as usize) >= CHUNK_CHANGES
    }

    /// Takes from `keys` those that changed here, and gives their rows with the key of each.
    pub fn take_current(
        &mut self,
        keys: &mut Vec<Key>,
        schema: &SchemaRef,
    ) -> Result<(Vec<RecordBatch>, Vec<Key>)> {
        let unmapped = self.changes.iter().enumerate().skip(self.mapped);
        self.latest.extend(unmapped.map(|(change, (key, _))| (*key, change as u32)));
        self.mapped = self.changes.len();
        let mut found = Vec::new();
        keys.retain(|key| {
            let change = self.latest.get(key);
            found.extend(
                change.into_iter().flat_map(|&at| self.changes[at as usize].1.clone()).map(|row| (row, *key)),
            );
            change.is_none()
        });
        found.sort_unstable();
        let batch_of = |row: u32| self.starts.partition_point(|&start| start <= row) - 1;
        let pick = |same: &[(u32, Key)]| {
            let batch = batch_of(same[0].0);
            let rows = UInt32Array::from_iter_values(same.iter().map(|(row, _)| row - self.starts[batch]));
            Ok(take_record_batch(&types::conform(&self.batches[batch], schema)?, &rows)?)
        };
        let batches =
            found.chunk_by(|a, b| batch_of(a.0) == batch_of(b.0)).map(pick).collect::<Result<_>>()?;
        Ok((batches, found.into_iter().map(|(_, key)| key).collect()))
    }

    pub fn seal(self, schema: &SchemaRef, layout: &Layout) -> Result<(Sealed, Files)> {
        let mut last = self.changes;
        // Half a key orders nearly all of them, and compares much faster.
        last.sort_unstable_by_key(|(key, _)| key.0);
        for same in last.chunk_by_mut(|a, b| a.0.0 == b.0.0) {
            same.sort_unstable_by_key(|(key, rows)| (*key, Reverse((rows.start, rows.end))));
        }
        // In a bag, a later change adds copies.
        if !Layout::is_bag(&layout.key) {
            last.dedup_by_key(|change| change.0);
        }
        let mut kept = vec![false; self.rows as usize];
        last.iter()
            .flat_map(|(_, rows)| rows.clone())
            .chain(&self.unkeyed)
            .for_each(|row| kept[row as usize] = true);
        let mut batches = Vec::new();
        for (rows, start) in self.batches.into_iter().zip(&self.starts) {
            let keep = BooleanArray::from(kept[*start as usize..][..rows.num_rows()].to_vec());
            batches.push(filter_record_batch(&types::conform(&rows, schema)?, &keep)?);
        }
        let survivors: Vec<u32> = (0..self.rows).filter(|&row| kept[row as usize]).collect();
        let (files, origins) = lay_out(batches, survivors, schema, layout)?;
        let mut starts = Vec::new();
        let mut places = vec![0; if last.is_empty() { 0 } else { kept.len() }];
        let mut start = 0;
        for (add, batches) in &files {
            starts.push((FileId::of(&add.path), start));
            start += batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u32;
        }
        if !last.is_empty() {
            origins.iter().zip(0..).for_each(|(&origin, place)| places[origin as usize] = place);
        }
        Ok((Sealed { last, places, starts }, files))
    }
}

/// Splits rows into a sorted file for each partition, and puts `origins`, one a row, in that order.
fn lay_out(
    batches: Vec<RecordBatch>,
    origins: Vec<u32>,
    schema: &SchemaRef,
    layout: &Layout,
) -> Result<(Files, Vec<u32>)> {
    let Layout { partitions, sorting, .. } = layout;
    if origins.is_empty() {
        return Ok((Vec::new(), origins));
    }
    if partitions.is_empty() && sorting.is_empty() {
        return Ok((vec![(data::new_file(Default::default(), partitions), batches)], origins));
    }
    let rows = concat_batches(schema, &batches)?;
    drop(batches);
    let order = data::sort_order(&rows, partitions.iter().chain(sorting))?;
    let rows = take_record_batch(&rows, &order)?;
    let column = |name: &String| Ok(rows.column(types::require(schema, name)?).clone());
    let ranges = match &partitions.iter().map(column).collect::<Result<Vec<_>>>()?[..] {
        [] => std::iter::once(0..rows.num_rows()).collect(),
        columns => partition(columns)?.ranges(),
    };
    let file = |range: Range<usize>| {
        let add = data::new_file(values(&rows, range.start, partitions)?, partitions);
        Ok((add, vec![rows.slice(range.start, range.len())]))
    };
    let files = ranges.into_iter().map(file).collect::<Result<_>>()?;
    Ok((files, order.values().iter().map(|&row| origins[row as usize]).collect()))
}

#[derive(Default)]
pub struct Draft {
    pub chunk: Chunk,
    pub(crate) adjustments: Adjustments,
    /// New files. Those still being encoded lack their size and statistics.
    pub files: HashMap<FileId, Add>,
    pub stream: Option<Stream>,
    encoding: VecDeque<Written>,
    /// Rows that this sync replaces, in the table's files and in its own.
    pub masked: HashMap<FileId, RoaringBitmap>,
    /// None of the table's files counts any more.
    pub truncated: bool,
    /// Some files have a column of a narrower type than the schema now gives it.
    pub widened: bool,
    /// The rows in memory are those of a load.
    pub is_load: bool,
}

impl Draft {
    /// Writes the files on other threads.
    pub fn encode(&mut self, store: &Store, schema: &SchemaRef, layout: &Layout, files: Files) -> Result<()> {
        self.wait(CHUNKS_IN_FLIGHT - 1)?;
        self.files.extend(files.iter().map(|(add, _)| (FileId::of(&add.path), add.clone())));
        let (sender, receiver) = bounded(1);
        self.encoding.push_back(receiver);
        let (store, schema, layout) = (store.clone(), schema.clone(), layout.clone());
        pool::spawn(move || drop(sender.send(data::write_all(&store, files, &schema, &layout))));
        Ok(())
    }

    /// Hands the rows in memory to the file that is being encoded, or to a new one.
    pub fn pour(&mut self, store: &Store, schema: &SchemaRef, layout: &Layout) -> Result<()> {
        if self.stream.as_ref().is_none_or(|stream| stream.schema != *schema) {
            self.wait(CHUNKS_IN_FLIGHT - 1)?;
            let add = data::new_file(Default::default(), &[]);
            self.files.insert(FileId::of(&add.path), add.clone());
            self.stream = Some(Stream::start(store, add, schema, layout)?);
        }
        let Some(stream) = &mut self.stream else { return Ok(()) };
        std::mem::take(&mut self.chunk).batches.into_iter().for_each(|rows| stream.push(rows));
        if stream.bytes >= CHUNK_BYTES {
            self.end_stream();
        }
        Ok(())
    }

    pub fn end_stream(&mut self) {
        self.encoding.extend(self.stream.take().map(Stream::finish));
    }

    /// Waits until at most `left` files are being encoded.
    pub fn wait(&mut self, left: usize) -> Result<()> {
        self.end_stream();
        while self.encoding.len() > left {
            let written = self.encoding.pop_front().and_then(|receiver| receiver.recv().ok());
            let written = written.ok_or_else(|| Error::bug("writing a data file panicked"))??;
            self.files.extend(written.into_iter().map(|add| (FileId::of(&add.path), add)));
        }
        Ok(())
    }
}
