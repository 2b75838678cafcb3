//! Delta's JSON schemas, and how a table's schema follows its input.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use serde_json::{Value, json};
use weir_core::{Error, Result, names, types};

fn scalars() -> [(&'static str, DataType); 12] {
    [
        ("boolean", DataType::Boolean),
        ("byte", DataType::Int8),
        ("short", DataType::Int16),
        ("integer", DataType::Int32),
        ("long", DataType::Int64),
        ("float", DataType::Float32),
        ("double", DataType::Float64),
        ("string", DataType::Utf8),
        ("binary", DataType::Binary),
        ("date", DataType::Date32),
        ("timestamp", types::timestamp_tz()),
        ("timestamp_ntz", types::timestamp()),
    ]
}

pub fn to_json(schema: &Schema) -> Result<String> {
    Ok(type_to_json(&DataType::Struct(schema.fields().clone()))?.to_string())
}

fn type_to_json(data_type: &DataType) -> Result<Value> {
    let unknown = || Error::bug(format!("Delta has no type for {data_type}"));
    Ok(match data_type {
        DataType::Decimal128(precision, scale) => json!(format!("decimal({precision},{scale})")),
        DataType::List(item) => {
            json!({"type": "array", "elementType": type_to_json(item.data_type())?, "containsNull": true})
        }
        DataType::Map(entries, _) => {
            let (key, value) = types::map_parts(entries).ok_or_else(unknown)?;
            let (key, value) = (type_to_json(key)?, type_to_json(value)?);
            json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
        }
        DataType::Struct(fields) => {
            let field = |field: &Arc<Field>| {
                let data_type = type_to_json(field.data_type())?;
                Ok(json!({"name": field.name(), "type": data_type, "nullable": true, "metadata": {}}))
            };
            json!({"type": "struct", "fields": fields.iter().map(field).collect::<Result<Vec<_>>>()?})
        }
        scalar => json!(scalars().iter().find(|(_, known)| known == scalar).ok_or_else(unknown)?.0),
    })
}

pub fn from_json(text: &str) -> Result<SchemaRef> {
    match serde_json::from_str(text).ok().as_ref().and_then(type_from_json) {
        Some(DataType::Struct(fields)) => Ok(Arc::new(Schema::new(fields))),
        _ => Err(Error::new("delta", "the table's schema has a type that Weir does not know")),
    }
}

fn type_from_json(value: &Value) -> Option<DataType> {
    if let Some(name) = value.as_str() {
        if let Some(digits) = name.strip_prefix("decimal(") {
            let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
            return Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?));
        }
        return scalars().into_iter().find(|(known, _)| *known == name).map(|(_, data_type)| data_type);
    }
    match value["type"].as_str()? {
        "array" => Some(types::list(type_from_json(&value["elementType"])?)),
        "map" => Some(types::map(type_from_json(&value["keyType"])?, type_from_json(&value["valueType"])?)),
        "struct" => {
            let field = |field: &Value| {
                Some(Field::new(field["name"].as_str()?, type_from_json(&field["type"])?, true))
            };
            Some(DataType::Struct(value["fields"].as_array()?.iter().map(field).collect::<Option<Fields>>()?))
        }
        _ => None,
    }
}

/// Whether the table needs the `timestampNtz` feature.
pub fn has_local_timestamp(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(_, zone) => zone.is_none(),
        DataType::List(inner) | DataType::Map(inner, _) => has_local_timestamp(inner.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_local_timestamp(field.data_type())),
        _ => false,
    }
}

/// The schema that holds the rows of both: new columns added, missing ones kept, types widened.
pub fn merge(table: &Schema, input: &Schema) -> Result<SchemaRef> {
    let mut fields: Vec<Field> = table.fields().iter().map(|field| field.as_ref().clone()).collect();
    for (index, field) in input.fields().iter().enumerate() {
        let name = field.name();
        if let Some(twin) = input.fields()[..index].iter().find(|other| names::same(other.name(), name)) {
            let message =
                format!("the columns `{}` and `{name}` have one name in a Delta table", twin.name());
            return Err(Error::new("column-name", message).fix("rename one of them in a transformation"));
        }
        let Some(found) = types::find(table, name) else {
            fields.push(types::storable_field(field));
            continue;
        };
        let (stored, new) = (fields[found].data_type(), types::storable(field.data_type()));
        let wide = types::wider(stored, &new).ok_or_else(|| {
            let (from, to) = (types::name(stored), types::name(&new));
            Error::new("type-change", format!("column `{name}` changed from {from} to {to}"))
        })?;
        fields[found].set_data_type(wide);
    }
    if fields.len() > table.fields().len() {
        types::check_limits(&fields)?;
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// Whether files written for `old` have a column of a narrower type than `new` gives it.
pub fn widens(old: &Schema, new: &Schema) -> bool {
    old.fields().iter().zip(new.fields()).any(|(old, new)| old.data_type() != new.data_type())
}
