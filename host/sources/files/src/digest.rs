//! The hash of a file's content, taken while the file is read for its rows.

use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};

use xxhash_rust::xxh3::Xxh3;

/// Of the bytes so far, with their number.
#[derive(Clone, Default)]
pub struct Digest(Arc<Mutex<(Xxh3, u64)>>);

pub struct Digesting<R>(pub R, pub Digest);

impl Digest {
    /// `None` unless all `size` bytes have gone through it.
    pub fn of_whole(&self, size: u64) -> Option<[u8; 8]> {
        let (hasher, bytes) = &*self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (*bytes == size).then(|| hasher.digest().to_le_bytes())
    }
}

impl<R: Read> Read for Digesting<R> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let read = self.0.read(out)?;
        let (hasher, bytes) = &mut *self.1.0.lock().unwrap_or_else(PoisonError::into_inner);
        hasher.update(&out[..read]);
        *bytes += read as u64;
        Ok(read)
    }
}
