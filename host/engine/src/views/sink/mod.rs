//! What a sink supplies to its table. That is part of its state, so that it can be taken back.
//!
//! For a table without a key the state has each row. For one with a key it has every row of each key,
//! newest first: the first is the key's present value, and the others wait for that to be taken back.

mod merge;
mod order;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use weir_core::tally::{Cursor, Entries, Tally};
use weir_core::{Result, types};
use weir_lake::{Table, TallyStore};
use weir_stages::sql::incremental::{Codec, Delta, inconsistent};

pub use self::merge::Shared;

/// Before each row.
const ROWS: [u8; 3] = [0, 0, 1];
/// Before each key that was in the table before any sink supplied it.
const FOUND: [u8; 3] = [0, 0, 2];
/// Leaves room below, for rows that a rebuild puts before the first.
const FIRST_WRITE: u64 = 1 << 32;
const BATCH_ROWS: usize = 8192;

/// One generation of a sink.
pub struct Supplier {
    tally: Arc<TallyStore>,
    columns: SchemaRef,
    rows: Codec,
    /// The table's key, as places among the columns.
    key: Vec<usize>,
    keys: Codec,
}

#[derive(Clone, PartialEq)]
struct Supply {
    /// Its place among all writes to the table.
    write: u64,
    row: Vec<u8>,
}

/// A key whose present value a sink has changed.
struct Change {
    key: Vec<u8>,
    was_supplied: bool,
    now: Option<Supply>,
}

/// Rows with their keys and weights, that are not yet in the state.
#[derive(Default)]
pub struct Gathered {
    rows: Vec<(Vec<u8>, Supply, i64)>,
    pub bytes: usize,
}

impl Supply {
    /// From what follows the key: the write, inverted so that the newest is first; the row; the key's length.
    fn parse(stored: &[u8]) -> Option<Self> {
        let (write, rest) = stored.split_first_chunk()?;
        Some(Self { write: !u64::from_be_bytes(*write), row: rest.split_last_chunk::<4>()?.0.to_vec() })
    }

    fn split(stored: &[u8]) -> Option<(&[u8], Self)> {
        let (key, rest) = stored.split_at_checked(u32::from_be_bytes(*stored.last_chunk()?) as usize)?;
        Some((key, Self::parse(rest)?))
    }

    fn store(&self, key: &[u8], weight: i64, entries: &mut Entries) {
        if weight != 0 {
            entries.push(
                &[&ROWS, key, &(!self.write).to_be_bytes(), &self.row, &(key.len() as u32).to_be_bytes()],
                weight,
            );
        }
    }
}

/// Keys stay the same when their integers widen.
fn key_type(own: &DataType) -> &DataType {
    if own.is_integer() { &DataType::Int64 } else { own }
}

impl Supplier {
    pub fn new(tally: Arc<TallyStore>, columns: SchemaRef, key: &[String]) -> Result<Self> {
        let key = key.iter().map(|name| types::require(&columns, name)).collect::<Result<Vec<_>>>()?;
        let keys = Codec::new(key.iter().map(|&column| key_type(columns.field(column).data_type())))?;
        Ok(Self { rows: Codec::of(&columns)?, tally, columns, key, keys })
    }

    fn present(&self, key: &[u8], cursor: &mut dyn Cursor) -> Result<Option<Supply>> {
        Ok(cursor.first(&[&ROWS, key].concat(), &[])?.and_then(|stored| Supply::parse(&stored)))
    }

    /// Takes the rows into the state and the table, or for a table with a key into `gathered`.
    pub fn take(
        &self,
        delta: &Delta,
        writes: &mut u64,
        gathered: &mut Gathered,
        table: Option<&mut Table>,
    ) -> Result<()> {
        let rows = self.rows.encode(delta.rows.columns())?;
        if self.key.is_empty() {
            let mut entries = Entries::default();
            delta
                .weights
                .iter()
                .enumerate()
                .for_each(|(row, &weight)| entries.push(&[&ROWS, rows.row(row)], weight));
            self.tally.add(entries)?;
            return table.map_or(Ok(()), |table| table.adjust(&delta.rows, &delta.weights));
        }
        let keys =
            self.key.iter().map(|&at| delta.rows.column(at)).map(|it| cast(it, key_type(it.data_type())));
        let keys = self.keys.encode_keys(&keys.collect::<Result<Vec<_>, _>>()?)?;
        for (row, &weight) in delta.weights.iter().enumerate() {
            *writes += 1;
            gathered.bytes += keys.row(row).len() + rows.row(row).len() + 100;
            gathered.rows.push((
                keys.row(row).to_vec(),
                Supply { write: FIRST_WRITE + *writes, row: rows.row(row).to_vec() },
                weight,
            ));
        }
        Ok(())
    }

    /// Takes what was gathered into the state, and into the table if the sink is in force.
    pub fn settle(&self, gathered: &mut Gathered, shared: Option<&mut Shared>) -> Result<()> {
        let mut rows = std::mem::take(gathered).rows;
        rows.sort_by(|a, b| a.0.cmp(&b.0));
        let (mut stored, mut entries, mut changes) = (self.tally.cursor(), Entries::default(), Vec::new());
        for same in rows.chunk_by(|a, b| a.0 == b.0) {
            changes.extend(self.settle_key(same, &mut *stored, &mut entries)?);
        }
        self.tally.add(entries)?;
        shared.map_or(Ok(()), |shared| {
            changes.chunks(8 * BATCH_ROWS).try_for_each(|some| shared.merge(self, self, some))
        })
    }

    /// Of equal rows the newest is taken back, so one that its input has only rewritten keeps its place.
    fn settle_key(
        &self,
        rows: &[(Vec<u8>, Supply, i64)],
        stored: &mut dyn Cursor,
        entries: &mut Entries,
    ) -> Result<Option<Change>> {
        let (key, mut owed) = (&rows[0].0, Owed::default());
        rows.iter()
            .filter(|it| it.2 < 0)
            .for_each(|(_, supply, weight)| *owed.0.entry(&supply.row).or_default() -= weight);
        let (mut before, mut now) = (None, None);
        for (_, supply, weight) in rows.iter().rev().filter(|it| it.2 > 0) {
            let left = weight - owed.repay(&supply.row, *weight);
            supply.store(key, left, entries);
            now = now.or_else(|| (left > 0).then(|| supply.clone()));
        }
        stored.scan(&[&ROWS, &key[..]].concat(), &[], &mut |stored, weight| {
            let supply = Supply::parse(stored).ok_or_else(inconsistent)?;
            let repaid = owed.repay(&supply.row, weight);
            supply.store(key, -repaid, entries);
            now = now.take().or_else(|| (repaid < weight).then(|| supply.clone()));
            before.get_or_insert(supply);
            Ok(now.is_none() || !owed.0.is_empty())
        })?;
        if !owed.0.is_empty() {
            return Err(inconsistent());
        }
        Ok((before != now).then(|| Change { key: key.clone(), was_supplied: before.is_some(), now }))
    }

    /// Gives `each` all rows of the state in batches: their bytes, and their weights.
    fn scan(&self, mut each: impl FnMut(&[(Vec<u8>, i64)]) -> Result<()>) -> Result<()> {
        let mut some = Vec::new();
        self.tally.cursor().scan(&ROWS, &[], &mut |stored, weight| {
            some.push((stored.to_vec(), weight));
            if some.len() == BATCH_ROWS { each(&std::mem::take(&mut some)) } else { Ok(()) }.map(|()| true)
        })?;
        if some.is_empty() { Ok(()) } else { each(&some) }
    }

    /// Gives `each` every key with its present value, in batches.
    fn scan_present(&self, mut each: impl FnMut(Vec<(Vec<u8>, Supply)>) -> Result<()>) -> Result<()> {
        let mut last: Option<Vec<u8>> = None;
        self.scan(|some| {
            let mut present = Vec::new();
            for (stored, _) in some {
                if last.as_ref().is_none_or(|key| !stored.starts_with(key)) {
                    let (key, supply) = Supply::split(stored).ok_or_else(inconsistent)?;
                    present.push((last.insert(key.to_vec()).clone(), supply));
                }
            }
            each(present)
        })
    }

    /// Gives `each` the present value of every key, in batches.
    pub fn present_rows(&self, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        self.scan_present(|present| {
            each(self.rows.decode_as(&self.columns, present.iter().map(|it| &it.1.row[..]))?)
        })
    }

    /// Puts what this generation supplies in the place of what `old` did.
    pub fn take_over(&self, old: Option<&Self>, shared: &mut Shared) -> Result<()> {
        if self.key.is_empty() {
            return old.map(|old| (old, -1)).into_iter().chain([(self, 1)]).try_for_each(|(own, sign)| {
                own.scan(|some| {
                    let rows = own.rows.decode_as(&own.columns, some.iter().map(|(row, _)| &row[..]))?;
                    shared
                        .table
                        .adjust(&rows, &some.iter().map(|(_, weight)| sign * weight).collect::<Vec<_>>())
                })
            });
        }
        old.map_or(Ok(()), |old| self.inherit_order(old))?;
        let mut in_old = old.map(|old| old.tally.cursor());
        self.scan_present(|present| {
            let change = |(key, supply): (Vec<u8>, Supply)| {
                let before = in_old.as_mut().map(|cursor| self.present(&key, &mut **cursor)).transpose()?;
                Ok(Change { was_supplied: before.flatten().is_some(), now: Some(supply), key })
            };
            shared.merge(
                self,
                old.unwrap_or(self),
                &present.into_iter().map(change).collect::<Result<Vec<_>>>()?,
            )
        })?;
        let (Some(old), mut in_new) = (old, self.tally.cursor()) else { return Ok(()) };
        old.scan_present(|present| {
            let mut gone = Vec::new();
            for (key, _) in present {
                let is_gone = self.present(&key, &mut *in_new)?.is_none();
                gone.extend(is_gone.then_some(Change { key, was_supplied: true, now: None }));
            }
            shared.merge(self, old, &gone)
        })
    }
}

/// The copies of each row that are taken back, and have yet to be found.
#[derive(Default)]
struct Owed<'a>(HashMap<&'a [u8], i64>);

impl Owed<'_> {
    /// Gives how many of these copies go.
    fn repay(&mut self, row: &[u8], copies: i64) -> i64 {
        let Some((row, owed)) = self.0.remove_entry(row) else { return 0 };
        self.0.extend((owed > copies).then_some((row, owed - copies)));
        owed.min(copies)
    }
}
