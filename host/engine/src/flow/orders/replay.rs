//! `REPLAY QUARANTINE` and `DISCARD QUARANTINE`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::{Field, Int64Type, Schema};
use serde::{Deserialize, Serialize};
use weir_core::source::SourceTable;
use weir_core::{Changes, Error, Flaw, Key, KeyMap, Located, Metadata, Place, Positions, Result, types};
use weir_stages::sql::{Program, Query};
use weir_stages::{Step, Work};

use super::REQUESTS;
use super::known::{Known, KnownTable};
use super::repair::Repair;
use crate::flow::driver::Driver;
use crate::flow::journal::rows::{DISCARD, REPAIR};
use crate::flow::plan::{Plan, RecordKey};
use crate::flow::planner::Route;
use crate::flow::quarantine::settle::{self, Fate, Picked};
use crate::flow::quarantine::{self, entry};
use crate::flow::{Flow, destination, files};

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Columns and their expressions. `None` discards.
    set: Option<Vec<(String, String)>>,
    condition: Option<String>,
}

impl Request {
    /// An assignment is refused if it suits none of the flow's tables.
    pub fn check(
        flow: &Flow,
        known: &dyn Fn() -> Result<Known>,
        set: Option<&[(Located, Located)]>,
        condition: Option<&Located>,
    ) -> Result<Self> {
        condition.map(|sql| settle::condition(sql, &flow.functions)).transpose()?;
        if let Some(set) = set.filter(|set| !set.is_empty()) {
            set.iter().try_for_each(|(_, expression)| Query::of_expression(expression).map(drop))?;
            let outcomes =
                known()?.tables.into_iter().map(|table| Repair::compile(flow, &table.source, set).map(drop));
            outcomes.reduce(|first, next| first.or_else(|error| next.map_err(|_| error))).transpose()?;
        }
        let set = set
            .map(|set| set.iter().map(|(name, value)| (name.value.clone(), value.value.clone())).collect());
        Ok(Self { set, condition: condition.map(|sql| sql.value.clone()) })
    }
}

fn located(text: &str) -> Located {
    Located { value: text.into(), place: Place { file: "statement".into(), line: 1, column: 1 } }
}

/// What the entries of one source table need.
struct Way {
    route: Arc<Route>,
    /// Or why they cannot be replayed.
    stages: Result<(Arc<Plan>, Repair)>,
    /// For each key that this replay has brought into the table, its entry's id.
    brought: KeyMap<i64>,
}

impl Driver<'_> {
    pub(super) fn settle(&mut self, request: &str) -> Result<String> {
        let store = self.context.project.flow_store(&self.flow.id)?.child(REQUESTS)?;
        let Request { set, condition } = serde_json::from_slice(&store.require(request)?)
            .map_err(|error| store.damaged(request, error))?;
        let set: Option<Vec<_>> =
            set.map(|set| set.iter().map(|(name, value)| (located(name), located(value))).collect());
        let condition =
            condition.map(|sql| settle::condition(&located(&sql), &self.flow.functions)).transpose()?;
        self.merge_tables_of(condition.as_ref())?;
        let records: Vec<_> = self.outputs.records().cloned().collect();
        let known = Known::find(&self.flow, &records, self.checkpoint.position.as_ref())?;
        let (mut ways, mut counts) = (BTreeMap::new(), [0; 4]);
        for picked in self.outputs.quarantine.pick(condition.as_ref())? {
            let picked = picked?;
            let tables = quarantine::texts(&picked.entries, "source_table")?;
            for name in tables.iter().collect::<std::collections::BTreeSet<_>>() {
                let own = picked.filter(&tables.iter().map(|other| Some(other == name)).collect())?;
                let name = name.unwrap_or_default();
                let way = match known.filled_by(name) {
                    Some(table) => ways
                        .entry(table.source.name.clone())
                        .or_insert_with(|| self.way(table, set.as_deref()))
                        .as_mut()
                        .map_err(|error| error.clone()),
                    None => Err(known
                        .trouble
                        .clone()
                        .unwrap_or_else(|| Error::new("order", format!("the flow does not read {name}")))),
                };
                let fates = match (way, &set) {
                    (Ok(way), Some(set)) => self.replay(way, &own, !set.is_empty())?,
                    (Err(error), Some(_)) => vec![Fate::Stuck(error.message.clone()); own.entries.num_rows()],
                    (way, None) => self.discard(way.ok(), &own)?,
                };
                for fate in &fates {
                    counts[match fate {
                        Fate::Replayed | Fate::Moved(_) => 0,
                        Fate::Rejected(_) | Fate::Stuck(_) | Fate::Followed(_) => 1,
                        Fate::Superseded => 2,
                        Fate::Discarded => 3,
                    }] += 1;
                }
                self.outputs.quarantine.settle(&own, &fates, self.flow.source.has_changes())?;
                self.relieve_memory()?;
            }
        }
        let [replayed, held, superseded, discarded] = counts;
        Ok(match set {
            Some(_) => format!("{replayed} replayed, {held} still held, {superseded} superseded"),
            None => format!("{discarded} discarded"),
        })
    }

    /// A change that waits in a journal may supersede an entry.
    fn merge_tables_of(&mut self, condition: Option<&Program>) -> Result<()> {
        if self.journals.waiting().next().is_none() {
            return Ok(());
        }
        let mut names = HashSet::new();
        for picked in self.outputs.quarantine.pick(condition)? {
            names.extend(
                quarantine::texts(&picked?.entries, "source_table")?.iter().flatten().map(Arc::<str>::from),
            );
        }
        let shapes = self.outputs.records().map(|record| &record.shape);
        let successors: Vec<_> = shapes
            .filter(|it| names.iter().any(|name| it.was_filled_by(name)))
            .map(|it| it.source_table.clone())
            .collect();
        names.iter().chain(&successors).try_for_each(|table| self.merge(table))
    }

    /// The source's columns, with those that an earlier source had and a held record may too.
    fn columns_of(&self, KnownTable { shape, source }: &KnownTable) -> SourceTable {
        let (own, hidden) = self.flow.split(source, false);
        let stored = self
            .outputs
            .destinations
            .iter()
            .find(|it| it.record.shape.destination == shape.destination && !shape.former.is_empty());
        let earlier = stored.into_iter().flat_map(|it| it.table.schema().fields()).filter_map(|field| {
            let origin = shape
                .origins
                .get(field.name())?
                .as_ref()
                .filter(|it| types::find(&source.schema, it).is_none())?;
            Some(field.as_ref().clone().with_name(origin))
        });
        let mut fields: Vec<Field> = own.fields().iter().map(|field| field.as_ref().clone()).collect();
        for field in earlier.chain(hidden.of_source) {
            fields.extend(fields.iter().all(|other| other.name() != field.name()).then_some(field));
        }
        self.flow.without_excluded(SourceTable { schema: Arc::new(Schema::new(fields)), ..source.clone() })
    }

    fn way(&self, table: &KnownTable, set: Option<&[(Located, Located)]>) -> Result<Way> {
        let source = &self.columns_of(table);
        let stages = self
            .planner
            .plan(source)
            .and_then(|plan| Ok((plan, Repair::compile(&self.flow, source, set.unwrap_or_default())?)));
        Ok(Way {
            route: Arc::new(self.planner.route_past_stages(source)?),
            stages,
            brought: KeyMap::default(),
        })
    }

    fn restore(&self, route: &Route, picked: &Picked) -> Result<Changes> {
        entry::restore(&picked.entries, &route.source, self.flow.split(&route.source, false).0.fields().len())
    }

    fn discard(&mut self, way: Option<&mut Way>, picked: &Picked) -> Result<Vec<Fate>> {
        if let Some(Way { route, .. }) = way {
            let changes = self.restore(route, picked)?;
            self.journals.annotate(route, &changes, DISCARD)?;
        }
        Ok(vec![Fate::Discarded; picked.entries.num_rows()])
    }

    fn replay(&mut self, way: &mut Way, picked: &Picked, repairs: bool) -> Result<Vec<Fate>> {
        let (plan, repair) = match &way.stages {
            Ok(stages) => stages,
            Err(error) => return Ok(vec![Fate::Stuck(error.message.clone()); picked.entries.num_rows()]),
        };
        let mut changes = self.restore(&way.route, picked)?;
        repair.apply(&mut changes, quarantine::texts(&picked.entries, "record")?)?;
        let mut fates = vec![Fate::Replayed; changes.len()];
        for Flaw { row, reason, .. } in changes.flaws.iter().rev() {
            fates[*row] = Fate::Stuck(reason.clone());
        }
        if plan.is_change_log() {
            files::as_changes(&mut changes);
        }
        let (index, mut work) = (self.outputs.shape_for(plan)?, plan.begin(changes)?);
        plan.mapping.cross(plan, &mut work)?;
        destination::finish_stages(plan, &mut work, &mut self.outputs.clock)?;
        self.outputs.note_findings(&mut work);
        for (&change, rejection) in &work.rejected {
            if let Fate::Replayed = fates[change as usize] {
                fates[change as usize] = Fate::Rejected(rejection.clone());
            }
        }
        if plan.shape.mutable {
            self.guard_newer_states(plan, index, &work, picked, &mut way.brought, &mut fates)?;
        }
        let passed: Vec<bool> =
            fates.iter().map(|fate| matches!(fate, Fate::Replayed | Fate::Moved(_))).collect();
        for change in (0..).zip(&passed).filter(|(_, passed)| !**passed).map(|(change, _)| change) {
            work.reject(change, Step::Write, None, String::new());
        }
        work.retain(|_, _| true)?;
        destination::write(plan, &work, &mut self.outputs.destinations[index].table)?;
        // The journal lacks the value of a row that could not be decoded.
        let stages = quarantine::texts(&picked.entries, "stage")?;
        let is_news =
            |(passed, stage): (bool, Option<&str>)| Some(passed && (repairs || stage == Some("decode")));
        let news = only(&work.changes, passed.into_iter().zip(stages).map(is_news).collect())?;
        self.journals.annotate(&way.route, &news, REPAIR)?;
        Ok(fates)
    }

    /// An entry that is followed by its key is known to be that key's latest version. Any other
    /// must find its key unused.
    fn guard_newer_states(
        &mut self,
        plan: &Plan,
        index: usize,
        work: &Work,
        picked: &Picked,
        brought: &mut KeyMap<i64>,
        fates: &mut [Fate],
    ) -> Result<()> {
        let keys: Vec<(usize, Option<Key>)> = match plan.key {
            RecordKey::Output(_) => work
                .origins
                .iter()
                .map(|&change| change as usize)
                .zip(destination::row_keys(plan, work)?)
                .collect(),
            _ => work.keys.iter().copied().enumerate().collect(),
        };
        let (followed, namespace) = (picked.keys()?, quarantine::namespace(plan));
        let is_strange = |&(change, key): &(usize, Key)| {
            matches!(fates[change], Fate::Replayed) && followed[change] != Some(key.within(namespace))
        };
        let mut strange: Vec<(usize, Key)> =
            keys.into_iter().filter_map(|(change, key)| Some((change, key?))).filter(is_strange).collect();
        if strange.is_empty() {
            return Ok(());
        }
        let keys: Vec<Key> = strange.iter().map(|(_, key)| *key).collect();
        let held = self.outputs.quarantine.held(plan, &keys)?;
        let table = &mut self.outputs.destinations[index].table;
        let columns: Arc<Schema> = table.key_schema()?;
        let stored: KeyMap<()> =
            table.current(keys, &columns)?.keys.into_iter().map(|key| (key, ())).collect();
        let ids = picked.entries.column(0).as_primitive::<Int64Type>().values();
        strange.sort_by_key(|(change, _)| std::cmp::Reverse(ids[*change]));
        for (change, key) in strange {
            if brought.get(&key).map_or(stored.contains_key(&key), |&other| other > ids[change]) {
                fates[change] = Fate::Superseded;
            } else if held.contains_key(&key) {
                fates[change] =
                    Fate::Stuck("another entry is held for that key; replay or discard it first".into());
            } else {
                brought.insert(key, ids[change]);
                if let Fate::Replayed = fates[change] {
                    let text = entry::key_texts(plan, work, &vec![change as u32].into())?;
                    fates[change] = Fate::Moved(text.iter().flatten().next().map(str::to_owned));
                }
            }
        }
        Ok(())
    }
}

fn only(changes: &Changes, wanted: BooleanArray) -> Result<Changes> {
    let all = (0..changes.len() as u32).collect();
    let positions = filter(&changes.metadata(Metadata::Position, &all)?, &wanted)?.as_string().clone();
    let rows = || wanted.values().set_indices();
    Ok(Changes::new(
        changes.table.clone(),
        filter_record_batch(&changes.rows, &wanted)?,
        rows().map(|row| changes.ops[row]).collect(),
        Positions::Text(positions),
        rows().map(|row| changes.times[row]).collect(),
    ))
}
