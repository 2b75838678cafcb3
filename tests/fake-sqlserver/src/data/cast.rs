//! Conversions between types.

use std::sync::Arc;

use super::time::{self, MINUTE};
use super::types::{Base, MAX, Type};
use super::value::Value;
use crate::error::{Outcome, fail, fault};

/// How the bytes of a `uniqueidentifier` are shuffled in its text.
const GUID_TEXT: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];

fn forbidden<T>(from: &Type, to: &Type) -> Outcome<T> {
    fail(529, format!("Conversion from data type {} to {} is not allowed.", from.name(), to.name()))
}

/// Refuses the conversions that fail whatever the value.
pub fn permit(from: &Type, to: &Type) -> Outcome {
    let legacy_mismatch = from.is_legacy_large() && !(to.is_text() == from.is_text() && to.base < Base::Bit);
    if legacy_mismatch || (to.base == Base::Variant && from.is_max()) { forbidden(from, to) } else { Ok(()) }
}

/// As `CAST` does it, which cuts a string that is too long.
pub fn cast(value: Value, from: &Type, to: &Type) -> Outcome<Value> {
    if from == to || value.is_null() {
        return Ok(value);
    }
    if let Value::Variant(inner) = &value {
        return cast(inner.1.clone(), &inner.0, to);
    }
    permit(from, to)?;
    let binary = |kind: &Type| kind.base == Base::VarBinary || kind.base == Base::Binary;
    let converted = match (to.base, &value) {
        (Base::Variant, _) => Some(Value::Variant(Arc::new((*from, value.clone())))),
        (Base::Vector, Value::Text(_)) => vector(&value, to.length),
        _ if to.is_text() => Some(to_text(&value, from, to)),
        (_, Value::Bytes(bytes)) if to.is_integer() && binary(from) => {
            Some(Value::Int(bytes.iter().fold(0, |sum, &byte| sum << 8 | i64::from(byte))))
        }
        (_, Value::Time(..) | Value::Bytes(_)) if (Base::Bit..=Base::Float).contains(&to.base) => {
            return forbidden(from, to);
        }
        _ if to.is_exact() => return to_exact(&value, to),
        (Base::Real | Base::Float, _) => {
            let wide =
                float_of(&value).map(|it| if to.base == Base::Real { f64::from(it as f32) } else { it });
            wide.filter(|it| it.is_finite()).map(Value::Float)
        }
        (_, Value::Time(ticks, offset)) if to.is_temporal() => {
            to_time(ticks + i64::from(*offset) * MINUTE, *offset, to)
        }
        (_, Value::Text(_)) if to.is_temporal() => value
            .text()
            .and_then(|text| time::parse(&text))
            .and_then(|(local, offset)| to_time(local, offset, to)),
        _ if to.is_temporal() => return forbidden(from, to),
        (Base::Guid, Value::Text(_)) => {
            let digits = value.text().and_then(|text| hex::decode(text.replace(['-', '{', '}'], "")).ok());
            digits.filter(|it| it.len() == 16).map(|it| Value::Bytes(GUID_TEXT.map(|at| it[at]).into()))
        }
        (Base::Guid, Value::Bytes(bytes)) => (bytes.len() == 16).then(|| value.clone()),
        (_, Value::Bytes(bytes)) => Some(sized_bytes(bytes.to_vec(), to)),
        (_, Value::Text(text)) if binary(to) || to.base == Base::Image => {
            Some(sized_bytes(encode(text, from), to))
        }
        (_, Value::Int(number)) if binary(to) => {
            // A number is cut or padded on the left.
            let own = &number.to_be_bytes()[8 - from.max_length() as usize..];
            let length =
                if to.base == Base::Binary { to.length as usize } else { own.len().min(to.length as usize) };
            Some(Value::Bytes(
                [&vec![0; length.saturating_sub(own.len())], &own[own.len().saturating_sub(length)..]]
                    .concat()
                    .into(),
            ))
        }
        _ => return forbidden(from, to),
    };
    converted.ok_or_else(|| fault(241, format!("Conversion failed from {} to {}.", from.name(), to.name())))
}

/// As a column takes a value, which refuses a string that is too long.
pub fn assign(value: Value, from: &Type, to: &Type) -> Outcome<Value> {
    let length = match &value {
        Value::Text(text) if to.is_text() => text.iter().rposition(|&unit| unit != 32).map_or(0, |at| at + 1),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    if to.has_length() && to.length != MAX && length > to.length as usize {
        return fail(2628, "String or binary data would be truncated.");
    }
    cast(value, from, to)
}

pub fn encode(text: &[u16], kind: &Type) -> Vec<u8> {
    if kind.is_wide() {
        text.iter().flat_map(|unit| unit.to_le_bytes()).collect()
    } else {
        kind.collation.encode(text)
    }
}

pub fn wide_text(bytes: &[u8]) -> Vec<u16> {
    bytes.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]])).collect()
}

fn sized_bytes(mut bytes: Vec<u8>, to: &Type) -> Value {
    if to.length != MAX && (bytes.len() > to.length as usize || to.base != Base::VarBinary) {
        bytes.resize(to.length as usize, 0);
    }
    Value::Bytes(bytes.into())
}

fn to_time(local: i64, offset: i16, to: &Type) -> Option<Value> {
    let offset = if to.base == Base::DateTimeOffset { offset } else { 0 };
    Some(Value::Time(time::fit(local - i64::from(offset) * MINUTE, to)?, offset))
}

fn vector(value: &Value, dimensions: i32) -> Option<Value> {
    let items: Vec<f32> = serde_json::from_str(&value.text()?).ok()?;
    let item = |item: &f32| {
        let text = format!("{item:.7e}");
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        format!("{digits}e{:+04}", exponent.parse::<i32>().unwrap_or(0))
    };
    (items.len() == dimensions as usize)
        .then(|| format!("[{}]", items.iter().map(item).collect::<Vec<_>>().join(",")).into())
}

fn to_text(value: &Value, from: &Type, to: &Type) -> Value {
    let plain = |text: String| text.encode_utf16().collect();
    let mut text: Vec<u16> = match value {
        Value::Text(text) => text.to_vec(),
        Value::Bytes(bytes) if from.base == Base::Guid => {
            let it = hex::encode_upper(GUID_TEXT.map(|at| bytes[at]));
            plain([&it[..8], &it[8..12], &it[12..16], &it[16..20], &it[20..]].join("-"))
        }
        Value::Bytes(bytes) if to.is_wide() => wide_text(bytes),
        Value::Bytes(bytes) => to.collation.decode(bytes),
        Value::Int(number) => plain(number.to_string()),
        // Without a style, money keeps two places and a float six digits.
        Value::Decimal(digits, 4) if from.base <= Base::Money => {
            plain(decimal_text(rescale(*digits, 4, 2).unwrap_or(0), 2))
        }
        Value::Decimal(digits, scale) => plain(decimal_text(*digits, *scale)),
        Value::Float(number) => plain(format!("{number:.5e}").parse().unwrap_or(*number).to_string()),
        Value::Time(ticks, offset) => plain(time::format(*ticks, *offset, from)),
        Value::Null | Value::Variant(_) => Vec::new(),
    };
    if !to.is_wide() && text.iter().any(|&unit| unit > 127) {
        text = to.collation.decode(&to.collation.encode(&text));
    }
    let padded = matches!(to.base, Base::Char | Base::NChar);
    if to.has_length() && to.length != MAX && (padded || text.len() > to.length as usize) {
        text.resize(to.length as usize, 32);
    }
    Value::Text(text.into())
}

fn decimal_text(digits: i128, scale: u8) -> String {
    let text = format!("{:0>width$}", digits.unsigned_abs(), width = usize::from(scale) + 1);
    let (whole, fraction) = text.split_at(text.len() - usize::from(scale));
    format!("{}{whole}{}{fraction}", if digits < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

pub fn parse_decimal(text: &str) -> Option<(i128, u8)> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    Some((format!("{whole}{fraction}").parse().ok()?, u8::try_from(fraction.len()).ok()?))
}

/// Rounds half away from zero.
pub fn rescale(digits: i128, from: u8, to: u8) -> Option<i128> {
    let factor = 10i128.checked_pow(from.abs_diff(to).into())?;
    if to >= from {
        digits.checked_mul(factor)
    } else {
        Some((digits + digits.signum() * (factor / 2)) / factor)
    }
}

pub fn float_of(value: &Value) -> Option<f64> {
    match value {
        Value::Int(number) => Some(*number as f64),
        Value::Decimal(digits, scale) => decimal_text(*digits, *scale).parse().ok(),
        Value::Float(number) => Some(*number),
        _ => value.text()?.trim().parse().ok(),
    }
}

pub fn exact_of(value: &Value) -> Option<(i128, u8)> {
    match value {
        Value::Int(number) => Some(((*number).into(), 0)),
        Value::Decimal(digits, scale) => Some((*digits, *scale)),
        Value::Float(number) => parse_decimal(&number.to_string()),
        _ => parse_decimal(&value.text()?),
    }
}

pub fn to_exact(value: &Value, to: &Type) -> Outcome<Value> {
    let (digits, scale) = exact_of(value)
        .ok_or_else(|| fault(245, format!("Conversion failed to data type {}.", to.name())))?;
    let bits = 8 * to.max_length() as u32;
    let fitted = match to.base {
        Base::Bit => Some(i128::from(digits != 0)),
        _ if to.is_integer() => Some(digits / 10i128.pow(scale.min(38).into())),
        _ => rescale(digits, scale, to.scale),
    };
    let fits = |fitted: &i128| match to.base {
        Base::Bit | Base::TinyInt => (0..256).contains(fitted),
        Base::Decimal | Base::Numeric => fitted.unsigned_abs() < 10u128.pow(to.precision.into()),
        _ => (-(1 << (bits - 1))..1 << (bits - 1)).contains(fitted),
    };
    match fitted.filter(fits) {
        Some(number) if to.is_integer() => Ok(Value::Int(number as i64)),
        Some(digits) => Ok(Value::Decimal(digits, to.scale)),
        None => {
            fail(8115, format!("Arithmetic overflow error converting expression to data type {}.", to.name()))
        }
    }
}
