//! The thread that reads a source and hands its batches to the worker pool, keeping their order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use weir_core::source::{Boundary, Event, Job, ReadRequest, Reader, TableState};
use weir_core::split::Staged;
use weir_core::{Changes, Result, State, beat, pool};

use super::crew::task::Outcome;
use super::crew::{Batches, Crew};
use super::planner::{Planner, Route};
use super::supervisor::Setbacks;
use super::{Context, Flow};
use crate::idle;
use crate::monitor::model::Step;

/// How long the source is waited for at a time, before looking for a stop. Changes end the wait.
const POLL: Duration = Duration::from_millis(50);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// How long a stop waits for the end of a transaction or file. What is left is read again.
pub const GRACE: Duration = Duration::from_secs(10);

/// What one place in the queue stands for.
const PLACE_BYTES: usize = 4 << 20;

pub enum Item {
    /// A table appeared or its columns changed.
    Table(Arc<Route>),
    /// A job in the pool.
    Batch(Receiver<Batches>),
    /// Batches that executors have read. The driver's relay makes jobs of them.
    Staged(Arc<Route>, VecDeque<Staged>),
    /// Takes up the places in the queue that the batch before it needs for its size.
    Padding,
    /// `behind`: more is waiting, so a larger sync is worth the delay; and this share of it is read.
    Boundary {
        boundary: Boundary,
        behind: Option<f64>,
    },
    CaughtUp,
    /// The last item.
    End(Result<()>),
}

pub struct Feed<'a> {
    pub context: &'a Context,
    pub flow: Arc<Flow>,
    pub planner: Arc<Planner>,
    pub items: Sender<Item>,
    /// Positions that are durable. Closed when the flow ends.
    pub acknowledged: Receiver<serde_json::Value>,
    pub setbacks: &'a Setbacks,
    pub crew: Option<Crew>,
}

impl Feed<'_> {
    pub fn run(self, position: Option<serde_json::Value>, state: Arc<dyn State>, from_start: bool) {
        self.context.cluster.pool.enter();
        let _named = tracing::error_span!("job", flow = self.flow.name.value).entered();
        let (planner, project, flow_id) =
            (self.planner.clone(), self.context.project.clone(), self.flow.id.clone());
        let request = ReadRequest {
            position,
            state,
            announce: Arc::new(move |table| planner.announce(table)),
            paused: self.setbacks.paused.clone(),
            batch_rows: self.flow.settings.batch_rows,
            gather: (self.flow.settings.interval / 5).min(Duration::from_millis(100)),
            from_start,
            peers: Arc::new(move || super::peer_positions(&project, &flow_id)),
            once: self.context.once,
            executors: self.crew.clone().map(|crew| Arc::new(crew) as _),
        };
        match self.ask(Duration::ZERO, || self.flow.source.open(request)) {
            Err(error) => drop(self.items.send(Item::End(Err(error)))),
            Ok(mut reader) => {
                self.context.has_started();
                let outcome = self.read(&mut *reader);
                self.context.meter.lock().asking_since = None;
                let _ = self.items.send(Item::End(outcome));
                // If this fails, the source keeps a little more until the next run.
                let _ = self.acknowledged.iter().try_for_each(|position| reader.acknowledge(&position));
            }
        }
    }

    /// Tells the meter since when the source is waited for, which shows if it hangs.
    fn ask<T>(&self, silence: Duration, call: impl FnOnce() -> T) -> T {
        let since = chrono::Utc::now().timestamp_micros() - silence.as_micros() as i64;
        self.context.meter.lock().asking_since = Some(since);
        let answer = call();
        self.context.meter.lock().asking_since.take_if(|_| silence.is_zero());
        answer
    }

    fn read(&self, reader: &mut dyn Reader) -> Result<()> {
        let Context { report, once, .. } = self.context;
        let (mut at_boundary, mut stopping) = (true, None::<Instant>);
        let (mut next_allowed, mut settled, mut last_job) = (Instant::now(), false, Instant::now());
        loop {
            // Failed tables are tried again when that interrupts no copy.
            if settled && at_boundary && self.setbacks.retry_at.is_some_and(|due| due <= Instant::now()) {
                return Ok(());
            }
            if self.context.is_stopping()
                && (at_boundary || stopping.get_or_insert_with(Instant::now).elapsed() > GRACE)
            {
                return Ok(());
            }
            loop {
                match self.acknowledged.try_recv() {
                    Ok(position) => reader.acknowledge(&position)?,
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            let wait = if last_job.elapsed() < idle::AFTER {
                POLL
            } else {
                idle::release_memory();
                beat::until_next(IDLE_POLL)
            };
            let event = self.ask(reader.silence(), || reader.next(wait))?;
            let backlog = reader.backlog();
            let behind = backlog.as_ref().map(|backlog| backlog.done);
            report.lock().backlog = backlog;
            let mut items: Vec<Item> = self.planner.take_announced().into_iter().map(Item::Table).collect();
            let last = *once && matches!(event, Event::CaughtUp);
            match event {
                Event::Job(job) => {
                    self.pace(job.rows, &mut next_allowed);
                    (at_boundary, last_job) = (false, Instant::now());
                    let places = (job.bytes / PLACE_BYTES).min(self.items.capacity().unwrap_or(0) + 1);
                    items.push(self.spawn(job));
                    items.extend(std::iter::repeat_with(|| Item::Padding).take(places));
                }
                Event::Staged(batches) => {
                    let is_paced = self.flow.settings.rows_per_second.is_some();
                    for same in
                        batches.chunk_by(|a, b| (&a.table, &a.schema) == (&b.table, &b.schema) && !is_paced)
                    {
                        self.pace(same[0].rows, &mut next_allowed);
                        (at_boundary, last_job) = (false, Instant::now());
                        let route = self.planner.route_of(&same[0].table, &same[0].schema)?;
                        items.push(Item::Staged(route, same.iter().cloned().collect()));
                        if items.drain(..).any(|item| self.items.send(item).is_err()) {
                            return Ok(());
                        }
                    }
                }
                Event::Boundary(boundary) => {
                    at_boundary = true;
                    settled = boundary.tables.iter().all(|table| table.state != TableState::Snapshot);
                    items.push(Item::Boundary { boundary, behind });
                }
                Event::CaughtUp => {
                    settled = true;
                    items.push(Item::CaughtUp);
                }
                Event::Nothing => {}
            }
            if items.into_iter().any(|item| self.items.send(item).is_err()) || last {
                return Ok(());
            }
        }
    }

    /// Waits until so many more rows keep to the flow's rate.
    fn pace(&self, rows: usize, next_allowed: &mut Instant) {
        if let Some(rate) = self.flow.settings.rows_per_second {
            *next_allowed = (*next_allowed).max(Instant::now() - POLL)
                + Duration::from_secs_f64(rows as f64 / rate as f64);
            self.context.sleep_until(*next_allowed);
        }
    }

    fn spawn(&self, job: Job) -> Item {
        let (sender, receiver) = bounded(1);
        let (planner, meter, crew, hasher) =
            (self.planner.clone(), self.context.meter.clone(), self.crew.clone(), self.flow.hasher);
        pool::spawn(move || {
            let began = Instant::now();
            let routed = (job.decode)().and_then(|batches| {
                let rows = batches.iter().map(Changes::len).sum();
                meter.lock().spend(Step::Decode, String::new(), rows, began.elapsed());
                let route = |it: Changes| Ok((planner.route_of(&it.table, it.rows.schema_ref())?, it));
                batches.into_iter().filter(|it| !it.is_empty()).map(route).collect::<Result<Vec<_>>>()
            });
            let has_stages = |(route, changes): &(Arc<Route>, Changes)| {
                route.plan.as_ref().is_some_and(|plan| plan.begins_afar())
                    && changes.marker().is_none()
                    && changes.unchanged.is_empty()
            };
            let begin = |(route, changes): (Arc<Route>, _)| {
                route.begin(hasher, changes).map(|work| (route, Outcome::Begun(work.into())))
            };
            match (crew, routed) {
                (Some(crew), Ok(batches)) if batches.iter().any(has_stages) => crew.begin(batches, sender),
                (_, routed) => drop(sender.send(routed.and_then(|all| all.into_iter().map(begin).collect()))),
            }
        });
        Item::Batch(receiver)
    }
}
