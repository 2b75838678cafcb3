//! The Delta Lake format: its log, schemas, deletion vectors, partitions and statistics.

pub mod actions;
mod checkpoint;
pub mod deletion;
pub mod log;
pub mod partition;
pub mod schema;
pub mod stats;
