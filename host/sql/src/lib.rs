//! Weir's statements: parsed into definitions, and written back as canonical text.

mod builtin;
mod columns;
mod cursor;
mod definition;
mod limits;
mod operations;
mod parser;
mod render;
mod statement;
mod tables;

pub use builtin::Builtin;
pub use columns::{parse_columns, parse_type};
pub use definition::{
    Body, Clause, ClusterType, DEFAULT_CLUSTER, DEFAULT_DATABASE, Definition, FlowDefinition, INTAKE_PREFIX,
    Kind, Logic, QueryDefinition, SourceDefinition, StageDefinition, TABLE_OPTION, TableDefinition,
};
pub use limits::check_length;
pub use parser::{check_name, is_complete, parse, parse_beside, parse_stored};
pub use statement::{Alteration, ColumnChange, KeyOf, PluginAlteration, RowChange, Statement, WhenExists};
pub use tables::parse_table_name;
