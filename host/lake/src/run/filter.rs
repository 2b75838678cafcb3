//! Says of nearly every key that a run lacks that it does, so that no block is read for it.
//!
//! A Bloom filter of small cells. Keys are hashes, so one half picks the cell and the other a bit in each of its
//! words; ascending keys thus walk through memory in order.

use std::sync::atomic::{AtomicUsize, Ordering};

use weir_core::Key;

/// For all the filters of the process.
const MOST_BYTES: usize = 256 << 20;
static BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Cell([u32; 8]);

impl Cell {
    #[inline]
    fn of(key: Key) -> Self {
        Self(std::array::from_fn(|word| 1 << (key.1 >> (8 * word) & 31)))
    }
}

pub struct Filter(Vec<Cell>);

impl Filter {
    /// With 12 bits a key, it mistakes one in 200. `None` if that is over half of the memory that is left for
    /// filters: there is then always room for those of small runs, which save the most for their size.
    pub fn for_keys(count: usize) -> Option<Self> {
        let cells = (count * 12).div_ceil(8 * size_of::<Cell>()).max(1);
        let bytes = cells * size_of::<Cell>();
        let take = |used: usize| (bytes <= (MOST_BYTES - used) / 2).then_some(used + bytes);
        BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
        Some(Self(vec![Cell::default(); cells]))
    }

    #[inline]
    fn place(&self, key: Key) -> usize {
        ((u128::from(key.0) * self.0.len() as u128) >> 64) as usize
    }

    #[inline]
    pub fn add(&mut self, key: Key) {
        let place = self.place(key);
        self.0[place].0.iter_mut().zip(Cell::of(key).0).for_each(|(word, bit)| *word |= bit);
    }

    #[inline]
    pub fn may_have(&self, key: Key) -> bool {
        let words = self.0[self.place(key)].0.iter().zip(Cell::of(key).0);
        words.fold(0, |lacking, (word, bit)| lacking | bit & !word) == 0
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        BYTES.fetch_sub(size_of_val(&self.0[..]), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_all_of_its_keys_and_few_others() {
        let mut random = fastrand::Rng::with_seed(3);
        let keys: Vec<Key> = (0..100_000).map(|_| Key(random.u64(..), random.u64(..))).collect();
        let (own, others) = keys.split_at(50_000);
        let mut filter = Filter::for_keys(own.len()).unwrap();
        own.iter().for_each(|key| filter.add(*key));
        assert!(own.iter().all(|key| filter.may_have(*key)));
        assert!(others.iter().filter(|key| filter.may_have(**key)).count() < others.len() / 150);
    }

    #[test]
    fn one_that_would_take_too_much_memory_is_not_made() {
        assert!(Filter::for_keys(MOST_BYTES / 2).is_none());
    }
}
