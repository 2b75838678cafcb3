//! Functions over whole columns. A `LargeBinary` column holds values of any type, each after a tag.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use chrono::DateTime;
use weir_core::builder::ColumnBuilder;
use weir_core::{json, names, types};

use super::functions::Function;
use super::target::Target;
use super::value::Value;

/// What one call may make for a batch. A stage splits a batch that asks for more.
const MOST_BYTES: usize = 256 << 20;

fn tag(value: &Value, column: &mut LargeBinaryBuilder, scratch: &mut Vec<u8>) {
    scratch.clear();
    match value {
        Value::Null => return column.append_null(),
        Value::Integer(integer) => scratch.extend([b'i'].into_iter().chain(integer.to_le_bytes())),
        Value::Real(real) => scratch.extend([b'r'].into_iter().chain(real.to_le_bytes())),
        Value::Decimal(digits) => scratch.extend(b"d".iter().chain(digits.as_bytes())),
        Value::Text(text) => scratch.extend(b"t".iter().chain(text.as_bytes())),
        Value::Blob(bytes) => scratch.extend(b"b".iter().chain(bytes.iter())),
    }
    column.append_value(&*scratch);
}

fn untag(tagged: &[u8]) -> Value<'_> {
    match tagged {
        [b'i', rest @ ..] if let Ok(bytes) = rest.try_into() => Value::Integer(i64::from_le_bytes(bytes)),
        [b'r', rest @ ..] if let Ok(bytes) = rest.try_into() => Value::real(f64::from_le_bytes(bytes)),
        [b'd', rest @ ..] => Value::Decimal(String::from_utf8_lossy(rest)),
        [b't', rest @ ..] => Value::Text(String::from_utf8_lossy(rest)),
        [_, rest @ ..] => Value::Blob(rest.into()),
        [] => Value::Null,
    }
}

/// A column in one of the few types that values are read from. One of a single row stands for every row.
struct Argument {
    values: ArrayRef,
    is_decimal: bool,
}

impl Argument {
    fn new(values: &ArrayRef) -> Result<Self, String> {
        use DataType as T;
        let values = match values.data_type() {
            T::Null | T::Float32 | T::Float64 | T::Binary | T::LargeBinary => Ok(values.clone()),
            T::Timestamp(..) => cast(values, &types::storable(values.data_type())),
            own if own.is_integer() || *own == T::Boolean => cast(values, &T::Int64),
            own if own.is_nested() => Ok(json::texts(values).map_err(|error| error.message.clone())?),
            _ => cast(values, &T::Utf8),
        }
        .map(|cast| Self { values: cast, is_decimal: values.data_type().is_numeric() });
        values.map_err(|error| error.to_string())
    }

    fn get(&self, row: usize) -> Value<'_> {
        let (values, row) = (&self.values, if self.values.len() == 1 { 0 } else { row });
        match values.data_type() {
            _ if values.is_null(row) => Value::Null,
            DataType::Int64 => Value::Integer(values.as_primitive::<Int64Type>().value(row)),
            // As the digits that the source would show.
            DataType::Float32 => Value::real(
                values.as_primitive::<Float32Type>().value(row).to_string().parse().unwrap_or(f64::NAN),
            ),
            DataType::Float64 => Value::real(values.as_primitive::<Float64Type>().value(row)),
            DataType::Binary => Value::Blob(values.as_binary::<i32>().value(row).into()),
            DataType::LargeBinary => untag(values.as_binary::<i64>().value(row)),
            DataType::Utf8 if self.is_decimal => Value::exact(values.as_string::<i32>().value(row).into()),
            DataType::Utf8 => Value::Text(Cow::Borrowed(values.as_string::<i32>().value(row))),
            DataType::Timestamp(..) => {
                let micros = values.as_primitive::<TimestampMicrosecondType>().value(row);
                let pattern =
                    if micros % 1_000_000 == 0 { "%Y-%m-%d %H:%M:%S" } else { "%Y-%m-%d %H:%M:%S%.6f" };
                DateTime::from_timestamp_micros(micros)
                    .map_or(Value::Null, |it| Value::text(it.format(pattern).to_string()))
            }
            _ => Value::Null,
        }
    }
}

/// [`super::VALUE`]. The error is for the quarantine.
pub fn call(name: &str, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef, String> {
    let function = Function::find(name).filter(|it| it.arguments.contains(&arguments.len()));
    let function =
        function.ok_or_else(|| format!("there is no operation `{name}` on {} value(s)", arguments.len()))?;
    let arguments = arguments.iter().map(Argument::new).collect::<Result<Vec<_>, _>>()?;
    let (mut column, mut values, mut scratch) = (LargeBinaryBuilder::new(), Vec::new(), Vec::new());
    for row in 0..rows {
        values.clear();
        values.extend(arguments.iter().map(|argument| argument.get(row)));
        tag(&function.apply(&values)?, &mut column, &mut scratch);
        if column.values_slice().len() > MOST_BYTES {
            return Err(format!("`{name}` would make more than {} MiB", MOST_BYTES >> 20));
        }
    }
    Ok(Arc::new(column.finish()))
}

/// [`super::STORE`]. The error is for the quarantine.
pub fn store(target: Target, values: &ArrayRef, rows: usize) -> Result<ArrayRef, String> {
    let own = values.data_type();
    // Numbers of the source become text with every digit, and not as SQLite's reals do.
    let is_plain = target.data_type() == DataType::Utf8 && own.is_numeric();
    let argument = Argument::new(&if is_plain {
        cast(values, &DataType::Utf8).map_err(|it| it.to_string())?
    } else {
        values.clone()
    })?;
    let mut column = ColumnBuilder::new(&target.data_type(), rows);
    for value in (0..rows).map(|row| argument.get(row)) {
        target.push(&value, &mut column).map_err(|_| {
            format!("{} does not fit the data type {target}", names::excerpt(value.as_text().as_bytes()))
        })?;
    }
    column.finish().map_err(|error| error.message.clone())
}
