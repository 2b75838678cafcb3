//! Reads a journal's changes back, one generation at a time.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use weir_core::source::{Natives, SourceTable};
use weir_core::{Changes, Result, types};
use weir_lake::{Excerpts, Scan, Span, in_order};

use super::record::Record;
use super::{lost, rows};
use crate::flow::Flow;
use crate::tables::TableName;

/// Changes of one generation.
pub struct Stretch {
    /// Without excluded columns.
    pub source: SourceTable,
    name: TableName,
    pub schema: SchemaRef,
    scans: Vec<Scan>,
    pub sequences: RangeInclusive<i64>,
}

/// The changes after the sequence number `after`, oldest first. `open` gives a generation's columns and rows.
pub fn stretches(
    flow: &Flow,
    record: &Record,
    after: i64,
    mut open: impl FnMut(&TableName) -> Result<(SchemaRef, Vec<Scan>)>,
) -> Result<Vec<Stretch>> {
    let (mut from, mut all) = (after + 1, Vec::new());
    for generation in record.generations.iter().filter(|it| it.last > after) {
        let name = record.name(generation);
        let (schema, scans) = open(&name)?;
        if schema.fields().len() < rows::LEADING {
            return Err(lost(&name, flow, &record.source_table, record.path.as_ref()));
        }
        all.push((name, schema, scans, from..=generation.last, &generation.natives));
        from = generation.last + 1;
    }
    // The stages are written for the present columns, so older changes get those that they lack.
    let newest = all.last().map(|it| it.1.fields()[rows::LEADING..].to_vec()).unwrap_or_default();
    let stretch = |(name, schema, scans, sequences, natives): (_, SchemaRef, _, _, &Natives)| {
        let lacking = newest.iter().filter(|field| types::find(&schema, field.name()).is_none());
        let mut fields: Vec<_> = schema.fields()[rows::LEADING..].iter().chain(lacking).cloned().collect();
        fields.sort_by_key(|field| flow.is_hidden(field.name()));
        let source = flow.without_excluded(SourceTable {
            name: record.source_table.clone(),
            path: record.path.clone(),
            schema: Arc::new(Schema::new(fields)),
            key: record.source_key.clone(),
            delete_carries: None,
            stay: record.stay,
            revision: String::new(),
            natives: natives.clone(),
        });
        Stretch { source, name, schema, scans, sequences }
    };
    Ok(all.into_iter().filter(|it| !it.3.is_empty()).map(stretch).collect())
}

impl Stretch {
    fn spans(&self, from: i64) -> Result<Vec<Span>> {
        let column = self.schema.field(rows::SEQUENCE);
        let needed =
            self.scans.iter().filter(|scan| scan.bounds(column.name()).is_none_or(|(_, last)| last >= from));
        in_order(&needed.cloned().collect::<Vec<_>>(), column)
    }

    /// The rows with these sequence numbers, for executors.
    pub fn excerpts(&self, sequences: RangeInclusive<i64>) -> Result<Excerpts> {
        Ok(Excerpts::new(self.spans(*sequences.start())?, sequences))
    }

    /// The journal's rows from a sequence number on.
    pub fn batches(&self, from: i64) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        Ok(self.spans(from)?.into_iter().flat_map(|span| span.read(self.schema.clone())).map(move |batch| {
            let batch = batch?;
            let start = rows::sequences(&batch).partition_point(|&sequence| sequence < from);
            Ok(batch.slice(start, batch.num_rows() - start))
        }))
    }

    /// All its rows in no order, with only these columns.
    pub fn columns(&self, places: Range<usize>) -> impl Iterator<Item = Result<RecordBatch>> {
        let columns = Arc::new(Schema::new(&self.schema.fields()[places]));
        self.scans.iter().flat_map(move |scan| scan.clone().read(columns.clone()))
    }

    /// Gives each batch in turn, and fails unless every change is there.
    pub fn replay(&self, flow: &Flow, mut each: impl FnMut(Changes) -> Result<()>) -> Result<()> {
        let mut next = *self.sequences.start();
        for batch in self.batches(next)? {
            let batch = batch?;
            if !rows::sequences(&batch).iter().copied().eq(next..next + batch.num_rows() as i64) {
                break;
            }
            next += batch.num_rows() as i64;
            rows::decode(&batch, &self.source.name, &self.source.schema)?
                .into_iter()
                .try_for_each(&mut each)?;
        }
        self.check_reached(flow, next)
    }

    /// Fails unless `next` lies past its end.
    pub fn check_reached(&self, flow: &Flow, next: i64) -> Result<()> {
        if next > *self.sequences.end() {
            Ok(())
        } else {
            Err(lost(&self.name, flow, &self.source.name, self.source.path.as_ref()))
        }
    }
}
