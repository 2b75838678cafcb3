//! Setting a table's rows aside as another table, and emptying it.

use weir_core::Result;

use crate::branch::transaction;
use crate::delta::actions::{Action, Metadata, decode_path, now_ms};
use crate::delta::log::DataFile;
use crate::{Snapshot, Store, Table, files};

impl Table {
    /// Makes `to` a copy of the present version, marked as the `number`-th archive by `writer`. Doing
    /// that again changes nothing. Returns false if some other table is there.
    pub fn archive(&self, to: Store, writer: &str, number: u64) -> Result<bool> {
        let (from, mut archive) = (&self.snapshot, Snapshot::load(to)?);
        if archive.exists() {
            return Ok(archive.transactions.get(&mark(writer)) == Some(&(number as i64)));
        }
        let anew =
            |old| Metadata { id: uuid::Uuid::new_v4().to_string(), created_time: Some(now_ms()), ..old };
        let mut actions = vec![
            Action { protocol: from.protocol.clone(), ..Action::default() },
            Action { meta_data: from.metadata.clone().map(anew), ..Action::default() },
            transaction(&mark(writer), number as i64),
        ];
        actions.extend(from.link_files(&archive.store)?);
        archive.commit("CLONE", actions)
    }

    /// Removes every row, in a commit of its own.
    pub fn clear(&mut self) -> Result<()> {
        while !self.snapshot.files.is_empty() {
            let removals = self.snapshot.files.values().map(|file| file.add.removal(true)).collect();
            if !self.snapshot.commit("TRUNCATE", removals)? {
                self.snapshot.refresh()?;
            }
        }
        Ok(())
    }
}

impl Snapshot {
    /// Gives `to` this version's files, and returns the actions that add them there.
    pub(crate) fn link_files(&self, to: &Store) -> Result<Vec<Action>> {
        let link = |file: &DataFile| {
            let vector = file.add.deletion_vector.as_ref().and_then(|vector| vector.file());
            for name in [decode_path(&file.add.path)].into_iter().chain(vector) {
                if to.modified(&name)?.is_some() {
                    continue;
                }
                match files::outlet(&self.store)? {
                    None => self.store.copy_to(&name, to, &name)?,
                    Some(_) => files::locate(&self.store, &name)?
                        .map_or(Ok(()), |(from, own, _)| from.copy_to(&own, to, &name))?,
                }
            }
            Ok(file.add.clone().into_action(true))
        };
        self.ordered_files().into_iter().map(link).collect()
    }

    /// Whether [`Table::archive`] made this table.
    pub fn is_archive(&self) -> bool {
        self.transactions.keys().any(|writer| writer.starts_with(&mark("")))
    }
}

fn mark(writer: &str) -> String {
    format!("archive of {writer}")
}
