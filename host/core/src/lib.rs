//! What every part of Weir shares: batches of changes, types, the source contract and the error type.

mod action;
pub mod beat;
pub mod bell;
pub mod builder;
mod changes;
pub mod checksum;
mod error;
pub mod fault;
pub mod json;
mod key;
pub mod names;
mod options;
pub mod packet;
pub mod pg_array;
pub mod pool;
pub mod source;
pub mod split;
mod state;
pub mod tally;
pub mod text;
pub mod types;

pub use action::Action;
pub use changes::{Changes, Fetched, Flaw, Metadata, Op, Positions, Refetch, Unchanged, Unusable};
pub use error::{Class, Error, Located, Place, Result, ResultExt};
pub use key::{Key, KeyHasher, KeyMap};
pub use options::{Options, Setting, expand_environment, parse_bytes, unset_variable, verbatim};
pub use state::{State, StateEntry};
