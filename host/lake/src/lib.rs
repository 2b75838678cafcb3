//! Delta tables and flow state on an object store: writing, key index, compaction and vacuum.

mod branch;
mod data;
mod delta;
mod draft;
mod index;
mod publish;
mod removal;
mod run;
mod seen;
mod state;
mod store;
mod table;
mod upkeep;

pub use data::Scan;
pub use delta::log::Snapshot;
pub use delta::partition::can_partition_by;
pub use delta::schema::merge as merge_schemas;
pub use draft::Write;
pub use publish::{Prepared, SyncNumber};
pub use seen::SeenKeys;
pub use state::StateStore;
pub use store::Store;
pub use table::{Found, Layout, Table};
