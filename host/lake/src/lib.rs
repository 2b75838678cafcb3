//! Delta tables and flow state on an object store: writing, key index, compaction and vacuum.

mod ahead;
mod archive;
mod bag;
mod branch;
mod compaction;
mod copies;
mod data;
mod delta;
mod draft;
mod feed;
pub mod files;
mod index;
mod lookup;
mod publish;
mod removal;
mod run;
mod seen;
mod state;
mod table;
mod tally;
mod upkeep;

pub use ahead::read_ahead;
pub use compaction::Pace;
pub use data::Scan;
pub use delta::log::Snapshot;
pub use delta::partition::can_partition_by;
pub use delta::schema::{from_json as schema_from_json, merge as merge_schemas, to_json as schema_to_json};
pub use draft::Write;
pub use feed::{Difference, Feed, HISTORY_GONE, Point};
pub use lookup::Lookup;
pub use publish::{Prepared, SyncNumber};
pub use seen::SeenKeys;
pub use state::StateStore;
pub use table::{Found, Layout, Profile, Table};
pub use tally::TallyStore;
pub use weir_store::{Lock, Sharing, Store};
