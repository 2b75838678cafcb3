//! SQL on DataFusion: the dialect that stages and queries share, and row-wise programs.

mod corrections;
mod names;
mod program;
mod session;
mod unnest;

pub use names::Query;
pub(crate) use program::Program;
pub use session::{explain, session};
