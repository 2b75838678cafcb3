//! Checksums by which any part of a file can be trusted without reading the rest.
//!
//! A file is a body and a tail. The tail begins with four bytes of checksum for each block of the body,
//! and the seal, which is kept elsewhere, has the checksum of the tail.

use std::fmt;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

pub(crate) const BLOCK_BYTES: u64 = 8 << 10;
/// A smaller file is all tail, and so read in one request.
const LEAST_BODY_BYTES: u64 = 32 << 10;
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

/// Makes the seal of the bytes that pass it.
#[derive(Default)]
pub(crate) struct Sealer {
    pub size: u64,
    /// Until the body ends.
    sums: Vec<u8>,
    block: Vec<u8>,
    body: Option<u64>,
    /// Of all bytes, until the body is known not to be empty.
    tail: Xxh3Default,
}

impl Sealer {
    pub fn pass(&mut self, mut bytes: &[u8]) {
        if self.body.is_some() || self.size < LEAST_BODY_BYTES {
            self.tail.update(bytes);
        }
        self.size += bytes.len() as u64;
        while self.body.is_none() && !bytes.is_empty() {
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(BLOCK_BYTES as usize - self.block.len()));
            self.block.extend_from_slice(piece);
            if self.block.len() == BLOCK_BYTES as usize {
                self.sums.extend(sum(&self.block));
                self.block.clear();
            }
        }
    }

    /// Gives what must be written next.
    pub fn end_body(&mut self) -> Vec<u8> {
        if self.size < LEAST_BODY_BYTES {
            self.body = Some(0);
            return Vec::new();
        }
        self.sums.extend(self.block.chunks(BLOCK_BYTES as usize).flat_map(sum));
        (self.body, self.tail) = (Some(self.size), Xxh3Default::new());
        std::mem::take(&mut self.sums)
    }

    pub fn seal(&self) -> Seal {
        Seal { body: self.body.unwrap_or(0), tail: self.tail.digest() }
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{:016x}", self.body, self.tail)
    }
}
