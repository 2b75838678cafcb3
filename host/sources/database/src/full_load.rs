//! A flow that copies its tables once, and follows no changes.
//!
//! No later change could mend a copy that is resumed at another moment, so a table that was interrupted starts over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{StringArray, new_null_array};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use serde::{Deserialize, Serialize};
use weir_core::source::{
    Backlog, Boundary, Event, Inspection, Job, ReadRequest, Reader, Source, SourceTable, TableState,
    TableStatus,
};
use weir_core::split::{Executors, Take};
use weir_core::{Changes, Error, Op, Positions, Result, ResultExt, types};

use crate::{Choice, Stay};

pub enum Piece {
    /// A job, or staged batches.
    Rows(Event),
    /// This share of the table has been given.
    Reached(f64),
}

/// A database, as a full load needs it.
pub trait Loadable: Send + Sync + 'static {
    fn choice(&self) -> &Choice;

    /// Connects, and finds the tables in the order of their turns.
    fn begin(
        &self,
        batch_rows: usize,
        paused: &[Arc<str>],
        executors: Option<Arc<dyn Executors>>,
    ) -> Result<(Box<dyn Load + '_>, Inspection)>;

    /// As [`Source::read_split`].
    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value>;

    fn excluded(&self, table: &SourceTable) -> Vec<String>;
}

pub trait Load {
    /// `table` is one that was found, and `record_key` that of a mirror.
    fn copy(
        &mut self,
        table: &SourceTable,
        record_key: &[String],
        take: &mut dyn FnMut(Piece) -> Result<()>,
    ) -> Result<()>;
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    loads: BTreeMap<Arc<str>, Standing>,
    /// The selection that has been loaded whole, after which the database is left alone.
    completed: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Standing {
    stay: Stay,
    /// A copy has begun, has ended, and has ended in some stay.
    has_begun: bool,
    is_done: bool,
    was_loaded: bool,
    warnings: Vec<String>,
}

impl Position {
    fn parse(stored: Option<&serde_json::Value>) -> Result<Self> {
        stored.map_or(Ok(Self::default()), Self::deserialize).map_err(|_| {
            Error::new(
                "needs-rebuild",
                "this flow has followed changes until now, and cannot become a full load",
            )
            .fix("undo the change, or drop the flow and its tables")
        })
    }

    /// Gives the table its stay.
    fn admit(&mut self, table: &mut SourceTable, choice: &Choice) -> &mut Standing {
        let restarts = choice.restarts(&table.name);
        let first = || Standing { stay: Stay::first(restarts), ..Standing::default() };
        let standing = self.loads.entry(table.name.clone()).or_insert_with(first);
        standing.is_done &= !standing.stay.renew(restarts);
        table.stay = standing.stay.number;
        standing
    }
}

pub struct FullLoad<D>(pub Arc<D>);

impl<D: Loadable> Source for FullLoad<D> {
    fn has_changes(&self) -> bool {
        false
    }

    fn inspect(&self, position: Option<&serde_json::Value>) -> Result<Inspection> {
        let (mut position, (_, mut found)) = (Position::parse(position)?, self.0.begin(1, &[], None)?);
        found.tables.iter_mut().for_each(|table| _ = position.admit(table, self.0.choice()));
        Ok(found)
    }

    fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        let ((events, receiver), position) = (bounded(4), Position::parse(request.position.as_ref())?);
        let mut loader = Loader { database: self.0.clone(), request, position, events, troubled: Vec::new() };
        // It ends at its next event once the reader is gone.
        let thread = std::thread::Builder::new()
            .name("weir-load".into())
            .stack_size(weir_core::pool::STACK_BYTES)
            .spawn(move || {
                let last = loader.run().map(|()| (Event::CaughtUp, None));
                let _ = loader.events.send(last);
            });
        thread.or_retry("cluster", || "cannot start a thread".into())?;
        Ok(Box::new(LoadReader { events: Some(receiver), backlog: None }))
    }

    fn has_splits(&self) -> bool {
        true
    }

    fn read_split(&self, split: serde_json::Value, take: Take) -> Result<serde_json::Value> {
        self.0.read_split(split, take)
    }

    fn excluded(&self, table: &SourceTable) -> Vec<String> {
        self.0.excluded(table)
    }

    fn present(&self) -> Option<Box<dyn Source>> {
        Some(Box::new(Self(self.0.clone())))
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }
}

type Message = Result<(Event, Option<Backlog>)>;

struct Loader<D> {
    database: Arc<D>,
    request: ReadRequest,
    position: Position,
    events: Sender<Message>,
    /// The tables that cannot start.
    troubled: Vec<TableStatus>,
}

fn marker(table: &SourceTable, op: Op) -> Result<Job> {
    let nulls = table.schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
    let (rows, place) =
        (types::batch(table.schema.clone(), nulls, 1)?, Positions::Text(StringArray::from(vec!["0"])));
    let changes =
        Changes::new(table.name.clone(), rows, vec![op], place, vec![chrono::Utc::now().timestamp_micros()]);
    Ok(Job { rows: 1, bytes: 0, decode: Box::new(move || Ok(vec![changes])) })
}

impl<D: Loadable> Loader<D> {
    fn send(&self, event: Event, backlog: Option<Backlog>) -> Result<()> {
        self.events.send(Ok((event, backlog))).map_err(|_| Error::retry("stopped", "the flow has stopped"))
    }

    fn boundary(&self, current: Option<(&Arc<str>, f64)>, backlog: Option<Backlog>) -> Result<()> {
        let status = |(name, it): (&Arc<str>, &Standing)| {
            let (state, progress) = match current {
                _ if it.is_done => (TableState::Incremental, None),
                Some((own, share)) if own == name => (TableState::Snapshot, Some(share)),
                _ => (TableState::New, None),
            };
            TableStatus {
                stay: it.stay.number,
                progress,
                warnings: it.warnings.clone(),
                ..TableStatus::new(name.clone(), state)
            }
        };
        let is_read = |(name, it): &(&Arc<str>, &Standing)| {
            !it.stay.left
                && !self.request.paused.contains(name)
                && self.troubled.iter().all(|other| other.name != **name)
        };
        let tables = self
            .position
            .loads
            .iter()
            .filter(is_read)
            .map(status)
            .chain(self.troubled.iter().cloned())
            .collect();
        self.send(
            Event::Boundary(Boundary {
                position: serde_json::to_value(&self.position).or_bug()?,
                tables,
                ..Boundary::default()
            }),
            backlog,
        )
    }

    fn mark(&mut self, table: &SourceTable, change: impl FnOnce(&mut Standing)) {
        self.position.loads.get_mut(&table.name).map(change);
    }

    fn run(&mut self) -> Result<()> {
        let database = self.database.clone();
        let choice = database.choice();
        let is_restarted = |(name, it): (&Arc<str>, &Standing)| {
            !it.stay.left && it.stay.is_told_to_restart(choice.restarts(name))
        };
        if self.position.completed.as_ref() == Some(&choice.selected_by)
            && !self.position.loads.iter().any(is_restarted)
        {
            return self.boundary(None, None);
        }
        self.position.completed = None;
        let (mut load, Inspection { mut tables, mut problems, warnings }) =
            database.begin(self.request.batch_rows, &self.request.paused, self.request.executors.clone())?;
        let is_loaded = |name: &Arc<str>| {
            self.position.loads.get(name).is_some_and(|it| it.is_done && !is_restarted((name, it)))
        };
        problems.retain(|problem| {
            !problem.table.as_ref().is_some_and(|it| is_loaded(it) || self.request.paused.contains(it))
        });
        tables.retain(|table| {
            problems.iter().all(|it| it.table.as_ref() != Some(&table.name))
                && !self.request.paused.contains(&table.name)
        });
        problems.first().cloned().map_or(Ok(()), Err)?;
        for (name, standing) in
            self.position.loads.iter_mut().filter(|(name, _)| !self.request.paused.contains(name))
        {
            standing.stay.left |= tables.iter().all(|table| table.name != *name);
        }
        for table in &mut tables {
            let own =
                warnings.iter().filter(|it| it.starts_with(&format!("{}:", table.name))).cloned().collect();
            self.position.admit(table, choice).warnings = own;
        }
        tables.retain(|table| !self.position.loads[&table.name].is_done);
        for (done, table) in tables.iter().enumerate() {
            let what = format!("the full load (now {})", table.name);
            let backlog = |share: f64| {
                Some(Backlog { what: what.clone(), done: (done as f64 + share) / tables.len() as f64 })
            };
            let record_key = match (self.request.announce)(table) {
                Err(error) if error.can_wait => {
                    self.troubled
                        .push(TableStatus::new(table.name.clone(), TableState::New).because_of(&error));
                    continue;
                }
                key => key?,
            };
            let Standing { has_begun, was_loaded, .. } = self.position.loads[&table.name];
            if has_begun {
                self.send(
                    Event::Job(marker(table, if was_loaded { Op::Reload } else { Op::StartOver })?),
                    backlog(0.0),
                )?;
            }
            self.mark(table, |it| it.has_begun = true);
            self.boundary(Some((&table.name, 0.0)), backlog(0.0))?;
            let mut share = 0.0;
            let mut take = |piece| match piece {
                Piece::Rows(rows) => self.send(rows, backlog(share)),
                Piece::Reached(now) => {
                    share = now;
                    self.boundary(Some((&table.name, share)), backlog(share))
                }
            };
            load.copy(table, &record_key, &mut take).map_err(|error| error.of_table(table.name.clone()))?;
            self.mark(table, |it| (it.is_done, it.was_loaded) = (true, true));
            self.boundary(None, backlog(1.0))?;
        }
        let is_whole = self.troubled.is_empty() && self.request.paused.is_empty();
        self.position.completed = is_whole.then(|| choice.selected_by.clone());
        self.boundary(None, None)
    }
}

struct LoadReader {
    /// Until it has caught up.
    events: Option<Receiver<Message>>,
    backlog: Option<Backlog>,
}

impl Reader for LoadReader {
    fn next(&mut self, wait: Duration) -> Result<Event> {
        let Some(events) = &self.events else {
            std::thread::sleep(wait);
            return Ok(Event::Nothing);
        };
        let event;
        (event, self.backlog) = match events.recv_timeout(wait) {
            Ok(message) => message?,
            Err(RecvTimeoutError::Timeout) => return Ok(Event::Nothing),
            Err(RecvTimeoutError::Disconnected) => return Err(Error::bug("a full load panicked")),
        };
        self.events.take_if(|_| matches!(event, Event::CaughtUp));
        Ok(event)
    }

    fn backlog(&self) -> Option<Backlog> {
        self.backlog.clone()
    }

    fn acknowledge(&mut self, _: &serde_json::Value) -> Result<()> {
        Ok(())
    }
}
