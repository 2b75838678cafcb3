//! The executors of a flow's cluster, as the flow uses them.
//!
//! Rows take two tasks. The first reads a split into the lake and counts it. The flow then knows their place among
//! all changes, and the second takes them through the stages into files. Only the answer of one attempt is ever used.

mod cipher;
mod line;
pub mod task;
mod variables;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use weir_core::packet::{Pack, Reader, Writer};
use weir_core::split::{Executors, Haul, Staged, StagedFile};
use weir_core::{Changes, Error, Result};
use weir_lake::{Parcel, Rewrite, Rewriter};
use weir_stages::Work;

pub use self::line::STOPPED;
use self::line::{Line, STAGED};
use self::task::{Apply, Directions, Input, Outcome, Output, Read, ReadTable, Task};
pub use self::variables::Variables;
pub use self::worker::Worker;
use super::planner::Route;
use super::{Context, Flow};
use crate::monitor::meter::Meter;
use crate::monitor::model::Step;

/// A longer task would hold up its sync, and a shorter one is mostly overhead.
const TASK_TIME: Duration = Duration::from_secs(1);
const MOST_TASK_ROWS: u64 = 1 << 20;

/// Changes of one job or task, in order.
pub type Batches = Result<Vec<(Arc<Route>, Outcome)>>;

#[derive(Clone)]
pub struct Crew {
    line: Arc<Line>,
    meter: Arc<Meter>,
    /// As many as took [`TASK_TIME`] in the last task.
    task_rows: Arc<AtomicU64>,
}

/// Ends the crew's work when it is dropped.
pub struct Shift(pub Crew);

impl Drop for Shift {
    fn drop(&mut self) {
        self.0.line.close();
    }
}

fn ask<T>(line: &Line, task: &Task, read: impl FnOnce(&mut Reader, Duration) -> Result<T>) -> Result<T> {
    let mut packet = Writer::default();
    packet.json(task)?;
    line.call(&packet, read)
}

impl Crew {
    /// `None` in a local cluster.
    pub fn hire(context: &Context, flow: &Flow) -> Result<Option<Shift>> {
        let store = context.project.flow_store(&flow.id)?;
        if store.has_folder(STAGED)? {
            store.child(STAGED)?.clear()?;
        }
        let Some(ballista) = &context.cluster.ballista else { return Ok(None) };
        let task_rows = Arc::new(if flow.plugins.is_empty() { MOST_TASK_ROWS } else { 0 }.into());
        Ok(Some(Shift(Self {
            line: Line::open(context, flow, ballista)?,
            meter: context.meter.clone(),
            task_rows,
        })))
    }

    /// How many rows a task should have, which may be less than a batch.
    pub fn task_rows(&self) -> u64 {
        self.task_rows.load(Ordering::Relaxed)
    }

    /// How many tasks may be unfinished, or finished and waiting for an earlier one.
    pub fn window(&self) -> usize {
        6 * self.line.threads() + 2
    }

    /// `input` has so many `rows`. The staged file that it names is `kept` until the task is done.
    pub fn apply(
        &self,
        route: &Arc<Route>,
        (input, rows): (Input, u64),
        output: Option<Output>,
        kept: Option<Arc<StagedFile>>,
    ) -> Receiver<Batches> {
        let ((sender, receiver), route, task_rows) = (bounded(1), route.clone(), self.task_rows.clone());
        self.line.send(move |line| {
            let task = Task::Apply(Box::new(Apply { directions: Directions::of(&route), input, output }));
            let _ = sender.send(ask(line, &task, |answer, time| {
                let fitting = rows as f64 * TASK_TIME.div_duration_f64(time);
                task_rows.store((fitting as u64).min(MOST_TASK_ROWS), Ordering::Relaxed);
                Ok(Vec::unpack(answer)?.into_iter().map(|outcome| (route.clone(), outcome)).collect())
            }));
            drop(kept);
        });
        receiver
    }

    /// Takes changes that are in this process through the stages that need no order.
    pub fn begin(&self, batches: Vec<(Arc<Route>, Changes)>, sender: Sender<Batches>) {
        self.line.send(move |line| {
            let (routes, batches): (Vec<_>, Vec<_>) = batches.into_iter().unzip();
            let begin = || {
                let mut task = Writer::default();
                task.json(&Task::Stages(routes.iter().map(|route| Directions::of(route)).collect()))?;
                batches.pack(&mut task)?;
                let mut works: Vec<Work> = line.call(&task, |answer, _| Vec::unpack(answer))?;
                works.iter_mut().zip(batches).for_each(|(work, sent)| work.changes.refetch = sent.refetch);
                Ok(routes.into_iter().zip(works.into_iter().map(|it| Outcome::Begun(it.into()))).collect())
            };
            let _ = sender.send(begin());
        });
    }
}

impl Executors for Crew {
    fn threads(&self) -> usize {
        self.line.threads()
    }

    fn start(&self, split: serde_json::Value) -> mpsc::Receiver<Result<Haul<serde_json::Value>>> {
        let ((sender, receiver), meter) = (mpsc::channel(), self.meter.clone());
        self.line.send(move |line| {
            let _ = sender.send(ask(line, &Task::Read(split), |answer, time| {
                let (Read { report, tables, batches: read }, mut batches) = (answer.json()?, Vec::new());
                for same in read.chunk_by(|a, b| a.file == b.file) {
                    let file =
                        Arc::new(StagedFile { name: same[0].file.clone(), unneeded: line.unneeded.clone() });
                    batches.extend(same.iter().map(|it| {
                        let ReadTable(table, schema) = &tables[it.table];
                        let (table, schema, file, range) =
                            (table.clone(), schema.clone(), file.clone(), it.range.clone());
                        Staged { table, schema, rows: it.rows, bytes: it.bytes, file, range, numbering: None }
                    }));
                }
                meter.lock().spend(Step::Decode, String::new(), read.iter().map(|it| it.rows).sum(), time);
                Ok(Haul { batches, report })
            }));
        });
        receiver
    }
}

impl Rewriter for Crew {
    fn rewrite(&self, all: Vec<Rewrite>) -> Result<Vec<Parcel>> {
        let begin = |rewrite| {
            let (sender, receiver) = bounded(1);
            self.line.send(move |line| {
                drop(sender.send(ask(line, &Task::Rewrite(rewrite), |it, _| Parcel::unpack(it))))
            });
            receiver
        };
        let begun: Vec<_> = all.into_iter().map(begin).collect();
        begun.into_iter().map(|it| it.recv().map_err(|_| Error::bug("a rewrite was given up"))?).collect()
    }
}
