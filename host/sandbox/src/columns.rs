//! Arrow columns to the contract's buffers and back. What comes back is checked in full.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields};
use wasmtime::component::{ComponentType, Lower};
use weir_core::{Error, Result, types};

use crate::contract::weir::plugin::types::{Array as Buffers, DecimalType, Kind, TypeNode};
use crate::limits::size;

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

/// One array of the contract. It shares the column's memory where that has the right layout.
pub struct Lowered {
    length: u32,
    validity: Buffer,
    offsets: Buffer,
    data: Buffer,
}

/// The contract's `array`, borrowed so that it is copied only into the guest.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Borrowed<'a> {
    length: u32,
    validity: &'a [u8],
    offsets: &'a [u8],
    data: &'a [u8],
}

/// The contract's `batch`.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Batch<'a> {
    rows: u32,
    columns: Vec<Vec<Borrowed<'a>>>,
}

impl Lowered {
    pub fn borrowed(&self) -> Borrowed<'_> {
        Borrowed { length: self.length, validity: &self.validity, offsets: &self.offsets, data: &self.data }
    }
}

impl<'a> Batch<'a> {
    pub fn of(columns: &'a [Vec<Lowered>], rows: usize) -> Self {
        let columns = columns.iter().map(|arrays| arrays.iter().map(Lowered::borrowed).collect()).collect();
        Self { rows: rows as u32, columns }
    }
}

/// With the bits past the end cleared.
fn bits(values: &BooleanBuffer) -> Buffer {
    let mut packed = values.sliced()[..values.len().div_ceil(8)].to_vec();
    if let Some(last) = packed.last_mut().filter(|_| !values.len().is_multiple_of(8)) {
        *last &= (1 << (values.len() % 8)) - 1;
    }
    packed.into()
}

/// Offsets that start at 0, and the start and length of what they cover.
fn rebased(offsets: &OffsetBuffer<i32>) -> (Buffer, usize, usize) {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    let moved = || offsets.iter().map(|offset| offset - first).collect::<Vec<_>>().into();
    (
        if first == 0 { offsets.inner().inner().clone() } else { moved() },
        first as usize,
        (last - first) as usize,
    )
}

/// An array for each node of the column's type.
pub fn lower(column: &dyn Array) -> Vec<Lowered> {
    let nothing = Buffer::default;
    let bytes = |offsets: &OffsetBuffer<i32>, values: &Buffer| {
        let (offsets, start, length) = rebased(offsets);
        (offsets, values.slice_with_length(start, length), Vec::new())
    };
    let items = |offsets: &OffsetBuffer<i32>, values: &dyn Array| {
        let (offsets, start, length) = rebased(offsets);
        (offsets, nothing(), vec![values.slice(start, length)])
    };
    let (offsets, data, children) = match column.data_type() {
        DataType::Boolean => (nothing(), bits(column.as_boolean().values()), Vec::new()),
        DataType::Utf8 => bytes(column.as_string().offsets(), column.as_string::<i32>().values()),
        DataType::Binary => bytes(column.as_binary().offsets(), column.as_binary::<i32>().values()),
        DataType::List(_) => items(column.as_list().offsets(), column.as_list::<i32>().values()),
        DataType::Map(..) => items(column.as_map().offsets(), column.as_map().entries()),
        DataType::Struct(_) => (nothing(), nothing(), column.as_struct().columns().to_vec()),
        fixed => {
            let (data, width) = (column.to_data(), fixed.primitive_width().unwrap_or(0));
            (
                nothing(),
                data.buffers()[0].slice_with_length(data.offset() * width, column.len() * width),
                Vec::new(),
            )
        }
    };
    let validity =
        column.nulls().filter(|nulls| nulls.null_count() > 0).map_or_else(nothing, |it| bits(it.inner()));
    let own = Lowered { length: column.len() as u32, validity, offsets, data };
    [own].into_iter().chain(children.iter().flat_map(|child| lower(child))).collect()
}

/// Fails if these arrays and `more` bytes are more than a call may return.
pub fn limit<'a>(arrays: impl Iterator<Item = &'a Buffers>, more: usize, most: u64) -> Result<(), String> {
    let bytes = more + arrays.map(|it| it.validity.len() + it.offsets.len() + it.data.len()).sum::<usize>();
    if bytes as u64 > most {
        Err(format!("it returned more than its 'output' ({})", size(most)))
    } else {
        Ok(())
    }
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
