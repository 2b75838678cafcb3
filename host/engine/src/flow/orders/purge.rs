//! `PURGE`: no file keeps a row of one key.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weir_core::source::{TableState, TableStatus};
use weir_core::{Error, Key, Located, Result, fault, names, types};
use weir_lake::Table;

use super::clean::archive_prefix;
use super::known::{Known, KnownTable};
use crate::catalog::order::Task;
use crate::flow::driver::Driver;
use crate::flow::journal::record::Origin;
use crate::flow::quarantine::{self, entry};
use crate::flow::status::TableReport;
use crate::flow::{Flow, tables};
use crate::tables::TableName;

/// The source's columns that are the record key.
fn key_columns(table: &KnownTable) -> Result<SchemaRef> {
    let KnownTable { shape, source } = table;
    let refuse = |why: &str| {
        Error::new("key", format!("{} {why}, so a key's rows cannot be found", shape.destination))
    };
    let columns: Option<Vec<usize>> =
        shape.key.iter().map(|name| types::find(&source.schema, name)).collect();
    match columns {
        _ if shape.key.is_empty() => Err(refuse("has no record key")),
        None => Err(refuse("has a record key that a transformation makes")),
        Some(_) if !shape.mutable && shape.carried_key().is_none() => {
            Err(refuse("does not carry its record key unchanged"))
        }
        Some(columns) => Ok(Arc::new(source.schema.project(&columns)?)),
    }
}

fn unread(known: &Known, what: &str) -> Error {
    known.trouble.clone().unwrap_or_else(|| {
        Error::new("key", format!("{what} has not been read yet, so its key is not known"))
    })
}

pub fn task(
    flow: &Flow,
    known: &Known,
    table: Option<&Located>,
    given: &[(Option<Located>, Located)],
) -> Result<Task> {
    let table = match (table, &known.tables[..]) {
        (_, []) => return Err(unread(known, "the flow's source")),
        (None, [only]) if flow.settings.single_table().is_some() => only,
        (None, _) => {
            let error = Error::new("key", format!("the flow `{}` has many tables", flow.name.value));
            return Err(error.fix("name one: PURGE flow TABLE name KEY (…)"));
        }
        (Some(wanted), all) => {
            let report = |it: &KnownTable| TableReport {
                status: TableStatus::new(it.source.name.clone(), TableState::Incremental),
                destination: Some(it.shape.destination.clone()),
            };
            let name = tables::find(&all.iter().map(report).collect::<Vec<_>>(), wanted)?;
            known.filled_by(&name).ok_or_else(|| unread(known, &name))?
        }
    };
    let columns = key_columns(table)?;
    let spelled = columns.fields().iter().map(|it| format!("`{}`", it.name())).collect::<Vec<_>>().join(", ");
    let incomplete = || Error::new("key", format!("the record key is ({spelled}); give one value for each"));
    let mut values: Vec<Option<ArrayRef>> = vec![None; columns.fields().len()];
    for (place, (name, text)) in given.iter().enumerate() {
        let named =
            name.as_ref().map(|name| types::require(&columns, name).map_err(|error| error.at(&name.place)));
        let column = named.transpose()?.unwrap_or(place);
        let slot = values
            .get_mut(column)
            .filter(|slot| slot.is_none())
            .ok_or_else(|| incomplete().at(&text.place))?;
        let (field, typed): (_, ArrayRef) =
            (columns.field(column), Arc::new(StringArray::from(vec![text.as_str()])));
        let unfit = || {
            Error::new(
                "key",
                format!("this does not fit `{}`, which is {}", field.name(), types::name(field.data_type())),
            )
        };
        *slot = Some(
            weir_records::convert::exactly(&typed, field.data_type())
                .ok_or_else(|| unfit().at(&text.place))?,
        );
    }
    let values = values.into_iter().collect::<Option<Vec<_>>>().ok_or_else(incomplete)?;
    let key = flow.hasher.rows(&values)?.pop().flatten().ok_or_else(incomplete)?;
    Ok(Task::Purge(table.source.name.clone(), key.to_bytes()))
}

impl Driver<'_> {
    /// Each table is rewritten in commits of its own, so doing it again does no harm.
    pub(super) fn purge(&mut self, name: &Arc<str>, key: Key) -> Result<String> {
        if self.journals.waiting().any(|record| record.source_table == *name) {
            self.merge(name)?;
            self.sync(false)?;
        }
        let records: Vec<_> = self.outputs.records().cloned().collect();
        let known = Known::find(&self.flow, &records, self.checkpoint.position.as_ref())?;
        let table = known.filled_by(name).ok_or_else(|| unread(&known, name))?;
        let (shape, columns, flow) = (&table.shape, key_columns(table)?, &self.flow);
        if self.outputs.branched().any(|other| other.destination == shape.destination) {
            let error = Error::new("reloading", format!("{} is being reloaded", shape.destination));
            return Err(error.fix("purge the key when SHOW FLOW TABLES says that the copy is complete"));
        }
        let is_own = |source: &str| {
            flow.settings.single_table().is_some()
                || shape.was_filled_by(source)
                || *source == *table.source.name
        };
        let is_key =
            |keys: Vec<Option<Key>>| keys.into_iter().map(|other| other == Some(key)).collect::<Vec<_>>();
        let by_columns = |table: &mut Table, wanted: &[String]| {
            let found: Option<Vec<usize>> =
                wanted.iter().map(|name| types::find(table.schema(), name)).collect();
            let Some(found) = found.filter(|found| !found.is_empty()) else { return Ok(0) };
            let holds_hashes = wanted == [Key::COLUMN];
            table.erase(&Arc::new(table.schema().project(&found)?), |rows| {
                Ok(is_key(if holds_hashes {
                    Key::from_column(rows.column(0))
                } else {
                    flow.hasher.rows(rows.columns())?
                }))
            })
        };
        let in_destination = |table: &mut Table| {
            let stored = table.layout().key.clone();
            by_columns(
                table,
                &if stored.is_empty() {
                    shape.carried_key().unwrap_or_else(|| shape.key.clone())
                } else {
                    stored
                },
            )
        };
        let (lake, prefix) = (&self.context.project.lake, archive_prefix(&shape.destination).to_lowercase());
        let mut erased = [self.erase(&shape.destination, in_destination)?, 0, 0, 0];
        for archive in TableName::all(lake)? {
            if names::same(&archive.database, &shape.destination.database)
                && archive.table.to_lowercase().starts_with(&prefix)
                && weir_lake::Snapshot::load(archive.store(lake)?)?.archive_number(&flow.id).is_some()
            {
                erased[1] += self.erase(&archive, in_destination)?;
            }
        }
        for journal in TableName::journals(lake)? {
            let origin = Origin::load(lake, journal.table.rsplit_once('_').unwrap_or_default().0)?;
            if origin.is_some_and(|it| names::same(&it.flow, &flow.name) && is_own(&it.source_table)) {
                erased[2] += self.erase(&journal, |table| by_columns(table, &shape.key))?;
            }
        }
        let wanted = Arc::new(Schema::new(
            ["source_table", "key"].map(|name| Field::new(name, DataType::Utf8, true)).to_vec(),
        ));
        let is_entry = |entries: &RecordBatch| {
            let keys = flow
                .hasher
                .rows(entry::parse_objects(quarantine::texts(entries, "key")?, &columns)?.columns())?;
            let tables = quarantine::texts(entries, "source_table")?.iter();
            Ok(is_key(keys)
                .into_iter()
                .zip(tables)
                .map(|(is_key, table)| is_key && table.is_some_and(is_own))
                .collect())
        };
        erased[3] = self.erase(&TableName::quarantine(&flow.name), |table| table.erase(&wanted, is_entry))?;
        self.state.namespace(&format!("dedup/drop/{}", shape.identity())).put_until(
            &key.to_bytes(),
            None,
            None,
        )?;
        self.checkpoint.outcomes.retain(|outcome| outcome.result.is_ok());
        self.context.report.lock().forget_errors(&self.context.project, &self.flow.id)?;
        let [rows, archived, journaled, entries] = erased;
        Ok(format!(
            "purged {rows} row(s) from {}, {archived} from archives, {journaled} from journals and {entries} from the quarantine",
            shape.destination
        ))
    }

    fn erase(&self, name: &TableName, erase: impl FnOnce(&mut Table) -> Result<u64>) -> Result<u64> {
        let project = &self.context.project;
        let mut table = Table::open(
            name.store(&project.lake)?,
            project.flow_cache(&self.flow.id).join("_purge"),
            self.flow.hasher,
        )?;
        if let Some(record) = self.outputs.records().find(|record| record.shape.destination == *name) {
            table.evolve(&table.schema().clone(), record.shape.layout.clone())?;
        }
        let erased = erase(&mut table)?;
        fault::point("purged")?;
        self.context.owner.check()?;
        table.forget_history()?;
        fault::point("history-forgotten").map(|()| erased)
    }
}
