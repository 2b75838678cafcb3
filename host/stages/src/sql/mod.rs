//! SQL on DataFusion: the dialect that stages and queries share, and row-wise programs.

mod corrections;
mod program;
mod query;
mod session;
mod spelling;
mod unnest;

pub(crate) use program::Program;
pub use query::Query;
pub use session::{explain, session};
