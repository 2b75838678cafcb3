//! Each plugin's versions, users, costs and log.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use weir_core::{Error, Result};
use weir_sandbox::{Limits, Line, Use};
use weir_sql::Kind;

use super::model::{Cost, LogLine, NamedCost, Plugin, PluginLog, PluginVersion, Plugins, Time};
use super::outline::Node;
use crate::Session;
use crate::catalog::plugins::{Record, Version};
use crate::catalog::{Entry, secrets};

pub type Costs = [(Use, weir_sandbox::Cost)];

impl From<weir_sandbox::Cost> for Cost {
    fn from(weir_sandbox::Cost { calls, rows, failures, time }: weir_sandbox::Cost) -> Self {
        Self { calls, rows, failures, seconds: time.as_secs_f64() }
    }
}

fn sum(costs: &Costs, counts: impl Fn(&Use) -> bool) -> Cost {
    let mut sum = weir_sandbox::Cost::default();
    costs.iter().filter(|(used, _)| counts(used)).for_each(|(_, cost)| sum += *cost);
    sum.into()
}

pub fn of_node(costs: &Costs, node: &Node) -> Vec<NamedCost> {
    let is_own = |used: &Use| used.caller.as_ref().is_some_and(|caller| caller.id == node.job);
    let cost = |name: &String| sum(costs, |used| used.plugin == *name && is_own(used));
    node.plugins.iter().map(|name| NamedCost { name: name.clone(), cost: cost(name) }).collect()
}

fn by_caller(costs: &Costs, plugin: &str) -> Vec<NamedCost> {
    let mut sums = BTreeMap::<&String, weir_sandbox::Cost>::new();
    for (used, cost) in costs.iter().filter(|(used, _)| used.plugin == plugin) {
        used.caller.iter().for_each(|caller| *sums.entry(&caller.name).or_default() += *cost);
    }
    sums.into_iter().map(|(name, cost)| NamedCost { name: name.clone(), cost: cost.into() }).collect()
}

impl Session {
    pub fn plugins(&self) -> Result<Plugins> {
        let (outline, costs) = (self.monitor()?.outline(), self.project.account.costs());
        let (catalog, nodes) = (&outline.catalog, outline.nodes(&self.project));
        let stages = catalog.all(Kind::Transformation).chain(catalog.all(Kind::Validation));
        let stages: Vec<(&Entry, Vec<&Record>)> = stages.map(|it| (it, catalog.plugins_of(it))).collect();
        let plugin = |record: &Record| {
            let (name, manifest) = (&record.name, record.current().map(|version| &version.manifest));
            let version = |it: &Version| PluginVersion {
                hash: it.hash.clone(),
                taken_at: Time(it.taken_at * 1_000_000),
                cost: sum(&costs, |used| used.plugin == *name && used.hash == it.hash),
            };
            let using = stages.iter().filter(|(_, used)| used.iter().any(|it| it.name == *name));
            Ok(Plugin {
                name: name.clone(),
                exports: manifest.map(|it| it.exports()).unwrap_or_default(),
                functions: manifest.iter().flat_map(|it| &it.functions).map(ToString::to_string).collect(),
                problem: self.project.plugin_problem(record).as_deref().map(secrets::redact),
                is_rolled_back: record.is_rolled_back(),
                limits: Limits::NAMES.map(str::to_owned).into_iter().zip(record.limits()?.texts()).collect(),
                used_by: nodes
                    .iter()
                    .filter(|it| it.plugins.contains(name))
                    .map(|it| it.name.clone())
                    .collect(),
                stages: using.map(|(stage, _)| stage.definition.name.value.clone()).collect(),
                versions: record.versions.iter().rev().map(version).collect(),
                costs: by_caller(&costs, name),
            })
        };
        let mut plugins = catalog.plugins.iter().map(plugin).collect::<Result<Vec<_>>>()?;
        plugins.sort_by_cached_key(|plugin| plugin.name.to_lowercase());
        Ok(Plugins { plugins })
    }

    pub fn plugin_log(&self, name: &str) -> Result<PluginLog> {
        self.refuse_reader("what plugins log")?;
        let catalog = self.monitor()?.outline().catalog.clone();
        let unknown = || Error::unknown("plugin", name, catalog.plugins.iter().map(|it| &it.name));
        let line = |Line { at, level, caller, message }| LogLine {
            at: Time(DateTime::<Utc>::from(at).timestamp_micros()),
            level,
            flow: caller.map(|caller| caller.name.clone()),
            message,
        };
        let lines = self.project.account.log(&catalog.plugin(name).ok_or_else(unknown)?.name);
        Ok(PluginLog { lines: lines.into_iter().map(line).collect() })
    }
}
