//! JSON objects as rows.

pub mod debezium;
mod encodings;
pub(crate) mod scan;

use std::collections::HashMap;

use arrow::datatypes::DataType;
use weir_core::builder::{ColumnBuilder, Unfit};
use weir_core::{Changes, Op, Result, names, text};

use self::scan::{Habit, Malformed, Member, Scanner, Text, Value, are_same};
use crate::infer::{Kind, Survey, TEXT};
use crate::{Batch, Columns, Origin, Record, push_text};

pub const NOT_UTF8: &str = "it is not UTF-8";
const NO_COLUMN: Malformed = "none of its fields is a column of the source";

/// What a value's text may be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Declared,
    /// For a column whose type was inferred.
    Inferred,
    /// As Weir wrote it, with bytes in hex.
    Own,
}

impl Reading {
    fn of(columns: &Columns) -> Self {
        if columns.inferred { Self::Inferred } else { Self::Declared }
    }
}

/// Finds the column of a member's name. Objects mostly repeat their order, which is tried first.
struct Names<'a> {
    columns: &'a Columns,
    expected: Vec<(&'a [u8], Option<usize>)>,
    known: HashMap<&'a [u8], Option<usize>>,
}

impl<'a> Names<'a> {
    fn new(columns: &'a Columns) -> Self {
        Self { columns, expected: Vec::new(), known: HashMap::new() }
    }

    #[inline(always)]
    fn find(&mut self, position: usize, name: Text<'a>) -> Option<usize> {
        match self.expected.get(position) {
            Some((expected, column)) if std::ptr::eq(*expected, name.raw) || are_same(expected, name.raw) => {
                *column
            }
            _ => self.learn(position, name),
        }
    }

    #[cold]
    fn learn(&mut self, position: usize, name: Text<'a>) -> Option<usize> {
        let search =
            || self.columns.find(&String::from_utf8_lossy(name.decoded(&mut Vec::new()).unwrap_or(name.raw)));
        let column = *self.known.entry(name.raw).or_insert_with(search);
        self.expected.truncate(position);
        self.expected.push((name.raw, column));
        column
    }

    /// The column that the member at `position` of the row being built is for.
    #[inline(always)]
    fn target(&mut self, position: usize, name: Text<'a>, batch: &Batch) -> Result<Option<usize>, Malformed> {
        match self.find(position, name) {
            Some(column) if batch.rows.columns[column].rows() > batch.rows.rows() => {
                Err("it has two fields of one name")
            }
            column => Ok(column),
        }
    }
}

/// A text column takes any value: an array or object as its JSON.
#[inline(always)]
fn push(
    column: &mut ColumnBuilder,
    value: Value,
    reading: Reading,
    scratch: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match (value, column.data_type()) {
        (Value::Null, _) => {
            column.push_null();
            Ok(())
        }
        (Value::String(text), DataType::Utf8) => column.push_bytes(text.decoded(scratch).ok_or(Unfit)?),
        (Value::String(text), DataType::Binary) if reading == Reading::Own => {
            column.push_text(&[b"\\x", text.raw].concat())
        }
        (Value::String(text), _) => {
            push_text(column, text.decoded(scratch).ok_or(Unfit)?, reading == Reading::Inferred)
        }
        (_, DataType::Utf8) => column.push_bytes(value.raw()),
        (Value::Number(text) | Value::Boolean(text), _) => {
            push_text(column, text, reading == Reading::Inferred)
        }
        (nested, _) => push_nested(column, nested, reading, scratch),
    }
}

/// Does as [`push`] for the usual values, straight from the input. False if it has left the value alone.
#[inline(always)]
fn push_plain(column: &mut ColumnBuilder, scanner: &mut Scanner, reading: Reading) -> bool {
    match column.data_type() {
        DataType::Utf8 => scanner.offer_plain_text(|text| column.push_bytes(text).is_ok()),
        DataType::Timestamp(..) => scanner.offer_plain_text(|text| {
            text::timestamp(text).is_some_and(|(micros, _)| column.push_integer(micros).is_ok())
        }),
        _ if reading == Reading::Inferred => false,
        DataType::Int64 | DataType::Int32 => {
            scanner.offer_plain_number(|value, scale| scale == 0 && column.push_integer(value).is_ok())
        }
        DataType::Decimal128(..) => {
            scanner.offer_plain_number(|value, scale| column.push_decimal(value.into(), scale).is_ok())
        }
        _ => false,
    }
}

fn push_nested(
    column: &mut ColumnBuilder,
    value: Value,
    reading: Reading,
    scratch: &mut Vec<u8>,
) -> Result<(), Unfit> {
    match (value, column.data_type().clone()) {
        (Value::Object(object), DataType::Map(..)) => column.push_list(|entries| {
            let entry = |key, value| {
                let pair = |pair: &mut [ColumnBuilder]| {
                    push(&mut pair[0], Value::String(key), reading, scratch)?;
                    push(&mut pair[1], value, reading, scratch)
                };
                entries.push_struct(pair).map_err(|_| "")
            };
            scan::members(object, entry).map_err(|_| Unfit)
        }),
        (Value::Array(array), DataType::List(_)) => column.push_list(|items| {
            scan::items(array, |item| push(items, item, reading, scratch).map_err(|_| "")).map_err(|_| Unfit)
        }),
        (Value::Object(object), DataType::Struct(fields)) => {
            let row = column.rows();
            column.push_struct(|members| {
                let member = |name: Text, value| {
                    let name = String::from_utf8_lossy(name.decoded(scratch).ok_or("")?).into_owned();
                    match fields.iter().position(|field| names::same(field.name(), &name)) {
                        Some(index) if members[index].rows() > row => Err(""),
                        Some(index) => push(&mut members[index], value, reading, scratch).map_err(|_| ""),
                        None => Ok(()),
                    }
                };
                scan::members(object, member).map_err(|_| Unfit)
            })
        }
        _ => Err(Unfit),
    }
}

/// Pushes one JSON value, which must be UTF-8.
pub fn push_document(column: &mut ColumnBuilder, json: &[u8]) -> Result<(), Unfit> {
    push(column, scan::parse(json).map_err(|_| Unfit)?, Reading::Declared, &mut Vec::new())
}

/// Reads back a value of a row that [`weir_core::json`] wrote.
pub fn push_own(column: &mut ColumnBuilder, json: &str) -> Result<(), Unfit> {
    push(column, scan::parse(json.as_bytes()).map_err(|_| Unfit)?, Reading::Own, &mut Vec::new())
}

pub fn decode<'a>(origin: &'a Origin, records: impl Iterator<Item = Record<'a>>) -> Result<Changes> {
    let (mut batch, mut names, mut scratch) =
        (Batch::new(origin, records.size_hint().1.unwrap_or(0)), Names::new(&origin.columns), Vec::new());
    let (reading, mut habit) = (Reading::of(&origin.columns), Habit::default());
    for (record, line, is_utf8) in records {
        let (mut position, mut matched) = (0, Err(NO_COLUMN));
        let scanned = scan::usual_members(
            if is_utf8 { record } else { b"" },
            &mut habit,
            #[inline(always)]
            |name, scanner| {
                position += 1;
                let Some(column) = names.target(position - 1, name, &batch)? else {
                    return scanner.value().map(drop);
                };
                matched = Ok(());
                if push_plain(&mut batch.rows.columns[column], scanner, reading) {
                    return Ok(());
                }
                let value = scanner.value()?;
                if push(&mut batch.rows.columns[column], value, reading, &mut scratch).is_err() {
                    batch.unfit_json(column, value, record, "");
                }
                Ok(())
            },
        );
        match if is_utf8 { scanned.and(matched) } else { Err(NOT_UTF8) } {
            Ok(()) => batch.end_row(Op::Insert, line, origin.modified),
            Err(reason) => batch.malformed(batch.rows.rows(), record, line, reason),
        }
    }
    batch.finish()
}

fn kind_of(value: Value) -> Kind {
    match value {
        Value::Null => Kind::Unknown,
        Value::Boolean(_) => Kind::Exactly(DataType::Boolean),
        Value::Number(number) => Kind::of_number(number),
        Value::String(text) => Kind::of_string(text.raw),
        Value::Object(_) => TEXT,
        Value::Array(array) => {
            let (mut items, mut flat) = (Kind::Unknown, true);
            let _ = scan::items(array, |item| {
                flat &= !matches!(item, Value::Array(_) | Value::Object(_));
                items.merge(kind_of(item));
                Ok(())
            });
            if flat { Kind::List(Box::new(items)) } else { TEXT }
        }
    }
}

fn survey_members(members: &[Member], survey: &mut Survey) {
    for &(name, value) in members {
        let column = survey.column(name.decoded(&mut Vec::new()).unwrap_or(name.raw));
        survey.see(column, if debezium::is_unavailable(value) { Kind::Unknown } else { kind_of(value) });
    }
}

/// A malformed object gives no evidence.
fn survey_object(object: &[u8], survey: &mut Survey) -> Result<(), Malformed> {
    let mut members = Vec::with_capacity(16);
    let scanned = scan::members(object, |name, value| {
        members.push((name, value));
        Ok(())
    });
    scanned.map(|()| survey_members(&members, survey))
}

pub fn survey<'a>(records: impl Iterator<Item = Record<'a>>, survey: &mut Survey) {
    for (record, line, is_utf8) in records {
        let outcome = if is_utf8 { survey_object(record, survey) } else { Err(NOT_UTF8) };
        survey.unusable.get_or_insert((line, outcome.err().unwrap_or("it has no fields")));
    }
}
