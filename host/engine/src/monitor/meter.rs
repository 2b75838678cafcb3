//! The readings of one flow, view or sink, which its own threads keep current.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_core::source::Backlog;

use super::model::{FlowState, Step};
use super::series::{Past, Sample};
use crate::flow::history::History;
use crate::flow::status::{Counts, Report, State, TableReport};
use crate::tables::TableName;

pub type Meter = Mutex<Readings>;

/// A source that has not answered for so many microseconds may have any changes since.
const SILENCE: i64 = 30_000_000;

/// By the name of the source table, with its destination.
pub type TableCounts = BTreeMap<Arc<str>, (TableName, Counts)>;

/// What the last checkpoint says.
#[derive(Debug, Default)]
pub struct Committed {
    pub counts: Counts,
    pub history: History,
    pub destinations: Vec<TableName>,
    pub has_quarantined: bool,
    /// It has a place in its source, and so has caught up unless it knows otherwise.
    pub is_reading: bool,
    /// While nothing is wrong, unless it just runs.
    pub state: Option<FlowState>,
}

#[derive(Debug, Default)]
pub struct Readings {
    pub committed: Committed,
    /// As `SHOW` would find them in the lake.
    tables: Arc<Vec<TableReport>>,
    pub failure: Option<String>,
    pub last_error: Option<String>,
    /// The failure is that of a view or a sink that waits for an input.
    pub is_waiting: bool,
    /// `waiting_since` as the failure found it. The change is read again only now and then.
    stuck_since: Option<i64>,
    /// The earliest among the tables, in microseconds.
    behind_since: Option<i64>,
    is_complete: bool,

    /// Of a flow, as in its report when the runner last looked.
    paused: bool,
    is_late: bool,
    uncommitted: u64,
    pub waiting_since: Option<i64>,
    pub backlog: Option<Backlog>,
    /// The last `waiting_since` within that backlog, for the moments after a commit.
    backlog_since: Option<i64>,
    /// Since when its source has been asked without an answer.
    pub asking_since: Option<i64>,

    /// By this process.
    pub counts: Counts,
    pub syncs: u64,
    pub by_table: TableCounts,
    pub rules: BTreeMap<String, u64>,
    /// Rows and time, by the step and the name of the stage if it has one.
    pub spent: HashMap<(Step, String), (u64, Duration)>,

    /// The changes read and quarantined that the charts have.
    sampled: (u64, u64),
    pub(super) past: Past,
}

pub(super) fn seconds(micros: i64) -> f64 {
    (micros / 1000) as f64 / 1000.0
}

impl From<weir_stages::Step> for Step {
    fn from(step: weir_stages::Step) -> Self {
        match step {
            weir_stages::Step::Decode => Self::Decode,
            weir_stages::Step::Transformation => Self::Transformation,
            weir_stages::Step::Validation => Self::Validation,
            weir_stages::Step::Deduplication => Self::Deduplication,
            weir_stages::Step::Write => Self::Write,
        }
    }
}

impl Readings {
    pub fn tables(&self) -> &Arc<Vec<TableReport>> {
        &self.tables
    }

    pub fn show(&mut self, tables: Vec<TableReport>, failure: Option<String>) {
        self.last_error = failure.clone().or(self.last_error.take());
        self.stuck_since.take_if(|_| failure.is_none());
        self.failure = failure;
        self.behind_since = tables.iter().filter_map(|it| it.status.behind_since).min();
        self.is_complete = State::of(false, false, false, &tables) == State::Completed;
        self.tables = Arc::new(tables);
    }

    pub fn look_at(&mut self, report: &Report) {
        (self.paused, self.is_late, self.backlog) =
            (report.paused, report.delay.is_late, report.backlog.clone());
        (self.uncommitted, self.waiting_since) = (report.uncommitted, report.waiting_since);
        self.backlog_since = self.waiting_since.or(self.backlog_since).filter(|_| self.backlog.is_some());
    }

    pub fn give_up(&mut self, waiting_since: Option<i64>) {
        self.stuck_since = self.stuck_since.into_iter().chain(waiting_since).min();
    }

    pub fn spend(&mut self, step: Step, stage: String, rows: usize, time: Duration) {
        let spent = self.spent.entry((step, stage)).or_default();
        *spent = (spent.0 + rows as u64, spent.1 + time);
    }

    pub fn count_sync(&mut self, counts: Counts, by_table: TableCounts, rules: &BTreeMap<String, u64>) {
        self.counts += counts;
        // What a failed table had read must not hide the changes of the others.
        self.sampled.0 = self.sampled.0.min(self.counts.read);
        self.stuck_since.take_if(|_| self.failure.is_none());
        (self.syncs, self.uncommitted, self.waiting_since) = (self.syncs + 1, 0, None);
        for (table, (destination, counts)) in by_table {
            self.by_table.entry(table).or_insert((destination, Counts::default())).1 += counts;
        }
        rules.iter().for_each(|(rule, changes)| *self.rules.entry(rule.clone()).or_default() += changes);
    }

    pub(super) fn state(&self, paused: bool) -> FlowState {
        let failed = self.failure.is_some();
        let states = [
            (paused, FlowState::Paused),
            (failed && self.is_waiting, FlowState::Waiting),
            (failed, FlowState::Failed),
            (self.is_complete, FlowState::Completed),
            (self.is_late, FlowState::Delayed),
        ];
        let found = states.into_iter().find(|(holds, _)| *holds).map(|(_, state)| state);
        found.or(self.committed.state).unwrap_or(FlowState::Running)
    }

    pub(super) fn silent_since(&self, now: i64) -> Option<i64> {
        self.asking_since.filter(|since| now - since > SILENCE)
    }

    /// By a row that fails, or by a source that does not answer.
    pub fn held_up_since(&self, now: i64) -> Option<i64> {
        self.stuck_since.filter(|_| self.failure.is_some()).into_iter().chain(self.silent_since(now)).min()
    }

    /// The age of the oldest change that is known to wait. One that is not being read may know of none.
    pub(super) fn lag(&self, paused: bool, now: i64) -> Option<f64> {
        let is_reading = self.committed.is_reading
            && matches!(self.state(paused), FlowState::Running | FlowState::Delayed | FlowState::Rebuilding);
        let since =
            [self.behind_since, self.waiting_since, self.held_up_since(now)].into_iter().flatten().min();
        let since = since.or(self.backlog_since);
        since.map(|since| seconds((now - since).max(0))).or(is_reading.then_some(0.0))
    }

    pub(super) fn sample(&mut self, now: i64) {
        // What is read again after a failure counts once.
        let seen = ((self.counts.read + self.uncommitted).max(self.sampled.0), self.counts.quarantined);
        let before = std::mem::replace(&mut self.sampled, seen);
        let (read, quarantined) = ((seen.0 - before.0) as f64, (seen.1 - before.1) as f64);
        let lag = self.lag(self.paused, now).map(|lag| lag as f32);
        self.past.add(seconds(now), Sample { read, quarantined, lag });
    }
}
