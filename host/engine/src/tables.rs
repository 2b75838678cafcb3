//! Where a lake's tables are, by name.

use std::fmt;

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, names};
use weir_lake::Store;
use weir_sql::DEFAULT_DATABASE;

/// The rows of the sources that views and sinks read. No one else can take a name that starts with `_`.
const INTAKE: &str = "_source";
const QUARANTINE: &str = "quarantine";
const JOURNAL: &str = "journal";
/// Databases of Weir's own, whose folders start with `_`.
const RESERVED: [&str; 2] = [QUARANTINE, JOURNAL];
const LOG: &str = "_delta_log";
const MAX_FOLDER_BYTES: usize = 250;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

/// Names are equal whatever their case.
impl PartialEq for TableName {
    fn eq(&self, other: &Self) -> bool {
        names::same(&self.database, &other.database) && names::same(&self.table, &other.table)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", names::quoted(&self.database), names::quoted(&self.table))
    }
}

impl TableName {
    /// A name that a flow may write to.
    pub fn destination(database: &str, table: &str) -> Result<Self> {
        if database.starts_with('_') || RESERVED.iter().any(|own| names::same(own, database)) {
            let error = Error::new("name", format!("the database name `{database}` is reserved"));
            return Err(
                error.fix("choose one that is not `quarantine` or `journal` and does not start with `_`")
            );
        }
        if [database, table]
            .iter()
            .any(|name| name.is_empty() || names::to_folder(name).len() > MAX_FOLDER_BYTES)
        {
            let message =
                format!("the names of a database and a table take 1 to {MAX_FOLDER_BYTES} characters");
            return Err(Error::new("name", message)
                .fix("each byte other than a letter, digit, `_` or `-` counts as three"));
        }
        Ok(Self { database: database.to_owned(), table: table.to_owned() })
    }

    pub fn quarantine(flow: &str) -> Self {
        Self { database: QUARANTINE.into(), table: flow.into() }
    }

    pub fn journal(name: &str) -> Self {
        Self { database: JOURNAL.into(), table: name.into() }
    }

    pub fn intake(source: &str) -> Self {
        Self { database: INTAKE.into(), table: source.to_lowercase() }
    }

    pub fn is_intake(&self) -> bool {
        names::same(&self.database, INTAKE)
    }

    pub fn is_public(&self) -> bool {
        names::same(&self.database, DEFAULT_DATABASE)
    }

    /// The name of its entry, if it has one.
    pub fn in_catalog(&self) -> String {
        if self.is_public() { self.table.clone() } else { format!("{}.{}", self.database, self.table) }
    }

    pub fn is_journal(&self) -> bool {
        names::same(&self.database, JOURNAL)
    }

    fn reserved_folder(&self) -> Option<String> {
        RESERVED.iter().find(|own| names::same(own, &self.database)).map(|own| format!("_{own}"))
    }

    pub fn is_quarantine(&self) -> bool {
        names::same(&self.database, QUARANTINE)
    }

    /// The table's folder. Folders that exist are used, whatever their case.
    pub fn store(&self, lake: &Store) -> Result<Store> {
        let database = self.reserved_folder().unwrap_or_else(|| self.database.clone());
        [&database, &self.table].into_iter().try_fold(lake.clone(), |parent, name| {
            let exact = names::to_folder(name);
            let others = if parent.has_folder(&exact)? { Vec::new() } else { parent.folders()? };
            parent.child(
                others.iter().find(|folder| names::same(&names::from_folder(folder), name)).unwrap_or(&exact),
            )
        })
    }

    pub fn exists(&self, lake: &Store) -> Result<bool> {
        self.store(lake)?.has_folder(LOG)
    }

    fn in_folder(lake: &Store, folder: &str) -> Result<Vec<Self>> {
        let (store, mut tables) = (lake.child(folder)?, Vec::new());
        let database = folder.strip_prefix('_').map_or_else(|| names::from_folder(folder), str::to_owned);
        for table in store.folders()? {
            if store.child(&table)?.has_folder(LOG)? {
                tables.push(Self { database: database.clone(), table: names::from_folder(&table) });
            }
        }
        Ok(tables)
    }

    /// Every table but the journals, quarantines last.
    pub fn all(lake: &Store) -> Result<Vec<Self>> {
        let databases = lake.folders()?.into_iter().filter(|folder| !folder.starts_with(['_', '.']));
        let tables = databases.chain([format!("_{QUARANTINE}")]).map(|folder| Self::in_folder(lake, &folder));
        Ok(tables.collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn journals(lake: &Store) -> Result<Vec<Self>> {
        Self::in_folder(lake, &format!("_{JOURNAL}"))
    }

    /// Whether its rows are as they came, before any masking.
    pub fn is_raw(&self) -> bool {
        self.is_journal() || self.is_quarantine() || self.is_intake()
    }

    /// As [`Self::resolve`], for the parts of a name in a query.
    pub(crate) fn of_parts(lake: &Store, parts: &[String], sees_raw: bool) -> Result<Self> {
        match parts {
            [table] => Self::resolve(lake, None, table, sees_raw),
            [database, table] => Self::resolve(lake, Some(database), table, sees_raw),
            _ => Err(Error::new("unknown-name", "a table's name is `table` or `database.table`")),
        }
    }

    /// The table that a statement means. Without a database, that is `public` or the only one with such a table.
    pub(crate) fn resolve(lake: &Store, database: Option<&str>, table: &str, sees_raw: bool) -> Result<Self> {
        let wanted = Self { database: database.unwrap_or(DEFAULT_DATABASE).into(), table: table.into() };
        if wanted.is_raw() && !sees_raw {
            return Err(Error::new("permission", "this user cannot see journals and quarantines"));
        }
        // That spares an object store the listing of every table.
        let exact = [&wanted.database, table].map(names::to_folder).join("/");
        let is_plain = Self::destination(&wanted.database, table).is_ok();
        if is_plain && lake.has_folder(&format!("{exact}/{LOG}"))? {
            return Ok(wanted);
        }
        let intake = Self::intake(table);
        let is_intake = || Ok::<_, Error>(sees_raw && intake.exists(lake)?);
        let mut all = if wanted.is_journal() { Self::journals(lake) } else { Self::all(lake) }?;
        all.retain(|table| sees_raw || !table.is_raw());
        let elsewhere =
            |other: &&Self| database.is_none() && !other.is_quarantine() && names::same(&other.table, table);
        match (
            all.iter().find(|other| **other == wanted),
            &all.iter().filter(elsewhere).collect::<Vec<_>>()[..],
        ) {
            (Some(found), _) | (None, &[found]) => Ok(found.clone()),
            _ if (database.is_none() || wanted.is_intake()) && is_intake()? => Ok(intake),
            _ if all.is_empty() => Err(Error::unknown("table", &wanted.to_string(), [""; 0])
                .fix(format!("the lake {} has no tables yet; `weir run` makes them", lake.location()))),
            _ => Err(Error::unknown("table", &wanted.to_string(), all.iter().map(Self::to_string))),
        }
    }
}
