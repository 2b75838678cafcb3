//! A file that is encoded as its rows come. Rows that are only appended need not gather in memory first.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use crossbeam_channel::{Receiver, Sender, bounded};
use weir_core::{Error, Result, ResultExt, fault, pool};

use crate::data::{self, CHUNK_BYTES};
use crate::delta::actions::Add;
use crate::{Layout, Store};

/// Fewer are not worth a thread, and are written with their sync.
pub const LEAST_BYTES: usize = 2 << 20;

pub type Written = Receiver<Result<Vec<Add>>>;

/// If it is dropped, no file comes of it.
pub struct Stream {
    pub schema: SchemaRef,
    /// Of the rows so far.
    pub bytes: usize,
    /// `None` ends the file.
    batches: Sender<Option<RecordBatch>>,
    written: Written,
}

impl Stream {
    /// Its thread is not the pool's, because it waits for batches that the pool makes.
    pub fn start(store: &Store, add: Add, schema: &SchemaRef, layout: &Layout) -> Result<Self> {
        // One encoder keeps up with a few threads. With more it needs a backlog, so that the next file's can begin.
        let (batches, coming) = bounded(pool::threads().pow(2).min(256));
        let (sender, written) = bounded(1);
        let (store, own, layout) = (store.clone(), schema.clone(), layout.clone());
        let work = move || {
            let next = || coming.recv().map_err(|_| Error::bug("a file was given up")).transpose();
            let file = fault::point("data-file").and_then(|()| {
                data::write(&store, add, CHUNK_BYTES / 2, &own, &layout, std::iter::from_fn(next))
            });
            let _ = sender.send(file.map(Vec::from_iter));
        };
        let thread = std::thread::Builder::new().name("weir-encoder".into()).spawn(work);
        thread.or_retry("cluster", || "cannot start a thread".into())?;
        Ok(Self { schema: schema.clone(), bytes: 0, batches, written })
    }

    /// A failure shows when it is finished.
    pub fn push(&mut self, rows: RecordBatch) {
        self.bytes += data::size_of_rows(&rows);
        let _ = self.batches.send(Some(rows));
    }

    pub fn finish(self) -> Written {
        let _ = self.batches.send(None);
        self.written
    }
}
