//! Reads the table's rows, and then each commit as one transaction.

use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Backlog, Boundary, Event, Job, ReadRequest, Reader, TableState, TableStatus};
use weir_core::{Changes, Error, Op, Positions, Result, ResultExt};
use weir_lake::{Difference, Feed, HISTORY_GONE};
use weir_records::{Columns, convert};

use crate::Delta;

type Jobs = Box<dyn Iterator<Item = Result<Job>> + Send>;

pub struct CommitReader {
    source: Arc<Delta>,
    request: ReadRequest,
    feed: Feed,
    /// Of the commit that the feed is at, until its boundary is given.
    jobs: Option<Jobs>,
    next_poll: Instant,
    caught_up: bool,
}

impl Delta {
    fn explain(&self, error: Error) -> Error {
        if error.code == HISTORY_GONE { error.fix(&self.rebuild_advice) } else { error }
    }
}

impl CommitReader {
    pub fn open(source: Arc<Delta>, request: ReadRequest) -> Result<Self> {
        let (feed, first) = match request.position.clone() {
            Some(point) => {
                let feed = Feed::at(source.table.store.clone(), &serde_json::from_value(point).or_bug()?);
                (feed.map_err(|error| source.explain(error))?, Vec::new())
            }
            None => source.table.load().and_then(|table| Ok((Feed::new(table.clone())?, table.scans()?)))?,
        };
        let mut reader =
            Self { source, request, feed, jobs: None, next_poll: Instant::now(), caught_up: false };
        reader.begin(Difference { added: first, removed: Vec::new() }, Op::Snapshot).map(|()| reader)
    }

    fn begin(&mut self, difference: Difference, added: Op) -> Result<()> {
        let (snapshot, time) = (self.feed.snapshot(), self.feed.committed_at() * 1000);
        let table = self.source.table.describe(snapshot);
        (self.request.announce)(&table)?;
        let commit: Arc<str> = format!("{:020}", snapshot.point().map_or(0, |point| point.version)).into();
        let (columns, mut next) = (Columns::of(table.schema.clone(), false), 1);
        let mut job = move |(rows, is_added): (arrow::array::RecordBatch, bool)| {
            let (count, op) = (rows.num_rows(), if is_added { added } else { Op::Delete });
            let positions =
                Positions::Lines { file: commit.clone(), numbers: (next..).take(count).collect() };
            let (name, columns) = (table.name.clone(), columns.clone());
            next += count as u64;
            let decode = move || {
                let (rows, flaws) = convert::rows(&columns, &rows)?;
                Ok(vec![Changes {
                    flaws,
                    ..Changes::new(name, rows, vec![op; count], positions, vec![time; count])
                }])
            };
            Job { rows: count, bytes: 0, decode: Box::new(decode) }
        };
        let batches = difference.into_net_rows(snapshot.schema().clone(), self.request.batch_rows)?;
        self.jobs = Some(Box::new(batches.map(move |batch| batch.map(&mut job))));
        Ok(())
    }
}

impl Reader for CommitReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        if let Some(jobs) = &mut self.jobs {
            if let Some(job) = jobs.next() {
                return job.map(Event::Job);
            }
            self.jobs = None;
            let name = self.source.table.describe(self.feed.snapshot()).name;
            return Ok(Event::Boundary(Boundary {
                position: serde_json::to_value(self.feed.snapshot().point()).or_bug()?,
                tables: vec![TableStatus::new(name, TableState::Incremental)],
                ..Boundary::default()
            }));
        }
        if Instant::now() < self.next_poll {
            std::thread::sleep(wait.min(self.next_poll.saturating_duration_since(Instant::now())));
        } else if let Some(difference) = self.feed.advance(1).map_err(|error| self.source.explain(error))? {
            self.begin(difference, Op::Insert)?;
        } else {
            self.next_poll = Instant::now() + self.source.poll;
            if !std::mem::replace(&mut self.caught_up, true) {
                return Ok(Event::CaughtUp);
            }
        }
        Ok(Event::Nothing)
    }

    fn backlog(&self) -> Option<Backlog> {
        None
    }

    fn acknowledge(&mut self, _: &serde_json::Value) -> Result<()> {
        Ok(())
    }
}
