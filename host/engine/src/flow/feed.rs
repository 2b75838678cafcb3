//! The thread that reads a source and hands its batches to the worker pool, keeping their order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use weir_core::source::{Boundary, Event, Job, ReadRequest, Reader, TableState};
use weir_core::{Changes, Result, State, beat, pool};
use weir_stages::Work;

use super::planner::{Planner, Route};
use super::supervisor::Setbacks;
use super::{Context, Flow};
use crate::idle;
use crate::monitor::meter::Meter;
use crate::monitor::model::Step;

/// How long the source is waited for at a time, before looking for a stop. Changes end the wait.
const POLL: Duration = Duration::from_millis(50);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// How long a stop waits for the end of a transaction or file. What is left is read again.
const GRACE: Duration = Duration::from_secs(10);

/// What one place in the queue stands for.
const PLACE_BYTES: usize = 4 << 20;

/// A batch that has been through the stages without state.
type Begun = (Arc<Route>, Work);

pub enum Item {
    /// A table appeared or its columns changed.
    Table(Arc<Route>),
    /// A job in the pool.
    Batch(Receiver<Result<Vec<Begun>>>),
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
                    if let Some(rate) = self.flow.settings.rows_per_second {
                        next_allowed = next_allowed.max(Instant::now() - POLL)
                            + Duration::from_secs_f64(job.rows as f64 / rate as f64);
                        self.context.sleep_until(next_allowed);
                    }
                    (at_boundary, last_job) = (false, Instant::now());
                    let places = (job.bytes / PLACE_BYTES).min(self.items.capacity().unwrap_or(0) + 1);
                    items.push(spawn(job, self.planner.clone(), self.context.meter.clone()));
                    items.extend(std::iter::repeat_with(|| Item::Padding).take(places));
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
}

fn spawn(job: Job, planner: Arc<Planner>, meter: Arc<Meter>) -> Item {
    let (sender, receiver) = bounded(1);
    pool::spawn(move || {
        let began = Instant::now();
        let begin = |batches: Vec<Changes>| {
            let rows = batches.iter().map(Changes::len).sum();
            meter.lock().spend(Step::Decode, String::new(), rows, began.elapsed());
            batches.into_iter().filter(|it| !it.is_empty()).map(|it| planner.begin(it)).collect()
        };
        let _ = sender.send((job.decode)().and_then(begin));
    });
    Item::Batch(receiver)
}
