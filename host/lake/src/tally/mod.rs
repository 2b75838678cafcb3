//! The state of a view or sink: a [`Tally`] as layers that spill to disk, and are kept in the lake.

mod layer;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::Result;
use weir_core::tally::{Cursor, Entries, Tally, Visit};

use self::layer::{Layer, Reader, Writer};
use crate::Store;
use crate::copies::Copies;
use crate::run::first_to_merge;

struct Inner {
    copies: Copies,
    /// Each oldest first.
    on_disk: Vec<Arc<Layer>>,
    in_memory: Vec<Arc<Layer>>,
}

pub struct TallyStore {
    inner: Mutex<Inner>,
    memory_bytes: u64,
}

struct Merging {
    readers: Vec<Reader>,
    /// Those that are within the scan.
    active: Vec<usize>,
    key: Vec<u8>,
}

impl Merging {
    fn new<'a>(layers: impl IntoIterator<Item = &'a Arc<Layer>>) -> Self {
        let readers = layers.into_iter().cloned().map(Reader::new).collect();
        Self { readers, active: Vec::new(), key: Vec::new() }
    }
}

impl Cursor for Merging {
    fn scan(&mut self, prefix: &[u8], from: &[u8], visit: Visit) -> Result<()> {
        let Self { readers, active, key } = self;
        active.clear();
        key.clear();
        key.extend(prefix.iter().chain(from));
        for (index, reader) in readers.iter_mut().enumerate() {
            active.extend(reader.seek(prefix, key)?.then_some(index));
        }
        while let Some(least) = active.iter().map(|&index| readers[index].entry().0).min() {
            key.clear();
            key.extend_from_slice(least);
            let (mut sum, mut at) = (0, 0);
            while let Some(reader) = active.get(at).map(|&index| &mut readers[index]) {
                let (own, weight) = reader.entry();
                let is_least = own == &key[..];
                sum += if is_least { weight } else { 0 };
                if is_least && !reader.advance(prefix)? {
                    active.swap_remove(at);
                } else {
                    at += 1;
                }
            }
            if sum != 0 && !visit(&key[prefix.len()..], sum)? {
                break;
            }
        }
        Ok(())
    }
}

/// Adds the merge of `merged` to `layers`.
fn merge_into(layers: &mut Vec<Arc<Layer>>, merged: &[Arc<Layer>], folder: Option<&Path>) -> Result<()> {
    let mut writer = Writer::new(folder)?;
    Merging::new(merged).scan(&[], &[], &mut |key, weight| writer.push(key, weight).map(|()| true))?;
    merged.iter().for_each(|layer| layer.remove());
    match writer.finish()? {
        empty if empty.bytes() == 0 => empty.remove(),
        layer => layers.push(Arc::new(layer)),
    }
    Ok(())
}

fn merge_if_due(layers: &mut Vec<Arc<Layer>>, folder: Option<&Path>) -> Result<()> {
    let first = first_to_merge(&layers.iter().map(|layer| layer.bytes()).collect::<Vec<_>>());
    first.map(|first| layers.split_off(first)).map_or(Ok(()), |merged| merge_into(layers, &merged, folder))
}

impl Inner {
    fn spill(&mut self) -> Result<()> {
        let (folder, recent) = (Some(self.copies.folder()), std::mem::take(&mut self.in_memory));
        if recent.is_empty() {
            return Ok(());
        }
        merge_into(&mut self.on_disk, &recent, folder)?;
        merge_if_due(&mut self.on_disk, folder)
    }
}

impl TallyStore {
    /// The tally that consists of the layers `names`, as [`Self::prepare`] gave them. `folder` is for it alone.
    pub fn open(store: Store, folder: &Path, names: &[String], memory_bytes: usize) -> Result<Self> {
        let (copies, on_disk) = Copies::open(
            store,
            folder,
            names,
            |name| Layer::open(&folder.join(name)).map(Arc::new),
            Layer::is_whole,
        )?;
        let inner = Mutex::new(Inner { copies, on_disk, in_memory: Vec::new() });
        Ok(Self { inner, memory_bytes: memory_bytes as u64 })
    }

    /// Moves what is in memory to the local disk.
    pub fn spill(&self) -> Result<()> {
        self.inner.lock().spill()
    }

    /// Makes all that was added durable, and names the layers that hold it.
    pub fn prepare(&self) -> Result<Vec<String>> {
        let inner = &mut *self.inner.lock();
        inner.spill()?;
        inner.copies.upload(inner.on_disk.iter().filter_map(|layer| layer.path()))
    }

    /// Deletes from the lake the layers that the committed state `names` does not need.
    pub fn remove_unneeded(&self, names: &[String]) -> Result<()> {
        self.inner.lock().copies.remove_unneeded(names)
    }
}

impl Tally for TallyStore {
    fn add(&self, mut entries: Entries) -> Result<()> {
        entries.consolidate();
        if entries.is_empty() {
            return Ok(());
        }
        let (mut writer, inner) = (Writer::new(None)?, &mut *self.inner.lock());
        entries.iter().try_for_each(|(key, weight)| writer.push(key, weight))?;
        inner.in_memory.push(Arc::new(writer.finish()?));
        if inner.in_memory.iter().map(|layer| layer.bytes()).sum::<u64>() > self.memory_bytes {
            inner.spill()
        } else {
            merge_if_due(&mut inner.in_memory, None)
        }
    }

    fn cursor(&self) -> Box<dyn Cursor> {
        let inner = self.inner.lock();
        Box::new(Merging::new(inner.on_disk.iter().chain(&inner.in_memory)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_tally_equals_a_map_through_spills_merges_and_lost_caches() -> Result<()> {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let (store, mut random) = (Store::open("lake", folder.path())?, fastrand::Rng::with_seed(7));
        let open = |cache: usize, names: &[String]| {
            TallyStore::open(store.clone(), &folder.path().join(cache.to_string()), names, 20_000)
        };
        let (mut tally, mut model) = (open(0, &[])?, BTreeMap::<Vec<u8>, i64>::new());
        let key = |random: &mut fastrand::Rng, most: usize| -> Vec<u8> {
            (0..random.usize(..most)).map(|_| [0, 1, 7, 255][random.usize(..4)]).collect()
        };
        for round in 1..=150 {
            let mut entries = Entries::default();
            for _ in 0..random.usize(..400) {
                let key = key(&mut random, 9);
                let weight =
                    model.get(&key).filter(|_| random.bool()).map_or(random.i64(-300..300), |it| -it);
                entries.push(&[&key], weight);
                *model.entry(key).or_default() += weight;
            }
            tally.add(entries)?;
            model.retain(|_, weight| *weight != 0);
            if round % 40 == 0 {
                let names = tally.prepare()?;
                tally.remove_unneeded(&names)?;
                assert_eq!(store.list()?.len(), names.len());
                tally = open(round, &names)?;
            }
            let mut cursor = tally.cursor();
            for _ in 0..10 {
                let (prefix, from, mut found) = (key(&mut random, 6), key(&mut random, 3), Vec::new());
                cursor.scan(&prefix, &from, &mut |rest, weight| {
                    found.push(([&prefix, rest].concat(), weight));
                    Ok(true)
                })?;
                let after = model.range([&prefix[..], &from].concat()..);
                let expected = after.take_while(|(key, _)| key.starts_with(&prefix));
                assert_eq!(found, expected.map(|(key, weight)| (key.clone(), *weight)).collect::<Vec<_>>());
            }
        }
        Ok(())
    }
}
