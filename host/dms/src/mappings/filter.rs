//! Source filters. The flow applies them to every row, so a snapshot query may let more through, and never less.

use arrow::datatypes::DataType;
use weir_core::builder::ColumnBuilder;
use weir_core::names::literal;
use weir_core::source::{Form, SourceTable};
use weir_core::{Error, Result, text, types};

use super::query::identifier;
use crate::node::Node;

/// Holds if any of its spans does.
#[derive(Debug, Clone)]
pub struct Filter {
    pub column: String,
    pub spans: Vec<Span>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Span {
    Null,
    NotNull,
    /// With an operator of SQL.
    Compared(&'static str, String),
    Between(String, String),
}

impl Filter {
    pub(super) fn parse(node: &Node) -> Result<Self> {
        node.get("filter-type").map(|it| it.choose("filter type", &[("source", ())])).transpose()?;
        let operators = ["eq", "noteq", "lte", "ste", "gte", "between", "notbetween", "null", "notnull"];
        let (conditions, mut spans) = (node.require("filter-conditions")?, Vec::new());
        for condition in conditions.items()? {
            let value = |name| condition.require(name)?.text().map(str::to_owned);
            match condition
                .require("filter-operator")?
                .choose("filter operator", &operators.map(|it| (it, it)))?
            {
                "eq" => spans.push(Span::Compared("=", value("value")?)),
                "noteq" => spans.push(Span::Compared("<>", value("value")?)),
                "lte" | "ste" => spans.push(Span::Compared("<=", value("value")?)),
                "gte" => spans.push(Span::Compared(">=", value("value")?)),
                "between" => spans.push(Span::Between(value("start-value")?, value("end-value")?)),
                "notbetween" => spans.extend([
                    Span::Compared("<", value("start-value")?),
                    Span::Compared(">", value("end-value")?),
                ]),
                "null" => spans.push(Span::Null),
                _ => spans.push(Span::NotNull),
            }
        }
        if spans.is_empty() {
            return Err(conditions.error("a filter needs a condition"));
        }
        Ok(Self { column: node.require("column-name")?.text()?.into(), spans })
    }

    pub(super) fn values(&self) -> usize {
        self.spans.iter().map(|span| 1 + usize::from(matches!(span, Span::Between(..)))).sum()
    }

    /// With its column as the table spells it, and its values in a form that every database reads alike.
    pub fn fit(&self, table: &SourceTable) -> Result<Self> {
        let within = |error: Error| error.within(format!("the filter on `{}`", self.column));
        let field = table.schema.field(types::require(&table.schema, &self.column).map_err(within)?);
        if !table.natives.is_empty()
            && table.natives.get(field.name()).is_none_or(|it| it.form == Form::Dropped)
        {
            return Err(within(
                Error::new("unknown-name", "that column was dropped")
                    .fix("change the filter, and restart the flow"),
            ));
        }
        let value = |value: &String| Self::value(table, field.name(), value).map_err(within);
        let span = |span: &Span| {
            Ok(match span {
                Span::Compared(operator, own) => Span::Compared(operator, value(own)?),
                Span::Between(low, high) => Span::Between(value(low)?, value(high)?),
                other => other.clone(),
            })
        };
        Ok(Self { column: field.name().clone(), spans: self.spans.iter().map(span).collect::<Result<_>>()? })
    }

    /// A value for a column of the table, in that form.
    pub fn value(table: &SourceTable, column: &str, value: &str) -> Result<String> {
        let field = table.schema.field(types::require(&table.schema, column)?);
        let (own, trimmed) = (field.data_type(), value.trim());
        let unfit =
            |what: &str| Error::new("bad-option", format!("{} is not a value of {what}", literal(value)));
        let mut builder = ColumnBuilder::new(own, 1);
        match (own, table.form(field.name())) {
            (DataType::Utf8, Form::Number) => {
                text::number(trimmed.as_bytes()).map(|_| trimmed.into()).ok_or_else(|| unfit("NUMERIC"))
            }
            (DataType::Utf8, Form::Guid) => {
                uuid::Uuid::try_parse(trimmed).map(|it| it.to_string()).map_err(|_| unfit("UUID"))
            }
            (DataType::Utf8, Form::Padded) => Ok(value.trim_end_matches(' ').into()),
            (DataType::Utf8, _) if !value.contains('\0') => Ok(value.into()),
            _ if own.is_nested() || own.is_binary() => {
                let error = Error::new("bad-option", format!("{} cannot be compared", types::name(own)));
                Err(error.fix("only `null` and `notnull` can filter this column"))
            }
            _ if value.contains('\0') || builder.push_text(trimmed.as_bytes()).is_err() => {
                Err(unfit(&types::name(own)))
            }
            _ => arrow::util::display::array_value_to_string(&builder.finish()?, 0).map_err(Error::from),
        }
    }

    /// In DataFusion's SQL, for a filter that is fitted. The column's name comes after `prefix`.
    pub(super) fn sql(&self, table: &SourceTable, prefix: &str) -> Result<String> {
        const WIDE: &str = "DECIMAL(76,30)";
        let own = table.schema.field(types::require(&table.schema, &self.column)?).data_type();
        let name = identifier(&format!("{prefix}{}", self.column));
        let (column, kind) = match table.form(&self.column) {
            Form::Number => (format!("CAST({name} AS {WIDE})"), WIDE.into()),
            Form::Padded => (format!("rtrim({name})"), types::name(own)),
            _ => (name.clone(), types::name(own)),
        };
        let value = |value: &str| format!("CAST({} AS {kind})", literal(value));
        let span = |span: &Span| match span {
            Span::Null => format!("{name} IS NULL"),
            Span::NotNull => format!("{name} IS NOT NULL"),
            Span::Compared(operator, own) => format!("{column} {operator} {}", value(own)),
            Span::Between(low, high) => format!("{column} BETWEEN {} AND {}", value(low), value(high)),
        };
        Ok(joined(&self.spans.iter().map(span).collect::<Vec<_>>(), "OR"))
    }
}

/// As a balanced tree, which stays shallow however many there are.
pub(super) fn joined(conditions: &[String], operator: &str) -> String {
    match conditions.split_at(conditions.len() / 2) {
        ([], one) => one.concat(),
        (left, right) => format!("({} {operator} {})", joined(left, operator), joined(right, operator)),
    }
}
