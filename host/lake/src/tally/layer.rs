//! A layer of a tally: sorted keys with weights, in memory or in an immutable local file.
//!
//! It is blocks, a directory and a trailer. A block is entries (a weight as a zigzag varint, then the key),
//! where each ends, and their number. The directory is one more such block, with a lower bound and the
//! offset of each block, and last the largest key. Each ends in a checksum.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_core::{Error, Result, ResultExt};
use xxhash_rust::xxh3::xxh3_64;

const BLOCK_BYTES: usize = 4096;
const MAGIC: [u8; 8] = *b"weirtal1";

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    /// Where the ends of the entries are listed.
    list: usize,
    len: usize,
}

impl Block {
    /// Of `bytes` without their checksum.
    fn index(&mut self) -> Option<()> {
        self.len = u32::from_le_bytes(*self.bytes.last_chunk()?) as usize;
        self.list = self.bytes.len().checked_sub(4 + 4 * self.len)?;
        Some(())
    }

    #[inline]
    fn entry(&self, index: usize) -> (&[u8], i64) {
        let end = |index: usize| {
            let bytes = self.bytes[self.list + 4 * index..].first_chunk();
            bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
        };
        let entry = &self.bytes[index.checked_sub(1).map_or(0, end)..end(index)];
        let (mut zigzag, mut length) = (0, 0);
        for byte in entry {
            zigzag |= u64::from(byte & 0x7f) << (7 * length);
            length += 1;
            if byte & 0x80 == 0 {
                break;
            }
        }
        (&entry[length..], (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn read(&mut self, file: &File, start: u64, end: u64) -> Option<()> {
        self.bytes.resize(end.checked_sub(start)? as usize, 0);
        file.read_exact_at(&mut self.bytes, start).ok()?;
        let (data, checksum) = self.bytes.split_last_chunk()?;
        (xxh3_64(data) == u64::from_le_bytes(*checksum)).then_some(())?;
        self.bytes.truncate(self.bytes.len() - 8);
        self.index()
    }
}

#[derive(Default)]
struct BlockBuilder {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl BlockBuilder {
    #[inline]
    fn push(&mut self, key: &[u8], weight: i64) {
        let mut zigzag = (weight << 1 ^ weight >> 63) as u64;
        while zigzag >= 0x80 {
            self.bytes.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.bytes.push(zigzag as u8);
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len() as u32);
    }

    fn finish(&mut self) {
        let count = self.ends.len() as u32;
        self.bytes.extend(self.ends.drain(..).chain([count]).flat_map(u32::to_le_bytes));
    }

    fn seal(&mut self) {
        self.finish();
        self.bytes.extend(xxh3_64(&self.bytes).to_le_bytes());
    }
}

enum Medium<F> {
    Memory(Vec<u8>),
    File(F, PathBuf),
}

pub struct Layer {
    medium: Medium<File>,
    directory: Block,
}

pub struct Writer {
    medium: Medium<BufWriter<File>>,
    block: BlockBuilder,
    directory: BlockBuilder,
    last: Vec<u8>,
    offset: u64,
}

fn unwritable(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot write {}", path.display())
}

impl Writer {
    /// Without a folder, it writes to memory.
    pub fn new(folder: Option<&Path>) -> Result<Self> {
        let medium = match folder {
            None => Medium::Memory(Vec::new()),
            Some(folder) => {
                let path = folder.join(format!("{}.run", uuid::Uuid::new_v4().simple()));
                std::fs::create_dir_all(folder).or_retry("cache", unwritable(folder))?;
                let file = File::options().read(true).write(true).create_new(true).open(&path);
                Medium::File(
                    BufWriter::with_capacity(1 << 18, file.or_retry("cache", unwritable(&path))?),
                    path,
                )
            }
        };
        let (block, directory, last) = Default::default();
        Ok(Self { medium, block, directory, last, offset: 0 })
    }

    /// Keys ascend strictly.
    #[inline]
    pub fn push(&mut self, key: &[u8], weight: i64) -> Result<()> {
        if self.block.bytes.len() >= BLOCK_BYTES {
            self.end_block()?;
        }
        if self.block.ends.is_empty() {
            let shared = self.last.iter().zip(key).take_while(|(a, b)| a == b).count();
            let enough = if self.offset == 0 { key.len() } else { shared + 1 };
            self.directory.push(&key[..enough], self.offset as i64);
        }
        self.last.clear();
        self.last.extend_from_slice(key);
        self.block.push(key, weight);
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        self.block.seal();
        match &mut self.medium {
            Medium::Memory(bytes) => bytes.extend(&self.block.bytes),
            Medium::File(file, path) => {
                file.write_all(&self.block.bytes).or_retry("cache", unwritable(path))?
            }
        }
        self.offset += self.block.bytes.len() as u64;
        self.block.bytes.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Layer> {
        if !self.block.ends.is_empty() {
            self.end_block()?;
        }
        self.directory.push(&self.last, self.offset as i64);
        self.directory.seal();
        let mut bytes = self.directory.bytes;
        let medium = match self.medium {
            Medium::Memory(bytes) => Medium::Memory(bytes),
            Medium::File(mut file, path) => {
                let parts = [&bytes[..], &self.offset.to_le_bytes(), &MAGIC];
                parts
                    .iter()
                    .try_for_each(|part| file.write_all(part))
                    .or_retry("cache", unwritable(&path))?;
                Medium::File(file.into_inner().or_retry("cache", unwritable(&path))?, path)
            }
        };
        bytes.truncate(bytes.len() - 8);
        let mut directory = Block { bytes, ..Block::default() };
        directory.index().map(|()| Layer { medium, directory }).ok_or_else(|| Error::bug("a torn directory"))
    }
}

impl Layer {
    /// `None` if the file is missing or damaged.
    pub fn open(path: &Path) -> Option<Self> {
        let (file, mut trailer, mut directory) = (File::open(path).ok()?, [0; 16], Block::default());
        let trailer_start = file.metadata().ok()?.len().checked_sub(16)?;
        file.read_exact_at(&mut trailer, trailer_start).ok()?;
        let start = u64::from_le_bytes(trailer.strip_suffix(&MAGIC)?.try_into().ok()?);
        directory.read(&file, start, trailer_start)?;
        Some(Self { medium: Medium::File(file, path.to_owned()), directory })
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.medium {
            Medium::Memory(_) => None,
            Medium::File(_, path) => Some(path),
        }
    }

    /// Cursors that have it go on reading.
    pub fn remove(&self) {
        let _ = self.path().map(std::fs::remove_file);
    }

    pub fn is_whole(self: &Arc<Self>) -> bool {
        let mut reader = Reader::new(self.clone());
        (0..self.blocks()).all(|block| reader.load(block).is_ok())
    }

    fn blocks(&self) -> usize {
        self.directory.len - 1
    }

    pub fn bytes(&self) -> u64 {
        self.directory.entry(self.blocks()).1 as u64
    }
}

/// The first index below `len` at which `is_before` fails.
#[inline]
fn search(len: usize, is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = low + (high - low) / 2;
        if is_before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// A place in a layer.
pub struct Reader {
    layer: Arc<Layer>,
    block: Block,
    loaded: Option<usize>,
    at: usize,
}

impl Reader {
    pub fn new(layer: Arc<Layer>) -> Self {
        Self { layer, block: Block::default(), loaded: None, at: 0 }
    }

    /// A damaged file is removed, so that the retry fetches it again.
    fn load(&mut self, number: usize) -> Result<()> {
        let [start, end] = [number, number + 1].map(|at| self.layer.directory.entry(at).1 as u64);
        let read = match &self.layer.medium {
            Medium::File(file, _) => self.block.read(file, start, end),
            Medium::Memory(bytes) => {
                self.block.bytes.clear();
                self.block.bytes.extend_from_slice(&bytes[start as usize..end as usize - 8]);
                self.block.index()
            }
        };
        (self.loaded, self.at) = (read.map(|()| number), 0);
        read.ok_or_else(|| {
            self.layer.remove();
            let path = self.layer.path().unwrap_or(Path::new(""));
            Error::retry("cache", format!("the cached file {} is damaged", path.display()))
        })
    }

    /// Moves to the first key from `start` on, and says whether there is one that begins with `prefix`.
    pub fn seek(&mut self, prefix: &[u8], start: &[u8]) -> Result<bool> {
        let (directory, blocks) = (&self.layer.directory, self.layer.blocks());
        let bound = |block: usize| directory.entry(block).0;
        if blocks == 0 || bound(blocks) < start || (bound(0) > start && !bound(0).starts_with(prefix)) {
            return Ok(false);
        }
        if !self.loaded.is_some_and(|at| bound(at) <= start && start < bound(at + 1)) {
            let wanted = search(blocks, |block| bound(block) <= start).saturating_sub(1);
            if self.loaded != Some(wanted) {
                self.load(wanted)?;
            }
        }
        self.at = search(self.block.len, |at| self.block.entry(at).0 < start);
        self.settle(prefix)
    }

    /// Says whether the next key begins with `prefix` too.
    #[inline]
    pub fn advance(&mut self, prefix: &[u8]) -> Result<bool> {
        self.at += 1;
        self.settle(prefix)
    }

    #[inline]
    fn settle(&mut self, prefix: &[u8]) -> Result<bool> {
        if self.at == self.block.len {
            let Some(next) = self.loaded.map(|at| at + 1).filter(|&next| next < self.layer.blocks()) else {
                return Ok(false);
            };
            self.load(next)?;
        }
        Ok(self.entry().0.starts_with(prefix))
    }

    #[inline]
    pub fn entry(&self) -> (&[u8], i64) {
        self.block.entry(self.at)
    }
}
