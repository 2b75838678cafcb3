//! The first rows of each partition, with their `ROW_NUMBER`. The state has all rows, in order.

use std::sync::Arc;

use arrow::array::UInt64Array;
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::SortField;
use datafusion::common::HashSet;
use weir_core::Result;
use weir_core::tally::{Cursor, Entries};

use super::codec::{self, Codec};
use super::{BATCH_ROWS, Delta, Emit, Tag, Workspace, inconsistent};

pub struct Top {
    tag: Tag,
    most: usize,
    /// Its input has the columns of the partition, those of the order, and then the row's.
    partitions: Codec,
    partition_columns: usize,
    /// Rows that tie are ordered by their values.
    rows: Codec,
    output: SchemaRef,
    /// Since the last flush.
    touched: HashSet<Box<[u8]>>,
    changed: Entries,
}

impl Top {
    pub fn new(
        tag: Tag,
        most: usize,
        input: &Schema,
        partition_columns: usize,
        order: &[SortOptions],
        output: SchemaRef,
    ) -> Result<Self> {
        let (partition, rest) = input.fields().split_at(partition_columns);
        let field = |(index, field): (usize, &arrow::datatypes::FieldRef)| {
            SortField::new_with_options(
                field.data_type().clone(),
                order.get(index).copied().unwrap_or_default(),
            )
        };
        let partitions = Codec::new(partition.iter().map(|field| field.data_type()))?;
        let (rows, (touched, changed)) =
            (Codec::sorting(rest.iter().enumerate().map(field).collect())?, Default::default());
        Ok(Self { tag, most, partitions, partition_columns, rows, output, touched, changed })
    }

    pub fn add(&mut self, Delta { rows, weights }: &Delta, space: &Workspace, emit: Emit) -> Result<()> {
        let (partitions, rest) = rows.columns().split_at(self.partition_columns);
        let (partitions, rest) = (self.partitions.encode_keys(partitions)?, self.rows.encode(rest)?);
        for (row, &weight) in weights.iter().enumerate() {
            self.touched.get_or_insert_with(partitions.row(row), |key| key.into());
            self.changed.push(&[&self.tag, partitions.row(row), rest.row(row)], weight);
        }
        let bytes = self.changed.bytes_in_memory() + 64 * self.touched.len();
        if bytes > space.memory { self.flush(space, emit) } else { Ok(()) }
    }

    fn first_rows(&self, prefix: &[u8], cursor: &mut dyn Cursor) -> Result<Vec<Vec<u8>>> {
        let mut rows = Vec::new();
        cursor.scan(prefix, &[], &mut |row, weight| {
            let copies = usize::try_from(weight).map_err(|_| inconsistent())?;
            rows.extend(std::iter::repeat_n(row.to_vec(), copies.min(self.most - rows.len())));
            Ok(rows.len() < self.most)
        })?;
        Ok(rows)
    }

    pub fn flush(&mut self, space: &Workspace, emit: Emit) -> Result<()> {
        let mut before = space.tally.cursor();
        space.tally.add(std::mem::take(&mut self.changed))?;
        let (mut after, mut touched) =
            (space.tally.cursor(), Vec::from_iter(std::mem::take(&mut self.touched)));
        touched.sort_unstable();
        let mut moved = Vec::new();
        for (index, partition) in touched.iter().enumerate() {
            let prefix = [&self.tag, &partition[..]].concat();
            let (old, new) =
                (self.first_rows(&prefix, &mut *before)?, self.first_rows(&prefix, &mut *after)?);
            for place in (0..old.len().max(new.len())).filter(|&place| old.get(place) != new.get(place)) {
                for (rows, weight) in [(&new, 1), (&old, -1)] {
                    moved.extend(rows.get(place).map(|row| (row.clone(), place as u64 + 1, weight)));
                }
            }
            if moved.len() >= BATCH_ROWS || (index + 1 == touched.len() && !moved.is_empty()) {
                emit(self.delta(&std::mem::take(&mut moved))?)?;
            }
        }
        Ok(())
    }

    fn delta(&self, moved: &[(Vec<u8>, u64, i64)]) -> Result<Delta> {
        let mut columns = self.rows.decode(moved.iter().map(|(row, ..)| &row[..]))?;
        columns.push(Arc::new(UInt64Array::from_iter_values(moved.iter().map(|(_, number, _)| *number))));
        columns.drain(..columns.len() - self.output.fields().len());
        let weights = moved.iter().map(|(.., weight)| *weight).collect();
        Ok(Delta { rows: codec::batch(&self.output, columns, moved.len())?, weights })
    }
}
