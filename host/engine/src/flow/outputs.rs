//! The tables that a flow's stages write: its destinations and its quarantine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::SourceTable;
use weir_core::{Error, Op, Result, fault, names, types};
use weir_lake::files::Format;
use weir_lake::{Blueprint, Pace, Snapshot, StateStore, SyncNumber, Table};
use weir_stages::{Spent, Step, Work};

use super::checkpoint::{Checkpoint, LastSeen, Standing, TableRecord};
use super::crew::task::Written;
use super::plan::Plan;
use super::quarantine::Quarantine;
use super::shape::Shape;
use super::status::Counts;
use super::{Context, Flow, archive, claim, claims, destination, seed, unchanged};
use crate::monitor::meter::TableCounts;
use crate::tables::TableName;

const QUARANTINE_NOTICE_EVERY: Duration = Duration::from_secs(60);

pub struct Destination {
    pub record: TableRecord,
    pub table: Table,
    shaped_for: Option<Arc<Plan>>,
}

pub struct Outputs<'a> {
    context: &'a Context,
    flow: Arc<Flow>,
    pub destinations: Vec<Destination>,
    pub quarantine: Quarantine,
    pub quarantine_standing: Standing,
    /// The time by which deduplication forgets.
    pub clock: i64,
    /// Since the last sync.
    pub counts: Counts,
    pub by_table: TableCounts,
    /// For each stage, the changes that broke it or failed in it since then.
    pub rules: BTreeMap<String, u64>,
    /// For each rule that warned, the number of rows and the first one's position.
    warnings: BTreeMap<String, (usize, String)>,
    last_quarantine_notice: Option<Instant>,
    /// It tells no one of bad rows.
    pub is_quiet: bool,
}

pub fn open_table(context: &Context, flow: &Flow, name: &TableName, format: Format) -> Result<Table> {
    claim(context, name, &format!("flow `{}`", flow.name.value))?;
    let cache = context
        .project
        .flow_cache(&flow.id)
        .join(names::to_folder(&name.database))
        .join(names::to_folder(&name.table));
    let mut table = Table::open(name.store_as(&context.project.lake, format)?, cache, flow.hasher)?;
    table.wait_for(context.project.readers());
    Ok(table)
}

fn lost(name: &TableName, flow: &Flow, path: Option<&[String; 3]>) -> Error {
    let message =
        format!("the table {name} lacks rows that this flow wrote: it was deleted, replaced or rolled back");
    Error::new("table-lost", message)
        .fix(format!("put it back, or {}", super::reload_advice(&flow.name, path)))
}

impl<'a> Outputs<'a> {
    /// Publishes what the checkpoint's sync left.
    pub fn recover(
        context: &'a Context,
        flow: Arc<Flow>,
        checkpoint: &Checkpoint,
        state: &StateStore,
    ) -> Result<Self> {
        let sync = checkpoint.sync;
        let reopen = |name: &TableName, format, standing: &mut Standing| {
            let (mut table, sync) =
                (open_table(context, &flow, name, format)?, standing.stranded.take().unwrap_or(sync));
            standing.stranded = (!standing.reopen(&mut table, &flow.id, sync)?).then_some(sync);
            Ok::<_, Error>(table)
        };
        let destination = |mut record: TableRecord| {
            let mut table =
                reopen(&record.shape.destination, record.shape.layout.format, &mut record.standing)?;
            // A sync may come before the table's first change. One that lacks these columns is lost, or is being replaced.
            let _ = table.evolve(&table.schema().clone(), record.shape.layout.clone());
            let policy = flow.dedup_policy().filter(|_| checkpoint.definition_version == flow.version);
            record.deduplicated_by.get_or_insert_with(|| policy.unwrap_or_default().into());
            Ok(Destination { record, table, shaped_for: None })
        };
        let destinations = checkpoint.tables.iter().cloned().map(destination).collect::<Result<_>>()?;
        let (name, mut quarantine_standing) =
            (TableName::quarantine(&flow.name), checkpoint.quarantine.clone());
        let quarantine = reopen(&name, Format::Delta, &mut quarantine_standing)?;
        if quarantine_standing.stranded.is_some() {
            return Err(lost(&name, &flow, None));
        }
        Ok(Self {
            quarantine: Quarantine::new(quarantine, checkpoint, &flow, state)?,
            context,
            flow,
            destinations,
            quarantine_standing,
            clock: checkpoint.clock,
            counts: Counts::default(),
            by_table: BTreeMap::new(),
            rules: BTreeMap::new(),
            warnings: BTreeMap::new(),
            last_quarantine_notice: None,
            is_quiet: false,
        })
    }

    pub fn records(&self) -> impl Iterator<Item = &TableRecord> {
        self.destinations.iter().map(|it| &it.record)
    }

    /// The place of the plan's destination, opened and with room for its columns.
    pub fn shape_for(&mut self, plan: &Arc<Plan>) -> Result<usize> {
        let known = self.records().position(|record| record.shape.is_for(&plan.shape));
        let index = known.unwrap_or(self.destinations.len());
        if known.is_none() {
            let (name, format, lake) =
                (&plan.shape.destination, plan.shape.layout.format, &self.context.project.lake);
            claims::claim_found(self.context, &self.flow, name)?;
            let mut table = open_table(self.context, &self.flow, name, format)?;
            plan.check_fit(&Snapshot::load(name.store(lake)?)?, None)?;
            name.make_way_for(lake, format)?;
            table.reset();
            let record = TableRecord {
                shape: plan.shape.clone(),
                standing: Standing::default(),
                source: None,
                deduplicated_by: None,
                has_former_rows: false,
            };
            self.destinations.push(Destination { record, table, shaped_for: None });
        }
        let Destination { record, table, shaped_for } = &mut self.destinations[index];
        if !shaped_for.as_ref().is_some_and(|last| Arc::ptr_eq(last, plan)) {
            if record.standing.stranded.is_some() {
                if plan.shape.stay <= record.shape.stay {
                    return Err(lost(&record.shape.destination, &self.flow, plan.source.path.as_ref()));
                }
                record.standing = Standing::default();
            }
            if std::mem::take(&mut record.shape.vacant) {
                (record.shape.source_table, record.shape.stay) = (plan.source.name.clone(), plan.shape.stay);
                // A database's first copy may have to start over, without taking the earlier rows with it.
                if plan.source.path.is_some() && table.branch().is_none() {
                    table.start_branch(true)?;
                }
            }
            if record.shape.gives_way_to(&plan.source) {
                archive::before_reload(self.context, &self.flow, record)?;
                table.start_branch(false)?;
                record.shape = plan.shape.clone();
            }
            table.evolve(&plan.stored, plan.shape.layout.clone()).map_err(|error| plan.explain(error))?;
            self.quarantine.prepare(plan.follows_keys())?;
            record.shape.remember_origins(&plan.shape);
            record.shape.stay = record.shape.stay.max(plan.shape.stay);
            let key_types = |source: &SourceTable| {
                let type_of = |name: &String| {
                    Some(source.schema.field(types::find(&source.schema, name)?).data_type().clone())
                };
                plan.shape.key.iter().map(type_of).collect::<Vec<_>>()
            };
            if plan.follows_keys()
                && record.source_table()?.is_none_or(|old| key_types(&old) != key_types(&plan.source))
            {
                self.quarantine.follow_anew(plan)?;
            }
            record.source = Some(LastSeen::of(&plan.source)?);
            let policy = Some(self.flow.dedup_policy().unwrap_or_default().to_owned());
            if std::mem::replace(&mut record.deduplicated_by, policy) != record.deduplicated_by {
                seed::deduplication(plan, &record.shape, table)?;
            }
            *shaped_for = Some(plan.clone());
        }
        Ok(index)
    }

    /// Fills in the values that the source left out, and starts the stages that waited for them.
    pub fn complete(&mut self, plan: &Arc<Plan>, work: &mut Work) -> Result<()> {
        let index = self.shape_for(plan)?;
        let stored = unchanged::Stored {
            plan,
            table: &mut self.destinations[index].table,
            quarantine: &mut self.quarantine,
        };
        unchanged::fill(work, plan.shape.mutable, Some(stored))?;
        plan.admit(work)
    }

    pub fn apply(&mut self, plan: &Arc<Plan>, mut work: Work) -> Result<()> {
        let index = self.shape_for(plan)?;
        let Destination { record, table, .. } = &mut self.destinations[index];
        if work.changes.marker() == Some(Op::Reload) {
            archive::before_reload(self.context, &self.flow, record)?;
            record.standing.reloaded |= plan.is_change_log();
        }
        if record.standing.reloaded {
            super::files::as_changes(&mut work.changes);
        }
        let counts = destination::apply(plan, &mut work, table, &mut self.quarantine, &mut self.clock)?;
        self.note_findings(&mut work);
        self.count(plan, counts);
        Ok(())
    }

    /// What executors need to write the plan's rows.
    pub fn blueprint(&mut self, plan: &Arc<Plan>) -> Result<Blueprint> {
        let index = self.shape_for(plan)?;
        self.destinations[index].table.blueprint()
    }

    /// As [`Self::apply`], for changes that an executor has written.
    pub fn receive(
        &mut self,
        plan: &Arc<Plan>,
        Written { counts, table, remains, .. }: Written,
    ) -> Result<()> {
        let index = self.shape_for(plan)?;
        for mut work in remains {
            destination::judge(plan, &work, &mut self.quarantine)?;
            self.note_findings(&mut work);
        }
        table.into_iter().try_for_each(|parcel| self.destinations[index].table.receive(parcel))?;
        self.count(plan, counts);
        Ok(())
    }

    fn count(&mut self, plan: &Plan, counts: Counts) {
        let nothing = || (plan.shape.destination.clone(), Counts::default());
        self.by_table.entry(plan.source.name.clone()).or_insert_with(nothing).1 += counts;
        self.counts += counts;
        self.context.report.lock().uncommitted = self.counts.read;
    }

    /// Counts what the stages found wrong, and the time that they took.
    pub fn note_findings(&mut self, work: &mut Work) {
        for Spent { step, stage, rows, time } in work.spent.drain(..) {
            self.context.meter.lock().spend(step.into(), stage, rows, time);
        }
        let failures = work.rejected.values().filter(|rejection| rejection.step != Step::Validation);
        let failures =
            failures.map(|it| (it.rules.first().map_or(it.step.name(), String::as_str).to_owned(), 1));
        for (rule, changes) in work.breaches.drain(..).chain(failures) {
            *self.rules.entry(rule).or_default() += changes as u64;
        }
        for warning in work.warnings.drain(..) {
            self.warnings.entry(warning.rule).or_insert((0, warning.first)).0 += warning.rows;
        }
    }

    /// Those that lack what the flow has written are left alone.
    fn sound(destinations: &mut [Destination]) -> impl Iterator<Item = &mut Destination> {
        destinations.iter_mut().filter(|it| it.record.standing.stranded.is_none())
    }

    pub fn tables(&mut self) -> impl Iterator<Item = &mut Table> {
        Self::sound(&mut self.destinations).map(|it| &mut it.table).chain([&mut self.quarantine.table])
    }

    /// The tables that are being reloaded.
    pub fn branched(&self) -> impl Iterator<Item = &Shape> {
        self.destinations.iter().filter(|it| it.table.branch().is_some()).map(|it| &it.record.shape)
    }

    /// Makes what was written durable, and enters it in the checkpoint. The reloads of the
    /// `complete` tables take effect with it.
    pub fn prepare(&mut self, checkpoint: &mut Checkpoint, complete: &[Arc<str>]) -> Result<()> {
        let plugins = &self.flow.plugins;
        let remark = (!plugins.is_empty()).then(|| serde_json::json!({ "plugins": plugins }).to_string());
        for Destination { record, table, .. } in Self::sound(&mut self.destinations) {
            record.standing.pending = table.prepare()?.map(|prepared| prepared.saying(remark.clone()));
            record.standing.branch = table.branch().map(str::to_owned);
            record.standing.switches = complete.contains(&record.shape.source_table);
        }
        self.quarantine_standing.pending = self.quarantine.table.prepare()?;
        self.quarantine_standing.branch = self.quarantine.table.branch().map(str::to_owned);
        self.quarantine_standing.switches =
            self.quarantine_standing.branch.is_some() && !checkpoint.holds_branches();
        checkpoint.tables = self.records().cloned().collect();
        checkpoint.quarantine = self.quarantine_standing.clone();
        (checkpoint.last_quarantine_id, checkpoint.clock) = (self.quarantine.last_id, self.clock);
        checkpoint.given_up = self.quarantine.given_up;
        checkpoint.counts += self.counts;
        Ok(())
    }

    pub fn publish(&mut self, sync: SyncNumber) -> Result<()> {
        for Destination { record, table, .. } in Self::sound(&mut self.destinations) {
            record.standing.publish(table, &self.flow.id, sync)?;
            fault::point("table-published")?;
        }
        self.quarantine_standing.publish(&mut self.quarantine.table, &self.flow.id, sync)?;
        fault::point("quarantine-published")
    }

    pub fn tell_of_bad_rows(&mut self, counts: Counts) {
        if self.is_quiet {
            return;
        }
        let name = &self.flow.name.value;
        for (rule, (rows, first)) in std::mem::take(&mut self.warnings) {
            tracing::warn!(
                "flow `{name}`: {rows} row(s) broke the validation `{rule}` and were kept, the first at {first}"
            );
        }
        let due = self.last_quarantine_notice.is_none_or(|last| last.elapsed() >= QUARANTINE_NOTICE_EVERY);
        if counts.quarantined > 0 && due {
            self.last_quarantine_notice = Some(Instant::now());
            let query = format!("SELECT position, reason FROM {}", TableName::quarantine(name));
            tracing::info!("flow `{name}` has put rows in its quarantine; see them with: {query}");
        }
    }

    pub fn upkeep(&mut self, pace: Pace) -> Result<()> {
        let (retention, owner) = (self.flow.settings.retention, &self.context.owner);
        if let Some(age) = self.flow.settings.quarantine_retention {
            owner.check().and_then(|()| self.quarantine.remove_settled(age))?;
        }
        self.tables().try_for_each(|table| table.upkeep(retention, pace, &|| owner.check()))
    }
}
