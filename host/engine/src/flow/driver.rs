//! The thread that applies a flow's batches in order, and commits them in syncs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use parking_lot::Mutex;
use weir_core::{Error, Result, fault, names};
use weir_lake::{StateStore, SyncNumber, Table};
use weir_stages::Work;

use super::checkpoint::{Checkpoint, Checkpoints, Standing, TableRecord};
use super::feed::{Feed, Item};
use super::plan::Plan;
use super::quarantine::Quarantine;
use super::status::{Counts, Report, record_failures};
use super::{Flow, collision, destination};
use crate::Project;
use crate::owner::Owner;
use crate::tables::TableName;

/// Rows in memory, over all tables of a flow.
const BUFFER_BYTES: usize = 128 << 20;

const QUARANTINE_NOTICE_EVERY: Duration = Duration::from_secs(60);

/// What the runner gives a flow.
pub struct Context {
    pub project: Project,
    pub owner: Arc<Owner>,
    /// The tables that this process writes, each with its flow's name.
    pub claims: Arc<Mutex<Vec<(TableName, String)>>>,
    pub report: Arc<Mutex<Report>>,
    pub stop: Arc<AtomicBool>,
    pub once: bool,
}

struct Driver<'a> {
    context: &'a Context,
    flow: Arc<Flow>,
    checkpoints: Checkpoints,
    /// The last one, with what has happened since.
    checkpoint: Checkpoint,
    state: StateStore,
    /// One for each of the checkpoint's tables, with the plan that it was last shaped for.
    tables: Vec<(Table, Option<Arc<Plan>>)>,
    quarantine: Quarantine,
    counts: Counts,
    /// For each rule that warned, the number of rows and the first one's position.
    warnings: BTreeMap<String, (usize, String)>,
    /// Whether there is anything to commit.
    dirty: bool,
    last_sync: Instant,
    last_quarantine_notice: Option<Instant>,
    acknowledge: Sender<serde_json::Value>,
}

/// Recovers the flow and runs it until it is stopped, fails or, if so asked, has caught up.
pub fn run(context: &Context, flow: Flow) -> Result<()> {
    let (acknowledge, acknowledged) = unbounded();
    let mut driver = Driver::recover(context, Arc::new(flow), acknowledge)?;
    // Sources keep each job to a few megabytes, so this bounds the queue in bytes.
    let (sender, items) = bounded(4 * rayon::current_num_threads().min(16) + 4);
    let feed = Feed {
        flow: driver.flow.clone(),
        items: sender,
        acknowledged,
        report: context.report.clone(),
        paused: context.report.lock().failed_tables.iter().filter_map(|error| error.table.clone()).collect(),
        stop: context.stop.clone(),
        once: context.once,
    };
    let (position, state) = (driver.checkpoint.position.clone(), driver.state.clone());
    let known = driver.checkpoint.tables.iter().map(|record| record.shape.clone()).collect();
    std::thread::scope(|scope| {
        let feeding = scope.spawn(move || feed.run(position, state, known));
        let outcome = driver.drive(items);
        drop(driver);
        feeding.join().map_err(|_| Error::bug("reading the source panicked")).and(outcome)
    })
}

impl<'a> Driver<'a> {
    fn recover(
        context: &'a Context,
        flow: Arc<Flow>,
        acknowledge: Sender<serde_json::Value>,
    ) -> Result<Self> {
        let project = &context.project;
        context.owner.check()?;
        let checkpoints = Checkpoints::new(project, &flow.id)?;
        let mut checkpoint = checkpoints.load()?;
        let reopen = |name: &TableName, standing: &mut Standing| {
            let mut table = open_table(context, &flow, name)?;
            let published = table.published(&flow.id);
            let unpublished = standing.pending.as_ref().filter(|_| published < checkpoint.sync);
            if published < standing.published
                || unpublished.is_some_and(|prepared| !table.has_files_of(prepared))
            {
                let message = format!(
                    "the table {name} lacks rows that this flow wrote: it was deleted, replaced or rolled back"
                );
                return Err(Error::new("table-lost", message)
                    .fix(format!("put it back, or {}", super::rebuild_advice(&flow.name))));
            }
            publish(&mut table, standing, &flow.id, checkpoint.sync).map(|()| table)
        };
        let tables = checkpoint
            .tables
            .iter_mut()
            .map(|it| Ok((reopen(&it.shape.destination, &mut it.standing)?, None)));
        let tables = tables.collect::<Result<_>>()?;
        let quarantine = reopen(&TableName::quarantine(&flow.name), &mut checkpoint.quarantine)?;
        let last_id = (checkpoint.sync > SyncNumber(0)).then_some(checkpoint.last_quarantine_id);
        let quarantine = Quarantine::new(quarantine, last_id, &flow)?;
        let (store, cache) =
            (project.flow_store(&flow.id)?.child("state")?, project.flow_cache(&flow.id).join("state"));
        let state = StateStore::open(store, cache, flow.hasher, &checkpoint.state)?;
        let (counts, warnings, last_sync) = (Counts::default(), BTreeMap::new(), Instant::now());
        Ok(Self {
            context,
            flow,
            checkpoints,
            checkpoint,
            state,
            tables,
            quarantine,
            counts,
            warnings,
            dirty: false,
            last_sync,
            last_quarantine_notice: None,
            acknowledge,
        })
    }

    fn drive(&mut self, items: Receiver<Item>) -> Result<()> {
        let (mut at_boundary, mut interval) = (true, self.flow.settings.interval);
        let mut last_upkeep = Instant::now();
        loop {
            let due = self.last_sync + interval;
            if at_boundary && self.dirty && Instant::now() >= due {
                self.sync()?;
            }
            let deadline =
                if at_boundary && self.dirty { due } else { Instant::now() + Duration::from_secs(1) };
            match items.recv_deadline(deadline) {
                Ok(Item::Table(plan)) => {
                    self.table_for(&plan).map_err(|error| plan.blame(error))?;
                    self.dirty = true;
                }
                Ok(Item::Batch(job)) => {
                    (at_boundary, self.dirty) = (false, true);
                    let batches = job.recv().map_err(|_| Error::bug("decoding a batch panicked"))??;
                    batches.into_iter().try_for_each(|(plan, work)| {
                        self.apply(&plan, work).map_err(|error| plan.blame(error))
                    })?;
                }
                Ok(Item::Boundary { boundary, behind }) => {
                    self.state.namespace("source").put(&boundary.state)?;
                    self.dirty |= !boundary.state.is_empty()
                        || self.checkpoint.position.as_ref() != Some(&boundary.position);
                    (at_boundary, self.checkpoint.position) = (true, Some(boundary.position));
                    let settings = &self.flow.settings;
                    interval = if behind { settings.backlog_interval } else { settings.interval };
                }
                Ok(Item::CaughtUp) => {
                    if self.dirty {
                        self.sync()?
                    } else {
                        self.upkeep()?
                    }
                    self.recovered()?;
                }
                Ok(Item::End(outcome)) => {
                    let synced = if at_boundary && self.dirty { self.sync() } else { Ok(()) };
                    return outcome.and(synced);
                }
                Err(RecvTimeoutError::Timeout)
                    if !self.dirty && last_upkeep.elapsed() > self.flow.settings.retention / 4 =>
                {
                    last_upkeep = Instant::now();
                    self.upkeep()?;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::bug("the source's thread is gone")),
            }
        }
    }

    /// The number of the plan's table, opened and with room for its columns.
    fn table_for(&mut self, plan: &Arc<Plan>) -> Result<usize> {
        let known =
            self.checkpoint.tables.iter().position(|record| record.shape.source_table == plan.source.name);
        let index = known.unwrap_or(self.tables.len());
        if known.is_none() {
            let mut table = open_table(self.context, &self.flow, &plan.shape.destination)?;
            plan.check_fit(table.snapshot(), true)?;
            table.reset();
            self.tables.push((table, None));
            self.checkpoint
                .tables
                .push(TableRecord { shape: plan.shape.clone(), standing: Standing::default() });
        }
        let (table, shaped_for) = &mut self.tables[index];
        if !shaped_for.as_ref().is_some_and(|last| Arc::ptr_eq(last, plan)) {
            table.evolve(&plan.stored, plan.shape.layout.clone()).map_err(|error| plan.explain(error))?;
            self.quarantine.prepare_for(plan)?;
            self.checkpoint.tables[index].shape.remember_origins(&plan.shape);
            *shaped_for = Some(plan.clone());
        }
        Ok(index)
    }

    fn apply(&mut self, plan: &Arc<Plan>, mut work: Work) -> Result<()> {
        let index = self.table_for(plan)?;
        self.counts += destination::apply(
            plan,
            &mut work,
            &mut self.tables[index].0,
            &mut self.quarantine,
            &mut self.checkpoint.clock,
        )?;
        for warning in work.warnings {
            let first = || (0, work.changes.positions.text(warning.first_change as usize));
            self.warnings.entry(warning.rule).or_insert_with(first).0 += warning.rows;
        }
        self.context.report.lock().uncommitted = self.counts.read;
        if self.tables.iter().map(|(table, _)| table.bytes_in_memory()).sum::<usize>() > BUFFER_BYTES {
            self.tables
                .iter_mut()
                .max_by_key(|(table, _)| table.bytes_in_memory())
                .map_or(Ok(()), |(table, _)| table.flush())?;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        let (checkpoint, flow, owner) = (&mut self.checkpoint, &self.flow, &self.context.owner);
        self.last_sync = Instant::now();
        let mut tables: Vec<(&mut Table, &mut Standing)> = self
            .tables
            .iter_mut()
            .zip(&mut checkpoint.tables)
            .map(|((table, _), record)| (table, &mut record.standing))
            .collect();
        tables.push((&mut self.quarantine.table, &mut checkpoint.quarantine));
        tables.iter_mut().try_for_each(|(table, _)| table.flush())?;
        for (table, standing) in tables {
            standing.pending = table.prepare()?;
        }
        fault::point("files-written")?;
        checkpoint.state = self.state.prepare(checkpoint.clock)?;
        fault::point("state-written")?;

        checkpoint.sync.0 += 1;
        checkpoint.counts += self.counts;
        checkpoint.last_quarantine_id = self.quarantine.last_id;
        (checkpoint.definition_version, checkpoint.plugins) = (flow.version, flow.plugin_hashes());
        owner.check()?;
        if !self.checkpoints.commit(checkpoint)? {
            owner.check()?;
            return Err(Error::retry(
                "conflict",
                "the process that ran before this one committed one more sync",
            ));
        }
        let counts = std::mem::take(&mut self.counts);
        self.context.report.lock().committed += counts;
        self.context.report.lock().uncommitted = 0;
        owner.check()?;
        fault::point("committed")?;

        for ((table, _), record) in self.tables.iter_mut().zip(&mut checkpoint.tables) {
            publish(table, &mut record.standing, &flow.id, checkpoint.sync)?;
            fault::point("table-published")?;
        }
        publish(&mut self.quarantine.table, &mut checkpoint.quarantine, &flow.id, checkpoint.sync)?;
        fault::point("quarantine-published")?;
        if let Some(position) = &checkpoint.position {
            let _ = self.acknowledge.send(position.clone());
        }
        fault::point("acknowledged")?;

        self.dirty = false;
        owner.check()?;
        self.checkpoints.remove_before(checkpoint.sync)?;
        self.state.remove_unneeded(&checkpoint.state)?;
        fault::point("cleaned-up")?;
        self.tell_of_bad_rows(counts);
        self.upkeep()
    }

    fn tell_of_bad_rows(&mut self, counts: Counts) {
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

    fn upkeep(&mut self) -> Result<()> {
        let mut tables = self.tables.iter_mut().map(|(table, _)| table).chain([&mut self.quarantine.table]);
        tables
            .try_for_each(|table| table.upkeep(self.flow.settings.retention, &|| self.context.owner.check()))
    }

    fn recovered(&self) -> Result<()> {
        let mut report = self.context.report.lock();
        if report.error.take().is_some() {
            tracing::info!("flow `{}` has recovered", self.flow.name.value);
        }
        record_failures(&self.context.project, &self.flow.id, &report)
    }
}

fn open_table(context: &Context, flow: &Flow, name: &TableName) -> Result<Table> {
    let mut claims = context.claims.lock();
    match claims.iter().find(|(table, _)| table == name) {
        Some((_, other)) if *other != flow.name.value => {
            return Err(collision(name, &format!("the flow `{other}`")));
        }
        Some(_) => {}
        None => claims.push((name.clone(), flow.name.value.clone())),
    }
    drop(claims);
    let cache = context
        .project
        .flow_cache(&flow.id)
        .join(names::to_folder(&name.database))
        .join(names::to_folder(&name.table));
    Table::open(name.store(&context.project.lake)?, cache, flow.hasher)
}

fn publish(table: &mut Table, standing: &mut Standing, flow_id: &str, sync: SyncNumber) -> Result<()> {
    if let Some(prepared) = standing.pending.take() {
        table.publish(&prepared, flow_id, sync)?;
        standing.published = sync;
    }
    Ok(())
}
