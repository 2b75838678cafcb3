//! Types and values on the wire.

use super::Fields;
use super::response::counted;
use crate::data::cast::{encode, wide_text};
use crate::data::collation;
use crate::data::time::{DAY, MINUTE, YEAR_1900, from_300ths, to_300ths};
use crate::data::types::{Base, MAX, Type};
use crate::data::value::Value;
use crate::error::{Outcome, unsupported};

/// A client that has not asked for UTF-8, json or vectors gets them as `nvarchar`.
fn as_sent(kind: &Type) -> Type {
    match kind.base {
        Base::Null => Base::Int.into(),
        Base::RowVersion => Type::sized(Base::Binary, 8),
        Base::Json | Base::Vector => Base::NVarChar.into(),
        Base::Char | Base::VarChar if kind.collation.is_utf8() => {
            Type::sized(Base::NVarChar, if kind.length > 4000 { MAX } else { kind.length })
        }
        _ => *kind,
    }
}

pub fn write_type(kind: &Type, out: &mut Vec<u8>) {
    let kind = as_sent(kind);
    let (id, length) = (kind.system_id() as u8, kind.max_length());
    let collation = if kind.is_text() { &kind.collation.wire[..] } else { &[] };
    match kind.base {
        Base::Bit | Base::Guid => out.extend([id, length as u8]),
        _ if kind.is_integer() => out.extend([0x26, length as u8]),
        Base::Real | Base::Float => out.extend([0x6D, length as u8]),
        Base::SmallMoney | Base::Money => out.extend([0x6E, length as u8]),
        Base::SmallDateTime | Base::DateTime => out.extend([0x6F, length as u8]),
        Base::Decimal | Base::Numeric => out.extend([id, 17, kind.precision, kind.scale]),
        Base::Date => out.push(id),
        _ if kind.is_temporal() => out.extend([id, kind.scale]),
        _ if kind.has_length() => out.extend([&[id], &(length as u16).to_le_bytes()[..], collation].concat()),
        _ if kind.is_legacy_large() => {
            out.extend(
                [&[id], &(i32::MAX - 1).to_le_bytes()[..], collation, &[1], &counted("t", 2)].concat(),
            );
        }
        Base::Xml => out.extend([id, 0]),
        Base::Variant => out.extend([id, 0x49, 0x1F, 0, 0]),
        _ => {
            let names = ["master", "sys", kind.name()].map(|name| counted(name, 1)).concat();
            out.extend(
                [&[id], &(length as u16).to_le_bytes()[..], &names, &counted("Microsoft.SqlServer.Types", 2)]
                    .concat(),
            );
        }
    }
}

/// A value without its length.
fn payload(value: &Value, kind: &Type) -> Vec<u8> {
    let length = kind.max_length() as usize;
    match *value {
        Value::Null => Vec::new(),
        Value::Int(number) => number.to_le_bytes()[..length].to_vec(),
        Value::Float(number) if length == 4 => (number as f32).to_le_bytes().into(),
        Value::Float(number) => number.to_le_bytes().into(),
        Value::Decimal(digits, _) => match kind.base {
            Base::SmallMoney => (digits as i32).to_le_bytes().into(),
            Base::Money => (digits as u64).rotate_left(32).to_le_bytes().into(),
            _ => [&[u8::from(digits >= 0)], &digits.unsigned_abs().to_le_bytes()[..length - 1]].concat(),
        },
        Value::Time(ticks, offset) => {
            let (days, clock) = (ticks / DAY, ticks % DAY);
            let part = |number: i64, width: usize| number.to_le_bytes()[..width].to_vec();
            let time = |width: usize| part(clock / 10i64.pow(7 - u32::from(kind.scale)), width);
            match kind.base {
                Base::Date => part(days, 3),
                Base::Time => time(length),
                Base::SmallDateTime => [part(days - YEAR_1900 / DAY, 2), part(clock / MINUTE, 2)].concat(),
                Base::DateTime => [part(days - YEAR_1900 / DAY, 4), part(to_300ths(clock), 4)].concat(),
                Base::DateTime2 => [time(length - 3), part(days, 3)].concat(),
                _ => [time(length - 5), part(days, 3), part(offset.into(), 2)].concat(),
            }
        }
        Value::Text(ref text) => encode(text, kind),
        Value::Bytes(ref bytes) => bytes.to_vec(),
        Value::Variant(ref inner) => {
            let kind = as_sent(&inner.0);
            let collation = if kind.is_text() { &kind.collation.wire[..] } else { &[] };
            let properties = match kind.base {
                Base::Decimal | Base::Numeric => vec![kind.precision, kind.scale],
                Base::Time | Base::DateTime2 | Base::DateTimeOffset => vec![kind.scale],
                _ if kind.has_length() => [collation, &(kind.max_length() as u16).to_le_bytes()].concat(),
                _ => Vec::new(),
            };
            let id = if kind.base == Base::Bit { 0x32 } else { kind.system_id() as u8 };
            [vec![id, properties.len() as u8], properties, payload(&inner.1, &kind)].concat()
        }
    }
}

pub fn write(value: &Value, kind: &Type, out: &mut Vec<u8>) {
    let kind = as_sent(kind);
    let (bytes, null) = (payload(value, &kind), value.is_null());
    let length = |width: usize| bytes.len().to_le_bytes().into_iter().take(width);
    if kind.is_max() || kind.base >= Base::HierarchyId {
        if null {
            return out.extend([0xFF; 8]);
        }
        out.extend(length(8));
        for chunk in bytes.chunks(8000).chain([&[][..]]) {
            out.extend((chunk.len() as u32).to_le_bytes().iter().chain(chunk));
        }
        return;
    }
    match kind.base {
        _ if kind.has_length() && null => out.extend([0xFF; 2]),
        _ if kind.has_length() => out.extend(length(2)),
        _ if kind.is_legacy_large() && !null => out.extend([16; 25].into_iter().chain(length(4))),
        Base::Variant => out.extend(length(4)),
        _ => out.extend(length(1)),
    }
    out.extend(bytes);
}

fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len().min(8);
    (Fields(bytes).number(bytes.len()).unwrap_or(0) as i64) << unused >> unused
}

/// A parameter's type and value.
pub fn read(fields: &mut Fields) -> Outcome<(Type, Value)> {
    let id = fields.number(1)? as u8;
    if [0xA5, 0xAD, 0xA7, 0xAF, 0xE7, 0xEF, 0x63].contains(&id) {
        return read_string(fields, id);
    }
    let declared = match id {
        0x1F => return Ok((Base::Null.into(), Value::Null)),
        0x28 => &[],
        0x6A | 0x6C => fields.bytes(3)?,
        0x24 | 0x26 | 0x29..=0x2B | 0x68 | 0x6D | 0x6F => fields.bytes(1)?,
        _ => return unsupported(format!("a parameter of the type {id:#x}")),
    };
    let bytes = fields.number(1).and_then(|length| fields.bytes(length))?;
    let (mut data, length) = (Fields(bytes), bytes.len());
    let mut clock = |width| {
        Ok::<_, crate::error::Fault>(
            data.number(width)? as i64 * 10i64.pow(7 - u32::from(declared[0].min(7))),
        )
    };
    let day = |from: usize| Fields(&bytes[from..]).number(3).map(|days| days as i64 * DAY);
    let (base, value) = match (id, length) {
        (_, 0) => (Base::Null, Value::Null),
        (0x24, 16) => (Base::Guid, Value::Bytes(bytes.into())),
        (0x26 | 0x68, 1) => (Base::TinyInt, bytes[0].into()),
        (0x26, _) => (Base::BigInt, signed(bytes).into()),
        (0x6D, 4) => (Base::Real, Value::Float(f32::from_bits(signed(bytes) as u32).into())),
        (0x6D, 8) => (Base::Float, Value::Float(f64::from_bits(signed(bytes) as u64))),
        (0x6F, 4) => (
            Base::DateTime,
            Value::Time(YEAR_1900 + (signed(&bytes[..2]) & 0xFFFF) * DAY + signed(&bytes[2..]) * MINUTE, 0),
        ),
        (0x6F, 8) => (
            Base::DateTime,
            Value::Time(YEAR_1900 + signed(&bytes[..4]) * DAY + from_300ths(signed(&bytes[4..])), 0),
        ),
        (0x28, 3) => (Base::Date, Value::Time(day(0)?, 0)),
        (0x29, _) => (Base::Time, Value::Time(YEAR_1900 + clock(length)?, 0)),
        (0x2A, 6..) => (Base::DateTime2, Value::Time(clock(length - 3)? + day(length - 3)?, 0)),
        (0x2B, 8..) => (
            Base::DateTimeOffset,
            Value::Time(clock(length - 5)? + day(length - 5)?, signed(&bytes[length - 2..]) as i16),
        ),
        (0x6A | 0x6C, _) => {
            let digits = bytes[1..].iter().rev().fold(0, |sum, &byte| sum << 8 | i128::from(byte));
            let kind = Type::named("numeric", &[declared[1].into(), declared[2].into()], 0)?;
            return Ok((kind, Value::Decimal(if bytes[0] == 1 { digits } else { -digits }, kind.scale)));
        }
        _ => return unsupported(format!("a parameter of the type {id:#x} and {length} bytes")),
    };
    Ok((base.into(), value))
}

fn read_string(fields: &mut Fields, id: u8) -> Outcome<(Type, Value)> {
    let (width, is_binary) = (if id == 0x63 { 4 } else { 2 }, [0xA5, 0xAD].contains(&id));
    let (declared, mut bytes) = (fields.number(width)?, Vec::new());
    fields.bytes(if is_binary { 0 } else { 5 })?;
    let width = if declared == 0xFFFF { 8 } else { width };
    let length = fields.number(width)?;
    if length == usize::MAX >> (64 - 8 * width) {
        return Ok((Base::Null.into(), Value::Null));
    }
    if width < 8 {
        bytes.extend(fields.bytes(length)?);
    } else {
        while let chunk @ 1.. = fields.number(4)? {
            bytes.extend(fields.bytes(chunk)?);
        }
    }
    Ok(match id {
        _ if is_binary => (Base::VarBinary.into(), Value::Bytes(bytes.into())),
        0xA7 | 0xAF => (Base::VarChar.into(), Value::Text(collation::DEFAULT.decode(&bytes).into())),
        _ => (Base::NVarChar.into(), Value::Text(wide_text(&bytes).into())),
    })
}
