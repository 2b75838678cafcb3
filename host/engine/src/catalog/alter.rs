//! `ALTER FLOW … SET`.

use std::sync::atomic::AtomicBool;

use weir_core::source::SourceTable;
use weir_core::{Error, Located, Options, Result, names};
use weir_sql::{Alteration, Body, Clause, Definition, FlowDefinition, Kind};

use super::order::Task;
use super::{Catalog, Entry, read_definition, secrets};
use crate::Project;
use crate::check::Strictness;
use crate::flow::settings::{DedupPolicy, Settings};
use crate::flow::{self, Checkpoints, Flow};

const TOPIC: &str = "kafka.topic.name";
const TABLE: &str = "source.table";
/// A flow has one of these at most.
const SELECTIONS: [&str; 4] = [TABLE, "source.tables", "source.tablePattern", weir_dms::mappings::OPTION];

/// A flow in a catalog that is being changed.
struct Draft<'a> {
    project: &'a Project,
    before: &'a Catalog,
    old: &'a Entry,
    /// As the statement spells it, and where.
    name: &'a Located,
    catalog: Catalog,
    flow: FlowDefinition,
    task: Option<Task>,
}

impl Project {
    /// The catalog as the statement would leave it, and its answer; or none, if an order's outcome is that.
    pub(crate) fn draft_flow(
        &self,
        before: &Catalog,
        name: &Located,
        alteration: &Alteration,
    ) -> Result<(Catalog, Option<String>)> {
        let old = before.require(Kind::Flow, name)?;
        let flow = flow::flow_of(old)?.clone();
        let mut draft = Draft { project: self, before, old, name, catalog: before.clone(), flow, task: None };
        let sets_stages =
            matches!(alteration, Alteration::Clause(Clause::Transformations | Clause::Validations, _));
        let answer = draft.apply(alteration).map_err(|error| match error.fix.clone() {
            Some(fix) if sets_stages && ["needs-rebuild", "type-change"].contains(&error.code) => {
                error.fix(format!("add WITH 'backfill' = 'true', or {fix}"))
            }
            _ => error,
        })?;
        let has_order = draft.entry()?.last_order() > old.last_order();
        Ok((draft.catalog, (!has_order).then_some(answer)))
    }

    pub(crate) fn alter(
        &self,
        name: &Located,
        alteration: &Alteration,
        cancelled: &AtomicBool,
    ) -> Result<String> {
        loop {
            let (mut catalog, answer) = self.draft_flow(&Catalog::load(&self.lake)?, name, alteration)?;
            if !catalog.commit()? {
                continue;
            }
            let entry = catalog.require(Kind::Flow, name)?;
            let answer =
                answer.map_or_else(|| self.await_order(&entry.id, entry.last_order(), cancelled), Ok)?;
            self.await_flows([entry]);
            return Ok(answer);
        }
    }
}

fn is_own(key: &str) -> bool {
    key.starts_with("flow.")
}

fn value<'a>(options: &'a Options, key: &str) -> Option<&'a str> {
    options.find(key).map(|setting| setting.value.as_str())
}

impl Draft<'_> {
    /// Gives the answer.
    fn apply(&mut self, alteration: &Alteration) -> Result<String> {
        let (name, mut more) = (&self.old.definition.name.value, String::new());
        match alteration {
            Alteration::Pause | Alteration::Resume => {
                let paused = matches!(alteration, Alteration::Pause);
                self.entry()?.paused = paused;
                return Ok(format!("{} flow {name}", if paused { "paused" } else { "resumed" }));
            }
            Alteration::CleanAndRestart => {
                match &self.old.notes.awaits_restart {
                    Some(text) => self.take_awaited(text)?,
                    None => drop(Flow::resolve(self.project, self.before, self.old)?),
                }
                self.entry()?.paused = false;
                return self.order(Task::Clean(chrono::Utc::now().timestamp())).map(|()| more);
            }
            Alteration::Source(source, options) => self.set_source(source, options)?,
            Alteration::AdvancedConfigs(options) => more = self.set_advanced(options)?,
            Alteration::Clause(clause, values) => {
                if *clause == Clause::PerformanceProfile {
                    // A mutable flow may name the default where it is created, but has none to change.
                    self.set(*clause, "FASTEST_WRITE");
                    self.examine(Strictness::Lenient, false)?;
                }
                self.set_clause(*clause, values);
            }
            Alteration::Rebuild(stages) => {
                stages.iter().for_each(|(clause, names)| self.set_clause(*clause, names));
                self.catalog = self.proposed();
                self.project.order_rebuild(&mut self.catalog, self.old)?;
            }
        }
        self.examine(if self.task.is_some() { Strictness::Strict } else { Strictness::Lenient }, true)?;
        Ok(format!("altered flow {name}{more}"))
    }

    /// Puts in force the definition that has waited for this restart.
    fn take_awaited(&mut self, text: &str) -> Result<()> {
        let Body::Flow(new) = read_definition(text)?.body else { return Err(Error::bug("not a flow")) };
        if self.before.reads_otherwise(&self.flow, &new) {
            let old_source = &flow::source_of(self.before, self.old)?.declaration.name;
            let source = self.before.require(Kind::Source, old_source)?.definition.to_string();
            self.order(Task::Switch {
                source,
                flow: self.old.definition.to_string(),
                keeps_position: false,
            })?;
        }
        self.flow = new;
        self.catalog = self.proposed();
        self.entry()?.notes.awaits_restart = None;
        Flow::resolve(self.project, &self.catalog, self.catalog.require(Kind::Flow, self.name)?).map(drop)
    }

    fn entry(&mut self) -> Result<&mut Entry> {
        self.catalog.by_id_mut(&self.old.id)
    }

    fn set_clause(&mut self, clause: Clause, values: &Located<Vec<Located>>) {
        if clause == Clause::Validations
            && !values.is_empty()
            && self.flow.value(Clause::QuarantineEnabled).is_some()
        {
            self.set(Clause::QuarantineEnabled, "true");
        }
        self.flow.set(clause, values.clone());
    }

    fn set(&mut self, clause: Clause, value: &str) {
        self.flow.set_value(clause, Located { value: value.into(), place: self.name.place.clone() });
    }

    /// The source will number its tables' stays anew.
    fn order(&mut self, task: Task) -> Result<()> {
        let (project, is_afresh) = (self.project, !matches!(task, Task::Switch { keeps_position: true, .. }));
        self.task = Some(task.clone());
        let entry = self.entry()?;
        entry.restarts.retain(|_, _| !is_afresh);
        project.add_order(entry, task).map(drop)
    }

    /// The catalog with the definition as it is so far.
    fn proposed(&self) -> Catalog {
        let name = Located { value: self.old.definition.name.value.clone(), place: self.name.place.clone() };
        let mut catalog = self.catalog.clone();
        catalog.put(Definition { name, body: Body::Flow(self.flow.clone()) });
        catalog
    }

    fn examine(&mut self, strictness: Strictness, is_final: bool) -> Result<()> {
        let mut catalog = self.proposed();
        self.project.take_plugins_for(&mut catalog, &self.old.id);
        let mut findings = self.project.examine(&catalog, std::slice::from_ref(&self.old.id), strictness);
        if is_final {
            self.catalog = catalog;
        } else {
            findings.warnings.clear();
        }
        findings.into_result()
    }

    fn settings(&self, flow: &FlowDefinition) -> Result<Settings> {
        Settings::parse(self.project, self.name, flow, flow::connector_of(self.before, self.old)?.is_database)
    }

    /// Gives what the answer is to add.
    fn set_advanced(&mut self, given: &Options) -> Result<String> {
        if let Some(other) = given.filter(|key| !is_own(key)).0.first() {
            let error = Error::new("bad-option", format!("'{}' is not a `flow.*` option", other.key.value));
            return Err(error
                .at(&other.key.place)
                .fix("change it with ALTER FLOW … SET SOURCE = '…' WITH …"));
        }
        let (old, mut given) = (self.flow.options.clone(), given.clone());
        secrets::seal(&mut given, true)?;
        let removed = old.filter(|key| is_own(key) && given.find(key).is_none());
        let deduplicated = self.settings(&self.flow).is_ok_and(|it| !matches!(it.dedup, DedupPolicy::None));
        self.flow.options = Options([old.filter(|key| !is_own(key)).0, given.0].concat());
        let deduplicates = !matches!(self.settings(&self.flow)?.dedup, DedupPolicy::None);
        let known = Checkpoints::new(self.project, &self.old.id)?.load()?.tables;
        // The default write mode depends on deduplication, and must not change with it.
        if deduplicated != deduplicates && self.flow.value(Clause::WriteMode).is_none() {
            if deduplicated {
                self.set(Clause::WriteMode, "IMMUTABLE");
            } else if known.iter().any(|record| record.shape.mutable) {
                self.set(Clause::WriteMode, "MUTABLE");
            }
        }
        for record in known.iter().filter(|_| deduplicates && !deduplicated) {
            let table = &record.shape.destination;
            if record.has_lost_key()?
                && weir_lake::Snapshot::load(table.store(&self.project.lake)?)?.has_rows()
            {
                let message = format!(
                    "{table} does not carry the record key unchanged, so deduplication could not know its rows"
                );
                return Err(
                    Error::new("key", message).fix("empty it first, with SET STATE = CLEAN_AND_RESTART")
                );
            }
        }
        let removed: Vec<&String> = removed.0.iter().map(|setting| &setting.key.value).collect();
        Ok(if removed.is_empty() {
            String::new()
        } else {
            format!("; removed {}", removed.into_iter().cloned().collect::<Vec<_>>().join(", "))
        })
    }

    fn set_source(&mut self, name: &Located, given: &Options) -> Result<()> {
        if let Some(own) = given.filter(is_own).0.first() {
            let error =
                Error::new("bad-option", format!("'{}' is not an option of the source", own.key.value));
            return Err(error.at(&own.key.place).fix("change it with ALTER FLOW … SET ADVANCED_CONFIGS"));
        }
        let (old_options, old_source) = (self.flow.options.clone(), flow::source_of(self.before, self.old)?);
        let Body::Source(source) = &self.before.require(Kind::Source, name)?.definition.body else {
            return Err(Error::bug("not a source"));
        };
        let (same_source, same_type) =
            (std::ptr::eq(source, old_source), names::same(&source.connector, &old_source.connector));
        let other_topic = value(given, TOPIC).is_some_and(|topic| Some(topic) != value(&old_options, TOPIC));
        let selects = SELECTIONS.iter().any(|key| value(given, key).is_some_and(|it| !it.is_empty()));
        let stays = |key: &str| match key {
            _ if is_own(key) => true,
            _ if !same_type || given.find(key).is_some() => false,
            "kafka.startingoffsets" => same_source && !other_topic,
            "kafka.topic.schema.name" => !other_topic,
            _ => !(selects && SELECTIONS.iter().any(|it| it.eq_ignore_ascii_case(key))),
        };
        let mut added =
            Options(given.0.iter().filter(|setting| !setting.value.is_empty()).cloned().collect());
        secrets::seal(&mut added, true)?;
        self.flow.options = Options([old_options.filter(stays).0, added.0].concat());
        self.flow.set_value(Clause::Source, name.clone());

        let other_table = matches!((value(&old_options, TABLE), value(&self.flow.options, TABLE)), (Some(old), Some(new)) if old != new);
        if same_source && !other_topic && !other_table {
            return Ok(());
        }
        let pairs = |options: &Options| {
            options
                .0
                .iter()
                .map(|it| (it.key.to_lowercase(), it.value.value.clone()))
                .collect::<std::collections::BTreeSet<_>>()
        };
        let same_place =
            same_type && pairs(&source.declaration.options) == pairs(&old_source.declaration.options);
        self.switch(same_place, other_topic || other_table, old_source.declaration.name.clone())
    }

    /// `same_place`: the two sources are reached in the same way.
    fn switch(&mut self, same_place: bool, other_selection: bool, old_source: Located) -> Result<()> {
        let (project, catalog) = (self.project, self.proposed());
        let entry = catalog.require(Kind::Flow, self.name)?;
        let (source, mut checkpoint) =
            (flow::bind(project, &catalog, entry)?, Checkpoints::new(project, &entry.id)?.load()?);
        if checkpoint.pending_rebuild(self.old).is_some() {
            return Err(
                Error::new("reloading", "the flow is being rebuilt").fix("wait for that, or CANCEL REBUILD")
            );
        }
        checkpoint.anticipate(self.old);
        let (tables, known) = (source.inspect(None)?.tables, &checkpoint.tables);
        let is_database = flow::connector_of(&catalog, entry)?.is_database;
        let is_known =
            |table: &SourceTable| known.iter().any(|record| record.shape.source_table == table.name);
        // A database's table may only be spelled in another way, and a flow that has not begun has nothing to keep.
        let same_tables =
            if is_database && !known.is_empty() { tables.iter().any(is_known) } else { !other_selection };
        let resumes = || checkpoint.position.as_ref().map_or(Ok(false), |position| source.resumes(position));
        let keeps_position = same_tables && (same_place || resumes()?);
        if keeps_position && is_database {
            return Ok(());
        }
        if let Some(record) =
            known.iter().find(|record| record.standing.branch.is_some() && record.shape.former.is_empty())
        {
            let error = Error::new("reloading", format!("{} is being reloaded", record.shape.destination));
            return Err(error.fix("wait until SHOW FLOW TABLES says that the copy is complete"));
        }
        // The table keeps its key, also if the new source names none.
        if let ([record], true) = (&known[..], tables.iter().all(|table| table.key.is_empty()))
            && !record.shape.key.is_empty()
            && self.flow.value(Clause::RecordKeyFields).is_none()
            && self.settings(&self.flow).is_ok_and(|settings| settings.single_table().is_some())
        {
            let located = |value: &String| Located { value: value.clone(), place: self.name.place.clone() };
            let key = Located {
                value: record.shape.key.iter().map(located).collect(),
                place: self.name.place.clone(),
            };
            self.flow.set(Clause::RecordKeyFields, key);
        }
        let source = self.before.require(Kind::Source, &old_source)?.definition.to_string();
        self.order(Task::Switch { source, flow: self.old.definition.to_string(), keeps_position })
    }
}
