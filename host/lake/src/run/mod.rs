//! Sorted runs: immutable local files of keys and values, behind both the key index and flow state.
//!
//! A file is blocks, then the first key and offset of each block, then a trailer. An entry is a key,
//! a 32-bit length and a value. Blocks and the directory each end in a checksum. All entries of a
//! key are in one block.

mod filter;
mod merge;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use weir_core::{Error, Key, Result, ResultExt};
use xxhash_rust::xxh3::xxh3_64;

use self::filter::Filter;
pub use self::merge::{first_to_merge, merge_if_due};

const BLOCK_BYTES: usize = 4096;
const MAGIC: [u8; 8] = *b"weirrun1";
const FENCE_BYTES: usize = 24;
const CHECKSUM_BYTES: usize = 8;
/// An entry of the key index. Those of flow state are about as large, or larger.
const ENTRY_BYTES: usize = 32;
/// Read at once when all are.
const BLOCKS_AHEAD: usize = 16;

pub struct Run {
    pub name: String,
    path: PathBuf,
    file: File,
    fences: Vec<(Key, u64)>,
    /// Where the blocks end.
    end: u64,
    /// Only in memory, and made once it would have saved as much reading as making it takes.
    filter: Option<Filter>,
    reads_in_vain: usize,
}

pub struct RunWriter {
    name: String,
    path: PathBuf,
    file: BufWriter<File>,
    block: Vec<u8>,
    last: Option<Key>,
    fences: Vec<(Key, u64)>,
    offset: u64,
    filter: Option<Filter>,
}

fn unwritable(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot write {}", path.display())
}

impl RunWriter {
    pub fn create(folder: &Path) -> Result<Self> {
        let name = format!("{}.run", uuid::Uuid::new_v4().simple());
        let path = folder.join(&name);
        std::fs::create_dir_all(folder).or_retry("cache", unwritable(folder))?;
        let file = File::options().read(true).write(true).create_new(true).open(&path);
        let file = BufWriter::with_capacity(1 << 18, file.or_retry("cache", unwritable(&path))?);
        Ok(Self {
            name,
            path,
            file,
            block: Vec::new(),
            last: None,
            fences: Vec::new(),
            offset: 0,
            filter: None,
        })
    }

    /// To be called before the first entry.
    fn filter_for(&mut self, keys: usize) {
        self.filter = Filter::for_keys(keys);
    }

    /// Keys must not descend.
    #[inline]
    pub fn push(&mut self, key: Key, value: &[u8]) -> Result<()> {
        if self.block.len() >= BLOCK_BYTES && self.last != Some(key) {
            self.end_block()?;
        }
        if self.block.is_empty() {
            self.fences.push((key, self.offset));
        }
        self.last = Some(key);
        if let Some(filter) = &mut self.filter {
            filter.add(key);
        }
        self.block.extend_from_slice(&key.to_bytes());
        self.block.extend_from_slice(&(value.len() as u32).to_le_bytes());
        self.block.extend_from_slice(value);
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        let checksum = xxh3_64(&self.block);
        self.block.extend(checksum.to_le_bytes());
        self.file.write_all(&self.block).or_retry("cache", unwritable(&self.path))?;
        self.offset += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run> {
        if !self.block.is_empty() {
            self.end_block()?;
        }
        let end = self.offset;
        for (key, offset) in &self.fences {
            self.block.extend(key.to_bytes().into_iter().chain(offset.to_le_bytes()));
        }
        self.end_block()?;
        self.file
            .write_all(&[end.to_le_bytes(), MAGIC].concat())
            .or_retry("cache", unwritable(&self.path))?;
        let file = self.file.into_inner().or_retry("cache", unwritable(&self.path))?;
        Ok(Run {
            name: self.name,
            path: self.path,
            file,
            fences: self.fences,
            end,
            filter: self.filter,
            reads_in_vain: 0,
        })
    }
}

#[inline]
fn split_entry(bytes: &[u8]) -> Option<(Key, &[u8], &[u8])> {
    let (key, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((Key::from_bytes(*key), value, rest))
}

fn checked(block: &[u8]) -> Option<&[u8]> {
    let (data, checksum) = block.split_last_chunk()?;
    (xxh3_64(data) == u64::from_le_bytes(*checksum)).then_some(data)
}

fn read(file: &File, bytes: Range<u64>, buffer: &mut Vec<u8>) -> Option<()> {
    buffer.resize(bytes.end.checked_sub(bytes.start)? as usize, 0);
    file.read_exact_at(buffer, bytes.start).ok()
}

impl Run {
    /// `None` if the file is missing or damaged.
    pub fn open(folder: &Path, name: &str) -> Option<Self> {
        let path = folder.join(name);
        let file = File::open(&path).ok()?;
        let trailer_start = file.metadata().ok()?.len().checked_sub(16)?;
        let mut trailer = [0; 16];
        file.read_exact_at(&mut trailer, trailer_start).ok()?;
        let end = u64::from_le_bytes(trailer.strip_suffix(&MAGIC)?.try_into().ok()?);
        let mut directory = Vec::new();
        read(&file, end..trailer_start, &mut directory)?;
        let fence = |bytes: &[u8]| {
            Some((Key::from_bytes(*bytes.first_chunk()?), u64::from_le_bytes(*bytes.last_chunk()?)))
        };
        let fences = checked(&directory)?.chunks_exact(FENCE_BYTES).map(fence).collect::<Option<_>>()?;
        Some(Self { name: name.to_owned(), path, file, fences, end, filter: None, reads_in_vain: 0 })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_empty(&self) -> bool {
        self.fences.is_empty()
    }

    pub fn remove(&self) {
        let _ = std::fs::remove_file(&self.path);
    }

    pub fn is_whole(&self) -> bool {
        self.each_key(drop).is_ok()
    }

    fn most_keys(&self) -> usize {
        (self.end as usize / ENTRY_BYTES).min(self.fences.len() * BLOCK_BYTES / ENTRY_BYTES)
    }

    fn start_of(&self, block: usize) -> u64 {
        self.fences.get(block).map_or(self.end, |fence| fence.1)
    }

    /// The file is removed, so that the retry fetches or rebuilds it.
    fn damaged(&self) -> Error {
        self.remove();
        Error::retry("cache", format!("the cached file {} is damaged", self.path.display()))
    }

    fn read_block<'a>(&self, block: usize, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let is_read = read(&self.file, self.start_of(block)..self.start_of(block + 1), buffer);
        is_read.and_then(|()| checked(buffer)).ok_or_else(|| self.damaged())
    }

    fn each_key(&self, mut see: impl FnMut(Key)) -> Result<()> {
        let mut cursor = Cursor::new(self)?;
        while !cursor.is_done() {
            cursor.pass(|key, _| {
                see(key);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Calls `found` with the position in `keys`, which ascend strictly, and the value of each match.
    pub fn find(&mut self, keys: &[Key], mut found: impl FnMut(usize, &[u8])) -> Result<()> {
        // With several keys a block, every block is read in any case.
        let is_worth_it = self.reads_in_vain.max(keys.len() / 8) > self.fences.len();
        if self.filter.is_none()
            && is_worth_it
            && let Some(mut filter) = Filter::for_keys(self.most_keys())
        {
            self.each_key(|key| filter.add(key))?;
            self.filter = Some(filter);
        }
        let first =
            self.fences.first().map_or(keys.len(), |fence| keys.partition_point(|key| *key < fence.0));
        let may_have =
            |&place: &usize| self.filter.as_ref().is_none_or(|filter| filter.may_have(keys[place]));
        let (mut places, mut buffer) = ((first..keys.len()).filter(may_have).peekable(), Vec::new());
        while let Some(&next) = places.peek() {
            let block = self.fences.partition_point(|fence| fence.0 <= keys[next]) - 1;
            let limit = self.fences.get(block + 1).map(|fence| fence.0);
            let (mut rest, mut is_in_vain) = (self.read_block(block, &mut buffer)?, true);
            while let Some(place) = places.next_if(|&place| limit.is_none_or(|limit| keys[place] < limit)) {
                while let Some((key, value, after)) = split_entry(rest).filter(|entry| entry.0 <= keys[place])
                {
                    if key == keys[place] {
                        found(place, value);
                        is_in_vain = false;
                    }
                    rest = after;
                }
            }
            self.reads_in_vain += usize::from(is_in_vain);
        }
        Ok(())
    }
}

/// Goes through all entries.
struct Cursor<'a> {
    run: &'a Run,
    /// Those in the buffer that come after the present one.
    blocks: Range<usize>,
    buffer: Vec<u8>,
    /// What is left of the present block, in the buffer.
    left: Range<usize>,
}

impl<'a> Cursor<'a> {
    fn new(run: &'a Run) -> Result<Self> {
        let mut cursor = Self { run, blocks: 0..0, buffer: Vec::new(), left: 0..0 };
        cursor.enter_block().map(|()| cursor)
    }

    fn enter_block(&mut self) -> Result<()> {
        let (run, block, mut start) = (self.run, self.blocks.start, self.left.end + CHECKSUM_BYTES);
        if block == run.fences.len() {
            return Ok(());
        }
        if self.blocks.is_empty() {
            (self.blocks.end, start) = ((block + BLOCKS_AHEAD).min(run.fences.len()), 0);
            let bytes = run.start_of(block)..run.start_of(self.blocks.end);
            read(&run.file, bytes, &mut self.buffer).ok_or_else(|| run.damaged())?;
        }
        let bytes = start..start + (run.start_of(block + 1) - run.start_of(block)) as usize;
        let data = self.buffer.get(bytes).and_then(checked).ok_or_else(|| run.damaged())?;
        (self.left, self.blocks.start) = (start..start + data.len(), block + 1);
        Ok(())
    }

    #[inline]
    fn is_done(&self) -> bool {
        self.left.is_empty()
    }

    /// The present key, as a number.
    #[inline]
    fn order(&self) -> u128 {
        self.buffer[self.left.start..].first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes))
    }

    /// Shows the present entry, and moves on.
    #[inline]
    fn pass(&mut self, see: impl FnOnce(Key, &[u8]) -> Result<()>) -> Result<()> {
        let (key, value, rest) =
            split_entry(&self.buffer[self.left.clone()]).ok_or_else(|| self.run.damaged())?;
        see(key, value)?;
        self.left.start = self.left.end - rest.len();
        if self.is_done() { self.enter_block() } else { Ok(()) }
    }
}

/// Removes the runs in `folder` whose names are not needed.
pub fn remove_strays(folder: &Path, is_needed: impl Fn(&str) -> bool) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.ends_with(".run") && !is_needed(name)) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_same_is_found_with_and_without_filters_and_after_merges() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
        let mut universe: Vec<Key> = (0..40_000).map(|_| Key(random.u64(..), random.u64(..))).collect();
        universe.sort_unstable();
        let (mut runs, mut model) = (Vec::new(), BTreeMap::<Key, Vec<Vec<u8>>>::new());
        let mut filtered = [0, 0];
        for _ in 0..24 {
            let mut writer = RunWriter::create(folder.path()).unwrap();
            for &key in &universe {
                if random.u8(..) < 8 {
                    let value = vec![random.u8(..); random.usize(..90)];
                    writer.push(key, &value).unwrap();
                    model.entry(key).or_default().insert(0, value);
                }
            }
            runs.push(writer.finish().unwrap());
            merge_if_due(&mut runs, folder.path(), |_, _, _| Ok(true)).unwrap();
            let share = [1, 1, 1, 200][random.usize(..4)];
            let keys: Vec<Key> = universe.iter().copied().filter(|_| random.u16(..2000) < share).collect();
            let mut found = vec![Vec::new(); keys.len()];
            for run in runs.iter_mut().rev() {
                run.find(&keys, |place, value| found[place].push(value.to_vec())).unwrap();
                filtered[usize::from(run.filter.is_some())] += 1;
            }
            let expected: Vec<_> =
                keys.iter().map(|key| model.get(key).cloned().unwrap_or_default()).collect();
            assert_eq!(found, expected);
        }
        assert!(filtered[0] > 0 && filtered[1] > 0 && runs.len() < 8, "{filtered:?}");
    }

    #[test]
    fn keys_that_a_run_lacks_soon_cost_few_reads() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(6));
        let mut keys = |count| {
            let mut keys: Vec<Key> = (0..count).map(|_| Key(random.u64(..), random.u64(..))).collect();
            keys.sort_unstable();
            keys
        };
        let mut writer = RunWriter::create(folder.path()).unwrap();
        keys(50_000).into_iter().for_each(|key| writer.push(key, &[0; 12]).unwrap());
        let mut run = writer.finish().unwrap();
        (0..200).for_each(|_| run.find(&keys(50), |_, _| panic!("a stranger was found")).unwrap());
        assert!(run.reads_in_vain < 2 * run.fences.len(), "{}", run.reads_in_vain);
    }
}
