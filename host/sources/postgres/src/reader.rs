//! Reads a flow's tables: copies those that need it, then follows the stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::Result;
use weir_core::source::{Backlog, Boundary, Event, ReadRequest, Reader};

use crate::config::Config;
use crate::decode::{Moment, truncation};
use crate::position::{Position, Stage};
use crate::refetch::Lookup;
use crate::setup;
use crate::snapshot::{Progress, Snapshot};
use crate::stream::{Gathered, Message, Stream};
use crate::tables::{LOG_END, Tables};
use crate::wire::{Connection, garbled};

/// How often the catalog is looked at, and an idle flow's position moves on so that the slot can.
const REVIEW_EVERY: Duration = Duration::from_secs(5);
/// How long changes are gathered into one job while more keep coming.
const GATHER_FOR: Duration = Duration::from_millis(100);

enum Phase {
    Idle,
    /// A slot is being made, which waits for the transactions that are open.
    Preparing(Connection, Option<Instant>),
    /// A table that is copied again is replaced in one sync, so such a copy has no boundaries.
    Copying {
        snapshot: Snapshot,
        atomic: bool,
    },
    Streaming(Stream),
}

struct Transaction {
    id: u32,
    at: Moment,
}

pub struct PostgresReader {
    config: Arc<Config>,
    batch_rows: usize,
    tables: Tables,
    lookup: Arc<Lookup>,
    phase: Phase,
    events: VecDeque<Event>,
    gathered: Gathered,
    transaction: Option<Transaction>,
    /// Whether changes have been read since the last boundary, and when that was.
    open_since: Option<Instant>,
    reviewed: Instant,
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
            tables,
            phase: Phase::Idle,
            events: VecDeque::new(),
            gathered: Gathered::default(),
            transaction: None,
            open_since: None,
            reviewed: Instant::now(),
        })
    }

    fn boundary(&mut self) -> Result<()> {
        self.events.extend(self.gathered.take_job(&self.lookup).map(Event::Job));
        self.events.push_back(Event::Boundary(Boundary {
            position: self.tables.position.to_json()?,
            state: Vec::new(),
        }));
        self.open_since = None;
        Ok(())
    }

    fn begin(&mut self) -> Result<Phase> {
        if self.tables.unloaded().is_empty() {
            setup::free_slot(&mut self.tables.control, &self.config)?;
            return Stream::start(&self.config, &self.tables.position).map(Phase::Streaming);
        }
        // Only a new slot gives a snapshot together with its exact place in the log.
        let slot = match self.tables.position.lsn {
            0 => self.config.own_name.clone(),
            _ => format!("weir_copy_{:x} TEMPORARY", chrono::Utc::now().timestamp_micros()),
        };
        let mut connection = Connection::open(&self.config.address()?, true)?;
        connection.start(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT"))?;
        Ok(Phase::Preparing(connection, Some(Instant::now())))
    }

    fn start_copy(&mut self, mut exporter: Connection) -> Result<Phase> {
        let slot = exporter.finish()?.pop().ok_or_else(garbled)?;
        let mut snapshot =
            Snapshot::import(&self.config, &self.tables.paused, slot.text(2), slot.lsn(1)?, self.batch_rows)?;
        drop(exporter);
        // A table that has appeared since the publication was made waits for the next copy.
        let published: Vec<u32> = self.tables.position.tables.iter().map(|state| state.oid).collect();
        snapshot.tables.retain(|table| published.contains(&table.oid));
        self.tables.adopt(&snapshot.tables)?;
        if self.tables.position.lsn == 0 {
            self.tables.position.lsn = snapshot.lsn;
        }
        let mut atomic = false;
        for (table, state, shape) in self.tables.unloaded() {
            let start_over = state.stage == Stage::Spoiled;
            if state.stage == Stage::Stale || start_over {
                atomic = true;
                self.events.push_back(Event::Job(truncation(
                    shape.clone(),
                    (snapshot.lsn - 1, 0),
                    snapshot.time,
                    start_over,
                )));
                state.leaves.iter_mut().for_each(|leaf| leaf.next_page = 0);
            }
            let resumed = state.stage == Stage::Copying;
            if !resumed {
                state.copied_at = snapshot.lsn;
            }
            state.overlap_until = snapshot.lsn;
            state.stage = if resumed { Stage::Copying } else { Stage::New };
            snapshot.add(table, state, shape, !resumed)?;
        }
        Ok(Phase::Copying { snapshot, atomic })
    }

    /// Returns false when the copy is complete.
    fn copy(&mut self, snapshot: &mut Snapshot, atomic: bool, wait: Duration) -> Result<bool> {
        match snapshot.next(wait)? {
            Progress::Waiting => {}
            Progress::Rows(job) => self.events.push_back(Event::Job(job)),
            Progress::Copied(chunk) => {
                for state in
                    self.tables.position.tables.iter_mut().filter(|state| *state.name == *chunk.shape.name)
                {
                    state
                        .leaves
                        .iter_mut()
                        .filter(|leaf| leaf.oid == chunk.leaf)
                        .for_each(|leaf| leaf.next_page = chunk.pages.end);
                    state.stage = Stage::Copying;
                    if !snapshot.has_more_of(&state.name) {
                        state.finish_copy();
                    }
                }
                if !atomic {
                    self.boundary()?;
                }
            }
            Progress::Done => {
                self.tables.unloaded().into_iter().for_each(|(_, state, _)| state.finish_copy());
                return self.boundary().map(|()| false);
            }
        }
        Ok(true)
    }

    /// Reads until there is an event or nothing comes. Returns false if a table must be copied.
    fn follow(&mut self, stream: &mut Stream, wait: Duration) -> Result<bool> {
        while self.events.is_empty() {
            let reached = match stream.receive(wait)? {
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
                    self.events.extend(
                        emptied.into_iter().map(|shape| {
                            Event::Job(truncation(shape, (at.commit, at.number), at.time, false))
                        }),
                    );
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
            if !self.between_transactions(stream, reached.is_none())? {
                return Ok(false);
            }
            if reached.is_none() || self.open_since.is_none() {
                break;
            }
        }
        Ok(true)
    }

    /// Hands on what is gathered, and makes the transaction's end a boundary.
    fn flush_within_transaction(&mut self) {
        self.events.extend(self.gathered.take_job(&self.lookup).map(Event::Job));
        self.open_since = Instant::now().checked_sub(GATHER_FOR).or(self.open_since);
    }

    fn between_transactions(&mut self, stream: &mut Stream, quiet: bool) -> Result<bool> {
        let lsn = self.tables.position.lsn;
        let caught_up = self.catching_up.is_some_and(|(_, target)| lsn >= target);
        let review = self.reviewed.elapsed() >= REVIEW_EVERY;
        let gathered_enough = |since: Instant| {
            quiet || since.elapsed() >= GATHER_FOR || self.gathered.fullness(self.batch_rows) >= 0.75
        };
        if review {
            self.reviewed = Instant::now();
            self.tables.refresh()?;
        }
        if review || (quiet && self.catching_up.is_some()) {
            stream.report(0)?;
        }
        if !(caught_up || review || self.open_since.is_some_and(gathered_enough)) {
            return Ok(true);
        }
        // A table that turned stale has only part of its last transaction until it is copied again.
        if self.tables.unloaded().iter().any(|(_, state, _)| state.stage == Stage::Stale) {
            self.flush_within_transaction();
            return Ok(false);
        }
        self.boundary()?;
        if !self.tables.unloaded().is_empty() {
            return Ok(false);
        }
        if caught_up {
            self.catching_up = None;
            self.events.push_back(Event::CaughtUp);
        }
        Ok(true)
    }
}

impl Reader for PostgresReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        if self.events.is_empty() {
            self.phase = match std::mem::replace(&mut self.phase, Phase::Idle) {
                Phase::Idle => self.begin()?,
                Phase::Preparing(mut connection, mut since) => {
                    if since.take_if(|since| since.elapsed() > REVIEW_EVERY).is_some() {
                        tracing::info!(
                            "flow `{}`: its snapshot is waiting for transactions that are open in the source",
                            self.config.flow
                        );
                    }
                    if connection.has_answer(wait)? {
                        self.start_copy(connection)?
                    } else {
                        Phase::Preparing(connection, since)
                    }
                }
                Phase::Copying { mut snapshot, atomic } => {
                    if self.copy(&mut snapshot, atomic, wait)? {
                        Phase::Copying { snapshot, atomic }
                    } else {
                        Phase::Idle
                    }
                }
                Phase::Streaming(mut stream) => {
                    if self.follow(&mut stream, wait)? {
                        Phase::Streaming(stream)
                    } else {
                        Phase::Idle
                    }
                }
            };
        }
        Ok(self.events.pop_front().unwrap_or(Event::Nothing))
    }

    fn backlog(&self) -> Option<Backlog> {
        let (Phase::Streaming(_), Some((start, target))) = (&self.phase, self.catching_up) else {
            return if let Phase::Copying { snapshot, .. } = &self.phase { snapshot.backlog() } else { None };
        };
        let done = (self.tables.position.lsn - start) as f64 / target.saturating_sub(start).max(1) as f64;
        Some(Backlog { what: "the backlog".into(), done: done.min(1.0) })
    }

    fn acknowledge(&mut self, position: &serde_json::Value) -> Result<()> {
        match &mut self.phase {
            Phase::Streaming(stream) => stream.report(Position::parse(position)?.oldest_needed()),
            _ => Ok(()),
        }
    }
}
