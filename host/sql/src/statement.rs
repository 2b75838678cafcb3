//! What statements say.

use weir_core::{Located, Options};

use crate::definition::{Clause, Definition, Kind};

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
    /// Each value of `key` may come with its column's name.
    Purge {
        flow: Located,
        table: Option<Located>,
        key: Vec<(Option<Located>, Located)>,
    },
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
            Self::ClearJournal { drops: false, .. } => "TRUNCATE",
            Self::Drop { .. }
            | Self::DropTable { .. }
            | Self::DropPlugin { .. }
            | Self::ClearJournal { .. } => "DROP",
            Self::Replay { .. } => "REPLAY",
            Self::Discard { .. } => "DISCARD",
            Self::Purge { .. } => "PURGE",
            _ => "ALTER",
        }
    }

    /// Whether it gives rows and changes nothing.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::ShowSyncs(_)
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

/// What follows `ALTER FLOW name SET`.
pub enum Alteration {
    Pause,
    Resume,
    CleanAndRestart,
    Source(Located, Options),
    Clause(Clause, Located<Vec<Located>>),
    AdvancedConfigs(Options),
}

/// What follows `ALTER PLUGIN name`.
pub enum PluginAlteration {
    /// To the version before the one in force.
    Rollback,
    /// To its file, after a rollback.
    Reload,
    Set(Options),
}
