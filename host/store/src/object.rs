//! One stored file, for readers that make many small reads.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use weir_core::{Error, Result};

use crate::Store;

/// What one request fetches from an object store.
const BLOCK_BYTES: u64 = 2 << 20;
const MOST_BLOCKS: usize = 64;

#[derive(Clone)]
pub struct Object {
    store: Store,
    name: Arc<str>,
    size: u64,
    fetched: Arc<Mutex<Fetched>>,
}

#[derive(Default)]
struct Fetched {
    /// By number; the one that was used last is last.
    blocks: VecDeque<(u64, Bytes)>,
    streams: usize,
    last_end: u64,
    failure: Option<Error>,
}

impl Store {
    pub fn object(&self, name: &str, size: u64) -> Object {
        Object { store: self.clone(), name: name.into(), size, fetched: Arc::default() }
    }
}

impl Object {
    /// Says in how many places it is about to be read in turns, as a Parquet file is in each column.
    pub fn expect_streams(&self, streams: usize) {
        self.fetched.lock().streams = streams;
    }

    /// Why an object store has failed to answer, if that is what a reader's error comes from.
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
        let bytes = known.map_or_else(fetch, |block| Ok(block.1)).inspect_err(|error| {
            fetched.failure = Some(error.clone()).filter(|it| !it.message.ends_with("it is missing"));
        })?;
        if fetched.blocks.len() >= MOST_BLOCKS.min(fetched.streams + 2) {
            fetched.blocks.pop_front();
        }
        fetched.blocks.push_back((number, bytes.clone()));
        Ok(bytes)
    }

    fn range(&self, start: u64, end: u64) -> Result<Bytes> {
        if !self.store.is_remote() {
            return self.store.get_range(&self.name, start..end);
        }
        let (mut fetched, mut pieces, end) = (self.fetched.lock(), Vec::new(), end.min(self.size));
        fetched.last_end = end;
        for number in (start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).filter(|_| start < end) {
            let block = self.block(number, &mut fetched)?;
            let within = |at: u64| (at.saturating_sub(number * BLOCK_BYTES) as usize).min(block.len());
            pieces.push(block.slice(within(start)..within(end)));
        }
        Ok(if pieces.len() == 1 { pieces.swap_remove(0) } else { pieces.concat().into() })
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
