//! Where a lake's tables are, by name.

use std::fmt;

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, names};
use weir_lake::Store;
use weir_lake::files::{self, Format};
use weir_sql::DEFAULT_DATABASE;

/// The rows of the sources that views and sinks read. No one else can take a name that starts with `_`.
const INTAKE: &str = "_source";
const QUARANTINE: &str = "quarantine";
const JOURNAL: &str = "journal";
/// Databases of Weir's own, whose folders start with `_`.
const RESERVED: [&str; 2] = [QUARANTINE, JOURNAL];
const LOG: &str = "_delta_log";
pub const MAX_FOLDER_BYTES: usize = 250;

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

    pub fn drop_command(&self) -> String {
        names::command(&format!("DROP TABLE {self}"))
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

    /// The folder with the table's log, in whichever format it is.
    pub fn store(&self, lake: &Store) -> Result<Store> {
        if !self.is_raw() && lake.has_folder(files::FOLDER)? {
            let of_files = self.folder_in(&lake.child(files::FOLDER)?)?;
            if of_files.has_folder(LOG)? {
                return Ok(of_files);
            }
        }
        self.folder_in(lake)
    }

    pub fn store_as(&self, lake: &Store, format: Format) -> Result<Store> {
        if format.is_delta() { self.folder_in(lake) } else { self.folder_in(&lake.child(files::FOLDER)?) }
    }

    /// Where its readers find it.
    pub fn location(&self, lake: &Store) -> Result<String> {
        let store = self.store(lake)?;
        Ok(files::outlet(&store)?.unwrap_or(store).location())
    }

    pub fn delete(&self, lake: &Store) -> Result<()> {
        let store = self.store(lake)?;
        files::outlet(&store)?.iter().chain([&store]).try_for_each(Store::clear)
    }

    /// Fails if a new table of plain files would overwrite those of someone else.
    pub fn refuse_foreign_files(&self, lake: &Store, format: Format) -> Result<()> {
        let Some(folder) = files::outlet(&self.store_as(lake, format)?)? else { return Ok(()) };
        if folder.has_folder(LOG)? || folder.list()?.is_empty() {
            return Ok(());
        }
        let message =
            format!("{} already has files, and a new flow starts with an empty folder", folder.location());
        Err(Error::new("table-exists", message).fix("move them away, or give the table another name"))
    }

    /// For a new table. One of that name, which has no rows, goes if it is of the other kind.
    pub fn make_way_for(&self, lake: &Store, format: Format) -> Result<()> {
        self.refuse_foreign_files(lake, format)?;
        let is_other =
            self.exists(lake)? && files::outlet(&self.store(lake)?)?.is_none() != format.is_delta();
        if is_other { self.store(lake)?.clear() } else { Ok(()) }
    }

    /// Folders that exist are used, whatever their case.
    fn folder_in(&self, lake: &Store) -> Result<Store> {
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
        let mut all = Vec::new();
        for parent in [lake, &lake.child(files::FOLDER)?] {
            for database in parent.folders()?.iter().filter(|folder| !folder.starts_with(['_', '.'])) {
                all.extend(Self::in_folder(parent, database)?);
            }
        }
        Ok([all, Self::in_folder(lake, &format!("_{QUARANTINE}"))?].concat())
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
