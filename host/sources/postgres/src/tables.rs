//! Keeps a flow's view of its tables in step with the catalog and with the stream.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use weir_core::source::{self, KeyOf, TableStatus};
use weir_core::{Error, Result};

use crate::catalog::{self, Column, Table};
use crate::config::Config;
use crate::decode::{EXCLUDED, Shape};
use crate::position::{Position, Stage, TableState};
use crate::setup;
use crate::stream::{Binding, StreamField};
use crate::wire::Connection;

pub const LOG_END: &str =
    "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";

/// A table or partition as the stream last described it.
struct Relation {
    fields: Vec<StreamField>,
    /// Its table's place in the position. `None` if it is not the flow's.
    table: Option<usize>,
    /// Made for the first change that needs it.
    binding: Option<Arc<Binding>>,
}

impl Relation {
    /// Why its changes cannot keep a table of this shape right, if they cannot.
    fn mismatch(&self, table: &Table, shape: &Shape) -> Option<&'static str> {
        let field = |column: &Column| self.fields.iter().find(|field| field.name == column.name);
        let is_strange = |field: &StreamField| {
            table.kept.has(&field.name) && shape.columns.iter().all(|column| column.name != field.name)
        };
        if shape.key.iter().any(|&part| field(&shape.columns[part]).is_none_or(|field| !field.identifies)) {
            return Some("its replica identity lacked the record key for a while");
        }
        let renamed = self.fields.iter().any(is_strange)
            && shape.columns.iter().any(|it| it.number != 0 && field(it).is_none());
        renamed.then_some("a column had another name for a while")
    }
}

pub struct Tables {
    config: Arc<Config>,
    announce: KeyOf,
    pub control: Connection,
    pub position: Position,
    pub paused: Vec<Arc<str>>,
    /// The tables that the flow selects now, by their place in the position.
    current: HashMap<usize, (Table, Arc<Shape>)>,
    /// The table of each partition that there has been.
    owners: HashMap<u32, usize>,
    /// Where the log was when a partition or table was seen to have left its owner.
    departed: HashMap<u32, u64>,
    relations: HashMap<u32, Relation>,
    warned: Vec<String>,
    /// Why some tables have not started.
    waiting: Vec<Error>,
}

impl Tables {
    pub fn new(
        config: Arc<Config>,
        announce: KeyOf,
        mut position: Position,
        paused: Vec<Arc<str>>,
    ) -> Result<Self> {
        position.pause_only(&paused);
        let control = config.connect_impatiently()?;
        let leaves = position
            .tables
            .iter()
            .enumerate()
            .flat_map(|(index, table)| table.leaves.iter().map(move |leaf| (leaf.oid, index)));
        let (owners, current, relations) = (leaves.collect(), HashMap::new(), HashMap::new());
        Ok(Self {
            config,
            announce,
            control,
            position,
            paused,
            current,
            owners,
            relations,
            departed: HashMap::new(),
            warned: Vec::new(),
            waiting: Vec::new(),
        })
    }

    pub fn warn(&mut self, notes: Vec<String>) {
        for note in notes {
            tracing::warn!("flow `{}`: {note}", self.config.flow);
        }
    }

    /// Looks at the catalog, checks what the tables need and publishes those that are new.
    pub fn refresh(&mut self) -> Result<()> {
        let mut tables = catalog::describe(&mut self.control, &self.config, &self.paused)?;
        self.waiting.clear();
        tables.iter().filter_map(setup::key_problem).try_for_each(|problem| self.wait(problem))?;
        tables.retain(|table| setup::key_problem(table).is_none());
        let found = setup::examine(&mut self.control, &self.config, &tables, Some(&self.position))?;
        if let Some(problem) = found.problems.into_iter().next() {
            return Err(problem);
        }
        let mut notes: Vec<String> = found
            .warnings
            .into_iter()
            .filter(|it| !self.warned.contains(it) && tables.iter().all(|table| !table.warnings.contains(it)))
            .collect();
        self.warned.extend(notes.iter().cloned());
        self.adopt(&tables)?;
        tables.retain(|table| self.position.tables.iter().any(|state| state.name == table.name()));
        setup::publish(&mut self.control, &self.config, &tables, &mut self.position, &mut notes)?;
        self.warn(notes);
        Ok(())
    }

    /// Lets a table wait for its problem to be mended, or fails it if it has started.
    fn wait(&mut self, problem: Error) -> Result<()> {
        let is_own = |state: &TableState| problem.table.as_deref() == Some(&state.name);
        if !problem.can_wait || self.position.tables.iter().any(is_own) {
            return Err(problem);
        }
        self.waiting.push(problem);
        Ok(())
    }

    /// Takes the tables that are about to be copied as their snapshot has them.
    pub fn adopt_unloaded(&mut self, copied: &[Table]) -> Result<()> {
        let mut tables = Vec::new();
        for (index, state) in self.position.tables.iter().enumerate() {
            let Some((present, _)) = self.current.get(&index) else { continue };
            let copied =
                copied.iter().find(|table| table.oid == present.oid && setup::key_problem(table).is_none());
            let unusable =
                || Error::retry("postgres", format!("{} changed just as its copy began", state.name));
            tables.push(if state.follows() { present } else { copied.ok_or_else(unusable)? }.clone());
        }
        self.adopt(&tables)
    }

    /// Takes `tables` as the flow's, and announces their columns.
    fn adopt(&mut self, tables: &[Table]) -> Result<()> {
        let (mut current, mut notes) = (HashMap::new(), Vec::new());
        for table in tables {
            let known = self.position.tables.len();
            let state = self.position.reconcile(table, &self.config.choice, &mut notes)?;
            let shape = match Shape::announce(table, &state.columns, state.stay.number, &self.announce) {
                Ok(shape) => shape,
                Err(problem) => {
                    self.position.tables.truncate(known);
                    self.wait(problem)?;
                    continue;
                }
            };
            state.keeps_place &= !shape.mirrored;
            let index =
                self.position.tables.iter().position(|state| *state.name == *shape.name).unwrap_or_default();
            self.owners.extend(table.leaves.iter().map(|leaf| (leaf.oid, index)).chain([(table.oid, index)]));
            current.insert(index, (table.clone(), shape));
        }
        for (_, state) in self.position.tables.iter_mut().enumerate().filter(|(index, state)| {
            !current.contains_key(index) && !self.paused.iter().any(|name| **name == state.name)
        }) {
            let database =
                tables.first().map_or(state.name.split('.').next().unwrap_or_default(), |it| &it.path[0]);
            let mut parts = state.name.splitn(3, '.');
            let path = [(); 3].map(|()| parts.next().unwrap_or_default().to_owned());
            state.stay.left |= !self.config.choice.selection.includes(&path, database);
            state.keeps_place = false;
            if state.lose_track() {
                notes.push(format!(
                    "{} is no longer read; its table in the lake stays as it is, \
                     perhaps without its last changes",
                    state.name
                ));
            }
        }
        self.current = current;
        let present: HashSet<u32> = tables
            .iter()
            .flat_map(|table| table.leaves.iter().map(|leaf| leaf.oid).chain([table.oid]))
            .collect();
        self.departed.retain(|oid, _| !present.contains(oid));
        for &oid in self.owners.keys().filter(|oid| !present.contains(oid)) {
            if let Entry::Vacant(entry) = self.departed.entry(oid) {
                entry.insert(self.control.one(LOG_END)?.lsn(0)?);
            }
        }
        for (oid, relation) in &mut self.relations {
            (relation.table, relation.binding) =
                (self.owners.get(oid).copied().filter(|index| self.current.contains_key(index)), None);
        }
        self.warn(notes);
        Ok(())
    }

    /// The tables that must be copied, each with its state and shape. An append-only table is not
    /// copied again, because every row would appear twice.
    pub fn unloaded(&mut self) -> Vec<(&Table, &mut TableState, &Arc<Shape>)> {
        let mut unloaded = Vec::new();
        for (index, state) in self.position.tables.iter_mut().enumerate() {
            let Some((table, shape)) = self.current.get(&index) else { continue };
            if state.stage == Stage::Stale && !shape.mirrored {
                tracing::warn!(
                    "flow `{}`: {} is append only and is not copied again, \
                     so it lacks what the stream did not tell",
                    self.config.flow,
                    state.name
                );
                state.stage = Stage::Streaming;
            }
            if state.stage != Stage::Streaming {
                unloaded.push((table, state, shape));
            }
        }
        unloaded
    }

    pub fn is_copying(&self, table: &str) -> bool {
        self.position.tables.iter().any(|state| state.name == table && state.stage == Stage::Copying)
    }

    /// Whether any table takes changes from the stream.
    pub fn any_follows(&self) -> bool {
        self.current.keys().any(|&index| self.position.tables[index].follows())
    }

    /// Where the stream must come for every copy to be consistent.
    pub fn overlap_end(&self) -> u64 {
        let states = self.current.keys().map(|&index| &self.position.tables[index]);
        states.filter(|it| it.overlap_until > it.copied_at).map(|it| it.overlap_until).max().unwrap_or(0)
    }

    pub fn statuses(
        &self,
        behind_since: Option<i64>,
        progress: impl Fn(&str) -> Option<f64>,
    ) -> Vec<TableStatus> {
        let read = self
            .position
            .tables
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((it, &self.current.get(&index)?.0)));
        let status = |(it, table): (&TableState, &Table)| {
            let consistent = self.position.lsn.max(it.copied_at) >= it.overlap_until;
            let (state, progress) = match it.stage {
                Stage::New => (source::TableState::New, None),
                Stage::Streaming if consistent => (source::TableState::Incremental, None),
                Stage::Streaming => (source::TableState::Snapshot, Some(1.0)),
                _ => (source::TableState::Snapshot, progress(&it.name).or(Some(0.0))),
            };
            let (behind_since, warnings) = (behind_since.filter(|_| it.follows()), table.warnings.clone());
            TableStatus {
                stay: it.stay.number,
                progress,
                behind_since,
                warnings,
                ..TableStatus::new(it.name.as_str(), state)
            }
        };
        let waits =
            |it: &Error| Some(TableStatus::new(it.table.clone()?, source::TableState::New).because_of(it));
        read.map(status).chain(self.waiting.iter().filter_map(waits)).collect()
    }

    pub fn describe_relation(&mut self, oid: u32, fields: Vec<StreamField>, transaction: u32) -> Result<()> {
        let is_known = |table: &Table, columns: &[Column]| {
            let fields: Vec<&StreamField> =
                fields.iter().filter(|field| table.kept.has(&field.name)).collect();
            let live = columns.iter().filter(|column| column.number != 0);
            live.clone().count() == fields.len()
                && fields.iter().all(|field| {
                    live.clone().any(|it| {
                        (&it.name, it.type_oid, it.type_modifier)
                            == (&field.name, field.type_oid, field.type_modifier)
                    })
                })
        };
        let news = match self.owners.get(&oid) {
            Some(&index) => self
                .current
                .get(&index)
                .is_some_and(|(table, _)| !is_known(table, &self.position.tables[index].columns)),
            None => self.relations.get(&oid).is_none_or(|known| known.fields != fields),
        };
        if news {
            catalog::wait_until_visible(&mut self.control, &[transaction])?;
            self.refresh()?;
        }
        // In the flow's own publication, this was a partition that came and went while the flow was
        // behind. Its rows are gone, and matter only to an append-only table.
        let keeps_history = self.current.values().any(|(_, shape)| !shape.mirrored);
        if keeps_history
            && self.position.publication == self.config.own_name
            && !self.owners.contains_key(&oid)
            && self.control.query(&format!("SELECT FROM pg_class WHERE oid = {oid}"))?.is_empty()
        {
            match self.position.tables.len() + self.paused.len() {
                1 => _ = self.owners.insert(oid, 0),
                _ => self.warn(vec![format!(
                    "changes to a partition that no longer exists (oid {oid}) are left out"
                )]),
            }
        }
        let table = self.owners.get(&oid).copied().filter(|index| self.current.contains_key(index));
        self.relations.insert(oid, Relation { fields, table, binding: None });
        Ok(())
    }

    /// How to decode a change to `oid` that committed at `commit`, and whether its destination is
    /// not ahead of it. `None` if the change is not wanted, or a copy has it or will.
    #[inline]
    pub fn binding(&mut self, oid: u32, commit: u64) -> Result<Option<(&Arc<Binding>, bool)>> {
        let relation = self.relations.get_mut(&oid).ok_or_else(crate::wire::garbled)?;
        let Some(index) = relation.table else { return Ok(None) };
        let state = &self.position.tables[index];
        if commit < state.copied_at
            || (state.stage != Stage::Streaming && (!state.follows() || self.current[&index].1.mirrored))
        {
            return Ok(None);
        }
        if !self.departed.is_empty()
            && self.departed.get(&oid).is_some_and(|&left| commit >= left || self.current[&index].1.mirrored)
        {
            return Ok(None);
        }
        if relation.binding.is_none() {
            let (table, shape) = &self.current[&index];
            if let Some(cause) = relation.mismatch(table, shape).filter(|_| shape.mirrored) {
                let mut notes = Vec::new();
                self.position.tables[index].mark_stale(cause, &mut notes);
                notes.iter().for_each(|note| tracing::warn!("flow `{}`: {note}", self.config.flow));
                return Ok(None);
            }
            // The stream may be behind the catalog, and then has the columns and types of its own time.
            let (mut columns, mut targets) = (state.columns.clone(), Vec::new());
            for StreamField { name, type_oid, type_modifier, .. } in relation.fields.iter().cloned() {
                if !table.kept.has(&name) {
                    targets.push(EXCLUDED);
                    continue;
                }
                let target = columns.iter().position(|column| column.name == name).unwrap_or(columns.len());
                if columns
                    .get(target)
                    .is_none_or(|known| (known.type_oid, known.type_modifier) != (type_oid, type_modifier))
                {
                    let kind = catalog::kind_of(&mut self.control, type_oid, type_modifier)?;
                    let (number, type_name) = columns
                        .get(target)
                        .map_or((0, String::new()), |known| (known.number, known.type_name.clone()));
                    columns.splice(
                        target..columns.len().min(target + 1),
                        [Column { name, number, revision: 0, type_oid, type_modifier, type_name, kind }],
                    );
                }
                targets.push(target);
            }
            let shape = if columns == shape.columns {
                shape.clone()
            } else {
                Shape::announce(table, &columns, state.stay.number, &self.announce)?
            };
            relation.binding = Some(Arc::new(Binding { shape, targets }));
        }
        Ok(relation.binding.as_ref().map(|binding| (binding, commit >= state.overlap_until)))
    }

    /// The tables that a `TRUNCATE` of `oids` empties.
    pub fn truncated(&mut self, oids: &[u32], commit: u64) -> Result<Vec<Arc<Shape>>> {
        let (mut emptied, mut notes) = (Vec::<Arc<Shape>>::new(), Vec::new());
        for &oid in oids {
            let Some(shape) = self.binding(oid, commit)?.map(|(binding, _)| binding.shape.clone()) else {
                continue;
            };
            let state = &mut self.position.tables[self.owners[&oid]];
            if !(oids.contains(&state.oid) || state.leaves.iter().all(|leaf| oids.contains(&leaf.oid))) {
                state.mark_stale("some of its partitions were truncated", &mut notes);
            } else if emptied.iter().all(|known| known.name != shape.name) {
                emptied.push(shape);
            }
        }
        self.warn(notes);
        Ok(emptied)
    }
}
