//! Rows as bytes that sort as the rows do. No row's bytes begin with another's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type, Float64Type, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use weir_core::{Result, types};

pub struct Codec(Option<RowConverter>);

pub struct Encoded(Option<Rows>);

impl Encoded {
    #[inline]
    pub fn row(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

/// With one zero, and one NaN.
fn canonical(column: &ArrayRef) -> ArrayRef {
    match (column.as_primitive_opt::<Float32Type>(), column.as_primitive_opt::<Float64Type>()) {
        (Some(own), _) => {
            Arc::new(own.unary::<_, Float32Type>(|it| if it.is_nan() { f32::NAN } else { it + 0.0 }))
        }
        (_, Some(own)) => {
            Arc::new(own.unary::<_, Float64Type>(|it| if it.is_nan() { f64::NAN } else { it + 0.0 }))
        }
        _ => column.clone(),
    }
}

impl Codec {
    pub fn sorting(fields: Vec<SortField>) -> Result<Self> {
        Ok(Self((!fields.is_empty()).then(|| RowConverter::new(fields)).transpose()?))
    }

    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        Self::sorting(types.into_iter().cloned().map(SortField::new).collect())
    }

    pub fn of(schema: &SchemaRef) -> Result<Self> {
        Self::new(schema.fields().iter().map(|field| field.data_type()))
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        Ok(Encoded(self.0.as_ref().map(|converter| converter.convert_columns(columns)).transpose()?))
    }

    /// Values that SQL takes for equal get the same bytes.
    pub fn encode_keys(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        self.encode(&columns.iter().map(canonical).collect::<Vec<_>>())
    }

    pub fn decode<'a>(&self, rows: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let Some(converter) = &self.0 else { return Ok(Vec::new()) };
        let parser = converter.parser();
        Ok(converter.convert_rows(rows.into_iter().map(|bytes| parser.parse(bytes)))?)
    }

    pub fn decode_as<'a>(
        &self,
        schema: &SchemaRef,
        rows: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Result<RecordBatch> {
        let count = rows.len();
        batch(schema, self.decode(rows)?, count)
    }
}

/// Decoding gives a dictionary's values, which this makes a dictionary again.
pub fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let typed =
        columns.iter().zip(schema.fields()).map(|(column, it)| arrow::compute::cast(column, it.data_type()));
    types::batch(schema.clone(), typed.collect::<Result<_, _>>()?, rows)
}
