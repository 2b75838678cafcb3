//! Reads change tables: whole transactions between two log positions, in the order of their index.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tiberius::ColumnData;
use weir_core::{Changes, Class, Op, Result, Unchanged};
use xxhash_rust::xxh3::Xxh3;

use crate::connection::{Cell, Connection, Ticks, integer, text_parameter};
use crate::decode::{Moment, Rows, is_null};
use crate::lsn::Lsn;
use crate::refetch::{Lookup, Refetcher};
use crate::shape::Part;
use crate::tables::Active;

const TABLES_A_PROBE: usize = 250;
const BOUNDS: &str = "[__$start_lsn] > CAST(@P1 AS binary(10)) AND [__$start_lsn] <= CAST(@P2 AS binary(10))";
/// Of one transaction. Beyond this, a key that two rows share for a moment may be deleted.
const REMEMBERED_KEYS: usize = 1 << 22;

/// The commits after `after`, up to `newest` but at most `limit`, with their times by the server's clock.
pub fn commits(
    connection: &mut Connection,
    after: Lsn,
    newest: Lsn,
    limit: usize,
) -> Result<Vec<(Lsn, Ticks)>> {
    let sql = "SELECT TOP (@P3) start_lsn, tran_end_time FROM cdc.lsn_time_mapping \
               WHERE start_lsn > CAST(@P1 AS binary(10)) AND start_lsn <= CAST(@P2 AS binary(10)) ORDER BY start_lsn";
    let rows = connection
        .query(sql, &[after.parameter(), newest.parameter(), ColumnData::I64(Some(limit as i64))])?;
    Ok(rows.iter().filter_map(|row| row.lsn(0).zip(row.time(1))).collect())
}

/// Which of the tables certainly have no change after `after` up to `last`, by their place in the position.
pub fn idle(
    connection: &mut Connection,
    tables: &[&Active],
    after: Lsn,
    last: Lsn,
) -> Result<HashSet<usize>> {
    let mut idle = HashSet::new();
    for group in tables.chunks(TABLES_A_PROBE).filter(|_| tables.len() > 1) {
        let probe = |it: &&Active| {
            format!(
                "SELECT {} WHERE EXISTS (SELECT 1 FROM {} WHERE {BOUNDS})",
                it.index,
                it.reading.instance.sql_name()
            )
        };
        // A change table also looks idle when it has been cleaned up or replaced.
        let sql = format!(
            "{}; SELECT source_object_id, object_id FROM cdc.change_tables WHERE start_lsn IS NULL OR start_lsn > CAST(@P3 AS binary(10))",
            group.iter().map(probe).collect::<Vec<_>>().join(" UNION ALL ")
        );
        let [busy, late] = match connection.results(&sql, &[after, last, after.next()].map(Lsn::parameter)) {
            // Each table's own query will say what is wrong with it.
            Err(error) if error.class != Class::Retry => continue,
            results => results?,
        };
        let busy: HashSet<usize> = busy.iter().map(|row| row.number(0) as usize).collect();
        let is_suspect = |it: &Active| {
            let is_other = |object| {
                object != it.reading.instance.id.object
                    && it.reading.table.instances.iter().any(|it| it.id.object == object)
            };
            late.iter().any(|row| row.id(0) == it.reading.table.id && !is_other(row.id(1)))
        };
        idle.extend(
            group.iter().filter(|it| !busy.contains(&it.index) && !is_suspect(it)).map(|it| it.index),
        );
    }
    Ok(idle)
}

/// Transactions to read from one table.
pub struct Window<'a> {
    pub table: &'a Active,
    pub after: Lsn,
    pub last: Lsn,
    /// In microseconds since 1970.
    pub times: &'a [(Lsn, i64)],
    pub lookup: &'a Arc<Lookup>,
    pub batch_rows: usize,
}

#[derive(Default)]
pub struct Read {
    /// Inserts less deletes.
    pub growth: i64,
    pub nulled: Option<String>,
}

/// Tells which row holds a key that the server does not keep unique, so that `SET k = k + 1`
/// does not delete the key that another row has just taken.
struct Holders {
    key: Vec<usize>,
    /// The values that both images of a row carry.
    compared: Vec<usize>,
    /// For each key that the transaction has written, its row.
    written: HashMap<u128, u128>,
}

fn digest(cells: &[Cell], chosen: &[usize]) -> u128 {
    let mut hasher = Xxh3::new();
    for cell in chosen.iter().map(|&at| &cells[at]) {
        match (cell, integer(cell)) {
            (_, Some(value)) => hasher.write_i64(value),
            (ColumnData::Binary(bytes), _) => bytes.hash(&mut hasher),
            (other, _) => format!("{other:?}").hash(&mut hasher),
        }
    }
    hasher.digest128()
}

impl Holders {
    fn note(&mut self, cells: &[Cell]) {
        if self.written.len() < REMEMBERED_KEYS {
            self.written.insert(digest(cells, &self.key), digest(cells, &self.compared));
        }
    }

    /// Whether the key of a row that goes is now another row's.
    fn is_taken(&self, cells: &[Cell]) -> bool {
        self.written.get(&digest(cells, &self.key)).is_some_and(|row| *row != digest(cells, &self.compared))
    }
}

impl Window<'_> {
    fn key_parts(&self, ids: &[i32]) -> Vec<Part> {
        ids.iter().filter_map(|&id| self.table.reading.changes.part(id).cloned()).collect()
    }

    /// A before-image matters only if the key may have changed. Text can change and still compare equal.
    fn select(&self, key: &[Part], with_mask: bool) -> String {
        let (instance, mask) = (&self.table.reading.instance, "[__$update_mask]");
        let changed = |part: &Part| {
            let bit = instance.column(part.column.id).map_or(0, |it| it.ordinal - 1);
            format!(
                " OR CAST(SUBSTRING({mask}, DATALENGTH({mask}) - {}, 1) AS int) & {} <> 0",
                bit / 8,
                1 << (bit % 8)
            )
        };
        let images = match key.iter().any(|part| part.column.kind.is_text()) {
            true => String::new(),
            false => format!(" AND ([__$operation] <> 3{})", key.iter().map(changed).collect::<String>()),
        };
        format!(
            "SELECT [__$start_lsn], [__$operation], {}{} FROM {} WHERE {BOUNDS}{images} ORDER BY [__$start_lsn], {}[__$seqval], [__$operation]",
            if with_mask { "[__$update_mask], " } else { "" },
            self.table.reading.changes.selected,
            instance.sql_name(),
            if instance.has_command_id { "[__$command_id], " } else { "" },
        )
    }

    fn holders(&self, key: &[usize]) -> Option<Holders> {
        let Active { reading, key: ids, mirrored, .. } = self.table;
        let enforced = reading
            .table
            .indexes
            .iter()
            .any(|index| index.unique && index.columns.iter().all(|id| ids.contains(id)));
        let carried = reading
            .changes
            .parts
            .iter()
            .filter(|it| !it.column.kind.is_large() && it.column.kind.name != "bit");
        let compared = carried.filter_map(|part| part.cell).collect();
        (*mirrored && !enforced).then(|| Holders { key: key.to_vec(), compared, written: HashMap::new() })
    }

    /// What has been given to `emit` counts only if this succeeds.
    pub fn read(
        &self,
        connection: &mut Connection,
        emit: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<Read> {
        let Active { reading, mirrored, .. } = self.table;
        let (shape, instance, key) = (&reading.changes, &reading.instance, self.key_parts(&self.table.key));
        let key_cells: Vec<usize> = key.iter().filter_map(|part| part.cell).collect();
        // The after-image is documented to have large values that did not change. A mirror does not rely on it.
        let large =
            shape.parts.iter().filter(|it| *mirrored && it.column.kind.is_large() && !it.column.dropped);
        let large: Vec<(&Part, usize)> =
            large.filter_map(|it| Some((it, instance.column(it.column.id)?.ordinal - 1))).collect();
        let refetch = Arc::new(Refetcher {
            lookup: self.lookup.clone(),
            sql_name: reading.table.sql_name(),
            shape: shape.clone(),
            key: if reading.key.is_empty() { key.clone() } else { self.key_parts(&reading.key) },
        });
        let mut flush = |rows: &mut Rows| emit(Changes { refetch: Some(refetch.clone()), ..rows.take()? });
        let (mut rows, mut holders, mut befores) =
            (Rows::new(shape, 0), self.holders(&key_cells), VecDeque::new());
        let (mut at, mut growth, first) =
            (Moment { commit: self.after, number: 0, time: 0 }, 0, 2 + usize::from(!large.is_empty()));
        let guard = "FROM cdc.change_tables i JOIN sys.objects o ON o.object_id = i.object_id \
             WHERE i.object_id = @P3 AND i.start_lsn <= CAST(@P4 AS binary(10)) AND o.modify_date = @P5 AND o.name = @P6";
        let parameters = [
            self.after.parameter(),
            self.last.parameter(),
            ColumnData::I32(Some(instance.id.object)),
            self.after.next().parameter(),
            instance.modified.unwrap_or_default().parameter(),
            text_parameter(&format!("{}_CT", instance.id.name)),
        ];
        connection.guarded(guard, &self.select(&key, !large.is_empty()), &parameters, |all| {
            let commit = if let ColumnData::Binary(Some(bytes)) = &all[0] {
                Lsn::from_bytes(bytes)
            } else {
                at.commit
            };
            if commit != at.commit {
                let known = self.times.partition_point(|(lsn, _)| *lsn <= commit).saturating_sub(1);
                at = Moment { commit, number: 0, time: self.times.get(known).map_or(0, |it| it.1) };
                holders.iter_mut().for_each(|holders| holders.written = HashMap::new());
            }
            let operation = integer(&all[1]).unwrap_or(0);
            if operation == 3 {
                befores.push_back(all.split_off(first));
                return Ok(());
            }
            let (cells, key_row) = (&all[first..], rows.len());
            let moved = |before: &Vec<Cell>| {
                key_cells.iter().any(|&at| !is_null(&before[at]) && before[at] != cells[at])
            };
            let before = (operation == 4).then(|| befores.pop_front()).flatten().filter(moved);
            let gone = if operation == 1 { Some(cells) } else { before.as_deref() };
            if let Some(gone) = gone.filter(|gone| !holders.as_ref().is_some_and(|it| it.is_taken(gone))) {
                at.number += 1;
                rows.push(gone, Op::Delete, at)?;
            }
            if operation != 1 {
                let mask = if let (4, ColumnData::Binary(Some(mask))) = (operation, &all[first - 1]) {
                    &mask[..]
                } else {
                    &[]
                };
                for (part, bit) in &large {
                    let is_absent =
                        |cell: usize| cells[cell..=cell + usize::from(part.limited)].iter().all(is_null);
                    if mask.iter().rev().nth(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 0)
                        && part.cell.is_some_and(is_absent)
                    {
                        let (row, column, destination_is_current) =
                            (rows.len(), part.target, before.is_none());
                        rows.unchanged.push(Unchanged {
                            row,
                            column,
                            key_row,
                            destination_is_current,
                            may_be_null: true,
                        });
                    }
                }
                at.number += 1;
                rows.push(
                    cells,
                    if operation == 4 && before.is_none() { Op::Update } else { Op::Insert },
                    at,
                )?;
                holders.iter_mut().for_each(|holders| holders.note(cells));
            }
            growth += i64::from(operation == 2) - i64::from(operation == 1);
            if rows.is_full(self.batch_rows) { flush(&mut rows) } else { Ok(()) }
        })?;
        if rows.len() > 0 {
            flush(&mut rows)?;
        }
        Ok(Read { growth, nulled: rows.nulled })
    }
}
