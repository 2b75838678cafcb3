//! SQL on DataFusion: the dialect that stages and queries share, and row-wise programs.

mod corrections;
mod dms;
mod expansion;
mod flatten;
mod functions;
pub mod growth;
pub mod incremental;
mod json;
mod lookup;
mod plugged;
mod program;
mod query;
mod row_wise;
mod scope;
mod session;
mod spelling;
mod unnest;
mod using;

pub use program::Program;
pub use query::Query;
pub use scope::{Lookup, Scope};
pub use session::{explain, is_built_in, register_table, session};
