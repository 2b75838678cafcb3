//! What is special about objects that come from resource files: their dependencies, and changes that wait for a restart.

use weir_core::source::SourceTable;
use weir_core::{Error, Result, names};
use weir_dms::mappings::{self, Mappings};
use weir_dms::resources::Resource;
use weir_sql::{Body, Clause, Definition, FlowDefinition, Kind};

use super::{Catalog, Entry};
use crate::Project;
use crate::flow::{self, Checkpoints, TableRecord};

pub const MOVE_ADVICE: &str = "dataflows go on where they are, so a new JdbcURL must reach the same database; \
                               for another one, add a Datasource and change their DatasourceId";

/// For `DESCRIBE`.
pub fn properties(resource: &Resource) -> impl Iterator<Item = (String, String)> {
    let own = [("resource", &resource.logical), ("id", &resource.id)]
        .map(|(name, value)| (name.into(), value.clone()));
    let datasets = resource.datasets.iter().map(|(table, id)| (format!("dataset {table}"), id.clone()));
    let needs = resource.depends_on.iter().map(|(logical, _)| ("depends_on".into(), logical.clone()));
    own.into_iter().chain(resource.labels.iter().cloned()).chain(datasets).chain(needs)
}

pub fn resume_note(name: &str) -> String {
    format!("it is PAUSED until: ALTER FLOW {} SET STATE = RESUME", names::quoted(name))
}

pub fn restart_note(flow: &Entry) -> String {
    let name = names::quoted(&flow.definition.name);
    format!(
        "a change of shape needs a restart, and it goes on as before until: ALTER FLOW {name} SET STATE = CLEAN_AND_RESTART"
    )
}

pub fn url(source: &Definition) -> Option<&str> {
    let Body::Source(source) = &source.body else { return None };
    Some(&source.declaration.options.find("url")?.value)
}

fn option<'a>(flow: &'a FlowDefinition, key: &str) -> Option<&'a str> {
    flow.options.find(key).map(|it| it.value.as_str())
}

/// Whether `new` would write any of the `tables` so far in another way than `old`.
pub fn remaps(old: &FlowDefinition, new: &FlowDefinition, tables: &[TableRecord]) -> Result<bool> {
    let (Some(before), Some(after)) = (Mappings::of(&old.options)?, Mappings::of(&new.options)?) else {
        return Ok(option(old, mappings::OPTION) != option(new, mappings::OPTION));
    };
    let differs = |table: &SourceTable| {
        let reads = |rules: &Mappings, path| [false, true].iter().any(|&view| rules.selects(path, view));
        let Some(path) = table.path.as_ref().filter(|path| reads(&before, path) && reads(&after, path))
        else {
            return false;
        };
        let outcome = |rules: &Mappings| {
            let key = rules.key(path).unwrap_or(&table.key).to_vec();
            let mapped = rules.map(table, &key, true).ok()?;
            Some((rules.target(path).ok()?, mapped.query, key))
        };
        outcome(&before) != outcome(&after)
    };
    tables
        .iter()
        .try_fold(false, |any, record| Ok(any || record.source_table()?.as_ref().is_some_and(differs)))
}

impl Catalog {
    /// The resources that need this one, each with the file and the path that say so.
    pub fn dependents<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a Entry, &'a str)> {
        self.entries.iter().filter_map(|other| {
            let (own, needs) = (entry.notes.resource.as_ref()?, &other.notes.resource.as_ref()?.depends_on);
            // A resource that was renamed has a successor under its logical name.
            let is_succeeded = || {
                self.entries.iter().any(|it| {
                    it.id != entry.id && it.notes.resource.as_ref().is_some_and(|it| it.id == own.id)
                })
            };
            needs
                .iter()
                .find(|(logical, _)| *logical == own.logical && !is_succeeded())
                .map(|(_, place)| (other, place.as_str()))
        })
    }

    pub(super) fn refuse_if_depended_on(&self, gone: &Entry) -> Result<()> {
        let Some((user, place)) = self.dependents(gone).next() else { return Ok(()) };
        let message =
            format!("the {} is used by the {}, which depends on it in {place}", gone.title(), user.title());
        Err(Error::new("in-use", message).fix("drop or change that first"))
    }

    /// The source tables that dataflows tie to it.
    pub fn tables_of_dataset(&self, dataset: &Entry) -> Vec<&str> {
        let ties = self.entries.iter().flat_map(|it| &it.notes.resource).flat_map(|it| &it.datasets);
        ties.filter(|(_, id)| dataset.notes.resource.as_ref().is_some_and(|own| own.id == *id))
            .map(|(table, _)| table.as_str())
            .collect()
    }

    /// Each before those that it depends on.
    pub(super) fn in_order_of_removal<'a>(
        &'a self,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Vec<&'a Entry> {
        let (mut waiting, mut ordered): (Vec<&Entry>, _) = (entries.collect(), Vec::new());
        waiting.sort_by_key(|entry| entry.definition.kind());
        while !waiting.is_empty() {
            let is_free = |entry: &&Entry| {
                self.dependents(entry).all(|(user, _)| waiting.iter().all(|it| it.id != user.id))
            };
            ordered.push(waiting.remove(waiting.iter().rposition(is_free).unwrap_or(0)));
        }
        ordered
    }

    /// Whether the two flows would read another database, or one of them no changes.
    pub(super) fn reads_otherwise(&self, old: &FlowDefinition, new: &FlowDefinition) -> bool {
        let address =
            |flow: &FlowDefinition| url(&self.find(Kind::Source, flow.value(Clause::Source)?)?.definition);
        address(old) != address(new) || option(old, "source.changes") != option(new, "source.changes")
    }
}

impl Project {
    /// Whether a dataflow that has begun cannot take `new` as it goes. A full load cannot, since it would start again.
    pub(super) fn needs_restart(&self, catalog: &Catalog, entry: &Entry, new: &Definition) -> Result<bool> {
        let Body::Flow(new) = &new.body else { return Ok(false) };
        let (old, mut checkpoint) = (flow::flow_of(entry)?, Checkpoints::new(self, &entry.id)?.load()?);
        checkpoint.anticipate(entry);
        let format = |flow: &FlowDefinition| flow.value(Clause::TableType).map(|it| it.to_uppercase());
        let differs = |key| option(old, key) != option(new, key);
        Ok(checkpoint.position.is_some()
            && (catalog.reads_otherwise(old, new)
                || format(old) != format(new)
                || differs("source.snapshot")
                || (differs(mappings::OPTION)
                    && (option(old, "source.changes").is_some() || remaps(old, new, &checkpoint.tables)?))))
    }
}
