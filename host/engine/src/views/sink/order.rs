//! Carries the order of writes over a rebuild, which reads rows in the order of their files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use weir_core::tally::{Entries, Tally};
use weir_core::{Result, types};
use weir_stages::sql::incremental::{Codec, inconsistent};

use super::{BATCH_ROWS, ROWS, Supplier, Supply};

/// The rows of a key that has more stay in the order of their files.
const MOST_ROWS: usize = 100_000;

/// A key with its rows and their weights, newest first.
type Rows = (Vec<u8>, Vec<(Supply, i64)>);

/// The writes for rows that are newest first. `earlier` has those which the old generation gave them.
fn renumber(own: &[u64], earlier: &[Option<u64>]) -> Vec<u64> {
    let mut known: Vec<usize> = (0..own.len()).filter(|&row| earlier[row].is_some()).collect();
    known.sort_by_key(|&row| earlier[row]);
    let (mut writes, mut above) = (own.to_vec(), u64::MAX);
    for place in 0..own.len() {
        let row = earlier[place].and_then(|_| known.pop()).unwrap_or(place);
        above = earlier[row].unwrap_or(own[row]).min(above - 1);
        writes[row] = above;
    }
    writes
}

impl Supplier {
    /// Rows that `old` has too, by the columns that both have, take their places among its writes.
    pub(super) fn inherit_order(&self, old: &Self) -> Result<()> {
        let common = self.columns.fields().iter().filter(|it| types::find(&old.columns, it.name()).is_some());
        let common = Arc::new(Schema::new(common.cloned().collect::<Vec<_>>()));
        let (mut keys, mut count) = (Vec::<Rows>::new(), 0);
        self.scan(|some| {
            for (stored, weight) in some {
                let (key, supply) = Supply::split(stored).ok_or_else(inconsistent)?;
                if keys.last().is_none_or(|last| last.0 != key) {
                    if count >= BATCH_ROWS {
                        self.inherit(old, &common, std::mem::take(&mut keys))?;
                        count = 0;
                    }
                    keys.push((key.to_vec(), Vec::new()));
                }
                if let Some((_, rows)) = keys.last_mut().filter(|it| it.1.len() <= MOST_ROWS) {
                    rows.push((supply, *weight));
                    count += 1;
                }
            }
            Ok(())
        })?;
        self.inherit(old, &common, keys)
    }

    fn inherit(&self, old: &Self, common: &SchemaRef, mut keys: Vec<Rows>) -> Result<()> {
        keys.retain(|(_, rows)| rows.len() <= MOST_ROWS);
        let (mut cursor, mut before) = (old.tally.cursor(), Vec::new());
        for (place, (key, _)) in keys.iter().enumerate() {
            let start = before.len();
            cursor.scan(&[&ROWS, &key[..]].concat(), &[], &mut |stored, _| {
                before.push((place, Supply::parse(stored).ok_or_else(inconsistent)?));
                Ok(before.len() - start < MOST_ROWS)
            })?;
        }
        let codec = Codec::of(common)?;
        let in_common = |supplier: &Self, rows: Vec<&[u8]>| {
            let rows = supplier.rows.decode_as(&supplier.columns, rows.into_iter())?;
            codec.encode(types::conform(&rows, common)?.columns())
        };
        let then = in_common(old, before.iter().map(|it| &it.1.row[..]).collect())?;
        let now = in_common(self, keys.iter().flat_map(|it| &it.1).map(|it| &it.0.row[..]).collect())?;
        let mut written = HashMap::<_, Vec<u64>>::new();
        for (row, (place, supply)) in before.iter().enumerate().rev() {
            written.entry((*place, then.row(row))).or_default().push(supply.write);
        }
        let (mut entries, mut numbers) = (Entries::default(), 0..);
        for (place, (key, rows)) in keys.iter().enumerate() {
            let earlier =
                numbers.by_ref().take(rows.len()).map(|row| written.get_mut(&(place, now.row(row)))?.pop());
            let own: Vec<u64> = rows.iter().map(|it| it.0.write).collect();
            for ((supply, weight), write) in rows.iter().zip(renumber(&own, &earlier.collect::<Vec<_>>())) {
                if write != supply.write {
                    supply.store(key, -weight, &mut entries);
                    Supply { write, row: supply.row.clone() }.store(key, *weight, &mut entries);
                }
            }
        }
        self.tally.add(entries)
    }
}
