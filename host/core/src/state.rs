//! Key-value state that commits and rolls back with a flow's syncs.

use crate::Result;

#[derive(Debug, Clone)]
pub struct StateEntry {
    pub key: Vec<u8>,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

/// The state of one source or stage.
pub trait State: Send + Sync {
    /// Sees earlier puts, committed or not.
    fn get(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>>;

    fn put(&self, entries: &[StateEntry]) -> Result<()> {
        entries.iter().try_for_each(|entry| self.put_until(&entry.key, entry.value.as_deref(), None))
    }

    /// An entry with `expiry` (microseconds by the source's clock) may be forgotten after that time.
    fn put_until(&self, key: &[u8], value: Option<&[u8]>, expiry: Option<i64>) -> Result<()>;

    /// Adds to a number that is kept beside the entries, and gives the sum. It never goes below 0.
    fn tally(&self, change: i64) -> Result<u64>;
}
