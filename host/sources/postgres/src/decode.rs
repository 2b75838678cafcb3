//! Rows of `COPY` and of pgoutput as batches of changes.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};
use weir_core::builder::RowsBuilder;
use weir_core::source::{Job, KeyOf};
use weir_core::{Changes, Error, Flaw, Op, Positions, Result, Unchanged, Unusable, names};

use crate::catalog::{Column, Table};
use crate::wire::{Fields, garbled};

/// The target of a field that the flow does not want.
pub const EXCLUDED: usize = usize::MAX;

/// A table's columns at some time, announced to the flow.
#[derive(Serialize, Deserialize)]
pub struct Shape {
    pub name: Arc<str>,
    /// As it stands after `FROM`.
    pub sql_name: String,
    #[serde(with = "weir_core::packet::schema")]
    pub schema: SchemaRef,
    pub columns: Vec<Column>,
    /// The record key, or in an append-only flow the table's own.
    pub key: Vec<usize>,
    /// An update of one of these is a delete and an insert.
    pub identity: Vec<usize>,
    /// Whether the destination mirrors the table's present rows.
    pub mirrored: bool,
}

impl Shape {
    pub fn announce(table: &Table, columns: &[Column], stay: u64, announce: &KeyOf) -> Result<Arc<Self>> {
        let announced = table.announcement(columns, stay);
        let record_key = announce(&announced)?;
        if table.key_is_deferrable && !record_key.is_empty() {
            let message = format!(
                "the primary key of {} is deferrable, so two rows may have one key for a moment",
                announced.name
            );
            let fix = "make it NOT DEFERRABLE, or keep every change as a row with WRITE_MODE = 'IMMUTABLE'";
            return Err(Error::new("key", message).fix(fix).of_table(announced.name));
        }
        let key = if record_key.is_empty() { &table.key } else { &record_key };
        let key: Vec<usize> =
            key.iter().filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
        let is_mapped = |at: &usize| table.mapped_key.iter().any(|it| names::same(it, &columns[*at].name));
        let identity = (0..columns.len()).filter(is_mapped).chain(key.clone()).collect();
        let (name, schema, columns) = (announced.name, announced.schema, columns.to_vec());
        Ok(Arc::new(Self {
            name,
            sql_name: format!("{}{}", if table.is_partitioned() { "" } else { "ONLY " }, table.sql_name()),
            schema,
            columns,
            key,
            identity,
            mirrored: !record_key.is_empty(),
        }))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Datum<'a> {
    Null,
    Unchanged,
    Text(&'a [u8]),
}

fn read_tuple<'a>(fields: &mut Fields<'a>, width: usize, tuple: &mut Vec<Datum<'a>>) -> Result<()> {
    for _ in 0..fields.i16()? {
        tuple.push(match fields.u8()? {
            b'n' => Datum::Null,
            b'u' => Datum::Unchanged,
            b't' => Datum::Text(fields.counted()?.ok_or_else(garbled)?),
            _ => return Err(garbled()),
        });
    }
    if tuple.len() == width { Ok(()) } else { Err(garbled()) }
}

pub struct Rows<'a> {
    shape: &'a Shape,
    rows: RowsBuilder,
    ops: Vec<Op>,
    positions: Vec<(u64, u64)>,
    times: Vec<i64>,
    flaws: Vec<Flaw>,
    unchanged: Vec<Unchanged>,
    old: Vec<Datum<'a>>,
    new: Vec<Datum<'a>>,
}

/// Where and when an insert, update or delete happened.
#[derive(Clone, Copy)]
pub struct Moment {
    pub commit: u64,
    /// Even, which leaves room for the two halves of a key change.
    pub number: u64,
    pub time: i64,
    pub destination_is_current: bool,
}

impl<'a> Rows<'a> {
    pub fn new(shape: &'a Shape, rows: usize) -> Self {
        let (ops, positions, times) =
            (Vec::with_capacity(rows), Vec::with_capacity(rows), Vec::with_capacity(rows));
        let rows = RowsBuilder::new(&shape.schema, rows);
        Self {
            shape,
            rows,
            ops,
            positions,
            times,
            flaws: Vec::new(),
            unchanged: Vec::new(),
            old: Vec::new(),
            new: Vec::new(),
        }
    }

    fn unfit(&mut self, column: usize, text: String) {
        let (row, reason) = (self.rows.rows(), self.rows.complaint(column, text.as_bytes()));
        self.flaws.push(Flaw { row, reason, unusable: Unusable::Value { column, text } });
    }

    #[inline]
    pub fn end_row(&mut self, op: Op, position: (u64, u64), time: i64) {
        self.rows.end_row();
        self.ops.push(op);
        self.positions.push(position);
        self.times.push(time);
    }

    #[inline]
    pub fn push_copied(&mut self, fields: &mut Fields) -> Result<()> {
        fields.i16()?;
        for (index, column) in self.shape.columns.iter().enumerate() {
            if let Some(bytes) = fields.counted()?
                && column.kind.push_binary(&mut self.rows.columns[index], bytes).is_err()
            {
                self.unfit(index, column.kind.describe_binary(bytes));
            }
        }
        Ok(())
    }

    /// `message` follows the tag and relation of an insert, update or delete. `targets` has the
    /// column of each field.
    pub fn push_change(
        &mut self,
        tag: u8,
        mut message: Fields<'a>,
        targets: &[usize],
        at: Moment,
    ) -> Result<()> {
        let (mut old, mut new) = (std::mem::take(&mut self.old), std::mem::take(&mut self.new));
        old.clear();
        new.clear();
        let is_whole = message.0.first() == Some(&b'O');
        while !message.0.is_empty() {
            let tuple = if message.u8()? == b'N' { &mut new } else { &mut old };
            read_tuple(&mut message, targets.len(), tuple)?;
        }
        for (new, old) in new.iter_mut().zip(&old) {
            if let (Datum::Unchanged, Datum::Text(_)) = (*new, old) {
                *new = *old;
            }
        }
        let differs = |((old, new), column): ((&Datum, &Datum), &usize)| {
            self.shape.identity.contains(column) && *old != Datum::Null && old != new
        };
        let rekeyed = old.iter().zip(&new).zip(targets).any(differs);
        let key_row = self.rows.rows();
        if tag == b'D' || rekeyed {
            self.push_tuple(&old, targets, None);
            self.push_images(&[], targets, is_whole);
            self.end_row(Op::Delete, (at.commit, at.number), at.time);
        }
        if tag != b'D' {
            self.push_tuple(&new, targets, Some((key_row, at.destination_is_current)));
            if tag == b'U' {
                self.push_images(if old.is_empty() { &new } else { &old }, targets, is_whole);
            }
            self.end_row(
                if tag == b'I' || rekeyed { Op::Insert } else { Op::Update },
                (at.commit, at.number + u64::from(rekeyed)),
                at.time,
            );
        }
        (self.old, self.new) = (old, new);
        Ok(())
    }

    fn push_tuple(&mut self, tuple: &[Datum], targets: &[usize], gaps: Option<(usize, bool)>) {
        for (datum, &column) in tuple.iter().zip(targets).filter(|(_, column)| **column != EXCLUDED) {
            match (*datum, gaps) {
                (Datum::Text(text), _)
                    if self.shape.columns[column]
                        .kind
                        .push_text(&mut self.rows.columns[column], text)
                        .is_err() =>
                {
                    self.unfit(column, String::from_utf8_lossy(text).into_owned());
                }
                (Datum::Unchanged, Some((key_row, destination_is_current))) => {
                    self.unchanged.push(Unchanged {
                        row: self.rows.rows(),
                        column,
                        key_row,
                        destination_is_current,
                        may_be_null: false,
                    });
                }
                _ => {}
            }
        }
    }

    /// The values from before an update, if the shape has room for them: all if they are `known`, else the key.
    fn push_images(&mut self, tuple: &[Datum], targets: &[usize], mut known: bool) {
        let Shape { columns, key, .. } = self.shape;
        let Some((flag, images)) = self.rows.columns[columns.len()..].split_last_mut() else { return };
        let is_whole = known;
        for (datum, &column) in
            tuple.iter().zip(targets).filter(|(_, it)| **it != EXCLUDED && (is_whole || key.contains(it)))
        {
            if let Datum::Text(text) = datum {
                known &= columns[column].kind.push_text(&mut images[column], text).is_ok();
            }
        }
        let _ = flag.push_integer(known.into());
    }

    pub fn finish(self) -> Result<Changes> {
        let changes = Changes::new(
            self.shape.name.clone(),
            self.rows.finish()?,
            self.ops,
            Positions::Log(self.positions),
            self.times,
        );
        Ok(Changes { flaws: self.flaws, unchanged: self.unchanged, ..changes })
    }
}

/// A change that concerns the whole table.
pub fn marker(shape: Arc<Shape>, op: Op, position: (u64, u64), time: i64) -> Job {
    let decode = move || {
        let mut rows = Rows::new(&shape, 1);
        rows.end_row(op, position, time);
        Ok(vec![rows.finish()?])
    };
    Job { rows: 1, bytes: 0, decode: Box::new(decode) }
}
