//! A sealed file as it is written. On a disk, a large one is not held in memory.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use weir_core::{Error, Result, fault};

use crate::seal::Sealer;
use crate::{Backend, Seal, Store};

const BUFFER_BYTES: usize = 512 << 10;

/// Nothing may refer to its name until it is finished, since a crash can leave a part of it there.
pub struct NewFile {
    store: Store,
    name: String,
    sealer: Sealer,
    buffer: Vec<u8>,
    begun: Option<(File, PathBuf)>,
    failure: Option<Error>,
}

impl Store {
    /// In an object store, up to `likely_bytes` it is not copied as it grows.
    pub fn create(&self, name: &str, likely_bytes: usize) -> NewFile {
        let buffer =
            Vec::with_capacity(if self.is_remote() { likely_bytes } else { likely_bytes.min(BUFFER_BYTES) });
        NewFile {
            store: self.clone(),
            name: name.into(),
            sealer: Sealer::default(),
            buffer,
            begun: None,
            failure: None,
        }
    }
}

impl NewFile {
    /// Gives the checksums so far, which must be written next. All that follows is read as one piece.
    pub fn end_body(&mut self) -> Vec<u8> {
        self.sealer.end_body()
    }

    /// Why a write has failed, if one has.
    pub fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    fn spill(&mut self) -> Result<()> {
        let Backend::Disk(disk) = &*self.store.backend else { return Ok(()) };
        let path = self.store.path(&self.name)?;
        let mut write = || {
            let (file, _) = match &mut self.begun {
                Some(begun) => begun,
                None => self.begun.insert(disk.create(&path)?),
            };
            file.write_all(&self.buffer).map(|()| self.buffer.clear())
        };
        write().map_err(|error| self.store.failed("write", &self.name, error))
    }

    /// Makes it durable, and gives its size and seal.
    pub fn finish(&mut self) -> Result<(u64, Seal)> {
        if self.begun.is_none() {
            self.store.put(&self.name, std::mem::take(&mut self.buffer))?;
        } else {
            self.spill()?;
        }
        if let (Some((file, _)), Backend::Disk(disk)) = (&self.begun, &*self.store.backend) {
            let path = self.store.path(&self.name)?;
            let synced = if fault::is_planted("skip-fsync") { Ok(()) } else { file.sync_all() };
            synced
                .and_then(|()| disk.sync_folders(&path))
                .map_err(|it| self.store.failed("sync", &self.name, it))?;
        }
        self.begun = None;
        Ok((self.sealer.size, self.sealer.seal()))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() + bytes.len() > BUFFER_BYTES {
            self.spill().map_err(|error| io::Error::other(self.failure.insert(error).message.clone()))?;
        }
        self.sealer.pass(bytes);
        self.buffer.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        let _ = self.begun.take().map(|(_, path)| std::fs::remove_file(path));
    }
}
