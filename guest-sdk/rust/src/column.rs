//! Reading a column in place: nothing here copies, and only a nested [`Value`] allocates.

use std::marker::PhantomData;
use std::ops::Range;

use crate::array::Array;
use crate::types::expect;
use crate::{Any, DataType, Result, Struct, Type, Value, data_type, identity};

/// The values of a column, or the items of one list.
pub struct Column<'a, T = Any> {
    array: &'a Array,
    start: usize,
    len: usize,
    marker: PhantomData<T>,
}

impl<T> Clone for Column<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Column<'_, T> {}

impl<'a, T: Type> Column<'a, T> {
    pub(crate) fn new(array: &'a Array) -> Self {
        Self::slice(array, 0..array.len)
    }

    pub(crate) fn slice(array: &'a Array, range: Range<usize>) -> Self {
        Self { array, start: range.start, len: range.len(), marker: PhantomData }
    }

    pub fn data_type(self) -> &'a DataType {
        &self.array.data_type
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The value of a row, or `None` for NULL. Panics if there is no such row.
    #[inline]
    pub fn get(self, row: usize) -> Option<T::Value<'a>> {
        read::<T>(self.array, self.index(row))
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Option<T::Value<'a>>> + DoubleEndedIterator {
        self.range().map(move |index| read::<T>(self.array, index))
    }

    /// The value of a row, whatever its type. Panics if there is no such row.
    pub fn value(self, row: usize) -> Value<'a> {
        Value::read(self.array, self.index(row))
    }

    /// The same column as another [`Type`], if that accepts it. No value is converted.
    pub fn cast<U: Type>(self) -> Result<Column<'a, U>> {
        expect::<U>(self.data_type())?;
        Ok(Column::slice(self.array, self.range()))
    }

    /// Appends bytes that are the same for two values exactly when the values are equal: a key, or part of one.
    ///
    /// NULL equals NULL, NaN equals NaN, and a map's order does not count. A number keeps its bytes when
    /// its column is widened. The bytes mark their own end, so those of several columns can be joined.
    pub fn write_identity(self, row: usize, out: &mut Vec<u8>) {
        identity::write(self.array, self.index(row), out);
    }

    /// Its array, unless it is only a part of that.
    pub(crate) fn whole(self) -> Option<&'a Array> {
        (self.len == self.array.len).then_some(self.array)
    }

    #[inline]
    fn index(self, row: usize) -> usize {
        assert!(row < self.len, "there is no row {row} in a column of {}", self.len);
        self.start + row
    }

    fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

impl<'a> Column<'a, Struct> {
    /// One member of every struct. Its value means nothing in a row where the struct is NULL.
    pub fn member<T: Type>(self, name: &str) -> Result<Column<'a, T>> {
        Ok(Column::slice(&self.array.children[find_member::<T>(self.array, name)?], self.range()))
    }
}

/// One struct.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) array: &'a Array,
    pub(crate) index: usize,
}

impl<'a> Record<'a> {
    /// Looks the member up on each call; [`Column::member`] does so once for a whole column.
    pub fn get<T: Type>(self, name: &str) -> Result<Option<T::Value<'a>>> {
        Ok(read::<T>(&self.array.children[find_member::<T>(self.array, name)?], self.index))
    }
}

/// One map.
pub struct Entries<'a, K, V> {
    pub keys: Column<'a, K>,
    pub values: Column<'a, V>,
}

impl<'a, K: Type, V: Type> Entries<'a, K, V> {
    pub fn iter(&self) -> impl Iterator<Item = (K::Value<'a>, Option<V::Value<'a>>)> + use<'a, K, V> {
        self.keys.iter().zip(self.values.iter()).filter_map(|(key, value)| Some((key?, value)))
    }
}

#[inline]
fn read<T: Type>(array: &Array, index: usize) -> Option<T::Value<'_>> {
    array.is_valid(index).then(|| T::read(array, index))
}

/// The position of a struct's member, which `T` must accept.
pub(crate) fn find_member<T: Type>(array: &Array, name: &str) -> Result<usize> {
    let DataType::Struct(members) = &array.data_type else { unreachable!("the type was checked") };
    let index = data_type::find(members, name, "member")?;
    expect::<T>(&members[index].data_type).map_err(|error| format!("member '{name}': {error}"))?;
    Ok(index)
}
