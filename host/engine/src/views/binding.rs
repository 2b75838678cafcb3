//! What the names in a view's or sink's query mean. That is fixed when it is created, and so is `*`.

use serde::{Deserialize, Serialize};
use weir_core::{Class, Error, Located, Result, names};
use weir_delta::Foreign;
use weir_lake::{Snapshot, Store};
use weir_sql::{Body, DEFAULT_DATABASE, Kind, SourceDefinition};
use weir_stages::sql::Query;

use super::{query_of, target};
use crate::catalog::{Catalog, Entry, secrets};
use crate::tables::TableName;
use crate::{Project, connectors, flow};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Table(TableName),
    /// The name of a source of type `delta`.
    Foreign(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub origins: Vec<Origin>,
    /// For each table that the query names, its origin.
    pub uses: Vec<usize>,
    /// `None` until the inputs' columns are known.
    pub columns: Option<FixedColumns>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FixedColumns {
    /// Of each origin.
    pub inputs: Vec<Vec<String>>,
    pub output: Vec<String>,
}

/// Where an origin is.
#[derive(Clone)]
pub struct Location {
    pub store: Store,
    pub foreign: Option<Foreign>,
}

pub fn source<'a>(catalog: &'a Catalog, name: &str) -> Option<&'a SourceDefinition> {
    match &catalog.find(Kind::Source, name)?.definition.body {
        Body::Source(source) => Some(source),
        _ => None,
    }
}

impl Origin {
    /// The name of the source that it stands for, if it does.
    pub fn source(&self) -> Option<&str> {
        match self {
            Self::Table(table) => table.is_intake().then_some(&table.table),
            Self::Foreign(source) => Some(source),
        }
    }

    pub fn locate(&self, project: &Project, catalog: &Catalog) -> Result<Location> {
        match self {
            Self::Table(table) => Ok(Location { store: table.store(&project.lake)?, foreign: None }),
            Self::Foreign(name) => {
                let source = source(catalog, name).ok_or_else(|| Error::unknown("source", name, [""; 0]))?;
                let mut declaration = source.declaration.clone();
                declaration.options = secrets::unseal(&declaration.options)?;
                let foreign = Foreign::locate(&declaration, &project.folder)?;
                Ok(Location { store: foreign.store.clone(), foreign: Some(foreign) })
            }
        }
    }
}

impl Location {
    pub fn load(&self) -> Result<Snapshot> {
        self.foreign.as_ref().map_or_else(|| Snapshot::load(self.store.clone()), Foreign::load)
    }
}

impl Entry {
    pub fn origins(&self) -> &[Origin] {
        self.notes.bound.as_ref().map_or(&[], |bound| &bound.origins)
    }
}

impl Project {
    /// Finds what the query's names mean, and leaves the columns open.
    pub(super) fn bind(&self, catalog: &Catalog, entry: &Entry) -> Result<Bound> {
        let (mut origins, mut uses) = (Vec::new(), Vec::new());
        for name in Query::parse(&query_of(&entry.definition)?.query)?.tables() {
            let origin = self.origin(catalog, entry, &name).map_err(|error| error.at(&name.place))?;
            let known = origins.iter().position(|other| *other == origin);
            uses.push(known.unwrap_or(origins.len()));
            origins.extend(known.is_none().then_some(origin));
        }
        Ok(Bound { origins, uses, columns: None })
    }

    /// A table of the default database comes first, then a source, then a table of any database.
    fn origin(&self, catalog: &Catalog, reader: &Entry, parts: &Located<Vec<String>>) -> Result<Origin> {
        let (wanted, source) = match &parts[..] {
            [name] => {
                (TableName { database: DEFAULT_DATABASE.into(), table: name.clone() }, source(catalog, name))
            }
            [database, name] => (TableName { database: database.clone(), table: name.clone() }, None),
            _ => return Err(Error::new("unknown-name", "a table's name is `table` or `database.table`")),
        };
        if wanted.is_raw() {
            let error = Error::new("permission", format!("a view or a sink cannot read {wanted}"));
            return Err(error.fix("read the flow's table, or the source by its own name"));
        }
        let mut known = TableName::all(&self.lake)?;
        known.extend(catalog.entries.iter().filter_map(|entry| target(&entry.definition)));
        known.extend(catalog.all(Kind::Flow).flat_map(|it| flow::destinations(self, it).unwrap_or_default()));
        known.retain(|table| !table.is_raw());
        let is_own = target(&reader.definition).as_ref() == Some(&wanted);
        if let Some(table) =
            known.iter().find(|table| **table == wanted).filter(|_| !is_own || source.is_none())
        {
            return Ok(Origin::Table(table.clone()));
        }
        if let Some(source) = source {
            return of_source(source);
        }
        let mut elsewhere =
            known.iter().filter(|table| parts.len() == 1 && names::same(&table.table, &wanted.table));
        if let Some(first) = elsewhere.next().filter(|first| elsewhere.all(|other| other == *first)) {
            return Ok(Origin::Table(first.clone()));
        }
        match flow::Lookups::expected(self, catalog, parts) {
            Ok((table, ..)) => Ok(Origin::Table(table)),
            // A flow of many tables may come to write it.
            Err(error) if error.class == Class::Retry || error.code == "environment" => {
                Ok(Origin::Table(wanted))
            }
            Err(error) if error.code != "unknown-name" => Err(error),
            Err(_) => {
                let short = |it: &TableName| if it.is_public() { it.table.clone() } else { it.to_string() };
                let sources = catalog.all(Kind::Source).map(|it| it.definition.name.value.clone());
                let names: std::collections::BTreeSet<String> =
                    known.iter().map(short).chain(sources).collect();
                Err(Error::unknown("table or source", &parts.join("."), names))
            }
        }
    }
}

fn of_source(source: &SourceDefinition) -> Result<Origin> {
    let (connector, name) = (connectors::find(&source.connector)?, source.declaration.name.to_lowercase());
    if connector.is_database {
        let error = Error::new("unsupported", format!("the source `{name}` is a database, not one table"));
        return Err(error.fix("read the table that a flow writes from it"));
    }
    Ok(if connector.name == weir_delta::CONNECTOR.name {
        Origin::Foreign(name)
    } else {
        Origin::Table(TableName::intake(&name))
    })
}
