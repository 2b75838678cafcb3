//! Weir's statements: parsed into definitions, and written back as canonical text.

mod builtin;
mod columns;
mod cursor;
mod definition;
mod operations;
mod parser;
mod render;
mod statement;

pub use builtin::Builtin;
pub use columns::{parse_columns, parse_type};
pub use definition::{
    Body, Clause, DEFAULT_CLUSTER, Definition, FlowDefinition, Kind, Logic, SourceDefinition, StageDefinition,
};
pub use parser::{is_complete, parse, parse_beside};
pub use statement::{Alteration, PluginAlteration, Statement, WhenExists};
