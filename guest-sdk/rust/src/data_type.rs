//! Column types as trees, and their flat form in the contract.

use std::fmt;

use crate::Result;
use crate::bindings::types::{self as wire, Kind};

/// The type of a column. Every type may hold NULL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DataType {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal { precision: u8, scale: u8 },
    Text,
    Binary,
    Date,
    Timestamp,
    TimestampTz,
    List(Box<DataType>),
    Struct(Vec<Field>),
    Map(Box<DataType>, Box<DataType>),
}

/// A named column, or a member of a struct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
}

impl DataType {
    pub fn list(item: DataType) -> Self {
        Self::List(Box::new(item))
    }

    pub fn map(key: DataType, value: DataType) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    /// The bytes that each value takes, where that is a fixed, whole number.
    pub(crate) fn width(&self) -> Option<usize> {
        match self {
            Self::Int8 => Some(1),
            Self::Int16 => Some(2),
            Self::Int32 | Self::Float32 | Self::Date => Some(4),
            Self::Int64 | Self::Float64 | Self::Timestamp | Self::TimestampTz => Some(8),
            Self::Decimal { .. } => Some(16),
            _ => None,
        }
    }

    pub(crate) fn has_offsets(&self) -> bool {
        matches!(self, Self::Text | Self::Binary | Self::List(_) | Self::Map(..))
    }

    /// The types of the arrays directly below this type's own.
    pub(crate) fn children(&self) -> Vec<DataType> {
        match self {
            Self::List(item) => vec![(**item).clone()],
            Self::Struct(members) => members.iter().map(|member| member.data_type.clone()).collect(),
            Self::Map(key, value) => vec![Self::Struct(vec![
                Field::new("key", (**key).clone()),
                Field::new("value", (**value).clone()),
            ])],
            _ => Vec::new(),
        }
    }

    pub(crate) fn to_wire(&self) -> wire::DataType {
        let mut nodes = Vec::new();
        self.flatten("", &mut nodes);
        nodes
    }

    fn flatten(&self, name: &str, nodes: &mut wire::DataType) {
        let kind = match *self {
            Self::Boolean => Kind::Boolean,
            Self::Int8 => Kind::Int8,
            Self::Int16 => Kind::Int16,
            Self::Int32 => Kind::Int32,
            Self::Int64 => Kind::Int64,
            Self::Float32 => Kind::Float32,
            Self::Float64 => Kind::Float64,
            Self::Decimal { precision, scale } => Kind::Decimal(wire::DecimalType { precision, scale }),
            Self::Text => Kind::Text,
            Self::Binary => Kind::Binary,
            Self::Date => Kind::Date,
            Self::Timestamp => Kind::Timestamp,
            Self::TimestampTz => Kind::TimestampTz,
            Self::List(_) => Kind::List,
            Self::Struct(ref members) => Kind::Struct(members.len() as u32),
            Self::Map(..) => Kind::Map,
        };
        nodes.push(wire::TypeNode { name: name.to_owned(), kind });
        match self {
            Self::Struct(members) => members.iter().for_each(|it| it.data_type.flatten(&it.name, nodes)),
            _ => self.children().iter().for_each(|child| child.flatten("", nodes)),
        }
    }
}

impl Field {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type }
    }

    pub(crate) fn to_wire(&self) -> wire::Field {
        wire::Field { name: self.name.clone(), data_type: self.data_type.to_wire() }
    }

    pub(crate) fn from_wire(field: wire::Field) -> Result<Self> {
        let mut nodes = field.data_type.into_iter();
        match unflatten(&mut nodes) {
            Some(root) if nodes.len() == 0 => Ok(Self::new(field.name, root.data_type)),
            _ => Err(format!("the type of column '{}' is malformed", field.name).into()),
        }
    }
}

fn unflatten(nodes: &mut std::vec::IntoIter<wire::TypeNode>) -> Option<Field> {
    let node = nodes.next()?;
    let data_type = match node.kind {
        Kind::Boolean => DataType::Boolean,
        Kind::Int8 => DataType::Int8,
        Kind::Int16 => DataType::Int16,
        Kind::Int32 => DataType::Int32,
        Kind::Int64 => DataType::Int64,
        Kind::Float32 => DataType::Float32,
        Kind::Float64 => DataType::Float64,
        Kind::Decimal(wire::DecimalType { precision, scale }) => DataType::Decimal { precision, scale },
        Kind::Text => DataType::Text,
        Kind::Binary => DataType::Binary,
        Kind::Date => DataType::Date,
        Kind::Timestamp => DataType::Timestamp,
        Kind::TimestampTz => DataType::TimestampTz,
        Kind::List => DataType::list(unflatten(nodes)?.data_type),
        Kind::Struct(count) => DataType::Struct((0..count).map(|_| unflatten(nodes)).collect::<Option<_>>()?),
        Kind::Map => {
            let DataType::Struct(entry) = unflatten(nodes)?.data_type else { return None };
            let [key, value] = <[Field; 2]>::try_from(entry).ok()?;
            DataType::map(key.data_type, value.data_type)
        }
    };
    Some(Field::new(node.name, data_type))
}

/// The position of the field with this name, or else of the only one that differs from it by case.
pub(crate) fn find(fields: &[Field], name: &str, noun: &str) -> Result<usize> {
    if let Some(index) = fields.iter().position(|field| field.name == name) {
        return Ok(index);
    }
    let lower = name.to_lowercase();
    let alike: Vec<_> = (0..fields.len()).filter(|&at| fields[at].name.to_lowercase() == lower).collect();
    let problem = match alike[..] {
        [index] => return Ok(index),
        [] => format!("there is no {noun} '{name}'"),
        _ => format!("'{name}' matches several {noun}s that differ only by case"),
    };
    let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    Err(format!("{problem}; the {noun}s are: {}", names.join(", ")).into())
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::Text => "text",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::List(item) => return write!(f, "list<{item}>"),
            Self::Map(key, value) => return write!(f, "map<{key}, {value}>"),
            Self::Struct(members) => {
                let members: Vec<_> =
                    members.iter().map(|it| format!("{} {}", it.name, it.data_type)).collect();
                return write!(f, "struct<{}>", members.join(", "));
            }
        })
    }
}
