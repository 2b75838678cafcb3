//! The Rust types that a plain function may take and return.

use crate::{
    Any, Binary, Column, DataType, Date, Decimal, Error, Fixed, Integer, List, Result, Text, Timestamp,
    TimestampTz, Type, Utc, Value,
};

/// A Rust type that stands for exactly one column type.
pub trait Typed {
    fn column_type() -> DataType;
}

/// The type of a parameter.
pub trait Argument<'a>: Sized {
    /// The columns that it reads.
    type Type: Type;

    /// `None` if it cannot hold a NULL that it is given.
    fn from_column(value: Option<<Self::Type as Type>::Value<'a>>) -> Option<Self>;
}

/// A result for one column.
pub trait Returned<'a>: Typed {
    fn into_value(self) -> Value<'a>;
}

/// What a function makes of one row: a [`Returned`], a tuple of them for several columns, `()` for a rule,
/// or a `Result` of these. [`reject`](crate::reject) rejects the row, and any other error fails the call.
pub trait Answer<'a> {
    type Values: AsRef<[Value<'a>]>;

    fn types() -> Vec<DataType>;
    fn values(self) -> Result<Self::Values>;
    fn nulls() -> Self::Values;
}

macro_rules! arguments {
    ($($type:ty: $column:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> Argument<'a> for $type {
            type Type = $column;

            fn from_column(value: Option<<$column as Type>::Value<'a>>) -> Option<Self> {
                value.map($convert)
            }
        }
    )*};
}

arguments! {
    bool: bool => Into::into,
    i8: i8 => Into::into,
    i16: i16 => Into::into,
    i32: i32 => Into::into,
    i64: Integer => Into::into,
    f32: f32 => Into::into,
    f64: f64 => Into::into,
    Decimal: Decimal => Into::into,
    &'a str: Text => Into::into,
    &'a [u8]: Binary => Into::into,
    Date: Date => Into::into,
    Timestamp: Timestamp => Into::into,
    Utc: TimestampTz => Utc,
    Value<'a>: Any => Into::into,
}

macro_rules! results {
    ($($type:ty: $kind:ident => $convert:expr),* $(,)?) => {$(
        impl Typed for $type {
            fn column_type() -> DataType {
                DataType::$kind
            }
        }

        impl<'a> Returned<'a> for $type {
            fn into_value(self) -> Value<'a> {
                $convert(self)
            }
        }
    )*};
}

results! {
    bool: Boolean => Value::from,
    i8: Int8 => Value::from,
    i16: Int16 => Value::from,
    i32: Int32 => Value::from,
    i64: Int64 => Value::from,
    f32: Float32 => Value::from,
    f64: Float64 => Value::from,
    String: Text => Value::from,
    Vec<u8>: Binary => Value::from,
    Date: Date => Value::from,
    Timestamp: Timestamp => Value::Timestamp,
    Utc: TimestampTz => |Utc(time)| Value::TimestampTz(time),
}

impl Typed for &str {
    fn column_type() -> DataType {
        DataType::Text
    }
}

impl<'a, 'text: 'a> Returned<'a> for &'text str {
    fn into_value(self) -> Value<'a> {
        self.into()
    }
}

impl Typed for &[u8] {
    fn column_type() -> DataType {
        DataType::Binary
    }
}

impl<'a, 'bytes: 'a> Returned<'a> for &'bytes [u8] {
    fn into_value(self) -> Value<'a> {
        self.into()
    }
}

impl<const PRECISION: u8, const SCALE: u8> Typed for Fixed<PRECISION, SCALE> {
    fn column_type() -> DataType {
        DataType::Decimal { precision: PRECISION, scale: SCALE }
    }
}

impl<const PRECISION: u8, const SCALE: u8> Argument<'_> for Fixed<PRECISION, SCALE> {
    type Type = Decimal;

    fn from_column(value: Option<Decimal>) -> Option<Self> {
        value.map(Self)
    }
}

impl<'a, const PRECISION: u8, const SCALE: u8> Returned<'a> for Fixed<PRECISION, SCALE> {
    fn into_value(self) -> Value<'a> {
        self.0.into()
    }
}

impl<T: Typed> Typed for Option<T> {
    fn column_type() -> DataType {
        T::column_type()
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Option<T> {
    type Type = T::Type;

    fn from_column(value: Option<<T::Type as Type>::Value<'a>>) -> Option<Self> {
        Some(T::from_column(value))
    }
}

impl<'a, T: Returned<'a>> Returned<'a> for Option<T> {
    fn into_value(self) -> Value<'a> {
        self.map_or(Value::Null, T::into_value)
    }
}

impl<T: Typed> Typed for Vec<T> {
    fn column_type() -> DataType {
        DataType::list(T::column_type())
    }
}

impl<'a, T: Argument<'a>> Argument<'a> for Vec<T> {
    type Type = List<T::Type>;

    fn from_column(items: Option<Column<'a, T::Type>>) -> Option<Self> {
        items?.iter().map(T::from_column).collect()
    }
}

impl<'a, T: Returned<'a>> Returned<'a> for Vec<T> {
    fn into_value(self) -> Value<'a> {
        Value::List(self.into_iter().map(T::into_value).collect())
    }
}

impl<'a, T: Returned<'a>> Answer<'a> for T {
    type Values = [Value<'a>; 1];

    fn types() -> Vec<DataType> {
        vec![T::column_type()]
    }

    fn values(self) -> Result<Self::Values> {
        Ok([self.into_value()])
    }

    fn nulls() -> Self::Values {
        [Value::Null]
    }
}

impl<'a, T: Answer<'a>, E: Into<Error>> Answer<'a> for Result<T, E> {
    type Values = T::Values;

    fn types() -> Vec<DataType> {
        T::types()
    }

    fn values(self) -> Result<Self::Values> {
        self.map_err(Into::into)?.values()
    }

    fn nulls() -> Self::Values {
        T::nulls()
    }
}

macro_rules! tuple {
    ($count:literal $(, $type:ident $index:tt)*) => {
        impl<'a, $($type: Returned<'a>),*> Answer<'a> for ($($type,)*) {
            type Values = [Value<'a>; $count];

            fn types() -> Vec<DataType> {
                vec![$($type::column_type()),*]
            }

            fn values(self) -> Result<Self::Values> {
                Ok([$(self.$index.into_value()),*])
            }

            fn nulls() -> Self::Values {
                std::array::from_fn(|_| Value::Null)
            }
        }
    };
}

tuple!(0);
tuple!(2, A 0, B 1);
tuple!(3, A 0, B 1, C 2);
tuple!(4, A 0, B 1, C 2, D 3);
tuple!(5, A 0, B 1, C 2, D 3, E 4);
tuple!(6, A 0, B 1, C 2, D 3, E 4, F 5);
