//! Projects, their catalog, and the flows that run from it.

mod catalog;
mod check;
mod connectors;
mod flow;
mod numbered;
mod owner;
mod project;
mod query;
mod runner;
mod statements;
mod tables;

pub use catalog::apply::{Change, Difference};
pub use check::Findings;
pub use flow::status::{Counts, Report};
pub use project::Project;
pub use runner::RunOptions;
pub use statements::Output;
pub use weir_sqlserver::script as sqlserver_setup;
