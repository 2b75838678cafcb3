//! Expressions and `SELECT`: parsed, then bound to the data as closures.

pub mod expression;
mod functions;
mod metadata;
mod rules;
pub mod select;
pub mod syntax;
