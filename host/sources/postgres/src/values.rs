//! Postgres's types as columns, and its values from text and from binary `COPY`.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use weir_core::builder::{ColumnBuilder, Unfit};
use weir_core::source::{Form, Native};
use weir_core::{pg_array, types};

/// From 1970 to 2000, where Postgres counts from.
const EPOCH_DAYS: i64 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS * 86_400_000_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal(u8, i8),
    Text,
    Bytes,
    Date,
    Timestamp,
    TimestampTz,
    /// Anything else, as Postgres prints it.
    Printed,
    /// With the byte between its items.
    Array(Box<Kind>, u8),
}

impl Kind {
    /// Of a type that is neither a domain nor an array.
    pub fn of(oid: u32, modifier: i32) -> Self {
        match oid {
            16 => Self::Boolean,
            17 => Self::Bytes,
            20 => Self::Int64,
            21 => Self::Int16,
            23 => Self::Int32,
            25 | 1042 | 1043 => Self::Text,
            700 => Self::Float32,
            701 => Self::Float64,
            1082 => Self::Date,
            1114 => Self::Timestamp,
            1184 => Self::TimestampTz,
            1700 if modifier >= 4 => {
                let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400);
                match types::decimal(precision - scale, scale) {
                    Some(DataType::Decimal128(precision, scale)) => Self::Decimal(precision, scale),
                    _ => Self::Printed,
                }
            }
            _ => Self::Printed,
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            &Self::Decimal(precision, scale) => DataType::Decimal128(precision, scale),
            Self::Text | Self::Printed => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => types::timestamp(),
            Self::TimestampTz => types::timestamp_tz(),
            Self::Array(item, _) => types::list(item.data_type()),
        }
    }

    /// What to select in a binary `COPY`. A cast to text is not always what the stream sends; `concat` is.
    pub fn selected(&self, column: &str) -> String {
        match self {
            Self::Printed | Self::Array(..) => {
                format!("CASE WHEN num_nonnulls({column}) = 1 THEN concat({column}) END")
            }
            _ => column.to_owned(),
        }
    }

    #[inline]
    pub fn push_text(&self, column: &mut ColumnBuilder, text: &[u8]) -> Result<(), Unfit> {
        match self {
            Self::Array(_, delimiter) => column.push_list(|items| pg_array::push(items, text, *delimiter)),
            _ => column.push_text(text),
        }
    }

    /// `bytes` are those of [`Self::selected`].
    #[inline]
    pub fn push_binary(&self, column: &mut ColumnBuilder, bytes: &[u8]) -> Result<(), Unfit> {
        fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Unfit> {
            bytes.try_into().map_err(|_| Unfit)
        }
        match self {
            Self::Boolean => column.push_integer(u8::from_be_bytes(fixed(bytes)?).into()),
            Self::Int16 => column.push_integer(i16::from_be_bytes(fixed(bytes)?).into()),
            Self::Int32 => column.push_integer(i32::from_be_bytes(fixed(bytes)?).into()),
            Self::Int64 => column.push_integer(i64::from_be_bytes(fixed(bytes)?)),
            Self::Float32 => column.push_float(f32::from_be_bytes(fixed(bytes)?).into()),
            Self::Float64 => column.push_float(f64::from_be_bytes(fixed(bytes)?)),
            Self::Date => column.push_integer(i64::from(i32::from_be_bytes(fixed(bytes)?)) + EPOCH_DAYS),
            Self::Timestamp | Self::TimestampTz => {
                column.push_integer(i64::from_be_bytes(fixed(bytes)?).saturating_add(EPOCH_MICROS))
            }
            &Self::Decimal(_, scale) => {
                column.push_decimal(numeric(bytes, scale.into()).ok_or(Unfit)?, scale.into())
            }
            Self::Text | Self::Printed | Self::Bytes => column.push_bytes(bytes),
            Self::Array(..) => self.push_text(column, bytes),
        }
    }

    /// A binary value that did not fit, as text for the quarantine.
    pub fn describe_binary(&self, bytes: &[u8]) -> String {
        let micros = match (self, bytes) {
            (Self::Decimal(..), _) => return "NaN".into(),
            (Self::Array(..), _) => return String::from_utf8_lossy(bytes).into_owned(),
            (_, [0x7f, 0xff, 0xff, 0xff, ..]) => return "infinity".into(),
            (_, [0x80, 0, 0, 0, ..]) => return "-infinity".into(),
            (Self::Date, &[a, b, c, d]) => i128::from(i32::from_be_bytes([a, b, c, d])) * 86_400_000_000,
            _ => bytes.try_into().map_or(0, i64::from_be_bytes).into(),
        };
        let time = i64::try_from(micros + i128::from(EPOCH_MICROS))
            .ok()
            .and_then(chrono::DateTime::from_timestamp_micros);
        time.map_or_else(
            || format!("{micros} microseconds after 2000-01-01"),
            |time| time.naive_utc().to_string(),
        )
    }
}

/// Of a type as `format_type` prints it.
pub fn native(type_name: &str) -> Native {
    let (kind, form) = match type_name.split('(').next().unwrap_or_default() {
        _ if type_name.ends_with("[]") => ("nclob", Form::Plain),
        "numeric" => ("numeric", Form::Number),
        "character" | "bpchar" => ("wstring", Form::Padded),
        "uuid" => ("string", Form::Guid),
        "character varying" if type_name.contains('(') => ("wstring", Form::Plain),
        name => {
            let kind = match name.split(' ').next().unwrap_or_default() {
                "boolean" => "boolean",
                "smallint" => "int2",
                "integer" => "int4",
                "bigint" => "int8",
                "real" => "real4",
                "double" => "real8",
                "bytea" => "blob",
                "date" => "date",
                "time" => "time",
                "timestamp" => "datetime",
                "text" | "character" | "json" | "jsonb" | "hstore" => "nclob",
                "xml" => "clob",
                _ => "string",
            };
            (kind, Form::Plain)
        }
    };
    Native { kind: kind.into(), form }
}

/// The digits of a binary `numeric` at `scale`. Its own digits are in base 10,000.
fn numeric(bytes: &[u8], scale: i32) -> Option<i128> {
    let (&[_, weight, sign, _], groups) = bytes.as_chunks().0.split_first_chunk()?;
    let (mut value, mut places) = (0_i128, -4 * (i32::from(i16::from_be_bytes(weight)) + 1));
    for group in groups {
        // The last group may end in zeros that lie beyond the scale, and could overflow 38 digits.
        let kept = (scale - places).clamp(0, 4) as u32;
        value = value
            .checked_mul(10_i128.pow(kept))?
            .checked_add((u16::from_be_bytes(*group) / 10_u16.pow(4 - kept)).into())?;
        places += kept as i32;
    }
    let value = if value == 0 { 0 } else { weir_core::text::rescale(value, places, scale)? };
    match u16::from_be_bytes(sign) {
        0 => Some(value),
        0x4000 => Some(-value),
        _ => None,
    }
}
