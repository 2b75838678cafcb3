//! SQL Server's types: what each becomes in a table, and how it is selected so that it arrives exact.

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};
use weir_core::source::{Form, Native};
use weir_core::types;

use crate::connection::Record;

/// The length of a `(max)` type.
const MAX: i16 = -1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SqlType {
    pub name: String,
    /// In bytes.
    length: i16,
    precision: u8,
    pub scale: u8,
    pub collation: String,
}

/// How a type's values are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Integer,
    Decimal,
    Float,
    Date,
    Time,
    Timestamp,
    Instant,
    Guid,
    /// As the bytes of code page 1252.
    Latin,
    /// As the bytes of UTF-16, so that a lone surrogate is seen and not replaced.
    Unicode,
    Binary,
    Vector,
    Variant,
}

/// By `system_type_id`, which for an alias type is that of its base and needs no right to see.
fn name_of(system: i64, user: i64) -> &'static str {
    match (system, user) {
        (_, 255) => "vector",
        (_, 128) => "hierarchyid",
        (34, _) => "image",
        (35, _) => "text",
        (36, _) => "uniqueidentifier",
        (40, _) => "date",
        (41, _) => "time",
        (42, _) => "datetime2",
        (43, _) => "datetimeoffset",
        (48, _) => "tinyint",
        (52, _) => "smallint",
        (56, _) => "int",
        (58, _) => "smalldatetime",
        (59, _) => "real",
        (60, _) => "money",
        (61, _) => "datetime",
        (62, _) => "float",
        (98, _) => "sql_variant",
        (99, _) => "ntext",
        (104, _) => "bit",
        (106 | 108, _) => "decimal",
        (122, _) => "smallmoney",
        (127, _) => "bigint",
        (165, _) => "varbinary",
        (167, _) => "varchar",
        // A change table has binary(8) for a rowversion.
        (173 | 189, _) => "binary",
        (175, _) => "char",
        (231, _) => "nvarchar",
        (239, _) => "nchar",
        (241, _) => "xml",
        (244, _) => "json",
        _ => "clr",
    }
}

impl SqlType {
    /// The columns of `sys.columns` that [`Self::read`] takes.
    pub const SELECTED: &str =
        "c.system_type_id, c.user_type_id, c.max_length, c.precision, c.scale, c.collation_name";

    pub fn read(row: &Record, first: usize) -> Self {
        Self {
            name: name_of(row.number(first), row.number(first + 1)).into(),
            length: row.number(first + 2) as i16,
            precision: row.number(first + 3) as u8,
            scale: row.number(first + 4) as u8,
            collation: row.text(first + 5),
        }
    }

    pub fn kind(&self) -> Kind {
        let latin = ["SQL_Latin1_General_CP1_", "Latin1_General_"]
            .iter()
            .any(|start| self.collation.starts_with(start));
        match self.name.as_str() {
            "bit" | "tinyint" | "smallint" | "int" | "bigint" => Kind::Integer,
            "decimal" | "money" | "smallmoney" => Kind::Decimal,
            "real" | "float" => Kind::Float,
            "date" => Kind::Date,
            "time" => Kind::Time,
            "smalldatetime" | "datetime" | "datetime2" => Kind::Timestamp,
            "datetimeoffset" => Kind::Instant,
            "uniqueidentifier" => Kind::Guid,
            _ if self.is_code_paged() && latin && !self.collation.ends_with("UTF8") => Kind::Latin,
            "char" | "varchar" | "text" | "nchar" | "nvarchar" | "ntext" | "xml" | "json" => Kind::Unicode,
            "vector" => Kind::Vector,
            "sql_variant" => Kind::Variant,
            _ => Kind::Binary,
        }
    }

    pub fn data_type(&self) -> DataType {
        match (self.kind(), self.name.as_str()) {
            (_, "bit") => DataType::Boolean,
            (_, "tinyint" | "smallint") => DataType::Int16,
            (_, "int") => DataType::Int32,
            (Kind::Integer | Kind::Time, _) => DataType::Int64,
            (Kind::Decimal, _) => DataType::Decimal128(self.precision, self.scale as i8),
            (_, "real") => DataType::Float32,
            (Kind::Float, _) => DataType::Float64,
            (Kind::Date, _) => DataType::Date32,
            (Kind::Timestamp, _) => types::timestamp(),
            (Kind::Instant, _) => types::timestamp_tz(),
            (Kind::Guid | Kind::Latin | Kind::Unicode, _) => DataType::Utf8,
            (Kind::Binary, _) => DataType::Binary,
            (Kind::Vector, _) => types::list(DataType::Float32),
            (Kind::Variant, _) => DataType::Struct(
                ["base_type", "value"]
                    .map(|name| Field::new(name, DataType::Utf8, true))
                    .into_iter()
                    .collect(),
            ),
        }
    }

    pub fn native(&self) -> Native {
        let kind = match (self.kind(), self.name.as_str()) {
            (_, "bit") => "boolean",
            (_, "tinyint") => "uint1",
            (_, "smallint") => "int2",
            (_, "int") => "int4",
            (Kind::Integer, _) => "int8",
            (Kind::Decimal, _) => "numeric",
            (_, "real") => "real4",
            (Kind::Float, _) => "real8",
            (Kind::Date, _) => "date",
            (Kind::Time, _) => "time",
            (Kind::Timestamp | Kind::Instant, _) => "datetime",
            (Kind::Binary, _) if self.is_large() => "blob",
            (Kind::Binary, _) => "bytes",
            _ if self.is_large() && self.is_code_paged() => "clob",
            _ if self.is_large() => "nclob",
            (kind, _) if self.is_code_paged() || kind == Kind::Guid => "string",
            _ => "wstring",
        };
        let form = match self.name.as_str() {
            "char" | "nchar" => Form::Padded,
            "uniqueidentifier" => Form::Guid,
            _ => Form::Plain,
        };
        Native { kind: kind.into(), form }
    }

    pub fn is_code_paged(&self) -> bool {
        ["char", "varchar", "text"].contains(&self.name.as_str())
    }

    pub fn is_text(&self) -> bool {
        matches!(self.kind(), Kind::Latin | Kind::Unicode)
    }

    pub fn is_large(&self) -> bool {
        self.length == MAX || ["text", "ntext", "image", "vector"].contains(&self.name.as_str())
    }

    /// Whether a timestamp of microseconds lacks its last digit.
    pub fn has_seventh_digit(&self) -> bool {
        matches!(self.kind(), Kind::Timestamp | Kind::Instant) && self.scale == 7
    }

    /// Whether the server can sort it, and a value can be sent back to it.
    pub fn is_orderable(&self) -> bool {
        !self.is_large() && self.kind() != Kind::Variant && self.name != "clr"
    }

    pub fn may_exceed(&self, bytes: u64) -> bool {
        matches!(self.kind(), Kind::Latin | Kind::Unicode | Kind::Binary | Kind::Vector)
            && (self.is_large() || self.length as u64 > bytes)
    }

    /// In characters or bytes. The server cuts trailing blanks off, unasked, to fit it.
    fn capacity(&self) -> i16 {
        match self.name.as_str() {
            _ if self.is_large() => i16::MAX,
            "nchar" | "nvarchar" => self.length / 2,
            _ => self.length,
        }
    }

    /// Whether every value of `old` is the same value in this type.
    pub fn keeps_values_of(&self, old: &Self) -> bool {
        let (own, other) = (self.data_type(), old.data_type());
        match (self.kind(), old.kind()) {
            _ if self == old => true,
            (Kind::Integer | Kind::Decimal, Kind::Integer | Kind::Decimal) => {
                types::wider(&own, &other) == Some(own)
            }
            _ if ["varchar", "nvarchar", "varbinary"].contains(&self.name.as_str()) => {
                own == other
                    && self.capacity() >= old.capacity()
                    && old.kind() != Kind::Guid
                    && (self.collation == old.collation && old.is_code_paged() || !self.is_code_paged())
            }
            _ => self.name == old.name && self.length >= old.length && self.scale > old.scale,
        }
    }

    /// The expressions that read `column`. Text comes as bytes and money as a decimal, so that few types
    /// are on the wire, and the server converts any code page.
    pub fn selected(&self, column: &str) -> Vec<String> {
        let long = self.is_large() || (self.is_code_paged() && self.length > 4000);
        let (text, bytes) = if long { ("max", "max") } else { ("4000", "8000") };
        let base = format!("CAST(SQL_VARIANT_PROPERTY({column}, 'BaseType') AS nvarchar(128))");
        vec![match (self.kind(), self.name.as_str()) {
            (_, "money" | "smallmoney") => format!("CAST({column} AS decimal(19, 4))"),
            (Kind::Latin, "text") => format!("CAST(CAST({column} AS varchar(max)) AS varbinary(max))"),
            (Kind::Latin, _) | (_, "nchar" | "nvarchar" | "image" | "hierarchyid" | "clr") => {
                format!("CAST({column} AS varbinary({bytes}))")
            }
            (Kind::Unicode | Kind::Vector, _) => {
                format!("CAST(CAST({column} AS nvarchar({text})) AS varbinary({bytes}))")
            }
            (Kind::Variant, _) => {
                let (money, strings) = ("'money', 'smallmoney'", "'char', 'varchar', 'nchar', 'nvarchar'");
                let as_text = format!(
                    "CAST(CASE WHEN {base} IN ({money}) THEN CAST(CAST({column} AS decimal(19, 4)) AS nvarchar(max)) \
                     WHEN {base} IN ({strings}) THEN CAST({column} AS nvarchar(max)) END AS varbinary(max))"
                );
                return vec![
                    format!("CAST({base} AS varbinary(256))"),
                    as_text,
                    format!("CASE WHEN {base} NOT IN ({money}, {strings}) THEN {column} END"),
                ];
            }
            _ => column.into(),
        }]
    }

    /// A parameter in this type and collation, so that it compares as a stored value does and an index can be used.
    pub fn cast(&self, parameter: &str) -> String {
        let Self { name, length, precision, scale, collation } = self;
        let declared = match (self.kind(), name.as_str()) {
            (_, "decimal") => format!("decimal({precision}, {scale})"),
            (_, "time" | "datetime2" | "datetimeoffset") => format!("{name}({scale})"),
            (_, "binary" | "varbinary") => {
                format!("varbinary({})", if *length == MAX { "max" } else { "8000" })
            }
            (Kind::Latin | Kind::Unicode, _) => {
                let (name, most) =
                    if self.is_code_paged() { ("varchar", "8000") } else { ("nvarchar", "4000") };
                let collate = Some(collation)
                    .filter(|it| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
                let collate = collate.map_or(String::new(), |collation| format!(" COLLATE {collation}"));
                return format!(
                    "CAST({parameter}{collate} AS {name}({}))",
                    if self.is_large() { "max" } else { most }
                );
            }
            _ => name.clone(),
        };
        format!("CAST({parameter} AS {declared})")
    }
}
