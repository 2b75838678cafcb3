//! How one object was defined over time, found in the catalog's earlier snapshots.

use weir_core::Result;

use super::{Catalog, Entry};

const MOST: usize = 50;

impl Catalog {
    /// An object and what it names, or nothing if there is none with that id.
    fn parts_of(&self, id: &str) -> Vec<Entry> {
        self.by_id(id).into_iter().flat_map(|entry| self.with_parts(entry)).cloned().collect()
    }

    /// Newest first: when each came into force, in microseconds, and the object with what it names.
    pub fn revisions(&self, id: &str) -> Result<Vec<(Option<i64>, Vec<Entry>)>> {
        let versions = |catalog: &Self| -> Vec<(String, u64)> {
            catalog.parts_of(id).into_iter().map(|entry| (entry.id, entry.version)).collect()
        };
        let (mut revisions, mut newest) = (Vec::new(), Some(self.clone()));
        while let Some(mut first) =
            newest.take().filter(|it| it.by_id(id).is_some() && revisions.len() < MOST)
        {
            // Versions only rise, so the snapshots that have these are adjacent, and halving finds the first.
            let (wanted, mut before) = (versions(&first), 0);
            while first.number > before + 1 {
                let middle = self.earlier(before.midpoint(first.number))?;
                if versions(&middle) == wanted {
                    first = middle;
                } else {
                    (before, newest) = (middle.number, Some(middle));
                }
            }
            revisions.push((first.committed_at, first.parts_of(id)));
        }
        Ok(revisions)
    }
}
