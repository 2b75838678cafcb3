//! Projects, their catalog, and the flows that run from it.

mod catalog;
mod check;
mod cluster;
mod connectors;
mod explain;
mod flow;
mod idle;
mod listings;
mod monitor;
mod numbered;
mod owner;
mod plugins;
mod project;
mod query;
mod runner;
mod scratch;
mod session;
mod tables;
mod views;

pub use catalog::difference::{Change, Difference, MappedTable};
pub use check::Findings;
pub use cluster::remote;
pub use flow::Worker;
pub use flow::status::{Counts, Report};
pub use flow::verify;
pub use monitor::{LONGEST_SECONDS, model};
pub use plugins::trial::{Trial, Verdict};
pub use project::Project;
pub use query::{QueryMemory, Rows};
pub use runner::{RunOptions, Runner};
pub use session::{Answer, Output, Session};
pub use tables::TableName;
pub use weir_sandbox::{Role, embed_world};
pub use weir_sql::DEFAULT_DATABASE;
pub use weir_sqlserver::script as sqlserver_setup;
pub use weir_stages::sql::is_built_in as is_sql_function;
