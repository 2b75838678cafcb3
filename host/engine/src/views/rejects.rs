//! The quarantine of a view or a sink: the rows that its query fails on, for as long as they are in its inputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::take_record_batch;
use weir_core::tally::{Entries, Tally};
use weir_core::{Key, KeyHasher, KeyMap, Result, types};
use weir_lake::{Found, Layout, Table, Write};
use weir_stages::sql::incremental::Rejected;

use crate::flow::quarantine::{HELD, SCHEMA};

/// In a generation's tally, before each record and its reason. Operators' tags start at 1.
const TAG: [u8; 3] = [0, 0, 0];
const BATCH_ROWS: usize = 8192;

/// Notes them in a generation's state, from which its quarantine is filled when it comes into force.
pub fn remember(tally: &dyn Tally, rejected: &[Rejected]) -> Result<()> {
    let mut entries = Entries::default();
    for Rejected { record, reason, weight } in rejected {
        entries.push(&[&TAG, record.as_bytes(), b"\0", reason.as_bytes()], *weight);
    }
    tally.add(entries)
}

pub fn recall(tally: &dyn Tally, mut each: impl FnMut(Rejected) -> Result<()>) -> Result<()> {
    tally.cursor().scan(&TAG, &[], &mut |entry, weight| {
        let text = String::from_utf8_lossy(entry);
        let (record, reason) = text.split_once('\0').unwrap_or_default();
        each(Rejected { record: record.into(), reason: reason.into(), weight }).map(|()| true)
    })
}

pub struct Rejects {
    pub table: Table,
    pub last_id: i64,
    hasher: KeyHasher,
    /// By record and reason, the copies to add or remove.
    pending: BTreeMap<(String, String), i64>,
    /// Some were added since this was last cleared.
    pub has_news: bool,
}

impl Rejects {
    pub fn new(table: Table, last_id: i64, hasher: KeyHasher) -> Self {
        Self { table, last_id, hasher, pending: BTreeMap::new(), has_news: false }
    }

    pub fn add(&mut self, rejected: impl IntoIterator<Item = Rejected>) -> Result<()> {
        for Rejected { record, reason, weight } in rejected {
            *self.pending.entry((record, reason)).or_default() += weight;
        }
        if self.pending.len() >= BATCH_ROWS { self.flush() } else { Ok(()) }
    }

    /// Makes the table what a generation has remembered.
    pub fn replace(&mut self, tally: &dyn Tally) -> Result<()> {
        self.pending.clear();
        self.table.truncate()?;
        self.table.evolve(&SCHEMA, Layout { key: vec![Key::COLUMN.into()], ..Layout::default() })?;
        recall(tally, |rejected| self.add([rejected]))
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut pending = Vec::from_iter(std::mem::take(&mut self.pending));
        pending.retain(|(_, copies)| *copies != 0);
        if pending.is_empty() {
            return Ok(());
        }
        let key =
            |(record, reason): &(String, String)| self.hasher.bytes(format!("{record}\0{reason}").as_bytes());
        let keys: Vec<Key> = pending.iter().map(|(entry, _)| key(entry)).collect();
        let Found { rows: held, keys: owners } = self.table.current(keys.clone(), &SCHEMA)?;
        let mut places = KeyMap::<Vec<u32>>::default();
        owners.into_iter().zip(0..).for_each(|(key, row)| places.entry(key).or_default().push(row));
        let (mut added, mut picked, mut owners) = (Vec::new(), Vec::new(), Vec::new());
        for (((entry, copies), key), change) in pending.iter().zip(&keys).zip(0..) {
            let mut rows = places.remove(key).unwrap_or_default();
            rows.truncate(rows.len().saturating_add_signed(*copies as isize));
            for _ in 0..*copies {
                rows.push((held.num_rows() + added.len()) as u32);
                added.push((entry, *key));
            }
            owners.extend(rows.iter().map(|_| change));
            picked.extend(rows);
        }
        let all = arrow::compute::concat_batches(&SCHEMA, [&held, &self.entries(&added)?])?;
        (self.last_id, self.has_news) =
            (self.last_id + added.len() as i64, self.has_news || !added.is_empty());
        self.table.write(Write {
            keys,
            rows: take_record_batch(&all, &UInt32Array::from(picked))?,
            owners,
            new_keys: false,
        })
    }

    fn entries(&self, added: &[(&(String, String), Key)]) -> Result<RecordBatch> {
        let same = |text: &str| Arc::new(StringArray::from(vec![text; added.len()])) as ArrayRef;
        let now = TimestampMicrosecondArray::from_value(chrono::Utc::now().timestamp_micros(), added.len());
        let columns = RecordBatch::try_from_iter([
            (
                "id",
                Arc::new(Int64Array::from_iter_values((self.last_id + 1..).take(added.len()))) as ArrayRef,
            ),
            ("quarantined_at", Arc::new(now.with_data_type(types::timestamp_tz()))),
            ("stage", same("query")),
            ("record", Arc::new(StringArray::from_iter_values(added.iter().map(|(entry, _)| &entry.0)))),
            ("reason", Arc::new(StringArray::from_iter_values(added.iter().map(|(entry, _)| &entry.1)))),
            ("state", same(HELD)),
            (Key::COLUMN, Key::column(added.iter().map(|(_, key)| Some(*key)))),
        ]);
        types::conform(&columns?, &SCHEMA)
    }
}
