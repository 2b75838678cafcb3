//! What became of quarantined changes, by which a rebuild reads repairs instead of their originals.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::compute::{filter_record_batch, is_not_null};
use serde::{Deserialize, Serialize};
use weir_core::{Op, Result};

use super::rows::{self, DISCARD, REPAIR};
use super::stretch::Stretch;

#[derive(Serialize, Deserialize)]
struct Fate {
    /// The sequence number of the last row about it.
    last: i64,
    op: String,
}

/// By the time and position of the change.
#[derive(Default, Serialize, Deserialize)]
pub struct Settled(HashMap<String, Fate>);

fn texts(batch: &RecordBatch, column: usize) -> &StringArray {
    batch.column(column).as_string()
}

fn identity(batch: &RecordBatch, row: usize) -> String {
    format!("{} {}", rows::times(batch)[row], texts(batch, rows::POSITION).value(row))
}

/// A key that changes is a delete and an insert at one position, and only the insert can fail a stage.
fn is_original(batch: &RecordBatch, row: usize) -> bool {
    match texts(batch, rows::OP).value(row) {
        REPAIR | DISCARD => false,
        op => op != Op::Delete.name() || batch.column(rows::FLAWS).is_valid(row),
    }
}

fn is_note(op: &str) -> bool {
    [REPAIR, DISCARD].contains(&op)
}

impl Settled {
    pub fn find(stretches: &[Stretch]) -> Result<Self> {
        let (mut settled, mut has_any) = (HashMap::new(), false);
        for ops in stretches.iter().flat_map(|it| it.columns(rows::OP..rows::OP + 1)) {
            has_any |= texts(&ops?, 0).iter().flatten().any(is_note);
        }
        let leading = || stretches.iter().filter(|_| has_any).flat_map(|it| it.columns(0..rows::LEADING));
        for batch in leading() {
            let batch = batch?;
            for row in (0..batch.num_rows()).filter(|&row| is_note(texts(&batch, rows::OP).value(row))) {
                let first = || Fate { last: 0, op: Op::Update.name().into() };
                let own = settled.entry(identity(&batch, row)).or_insert_with(first);
                own.last = own.last.max(rows::sequences(&batch)[row]);
            }
        }
        for batch in leading() {
            let batch = batch?;
            for row in (0..batch.num_rows()).filter(|&row| is_original(&batch, row)) {
                let own = settled.get_mut(&identity(&batch, row));
                own.into_iter().for_each(|own| own.op = texts(&batch, rows::OP).value(row).into());
            }
        }
        Ok(Self(settled))
    }

    /// With repairs, as of their replay, instead of their originals, and without what was discarded.
    pub fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.0.is_empty() {
            return Ok(batch);
        }
        let op = |row: usize| match (texts(&batch, rows::OP).value(row), self.0.get(&identity(&batch, row))) {
            (REPAIR, Some(fate)) => (fate.last == rows::sequences(&batch)[row]).then_some(&*fate.op),
            (op, fate) => (op != DISCARD && (fate.is_none() || !is_original(&batch, row))).then_some(op),
        };
        let (ops, mut columns): (StringArray, _) =
            ((0..batch.num_rows()).map(op).collect(), batch.columns().to_vec());
        let kept = is_not_null(&ops)?;
        columns[rows::OP] = Arc::new(ops);
        Ok(filter_record_batch(&RecordBatch::try_new(batch.schema(), columns)?, &kept)?)
    }
}
