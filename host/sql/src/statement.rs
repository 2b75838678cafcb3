//! What statements say.

use arrow::datatypes::DataType;
use weir_core::{Located, Options};

use crate::definition::{Clause, Definition, Kind, QueryDefinition};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenExists {
    Fail,
    Replace,
    Keep,
}

pub enum Statement {
    Create(Definition, WhenExists),
    /// `with_tables`: a flow's tables are deleted too.
    Drop {
        kind: Kind,
        name: Located,
        if_exists: bool,
        with_tables: bool,
    },
    DropTable {
        database: Option<Located>,
        name: Located,
        if_exists: bool,
    },
    /// `TRUNCATE JOURNAL`, or with `drops` `DROP JOURNAL`.
    ClearJournal {
        name: Located,
        drops: bool,
        if_exists: bool,
    },
    /// The parts of the table's name are joined by dots.
    RestartTable {
        flow: Located,
        table: Located,
    },
    Alter(Located, Alteration),
    /// `set` are columns and their expressions.
    Replay {
        flow: Located,
        set: Vec<(Located, Located)>,
        condition: Option<Located>,
    },
    Discard {
        flow: Located,
        condition: Option<Located>,
    },
    Purge(KeyOf),
    Trace(KeyOf),
    /// Of a view or a sink. Its options stay, unless some are given.
    AlterQuery {
        kind: Kind,
        name: Located,
        definition: QueryDefinition,
    },
    AlterColumns(Kind, Located, ColumnChange),
    Swap(Kind, Located, Located),
    /// Holds an `ALTER`.
    Explain(Box<Statement>),
    ExplainFlow(Located),
    CancelRebuild(Located),
    ShowRebuilds,
    /// With the table's name in the catalog.
    ChangeRows(Located, RowChange),
    Flush,
    AlterPlugin(Located, PluginAlteration),
    DropPlugin {
        name: Located,
        if_exists: bool,
    },
    ShowPlugins,
    DescribePlugin(Located),
    ShowSyncs(Located),
    ShowFlowTables(Located),
    ShowJournals,
    Show(Kind),
    ShowTables,
    ShowCreate(Kind, Located),
    Describe(Kind, Located),
    DescribeTable {
        database: Option<Located>,
        name: Located,
    },
    Query(Located),
    /// One that [`crate::parse_beside`] was told to leave to its caller, as its words and values.
    Foreign(Vec<String>),
}

impl Statement {
    /// Of one that changes something.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(..) => "CREATE",
            Self::ClearJournal { drops: false, .. } | Self::ChangeRows(_, RowChange::Truncate) => "TRUNCATE",
            Self::Drop { .. }
            | Self::DropTable { .. }
            | Self::DropPlugin { .. }
            | Self::ClearJournal { .. } => "DROP",
            Self::Replay { .. } => "REPLAY",
            Self::Discard { .. } => "DISCARD",
            Self::Purge(_) => "PURGE",
            Self::CancelRebuild(_) => "CANCEL",
            Self::Flush => "FLUSH",
            Self::ChangeRows(_, RowChange::Insert { .. }) => "INSERT",
            Self::ChangeRows(_, RowChange::Update { .. }) => "UPDATE",
            Self::ChangeRows(_, RowChange::Delete { .. }) => "DELETE",
            _ => "ALTER",
        }
    }

    /// The flow that it changes, if it can only be about a flow.
    pub fn changed_flow(&self) -> Option<&str> {
        match self {
            Self::Alter(flow, _)
            | Self::RestartTable { flow, .. }
            | Self::Replay { flow, .. }
            | Self::Discard { flow, .. }
            | Self::Purge(KeyOf { flow, .. }) => Some(&flow.value),
            _ => None,
        }
    }

    /// Whether it is an `ALTER` of logic or columns, which `EXPLAIN` takes.
    pub fn can_be_explained(&self) -> bool {
        matches!(
            self,
            Self::Alter(
                _,
                Alteration::Rebuild(_) | Alteration::Clause(Clause::Transformations | Clause::Validations, _)
            ) | Self::AlterQuery { .. }
                | Self::AlterColumns(..)
                | Self::Swap(..)
        )
    }

    /// Whether it gives rows and changes nothing.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::ShowSyncs(_)
                | Self::Trace(_)
                | Self::Explain(_)
                | Self::ExplainFlow(_)
                | Self::ShowRebuilds
                | Self::ShowPlugins
                | Self::DescribePlugin(_)
                | Self::ShowFlowTables(_)
                | Self::ShowJournals
                | Self::Show(_)
                | Self::ShowTables
                | Self::ShowCreate(..)
                | Self::Describe(..)
                | Self::DescribeTable { .. }
                | Self::Query(_)
        )
    }
}

/// A record key of a flow's table.
pub struct KeyOf {
    pub flow: Located,
    pub table: Option<Located>,
    /// Each may come with its column's name.
    pub values: Vec<(Option<Located>, Located)>,
}

pub struct ColumnChange {
    pub column: Located,
    /// The type of a column that is added. Without one it is dropped.
    pub added: Option<DataType>,
    /// `IF [NOT] EXISTS`.
    pub quietly: bool,
}

pub enum RowChange {
    /// Without `columns`, the rows have the table's.
    Insert {
        columns: Vec<Located>,
        rows: Located,
        replaces: bool,
    },
    Update {
        alias: Option<Located>,
        set: Vec<(Located, Located)>,
        condition: Option<Located>,
    },
    Delete {
        alias: Option<Located>,
        condition: Option<Located>,
    },
    Truncate,
}

/// What follows `ALTER FLOW name`.
pub enum Alteration {
    Pause,
    Resume,
    CleanAndRestart,
    Source(Located, Options),
    Clause(Clause, Located<Vec<Located>>),
    AdvancedConfigs(Options),
    /// With the stages that it is to have, if they change.
    Rebuild(Option<(Clause, Located<Vec<Located>>)>),
}

/// What follows `ALTER PLUGIN name`.
pub enum PluginAlteration {
    /// To the version before the one in force.
    Rollback,
    /// To its file, after a rollback.
    Reload,
    Set(Options),
}
