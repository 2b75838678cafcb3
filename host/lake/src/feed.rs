//! A table's changes, from its own commits: new files and differences of deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use weir_core::{Error, KeyHasher, KeyMap, Result};

use crate::bag::row_keys;
use crate::data::{Rows, Scan};
use crate::delta::actions::decode_path;
use crate::delta::log::{DataFile, FileId, Version};
use crate::{Snapshot, Store};

/// The code of the error that says that a feed cannot go on. The table as it is now can still be read.
pub const HISTORY_GONE: &str = "history-gone";

/// A version of one table, and of no other that is made in its place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub table: String,
    pub version: u64,
}

/// What turns one version into a later one. A row that was copied by a commit may be in both.
#[derive(Default)]
pub struct Difference {
    /// Oldest first.
    pub added: Vec<Scan>,
    pub removed: Vec<Scan>,
}

impl Difference {
    /// The rows that go and then, with true, those that come; without those that were only copied.
    pub fn into_net_rows(
        self,
        columns: SchemaRef,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<(RecordBatch, bool)>> + Send + use<>> {
        let (hasher, cancels) = (KeyHasher::new([0; 16]), !self.added.is_empty() && !self.removed.is_empty());
        let signed = |scans: Vec<Scan>, sign: i64| scans.into_iter().map(move |scan| (scan, sign));
        let read = move |(scan, sign): (Scan, i64)| scan.read(columns.clone()).map(move |rows| (rows, sign));
        let (scans, mut net) =
            (signed(self.removed, -1).chain(signed(self.added, 1)), KeyMap::<i64>::default());
        for (rows, sign) in scans.clone().filter(|_| cancels).flat_map(read.clone()) {
            row_keys(&rows?, hasher)?
                .into_iter()
                .flatten()
                .for_each(|key| *net.entry(key).or_default() += sign);
        }
        let mut keep = move |rows: RecordBatch, sign: i64| {
            let mut counts = |key| {
                Some(net.get_mut(&key?).filter(|left| **left * sign > 0).map(|left| *left -= sign).is_some())
            };
            Ok(filter_record_batch(&rows, &row_keys(&rows, hasher)?.into_iter().map(&mut counts).collect())?)
        };
        Ok(scans.flat_map(read).flat_map(move |(rows, sign)| {
            match rows.and_then(|rows| if cancels { keep(rows, sign) } else { Ok(rows) }) {
                Err(error) => vec![Err(error)],
                Ok(rows) => (0..rows.num_rows())
                    .step_by(batch_rows)
                    .map(|start| Ok((rows.slice(start, batch_rows.min(rows.num_rows() - start)), sign > 0)))
                    .collect(),
            }
        }))
    }
}

pub struct Feed {
    snapshot: Snapshot,
    /// When the commit that it is at was written, in milliseconds.
    committed_at: Option<i64>,
}

/// A file before the first of some commits that changed its rows, and after the last.
type Span = [Option<DataFile>; 2];

fn gone(store: &Store, why: &str) -> Error {
    Error::new(HISTORY_GONE, format!("the changes of {} cannot be followed: {why}", store.location()))
}

impl Snapshot {
    /// `None` if there is no table.
    pub fn point(&self) -> Option<Point> {
        Some(Point { table: self.metadata.as_ref()?.id.clone(), version: self.version?.0 })
    }
}

impl Feed {
    pub fn new(snapshot: Snapshot) -> Result<Self> {
        Ok(Self { committed_at: snapshot.committed_at()?, snapshot })
    }

    pub fn at(store: Store, point: &Point) -> Result<Self> {
        match Snapshot::load_at(store.clone(), Version(point.version))? {
            Some(snapshot) if snapshot.point().as_ref() == Some(point) => Self::new(snapshot),
            _ => Err(gone(&store, &format!("its log no longer has version {}", point.version))),
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn committed_at(&self) -> i64 {
        self.committed_at.unwrap_or(0)
    }

    /// Moves on by up to `most` commits. `None` if there is none.
    pub fn advance(&mut self, most: usize) -> Result<Option<Difference>> {
        let (snapshot, mut touched, mut ended) =
            (&mut self.snapshot, HashMap::<FileId, Span>::new(), Vec::new());
        if snapshot.committed_at()? != self.committed_at {
            return Err(gone(&snapshot.store, "it was replaced, or its log was cleaned up"));
        }
        let start = snapshot.version;
        for _ in 0..most {
            let Some(actions) = snapshot.read_next()? else { break };
            let adds = actions.iter().filter_map(|it| it.add.as_ref()).filter(|it| it.data_change);
            let removes = actions.iter().filter_map(|it| it.remove.as_ref()).filter(|it| it.data_change);
            let paths = adds.map(|it| &it.path).chain(removes.map(|it| &it.path));
            let changed: Vec<FileId> = paths.map(|path| FileId::of(path)).collect();
            for id in &changed {
                let now = snapshot.files.get(id);
                let vector = |file: Option<&DataFile>| file.map(|it| it.add.deletion_vector.clone());
                // A compaction has moved its rows meanwhile.
                if touched.get(id).is_some_and(|[_, after]| vector(after.as_ref()) != vector(now)) {
                    ended.extend(touched.remove_entry(id));
                }
                touched.entry(*id).or_insert_with(|| [now.cloned(), now.cloned()]);
            }
            snapshot.apply(actions, snapshot.next_version())?;
            for id in &changed {
                touched.entry(*id).and_modify(|[_, after]| *after = snapshot.files.get(id).cloned());
            }
        }
        if snapshot.version == start {
            let is_ahead = snapshot.last_checkpoint()? > start && snapshot.read_next()?.is_none();
            return if is_ahead { Err(gone(&snapshot.store, "its log was cleaned up")) } else { Ok(None) };
        }
        snapshot.retired.clear();
        self.committed_at = snapshot.committed_at()?;
        self.difference(ended.into_iter().chain(touched)).map(Some)
    }

    fn difference(&self, touched: impl Iterator<Item = (FileId, Span)>) -> Result<Difference> {
        let (snapshot, store, mut difference) = (&self.snapshot, &self.snapshot.store, Difference::default());
        let require = |name: &str| match store.modified(name)? {
            Some(_) => Ok(()),
            None => Err(gone(store, "files that they need were vacuumed")),
        };
        let deleted = |file: &DataFile| {
            file.deleted(store).cloned().or_else(|error| {
                file.add
                    .deletion_vector
                    .iter()
                    .filter_map(|it| it.file())
                    .try_for_each(|name| require(&name))?;
                Err(error)
            })
        };
        for (id, [before, after]) in touched {
            let Some(add) = after.as_ref().or(before.as_ref()).map(|file| &file.add) else { continue };
            let live = snapshot.files.get(&id);
            if live.is_none() {
                require(&decode_path(&add.path))?;
            }
            // The snapshot keeps its vector, for the next difference.
            let after = after.as_ref().map(|file| {
                live.filter(|it| it.add.deletion_vector == file.add.deletion_vector).unwrap_or(file)
            });
            let scan = |rows| Scan { store: store.clone(), add: add.clone(), rows };
            match (before.as_ref().map(deleted).transpose()?, after.map(deleted).transpose()?) {
                (None, Some(after)) => difference.added.push(scan(Rows::Except(after))),
                (Some(before), None) => difference.removed.push(scan(Rows::Except(before))),
                (Some(before), Some(after)) => {
                    let only =
                        |rows: roaring::RoaringBitmap| (!rows.is_empty()).then(|| Rows::Only(Arc::new(rows)));
                    difference.added.extend(only(&*before - &*after).map(scan));
                    difference.removed.extend(only(&*after - &*before).map(scan));
                }
                (None, None) => {}
            }
        }
        for scans in [&mut difference.added, &mut difference.removed] {
            scans.sort_by(|a, b| {
                (a.add.modification_time, &a.add.path).cmp(&(b.add.modification_time, &b.add.path))
            });
        }
        Ok(difference)
    }
}
