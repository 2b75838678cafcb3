//! Copies tables as of one moment: ranges of pages over several connections, handed on in order.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use serde::{Deserialize, Serialize};
use weir_core::source::{Backlog, Event, Job};
use weir_core::split::{self, Executors, Numbering};
use weir_core::{Changes, Error, Op, Result};
use weir_database::Choice;

use crate::catalog::{self, Leaf, Table};
use crate::config::Config;
use crate::decode::{Rows, Shape};
use crate::extract::Conditions;
use crate::position::TableState;
use crate::split::{Split, Splits};
use crate::wire::{Connection, Fields, garbled, identifier, literal};

const PIECE_BYTES: usize = 2 << 20;
const PIECES_AHEAD: usize = 8;
const COPY_HEADER_BYTES: usize = 19;

/// Rows in `COPY`'s binary format, and their number.
type Piece = (Vec<u8>, usize);

#[derive(Serialize, Deserialize)]
pub struct Select {
    text: String,
    parameters: Arc<[String]>,
    is_by_pages: bool,
}

struct Task {
    select: Select,
    pieces: Sender<Result<Option<Piece>>>,
}

/// A range of pages of one table or partition.
pub struct Chunk {
    pub shape: Arc<Shape>,
    pub leaf: u32,
    /// The leaf as SQL names it, if it has pages.
    locks: Option<String>,
    pub pages: Range<u64>,
    /// If there are several, they run side by side and their rows mix.
    selects: Vec<String>,
    parameters: Arc<[String]>,
    is_by_pages: bool,
    is_serial: bool,
    new_keys: bool,
}

pub enum Progress {
    /// A job, or staged batches.
    Rows(Event),
    Copied(Chunk),
    Waiting,
    Done,
}

pub struct Snapshot {
    /// The tables as of the snapshot.
    pub tables: Vec<Table>,
    pub lsn: u64,
    /// The server's time, in microseconds.
    pub time: i64,
    connections: Vec<Connection>,
    workers: usize,
    tasks: Option<Sender<Task>>,
    /// If executors copy. The connection then only holds the snapshot and the locks.
    afar: Option<Splits>,
    waiting: VecDeque<Chunk>,
    running: VecDeque<(Chunk, Receiver<Result<Option<Piece>>>)>,
    batch_rows: usize,
    rows: u64,
    /// For each table, those done and those in all.
    pages: HashMap<Arc<str>, (u64, u64)>,
}

/// Joins an exported snapshot, after locking a table.
pub fn begin(exported: &str, locks: Option<&str>) -> String {
    format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET lock_timeout = '30s'; {} SET TRANSACTION SNAPSHOT {};
         SET enable_seqscan = off; SET max_parallel_workers_per_gather = 0",
        locks.map_or(String::new(), |name| format!("LOCK ONLY {name} IN ACCESS SHARE MODE;")),
        literal(exported)
    )
}

/// `first` is the position of its first row.
pub fn decode(
    shape: &Shape,
    (bytes, rows): &Piece,
    first: (u64, u64),
    time: i64,
    new_keys: bool,
) -> Result<Changes> {
    let (mut decoded, mut fields) = (Rows::new(shape, *rows), Fields(bytes));
    for number in first.1..first.1 + *rows as u64 {
        decoded.push_copied(&mut fields)?;
        decoded.end_row(Op::Snapshot, (first.0, number), time);
    }
    Ok(Changes { new_keys, ..decoded.finish()? })
}

impl Snapshot {
    /// Joins the snapshot `exported` by a slot at `lsn`.
    pub fn import(
        config: &Config,
        paused: &[Arc<str>],
        exported: &str,
        lsn: u64,
        batch_rows: usize,
        executors: Option<Arc<dyn Executors>>,
    ) -> Result<Self> {
        let (begin, workers) = (begin(exported, None), config.choice.parallelism(executors.as_ref()));
        let join = |_| {
            Connection::open(&config.address()?, false)
                .and_then(|mut connection| connection.query(&begin).map(|_| connection))
        };
        let mut connections =
            (0..if executors.is_some() { 1 } else { workers }).map(join).collect::<Result<Vec<_>>>()?;
        let tables = catalog::describe(&mut connections[0], config, paused)?;
        let time = connections[0].one("SELECT (extract(epoch FROM now()) * 1000000)::bigint")?.number(0)?;
        let share = |executors| {
            let snapshot = connections[0].one("SELECT pg_export_snapshot()")?.text(0).to_owned();
            let (waiting, begun) = Default::default();
            Ok::<_, Error>(Splits { executors, snapshot, at_once: workers, waiting, begun, has_given: false })
        };
        let (afar, waiting, running) = (executors.map(share).transpose()?, VecDeque::new(), VecDeque::new());
        Ok(Self {
            tables,
            lsn,
            time,
            connections,
            workers,
            tasks: None,
            afar,
            waiting,
            running,
            batch_rows,
            rows: 0,
            pages: HashMap::new(),
        })
    }

    /// Lets tables be added while others are copied, by a connection that is in the snapshot.
    pub fn keep_for_adding(&mut self, connection: Connection) {
        self.connections.push(connection);
    }

    /// Queues the pages of a table that `state` has not got.
    pub fn add(
        &mut self,
        choice: &Choice,
        table: &Table,
        state: &TableState,
        shape: &Arc<Shape>,
        new_keys: bool,
    ) -> Result<()> {
        let column = |column: &catalog::Column| {
            if column.number == 0 { "NULL".into() } else { column.kind.selected(&identifier(&column.name)) }
        };
        let selected = state.columns.iter().map(column).collect::<Vec<_>>().join(", ");
        // An executor makes a file of each chunk.
        let step = (self.batch_rows as u64 / 8).clamp(1, 1024) * if self.afar.is_some() { 4 } else { 1 };
        let announced = table.announcement(&state.columns, state.stay.number);
        let extract = choice.extract(&announced)?;
        let conditions =
            Conditions::of(&extract, &state.columns, &announced).map_err(|it| it.of_table(announced.name))?;
        let (Conditions { filters, segments, .. }, parameters) =
            (&conditions, Arc::<[String]>::from(&conditions.parameters[..]));
        for (leaf, known) in table.leaves.iter().zip(&state.leaves) {
            let (name, oid) = (&leaf.sql_name, leaf.oid);
            let pages = if leaf.is_heap { self.lock(leaf)? } else { 1 };
            let (done, all) = self.pages.entry(shape.name.clone()).or_default();
            (*done, *all) = (*done + known.next_page.min(pages), *all + pages);
            let is_whole = !leaf.is_heap || (!segments.is_empty() && known.next_page == 0);
            let step = if is_whole { pages.max(1) } else { step };
            for start in (known.next_page..pages).step_by(step as usize) {
                let end = pages.min(start + step);
                let parts = match is_whole {
                    false => vec![format!("ctid >= '({start},0)' AND ctid < '({end},0)'")],
                    true if segments.is_empty() => vec!["true".into()],
                    true => segments.clone(),
                };
                let select =
                    |part: &String| format!("SELECT {selected} FROM ONLY {name} WHERE {part}{filters}");
                self.waiting.push_back(Chunk {
                    shape: shape.clone(),
                    leaf: oid,
                    locks: leaf.is_heap.then(|| name.clone()),
                    pages: start..end,
                    selects: parts.iter().map(select).collect(),
                    parameters: parameters.clone(),
                    is_by_pages: !is_whole,
                    is_serial: extract.is_serial,
                    new_keys,
                });
            }
        }
        Ok(())
    }

    /// Gives its number of pages.
    fn lock(&mut self, Leaf { sql_name: name, oid, file, .. }: &Leaf) -> Result<u64> {
        // A table that is rewritten looks empty to an older snapshot. Every connection locks it now,
        // because later it would queue behind a rewrite that waits for the others.
        for connection in &mut self.connections {
            connection.query(&format!("LOCK ONLY {name} IN ACCESS SHARE MODE"))?;
        }
        let now = self.connections[0].one(&format!(
            "SELECT pg_relation_filenode({oid}), \
             pg_relation_size({oid}) / current_setting('block_size')::int"
        ))?;
        if now.number(0).ok() != Some(*file) {
            return Err(Error::retry("postgres", format!("{name} was rewritten just as its copy began")));
        }
        now.number(1)
    }

    fn start_workers(&mut self) -> Sender<Task> {
        let (sender, tasks) = unbounded::<Task>();
        for mut connection in self.connections.drain(..self.workers) {
            let (tasks, batch_rows) = (tasks.clone(), self.batch_rows);
            std::thread::spawn(move || {
                let mut is_by_pages = true;
                for task in tasks {
                    let outcome = task.select.copy(&mut connection, batch_rows, &mut is_by_pages, |piece| {
                        task.pieces
                            .send(Ok(Some(piece)))
                            .map_err(|_| Error::retry("postgres", "the copy was given up"))
                    });
                    let failed = outcome.is_err();
                    if task.pieces.send(outcome.map(|()| None)).is_err() || failed {
                        return;
                    }
                }
            });
        }
        sender
    }

    /// Begins the chunks that there is room for.
    fn fill(&mut self) {
        if self.tasks.is_none() && self.afar.is_none() {
            self.tasks = Some(self.start_workers());
        }
        while let Some(chunk) = self.waiting.pop_front_if(|next| {
            let follows_own = self.running.back().is_some_and(|(last, _)| last.shape.name == next.shape.name);
            self.running.len() <= self.workers && !(next.is_serial && follows_own)
        }) {
            let (pieces, receiver) = bounded(PIECES_AHEAD);
            for text in chunk.selects.iter().cloned() {
                let select =
                    Select { text, parameters: chunk.parameters.clone(), is_by_pages: chunk.is_by_pages };
                if let Some(afar) = &mut self.afar {
                    afar.waiting.push_back(Split {
                        snapshot: afar.snapshot.clone(),
                        locks: chunk.locks.clone(),
                        shape: chunk.shape.clone(),
                        new_keys: chunk.new_keys,
                        time: self.time,
                        batch_rows: self.batch_rows,
                        select,
                    });
                } else if let Some(tasks) = &self.tasks {
                    let _ = tasks.send(Task { select, pieces: pieces.clone() });
                }
            }
            self.running.push_back((chunk, receiver));
        }
    }

    pub fn next(&mut self, wait: Duration) -> Result<Progress> {
        self.fill();
        let Some((chunk, pieces)) = self.running.front_mut() else { return Ok(Progress::Done) };
        // One before the slot's position, so that a copied row sorts before every change.
        let (lsn, first) = (self.lsn - 1, self.rows + 1);
        if let Some(afar) = &mut self.afar {
            let Some(piece) = afar.next(wait)? else { return Ok(Progress::Waiting) };
            if let Some(mut batches) = piece {
                self.rows += split::number(&mut batches, |before| Numbering::Log(lsn, first + before));
                return Ok(Progress::Rows(Event::Staged(batches)));
            }
        } else if let Some(piece) = match pieces.recv_timeout(wait) {
            Ok(piece) => piece?,
            Err(RecvTimeoutError::Timeout) => return Ok(Progress::Waiting),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::retry("postgres", "a connection of the copy has ended"));
            }
        } {
            let (shape, new_keys, time) = (chunk.shape.clone(), chunk.new_keys, self.time);
            let (bytes, rows) = (piece.0.len(), piece.1);
            self.rows += rows as u64;
            let decode = Box::new(move || Ok(vec![decode(&shape, &piece, (lsn, first), time, new_keys)?]));
            return Ok(Progress::Rows(Event::Job(Job { rows, bytes, decode })));
        }
        chunk.selects.pop();
        if !chunk.selects.is_empty() {
            return Ok(Progress::Waiting);
        }
        self.pages.entry(chunk.shape.name.clone()).or_default().0 += chunk.pages.end - chunk.pages.start;
        Ok(self.running.pop_front().map_or(Progress::Done, |(chunk, _)| Progress::Copied(chunk)))
    }

    pub fn upcoming(&self) -> Option<&Chunk> {
        self.running.front().map(|(chunk, _)| chunk).or(self.waiting.front())
    }

    pub fn progress(&self, table: &str) -> Option<f64> {
        self.pages.get(table).map(|&(done, all)| done as f64 / all.max(1) as f64)
    }

    pub fn backlog(&self) -> Option<Backlog> {
        let (done, all) = self.pages.values().fold((0, 0), |sum, pages| (sum.0 + pages.0, sum.1 + pages.1));
        let (next, done) = (self.upcoming()?, done as f64 / all as f64);
        Some(Backlog { what: format!("the snapshot (now {})", next.shape.name), done })
    }
}

impl Select {
    /// `is_by_pages`: the connection is set up for that.
    pub fn copy(
        &self,
        connection: &mut Connection,
        batch_rows: usize,
        is_by_pages: &mut bool,
        mut take: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let (mut piece, mut header): (Piece, _) = ((Vec::new(), 0), COPY_HEADER_BYTES);
        if std::mem::replace(is_by_pages, self.is_by_pages) != self.is_by_pages {
            connection.query(&format!("SET enable_seqscan = {}", !self.is_by_pages))?;
        }
        // `COPY` takes no parameters. A query's rows in binary look the same, without the header.
        if self.parameters.is_empty() {
            connection.start(&format!("COPY ({}) TO STDOUT (FORMAT binary)", self.text))?;
        } else {
            header = 0;
            connection.start_binary(&self.text, &self.parameters)?;
        }
        loop {
            let (tag, body) = connection.next_message()?;
            // Postgres sends a row to a message.
            if matches!(tag, b'd' | b'D') {
                let row = body.get(std::mem::take(&mut header)..).ok_or_else(garbled)?;
                if !matches!(row, [] | [0xff, 0xff]) {
                    piece.0.extend_from_slice(row);
                    piece.1 += 1;
                }
            }
            if piece.1 >= batch_rows || piece.0.len() >= PIECE_BYTES || (tag == b'Z' && piece.1 > 0) {
                let next = (Vec::with_capacity(piece.0.len() * 9 / 8), 0);
                take(std::mem::replace(&mut piece, next))?;
            }
            if tag == b'Z' {
                return Ok(());
            }
        }
    }
}
