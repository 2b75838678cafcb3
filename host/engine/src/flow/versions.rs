//! Versions of a key in a mutable table: which one wins, and what a soft delete leaves.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Field, SchemaRef, TimestampMicrosecondType};
use arrow::row::{Row, RowConverter, SortField};
use weir_core::{Changes, Error, Key, KeyMap, Op, Result, types};
use weir_lake::{Found, Table, Write};
use weir_stages::Work;
use weir_stages::sql::Program;

use super::mapped::flag_values;
use super::plan::Plan;

pub const DELETED: &str = "_deleted";
const INSERTED_AT: &str = "_inserted_at";
const UPDATED_AT: &str = "_updated_at";

/// What one change makes of a key. No rows: it is deleted.
#[derive(Clone)]
pub struct Version {
    pub key: Key,
    pub change: usize,
    pub rows: Range<usize>,
}

pub fn soft_delete_fields() -> [Field; 3] {
    let time = |name| Field::new(name, types::timestamp_tz(), true);
    [Field::new(DELETED, DataType::Boolean, true), time(INSERTED_AT), time(UPDATED_AT)]
}

pub fn to_write(versions: &[Version], rows: &RecordBatch, new_keys: bool) -> Result<Write> {
    let owners: Vec<u32> = versions
        .iter()
        .zip(0..)
        .flat_map(|(version, index)| version.rows.clone().map(move |_| index))
        .collect();
    let picked = || {
        UInt32Array::from_iter_values(
            versions.iter().flat_map(|version| version.rows.clone()).map(|row| row as u32),
        )
    };
    let unmoved = versions.iter().flat_map(|version| version.rows.clone()).eq(0..rows.num_rows());
    let rows = if unmoved { rows.clone() } else { take_record_batch(rows, &picked())? };
    Ok(Write { keys: versions.iter().map(|version| version.key).collect(), rows, owners, new_keys })
}

/// One column of the rows that `keys` have in the table, without those that are softly deleted.
pub fn live_values(
    table: &mut Table,
    keys: Vec<Key>,
    column: &str,
    soft_deletes: bool,
) -> Result<(ArrayRef, Vec<Key>)> {
    let columns = [column]
        .into_iter()
        .chain(soft_deletes.then_some(DELETED))
        .map(|name| types::require(table.schema(), name));
    let wanted: SchemaRef = Arc::new(table.schema().project(&columns.collect::<Result<Vec<_>>>()?)?);
    let found = table.current(keys, &wanted)?;
    let found = if soft_deletes { only_live(found)? } else { found };
    Ok((found.rows.column(0).clone(), found.keys))
}

fn only_live(Found { rows, keys }: Found) -> Result<Found> {
    let deleted = rows.column(types::require(rows.schema_ref(), DELETED)?).as_boolean();
    let live: Vec<bool> = deleted.iter().map(|deleted| deleted != Some(true)).collect();
    let keys = keys.into_iter().zip(&live).filter(|(_, live)| **live).map(|(key, _)| key).collect();
    Ok(Found { rows: filter_record_batch(&rows, &live.into())?, keys })
}

/// Removes the versions that lose to an earlier or a stored one by the output column `column`.
pub fn precombine(
    plan: &Plan,
    work: &Work,
    column: usize,
    versions: &mut Vec<Version>,
    table: &mut Table,
) -> Result<()> {
    let keys = versions.iter().map(|version| version.key).collect();
    let (stored, stored_keys) =
        live_values(table, keys, plan.stored.field(column).name(), plan.shape.soft_deletes)?;
    let converter = RowConverter::new(vec![SortField::new(stored.data_type().clone())])?;
    let ranks = |values: &ArrayRef| -> Result<_> {
        let values = types::cast_exactly(values, stored.data_type()).map_err(Error::bug)?;
        Ok(converter.convert_columns(&[values])?)
    };
    let (stored_ranks, row_ranks) = (ranks(&stored)?, ranks(work.rows.column(column))?);
    // With the source's own value, a version that a filter removed can lose too.
    let change_ranks =
        plan.pipeline.lineage[column].map(|source| ranks(work.changes.rows.column(source))).transpose()?;
    let mut best: KeyMap<Row> = KeyMap::default();
    for (key, rank) in stored_keys.into_iter().zip(&stored_ranks) {
        best.entry(key).and_modify(|best| *best = rank.max(*best)).or_insert(rank);
    }
    versions.retain(|version| {
        let of_change = || {
            change_ranks
                .as_ref()
                .filter(|_| work.changes.ops[version.change] != Op::Delete)
                .map(|it| it.row(version.change))
        };
        let rank = version.rows.clone().map(|row| row_ranks.row(row)).max().or_else(of_change);
        let loses = rank.zip(best.get(&version.key)).is_some_and(|(rank, best)| rank < *best);
        match rank.filter(|_| !version.rows.is_empty()) {
            _ if loses => None,
            Some(rank) => best.insert(version.key, rank),
            None => best.remove(&version.key),
        };
        !loses
    });
    Ok(())
}

fn with_columns(rows: &RecordBatch, replacements: Vec<(&str, ArrayRef)>) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    for (name, column) in replacements {
        columns[types::require(rows.schema_ref(), name)?] = column;
    }
    types::batch(rows.schema(), columns, rows.num_rows())
}

fn times(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter_values(values).with_data_type(types::timestamp_tz()))
}

fn flags(deleted: bool, rows: usize) -> ArrayRef {
    Arc::new(BooleanArray::from(vec![deleted; rows]))
}

/// Writes `versions` so that a deleted key keeps its last rows.
pub fn write_softly(
    versions: &[Version],
    rows: &RecordBatch,
    changes: &Changes,
    table: &mut Table,
) -> Result<()> {
    // A table that is copied again has just had all its rows marked, and they keep their first time.
    let copying = changes.ops.iter().all(|op| *op == Op::Snapshot);
    let (stored, keys) =
        live_values(table, versions.iter().map(|version| version.key).collect(), INSERTED_AT, !copying)?;
    let mut live_since: KeyMap<i64> = keys
        .into_iter()
        .zip(stored.as_primitive::<TimestampMicrosecondType>().values().iter().copied())
        .collect();
    let (mut deleted_at, mut upserts) = (KeyMap::default(), Vec::new());
    let (mut inserted, mut updated) = (vec![0; rows.num_rows()], vec![0; rows.num_rows()]);
    for version in versions {
        let now = changes.times[version.change];
        if version.rows.is_empty() {
            deleted_at.extend(live_since.remove(&version.key).map(|_| (version.key, now)));
        } else {
            deleted_at.remove(&version.key);
            inserted[version.rows.clone()].fill(*live_since.entry(version.key).or_insert(now));
            updated[version.rows.clone()].fill(now);
            upserts.push(version.clone());
        }
    }
    let marks = vec![
        (DELETED, flags(false, rows.num_rows())),
        (INSERTED_AT, times(inserted.into_iter())),
        (UPDATED_AT, times(updated.into_iter())),
    ];
    table.write(to_write(&upserts, &with_columns(rows, marks)?, false)?)?;
    let found = table.current(deleted_at.keys().copied().collect(), &table.schema().clone())?;
    mark_deleted(table, found, |key| deleted_at[key])
}

/// `found` must hold all the rows of each of its keys.
fn mark_deleted(table: &mut Table, Found { rows, keys }: Found, at: impl Fn(&Key) -> i64) -> Result<()> {
    let rows = with_columns(
        &rows,
        vec![(DELETED, flags(true, keys.len())), (UPDATED_AT, times(keys.iter().map(at)))],
    )?;
    replace(table, &rows, &keys)
}

fn replace(table: &mut Table, rows: &RecordBatch, keys: &[Key]) -> Result<()> {
    let mut order: Vec<u32> = (0..keys.len() as u32).collect();
    order.sort_by_key(|&row| keys[row as usize]);
    let (mut versions, mut next) = (Vec::new(), 0);
    for same in order.chunk_by(|a, b| keys[*a as usize] == keys[*b as usize]) {
        versions.push(Version { key: keys[same[0] as usize], change: 0, rows: next..next + same.len() });
        next += same.len();
    }
    table.write(to_write(&versions, &take_record_batch(rows, &UInt32Array::from(order))?, false)?)
}

/// A truncate, in a table that keeps deleted rows.
pub fn mark_all_deleted(table: &mut Table, now: i64) -> Result<()> {
    let schema = table.schema().clone();
    for rows in table.scans()?.into_iter().flat_map(|scan| scan.read(schema.clone())) {
        let keys = table.keys_of(&rows?)?.into_iter().flatten().collect();
        let found = only_live(table.current(keys, &schema)?)?;
        mark_deleted(table, found, |_| now)?;
    }
    Ok(())
}

/// Sets `flags` in the rows of `keys`, as the change that `deleting` gives for each makes them.
fn flag(
    flags: &Program,
    work: &Work,
    table: &mut Table,
    keys: Vec<Key>,
    deleting: impl Fn(&Key) -> u32,
) -> Result<()> {
    let Found { rows, keys } = table.current(keys, &table.schema().clone())?;
    if keys.is_empty() {
        return Ok(());
    }
    let values = flag_values(flags, work, keys.iter().map(deleting).collect())?;
    let stored = types::conform(&values, rows.schema_ref())?;
    let column = |field: &Arc<Field>| {
        types::require(rows.schema_ref(), field.name()).map(|at| stored.column(at).clone())
    };
    let columns = flags
        .output
        .fields()
        .iter()
        .map(|it| Ok((it.name().as_str(), column(it)?)))
        .collect::<Result<_>>()?;
    replace(table, &with_columns(&rows, columns)?, &keys)
}

/// Writes `versions` so that a deleted key keeps its last rows, with `flags`.
pub fn write_flagged(
    flags: &Program,
    versions: &[Version],
    rows: &RecordBatch,
    work: &Work,
    table: &mut Table,
) -> Result<()> {
    let (mut deleted, mut others) = (KeyMap::default(), Vec::new());
    for version in versions {
        if work.changes.ops[version.change] == Op::Delete {
            deleted.insert(version.key, version.change as u32);
        } else {
            deleted.remove(&version.key);
            others.push(version.clone());
        }
    }
    table.write(to_write(&others, rows, false)?)?;
    flag(flags, work, table, deleted.keys().copied().collect(), |key| deleted[key])
}

/// A truncate or a reload, in a table that flags deleted rows.
pub fn flag_all(flags: &Program, marker: &Work, table: &mut Table) -> Result<()> {
    let columns = table.key_schema()?;
    for rows in table.scans()?.into_iter().flat_map(|scan| scan.read(columns.clone())) {
        let keys = table.keys_of(&rows?)?.into_iter().flatten().collect();
        flag(flags, marker, table, keys, |_| 0)?;
    }
    Ok(())
}
