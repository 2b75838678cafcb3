//! What a catalog says of each flow, view and sink. It takes parsing, so it is worked out once, when first asked for.

use std::sync::{Arc, OnceLock};

use weir_core::{Error, Result, names};
use weir_sql::{Body, Clause, Kind};

use super::model::{FlowKind, Step};
use crate::catalog::{Catalog, Entry};
use crate::flow::settings::{self, DedupPolicy, Settings};
use crate::flow::{self, upstream};
use crate::tables::TableName;
use crate::views::binding::Origin;
use crate::{Project, views};

pub struct Outline {
    pub catalog: Arc<Catalog>,
    nodes: OnceLock<Vec<Node>>,
}

pub struct Node {
    pub id: String,
    /// Of the job that runs it: for a sink, its table's.
    pub job: String,
    pub name: String,
    pub kind: FlowKind,
    pub paused: bool,
    pub is_database: bool,
    pub sources: Vec<String>,
    /// Each as the parts of its name.
    pub reads: Vec<Vec<String>>,
    /// Unless it writes many.
    pub table: Option<TableName>,
    pub plugins: Vec<String>,
    /// In order, each with its name or none, and its plugin.
    pub stages: Vec<(Step, String, Option<String>)>,
}

impl Outline {
    pub fn of(catalog: &Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { catalog: catalog.clone(), nodes: OnceLock::new() })
    }

    /// By name.
    pub fn nodes(&self, project: &Project) -> &[Node] {
        self.nodes.get_or_init(|| {
            let entries = self.catalog.all(Kind::Flow).chain(self.catalog.views_and_sinks());
            let mut nodes: Vec<Node> = entries
                .filter(|entry| project.runs(entry))
                .map(|entry| Node::of(project, &self.catalog, entry))
                .collect();
            nodes.sort_by_cached_key(|node| node.name.to_lowercase());
            nodes
        })
    }

    pub fn node(&self, project: &Project, name: &str) -> Result<&Node> {
        let nodes = self.nodes(project);
        let unknown = || Error::unknown("flow", name, nodes.iter().map(|node| &node.name));
        nodes.iter().find(|node| names::same(&node.name, name)).ok_or_else(unknown)
    }
}

impl Node {
    fn of(project: &Project, catalog: &Catalog, entry: &Entry) -> Self {
        let (name, unnamed) = (&entry.definition.name, |step| (step, String::new(), None));
        let plugins = |entry| catalog.plugins_of(entry).into_iter().map(|record| record.name.clone());
        let source = |name: &str| Some(catalog.find(Kind::Source, name)?.definition.name.value.clone());
        let mut node = Self {
            id: entry.id.clone(),
            job: catalog.job_of(entry).unwrap_or(entry).id.clone(),
            name: name.value.clone(),
            kind: if entry.definition.kind() == Kind::View { FlowKind::View } else { FlowKind::Sink },
            paused: entry.paused,
            is_database: false,
            sources: Vec::new(),
            reads: Vec::new(),
            table: views::target(&entry.definition),
            plugins: plugins(entry).collect(),
            stages: [Step::Query, Step::Commit].map(unnamed).into(),
        };
        for origin in entry.origins() {
            match origin {
                Origin::Table(table) => node.reads.push(vec![table.database.clone(), table.table.clone()]),
                Origin::Foreign(name) => node.sources.extend(source(name)),
            }
        }
        let Body::Flow(definition) = &entry.definition.body else { return node };
        let settings = Settings::parse(project, name, definition, true).ok();
        node.kind = FlowKind::Flow;
        node.is_database = flow::connector_of(catalog, entry).is_ok_and(|connector| connector.is_database);
        node.sources.extend(definition.value(Clause::Source).and_then(|name| source(name)));
        node.reads = upstream::joined(catalog, entry);
        node.table = settings.as_ref().and_then(|it| it.single_table().cloned());
        node.stages = vec![unnamed(Step::Decode)];
        for (kind, used) in entry.definition.references() {
            let step = match kind {
                Kind::Transformation => Step::Transformation,
                Kind::Validation => Step::Validation,
                _ => continue,
            };
            let Some(stage) = catalog.find(kind, used) else { continue };
            let name = &stage.definition.name.value;
            // One that runs twice has one time.
            if !node.stages.iter().any(|known| (known.0, &known.1) == (step, name)) {
                node.stages.push((step, name.clone(), plugins(stage).next()));
            }
        }
        if settings.is_some_and(|it| !matches!(it.dedup, DedupPolicy::None)) {
            let plugin = settings::policy_plugin(&definition.options).and_then(|name| catalog.plugin(&name));
            node.stages.push((Step::Deduplication, String::new(), plugin.map(|it| it.name.clone())));
        }
        node.stages.extend([Step::Write, Step::Commit].map(unnamed));
        node
    }
}
