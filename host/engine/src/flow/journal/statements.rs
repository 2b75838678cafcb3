//! `SHOW JOURNALS`, `TRUNCATE JOURNAL` and `DROP JOURNAL`, which work beside a running flow.

use std::sync::Arc;

use roaring::RoaringBitmap;
use weir_core::{Error, Result};
use weir_lake::{Scan, Snapshot, Table};
use weir_sql::Kind;

use super::record::Origin;
use super::rows;
use crate::Project;
use crate::catalog::Catalog;
use crate::flow::Checkpoints;
use crate::tables::TableName;

/// One generation of a journal.
pub struct Journal {
    pub name: TableName,
    pub generation: Option<i64>,
    pub origin: Option<Origin>,
    pub rows: i64,
    pub unmerged: i64,
    /// A flow is writing it.
    current: bool,
    merged: i64,
    stem: String,
}

impl Journal {
    pub fn is_safe_to_drop(&self) -> bool {
        !self.current && self.unmerged == 0
    }
}

impl Project {
    pub(crate) fn journals(&self, catalog: &Catalog) -> Result<Vec<Journal>> {
        // Listed first, so that the checkpoints know every journal that is in use.
        let (names, mut records) = (TableName::journals(&self.lake)?, Vec::new());
        for entry in catalog.all(Kind::Flow) {
            let checkpoint = Checkpoints::new(self, &entry.id)?.load()?;
            let shown = crate::flow::status::tables(self, &entry.id)?;
            let is_read =
                |table: &Arc<str>| shown.is_empty() || shown.iter().any(|it| it.status.name == *table);
            records.extend(
                checkpoint.journals.into_iter().map(|record| (is_read(&record.source_table), record)),
            );
        }
        let journal = |name: TableName| {
            let (stem, number) = name.table.rsplit_once('_').unwrap_or_default();
            let mut journal = Journal {
                generation: number.parse().ok(),
                origin: Origin::load(&self.lake, stem)?,
                rows: Snapshot::load(name.store(&self.lake)?)?.rows() as i64,
                unmerged: 0,
                current: false,
                merged: i64::MAX,
                stem: stem.into(),
                name,
            };
            for (is_read, record) in records.iter().filter(|(_, record)| record.stem == journal.stem) {
                let before =
                    record.generations.iter().rfind(|it| Some(it.number as i64) < journal.generation);
                let own = record.generations.iter().find(|it| Some(it.number as i64) == journal.generation);
                let first = record.merged.max(before.map_or(0, |it| it.last));
                journal.unmerged = own.map_or(0, |it| (it.last - first).max(0));
                journal.current =
                    *is_read && record.generations.last().map(|it| it.number as i64) == journal.generation;
                journal.merged = record.merged;
            }
            Ok(journal)
        };
        let mut journals = names.into_iter().map(journal).collect::<Result<Vec<_>>>()?;
        journals.sort_by_key(|journal| (journal.stem.clone(), journal.generation));
        Ok(journals)
    }

    /// Removes a journal's merged rows and, if `drops` and it is safe, the journal. Says what it did.
    pub(crate) fn clear_journal(&self, catalog: &Catalog, name: &str, drops: bool) -> Result<String> {
        let (all, wanted) = (self.journals(catalog)?, TableName::journal(name));
        let journal = all.iter().find(|journal| journal.name == wanted);
        let journal =
            journal.ok_or_else(|| Error::unknown("journal", name, all.iter().map(|it| &it.name.table)))?;
        let (name, store) = (&journal.name.table, journal.name.store(&self.lake)?);
        Origin::mark_incomplete(&self.lake, &journal.stem)?;
        if drops && journal.is_safe_to_drop() {
            return store.clear().map(|()| format!("dropped journal {name}"));
        }
        let spared = loop {
            let mut table = Table::open(store.clone(), self.folder.join(".weir/journal"), catalog.hasher())?;
            let removal = |scan: Scan| merged_rows(&table, &scan, journal.merged).map(|rows| (scan, rows));
            let removals = table.snapshot().scans()?.into_iter().map(removal).collect::<Result<_>>()?;
            if table.remove_rows(removals)? {
                table.erase_removed()?;
                break table.snapshot().rows();
            }
        };
        let kept = if drops { "; it stays, because a flow still needs it" } else { "" };
        Ok(format!("truncated journal {name}, sparing {spared} row(s) that are not yet merged{kept}"))
    }
}

/// `None` stands for all.
fn merged_rows(table: &Table, scan: &Scan, merged: i64) -> Result<Option<RoaringBitmap>> {
    let schema = Arc::new(table.schema().project(&[rows::SEQUENCE])?);
    match scan.bounds(schema.field(0).name()) {
        Some((_, last)) if last <= merged => Ok(None),
        Some((first, _)) if first > merged => Ok(Some(RoaringBitmap::new())),
        _ => {
            let batches = scan.clone().read(schema).collect::<Result<Vec<_>>>()?;
            let sequences = batches.iter().flat_map(rows::sequences).zip(0..);
            Ok(Some(sequences.filter(|(sequence, _)| **sequence <= merged).map(|(_, row)| row).collect()))
        }
    }
}
