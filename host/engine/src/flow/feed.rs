//! The thread that reads a source and hands its batches to the worker pool, keeping their order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use parking_lot::Mutex;
use weir_core::source::{Boundary, Event, Job, ReadRequest, Reader, SourceTable};
use weir_core::{Changes, Error, Result};
use weir_lake::StateStore;
use weir_stages::Work;

use super::Flow;
use super::plan::{Plan, RecordKey, Shape};
use super::status::Report;

const POLL: Duration = Duration::from_millis(50);
/// How long a stop waits for the end of a transaction or file. What is left is read again.
const GRACE: Duration = Duration::from_secs(10);

/// A batch that has been through the stages without state.
type Begun = (Arc<Plan>, Work);

pub enum Item {
    /// A table appeared or its columns changed.
    Table(Arc<Plan>),
    /// A job in the pool.
    Batch(Receiver<Result<Vec<Begun>>>),
    /// `behind`: more is waiting, so a larger sync is worth the delay.
    Boundary {
        boundary: Boundary,
        behind: bool,
    },
    CaughtUp,
    /// The last item.
    End(Result<()>),
}

struct Planner {
    flow: Arc<Flow>,
    state: StateStore,
    known: Vec<Shape>,
    /// Old plans stay, because jobs in the pool may have the old columns.
    plans: Mutex<Vec<Arc<Plan>>>,
    announced: Mutex<Vec<Arc<Plan>>>,
}

impl Planner {
    fn announce(&self, table: &SourceTable) -> Result<Vec<String>> {
        let plans = self.plans.lock().clone();
        let same = |known: &SourceTable| {
            (&known.schema, &known.key, &known.delete_carries)
                == (&table.schema, &table.key, &table.delete_carries)
        };
        let plan = match plans.iter().rfind(|plan| plan.source.name == table.name && same(&plan.source)) {
            Some(plan) => plan.clone(),
            None => {
                let known = self.known.iter().chain(plans.iter().map(|plan| &plan.shape));
                let plan = self.flow.plan(table, known, Some(&self.state));
                let plan = Arc::new(plan.map_err(|error| error.of_table(table.name.clone()))?);
                self.plans.lock().push(plan.clone());
                self.announced.lock().push(plan.clone());
                plan
            }
        };
        Ok(if matches!(plan.key, RecordKey::Source(_)) && plan.shape.mutable {
            plan.shape.key.clone()
        } else {
            Vec::new()
        })
    }

    fn begin(&self, changes: Changes) -> Result<Begun> {
        let fits = |plan: &&Arc<Plan>| {
            plan.source.name == changes.table && plan.source.schema == *changes.rows.schema_ref()
        };
        let plan = self
            .plans
            .lock()
            .iter()
            .rfind(fits)
            .cloned()
            .ok_or_else(|| Error::bug("changes came before their table"))?;
        let work = plan.begin(changes).map_err(|error| plan.blame(error))?;
        Ok((plan, work))
    }
}

pub struct Feed {
    pub flow: Arc<Flow>,
    pub items: Sender<Item>,
    /// Positions that are durable. Closed when the flow ends.
    pub acknowledged: Receiver<serde_json::Value>,
    pub report: Arc<Mutex<Report>>,
    pub paused: Vec<Arc<str>>,
    pub stop: Arc<AtomicBool>,
    /// End when caught up.
    pub once: bool,
}

impl Feed {
    pub fn run(self, position: Option<serde_json::Value>, state: StateStore, known: Vec<Shape>) {
        let settings = &self.flow.settings;
        let (source_state, plans, announced) =
            (state.namespace("source"), Mutex::default(), Mutex::default());
        let planner = Arc::new(Planner { flow: self.flow.clone(), state, known, plans, announced });
        let announcer = planner.clone();
        let request = ReadRequest {
            position,
            state: source_state,
            announce: Arc::new(move |table| announcer.announce(table)),
            paused: self.paused.clone(),
            batch_rows: settings.batch_rows,
        };
        match self.flow.source.open(request) {
            Err(error) => drop(self.items.send(Item::End(Err(error)))),
            Ok(mut reader) => {
                let outcome = self.read(&mut *reader, &planner);
                let _ = self.items.send(Item::End(outcome));
                // If this fails, the source keeps a little more until the next run.
                let _ = self.acknowledged.iter().try_for_each(|position| reader.acknowledge(&position));
            }
        }
    }

    fn read(&self, reader: &mut dyn Reader, planner: &Arc<Planner>) -> Result<()> {
        let (mut at_boundary, mut stopping) = (true, None::<Instant>);
        let mut next_allowed = Instant::now();
        loop {
            if self.stop.load(Ordering::Relaxed)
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
            let event = reader.next(POLL)?;
            let backlog = reader.backlog();
            let behind = backlog.is_some();
            self.report.lock().backlog = backlog;
            let mut items: Vec<Item> = planner.announced.lock().drain(..).map(Item::Table).collect();
            let last = self.once && matches!(event, Event::CaughtUp);
            match event {
                Event::Job(job) => {
                    if let Some(rate) = self.flow.settings.rows_per_second {
                        next_allowed = next_allowed.max(Instant::now() - POLL)
                            + Duration::from_secs_f64(job.rows as f64 / rate as f64);
                        while Instant::now() < next_allowed && !self.stop.load(Ordering::Relaxed) {
                            std::thread::sleep(
                                POLL.min(next_allowed.saturating_duration_since(Instant::now())),
                            );
                        }
                    }
                    at_boundary = false;
                    items.push(spawn(job, planner.clone()));
                }
                Event::Boundary(boundary) => {
                    at_boundary = true;
                    items.push(Item::Boundary { boundary, behind });
                }
                Event::CaughtUp => items.push(Item::CaughtUp),
                Event::Nothing => {}
            }
            if items.into_iter().any(|item| self.items.send(item).is_err()) || last {
                return Ok(());
            }
        }
    }
}

fn spawn(job: Job, planner: Arc<Planner>) -> Item {
    let (sender, receiver) = bounded(1);
    rayon::spawn(move || {
        let begin = |batches: Vec<Changes>| {
            batches.into_iter().filter(|it| !it.is_empty()).map(|it| planner.begin(it)).collect()
        };
        let _ = sender.send((job.decode)().and_then(begin));
    });
    Item::Batch(receiver)
}
