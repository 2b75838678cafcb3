//! A socket that is read seldom and in bulk.

use std::io::{BufRead, BufReader, Read, Result, Write};
use std::time::Duration;

use socket2::Socket;

const BUFFER_BYTES: usize = 512 << 10;
/// A read of less has most likely emptied the socket.
const SMALL_READ_BYTES: usize = 64 << 10;

pub struct Paced {
    reader: BufReader<Socket>,
    /// Waited before a read that follows a small one. Postgres sends each change by itself, and
    /// spends half its time on that unless the messages back up into larger packets.
    pub pause: Duration,
    drained: bool,
}

impl Paced {
    pub fn new(socket: Socket) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, socket), pause: Duration::ZERO, drained: false }
    }

    pub fn socket(&self) -> &Socket {
        self.reader.get_ref()
    }
}

impl Read for Paced {
    fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        if self.reader.buffer().is_empty() && !self.pause.is_zero() {
            if std::mem::take(&mut self.drained) {
                std::thread::sleep(self.pause);
            }
            self.drained = self.reader.fill_buf()?.len() < SMALL_READ_BYTES;
        }
        self.reader.read(out)
    }
}

impl Write for Paced {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.reader.get_mut().write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
