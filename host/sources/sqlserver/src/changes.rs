//! Reads change tables: whole transactions between two log positions, in the order of their index.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use tiberius::ColumnData;
use weir_core::{Changes, Class, Error, Fetched, Op, Refetch, Result, Unchanged};

use crate::connection::{Connection, KeptRow, Row, Ticks, Value, text_parameter};
use crate::decode::{Moment, Rows};
use crate::holders::{Fate, Holders};
use crate::lsn::Lsn;
use crate::refetch::{Lookup, Refetcher};
use crate::shape::Part;
use crate::tables::Active;

const TABLES_A_PROBE: usize = 250;
const BOUNDS: &str = "[__$start_lsn] > CAST(@P1 AS binary(10)) AND [__$start_lsn] <= CAST(@P2 AS binary(10))";
/// Added to the operation of a change that has no command id.
const UNORDERED: u8 = 8;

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

impl Window<'_> {
    fn has_images(&self) -> bool {
        !self.table.reading.changes.images.is_empty()
    }

    fn key_parts(&self, ids: &[i32]) -> Vec<Part> {
        ids.iter().filter_map(|&id| self.table.reading.changes.part(id).cloned()).collect()
    }

    /// The commit, the operation and the mask come as one value.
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
        let images = match key.iter().any(|part| part.column.kind.is_text()) || self.has_images() {
            true => String::new(),
            false => format!(" AND ([__$operation] <> 3{})", key.iter().map(changed).collect::<String>()),
        };
        let (unordered, command) = match instance.has_command_id {
            true => (
                format!("CASE WHEN [__$command_id] IS NULL THEN {UNORDERED} ELSE 0 END"),
                "[__$command_id], ",
            ),
            false => (UNORDERED.to_string(), ""),
        };
        format!(
            "SELECT [__$start_lsn] + CAST([__$operation] + {unordered} AS binary(1)){}, {} FROM {} WHERE {BOUNDS}{images} \
             ORDER BY [__$start_lsn], {command}[__$seqval], [__$operation]",
            if with_mask { " + ISNULL([__$update_mask], 0x)" } else { "" },
            self.table.reading.changes.selected,
            instance.sql_name(),
        )
    }

    fn refetcher(&self, key: &[i32]) -> Refetcher {
        let (reading, lookup) = (&self.table.reading, self.lookup.clone());
        Refetcher {
            lookup,
            sql_name: reading.table.sql_name(),
            shape: reading.changes.clone(),
            key: self.key_parts(key),
        }
    }

    /// What has been given to `emit` counts only if this succeeds.
    pub fn read(
        &self,
        connection: &mut Connection,
        emit: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<Read> {
        const GUARD: &str = "FROM cdc.change_tables i JOIN sys.objects o ON o.object_id = i.object_id \
             WHERE i.object_id = @P3 AND i.start_lsn <= CAST(@P4 AS binary(10)) AND o.modify_date = @P5 AND o.name = @P6";
        let (reading, key) = (&self.table.reading, self.key_parts(&self.table.key));
        let parameters = [
            self.after.parameter(),
            self.last.parameter(),
            ColumnData::I32(Some(reading.instance.id.object)),
            self.after.next().parameter(),
            reading.instance.modified.unwrap_or_default().parameter(),
            text_parameter(&format!("{}_CT", reading.instance.id.name)),
        ];
        let refetch =
            Arc::new(self.refetcher(if reading.key.is_empty() { &self.table.key } else { &reading.key }));
        let mut flush = |rows: &mut Rows| emit(Changes { refetch: Some(refetch.clone()), ..rows.take()? });
        let mut decoder = Decoder::new(self, &key);
        connection.guarded(
            GUARD,
            &self.select(&key, !decoder.large.is_empty() || self.has_images()),
            &parameters,
            |cells| {
                decoder.take(cells)?;
                if decoder.rows.is_full(self.batch_rows) { flush(&mut decoder.rows) } else { Ok(()) }
            },
        )?;
        if decoder.rows.len() > 0 {
            flush(&mut decoder.rows)?;
        }
        Ok(Read { growth: decoder.growth, nulled: decoder.rows.nulled })
    }
}

fn is_clear(mask: &[u8], bit: usize) -> bool {
    mask.iter().rev().nth(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 0)
}

/// Turns the rows of a change table into changes.
struct Decoder<'a> {
    window: &'a Window<'a>,
    rows: Rows<'a>,
    /// The places of the key among the cells.
    key: Vec<usize>,
    /// The columns that an after-image might leave out, each with its bit in the update mask.
    large: Vec<(&'a Part, usize)>,
    holders: Holders,
    /// Before-images whose after-images have yet to come.
    befores: VecDeque<KeptRow>,
    at: Moment,
    growth: i64,
}

impl<'a> Decoder<'a> {
    fn new(window: &'a Window, key: &[Part]) -> Self {
        let Active { reading, mirrored, .. } = window.table;
        let key: Vec<usize> = key.iter().filter_map(|part| part.cell).collect();
        // The after-image is documented to have large values that did not change. A mirror does not rely on it.
        let large = reading
            .changes
            .parts
            .iter()
            .filter(|it| *mirrored && it.column.kind.is_large() && !it.column.dropped);
        Self {
            window,
            rows: Rows::new(&reading.changes, 0),
            large: large
                .filter_map(|it| Some((it, reading.instance.column(it.column.id)?.ordinal - 1)))
                .collect(),
            holders: Holders::new(window.table, key.clone()),
            key,
            befores: VecDeque::new(),
            at: Moment { commit: window.after, number: 0, time: 0 },
            growth: 0,
        }
    }

    fn take(&mut self, all: Row) -> Result<()> {
        let head = if let Value::Bytes(head) = all.get(0) { head.split_first_chunk() } else { None };
        let ([commit @ .., marked], mask): (&[u8; 11], _) =
            head.ok_or_else(|| Error::bug("a change lacks its position"))?;
        self.reach(Lsn::from_bytes(commit));
        let (operation, ordered, cells) = (marked % UNORDERED, *marked < UNORDERED, all.rest());
        self.growth += i64::from(operation == 2) - i64::from(operation == 1);
        match operation {
            1 => self.delete(cells, ordered),
            2 => self.write(cells, Op::Insert, ordered),
            3 => {
                self.befores.push_back(cells.keep());
                Ok(())
            }
            _ => {
                let moved = |before: &KeptRow| {
                    self.key.iter().any(|&at| ![Value::Null, cells.get(at)].contains(&before.row().get(at)))
                };
                let (image, key_row) = (self.befores.pop_front(), self.rows.len());
                let before = image.as_ref().filter(|it| moved(it));
                before.map_or(Ok(()), |before| self.delete(before.row(), ordered))?;
                let instance = &self.window.table.reading.instance;
                let is_kept = |part: &Part| {
                    instance.column(part.column.id).is_some_and(|it| is_clear(mask, it.ordinal - 1))
                };
                image.iter().for_each(|image| self.rows.push_images(Some((image.row(), cells)), &is_kept));
                self.note_unchanged(cells, mask, key_row, before.is_none());
                self.write(cells, if before.is_none() { Op::Update } else { Op::Insert }, ordered)
            }
        }
    }

    fn reach(&mut self, commit: Lsn) {
        if commit != self.at.commit {
            let times = self.window.times;
            let known = times.partition_point(|(lsn, _)| *lsn <= commit).saturating_sub(1);
            self.at = Moment { commit, number: 0, time: times.get(known).map_or(0, |it| it.1) };
            self.holders.begin_transaction();
        }
    }

    fn delete(&mut self, cells: Row, ordered: bool) -> Result<()> {
        match self.holders.fate(cells, ordered) {
            Fate::Taken => return Ok(()),
            // Whatever has become of the key since, a later change tells of it.
            Fate::Unknown if self.is_in_source(cells)? => return Ok(()),
            _ => self.at.number += 1,
        }
        self.rows.push_images(None, &|_| false);
        self.rows.push(cells, Op::Delete, self.at)
    }

    fn is_in_source(&self, cells: Row) -> Result<bool> {
        let (source, mut row) =
            (self.window.refetcher(&self.window.table.key), Rows::new(&self.window.table.reading.changes, 1));
        row.push(cells, Op::Delete, self.at)?;
        let (_, found) = source.fetch(&row.take()?.rows, &[0], source.key[0].target)?;
        Ok(!matches!(found[..], [Fetched::Gone]))
    }

    fn write(&mut self, cells: Row, op: Op, ordered: bool) -> Result<()> {
        self.holders.note(cells, ordered);
        self.at.number += 1;
        self.rows.push(cells, op, self.at)
    }

    fn note_unchanged(&mut self, cells: Row, mask: &[u8], key_row: usize, keeps_key: bool) {
        for (part, bit) in &self.large {
            let is_absent = |cell: usize| {
                (cell..=cell + usize::from(part.limited)).all(|at| cells.get(at) == Value::Null)
            };
            if is_clear(mask, *bit) && part.cell.is_some_and(is_absent) {
                let (row, column) = (self.rows.len(), part.target);
                self.rows.unchanged.push(Unchanged {
                    row,
                    column,
                    key_row,
                    destination_is_current: keeps_key,
                    may_be_null: true,
                });
            }
        }
    }
}
