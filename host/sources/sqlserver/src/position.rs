//! How far a flow has read each table, and what it last knew of it.

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result};
use weir_database::{Excluded, Stay};

use crate::catalog::InstanceId;
use crate::connection::Ticks;
use crate::keys::Value;
use crate::lsn::Lsn;
use crate::shape::Column;

#[derive(Default, Serialize, Deserialize)]
pub struct Position<D = DatabaseState> {
    pub databases: Vec<D>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DatabaseState {
    pub name: String,
    /// Changes when the database is restored. Empty if the user may not see it.
    pub fork: String,
    /// The newest commit that has been seen, which a restored database lacks or has at another time.
    pub mark: Option<(Lsn, Ticks)>,
    pub tables: Vec<TableState>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    /// As it was when the table started. It may have been renamed since.
    pub path: [String; 3],
    pub object: i32,
    pub stay: Stay,
    pub instance: InstanceId,
    /// The instance that it has left for this one.
    pub passed: Option<InstanceId>,
    /// Every change up to this has been read.
    pub lsn: Lsn,
    /// With those that were dropped, which stages may still name.
    pub columns: Vec<Column>,
    /// Columns that were left out of the capture instance on purpose.
    pub omitted: Vec<i32>,
    pub own_key: Vec<i32>,
    pub copy: Option<Copy>,
    /// Columns that have been added to what is read, and whose earlier values are still to be copied.
    pub unfilled: Vec<i32>,
    pub settling: Option<Settling>,
    /// It has had a whole copy, or went without.
    pub loaded: bool,
    /// Changes of it have been handed on.
    pub touched: bool,
    /// The last statement of `cdc.ddl_history` that has been looked at.
    pub examined: Lsn,
    pub excluded: Excluded,
    /// The requests to restart so far, when it failed for the rename of an excluded column. Only a later one
    /// lets that column in, since a rename needs a new instance, and so a restart of its own.
    pub refused_rename: Option<u64>,
    pub lacks_companions: bool,
    /// The number of rows that its changes imply, once that has been compared with the server's.
    pub balance: Option<i64>,
    /// Why changes were lost. Only a restart clears it.
    pub loss: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Copy {
    /// If there are any, only the rows that have a value in one of these columns are copied.
    pub only: Vec<i32>,
    /// The order in which it goes. It cannot be resumed in another.
    pub order: String,
    /// The partitions that are done, and in the next the key up to which it is.
    pub partitions: i32,
    pub after: Option<Vec<Value>>,
    pub rows: u64,
    /// The destination may have rows that did not come from this copy.
    pub overlaps: bool,
}

/// A copy is consistent once the changes have been read that came while it ran.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Settling {
    /// `patient`: it replaces a table, so it also waits for what capture has not read yet.
    Copied {
        patient: bool,
    },
    /// Capture must pass this time.
    Capturing(Ticks),
    Until(Lsn),
}

impl Position {
    pub fn parse(stored: Option<&serde_json::Value>) -> Result<Self> {
        stored.map_or(Ok(Self::default()), Self::deserialize).map_err(|_| {
            Error::new("needs-rebuild", "this flow has read another kind of source until now")
                .fix("undo the change, or drop the flow and its table")
        })
    }

    /// The tables that have yet to pass an instance. A copy of a database has instances that look the same.
    pub fn needing<'a>(
        &'a self,
        database: &'a str,
        instance: &'a InstanceId,
    ) -> impl Iterator<Item = &'a TableState> {
        let tables = self.databases.iter().filter(move |it| it.name == database).flat_map(|it| &it.tables);
        tables.filter(move |table| table.instance == *instance && table.loss.is_none() && !table.stay.left)
    }
}

impl DatabaseState {
    pub fn lose_log(&mut self) {
        let why = "its database was restored or replaced, so its log is not the one that was read";
        self.tables.iter_mut().for_each(|table| _ = table.loss.get_or_insert(why.into()));
    }
}

impl TableState {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    pub fn is_copying_all(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| copy.only.is_empty())
    }
}
