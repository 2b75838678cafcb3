//! Avro's schemas, and the column types for them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use serde_json::Value;
use weir_core::types;

const MAX_NESTING: usize = 16;
/// Named types may be used over and over, so a short schema could stand for a huge one.
const MAX_PARTS: usize = 100_000;

#[derive(Clone)]
pub enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// With the size, if it is fixed.
    Bytes(Option<usize>),
    Decimal {
        size: Option<usize>,
        precision: i32,
        scale: i32,
    },
    FixedUuid,
    Date,
    /// With the nanoseconds in its unit.
    Time(i64),
    Timestamp {
        unit: i64,
        zoned: bool,
    },
    Enum(Arc<[String]>),
    Array(Arc<Type>),
    Map(Arc<Type>),
    Record(Arc<[Member]>),
    Union(Arc<[Type]>),
}

#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: Type,
    pub default: Option<Value>,
}

impl Member {
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind.data_type(), true)
    }
}

impl Type {
    /// Strings and bytes are written alike, and a schema may change one into the other.
    pub fn read_as(&self, column: &DataType) -> Self {
        match (self, column) {
            (Self::Bytes(None), DataType::Utf8) => Self::String,
            (Self::String, DataType::Binary) => Self::Bytes(None),
            (Self::Union(choices), _) if self.data_type() != *column => {
                Self::Union(choices.iter().map(|it| it.read_as(column)).collect())
            }
            _ => self.clone(),
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Bytes(_) => DataType::Binary,
            Self::Decimal { precision, scale, .. } => {
                types::decimal(precision - scale, *scale).unwrap_or(DataType::Utf8)
            }
            Self::Date => DataType::Date32,
            Self::Timestamp { zoned: true, .. } => types::timestamp_tz(),
            Self::Timestamp { .. } => types::timestamp(),
            Self::Array(items) => types::list(items.data_type()),
            Self::Map(values) => types::map(DataType::Utf8, values.data_type()),
            Self::Record(members) if !members.is_empty() => {
                DataType::Struct(members.iter().map(Member::field).collect())
            }
            Self::Union(choices) => match &choices[..] {
                [one] | [one, Self::Null] | [Self::Null, one] => one.data_type(),
                _ => DataType::Utf8,
            },
            _ => DataType::Utf8,
        }
    }
}

/// Reads a schema, after those that it refers to.
#[derive(Default)]
pub struct Parser {
    /// By full name, with their parts and depth.
    named: HashMap<String, (Type, usize, usize)>,
    parts: usize,
    deepest: usize,
}

impl Parser {
    pub fn parse(&mut self, text: &str) -> Result<Type, String> {
        self.read(&serde_json::from_str(text).map_err(|error| error.to_string())?, "", 0)
    }

    fn count(&mut self, parts: usize, depth: usize) -> Result<(), String> {
        (self.parts, self.deepest) = (self.parts + parts, self.deepest.max(depth));
        if self.parts > MAX_PARTS || depth > MAX_NESTING {
            return Err(format!("it has more than {MAX_PARTS} parts, or nests more than {MAX_NESTING} deep"));
        }
        Ok(())
    }

    fn read(&mut self, json: &Value, space: &str, depth: usize) -> Result<Type, String> {
        self.count(1, depth)?;
        let name = match json.get("type").unwrap_or(json) {
            Value::String(name) => name.as_str(),
            Value::Array(choices) => {
                let choices = choices.iter().map(|choice| self.read(choice, space, depth));
                return choices.collect::<Result<_, _>>().map(Type::Union);
            }
            inner @ Value::Object(_) if inner.get("type").is_some() => return self.read(inner, space, depth),
            _ => return Err("a type has no name".into()),
        };
        let plain = match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int,
            "long" => Type::Long,
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes(None),
            "array" => Type::Array(self.read(&json["items"], space, depth + 1)?.into()),
            "map" => Type::Map(self.read(&json["values"], space, depth + 1)?.into()),
            "record" | "error" | "enum" | "fixed" => return self.define(name, json, space, depth),
            _ => {
                let known = self.named.get(&format!("{space}.{name}")).or(self.named.get(name)).cloned();
                let (known, parts, own_depth) =
                    known.ok_or_else(|| format!("the type `{name}` is unknown, or contains itself"))?;
                return self.count(parts, depth + own_depth).map(|()| known);
            }
        };
        Ok(logical(plain, json))
    }

    fn define(&mut self, kind: &str, json: &Value, outer: &str, depth: usize) -> Result<Type, String> {
        let given = json["name"].as_str().ok_or("a named type has no name")?;
        let (space, name) =
            given.rsplit_once('.').unwrap_or((json["namespace"].as_str().unwrap_or(outer), given));
        let list = |key: &str| json[key].as_array().ok_or_else(|| format!("`{name}` has no {key}"));
        let text = |value: &Value| value.as_str().map(str::to_owned).ok_or("a name is not text");
        let (parts, deepest) = (self.parts, std::mem::replace(&mut self.deepest, depth));
        let defined = match kind {
            "enum" => Type::Enum(list("symbols")?.iter().map(text).collect::<Result<_, _>>()?),
            "fixed" => {
                logical(Type::Bytes(Some(json["size"].as_u64().ok_or("a size is missing")? as usize)), json)
            }
            _ => {
                let member = |field: &Value| {
                    let kind = self.read(&field["type"], space, depth + 1)?;
                    let aliases = field["aliases"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .map(text)
                        .collect::<Result<_, _>>()?;
                    Ok(Member {
                        name: text(&field["name"])?,
                        aliases,
                        kind,
                        default: field.get("default").cloned(),
                    })
                };
                Type::Record(list("fields")?.iter().map(member).collect::<Result<_, String>>()?)
            }
        };
        let full = if space.is_empty() { name.to_owned() } else { format!("{space}.{name}") };
        self.named.insert(full, (defined.clone(), self.parts - parts, self.deepest - depth));
        self.deepest = self.deepest.max(deepest);
        Ok(defined)
    }
}

/// A logical type that is unknown or does not fit is ignored, as Avro asks.
fn logical(plain: Type, json: &Value) -> Type {
    let name = json["logicalType"].as_str().unwrap_or_default();
    let (what, unit) = name.rsplit_once('-').unwrap_or((name, ""));
    let unit =
        [("millis", 1_000_000), ("micros", 1000), ("nanos", 1)].iter().find(|it| it.0 == unit).map(|it| it.1);
    let (precision, scale) = (json["precision"].as_i64().unwrap_or(0), json["scale"].as_i64().unwrap_or(0));
    match (what, &plain, unit) {
        ("decimal", &Type::Bytes(size), None)
            if (1..=1000).contains(&precision) && (0..=precision).contains(&scale) =>
        {
            Type::Decimal { size, precision: precision as i32, scale: scale as i32 }
        }
        ("uuid", Type::Bytes(Some(16)), None) => Type::FixedUuid,
        ("date", Type::Int, None) => Type::Date,
        ("time", Type::Int | Type::Long, Some(unit)) => Type::Time(unit),
        ("timestamp" | "local-timestamp", Type::Long, Some(unit)) => {
            Type::Timestamp { unit, zoned: what == "timestamp" }
        }
        _ => plain,
    }
}
