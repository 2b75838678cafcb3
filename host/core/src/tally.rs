//! An ordered multiset of byte strings: all the state that incremental operators need.
//!
//! Weights only add up, so writing never reads, and a key whose weights cancel is gone.

use std::ops::Range;

use crate::Result;

/// Keys, each with a weight to add.
#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    items: Vec<(Range<usize>, i64)>,
}

impl Entries {
    /// The key is its `parts` joined.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]], weight: i64) {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.items.push((start..self.bytes.len(), weight));
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.bytes.len() + size_of_val(&self.items[..])
    }

    /// Sorts them, and leaves one entry for each key whose weights do not cancel.
    pub fn consolidate(&mut self) {
        let key = |item: &(Range<usize>, i64)| &self.bytes[item.0.clone()];
        self.items.sort_unstable_by(|a, b| key(a).cmp(key(b)));
        self.items.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            kept.1 += if is_same { next.1 } else { 0 };
            is_same
        });
        self.items.retain(|(_, weight)| *weight != 0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.items.iter().map(|(range, weight)| (&self.bytes[range.clone()], *weight))
    }
}

pub trait Tally {
    fn add(&self, entries: Entries) -> Result<()>;

    /// It sees what has been added so far, and nothing later.
    fn cursor(&self) -> Box<dyn Cursor>;
}

/// Is given what follows the prefix in a key, and the key's weight. Says whether to go on.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], i64) -> Result<bool>;

/// Quickest when it is asked for keys in ascending order.
pub trait Cursor {
    /// Visits in order the keys that start with `prefix` and go on with at least `from`.
    fn scan(&mut self, prefix: &[u8], from: &[u8], visit: Visit) -> Result<()>;

    /// Of all keys that start with `prefix`.
    fn weight(&mut self, prefix: &[u8]) -> Result<i64> {
        let mut sum = 0;
        self.scan(prefix, &[], &mut |_, weight| {
            sum += weight;
            Ok(true)
        })?;
        Ok(sum)
    }

    /// What follows `prefix` in the first key that [`Self::scan`] would visit.
    fn first(&mut self, prefix: &[u8], from: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut found = None;
        self.scan(prefix, from, &mut |rest, _| {
            found = Some(rest.to_vec());
            Ok(false)
        })?;
        Ok(found)
    }
}
