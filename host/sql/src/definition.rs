//! The objects of the catalog.

use std::fmt;

use arrow::datatypes::SchemaRef;
use weir_core::source::Declaration;
use weir_core::{Action, Located, Options, Place, names};

use crate::builtin::Builtin;

/// It always exists, and is not in the catalog.
pub const DEFAULT_CLUSTER: &str = "default";
pub const DEFAULT_DATABASE: &str = "public";
/// The option that names a sink's table, which `INTO` stands for.
pub const TABLE_OPTION: &str = "table.name";
/// Before a source's name, it names the flow that keeps the source's rows for views and sinks.
pub const INTAKE_PREFIX: &str = "source:";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cluster,
    Source,
    Tag,
    Dataset,
    Transformation,
    Validation,
    Flow,
    Table,
    View,
    Sink,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Source => "source",
            Self::Tag => "tag",
            Self::Dataset => "dataset",
            Self::Transformation => "transformation",
            Self::Validation => "validation",
            Self::Flow => "flow",
            Self::Table => "table",
            Self::View => "materialized view",
            Self::Sink => "sink",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone)]
pub struct Definition {
    pub name: Located,
    pub body: Body,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClusterType {
    Local,
    Ballista,
}

impl ClusterType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "LOCAL",
            Self::Ballista => "BALLISTA",
        }
    }
}

#[derive(Clone)]
pub enum Body {
    /// Its type is `LOCAL`.
    Cluster(ClusterType, Options),
    Source(SourceDefinition),
    /// These two only describe.
    Tag(Options),
    Dataset(Options),
    Transformation(StageDefinition),
    Validation(StageDefinition, Action),
    Flow(FlowDefinition),
    Table(TableDefinition),
    View(QueryDefinition),
    Sink(QueryDefinition),
}

impl Definition {
    pub fn kind(&self) -> Kind {
        match self.body {
            Body::Cluster(..) => Kind::Cluster,
            Body::Source(_) => Kind::Source,
            Body::Tag(_) => Kind::Tag,
            Body::Dataset(_) => Kind::Dataset,
            Body::Transformation(_) => Kind::Transformation,
            Body::Validation(..) => Kind::Validation,
            Body::Flow(_) => Kind::Flow,
            Body::Table(_) => Kind::Table,
            Body::View(_) => Kind::View,
            Body::Sink(_) => Kind::Sink,
        }
    }

    pub fn options(&self) -> &Options {
        match &self.body {
            Body::Cluster(_, options) | Body::Tag(options) | Body::Dataset(options) => options,
            Body::Source(source) => &source.declaration.options,
            Body::Transformation(stage) | Body::Validation(stage, _) => &stage.options,
            Body::Flow(flow) => &flow.options,
            Body::Table(table) => &table.options,
            Body::View(query) | Body::Sink(query) => &query.options,
        }
    }

    pub fn options_mut(&mut self) -> &mut Options {
        match &mut self.body {
            Body::Cluster(_, options) | Body::Tag(options) | Body::Dataset(options) => options,
            Body::Source(source) => &mut source.declaration.options,
            Body::Transformation(stage) | Body::Validation(stage, _) => &mut stage.options,
            Body::Flow(flow) => &mut flow.options,
            Body::Table(table) => &mut table.options,
            Body::View(query) | Body::Sink(query) => &mut query.options,
        }
    }

    /// Of a view or a sink.
    pub fn query(&self) -> Option<&QueryDefinition> {
        match &self.body {
            Body::View(query) | Body::Sink(query) => Some(query),
            _ => None,
        }
    }

    /// The objects that this one names.
    pub fn references(&self) -> Vec<(Kind, &Located)> {
        let Body::Flow(flow) = &self.body else { return Vec::new() };
        let clauses = [
            (Kind::Cluster, Clause::Cluster),
            (Kind::Source, Clause::Source),
            (Kind::Transformation, Clause::Transformations),
            (Kind::Validation, Clause::Validations),
        ];
        clauses
            .into_iter()
            .flat_map(|(kind, clause)| flow.list(clause).iter().map(move |name| (kind, name)))
            .filter(|(kind, name)| !(*kind == Kind::Cluster && names::same(name, DEFAULT_CLUSTER)))
            .collect()
    }
}

#[derive(Clone)]
pub struct SourceDefinition {
    pub connector: Located,
    pub declaration: Declaration,
}

#[derive(Clone)]
pub struct TableDefinition {
    /// If it is not the default one. The object's name is then this, a dot and the table's.
    pub database: Option<String>,
    /// Those that are `NOT NULL` are not nullable.
    pub columns: SchemaRef,
    pub key: Vec<String>,
    pub options: Options,
}

impl TableDefinition {
    /// The table's part of the object's name.
    pub fn table<'a>(&self, name: &'a str) -> &'a str {
        name.get(self.database.as_ref().map_or(0, |database| database.len() + 1)..).unwrap_or(name)
    }
}

#[derive(Clone)]
pub struct QueryDefinition {
    pub query: Located,
    pub options: Options,
}

#[derive(Clone)]
pub struct StageDefinition {
    pub for_tables: Option<Located>,
    pub logic: Logic,
    pub options: Options,
}

#[derive(Clone)]
pub enum Logic {
    /// A query for a transformation, an expression for a validation.
    Sql(Located),
    Plugin,
    Builtin(Builtin),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clause {
    Source,
    Database,
    TableName,
    WriteMode,
    TableType,
    RecordKeyFields,
    PrecombineKeyField,
    PartitionKeyFields,
    SortingKeyFields,
    Transformations,
    Validations,
    QuarantineEnabled,
    JournalEnabled,
    MinSyncFrequencyMins,
    PerformanceProfile,
    Cluster,
    Lake,
}

impl Clause {
    pub(crate) const ALL: [(&str, Self); 17] = [
        ("SOURCE", Self::Source),
        ("DATABASE", Self::Database),
        ("TABLE_NAME", Self::TableName),
        ("WRITE_MODE", Self::WriteMode),
        ("TABLE_TYPE", Self::TableType),
        ("RECORD_KEY_FIELDS", Self::RecordKeyFields),
        ("PRECOMBINE_KEY_FIELD", Self::PrecombineKeyField),
        ("PARTITION_KEY_FIELDS", Self::PartitionKeyFields),
        ("SORTING_KEY_FIELDS", Self::SortingKeyFields),
        ("TRANSFORMATIONS", Self::Transformations),
        ("VALIDATIONS", Self::Validations),
        ("QUARANTINE_ENABLED", Self::QuarantineEnabled),
        ("JOURNAL_ENABLED", Self::JournalEnabled),
        ("MIN_SYNC_FREQUENCY_MINS", Self::MinSyncFrequencyMins),
        ("PERFORMANCE_PROFILE", Self::PerformanceProfile),
        ("CLUSTER", Self::Cluster),
        ("LAKE", Self::Lake),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    pub(crate) fn is_list(self) -> bool {
        use Clause::{PartitionKeyFields, RecordKeyFields, SortingKeyFields, Transformations, Validations};
        matches!(
            self,
            RecordKeyFields | PartitionKeyFields | SortingKeyFields | Transformations | Validations
        )
    }
}

#[derive(Clone)]
pub struct FlowDefinition {
    /// In the order of [`Clause`].
    pub clauses: Vec<(Clause, Located<Vec<Located>>)>,
    pub options: Options,
}

impl FlowDefinition {
    fn find(&self, clause: Clause) -> Option<&Located<Vec<Located>>> {
        self.clauses.iter().find(|(own, _)| *own == clause).map(|(_, values)| values)
    }

    pub fn list(&self, clause: Clause) -> &[Located] {
        self.find(clause).map_or(&[], |values| &values.value)
    }

    pub fn value(&self, clause: Clause) -> Option<&Located> {
        self.list(clause).first()
    }

    pub fn set(&mut self, clause: Clause, values: Located<Vec<Located>>) {
        self.clauses.retain(|(own, _)| *own != clause);
        self.clauses.push((clause, values));
        self.clauses.sort_by_key(|(clause, _)| *clause);
    }

    pub fn set_value(&mut self, clause: Clause, value: Located) {
        self.set(clause, Located { place: value.place.clone(), value: vec![value] });
    }

    pub fn place(&self, clause: Clause) -> Option<&Place> {
        self.find(clause).map(|values| &values.place)
    }
}
