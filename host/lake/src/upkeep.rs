//! What keeps a table quick and small: compaction, log checkpoints, log clean-up and vacuum.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use weir_core::{Result, fault};

use crate::data::{Rows, Scan};
use crate::delta::actions::now_ms;
use crate::delta::log::{DataFile, FOLDER, Version};
use crate::{Profile, Table};

/// Files below one of these sizes are merged with their like, so a row is copied a few times at most.
const TIERS: [u64; 3] = [64 << 10, 1 << 20, 8 << 20];
/// A file with fewer deleted rows is not worth a commit of its own.
const LEAST_DELETED: u64 = 1000;
/// A file that no version names may belong to a sync that another process is still writing.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);
const LONGEST_BETWEEN_VACUUMS: Duration = Duration::from_secs(600);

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
    /// Call between syncs, with everything published. `still_owner` is asked before anything is deleted.
    /// `behind`: a backlog of changes is still to come.
    pub fn upkeep(
        &mut self,
        retention: Duration,
        behind: bool,
        still_owner: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        if !self.snapshot.exists() || self.schema != self.snapshot.schema {
            return Ok(());
        }
        self.compact(behind)?;
        self.snapshot.checkpoint_if_due()?;
        let due =
            self.vacuumed.is_none_or(|last| last.elapsed() >= (retention / 4).min(LONGEST_BETWEEN_VACUUMS));
        // A branch does not know which files the table's readers need.
        if due && self.branch().is_none() {
            self.snapshot.refresh()?;
            self.vacuum(retention, still_owner)?;
            self.remove_branches(still_owner)?;
            self.vacuumed = Some(Instant::now());
        }
        Ok(())
    }

    fn compact(&mut self, behind: bool) -> Result<()> {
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
        // Another writer may have removed some of the files.
        let groups: Vec<Vec<DataFile>> =
            groups.into_iter().map(|it| it.into_iter().cloned().collect()).collect();
        if groups.is_empty() || self.snapshot.refresh()? {
            return Ok(());
        }
        let (store, mut actions) = (&self.snapshot.store, Vec::new());
        for group in groups {
            let scan = |file: &DataFile| {
                Ok(Scan {
                    store: store.clone(),
                    add: file.add.clone(),
                    rows: Rows::Except(file.deleted(store)?.clone()),
                })
            };
            let merged = self.rewrite(group.iter().map(scan).collect::<Result<_>>()?)?;
            actions.extend(group.iter().map(|file| file.add.removal(false)));
            actions.extend(merged.map(|add| add.into_action(false)));
        }
        fault::point("compaction")?;
        // If another writer was first, the new files are left to vacuum.
        if !self.snapshot.refresh()? {
            self.snapshot.commit("OPTIMIZE", actions)?;
        }
        Ok(())
    }

    fn vacuum(&mut self, retention: Duration, still_owner: &dyn Fn() -> Result<()>) -> Result<()> {
        let snapshot = &mut self.snapshot;
        let horizon = now_ms() - retention.as_millis() as i64;
        let orphan_horizon = horizon.min(now_ms() - ORPHAN_AGE.as_millis() as i64);
        let live = snapshot.live_files();
        let entries = snapshot.store.list()?;
        let logged = |name: &str| {
            Version::of_file(name.strip_prefix(FOLDER)?.strip_prefix('/')?).map(|(version, _)| version)
        };
        // Every version within the retention can be read from this checkpoint and what follows it.
        let base = entries
            .iter()
            .rfind(|entry| entry.name.ends_with(".checkpoint.parquet") && entry.modified_ms <= horizon);
        let base = base.and_then(|entry| logged(&entry.name));
        let expired = |entry: &&crate::store::Entry| {
            let name = &entry.name;
            if name.starts_with(FOLDER) {
                let abandoned = name.ends_with(".tmp") && entry.modified_ms < orphan_horizon;
                return abandoned || logged(name).is_some_and(|version| Some(version) < base);
            }
            let is_data = [".parquet", ".bin"].iter().any(|suffix| name.ends_with(suffix));
            let hidden = name.split('/').any(|part| part.starts_with(['_', '.']) && !part.contains('='));
            let retired = snapshot.retired.get(name).and_then(|remove| remove.deletion_timestamp);
            is_data
                && !hidden
                && !live.contains(name)
                && retired.map_or(entry.modified_ms < orphan_horizon, |at| at <= horizon)
        };
        let expired: Vec<_> = entries.iter().filter(expired).collect();
        if !expired.is_empty() {
            still_owner()?;
            fault::point("vacuum")?;
            expired.iter().try_for_each(|entry| snapshot.store.delete(&entry.name))?;
        }
        snapshot.retired.retain(|_, remove| remove.deletion_timestamp.is_some_and(|at| at > horizon));
        Ok(())
    }
}
