//! Weir's statements: parsed into definitions, and written back as canonical text.

mod columns;
mod cursor;
mod definition;
mod parser;
mod render;

pub use definition::{
    Body, Clause, Definition, FlowDefinition, Kind, Logic, SourceDefinition, StageDefinition, Statement,
    WhenExists,
};
pub use parser::parse;
