//! Keeps executors busy ahead of the driver, and hands it what they have done in the source's order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, TryRecvError, bounded};
use weir_core::split::Staged;
use weir_core::{Error, Result};
use weir_lake::Excerpts;

use super::Driver;
use crate::flow::crew::task::{Input, Outcome, Output};
use crate::flow::crew::{Batches, Crew};
use crate::flow::feed::{GRACE, Item};
use crate::flow::journal::settled::Settled;
use crate::flow::journal::stretch::Stretch;
use crate::flow::plan::Plan;
use crate::flow::planner::Route;

/// Of the rows of a task, in memory.
const TASK_BYTES: usize = 48 << 20;
/// The same if they come back to this process.
const RETURNED_BYTES: usize = 4 << 20;
/// What comes back of a row with a key.
const KEY_BYTES: usize = 64;
/// A guess at how much smaller rows are in a journal's files.
const COMPRESSION: usize = 4;
/// Jobs of this process that may wait between tasks.
const MOST_JOBS: usize = 8;

/// An item that waits for its turn.
struct Ahead {
    item: Item,
    /// The changes in it, by route. `None` for a job whose end has not been awaited.
    changes: Option<Vec<(Arc<Route>, usize)>>,
    /// For a task, about how much memory its answer takes.
    weight: Option<usize>,
}

#[derive(Default)]
pub struct Relay {
    queue: VecDeque<Ahead>,
    /// The next item of the feed, or what is left of it.
    held: Option<Item>,
    stopping: Option<Instant>,
}

impl Relay {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.held.is_none()
    }

    fn weights(&self) -> impl Iterator<Item = usize> {
        self.queue.iter().filter_map(|it| it.weight)
    }

    fn has_room(&self, crew: &Crew, memory: usize) -> bool {
        let jobs = self
            .queue
            .iter()
            .filter(|it| it.weight.is_none() && matches!(it.item, Item::Batch(_) | Item::Padding));
        self.queue.is_empty()
            || ((1..crew.window()).contains(&self.weights().count())
                && self.queue.len() < 4 * crew.window()
                && jobs.count() < MOST_JOBS
                && self.weights().sum::<usize>() < memory
                && !matches!(self.queue.back(), Some(Ahead { item: Item::End(_), .. })))
    }

    /// The changes of the route's table that the driver has yet to take. `None` if some go another way, and so
    /// may still alter its journal or columns.
    fn changes_before(&mut self, route: &Arc<Route>) -> Option<usize> {
        let mut before = 0;
        for Ahead { item, changes, .. } in &mut self.queue {
            let changes = match (item, &mut *changes) {
                (Item::Table(met), _) if met.source.name == route.source.name => return None,
                (_, Some(known)) => known,
                (Item::Batch(job), None) => {
                    let (batches, (sender, receiver)) = (finish(job), bounded(1));
                    let count = |(route, outcome): &(Arc<Route>, Outcome)| match outcome {
                        Outcome::Begun(work) => (route.clone(), work.changes.len()),
                        Outcome::Written(written) => (route.clone(), written.sequences.clone().count()),
                    };
                    let counted = batches.iter().flatten().map(count).collect();
                    *job = receiver;
                    let _ = sender.send(batches);
                    changes.insert(counted)
                }
                _ => continue,
            };
            for (other, rows) in changes.iter().filter(|it| it.0.source.name == route.source.name) {
                before += Arc::ptr_eq(other, route).then_some(rows)?;
            }
        }
        Some(before)
    }
}

pub fn finish(job: &Receiver<Batches>) -> Batches {
    job.recv().map_err(|_| Error::bug("decoding a batch panicked"))?
}

fn weight(route: &Route, writes: bool, rows: usize, bytes: usize) -> usize {
    match writes {
        true => usize::from(route.mutable) * rows * KEY_BYTES,
        false => 2 * bytes,
    }
}

impl Driver<'_> {
    pub(in crate::flow) fn crew(&self) -> Option<Crew> {
        self.shift.as_ref().map(|shift| shift.0.clone())
    }

    /// For the answers of tasks that wait for their turn.
    fn memory_ahead(&self) -> usize {
        4 * self.context.cluster.buffer_bytes()
    }

    /// As the feed's own, but staged batches come as finished jobs.
    pub(super) fn next_item(
        &mut self,
        items: &Receiver<Item>,
        at_boundary: bool,
        deadline: Instant,
    ) -> Result<Result<Item, RecvTimeoutError>> {
        let Some(crew) = self.crew() else { return Ok(items.recv_deadline(deadline)) };
        loop {
            let has_tasks =
                self.relay.weights().next().is_some() || matches!(self.relay.held, Some(Item::Staged(..)));
            // What has been read ahead may be the work of minutes. It is read again.
            if self.context.is_stopping()
                && (self.relay.stopping.get_or_insert_with(Instant::now).elapsed() > GRACE || at_boundary)
                && has_tasks
            {
                return Ok(Ok(Item::End(Ok(()))));
            }
            let is_hungry = self.look_ahead(&crew, items)?;
            let mut select = Select::new();
            match self.relay.queue.front() {
                Some(Ahead { item: Item::Batch(task), weight: Some(_), .. }) => _ = select.recv(task),
                Some(_) => {
                    return Ok(self
                        .relay
                        .queue
                        .pop_front()
                        .map(|it| it.item)
                        .ok_or(RecvTimeoutError::Timeout));
                }
                None => {}
            }
            let feed = is_hungry.then(|| select.recv(items));
            let Ok(ready) = select.ready_deadline(deadline) else {
                return Ok(Err(RecvTimeoutError::Timeout));
            };
            if Some(ready) != feed {
                return Ok(self.relay.queue.pop_front().map(|it| it.item).ok_or(RecvTimeoutError::Timeout));
            }
        }
    }

    /// Says whether it has room for more than the feed had.
    fn look_ahead(&mut self, crew: &Crew, items: &Receiver<Item>) -> Result<bool> {
        while self.relay.has_room(crew, self.memory_ahead()) {
            match self.relay.held.take().map_or_else(|| items.try_recv(), Ok) {
                Ok(Item::Staged(route, mut batches)) => {
                    let before = self.relay.changes_before(&route);
                    let sent =
                        before.map(|before| self.dispatch(crew, &route, &mut batches, before)).transpose();
                    let sent = sent.map_err(|error| error.of_table(route.source.name.clone()))?;
                    self.relay.held = (!batches.is_empty()).then(|| Item::Staged(route, batches));
                    let Some(task) = sent else { break };
                    self.relay.queue.push_back(task);
                }
                Ok(item) => self.relay.queue.push_back(Ahead { item, changes: None, weight: None }),
                Err(TryRecvError::Empty) => return Ok(true),
                Err(TryRecvError::Disconnected) => return Err(Error::bug("the source's thread is gone")),
            }
        }
        Ok(false)
    }

    /// Sends off the first of `batches`, which come so many changes after those that the driver has taken.
    fn dispatch(
        &mut self,
        crew: &Crew,
        route: &Arc<Route>,
        batches: &mut VecDeque<Staged>,
        before: usize,
    ) -> Result<Ahead> {
        let writes = route.plan.as_ref().is_none_or(|plan| plan.writes_afar());
        let (most_rows, most_bytes) =
            (crew.task_rows() as usize, if writes { TASK_BYTES } else { RETURNED_BYTES });
        let (mut taken, mut rows, mut bytes) = (Vec::<Staged>::new(), 0, 0);
        while let Some(next) = batches.pop_front_if(|next| {
            taken.first().is_none_or(|first| {
                Arc::ptr_eq(&first.file, &next.file)
                    && rows + next.rows <= most_rows
                    && bytes + next.bytes <= most_bytes
            })
        }) {
            (rows, bytes) = (rows + next.rows, bytes + next.bytes);
            taken.push(next);
        }
        let file = taken.first().ok_or_else(|| Error::bug("a task without rows"))?.file.clone();
        let input =
            Input::Staged(file.name.clone(), taken.into_iter().map(|it| (it.range, it.numbering)).collect());
        let mut output = || {
            self.follow(route)?;
            let journal =
                self.journals.blueprint(&route.source.name)?.map(|(it, next)| (it, next + before as i64));
            let table = route.plan.as_ref().map(|plan| self.outputs.blueprint(plan)).transpose()?;
            Ok::<_, Error>(Output { table, journal })
        };
        let output = writes.then(&mut output).transpose()?;
        Ok(Ahead {
            item: Item::Batch(crew.apply(route, (input, rows as u64), output, Some(file))),
            changes: Some(vec![(route.clone(), rows)]),
            weight: Some(weight(route, writes, rows, bytes)),
        })
    }

    /// Has executors take the rows of a journal's stretch through the stages. `each` is told the sequence numbers
    /// that have taken effect, and says whether to go on; so does this.
    pub(in crate::flow) fn replay_afar(
        &mut self,
        crew: &Crew,
        (plan, stretch, settled): (&Arc<Plan>, &Stretch, &Arc<Settled>),
        mut excerpts: Excerpts,
        mut each: impl FnMut(&mut Self, &[std::ops::Range<i64>]) -> Result<bool>,
    ) -> Result<bool> {
        let (route, writes, mut begun) = (Arc::new(Route::of(plan)), plan.writes_afar(), VecDeque::new());
        let (most_bytes, mut held) = (if writes { TASK_BYTES } else { RETURNED_BYTES }, 0);
        loop {
            while begun.len() < crew.window()
                && held < self.memory_ahead()
                && let Some(excerpt) = excerpts.take(
                    crew.task_rows().max(self.flow.settings.batch_rows as u64),
                    (most_bytes / COMPRESSION) as u64,
                )?
            {
                let counts: Vec<_> = excerpt.counts().collect();
                let rows: usize = counts.iter().map(|range| range.clone().count()).sum();
                let table = writes.then(|| self.outputs.blueprint(plan)).transpose()?;
                let input = Input::Journal(excerpt, stretch.schema.clone(), settled.clone());
                let output = table.map(|table| Output { table: Some(table), journal: None });
                let weight = weight(&route, writes, rows, most_bytes);
                held += weight;
                begun.push_back((crew.apply(&route, (input, rows as u64), output, None), counts, weight));
            }
            let Some((task, counts, weight)) = begun.pop_front() else { return Ok(true) };
            held -= weight;
            for (_, outcome) in finish(&task)? {
                match outcome {
                    Outcome::Begun(work) => self.outputs.apply(plan, *work)?,
                    Outcome::Written(written) => self.outputs.receive(plan, written)?,
                }
                self.relieve_memory()?;
            }
            if !each(self, &counts)? {
                return Ok(false);
            }
        }
    }
}
