//! Building a column, a value at a time, straight into the buffers that go to the host.

use std::marker::PhantomData;

use crate::array::Array;
use crate::column::find_member;
use crate::types::expect;
use crate::{Any, Column, DataType, Decimal, List, Map, Result, Scalar, Struct, Text, Type, Value};

/// Appends values to a column. It is only a reference, so it costs nothing to get one for each row.
pub struct Builder<'a, T = Any> {
    array: &'a mut Array,
    marker: PhantomData<T>,
}

impl<'a, T: Type> Builder<'a, T> {
    pub(crate) fn new(array: &'a mut Array) -> Self {
        Self { array, marker: PhantomData }
    }

    pub fn data_type(&self) -> &DataType {
        &self.array.data_type
    }

    pub fn push_null(&mut self) {
        self.array.push_null();
    }

    /// Appends nothing if the column's type cannot hold the value exactly.
    pub fn push_value(&mut self, value: &Value<'_>) -> Result<()> {
        value.check(self.data_type())?;
        value.write(self.array);
        Ok(())
    }

    /// Appends a column's values, and stops at one that does not fit. A whole column of the same type
    /// goes into an empty builder as a plain copy of memory.
    pub fn extend<U: Type>(&mut self, column: Column<'_, U>) -> Result<()> {
        match column.whole().filter(|it| self.array.is_blank() && it.data_type == self.array.data_type) {
            Some(source) => self.array.copy_from(source),
            None => (0..column.len()).try_for_each(|row| self.push_value(&column.value(row)))?,
        }
        Ok(())
    }

    /// The same builder as another [`Type`], if that accepts the column.
    pub fn cast<U: Type>(self) -> Result<Builder<'a, U>> {
        expect::<U>(self.data_type())?;
        Ok(Builder::new(self.array))
    }
}

impl<T: Scalar> Builder<'_, T> {
    /// `None` is NULL.
    #[inline]
    pub fn push(&mut self, value: Option<T::Value<'_>>) {
        match value {
            Some(value) => T::write(self.array, value),
            None => self.push_null(),
        }
    }
}

impl Builder<'_, Decimal> {
    /// `None` is NULL. Appends nothing if the column's precision and scale cannot hold the number exactly.
    pub fn push(&mut self, value: Option<Decimal>) -> Result<()> {
        self.push_value(&value.into())
    }
}

impl Builder<'_, Text> {
    /// Makes one value of what `write` appends, with no string in between.
    /// The buffer holds the earlier values too: leave them as they are.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut String)) {
        write(&mut self.array.text);
        self.array.count_until(self.array.text.len(), true);
    }
}

impl<T: Type> Builder<'_, List<T>> {
    /// Takes the items of the next list.
    pub fn items(&mut self) -> Builder<'_, T> {
        Builder::new(&mut self.array.children[0])
    }

    /// Appends the list of the items given since the last one.
    pub fn close(&mut self) {
        self.array.close(true);
    }
}

impl<K: Type, V: Type> Builder<'_, Map<K, V>> {
    /// Adds an entry to the next map. `write` gives a key, which must not be NULL, and a value.
    pub fn entry<R>(&mut self, write: impl FnOnce(Builder<'_, K>, Builder<'_, V>) -> R) -> R {
        let entries = &mut self.array.children[0];
        let [keys, values] = &mut entries.children[..] else { unreachable!("an entry has two members") };
        let result = write(Builder::new(keys), Builder::new(values));
        entries.close(true);
        assert!(entries.children[0].is_valid(entries.len - 1), "the key of a map must not be NULL");
        result
    }

    /// Appends the map of the entries given since the last one.
    pub fn close(&mut self) {
        self.array.close(true);
    }
}

impl Builder<'_, Struct> {
    /// Takes one member of the next struct.
    pub fn member<T: Type>(&mut self, name: &str) -> Result<Builder<'_, T>> {
        let index = find_member::<T>(self.array, name)?;
        Ok(Builder::new(&mut self.array.children[index]))
    }

    /// Appends the struct of the members given since the last one. The others are NULL.
    pub fn close(&mut self) {
        self.array.close(true);
    }
}
