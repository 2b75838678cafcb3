//! Builds a column of any storable type value by value, without allocating for each.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array,
    ListArray, MapArray, NullBufferBuilder, RecordBatch, StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};

use crate::{Result, names, text, types};

const SAMPLE_ROWS: usize = 64;
const MOST_ROOM_BYTES: usize = 2 << 20;

/// A value does not fit the column. Nothing was added.
#[derive(Debug)]
pub struct Unfit;

pub type Pushed = Result<(), Unfit>;

enum Values {
    Booleans(Vec<bool>),
    /// Integers, dates and timestamps, with the least and greatest that the type holds.
    Integers(Vec<i64>, i64, i64),
    Reals(Vec<f32>),
    Doubles(Vec<f64>),
    /// With the scale, and the first magnitude that is too large.
    Decimals(Vec<i128>, i8, u128),
    Bytes(Vec<i32>, Vec<u8>),
    List(Vec<i32>, Box<ColumnBuilder>),
    Struct(Vec<ColumnBuilder>),
}

pub struct ColumnBuilder {
    data_type: DataType,
    values: Values,
    rows: usize,
    /// It lacks the values after the last NULL.
    nulls: NullBufferBuilder,
}

impl ColumnBuilder {
    pub fn new(data_type: &DataType, rows: usize) -> Self {
        let integers =
            |least: i64, greatest: i64| Values::Integers(Vec::with_capacity(rows), least, greatest);
        let offsets = || {
            let mut offsets = Vec::with_capacity(rows + 1);
            offsets.push(0);
            offsets
        };
        let (first_day, last_day) = (*text::DAYS.start(), *text::DAYS.end());
        let values = match data_type {
            DataType::Boolean => Values::Booleans(Vec::with_capacity(rows)),
            DataType::Int8 => integers(i8::MIN.into(), i8::MAX.into()),
            DataType::Int16 => integers(i16::MIN.into(), i16::MAX.into()),
            DataType::Int32 => integers(i32::MIN.into(), i32::MAX.into()),
            DataType::Int64 => integers(i64::MIN, i64::MAX),
            DataType::Date32 => integers(first_day, last_day),
            DataType::Timestamp(..) => {
                integers(first_day * 86_400_000_000, (last_day + 1) * 86_400_000_000 - 1)
            }
            DataType::Float32 => Values::Reals(Vec::with_capacity(rows)),
            DataType::Float64 => Values::Doubles(Vec::with_capacity(rows)),
            DataType::Decimal128(precision, scale) => {
                Values::Decimals(Vec::with_capacity(rows), *scale, 10u128.pow(u32::from(*precision)))
            }
            DataType::List(item) | DataType::Map(item, _) => {
                Values::List(offsets(), Box::new(Self::new(item.data_type(), rows)))
            }
            DataType::Struct(fields) => {
                Values::Struct(fields.iter().map(|field| Self::new(field.data_type(), rows)).collect())
            }
            _ => Values::Bytes(offsets(), Vec::with_capacity(rows * 8)),
        };
        Self { data_type: data_type.clone(), values, rows: 0, nulls: NullBufferBuilder::new(rows) }
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    fn catch_up_nulls(&mut self) {
        self.nulls.append_n_non_nulls(self.rows - self.nulls.len());
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Booleans(values) => values.push(false),
            Values::Integers(values, ..) => values.push(0),
            Values::Reals(values) => values.push(0.0),
            Values::Doubles(values) => values.push(0.0),
            Values::Decimals(values, ..) => values.push(0),
            Values::Bytes(offsets, _) | Values::List(offsets, _) => offsets.push(offsets[offsets.len() - 1]),
            Values::Struct(members) => members.iter_mut().for_each(Self::push_null),
        }
        self.catch_up_nulls();
        self.nulls.append_null();
        self.rows += 1;
    }

    /// An integer, days for a date, or microseconds for a timestamp.
    #[inline(always)]
    pub fn push_integer(&mut self, value: i64) -> Pushed {
        match &mut self.values {
            Values::Integers(values, least, greatest) if (*least..=*greatest).contains(&value) => {
                values.push(value)
            }
            Values::Booleans(values) => values.push(value != 0),
            _ => return Err(Unfit),
        }
        self.rows += 1;
        Ok(())
    }

    #[inline]
    pub fn push_float(&mut self, value: f64) -> Pushed {
        match &mut self.values {
            Values::Doubles(values) => values.push(value),
            Values::Reals(values) => values.push(value as f32),
            _ => return Err(Unfit),
        }
        self.rows += 1;
        Ok(())
    }

    #[inline]
    pub fn push_decimal(&mut self, value: i128, scale: i32) -> Pushed {
        let Values::Decimals(values, own_scale, limit) = &mut self.values else { return Err(Unfit) };
        let value = text::rescale(value, scale, i32::from(*own_scale));
        values.push(value.filter(|value| value.unsigned_abs() < *limit).ok_or(Unfit)?);
        self.rows += 1;
        Ok(())
    }

    /// For a text column, the caller has checked that the bytes are UTF-8.
    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) -> Pushed {
        let Values::Bytes(offsets, data) = &mut self.values else { return Err(Unfit) };
        offsets.push(i32::try_from(data.len() + bytes.len()).map_err(|_| Unfit)?);
        data.extend_from_slice(bytes);
        self.rows += 1;
        Ok(())
    }

    /// Parses a scalar from its usual text. Binary is `\x` and hex, or else the text's own bytes.
    #[inline]
    pub fn push_text(&mut self, value: &[u8]) -> Pushed {
        match &self.data_type {
            DataType::Utf8 => self.push_bytes(value),
            DataType::Binary => match value.strip_prefix(b"\\x") {
                Some(digits) => self.push_bytes(&hex::decode(digits).map_err(|_| Unfit)?),
                None => self.push_bytes(value),
            },
            DataType::Boolean => self.push_integer(text::boolean(value).ok_or(Unfit)?.into()),
            DataType::Date32 => self.push_integer(text::any_date(value).ok_or(Unfit)?.into()),
            DataType::Timestamp(..) => self.push_integer(text::any_timestamp(value).ok_or(Unfit)?),
            DataType::Decimal128(..) => {
                let (digits, scale) = text::number(value).ok_or(Unfit)?;
                self.push_decimal(digits, scale)
            }
            DataType::Float32 | DataType::Float64 => {
                let value = std::str::from_utf8(value).map_err(|_| Unfit)?;
                let single = self.data_type == DataType::Float32;
                let parsed = if single { value.parse::<f32>().map(f64::from) } else { value.parse() };
                let overflowed =
                    |float: &f64| float.is_infinite() && value.contains(|c: char| c.is_ascii_digit());
                self.push_float(parsed.ok().filter(|float| !overflowed(float)).ok_or(Unfit)?)
            }
            _ => self.push_integer(text::integer(value).ok_or(Unfit)?),
        }
    }

    /// Adds a list, whose items `fill` pushes. Those of a map are structs of a key and a value.
    pub fn push_list(&mut self, fill: impl FnOnce(&mut Self) -> Pushed) -> Pushed {
        let Values::List(offsets, items) = &mut self.values else { return Err(Unfit) };
        let before = items.rows();
        let end = fill(items).and_then(|()| i32::try_from(items.rows()).map_err(|_| Unfit));
        offsets.push(end.inspect_err(|_| items.truncate(before))?);
        self.rows += 1;
        Ok(())
    }

    /// Adds a struct. `fill` pushes at most once to each member; the others become NULL.
    pub fn push_struct(&mut self, fill: impl FnOnce(&mut [Self]) -> Pushed) -> Pushed {
        let before = self.rows();
        let Values::Struct(members) = &mut self.values else { return Err(Unfit) };
        fill(members).inspect_err(|_| members.iter_mut().for_each(|member| member.truncate(before)))?;
        members.iter_mut().filter(|member| member.rows() == before).for_each(Self::push_null);
        self.rows += 1;
        Ok(())
    }

    /// Takes back the values from `rows` on.
    pub fn truncate(&mut self, rows: usize) {
        if rows >= self.rows() {
            return;
        }
        self.rows = rows;
        self.nulls.truncate(rows.min(self.nulls.len()));
        match &mut self.values {
            Values::Booleans(values) => values.truncate(rows),
            Values::Integers(values, ..) => values.truncate(rows),
            Values::Reals(values) => values.truncate(rows),
            Values::Doubles(values) => values.truncate(rows),
            Values::Decimals(values, ..) => values.truncate(rows),
            Values::Bytes(offsets, data) => {
                offsets.truncate(rows + 1);
                data.truncate(offsets[rows] as usize);
            }
            Values::List(offsets, items) => {
                offsets.truncate(rows + 1);
                items.truncate(offsets[rows] as usize);
            }
            Values::Struct(members) => members.iter_mut().for_each(|member| member.truncate(rows)),
        }
    }

    /// Why `value` was unfit, for the quarantine.
    pub fn complaint(&self, column: &str, value: &[u8]) -> String {
        let hint = match self.data_type {
            DataType::Date32 => " (YYYY-MM-DD, in the years 1 to 9999)",
            DataType::Timestamp(..) => " (YYYY-MM-DD HH:MM:SS, to the microsecond, in the years 1 to 9999)",
            _ => "",
        };
        format!(
            "column `{column}`: {} does not fit {}{hint}",
            names::excerpt(value),
            types::name(&self.data_type)
        )
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        self.catch_up_nulls();
        let (rows, nulls) = (self.rows(), self.nulls.finish());
        Ok(match (self.values, &self.data_type) {
            (Values::Booleans(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (Values::Integers(values, ..), own) => cast(&Int64Array::new(values.into(), nulls), own)?,
            (Values::Reals(values), _) => Arc::new(Float32Array::new(values.into(), nulls)),
            (Values::Doubles(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (Values::Decimals(values, ..), own) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(own.clone()))
            }
            (Values::Bytes(offsets, data), DataType::Utf8) => {
                Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), data.into(), nulls)?)
            }
            (Values::Bytes(offsets, data), _) => {
                Arc::new(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), data.into(), nulls)?)
            }
            (Values::List(offsets, items), DataType::List(item)) => Arc::new(ListArray::try_new(
                item.clone(),
                OffsetBuffer::new(offsets.into()),
                items.finish()?,
                nulls,
            )?),
            (Values::List(offsets, entries), DataType::Map(entry, _)) => Arc::new(MapArray::try_new(
                entry.clone(),
                OffsetBuffer::new(offsets.into()),
                entries.finish()?.as_struct().clone(),
                nulls,
                false,
            )?),
            (Values::Struct(members), DataType::Struct(fields)) => {
                let members = members.into_iter().map(Self::finish).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, rows)?)
            }
            _ => return Err(crate::Error::bug("a column builder does not match its type")),
        })
    }
}

/// A builder for each column of a schema.
pub struct RowsBuilder {
    pub schema: SchemaRef,
    pub columns: Vec<ColumnBuilder>,
    rows: usize,
    expected_rows: usize,
}

impl RowsBuilder {
    pub fn new(schema: &SchemaRef, rows: usize) -> Self {
        let columns =
            schema.fields().iter().map(|field| ColumnBuilder::new(field.data_type(), rows)).collect();
        Self { schema: schema.clone(), columns, rows: 0, expected_rows: rows }
    }

    /// An empty one with room for as much as this holds.
    pub fn successor(&self) -> Self {
        let mut next = Self::new(&self.schema, self.rows);
        for (new, old) in next.columns.iter_mut().zip(&self.columns) {
            if let (Values::Bytes(_, room), Values::Bytes(_, held)) = (&mut new.values, &old.values) {
                *room = Vec::with_capacity(held.len() + held.len() / 16);
            }
        }
        next
    }

    /// The number of ended rows, which is the index of the one being built.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Ends a row. Columns that got no value get NULL.
    #[inline]
    pub fn end_row(&mut self) {
        self.columns
            .iter_mut()
            .filter(|column| column.rows() == self.rows)
            .for_each(ColumnBuilder::push_null);
        self.rows += 1;
        if self.rows == SAMPLE_ROWS {
            self.make_room();
        }
    }

    /// Expects the other rows to be like the first, so that texts are not copied as they grow.
    #[cold]
    fn make_room(&mut self) {
        for column in &mut self.columns {
            if let Values::Bytes(_, data) = &mut column.values {
                let likely = data.len() * self.expected_rows.saturating_sub(self.rows) / self.rows;
                data.reserve_exact((likely + likely / 8).min(MOST_ROOM_BYTES));
            }
        }
    }

    /// Takes back the rows from `rows` on, and what was pushed for an unfinished one.
    pub fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        self.rows = rows;
    }

    pub fn complaint(&self, column: usize, value: &[u8]) -> String {
        self.columns[column].complaint(self.schema.field(column).name(), value)
    }

    pub fn finish(self) -> Result<RecordBatch> {
        let columns = self.columns.into_iter().map(ColumnBuilder::finish).collect::<Result<_>>()?;
        types::batch(self.schema, columns, self.rows)
    }
}
