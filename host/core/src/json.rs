//! Rows as JSON objects that lose nothing: exact decimals, explicit NULLs, NaN as text.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringBuilder, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use crate::{Result, ResultExt};

/// Calls `each` with every row's JSON.
pub fn for_each_row(rows: &RecordBatch, mut each: impl FnMut(&str)) -> Result<()> {
    let array = StructArray::from(rows.clone());
    let field = Arc::new(Field::new("", array.data_type().clone(), false));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Exact));
    let mut encoder = make_encoder(&field, &array, &options)?;
    let mut buffer = Vec::new();
    for row in 0..rows.num_rows() {
        buffer.clear();
        encoder.encode(row, &mut buffer);
        each(std::str::from_utf8(&buffer).or_bug()?);
    }
    Ok(())
}

/// Each value as its JSON.
pub fn texts(values: &ArrayRef) -> Result<ArrayRef> {
    let (mut texts, rows) = (StringBuilder::new(), RecordBatch::try_from_iter([("", values.clone())])?);
    let text = |row: &str| {
        texts.append_option(Some(&row[r#"{"":"#.len()..row.len() - 1]).filter(|it| *it != "null"))
    };
    for_each_row(&rows, text).map(|()| Arc::new(texts.finish()) as _)
}

/// Arrow's own encoder writes NaN and the infinities as null, and refuses a map whose keys are not text.
#[derive(Debug)]
struct Exact;

impl EncoderFactory for Exact {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float32 => Box::new(FloatEncoder(array.as_primitive::<Float32Type>().values())),
            DataType::Float64 => Box::new(FloatEncoder(array.as_primitive::<Float64Type>().values())),
            DataType::Map(..) => {
                let map = array.as_map();
                let (keys, values) =
                    (make_encoder(field, map.keys(), options)?, make_encoder(field, map.values(), options)?);
                Box::new(MapEncoder { offsets: map.value_offsets(), keys, values })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct MapEncoder<'a> {
    offsets: &'a [i32],
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for MapEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for entry in self.offsets[row] as usize..self.offsets[row + 1] as usize {
            out.extend((entry > self.offsets[row] as usize).then_some(b','));
            let start = out.len();
            self.keys.encode(entry, out);
            if out[start] != b'"' {
                let key =
                    String::from_utf8_lossy(&out.split_off(start)).replace('\\', r"\\").replace('"', r#"\""#);
                let _ = write!(out, "\"{key}\"");
            }
            out.push(b':');
            if self.values.is_null(entry) { out.extend(b"null") } else { self.values.encode(entry, out) }
        }
        out.push(b'}');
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
