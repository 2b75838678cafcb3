//! Finding the mistakes of views, sinks and tables, and the changes that would break one.

use std::sync::Arc;

use arrow::array::Array;
use weir_core::{Class, Error, Key, KeyHasher, Result, names, types};
use weir_lake::{Layout, Snapshot};
use weir_sql::{Kind, TABLE_OPTION};

use super::binding::Origin;
use super::implied::intake_name;
use super::plan::{Outlook, stored_columns};
use super::record::Records;
use super::{KEY_OPTION, Settings, key_option, query_of, table_of, target, target_of};
use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::check::Findings;
use crate::flow::{self, same_names};
use crate::tables::TableName;

/// The code of the error that a table's new definition lacks a column.
pub const DROPS_COLUMN: &str = "drops-column";

impl Entry {
    /// Its kind and name, for a message.
    pub fn title(&self) -> String {
        format!("{} `{}`", self.definition.kind(), self.definition.name.value)
    }
}

/// The jobs of views and tables, each after those whose tables it reads.
pub fn in_order(catalog: &Catalog) -> Result<Vec<&Entry>> {
    let (mut waiting, mut ordered): (Vec<&Entry>, _) =
        (catalog.all(Kind::Table).chain(catalog.all(Kind::View)).collect(), Vec::new());
    let reads = |job: &Entry, other: &Entry| {
        let table = target(&other.definition).map(Origin::Table);
        catalog
            .members_of(job)
            .iter()
            .flat_map(|it| it.origins())
            .any(|origin| Some(origin) == table.as_ref())
    };
    while let Some(free) = waiting.iter().position(|job| !waiting.iter().any(|other| reads(job, other))) {
        ordered.push(waiting.remove(free));
    }
    while let Some(above) = waiting.iter().position(|job| !waiting.iter().any(|other| reads(other, job))) {
        waiting.remove(above);
    }
    let tables: Vec<Origin> =
        waiting.iter().filter_map(|job| target(&job.definition)).map(Origin::Table).collect();
    let is_in_circle = |member: &&Entry| member.origins().iter().any(|origin| tables.contains(origin));
    let circle: Vec<String> = waiting
        .iter()
        .flat_map(|job| catalog.members_of(job))
        .filter(is_in_circle)
        .map(Entry::title)
        .collect();
    if circle.is_empty() {
        return Ok(ordered);
    }
    let error = Error::new("cycle", format!("the {} would read what it writes", circle.join(" and the ")));
    Err(error.fix("write to another table"))
}

/// The views and sinks that read one of `origins`; with `deep`, also by way of others.
pub fn readers_of(catalog: &Catalog, mut origins: Vec<Origin>, deep: bool) -> Vec<&Entry> {
    let mut readers: Vec<&Entry> = Vec::new();
    while let Some(origin) = origins.pop() {
        for reader in catalog.views_and_sinks().filter(|it| it.origins().contains(&origin)) {
            if readers.iter().all(|known| known.id != reader.id) {
                readers.push(reader);
                origins.extend(target(&reader.definition).filter(|_| deep).map(Origin::Table));
            }
        }
    }
    readers
}

/// A sink's state is what it has written to its table.
pub fn refuse_moved_sinks(before: &Catalog, catalog: &Catalog) -> Result<()> {
    let has_moved = |new: &&Entry| {
        before.by_id(&new.id).is_some_and(|old| target(&old.definition) != target(&new.definition))
    };
    let Some(sink) = catalog.all(Kind::Sink).find(has_moved) else { return Ok(()) };
    let error = Error::new("unsupported", format!("the {} cannot be given another table", sink.title()));
    Err(error.at(&sink.definition.name.place).fix("DROP SINK, which leaves its rows, and create it again"))
}

pub fn refuse_if_read(catalog: &Catalog, what: &str, origins: Vec<Origin>) -> Result<()> {
    let readers: Vec<String> = readers_of(catalog, origins, false).into_iter().map(Entry::title).collect();
    if readers.is_empty() {
        return Ok(());
    }
    Err(Error::new("in-use", format!("the {what} is read by: {}", names::list(&readers)))
        .fix("drop or change them first"))
}

impl Project {
    /// The flow, view or table that `table` belongs to.
    pub(crate) fn writer_of<'a>(&self, catalog: &'a Catalog, table: &TableName) -> Option<&'a Entry> {
        let writes = |flow: &&Entry| flow::destinations(self, flow).is_ok_and(|all| all.contains(table));
        catalog.owner_of(table).or_else(|| catalog.all(Kind::Flow).find(writes))
    }

    /// What views and sinks would name, to read what `entry` has a part in.
    pub(crate) fn origins_of(&self, catalog: &Catalog, entry: &Entry) -> Vec<Origin> {
        let written =
            catalog.flows_of(entry).flat_map(|flow| flow::destinations(self, flow).unwrap_or_default());
        let foreign = (entry.definition.kind() == Kind::Source).then(|| entry.definition.name.to_lowercase());
        written
            .chain(target(&entry.definition))
            .map(Origin::Table)
            .chain(foreign.map(Origin::Foreign))
            .collect()
    }

    /// Checks the views, sinks and tables among `touched`, and all that read what those write.
    pub(crate) fn examine_views(&self, catalog: &Catalog, touched: &[&Entry], findings: &mut Findings) {
        if catalog.entries.iter().all(|entry| target(&entry.definition).is_none()) {
            return;
        }
        if let Err(error) = in_order(catalog) {
            return findings
                .errors
                .push(touched.iter().fold(error, |error, it| error.at(&it.definition.name.place)));
        }
        let is_touched = |entry: &Entry| touched.iter().any(|it| it.id == entry.id);
        let above =
            readers_of(catalog, touched.iter().flat_map(|it| self.origins_of(catalog, it)).collect(), true);
        let (mut outlook, mut broken) = (Outlook::new(self, true), Vec::new());
        for entry in &catalog.entries {
            let is_affected =
                above.iter().any(|it| it.id == entry.id) || catalog.job_of(entry).is_some_and(is_touched);
            let outcome = match entry.definition.kind() {
                Kind::Flow if is_touched(entry) => refuse_shared_name(catalog, entry),
                Kind::Table if is_touched(entry) => self.examine_table(catalog, entry),
                Kind::View | Kind::Sink if is_touched(entry) || is_affected => {
                    self.examine_query(catalog, entry, &mut outlook)
                }
                _ => Ok(()),
            };
            match outcome {
                Ok(()) => {}
                Err(error)
                    if error.can_wait || error.class == Class::Retry || error.code == "environment" =>
                {
                    findings.warnings.push(format!(
                        "{} is not checked yet: {}",
                        entry.title(),
                        error.message
                    ));
                }
                Err(error) if is_touched(entry) => {
                    findings.errors.push(error.within(entry.title()).at(&entry.definition.name.place));
                }
                Err(mut error) => {
                    error.place = None;
                    let error = error.within(format!("this would break the {}", entry.title()));
                    broken.push(error.fix("alter or drop that first"));
                }
            }
        }
        if findings.errors.iter().all(|error| error.code == DROPS_COLUMN) {
            findings.errors.extend(broken);
        }
    }

    /// Gives the table as it is stored.
    fn examine_target(&self, catalog: &Catalog, entry: &Entry) -> Result<Snapshot> {
        let table = target_of(entry).and_then(|it| TableName::destination(&it.database, &it.table))?;
        let mut others = catalog.clone();
        others.entries.retain(|other| other.id != entry.id);
        match self.writer_of(&others, &table) {
            Some(other) => Err(flow::collision(&table, &format!("the {}", other.title()))),
            None => Snapshot::load(table.store(&self.lake)?),
        }
    }

    fn examine_query(&self, catalog: &Catalog, entry: &Entry, outlook: &mut Outlook) -> Result<()> {
        let (query, table) = (query_of(&entry.definition)?, target_of(entry)?);
        refuse_shared_name(catalog, entry)?;
        if entry.definition.kind() == Kind::View {
            Settings::parse(&query.options)?;
            if self.examine_target(catalog, entry)?.has_rows()
                && Records::new(self, &entry.id)?.load()?.sync.0 == 0
            {
                let error = Error::new("table-exists", format!("the table {table} already has rows"));
                return Err(error.fix(format!("choose another name, or delete it: {}", table.drop_command())));
            }
        } else {
            query.options.allow_only(&[TABLE_OPTION, KEY_OPTION])?;
            if let Some(given) =
                key_option(query).filter(|key| key.is_empty() || sorted(key).len() < key.len())
            {
                let error = Error::new("bad-option", format!("'{KEY_OPTION}' must name columns, each once"));
                return Err(error.at(&given.place).fix("write it like 'a, b'"));
            }
            if let Some(view) = catalog.job_of(entry).filter(|job| job.definition.kind() == Kind::View) {
                return Err(flow::collision(&table, &format!("the {}", view.title())));
            }
        }
        if entry.notes.bound.is_none() {
            return self.bind(catalog, entry).map(drop);
        }
        entry
            .origins()
            .iter()
            .filter_map(Origin::source)
            .try_for_each(|name| self.examine_intake(catalog, name))?;
        let circuit = self.fitted_circuit(catalog, entry, &outlook.shapes(catalog, entry)?)?;
        let (Some(given), Some(stored)) = (key_option(query), catalog.job_of(entry)) else { return Ok(()) };
        given
            .iter()
            .try_for_each(|name| types::require(circuit.output(), name).map(drop))
            .map_err(|it| it.at(&given.place))?;
        match &table_of(stored)?.key {
            key if sorted(key) == sorted(&given) => Ok(()),
            key => {
                let has = if key.is_empty() {
                    "no primary key".into()
                } else {
                    format!("the primary key ({})", key.join(", "))
                };
                Err(Error::new("key", format!("{table} has {has}"))
                    .at(&given.place)
                    .fix(format!("leave '{KEY_OPTION}' out")))
            }
        }
    }

    /// Without a key, an update could not take back the row that it replaces.
    fn examine_intake(&self, catalog: &Catalog, source: &str) -> Result<()> {
        let Some(intake) = catalog.find(Kind::Flow, &intake_name(source)) else { return Ok(()) };
        let is_keyless = flow::source_of(catalog, intake)?.declaration.key.is_empty();
        if is_keyless && flow::bind(self, catalog, intake).is_ok_and(|bound| bound.has_changes()) {
            let error = Error::new("key", format!("the source `{source}` gives changes, and has no key"));
            return Err(error.fix("give it a column list with PRIMARY KEY (…)"));
        }
        Ok(())
    }

    fn examine_table(&self, catalog: &Catalog, entry: &Entry) -> Result<()> {
        let (table, name, stored) =
            (table_of(entry)?, target_of(entry)?, self.examine_target(catalog, entry)?);
        Settings::parse(&table.options)?;
        let is_reserved =
            ["information_schema", "pg_catalog"].iter().any(|own| names::same(own, &name.database));
        if is_reserved || name.table.contains('.') || name.database.contains('.') {
            let error = Error::new("name", format!("a table cannot be named {name}"));
            return Err(error
                .fix("choose names without a dot, and a database that is not one of Postgres's catalogs"));
        }
        if table.columns.fields().is_empty() && !entry.notes.implied {
            return Err(Error::new("syntax", "a table needs a column"));
        }
        for column in &table.key {
            let own = table.columns.field(types::require(&table.columns, column)?).data_type();
            if !KeyHasher::supports(own) || column == Key::COLUMN {
                return Err(Error::new(
                    "key",
                    format!("`{column}`, which is {}, cannot be a key", types::name(own)),
                ));
            }
        }
        let is_in_use = stored.has_rows() || (stored.exists() && !catalog.members_of(entry).is_empty());
        if !is_in_use || entry.notes.adopts.as_ref().is_some_and(|it| !it.is_done(&stored)) {
            return Ok(());
        }
        let (columns, anew) = (stored_columns(table), format!("undo that, or DROP TABLE {name} first"));
        let key = Some(stored.key()).filter(|key| !Layout::is_bag(key)).unwrap_or_default();
        if !same_names(&key, &table.key) || !stored.partitions().is_empty() {
            return Err(
                Error::new("key", format!("{name} is in use with another key, or has partitions")).fix(anew)
            );
        }
        for old in stored.schema().fields() {
            let Some(new) = types::find(&columns, old.name()) else {
                let error = Error::new(
                    DROPS_COLUMN,
                    format!("the values of the column `{}` would be lost", old.name()),
                );
                return Err(error.fix(format!(
                    "if that is meant: ALTER TABLE {name} DROP COLUMN {}",
                    names::quoted(old.name())
                )));
            };
            if columns.field(new).data_type() != old.data_type() && !entry.notes.implied {
                let message = format!(
                    "the column `{}` is {}, which cannot change",
                    old.name(),
                    types::name(old.data_type())
                );
                return Err(Error::new("type-change", message).fix(anew));
            }
        }
        let strict: Vec<usize> =
            (0..columns.fields().len()).filter(|&it| !table.columns.field(it).is_nullable()).collect();
        let strict = Arc::new(columns.project(&strict)?);
        for rows in stored
            .scans()?
            .into_iter()
            .filter(|_| !strict.fields().is_empty())
            .flat_map(|it| it.read(strict.clone()))
        {
            if let Some(column) = rows?.columns().iter().position(|values| values.null_count() > 0) {
                let error =
                    Error::new("null", format!("`{}` is NULL in some rows", strict.field(column).name()));
                return Err(error.fix("UPDATE them before making it NOT NULL"));
            }
        }
        Ok(())
    }
}

fn sorted(names: &[String]) -> std::collections::BTreeSet<String> {
    names.iter().map(|name| name.to_lowercase()).collect()
}

fn refuse_shared_name(catalog: &Catalog, entry: &Entry) -> Result<()> {
    let mut others =
        catalog.all(Kind::Flow).chain(catalog.views_and_sinks()).filter(|other| other.id != entry.id);
    match others.find(|other| names::same(&other.definition.name, &entry.definition.name)) {
        Some(other) => Err(Error::new("exists", format!("the {} has that name", other.title()))
            .fix("flows, views and sinks each need a name of their own, which names their quarantines")),
        None => Ok(()),
    }
}
