//! The filters and segments of a table's copy as conditions, whose values go as parameters.

use weir_core::source::{Form, SourceTable};
use weir_core::{Error, Result};
use weir_database::{Extract, Segments};
use weir_dms::mappings::Span;

use crate::catalog::Column;
use crate::values::Kind;
use crate::wire::identifier;

#[derive(Default)]
pub struct Conditions {
    /// Each after an `AND`.
    pub filters: String,
    pub segments: Vec<String>,
    pub parameters: Vec<String>,
}

/// A column as it is compared, and the type of what it is compared with.
struct Operand(String, &'static str);

impl Operand {
    fn of(name: &str, columns: &[Column], table: &SourceTable) -> Result<Self> {
        let column = columns.iter().find(|it| it.name == name && it.number != 0);
        let kind = &column
            .ok_or_else(|| Error::new("bad-option", format!("{} no longer has `{name}`", table.name)))?
            .kind;
        let quoted = identifier(name);
        Ok(match (kind, table.form(name)) {
            (Kind::Boolean, _) => Self(quoted, "boolean"),
            (Kind::Int16 | Kind::Int32 | Kind::Int64, _) => Self(quoted, "bigint"),
            (Kind::Float32, _) => Self(quoted, "real"),
            (Kind::Float64, _) => Self(quoted, "float8"),
            (Kind::Date, _) => Self(quoted, "date"),
            (Kind::Timestamp, _) => Self(quoted, "timestamp"),
            (Kind::TimestampTz, _) => Self(quoted, "timestamptz"),
            (Kind::Decimal(..), _) | (_, Form::Number) => Self(quoted, "numeric"),
            (_, Form::Guid) => Self(quoted, "uuid"),
            _ => Self(format!("({})::text", kind.selected(&quoted)), "text"),
        })
    }

    fn bind(&self, value: &str, parameters: &mut Vec<String>) -> String {
        parameters.push(value.into());
        format!("${}::{}", parameters.len(), self.1)
    }

    /// The flow compares text by code point. Equality needs no collation, and so may use an index.
    fn compare(&self, operator: &str, value: &str, parameters: &mut Vec<String>) -> String {
        let collation = if self.1 == "text" && operator != "=" { " COLLATE \"C\"" } else { "" };
        format!("{}{collation} {operator} {}", self.0, self.bind(value, parameters))
    }
}

impl Conditions {
    pub fn of(extract: &Extract, columns: &[Column], table: &SourceTable) -> Result<Self> {
        let mut all = Self::default();
        for filter in &extract.filters {
            let (operand, parameters) = (Operand::of(&filter.column, columns, table)?, &mut all.parameters);
            let span = |span: &Span| match span {
                Span::Null => format!("{} IS NULL", operand.0),
                Span::NotNull => format!("{} IS NOT NULL", operand.0),
                Span::Compared(operator, value) => operand.compare(operator, value, parameters),
                Span::Between(low, high) => {
                    format!(
                        "{} AND {}",
                        operand.compare(">=", low, parameters),
                        operand.compare("<=", high, parameters)
                    )
                }
            };
            all.filters +=
                &format!(" AND ({})", filter.spans.iter().map(span).collect::<Vec<_>>().join(" OR "));
        }
        if let Some(segments) = &extract.segments {
            let operands = segments
                .columns
                .iter()
                .map(|name| Operand::of(name, columns, table))
                .collect::<Result<Vec<_>>>()?;
            let names: Vec<String> = operands.iter().map(|it| it.0.clone()).collect();
            let up_to = |values: &Vec<String>| {
                let bound: Vec<String> = operands
                    .iter()
                    .zip(values)
                    .map(|(it, value)| it.bind(value, &mut all.parameters))
                    .collect();
                format!("({}) <= ({})", names.join(", "), bound.join(", "))
            };
            all.segments =
                Segments::conditions(&names, &segments.boundaries.iter().map(up_to).collect::<Vec<_>>());
        }
        Ok(all)
    }
}
