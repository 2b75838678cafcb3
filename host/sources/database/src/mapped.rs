//! What table mappings ask of a source: which rows to copy and how, and the values from before an update.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weir_core::source::SourceTable;
use weir_core::{Error, Result};
use weir_dms::mappings::{BEFORE, Filter, HAS_BEFORE, Mappings, Split};

use crate::{Choice, Selection};

/// How a table is copied.
#[derive(Debug, Clone, Default)]
pub struct Extract {
    pub filters: Vec<Filter>,
    /// Over one connection at a time.
    pub is_serial: bool,
    pub segments: Option<Segments>,
}

#[derive(Debug, Clone)]
pub struct Segments {
    pub columns: Vec<String>,
    /// Each has a value for each column, and ends a segment.
    pub boundaries: Vec<Vec<String>>,
}

impl Segments {
    /// Conditions of which each row meets exactly one, however the boundaries are ordered.
    /// `up_to` holds for each boundary the rows that are not beyond it, and `columns` are quoted.
    pub fn conditions(columns: &[String], up_to: &[String]) -> Vec<String> {
        let known = columns.iter().map(|it| format!("{it} IS NOT NULL")).collect::<Vec<_>>().join(" AND ");
        let segment = |at: usize| {
            let earlier = up_to[..at].iter().map(|it| format!(" AND NOT ({it})"));
            earlier
                .chain(up_to.get(at).map(|it| format!(" AND ({it})")))
                .fold(known.clone(), |all, it| all + &it)
        };
        (0..=up_to.len()).map(segment).chain([format!("NOT ({known})")]).collect()
    }
}

/// The columns, each once more for its value before an update, and the one that says whether those are known.
pub fn with_before_images(schema: &Schema) -> SchemaRef {
    let own = || schema.fields().iter().map(|field| field.as_ref().clone());
    let images =
        own().map(|field| Field::new(format!("{BEFORE}{}", field.name()), field.data_type().clone(), true));
    Arc::new(Schema::new(
        own().chain(images).chain([Field::new(HAS_BEFORE, DataType::Boolean, true)]).collect::<Vec<_>>(),
    ))
}

impl Choice {
    pub fn mappings(&self) -> Option<&Mappings> {
        if let Selection::Mapped(rules, _) = &self.selection { Some(rules) } else { None }
    }

    /// The key that the flow's definition gives the table, if any.
    pub(crate) fn record_key<'a>(&'a self, path: &'a [String; 3]) -> &'a [String] {
        self.mappings().and_then(|rules| rules.key(path)).unwrap_or(&self.record_key)
    }

    /// The columns whose change is a delete and an insert even in a table of changes, beside the table's own key.
    pub fn mapped_key<'a>(&'a self, path: &'a [String; 3]) -> &'a [String] {
        self.mappings().map_or(&[], |_| self.record_key(path))
    }

    /// For sorting: the tables that are to be copied first come first.
    pub fn turn(&self, path: &[String; 3]) -> std::cmp::Reverse<i64> {
        std::cmp::Reverse(self.mappings().map_or(0, |rules| rules.load_order(path)))
    }

    /// Whether a table with this key is to be announced [with before images](with_before_images).
    pub fn needs_before(&self, path: &[String; 3], key: &[String]) -> bool {
        let is_keyed = !key.is_empty() || !self.record_key(path).is_empty();
        self.changes
            && self.mappings().is_some_and(|rules| rules.needs_before(path, self.snapshot && is_keyed))
    }

    pub fn extract(&self, table: &SourceTable) -> Result<Extract> {
        let Some((rules, path)) = self.mappings().zip(table.path.as_ref()) else {
            return Ok(Extract::default());
        };
        let extract = || {
            let segments = match rules.split(path).fit(table)? {
                Split::Ranges { columns, boundaries } => Some(Segments { columns, boundaries }),
                _ => None,
            };
            let filters =
                rules.filters(path).iter().map(|filter| filter.fit(table)).collect::<Result<_>>()?;
            Ok::<_, Error>(Extract { filters, is_serial: *rules.split(path) == Split::None, segments })
        };
        extract().map_err(|error| error.within(&table.name).of_table(table.name.clone()))
    }
}
