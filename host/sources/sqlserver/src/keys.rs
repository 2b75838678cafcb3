//! A table's own key, and key values that are sent back to the server, which alone compares them.

use std::cmp::Reverse;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use serde::{Deserialize, Serialize};
use tiberius::ColumnData;
use weir_core::{Changes, Result, Unusable};

use crate::catalog::{Index, Table};
use crate::connection::{Cell, identifier, text_parameter};
use crate::decode::{decimal_text, iso};
use crate::shape::Part;
use crate::types::Kind;

/// The index that tells the table's rows apart best. `usable` says whether changes carry a column.
/// The one on the `known` columns stays the key for as long as it can be one.
pub fn own_key<'a>(table: &'a Table, known: &[i32], usable: impl Fn(i32) -> bool) -> Option<&'a Index> {
    let columns = |index: &'a Index| index.columns.iter().map(|&id| table.column(id));
    let is_key = |index: &&'a Index| {
        index.unique
            && columns(index).all(|it| {
                it.is_some_and(|it| !it.nullable && !it.computed && it.kind.is_orderable() && usable(it.id))
            })
    };
    let rank = |index: &&'a Index| {
        let numeric = columns(index)
            .flatten()
            .filter(|it| matches!(it.kind.kind(), Kind::Integer | Kind::Decimal | Kind::Float));
        (
            index.columns != known,
            !index.primary,
            !index.constraint,
            index.columns.len(),
            Reverse(numeric.count()),
            &index.name,
        )
    };
    table.indexes.iter().filter(is_key).min_by_key(rank)
}

/// A value in a form that the server converts to its column's type without loss.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    Integer(i64),
    FloatBits(u64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    pub fn of(part: &Part, changes: &Changes, row: usize) -> Result<Self> {
        let value = changes.rows.column(part.target).slice(row, 1);
        if value.is_null(0) {
            let shown =
                changes.flaws.iter().filter(|flaw| flaw.row == row).find_map(|flaw| match &flaw.unusable {
                    Unusable::Value { column, text } if *column == part.target => Some(text.clone()),
                    _ => None,
                });
            return Ok(shown.map_or(Self::Null, Self::Text));
        }
        let integer = |target: usize| {
            Ok::<_, weir_core::Error>(
                cast(&changes.rows.column(target).slice(row, 1), &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .value(0),
            )
        };
        Ok(match part.kind {
            Kind::Integer => Self::Integer(integer(part.target)?),
            Kind::Float => Self::FloatBits(
                cast(&value, &DataType::Float64)?.as_primitive::<Float64Type>().value(0).to_bits(),
            ),
            Kind::Decimal => Self::Text(decimal_text(
                value.as_primitive::<Decimal128Type>().value(0),
                part.column.kind.scale,
            )),
            Kind::Date => Self::Text(iso(integer(part.target)? * 86_400_000_000, 0)[..10].into()),
            Kind::Time if part.spelled => Self::Text(value.as_string::<i32>().value(0).into()),
            Kind::Time => Self::Text(
                integer(part.target).map(|nanos| iso(nanos / 1000, nanos / 100 % 10))?[11..].into(),
            ),
            Kind::Timestamp | Kind::Instant => {
                let text =
                    iso(integer(part.target)?, if part.seventh { integer(part.target + 1)? } else { 0 });
                // A datetime takes three digits, which it rounds back to the tick that they came from.
                Self::Text(match part.column.kind.name.as_str() {
                    "datetimeoffset" => text + "+00:00",
                    "datetime2" => text,
                    _ => text[..23].into(),
                })
            }
            Kind::Guid | Kind::Latin | Kind::Unicode => Self::Text(value.as_string::<i32>().value(0).into()),
            Kind::Binary => Self::Bytes(value.as_binary::<i32>().value(0).into()),
            Kind::Vector | Kind::Variant => Self::Null,
        })
    }

    fn parameter(&self) -> Cell {
        match self {
            Self::Null => ColumnData::String(None),
            Self::Integer(value) => ColumnData::I64(Some(*value)),
            Self::FloatBits(bits) => ColumnData::F64(Some(f64::from_bits(*bits))),
            Self::Text(text) => text_parameter(text),
            Self::Bytes(bytes) => ColumnData::Binary(Some(bytes.clone().into())),
        }
    }
}

/// Each column's name and its value, which is added to `parameters`.
fn bind(parts: &[Part], values: &[Value], parameters: &mut Vec<Cell>) -> Vec<(String, String)> {
    let pair = |(part, value): (&Part, &Value)| {
        parameters.push(value.parameter());
        (identifier(&part.column.name), part.column.kind.cast(&format!("@P{}", parameters.len())))
    };
    parts.iter().zip(values).map(pair).collect()
}

pub fn equal(parts: &[Part], values: &[Value], parameters: &mut Vec<Cell>) -> String {
    bind(parts, values, parameters)
        .iter()
        .map(|(name, value)| format!("{name} = {value}"))
        .collect::<Vec<_>>()
        .join(" AND ")
}

/// The rows whose key is after `values`, or with `up_to` those whose key is not. T-SQL cannot
/// compare tuples; in this form the first column can still seek.
pub fn beyond(parts: &[Part], values: &[Value], up_to: bool, parameters: &mut Vec<Cell>) -> String {
    let (strict, last) = if up_to { ("<", "<=") } else { (">", ">") };
    let nest = |inner: String, (name, value): (String, String)| match inner.is_empty() {
        true => format!("{name} {last} {value}"),
        false => format!("{name} {strict}= {value} AND ({name} {strict} {value} OR ({inner}))"),
    };
    bind(parts, values, parameters).into_iter().rev().fold(String::new(), nest)
}
