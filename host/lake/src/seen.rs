//! A set of keys that spills to local disk.

use std::path::PathBuf;

use weir_core::{Key, KeyMap, Result};

use crate::delta::log::FileId;
use crate::index::{Index, Location};

const KEYS_IN_MEMORY: usize = 1 << 20;

pub struct SeenKeys {
    folder: PathBuf,
    recent: KeyMap<()>,
    spilled: Index,
}

impl SeenKeys {
    /// `folder` is for this set alone, and goes with it.
    pub fn new(folder: PathBuf) -> Self {
        Self { spilled: Index::open(folder.clone(), String::new()), folder, recent: KeyMap::default() }
    }

    /// Adds the keys that are `wanted`, and says of each whether it had been added before.
    pub fn add(&mut self, keys: &[Key], wanted: &[bool]) -> Result<Vec<bool>> {
        if !self.spilled.is_empty() {
            let mut sorted = keys.to_vec();
            sorted.sort_unstable();
            sorted.dedup();
            self.recent.extend(self.spilled.find(&sorted)?.into_iter().map(|(_, key)| (key, ())));
        }
        let add = |(key, &wanted): (&Key, &bool)| {
            if wanted { self.recent.insert(*key, ()).is_some() } else { self.recent.contains_key(key) }
        };
        let seen = keys.iter().zip(wanted).map(add).collect();
        if self.recent.len() >= KEYS_IN_MEMORY {
            let mut sorted: Vec<Key> = self.recent.drain().map(|(key, ())| key).collect();
            sorted.sort_unstable();
            self.spilled.add(sorted.into_iter().map(|key| (key, Location { file: FileId(0), row: 0 })))?;
            self.spilled.merge_if_due(|_| Ok(true))?;
        }
        Ok(seen)
    }
}

impl Drop for SeenKeys {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_remembered_after_it_was_spilled() {
        let folder = tempfile::tempdir().unwrap();
        let mut seen = SeenKeys::new(folder.path().join("seen"));
        // Keys are taken to be hashes: unevenly spread ones would make the map crawl.
        let key = |number: usize| Key(0, (number as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let all: Vec<Key> = (0..KEYS_IN_MEMORY).map(key).collect();
        assert!(!seen.add(&all, &vec![true; all.len()]).unwrap().contains(&true));
        assert!(seen.recent.is_empty());
        let again = [7, KEYS_IN_MEMORY, KEYS_IN_MEMORY, KEYS_IN_MEMORY].map(key);
        assert_eq!(seen.add(&again, &[true, false, true, true]).unwrap(), [true, false, false, true]);
    }
}
