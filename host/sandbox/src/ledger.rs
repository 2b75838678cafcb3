//! What plugins have cost and logged in this process, and for whom.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::packet;

/// Of each plugin.
const KEPT_LINES: usize = 200;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cost {
    pub calls: u64,
    /// In the calls that succeeded. One that fails is repeated in parts.
    pub rows: u64,
    pub failures: u64,
    pub time: Duration,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.rows += other.rows;
        self.failures += other.failures;
        self.time += other.time;
    }
}

/// The job that calls a plugin.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub id: String,
    pub name: String,
}

/// One version of a plugin, as one job uses it, or else as statements do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub plugin: String,
    pub hash: String,
    pub caller: Option<Arc<Caller>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub at: SystemTime,
    #[serde(deserialize_with = "packet::word")]
    pub level: packet::Word,
    #[serde(skip)]
    pub caller: Option<Arc<Caller>>,
    pub message: String,
}

#[derive(Default)]
struct Ledger {
    costs: BTreeMap<Use, Cost>,
    logs: HashMap<String, VecDeque<Line>>,
}

/// What an executor's ledger has had since its last bill: costs by plugin and hash, and lines by plugin.
#[derive(Default, Serialize, Deserialize)]
pub struct Bill(Vec<(String, String, Cost)>, HashMap<String, VecDeque<Line>>);

/// The ledger, and in whose name entries are made.
#[derive(Clone, Default)]
pub struct Account {
    ledger: Arc<Mutex<Ledger>>,
    pub(crate) caller: Option<Arc<Caller>>,
}

impl Account {
    pub fn of(&self, caller: Caller) -> Self {
        Self { ledger: self.ledger.clone(), caller: Some(Arc::new(caller)) }
    }

    pub(crate) fn charge(&self, plugin: &str, hash: &str, cost: Cost) {
        let used = Use { plugin: plugin.into(), hash: hash.into(), caller: self.caller.clone() };
        *self.ledger.lock().costs.entry(used).or_default() += cost;
    }

    pub(crate) fn note(&self, plugin: &str, level: &'static str, message: String) {
        let mut ledger = self.ledger.lock();
        let log = ledger.logs.entry(plugin.into()).or_default();
        log.drain(..log.len().saturating_sub(KEPT_LINES - 1));
        log.push_back(Line { at: SystemTime::now(), level, caller: self.caller.clone(), message });
    }

    /// Empties the ledger.
    pub fn bill(&self) -> Bill {
        let Ledger { costs, logs } = std::mem::take(&mut *self.ledger.lock());
        Bill(costs.into_iter().map(|(used, cost)| (used.plugin, used.hash, cost)).collect(), logs)
    }

    pub fn pay(&self, Bill(costs, logs): Bill) {
        costs.into_iter().for_each(|(plugin, hash, cost)| self.charge(&plugin, &hash, cost));
        for (plugin, lines) in logs {
            lines.into_iter().for_each(|line| self.note(&plugin, line.level, line.message));
        }
    }

    /// Everyone's.
    pub fn costs(&self) -> Vec<(Use, Cost)> {
        self.ledger.lock().costs.clone().into_iter().collect()
    }

    /// Oldest first.
    pub fn log(&self, plugin: &str) -> Vec<Line> {
        self.ledger.lock().logs.get(plugin).into_iter().flatten().cloned().collect()
    }

    /// Any line may quote a row.
    pub fn forget_logs(&self) {
        self.ledger.lock().logs.clear();
    }

    /// For a job that was dropped.
    pub fn forget_costs(&self, id: &str) {
        self.ledger.lock().costs.retain(|used, _| used.caller.as_ref().is_none_or(|it| it.id != id));
    }
}
