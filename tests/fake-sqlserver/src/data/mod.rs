//! Types, values and tables.

pub mod cast;
pub mod collation;
pub mod table;
pub mod time;
pub mod types;
pub mod value;
