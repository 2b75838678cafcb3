//! A table without a key, as a bag: a row is known by all its values, and has any number of copies.

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::row::{RowConverter, SortField};
use weir_core::{Key, KeyHasher, KeyMap, Result, types};

use crate::data::{self, CHUNK_BYTES};
use crate::{Layout, Table, Write};

/// Stands in a layout for all columns, NULL or not.
const WHOLE_ROW: &str = "weir.wholeRow";
const PIECE_ROWS: usize = 8192;

impl Layout {
    /// Without key columns, that of a bag.
    pub fn by_key_or_row(key: &[String]) -> Self {
        Self { key: if key.is_empty() { vec![WHOLE_ROW.into()] } else { key.to_vec() }, ..Self::default() }
    }

    pub fn is_bag(key: &[String]) -> bool {
        key == [WHOLE_ROW]
    }
}

pub(crate) fn row_keys(rows: &RecordBatch, hasher: KeyHasher) -> Result<Vec<Option<Key>>> {
    let fields = rows.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let encoded = RowConverter::new(fields.collect())?.convert_columns(rows.columns())?;
    Ok(encoded.iter().map(|row| Some(hasher.bytes(row.data()))).collect())
}

/// Copies to add and to remove, which may still cancel.
#[derive(Default)]
pub(crate) struct Adjustments {
    batches: Vec<RecordBatch>,
    /// The rows that come, in order: each one's key, batch and place in that, and its copies.
    added: Vec<(Key, (usize, usize), i64)>,
    removed: KeyMap<i64>,
    pub bytes: usize,
}

impl Table {
    /// Adds to a bag as many copies of each row as its weight says, or removes them.
    pub fn adjust(&mut self, rows: &RecordBatch, weights: &[i64]) -> Result<()> {
        let rows = types::conform(rows, &self.schema)?;
        let Adjustments { batches, added, removed, bytes } = &mut self.draft.adjustments;
        for (row, (key, weight)) in
            row_keys(&rows, self.hasher)?.into_iter().flatten().zip(weights).enumerate()
        {
            if *weight < 0 {
                *removed.entry(key).or_default() -= weight;
            } else {
                added.push((key, (batches.len(), row), *weight));
            }
        }
        *bytes += data::size_of_rows(&rows) + 64 * rows.num_rows() + 256 * rows.num_columns();
        batches.push(rows);
        if *bytes >= CHUNK_BYTES / 2 { self.flush() } else { Ok(()) }
    }

    /// The number of copies that were to be removed since the last call, and were not there.
    pub fn take_missed(&mut self) -> u64 {
        std::mem::take(&mut self.missed)
    }

    /// Masks the copies to remove, and puts those to add in the chunk.
    pub(crate) fn settle_adjustments(&mut self) -> Result<()> {
        let Adjustments { batches, added: mut rows, removed: mut surplus, .. } =
            std::mem::take(&mut self.draft.adjustments);
        for (key, _, copies) in rows.iter_mut().rev() {
            if let Some(left) = surplus.get_mut(key) {
                let cancelled = (*left).min(*copies);
                (*left, *copies) = (*left - cancelled, *copies - cancelled);
            }
        }
        surplus.retain(|_, left| *left > 0);
        if !surplus.is_empty() {
            let mut keys: Vec<Key> = surplus.keys().copied().collect();
            keys.sort_unstable();
            for (at, key) in self.locate(&keys)? {
                if let Some(left @ 1..) = surplus.get_mut(&key) {
                    *left -= 1;
                    self.draft.masked.entry(at.file).or_default().insert(at.row);
                }
            }
            self.missed += surplus.values().sum::<i64>() as u64;
        }
        let batches: Vec<&RecordBatch> = batches.iter().collect();
        let mut copies =
            rows.iter().flat_map(|&(key, place, copies)| (0..copies).map(move |_| (key, place))).peekable();
        while copies.peek().is_some() {
            let (mut keys, mut owners, mut places) = (Vec::new(), Vec::new(), Vec::new());
            for (key, place) in copies.by_ref().take(PIECE_ROWS) {
                keys.extend((keys.last() != Some(&key)).then_some(key));
                owners.push(keys.len() as u32 - 1);
                places.push(place);
            }
            let rows = interleave_record_batch(&batches, &places)?;
            self.draft.chunk.push(Write { keys, rows, owners, new_keys: true });
            if self.draft.chunk.is_full() {
                self.seal()?;
            }
        }
        Ok(())
    }
}
