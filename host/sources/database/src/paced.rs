//! A buffered socket that can let what arrives gather, since a wake-up for each little piece costs both sides.

use std::io::{BufRead, BufReader, Read, Result, Write};
use std::time::Duration;

const BUFFER_BYTES: usize = 512 << 10;

pub struct Paced<S> {
    reader: BufReader<S>,
    /// A read of less has most likely emptied the socket.
    small_bytes: usize,
    /// Waited before a read that follows a small one.
    pub pause: Duration,
    drained: bool,
}

impl<S: Read> Paced<S> {
    pub fn new(socket: S, small_bytes: usize) -> Self {
        let reader = BufReader::with_capacity(BUFFER_BYTES, socket);
        Self { reader, small_bytes, pause: Duration::ZERO, drained: false }
    }

    pub fn socket(&self) -> &S {
        self.reader.get_ref()
    }
}

impl<S: Read> Read for Paced<S> {
    fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        if self.reader.buffer().is_empty() && !self.pause.is_zero() {
            if std::mem::take(&mut self.drained) {
                std::thread::sleep(self.pause);
            }
            self.drained = self.reader.fill_buf()?.len() < self.small_bytes;
        }
        self.reader.read(out)
    }
}

impl<S: Write> Write for Paced<S> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.reader.get_mut().write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
