//! Values, and how they are ordered.

use std::cmp::Ordering;
use std::sync::Arc;

use super::types::{Base, Type};

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Int(i64),
    /// The digits and the scale. Money too.
    Decimal(i128, u8),
    Float(f64),
    /// UTF-16, which need not be well formed.
    Text(Arc<[u16]>),
    /// A `uniqueidentifier` is its bytes as they are sent.
    Bytes(Arc<[u8]>),
    /// 100 ns since the year 1 (in UTC if there is an offset), and the offset in minutes.
    Time(i64, i16),
    Variant(Arc<(Type, Value)>),
}

pub type Row = Arc<[Value]>;

/// The bytes of a `uniqueidentifier`, the most significant first.
const GUID_ORDER: [usize; 16] = [10, 11, 12, 13, 14, 15, 8, 9, 6, 7, 4, 5, 0, 1, 2, 3];

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn int(&self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(*value),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<String> {
        match self {
            Self::Text(units) => Some(String::from_utf16_lossy(units)),
            _ => None,
        }
    }

    /// Both are of `kind`. NULL comes first.
    pub fn compare(&self, other: &Self, kind: &Type) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) if kind.base != Base::Guid => a.cmp(b),
            _ => self.sort_key(kind).cmp(&other.sort_key(kind)),
        }
    }

    pub fn sort_key(&self, kind: &Type) -> Vec<u8> {
        let mut key = Vec::new();
        self.write_sort_key(kind, &mut key);
        key
    }

    /// Bytes that sort as the value does, and of which none is the start of another.
    pub fn write_sort_key(&self, kind: &Type, key: &mut Vec<u8>) {
        key.push(u8::from(!self.is_null()));
        match self {
            Self::Null => {}
            Self::Int(value) | Self::Time(value, _) => key.extend((*value ^ i64::MIN).to_be_bytes()),
            Self::Decimal(digits, _) => key.extend((*digits ^ i128::MIN).to_be_bytes()),
            Self::Float(value) => {
                let bits = (value + 0.0).to_bits();
                key.extend(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }.to_be_bytes());
            }
            Self::Bytes(bytes) if kind.base == Base::Guid => key.extend(GUID_ORDER.map(|at| bytes[at])),
            Self::Bytes(bytes) => key.extend(bytes.iter().flat_map(|&byte| [1, byte]).chain([0])),
            Self::Text(text) => {
                key.extend(kind.collation.weights(text).flat_map(|unit| [1, (unit >> 8) as u8, unit as u8]));
                key.push(0);
            }
            Self::Variant(inner) => {
                key.push(inner.0.base as u8);
                inner.1.write_sort_key(&inner.0, key);
            }
        }
    }

    /// As `DATALENGTH` gives it.
    pub fn length(&self, kind: &Type) -> Option<usize> {
        Some(match self {
            Self::Null => return None,
            Self::Text(text) if kind.is_wide() => 2 * text.len(),
            Self::Text(text) => kind.collation.encode(text).len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Variant(inner) => return inner.1.length(&inner.0),
            _ => kind.max_length() as usize,
        })
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Value {
            fn from(value: $integer) -> Self {
                Self::Int(value as i64)
            }
        }
    )*};
}
from_integers!(bool, u8, i32, i64, usize);

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.encode_utf16().collect())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A row of anything that converts to values.
#[macro_export]
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::data::value::Value::from($value)),*] };
}
