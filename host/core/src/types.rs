//! The column types that a Delta table can hold, and exact conversions between types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, UInt32Array,
    new_null_array,
};
use arrow::compute::take;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Fields, Schema, SchemaRef, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;

use crate::{Error, Result, names, text};

pub const MAX_COLUMNS: usize = 4096;
pub const MAX_NAME_BYTES: usize = 1024;

/// Fails unless a table may have these columns.
pub fn check_limits(fields: &[impl std::borrow::Borrow<Field>]) -> Result<()> {
    if fields.len() > MAX_COLUMNS {
        return Err(Error::new("limit", format!("a table may have at most {MAX_COLUMNS} columns")));
    }
    let Some(name) = fields.iter().map(|it| it.borrow().name()).find(|it| it.len() > MAX_NAME_BYTES) else {
        return Ok(());
    };
    let name = names::excerpt(name.as_bytes());
    Err(Error::new("limit", format!("the name of the column {name} is longer than {MAX_NAME_BYTES} bytes")))
}

pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, None)
}

pub fn timestamp_tz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn list(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub fn map(key: DataType, value: DataType) -> DataType {
    let pair = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(pair), false)), false)
}

/// The key and value types of a map's entries.
pub fn map_parts(entries: &Field) -> Option<(&DataType, &DataType)> {
    match entries.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => Some((pair[0].data_type(), pair[1].data_type())),
        _ => None,
    }
}

/// The type that stores values of any Arrow type. What Delta has no type for becomes text.
pub fn storable(data_type: &DataType) -> DataType {
    use DataType as T;
    match data_type {
        T::Boolean | T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::Float32 | T::Float64 => data_type.clone(),
        T::UInt8 => T::Int16,
        T::UInt16 => T::Int32,
        T::UInt32 => T::Int64,
        T::UInt64 => T::Decimal128(20, 0),
        T::Float16 => T::Float32,
        T::Decimal32(p, s) | T::Decimal64(p, s) | T::Decimal128(p, s) | T::Decimal256(p, s) => {
            decimal(i32::from(*p) - i32::from(*s), i32::from(*s)).unwrap_or(T::Utf8)
        }
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Date32 | T::Date64 => T::Date32,
        T::Timestamp(_, None) => timestamp(),
        T::Timestamp(_, Some(_)) => timestamp_tz(),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) => {
            list(storable(item.data_type()))
        }
        T::Struct(fields) => T::Struct(fields.iter().map(|field| storable_field(field)).collect()),
        T::Map(entries, _) => map_parts(entries).map_or(T::Utf8, |(k, v)| map(storable(k), storable(v))),
        T::Dictionary(_, values) => storable(values),
        _ => T::Utf8,
    }
}

pub fn storable_field(field: &Field) -> Field {
    Field::new(field.name(), storable(field.data_type()), true)
}

/// The decimal with these digits before and after the point, if there is one.
pub fn decimal(whole_digits: i32, scale: i32) -> Option<DataType> {
    let (whole_digits, scale) = (whole_digits.max(0), scale.max(0));
    (1..=38)
        .contains(&(whole_digits + scale))
        .then(|| DataType::Decimal128((whole_digits + scale) as u8, scale as i8))
}

/// The digits before and after the point that an exact number type needs.
pub fn digits(data_type: &DataType) -> Option<(i32, i32)> {
    match data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(p, s) => Some((i32::from(*p) - i32::from(*s), i32::from(*s))),
        _ => None,
    }
}

/// The narrowest storable type that holds every value of both, if there is one.
pub fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType as T;
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (T::Float32, T::Float64) | (T::Float64, T::Float32) => Some(T::Float64),
        (T::List(a), T::List(b)) => wider(a.data_type(), b.data_type()).map(list),
        (T::Map(a, _), T::Map(b, _)) => {
            let (a, b) = (map_parts(a)?, map_parts(b)?);
            Some(map(wider(a.0, b.0)?, wider(a.1, b.1)?))
        }
        (T::Struct(a), T::Struct(b)) => {
            let mut members: Vec<Field> = a.iter().map(|member| member.as_ref().clone()).collect();
            for new in b {
                match members.iter_mut().find(|member| names::same(member.name(), new.name())) {
                    Some(member) => member.set_data_type(wider(member.data_type(), new.data_type())?),
                    None => members.push(new.as_ref().clone()),
                }
            }
            Some(T::Struct(members.into()))
        }
        _ => {
            let (x, y) = (digits(a)?, digits(b)?);
            if a.is_integer() && b.is_integer() {
                return Some(if x > y { a.clone() } else { b.clone() });
            }
            decimal(x.0.max(y.0), x.1.max(y.1))
        }
    }
}

/// A type as SQL spells it.
pub fn name(data_type: &DataType) -> String {
    use DataType as T;
    match data_type {
        T::Boolean => "BOOLEAN".into(),
        T::Int8 => "TINYINT".into(),
        T::Int16 => "SMALLINT".into(),
        T::Int32 => "INT".into(),
        T::Int64 => "BIGINT".into(),
        T::Float32 => "REAL".into(),
        T::Float64 => "DOUBLE".into(),
        T::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        T::Utf8 => "TEXT".into(),
        T::Binary => "BYTEA".into(),
        T::Date32 => "DATE".into(),
        T::Timestamp(_, None) => "TIMESTAMP".into(),
        T::Timestamp(_, Some(_)) => "TIMESTAMPTZ".into(),
        T::List(item) => format!("{}[]", name(item.data_type())),
        T::Struct(fields) => {
            let member =
                |field: &Arc<Field>| format!("{} {}", names::quoted(field.name()), name(field.data_type()));
            format!("STRUCT<{}>", fields.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        T::Map(entries, _) => {
            map_parts(entries).map_or("MAP".into(), |(k, v)| format!("MAP<{}, {}>", name(k), name(v)))
        }
        other => other.to_string(),
    }
}

/// The column of that name: the exact one, or else one that differs in case.
pub fn find(schema: &Schema, name: &str) -> Option<usize> {
    let position =
        |same: fn(&str, &str) -> bool| schema.fields().iter().position(|field| same(field.name(), name));
    position(|a, b| a == b).or_else(|| position(names::same))
}

pub fn column_names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

pub fn require(schema: &Schema, name: &str) -> Result<usize> {
    find(schema, name).ok_or_else(|| Error::unknown("column", name, column_names(schema)))
}

/// Lists and bytes without what is beyond their rows; other values as they are.
pub fn compact(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !(values.data_type().is_nested() || values.data_type().is_binary()) {
        return Ok(values.clone());
    }
    take(values, &UInt32Array::from_iter_values(0..values.len() as u32), None)
}

/// Casts to a type that is [`wider`] by members of structs, which are matched by name.
fn grow(values: &ArrayRef, to: &DataType) -> Option<Result<ArrayRef, String>> {
    let made = |made: Result<ArrayRef, ArrowError>| made.map_err(|error| error.to_string());
    Some(match (values.data_type(), to) {
        (DataType::Struct(own), DataType::Struct(wanted))
            if own.iter().all(|it| wanted.iter().any(|other| names::same(it.name(), other.name()))) =>
        {
            let members = values.as_struct();
            let member =
                |field: &Arc<Field>| match own.iter().position(|it| names::same(it.name(), field.name())) {
                    Some(index) => cast_exactly(members.column(index), field.data_type()),
                    None => Ok(new_null_array(field.data_type(), members.len())),
                };
            let columns = wanted.iter().map(member).collect::<Result<_, _>>();
            columns.and_then(|it| {
                made(
                    StructArray::try_new(wanted.clone(), it, members.nulls().cloned())
                        .map(|it| Arc::new(it) as _),
                )
            })
        }
        (DataType::List(_), DataType::List(item)) if item.data_type().is_nested() => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            cast_exactly(&items, item.data_type()).and_then(|it| {
                made(ListArray::try_new(item.clone(), offsets, it, nulls).map(|it| Arc::new(it) as _))
            })
        }
        (DataType::Map(..), DataType::Map(entry, sorted)) => {
            let ((key, value), (_, offsets, entries, nulls, _)) =
                (map_parts(entry)?, values.as_map().clone().into_parts());
            let DataType::Struct(parts) = entry.data_type() else { return None };
            let columns = entries
                .columns()
                .iter()
                .zip([key, value])
                .map(|(column, to)| cast_exactly(column, to))
                .collect::<Result<_, _>>();
            columns.and_then(|columns| {
                let entries = StructArray::try_new(parts.clone(), columns, None);
                made(
                    entries
                        .and_then(|it| MapArray::try_new(entry.clone(), offsets, it, nulls, *sorted))
                        .map(|it| Arc::new(it) as _),
                )
            })
        }
        _ => return None,
    })
}

/// Casts, and fails where a value would change. The error is for the quarantine.
pub fn cast_exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    let from = values.data_type();
    if from == to {
        return Ok(values.clone());
    }
    // Arrow casts all that a slice of lists or bytes was cut from.
    let values = &compact(values).map_err(|error| error.to_string())?;
    if let Some(grown) = grow(values, to) {
        return grown;
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let converted = cast_with_options(values, to, &strict).map_err(|error| error.to_string())?;
    if may_round(from, to) {
        let back = cast_with_options(&converted, from, &strict).map_err(|error| error.to_string())?;
        if back.to_data() != values.to_data() {
            return Err(format!("it would lose digits as {}", name(to)));
        }
    }
    Ok(converted)
}

/// Fails if a value is beyond what its type may hold in a table. The error is for the quarantine.
pub fn check_range(values: &dyn Array) -> Result<(), String> {
    let fits = match values.data_type() {
        DataType::Decimal128(digits, _) => {
            values.as_primitive::<Decimal128Type>().validate_decimal_precision(*digits).is_ok()
        }
        DataType::Date32 => {
            values.as_primitive::<Date32Type>().iter().flatten().all(|day| text::DAYS.contains(&day.into()))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            values.as_primitive::<TimestampMicrosecondType>().iter().flatten().all(text::timestamp_in_range)
        }
        DataType::List(item)
            if [DataType::Utf8, DataType::Int32, DataType::Int64].contains(item.data_type()) =>
        {
            true
        }
        DataType::List(_) => {
            return values.as_list::<i32>().iter().flatten().try_for_each(|items| check_range(&items));
        }
        DataType::Struct(_) => {
            return values.as_struct().columns().iter().try_for_each(|member| check_range(member));
        }
        _ => true,
    };
    if fits { Ok(()) } else { Err(format!("a value does not fit {}", name(values.data_type()))) }
}

fn may_round(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Timestamp(a, _), DataType::Timestamp(b, _)) => a > b,
        (DataType::List(a) | DataType::LargeList(a), DataType::List(b))
        | (DataType::Map(a, _), DataType::Map(b, _)) => may_round(a.data_type(), b.data_type()),
        (DataType::Struct(a), DataType::Struct(b)) => {
            a.iter().zip(b).any(|(a, b)| may_round(a.data_type(), b.data_type()))
        }
        (DataType::Null | DataType::Dictionary(..), _) | (_, DataType::Utf8 | DataType::Binary) => false,
        _ => wider(from, to).as_ref() != Some(to),
    }
}

/// A batch that keeps its row count even without columns.
pub fn batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// The rows in the shape of `schema`: columns matched by name, widened, and NULL where missing.
pub fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let own = rows.schema_ref();
    if own.fields() == schema.fields() {
        return Ok(rows.clone());
    }
    let column = |(index, field): (usize, &Arc<Field>)| {
        let in_place = own.fields().get(index).is_some_and(|own| own.name() == field.name());
        match if in_place { Some(index) } else { find(own, field.name()) } {
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
            Some(found) => cast_exactly(rows.column(found), field.data_type())
                .map_err(|reason| Error::new("type-change", format!("column `{}`: {reason}", field.name()))),
        }
    };
    batch(
        schema.clone(),
        schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?,
        rows.num_rows(),
    )
}

/// Whether every member of a struct in `from` has one of its name in `to`. Arrow would else cast them by place.
pub fn has_members_of(to: &DataType, from: &DataType) -> bool {
    match (to, from) {
        (DataType::Struct(to), DataType::Struct(from)) => from.iter().all(|own| {
            to.iter().any(|it| {
                names::same(it.name(), own.name()) && has_members_of(it.data_type(), own.data_type())
            })
        }),
        (DataType::List(to), DataType::List(from)) => has_members_of(to.data_type(), from.data_type()),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, TimestampNanosecondArray};

    use super::*;

    #[test]
    fn widening_holds_both_sides_or_refuses() {
        use DataType as T;
        assert_eq!(wider(&T::Int32, &T::Int64), Some(T::Int64));
        assert_eq!(wider(&T::Int64, &T::Decimal128(5, 2)), Some(T::Decimal128(21, 2)));
        assert_eq!(wider(&T::Decimal128(38, 0), &T::Decimal128(5, 2)), None);
        assert_eq!(wider(&T::Int64, &T::Float64), None);
    }

    #[test]
    fn a_cast_that_rounds_is_refused() {
        let nanos = |value| Arc::new(TimestampNanosecondArray::from(vec![value])) as ArrayRef;
        assert!(cast_exactly(&nanos(1_000), &timestamp()).is_ok());
        assert!(cast_exactly(&nanos(1_001), &timestamp()).is_err());
        assert!(
            cast_exactly(&(Arc::new(Float64Array::from(vec![1.5])) as ArrayRef), &DataType::Int64).is_err()
        );
    }
}
