//! The one writer of a table. It takes changes, and answers for rows that are not yet committed.

use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use weir_core::{Key, KeyHasher, KeyMap, Result, types};

use crate::compaction::Compacting;
use crate::data::{Rows, Scan};
use crate::delta::log::FileId;
use crate::delta::schema;
use crate::draft::{Draft, Write};
use crate::files::Format;
use crate::index::{Index, Location};
use crate::upkeep::Readers;
use crate::{Rewriter, Snapshot, Store, SyncNumber, bag, stream};

pub(crate) const KEY_PROPERTY: &str = "weir.keyColumns";
const ENTRIES_IN_MEMORY: usize = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The columns whose hash is a row's key, or `_key` alone, which holds it. Empty: append only.
    pub key: Vec<String>,
    pub partitions: Vec<String>,
    pub sorting: Vec<String>,
    pub copy_on_write: bool,
    #[serde(default)]
    pub profile: Profile,
    #[serde(default, skip_serializing_if = "Format::is_delta")]
    pub format: Format,
}

/// What a table's files are made for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Profile {
    FastestWrite,
    #[default]
    Balanced,
    /// With the columns by which rows are looked up.
    FastestRead(Vec<String>),
}

/// Rows, and the key of each.
pub struct Found {
    pub rows: RecordBatch,
    pub keys: Vec<Key>,
}

pub struct Table {
    pub(crate) snapshot: Snapshot,
    pub(crate) layout: Layout,
    /// The committed schema with the draft's changes.
    pub(crate) schema: SchemaRef,
    pub(crate) draft: Draft,
    pub(crate) index: Index,
    pub(crate) vacuumed: Option<Instant>,
    pub(crate) compacting: Option<Compacting>,
    pub(crate) hasher: KeyHasher,
    pub(crate) cache: PathBuf,
    pub(crate) missed: u64,
    pub(crate) readers: Option<Readers>,
    pub(crate) rewriter: Option<Arc<dyn Rewriter>>,
}

impl Snapshot {
    pub fn published(&self, writer: &str) -> SyncNumber {
        SyncNumber(self.transactions.get(writer).map_or(0, |&version| version as u64))
    }

    /// As in [`Layout`].
    pub fn key(&self) -> Vec<String> {
        let property =
            self.metadata.as_ref().and_then(|table| table.configuration.get(KEY_PROPERTY)?.as_ref());
        property.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

impl Table {
    /// `cache` is a local folder for this table alone.
    pub fn open(store: Store, cache: PathBuf, hasher: KeyHasher) -> Result<Self> {
        Self::of(Snapshot::load(store)?, cache, hasher)
    }

    pub(crate) fn of(snapshot: Snapshot, cache: PathBuf, hasher: KeyHasher) -> Result<Self> {
        snapshot.check_protocol(true)?;
        snapshot.store.sync_names_beside(&format!("{}/*.json", snapshot.log))?;
        snapshot.files.values().for_each(|file| crate::data::follow(file.add.modification_time));
        let key = snapshot.key();
        let index = Index::open(cache.clone(), stamp(hasher, &key, &snapshot.schema));
        let layout = Layout { key, partitions: snapshot.partitions().to_vec(), ..Layout::default() };
        let schema = snapshot.schema.clone();
        Ok(Self {
            snapshot,
            layout,
            schema,
            draft: Draft::default(),
            index,
            vacuumed: None,
            compacting: None,
            hasher,
            cache,
            missed: 0,
            readers: None,
            rewriter: None,
        })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Takes in what other writers have committed.
    pub fn refresh(&mut self) -> Result<()> {
        self.snapshot.refresh().map(drop)
    }

    /// Takes its columns and key from the snapshot. There must be no draft.
    pub fn adopt_metadata(&mut self) {
        self.schema = self.snapshot.schema.clone();
        self.set_layout(Layout { key: self.snapshot.key(), ..self.layout.clone() });
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Forgets the columns and layout of a table without rows, so that a new writer may set its own.
    pub fn reset(&mut self) {
        self.schema = Arc::new(Schema::empty());
        self.set_layout(Layout::default());
    }

    pub(crate) fn set_layout(&mut self, layout: Layout) {
        let stamp = stamp(self.hasher, &layout.key, &self.schema);
        if stamp != self.index.stamp {
            self.index = Index::open(self.cache.clone(), stamp);
        }
        self.layout = layout;
    }

    /// Makes room for rows of `input`. A table with rows must keep its key and partitions.
    pub fn evolve(&mut self, input: &Schema, mut layout: Layout) -> Result<()> {
        let merged = schema::merge(&self.schema, input)?;
        let named = if Layout::is_bag(&layout.key) { &mut [] } else { &mut layout.key[..] };
        for name in named.iter_mut().chain(&mut layout.partitions).chain(&mut layout.sorting) {
            name.clone_from(merged.field(types::require(&merged, name)?).name());
        }
        let has_files = !(self.draft.files.is_empty() && self.snapshot.files.is_empty());
        // Plain files have been handed over, and are widened as they are read.
        self.draft.widened |= has_files && layout.format.is_delta() && schema::widens(&self.schema, &merged);
        self.schema = merged;
        self.set_layout(layout);
        Ok(())
    }

    pub fn write(&mut self, write: Write) -> Result<()> {
        self.draft.chunk.push(write);
        if self.only_appends() && self.draft.chunk.bytes >= stream::LEAST_BYTES {
            return self.draft.pour(&self.snapshot.store, &self.schema, &self.layout);
        }
        if self.draft.chunk.is_full() { self.flush() } else { Ok(()) }
    }

    fn only_appends(&self) -> bool {
        let Layout { key, partitions, sorting, format, .. } = &self.layout;
        key.is_empty()
            && partitions.is_empty()
            && sorting.is_empty()
            && format.is_delta()
            && !self.draft.chunk.has_keys()
    }

    pub fn truncate(&mut self) -> Result<()> {
        self.draft.wait(0)?;
        self.draft = Draft::default();
        self.draft.truncated = true;
        Ok(())
    }

    /// Removes rows of one of [`Self::scans`] with this sync, by their [numbers](Scan::numbers).
    pub fn mask(&mut self, scan: &Scan, rows: impl Iterator<Item = u32>) {
        let rows: RoaringBitmap = rows.collect();
        if !rows.is_empty() {
            *self.draft.masked.entry(FileId::of(&scan.add.path)).or_default() |= rows;
        }
    }

    pub fn bytes_in_memory(&self) -> usize {
        // An encoder holds a part of its rows, and those compressed.
        let encoded = self.draft.stream.as_ref().map_or(0, |stream| stream.bytes / 2);
        self.draft.chunk.bytes + self.draft.adjustments.bytes + encoded
    }

    /// The last sync of `writer` that the table has.
    pub fn published(&self, writer: &str) -> SyncNumber {
        self.snapshot.published(writer)
    }

    /// Turns the rows in memory into files, and masks those that they replace.
    pub fn flush(&mut self) -> Result<()> {
        self.settle_adjustments()?;
        self.seal()
    }

    pub(crate) fn seal(&mut self) -> Result<()> {
        if self.draft.stream.is_some() && self.only_appends() && !self.draft.chunk.is_empty() {
            self.draft.pour(&self.snapshot.store, &self.schema, &self.layout)?;
        }
        self.draft.end_stream();
        let chunk = std::mem::take(&mut self.draft.chunk);
        if chunk.is_empty() {
            return Ok(());
        }
        let has_old_keys = chunk.has_old_keys;
        let (sealed, mut files) = chunk.seal(&self.schema, &self.layout)?;
        files.iter_mut().for_each(|(add, _)| self.christen(add));
        self.draft.encode(&self.snapshot.store, &self.schema, &self.layout, files)?;
        let replaced = if has_old_keys { sealed.keys() } else { Vec::new() };
        self.index_files(&replaced, sealed.entries(), sealed.files())
    }

    /// Enters new files of the draft in the index, and masks the earlier rows of the keys that they replace.
    pub(crate) fn index_files(
        &mut self,
        replaced: &[Key],
        entries: impl Iterator<Item = (Key, Location)>,
        files: impl Iterator<Item = FileId>,
    ) -> Result<()> {
        if self.layout.key.is_empty() {
            return Ok(());
        }
        if !replaced.is_empty() {
            for (Location { file, row }, _) in self.locate(replaced)? {
                self.draft.masked.entry(file).or_default().insert(row);
            }
        }
        self.index.add(entries)?;
        self.index.mark_covered(files.map(|file| (file, 0)));
        self.merge_index()
    }

    pub(crate) fn merge_index(&mut self) -> Result<()> {
        let (snapshot, draft) = (&self.snapshot, &self.draft);
        let mut met = KeyMap::default();
        self.index.merge_if_due(|at| {
            let (counts, deleted) = match met.entry(Key(0, at.file.0)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(match snapshot.files.get(&at.file) {
                    Some(file) => (true, Some(file.deleted(&snapshot.store)?)),
                    None => (draft.files.contains_key(&at.file), None),
                }),
            };
            Ok(counts && deleted.is_none_or(|rows| !rows.contains(at.row)))
        })
    }

    /// Where the rows of `keys`, which ascend strictly, are now; in the order of the places.
    pub(crate) fn locate(&mut self, keys: &[Key]) -> Result<Vec<(Location, Key)>> {
        self.cover()?;
        let mut live = Vec::new();
        for same in self.index.find(keys)?.chunk_by(|a, b| a.0.file == b.0.file) {
            let id = same[0].0.file;
            let deleted = match self.snapshot.files.get(&id).filter(|_| !self.draft.truncated) {
                Some(file) => Some(&**file.deleted(&self.snapshot.store)?),
                None if self.draft.files.contains_key(&id) => None,
                None => continue,
            };
            let gone = [deleted, self.draft.masked.get(&id)];
            live.extend(
                same.iter().filter(|(at, _)| !gone.iter().flatten().any(|rows| rows.contains(at.row))),
            );
        }
        Ok(live)
    }

    /// Adds to the index the files that it lacks: all after a lost cache, or those of a compaction.
    pub(crate) fn cover(&mut self) -> Result<()> {
        let lacking = self.snapshot.files.iter().filter(|(id, file)| !self.index.covers(**id, file));
        let lacking: Vec<FileId> = lacking.map(|(id, _)| *id).filter(|_| !self.draft.truncated).collect();
        let mut entries = Vec::new();
        for &id in &lacking {
            let file = &self.snapshot.files[&id];
            let deleted = file.deleted(&self.snapshot.store)?.clone();
            let rows = Rows::Except(deleted.clone());
            let mut numbers = (0..).filter(|&row| !deleted.contains(row));
            let scan = Scan { store: self.snapshot.store.clone(), add: file.add.clone(), rows };
            for rows in scan.read(self.key_schema()?) {
                let keys = self.keys_of(&rows?)?.into_iter().zip(&mut numbers);
                entries.extend(keys.filter_map(|(key, row)| Some((key?, Location { file: id, row }))));
                if entries.len() >= ENTRIES_IN_MEMORY {
                    entries.sort_unstable();
                    self.index.add(entries.drain(..))?;
                    self.merge_index()?;
                }
            }
        }
        entries.sort_unstable();
        self.index.add(entries.into_iter())?;
        self.index.mark_covered(lacking.iter().map(|id| (*id, self.snapshot.files[id].add.deleted_rows())));
        Ok(())
    }

    pub fn key_schema(&self) -> Result<SchemaRef> {
        key_schema(&self.schema, &self.layout)
    }

    /// The key of each of `rows`, which have the key columns.
    pub fn keys_of(&self, rows: &RecordBatch) -> Result<Vec<Option<Key>>> {
        keys_of(&types::conform(rows, &self.key_schema()?)?, &self.layout, self.hasher)
    }

    /// False if no row has a key, which spares the caller a lookup.
    pub fn may_have_keys(&mut self) -> Result<bool> {
        if self.layout.key.is_empty() {
            return Ok(false);
        }
        self.cover()?;
        Ok(self.draft.chunk.has_keys() || !self.index.is_empty())
    }

    /// The rows that `keys` have after every write so far, in the shape of `columns`.
    pub fn current(&mut self, mut keys: Vec<Key>, columns: &SchemaRef) -> Result<Found> {
        keys.sort_unstable();
        keys.dedup();
        let (mut batches, mut owners) = self.draft.chunk.take_current(&mut keys, columns)?;
        for same in self.locate(&keys)?.chunk_by(|a, b| a.0.file == b.0.file) {
            let id = same[0].0.file;
            let add = match self.snapshot.files.get(&id) {
                Some(file) => file.add.clone(),
                None => self.draft.wait(0).map(|()| self.draft.files[&id].clone())?,
            };
            let rows = Rows::Only(Arc::new(same.iter().map(|(at, _)| at.row).collect()));
            for rows in (Scan { store: self.snapshot.store.clone(), add, rows }).read(columns.clone()) {
                batches.push(rows?);
            }
            owners.extend(same.iter().map(|(_, key)| *key));
        }
        Ok(Found { rows: concat_batches(columns, &batches)?, keys: owners })
    }

    /// Scans of the rows after every write so far, oldest first. Later writes do not show in them.
    pub fn scans(&mut self) -> Result<Vec<Scan>> {
        self.flush()?;
        self.draft.wait(0)?;
        let mut scans = if self.draft.truncated { Vec::new() } else { self.snapshot.scans()? };
        let nothing = Rows::Except(Arc::new(RoaringBitmap::new()));
        let new = |add: &_| Scan {
            store: self.snapshot.store.clone(),
            add: Clone::clone(add),
            rows: nothing.clone(),
        };
        scans.extend(self.draft.files.values().map(new));
        scans.sort_by_key(|scan| scan.add.modification_time);
        for scan in &mut scans {
            if let (Rows::Except(rows), Some(masked)) =
                (&mut scan.rows, self.draft.masked.get(&FileId::of(&scan.add.path)))
            {
                *Arc::make_mut(rows) |= masked;
            }
        }
        Ok(scans)
    }
}

pub(crate) fn key_schema(schema: &SchemaRef, layout: &Layout) -> Result<SchemaRef> {
    if Layout::is_bag(&layout.key) {
        return Ok(schema.clone());
    }
    let columns = layout.key.iter().map(|name| types::require(schema, name));
    Ok(Arc::new(schema.project(&columns.collect::<Result<Vec<_>>>()?)?))
}

/// `rows` have just the key columns.
pub(crate) fn keys_of(rows: &RecordBatch, layout: &Layout, hasher: KeyHasher) -> Result<Vec<Option<Key>>> {
    if layout.key == [Key::COLUMN] && *rows.column(0).data_type() == DataType::Binary {
        return Ok(Key::from_column(rows.column(0)));
    }
    if Layout::is_bag(&layout.key) { bag::row_keys(rows, hasher) } else { hasher.rows(rows.columns()) }
}

/// Stands for all that the keys in the index depend on.
fn stamp(hasher: KeyHasher, key: &[String], schema: &Schema) -> String {
    let mut text = format!("index of {key:?}");
    if Layout::is_bag(key) {
        text += &(schema::to_json(schema).unwrap_or_default() + arrow::ARROW_VERSION);
    }
    hex::encode(hasher.bytes(text.as_bytes()).to_bytes())
}
