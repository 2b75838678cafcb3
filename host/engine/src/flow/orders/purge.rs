//! `PURGE`: no file keeps a row of one key.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weir_core::{Error, Key, KeyHasher, Result, fault, names, types};
use weir_lake::{Snapshot, Table};
use weir_sql::KeyOf;

use super::known::{Known, KnownTable};
use crate::catalog::order::Task;
use crate::flow::driver::Driver;
use crate::flow::journal::record::Origin;
use crate::flow::journal::rows;
use crate::flow::quarantine::{self, entry};
use crate::flow::{Flow, archive, seed};
use crate::tables::TableName;

/// The source's columns that are the record key.
fn key_columns(table: &KnownTable) -> Result<SchemaRef> {
    let columns = table.key_columns()?;
    if !table.shape.mutable && table.shape.key_carriers().is_empty() {
        return Err(table.unfindable("does not carry its record key unchanged"));
    }
    Ok(columns)
}

pub fn task(flow: &Flow, known: &Known, wanted: &KeyOf) -> Result<Task> {
    let table = known.named(flow, wanted.table.as_ref(), "PURGE")?;
    key_columns(table)?;
    Ok(Task::Purge(table.source.name.clone(), table.key(&wanted.values, flow.hasher)?.to_bytes()))
}

impl Driver<'_> {
    /// Each table is rewritten in commits of its own, so doing it again does no harm.
    pub(super) fn purge(&mut self, name: &Arc<str>, key: Key) -> Result<String> {
        if self.journals.waiting().any(|record| record.source_table == *name) {
            self.merge(name)
                .map_err(|error| error.within("the changes that wait in the journal must be merged first"))?;
            self.sync(false)?;
        }
        let records: Vec<_> = self.outputs.records().cloned().collect();
        let known = Known::find(&self.flow, &records, self.checkpoint.position.as_ref())?;
        let table = known.filled_by(name).ok_or_else(|| known.unread(name))?;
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
        let (lake, mut journals) = (&self.context.project.lake, Vec::new());
        for journal in TableName::journals(lake)? {
            let (stem, generation) = journal.table.rsplit_once('_').unwrap_or_default();
            if Origin::load(lake, stem)?
                .is_some_and(|it| names::same(&it.flow, &flow.name) && is_own(&it.source_table))
            {
                journals.push((generation.parse::<u64>().ok(), journal));
            }
        }
        // A repair may be all that links its original to the key, so it goes last.
        journals.sort_by_key(|(generation, _)| *generation);
        let mut search =
            Search { key, hasher: flow.hasher, repaired: HashSet::new(), unsearched: Vec::new() };
        let in_source = [shape.key.clone()];
        for (_, journal) in &journals {
            search.note_repairs(&Snapshot::load(journal.store(lake)?)?, &in_source)?;
        }
        let entries = self.erase(&TableName::quarantine(&flow.name), |table| {
            search.in_quarantine(table, &columns, &is_own)
        })?;
        let (carriers, mut journaled, mut archived) = (shape.key_carriers(), 0, 0);
        for (_, journal) in &journals {
            journaled += self.erase(journal, |table| search.in_table(journal, table, &in_source))?;
        }
        let stored = if shape.mutable { vec![shape.layout.key.clone()] } else { carriers.clone() };
        let rows =
            self.erase(&shape.destination, |table| search.in_table(&shape.destination, table, &stored))?;
        // An archive is from before, when its key may have been another.
        let in_archives = if carriers.is_empty() { stored } else { [carriers, in_source.into()].concat() };
        for archive in archive::all_of(lake, &shape.destination)? {
            archived += self.erase(&archive, |table| search.in_table(&archive, table, &in_archives))?;
        }
        self.state
            .in_epoch(self.checkpoint.epochs.stages)
            .namespace(&format!("dedup/drop/{}", shape.identity()))
            .put_until(&key.to_bytes(), None, None)?;
        self.checkpoint.outcomes.retain(|outcome| outcome.result.is_ok());
        self.context.report.lock().forget_errors(&self.context.project, &self.flow.id)?;
        let mut answer = format!(
            "purged {rows} row(s) from {}, {archived} from archives, {journaled} from journals and {entries} from the quarantine",
            shape.destination
        );
        if !search.unsearched.is_empty() {
            answer += &format!(
                "; NOT from {}, where the key's columns are missing: drop them",
                names::list(&search.unsearched)
            );
        }
        Ok(answer)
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

/// Finds one key's rows.
struct Search {
    key: Key,
    hasher: KeyHasher,
    /// The positions of the changes that a repair gave this key.
    repaired: HashSet<String>,
    unsearched: Vec<String>,
}

/// The `leading` columns, then those of each set that the schema has in full. `None` if it has no set.
fn with_key(schema: &Schema, leading: &[usize], sets: &[Vec<String>]) -> Result<Option<SchemaRef>> {
    let find =
        |names: &Vec<String>| names.iter().map(|name| types::find(schema, name)).collect::<Option<Vec<_>>>();
    let found: BTreeSet<usize> = sets.iter().filter_map(find).flatten().collect();
    let columns = schema.project(&leading.iter().chain(&found).copied().collect::<Vec<_>>());
    Ok(if found.is_empty() { None } else { Some(Arc::new(columns?)) })
}

impl Search {
    fn matches(&self, rows: &RecordBatch, sets: &[Vec<String>]) -> Result<Vec<bool>> {
        let keys = match rows.column_by_name(Key::COLUMN).filter(|_| sets == [[Key::COLUMN]]) {
            Some(hashes) => Key::from_column(hashes),
            None => seed::keys_in(rows, sets, self.hasher)?,
        };
        Ok(keys.into_iter().map(|key| key == Some(self.key)).collect())
    }

    fn or_repaired(&self, matches: Vec<bool>, positions: &ArrayRef) -> Vec<bool> {
        let is_repaired = |position: Option<&str>| position.is_some_and(|it| self.repaired.contains(it));
        matches
            .into_iter()
            .zip(positions.as_string::<i32>())
            .map(|(is_key, position)| is_key || is_repaired(position))
            .collect()
    }

    fn note_repairs(&mut self, journal: &Snapshot, key: &[Vec<String>]) -> Result<()> {
        let Some(columns) = with_key(journal.schema(), &[rows::OP, rows::POSITION], key)? else {
            return Ok(());
        };
        for changes in journal.scans()?.into_iter().flat_map(|scan| scan.read(columns.clone())) {
            let changes = changes?;
            let (ops, positions) =
                (changes.column(0).as_string::<i32>(), changes.column(1).as_string::<i32>());
            let own = self
                .matches(&changes, key)?
                .into_iter()
                .enumerate()
                .filter(|(row, is_key)| *is_key && ops.value(*row) == rows::REPAIR);
            self.repaired.extend(own.map(|(row, _)| positions.value(row).to_owned()));
        }
        Ok(())
    }

    fn in_table(&mut self, name: &TableName, table: &mut Table, sets: &[Vec<String>]) -> Result<u64> {
        let leading = if name.is_journal() { &[rows::POSITION][..] } else { &[] };
        let Some(columns) = with_key(table.schema(), leading, sets)? else {
            self.unsearched.extend(table.snapshot().has_rows().then(|| name.to_string()));
            return Ok(0);
        };
        table.erase(&columns, |rows| {
            self.matches(rows, sets)
                .map(|found| if name.is_journal() { self.or_repaired(found, rows.column(0)) } else { found })
        })
    }

    /// An entry's `key` may be of other columns than the key is now, and its `record` may be missing.
    fn in_quarantine(
        &self,
        table: &mut Table,
        key: &SchemaRef,
        is_own: &dyn Fn(&str) -> bool,
    ) -> Result<u64> {
        let wanted =
            ["source_table", "position", "key", "record"].map(|name| Field::new(name, DataType::Utf8, true));
        table.erase(&Arc::new(Schema::new(wanted.to_vec())), |entries| {
            let by = |column| {
                self.matches(
                    &entry::parse_objects(quarantine::texts(entries, column)?, key)?,
                    &[types::column_names(key)],
                )
            };
            let found = by("key")?
                .into_iter()
                .zip(by("record")?)
                .map(|(by_key, by_record)| by_key || by_record)
                .collect();
            let tables = quarantine::texts(entries, "source_table")?;
            Ok(self
                .or_repaired(found, entries.column(1))
                .into_iter()
                .zip(tables)
                .map(|(is_key, table)| is_key && table.is_some_and(is_own))
                .collect())
        })
    }
}
