//! The thread that applies a flow's batches in order, and commits them in syncs.

mod relay;
mod sync;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use weir_core::source::{Boundary, TableStatus};
use weir_core::split::Executors;
use weir_core::{Error, Result, ResultExt, fault, pool};
use weir_lake::{StateStore, Table};
use weir_stages::Work;

use self::relay::Relay;
use super::checkpoint::{Checkpoint, Checkpoints};
use super::crew::task::{Outcome, Written};
use super::crew::{Crew, Shift};
use super::feed::{Feed, Item};
use super::journal::Journals;
use super::outputs::Outputs;
use super::planner::{Planner, Route};
use super::schedule::Schedule;
use super::supervisor::Setbacks;
use super::{Context, Flow, orders, unchanged};
use crate::catalog::Entry;
use crate::idle;
use crate::tables::TableName;

/// How long the driver sleeps when it has nothing to do.
const IDLE: Duration = Duration::from_secs(5);
/// The same under a schedule, whose window may be one second.
const SCHEDULED_IDLE: Duration = Duration::from_millis(500);

pub struct Driver<'a> {
    pub context: &'a Context,
    /// It comes before the tables, so that none waits for a task as it is dropped.
    shift: Option<Shift>,
    relay: Relay,
    pub flow: Arc<Flow>,
    pub planner: Arc<Planner>,
    checkpoints: Checkpoints,
    /// The last one, with the position that has been reached since.
    pub checkpoint: Checkpoint,
    pub state: StateStore,
    pub outputs: Outputs<'a>,
    pub journals: Journals<'a>,
    schedule: Option<Schedule>,
    /// The tables that are not merged in this run.
    failed: Vec<Arc<str>>,
    /// As of the last boundary.
    statuses: Vec<TableStatus>,
    destinations: HashMap<Arc<str>, TableName>,
    /// Whether there is anything to commit, and whether that includes changes.
    dirty: bool,
    /// The source had a backlog at the last boundary.
    behind: bool,
    advanced: bool,
    has_caught_up: bool,
    last_sync: Instant,
    /// Until then it reads on if it can, so that slow syncs do not take all its time.
    rested_at: Instant,
    /// When the work of the next sync began.
    pub begun: Option<Instant>,
    /// The statement that the next sync carries out.
    pub note: Option<String>,
    acknowledge: Option<Sender<serde_json::Value>>,
}

/// Recovers the flow, carries out its orders, and runs it until it is stopped, fails or, if so asked,
/// has caught up. It also ends when its failed tables are due to be tried again.
pub fn run(context: &Context, flow: Flow, entry: &Entry, setbacks: &Setbacks) -> Result<()> {
    let flow = Arc::new(flow);
    orders::obey(context, &flow, entry)?;
    let mut driver = orders::recover(context, &flow, setbacks)?;
    if entry.paused {
        return Ok(());
    }
    driver.shift = Crew::hire(context, &flow)?;
    driver.rebuild_from_journal()?;
    if context.is_stopping() { Ok(()) } else { driver.follow_source(setbacks, true) }
}

pub fn open_state(context: &Context, flow: &Flow, runs: &[String]) -> Result<StateStore> {
    let project = &context.project;
    let (store, cache) =
        (project.flow_store(&flow.id)?.child("state")?, project.flow_cache(&flow.id).join("state"));
    StateStore::open(store, cache, flow.hasher, runs)
}

impl<'a> Driver<'a> {
    pub fn recover(context: &'a Context, flow: Arc<Flow>, setbacks: &Setbacks) -> Result<Self> {
        context.owner.check()?;
        let checkpoint = Checkpoints::new(&context.project, &flow.id)?.load()?;
        Self::resume(context, flow, checkpoint, setbacks)
    }

    pub fn resume(
        context: &'a Context,
        flow: Arc<Flow>,
        mut checkpoint: Checkpoint,
        setbacks: &Setbacks,
    ) -> Result<Self> {
        let checkpoints = Checkpoints::new(&context.project, &flow.id)?;
        checkpoints.make_durable()?;
        context.meter.lock().committed = checkpoint.for_meter();
        checkpoint.logic.follow(&flow.logic, &checkpoint.journals, checkpoint.last_quarantine_id);
        let journals =
            Journals::recover(context, flow.clone(), checkpoint.journals.clone(), checkpoint.sync)?;
        if fault::is_planted("stale-state") {
            checkpoint.state.clear();
        }
        let state = open_state(context, &flow, &checkpoint.state)?;
        let of_stages = state.in_epoch(checkpoint.epochs.stages);
        let outputs = Outputs::recover(context, flow.clone(), &checkpoint, &of_stages)?;
        context.owner.check()?;
        checkpoints.remove_before(checkpoint.sync)?;
        let last = checkpoint.history.last_read().filter(|_| checkpoint.counts.read > 0);
        let since = last.map(|at| (chrono::Utc::now().timestamp_micros() - at).max(0));
        let least = flow.settings.least_interval;
        let rested = since.map_or(least, |micros| Duration::from_micros(micros as u64).min(least));
        let schedule = flow.settings.schedule.clone().filter(|_| !context.once);
        let known = outputs.records().map(|record| record.shape.clone()).collect();
        let planner =
            Planner::new(flow.clone(), of_stages, known, setbacks.held_back.clone(), schedule.is_some());
        Ok(Self {
            destinations: outputs
                .records()
                .map(|it| (it.shape.source_table.clone(), it.shape.destination.clone()))
                .collect(),
            failed: [&setbacks.held_back[..], &setbacks.paused].concat(),
            planner: Arc::new(planner),
            context,
            shift: None,
            relay: Relay::default(),
            flow,
            checkpoints,
            checkpoint,
            state,
            outputs,
            journals,
            schedule,
            statuses: Vec::new(),
            dirty: false,
            advanced: false,
            has_caught_up: false,
            last_sync: Instant::now().checked_sub(rested).unwrap_or_else(Instant::now),
            rested_at: Instant::now(),
            begun: None,
            note: None,
            behind: false,
            acknowledge: None,
        })
    }

    pub fn into_checkpoint(self) -> Checkpoint {
        self.checkpoint
    }

    /// Reads the source, which is told what is durable if the flow `acknowledges`.
    pub fn follow_source(mut self, setbacks: &Setbacks, acknowledges: bool) -> Result<()> {
        let (context, (acknowledge, acknowledged)) = (self.context, unbounded());
        self.acknowledge = acknowledges.then(|| acknowledge.clone());
        let unused = (!acknowledges).then_some(acknowledge);
        context.report.lock().delay.threshold = self.flow.settings.delay_threshold;
        let (crew, threads) = (self.crew(), context.cluster.pool.threads());
        let threads = crew.as_ref().map_or(threads, |crew| crew.threads().max(threads));
        let jobs = (4 * threads.min(16) + 4).min(2 + (context.cluster.buffer_bytes() >> 21));
        let (sender, items) = bounded(jobs);
        let (flow, planner) = (self.flow.clone(), self.planner.clone());
        let feed = Feed { context, flow, planner, items: sender, acknowledged, setbacks, crew };
        let (position, from_start) = (self.checkpoint.position.clone(), self.checkpoint.from_start);
        let state = self.state.namespace(&self.checkpoint.source_namespace());
        std::thread::scope(|scope| {
            let feeding = std::thread::Builder::new()
                .stack_size(pool::STACK_BYTES)
                .spawn_scoped(scope, move || feed.run(position, state, from_start))
                .or_retry("cluster", || "cannot start a thread".into())?;
            let outcome = self.drive(items);
            drop((self, unused));
            feeding.join().map_err(|_| Error::bug("reading the source panicked")).and(outcome)
        })
    }

    fn drive(&mut self, items: Receiver<Item>) -> Result<()> {
        let (mut at_boundary, mut interval) = (false, self.flow.settings.interval);
        let (mut last_upkeep, mut in_window, mut merged_at) = (Instant::now(), false, None::<Instant>);
        let syncs_when_caught_up = self.context.once || self.checkpoint.counts.read == 0;
        let mut last_batch = Instant::now();
        loop {
            if at_boundary && let Some(schedule) = &mut self.schedule {
                let was_in_window = std::mem::replace(&mut in_window, schedule.is_open(chrono::Utc::now()));
                let rested = merged_at.is_none_or(|last| last.elapsed() >= self.flow.settings.interval);
                if in_window
                    && (rested || !was_in_window)
                    && (self.merge_all()? || !self.reloaded().is_empty())
                {
                    merged_at = Some(Instant::now());
                    self.sync(true)?;
                }
            }
            let (mut due, unscheduled) = (self.last_sync + interval, self.schedule.is_none());
            if !interval.is_zero() && (self.behind || !items.is_empty() || !self.relay.is_empty()) {
                due = due.max(self.rested_at);
            }
            if at_boundary && self.dirty && Instant::now() >= due {
                self.sync(unscheduled)?;
            }
            if let Some(begun) = self.begun {
                self.context.report.lock().delay.expect_sync(due.max(begun));
            }
            let is_compacting = self.is_compacting();
            if !self.dirty && last_batch.elapsed() >= idle::AFTER {
                idle::release_memory();
            }
            let nap = if unscheduled && !is_compacting {
                IDLE.min(self.flow.settings.upkeep_every())
            } else {
                Duration::ZERO
            };
            let wake = Instant::now() + nap.max(SCHEDULED_IDLE);
            match self.next_item(
                &items,
                at_boundary,
                if at_boundary && self.dirty { due.min(wake) } else { wake },
            )? {
                Ok(Item::Table(route)) => {
                    self.meet(&route).map_err(|error| error.of_table(route.source.name.clone()))?;
                    self.dirty = true;
                }
                Ok(Item::Batch(job)) => {
                    (at_boundary, self.dirty, self.advanced) = (false, true, true);
                    last_batch = Instant::now();
                    if self.begun.is_none() {
                        self.begun = Some(Instant::now());
                        self.context.report.lock().delay.expect_sync(due.max(Instant::now()));
                    }
                    for (route, outcome) in relay::finish(&job)? {
                        let taken = match outcome {
                            Outcome::Begun(work) => self.take(&route, *work),
                            Outcome::Written(written) => self.receive(&route, written),
                        };
                        taken.map_err(|error| error.of_table(route.source.name.clone()))?;
                    }
                }
                Ok(Item::Staged(..)) => return Err(Error::bug("staged rows without executors")),
                Ok(Item::Boundary { boundary, behind }) => {
                    let settings = &self.flow.settings;
                    let usual = if behind.is_some() { settings.backlog_interval } else { settings.interval };
                    (at_boundary, interval) = (true, if boundary.urgent { Duration::ZERO } else { usual });
                    self.behind = behind.is_some();
                    self.note_progress(behind.unwrap_or(1.0));
                    self.reach(boundary)?;
                }
                Ok(Item::CaughtUp) => {
                    (at_boundary, self.behind) = (true, false);
                    self.end_reading_again()?;
                    self.dirty |= unscheduled && self.merge_all()?;
                    if !self.dirty {
                        self.upkeep(unscheduled)?;
                    } else if syncs_when_caught_up
                        || self.last_sync.elapsed() >= self.flow.settings.least_interval
                    {
                        self.sync(unscheduled)?;
                    }
                    self.caught_up()?;
                }
                Ok(Item::End(outcome)) => {
                    let synced = if at_boundary && self.dirty { self.sync(unscheduled) } else { Ok(()) };
                    // What is still being compacted is worth keeping.
                    self.acknowledge = None;
                    let keeps = outcome.is_ok() && synced.is_ok() && !self.dirty && self.is_compacting();
                    return outcome.and(synced).and(if keeps { self.upkeep(unscheduled) } else { Ok(()) });
                }
                Err(RecvTimeoutError::Timeout)
                    if !self.dirty
                        && (is_compacting || last_upkeep.elapsed() > self.flow.settings.upkeep_every()) =>
                {
                    last_upkeep = Instant::now();
                    self.upkeep(unscheduled || in_window)?;
                }
                Ok(Item::Padding) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Error::bug("the source's thread is gone")),
            }
        }
    }

    fn is_compacting(&mut self) -> bool {
        self.outputs.tables().chain(self.journals.tables()).any(|table| table.is_compacting())
    }

    /// A table appeared or its columns changed.
    fn meet(&mut self, route: &Arc<Route>) -> Result<()> {
        let name = &route.source.name;
        self.destinations.insert(name.clone(), route.destination.clone());
        // Changes with the old columns may still come, so a later generation waits for its first.
        if !self.journals.has_route(name) {
            self.follow(route)?;
        }
        if let Some(plan) = &route.plan {
            self.merge(name)?;
            self.outputs.shape_for(plan)?;
        }
        Ok(())
    }

    fn follow(&mut self, route: &Arc<Route>) -> Result<()> {
        let source = &route.source;
        let has_history = self.outputs.records().map(|record| &record.shape).any(|shape| {
            shape.destination == route.destination
                && !shape.yields
                && (shape.vacant || shape.stay == source.stay)
        });
        self.journals.follow(route, has_history)
    }

    fn take(&mut self, route: &Arc<Route>, mut work: Work) -> Result<()> {
        self.context.report.lock().waiting_since.get_or_insert(work.changes.times[0]);
        match &route.plan {
            _ if work.changes.unchanged.is_empty() => {}
            Some(plan) => self.outputs.complete(plan, &mut work)?,
            None => unchanged::fill(&mut work, route.mutable, None)?,
        }
        self.follow(route)?;
        self.journals.append(&work.changes)?;
        route.plan.as_ref().map_or(Ok(()), |plan| self.outputs.apply(plan, work))?;
        self.relieve_memory()
    }

    fn receive(&mut self, route: &Arc<Route>, mut written: Written) -> Result<()> {
        self.context.report.lock().waiting_since.get_or_insert(written.since);
        self.follow(route)?;
        self.journals.receive(&route.source.name, &mut written)?;
        route.plan.as_ref().map_or(Ok(()), |plan| self.outputs.receive(plan, written))?;
        self.relieve_memory()
    }

    pub fn relieve_memory(&mut self) -> Result<()> {
        let tables: Vec<&mut Table> = self.outputs.tables().chain(self.journals.tables()).collect();
        let is_full = tables.iter().map(|table| table.bytes_in_memory()).sum::<usize>()
            > self.context.cluster.buffer_bytes();
        tables
            .into_iter()
            .filter(|_| is_full)
            .max_by_key(|table| table.bytes_in_memory())
            .map_or(Ok(()), Table::flush)
    }

    /// Sends the changes that wait in a table's journal through the stages.
    pub fn merge(&mut self, table: &Arc<str>) -> Result<()> {
        let flow = self.flow.clone();
        let merged = self.journals.take_unmerged(table).and_then(|generations| {
            generations.into_iter().try_for_each(|unmerged| {
                let plan = self.planner.plan(&unmerged.source)?;
                if let Some(crew) = self.crew() {
                    let mut next = *unmerged.sequences.start();
                    let (what, excerpts) =
                        ((&plan, &unmerged, &Arc::default()), unmerged.excerpts(next..=i64::MAX)?);
                    let is_whole = self.replay_afar(&crew, what, excerpts, |_, counts| {
                        Ok(counts.iter().all(|range| std::mem::replace(&mut next, range.end) == range.start))
                    })?;
                    return unmerged.check_reached(&flow, if is_whole { next } else { 0 });
                }
                unmerged.replay(&flow, |changes| {
                    self.outputs.apply(&plan, plan.begin(changes)?).and_then(|()| self.relieve_memory())
                })
            })
        });
        merged.map_err(|error| error.of_table(table.clone()))
    }

    /// Says whether any changes were waiting.
    pub fn merge_all(&mut self) -> Result<bool> {
        let waiting = self.journals.waiting().map(|record| record.source_table.clone());
        let tables: Vec<Arc<str>> = waiting.filter(|table| !self.failed.contains(table)).collect();
        tables.iter().try_for_each(|table| self.merge(table)).map(|()| !tables.is_empty())
    }

    fn reach(&mut self, boundary: Boundary) -> Result<()> {
        self.state.namespace(&self.checkpoint.source_namespace()).put(&boundary.state)?;
        self.dirty |=
            !boundary.state.is_empty() || self.checkpoint.position.as_ref() != Some(&boundary.position);
        (self.checkpoint.position, self.statuses) = (Some(boundary.position), boundary.tables);
        self.dirty |= self.schedule.is_none() && !self.reloaded().is_empty();
        if self.dirty { Ok(()) } else { self.show_tables(false) }
    }
}
