//! The thread that polls a flow's databases, and the reader that takes what it finds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use weir_core::source::{Backlog, Boundary, Event, Job, ReadRequest, Reader, TableStatus};
use weir_core::{Error, Result, ResultExt, names};
use weir_database::Selection;

use crate::config::Config;
use crate::connection::{Address, Connection};
use crate::database::Database;
use crate::position::{DatabaseState, Position, TableState};
use crate::tables;

/// How often a pattern looks for databases, and an idle flow's position moves on.
const LOOK_AROUND_EVERY: Duration = Duration::from_secs(5);
const AFTER_AN_OUTAGE: Duration = Duration::from_secs(2);
/// The pause while the flow waits for something other than changes.
const SHORT_PAUSE: Duration = Duration::from_millis(100);

enum Message {
    Event(Event),
    Backlog(Option<Backlog>),
}

/// What every database of a flow needs.
pub struct Shared {
    pub config: Arc<Config>,
    pub address: Address,
    pub default_database: String,
    pub request: ReadRequest,
    messages: Sender<Result<Message>>,
}

impl Shared {
    fn send(&self, message: Message) -> Result<()> {
        self.messages.send(Ok(message)).map_err(|_| Error::retry("stopped", "the flow has stopped"))
    }

    pub fn send_job(&self, job: Job) -> Result<()> {
        self.send_rows(Event::Job(job))
    }

    pub fn send_rows(&self, rows: Event) -> Result<()> {
        self.send(Message::Event(rows))
    }

    pub fn selects(&self, table: &TableState) -> bool {
        self.config.choice.selection.includes(&table.path, &self.default_database)
    }
}

pub struct SqlServerReader {
    messages: Receiver<Result<Message>>,
    acknowledge: Sender<serde_json::Value>,
    backlog: Option<Backlog>,
}

impl SqlServerReader {
    pub fn open(config: Arc<Config>, request: ReadRequest) -> Result<Self> {
        let (address, position) = (config.address()?, Position::parse(request.position.as_ref())?);
        let mut server = Connection::open(&address, None)?;
        let (default_database, found) = tables::databases(&mut server, &config.choice)?;
        let ((sender, messages), (acknowledge, acknowledged)) = (bounded(2), unbounded());
        let mut poller = Poller {
            server: matches!(config.choice.selection, Selection::Pattern(..)).then_some(server),
            durable: request.position.clone(),
            shared: Shared { config, address, default_database, request, messages: sender },
            databases: Vec::new(),
            retired: Vec::new(),
            acknowledged,
            told: None,
        };
        for mut state in position.databases {
            let (shared, is_found) =
                (&poller.shared, found.iter().any(|name| names::same(name, &state.name)));
            let has_left =
                |table: &TableState| !shared.selects(table) || (!is_found && shared.config.lets_go_of(table));
            state.tables.iter_mut().for_each(|table| table.stay.left |= has_left(table));
            if !state.tables.iter().all(has_left) {
                poller.databases.push(Database::new(state));
            } else {
                poller.retired.push(state);
            }
        }
        poller.add(found);
        // It ends at its next message once the reader is gone.
        std::thread::spawn(move || {
            if let Err(error) = poller.run() {
                let _ = poller.shared.messages.send(Err(error));
            }
        });
        Ok(Self { messages, acknowledge, backlog: None })
    }
}

impl Reader for SqlServerReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        loop {
            match self.messages.recv_timeout(wait) {
                Ok(message) => match message? {
                    Message::Event(event) => return Ok(event),
                    Message::Backlog(backlog) => self.backlog = backlog,
                },
                Err(RecvTimeoutError::Timeout) => return Ok(Event::Nothing),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::bug("polling SQL Server panicked")),
            }
        }
    }

    fn backlog(&self) -> Option<Backlog> {
        self.backlog.clone()
    }

    fn acknowledge(&mut self, position: &serde_json::Value) -> Result<()> {
        let _ = self.acknowledge.send(position.clone());
        Ok(())
    }
}

struct Poller {
    shared: Shared,
    /// For finding the databases of a pattern.
    server: Option<Connection>,
    databases: Vec<Database>,
    /// Those whose tables have all left the flow.
    retired: Vec<DatabaseState>,
    acknowledged: Receiver<serde_json::Value>,
    durable: Option<serde_json::Value>,
    /// The statuses of the last boundary.
    told: Option<Vec<TableStatus>>,
}

impl Poller {
    fn add(&mut self, names: Vec<String>) {
        for name in names {
            if self.databases.iter().all(|known| !names::same(&known.state.name, &name)) {
                let known = self.retired.extract_if(.., |state| names::same(&state.name, &name)).next();
                self.databases
                    .push(Database::new(known.unwrap_or(DatabaseState { name, ..DatabaseState::default() })));
            }
        }
    }

    fn run(&mut self) -> Result<()> {
        let (mut caught_up, mut looked_around) = (false, Instant::now());
        loop {
            let (mut moved, mut busy) = (looked_around.elapsed() >= LOOK_AROUND_EVERY, false);
            if moved {
                looked_around = Instant::now();
                let found =
                    self.server.as_mut().map(|server| tables::databases(server, &self.shared.config.choice));
                self.add(found.transpose()?.unwrap_or_default().1);
            }
            for index in 0..self.databases.len() {
                let (changed, more) = self.round(index)?;
                (moved, busy) = (moved || changed, busy || more);
            }
            let (reachable, out): (Vec<&Database>, Vec<&Database>) =
                self.databases.iter().partition(|it| it.outage.is_none());
            let arrives = !caught_up && reachable.iter().all(|database| database.has_caught_up());
            // While some databases can be read, the others are tried again here and do not stop the flow.
            let outage = out
                .iter()
                .filter(|it| self.server.is_none() || !it.state.tables.is_empty())
                .find_map(|it| it.outage.clone());
            let outage = outage.filter(|_| reachable.is_empty() || (arrives && self.shared.request.once));
            let waits = !caught_up || reachable.iter().any(|database| database.awaits_commit);
            self.boundary(moved || arrives)?;
            outage.map_or(Ok(()), |(error, _)| Err(error))?;
            if arrives {
                caught_up = true;
                self.shared.send(Message::Event(Event::CaughtUp))?;
            }
            let poll = self.shared.config.poll;
            let deadline = Instant::now()
                + if busy {
                    Duration::ZERO
                } else if waits {
                    poll.min(SHORT_PAUSE)
                } else {
                    poll
                };
            loop {
                match self.acknowledged.recv_deadline(deadline) {
                    Ok(position) => self.durable = Some(position),
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        }
    }

    /// Says whether there is something to commit, and whether there is more to do at once.
    fn round(&mut self, index: usize) -> Result<(bool, bool)> {
        let (database, shared) = (&mut self.databases[index], &self.shared);
        if database.outage.as_ref().is_some_and(|(_, since)| since.elapsed() < AFTER_AN_OUTAGE) {
            return Ok((false, false));
        }
        let looked = database.look(shared);
        database.outage = looked.as_ref().err().map(|error| (error.clone(), Instant::now()));
        let Ok(catalog) = looked else { return Ok((false, false)) };
        let reviewed = catalog.map(|catalog| database.review(catalog, shared)).transpose()?.is_some();
        database.tend(shared, self.durable.as_ref())?;
        let (read, more) = database.read_changes(shared)?;
        database.settle();
        // A copy that keeps failing must not take back the changes that were read.
        if read && database.state.tables.iter().any(|table| table.copy.is_some()) {
            self.boundary(true)?;
        }
        let database = &mut self.databases[index];
        let copied = database.copy(&self.shared)?;
        Ok((reviewed || read || copied, more || copied || database.is_unsettled()))
    }

    /// Sends one if it is `due`, or if there is anything new to show.
    fn boundary(&mut self, due: bool) -> Result<()> {
        let tables: Vec<TableStatus> =
            self.databases.iter().flat_map(|database| database.statuses(&self.shared)).collect();
        let urgent = self.databases.iter().any(|database| database.awaits_commit);
        if !due && !urgent && self.told.as_ref() == Some(&tables) {
            return Ok(());
        }
        let states = self.databases.iter().map(|database| &database.state).chain(&self.retired);
        let position = Position { databases: states.filter(|state| !state.tables.is_empty()).collect() };
        let position = serde_json::to_value(position).or_bug()?;
        self.told = Some(tables.clone());
        self.shared.send(Message::Backlog(self.databases.iter().find_map(Database::backlog)))?;
        self.shared.send(Message::Event(Event::Boundary(Boundary {
            position,
            tables,
            urgent,
            state: Vec::new(),
        })))
    }
}
