//! A flow: changes read from a position, passed through stages and written to tables.

mod archive;
mod checkpoint;
mod claims;
mod context;
mod crew;
mod delay;
mod destination;
mod driver;
mod feed;
mod files;
pub mod history;
pub mod journal;
mod logic;
mod lookups;
mod mapped;
mod notify;
mod orders;
mod outputs;
pub mod placement;
mod plan;
mod planner;
mod planning;
pub mod quarantine;
mod rebuild;
mod schedule;
mod seed;
pub mod settings;
mod shape;
pub mod status;
mod supervisor;
mod tables;
pub mod trace;
mod unchanged;
pub mod upstream;
pub mod verify;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use regex::Regex;
use weir_core::source::{Binding, Connector, Inspection, Source, SourceTable, restart_advice};
use weir_core::{Action, Error, KeyHasher, Located, Options, Place, Result, names};
use weir_dms::mappings::BEFORE;
use weir_sandbox::Role;
use weir_sql::{
    Body, Builtin, Clause, FlowDefinition, INTAKE_PREFIX, Kind, SourceDefinition, StageDefinition,
};
use weir_stages::{Logic as StageLogic, PluginSpec};

use self::checkpoint::Checkpoint;
pub use self::checkpoint::{Checkpoints, Standing, TableRecord};
pub use self::claims::claim;
pub use self::context::{Context, Reports};
use self::crew::Variables;
pub use self::crew::Worker;
pub use self::logic::Logic;
pub use self::lookups::Lookups;
pub use self::plan::Plan;
pub use self::rebuild::Way;
use self::settings::{DedupPolicy, Settings};
pub use self::shape::same_names;
pub use self::supervisor::supervise;
use crate::catalog::plugins::Record;
use crate::catalog::{Catalog, Entry, secrets};
use crate::plugins::Functions;
use crate::tables::TableName;
use crate::{Project, connectors};

struct Stage {
    name: String,
    for_tables: Option<Regex>,
    logic: StageLogic,
    /// Only a validation has one.
    action: Option<Action>,
}

/// A flow with everything that it names looked up and loaded.
pub struct Flow {
    pub name: Located,
    id: String,
    version: u64,
    /// Changes with anything that defines it.
    fingerprint: String,
    logic: Logic,
    pub settings: Settings,
    pub source: Box<dyn Source>,
    stages: Vec<Stage>,
    dedup_plugin: Option<PluginSpec>,
    /// The hash of each plugin that it uses.
    plugins: BTreeMap<String, String>,
    functions: Functions,
    lookups: Lookups,
    hasher: KeyHasher,
    /// The number of the catalog that it is from, and the secret of that lake's tasks.
    catalog: (u64, [u8; 32]),
    variables: Variables,
}

impl Flow {
    pub fn resolve(project: &Project, catalog: &Catalog, entry: &Entry) -> Result<Self> {
        let (name, definition) = (entry.definition.name.clone(), flow_of(entry)?);
        let settings =
            Settings::parse(project, &name, definition, connector_of(catalog, entry)?.is_database)?;
        let mut stages = Vec::new();
        for (kind, used) in entry.definition.references() {
            let used = &catalog.require(kind, used)?.definition;
            let (stage, action) = match &used.body {
                Body::Transformation(stage) => (stage, None),
                Body::Validation(stage, action) => (stage, Some(*action)),
                _ => continue,
            };
            let for_tables = stage.for_tables.as_ref().map(table_pattern).transpose()?;
            stages.push(Stage {
                name: used.name.value.clone(),
                for_tables,
                logic: logic_of(project, catalog, stage, action.is_some(), &used.name.place)?,
                action,
            });
        }
        let dedup_plugin = match &settings.dedup {
            DedupPolicy::Plugin(plugin, options) => {
                Some(plugin_spec(project, catalog, plugin, Role::Dedup, options)?)
            }
            _ => None,
        };
        let (id, version, source) = (entry.id.clone(), entry.version, bind(project, catalog, entry)?);
        let in_force = |record: &Record| Some((record.name.clone(), record.current()?.hash.clone()));
        Ok(Self {
            plugins: catalog.plugins_of(entry).into_iter().filter_map(in_force).collect(),
            functions: Functions::of(project, catalog),
            lookups: Lookups::new(project, catalog, entry),
            hasher: catalog.hasher(),
            catalog: (catalog.number(), catalog.task_secret()),
            variables: Variables::of(catalog, entry),
            fingerprint: catalog.fingerprint(entry),
            logic: Logic::of(catalog, entry),
            name,
            id,
            version,
            settings,
            source,
            stages,
            dedup_plugin,
        })
    }

    /// The source's tables. For a rebuild from the journal they are as last read, and the source is not asked.
    pub fn inspect(&self, checkpoint: &Checkpoint, entry: &Entry) -> Result<Inspection> {
        if checkpoint.pending_rebuild(entry) != Some(Way::Journal) || checkpoint.tables.is_empty() {
            return self.source.inspect(checkpoint.position.as_ref());
        }
        let seen = checkpoint.tables.iter().filter_map(|record| record.source_table().transpose());
        let tables = seen.map(|table| Ok(self.without_excluded(table?))).collect::<Result<_>>()?;
        Ok(Inspection { tables, ..Inspection::default() })
    }

    /// Whether a column is about a message or a change, and not part of its row.
    fn is_hidden(&self, column: &str) -> bool {
        self.source.hidden().contains(&column)
            || (self.settings.mappings.is_some() && column.starts_with(BEFORE))
    }

    /// SQL that Weir has written for it.
    fn generated(&self, sql: &str) -> Located {
        Located { value: sql.into(), place: self.name.place.clone() }
    }

    /// An earlier definition of a table, without the columns that must no longer be written.
    fn without_excluded(&self, table: SourceTable) -> SourceTable {
        let excluded = self.source.excluded(&table);
        let kept = table.schema.fields().iter().filter(|field| !excluded.contains(field.name()));
        SourceTable { schema: Arc::new(Schema::new(kept.cloned().collect::<Vec<_>>())), ..table }
    }
}

pub fn flow_of(entry: &Entry) -> Result<&FlowDefinition> {
    match &entry.definition.body {
        Body::Flow(definition) => Ok(definition),
        _ => Err(Error::bug("not a flow")),
    }
}

fn logic_of(
    project: &Project,
    catalog: &Catalog,
    stage: &StageDefinition,
    validates: bool,
    place: &Place,
) -> Result<StageLogic> {
    let mut texts = match &stage.logic {
        weir_sql::Logic::Sql(text) => vec![text.clone()],
        weir_sql::Logic::Builtin(builtin) => builtin.expand(&secrets::unseal(&stage.options)?, place)?,
        weir_sql::Logic::Plugin => {
            let plugin = stage.options.required("plugin", "mask_email", place)?;
            let role = if validates { Role::Rule } else { Role::Transform };
            return plugin_spec(
                project,
                catalog,
                &plugin,
                role,
                &stage.options.filter(|key| key != "plugin"),
            )
            .map(StageLogic::Plugin);
        }
    };
    if validates {
        return Ok(StageLogic::Checks(texts));
    }
    texts.pop().map(StageLogic::Query).ok_or_else(|| Error::bug("a transformation without a query"))
}

/// The SQL that a built-in stage stands for, without its secret.
pub fn shown_sql(builtin: Builtin, stage: &StageDefinition, place: &Place) -> Result<Vec<Located>> {
    let mut options = stage.options.clone();
    for setting in
        options.0.iter_mut().filter(|it| it.key.eq_ignore_ascii_case("secret") && !it.value.is_empty())
    {
        setting.value.value = "***".into();
    }
    builtin.expand(&secrets::unseal(&options)?, place)
}

fn plugin_spec(
    project: &Project,
    catalog: &Catalog,
    name: &Located,
    role: Role,
    options: &Options,
) -> Result<PluginSpec> {
    let pair = |setting: &weir_core::Setting| {
        let value =
            weir_core::expand_environment(&setting.value).map_err(|error| error.at(&setting.value.place))?;
        Ok((setting.key.value.clone(), value))
    };
    let options = secrets::unseal(options)?.0.iter().map(pair).collect::<Result<_>>()?;
    Ok(PluginSpec { plugin: project.plugin(catalog, name, role)?, options, place: name.place.clone() })
}

pub fn source_of<'a>(catalog: &'a Catalog, entry: &Entry) -> Result<&'a SourceDefinition> {
    let name = flow_of(entry)?.value(Clause::Source).ok_or_else(|| Error::bug("a flow without a source"))?;
    match &catalog.require(Kind::Source, name)?.definition.body {
        Body::Source(source) => Ok(source),
        _ => Err(Error::bug("not a source")),
    }
}

pub fn connector_of(catalog: &Catalog, entry: &Entry) -> Result<&'static Connector> {
    connectors::find(&source_of(catalog, entry)?.connector)
}

/// As [`weir_core::source::Peers`] describes them.
fn peer_positions(project: &Project, flow_id: &str) -> Result<Vec<Option<serde_json::Value>>> {
    let (catalog, mut positions) = (Catalog::load(&project.lake)?, Vec::new());
    let own = catalog.all(Kind::Flow).find(|entry| entry.id == flow_id);
    let own = source_of(&catalog, own.ok_or_else(|| Error::retry("conflict", "the flow was dropped"))?)?;
    for entry in catalog.all(Kind::Flow) {
        let source = source_of(&catalog, entry)?;
        if names::same(&source.connector, &own.connector) {
            let position = Checkpoints::new(project, &entry.id)?.load()?.position;
            let may_start =
                std::ptr::eq(source, own) && !entry.paused && status::failure(project, &entry.id)?.is_none();
            positions.extend(Some(position).filter(|position| position.is_some() || may_start));
        }
    }
    Ok(positions)
}

pub fn bind(project: &Project, catalog: &Catalog, entry: &Entry) -> Result<Box<dyn Source>> {
    bind_to(project, source_of(catalog, entry)?, entry)
}

fn bind_to(project: &Project, source: &SourceDefinition, entry: &Entry) -> Result<Box<dyn Source>> {
    let (flow, definition) = (&entry.definition.name, flow_of(entry)?);
    let mut declaration = source.declaration.clone();
    declaration.options = secrets::unseal(&declaration.options)?;
    let options = definition.options.filter(|key| !settings::is_own_option(key));
    let binding = Binding {
        project: &project.folder,
        flow,
        flow_id: &entry.id,
        options,
        place: &flow.place,
        rebuild_advice: clean_advice(flow),
        record_key: definition.list(Clause::RecordKeyFields).iter().map(|name| name.value.clone()).collect(),
        restarts: entry.restarts.clone(),
    };
    (connectors::find(&source.connector)?.bind)(&declaration, &binding)
}

/// A regular expression that must match a whole name, in any case.
pub fn table_pattern(pattern: &Located) -> Result<Regex> {
    let compile = |text: &str| regex::RegexBuilder::new(text).case_insensitive(true).build();
    compile(pattern)
        .and_then(|_| compile(&format!("^(?:{})$", pattern.value)))
        .map_err(|error| Error::new("bad-option", error.to_string()).at(&pattern.place))
}

fn rebuild_advice(flow: &str) -> String {
    let command = names::command(&format!("DROP FLOW {} WITH TABLES", names::quoted(flow)));
    format!("rebuild from the source (this deletes the rows written so far):\n{command} && weir run")
}

fn clean_advice(flow: &str) -> String {
    let command =
        names::command(&format!("ALTER FLOW {} SET STATE = CLEAN_AND_RESTART", names::quoted(flow)));
    format!(
        "rebuild from what the source has (the rows so far are kept in an archive):\n{command} && weir run"
    )
}

/// How to start one table afresh if it has a `path` in a database, else the whole flow.
fn reload_advice(flow: &str, path: Option<&[String; 3]>) -> String {
    path.map_or_else(|| rebuild_advice(flow), |path| restart_advice(flow, path))
}

pub fn collision(table: &TableName, first_user: &str) -> Error {
    Error::new("collision", format!("the table {table} is already written by {first_user}"))
        .fix("give each its own table; names that differ only in case are the same name")
}

/// The tables that a flow is known to write, without asking its source.
pub fn destinations(project: &Project, entry: &Entry) -> Result<Vec<TableName>> {
    match Settings::parse(project, &entry.definition.name, flow_of(entry)?, true)?.single_table() {
        Some(table) => Ok(vec![table.clone()]),
        None => Ok(Checkpoints::new(project, &entry.id)?
            .load()?
            .tables
            .into_iter()
            .map(|it| it.shape.destination)
            .collect()),
    }
}

/// Gives back what a dropped flow held. An intake's rows go with it.
pub fn release(project: &Project, catalog: &Catalog, gone: &Entry) -> Vec<Result<()>> {
    let source = bind(project, catalog, gone).and_then(|source| source.release());
    let clear_intake = || {
        let name = &gone.definition.name;
        let Some(source) = name.strip_prefix(INTAKE_PREFIX) else { return Ok(()) };
        let is_back = Catalog::load(&project.lake)?.find(Kind::Flow, name).is_some();
        if is_back { Ok(()) } else { TableName::intake(source).store(&project.lake)?.clear() }
    };
    let _ = std::fs::remove_dir_all(project.flow_cache(&gone.id));
    vec![source, clear_intake(), project.flow_store(&gone.id).and_then(|store| store.clear())]
}
