//! A source's columns, and how the names in records are matched to them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_core::builder::{ColumnBuilder, Unfit};
use weir_core::{Error, Result, types};

use crate::infer;

#[derive(Clone, Serialize, Deserialize)]
pub struct Columns {
    #[serde(with = "weir_core::packet::schema")]
    pub schema: SchemaRef,
    pub inferred: bool,
    by_name: HashMap<String, usize>,
}

/// A name from a record as a column's name: Delta forbids some characters.
pub fn clean(name: &str) -> String {
    let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\u{200b}');
    let name = name.replace(|c: char| c.is_whitespace() || c.is_control() || ",;{}()=".contains(c), "_");
    if name.is_empty() { "_".into() } else { name }
}

/// Names that are equal in this form are the same column.
pub fn fold(name: &str) -> String {
    clean(name).to_lowercase()
}

impl Columns {
    pub fn new(declared: Option<&SchemaRef>, position: Option<&Value>) -> Result<Self> {
        let field = |pair: &Value| {
            Some(Field::new(pair[0].as_str()?, types::storable(&pair[1].as_str()?.parse().ok()?), true))
        };
        let stored = position.and_then(|position| position["columns"].as_array()).into_iter().flatten();
        let stored = stored
            .map(field)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Error::bug("unreadable columns in a position"))?;
        Ok(Self::of(declared.cloned().unwrap_or_else(|| Arc::new(Schema::new(stored))), declared.is_none()))
    }

    pub fn of(schema: SchemaRef, inferred: bool) -> Self {
        Self {
            by_name: schema.fields().iter().map(|field| fold(field.name())).zip(0..).collect(),
            schema,
            inferred,
        }
    }

    /// Inferred columns are kept in the position, so that they mean the same after a restart.
    pub fn position(&self) -> Value {
        let fields = self.schema.fields().iter().filter(|_| self.inferred);
        json!({"columns": fields.map(|field| json!([field.name(), field.data_type().to_string()])).collect::<Vec<_>>()})
    }

    /// Fails if more was inferred than a table can take.
    pub fn check_limits(&self) -> Result<()> {
        let declare =
            "declare the columns that you need, since other fields are then ignored; or move the file away";
        if self.inferred {
            types::check_limits(self.schema.fields()).map_err(|error| error.fix(declare))
        } else {
            Ok(())
        }
    }

    pub fn is_empty(&self) -> bool {
        self.schema.fields().is_empty()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(&fold(name)).copied()
    }

    /// Adds the columns that are new and widens numbers. Other types stay, and what does not fit
    /// them is quarantined.
    pub fn extend(&mut self, seen: infer::Survey) {
        let mut fields: Vec<Field> =
            self.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
        for (name, kind) in seen.columns {
            match self.find(&name) {
                None => fields.push(Field::new(clean(&name), kind.data_type(), true)),
                Some(known) => {
                    let wider = types::wider(fields[known].data_type(), &kind.numbers_type());
                    wider.into_iter().for_each(|wider| fields[known].set_data_type(wider));
                }
            }
        }
        *self = Self::of(Arc::new(Schema::new(fields)), self.inferred);
    }
}

/// Parses `text` for `column`. Into an `inferred` number goes only what stays the same value.
#[inline]
pub fn push_text(column: &mut ColumnBuilder, text: &[u8], inferred: bool) -> Result<(), Unfit> {
    let data_type = column.data_type();
    if inferred && data_type.is_numeric() && !infer::stays_itself(text, *data_type == DataType::Float64) {
        return Err(Unfit);
    }
    column.push_text(text)
}
