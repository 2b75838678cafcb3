//! The filters and segments of a table's copy as conditions, whose values go as parameters.
//!
//! The flow compares text by code point and times to the microsecond. Where the server cannot, a
//! condition lets more through, and the flow drops the rest.

use weir_core::{Error, Result, text};
use weir_database::{Extract, Segments};
use weir_dms::mappings::Span;

use crate::connection::{Cell, identifier, text_parameter};
use crate::decode::iso;
use crate::keys::{self, Value};
use crate::shape::{Part, Shape};
use crate::types::Kind;

/// More than a tick of `datetime`.
const SLACK_MICROS: i64 = 4000;

fn part<'a>(shape: &'a Shape, name: &str) -> Result<&'a Part> {
    let found = shape.parts.iter().find(|it| it.column.name == name && it.cell.is_some());
    found.ok_or_else(|| Error::new("bad-option", format!("{} has no column `{name}` to compare", shape.name)))
}

/// `None` if every row with a value must be read.
fn comparison(part: &Part, operator: &str, value: &str, parameters: &mut Vec<Cell>) -> Option<String> {
    let (name, kind, is_order) =
        (identifier(&part.column.name), &part.column.kind, !["=", "<>"].contains(&operator));
    let mut bind = |value: &str| {
        parameters.push(text_parameter(value));
        format!("@P{}", parameters.len())
    };
    let (wide, loose) = (format!("CAST({name} AS nvarchar(max))"), format!("{}=", &operator[..1]));
    Some(match part.kind {
        Kind::Integer => {
            let value =
                text::boolean(value.as_bytes()).map_or(value.into(), |flag| u8::from(flag).to_string());
            format!("{name} {operator} CAST({} AS bigint)", bind(&value))
        }
        Kind::Decimal | Kind::Float | Kind::Date => format!("{name} {operator} {}", kind.cast(&bind(value))),
        // Only then does its text sort as the time does.
        Kind::Time
            if value
                .parse::<chrono::NaiveTime>()
                .is_ok_and(|it| it.to_string() == value && value.len() == 8 && !value.ends_with("60")) =>
        {
            format!("{name} {operator} {}", kind.cast(&bind(value)))
        }
        Kind::Guid if !is_order => format!("{name} {operator} {}", kind.cast(&bind(value))),
        Kind::Timestamp | Kind::Instant if operator != "<>" => {
            let (micros, _) = text::timestamp(value.as_bytes())?;
            let (kind, zone) =
                if part.kind == Kind::Instant { ("datetimeoffset", "+00:00") } else { ("datetime2", "") };
            let sides = [(">=", micros - SLACK_MICROS), ("<=", micros + SLACK_MICROS)];
            let sides = sides
                .into_iter()
                .filter(|(own, at)| (!is_order || *own == loose) && text::timestamp_in_range(*at));
            let side = |(own, at)| format!("{name} {own} CAST({} AS {kind}(7))", bind(&(iso(at, 0) + zone)));
            Some(sides.map(side).collect::<Vec<_>>().join(" AND ")).filter(|all| !all.is_empty())?
        }
        _ if !kind.is_text() => return None,
        _ if operator == "=" && kind.is_large() => format!("{wide} = {}", bind(value)),
        _ if operator == "=" => format!("{name} = {}", kind.cast(&bind(value))),
        _ if operator == "<>" => {
            let value = bind(value);
            format!(
                "{wide} COLLATE Latin1_General_BIN2 <> {value} OR DATALENGTH({wide}) <> DATALENGTH({value})"
            )
        }
        // The server pads the shorter text with spaces, and orders by UTF-16.
        _ if value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => {
            format!("LEFT({wide}, {}) COLLATE Latin1_General_BIN2 {loose} {}", value.len(), bind(value))
        }
        _ => return None,
    })
}

pub fn filters(extract: &Extract, shape: &Shape, parameters: &mut Vec<Cell>) -> Result<Vec<String>> {
    let mut conditions = Vec::new();
    for filter in &extract.filters {
        let (part, name) = (part(shape, &filter.column)?, identifier(&filter.column));
        let mut compare = |operator, value| {
            comparison(part, operator, value, parameters).unwrap_or(format!("{name} IS NOT NULL"))
        };
        let spans = filter.spans.iter().map(|span| match span {
            Span::Null => format!("{name} IS NULL"),
            Span::NotNull => format!("{name} IS NOT NULL"),
            Span::Compared(operator, value) => compare(operator, value),
            Span::Between(low, high) => format!("{} AND {}", compare(">=", low), compare("<=", high)),
        });
        conditions.push(format!("({})", spans.collect::<Vec<_>>().join(" OR ")));
    }
    Ok(conditions)
}

pub fn segments(segments: &Segments, shape: &Shape, parameters: &mut Vec<Cell>) -> Result<Vec<String>> {
    let parts = segments.columns.iter().map(|name| part(shape, name).cloned()).collect::<Result<Vec<_>>>()?;
    let up_to = |values: &Vec<String>| {
        keys::beyond(&parts, &Vec::from_iter(values.iter().cloned().map(Value::Text)), true, parameters)
    };
    let up_to: Vec<String> = segments.boundaries.iter().map(up_to).collect();
    Ok(Segments::conditions(&Vec::from_iter(segments.columns.iter().map(|name| identifier(name))), &up_to))
}
