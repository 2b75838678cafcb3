//! How Debezium writes decimals, times and bytes in JSON.

use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use weir_core::builder::{ColumnBuilder, Unfit};
use weir_core::{text, types};

use super::Reading;
use super::scan::{self, Value};
use crate::Hints;

#[derive(Debug, Clone, Default)]
pub enum Encoding {
    /// There is no schema, so the column's type decides.
    #[default]
    Unknown,
    Plain,
    /// Base64 of the digits as a big-endian integer.
    Decimal {
        scale: i32,
    },
    Days,
    /// Since 1970, in units of so many nanoseconds.
    Instant(i64),
    /// Since midnight, likewise.
    Clock(i64),
    Bytes,
    List(Box<Encoding>),
}

/// The encoding of a field in a Kafka Connect schema, and the type that holds its values.
pub fn of_field(field: &serde_json::Value) -> (Encoding, DataType) {
    let parameter = |name: &str| field["parameters"][name].as_str().and_then(|text| text.parse::<i32>().ok());
    let logical = field["name"].as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default();
    match (field["type"].as_str().unwrap_or_default(), logical) {
        ("bytes", "Decimal") => {
            let scale = parameter("scale").unwrap_or(0);
            let precision = parameter("connect.decimal.precision").unwrap_or(38);
            (Encoding::Decimal { scale }, types::decimal(precision - scale, scale).unwrap_or(DataType::Utf8))
        }
        (_, "VariableScaleDecimal") => (Encoding::Decimal { scale: 0 }, DataType::Utf8),
        ("int32", "Date") => (Encoding::Days, DataType::Date32),
        ("int64", "Timestamp") => (Encoding::Instant(1_000_000), types::timestamp()),
        ("int64", "MicroTimestamp") => (Encoding::Instant(1000), types::timestamp()),
        ("int64", "NanoTimestamp") => (Encoding::Instant(1), DataType::Utf8),
        ("int32", "Time") => (Encoding::Clock(1_000_000), DataType::Utf8),
        ("int64", "MicroTime") => (Encoding::Clock(1000), DataType::Utf8),
        ("int64", "NanoTime") => (Encoding::Clock(1), DataType::Utf8),
        ("string", "ZonedTimestamp") => (Encoding::Plain, types::timestamp_tz()),
        ("bytes", _) => (Encoding::Bytes, DataType::Binary),
        ("array", _) => {
            let (encoding, data_type) = of_field(&field["items"]);
            (Encoding::List(Box::new(encoding)), types::list(data_type))
        }
        ("boolean", _) => (Encoding::Plain, DataType::Boolean),
        ("int8" | "int16", _) => (Encoding::Plain, DataType::Int16),
        ("int32", _) => (Encoding::Plain, DataType::Int32),
        ("int64", _) => (Encoding::Plain, DataType::Int64),
        ("float" | "float32", _) => (Encoding::Plain, DataType::Float32),
        ("double" | "float64", _) => (Encoding::Plain, DataType::Float64),
        _ => (Encoding::Plain, DataType::Utf8),
    }
}

pub const AMBIGUOUS: &str =
    " (if the events have no schema, 'decimals' and 'timestampUnit' say how they are written)";

#[inline]
fn guess(value: Value, data_type: &DataType, hints: Hints) -> Result<Encoding, Unfit> {
    Ok(match (value, data_type) {
        (Value::Object(_), DataType::Decimal128(..)) => Encoding::Decimal { scale: 0 },
        (Value::String(digits), &DataType::Decimal128(_, scale)) => {
            let base64 = match hints.base64_decimals {
                Some(base64) => base64,
                None if digits.raw.contains(&b'.') => false,
                None if text::number(digits.raw).is_none() => true,
                // "1234" is a number, and base64 too.
                None if STANDARD.decode(digits.raw).is_ok() => return Err(Unfit),
                None => false,
            };
            if base64 { Encoding::Decimal { scale: scale.into() } } else { Encoding::Plain }
        }
        (Value::Number(_), DataType::Date32) => Encoding::Days,
        (Value::Number(digits), DataType::Timestamp(..)) => {
            let by_size = match text::integer(digits).ok_or(Unfit)?.unsigned_abs() {
                ..100_000_000_000_000 => 1_000_000,
                100_000_000_000_000..300_000_000_000_000_000 => 1000,
                _ => 1,
            };
            Encoding::Instant(hints.nanos_in_timestamp_unit.unwrap_or(by_size))
        }
        (Value::String(_), DataType::Binary) => Encoding::Bytes,
        (Value::Array(_), DataType::List(_)) => Encoding::List(Box::default()),
        _ => Encoding::Plain,
    })
}

fn decimal_text(base64: Value, scale: i32, scratch: &mut Vec<u8>) -> Option<String> {
    let Value::String(base64) = base64 else { return None };
    text::from_twos_complement(&STANDARD.decode(base64.decoded(scratch)?).ok()?, scale)
}

pub fn push(
    column: &mut ColumnBuilder,
    value: Value,
    encoding: &Encoding,
    hints: Hints,
    scratch: &mut Vec<u8>,
) -> Result<(), Unfit> {
    let time = |unit: i64| {
        let nanos = i128::from(text::integer(value.raw())?) * i128::from(unit);
        chrono::DateTime::from_timestamp(
            nanos.div_euclid(1_000_000_000).try_into().ok()?,
            nanos.rem_euclid(1_000_000_000) as u32,
        )
    };
    let spelled = match (encoding, value) {
        (Encoding::Unknown, _) => {
            return push(column, value, &guess(value, column.data_type(), hints)?, hints, scratch);
        }
        (Encoding::List(encoding), Value::Array(array)) if column.data_type().is_nested() => {
            let mut item =
                |items: &mut ColumnBuilder, item| push(items, item, encoding, hints, scratch).map_err(|_| "");
            return column
                .push_list(|items| scan::items(array, |value| item(items, value)).map_err(|_| Unfit));
        }
        (Encoding::Bytes, Value::String(base64)) if *column.data_type() == DataType::Binary => {
            return column
                .push_bytes(&STANDARD.decode(base64.decoded(scratch).ok_or(Unfit)?).map_err(|_| Unfit)?);
        }
        (&Encoding::Decimal { scale }, Value::String(_)) => decimal_text(value, scale, scratch),
        (Encoding::Decimal { .. }, Value::Object(_)) => text::integer(value.get("scale").raw())
            .and_then(|scale| decimal_text(value.get("value"), scale.try_into().ok()?, scratch)),
        // A column that is declared as a number takes the number.
        (_, Value::Number(_)) if column.data_type().is_numeric() => {
            return super::push(column, value, Reading::Declared, scratch);
        }
        (&Encoding::Instant(unit @ 1000..), Value::Number(digits))
            if matches!(column.data_type(), DataType::Timestamp(..)) =>
        {
            return column.push_integer(
                text::integer(digits).and_then(|it| it.checked_mul(unit / 1000)).ok_or(Unfit)?,
            );
        }
        (Encoding::Days, Value::Number(_)) => {
            time(86_400_000_000_000).map(|time| time.format("%Y-%m-%d").to_string())
        }
        (&Encoding::Instant(unit), Value::Number(_)) => {
            time(unit).map(|time| time.format("%Y-%m-%d %H:%M:%S%.f").to_string())
        }
        // Hours are counted apart, because Postgres has a time 24:00:00.
        (&Encoding::Clock(unit), Value::Number(_)) => time(unit)
            .filter(|time| time.timestamp() >= 0)
            .map(|time| format!("{:02}:{}", time.timestamp() / 3600, time.format("%M:%S%.f"))),
        _ => return super::push(column, value, Reading::Declared, scratch),
    };
    column.push_text(spelled.ok_or(Unfit)?.as_bytes())
}
