//! The overview, and all that is told of one flow, view or sink.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::source::TableState as SourceState;
use weir_core::{Result, names};
use weir_sql::{Body, DEFAULT_DATABASE, Kind};

use super::meter::{Readings, seconds};
use super::model::{
    Backlog, Definition, Flow, FlowDetails, FlowState, History, Overview, PastSync, Revision, Rule, Series,
    Source, Stage, Step, Table, TableState, TableTally, Time,
};
use super::outline::{Node, Outline};
use super::{Monitor, now, plugins};
use crate::catalog::{Entry, secrets};
use crate::flow::status::TableReport;
use crate::flow::{history, upstream};
use crate::tables::TableName;
use crate::{Session, views};

/// One look at the monitor.
struct Look<'a> {
    session: &'a Session,
    monitor: &'a Monitor,
    /// All that are declared or written.
    tables: Vec<TableName>,
    now: i64,
}

fn written(node: &Node, readings: &Readings) -> Vec<TableName> {
    node.table.clone().map_or_else(|| readings.committed.destinations.clone(), |table| vec![table])
}

fn past_sync(sync: &history::PastSync) -> PastSync {
    PastSync {
        sync: sync.sync,
        committed_at: Time(sync.at),
        seconds: sync.duration_ms as f64 / 1000.0,
        counts: sync.counts,
        rules: sync.rules.clone(),
        note: sync.note.clone(),
    }
}

impl<'a> Look<'a> {
    fn new(session: &'a Session, outline: &Outline) -> Result<Self> {
        let monitor = session.monitor()?;
        let nodes = outline.nodes(&session.project).iter();
        let declared = outline.catalog.all(Kind::Table).filter_map(|it| views::target(&it.definition));
        let tables = declared.chain(nodes.flat_map(|node| written(node, &monitor.meter(&node.id).lock())));
        Ok(Self { session, monitor, tables: tables.collect(), now: now() })
    }

    /// It may quote a row.
    fn error(&self, text: &Option<String>) -> Option<String> {
        text.as_deref().filter(|_| !self.session.is_reader).map(secrets::redact)
    }

    /// The table that the parts of a name mean, spelled as its writer does.
    fn spelled(&self, parts: &[String]) -> String {
        let meant = || self.tables.iter().filter(|table| upstream::means(parts, table));
        let found = meant().find(|table| table.is_public()).or_else(|| meant().next());
        let as_given = || {
            let database = (parts.len() == 1).then(|| DEFAULT_DATABASE.to_owned());
            database.iter().chain(parts).map(|part| names::quoted(part)).collect::<Vec<_>>().join(".")
        };
        found.map_or_else(as_given, TableName::to_string)
    }

    fn flow(&self, node: &Node, readings: &Readings) -> Flow {
        let (rate, quarantine_rate) = readings.past.rates(seconds(self.now));
        let count = |state, with_error: bool| {
            let statuses = readings.tables().iter().map(|it| &it.status);
            statuses.filter(|it| it.state == state && (!with_error || it.error.is_some())).count()
        };
        Flow {
            name: node.name.clone(),
            kind: node.kind,
            state: readings.state(node.paused),
            is_rebuilding: readings.committed.state == Some(FlowState::Rebuilding),
            error: self.error(&readings.failure),
            sources: node.sources.clone(),
            reads: Vec::from_iter(BTreeSet::from_iter(node.reads.iter().map(|parts| self.spelled(parts)))),
            writes: written(node, readings).iter().map(|it| it.to_string()).collect(),
            counts: readings.committed.counts,
            rate,
            quarantine_rate,
            lag: readings.lag(node.paused, self.now),
            silence: readings.silent_since(self.now).map(|since| seconds(self.now - since)),
            last_sync_at: readings.committed.history.last_read().map(Time),
            backlog: readings.backlog.clone().map(|it| Backlog { what: it.what, done: it.done }),
            source_tables: TableTally {
                total: readings.tables().len(),
                failed: count(SourceState::Failed, false),
                waiting: count(SourceState::New, true),
                copying: count(SourceState::Snapshot, false),
            },
            plugins: node.plugins.clone(),
        }
    }

    fn table(
        &self,
        TableReport { status, destination }: &TableReport,
        readings: &Readings,
        flow: &Flow,
    ) -> Table {
        let is_current = status.state == SourceState::Incremental && flow.lag.is_some();
        let usual_lag = is_current.then_some(flow.silence.unwrap_or(0.0));
        Table {
            name: status.name.to_string(),
            state: match status.state {
                SourceState::New => TableState::New,
                SourceState::Snapshot => TableState::SnapshotReplication,
                SourceState::Incremental => TableState::IncrementalReplication,
                SourceState::Completed => TableState::Completed,
                SourceState::Failed => TableState::Failed,
            },
            is_waiting: status.state == SourceState::New && status.error.is_some(),
            progress: status.progress,
            lag: status.behind_since.map(|it| seconds((self.now - it).max(0))).or(usual_lag),
            error: self.error(&status.error),
            warnings: status.warnings.clone(),
            destination: destination.as_ref().map(TableName::to_string),
            counts: readings.by_table.get(&status.name).map(|it| it.1).unwrap_or_default(),
        }
    }

    fn details(&self, node: &Node, costs: &plugins::Costs) -> FlowDetails {
        let meter = self.monitor.meter(&node.id);
        let readings = meter.lock();
        let flow = self.flow(node, &readings);
        let stage = |(step, name, plugin): &(Step, String, Option<String>)| {
            let (rows, time) = readings.spent.get(&(*step, name.clone())).copied().unwrap_or_default();
            let name = Some(name.clone()).filter(|name| !name.is_empty());
            Stage { step: *step, name, plugin: plugin.clone(), rows, seconds: time.as_secs_f64() }
        };
        let validations =
            node.stages.iter().filter(|it| it.0 == Step::Validation).map(|it| (it.1.clone(), 0));
        let rules: BTreeMap<String, u64> = validations.chain(readings.rules.clone()).collect();
        let mut tables: Vec<Table> =
            readings.tables().iter().map(|it| self.table(it, &readings, &flow)).collect();
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        FlowDetails {
            flow,
            quarantine: TableName::quarantine(&node.name).to_string(),
            last_error: self.error(&readings.failure).or(self.error(&readings.last_error)),
            can_restart_tables: node.is_database,
            recent_counts: readings.counts,
            recent_syncs: readings.syncs,
            stages: node.stages.iter().map(stage).collect(),
            plugin_costs: plugins::of_node(costs, node),
            rules: rules.into_iter().map(|(name, changes)| Rule { name, changes }).collect(),
            tables,
            syncs: readings.committed.history.0.iter().map(past_sync).collect(),
        }
    }
}

impl Session {
    pub fn overview(&self) -> Result<Overview> {
        let outline = self.monitor()?.outline();
        let look = Look::new(self, &outline)?;
        let source = |entry: &Entry| match &entry.definition.body {
            Body::Source(it) => Some(Source {
                name: entry.definition.name.value.clone(),
                r#type: it.connector.to_lowercase(),
            }),
            _ => None,
        };
        let flow = |node: &Node| look.flow(node, &look.monitor.meter(&node.id).lock());
        Ok(Overview {
            at: Time(look.now),
            started_at: Time(look.monitor.started_at),
            hindrance: look.monitor.hindrance(),
            sources: outline.catalog.entries.iter().filter_map(source).collect(),
            tables: Vec::from_iter(BTreeSet::from_iter(look.tables.iter().map(TableName::to_string))),
            flows: outline.nodes(&self.project).iter().map(flow).collect(),
        })
    }

    pub fn flow_details(&self, name: &str) -> Result<FlowDetails> {
        let (outline, costs) = (self.monitor()?.outline(), self.project.account.costs());
        Ok(Look::new(self, &outline)?.details(outline.node(&self.project, name)?, &costs))
    }

    pub fn all_details(&self) -> Result<Vec<FlowDetails>> {
        let (outline, costs) = (self.monitor()?.outline(), self.project.account.costs());
        let look = Look::new(self, &outline)?;
        Ok(outline.nodes(&self.project).iter().map(|node| look.details(node, &costs)).collect())
    }

    /// When this process began to run the flows.
    pub fn started_at(&self) -> Result<Time> {
        Ok(Time(self.monitor()?.started_at))
    }

    pub fn flow_series(&self, name: &str, span: u32) -> Result<Series> {
        let monitor = self.monitor()?;
        let meter = monitor.meter(&monitor.outline().node(&self.project, name)?.id);
        Ok(meter.lock().past.series(seconds(now()), span))
    }

    /// It reads the lake.
    pub fn flow_history(&self, name: &str) -> Result<History> {
        let outline = self.monitor()?.outline();
        let definition = |entry: &Entry| Definition {
            kind: entry.definition.kind().to_string(),
            name: entry.definition.name.value.clone(),
            sql: secrets::redact(&entry.definition.to_string()),
        };
        let revisions = outline.catalog.revisions(&outline.node(&self.project, name)?.id)?;
        let revision = |(at, entries): (Option<i64>, Vec<Entry>)| Revision {
            at: at.map(Time),
            statements: entries.iter().map(definition).collect(),
        };
        Ok(History { revisions: revisions.into_iter().map(revision).collect() })
    }
}
