//! An open file, on a disk or in an object store.

use std::io::{Read, Seek};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use weir_core::{Error, Result, ResultExt};
use weir_store::Object;

use crate::listing::{File, Whereabouts};

pub type Stream = Box<dyn Read + Send>;

pub enum Handle {
    Local(std::fs::File),
    Remote(Object),
}

impl Handle {
    pub fn open(file: &File) -> Result<Self> {
        match &file.place {
            Whereabouts::Local(path) => std::fs::File::open(path)
                .map(Self::Local)
                .or_retry("files", || format!("cannot open {}", path.display())),
            Whereabouts::Remote(store, entry) => Ok(Self::Remote(store.object(&entry.name, entry.size))),
        }
    }

    /// One that shares its offset.
    pub fn twin(&self) -> Result<Self> {
        match self {
            Self::Local(file) => {
                file.try_clone().map(Self::Local).or_retry("files", || "cannot open a file".into())
            }
            Self::Remote(object) => Ok(Self::Remote(object.clone())),
        }
    }

    pub fn offset(&self) -> u64 {
        match self {
            Self::Local(file) => (&mut &*file).stream_position().unwrap_or(0),
            Self::Remote(object) => object.offset(),
        }
    }

    /// The error of a reader, unless the fault lies with the store and not with the file.
    pub fn blame(&self, error: Error) -> Error {
        match self {
            Self::Local(_) => error,
            Self::Remote(object) => object.failure().unwrap_or(error),
        }
    }

    pub fn stream(&self, start: u64) -> std::io::Result<Stream> {
        Ok(match self {
            Self::Local(file) => {
                let mut file = file.try_clone()?;
                file.seek(std::io::SeekFrom::Start(start))?;
                Box::new(file)
            }
            Self::Remote(object) => Box::new(object.reader(start)),
        })
    }
}

impl Length for Handle {
    fn len(&self) -> u64 {
        match self {
            Self::Local(file) => Length::len(file),
            Self::Remote(object) => object.len(),
        }
    }
}

impl ChunkReader for Handle {
    type T = std::io::BufReader<Stream>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(std::io::BufReader::new(self.stream(start)?))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self {
            Self::Local(file) => file.get_bytes(start, length),
            Self::Remote(object) => object.get_bytes(start, length),
        }
    }
}
