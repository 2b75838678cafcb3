//! Rows as tiberius gives them, as batches of changes.

use arrow::array::RecordBatch;
use chrono::DateTime;
use tiberius::ColumnData;
use tiberius::time::{DateTime2, Time};
use weir_core::builder::{ColumnBuilder, Pushed, RowsBuilder, Unfit};
use weir_core::source::Job;
use weir_core::{Changes, Error, Flaw, Op, Positions, Result, Unchanged, Unusable};

use crate::config::{MAX_VALUE, OVERSIZED, Oversized};
use crate::connection::{CHANGED, Cell, Ticks, integer};
use crate::lsn::Lsn;
use crate::shape::{Part, Shape};
use crate::types::Kind;

const BATCH_BYTES: usize = 4 << 20;
const DAY_MICROS: i64 = 86_400_000_000;
/// From the year 1.
const DAYS_TO_1970: i64 = 719_162;

/// Where and when a change happened.
#[derive(Clone, Copy)]
pub struct Moment {
    pub commit: Lsn,
    pub number: u64,
    pub time: i64,
}

pub struct Rows<'a> {
    shape: &'a Shape,
    rows: RowsBuilder,
    ops: Vec<Op>,
    positions: Vec<([u8; 10], u64)>,
    times: Vec<i64>,
    flaws: Vec<Flaw>,
    pub unchanged: Vec<Unchanged>,
    bytes: usize,
    text: Vec<u8>,
    /// The first column in which an oversized value became NULL.
    pub nulled: Option<String>,
}

pub fn is_null(cell: &Cell) -> bool {
    use ColumnData as C;
    matches!(
        cell,
        C::U8(None)
            | C::I16(None)
            | C::I32(None)
            | C::I64(None)
            | C::F32(None)
            | C::F64(None)
            | C::Bit(None)
            | C::String(None)
            | C::Guid(None)
            | C::Binary(None)
            | C::Numeric(None)
            | C::Xml(None)
            | C::DateTime(None)
            | C::SmallDateTime(None)
            | C::Time(None)
            | C::Date(None)
            | C::DateTime2(None)
            | C::DateTimeOffset(None)
    )
}

fn hundred_nanos(time: Time) -> i64 {
    time.increments() as i64 * 10i64.pow(7 - u32::from(time.scale().min(7)))
}

/// Microseconds since 1970, rounded down, and the seventh digit.
fn split(time: DateTime2) -> (i64, i64) {
    let of_day = hundred_nanos(time.time());
    ((i64::from(time.date().days()) - DAYS_TO_1970) * DAY_MICROS + of_day / 10, of_day % 10)
}

/// The microseconds, the seventh digit and the offset of any value with a date and a time.
fn timestamp(cell: &Cell) -> Option<((i64, i64), i16)> {
    Some(match *cell {
        ColumnData::DateTime2(time) => (split(time?), 0),
        ColumnData::DateTimeOffset(time) => (split(time?.datetime2()), time?.offset()),
        ColumnData::DateTime(time) => ((Ticks::of(time?).micros(), 0), 0),
        ColumnData::SmallDateTime(time) => (
            (
                (i64::from(time?.days()) - 25_567) * DAY_MICROS
                    + i64::from(time?.seconds_fragments()) * 60_000_000,
                0,
            ),
            0,
        ),
        _ => return None,
    })
}

/// `YYYY-MM-DDThh:mm:ss.fffffff`, which the server reads alike in every language.
pub fn iso(micros: i64, seventh: i64) -> String {
    format!(
        "{}{seventh}",
        DateTime::from_timestamp_micros(micros).unwrap_or_default().format("%Y-%m-%dT%H:%M:%S%.6f")
    )
}

pub fn decimal_text(value: i128, scale: u8) -> String {
    let digits = format!("{:0>width$}", value.unsigned_abs(), width = usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    format!("{}{whole}{}{fraction}", if value < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

/// A `sql_variant`'s value with every digit, unless it is text or money, which the server renders.
fn variant_text(cell: &Cell) -> Option<String> {
    let cut = |text: String, start: usize, scale: u8| {
        text[start..if scale == 0 { 19 } else { 20 + usize::from(scale.min(7)) }].replace('T', " ")
    };
    let moment = |scale: u8| {
        let ((micros, seventh), offset) = timestamp(cell)?;
        Some(cut(iso(micros + i64::from(offset) * 60_000_000, seventh), 0, scale))
    };
    match cell {
        ColumnData::F32(value) => value.map(|value| format!("{value:?}")),
        ColumnData::F64(value) => value.map(|value| format!("{value:?}")),
        ColumnData::Numeric(value) => value.map(|value| decimal_text(value.value(), value.scale())),
        ColumnData::Guid(value) => value.map(|value| value.to_string()),
        ColumnData::Binary(value) => value.as_ref().map(|bytes| format!("0x{}", hex::encode_upper(bytes))),
        ColumnData::Date(value) => {
            value.map(|date| iso((i64::from(date.days()) - DAYS_TO_1970) * DAY_MICROS, 0)[..10].into())
        }
        ColumnData::Time(value) => {
            value.map(|time| cut(iso(hundred_nanos(time) / 10, hundred_nanos(time) % 10), 11, time.scale()))
        }
        ColumnData::SmallDateTime(_) => moment(0),
        ColumnData::DateTime(_) => moment(3),
        ColumnData::DateTime2(value) => moment((*value)?.time().scale()),
        ColumnData::DateTimeOffset(value) => {
            let (scale, offset) = ((*value)?.datetime2().time().scale(), (*value)?.offset());
            Some(format!(
                "{} {}{:02}:{:02}",
                moment(scale)?,
                if offset < 0 { '-' } else { '+' },
                offset.abs() / 60,
                offset.abs() % 60
            ))
        }
        _ => integer(cell).map(|value| value.to_string()),
    }
}

/// Leaves the UTF-8 of little-endian UTF-16 in `text`. Returns false if a lone surrogate had to be replaced.
fn from_utf16(bytes: &[u8], text: &mut Vec<u8>) -> bool {
    let units = bytes.as_chunks::<2>().0;
    text.clear();
    if units.iter().fold(0, |bits, unit| bits | u16::from_le_bytes(*unit)) < 0x80 {
        text.extend(units.iter().map(|unit| unit[0]));
        return true;
    }
    let mut sound = true;
    for decoded in char::decode_utf16(units.iter().map(|unit| u16::from_le_bytes(*unit))) {
        sound &= decoded.is_ok();
        text.extend(decoded.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).as_bytes());
    }
    sound
}

fn push_vector(builder: &mut ColumnBuilder, text: &[u8]) -> Pushed {
    let items = text.trim_ascii().strip_prefix(b"[").and_then(|text| text.strip_suffix(b"]")).ok_or(Unfit)?;
    builder.push_list(|list| {
        items.split(|&byte| byte == b',').try_for_each(|item| list.push_text(item.trim_ascii()))
    })
}

impl<'a> Rows<'a> {
    pub fn new(shape: &'a Shape, rows: usize) -> Self {
        Self {
            shape,
            rows: RowsBuilder::new(&shape.schema, rows),
            ops: Vec::with_capacity(rows),
            positions: Vec::with_capacity(rows),
            times: Vec::with_capacity(rows),
            flaws: Vec::new(),
            unchanged: Vec::new(),
            bytes: 0,
            text: Vec::new(),
            nulled: None,
        }
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn is_full(&self, batch_rows: usize) -> bool {
        self.len() >= batch_rows || self.bytes >= BATCH_BYTES
    }

    fn flaw(&mut self, part: &Part, reason: &str, text: String) {
        let (row, reason) = (self.len(), format!("column `{}`: {reason}", part.column.name));
        self.flaws.push(Flaw { row, reason, unusable: Unusable::Value { column: part.target, text } });
    }

    /// Leaves the text in `self.text`, or else marks the row.
    fn unicode(&mut self, part: &Part, bytes: &[u8]) -> bool {
        let sound = from_utf16(bytes, &mut self.text);
        if !sound {
            let reason = "its text has a lone surrogate, which UTF-8 cannot hold; it is shown as U+FFFD";
            self.flaw(part, reason, String::from_utf8_lossy(&self.text).into_owned());
        }
        sound
    }

    fn push_value(&mut self, part: &Part, cells: &[Cell]) -> Pushed {
        let builder = &mut self.rows.columns[part.target];
        match (part.kind, &cells[0]) {
            (Kind::Latin, ColumnData::Binary(Some(bytes))) => {
                self.bytes += bytes.len();
                builder.push_bytes(encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.as_bytes())
            }
            (Kind::Unicode | Kind::Vector, ColumnData::Binary(Some(bytes))) => {
                self.bytes += bytes.len();
                match (self.unicode(part, bytes), &mut self.rows.columns[part.target]) {
                    (false, _) => Ok(()),
                    (true, builder) if part.kind == Kind::Vector => push_vector(builder, &self.text),
                    (true, builder) => builder.push_bytes(&self.text),
                }
            }
            (Kind::Binary, ColumnData::Binary(Some(bytes))) => {
                self.bytes += bytes.len();
                builder.push_bytes(bytes)
            }
            (Kind::Decimal, ColumnData::Numeric(Some(value))) => {
                builder.push_decimal(value.value(), value.scale().into())
            }
            (Kind::Float, ColumnData::F32(Some(value))) => builder.push_float((*value).into()),
            (Kind::Float, ColumnData::F64(Some(value))) => builder.push_float(*value),
            (Kind::Date, ColumnData::Date(Some(date))) => {
                builder.push_integer(i64::from(date.days()) - DAYS_TO_1970)
            }
            (Kind::Time, ColumnData::Time(Some(time))) => builder.push_integer(hundred_nanos(*time) * 100),
            (Kind::Guid, ColumnData::Guid(Some(id))) => {
                builder.push_bytes(id.hyphenated().encode_lower(&mut [0; 36]).as_bytes())
            }
            (Kind::Variant, ColumnData::String(Some(base))) => {
                let value = match &cells[1] {
                    ColumnData::Binary(Some(bytes)) if !self.unicode(part, bytes) => return Ok(()),
                    ColumnData::Binary(Some(_)) => self.text.clone(),
                    _ => variant_text(&cells[2]).ok_or(Unfit)?.into_bytes(),
                };
                self.bytes += value.len();
                let fill = |members: &mut [ColumnBuilder]| {
                    members[0].push_bytes(base.as_bytes()).and(members[1].push_bytes(&value))
                };
                self.rows.columns[part.target].push_struct(fill)
            }
            (_, cell) if is_null(cell) => Ok(()),
            (Kind::Integer, cell) => builder.push_integer(integer(cell).ok_or(Unfit)?),
            (Kind::Timestamp | Kind::Instant, cell) => {
                let ((micros, seventh), offset) = timestamp(cell).ok_or(Unfit)?;
                builder.push_integer(micros)?;
                let companions =
                    part.seventh.then_some(seventh).into_iter().chain(part.offset.then_some(offset.into()));
                self.rows.columns[part.target + 1..]
                    .iter_mut()
                    .zip(companions)
                    .try_for_each(|(builder, value)| builder.push_integer(value))
            }
            _ => Err(Unfit),
        }
    }

    /// `cells` are what the shape selects.
    pub fn push(&mut self, cells: &[Cell], op: Op, at: Moment) -> Result<()> {
        let Shape { name, parts, max_value_bytes: limit, oversized, .. } = self.shape;
        for part in parts {
            let (Some(cell), column) = (part.cell, &part.column.name) else { continue };
            let length = part
                .limited
                .then(|| integer(&cells[cell + 1]))
                .flatten()
                .filter(|&length| length as u64 > *limit);
            let reason = |length| format!("its value has {length} bytes, and '{MAX_VALUE}' is {limit}");
            match (length, oversized) {
                // A value always fits the type that its column had when it was sent.
                (None, _) => self.push_value(part, &cells[cell..]).map_err(|_| {
                    Error::new(CHANGED, format!("the type of `{column}` in {name} changed while it was read"))
                })?,
                (Some(_), Oversized::Fail) if op == Op::Delete => {}
                (Some(_), Oversized::Null) => _ = self.nulled.get_or_insert_with(|| column.clone()),
                (Some(length), Oversized::Quarantine) => self.flaw(
                    part,
                    &format!("{}; to get it, raise that and restart the table", reason(length)),
                    format!("({length} bytes)"),
                ),
                (Some(length), Oversized::Fail) => {
                    let error = Error::new(
                        "oversized",
                        format!("column `{column}` of a row of {name}, at {}: {}", at.commit, reason(length)),
                    );
                    return Err(error.fix(format!(
                        "raise '{MAX_VALUE}', or set '{OVERSIZED}' to 'quarantine' or 'null'"
                    )));
                }
            }
        }
        self.end_row(op, at);
        Ok(())
    }

    pub fn end_row(&mut self, op: Op, at: Moment) {
        self.rows.end_row();
        self.bytes += 12 * self.shape.parts.len();
        self.ops.push(op);
        self.positions.push((at.commit.to_bytes(), at.number));
        self.times.push(at.time);
    }

    /// The rows so far. It goes on empty.
    pub fn take(&mut self) -> Result<Changes> {
        let next = Self { nulled: self.nulled.take(), ..Self::new(self.shape, self.len()) };
        let Self { shape, rows, ops, positions, times, flaws, unchanged, .. } = std::mem::replace(self, next);
        let rows: RecordBatch = rows.finish()?;
        Ok(Changes {
            flaws,
            unchanged,
            ..Changes::new(shape.name.clone(), rows, ops, Positions::Sequenced(positions), times)
        })
    }
}

pub fn job(changes: Changes) -> Job {
    Job { rows: changes.len(), decode: Box::new(move || Ok(vec![changes])) }
}
