//! Tables of plain files in AWS DMS's layout.
//!
//! Such a table is an append-only Delta table in the lake's `_weir/files/`, whose data files move out to
//! the table's own folder just before the commit that adds them. So that folder has nothing else, no file
//! shows there before its sync is committed, and publishing a sync again changes nothing.

pub(crate) mod csv;

use serde::{Deserialize, Serialize};
use weir_core::Result;

use crate::branch::transaction;
use crate::delta::actions::{Action, Add};
use crate::{Snapshot, Store, Table};

/// Has the logs, by database and table.
pub const FOLDER: &str = "_weir/files";
const LOAD: &str = "LOAD";
/// The writer whose version in the log is the last number of a load's file. No name is used again, since a
/// process that is fenced may still be deleting the files that it knew.
const LOADS: &str = "weir-loads";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Delta,
    Csv,
    Parquet,
}

impl Format {
    pub fn is_delta(&self) -> bool {
        *self == Self::Delta
    }
}

/// The folder with the files, if `log` is that of such a table.
pub fn outlet(log: &Store) -> Result<Option<Store>> {
    let (lake, name) = log.root()?;
    name.strip_prefix(FOLDER)
        .and_then(|rest| rest.strip_prefix('/'))
        .map(|table| lake.child(table))
        .transpose()
}

/// In the log, the name that a file shows under follows one that is never used again.
pub(crate) fn shown_name(path: &str) -> Option<&str> {
    path.split_once('~').map(|(_, name)| name)
}

/// Where a data file is now: its folder, its name and its size. `None` if it has been taken away.
pub(crate) fn locate(log: &Store, path: &str) -> Result<Option<(Store, String, u64)>> {
    let shown = outlet(log)?.zip(shown_name(path));
    for (store, name) in [(log.clone(), path)].into_iter().chain(shown) {
        if let Some(entry) = store.find(name)? {
            return Ok(Some((store, name.into(), entry.size)));
        }
    }
    Ok(None)
}

fn load_number(add: &Add) -> Option<i64> {
    i64::from_str_radix(shown_name(&add.path)?.strip_prefix(LOAD)?.split('.').next()?, 16).ok()
}

/// The action by which a commit of these records the numbers that it takes, if it takes any.
pub(crate) fn count_loads(table: &Snapshot, actions: &[Action]) -> Option<Action> {
    let last = actions.iter().filter_map(|it| load_number(it.add.as_ref()?)).max()?;
    (Some(&last) > table.transactions.get(LOADS)).then(|| transaction(LOADS, last))
}

/// Brings the folder in line with a commit that is about to be made.
pub(crate) fn reveal(log: &Store, actions: &[Action]) -> Result<()> {
    let Some(outlet) = outlet(log)? else { return Ok(()) };
    let added = || actions.iter().filter_map(|it| Some(&*it.add.as_ref()?.path));
    for name in actions.iter().filter_map(|it| shown_name(&it.remove.as_ref()?.path)) {
        if added().all(|path| shown_name(path) != Some(name)) {
            outlet.delete(name)?;
        }
    }
    for (path, name) in added().filter_map(|path| Some((path, shown_name(path)?))) {
        if log.find(path)?.is_some() {
            log.move_to(path, &outlet, name)?;
            weir_core::fault::point("file-revealed")?;
        }
    }
    Ok(())
}

/// A new path under the same shown name.
pub(crate) fn succeed(old: &Add, new: Add) -> Add {
    match shown_name(&old.path) {
        Some(name) => Add { path: format!("{}~{name}", new.path.trim_end_matches(".parquet")), ..new },
        None => new,
    }
}

impl Table {
    /// Says whether the next rows are those of a load. They do not share a file with changes.
    pub fn expect_load(&mut self, is_load: bool) -> Result<()> {
        if self.draft.is_load != is_load {
            self.flush()?;
            self.draft.is_load = is_load;
        }
        Ok(())
    }

    /// Gives a new file the name that it will show under.
    pub(crate) fn christen(&self, add: &mut Add) {
        let extension = match self.layout.format {
            Format::Delta => return,
            Format::Csv => "csv",
            Format::Parquet => "parquet",
        };
        let stem = if self.draft.is_load {
            let taken = self
                .draft
                .files
                .values()
                .filter_map(load_number)
                .chain(self.snapshot.transactions.get(LOADS).copied());
            format!("{LOAD}{:08X}", taken.max().unwrap_or(0) + 1)
        } else {
            // The times of a table's files ascend strictly.
            chrono::DateTime::from_timestamp_millis(add.modification_time)
                .unwrap_or_default()
                .format("%Y%m%d-%H%M%S%3f")
                .to_string()
        };
        add.path = format!("{}~{stem}.{extension}", add.path.trim_end_matches(".parquet"));
    }
}
