//! JSON and Debezium records as rows, and the columns inferred from them. Files and topics share these.

mod batch;
mod columns;
pub mod convert;
pub mod infer;
pub mod json;

pub use batch::{Batch, Hints, Origin};
pub use columns::{Columns, fold, push_text};

/// A record's bytes, its number, and whether it is UTF-8.
pub type Record<'a> = (&'a [u8], u64, bool);
