//! The metrics, for Prometheus. Counters start with the process.

use std::collections::HashMap;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use weir_core::{Result, ResultExt};
use weir_engine::Session;
use weir_engine::model::{Counts, FlowDetails, FlowKind, FlowState, Plugin, TableState};

use super::App;
use super::failure::Reply;
use crate::login::Role;

/// Each name follows `weir_`. One that ends in `_total` is a counter, and any other a gauge.
const METRICS: [(&str, &str); 26] = [
    ("build_info", "1, with Weir's version."),
    ("start_time_seconds", "When the flows were started, since 1970."),
    ("ready", "1 if /readyz answers 200."),
    ("flow_state", "1 for the state that a flow, view or sink is in, and 0 for the others."),
    ("flow_lag_seconds", "The age of the oldest change known to be waiting."),
    ("flow_last_sync_timestamp_seconds", "When changes were last committed, since 1970."),
    ("flow_syncs_total", "Syncs committed."),
    ("flow_changes_read_total", "Changes committed. Each was written, quarantined or dropped."),
    ("flow_changes_written_total", "Changes that took effect in a table."),
    ("flow_changes_quarantined_total", "Changes that went to the quarantine."),
    ("flow_changes_dropped_total", "Changes that a filter, a rule or deduplication removed."),
    ("table_failed", "1 if a source table has failed, or cannot start."),
    ("table_lag_seconds", "The age of a source table's oldest change known to be unread."),
    ("table_snapshot_progress_ratio", "The share that is done of a copy that is under way."),
    ("table_changes_read_total", "Changes committed, by table."),
    ("table_changes_written_total", "Changes that took effect, by table."),
    ("table_changes_quarantined_total", "Changes that went to the quarantine, by table."),
    ("table_changes_dropped_total", "Changes that were removed, by table."),
    (
        "rule_violations_total",
        "Changes that broke a validation, whatever its action, or failed in another stage.",
    ),
    ("stage_rows_total", "Rows that went into a stage."),
    ("stage_seconds_total", "Time spent in a stage, summed over threads."),
    ("plugin_info", "1, with the hash of a plugin's version in force."),
    ("plugin_calls_total", "Calls of a plugin."),
    ("plugin_failures_total", "Calls that trapped or returned an error."),
    ("plugin_rows_total", "Rows in the calls that succeeded."),
    ("plugin_seconds_total", "Time spent in a plugin, summed over threads."),
];

enum Family {
    Counter(CounterVec),
    Gauge(GaugeVec),
}

/// The values of one scrape.
#[derive(Default)]
struct Scrape {
    registry: Registry,
    families: HashMap<String, Family>,
}

type Labels<'a> = [(&'a str, &'a str)];

impl Scrape {
    fn family(&self, name: &str, labels: &Labels) -> prometheus::Result<Family> {
        let help = METRICS.iter().find(|known| known.0 == name).map_or("", |known| known.1);
        let (options, names) =
            (Opts::new(format!("weir_{name}"), help), Vec::from_iter(labels.iter().map(|it| it.0)));
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &names)?;
            self.registry.register(Box::new(family.clone())).map(|()| Family::Counter(family))
        } else {
            let family = GaugeVec::new(options, &names)?;
            self.registry.register(Box::new(family.clone())).map(|()| Family::Gauge(family))
        }
    }

    /// A value that is not known is left out.
    fn add(&mut self, name: &str, labels: &Labels, value: impl Into<Option<f64>>) -> Result<()> {
        let Some(value) = value.into() else { return Ok(()) };
        if !self.families.contains_key(name) {
            self.families.insert(name.into(), self.family(name, labels).or_bug()?);
        }
        let values: Vec<&str> = labels.iter().map(|it| it.1).collect();
        match &self.families[name] {
            Family::Counter(family) => family.get_metric_with_label_values(&values).or_bug()?.inc_by(value),
            Family::Gauge(family) => family.get_metric_with_label_values(&values).or_bug()?.set(value),
        }
        Ok(())
    }

    fn counts(&mut self, of: &str, labels: &Labels, counts: Counts) -> Result<()> {
        let Counts { read, written, quarantined, dropped } = counts;
        [("read", read), ("written", written), ("quarantined", quarantined), ("dropped", dropped)]
            .into_iter()
            .try_for_each(|(what, count)| {
                self.add(&format!("{of}_changes_{what}_total"), labels, count as f64)
            })
    }

    fn flow(&mut self, details: &FlowDetails) -> Result<()> {
        let (flow, name) = (&details.flow, ("flow", details.flow.name.as_str()));
        let kind = format!("{:?}", flow.kind).to_lowercase();
        for state in FlowState::ALL {
            let labels = [name, ("kind", &kind), ("state", &state.name())];
            self.add("flow_state", &labels, f64::from(state == flow.state))?;
        }
        self.add("flow_lag_seconds", &[name], flow.lag)?;
        self.add("flow_last_sync_timestamp_seconds", &[name], flow.last_sync_at.map(|at| at.0 as f64 / 1e6))?;
        self.add("flow_syncs_total", &[name], details.recent_syncs as f64)?;
        self.counts("flow", &[name], details.recent_counts)?;
        for table in &details.tables {
            let destination = table.destination.as_deref().unwrap_or_default();
            let labels = [name, ("table", destination), ("source_table", &table.name)];
            let is_stuck = table.state == TableState::Failed || table.is_waiting;
            self.add("table_failed", &labels, f64::from(is_stuck))?;
            self.add("table_lag_seconds", &labels, table.lag)?;
            let is_copying = table.state == TableState::SnapshotReplication;
            self.add("table_snapshot_progress_ratio", &labels, table.progress.filter(|_| is_copying))?;
            self.counts("table", &labels, table.counts)?;
        }
        for table in flow.writes.iter().filter(|_| flow.kind != FlowKind::Flow) {
            self.counts("table", &[name, ("table", table), ("source_table", "")], details.recent_counts)?;
        }
        for rule in &details.rules {
            self.add("rule_violations_total", &[name, ("rule", &rule.name)], rule.changes as f64)?;
        }
        for stage in &details.stages {
            let step = format!("{:?}", stage.step).to_lowercase();
            let labels = [name, ("step", &step), ("stage", stage.name.as_ref().unwrap_or(&step))];
            self.add("stage_rows_total", &labels, stage.rows as f64)?;
            self.add("stage_seconds_total", &labels, stage.seconds)?;
        }
        Ok(())
    }

    fn plugin(&mut self, plugin: &Plugin) -> Result<()> {
        let name = ("plugin", plugin.name.as_str());
        if let Some(version) = plugin.versions.first() {
            self.add("plugin_info", &[name, ("hash", &version.hash)], 1.0)?;
        }
        for used in &plugin.costs {
            let (labels, cost) = ([name, ("flow", &used.name)], &used.cost);
            self.add("plugin_calls_total", &labels, cost.calls as f64)?;
            self.add("plugin_failures_total", &labels, cost.failures as f64)?;
            self.add("plugin_rows_total", &labels, cost.rows as f64)?;
            self.add("plugin_seconds_total", &labels, cost.seconds)?;
        }
        Ok(())
    }
}

fn text(session: &Session, is_ready: bool) -> Result<String> {
    let mut scrape = Scrape::default();
    scrape.add("build_info", &[("version", env!("CARGO_PKG_VERSION"))], 1.0)?;
    scrape.add("start_time_seconds", &[], session.started_at()?.0 as f64 / 1e6)?;
    scrape.add("ready", &[], f64::from(is_ready))?;
    session.all_details()?.iter().try_for_each(|flow| scrape.flow(flow))?;
    session.plugins()?.plugins.iter().try_for_each(|plugin| scrape.plugin(plugin))?;
    TextEncoder::new().encode_to_string(&scrape.registry.gather()).or_bug()
}

/// Metrics by flow, table, rule, stage and plugin
#[utoipa::path(get, path = "/metrics", responses((status = OK, description = "Prometheus's text format", body = String)))]
pub async fn metrics(State(service): App, Extension(role): Extension<Role>) -> Reply<Response> {
    let is_ready = service.shared()?.project.hindrance().is_none();
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    service.work(role, move |session| Ok((kind, text(session, is_ready)?).into_response())).await
}
