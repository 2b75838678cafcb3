//! Merges small files, and rewrites those that are mostly deleted. For a flow that follows a live
//! stream this happens beside its syncs, which so are not held up.

use std::collections::BTreeMap;
use std::thread::JoinHandle;

use roaring::RoaringBitmap;
use weir_core::{Error, Result, ResultExt, fault};

use crate::delta::actions::Action;
use crate::delta::log::{DataFile, FileId};
use crate::delta::{deletion, stats};
use crate::rewrite::Group;
use crate::{Parcel, Profile, Table};

/// Files below one of these sizes are merged with their like, so a row is copied a few times at most.
const TIERS: [u64; 3] = [64 << 10, 1 << 20, 8 << 20];
/// A file with fewer deleted rows is not worth a commit of its own.
const LEAST_DELETED: u64 = 1000;

/// What a flow is doing while its tables are kept up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// More changes are waiting, and throughput counts.
    Backlog,
    /// Changes come as they happen, and latency counts.
    Live,
    /// It is about to end.
    Last,
}

/// A group as it was picked, and its new file.
type Merged = (Group, Parcel);

/// A job on a thread of its own.
pub(crate) struct Compacting(Option<JoinHandle<Result<Vec<Merged>>>>);

/// No file may appear after its table was closed, when a purge may have been through the folder.
impl Drop for Compacting {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// Runs of small files with no larger one between them, whose merging keeps the rows in order.
fn neighbours<'a>(
    files: &[&'a DataFile],
    merged: usize,
) -> impl Iterator<Item = Vec<&'a DataFile>> + use<'a> {
    let of_tier = |tier: usize| {
        let least = tier.checked_sub(1).map_or(0, |lower| TIERS[lower]);
        let runs = files.split(|file| file.add.size >= TIERS[tier]);
        let full = runs.filter(|run| run.iter().filter(|file| file.add.size >= least).count() >= merged);
        let groups: Vec<Vec<&DataFile>> = full.flat_map(|run| run.chunks(64)).map(<[_]>::to_vec).collect();
        Some(groups).filter(|groups| !groups.is_empty())
    };
    (0..TIERS.len()).rev().find_map(of_tier).into_iter().flatten().filter(|group| group.len() > 1)
}

impl Table {
    /// Whether a later upkeep has something to finish.
    pub fn is_compacting(&self) -> bool {
        self.compacting.is_some()
    }

    /// With `yields`, no job is begun that would outlast this call.
    pub(crate) fn compact(&mut self, mut pace: Pace, yields: bool) -> Result<()> {
        if crate::files::outlet(&self.snapshot.store)?.is_some() {
            return Ok(());
        }
        let is_due =
            |job: &mut Compacting| pace != Pace::Live || job.0.as_ref().is_none_or(JoinHandle::is_finished);
        if let Some(thread) = self.compacting.take_if(is_due).and_then(|mut job| job.0.take()) {
            match thread.join().map_err(|_| Error::bug("a compaction panicked"))? {
                Ok(merged) => self.adopt(merged)?,
                // Its files may have been removed under it. Any other cause shows again now.
                Err(_) => pace = Pace::Last,
            }
        }
        let waits = self.is_compacting() || (yields && pace == Pace::Live);
        let groups = if waits { Vec::new() } else { self.pick(pace == Pace::Backlog)? };
        // Another writer may have removed some of the files.
        if groups.is_empty() || self.snapshot.refresh()? {
            return Ok(());
        }
        // Rows that are replaced meanwhile must be found again in the new file, by counting.
        let is_keyed = !self.layout.key.is_empty();
        let beside = pace == Pace::Live
            && !(is_keyed && (self.layout.copy_on_write || !self.layout.sorting.is_empty()));
        let copier = self.copier(beside || self.rewriter.is_some())?;
        let work = move || {
            let here = || groups.iter().map(|group| copier.copy(group)).collect();
            let parcels: Vec<Parcel> = copier.send(&groups).unwrap_or_else(here)?;
            Ok(groups.into_iter().zip(parcels).collect())
        };
        if !beside {
            return self.adopt(work()?);
        }
        let thread = std::thread::Builder::new().name("weir-compaction".into()).spawn(work);
        self.compacting =
            Some(Compacting(Some(thread.or_retry("cluster", || "cannot start a thread".into())?)));
        Ok(())
    }

    fn pick(&self, behind: bool) -> Result<Vec<Group>> {
        // A backlog would replace many of the rows that a rewrite has just copied.
        let eighths_deleted = if behind { 7 } else { 4 };
        let merged = if matches!(self.layout.profile, Profile::FastestRead(_)) { 4 } else { 16 };
        let mut tiers: BTreeMap<_, Vec<&DataFile>> = BTreeMap::new();
        let (mut groups, files) = (Vec::new(), self.snapshot.ordered_files());
        let keeps_order = self.layout.key.is_empty() && self.layout.partitions.is_empty();
        groups.extend(neighbours(&files, merged).filter(|_| keeps_order));
        for file in files.into_iter().filter(|_| !keeps_order) {
            let deleted = file.add.deleted_rows();
            if deleted >= LEAST_DELETED
                && file.add.rows().is_some_and(|rows| deleted * 8 > rows * eighths_deleted)
            {
                groups.push(vec![file]);
            } else if let Some(tier) = TIERS.iter().position(|&size| file.add.size < size) {
                tiers.entry((&file.add.partition_values, tier)).or_default().push(file);
            }
        }
        groups.extend(tiers.values().flat_map(|files| files.chunks_exact(merged)).map(<[_]>::to_vec));
        let picked = |file: &DataFile| Ok((file.add.clone(), file.deleted(&self.snapshot.store)?.clone()));
        groups.into_iter().map(|group| group.into_iter().map(picked).collect()).collect()
    }

    /// The rows of a group's new file that were deleted after it was picked. `None` if the file is of no use.
    fn deleted_since(&self, group: &Group) -> Result<Option<RoaringBitmap>> {
        let (mut deleted, mut offset) = (RoaringBitmap::new(), Some(0));
        for (add, before) in group {
            let Some(file) = self.snapshot.files.get(&FileId::of(&add.path)) else { return Ok(None) };
            let now = file.deleted(&self.snapshot.store)?;
            if now != before {
                let Some(offset) = offset.filter(|_| before.is_subset(now) && self.layout.sorting.is_empty())
                else {
                    return Ok(None);
                };
                deleted.extend(
                    (&**now - &**before)
                        .iter()
                        .map(|row| (offset + u64::from(row) - before.rank(row)) as u32),
                );
            }
            offset = offset.zip(add.rows()).map(|(offset, rows)| offset + rows - before.len());
        }
        Ok(Some(deleted))
    }

    /// Files that are not adopted, as when another writer was first, are left to vacuum.
    fn adopt(&mut self, all: Vec<Merged>) -> Result<()> {
        fault::point("compaction")?;
        self.snapshot.refresh()?;
        let (mut actions, mut indexed): (Vec<Action>, _) = (Vec::new(), Vec::new());
        for (group, Parcel { mut files, entries, .. }) in all {
            let Some(deleted) = self.deleted_since(&group)? else { continue };
            actions.extend(
                group.iter().map(|(add, _)| self.snapshot.files[&FileId::of(&add.path)].add.removal(false)),
            );
            let Some(mut add) = files.pop() else { continue };
            if !deleted.is_empty() {
                add.deletion_vector = deletion::write(&self.snapshot.store, [&deleted].into_iter())?.pop();
                add.stats = add.stats.as_deref().and_then(stats::loosened);
            }
            indexed.extend((!entries.is_empty()).then(|| (FileId::of(&add.path), entries)));
            actions.push(add.into_action(false));
        }
        if !actions.is_empty() && self.snapshot.commit("OPTIMIZE", actions)? {
            for (file, entries) in indexed {
                self.index.add(entries.into_iter())?;
                self.index.mark_covered([(file, 0)].into_iter());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
    use arrow::datatypes::Int64Type;

    use weir_core::KeyHasher;

    use super::*;
    use crate::{Layout, Snapshot, Store, SyncNumber, Write};

    #[test]
    fn rows_that_are_replaced_while_their_files_are_merged_stay_replaced() {
        let (folder, hasher) = (tempfile::tempdir().unwrap(), KeyHasher::new([7; 16]));
        let store = Store::open("table", folder.path()).unwrap();
        let mut table = Table::open(store.clone(), folder.path().join("cache"), hasher).unwrap();
        let (mut model, mut random, mut carried) = (BTreeMap::new(), fastrand::Rng::with_seed(3), 0);
        for sync in 1..=60 {
            // The first id is never replaced, so that no file goes before it is merged.
            let ids: Vec<i64> = [-sync].into_iter().chain((0..8).map(|_| random.i64(0..150))).collect();
            model.extend(ids.iter().map(|&id| (id, sync)));
            let columns = [("id", ids), ("sync", vec![sync; 9])]
                .map(|(name, it)| (name, Arc::new(Int64Array::from(it)) as ArrayRef));
            let rows = RecordBatch::try_from_iter(columns).unwrap();
            table.evolve(rows.schema_ref(), Layout { key: vec!["id".into()], ..Layout::default() }).unwrap();
            let keys = table.keys_of(&rows).unwrap().into_iter().flatten().collect();
            table.write(Write { keys, rows, owners: (0..9).collect(), new_keys: false }).unwrap();
            let prepared = table.prepare().unwrap().unwrap();
            table.publish(&prepared, "test", SyncNumber(sync as u64)).unwrap();
            carried += usize::from(table.is_compacting());
            let pace = if table.is_compacting() { Pace::Last } else { Pace::Live };
            table.upkeep(Duration::from_secs(3600), pace, &|| Ok(())).unwrap();

            let (snapshot, mut stored) = (Snapshot::load(store.clone()).unwrap(), Vec::new());
            for rows in
                snapshot.scans().unwrap().into_iter().flat_map(|scan| scan.read(snapshot.schema().clone()))
            {
                let rows = rows.unwrap();
                let column = |index: usize| rows.column(index).as_primitive::<Int64Type>().values().to_vec();
                stored.extend(column(0).into_iter().zip(column(1)));
            }
            stored.sort_unstable();
            assert_eq!(stored, Vec::from_iter(model.clone()));
        }
        assert!(carried >= 3 && table.snapshot().files.len() <= 17, "{carried}");
    }
}
