//! Keeps a flow's view of its tables in step with the catalog and with the stream.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use weir_core::Result;
use weir_core::source::KeyOf;

use crate::catalog::{self, Column, Table};
use crate::config::Config;
use crate::decode::Shape;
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
    fn mismatch(&self, shape: &Shape) -> Option<&'static str> {
        let field = |column: &Column| self.fields.iter().find(|field| field.name == column.name);
        let is_strange = |field: &StreamField| shape.columns.iter().all(|column| column.name != field.name);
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
}

impl Tables {
    pub fn new(
        config: Arc<Config>,
        announce: KeyOf,
        mut position: Position,
        paused: Vec<Arc<str>>,
    ) -> Result<Self> {
        position.pause_only(&paused);
        let control = Connection::open(&config.address()?, false)?;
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
        })
    }

    pub fn warn(&mut self, notes: Vec<String>) {
        for note in notes {
            tracing::warn!("flow `{}`: {note}", self.config.flow);
        }
    }

    /// Looks at the catalog, checks what the tables need and publishes those that are new.
    pub fn refresh(&mut self) -> Result<()> {
        let tables = catalog::describe(&mut self.control, &self.config, &self.paused)?;
        let found = setup::examine(&mut self.control, &self.config, &tables, Some(&self.position))?;
        if let Some(problem) = found.problems.into_iter().next() {
            return Err(problem);
        }
        let mut notes: Vec<String> =
            found.warnings.into_iter().filter(|warning| !self.warned.contains(warning)).collect();
        self.warned.extend(notes.iter().cloned());
        self.adopt(&tables)?;
        setup::publish(&mut self.control, &self.config, &tables, &mut self.position, &mut notes)?;
        self.warn(notes);
        Ok(())
    }

    /// Takes `tables` as the flow's, and announces their columns.
    pub fn adopt(&mut self, tables: &[Table]) -> Result<()> {
        let (mut current, mut notes) = (HashMap::new(), Vec::new());
        for table in tables {
            let state = self.position.reconcile(table, &mut notes);
            let (name, shape) = (state.name.clone(), Shape::announce(table, &state.columns, &self.announce)?);
            let index = self.position.tables.iter().position(|state| state.name == name).unwrap_or_default();
            self.owners.extend(table.leaves.iter().map(|leaf| (leaf.oid, index)).chain([(table.oid, index)]));
            current.insert(index, (table.clone(), shape));
        }
        for (_, state) in self.position.tables.iter_mut().enumerate().filter(|(index, state)| {
            !current.contains_key(index) && state.stage != Stage::New && state.paused_at.is_none()
        }) {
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

    pub fn describe_relation(&mut self, oid: u32, fields: Vec<StreamField>, transaction: u32) -> Result<()> {
        let is_known = |columns: &[Column]| {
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
            Some(&index) => {
                self.current.contains_key(&index) && !is_known(&self.position.tables[index].columns)
            }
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
            || (state.stage != Stage::Streaming
                && (state.stage == Stage::New || self.current[&index].1.mirrored))
        {
            return Ok(None);
        }
        if !self.departed.is_empty()
            && self.departed.get(&oid).is_some_and(|&left| commit >= left || self.current[&index].1.mirrored)
        {
            return Ok(None);
        }
        if relation.binding.is_none() {
            let shape = &self.current[&index].1;
            if let Some(cause) = relation.mismatch(shape).filter(|_| shape.mirrored) {
                let mut notes = Vec::new();
                self.position.tables[index].mark_stale(cause, &mut notes);
                notes.iter().for_each(|note| tracing::warn!("flow `{}`: {note}", self.config.flow));
                return Ok(None);
            }
            // The stream may be behind the catalog, and then has the columns and types of its own time.
            let (mut columns, mut targets) = (state.columns.clone(), Vec::new());
            for StreamField { name, type_oid, type_modifier, .. } in relation.fields.iter().cloned() {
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
            let (table, shape) = &self.current[&index];
            let shape = if columns == shape.columns {
                shape.clone()
            } else {
                Shape::announce(table, &columns, &self.announce)?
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
