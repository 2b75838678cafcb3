//! A table's journal as a rebuild reads it: with repairs, as of their replay, instead of their originals, and without what was discarded.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::compute::{filter_record_batch, is_not_null};
use weir_core::{Error, Op, Result};
use weir_lake::{Snapshot, Store};

use crate::flow::Flow;
use crate::flow::checkpoint::TableRecord;
use crate::flow::driver::Driver;
use crate::flow::journal::record::Record;
use crate::flow::journal::rows::{self, DISCARD, REPAIR};
use crate::flow::journal::stretch::{Stretch, stretches};

/// What became of a quarantined change.
struct Settled {
    /// The sequence number of the last row about it.
    last: i64,
    op: String,
}

pub struct History {
    stretches: Vec<Stretch>,
    /// By the position and time of the change.
    settled: HashMap<(String, i64), Settled>,
}

fn texts(batch: &RecordBatch, column: usize) -> &StringArray {
    batch.column(column).as_string()
}

fn identity(batch: &RecordBatch, row: usize) -> (String, i64) {
    (texts(batch, rows::POSITION).value(row).to_owned(), rows::times(batch)[row])
}

/// A key that changes is a delete and an insert at one position, and only the insert can fail a stage.
fn is_original(batch: &RecordBatch, row: usize) -> bool {
    match texts(batch, rows::OP).value(row) {
        REPAIR | DISCARD => false,
        op => op != Op::Delete.name() || batch.column(rows::FLAWS).is_valid(row),
    }
}

impl History {
    pub fn open(lake: &Store, flow: &Flow, records: &[Record], table: &str) -> Result<Self> {
        let record = records.iter().rfind(|record| *record.source_table == *table);
        let record = record.ok_or_else(|| Error::new("table-lost", format!("{table} has no journal")))?;
        let stretches = stretches(flow, record, 0, |name| {
            Snapshot::load(name.store(lake)?)
                .and_then(|journal| Ok((journal.schema().clone(), journal.scans()?)))
        })?;
        let mut settled = HashMap::new();
        for batch in stretches.iter().flat_map(Stretch::leading_columns) {
            let batch = batch?;
            for row in (0..batch.num_rows())
                .filter(|&row| [REPAIR, DISCARD].contains(&texts(&batch, rows::OP).value(row)))
            {
                let first = || Settled { last: 0, op: Op::Update.name().into() };
                let own = settled.entry(identity(&batch, row)).or_insert_with(first);
                own.last = own.last.max(rows::sequences(&batch)[row]);
            }
        }
        let has_any = !settled.is_empty();
        for batch in stretches.iter().filter(|_| has_any).flat_map(Stretch::leading_columns) {
            let batch = batch?;
            for row in (0..batch.num_rows()).filter(|&row| is_original(&batch, row)) {
                let own = settled.get_mut(&identity(&batch, row));
                own.into_iter().for_each(|own| own.op = texts(&batch, rows::OP).value(row).into());
            }
        }
        Ok(Self { stretches, settled })
    }

    fn as_settled(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.settled.is_empty() {
            return Ok(batch);
        }
        let op =
            |row: usize| match (texts(&batch, rows::OP).value(row), self.settled.get(&identity(&batch, row)))
            {
                (REPAIR, Some(settled)) => {
                    (settled.last == rows::sequences(&batch)[row]).then_some(&*settled.op)
                }
                (op, settled) => {
                    (op != DISCARD && (settled.is_none() || !is_original(&batch, row))).then_some(op)
                }
            };
        let (ops, mut columns): (StringArray, _) =
            ((0..batch.num_rows()).map(op).collect(), batch.columns().to_vec());
        let kept = is_not_null(&ops)?;
        columns[rows::OP] = Arc::new(ops);
        Ok(filter_record_batch(&RecordBatch::try_new(batch.schema(), columns)?, &kept)?)
    }

    /// Sends the changes after the start of `sequences` through the driver's stages. `each` is told how
    /// far that has come, and says whether to go on.
    pub fn replay(
        &self,
        driver: &mut Driver,
        known: &TableRecord,
        sequences: RangeInclusive<i64>,
        mut each: impl FnMut(&mut Driver, i64) -> Result<bool>,
    ) -> Result<()> {
        // The table gets its present columns first, and also if it has no changes.
        if let Some(source) = known.source_table()? {
            driver.outputs.shape_for(&driver.planner.plan(&driver.flow.without_excluded(source))?)?;
        }
        for stretch in &self.stretches {
            let plan = driver.planner.plan(&stretch.source)?;
            for batch in stretch.batches(sequences.start() + 1)? {
                let batch = batch?;
                let batch =
                    batch.slice(0, rows::sequences(&batch).partition_point(|it| it <= sequences.end()));
                let Some(&last) = rows::sequences(&batch).last() else { continue };
                for changes in
                    rows::decode(&self.as_settled(batch)?, &stretch.source.name, &stretch.source.schema)?
                {
                    driver.outputs.apply(&plan, plan.begin(changes)?)?;
                    driver.relieve_memory()?;
                }
                if !each(driver, last)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
