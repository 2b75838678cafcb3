//! Entry points for `tests/fuzz`. Each may refuse its input, and must not panic.

use arrow::array::ArrayRef;

use crate::columns::{lift_column, lift_type};
use crate::contract::weir::plugin::types::{Array, DecimalType, Kind, TypeNode};

/// `nodes` has three bytes for each node of the type. `arrays` has four parts for each: a length, then three buffers.
pub fn column(nodes: &[u8], arrays: &[&[u8]]) -> Option<ArrayRef> {
    use Kind::*;
    let node = |&[kind, a, b]: &[u8; 3]| {
        let decimal = Decimal(DecimalType { precision: a, scale: b });
        let flat = [Boolean, Int8, Int16, Int32, Int64, Float32, Float64, decimal, Text, Binary, Date];
        let all = [&flat[..], &[Timestamp, TimestampTz, List, Map, Struct(a.into())]].concat();
        TypeNode { name: char::from(b).into(), kind: all[usize::from(kind) % all.len()] }
    };
    let array = |[length, validity, offsets, data]: &[&[u8]; 4]| Array {
        length: length.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte)),
        validity: validity.to_vec(),
        offsets: offsets.to_vec(),
        data: data.to_vec(),
    };
    let data_type = lift_type(&nodes.as_chunks().0.iter().map(node).collect::<Vec<_>>()).ok()?;
    let arrays: Vec<Array> = arrays.as_chunks().0.iter().map(array).collect();
    let rows = arrays.first()?.length as usize;
    lift_column(&data_type, arrays, rows).ok()
}
