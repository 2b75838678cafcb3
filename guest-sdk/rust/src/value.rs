//! One value of any type, for plugins that work row by row or learn their types at `init`.

use std::borrow::Cow;

use crate::array::Array;
use crate::{Binary, DataType, Date, Decimal, Result, Scalar, Text, Timestamp, Type};

/// Text and bytes that were read borrow from the batch.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Int8(i8),
    Int16(i16),
    Int32(i32),
    Int64(i64),
    Float32(f32),
    Float64(f64),
    Decimal(Decimal),
    Text(Cow<'a, str>),
    Binary(Cow<'a, [u8]>),
    Date(Date),
    Timestamp(Timestamp),
    TimestampTz(Timestamp),
    List(Vec<Value<'a>>),
    /// The members, in the order of the type.
    Struct(Vec<Value<'a>>),
    Map(Vec<(Value<'a>, Value<'a>)>),
}

impl<'a> Value<'a> {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// A copy that outlives the batch.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(value) => Value::Boolean(value),
            Self::Int8(value) => Value::Int8(value),
            Self::Int16(value) => Value::Int16(value),
            Self::Int32(value) => Value::Int32(value),
            Self::Int64(value) => Value::Int64(value),
            Self::Float32(value) => Value::Float32(value),
            Self::Float64(value) => Value::Float64(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Text(value) => value.into_owned().into(),
            Self::Binary(value) => value.into_owned().into(),
            Self::Date(value) => Value::Date(value),
            Self::Timestamp(value) => Value::Timestamp(value),
            Self::TimestampTz(value) => Value::TimestampTz(value),
            Self::List(items) => Value::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Struct(members) => Value::Struct(members.into_iter().map(Self::into_owned).collect()),
            Self::Map(entries) => Value::Map(
                entries.into_iter().map(|(key, value)| (key.into_owned(), value.into_owned())).collect(),
            ),
        }
    }

    pub(crate) fn read(array: &'a Array, index: usize) -> Self {
        if !array.is_valid(index) {
            return Self::Null;
        }
        let children = &array.children;
        match array.data_type {
            DataType::Boolean => bool::read(array, index).into(),
            DataType::Int8 => i8::read(array, index).into(),
            DataType::Int16 => i16::read(array, index).into(),
            DataType::Int32 => i32::read(array, index).into(),
            DataType::Int64 => i64::read(array, index).into(),
            DataType::Float32 => f32::read(array, index).into(),
            DataType::Float64 => f64::read(array, index).into(),
            DataType::Decimal { .. } => Decimal::read(array, index).into(),
            DataType::Text => Text::read(array, index).into(),
            DataType::Binary => Binary::read(array, index).into(),
            DataType::Date => Date::read(array, index).into(),
            DataType::Timestamp => Self::Timestamp(Timestamp::read(array, index)),
            DataType::TimestampTz => Self::TimestampTz(Timestamp::read(array, index)),
            DataType::List(_) => {
                Self::List(array.range(index).map(|at| Self::read(&children[0], at)).collect())
            }
            DataType::Struct(_) => Self::Struct(children.iter().map(|it| Self::read(it, index)).collect()),
            DataType::Map(..) => {
                let entry = &children[0].children;
                let read = |at| (Self::read(&entry[0], at), Self::read(&entry[1], at));
                Self::Map(array.range(index).map(read).collect())
            }
        }
    }

    /// Fails unless a column of this type holds the value exactly. The error does not repeat the value.
    pub(crate) fn check(&self, data_type: &DataType) -> Result<()> {
        match (self, data_type) {
            (Self::Null, _)
            | (Self::Boolean(_), DataType::Boolean)
            | (Self::Int8(_), DataType::Int8)
            | (Self::Int16(_), DataType::Int16)
            | (Self::Int32(_), DataType::Int32)
            | (Self::Int64(_), DataType::Int64)
            | (Self::Float32(_), DataType::Float32)
            | (Self::Float64(_), DataType::Float64)
            | (Self::Text(_), DataType::Text)
            | (Self::Binary(_), DataType::Binary) => Ok(()),
            (Self::Date(date), DataType::Date) => date.check(),
            (Self::Timestamp(time), DataType::Timestamp)
            | (Self::TimestampTz(time), DataType::TimestampTz) => time.date().check(),
            (Self::Decimal(value), &DataType::Decimal { precision, scale }) => {
                match value.fit(precision, scale) {
                    Some(_) => Ok(()),
                    None => Err(format!("the number has too many digits for {data_type}").into()),
                }
            }
            (Self::List(items), DataType::List(item)) => items.iter().try_for_each(|it| it.check(item)),
            (Self::Struct(values), DataType::Struct(members)) if values.len() == members.len() => {
                values.iter().zip(members).try_for_each(|(value, member)| value.check(&member.data_type))
            }
            (Self::Map(entries), DataType::Map(keys, values)) => {
                entries.iter().try_for_each(|(key, value)| {
                    if key.is_null() {
                        return Err("the key of a map must not be NULL".into());
                    }
                    key.check(keys)?;
                    value.check(values)
                })
            }
            _ => Err(format!("the value is not of type {data_type}").into()),
        }
    }

    /// Appends a value that has passed [`Self::check`].
    pub(crate) fn write(&self, array: &mut Array) {
        match self {
            Self::Null => array.push_null(),
            Self::Boolean(value) => bool::write(array, *value),
            Self::Int8(value) => i8::write(array, *value),
            Self::Int16(value) => i16::write(array, *value),
            Self::Int32(value) => i32::write(array, *value),
            Self::Int64(value) => i64::write(array, *value),
            Self::Float32(value) => f32::write(array, *value),
            Self::Float64(value) => f64::write(array, *value),
            Self::Text(value) => Text::write(array, value),
            Self::Binary(value) => Binary::write(array, value),
            Self::Date(value) => Date::write(array, *value),
            Self::Timestamp(value) | Self::TimestampTz(value) => Timestamp::write(array, *value),
            Self::Decimal(value) => {
                let DataType::Decimal { scale, .. } = array.data_type else { unreachable!("it was checked") };
                let value = value.rescale(scale).expect("it was checked");
                array.data.extend_from_slice(&value.unscaled.to_le_bytes());
                array.count(true);
            }
            Self::List(items) => {
                items.iter().for_each(|item| item.write(&mut array.children[0]));
                array.close(true);
            }
            Self::Struct(values) => {
                values.iter().zip(&mut array.children).for_each(|(value, member)| value.write(member));
                array.close(true);
            }
            Self::Map(entries) => {
                let entry = &mut array.children[0];
                for (key, value) in entries {
                    key.write(&mut entry.children[0]);
                    value.write(&mut entry.children[1]);
                    entry.close(true);
                }
                array.close(true);
            }
        }
    }
}

macro_rules! from {
    ($($type:ty => $variant:ident),* $(,)?) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

// A `Timestamp` is left out: it may be either of two variants.
from! {
    bool => Boolean,
    i8 => Int8,
    i16 => Int16,
    i32 => Int32,
    i64 => Int64,
    f32 => Float32,
    f64 => Float64,
    Decimal => Decimal,
    &'a str => Text,
    String => Text,
    &'a [u8] => Binary,
    Vec<u8> => Binary,
    Date => Date,
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
