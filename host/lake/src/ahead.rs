//! Reads scans in order, while other threads decode those that come next.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use crossbeam_channel::bounded;
use weir_core::{Error, Result};

use crate::Scan;

const BATCHES_AHEAD: usize = 4;

/// Gives `each` every batch, and `None` at the end of each scan, until it says false. The threads
/// are not the pool's, because they wait for `each`, which may wait for the pool.
pub fn read_ahead(
    scans: &[Scan],
    columns: &SchemaRef,
    threads: usize,
    mut each: impl FnMut(Option<RecordBatch>) -> Result<bool>,
) -> Result<()> {
    let threads = threads.clamp(1, 4).min(scans.len());
    std::thread::scope(|scope| {
        let start = |first: usize| {
            let (sender, batches) = bounded(BATCHES_AHEAD);
            let read = |scan: &Scan| scan.clone().read(columns.clone()).map(Some).chain([None]);
            let own = scans[first..].iter().step_by(threads);
            (batches, scope.spawn(move || own.flat_map(read).try_for_each(|it| sender.send(it)).is_ok()))
        };
        let (queues, readers): (Vec<_>, Vec<_>) = (0..threads).map(start).unzip();
        let (mut scan, mut outcome) = (0, Ok(true));
        while scan < scans.len() && matches!(outcome, Ok(true)) {
            let next = queues[scan % threads].recv().map_err(|_| Error::bug("reading a data file panicked"));
            scan += usize::from(matches!(next, Ok(None)));
            outcome = next.and_then(Option::transpose).and_then(&mut each);
        }
        drop(queues);
        readers.into_iter().for_each(|reader| drop(reader.join()));
        outcome.map(drop)
    })
}
