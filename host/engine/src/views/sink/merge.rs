//! Makes the rows of a table with a key from what its sinks supply, cell by cell.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::Schema;
use weir_core::tally::{Entries, Tally};
use weir_core::{KeyMap, Result, types};
use weir_lake::{Found, Table, Write};
use weir_stages::sql::incremental::inconsistent;

use super::{Change, FOUND, Supplier, Supply};

/// A table, and the sinks that write it beside the one at work.
pub struct Shared<'a> {
    pub table: &'a mut Table,
    pub others: Vec<&'a Supplier>,
}

/// What one sink supplies for each of some keys.
struct Offers {
    rows: RecordBatch,
    /// For each key, its write and its place among the rows.
    places: Vec<Option<(u64, usize)>>,
}

/// The places of the columns that a cell may come from. Each sink's follow.
const NULL: usize = 0;
const STORED: usize = 1;
const KEY: usize = 2;
const OFFERED: usize = 3;

impl Offers {
    /// The `table` may have wider columns than when they were supplied.
    fn new(supplier: &Supplier, table: &Schema, supplies: &[Option<Supply>]) -> Result<Self> {
        let (rows, mut places): (Vec<&[u8]>, _) =
            (supplies.iter().flatten().map(|it| &it.row[..]).collect(), 0..);
        let places = supplies.iter().map(|supply| Some((supply.as_ref()?.write, places.next()?))).collect();
        let own = table.fields().iter().filter(|it| types::find(&supplier.columns, it.name()).is_some());
        let rows = supplier.rows.decode_as(&supplier.columns, rows.into_iter())?;
        Ok(Self {
            rows: types::conform(&rows, &Arc::new(Schema::new(own.cloned().collect::<Vec<_>>())))?,
            places,
        })
    }
}

fn marks(supplier: &Supplier, changes: &[Change]) -> Result<Vec<bool>> {
    let mut cursor = supplier.tally.cursor();
    changes.iter().map(|change| Ok(cursor.weight(&[&FOUND, &change.key[..]].concat())? > 0)).collect()
}

impl Shared<'_> {
    /// `changes` are those of `own`, whose keys ascend. `former` has supplied in its place so far, or is itself.
    pub(super) fn merge(&mut self, own: &Supplier, former: &Supplier, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let schema = self.table.schema().clone();
        let key_rows =
            own.keys.decode_as(&self.table.key_schema()?, changes.iter().map(|change| &change.key[..]))?;
        let keys = self
            .table
            .keys_of(&key_rows)?
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .ok_or_else(inconsistent)?;
        let is_written = |name: &str| [own, former].iter().any(|it| types::find(&it.columns, name).is_some());
        let writes_all = schema.fields().iter().all(|field| is_written(field.name()));
        let Found { rows: stored, keys: stored_keys } =
            self.table.current(if writes_all { Vec::new() } else { keys.clone() }, &schema)?;
        let stored_places: KeyMap<usize> = stored_keys.into_iter().zip(0..).collect();
        let stored_place = |change: usize| stored_places.get(&keys[change]).copied();

        let mut offers =
            vec![Offers::new(own, &schema, &changes.iter().map(|it| it.now.clone()).collect::<Vec<_>>())?];
        for other in &self.others {
            let mut cursor = other.tally.cursor();
            let supplies = changes.iter().map(|change| other.present(&change.key, &mut *cursor));
            offers.push(Offers::new(other, &schema, &supplies.collect::<Result<Vec<_>>>()?)?);
        }
        let is_offered =
            |offers: &[Offers], change: usize| offers.iter().any(|it| it.places[change].is_some());
        let is_new = |change: usize| !changes[change].was_supplied && !is_offered(&offers[1..], change);
        let found =
            (0..changes.len()).map(|change| is_new(change) && stored_place(change).is_some()).collect();
        let found = self.mark(own, former, changes, found)?;
        // A row that statements wrote stays for as long as it has a value of theirs.
        let has_other_value = |row: usize| {
            let mut columns = schema.fields().iter().zip(stored.columns());
            columns.any(|(field, values)| !is_written(field.name()) && values.is_valid(row))
        };
        let stays = |&change: &usize| {
            is_offered(&offers, change)
                || (found[change] && stored_place(change).is_some_and(has_other_value))
        };
        let kept: Vec<usize> = (0..changes.len()).filter(stays).collect();

        let mut columns = Vec::new();
        for (field, stored) in schema.fields().iter().zip(stored.columns()) {
            let of = |rows: &RecordBatch| {
                types::find(rows.schema_ref(), field.name()).map(|at| rows.column(at).clone())
            };
            let (null, key, is_written) =
                (new_null_array(field.data_type(), 1), of(&key_rows), is_written(field.name()));
            let offered: Vec<(ArrayRef, &Offers)> =
                offers.iter().filter_map(|it| Some((of(&it.rows)?, it))).collect();
            let pick = |&change: &usize| {
                let all = offered
                    .iter()
                    .zip(OFFERED..)
                    .filter_map(|((_, it), source)| Some((it.places[change]?, source)));
                match stored_place(change) {
                    _ if key.is_some() => (KEY, change),
                    Some(row) if !is_written => (STORED, row),
                    _ => all.max().map_or((NULL, 0), |((_, row), source)| (source, row)),
                }
            };
            let fixed = [&null, stored, key.as_ref().unwrap_or(&null)].into_iter();
            let sources: Vec<&dyn Array> =
                fixed.chain(offered.iter().map(|it| &it.0)).map(AsRef::as_ref).collect();
            columns.push(interleave(&sources, &kept.iter().map(pick).collect::<Vec<_>>())?);
        }
        let (rows, owners) =
            (types::batch(schema.clone(), columns, kept.len())?, kept.iter().map(|&it| it as u32).collect());
        self.table.write(Write { keys, rows, owners, new_keys: false })
    }

    /// Says of each key whether its row was there before any sink's, and keeps that in the state of `own`.
    fn mark(
        &self,
        own: &Supplier,
        former: &Supplier,
        changes: &[Change],
        mut found: Vec<bool>,
    ) -> Result<Vec<bool>> {
        for supplier in self.others.iter().chain([&former]) {
            found.iter_mut().zip(marks(supplier, changes)?).for_each(|(found, marked)| *found |= marked);
        }
        let mut entries = Entries::default();
        for ((change, found), marked) in changes.iter().zip(&found).zip(marks(own, changes)?) {
            entries
                .push(&[&FOUND, &change.key], i64::from(*found && change.now.is_some()) - i64::from(marked));
        }
        own.tally.add(entries).map(|()| found)
    }
}
