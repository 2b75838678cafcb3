//! What keeps a table quick and small: compaction, log checkpoints, log clean-up and vacuum.

use std::time::{Duration, Instant};

use weir_core::{Result, fault};
use weir_store::Entry;

use crate::delta::actions::{Add, now_ms};
use crate::delta::log::{FOLDER, Version};
use crate::{Pace, Point, Table};

/// A file that no version names may belong to a sync that another process is still writing.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);
const LONGEST_BETWEEN_VACUUMS: Duration = Duration::from_secs(600);

/// Clocks and the times of files may differ by this many milliseconds.
const SLACK_MS: i64 = 1000;

/// Says where in the table each reader of its changes is.
pub(crate) type Readers = Box<dyn Fn() -> Result<Vec<Point>> + Send + Sync>;

impl Table {
    /// Makes vacuum spare what the readers of its changes have yet to read.
    pub fn wait_for(&mut self, readers: impl Fn() -> Result<Vec<Point>> + Send + Sync + 'static) {
        self.readers = Some(Box::new(readers));
    }

    /// [`Self::upkeep`] that deletes nothing, for while someone else writes a branch.
    pub fn tidy(&mut self, pace: Pace) -> Result<()> {
        self.compact(pace, false)?;
        self.snapshot.checkpoint_if_due()
    }

    /// Call between syncs, with everything published. `still_owner` is asked before anything is deleted.
    pub fn upkeep(
        &mut self,
        retention: Duration,
        pace: Pace,
        still_owner: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        if !self.snapshot.exists() || self.schema != self.snapshot.schema {
            return Ok(());
        }
        // A branch does not know which files the table's readers need.
        let is_old = |last: Instant| last.elapsed() >= (retention / 4).min(LONGEST_BETWEEN_VACUUMS);
        let due = self.vacuumed.is_none_or(is_old) && self.branch().is_none();
        // Vacuum could take the files that a compaction reads, so under a steady load they take turns.
        self.compact(pace, due && self.is_compacting())?;
        self.snapshot.checkpoint_if_due()?;
        if due && !self.is_compacting() {
            self.snapshot.refresh()?;
            self.vacuum(retention, still_owner)?;
            self.remove_branches(still_owner)?;
            self.vacuumed = Some(Instant::now());
        }
        Ok(())
    }

    fn vacuum(&mut self, retention: Duration, still_owner: &dyn Fn() -> Result<()>) -> Result<()> {
        let (mut horizon, entries) = (now_ms() - retention.as_millis() as i64, self.snapshot.store.list()?);
        if let Some(readers) = self.readers.as_ref().filter(|_| !self.expired(&entries, horizon).is_empty()) {
            let own = self.snapshot.point();
            let is_behind = |it: &Point| {
                own.as_ref().is_some_and(|own| own.table == it.table && own.version > it.version)
            };
            for point in readers()?.into_iter().filter(is_behind) {
                let commit = entries.iter().find(|entry| logged(&entry.name) == Some(Version(point.version)));
                horizon = commit.map_or(horizon, |commit| horizon.min(commit.modified_ms - SLACK_MS));
            }
        }
        let (expired, snapshot) = (self.expired(&entries, horizon), &mut self.snapshot);
        if !expired.is_empty() {
            still_owner()?;
            fault::point("vacuum")?;
            expired.iter().try_for_each(|entry| snapshot.store.delete(&entry.name))?;
        }
        snapshot.retired.retain(|_, remove| remove.deletion_timestamp.is_some_and(|at| at > horizon));
        Ok(())
    }

    /// The files that no version since `horizon` needs.
    fn expired<'a>(&self, entries: &'a [Entry], horizon: i64) -> Vec<&'a Entry> {
        let (orphan_horizon, live) =
            (horizon.min(now_ms() - ORPHAN_AGE.as_millis() as i64), self.snapshot.live_files());
        // Each of those versions can be read from this checkpoint and what follows it.
        let base = entries
            .iter()
            .rfind(|entry| entry.name.ends_with(".checkpoint.parquet") && entry.modified_ms <= horizon);
        let base = base.and_then(|entry| logged(&entry.name));
        let expired = |entry: &&Entry| {
            let name = &entry.name;
            if name.starts_with(FOLDER) {
                let abandoned = name.ends_with(".tmp") && entry.modified_ms < orphan_horizon;
                return abandoned || logged(name).is_some_and(|version| Some(version) < base);
            }
            let is_data = [".parquet", ".bin", ".csv"].iter().any(|suffix| name.ends_with(suffix));
            let hidden = name.split('/').any(|part| part.starts_with(['_', '.']) && !part.contains('='));
            let retired = self.snapshot.retired.get(name).and_then(|remove| remove.deletion_timestamp);
            is_data
                && !hidden
                && !live.contains(name)
                && retired.map_or(entry.modified_ms < orphan_horizon, |at| at <= horizon)
        };
        entries.iter().filter(expired).collect()
    }
}

/// Whether a file that no version names yet has waited long enough for that to be worth a look.
pub(crate) fn may_be_vacuumed(add: &Add) -> bool {
    now_ms() - add.modification_time > ORPHAN_AGE.as_millis() as i64 / 2
}

fn logged(name: &str) -> Option<Version> {
    Version::of_file(name.strip_prefix(FOLDER)?.strip_prefix('/')?).map(|(version, _)| version)
}
