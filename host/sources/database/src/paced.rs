//! A buffered socket that can let what arrives gather, since a wake-up for each little piece costs both sides.

use std::io::{Read, Result, Write};
use std::ops::Range;
use std::time::Duration;

/// The buffer grows while reads fill it, so that a quiet connection takes little memory.
const FIRST_BYTES: usize = 8 << 10;
const MOST_BYTES: usize = 512 << 10;

pub struct Paced<S> {
    socket: S,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// A read of less has most likely emptied the socket.
    small_bytes: usize,
    /// Waited before a read that follows a small one.
    pub pause: Duration,
    drained: bool,
}

impl<S: Read> Paced<S> {
    pub fn new(socket: S, small_bytes: usize) -> Self {
        Self {
            socket,
            buffer: vec![0; FIRST_BYTES],
            unread: 0..0,
            small_bytes,
            pause: Duration::ZERO,
            drained: false,
        }
    }

    pub fn socket(&self) -> &S {
        &self.socket
    }
}

impl<S: Read> Read for Paced<S> {
    fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        if self.unread.is_empty() {
            if self.pause.is_zero() && out.len() >= self.buffer.len() {
                return self.socket.read(out);
            }
            if std::mem::take(&mut self.drained) {
                std::thread::sleep(self.pause);
            }
            self.unread = 0..self.socket.read(&mut self.buffer)?;
            if self.unread.end == self.buffer.len() {
                self.buffer.resize((self.buffer.len() * 2).min(MOST_BYTES), 0);
            } else {
                self.drained = self.unread.end < self.small_bytes;
            }
        }
        let read = (&self.buffer[self.unread.clone()]).read(out)?;
        self.unread.start += read;
        Ok(read)
    }
}

impl<S: Write> Write for Paced<S> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
