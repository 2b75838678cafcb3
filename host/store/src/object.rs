//! One stored file, for readers that make many small reads.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use weir_core::{Error, Result, checksum};

use crate::{Backend, Seal, Store, seal};

/// What one request fetches from an object store.
const BLOCK_BYTES: u64 = 2 << 20;
const MOST_BLOCKS: usize = 64;

#[derive(Clone)]
pub struct Object {
    store: Store,
    name: Arc<str>,
    size: u64,
    seal: Option<Seal>,
    fetched: Arc<Mutex<Fetched>>,
}

#[derive(Default)]
struct Fetched {
    /// By number; the one that was used last is last.
    blocks: VecDeque<(u64, Bytes)>,
    /// On a local disk.
    file: Option<File>,
    /// Of a sealed file, and checked.
    tail: Option<Bytes>,
    streams: usize,
    last_end: u64,
    failure: Option<Error>,
}

impl Store {
    pub fn object(&self, name: &str, size: u64) -> Object {
        Object { store: self.clone(), name: name.into(), size, seal: None, fetched: Arc::default() }
    }
}

impl Object {
    /// With a seal, all that is read is checked against it.
    pub fn sealed(self, seal: Option<Seal>) -> Self {
        Self { seal, ..self }
    }

    /// Says in how many places it is about to be read in turns, as a Parquet file is in each column.
    pub fn expect_streams(&self, streams: usize) {
        self.fetched.lock().streams = streams;
    }

    /// Why the file could not be read, if that is what a reader's error comes from.
    pub fn failure(&self) -> Option<Error> {
        self.fetched.lock().failure.clone()
    }

    /// Where the last read ended.
    pub fn offset(&self) -> u64 {
        self.fetched.lock().last_end
    }

    pub fn reader(&self, start: u64) -> ObjectReader {
        ObjectReader { object: self.clone(), next: start, buffer: Bytes::new() }
    }

    fn block(&self, number: u64, fetched: &mut Fetched) -> Result<Bytes> {
        let known = fetched
            .blocks
            .iter()
            .position(|block| block.0 == number)
            .and_then(|at| fetched.blocks.remove(at));
        let fetch = || {
            self.store.get_range(&self.name, number * BLOCK_BYTES..self.size.min((number + 1) * BLOCK_BYTES))
        };
        let bytes = known.map_or_else(fetch, |block| Ok(block.1))?;
        if fetched.blocks.len() >= MOST_BLOCKS.min(fetched.streams + 2) {
            fetched.blocks.pop_front();
        }
        fetched.blocks.push_back((number, bytes.clone()));
        Ok(bytes)
    }

    /// The bytes from `start` up to `end`, or to the end of the file.
    pub fn range(&self, start: u64, end: u64) -> Result<Bytes> {
        let (fetched, end) = (&mut *self.fetched.lock(), end.min(self.size));
        fetched.last_end = end;
        let read = match self.seal {
            Some(seal) => self.fetch_checked(seal, start.min(end), end, fetched),
            None => self.fetch(start.min(end), end, fetched),
        };
        read.inspect_err(|error| {
            fetched.failure = Some(error.clone()).filter(|it| !it.message.ends_with("it is missing"));
        })
    }

    fn fetch_checked(&self, seal: Seal, start: u64, end: u64, fetched: &mut Fetched) -> Result<Bytes> {
        let wrong = || self.store.damaged(&self.name, checksum::WRONG);
        let tail = match fetched.tail.clone() {
            Some(tail) => tail,
            None => Some(self.fetch(seal.body.min(self.size), self.size, fetched)?)
                .filter(|it| seal.fits_tail(it))
                .ok_or_else(wrong)?,
        };
        fetched.tail = Some(tail.clone());
        let of_tail =
            tail.slice(start.saturating_sub(seal.body) as usize..end.saturating_sub(seal.body) as usize);
        if start >= seal.body {
            return Ok(of_tail);
        }
        let first = start - start % seal::BLOCK_BYTES;
        let blocks = self.fetch(first, end.next_multiple_of(seal::BLOCK_BYTES).min(seal.body), fetched)?;
        if !Seal::fits_blocks(&tail, first, &blocks) {
            return Err(wrong());
        }
        let of_body = blocks.slice((start - first) as usize..(end.min(seal.body) - first) as usize);
        Ok(if of_tail.is_empty() { of_body } else { [of_body, of_tail].concat().into() })
    }

    /// Gives just so many bytes, which must be within its size.
    fn fetch(&self, start: u64, end: u64, fetched: &mut Fetched) -> Result<Bytes> {
        let cut_short = || self.store.damaged(&self.name, "it is cut short");
        if let Backend::Disk(disk) = &*self.store.backend {
            let mut bytes = vec![0; (end - start) as usize];
            let file = match fetched.file.take() {
                Some(file) => Ok(file),
                None => disk.on_disk(&self.store.path(&self.name)?).and_then(File::open),
            };
            return match file.and_then(|file| fetched.file.insert(file).read_exact_at(&mut bytes, start)) {
                Ok(()) => Ok(bytes.into()),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(cut_short()),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Err(self.store.failed("read", &self.name, "it is missing"))
                }
                Err(error) => Err(self.store.failed("read", &self.name, error)),
            };
        }
        let mut pieces = Vec::new();
        for number in (start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).filter(|_| start < end) {
            let block = self.block(number, fetched)?;
            let within = |at: u64| (at.saturating_sub(number * BLOCK_BYTES) as usize).min(block.len());
            pieces.push(block.slice(within(start)..within(end)));
        }
        let bytes = if pieces.len() == 1 { pieces.swap_remove(0) } else { pieces.concat().into() };
        if bytes.len() as u64 == end - start { Ok(bytes) } else { Err(cut_short()) }
    }
}

impl Length for Object {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Object {
    type T = ObjectReader;

    fn get_read(&self, start: u64) -> Result<ObjectReader, ParquetError> {
        Ok(self.reader(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.range(start, start.saturating_add(length as u64));
        bytes.map_err(|error| ParquetError::General(error.message.clone()))
    }
}

pub struct ObjectReader {
    object: Object,
    next: u64,
    buffer: Bytes,
}

impl Read for ObjectReader {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let wanted = self.object.size.saturating_sub(self.next).min(out.len().max(8192) as u64);
        if self.buffer.is_empty() && wanted > 0 {
            self.buffer = self.object.get_bytes(self.next, wanted as usize)?;
            self.next += self.buffer.len() as u64;
        }
        (&mut self.buffer).reader().read(out)
    }
}
