//! SQL on DataFusion: the dialect that stages and queries share, and row-wise programs.

mod corrections;
mod flatten;
mod functions;
pub mod growth;
mod json;
mod program;
mod query;
mod session;
mod spelling;
mod unnest;

pub use program::Program;
pub use query::Query;
pub use session::{explain, session};
