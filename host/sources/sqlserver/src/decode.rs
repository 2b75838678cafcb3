//! Rows as the server sends them, as batches of changes.

use arrow::array::RecordBatch;
use chrono::DateTime;
use weir_core::builder::{ColumnBuilder, Pushed, RowsBuilder, Unfit};
use weir_core::source::Job;
use weir_core::{Changes, Error, Flaw, Op, Positions, Result, Unchanged, Unusable};

use crate::config::{MAX_VALUE, OVERSIZED, Oversized};
use crate::connection::{CHANGED, Row, Timestamp, Value};
use crate::lsn::Lsn;
use crate::shape::{Part, Shape};
use crate::types::Kind;

const BATCH_BYTES: usize = 4 << 20;
const DAY_MICROS: i64 = 86_400_000_000;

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

fn guid_text(guid: [u8; 16]) -> [u8; 36] {
    let mut text = [0; 36];
    uuid::Uuid::from_bytes(guid).hyphenated().encode_lower(&mut text);
    text
}

/// A `sql_variant`'s value with every digit, unless it is text or money, which the server renders.
fn variant_text(value: Value) -> Option<String> {
    let cut = |text: String, start: usize, scale: u8| {
        let end = if scale == 0 { 19 } else { 20 + usize::from(scale) };
        text.get(start..end).map(|text| text.replace('T', " "))
    };
    Some(match value {
        Value::Integer(value) => value.to_string(),
        Value::Real(bits) => format!("{:?}", f32::from_bits(bits)),
        Value::Float(bits) => format!("{:?}", f64::from_bits(bits)),
        Value::Decimal(value, scale) => decimal_text(value, scale),
        Value::Guid(guid) => String::from_utf8_lossy(&guid_text(guid)).into_owned(),
        Value::Bytes(bytes) => format!("0x{}", hex::encode_upper(bytes)),
        Value::Date(days) => iso(days * DAY_MICROS, 0)[..10].into(),
        Value::Time(ticks, scale) => cut(iso(ticks / 10, ticks % 10), 11, scale)?,
        Value::Timestamp(Timestamp { micros, seventh, scale, offset }) => {
            let minutes = i64::from(offset.unwrap_or(0));
            let local = cut(iso(micros + minutes * 60_000_000, seventh.into()), 0, scale)?;
            let sign = if minutes < 0 { '-' } else { '+' };
            match offset {
                Some(_) => format!("{local} {sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60),
                None => local,
            }
        }
        Value::Null | Value::Invalid => return None,
    })
}

/// Leaves the UTF-8 of little-endian UTF-16 in `text`. Returns false if a lone surrogate had to be replaced.
fn from_utf16(bytes: &[u8], text: &mut Vec<u8>) -> bool {
    let units = bytes.as_chunks::<2>().0;
    // ASCII goes eight characters at a time, and the last eight may overlap those before them.
    let mut seen = 0;
    let mut narrow = |narrow: &mut [u8], wide: &[[u8; 2]]| {
        for (byte, unit) in narrow.iter_mut().zip(wide) {
            (seen, *byte) = (seen | u16::from_le_bytes(*unit), unit[0]);
        }
    };
    text.resize(units.len(), 0);
    text.as_chunks_mut::<8>()
        .0
        .iter_mut()
        .zip(units.as_chunks::<8>().0)
        .for_each(|(to, from)| narrow(to, from));
    match text.last_chunk_mut::<8>().zip(units.last_chunk::<8>()) {
        Some((to, from)) => narrow(to, from),
        None => narrow(text, units),
    }
    if seen < 0x80 {
        return true;
    }
    text.clear();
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
        Self::with(shape, RowsBuilder::new(&shape.schema, rows), rows)
    }

    fn with(shape: &'a Shape, builder: RowsBuilder, rows: usize) -> Self {
        Self {
            shape,
            rows: builder,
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

    fn push_variant(&mut self, part: &Part, base: &[u8], rendered: Value, value: Value) -> Pushed {
        let value = match rendered {
            Value::Bytes(bytes) if !self.unicode(part, bytes) => return Ok(()),
            Value::Bytes(_) => self.text.clone(),
            _ => variant_text(value).ok_or(Unfit)?.into_bytes(),
        };
        self.bytes += value.len();
        from_utf16(base, &mut self.text);
        self.rows.columns[part.target]
            .push_struct(|members| members[0].push_bytes(&self.text).and(members[1].push_bytes(&value)))
    }

    #[inline]
    fn push_value(&mut self, part: &Part, row: Row, cell: usize) -> Pushed {
        let builder = &mut self.rows.columns[part.target];
        match (part.kind, row.get(cell)) {
            (_, Value::Null) => Ok(()),
            (Kind::Integer, Value::Integer(value)) | (Kind::Date, Value::Date(value)) => {
                builder.push_integer(value)
            }
            (Kind::Latin, Value::Bytes(bytes)) => {
                self.bytes += bytes.len();
                if bytes.is_ascii() {
                    return builder.push_bytes(bytes);
                }
                builder.push_bytes(encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0.as_bytes())
            }
            (Kind::Unicode | Kind::Vector, Value::Bytes(bytes)) => {
                self.bytes += bytes.len();
                match (self.unicode(part, bytes), &mut self.rows.columns[part.target]) {
                    (false, _) => Ok(()),
                    (true, builder) if part.kind == Kind::Vector => push_vector(builder, &self.text),
                    (true, builder) => builder.push_bytes(&self.text),
                }
            }
            (Kind::Binary, Value::Bytes(bytes)) => {
                self.bytes += bytes.len();
                builder.push_bytes(bytes)
            }
            (Kind::Decimal, Value::Decimal(value, scale)) => builder.push_decimal(value, scale.into()),
            (Kind::Float, Value::Real(bits)) => builder.push_float(f32::from_bits(bits).into()),
            (Kind::Float, Value::Float(bits)) => builder.push_float(f64::from_bits(bits)),
            (Kind::Time, Value::Time(ticks, _)) if part.spelled => builder.push_bytes(
                iso(ticks / 10, ticks % 10)[11..].trim_end_matches('0').trim_end_matches('.').as_bytes(),
            ),
            (Kind::Time, Value::Time(ticks, _)) => builder.push_integer(ticks * 100),
            (Kind::Guid, Value::Guid(guid)) => builder.push_bytes(&guid_text(guid)),
            (Kind::Variant, Value::Bytes(base)) => {
                self.push_variant(part, base, row.get(cell + 1), row.get(cell + 2))
            }
            (Kind::Timestamp | Kind::Instant, Value::Timestamp(time)) => {
                builder.push_integer(time.micros)?;
                let companions = &mut self.rows.columns[part.target + 1..];
                if part.seventh {
                    companions[0].push_integer(time.seventh.into())?;
                }
                if part.offset {
                    companions[usize::from(part.seventh)].push_integer(time.offset.unwrap_or(0).into())?;
                }
                Ok(())
            }
            _ => Err(Unfit),
        }
    }

    /// `row` has what the shape selects.
    pub fn push(&mut self, row: Row, op: Op, at: Moment) -> Result<()> {
        let Shape { name, parts, max_value_bytes: limit, oversized, .. } = self.shape;
        for part in parts {
            let (Some(cell), column) = (part.cell, &part.column.name) else { continue };
            let length = match part.limited.then(|| row.get(cell + 1)) {
                Some(Value::Integer(length)) if length as u64 > *limit => Some(length),
                _ => None,
            };
            let reason = |length| format!("its value has {length} bytes, and '{MAX_VALUE}' is {limit}");
            match (length, oversized) {
                // A value always fits the type that its column had when it was sent.
                (None, _) => self.push_value(part, row, cell).map_err(|_| {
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

    /// Says of the next row that what came before it is known, and gives that for an update.
    /// `kept` tells the columns that it did not change, whose large values its before-image lacks.
    pub fn push_images(&mut self, update: Option<(Row, Row)>, kept: &dyn Fn(&Part) -> bool) {
        let mut known = true;
        for (part, (before, after)) in self.shape.images.iter().filter_map(|part| Some((part, update?))) {
            let from = if part.column.kind.is_large() && kept(part) { after } else { before };
            known &= part.cell.is_none_or(|cell| self.push_value(part, from, cell).is_ok());
        }
        if let Some(flag) = self.rows.columns.last_mut().filter(|_| !self.shape.images.is_empty()) {
            let _ = flag.push_integer(known.into());
        }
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
        let next =
            Self { nulled: self.nulled.take(), ..Self::with(self.shape, self.rows.successor(), self.len()) };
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
    Job {
        rows: changes.len(),
        bytes: changes.rows.get_array_memory_size(),
        decode: Box::new(move || Ok(vec![changes])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf16_is_read_wherever_its_first_wide_character_stands() {
        let mut text = Vec::new();
        for wide in ["", "\u{7F}", "\u{80}", "\u{100}", "水", "🌊"] {
            for (before, after) in (0..10).flat_map(|before| (0..10).map(move |after| (before, after))) {
                let expected = format!("{}{wide}{}", &"abcdefghi"[..before], &"rstuvwxyz"[..after]);
                let bytes: Vec<u8> = expected.encode_utf16().flat_map(u16::to_le_bytes).collect();
                assert!(from_utf16(&bytes, &mut text));
                assert_eq!(text, expected.as_bytes());
            }
        }
    }
}
