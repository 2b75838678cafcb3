//! Materialized views, sinks, and the tables that sinks and statements write.
//!
//! A view or a sink reads the changes of Delta tables. A source's rows are first kept in one by a flow
//! of their own, its intake. One job writes each table: a view's, or that of a table with all its sinks.

mod alter;
pub mod binding;
mod check;
mod flush;
pub mod implied;
pub mod job;
pub mod plan;
pub mod record;
pub mod rejects;
mod rows;
pub mod sink;
pub mod status;
mod table;

use std::time::Duration;

use weir_core::{Error, Located, Options, Result, names};
use weir_sql::{Body, DEFAULT_DATABASE, Definition, Kind, QueryDefinition, TABLE_OPTION, TableDefinition};

pub use self::check::{readers_of, refuse_if_read, refuse_moved_sinks};
use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::flow::settings::{INTERVAL, RETENTION};
use crate::tables::TableName;

const KEY_OPTION: &str = "primary_key";

/// The options of a view or a table.
struct Settings {
    interval: Duration,
    retention: Duration,
}

impl Settings {
    fn parse(options: &Options) -> Result<Self> {
        options.allow_only(&[INTERVAL, RETENTION])?;
        Ok(Self {
            interval: Duration::from_millis(options.number(INTERVAL, 0..=86_400_000)?.unwrap_or(100)),
            retention: options.duration(RETENTION)?.unwrap_or(Duration::from_secs(3600)),
        })
    }
}

fn query_of(definition: &Definition) -> Result<&QueryDefinition> {
    definition.query().ok_or_else(|| Error::bug("not a view or a sink"))
}

pub fn table_of(entry: &Entry) -> Result<&TableDefinition> {
    match &entry.definition.body {
        Body::Table(table) => Ok(table),
        _ => Err(Error::bug("not a table")),
    }
}

/// The table that a view or a table is, or that a sink writes.
pub fn target(Definition { name, body }: &Definition) -> Option<TableName> {
    let (database, table) = match body {
        Body::View(_) => (None, name.value.clone()),
        Body::Table(table) => (table.database.clone(), table.table(name).to_owned()),
        Body::Sink(sink) => match sink.options.find(TABLE_OPTION) {
            Some(setting) => weir_sql::parse_table_name(&setting.value),
            None => (None, name.value.clone()),
        },
        _ => return None,
    };
    Some(TableName { database: database.unwrap_or_else(|| DEFAULT_DATABASE.into()), table })
}

pub fn target_of(entry: &Entry) -> Result<TableName> {
    target(&entry.definition).ok_or_else(|| Error::bug("it has no table"))
}

/// The columns that a sink's `primary_key` names.
fn key_option(sink: &QueryDefinition) -> Option<Located<Vec<String>>> {
    let Located { value, place } = &sink.options.find(KEY_OPTION)?.value;
    let names = value.split(',').map(|name| name.trim().trim_matches(['"', '`']).to_owned());
    Some(Located { value: names.filter(|name| !name.is_empty()).collect(), place: place.clone() })
}

impl Catalog {
    pub fn views_and_sinks(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.definition.query().is_some())
    }

    /// The view or table whose job writes `table`.
    pub fn owner_of(&self, table: &TableName) -> Option<&Entry> {
        self.all(Kind::View)
            .chain(self.all(Kind::Table))
            .find(|it| target(&it.definition).as_ref() == Some(table))
    }

    /// The job that a view, a table or a sink is part of.
    pub fn job_of(&self, entry: &Entry) -> Option<&Entry> {
        self.owner_of(&target(&entry.definition)?)
    }

    /// The queries that a job runs: a view's own, or those of a table's sinks.
    pub fn members_of<'a>(&'a self, job: &'a Entry) -> Vec<&'a Entry> {
        match job.definition.kind() {
            Kind::View => vec![job],
            Kind::Table => {
                self.all(Kind::Sink).filter(|it| target(&it.definition) == target(&job.definition)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The flow, view or sink of that name. No two share one, since it names their quarantines.
    pub fn require_logic(&self, name: &Located) -> Result<&Entry> {
        let all = || self.all(Kind::Flow).chain(self.views_and_sinks());
        let unknown =
            || Error::unknown("flow", name, all().map(|it| it.definition.name.as_str())).at(&name.place);
        all().find(|entry| names::same(&entry.definition.name, name)).ok_or_else(unknown)
    }
}

/// Deletes what a dropped view, sink or table held. A table's own rows stay.
pub fn release(project: &Project, gone: &Entry) -> Result<()> {
    let (now, lake, name) = (Catalog::load(&project.lake)?, &project.lake, &gone.definition.name);
    // The name may have been taken again by now.
    if gone.definition.query().is_some() && now.require_logic(name).is_err() {
        TableName::quarantine(name).store(lake)?.clear()?;
    }
    let table = target_of(gone)?;
    if gone.definition.kind() == Kind::View && project.writer_of(&now, &table).is_none() {
        table.store(lake)?.clear()?;
    }
    let _ = std::fs::remove_dir_all(project.flow_cache(&gone.id));
    project.flow_store(&gone.id)?.clear()
}
