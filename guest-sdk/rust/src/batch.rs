//! The input of one call, by column or by row.

use crate::array::Array;
use crate::bindings::types as wire;
use crate::{Any, Column, DataType, Reads, Rejection, Result, Type, Value};

/// Some rows of the columns that the plugin reads. Where a batch ends must not change a result.
pub struct Batch {
    rows: usize,
    columns: Vec<Array>,
}

/// One row of a batch.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a Batch,
    index: usize,
}

impl Batch {
    pub(crate) fn from_wire<'a>(
        batch: wire::Batch,
        types: impl ExactSizeIterator<Item = &'a DataType>,
    ) -> Result<Self> {
        if batch.columns.len() != types.len() {
            return Err(format!("expected {} columns, found {}", types.len(), batch.columns.len()).into());
        }
        let rows = batch.rows as usize;
        let columns = types.zip(batch.columns).map(|(it, column)| Array::from_wire(it.clone(), rows, column));
        Ok(Self { rows, columns: columns.collect::<Result<_>>()? })
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub fn column<T: Type>(&self, column: Reads<T>) -> Column<'_, T> {
        Column::new(&self.columns[column.0])
    }

    /// A column by its position: an argument of a function.
    pub fn column_at<T: Type>(&self, index: usize) -> Result<Column<'_, T>> {
        let array = self.columns.get(index).ok_or_else(|| format!("the batch has no column {index}"))?;
        Column::<Any>::new(array).cast()
    }

    /// Each of its columns, in order.
    pub(crate) fn reads(&self) -> Vec<Reads> {
        (0..self.columns.len()).map(Reads::at).collect()
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.rows).map(|index| Row { batch: self, index })
    }

    /// Rejects each row for which `check` fails, with the error as the reason.
    pub fn check_rows<'a>(&'a self, mut check: impl FnMut(Row<'a>) -> Result<()>) -> Vec<Rejection> {
        self.rows().filter_map(|row| check(row).err().map(|error| Rejection::new(row.index, error))).collect()
    }

    /// Like [`Self::check_rows`], but only [`reject`](crate::reject) rejects. Any other error ends the call.
    pub fn try_check_rows<'a>(
        &'a self,
        mut check: impl FnMut(Row<'a>) -> Result<()>,
    ) -> Result<Vec<Rejection>> {
        self.rows().filter_map(|row| check(row).err().map(|error| Rejection::of(row.index, error))).collect()
    }
}

impl<'a> Row<'a> {
    /// Its position in the batch.
    pub fn index(self) -> usize {
        self.index
    }

    /// `None` is NULL.
    pub fn get<T: Type>(self, column: Reads<T>) -> Option<T::Value<'a>> {
        self.batch.column(column).get(self.index)
    }

    pub fn value<T: Type>(self, column: Reads<T>) -> Value<'a> {
        self.batch.column(column).value(self.index)
    }
}
