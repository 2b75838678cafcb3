//! Compares the rows of a table before and after, on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weir_core::tally::{Entries, Tally};
use weir_core::{Result, json, types};
use weir_lake::{Snapshot, TallyStore};
use weir_stages::sql::incremental::Codec;

use super::{Explanation, MEMORY_BYTES, Sampled};
use crate::scratch::Scratch;

/// Rows are compared in the columns that both sides have. Those with the same key count as changed.
pub struct Comparison {
    sides: [SchemaRef; 2],
    shared: SchemaRef,
    /// An empty one is that of a single row.
    key: Option<Vec<usize>>,
    codecs: [Codec; 2],
    tally: TallyStore,
}

impl Comparison {
    pub fn new(scratch: &Scratch, sides: [SchemaRef; 2], key: Option<&[String]>) -> Result<Self> {
        let common = |new: &Arc<Field>| {
            let old = sides[0].field(types::find(&sides[0], new.name())?).data_type();
            let are_numbers = old.is_numeric() && new.data_type().is_numeric();
            let other = if are_numbers { DataType::Float64 } else { DataType::Utf8 };
            Some(Field::new(new.name(), types::wider(old, new.data_type()).unwrap_or(other), true))
        };
        let shared = Arc::new(Schema::new(sides[1].fields().iter().filter_map(common).collect::<Vec<_>>()));
        let key: Option<Vec<usize>> =
            key.and_then(|key| key.iter().map(|name| types::find(&shared, name)).collect());
        let codecs = [
            Codec::new(key.iter().flatten().map(|&column| shared.field(column).data_type()))?,
            Codec::of(&shared)?,
        ];
        let tally = TallyStore::open(scratch.lake()?, &scratch.path().join("compared"), &[], MEMORY_BYTES)?;
        Ok(Self { sides, shared, key, codecs, tally })
    }

    /// `side` is 0 for before, and 1 for after.
    pub fn add(&self, side: usize, rows: &RecordBatch, weights: &[i64]) -> Result<()> {
        let column = |it: &Arc<Field>| {
            Ok(cast(rows.column(types::require(rows.schema_ref(), it.name())?), it.data_type())?)
        };
        let columns = self.shared.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
        let keys = self.codecs[0]
            .encode(&self.key.iter().flatten().map(|&at| columns[at].clone()).collect::<Vec<_>>())?;
        let (encoded, mut entries) = (self.codecs[1].encode(&columns)?, Entries::default());
        // Without a column in common, no row stays.
        let apart = if columns.is_empty() { &[side as u8][..] } else { &[] };
        for (row, weight) in weights.iter().enumerate() {
            let length = (keys.row(row).len() as u32).to_be_bytes();
            entries.push(
                &[&length, keys.row(row), encoded.row(row), apart],
                if side == 0 { -weight } else { *weight },
            );
        }
        self.tally.add(entries)
    }

    pub fn add_table(&self, side: usize, table: &Snapshot) -> Result<()> {
        let mut batches = table.scans()?.into_iter().flat_map(|scan| scan.read(table.schema().clone()));
        batches.try_for_each(|rows| rows.and_then(|rows| self.add(side, &rows, &vec![1; rows.num_rows()])))
    }

    fn json(&self, row: &[u8]) -> Result<String> {
        let mut text = "{}".to_owned();
        if !self.shared.fields().is_empty() {
            json::for_each_row(&self.codecs[1].decode_as(&self.shared, [row].into_iter())?, |it| {
                text = it.into()
            })?;
        }
        Ok(text)
    }

    /// `rows` are those of one key that go, with weights below zero, and that come.
    fn count(
        &self,
        rows: &mut Vec<(Vec<u8>, i64)>,
        [added, removed, changed]: &mut [Sampled; 3],
    ) -> Result<()> {
        let (new, old): (Vec<_>, Vec<_>) = rows.drain(..).partition(|(_, weight)| *weight > 0);
        let [comes, goes] =
            [&new, &old].map(|rows| rows.iter().map(|(_, weight)| weight.unsigned_abs()).sum::<u64>());
        let paired = comes.min(goes);
        changed.add(paired, || Ok(format!("{} -> {}", self.json(&old[0].0)?, self.json(&new[0].0)?)))?;
        added.add(comes - paired, || self.json(&new[new.len() - 1].0))?;
        removed.add(goes - paired, || self.json(&old[old.len() - 1].0))
    }

    pub fn finish(self, table: &str, explanation: &mut Explanation) -> Result<()> {
        explanation.columns(table, &self.sides[0], &self.sides[1]);
        let (mut counts, mut key, mut rows) = (<[Sampled; 3]>::default(), Vec::new(), Vec::new());
        self.tally.cursor().scan(&[], &[], &mut |entry, weight| {
            let (length, rest) = entry.split_first_chunk().unwrap_or((&[0; 4], entry));
            let (own, row) = rest.split_at(u32::from_be_bytes(*length) as usize);
            if own != key || self.key.is_none() {
                self.count(&mut rows, &mut counts)?;
                own.clone_into(&mut key);
            }
            rows.push((row.to_vec(), weight));
            Ok(true)
        })?;
        self.count(&mut rows, &mut counts)?;
        ["added", "removed", "changed"]
            .into_iter()
            .zip(counts)
            .for_each(|(what, rows)| explanation.rows(table, what, rows));
        Ok(())
    }
}
