//! A row of a table as it came over the wire, and the values that its bytes stand for.

use std::ops::Range;

use super::record::Ticks;

const DAY_MICROS: i64 = 86_400_000_000;
/// From the year 1, and from 1900.
const DAYS_TO_1970: i64 = 719_162;
const DAYS_FROM_1900: i64 = 25_567;

/// The numbers that TDS gives to types. Those with `_N` can be NULL, and their length tells their width.
pub(super) mod id {
    pub const GUID: u8 = 0x24;
    pub const INT_N: u8 = 0x26;
    pub const DATE: u8 = 0x28;
    pub const TIME: u8 = 0x29;
    pub const DATETIME2: u8 = 0x2A;
    pub const DATETIMEOFFSET: u8 = 0x2B;
    pub const TINYINT: u8 = 0x30;
    pub const BIT: u8 = 0x32;
    pub const SMALLINT: u8 = 0x34;
    pub const INT: u8 = 0x38;
    pub const SMALLDATETIME: u8 = 0x3A;
    pub const REAL: u8 = 0x3B;
    pub const DATETIME: u8 = 0x3D;
    pub const FLOAT: u8 = 0x3E;
    pub const VARIANT: u8 = 0x62;
    pub const BIT_N: u8 = 0x68;
    pub const DECIMAL: u8 = 0x6A;
    pub const NUMERIC: u8 = 0x6C;
    pub const FLOAT_N: u8 = 0x6D;
    pub const DATETIME_N: u8 = 0x6F;
    pub const BIGINT: u8 = 0x7F;
    pub const VARBINARY: u8 = 0xA5;
    pub const BINARY: u8 = 0xAD;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timestamp {
    /// Since 1970, rounded down, and in UTC if there is an offset.
    pub micros: i64,
    pub seventh: u8,
    /// How many digits its seconds have.
    pub scale: u8,
    /// In minutes.
    pub offset: Option<i16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    /// The bits of an `f32`, and of an `f64`.
    Real(u32),
    Float(u64),
    /// With its scale.
    Decimal(i128, u8),
    /// In the order in which it is written.
    Guid([u8; 16]),
    Bytes(&'a [u8]),
    /// Days since 1970.
    Date(i64),
    /// Hundreds of nanoseconds, and the scale.
    Time(i64, u8),
    Timestamp(Timestamp),
    /// Bytes that are no value of their type.
    Invalid,
}

/// A column's type, and where its value lies in the row.
#[derive(Clone)]
pub(super) struct Field {
    pub id: u8,
    pub scale: u8,
    pub place: Option<Range<usize>>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) fields: &'a [Field],
    pub(super) bytes: &'a [u8],
}

/// A row that outlives the reading of the next.
pub struct KeptRow(Vec<Field>, Vec<u8>);

impl KeptRow {
    pub fn row(&self) -> Row<'_> {
        Row { fields: &self.0, bytes: &self.1 }
    }
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub fn get(self, column: usize) -> Value<'a> {
        match self.fields.get(column) {
            Some(Field { place: None, .. }) => Value::Null,
            Some(Field { id, scale, place: Some(place) }) => {
                decode(*id, *scale, &self.bytes[place.clone()]).unwrap_or(Value::Invalid)
            }
            None => Value::Invalid,
        }
    }

    /// The row without its first column.
    pub fn rest(self) -> Self {
        Self { fields: self.fields.get(1..).unwrap_or_default(), ..self }
    }

    pub fn keep(self) -> KeptRow {
        KeptRow(self.fields.to_vec(), self.bytes.to_vec())
    }
}

/// At most eight bytes, the lowest first.
#[inline]
pub(super) fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[inline]
fn time_of_day(bytes: &[u8], scale: u8) -> Option<i64> {
    let unit = [10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1].get(usize::from(scale))?;
    let ticks = match *bytes {
        [a, b, c, d, e] => u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]),
        [_, _, _] | [_, _, _, _] => unsigned(bytes),
        _ => return None,
    } * unit;
    (ticks < 10 * DAY_MICROS as u64).then_some(ticks as i64)
}

#[inline(always)]
fn datetime2(bytes: &[u8], scale: u8, offset: Option<i16>) -> Option<Value<'static>> {
    let (time, date) = bytes.split_last_chunk::<3>()?;
    let ticks = time_of_day(time, scale)?;
    let micros = (unsigned(date) as i64 - DAYS_TO_1970) * DAY_MICROS + ticks / 10;
    Some(Value::Timestamp(Timestamp { micros, seventh: (ticks % 10) as u8, scale, offset }))
}

/// A `sql_variant` starts with its value's type and the properties of that, of which a scale is the last.
#[inline(never)]
fn variant(bytes: &[u8]) -> Option<Value<'_>> {
    let (&[id, count], rest) = bytes.split_first_chunk().filter(|(head, _)| head[0] != id::VARIANT)?;
    let (properties, value) = rest.split_at_checked(count.into())?;
    decode(id, properties.last().copied().unwrap_or(0), value)
}

#[inline(always)]
fn decode(id: u8, scale: u8, bytes: &[u8]) -> Option<Value<'_>> {
    use id::*;
    let plain = |micros, scale| Value::Timestamp(Timestamp { micros, seventh: 0, scale, offset: None });
    Some(match (id, bytes) {
        (VARBINARY | BINARY, _) => Value::Bytes(bytes),
        (INT_N | BIT_N | TINYINT | BIT, &[byte]) => Value::Integer(byte.into()),
        (INT_N | SMALLINT, &[a, b]) => Value::Integer(i16::from_le_bytes([a, b]).into()),
        (INT_N | INT, &[a, b, c, d]) => Value::Integer(i32::from_le_bytes([a, b, c, d]).into()),
        (INT_N | BIGINT, _) => Value::Integer(i64::from_le_bytes(bytes.try_into().ok()?)),
        (FLOAT_N | REAL, &[a, b, c, d]) => Value::Real(u32::from_le_bytes([a, b, c, d])),
        (FLOAT_N | FLOAT, _) => Value::Float(u64::from_le_bytes(bytes.try_into().ok()?)),
        (DECIMAL | NUMERIC, [sign @ (0 | 1), digits @ ..]) if (1..=16).contains(&digits.len()) => {
            let (low, high) = digits.split_at(digits.len().min(8));
            let size = i128::try_from(u128::from(unsigned(high)) << 64 | u128::from(unsigned(low))).ok()?;
            Value::Decimal(if *sign == 0 { -size } else { size }, scale)
        }
        (GUID, _) => {
            let mut guid: [u8; 16] = bytes.try_into().ok()?;
            [0..4, 4..6, 6..8].into_iter().for_each(|group| guid[group].reverse());
            Value::Guid(guid)
        }
        (DATE, [_, _, _]) => Value::Date(unsigned(bytes) as i64 - DAYS_TO_1970),
        (TIME, _) => Value::Time(time_of_day(bytes, scale)?, scale),
        (DATETIME2, _) => datetime2(bytes, scale, None)?,
        (DATETIMEOFFSET, [utc @ .., a, b]) => datetime2(utc, scale, Some(i16::from_le_bytes([*a, *b])))?,
        (DATETIME_N | SMALLDATETIME, [_, _, _, _]) => {
            let (days, minutes) = (unsigned(&bytes[..2]) as i64, unsigned(&bytes[2..]) as i64);
            plain((days - DAYS_FROM_1900) * DAY_MICROS + minutes * 60_000_000, 0)
        }
        (DATETIME_N | DATETIME, &[a, b, c, d, e, f, g, h]) => {
            // The years 1753 to 9999.
            let days =
                Some(i32::from_le_bytes([a, b, c, d])).filter(|it| (-53_690..=2_958_463).contains(it))?;
            plain(Ticks::new(days, u32::from_le_bytes([e, f, g, h])).micros(), 3)
        }
        (VARIANT, _) => variant(bytes)?,
        _ => return None,
    })
}
