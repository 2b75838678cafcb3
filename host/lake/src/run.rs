//! Sorted runs: immutable local files of keys and values, behind both the key index and flow state.
//!
//! A file is blocks, then the first key and offset of each block, then a trailer. An entry is a key,
//! a 32-bit length and a value. Blocks and the directory each end in a checksum. All entries of a
//! key are in one block.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use weir_core::{Error, Key, Result, ResultExt};
use xxhash_rust::xxh3::xxh3_64;

const BLOCK_BYTES: usize = 4096;
const MAGIC: [u8; 8] = *b"weirrun1";
const FENCE_BYTES: usize = 24;
const LEAST_MERGED: usize = 4;
/// A run is rewritten only into one this many times its size, so small syncs leave large runs alone.
const LEAST_GROWTH: u64 = 3;

pub struct Run {
    pub name: String,
    path: PathBuf,
    file: File,
    fences: Vec<(Key, u64)>,
    /// Where the blocks end.
    end: u64,
}

pub struct RunWriter {
    name: String,
    path: PathBuf,
    file: BufWriter<File>,
    block: Vec<u8>,
    last: Option<Key>,
    fences: Vec<(Key, u64)>,
    offset: u64,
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
        Ok(Self { name, path, file, block: Vec::new(), last: None, fences: Vec::new(), offset: 0 })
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
        Ok(Run { name: self.name, path: self.path, file, fences: self.fences, end })
    }
}

#[inline]
fn split_entry(bytes: &[u8]) -> Option<(Key, &[u8], &[u8])> {
    let (key, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((Key::from_bytes(*key), value, rest))
}

fn read_checked(file: &File, start: u64, end: u64, buffer: &mut Vec<u8>) -> Option<()> {
    buffer.resize(end.checked_sub(start)? as usize, 0);
    file.read_exact_at(buffer, start).ok()?;
    let (data, checksum) = buffer.split_last_chunk()?;
    let sound = xxh3_64(data) == u64::from_le_bytes(*checksum);
    buffer.truncate(buffer.len() - 8);
    sound.then_some(())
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
        read_checked(&file, end, trailer_start, &mut directory)?;
        let fence = |bytes: &[u8]| {
            Some((Key::from_bytes(*bytes.first_chunk()?), u64::from_le_bytes(*bytes.last_chunk()?)))
        };
        let fences = directory.chunks_exact(FENCE_BYTES).map(fence).collect::<Option<_>>()?;
        Some(Self { name: name.to_owned(), path, file, fences, end })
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
        let mut buffer = Vec::new();
        (0..self.fences.len()).all(|block| self.read_block(block, &mut buffer).is_ok())
    }

    /// A damaged file is removed, so that the retry fetches or rebuilds it.
    fn read_block(&self, block: usize, buffer: &mut Vec<u8>) -> Result<()> {
        let end = self.fences.get(block + 1).map_or(self.end, |fence| fence.1);
        read_checked(&self.file, self.fences[block].1, end, buffer).ok_or_else(|| {
            self.remove();
            Error::retry("cache", format!("the cached file {} is damaged", self.path.display()))
        })
    }

    /// Calls `found` with the position in `keys`, which ascend strictly, and the value of each match.
    pub fn find(&self, keys: &[Key], mut found: impl FnMut(usize, &[u8])) -> Result<()> {
        let mut buffer = Vec::new();
        let mut next =
            self.fences.first().map_or(keys.len(), |fence| keys.partition_point(|key| *key < fence.0));
        while let Some(key) = keys.get(next) {
            let block = self.fences.partition_point(|fence| fence.0 <= *key) - 1;
            self.read_block(block, &mut buffer)?;
            let limit = self.fences.get(block + 1).map(|fence| fence.0);
            let mut rest = &buffer[..];
            while let Some(&wanted) = keys.get(next).filter(|key| limit.is_none_or(|limit| **key < limit)) {
                while let Some((key, value, after)) = split_entry(rest).filter(|entry| entry.0 <= wanted) {
                    if key == wanted {
                        found(next, value);
                    }
                    rest = after;
                }
                next += 1;
            }
        }
        Ok(())
    }
}

struct Cursor<'a> {
    run: &'a Run,
    next_block: usize,
    buffer: Vec<u8>,
    offset: usize,
}

impl Cursor<'_> {
    #[inline]
    fn key(&mut self) -> Result<Option<Key>> {
        if self.offset >= self.buffer.len() && self.next_block < self.run.fences.len() {
            self.run.read_block(self.next_block, &mut self.buffer)?;
            (self.next_block, self.offset) = (self.next_block + 1, 0);
        }
        Ok(self.buffer[self.offset..].first_chunk().map(|bytes| Key::from_bytes(*bytes)))
    }
}

/// The newest runs are merged when several are of a size, which keeps their number logarithmic.
pub fn first_to_merge(sizes: &[u64]) -> Option<usize> {
    let is_due = |newest: &[u64]| {
        newest.len() >= LEAST_MERGED
            && newest.iter().all(|size| newest.iter().sum::<u64>() >= LEAST_GROWTH * size)
    };
    (0..sizes.len()).find(|&first| is_due(&sizes[first..]))
}

/// `keep` sees entries by key, newest first, and is told whether the oldest run is among them.
/// Returns the runs that were replaced.
pub fn merge_if_due(
    runs: &mut Vec<Run>,
    folder: &Path,
    mut keep: impl FnMut(Key, &[u8], bool) -> Result<bool>,
) -> Result<Vec<Run>> {
    let Some(first) = first_to_merge(&runs.iter().map(|run| run.end).collect::<Vec<_>>()) else {
        return Ok(Vec::new());
    };
    let mut cursors: Vec<Cursor> = runs[first..]
        .iter()
        .rev()
        .map(|run| Cursor { run, next_block: 0, buffer: Vec::new(), offset: 0 })
        .collect();
    let mut heads = cursors.iter_mut().map(Cursor::key).collect::<Result<Vec<_>>>()?;
    let mut writer = RunWriter::create(folder)?;
    while let Some((_, least)) =
        heads.iter().enumerate().filter_map(|(index, key)| Some(((*key)?, index))).min()
    {
        let cursor = &mut cursors[least];
        let (key, value, rest) =
            split_entry(&cursor.buffer[cursor.offset..]).ok_or_else(|| Error::bug("a torn entry"))?;
        if keep(key, value, first == 0)? {
            writer.push(key, value)?;
        }
        cursor.offset = cursor.buffer.len() - rest.len();
        heads[least] = cursor.key()?;
    }
    let merged = writer.finish()?;
    let replaced = runs.split_off(first);
    runs.push(merged);
    Ok(replaced)
}

/// Removes the runs in `folder` whose names are not needed.
pub fn remove_strays(folder: &Path, is_needed: impl Fn(&str) -> bool) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.ends_with(".run") && !is_needed(name)) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
