//! Takes rows out of an append-only table, between its syncs or from another process.

use std::sync::Arc;

use roaring::RoaringBitmap;
use weir_core::Result;

use crate::Table;
use crate::data::{Rows, Scan};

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

    /// Deletes at once the files that only older versions need.
    pub fn erase_removed(&self) -> Result<()> {
        self.snapshot.retired.keys().try_for_each(|name| self.snapshot.store.delete(name))
    }
}
