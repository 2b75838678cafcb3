//! Writes the values of a result.

use std::fmt::{Display, LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, DurationMicrosecondType, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Time64MicrosecondType, TimeUnit,
    TimestampMicrosecondType,
};
use bytes::{BufMut, BytesMut};
use chrono::{DateTime, Datelike};
use weir_core::{Error, Result, json, types};

use super::{DAY_MICROS, EPOCH_DAYS, EPOCH_MICROS, Plain, WireType, item_type, numeric};

/// One column of one batch.
pub struct Encoder {
    plain: Plain,
    /// In the one Arrow type that stands for `plain`. Of lists, their items.
    values: ArrayRef,
    lists: Option<arrow::array::ListArray>,
    binary: bool,
}

fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(values, to, &exact).map_err(|error| {
        Error::new("value", format!("a value cannot be sent: {error}")).fix("cast it to TEXT")
    })
}

fn as_json(values: &ArrayRef) -> Result<ArrayRef> {
    let mut texts = Vec::new();
    json::for_each_row(&RecordBatch::try_from_iter([("v", values.clone())])?, |row| {
        texts
            .push(row.get(r#"{"v":"#.len()..row.len() - 1).filter(|text| *text != "null").map(str::to_owned));
    })?;
    Ok(Arc::new(StringArray::from(texts)))
}

fn normalize(values: &ArrayRef, plain: Plain) -> Result<ArrayRef> {
    let to = match (plain, values.data_type()) {
        (_, DataType::Dictionary(_, inner)) => return normalize(&cast(values, inner)?, plain),
        (Plain::Json, _) => return as_json(values),
        (Plain::Interval, DataType::Duration(_)) => {
            let micros = cast(values, &DataType::Duration(TimeUnit::Microsecond))?;
            let interval =
                |it: i64| IntervalMonthDayNano::new(0, (it / DAY_MICROS) as i32, it % DAY_MICROS * 1000);
            return Ok(Arc::new(
                micros
                    .as_primitive::<DurationMicrosecondType>()
                    .unary::<_, IntervalMonthDayNanoType>(interval),
            ));
        }
        (Plain::Bool, _) => DataType::Boolean,
        (Plain::Int2, _) => DataType::Int16,
        (Plain::Int4, _) => DataType::Int32,
        (Plain::Int8, _) => DataType::Int64,
        (Plain::Float4, _) => DataType::Float32,
        (Plain::Float8, _) => DataType::Float64,
        (Plain::Numeric | Plain::Text, _) => DataType::Utf8,
        (Plain::Bytea, _) => DataType::Binary,
        (Plain::Date, _) => DataType::Date32,
        (Plain::Time, _) => DataType::Time64(TimeUnit::Microsecond),
        (Plain::Timestamp, _) => types::timestamp(),
        (Plain::TimestampTz, _) => types::timestamp_tz(),
        (Plain::Interval, _) => DataType::Interval(IntervalUnit::MonthDayNano),
    };
    cast(values, &to)
}

/// Writes what `fill` adds, after its length.
fn counted(out: &mut BytesMut, fill: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.put_i32(0);
    fill(out);
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn float<T: Display + LowerExp + Into<f64> + Copy>(value: T) -> String {
    match value.into() {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        wide if wide == 0.0 || wide.is_nan() || (1e-4..1e15).contains(&wide.abs()) => value.to_string(),
        _ => format!("{value:e}"),
    }
}

pub fn clock(micros: i64) -> String {
    let (seconds, fraction) =
        (micros.unsigned_abs() / 1_000_000, format!(".{:06}", micros.unsigned_abs() % 1_000_000));
    let (sign, fraction) =
        (if micros < 0 { "-" } else { "" }, fraction.trim_end_matches('0').trim_end_matches('.'));
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// The day, then `rest`.
pub fn dated(days: i64, rest: &str) -> String {
    match DateTime::from_timestamp(days.saturating_mul(86_400), 0) {
        Some(day) if day.year() > 0 => format!("{:04}-{:02}-{:02}{rest}", day.year(), day.month(), day.day()),
        Some(day) => format!("{:04}-{:02}-{:02}{rest} BC", 1 - day.year(), day.month(), day.day()),
        None => (if days < 0 { "-infinity" } else { "infinity" }).into(),
    }
}

pub fn moment(micros: i64, zone: &str) -> String {
    dated(micros.div_euclid(DAY_MICROS), &format!(" {}{zone}", clock(micros.rem_euclid(DAY_MICROS))))
}

fn interval(value: IntervalMonthDayNano) -> String {
    let parts = [(value.months / 12, "year"), (value.months % 12, "mon"), (value.days, "day")];
    let part = |(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" });
    let mut parts: Vec<String> = parts.into_iter().filter(|it| it.0 != 0).map(part).collect();
    parts.extend((value.nanoseconds != 0 || parts.is_empty()).then(|| clock(value.nanoseconds / 1000)));
    parts.join(" ")
}

impl Encoder {
    pub fn new(column: &ArrayRef, binary: bool) -> Result<Self> {
        let WireType { plain, is_array } = WireType::of(column.data_type());
        let lists = item_type(column.data_type())
            .filter(|_| is_array)
            .map(|item| cast(column, &types::list(item.clone())));
        let lists = lists.transpose()?.map(|lists| lists.as_list::<i32>().clone());
        Ok(Self {
            plain,
            values: normalize(lists.as_ref().map_or(column, |lists| lists.values()), plain)?,
            lists,
            binary,
        })
    }

    /// Writes a row's value, after its length.
    pub fn write(&self, row: usize, out: &mut BytesMut) {
        let Some(lists) = &self.lists else { return self.write_plain(row, out) };
        if lists.is_null(row) {
            return out.put_i32(-1);
        }
        let items = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
        counted(out, |out| {
            if !self.binary {
                let _ = write!(
                    out,
                    "{{{}}}",
                    items.map(|item| self.item_text(item)).collect::<Vec<_>>().join(",")
                );
                return;
            }
            out.put_i32((!items.is_empty()).into());
            out.put_i32(items.clone().any(|item| self.values.is_null(item)).into());
            out.put_u32(self.plain.oid());
            if !items.is_empty() {
                out.put_i32(items.len() as i32);
                out.put_i32(1);
            }
            items.for_each(|item| self.write_plain(item, out));
        });
    }

    fn item_text(&self, at: usize) -> String {
        if self.values.is_null(at) {
            return "NULL".into();
        }
        let text = self.text(at);
        let is_special = |c: char| c.is_whitespace() || "{},\"\\".contains(c);
        if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) {
            format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
        } else {
            text.into()
        }
    }

    fn write_plain(&self, at: usize, out: &mut BytesMut) {
        if self.values.is_null(at) {
            out.put_i32(-1);
        } else if self.binary {
            counted(out, |out| self.write_binary(at, out));
        } else {
            counted(out, |out| out.put_slice(self.text(at).as_bytes()));
        }
    }

    fn text(&self, at: usize) -> std::borrow::Cow<'_, str> {
        let values = &self.values;
        std::borrow::Cow::Owned(match self.plain {
            Plain::Numeric | Plain::Text | Plain::Json => return values.as_string::<i32>().value(at).into(),
            Plain::Bool => return (if values.as_boolean().value(at) { "t" } else { "f" }).into(),
            Plain::Int2 => values.as_primitive::<Int16Type>().value(at).to_string(),
            Plain::Int4 => values.as_primitive::<Int32Type>().value(at).to_string(),
            Plain::Int8 => values.as_primitive::<Int64Type>().value(at).to_string(),
            Plain::Float4 => float(values.as_primitive::<Float32Type>().value(at)),
            Plain::Float8 => float(values.as_primitive::<Float64Type>().value(at)),
            Plain::Bytea => format!("\\x{}", hex::encode(values.as_binary::<i32>().value(at))),
            Plain::Date => dated(values.as_primitive::<Date32Type>().value(at).into(), ""),
            Plain::Time => clock(values.as_primitive::<Time64MicrosecondType>().value(at)),
            Plain::Timestamp => moment(values.as_primitive::<TimestampMicrosecondType>().value(at), ""),
            Plain::TimestampTz => moment(values.as_primitive::<TimestampMicrosecondType>().value(at), "+00"),
            Plain::Interval => interval(values.as_primitive::<IntervalMonthDayNanoType>().value(at)),
        })
    }

    fn write_binary(&self, at: usize, out: &mut BytesMut) {
        let values = &self.values;
        match self.plain {
            Plain::Text | Plain::Json => out.put_slice(self.text(at).as_bytes()),
            Plain::Numeric => numeric::encode(&self.text(at), out),
            Plain::Bool => out.put_u8(values.as_boolean().value(at).into()),
            Plain::Int2 => out.put_i16(values.as_primitive::<Int16Type>().value(at)),
            Plain::Int4 => out.put_i32(values.as_primitive::<Int32Type>().value(at)),
            Plain::Int8 => out.put_i64(values.as_primitive::<Int64Type>().value(at)),
            Plain::Float4 => out.put_f32(values.as_primitive::<Float32Type>().value(at)),
            Plain::Float8 => out.put_f64(values.as_primitive::<Float64Type>().value(at)),
            Plain::Bytea => out.put_slice(values.as_binary::<i32>().value(at)),
            Plain::Date => {
                out.put_i32(values.as_primitive::<Date32Type>().value(at).saturating_sub(EPOCH_DAYS))
            }
            Plain::Time => out.put_i64(values.as_primitive::<Time64MicrosecondType>().value(at)),
            Plain::Timestamp | Plain::TimestampTz => {
                out.put_i64(
                    values.as_primitive::<TimestampMicrosecondType>().value(at).saturating_sub(EPOCH_MICROS),
                );
            }
            Plain::Interval => {
                let value = values.as_primitive::<IntervalMonthDayNanoType>().value(at);
                out.put_i64(value.nanoseconds / 1000);
                out.put_i32(value.days);
                out.put_i32(value.months);
            }
        }
    }
}
