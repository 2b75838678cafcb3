//! Finds rows by key in a table that someone else writes, through an index of its own.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;
use weir_core::{KeyHasher, KeyMap, Result, types};

use crate::data::{Rows, Scan};
use crate::delta::log::FileId;
use crate::index::Location;
use crate::{Store, Table};

/// Whole files stay decoded in memory up to this size. Of the others, each batch reads the pages that it needs.
const KEPT_BYTES: usize = 128 << 20;

pub struct Lookup {
    table: Table,
    /// `None` for a file that did not fit.
    kept: HashMap<(FileId, SchemaRef), Option<RecordBatch>>,
    is_indexed: bool,
    /// Of the version that it is at.
    mark: Option<u64>,
}

impl Lookup {
    /// `cache` is a local folder for this reader alone.
    pub fn open(store: Store, cache: PathBuf, hasher: KeyHasher) -> Result<Self> {
        let table = Table::open(store, cache, hasher)?;
        let mark = table.snapshot.mark(table.snapshot.version)?;
        Ok(Self { table, kept: HashMap::new(), is_indexed: false, mark })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.table.schema
    }

    pub fn key(&self) -> &[String] {
        &self.table.layout.key
    }

    /// Moves on to the table's newest version, also if it was dropped and made again.
    pub fn refresh(&mut self) -> Result<()> {
        let snapshot = &mut self.table.snapshot;
        let (known, moved) = (snapshot.version, snapshot.refresh());
        let mark = snapshot.mark(snapshot.version)?;
        if self.mark.is_none() || snapshot.mark(known)? != self.mark {
            *self = Self::open(snapshot.store.clone(), self.table.cache.clone(), self.table.hasher)?;
        } else if moved? {
            self.mark = mark;
            self.table.adopt_metadata();
            self.kept.retain(|(file, _), _| self.table.snapshot.files.contains_key(file));
            self.is_indexed = false;
        }
        Ok(())
    }

    /// The rows that have the keys, in the shape of `columns`; and for each, the row of `keys` that it is for.
    pub fn find(&mut self, keys: &[ArrayRef], columns: &SchemaRef) -> Result<(RecordBatch, Vec<u32>)> {
        if !self.is_indexed {
            self.table.cover()?;
            self.table.merge_index()?;
            self.table.index.save(&self.table.snapshot.files)?;
            self.is_indexed = true;
        }
        let keys = self.table.hasher.rows(keys)?;
        let mut sorted: Vec<_> = keys.iter().flatten().copied().collect();
        sorted.sort_unstable();
        sorted.dedup();
        let (mut parts, mut found) = (vec![RecordBatch::new_empty(columns.clone())], Vec::new());
        for same in self.table.locate(&sorted)?.chunk_by(|a, b| a.0.file == b.0.file) {
            let file = same[0].0.file;
            let whole = self.whole(file, columns)?;
            let place =
                |at: &Location, nth| (parts.len(), if whole.is_some() { at.row as usize } else { nth });
            found.extend(same.iter().zip(0..).map(|((at, key), nth)| (*key, place(at, nth))));
            parts.push(match whole {
                Some(rows) => rows,
                None => {
                    let rows = Rows::Only(Arc::new(same.iter().map(|(at, _)| at.row).collect()));
                    concat_batches(columns, &self.read(file, rows, columns).collect::<Result<Vec<_>>>()?)?
                }
            });
        }
        found.sort_unstable();
        let places: KeyMap<_> = found.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same)).collect();
        let matches = keys.iter().zip(0..).filter_map(|(key, row)| Some((*places.get(key.as_ref()?)?, row)));
        let (picked, owners): (Vec<_>, Vec<u32>) =
            matches.flat_map(|(same, row)| same.iter().map(move |(_, place)| (*place, row))).unzip();
        let column = |column| {
            interleave(&parts.iter().map(|it| it.column(column).as_ref()).collect::<Vec<_>>(), &picked)
        };
        let picked = (0..columns.fields().len()).map(column).collect::<Result<_, _>>()?;
        Ok((types::batch(columns.clone(), picked, owners.len())?, owners))
    }

    fn read(
        &self,
        file: FileId,
        rows: Rows,
        columns: &SchemaRef,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let snapshot = &self.table.snapshot;
        Scan { store: snapshot.store.clone(), add: snapshot.files[&file].add.clone(), rows }
            .read(columns.clone())
    }

    /// Every row of a file, deleted or not, if there is room to keep them.
    fn whole(&mut self, file: FileId, columns: &SchemaRef) -> Result<Option<RecordBatch>> {
        let name = (file, columns.clone());
        if let Some(known) = self.kept.get(&name) {
            return Ok(known.clone());
        }
        let mut bytes: usize = self.kept.values().flatten().map(RecordBatch::get_array_memory_size).sum();
        let mut parts = Vec::new();
        for rows in self.read(file, Rows::Except(Arc::new(RoaringBitmap::new())), columns) {
            let rows = rows?;
            bytes += rows.get_array_memory_size();
            if bytes > KEPT_BYTES {
                break;
            }
            parts.push(rows);
        }
        let rows = (bytes <= KEPT_BYTES).then(|| concat_batches(columns, &parts)).transpose()?;
        Ok(self.kept.entry(name).or_insert(rows).clone())
    }
}
