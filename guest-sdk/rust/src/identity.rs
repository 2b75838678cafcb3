//! A value as bytes that are equal exactly when the values are. Plugins store them, so the form is fixed.

use crate::array::Array;
use crate::{Binary, DataType, Decimal, Integer, Text, Type};

pub(crate) fn write(array: &Array, index: usize, out: &mut Vec<u8>) {
    let valid = array.is_valid(index);
    out.push(valid.into());
    if !valid {
        return;
    }
    match array.data_type {
        DataType::Boolean => out.push(bool::read(array, index).into()),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => {
            out.extend_from_slice(&Integer::read(array, index).to_le_bytes());
        }
        DataType::Float32 => write_float(f32::read(array, index).into(), out),
        DataType::Float64 => write_float(f64::read(array, index), out),
        DataType::Decimal { .. } => {
            let decimal = Decimal::read(array, index).normalize();
            out.extend_from_slice(&decimal.unscaled.to_le_bytes());
            out.push(decimal.scale);
        }
        DataType::Text => write_bytes(Text::read(array, index).as_bytes(), out),
        DataType::Binary => write_bytes(Binary::read(array, index), out),
        DataType::Date => out.extend_from_slice(&array.fixed::<4>(index)),
        DataType::Timestamp | DataType::TimestampTz => out.extend_from_slice(&array.fixed::<8>(index)),
        DataType::Struct(_) => array.children.iter().for_each(|member| write(member, index, out)),
        DataType::List(_) => {
            write_length(array.range(index).len(), out);
            array.range(index).for_each(|item| write(&array.children[0], item, out));
        }
        DataType::Map(..) => {
            let mut entries = vec![Vec::new(); array.range(index).len()];
            for (entry, bytes) in array.range(index).zip(&mut entries) {
                write(&array.children[0], entry, bytes);
            }
            entries.sort_unstable();
            write_length(entries.len(), out);
            entries.iter().for_each(|bytes| out.extend_from_slice(bytes));
        }
    }
}

fn write_float(value: f64, out: &mut Vec<u8>) {
    // Adding zero turns -0.0 into 0.0.
    let bits = if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
    out.extend_from_slice(&bits.to_le_bytes());
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn write_length(length: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(length as u32).to_le_bytes());
}
