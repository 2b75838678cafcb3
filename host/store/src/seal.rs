//! Checksums by which any part of a file can be trusted without reading the rest.
//!
//! A file is a body and a tail. The tail begins with four bytes of checksum for each block of the body,
//! and the seal, which is kept elsewhere, has the checksum of the tail.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

pub(crate) const BLOCK_BYTES: u64 = 8 << 10;
/// A smaller file is all tail, and so read in one request.
const LEAST_BODY_BYTES: usize = 32 << 10;
const SUM_BYTES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seal {
    pub(crate) body: u64,
    tail: u64,
}

fn sum(block: &[u8]) -> [u8; SUM_BYTES] {
    (xxh3_64(block) as u32).to_le_bytes()
}

impl Seal {
    /// How many of the bytes that are `written` make the body, and what must follow them.
    pub fn end_body(written: &[u8]) -> (usize, Vec<u8>) {
        let body = if written.len() < LEAST_BODY_BYTES { &[] } else { written };
        (body.len(), body.chunks(BLOCK_BYTES as usize).flat_map(sum).collect())
    }

    pub fn of(file: &[u8], body: usize) -> Self {
        Self { body: body as u64, tail: xxh3_64(&file[body..]) }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (body, tail) = text.split_once(':')?;
        Some(Self { body: body.parse().ok()?, tail: u64::from_str_radix(tail, 16).ok()? })
    }

    pub(crate) fn fits_tail(&self, tail: &[u8]) -> bool {
        xxh3_64(tail) == self.tail
    }

    /// `blocks` begin at the byte `start`, which is the first of a block.
    pub(crate) fn fits_blocks(tail: &[u8], start: u64, blocks: &[u8]) -> bool {
        let mut sums = tail.chunks(SUM_BYTES).skip((start / BLOCK_BYTES) as usize);
        blocks.chunks(BLOCK_BYTES as usize).all(|block| sums.next() == Some(&sum(block)))
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{:016x}", self.body, self.tail)
    }
}
