//! Copies tables in ranges of their key: a few ranges at a time over several connections, handed on in order.
//!
//! No change of a table is handed on between the reading of a range and its handing on. So a copied row is
//! never older than a change that came before it, and the changes that follow put right what is newer.

use std::sync::Arc;

use crossbeam_channel::{bounded, unbounded};
use tiberius::ColumnData;
use weir_core::source::Event;
use weir_core::split::{self, Executors, Numbering, Staged, Take};
use weir_core::{Changes, Error, Op, Result};
use weir_database::Extract;

use crate::catalog::Table;
use crate::config::Config;
use crate::connection::{Address, Cell, Connection, identifier, text_parameter};
use crate::decode::{Moment, Rows, job};
use crate::extract;
use crate::keys::{self, Value};
use crate::lsn::Lsn;
use crate::position::Copy;
use crate::shape::{Column, Shape};
use crate::types::Kind;

const BATCHES_A_CHUNK: usize = 8;
/// Without an index, each chunk costs the server a scan of the table.
const UNINDEXED_CHUNKS: i64 = 16;
/// A copied row's number in its position, which puts it after the changes of that commit.
pub const FIRST_NUMBER: u64 = 1_000_000_000;

/// A table that is copied.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// By which its owner knows it.
    pub index: usize,
    pub table: &'a Table,
    pub rows: &'a Shape,
    /// Its logical key, or else its own; and the one that the flow goes by.
    pub key: &'a [i32],
    pub record_key: &'a [i32],
    pub extract: &'a Extract,
}

/// The order in which a table is copied.
pub struct Order {
    /// Its key. Without one, each partition is a single chunk.
    shape: Shape,
    pub signature: String,
    pub chunk_rows: usize,
    /// No two rows of the copy have the same record key.
    distinct: bool,
}

/// A range of one partition.
pub struct Chunk<'a> {
    pub subject: Subject<'a>,
    /// The table's copy once this is done, but for the count of rows.
    pub copy: Copy,
    /// If there are several, they run side by side and their rows mix.
    selects: Vec<String>,
    parameters: Vec<Cell>,
    new_keys: bool,
}

impl Order {
    pub fn of(subject: Subject, own_key: &[i32], batch_rows: usize, config: &Config) -> Result<Self> {
        let table = subject.table;
        // The position of a copy is stored, so it must not hold an excluded value.
        let own_key = if own_key.iter().all(|&id| subject.rows.part(id).is_some()) { own_key } else { &[] };
        let ids = if own_key.is_empty() { subject.record_key } else { own_key };
        let column = |&id: &i32| {
            let it = table.column(id).filter(|it| !it.nullable && it.kind.is_orderable())?;
            Some(Column { id, name: it.name.clone(), kind: it.kind.clone(), dropped: false })
        };
        let key: Vec<Column> = ids.iter().map(column).collect::<Option<_>>().unwrap_or_default();
        let indexed = table.indexes.iter().any(|index| index.columns.first() == ids.first());
        let is_exact =
            |it: &Column| matches!(it.kind.kind(), Kind::Integer | Kind::Decimal | Kind::Guid | Kind::Date);
        // Only a scan in the order of the key itself cannot meet a row twice.
        let clustered = table.indexes.iter().any(|index| index.clustered && index.columns == ids);
        let stays = clustered && table.partitioning.as_ref().is_none_or(|it| ids.contains(&it.column));
        Ok(Self {
            signature: format!(
                "{key:?} {:?}",
                table.partitioning.as_ref().map(|it| (&it.function, it.column, it.count, it.modified))
            ),
            chunk_rows: (BATCHES_A_CHUNK * batch_rows).max(if indexed {
                0
            } else {
                (table.rows / UNINDEXED_CHUNKS) as usize
            }),
            distinct: !own_key.is_empty() && own_key == subject.key && stays && key.iter().all(is_exact),
            shape: Shape::new(&subject.rows.name, &key, ids, |id| Some(&table.column(id)?.name), config)?,
        })
    }

    /// The chunk that follows what `copy` has done, unless that is all.
    pub fn next<'a>(
        &self,
        connection: &mut Connection,
        subject: Subject<'a>,
        copy: &Copy,
    ) -> Result<Option<Chunk<'a>>> {
        let (table, key) = (subject.table, &self.shape.parts);
        if copy.partitions >= table.partitions() {
            return Ok(None);
        }
        let name = |id: i32| table.column(id).map(|column| identifier(&column.name));
        let mut parameters = vec![
            text_parameter(&table.sql_name()),
            ColumnData::I32(Some(table.id)),
            table.modified.parameter(),
        ];
        let mut conditions = vec!["1 = 1".to_owned()];
        conditions.extend(extract::filters(subject.extract, subject.rows, &mut parameters)?);
        let is_fresh = copy.partitions == 0 && copy.after.is_none() && copy.only.is_empty();
        if let Some(segments) = subject.extract.segments.as_ref().filter(|_| is_fresh) {
            let (selected, name, conditions) =
                (&subject.rows.selected, table.sql_name(), conditions.join(" AND "));
            let select =
                |segment| format!("SELECT {selected} FROM {name} t WHERE {conditions} AND {segment}");
            let selects =
                extract::segments(segments, subject.rows, &mut parameters)?.into_iter().map(select).collect();
            let copy = Copy { partitions: table.partitions(), ..copy.clone() };
            return Ok(Some(Chunk { subject, copy, selects, parameters, new_keys: false }));
        }
        conditions.extend(table.partitioning.as_ref().and_then(|it| {
            Some(format!(
                "$PARTITION.{}({}) = {}",
                identifier(&it.function),
                name(it.column)?,
                copy.partitions + 1
            ))
        }));
        conditions.extend(copy.after.as_ref().map(|after| keys::beyond(key, after, false, &mut parameters)));
        // Qualified, so that a name cannot mean a selected expression.
        let ordered: Vec<String> =
            key.iter().map(|part| format!("t.{}", identifier(&part.column.name))).collect();
        let order = if key.is_empty() { String::new() } else { format!(" ORDER BY {}", ordered.join(", ")) };
        let from = |conditions: &[String]| {
            format!("FROM {} t WHERE {}{order}", table.sql_name(), conditions.join(" AND "))
        };
        let mut last = None;
        if !key.is_empty() {
            let select = format!(
                "SELECT {} {} OFFSET {} ROWS FETCH NEXT 1 ROWS ONLY",
                self.shape.selected,
                from(&conditions),
                self.chunk_rows - 1
            );
            let mut rows = Rows::new(&self.shape, 1);
            connection.guarded(GUARD, &select, &parameters, |cells| {
                rows.push(cells, Op::Snapshot, Moment { commit: Lsn::default(), number: 0, time: 0 })
            })?;
            let found = Some(rows.take()?).filter(|found| !found.is_empty());
            last = found
                .map(|found| key.iter().map(|part| Value::of(part, &found, 0)).collect::<Result<Vec<_>>>())
                .transpose()?;
        }
        // A key that cannot be sent back exactly might never be passed.
        let last = last.filter(|last| copy.after.as_ref() != Some(last));
        conditions.extend(last.as_ref().map(|last| keys::beyond(key, last, true, &mut parameters)));
        if !copy.only.is_empty() {
            let filled =
                copy.only.iter().filter_map(|&id| name(id)).map(|name| format!(" OR {name} IS NOT NULL"));
            conditions.push(format!("(1 = 0{})", filled.collect::<String>()));
        }
        Ok(Some(Chunk {
            subject,
            selects: vec![format!("SELECT {} {}", subject.rows.selected, from(&conditions))],
            new_keys: self.distinct && !copy.overlaps,
            copy: Copy {
                partitions: copy.partitions + i32::from(last.is_none()),
                after: last,
                ..copy.clone()
            },
            parameters,
        }))
    }
}

/// The table is still the one that the catalog described.
const GUARD: &str =
    "FROM sys.objects WHERE object_id = OBJECT_ID(@P1) AND object_id = @P2 AND modify_date = @P3";

pub enum Piece {
    Rows(Copied),
    /// With the first column in which an oversized value became NULL.
    End(Result<Option<String>>),
}

impl Chunk<'_> {
    pub fn is_last(&self) -> bool {
        self.copy.partitions >= self.subject.table.partitions()
    }

    pub fn selects(&self) -> impl Iterator<Item = Select<'_>> {
        let (parameters, shape, new_keys) = (&self.parameters[..], self.subject.rows, self.new_keys);
        self.selects.iter().map(move |text| Select { text, parameters, shape, new_keys })
    }
}

pub struct Select<'a> {
    pub text: &'a str,
    pub parameters: &'a [Cell],
    pub shape: &'a Shape,
    pub new_keys: bool,
}

impl Select<'_> {
    /// Gives the first column in which an oversized value became NULL.
    pub fn read(&self, connection: &mut Connection, batch_rows: usize, take: Take) -> Result<Option<String>> {
        let mut rows = Rows::new(self.shape, 0);
        let at = Moment { commit: Lsn::default(), number: 0, time: chrono::Utc::now().timestamp_micros() };
        let mut flush = |rows: &mut Rows| take(Changes { new_keys: self.new_keys, ..rows.take()? });
        connection.guarded(GUARD, self.text, self.parameters, |cells| {
            rows.push(cells, Op::Snapshot, at)?;
            if rows.is_full(batch_rows) { flush(&mut rows) } else { Ok(()) }
        })?;
        if rows.len() > 0 {
            flush(&mut rows)?;
        }
        Ok(rows.nulled)
    }
}

/// Rows that have yet to get their positions.
pub enum Copied {
    Here(Box<Changes>),
    Afar(Vec<Staged>),
}

impl Copied {
    /// `count` is of the rows of the copy so far.
    pub fn place(self, lsn: Lsn, count: &mut u64) -> Event {
        let first = FIRST_NUMBER + *count + 1;
        let after = |before| Numbering::Sequenced(lsn.to_bytes(), first + before);
        match self {
            Self::Here(mut changes) => {
                after(0).apply(&mut changes);
                *count += changes.len() as u64;
                Event::Job(job(*changes))
            }
            Self::Afar(mut batches) => {
                *count += split::number(&mut batches, after);
                Event::Staged(batches)
            }
        }
    }
}

pub fn connect(address: &Address, snapshot_isolation: bool) -> Result<Connection> {
    let mut connection = Connection::open(address, None)?;
    if snapshot_isolation {
        connection.set("TRANSACTION ISOLATION LEVEL SNAPSHOT")?;
    }
    Ok(connection)
}

/// The connections that copy.
pub struct Pool {
    pub address: Address,
    /// Each query then reads one moment of its table, and takes no locks.
    pub snapshot_isolation: bool,
    pub connections: Vec<Option<Connection>>,
    executors: Option<Arc<dyn Executors>>,
}

impl Pool {
    pub fn new(
        config: &Config,
        address: Address,
        snapshot_isolation: bool,
        executors: Option<Arc<dyn Executors>>,
    ) -> Self {
        let connections = (0..config.choice.parallelism(executors.as_ref())).map(|_| None).collect();
        Self { address, snapshot_isolation, connections, executors }
    }

    /// Reads the chunks in parallel, and gives their pieces to `take` in order.
    pub fn read(
        &mut self,
        chunks: &[Chunk],
        batch_rows: usize,
        mut take: impl FnMut(&Chunk, Piece) -> Result<()>,
    ) -> Result<()> {
        if let Some(executors) = &self.executors {
            return self.read_afar(&**executors, chunks, batch_rows, take);
        }
        let (queue, tasks) = unbounded();
        let outputs: Vec<_> = chunks
            .iter()
            .map(|chunk| {
                let (pieces, output) = bounded(BATCHES_A_CHUNK + 1);
                chunk.selects().for_each(|select| _ = queue.send((select, pieces.clone())));
                (chunk, output)
            })
            .collect();
        let selects = queue.len();
        drop(queue);
        let Self { address, snapshot_isolation, connections, .. } = self;
        let connect = || connect(address, *snapshot_isolation);
        std::thread::scope(|scope| {
            for slot in connections.iter_mut().take(selects) {
                let (tasks, connect) = (tasks.clone(), &connect);
                scope.spawn(move || {
                    for (select, pieces) in tasks {
                        let mut send = |changes| {
                            let piece = Piece::Rows(Copied::Here(Box::new(changes)));
                            pieces.send(piece).map_err(|_| Error::retry("sqlserver", "the copy was given up"))
                        };
                        let connection = slot.take().filter(|it| !it.is_broken()).map_or_else(connect, Ok);
                        let outcome =
                            connection.and_then(|it| select.read(slot.insert(it), batch_rows, &mut send));
                        if pieces.send(Piece::End(outcome)).is_err() {
                            return;
                        }
                    }
                });
            }
            drop(tasks);
            outputs.into_iter().try_for_each(|(chunk, output)| {
                let mut end = Ok(None);
                for piece in output {
                    match piece {
                        Piece::End(own) => end = end.and_then(|nulled: Option<String>| Ok(nulled.or(own?))),
                        rows => take(chunk, rows)?,
                    }
                }
                take(chunk, Piece::End(end))
            })
        })
    }
}
