//! Expressions and `SELECT`: parsed, then bound to the data as closures.

pub mod expression;
mod functions;
mod metadata;
pub mod select;
pub mod syntax;
