//! The buffers of one column, in Arrow's layout. They move to and from the contract without a copy.

use std::ops::Range;

use crate::bindings::types as wire;
use crate::{DataType, Result};

/// One node of a column, with the nodes below it. `pub` only because [`crate::Type`] mentions it.
pub struct Array {
    pub(crate) data_type: DataType,
    pub(crate) len: usize,
    /// Empty until there is a NULL.
    validity: Vec<u8>,
    offsets: Vec<u8>,
    pub(crate) data: Vec<u8>,
    /// Takes the place of `data` for text, so that UTF-8 is checked once a batch and not once a value.
    pub(crate) text: String,
    pub(crate) children: Vec<Array>,
}

impl Array {
    /// An empty array, with room for `rows` values.
    pub(crate) fn new(data_type: DataType, rows: usize) -> Self {
        let mut offsets = Vec::new();
        if data_type.has_offsets() {
            offsets.reserve((rows + 1) * 4);
            offsets.extend_from_slice(&[0; 4]);
        }
        Self {
            len: 0,
            validity: Vec::new(),
            offsets,
            data: Vec::with_capacity(rows * data_type.width().unwrap_or(0)),
            text: String::new(),
            children: data_type.children().into_iter().map(|child| Self::new(child, rows)).collect(),
            data_type,
        }
    }

    pub(crate) fn from_wire(data_type: DataType, rows: usize, column: wire::Column) -> Result<Self> {
        let mut arrays = column.into_iter();
        match Self::take(data_type.clone(), rows, &mut arrays) {
            Some(array) if arrays.len() == 0 => Ok(array),
            _ => Err(format!("the buffers of a column are not those of {rows} values of {data_type}").into()),
        }
    }

    fn take(data_type: DataType, len: usize, arrays: &mut std::vec::IntoIter<wire::Array>) -> Option<Self> {
        let wire::Array { length, validity, offsets, data } = arrays.next()?;
        if length as usize != len || (!validity.is_empty() && validity.len() < len.div_ceil(8)) {
            return None;
        }
        // How much lies below this node: bytes of text or binary, or values of each child.
        let extent = match data_type.has_offsets() {
            true => u32::from_le_bytes(*offsets.as_chunks().0.get(len)?) as usize,
            false => len,
        };
        let needed = match data_type {
            DataType::Boolean => len.div_ceil(8),
            DataType::Text | DataType::Binary => extent,
            _ => len.checked_mul(data_type.width().unwrap_or(0))?,
        };
        if data.len() < needed {
            return None;
        }
        let (data, text) = match data_type {
            DataType::Text => (Vec::new(), String::from_utf8(data).ok()?),
            _ => (data, String::new()),
        };
        let children = data_type.children().into_iter().map(|child| Self::take(child, extent, arrays));
        let children = children.collect::<Option<_>>()?;
        Some(Self { data_type, len, validity, offsets, data, text, children })
    }

    pub(crate) fn into_wire(self) -> wire::Column {
        let (root, children) = self.split();
        let mut column = vec![root];
        for child in children {
            column.extend(child.into_wire());
        }
        column
    }

    /// This node's own buffers, and the nodes below it.
    pub(crate) fn split(self) -> (wire::Array, Vec<Array>) {
        let data = if matches!(self.data_type, DataType::Text) { self.text.into_bytes() } else { self.data };
        let root =
            wire::Array { length: self.len as u32, validity: self.validity, offsets: self.offsets, data };
        (root, self.children)
    }

    /// Fails unless the column has been given exactly `rows` values.
    pub(crate) fn expect_rows(&self, rows: usize, what: &str) -> Result<()> {
        if self.len != rows {
            return Err(format!("{what} has {} values for {rows} rows", self.len).into());
        }
        Ok(())
    }

    /// Gives an empty array the values of another of its type, a buffer at a time.
    pub(crate) fn copy_from(&mut self, source: &Self) {
        self.len = source.len;
        if !source.validity.is_empty() {
            copy_bits(&mut self.validity, &source.validity, self.len);
        }
        let mut end = self.len * self.data_type.width().unwrap_or(0);
        if self.data_type.has_offsets() && self.len > 0 {
            self.offsets.extend_from_slice(&source.offsets[4..4 * (self.len + 1)]);
            end = source.range(self.len - 1).end;
        }
        match self.data_type {
            DataType::Boolean => copy_bits(&mut self.data, &source.data, self.len),
            DataType::Text => self.text.push_str(&source.text[..end]),
            DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
                self.children.iter_mut().zip(&source.children).for_each(|(own, other)| own.copy_from(other));
            }
            _ => self.data.extend_from_slice(&source.data[..end]),
        }
    }

    /// Whether it has no values, nor the beginning of a nested one.
    pub(crate) fn is_blank(&self) -> bool {
        self.len == 0 && self.children.iter().all(Self::is_blank)
    }

    #[inline]
    pub(crate) fn is_valid(&self, index: usize) -> bool {
        self.validity.is_empty() || bit(&self.validity, index)
    }

    /// Where a value lies in the data or in the child.
    #[inline]
    pub(crate) fn range(&self, index: usize) -> Range<usize> {
        let offsets = self.offsets.as_chunks().0;
        u32::from_le_bytes(offsets[index]) as usize..u32::from_le_bytes(offsets[index + 1]) as usize
    }

    #[inline]
    pub(crate) fn fixed<const N: usize>(&self, index: usize) -> [u8; N] {
        self.data.as_chunks().0[index]
    }

    /// Counts a value whose bytes are in place.
    #[inline]
    pub(crate) fn count(&mut self, valid: bool) {
        if !self.validity.is_empty() {
            push_bit(&mut self.validity, self.len, valid);
        } else if !valid {
            self.validity.resize(self.len / 8, 0xff);
            self.validity.push((1 << (self.len % 8)) - 1);
        }
        self.len += 1;
    }

    /// Counts a value that ends at `end` of the data or of the child.
    #[inline]
    pub(crate) fn count_until(&mut self, end: usize, valid: bool) {
        self.offsets.extend_from_slice(&(end as u32).to_le_bytes());
        self.count(valid);
    }

    /// Ends a list, map or struct: what its children were given since the last one belongs to it.
    pub(crate) fn close(&mut self, valid: bool) {
        if self.data_type.has_offsets() {
            return self.count_until(self.children[0].len, valid);
        }
        for member in &mut self.children {
            assert!(member.len <= self.len + 1, "a member of a struct was given two values for one row");
            if member.len == self.len {
                member.push_null();
            }
        }
        self.count(valid);
    }

    pub(crate) fn push_null(&mut self) {
        match self.data_type {
            DataType::Text => self.count_until(self.text.len(), false),
            DataType::Binary => self.count_until(self.data.len(), false),
            DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => self.close(false),
            DataType::Boolean => {
                push_bit(&mut self.data, self.len, false);
                self.count(false);
            }
            _ => {
                self.data.resize(self.data.len() + self.data_type.width().unwrap_or(0), 0);
                self.count(false);
            }
        }
    }
}

#[inline]
pub(crate) fn bit(bits: &[u8], index: usize) -> bool {
    bits[index / 8] & (1 << (index % 8)) != 0
}

/// The bits after the last are left clear, as [`push_bit`] needs them.
fn copy_bits(bits: &mut Vec<u8>, source: &[u8], len: usize) {
    bits.extend_from_slice(&source[..len / 8]);
    if !len.is_multiple_of(8) {
        bits.push(source[len / 8] & ((1 << (len % 8)) - 1));
    }
}

/// Appends to a bitmap that holds `len` bits.
#[inline]
pub(crate) fn push_bit(bits: &mut Vec<u8>, len: usize, set: bool) {
    if len.is_multiple_of(8) {
        bits.push(0);
    }
    bits[len / 8] |= u8::from(set) << (len % 8);
}
