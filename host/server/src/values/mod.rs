//! Arrow's values as Postgres's, in text and in binary.

mod encode;
mod numeric;
mod parameter;

use arrow::datatypes::DataType;

pub use self::encode::Encoder;
pub use self::parameter::Parameter;

/// Postgres counts from 2000.
const EPOCH_DAYS: i32 = 10_957;
const DAY_MICROS: i64 = 86_400_000_000;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY_MICROS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Plain {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Json,
}

/// Each type with its number, that of its arrays, its size, and its name in Postgres.
const TYPES: [(Plain, u32, u32, i16, &str); 15] = [
    (Plain::Bool, 16, 1000, 1, "boolean"),
    (Plain::Int2, 21, 1005, 2, "smallint"),
    (Plain::Int4, 23, 1007, 4, "integer"),
    (Plain::Int8, 20, 1016, 8, "bigint"),
    (Plain::Float4, 700, 1021, 4, "real"),
    (Plain::Float8, 701, 1022, 8, "double precision"),
    (Plain::Numeric, 1700, 1231, -1, "numeric"),
    (Plain::Text, 25, 1009, -1, "text"),
    (Plain::Bytea, 17, 1001, -1, "bytea"),
    (Plain::Date, 1082, 1182, 4, "date"),
    (Plain::Time, 1083, 1183, 8, "time without time zone"),
    (Plain::Timestamp, 1114, 1115, 8, "timestamp without time zone"),
    (Plain::TimestampTz, 1184, 1185, 8, "timestamp with time zone"),
    (Plain::Interval, 1186, 1187, 16, "interval"),
    (Plain::Json, 114, 199, -1, "json"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WireType {
    plain: Plain,
    pub is_array: bool,
}

fn item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

impl Plain {
    fn of(data_type: &DataType) -> Self {
        use DataType as T;
        match data_type {
            T::Boolean => Self::Bool,
            T::Int8 | T::Int16 | T::UInt8 => Self::Int2,
            T::Int32 | T::UInt16 => Self::Int4,
            T::Int64 | T::UInt32 | T::UInt64 => Self::Int8,
            T::Float16 | T::Float32 => Self::Float4,
            T::Float64 => Self::Float8,
            T::Decimal32(..) | T::Decimal64(..) | T::Decimal128(..) | T::Decimal256(..) => Self::Numeric,
            T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => Self::Bytea,
            T::Date32 | T::Date64 => Self::Date,
            T::Time32(_) | T::Time64(_) => Self::Time,
            T::Timestamp(_, None) => Self::Timestamp,
            T::Timestamp(..) => Self::TimestampTz,
            T::Interval(_) | T::Duration(_) => Self::Interval,
            T::Dictionary(_, values) => Self::of(values),
            other if other.is_nested() => Self::Json,
            _ => Self::Text,
        }
    }

    fn oid(self) -> u32 {
        TYPES[self as usize].1
    }
}

impl WireType {
    pub fn of(data_type: &DataType) -> Self {
        match item_type(data_type).map(Plain::of).filter(|plain| *plain != Plain::Json) {
            Some(plain) => Self { plain, is_array: true },
            None => Self { plain: Plain::of(data_type), is_array: false },
        }
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        TYPES
            .iter()
            .find(|it| it.1 == oid || it.2 == oid)
            .map(|it| Self { plain: it.0, is_array: it.2 == oid })
    }

    pub fn oid(self) -> u32 {
        if self.is_array { TYPES[self.plain as usize].2 } else { self.plain.oid() }
    }

    pub fn size(self) -> i16 {
        if self.is_array { -1 } else { TYPES[self.plain as usize].3 }
    }

    /// A decimal's precision and scale, as Postgres packs them.
    pub fn modifier(data_type: &DataType) -> i32 {
        match item_type(data_type).unwrap_or(data_type) {
            DataType::Decimal128(precision, scale @ 0..) => {
                (i32::from(*precision) << 16 | i32::from(*scale)) + 4
            }
            _ => -1,
        }
    }

    pub fn name(self, modifier: i32) -> String {
        let digits = match modifier - 4 {
            packed @ 0.. if self.plain == Plain::Numeric => format!("({},{})", packed >> 16, packed & 0xffff),
            _ => String::new(),
        };
        format!("{}{digits}{}", TYPES[self.plain as usize].4, if self.is_array { "[]" } else { "" })
    }
}
