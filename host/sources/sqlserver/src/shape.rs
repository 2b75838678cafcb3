//! A table's columns at some time: the schema that the flow sees, and the query that fills it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use weir_core::source::{Form, Native, Natives};
use weir_core::{Error, Result, names};
use weir_database::with_before_images;

use crate::config::{Config, Oversized};
use crate::connection::identifier;
use crate::types::{Kind, SqlType};

/// What holds a timestamp's seventh digit, and its offset.
const COMPANIONS: [(&str, DataType); 2] = [("__100ns", DataType::Int8), ("__offset", DataType::Int16)];

/// The source's column that the column `name` of a shape's `schema` comes from.
pub fn origin<'a>(schema: &Schema, name: &'a str) -> &'a str {
    let type_of = |name| schema.field_with_name(name).ok().map(Field::data_type);
    let own = |(suffix, data_type): &(&str, DataType)| {
        name.strip_suffix(suffix).filter(|_| type_of(name) == Some(data_type))
    };
    COMPANIONS
        .iter()
        .find_map(own)
        .filter(|base| matches!(type_of(base), Some(DataType::Timestamp(..))))
        .unwrap_or(name)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Names can be used again, and ids cannot.
    pub id: i32,
    pub name: String,
    pub kind: SqlType,
    pub dropped: bool,
}

/// A column as it is read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub column: Column,
    pub kind: Kind,
    /// Its place in the schema. Its companions follow it.
    pub target: usize,
    /// Whether it has the companions `__100ns` and `__offset`.
    pub seventh: bool,
    pub offset: bool,
    /// Its place among the selected values, unless the table that is read lacks it.
    pub cell: Option<usize>,
    /// It is selected only up to the limit, and its length follows it.
    pub limited: bool,
    /// It is a time of day that is to be text, as table mappings have it.
    pub spelled: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Shape {
    pub name: Arc<str>,
    #[serde(with = "weir_core::packet::schema")]
    pub schema: SchemaRef,
    pub parts: Vec<Part>,
    /// The same once more, for the values from before an update, if those are wanted.
    pub images: Vec<Part>,
    pub natives: Natives,
    pub selected: String,
    pub max_value_bytes: u64,
    pub oversized: Oversized,
}

impl Shape {
    /// `stored` gives a column's name in the table that is read. The `key` columns are read whole.
    pub fn new<'a>(
        name: &str,
        columns: &[Column],
        key: &[i32],
        stored: impl Fn(i32) -> Option<&'a str>,
        config: &Config,
    ) -> Result<Self> {
        let (mut fields, mut parts, mut selected) = (Vec::new(), Vec::new(), Vec::new());
        let limit = config.max_value_bytes;
        for column in columns {
            let (sql_type, in_key, stored) =
                (&column.kind, key.contains(&column.id), stored(column.id).map(identifier));
            let part = Part {
                column: column.clone(),
                kind: sql_type.kind(),
                target: fields.len(),
                seventh: sql_type.has_seventh_digit() && (config.companions || in_key),
                offset: sql_type.kind() == Kind::Instant && config.companions,
                cell: stored.as_ref().map(|_| selected.len()),
                limited: sql_type.may_exceed(limit) && !in_key,
                spelled: sql_type.kind() == Kind::Time && config.choice.mappings().is_some(),
            };
            fields.push(Field::new(
                &column.name,
                if part.spelled { DataType::Utf8 } else { sql_type.data_type() },
                true,
            ));
            for (_, (suffix, data_type)) in
                [part.seventh, part.offset].into_iter().zip(COMPANIONS).filter(|it| it.0)
            {
                let companion = format!("{}{suffix}", column.name);
                if columns.iter().any(|other| names::same(&other.name, &companion)) {
                    let error = Error::new(
                        "column-name",
                        format!("{name} has a column `{companion}`, and Weir needs that name"),
                    );
                    return Err(error.fix("exclude it with 'source.columnFilter', or set 'source.companionColumns' = 'false'").waiting());
                }
                fields.push(Field::new(companion, data_type, true));
            }
            match stored.map(|stored| (sql_type.selected(&stored), stored)) {
                Some((value, stored)) if part.limited => {
                    let length = format!("DATALENGTH({stored})");
                    selected.extend([format!("CASE WHEN {length} <= {limit} THEN {} END", value[0]), length]);
                }
                Some((values, _)) => selected.extend(values),
                None => {}
            }
            parts.push(part);
        }
        let mut natives = Natives::new();
        for Part { column, target, seventh, offset, .. } in
            parts.iter().filter(|_| config.choice.mappings().is_some())
        {
            let companions = &fields[target + 1..][..usize::from(*seventh) + usize::from(*offset)];
            let part = || Native { form: Form::PartOf(column.name.clone()), ..column.kind.native() };
            natives.extend(companions.iter().map(|field| (field.name().clone(), part())));
            let own = column.kind.native();
            natives.insert(
                column.name.clone(),
                if column.dropped { Native { form: Form::Dropped, ..own } } else { own },
            );
        }
        // A query needs a column even if the table has none that is wanted.
        let selected = if selected.is_empty() { "0".into() } else { selected.join(", ") };
        Ok(Self {
            name: name.into(),
            schema: Arc::new(Schema::new(fields)),
            parts,
            images: Vec::new(),
            natives,
            selected,
            max_value_bytes: limit,
            oversized: config.oversized,
        })
    }

    pub fn with_images(self) -> Self {
        let image = |part: &Part| Part { target: part.target + self.schema.fields().len(), ..part.clone() };
        Self {
            images: self.parts.iter().map(image).collect(),
            schema: with_before_images(&self.schema),
            ..self
        }
    }

    pub fn part(&self, id: i32) -> Option<&Part> {
        self.parts.iter().find(|part| part.column.id == id)
    }

    /// The schema's columns that tell apart the values of these columns.
    pub fn key_names(&self, key: &[i32]) -> Vec<String> {
        let targets = key
            .iter()
            .filter_map(|&id| self.part(id))
            .flat_map(|part| part.target..=part.target + usize::from(part.seventh));
        targets.map(|target| self.schema.field(target).name().clone()).collect()
    }
}
