//! Arrow columns to the contract's buffers and back. What comes back is checked in full.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanBufferBuilder, ListArray, MapArray, StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields};
use weir_core::{Error, Result, types};

use crate::contract::weir::plugin::types::{Array as Buffers, DecimalType, Kind, TypeNode};

const MAX_NESTING: usize = 16;

pub fn lower_type(name: &str, data_type: &DataType, nodes: &mut Vec<TypeNode>) -> Result<()> {
    let kind = match data_type {
        DataType::Boolean => Kind::Boolean,
        DataType::Int8 => Kind::Int8,
        DataType::Int16 => Kind::Int16,
        DataType::Int32 => Kind::Int32,
        DataType::Int64 => Kind::Int64,
        DataType::Float32 => Kind::Float32,
        DataType::Float64 => Kind::Float64,
        &DataType::Decimal128(precision, scale) => {
            Kind::Decimal(DecimalType { precision, scale: scale as u8 })
        }
        DataType::Utf8 => Kind::Text,
        DataType::Binary => Kind::Binary,
        DataType::Date32 => Kind::Date,
        DataType::Timestamp(_, None) => Kind::Timestamp,
        DataType::Timestamp(_, Some(_)) => Kind::TimestampTz,
        DataType::List(_) => Kind::List,
        DataType::Map(..) => Kind::Map,
        DataType::Struct(members) => Kind::Struct(members.len() as u32),
        other => return Err(Error::bug(format!("a plugin cannot be given {other}"))),
    };
    nodes.push(TypeNode { name: name.to_owned(), kind });
    match data_type {
        DataType::List(inner) | DataType::Map(inner, _) => lower_type("", inner.data_type(), nodes),
        DataType::Struct(members) => {
            members.iter().try_for_each(|m| lower_type(m.name(), m.data_type(), nodes))
        }
        _ => Ok(()),
    }
}

pub fn lift_type(nodes: &[TypeNode]) -> Result<DataType, String> {
    let mut nodes = nodes.iter();
    let field = lift_node(&mut nodes, 0).filter(|_| nodes.next().is_none());
    field.map(|field| field.data_type().clone()).ok_or_else(|| "its type is not well formed".into())
}

fn lift_node(nodes: &mut std::slice::Iter<TypeNode>, depth: usize) -> Option<Field> {
    let node = nodes.next().filter(|_| depth <= MAX_NESTING)?;
    let mut child = || lift_node(nodes, depth + 1);
    let data_type = match node.kind {
        Kind::Boolean => DataType::Boolean,
        Kind::Int8 => DataType::Int8,
        Kind::Int16 => DataType::Int16,
        Kind::Int32 => DataType::Int32,
        Kind::Int64 => DataType::Int64,
        Kind::Float32 => DataType::Float32,
        Kind::Float64 => DataType::Float64,
        Kind::Decimal(DecimalType { precision, scale }) => {
            types::decimal(precision.checked_sub(scale)?.into(), scale.into())?
        }
        Kind::Text => DataType::Utf8,
        Kind::Binary => DataType::Binary,
        Kind::Date => DataType::Date32,
        Kind::Timestamp => types::timestamp(),
        Kind::TimestampTz => types::timestamp_tz(),
        Kind::List => types::list(child()?.data_type().clone()),
        Kind::Map => {
            types::map_parts(&child()?).map(|(key, value)| types::map(key.clone(), value.clone()))?
        }
        Kind::Struct(count) => {
            let members: Fields = (0..count).map(|_| child()).collect::<Option<_>>()?;
            let named = |(index, member): (usize, &Arc<Field>)| {
                members.find(member.name()).map(|found| found.0) == Some(index)
            };
            (count > 0 && members.iter().enumerate().all(named)).then(|| DataType::Struct(members.clone()))?
        }
    };
    Some(Field::new(&node.name, data_type, true))
}

fn bits(values: &BooleanBuffer) -> Vec<u8> {
    let mut packed = BooleanBufferBuilder::new(values.len());
    packed.append_buffer(values);
    packed.as_slice().to_vec()
}

/// Offsets as bytes that start at 0, and the range that they cover.
fn rebased(offsets: &[i32]) -> (Vec<u8>, std::ops::Range<usize>) {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    (
        offsets.iter().flat_map(|offset| (offset - first).to_le_bytes()).collect(),
        first as usize..last as usize,
    )
}

pub fn lower(column: &dyn Array, out: &mut Vec<Buffers>) {
    let validity =
        column.nulls().filter(|nulls| nulls.null_count() > 0).map_or(Vec::new(), |nulls| bits(nulls.inner()));
    let (offsets, data, children): (_, _, Vec<ArrayRef>) = match column.data_type() {
        DataType::Boolean => (Vec::new(), bits(column.as_boolean().values()), Vec::new()),
        DataType::Utf8 | DataType::Binary => {
            let data = column.to_data();
            let (offsets, range) = rebased(&data.buffer::<i32>(0)[..=column.len()]);
            (offsets, data.buffers()[1][range].to_vec(), Vec::new())
        }
        DataType::List(_) => {
            let (offsets, range) = rebased(column.as_list::<i32>().value_offsets());
            (offsets, Vec::new(), vec![column.as_list::<i32>().values().slice(range.start, range.len())])
        }
        DataType::Map(..) => {
            let (offsets, range) = rebased(column.as_map().value_offsets());
            (offsets, Vec::new(), vec![Arc::new(column.as_map().entries().slice(range.start, range.len()))])
        }
        DataType::Struct(_) => (Vec::new(), Vec::new(), column.as_struct().columns().to_vec()),
        fixed => {
            let (data, width) = (column.to_data(), fixed.primitive_width().unwrap_or(0));
            (
                Vec::new(),
                data.buffers()[0][data.offset() * width..][..column.len() * width].to_vec(),
                Vec::new(),
            )
        }
    };
    out.push(Buffers { length: column.len() as u32, validity, offsets, data });
    children.iter().for_each(|child| lower(child, out));
}

pub fn lift_column(data_type: &DataType, buffers: Vec<Buffers>, rows: usize) -> Result<ArrayRef, String> {
    let mut buffers = buffers.into_iter();
    let column = lift(data_type, &mut buffers, rows)?;
    if buffers.next().is_some() { Err("it has more arrays than its type".into()) } else { Ok(column) }
}

fn lift_bits(bytes: Vec<u8>, rows: usize) -> Result<BooleanBuffer, String> {
    if bytes.len() < rows.div_ceil(8) {
        return Err("a bitmap is too short".into());
    }
    Ok(BooleanBuffer::new(Buffer::from_vec(bytes), 0, rows))
}

fn lift_offsets(bytes: &[u8], rows: usize) -> Result<OffsetBuffer<i32>, String> {
    let offsets: Vec<i32> = bytes.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes)).collect();
    if bytes.len() != (rows + 1) * 4 || offsets[0] != 0 || !offsets.is_sorted() {
        return Err("its offsets must be one more than its values, start at 0 and never descend".into());
    }
    Ok(OffsetBuffer::new(offsets.into()))
}

fn lift(
    data_type: &DataType,
    buffers: &mut impl Iterator<Item = Buffers>,
    rows: usize,
) -> Result<ArrayRef, String> {
    let Buffers { length, validity, offsets, data } =
        buffers.next().ok_or("it has fewer arrays than its type")?;
    if length as usize != rows {
        return Err(format!("it has {length} values where {rows} are due"));
    }
    let nulls = (!validity.is_empty()).then(|| lift_bits(validity, rows).map(NullBuffer::new)).transpose()?;
    let flat = ArrayData::builder(data_type.clone()).len(rows).nulls(nulls.clone()).align_buffers(true);
    let built = match data_type {
        DataType::Boolean => flat.add_buffer(lift_bits(data, rows)?.into_inner()).build().map(make_array),
        DataType::Utf8 | DataType::Binary => {
            let offsets = lift_offsets(&offsets, rows)?;
            if offsets[rows] as usize > data.len() {
                return Err("its offsets point past its data".into());
            }
            flat.add_buffer(offsets.into_inner().into_inner())
                .add_buffer(Buffer::from_vec(data))
                .build()
                .map(make_array)
        }
        DataType::List(inner) | DataType::Map(inner, _) => {
            let offsets = lift_offsets(&offsets, rows)?;
            let values = lift(inner.data_type(), buffers, offsets[rows] as usize)?;
            match values.as_struct_opt().filter(|_| matches!(data_type, DataType::Map(..))) {
                Some(pairs) => MapArray::try_new(inner.clone(), offsets, pairs.clone(), nulls, false)
                    .map(|map| Arc::new(map) as _),
                None => {
                    ListArray::try_new(inner.clone(), offsets, values, nulls).map(|list| Arc::new(list) as _)
                }
            }
        }
        DataType::Struct(members) => {
            let columns = members
                .iter()
                .map(|member| lift(member.data_type(), buffers, rows))
                .collect::<Result<_, _>>()?;
            StructArray::try_new(members.clone(), columns, nulls).map(|record| Arc::new(record) as _)
        }
        fixed if Some(data.len()) != fixed.primitive_width().map(|width| width * rows) => {
            return Err(format!("it has {} bytes for {rows} values", data.len()));
        }
        _ => flat.add_buffer(Buffer::from_vec(data)).build().map(make_array),
    };
    let column = built.map_err(|error| error.to_string())?;
    if !data_type.is_nested() {
        types::check_range(&column)?;
    }
    Ok(column)
}
