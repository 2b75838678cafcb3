//! Record keys as keyed 128-bit hashes. The encoding is a stored format: `_key` columns hold it.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use siphasher::sip128::SipHasher13;

use crate::{Error, Result, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u64, pub u64);

impl Key {
    pub const COLUMN: &str = "_key";

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let whole = u128::from_be_bytes(bytes);
        Self((whole >> 64) as u64, whole as u64)
    }

    /// The same key in another namespace.
    pub fn within(self, namespace: Self) -> Self {
        Self(self.0 ^ namespace.0, self.1 ^ namespace.1)
    }

    /// The inverse of [`Self::column`].
    pub fn from_column(hashes: &ArrayRef) -> Vec<Option<Self>> {
        match hashes.as_binary_opt::<i32>() {
            Some(hashes) => {
                hashes.iter().map(|bytes| Some(Self::from_bytes(bytes?.try_into().ok()?))).collect()
            }
            None => vec![None; hashes.len()],
        }
    }

    pub fn column(keys: impl Iterator<Item = Option<Self>>) -> ArrayRef {
        std::sync::Arc::new(keys.map(|key| key.map(Self::to_bytes)).collect::<BinaryArray>())
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.1);
    }
}

/// A key is a hash already.
#[derive(Default)]
pub struct Prehashed(u64);

impl Hasher for Prehashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, value: u64) {
        self.0 = value;
    }
}

pub type KeyMap<V> = HashMap<Key, V, BuildHasherDefault<Prehashed>>;

/// Keyed with a lake's own secret, so that a `_key` does not give away a masked key.
#[derive(Clone, Copy)]
pub struct KeyHasher(SipHasher13);

impl KeyHasher {
    pub fn new(secret: [u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(&secret))
    }

    pub fn bytes(&self, bytes: &[u8]) -> Key {
        let hash = self.0.hash(bytes);
        Key(hash.h1, hash.h2)
    }

    pub fn supports(data_type: &DataType) -> bool {
        !data_type.is_nested()
    }

    /// A key for each row; `None` where a column is NULL. Equal numbers hash alike whatever their
    /// width or scale, so keys survive a widened type.
    pub fn rows(&self, columns: &[ArrayRef]) -> Result<Vec<Option<Key>>> {
        let widened = columns.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let parts: Vec<Part> = widened.iter().map(Part::of).collect();
        let nullable: Vec<_> = columns.iter().filter_map(|column| column.nulls()).collect();
        let mut encoded = Vec::with_capacity(64);
        let hash_row = |row| {
            if nullable.iter().any(|nulls| nulls.is_null(row)) {
                return None;
            }
            encoded.clear();
            parts.iter().for_each(|part| part.encode(row, &mut encoded));
            Some(self.bytes(&encoded))
        };
        Ok((0..columns.first().map_or(0, |column| column.len())).map(hash_row).collect())
    }
}

fn widen(column: &ArrayRef) -> Result<ArrayRef> {
    let wide = match column.data_type() {
        DataType::Decimal128(..) => return Ok(column.clone()),
        DataType::Float32 | DataType::Float64 => DataType::Float64,
        DataType::Utf8 | DataType::Binary => DataType::Binary,
        other if KeyHasher::supports(other) => DataType::Int64,
        other => return Err(Error::new("key", format!("a key cannot be of type {}", types::name(other)))),
    };
    Ok(cast(column, &wide)?)
}

enum Part<'a> {
    Integer(&'a [i64]),
    Decimal(&'a [i128], i8),
    Float(&'a [f64]),
    Bytes(&'a BinaryArray),
}

impl<'a> Part<'a> {
    fn of(column: &'a ArrayRef) -> Self {
        match column.data_type() {
            DataType::Decimal128(_, scale) => {
                Self::Decimal(column.as_primitive::<Decimal128Type>().values(), *scale)
            }
            DataType::Float64 => Self::Float(column.as_primitive::<Float64Type>().values()),
            DataType::Binary => Self::Bytes(column.as_binary()),
            _ => Self::Integer(column.as_primitive::<Int64Type>().values()),
        }
    }

    fn encode(&self, row: usize, out: &mut Vec<u8>) {
        let mut tagged = |tag: u8, bytes: &[u8]| {
            out.push(tag);
            out.extend_from_slice(bytes);
        };
        match *self {
            Self::Integer(values) => tagged(b'i', &values[row].to_le_bytes()),
            Self::Decimal(values, mut scale) => {
                let mut value = values[row];
                while scale > 0 && value % 10 == 0 {
                    (value, scale) = (value / 10, scale - 1);
                }
                match i64::try_from(value) {
                    Ok(whole) if scale == 0 => tagged(b'i', &whole.to_le_bytes()),
                    _ => {
                        tagged(b'd', &value.to_le_bytes());
                        out.push(scale as u8);
                    }
                }
            }
            // Adding zero turns -0.0 into 0.0.
            Self::Float(values) => tagged(b'f', &(values[row] + 0.0).to_le_bytes()),
            Self::Bytes(values) => {
                tagged(b's', &values.value_length(row).to_le_bytes());
                out.extend_from_slice(values.value(row));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Int16Array, StringArray};

    use super::*;

    #[test]
    fn a_key_survives_a_widened_type() {
        let hasher = KeyHasher::new([7; 16]);
        let narrow = hasher.rows(&[Arc::new(Int16Array::from(vec![Some(70), None]))]).unwrap();
        let wide = Decimal128Array::from(vec![Some(7000), None]).with_precision_and_scale(30, 2).unwrap();
        assert_eq!(narrow, hasher.rows(&[Arc::new(wide)]).unwrap());
        assert!(narrow[0].is_some() && narrow[1].is_none());
    }

    #[test]
    fn the_parts_of_a_key_do_not_run_together() {
        let text = |values: [&str; 2]| Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
        let keys = KeyHasher::new([7; 16]).rows(&[text(["ab", "a"]), text(["c", "bc"])]).unwrap();
        assert_ne!(keys[0], keys[1]);
    }
}
