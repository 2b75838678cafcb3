//! Reads files one after another, each whole within one sync.

mod afar;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Backlog, Boundary, Event, ReadRequest, Reader, TableState, TableStatus};
use weir_core::{Error, Result};
use weir_records::Columns;
use weir_records::infer::Survey;

use self::afar::Afar;
use crate::arrivals::Arrivals;
use crate::config::Config;
use crate::content::{Content, Jobs, Target};
use crate::digest::Digest;
use crate::handle::Handle;
use crate::input::unreadable;
use crate::listing::File;
use crate::survey::{sample, survey};

/// The member of a position that counts the files so far. Early positions lack it.
pub const FILES_READ: &str = "files";
const RECHECK: Duration = Duration::from_millis(25);
const POLL: Duration = Duration::from_millis(250);
const IDLE_POLL: Duration = Duration::from_secs(1);
/// An object store charges for each listing, so it is asked so many times less often.
const REMOTE_FACTOR: u32 = 5;
const IDLE_AFTER: Duration = Duration::from_secs(2);

fn changed(file: &File) -> Error {
    Error::retry("files", format!("{} changed while it was being read, and none of it was taken", file.name))
}

pub struct FileReader {
    config: Arc<Config>,
    request: ReadRequest,
    arrivals: Arrivals,
    columns: Columns,
    queue: VecDeque<File>,
    /// Bytes of the queue when it was filled, and of those the ones read.
    progress: (u64, u64),
    /// The file being read, with a handle that shares the reader's offset.
    current: Option<(File, Handle, Jobs)>,
    digest: Digest,
    afar: Option<Afar>,
    next_poll: Instant,
    last_arrival: Instant,
    /// Whether the last poll left nothing that is about to be ready.
    complete: bool,
    caught_up: bool,
    files_read: Option<u64>,
    /// The last position, if files may have been waiting at it. They may go unread, and take their lag along.
    behind_at: Option<serde_json::Value>,
}

impl FileReader {
    pub fn new(config: Arc<Config>, request: ReadRequest) -> Result<Self> {
        let (columns, arrivals) = (
            Columns::new(config.declared.as_ref(), request.position.as_ref())?,
            Arrivals::new(config.clone(), request.state.clone()),
        );
        if !columns.is_empty() {
            (request.announce)(&config.table(&columns))?;
        }
        let (queue, next_poll) = (VecDeque::new(), Instant::now());
        Ok(Self {
            files_read: request.position.as_ref().map_or(Some(0), |position| position[FILES_READ].as_u64()),
            behind_at: request.position.clone(),
            afar: request.executors.clone().map(Afar::new),
            config,
            request,
            arrivals,
            columns,
            queue,
            progress: (0, 0),
            current: None,
            digest: Digest::default(),
            next_poll,
            last_arrival: next_poll,
            complete: false,
            caught_up: false,
        })
    }

    fn start(&mut self, file: &File, handle: &Handle) -> Result<Jobs> {
        let config = self.config.clone();
        if self.columns.is_empty() {
            self.columns.extend(sample(&config, &self.columns, [file].into_iter().chain(&self.queue))?);
        } else if self.columns.inferred {
            self.columns.extend(sample(&config, &self.columns, [file].into_iter())?);
        }
        if self.columns.is_empty() {
            let mut seen = Survey::default();
            survey(&config, &self.columns, file, None, &mut seen)?;
            let Some((line, why)) = seen.unusable else { return Ok(Box::new(|| Ok(None))) };
            return Err(unreadable(
                &file.name,
                format!("no columns can be inferred from it; line {line}: {why}"),
            ));
        }
        self.columns.check_limits().map_err(|error| error.within(format!("cannot read {}", file.name)))?;
        let Content { jobs, digest, guesses } = Content::open(&config, &self.target()?, file, handle, None)?;
        guesses.iter().for_each(|guess| tracing::warn!("{guess}"));
        self.digest = digest;
        Ok(jobs)
    }

    /// Announces the table with its present columns.
    fn target(&self) -> Result<Target> {
        let (columns, key) = (&self.columns, (self.request.announce)(&self.config.table(&self.columns))?);
        Ok(Target {
            columns: columns.clone(),
            key: key.iter().filter_map(|name| columns.find(name)).collect(),
            batch_rows: self.request.rows_of(columns.schema.fields().len()),
        })
    }

    /// `hash` is that of its bytes, if it is known.
    fn finish(&mut self, file: &File, hash: Option<[u8; 8]>) -> Result<Boundary> {
        let state = vec![self.arrivals.mark_read(file, hash)?];
        self.progress.1 += file.stamp.size;
        let behind_since = self.queue.iter().take(1000).map(|file| file.stamp.modified_nanos / 1000).min();
        let mut position = self.columns.position();
        self.files_read = self.files_read.map(|files| files + 1);
        position[FILES_READ] = self.files_read.into();
        self.behind_at = behind_since.map(|_| position.clone());
        Ok(Boundary { state, ..self.boundary(position, behind_since) })
    }

    fn boundary(&self, position: serde_json::Value, behind_since: Option<i64>) -> Boundary {
        let status = TableStatus::new(self.config.name.clone(), TableState::Incremental);
        Boundary {
            position,
            state: Vec::new(),
            tables: vec![TableStatus { behind_since, ..status }],
            urgent: false,
        }
    }
}

impl Reader for FileReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        if let Some((file, handle, mut jobs)) = self.current.take() {
            // An object that is replaced is not damaged.
            let replaced = |error| if file.is_unchanged()? { Err(handle.blame(error)) } else { Ok(None) };
            let Some(job) = jobs().or_else(replaced)? else {
                let hash = std::mem::take(&mut self.digest).of_whole(file.stamp.size);
                let boundary = self.finish(&file, hash)?;
                return if file.is_unchanged()? {
                    Ok(Event::Boundary(boundary))
                } else {
                    Err(changed(&file))
                };
            };
            self.current = Some((file, handle, jobs));
            return Ok(Event::Job(job));
        }
        if let Some(mut afar) = self.afar.take() {
            let event = self.next_afar(&mut afar, wait);
            self.afar = Some(afar);
            if let Some(event) = event? {
                return Ok(event);
            }
        }
        if let Some(file) = self.queue.pop_front() {
            if file.is_unchanged()? {
                let handle = Handle::open(&file)?;
                let jobs = self.start(&file, &handle).map_err(|error| handle.blame(error))?;
                self.current = Some((file, handle, jobs));
            } else {
                (self.complete, self.next_poll) = (false, Instant::now());
                self.queue.clear();
            }
        } else if let Some(position) = self.behind_at.take_if(|_| self.complete) {
            return Ok(Event::Boundary(self.boundary(position, None)));
        } else if self.complete && !self.caught_up {
            self.caught_up = true;
            return Ok(Event::CaughtUp);
        } else if Instant::now() < self.next_poll {
            std::thread::sleep(wait.min(self.next_poll.saturating_duration_since(Instant::now())));
        } else {
            let started = Instant::now();
            let (ready, held_back) = self.arrivals.poll()?;
            self.progress = (ready.iter().map(|file| file.stamp.size).sum(), 0);
            (self.queue, self.complete) = (ready.into(), !held_back);
            if held_back || !self.queue.is_empty() {
                self.last_arrival = started;
            }
            let usual = match (self.last_arrival.elapsed() < IDLE_AFTER, self.config.location.is_remote()) {
                (true, false) => POLL,
                (true, true) => IDLE_POLL,
                (false, false) => weir_core::beat::until_next(IDLE_POLL),
                (false, true) => IDLE_POLL * REMOTE_FACTOR,
            };
            let pause =
                if held_back && !self.caught_up { RECHECK } else { self.config.poll.unwrap_or(usual) };
            // A huge folder is looked at less often, so that looking does not take a core.
            self.next_poll = Instant::now() + pause.max(started.elapsed() * 4);
        }
        Ok(Event::Nothing)
    }

    fn backlog(&self) -> Option<Backlog> {
        let (total, finished) = self.progress;
        let within = self.current.as_ref().map(|(_, handle, _)| handle.offset());
        let files = self.queue.len() + usize::from(within.is_some());
        let done = (finished + within.unwrap_or(0)) as f64 / total as f64;
        (files > 0)
            .then(|| Backlog { what: format!("the backlog ({files} file(s) left)"), done: done.min(1.0) })
    }

    fn acknowledge(&mut self, _: &serde_json::Value) -> Result<()> {
        Ok(())
    }
}
