//! What a flow tells about itself: counts and progress while it runs, its tables' states and its failures.

use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_core::source::{Backlog, TableState, TableStatus};
use weir_core::{Error, Result, ResultExt};

use super::delay::Delay;
use super::notify::Hook;
use crate::Project;
use crate::monitor::meter::Meter;
use crate::tables::TableName;

const FAILURE: &str = "failure.txt";
const TABLES: &str = "tables.json";
const SHOWN: &str = "state.json";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    #[default]
    Running,
    Paused,
    Delayed,
    Failed,
    Completed,
}

impl State {
    pub fn of(paused: bool, failed: bool, late: bool, tables: &[TableReport]) -> Self {
        let done = !tables.is_empty() && tables.iter().all(|it| it.status.state == TableState::Completed);
        let states =
            [(paused, Self::Paused), (failed, Self::Failed), (done, Self::Completed), (late, Self::Delayed)];
        states.into_iter().find(|(holds, _)| *holds).map_or(Self::Running, |(_, state)| state)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// What was last told of a flow.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub state: State,
    pub last_error: Option<String>,
    /// It has failed without carrying out the orders up to this one.
    pub stuck: u64,
    /// The orders up to this one are carried out, and show in its tables.
    pub obeyed: u64,
}

impl Shown {
    fn store(&self, project: &Project, flow_id: &str) -> Result<()> {
        project.flow_store(flow_id)?.put(SHOWN, serde_json::to_vec(self).or_bug()?)
    }
}

/// Source changes. Each that is read is then written, quarantined or dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Counts {
    pub read: u64,
    pub written: u64,
    pub quarantined: u64,
    pub dropped: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.quarantined += other.quarantined;
        self.dropped += other.dropped;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, written, quarantined, dropped } = self;
        write!(f, "{read} read, {written} written, {quarantined} quarantined, {dropped} dropped")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableReport {
    pub status: TableStatus,
    pub destination: Option<TableName>,
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub flow: String,
    /// By this process.
    pub committed: Counts,
    /// Read since the last sync.
    pub uncommitted: u64,
    pub backlog: Option<Backlog>,
    /// Why the whole flow is not running.
    pub error: Option<Error>,
    /// Errors that were laid at one table's door, so that the flow could go on.
    pub failed_tables: Vec<Error>,
    /// As the source last told of them.
    pub(crate) tables: Arc<Vec<TableReport>>,
    /// The number of times that it has caught up, or committed changes.
    pub(crate) progress: u64,
    /// It has been tried again since it last caught up.
    pub(crate) retried: bool,
    pub(crate) paused: bool,
    /// Since it was last started, it has caught up, failed or ended.
    pub(crate) is_settled: bool,
    pub(crate) delay: Delay,
    /// The source's time of the first change that is read and not committed, in microseconds.
    pub(crate) waiting_since: Option<i64>,
    pub(crate) stuck: u64,
    pub(crate) hook: Hook,
    /// It is told all that is recorded.
    pub(crate) meter: Arc<Meter>,
    /// Of the job of a view or a table: one for the view, or for each sink.
    pub(crate) parts: Option<Vec<Report>>,
}

impl Report {
    pub fn has_failed(&self) -> bool {
        self.failures().next().is_some()
    }

    /// Whether every table waits for a person, so that nothing is read.
    pub fn is_waiting(&self) -> bool {
        let waits = |it: &TableReport| it.status.state == TableState::New && it.status.error.is_some();
        !self.tables.is_empty() && self.tables.iter().all(waits)
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        let in_source = self.tables.iter().filter(|it| it.status.state == TableState::Failed);
        let errors = self.error.iter().chain(&self.failed_tables).map(Error::to_string);
        errors.chain(in_source.filter_map(|it| it.status.error.clone()))
    }

    /// Keeps the flow's failures and its tables' states in the lake, for `SHOW`.
    pub(crate) fn record(&mut self, project: &Project, flow_id: &str) -> Result<()> {
        let (store, mut tables) = (project.flow_store(flow_id)?, self.tables.to_vec());
        if tables.is_empty() && self.has_failed() {
            self.meter.lock().failure = self.failures().next();
            tables = self::tables(project, flow_id)?;
        }
        let fatal = self.error.iter().filter(|error| error.class != weir_core::Class::Retry);
        for (name, error) in fatal.chain(&self.failed_tables).filter_map(|it| Some((it.table.clone()?, it))) {
            let at = tables.iter().position(|it| it.status.name == name).unwrap_or(tables.len());
            let status = TableStatus::new(name, TableState::Failed);
            tables.extend((at == tables.len()).then_some(TableReport { status, destination: None }));
            (tables[at].status.state, tables[at].status.error) =
                (TableState::Failed, Some(error.to_string()));
        }
        let failure = Some(self.failures().collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty());
        let stored = serde_json::to_vec(&tables).or_bug()?;
        // First, since what has failed may be the lake.
        self.meter.lock().show(tables, failure.clone());
        store.put(TABLES, stored)?;
        failure.clone().map_or_else(|| store.delete(FAILURE), |text| store.put(FAILURE, text))?;
        self.announce(project, flow_id, failure)
    }

    pub(crate) fn announce(
        &mut self,
        project: &Project,
        flow_id: &str,
        failure: Option<String>,
    ) -> Result<()> {
        let state = State::of(self.paused, failure.is_some(), self.delay.is_late, &self.tables);
        let before = shown(project, flow_id)?;
        let after = Shown {
            state,
            last_error: failure.clone().or(before.last_error.clone()),
            stuck: self.stuck,
            obeyed: before.obeyed,
        };
        if after != before {
            after.store(project, flow_id)?;
        }
        if state != before.state {
            let at = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
            let body = json!({"flow": self.flow, "state": state, "previous": before.state, "error": failure, "at": at});
            tracing::info!("flow `{}` is now {state}", self.flow);
            self.hook.post(&self.flow, body.to_string());
        }
        Ok(())
    }

    /// Like all that is recorded, it goes through the report, whose lock keeps the writers apart.
    pub(crate) fn tell_obeyed(&mut self, project: &Project, flow_id: &str, order: u64) -> Result<()> {
        Shown { obeyed: order, ..shown(project, flow_id)? }.store(project, flow_id)
    }

    /// They may quote a row.
    pub(crate) fn forget_errors(&mut self, project: &Project, flow_id: &str) -> Result<()> {
        (self.error, self.failed_tables, self.tables) = Default::default();
        let (store, mut tables) = (project.flow_store(flow_id)?, tables(project, flow_id)?);
        tables.iter_mut().for_each(|table| table.status.error = None);
        store.put(TABLES, serde_json::to_vec(&tables).or_bug()?)?;
        self.meter.lock().last_error = None;
        self.meter.lock().show(tables, None);
        project.account.forget_logs();
        Shown { last_error: None, ..shown(project, flow_id)? }.store(project, flow_id)?;
        store.delete(FAILURE)
    }

    /// For a flow that will meet its source's tables anew.
    pub(crate) fn forget_tables(&mut self, project: &Project, flow_id: &str) -> Result<()> {
        (self.error, self.failed_tables, self.tables) = Default::default();
        self.meter.lock().show(Vec::new(), None);
        [TABLES, FAILURE].iter().try_for_each(|name| project.flow_store(flow_id)?.delete(name))
    }

    /// Takes the tables' new states, logs what a person should know, and says whether anything changed.
    pub(crate) fn update(&mut self, tables: Vec<TableReport>) -> bool {
        let (flow, known) = (&self.flow, self.tables.iter().map(|it| (&it.status.name, &it.status)));
        let known: std::collections::HashMap<_, _> = known.collect();
        let mut told = Vec::new();
        for TableStatus { name, state, error, warnings, .. } in tables.iter().map(|it| &it.status) {
            let before = known.get(name);
            match error.as_ref().filter(|_| before.is_none_or(|it| it.error != *error)) {
                Some(error) if *state == TableState::New => {
                    tracing::warn!("flow `{flow}`: {name} stays NEW: {error}")
                }
                Some(error) => tracing::error!("flow `{flow}` goes on without {name}, which failed: {error}"),
                None => {}
            }
            for warning in
                warnings.iter().filter(|it| before.is_none_or(|known| !known.warnings.contains(it)))
            {
                // One that concerns a whole database is told once.
                if !told.contains(&warning) {
                    tracing::warn!("flow `{flow}`: {warning}");
                    told.push(warning);
                }
            }
        }
        let changed = *self.tables != tables;
        self.tables = Arc::new(tables);
        changed
    }
}

pub fn failure(project: &Project, flow_id: &str) -> Result<Option<String>> {
    Ok(project.flow_store(flow_id)?.get(FAILURE)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// The record is only for showing, so one that cannot be read counts as none.
fn recorded<T: DeserializeOwned + Default>(project: &Project, flow_id: &str, name: &str) -> Result<T> {
    let bytes = project.flow_store(flow_id)?.get(name)?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}

pub fn tables(project: &Project, flow_id: &str) -> Result<Vec<TableReport>> {
    recorded(project, flow_id, TABLES)
}

/// A table of a full load is no longer complete once it is told to restart.
pub(super) fn reopen(project: &Project, flow_id: &str, table: &str) -> Result<()> {
    let mut all = tables(project, flow_id)?;
    let is_it = |it: &&mut TableReport| *it.status.name == *table && it.status.state == TableState::Completed;
    let Some(report) = all.iter_mut().find(is_it) else { return Ok(()) };
    report.status = TableStatus::new(report.status.name.clone(), TableState::New);
    project.flow_store(flow_id)?.put(TABLES, serde_json::to_vec(&all).or_bug()?)
}

pub fn shown(project: &Project, flow_id: &str) -> Result<Shown> {
    recorded(project, flow_id, SHOWN)
}
