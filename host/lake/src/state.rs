//! A flow's key-value state: sorted runs in the lake, read through local copies.
//!
//! A value is stored as a byte that says whether it is present, its expiry, and its bytes.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::{Key, KeyHasher, KeyMap, Result, State};

use crate::Store;
use crate::copies::Copies;
use crate::run::{self, Run, RunWriter};

const MEMORY_BYTES: usize = 32 << 20;
const HEADER_BYTES: usize = 9;

struct Inner {
    copies: Copies,
    recent: KeyMap<Vec<u8>>,
    recent_bytes: usize,
    /// Oldest first.
    runs: Vec<Run>,
    /// Entries that expire before this may be dropped.
    clock: i64,
}

#[derive(Clone)]
pub struct StateStore {
    inner: Arc<Mutex<Inner>>,
    hasher: KeyHasher,
    epoch: u64,
}

impl StateStore {
    /// The state that consists of the runs `names`, as [`Self::prepare`] gave them.
    pub fn open(store: Store, folder: PathBuf, hasher: KeyHasher, names: &[String]) -> Result<Self> {
        let (copies, runs) =
            Copies::open(store, &folder, names, |name| Run::open(&folder, name), Run::is_whole)?;
        let inner = Inner { copies, recent: KeyMap::default(), recent_bytes: 0, runs, clock: i64::MIN };
        Ok(Self { inner: Arc::new(Mutex::new(inner)), hasher, epoch: 0 })
    }

    /// The same store, whose namespaces share nothing with those of another epoch.
    pub fn in_epoch(&self, epoch: u64) -> Self {
        Self { epoch, ..self.clone() }
    }

    /// The part of the state that belongs to `owner`.
    pub fn namespace(&self, owner: &str) -> Arc<dyn State> {
        let epoch = if self.epoch == 0 { String::new() } else { format!("epoch {}: ", self.epoch) };
        Arc::new(Namespace {
            store: self.clone(),
            namespace: self.hasher.bytes(format!("{epoch}state of {owner}").as_bytes()),
        })
    }

    /// Makes all puts durable and names the runs that hold them. `clock` is the source's time.
    pub fn prepare(&self, clock: i64) -> Result<Vec<String>> {
        let inner = &mut *self.inner.lock();
        inner.clock = clock;
        inner.spill()?;
        inner.copies.upload(inner.runs.iter().map(Run::path))
    }

    /// Deletes from the lake the runs that the committed state `names` does not need.
    pub fn remove_unneeded(&self, names: &[String]) -> Result<()> {
        self.inner.lock().copies.remove_unneeded(names)
    }
}

impl Inner {
    fn spill(&mut self) -> Result<()> {
        if self.recent.is_empty() {
            return Ok(());
        }
        let mut entries: Vec<_> = self.recent.iter().collect();
        entries.sort_unstable_by_key(|(key, _)| **key);
        let mut writer = RunWriter::create(self.copies.folder())?;
        entries.into_iter().try_for_each(|(key, value)| writer.push(*key, value))?;
        self.runs.push(writer.finish()?);
        self.recent.clear();
        self.recent_bytes = 0;
        let (clock, mut last) = (self.clock, None);
        let keep = |key, value: &[u8], nothing_older: bool| {
            let expiry = value[1..].first_chunk().map_or(i64::MAX, |bytes| i64::from_le_bytes(*bytes));
            let gone = value[0] == 0 || expiry < clock;
            Ok(last.replace(key) != Some(key) && !(gone && nothing_older))
        };
        run::merge_if_due(&mut self.runs, self.copies.folder(), keep)?.iter().for_each(Run::remove);
        Ok(())
    }
}

struct Namespace {
    store: StateStore,
    namespace: Key,
}

impl State for Namespace {
    fn get(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        self.read(&keys.iter().map(|key| self.key(key)).collect::<Vec<_>>())
    }

    fn put_until(&self, key: &[u8], value: Option<&[u8]>, expiry: Option<i64>) -> Result<()> {
        self.write(self.key(key), value, expiry)
    }

    fn tally(&self, change: i64) -> Result<u64> {
        let stored = self.read(&[self.namespace])?.pop().flatten().and_then(|bytes| bytes.try_into().ok());
        let sum = stored.map_or(0, u64::from_le_bytes).saturating_add_signed(change);
        self.write(self.namespace, Some(&sum.to_le_bytes()), None).map(|()| sum)
    }
}

impl Namespace {
    fn key(&self, key: &[u8]) -> Key {
        self.store.hasher.bytes(key).within(self.namespace)
    }

    fn read(&self, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let inner = &mut *self.store.inner.lock();
        let mut missing: Vec<Key> =
            keys.iter().copied().filter(|key| !inner.recent.contains_key(key)).collect();
        missing.sort_unstable();
        missing.dedup();
        let mut stored = KeyMap::default();
        for run in inner.runs.iter_mut().rev() {
            run.find(&missing, |index, value| drop(stored.insert(missing[index], value.to_vec())))?;
            missing.retain(|key| !stored.contains_key(key));
        }
        let value = |key| inner.recent.get(key).or_else(|| stored.get(key)).filter(|value| value[0] != 0);
        Ok(keys.iter().map(|key| value(key).map(|value| value[HEADER_BYTES..].to_vec())).collect())
    }

    fn write(&self, key: Key, value: Option<&[u8]>, expiry: Option<i64>) -> Result<()> {
        let present = [u8::from(value.is_some())];
        let stored =
            [&present[..], &expiry.unwrap_or(i64::MAX).to_le_bytes(), value.unwrap_or_default()].concat();
        let mut inner = self.store.inner.lock();
        inner.recent_bytes += stored.len() + 64;
        inner.recent.insert(key, stored);
        if inner.recent_bytes > MEMORY_BYTES { inner.spill() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn state_equals_a_map_through_merges_rollbacks_and_a_lost_cache() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open("lake", folder.path()).unwrap();
        let cache = folder.path().join("cache");
        let open = |names: &[String]| {
            StateStore::open(store.clone(), cache.clone(), KeyHasher::new([1; 16]), names).unwrap()
        };
        let mut random = fastrand::Rng::with_seed(7);
        let (mut committed, mut names) = (HashMap::new(), Vec::new());
        for round in 0..40 {
            if round % 7 == 6 {
                std::fs::remove_dir_all(&cache).unwrap();
            }
            let (state, mut model) = (open(&names), committed.clone());
            let mine = state.namespace("mine");
            for _ in 0..random.usize(1..300) {
                let key = random.u16(..500).to_le_bytes();
                let value = random.bool().then(|| vec![random.u8(..); random.usize(..200)]);
                mine.put_until(&key, value.as_deref(), None).unwrap();
                model.insert(key, value);
            }
            let prepared = state.prepare(0).unwrap();
            let keys: Vec<&[u8]> = model.keys().map(|key| &key[..]).collect();
            assert_eq!(mine.get(&keys).unwrap(), model.values().cloned().collect::<Vec<_>>());
            assert!(state.namespace("other").get(&keys).unwrap().iter().all(Option::is_none));
            if round % 5 != 4 {
                (committed, names) = (model, prepared);
                state.remove_unneeded(&names).unwrap();
                assert_eq!(store.list().unwrap().len(), names.len());
            }
        }
        assert!(names.len() < 8, "{names:?}");
    }
}
