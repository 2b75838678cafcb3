//! The Rust types that stand for column types, and how each reads and writes one value.

use std::marker::PhantomData;

use crate::array::{Array, bit, push_bit};
use crate::{Column, DataType, Date, Decimal, Entries, Record, Result, Timestamp, Value};

/// A way to read a column: the `T` of [`Column`], [`crate::Builder`] and their handles.
pub trait Type: 'static {
    /// One value that is not NULL. It borrows from the batch.
    type Value<'a>;

    fn accepts(data_type: &DataType) -> bool;

    /// What it accepts, in words.
    fn describe() -> String;

    #[doc(hidden)]
    fn read(array: &Array, index: usize) -> Self::Value<'_>;
}

/// A [`Type`] that stands for exactly one column type.
pub trait Exact: Type {
    fn data_type() -> DataType;
}

/// A [`Type`] whose values are written whole and always fit.
pub trait Scalar: Type {
    #[doc(hidden)]
    fn write(array: &mut Array, value: Self::Value<'_>);
}

/// Text, as `&str`.
pub enum Text {}
/// Bytes, as `&[u8]`.
pub enum Binary {}
/// A timestamp with a zone, as a [`Timestamp`] in UTC.
pub enum TimestampTz {}
/// An integer of any width, read as `i64`.
pub enum Integer {}
/// Any type, as a [`Value`].
pub enum Any {}
/// A struct, as a [`Record`].
pub enum Struct {}
/// A list, as a [`Column`] of its items.
pub struct List<T>(PhantomData<T>);
/// A map, as [`Entries`].
pub struct Map<K, V>(PhantomData<(K, V)>);

/// Fails unless `T` accepts the type.
pub(crate) fn expect<T: Type>(data_type: &DataType) -> Result<()> {
    match T::accepts(data_type) {
        true => Ok(()),
        false => Err(format!("expected {}, found {data_type}", T::describe()).into()),
    }
}

macro_rules! scalar {
    ($type:ty, $kind:ident, $value:ty, $read:expr, $write:expr) => {
        impl Type for $type {
            type Value<'a> = $value;

            fn accepts(data_type: &DataType) -> bool {
                matches!(data_type, DataType::$kind)
            }

            fn describe() -> String {
                DataType::$kind.to_string()
            }

            #[inline]
            fn read(array: &Array, index: usize) -> Self::Value<'_> {
                let read: for<'a> fn(&'a Array, usize) -> $value = $read;
                read(array, index)
            }
        }

        impl Exact for $type {
            fn data_type() -> DataType {
                DataType::$kind
            }
        }

        impl Scalar for $type {
            #[inline]
            fn write(array: &mut Array, value: Self::Value<'_>) {
                let write: for<'a> fn(&mut Array, $value) = $write;
                write(array, value)
            }
        }
    };
}

macro_rules! number {
    ($($type:ty: $kind:ident),*) => {$(
        scalar!($type, $kind, $type, |array, index| <$type>::from_le_bytes(array.fixed(index)), |array, value| {
            array.data.extend_from_slice(&value.to_le_bytes());
            array.count(true);
        });
    )*};
}

number!(i8: Int8, i16: Int16, i32: Int32, i64: Int64, f32: Float32, f64: Float64);

scalar!(bool, Boolean, bool, |array, index| bit(&array.data, index), |array, value| {
    push_bit(&mut array.data, array.len, value);
    array.count(true);
});

scalar!(Text, Text, &'a str, |array, index| &array.text[array.range(index)], |array, value| {
    array.text.push_str(value);
    array.count_until(array.text.len(), true);
});

scalar!(Binary, Binary, &'a [u8], |array, index| &array.data[array.range(index)], |array, value| {
    array.data.extend_from_slice(value);
    array.count_until(array.data.len(), true);
});

scalar!(Date, Date, Date, |array, index| Date { days: i32::read(array, index) }, |array, value| {
    i32::write(array, value.days);
});

scalar!(
    Timestamp,
    Timestamp,
    Timestamp,
    |array, index| Timestamp { micros: i64::read(array, index) },
    |array, value| i64::write(array, value.micros)
);

scalar!(TimestampTz, TimestampTz, Timestamp, Timestamp::read, |array, value| Timestamp::write(array, value));

impl Type for Decimal {
    type Value<'a> = Decimal;

    fn accepts(data_type: &DataType) -> bool {
        matches!(data_type, DataType::Decimal { .. })
    }

    fn describe() -> String {
        "decimal".into()
    }

    #[inline]
    fn read(array: &Array, index: usize) -> Decimal {
        let DataType::Decimal { scale, .. } = array.data_type else { unreachable!("the type was checked") };
        Decimal::new(i128::from_le_bytes(array.fixed(index)), scale)
    }
}

impl Type for Integer {
    type Value<'a> = i64;

    fn accepts(data_type: &DataType) -> bool {
        matches!(data_type, DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64)
    }

    fn describe() -> String {
        "integer".into()
    }

    #[inline]
    fn read(array: &Array, index: usize) -> i64 {
        match array.data_type {
            DataType::Int8 => i8::read(array, index).into(),
            DataType::Int16 => i16::read(array, index).into(),
            DataType::Int32 => i32::read(array, index).into(),
            _ => i64::read(array, index),
        }
    }
}

impl Type for Any {
    type Value<'a> = Value<'a>;

    fn accepts(_: &DataType) -> bool {
        true
    }

    fn describe() -> String {
        "any".into()
    }

    fn read(array: &Array, index: usize) -> Value<'_> {
        Value::read(array, index)
    }
}

impl Type for Struct {
    type Value<'a> = Record<'a>;

    fn accepts(data_type: &DataType) -> bool {
        matches!(data_type, DataType::Struct(_))
    }

    fn describe() -> String {
        "struct".into()
    }

    fn read(array: &Array, index: usize) -> Record<'_> {
        Record { array, index }
    }
}

impl<T: Type> Type for List<T> {
    type Value<'a> = Column<'a, T>;

    fn accepts(data_type: &DataType) -> bool {
        matches!(data_type, DataType::List(item) if T::accepts(item))
    }

    fn describe() -> String {
        format!("list<{}>", T::describe())
    }

    fn read(array: &Array, index: usize) -> Column<'_, T> {
        Column::slice(&array.children[0], array.range(index))
    }
}

impl<T: Exact> Exact for List<T> {
    fn data_type() -> DataType {
        DataType::list(T::data_type())
    }
}

impl<K: Type, V: Type> Type for Map<K, V> {
    type Value<'a> = Entries<'a, K, V>;

    fn accepts(data_type: &DataType) -> bool {
        matches!(data_type, DataType::Map(key, value) if K::accepts(key) && V::accepts(value))
    }

    fn describe() -> String {
        format!("map<{}, {}>", K::describe(), V::describe())
    }

    fn read(array: &Array, index: usize) -> Entries<'_, K, V> {
        let entry = &array.children[0].children;
        Entries {
            keys: Column::slice(&entry[0], array.range(index)),
            values: Column::slice(&entry[1], array.range(index)),
        }
    }
}

impl<K: Exact, V: Exact> Exact for Map<K, V> {
    fn data_type() -> DataType {
        DataType::map(K::data_type(), V::data_type())
    }
}
