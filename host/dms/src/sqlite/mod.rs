//! DMS's expressions, which have SQLite's syntax and meaning.
//!
//! SQLite's values carry their own types, and DataFusion's columns have one. So each operator and
//! function becomes a call of [`VALUE`], which takes columns of any type and gives tagged values, and
//! [`STORE`] turns those into a column of the type that a rule names.

mod columns;
mod dates;
mod expression;
mod functions;
mod operators;
mod parser;
mod target;
mod tokens;
mod value;

pub use self::columns::{call, store};
pub(crate) use self::expression::Expression;
pub(crate) use self::parser::{INDICATOR, parse};
pub use self::target::Target;
pub(crate) use self::value::Value;

/// The SQL function `(operation, arguments…)`.
pub const VALUE: &str = "dms_value";
/// The SQL function `(type, value)`.
pub const STORE: &str = "dms_store";
