//! A flow's journals: every change of each source table, before any stage.
//!
//! A change is usually merged into its destination by the sync that journals it. Under a schedule,
//! or while its table has failed, it waits in the journal.

mod fold;
pub mod record;
pub mod rows;
pub mod settled;
pub mod statements;
pub mod stretch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::{Schema, SchemaRef};
use weir_core::{Changes, Error, Op, Result, fault, types};
use weir_lake::{Blueprint, Layout, Pace, SyncNumber, Table, Write};

use self::record::{Generation, Origin, Record};
use self::stretch::{Stretch, stretches};
use super::checkpoint::Standing;
use super::crew::task::Written;
use super::planner::Route;
use super::{Context, Flow};
use crate::tables::TableName;

pub struct Journals<'a> {
    context: &'a Context,
    flow: Arc<Flow>,
    /// Of one source table, the oldest first. Only its last is written.
    pub records: Vec<Record>,
    /// By name: the generations that are being written, or that have something to publish.
    open: HashMap<String, Table>,
    /// For each source table, the route that its generation was last checked against.
    routes: HashMap<Arc<str>, (Arc<Route>, SchemaRef)>,
    folded_at: Option<Instant>,
}

pub fn open_table(context: &Context, flow: &Flow, name: &TableName) -> Result<Table> {
    // An append-only table has no index to cache.
    Table::open(
        name.store(&context.project.lake)?,
        context.project.flow_cache(&flow.id).join("_journal"),
        flow.hasher,
    )
}

fn lost(name: &TableName, flow: &Flow, table: &Arc<str>, path: Option<&[String; 3]>) -> Error {
    let message =
        format!("the journal {name} lacks changes that are not yet merged: it was deleted or altered");
    let advice = super::reload_advice(&flow.name, path);
    Error::new("table-lost", message).fix(format!("put it back, or {advice}")).of_table(table.clone())
}

impl<'a> Journals<'a> {
    /// Publishes what the last sync left. A journal that is gone only leaves the history incomplete.
    pub fn recover(
        context: &'a Context,
        flow: Arc<Flow>,
        mut records: Vec<Record>,
        sync: SyncNumber,
    ) -> Result<Self> {
        for record in &mut records {
            let names: Vec<TableName> = record.generations.iter().map(|it| record.name(it)).collect();
            for (index, (generation, name)) in record.generations.iter_mut().zip(&names).enumerate() {
                if generation.standing.pending.is_none() && index + 1 < names.len() {
                    continue;
                }
                let mut table = open_table(context, &flow, name)?;
                if generation.standing.is_held_by(&table, &flow.id, sync)? {
                    generation.standing.publish(&mut table, &flow.id, sync)?;
                } else {
                    generation.standing = Standing::default();
                    Origin::mark_incomplete(&context.project.lake, &record.stem)?;
                }
            }
        }
        Ok(Self { context, flow, records, open: HashMap::new(), routes: HashMap::new(), folded_at: None })
    }

    fn table(&mut self, name: &TableName) -> Result<&mut Table> {
        Ok(match self.open.entry(name.table.clone()) {
            std::collections::hash_map::Entry::Occupied(open) => open.into_mut(),
            closed => closed.or_insert(open_table(self.context, &self.flow, name)?),
        })
    }

    /// Whether this run has met the table.
    pub fn has_route(&self, table: &str) -> bool {
        self.routes.contains_key(table)
    }

    /// Readies the journal for changes of this route. `has_history`: the destination has changes
    /// of this stay that no journal would have.
    pub fn follow(&mut self, route: &Arc<Route>, has_history: bool) -> Result<()> {
        let (source, settings) = (&route.source, &self.flow.settings);
        let is_own = |record: &Record| record.source_table == source.name;
        if settings.replaces_on_reload(route.mutable) {
            self.records.retain(|record| !is_own(record) || record.stay >= source.stay);
        }
        for record in self.records.iter().filter(|record| !settings.journal && is_own(record)) {
            Origin::mark_incomplete(&self.context.project.lake, &record.stem)?;
        }
        if !settings.journal
            || self.routes.get(&source.name).is_some_and(|(known, _)| Arc::ptr_eq(known, route))
        {
            return Ok(());
        }
        if !self.records.iter().any(|record| is_own(record) && record.stay == source.stay) {
            // A copy leaves out the rows that filters do not let through.
            let is_filtered = settings
                .mappings
                .iter()
                .zip(&source.path)
                .any(|(rules, path)| !rules.filters(path).is_empty());
            let complete = !has_history && !is_filtered && (settings.snapshot || source.stay > 0);
            let origin = Origin {
                flow: self.flow.name.value.clone(),
                source_table: source.name.clone(),
                complete,
                folded: false,
            };
            self.records.push(Record {
                source_table: source.name.clone(),
                path: source.path.clone(),
                source_key: Vec::new(),
                record_key: Vec::new(),
                stay: source.stay,
                stem: origin.claim(&self.context.project.lake, &route.destination)?,
                generations: Vec::new(),
                merged: 0,
                waiting_since: None,
                folded: 0,
                folded_at: 0,
            });
        }
        let columns = source.schema.fields().iter().map(|it| (it.name(), types::name(it.data_type())));
        let described = serde_json::json!([columns.collect::<Vec<_>>(), source.revision]).to_string();
        let signature = hex::encode(self.flow.hasher.bytes(described.as_bytes()).to_bytes());
        let record =
            self.records.iter_mut().rfind(|it| is_own(it)).ok_or_else(|| Error::bug("a journal vanished"))?;
        record.source_key.clone_from(&source.key);
        record.record_key =
            route.key.iter().map(|&column| source.schema.field(column).name().clone()).collect();
        if record.generations.last().is_none_or(|current| current.signature != signature) {
            let (number, last) = (record.generations.last().map_or(1, |it| it.number + 1), record.last());
            record.generations.push(Generation {
                number,
                signature,
                last,
                standing: Standing::default(),
                natives: Default::default(),
            });
        }
        record
            .generations
            .iter_mut()
            .rev()
            .take(1)
            .for_each(|current| current.natives.clone_from(&source.natives));
        let (name, schema) =
            (record.name(&record.generations[record.generations.len() - 1]), rows::schema(&source.schema));
        self.table(&name)?.evolve(&schema, Layout::default()).map_err(|error| error.within(&name))?;
        self.routes.insert(source.name.clone(), (route.clone(), schema));
        Ok(())
    }

    /// `changes` are of the route that was last followed.
    pub fn append(&mut self, changes: &Changes) -> Result<()> {
        self.add(changes, None)
    }

    /// For executors, the generation of the route that was last followed and its next sequence number.
    pub fn blueprint(&mut self, table: &str) -> Result<Option<(Blueprint, i64)>> {
        let record =
            self.records.iter().rfind(|it| *it.source_table == *table).filter(|_| self.has_route(table));
        let current =
            record.and_then(|record| Some((record.name(record.generations.last()?), record.last() + 1)));
        current.map(|(name, next)| Ok((self.table(&name)?.blueprint()?, next))).transpose()
    }

    /// As [`Self::append`], for changes that an executor has written.
    pub fn receive(&mut self, table: &str, written: &mut Written) -> Result<()> {
        let Some((route, _)) = self.routes.get(table) else { return Ok(()) };
        let record = self.records.iter_mut().rfind(|it| *it.source_table == *table);
        let record = record.filter(|it| it.last() + 1 == written.sequences.start);
        let record =
            record.ok_or_else(|| Error::bug("an executor's changes are out of their journal's order"))?;
        let current = record.generations.len() - 1;
        record.generations[current].last = written.sequences.end - 1;
        if route.plan.is_some() {
            record.merged = record.last();
        } else {
            record.waiting_since.get_or_insert(written.since);
        }
        let name = record.name(&record.generations[current]);
        written.journal.drain(..).try_for_each(|parcel| self.table(&name)?.receive(parcel))
    }

    fn add(&mut self, changes: &Changes, note: Option<&str>) -> Result<()> {
        let Some((route, schema)) = self.routes.get(&changes.table) else { return Ok(()) };
        let record = self.records.iter_mut().rfind(|it| it.source_table == changes.table);
        let record = record.ok_or_else(|| Error::bug("a journal vanished"))?;
        let (before, current) = (record.last(), record.generations.len() - 1);
        let encoded = rows::encode(changes, note, before + 1, schema)?;
        record.generations[current].last += changes.len() as i64;
        if route.plan.is_some() || note.is_some() {
            record.merged = record.last();
        } else if changes.marker() == Some(Op::Reload) && self.flow.settings.replaces_on_reload(route.mutable)
        {
            (record.merged, record.waiting_since) = (before, Some(changes.times[0]));
        } else {
            record.waiting_since.get_or_insert(changes.times[0]);
        }
        let name = record.name(&record.generations[current]);
        self.table(&name)?.write(Write::append(encoded))
    }

    /// Adds rows about earlier changes, with `what` as their operation. Nothing must wait in their journal.
    pub fn annotate(&mut self, route: &Arc<Route>, changes: &Changes, what: &str) -> Result<()> {
        if !self.flow.settings.journal || changes.is_empty() {
            return Ok(());
        }
        let record = self.records.iter().rfind(|it| it.source_table == changes.table);
        let current = record.and_then(|record| Some(record.name(record.generations.last()?)));
        let schema = rows::schema(&route.source.schema);
        let columns = |schema: &Schema| {
            schema
                .fields()
                .iter()
                .map(|it| (it.name().clone(), types::name(it.data_type())))
                .collect::<Vec<_>>()
        };
        match current {
            Some(name) if columns(self.table(&name)?.schema()) == columns(&schema) => {
                self.routes.insert(changes.table.clone(), (route.clone(), schema));
            }
            _ => self.follow(route, true)?,
        }
        self.add(changes, Some(what))
    }

    /// Ends the generations that are being written. Call with everything merged and published.
    pub fn close(&mut self) {
        (self.records, self.open, self.routes) = Default::default();
    }

    /// The source tables that have changes waiting.
    pub fn waiting(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| !record.is_merged())
    }

    /// The table's waiting changes, oldest first, which from now on count as merged. They lack excluded columns.
    pub fn take_unmerged(&mut self, table: &str) -> Result<Vec<Stretch>> {
        let (flow, mut all) = (self.flow.clone(), Vec::new());
        for record in self.waiting().filter(|it| *it.source_table == *table).cloned().collect::<Vec<_>>() {
            all.extend(stretches(&flow, &record, record.merged, |name| {
                let journal = self.table(name)?;
                journal.refresh()?;
                Ok((journal.schema().clone(), journal.scans()?))
            })?);
        }
        for record in self.records.iter_mut().filter(|it| *it.source_table == *table) {
            (record.merged, record.waiting_since) = (record.last(), None);
        }
        Ok(all)
    }

    pub fn tables(&mut self) -> impl Iterator<Item = &mut Table> {
        self.open.values_mut()
    }

    /// Makes what was appended durable, for the checkpoint that takes the records.
    pub fn prepare(&mut self) -> Result<()> {
        for record in &mut self.records {
            for index in 0..record.generations.len() {
                if let Some(table) = self.open.get_mut(&record.name(&record.generations[index]).table) {
                    record.generations[index].standing.pending = table.prepare()?;
                }
            }
        }
        Ok(())
    }

    pub fn publish(&mut self, sync: SyncNumber) -> Result<()> {
        let mut open = std::mem::take(&mut self.open);
        for record in &mut self.records {
            for index in 0..record.generations.len() {
                let Some((name, mut table)) =
                    open.remove_entry(&record.name(&record.generations[index]).table)
                else {
                    continue;
                };
                record.generations[index].standing.publish(&mut table, &self.flow.id, sync)?;
                self.open.extend((index + 1 == record.generations.len()).then_some((name, table)));
                fault::point("journal-published")?;
            }
        }
        let stays: HashMap<Arc<str>, u64> =
            self.records.iter().map(|it| (it.source_table.clone(), it.stay)).collect();
        self.records.retain(|it| {
            !it.is_merged() || (self.flow.settings.journal && it.stay == stays[&it.source_table])
        });
        Ok(())
    }

    /// Call between syncs, with everything published. Says whether a fold has changed the records.
    pub fn upkeep(&mut self, pace: Pace, folds: bool) -> Result<bool> {
        let mut has_folded = false;
        let (context, settings) = (self.context, &self.flow.settings);
        let (retention, history) = (settings.retention, settings.journal_retention);
        if folds
            && self.folded_at.is_none_or(|last| last.elapsed() >= history / 4)
            && !self.records.is_empty()
        {
            self.folded_at = Some(Instant::now());
            let cutoff = chrono::Utc::now().timestamp_micros() - history.as_micros() as i64;
            for record in &mut self.records {
                let before = record.folded;
                fold::fold(context, &self.flow, record, cutoff)?;
                has_folded |= record.folded != before;
            }
        }
        self.tables().try_for_each(|table| table.upkeep(retention, pace, &|| context.owner.check()))?;
        Ok(has_folded)
    }
}
