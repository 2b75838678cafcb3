//! Rows as JSON objects that lose nothing: exact decimals, explicit NULLs, NaN as text.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::{Result, ResultExt};

/// Calls `each` with every row's JSON.
pub fn for_each_row(rows: &RecordBatch, mut each: impl FnMut(&str)) -> Result<()> {
    let array = StructArray::from(rows.clone());
    let field = Arc::new(Field::new("", array.data_type().clone(), false));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
    let mut encoder = make_encoder(&field, &array, &options)?;
    let mut buffer = Vec::new();
    for row in 0..rows.num_rows() {
        buffer.clear();
        encoder.encode(row, &mut buffer);
        each(std::str::from_utf8(&buffer).or_bug()?);
    }
    Ok(())
}

/// Arrow's own encoder writes NaN and the infinities as null.
#[derive(Debug)]
struct Floats;

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float32 => Box::new(FloatEncoder(array.as_primitive::<Float32Type>().values())),
            DataType::Float64 => Box::new(FloatEncoder(array.as_primitive::<Float64Type>().values())),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct FloatEncoder<'a, T>(&'a [T]);

impl<T: Copy + Into<f64> + std::fmt::Debug> Encoder for FloatEncoder<'_, T> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = self.0[row];
        let _ =
            if value.into().is_finite() { write!(out, "{value:?}") } else { write!(out, "\"{value:?}\"") };
    }
}
