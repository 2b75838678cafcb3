//! The contract between a source of changes and the engine.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;

use serde::{Deserialize, Serialize};

use crate::split::{Executors, Staged, Take};
use crate::{Changes, Error, Located, Options, Place, Result, State, StateEntry, names};

/// A kind of source, as named by `TYPE`.
pub struct Connector {
    pub name: &'static str,
    /// Its flows keep journals unless told otherwise, and can restart a table.
    pub is_database: bool,
    /// Checks a `CREATE SOURCE` alone, without I/O or environment.
    pub validate: fn(&Declaration) -> Result<()>,
    /// Binds a source to a flow, without I/O.
    pub bind: fn(&Declaration, &Binding) -> Result<Box<dyn Source>>,
}

/// What `CREATE SOURCE` said.
#[derive(Clone)]
pub struct Declaration {
    pub name: Located,
    pub columns: Option<SchemaRef>,
    pub key: Vec<String>,
    pub options: Options,
}

/// What a flow asks of its source.
pub struct Binding<'a> {
    pub project: &'a Path,
    pub flow: &'a Located,
    /// Unique to this flow: one that is dropped and made again has another.
    pub flow_id: &'a str,
    /// The flow's options that are not `flow.*`.
    pub options: Options,
    pub place: &'a Place,
    /// How to start the flow afresh, for errors that leave no other way.
    pub rebuild_advice: String,
    /// `RECORD_KEY_FIELDS`.
    pub record_key: Vec<String>,
    /// How often each table has been told to restart.
    pub restarts: BTreeMap<String, u64>,
}

/// How to load one table of a flow afresh.
pub fn restart_advice(flow: &str, path: &[String; 3]) -> String {
    let table = path.each_ref().map(|part| names::quoted(part)).join(".");
    let statement = format!("ALTER FLOW {} RESTART TABLE {table}", names::quoted(flow));
    format!("reload the table from the source:\n{} && weir run", names::command(&statement))
}

/// A source bound to one flow.
pub trait Source: Send + Sync {
    /// Whether it reports updates and deletes, and not only new rows.
    fn has_changes(&self) -> bool;

    /// Finds the flow's tables and checks rights and settings. Changes nothing. `position` is that of
    /// a flow that has run.
    fn inspect(&self, position: Option<&serde_json::Value>) -> Result<Inspection>;

    /// Starts reading just after `request.position`.
    fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>>;

    /// Whether its readers use [`ReadRequest::executors`]: for its copies if it is a database, and else for all.
    fn has_splits(&self) -> bool {
        false
    }

    /// On an executor, reads what a reader has described, and gives the report for that reader.
    fn read_split(&self, _split: serde_json::Value, _: Take) -> Result<serde_json::Value> {
        Err(Error::bug("this source has no splits"))
    }

    /// The columns of an earlier definition of a table, as a journal has it, that the flow must no longer write.
    fn excluded(&self, _: &SourceTable) -> Vec<String> {
        Vec::new()
    }

    /// The columns at the end of each table that are about a message, not part of its row. Stages
    /// may name them, and `*` leaves them out.
    fn hidden(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether `position`, which came from a source of another name, is a place in this one.
    fn resumes(&self, _position: &serde_json::Value) -> Result<bool> {
        Ok(false)
    }

    /// Where to start in order to read again all that led to `position`, with `state`. Fails with
    /// [`no_history`] if some of it is gone.
    fn rewind(&self, _position: &serde_json::Value, _state: &dyn State) -> Result<Rewind> {
        Ok(Rewind::Present)
    }

    /// Its tables as they are now, as a source that holds nothing in a database. Only a database has them.
    fn present(&self) -> Option<Box<dyn Source>> {
        None
    }

    /// Gives back what the flow held in the source, once the flow is dropped.
    fn release(&self) -> Result<()>;
}

pub enum Rewind {
    /// Every change is still there, from this position or from the start.
    From(Option<serde_json::Value>),
    /// Changes can be read from the start, and only counting them tells whether all are there.
    Unsure,
    /// The source has its present rows, and not how they came to be.
    Present,
}

pub fn no_history(why: impl Into<String>) -> Error {
    Error::new("no-history", why)
}

#[derive(Default)]
pub struct Inspection {
    pub tables: Vec<SourceTable>,
    /// What must be mended before the flow can run.
    pub problems: Vec<Error>,
    pub warnings: Vec<String>,
}

impl Inspection {
    /// Adds warnings, or a problem.
    pub fn judge(&mut self, verdict: Result<Vec<String>>) {
        match verdict {
            Ok(warnings) => self.warnings.extend(warnings),
            Err(problem) => self.problems.push(problem),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    /// The value of `_source_table`.
    pub name: Arc<str>,
    /// Database, schema and table, for a table of a database.
    pub path: Option<[String; 3]>,
    #[serde(with = "crate::packet::schema")]
    pub schema: SchemaRef,
    pub key: Vec<String>,
    /// The columns that a delete carries, if not all, and the statement that makes it carry all.
    pub delete_carries: Option<(Vec<String>, String)>,
    /// Rises when the table is restarted, or is added to its flow again.
    pub stay: u64,
    /// Tells apart definitions of the table that have one schema, such as before and after a column is dropped.
    pub revision: String,
    /// By column, for a flow with table mappings.
    pub natives: Natives,
}

pub type Natives = BTreeMap<String, Native>;

/// What a column is in its database, beyond what its type in the table says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Native {
    /// Its data type, as AWS DMS would call it.
    pub kind: String,
    pub form: Form,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Plain,
    /// These three are stored as text.
    Number,
    Padded,
    Guid,
    /// It holds what that column's type cannot, and its name starts with that one's.
    PartOf(String),
    /// The source no longer has it. Some sources then give no [`Native`] at all.
    Dropped,
}

impl SourceTable {
    pub fn form(&self, column: &str) -> &Form {
        self.natives.get(column).map_or(&Form::Plain, |native| &native.form)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableState {
    New,
    /// Until the copy is complete and the stream has passed its end.
    Snapshot,
    Incremental,
    /// How [`Self::Incremental`] is shown if the source has no changes to follow.
    Completed,
    Failed,
}

impl TableState {
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "NEW",
            Self::Snapshot => "SNAPSHOT_REPLICATION",
            Self::Incremental => "INCREMENTAL_REPLICATION",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableStatus {
    pub name: Arc<str>,
    pub state: TableState,
    /// That of the table that the state is about.
    #[serde(default)]
    pub stay: u64,
    /// Of a copy, from 0 to 1.
    pub progress: Option<f64>,
    /// The time of the oldest change that may be unread, in microseconds. `None` if it has caught up.
    pub behind_since: Option<i64>,
    /// Why it failed, or why it does not start.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

impl TableStatus {
    pub fn new(name: impl Into<Arc<str>>, state: TableState) -> Self {
        Self {
            name: name.into(),
            state,
            stay: 0,
            progress: None,
            behind_since: None,
            error: None,
            warnings: Vec::new(),
        }
    }

    pub fn because_of(self, error: &Error) -> Self {
        Self { error: Some(error.to_string()), ..self }
    }
}

/// Answers with the source columns of the record key if the destination mirrors the table's present
/// rows, and so may be reloaded; with none if it is append only.
pub type KeyOf = Arc<dyn Fn(&SourceTable) -> Result<Vec<String>> + Send + Sync>;

/// Answers with the committed position of each flow whose source is of the same type, this one
/// included. `None` stands for a flow of the same source that has not committed yet.
pub type Peers = Arc<dyn Fn() -> Result<Vec<Option<serde_json::Value>>> + Send + Sync>;

pub struct ReadRequest {
    /// From the last [`Boundary`] that was committed.
    pub position: Option<serde_json::Value>,
    /// What committed boundaries put.
    pub state: Arc<dyn State>,
    /// Must be called for a table before its first changes and whenever its columns change. An
    /// update that changes this key is reported as a delete and an insert.
    pub announce: KeyOf,
    /// Tables that have failed. They are not read, and keep their place for a later run.
    pub paused: Vec<Arc<str>>,
    /// A batch should not be much larger.
    pub batch_rows: usize,
    /// How long a trickle of changes may be gathered into one job.
    pub gather: Duration,
    /// Without a position, read from the oldest change there is, whatever the options say.
    pub from_start: bool,
    pub peers: Peers,
    /// The flow ends when it has caught up, so nothing may be put off until later.
    pub once: bool,
    /// Those of the flow's cluster, if it has any.
    pub executors: Option<Arc<dyn Executors>>,
}

impl ReadRequest {
    /// The rows of a batch of so many columns. A missing value takes no bytes in a source, but does in a batch.
    pub fn rows_of(&self, columns: usize) -> usize {
        const MOST_VALUES: usize = 1 << 20;
        self.batch_rows.min(MOST_VALUES.div_ceil(columns.max(1)))
    }
}

/// Work that turns bytes into changes. Jobs run in parallel and take effect in the order given.
pub struct Job {
    /// An estimate, for limiting the rate.
    pub rows: usize,
    /// An estimate, for limiting memory. It should be a few megabytes at most, unless one row is larger.
    pub bytes: usize,
    pub decode: Box<dyn FnOnce() -> Result<Vec<Changes>> + Send>,
}

/// A point between transactions or files: all jobs so far may be committed, and none is in part.
#[derive(Default)]
pub struct Boundary {
    pub position: serde_json::Value,
    /// Committed with the position. For what would otherwise make it grow with age.
    pub state: Vec<StateEntry>,
    /// Of each table that is not paused, as of this point.
    pub tables: Vec<TableStatus>,
    /// The source is waiting for the commit.
    pub urgent: bool,
}

#[derive(Debug, Clone)]
pub struct Backlog {
    pub what: String,
    /// From 0 to 1.
    pub done: f64,
}

pub enum Event {
    Job(Job),
    /// Changes that executors have read. They take effect in order, as jobs do.
    Staged(Vec<Staged>),
    Boundary(Boundary),
    /// Everything that the source had when it was opened has been given, up to a boundary.
    CaughtUp,
    /// Nothing came within the time allowed.
    Nothing,
}

pub trait Reader: Send {
    fn next(&mut self, wait: Duration) -> Result<Event>;

    /// What is waiting to be read, if that is known to be more than a trickle.
    fn backlog(&self) -> Option<Backlog>;

    /// How long a server that should speak every few seconds has not. A call that blocks need not be counted.
    fn silence(&self) -> Duration {
        Duration::ZERO
    }

    /// `position` is durable, so the source may forget what lies before it. After a crash, a
    /// position may be durable without ever being acknowledged.
    fn acknowledge(&mut self, position: &serde_json::Value) -> Result<()>;
}
