//! What happens to rows between a source and a table: transformations, validations, deduplication.

mod dedup;
mod isolate;
mod pipeline;
mod plugin;
pub mod sql;
mod streak;
mod travel;
mod validation;
mod work;

pub use dedup::Dedup;
pub use isolate::{isolate, reason};
pub use pipeline::{Logic, Pipeline, StageSpec};
pub use plugin::PluginSpec;
pub use streak::continue_streaks;
pub use work::{Hidden, Rejection, Spent, Step, Work};
