//! Reads a flow's tables: copies those that need it, in turns with following the stream for the others.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Backlog, Boundary, Event, ReadRequest, Reader};
use weir_core::split::Executors;
use weir_core::{Op, Result};

use crate::config::Config;
use crate::decode::{Moment, marker};
use crate::position::{Position, Stage};
use crate::refetch::Lookup;
use crate::setup;
use crate::snapshot::{Progress, Snapshot};
use crate::stream::{Gathered, Message, Stream};
use crate::tables::{LOG_END, Tables};
use crate::wire::{Connection, garbled};

/// How often the catalog is looked at, and an idle flow's position moves on so that the slot can.
const REVIEW_EVERY: Duration = Duration::from_secs(5);
/// A change to the catalog moves the log, so while that stands still only one review in so many is done.
const STILL_REVIEWS: u32 = 12;

/// How long a copy goes on before the stream has a turn.
const COPY_TURN: Duration = Duration::from_millis(100);
/// A table that has been copied joins the stream by making it go back, so tables do that in groups.
const JOIN_AFTER: Duration = Duration::from_secs(3);
const GLANCE: Duration = Duration::from_millis(1);

enum Copying {
    /// A slot is being made, which waits for the transactions that are open. Its snapshot will be
    /// no older than `after`.
    Preparing {
        connection: Connection,
        after: u64,
        since: Option<Instant>,
    },
    Running(Snapshot),
}

struct Transaction {
    id: u32,
    at: Moment,
}

pub struct PostgresReader {
    config: Arc<Config>,
    batch_rows: usize,
    gather: Duration,
    executors: Option<Arc<dyn Executors>>,
    tables: Tables,
    lookup: Arc<Lookup>,
    stream: Option<Stream>,
    copy: Option<Copying>,
    /// The tables that wait to join the stream, when the copy began, and when they may join.
    copied: Vec<String>,
    copy_began: Instant,
    join_at: Instant,
    /// Whether part of a chunk has been handed on, so that there can be no boundary.
    in_chunk: bool,
    /// When the stream's last turn ended.
    followed: Instant,
    /// The commit time of the last transaction, unless the stream has been quiet since.
    behind_since: Option<i64>,
    events: VecDeque<Event>,
    gathered: Gathered,
    transaction: Option<Transaction>,
    /// Whether changes have been read since the last boundary, and when that was.
    open_since: Option<Instant>,
    reviewed: Instant,
    /// Where the log was at the last review, and at how many before it.
    still: (u64, u32),
    /// From where the stream began to where the source was then, until that is reached.
    catching_up: Option<(u64, u64)>,
}

impl PostgresReader {
    pub fn open(config: Arc<Config>, request: ReadRequest) -> Result<Self> {
        let position = request.position.as_ref().map(Position::parse).transpose()?.unwrap_or_default();
        let mut tables = Tables::new(config.clone(), request.announce, position, request.paused)?;
        if tables.position.lsn == 0 {
            // A slot from a start that committed nothing has lost its snapshot. Without the right to
            // drop it there is none, and the checks that follow say what is missing.
            let _ = setup::drop_slot(&mut tables.control, &config);
        }
        tables.refresh()?;
        setup::free_slot(&mut tables.control, &config)?;
        // Committing a message flushes the log, so that the stream is sure to reach its position.
        let marker = "SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'weir', '')";
        let target = tables.control.one(marker).or_else(|_| tables.control.one(LOG_END))?.lsn(0)?;
        Ok(Self {
            lookup: Arc::new(Lookup { config: config.clone(), connection: None.into() }),
            catching_up: Some((tables.position.lsn, target)),
            config,
            batch_rows: request.batch_rows,
            gather: request.gather,
            executors: request.executors,
            tables,
            stream: None,
            copy: None,
            copied: Vec::new(),
            copy_began: Instant::now(),
            join_at: Instant::now(),
            in_chunk: false,
            followed: Instant::now(),
            behind_since: None,
            events: VecDeque::new(),
            gathered: Gathered::default(),
            transaction: None,
            open_since: None,
            reviewed: Instant::now(),
            still: (0, 0),
        })
    }

    /// Tells the flow of the tables that will be copied anew.
    fn mark_reloads(&mut self) {
        let (position, now) = ((self.tables.position.lsn, 0), chrono::Utc::now().timestamp_micros());
        for (_, state, shape) in self.tables.unloaded() {
            if matches!(state.stage, Stage::Stale | Stage::Spoiled) {
                let op = if state.loaded || state.follows() { Op::Reload } else { Op::StartOver };
                self.events.push_back(Event::Job(marker(shape.clone(), op, position, now)));
                state.leaves.iter_mut().for_each(|leaf| leaf.next_page = 0);
                (state.stage, state.loaded) = (Stage::Awaited, op == Op::Reload);
            }
        }
    }

    fn boundary(&mut self) -> Result<()> {
        self.events.extend(self.gathered.take_job(&self.lookup).map(Event::Job));
        // A table that turned stale may have only part of its last transaction, which its reload hides.
        self.mark_reloads();
        let progress = |table: &str| match &self.copy {
            Some(Copying::Running(snapshot)) => snapshot.progress(table),
            _ => None,
        };
        let (position, tables) =
            (self.tables.position.to_json()?, self.tables.statuses(self.behind_since, progress));
        self.events.push_back(Event::Boundary(Boundary { position, tables, ..Boundary::default() }));
        self.open_since = None;
        Ok(())
    }

    /// Starts a copy or the stream, if one is needed.
    fn begin(&mut self) -> Result<()> {
        let may_join = self.copy.is_none() || Instant::now() >= self.join_at;
        if may_join {
            std::mem::take(&mut self.copied).iter().for_each(|table| self.finish_copy(table));
        }
        if self.copy.is_none() && !self.tables.unloaded().is_empty() {
            self.boundary()?;
            // Only a new slot gives a snapshot together with its exact place in the log.
            let after = self.tables.position.lsn;
            let slot = match after {
                0 => self.config.own_name.clone(),
                _ => format!("weir_copy_{:x} TEMPORARY", chrono::Utc::now().timestamp_micros()),
            };
            let mut connection = Connection::open(&self.config.address()?, true)?;
            connection.start(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT"))?;
            self.copy = Some(Copying::Preparing { connection, after, since: Some(Instant::now()) });
        }
        if self.stream.is_none()
            && self.tables.position.lsn > 0
            && (self.copy.is_none() || (may_join && self.tables.any_follows()))
        {
            setup::free_slot(&mut self.tables.control, &self.config)?;
            self.stream = Some(Stream::start(&self.config, &self.tables.position, self.gather)?);
            self.join_at = Instant::now() + JOIN_AFTER.max(self.copy_began.elapsed() / 2);
        }
        Ok(())
    }

    /// Every table waits for a person, and there is no slot yet.
    fn idle(&mut self, wait: Duration) -> Result<()> {
        if self.catching_up.take().is_some() {
            self.boundary()?;
            self.events.push_back(Event::CaughtUp);
        } else if self.reviewed.elapsed() >= REVIEW_EVERY {
            self.reviewed = Instant::now();
            self.tables.refresh()?;
            self.boundary()?;
        } else {
            std::thread::sleep(wait);
        }
        Ok(())
    }

    fn start_copy(&mut self, mut exporter: Connection) -> Result<Snapshot> {
        let slot = exporter.finish()?.pop().ok_or_else(garbled)?;
        let mut snapshot = Snapshot::import(
            &self.config,
            &self.tables.paused,
            slot.text(2),
            slot.lsn(1)?,
            self.batch_rows,
            self.executors.clone(),
        )?;
        drop(exporter);
        self.tables.adopt_unloaded(&snapshot.tables)?;
        if self.tables.position.lsn == 0 {
            self.tables.position.lsn = snapshot.lsn;
        }
        self.mark_reloads();
        (self.copy_began, self.join_at) = (Instant::now(), Instant::now() + JOIN_AFTER);
        let mut skipped = Vec::new();
        for (table, state, shape) in self.tables.unloaded() {
            let (resumed, first) =
                (state.stage == Stage::Copying, state.stage == Stage::New && state.stay.number == 0);
            if !resumed && !state.keeps_place {
                state.copied_at = snapshot.lsn;
            }
            (state.stage, state.overlap_until) = (Stage::Copying, snapshot.lsn);
            if self.config.choice.snapshot || !first {
                snapshot.add(&self.config.choice, table, state, shape, !resumed)?;
            } else {
                skipped.push(state.name.clone());
            }
        }
        skipped.iter().for_each(|table| self.finish_copy(table));
        Ok(snapshot)
    }

    fn finish_copy(&mut self, table: &str) {
        if self.tables.is_copying(table) && self.tables.position.finish_copy(table) {
            self.stream = None;
        }
        if let Some((start, target)) = &mut self.catching_up {
            (*start, *target) =
                (self.tables.position.lsn.min(*start), self.tables.overlap_end().max(*target));
        }
    }

    /// Takes one step of the copy, and gives what is left of it.
    fn copy(&mut self, copy: Copying, wait: Duration) -> Result<Option<Copying>> {
        let mut snapshot = match copy {
            Copying::Running(snapshot) => snapshot,
            Copying::Preparing { mut connection, after, mut since } => {
                if since.take_if(|since| since.elapsed() > REVIEW_EVERY).is_some() {
                    let flow = &self.config.flow;
                    tracing::info!(
                        "flow `{flow}`: its snapshot is waiting for transactions that are open in the source"
                    );
                }
                if !connection.has_answer(wait)? {
                    return Ok(Some(Copying::Preparing { connection, after, since }));
                }
                self.start_copy(connection)?
            }
        };
        // A table that changed during the stream's turn needs another snapshot.
        if snapshot.upcoming().is_some_and(|chunk| !self.tables.is_copying(&chunk.shape.name)) {
            return Ok(None);
        }
        match snapshot.next(wait)? {
            Progress::Waiting => {}
            Progress::Rows(rows) => {
                self.in_chunk = true;
                self.events.push_back(rows);
            }
            Progress::Copied(chunk) => {
                let states =
                    self.tables.position.tables.iter_mut().filter(|state| *state.name == *chunk.shape.name);
                for leaf in states.flat_map(|state| &mut state.leaves).filter(|leaf| leaf.oid == chunk.leaf) {
                    leaf.next_page = chunk.pages.end;
                }
                if snapshot.upcoming().is_none_or(|next| next.shape.name != chunk.shape.name) {
                    match self.stream {
                        Some(_) => self.copied.push(chunk.shape.name.to_string()),
                        None => self.finish_copy(&chunk.shape.name),
                    }
                }
                (self.in_chunk, self.copy) = (false, Some(Copying::Running(snapshot)));
                return self.boundary().map(|()| self.copy.take());
            }
            Progress::Done => {
                let empty =
                    self.tables.unloaded().into_iter().filter(|(_, state, _)| state.stage == Stage::Copying);
                let empty: Vec<String> = empty.map(|(_, state, _)| state.name.clone()).collect();
                empty.iter().for_each(|table| self.finish_copy(table));
                return self.boundary().map(|()| None);
            }
        }
        Ok(Some(Copying::Running(snapshot)))
    }

    /// Reads until there is an event or nothing comes.
    fn follow(&mut self, stream: &mut Stream, wait: Duration) -> Result<()> {
        while self.events.is_empty() {
            let busy = self.open_since.is_some() || self.behind_since.is_some();
            let reached = match stream.receive(if busy { wait.min(self.gather / 2) } else { wait })? {
                Some(Message::Change { tag, oid, tuples }) => {
                    let Transaction { id, at } = self.transaction.as_mut().ok_or_else(garbled)?;
                    at.number += 2;
                    if let Some((binding, destination_is_current)) = self.tables.binding(oid, at.commit)? {
                        self.gathered.push(
                            binding,
                            tag,
                            tuples,
                            Moment { destination_is_current, ..*at },
                            *id,
                        );
                    }
                    self.open_since.get_or_insert_with(Instant::now);
                    if self.gathered.fullness(self.batch_rows) >= 1.0 {
                        self.flush_within_transaction();
                    }
                    continue;
                }
                Some(Message::Begin { commit, time, transaction }) => {
                    self.behind_since = Some(time);
                    self.transaction = Some(Transaction {
                        id: transaction,
                        at: Moment { commit, number: 0, time, destination_is_current: true },
                    });
                    continue;
                }
                Some(Message::Relation { oid, fields }) => {
                    let transaction = self.transaction.as_ref().ok_or_else(garbled)?.id;
                    self.tables.describe_relation(oid, fields, transaction)?;
                    continue;
                }
                Some(Message::Truncate { oids }) => {
                    let at = &mut self.transaction.as_mut().ok_or_else(garbled)?.at;
                    at.number += 2;
                    let at = *at;
                    self.flush_within_transaction();
                    let emptied = self.tables.truncated(&oids, at.commit)?;
                    self.events.extend(emptied.into_iter().map(|shape| {
                        Event::Job(marker(shape, Op::Truncate, (at.commit, at.number), at.time))
                    }));
                    continue;
                }
                Some(Message::Other) => continue,
                Some(Message::Commit { end }) => self.transaction.take().map(|_| end),
                Some(Message::Keepalive { end }) => Some(end),
                None => None,
            };
            if self.transaction.is_some() {
                break;
            }
            self.tables.position.lsn = self.tables.position.lsn.max(reached.unwrap_or(0));
            self.between_transactions(stream, reached.is_none())?;
            if reached.is_none() || self.open_since.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Hands on what is gathered, and makes the transaction's end a boundary.
    fn flush_within_transaction(&mut self) {
        self.events.extend(self.gathered.take_job(&self.lookup).map(Event::Job));
        self.open_since = Instant::now().checked_sub(self.gather).or(self.open_since);
    }

    /// Counts a review that is due, and says whether it is needed.
    fn may_have_changed(&mut self) -> bool {
        let lsn = self.tables.position.lsn;
        let is_still = lsn == self.still.0 && self.copy.is_none() && self.catching_up.is_none();
        (self.reviewed, self.still) = (Instant::now(), (lsn, if is_still { self.still.1 + 1 } else { 0 }));
        // A commit is in the log a little before others see it, so the next review is needed too.
        self.still.1 == 1 || self.still.1.is_multiple_of(STILL_REVIEWS)
    }

    fn between_transactions(&mut self, stream: &mut Stream, quiet: bool) -> Result<()> {
        let lsn = self.tables.position.lsn;
        let caught_up = self.copy.is_none() && self.catching_up.is_some_and(|(_, target)| lsn >= target);
        let is_due = self.reviewed.elapsed() >= REVIEW_EVERY;
        let review = is_due && self.may_have_changed();
        let came_to_rest = self.behind_since.take_if(|_| quiet || caught_up).is_some();
        let gathered_enough = |since: Instant| {
            quiet || since.elapsed() >= self.gather || self.gathered.fullness(self.batch_rows) >= 0.75
        };
        if review {
            self.tables.refresh()?;
        }
        if is_due || (quiet && (self.catching_up.is_some() || lsn < self.tables.overlap_end())) {
            stream.report(0)?;
        }
        if caught_up || review || came_to_rest || self.open_since.is_some_and(gathered_enough) {
            self.boundary()?;
        }
        if caught_up && self.tables.unloaded().is_empty() {
            self.catching_up = None;
            self.events.push_back(Event::CaughtUp);
        }
        Ok(())
    }

    fn step(&mut self, wait: Duration) -> Result<()> {
        let in_stream = self.transaction.is_some() || self.open_since.is_some();
        if !in_stream && !self.in_chunk {
            self.begin()?;
        }
        let stream_is_due = self.stream.is_some() && (in_stream || self.followed.elapsed() >= COPY_TURN);
        if let Some(copy) = self.copy.take_if(|_| self.in_chunk || !stream_is_due) {
            self.copy = self.copy(copy, wait)?;
        } else if let Some(mut stream) = self.stream.take() {
            self.follow(&mut stream, if self.copy.is_some() && !in_stream { GLANCE } else { wait })?;
            self.stream = Some(stream);
            // The stream keeps its turn while it has more.
            if self.behind_since.is_none() || !self.events.is_empty() {
                self.followed = Instant::now();
            }
        } else {
            self.idle(wait)?;
        }
        Ok(())
    }
}

impl Reader for PostgresReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        if self.events.is_empty() {
            self.step(wait)?;
        }
        Ok(self.events.pop_front().unwrap_or(Event::Nothing))
    }

    fn backlog(&self) -> Option<Backlog> {
        match (&self.copy, &self.stream, self.catching_up) {
            (Some(Copying::Running(snapshot)), ..) => snapshot.backlog(),
            (None, Some(_), Some((start, target))) => {
                let done = self.tables.position.lsn.saturating_sub(start) as f64
                    / target.saturating_sub(start).max(1) as f64;
                Some(Backlog { what: "the backlog".into(), done: done.min(1.0) })
            }
            _ => None,
        }
    }

    fn silence(&self) -> Duration {
        self.stream.as_ref().and_then(|stream| stream.quiet_since).map_or(Duration::ZERO, |it| it.elapsed())
    }

    fn acknowledge(&mut self, position: &serde_json::Value) -> Result<()> {
        // A copy may have begun, or the stream gone back, since that position.
        let preparing = if let Some(Copying::Preparing { after, .. }) = self.copy { after } else { u64::MAX };
        let needed = Position::parse(position)?
            .oldest_needed()
            .min(self.tables.position.oldest_needed())
            .min(preparing);
        self.stream.as_mut().map_or(Ok(()), |stream| stream.report(needed))
    }
}
