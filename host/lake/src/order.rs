//! Reads a table in the order of a counter, which another tool's compaction does not keep.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use weir_core::{Error, Result};

use crate::data::Rows;
use crate::delta::actions::Add;
use crate::{Scan, Store};

/// Scattered rows are gathered in memory, up to this size in their files.
const GATHERED_BYTES: u64 = 16 << 20;
const LEAST_ROW_BYTES: u64 = 512;

/// Rows of one scan that follow each other both in the file and in the count.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stretch {
    count: i64,
    scan: u32,
    row: u32,
    rows: u32,
}

impl Stretch {
    fn precedes(&self, next: &Self) -> bool {
        self.scan == next.scan && self.row < next.row
    }
}

/// Rows that are next to each other in the count. To read them, each of their files is opened once.
pub struct Span {
    scans: Arc<[Scan]>,
    stretches: Vec<Stretch>,
}

impl Span {
    /// For each row the place of its scan, and its number in the file.
    pub fn origins(&self) -> impl Iterator<Item = (usize, u32)> {
        self.stretches.iter().flat_map(|it| (it.row..it.row + it.rows).map(|row| (it.scan as usize, row)))
    }

    fn parts(&self) -> impl Iterator<Item = (usize, Scan)> {
        let mut by_scan = BTreeMap::<usize, RoaringBitmap>::new();
        for it in &self.stretches {
            by_scan.entry(it.scan as usize).or_default().insert_range(it.row..it.row + it.rows);
        }
        let part = |(place, rows)| {
            (place, Scan { rows: Rows::Only(Arc::new(rows)), ..Scan::clone(&self.scans[place]) })
        };
        by_scan.into_iter().map(part)
    }

    pub fn read(&self, schema: SchemaRef) -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
        match self.parts().next() {
            Some((_, scan)) if self.stretches.is_sorted_by(Stretch::precedes) => Box::new(scan.read(schema)),
            _ => Box::new(std::iter::once(self.gather(&schema))),
        }
    }

    fn gather(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let (mut batches, mut found) = (Vec::new(), BTreeMap::new());
        for (place, scan) in self.parts() {
            let mut numbers = scan.numbers();
            for batch in scan.read(schema.clone()) {
                let batch = batch?;
                let rows = (0..batch.num_rows()).zip(&mut numbers);
                found.extend(rows.map(|(row, number)| ((place, number), (batches.len(), row))));
                batches.push(batch);
            }
        }
        let order: Option<Vec<_>> = self.origins().map(|origin| found.get(&origin).copied()).collect();
        let order = order.ok_or_else(|| Error::bug("a file has lost rows between two reads"))?;
        Ok(interleave_record_batch(&Vec::from_iter(&batches), &order)?)
    }
}

/// All the rows of `scans`, in ascending order of `counter`, a `BIGINT` whose values differ.
pub fn in_order(scans: &[Scan], counter: &Field) -> Result<Vec<Span>> {
    let (column, mut stretches) = (Arc::new(Schema::new(vec![counter.clone()])), Vec::<Stretch>::new());
    for (whole, scan) in scans.iter().zip(0..) {
        let mut numbers = whole.numbers();
        for batch in whole.clone().read(column.clone()) {
            for (&count, row) in
                batch?.column(0).as_primitive::<Int64Type>().values().iter().zip(&mut numbers)
            {
                match stretches.last_mut() {
                    Some(last)
                        if (last.scan, last.row + last.rows, last.count + i64::from(last.rows))
                            == (scan, row, count) =>
                    {
                        last.rows += 1;
                    }
                    _ => stretches.push(Stretch { count, scan, row, rows: 1 }),
                }
            }
        }
    }
    stretches.sort_unstable_by_key(|it| it.count);
    let (scans, mut spans, mut room) = (Arc::<[Scan]>::from(scans), Vec::<Span>::new(), 0);
    for run in stretches.chunk_by(Stretch::precedes) {
        let rows: u64 = run.iter().map(|it| u64::from(it.rows)).sum();
        let scan = &scans[run[0].scan as usize];
        let is_whole = scan.rows() == Some(rows);
        let bytes =
            rows * scan.add.size.checked_div(scan.add.rows().unwrap_or(0)).unwrap_or(0).max(LEAST_ROW_BYTES);
        match spans.last_mut() {
            Some(last) if bytes <= room && !is_whole => last.stretches.extend(run),
            _ => {
                spans.push(Span { scans: scans.clone(), stretches: run.to_vec() });
                room = if is_whole { 0 } else { GATHERED_BYTES };
            }
        }
        room = room.saturating_sub(bytes);
    }
    Ok(spans)
}

/// Some rows of spans, for an executor to read.
#[derive(Default, Serialize, Deserialize)]
pub struct Excerpt {
    /// In the lake.
    folder: String,
    files: Vec<Add>,
    /// Their scans are places in `files`.
    spans: Vec<Vec<Stretch>>,
}

impl Excerpt {
    /// The values of the counter, in order.
    pub fn counts(&self) -> impl Iterator<Item = Range<i64>> {
        self.spans.iter().flatten().map(|it| it.count..it.count + i64::from(it.rows))
    }

    pub fn read(self, lake: &Store, schema: SchemaRef) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let store = lake.child(&self.folder)?;
        let scan = |add| Scan { store: store.clone(), add, rows: Rows::Except(Arc::default()) };
        let scans: Arc<[Scan]> = self.files.into_iter().map(scan).collect();
        let read = move |stretches| Span { scans: scans.clone(), stretches }.read(schema.clone());
        Ok(self.spans.into_iter().flat_map(read))
    }
}

/// Deals out the rows of spans that have these values of the counter.
pub struct Excerpts {
    scans: Arc<[Scan]>,
    /// Each with the number of its span.
    left: VecDeque<(usize, Stretch)>,
}

impl Stretch {
    fn skip(self, rows: u32) -> Self {
        Self { count: self.count + i64::from(rows), row: self.row + rows, rows: self.rows - rows, ..self }
    }
}

impl Excerpts {
    /// `spans` are of one call of [`in_order`].
    pub fn new(spans: Vec<Span>, counts: RangeInclusive<i64>) -> Self {
        let scans = spans.first().map(|span| span.scans.clone()).unwrap_or_default();
        let wanted = |it: Stretch| {
            let below = |count: i64| count.saturating_sub(it.count).clamp(0, it.rows.into()) as u32;
            let rows = below(counts.end().saturating_add(1));
            Stretch { rows, ..it }.skip(below(*counts.start()).min(rows))
        };
        let all = spans
            .into_iter()
            .enumerate()
            .flat_map(|(at, span)| span.stretches.into_iter().map(move |it| (at, wanted(it))));
        Self { scans, left: all.filter(|(_, it)| it.rows > 0).collect() }
    }

    /// Up to so many rows, and about so many bytes of their files.
    pub fn take(&mut self, mut rows: u64, mut bytes: u64) -> Result<Option<Excerpt>> {
        let (mut excerpt, mut last_span) = (Excerpt::default(), None);
        while rows > 0
            && bytes > 0
            && let Some((span, whole)) = self.left.pop_front()
        {
            let Scan { store, add, .. } = &self.scans[whole.scan as usize];
            let row_bytes = add.size.checked_div(add.rows().unwrap_or(0)).unwrap_or(LEAST_ROW_BYTES).max(1);
            let taken = rows.min(bytes.div_ceil(row_bytes)).min(whole.rows.into());
            if taken < whole.rows.into() {
                self.left.push_front((span, whole.skip(taken as u32)));
            }
            (rows, bytes) = (rows - taken, bytes.saturating_sub(taken * row_bytes));
            let file = excerpt.files.iter().position(|it| it.path == add.path).unwrap_or_else(|| {
                excerpt.files.push(add.clone());
                excerpt.files.len() - 1
            });
            let stretch = Stretch { scan: file as u32, rows: taken as u32, ..whole };
            match excerpt.spans.last_mut().filter(|_| last_span == Some(span)) {
                Some(stretches) => stretches.push(stretch),
                None => excerpt.spans.push(vec![stretch]),
            }
            (excerpt.folder, last_span) = (store.root()?.1.into(), Some(span));
        }
        Ok(last_span.map(|_| excerpt))
    }
}
