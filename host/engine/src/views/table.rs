//! A table that sinks and statements write. Whoever changes it holds its lock.

use weir_core::{Error, Result};
use weir_lake::{Layout, Lock, Sharing, Table};

use super::plan::stored_columns;
use super::record::Records;
use super::{table_of, target_of};
use crate::Project;
use crate::catalog::{Catalog, Entry, SWAP_WRITER};

impl Project {
    pub(crate) fn lock_table(&self, id: &str) -> Result<Lock> {
        self.flow_store(id)?.child("lock")?.lock(Sharing::Exclusive)
    }

    /// Opens the table, with its job's last sync published and with the columns that the newest catalog
    /// gives it. `user` names a cache, which the lock keeps to one at a time.
    pub(crate) fn open_locked(&self, id: &str, _: &Lock, user: &str) -> Result<(Table, Entry)> {
        let catalog = Catalog::load(&self.lake)?;
        let entry =
            catalog.by_id(id).ok_or_else(|| Error::new("conflict", "the table was dropped meanwhile"))?;
        let (definition, store) = (table_of(entry)?, target_of(entry)?.store(&self.lake)?);
        let mut table = Table::open(store, self.flow_cache(id).join(user), catalog.hasher())?;
        let mut record = Records::new(self, id)?.resume()?;
        record.table.reopen(&mut table, id, record.sync)?;
        if let Some(adopts) = entry.notes.adopts.as_ref().filter(|it| !it.is_done(table.snapshot()))
            && table.resume_branch(&adopts.branch)?
        {
            table.adopt_branch(SWAP_WRITER, adopts.number)?;
        }
        if !definition.columns.fields().is_empty() {
            table.reshape(&stored_columns(definition), &Layout::by_key_or_row(&definition.key))?;
        }
        Ok((table, entry.clone()))
    }
}
