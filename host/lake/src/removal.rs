//! Takes rows out of a table's files, between its syncs or from another process.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;
use weir_core::{Error, Result};

use crate::Table;
use crate::data::{Rows, Scan};
use crate::delta::log::Version;

impl Table {
    /// Rewrites the file of each scan without some rows, or with `None` without all. Rows are
    /// numbered as the scan gives them. Returns false if another writer was first.
    pub fn remove_rows(&mut self, removals: Vec<(Scan, Option<RoaringBitmap>)>) -> Result<bool> {
        let mut actions = Vec::new();
        for (scan, rows) in
            removals.into_iter().filter(|(_, rows)| rows.as_ref().is_none_or(|it| !it.is_empty()))
        {
            actions.push(scan.add.removal(true));
            let (Some(rows), Rows::Except(deleted)) = (rows, &scan.rows) else { continue };
            let in_file = (0..).filter(|&row| !deleted.contains(row)).zip(0..=rows.max().unwrap_or(0));
            let gone: RoaringBitmap =
                in_file.filter(|(_, given)| rows.contains(*given)).map(|(row, _)| row).collect();
            let rest = Scan { rows: Rows::Except(Arc::new(gone | &**deleted)), ..scan };
            actions.extend(self.rewrite(vec![rest])?.map(|add| add.into_action(true)));
        }
        Ok(actions.is_empty() || (!self.snapshot.refresh()? && self.snapshot.commit("DELETE", actions)?))
    }

    /// Rewrites each file that has a row which `matches`, given its `columns`, even a row that is
    /// deleted already. Returns the number of live ones.
    pub fn erase(
        &mut self,
        columns: &SchemaRef,
        matches: impl Fn(&RecordBatch) -> Result<Vec<bool>>,
    ) -> Result<u64> {
        self.snapshot.refresh()?;
        let (mut actions, mut erased) = (Vec::new(), 0);
        for scan in self.snapshot.scans()? {
            let Rows::Except(deleted) = &scan.rows else { continue };
            let (mut found, mut numbers) = (RoaringBitmap::new(), 0..);
            for rows in (Scan { rows: Rows::Except(Arc::default()), ..scan.clone() }).read(columns.clone()) {
                let verdicts = matches(&rows?)?.into_iter().zip(&mut numbers);
                found.extend(verdicts.filter_map(|(is_match, row)| is_match.then_some(row)));
            }
            if !found.is_empty() {
                erased += found.difference_len(deleted);
                actions.push(scan.add.removal(true));
                let rest = Scan { rows: Rows::Except(Arc::new(found | &**deleted)), ..scan };
                actions.extend(self.rewrite(vec![rest])?.map(|add| add.into_action(true)));
            }
        }
        if actions.is_empty() || self.snapshot.commit("DELETE", actions)? {
            return Ok(erased);
        }
        Err(self.contended())
    }

    fn contended(&self) -> Error {
        Error::retry(
            "conflict",
            format!("another writer has committed to {}", self.snapshot.store.location()),
        )
    }

    /// Leaves only the present version. The log goes too, because its statistics hold values.
    /// Files that a branch needs would be lost, so there must be none.
    pub fn forget_history(&mut self) -> Result<()> {
        if !self.snapshot.exists() {
            return Ok(());
        }
        if !self.snapshot.commit("VACUUM END", Vec::new())? {
            return Err(self.contended());
        }
        let (present, snapshot) = (self.snapshot.version.unwrap_or(Version(0)), &mut self.snapshot);
        snapshot.retired.clear();
        snapshot.checkpoint(present)?;
        let (live, log) = (snapshot.live_files(), format!("{}/", snapshot.log));
        let is_history = |name: &&String| match name.strip_prefix(&log) {
            Some(entry) => Version::of_file(entry).map_or(entry.ends_with(".tmp"), |(it, _)| it < present),
            None => !live.contains(*name),
        };
        let names: Vec<String> = snapshot.store.list()?.into_iter().map(|entry| entry.name).collect();
        names.iter().filter(is_history).try_for_each(|name| snapshot.store.delete(name))?;
        snapshot.store.remove_empty_folders()
    }

    /// Deletes at once the files that only older versions need.
    pub fn erase_removed(&self) -> Result<()> {
        self.snapshot.retired.keys().try_for_each(|name| self.snapshot.store.delete(name))
    }
}
