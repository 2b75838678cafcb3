//! What the monitor tells, as the HTTP API sends it. The comments are the API's documentation.

use std::collections::BTreeMap;

use arrow::datatypes::{FieldRef, Schema};
use chrono::{DateTime, SecondsFormat};
use serde::{Serialize, Serializer};
use utoipa::ToSchema;
use weir_core::types;

pub use crate::flow::status::Counts;

/// A time, as in RFC 3339.
#[derive(Debug, Clone, Copy, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub i64);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = DateTime::from_timestamp_micros(self.0).unwrap_or_default();
        serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

/// Only a flow is `PAUSED`, `DELAYED` or `COMPLETED`, and only a view or a sink is `WAITING` or `BUILDING`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum FlowState {
    Running,
    Paused,
    Delayed,
    Failed,
    Completed,
    Waiting,
    Building,
    Rebuilding,
}

impl FlowState {
    pub const ALL: [Self; 8] = [
        Self::Running,
        Self::Paused,
        Self::Delayed,
        Self::Failed,
        Self::Completed,
        Self::Waiting,
        Self::Building,
        Self::Rebuilding,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FlowKind {
    Flow,
    View,
    Sink,
}

/// `query` is all the work of a view or a sink before its commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    Decode,
    Transformation,
    Validation,
    Deduplication,
    Write,
    Query,
    Commit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TableState {
    New,
    SnapshotReplication,
    IncrementalReplication,
    Completed,
    Failed,
}

#[derive(Serialize, ToSchema)]
pub struct Overview {
    pub at: Time,
    pub started_at: Time,
    /// Why no flow can commit, as `/readyz` says it.
    pub hindrance: Option<&'static str>,
    pub sources: Vec<Source>,
    /// Those that are declared or written, spelled as SQL takes them.
    pub tables: Vec<String>,
    /// With views and sinks, by name.
    pub flows: Vec<Flow>,
}

#[derive(Serialize, ToSchema)]
pub struct Source {
    pub name: String,
    pub r#type: String,
}

/// A flow, a view or a sink.
#[derive(Serialize, ToSchema)]
pub struct Flow {
    pub name: String,
    pub kind: FlowKind,
    pub state: FlowState,
    /// Also while it is paused or has failed. A flow's tables take no new changes meanwhile.
    pub is_rebuilding: bool,
    /// Why it or one of its tables has failed or waits. The reader gets none.
    pub error: Option<String>,
    pub sources: Vec<String>,
    /// The inputs of a view or a sink, or the tables that a flow joins.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    /// Since it was created, cleaned or rebuilt.
    pub counts: Counts,
    /// Changes read in a second, over the last 10 to 15 seconds.
    pub rate: f64,
    /// Changes quarantined, likewise.
    pub quarantine_rate: f64,
    /// The age in seconds of the oldest change known to be waiting, or the `silence` if that is longer.
    pub lag: Option<f64>,
    /// The seconds for which its source has not answered, from 30 on.
    pub silence: Option<f64>,
    /// When it last committed changes.
    pub last_sync_at: Option<Time>,
    pub backlog: Option<Backlog>,
    pub source_tables: TableTally,
    pub plugins: Vec<String>,
}

/// A snapshot, a build or a store of changes that is being worked through.
#[derive(Serialize, ToSchema)]
pub struct Backlog {
    pub what: String,
    /// From 0 to 1.
    pub done: f64,
}

#[derive(Serialize, ToSchema)]
pub struct TableTally {
    pub total: usize,
    pub failed: usize,
    /// They cannot start until a person mends something.
    pub waiting: usize,
    pub copying: usize,
}

#[derive(Serialize, ToSchema)]
pub struct FlowDetails {
    #[serde(flatten)]
    pub flow: Flow,
    /// The table of its rejected rows, which exists once there has been one.
    pub quarantine: String,
    /// It stays after a recovery. The reader gets none.
    pub last_error: Option<String>,
    /// Whether it takes `ALTER FLOW … RESTART TABLE`.
    pub can_restart_tables: bool,
    /// Since the server started, as are the stages, costs and rules.
    pub recent_counts: Counts,
    pub recent_syncs: u64,
    pub stages: Vec<Stage>,
    /// By plugin. The sinks of one table share theirs.
    pub plugin_costs: Vec<NamedCost>,
    pub rules: Vec<Rule>,
    /// By name.
    pub tables: Vec<Table>,
    /// The last 50 that read a change or carried out a statement, newest first.
    pub syncs: Vec<PastSync>,
}

#[derive(Serialize, ToSchema)]
pub struct Stage {
    pub step: Step,
    /// Of a transformation or a validation.
    pub name: Option<String>,
    pub plugin: Option<String>,
    /// Those that went in.
    pub rows: u64,
    /// Summed over threads.
    pub seconds: f64,
}

#[derive(Serialize, ToSchema)]
pub struct Cost {
    pub calls: u64,
    /// In the calls that succeeded.
    pub rows: u64,
    /// Calls that trapped or returned an error.
    pub failures: u64,
    pub seconds: f64,
}

#[derive(Serialize, ToSchema)]
pub struct NamedCost {
    pub name: String,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Serialize, ToSchema)]
pub struct Rule {
    /// A validation, or another stage or step in which changes have failed.
    pub name: String,
    /// Those that broke it, whatever its action.
    pub changes: u64,
}

/// A table of a flow's source.
#[derive(Serialize, ToSchema)]
pub struct Table {
    pub name: String,
    pub state: TableState,
    /// It is `NEW`, and cannot start until a person mends something.
    pub is_waiting: bool,
    /// Of its copy, from 0 to 1.
    pub progress: Option<f64>,
    pub lag: Option<f64>,
    /// The reader gets none.
    pub error: Option<String>,
    pub warnings: Vec<String>,
    pub destination: Option<String>,
    /// Since the server started.
    pub counts: Counts,
}

#[derive(Serialize, ToSchema)]
pub struct PastSync {
    pub sync: u64,
    pub committed_at: Time,
    /// From its first change to its commit.
    pub seconds: f64,
    pub counts: Counts,
    pub rules: BTreeMap<String, u64>,
    /// The answer of the statement that it carried out.
    pub note: Option<String>,
}

/// The lists have a value for each step that has ended since the server started.
#[derive(Debug, Serialize, ToSchema)]
pub struct Series {
    /// In seconds: 5 for up to an hour, else 60.
    pub step: u32,
    /// The end of each step, in seconds since 1970.
    pub at: Vec<i64>,
    pub rate: Vec<f64>,
    pub quarantine_rate: Vec<f64>,
    /// The largest in the step.
    pub lag: Vec<Option<f32>>,
}

#[derive(Serialize, ToSchema)]
pub struct History {
    /// The last 50, newest first.
    pub revisions: Vec<Revision>,
}

#[derive(Serialize, ToSchema)]
pub struct Revision {
    /// Unknown if the catalog has no time for it.
    pub at: Option<Time>,
    /// Its own, then those of what it names.
    pub statements: Vec<Definition>,
}

#[derive(Serialize, ToSchema)]
pub struct Definition {
    pub kind: String,
    pub name: String,
    pub sql: String,
}

#[derive(Serialize, ToSchema)]
pub struct Quarantines {
    /// Those that hold rows, or cannot be read.
    pub flows: Vec<Quarantine>,
}

#[derive(Serialize, ToSchema)]
pub struct Quarantine {
    pub name: String,
    pub kind: FlowKind,
    pub table: String,
    pub error: Option<String>,
    /// Largest first.
    pub groups: Vec<HeldGroup>,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct HeldGroup {
    pub stage: String,
    /// As in the quarantine's column, so a row that broke several has them all here.
    pub rule: Option<String>,
    pub held: u64,
    pub first_at: Time,
    pub last_at: Time,
}

#[derive(Serialize, ToSchema)]
pub struct Column {
    pub name: String,
    pub r#type: String,
}

impl Column {
    pub fn all(schema: &Schema) -> Vec<Self> {
        let column = |it: &FieldRef| Self { name: it.name().clone(), r#type: types::name(it.data_type()) };
        schema.fields().iter().map(column).collect()
    }
}

#[derive(Serialize, ToSchema)]
pub struct RecordColumns {
    pub columns: Vec<Column>,
}

#[derive(Serialize, ToSchema)]
pub struct Plugins {
    pub plugins: Vec<Plugin>,
}

#[derive(Serialize, ToSchema)]
pub struct Plugin {
    pub name: String,
    /// Its roles, separated by commas.
    pub exports: String,
    pub functions: Vec<String>,
    /// Why its file is not what is in force.
    pub problem: Option<String>,
    pub is_rolled_back: bool,
    pub limits: BTreeMap<String, String>,
    /// Flows, views and sinks.
    pub used_by: Vec<String>,
    pub stages: Vec<String>,
    /// Newest first. The first is in force.
    pub versions: Vec<PluginVersion>,
    /// Of all its versions since the server started, by flow, view, or table of sinks.
    pub costs: Vec<NamedCost>,
}

#[derive(Serialize, ToSchema)]
pub struct PluginVersion {
    /// The SHA-256 of its file.
    pub hash: String,
    pub taken_at: Time,
    /// Since the server started, with its calls in queries.
    pub cost: Cost,
}

#[derive(Serialize, ToSchema)]
pub struct PluginLog {
    /// The last 200, oldest first.
    pub lines: Vec<LogLine>,
}

#[derive(Serialize, ToSchema)]
pub struct LogLine {
    pub at: Time,
    /// `debug`, `info`, `warn` or `error`.
    pub level: &'static str,
    pub flow: Option<String>,
    pub message: String,
}
