//! The column list of a source or a table, and the types in it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use sqlparser::tokenizer::Token;
use weir_core::{Error, Located, Result, names, types};

use crate::cursor::Cursor;

const MAX_NESTING: usize = 16;

/// How deep in a type the parser is, and whose type that is.
#[derive(Clone, Copy)]
struct Nesting {
    depth: usize,
    /// Only a table has maps.
    in_table: bool,
}

impl Nesting {
    const SOURCE: Self = Self { depth: 0, in_table: false };

    fn deeper(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

/// Reads what follows the `(`: columns, and the primary key if one is given.
pub(crate) fn column_list(cursor: &mut Cursor) -> Result<(SchemaRef, Vec<String>)> {
    list(cursor, false)
}

/// The same for a table, which has no columns until its first sink's are known.
pub(crate) fn table_columns(cursor: &mut Cursor) -> Result<(SchemaRef, Vec<String>)> {
    if cursor.eat(&Token::RParen) { Ok((Arc::new(Schema::empty()), Vec::new())) } else { list(cursor, true) }
}

/// The type of a column that is added, which is text if none is given.
pub(crate) fn added_column(cursor: &mut Cursor, in_table: bool) -> Result<DataType> {
    if cursor.at_statement_end() {
        Ok(DataType::Utf8)
    } else {
        data_type(cursor, Nesting { depth: 0, in_table })
    }
}

fn list(cursor: &mut Cursor, in_table: bool) -> Result<(SchemaRef, Vec<String>)> {
    let (mut fields, mut key) = (Vec::<Field>::new(), Vec::<Located>::new());
    let mut keys = 0;
    loop {
        let (place, known) = (cursor.place(), key.len());
        if cursor.eat_words("PRIMARY KEY") {
            key.extend(crate::parser::name_list(cursor)?);
        } else {
            let name = cursor.name("a column name")?;
            add_field(&mut fields, &name, data_type(cursor, Nesting { depth: 0, in_table })?)?;
            loop {
                if cursor.eat_words("PRIMARY KEY") {
                    key.push(name.clone());
                } else if in_table && cursor.eat_words("NOT NULL") {
                    fields.last_mut().into_iter().for_each(|field| field.set_nullable(false));
                } else if !(in_table && cursor.eat_words("NULL")) {
                    break;
                }
            }
            if cursor.is_word(0, "NOT") && !in_table {
                let error =
                    Error::new("syntax", "a source's columns take no constraints").at(&cursor.place());
                return Err(
                    error.fix(format!("use a validation: CHECK ({} IS NOT NULL)", names::quoted(&name)))
                );
            }
        }
        keys += usize::from(key.len() > known);
        let is_repeated =
            |(at, name): (usize, &Located)| key[..at].iter().any(|other| names::same(other, name));
        if in_table && (keys > 1 || key.iter().enumerate().any(is_repeated)) {
            let error = Error::new("duplicate", "a table has one primary key, which names each column once");
            return Err(error.at(&place).fix("write PRIMARY KEY (a, b) after the columns"));
        }
        if !cursor.eat(&Token::Comma) {
            break;
        }
    }
    cursor.expect(&Token::RParen)?;
    let schema = Schema::new(fields);
    let resolve = |name: &Located| {
        let index = types::require(&schema, name).map_err(|error| error.at(&name.place))?;
        Ok(schema.field(index).name().clone())
    };
    let key = key.iter().map(resolve).collect::<Result<_>>()?;
    Ok((Arc::new(schema), key))
}

/// Reads all of `text`, placing any error at its start.
fn whole<T>(text: &Located, read: impl Fn(&mut Cursor) -> Result<T>) -> Result<T> {
    let parsed = Cursor::new("", text).and_then(|mut cursor| {
        let value = read(&mut cursor)?;
        if *cursor.peek() == Token::EOF { Ok(value) } else { Err(cursor.unexpected("the end")) }
    });
    parsed.map_err(|mut error| {
        error.place = Some(text.place.clone());
        error
    })
}

pub fn parse_type(text: &Located) -> Result<DataType> {
    whole(text, |cursor| data_type(cursor, Nesting::SOURCE))
}

/// A source's column list without its parentheses: the columns, and the primary key.
pub fn parse_columns(text: &Located) -> Result<(SchemaRef, Vec<String>)> {
    whole(&Located { value: format!("{})", text.value), place: text.place.clone() }, column_list)
}

/// Names and types with commas between them, each perhaps `NOT NULL`.
pub(crate) fn parse_fields(text: &Located) -> Result<Vec<Field>> {
    whole(text, |cursor| {
        let mut fields: Vec<Field> = Vec::new();
        while fields.is_empty() || cursor.eat(&Token::Comma) {
            let name = cursor.name("a column name")?;
            add_field(&mut fields, &name, data_type(cursor, Nesting::SOURCE.deeper())?)?;
            let nullable = !cursor.eat_words("NOT NULL");
            fields.last_mut().into_iter().for_each(|field| field.set_nullable(nullable));
        }
        Ok(fields)
    })
}

fn add_field(fields: &mut Vec<Field>, name: &Located, data_type: DataType) -> Result<()> {
    if fields.iter().any(|field| names::same(field.name(), name)) {
        return Err(
            Error::new("duplicate", format!("the column `{}` is named twice", name.value)).at(&name.place)
        );
    }
    if fields.len() == types::MAX_COLUMNS {
        return Err(Error::new("limit", format!("more than {} columns", types::MAX_COLUMNS)).at(&name.place));
    }
    fields.push(Field::new(&name.value, data_type, true));
    Ok(())
}

#[derive(Clone, Copy)]
enum Family {
    Plain(fn() -> DataType),
    /// May carry a length or precision, which changes nothing.
    Sized(fn() -> DataType),
    Decimal,
    Timestamp,
    Array,
    Struct,
    Map,
}

const FAMILIES: [(&str, Family); 36] = [
    ("BOOLEAN", Family::Plain(|| DataType::Boolean)),
    ("TINYINT", Family::Plain(|| DataType::Int8)),
    ("SMALLINT", Family::Plain(|| DataType::Int16)),
    ("INT", Family::Plain(|| DataType::Int32)),
    ("BIGINT", Family::Plain(|| DataType::Int64)),
    ("REAL", Family::Plain(|| DataType::Float32)),
    ("DOUBLE PRECISION", Family::Plain(|| DataType::Float64)),
    ("DOUBLE", Family::Plain(|| DataType::Float64)),
    ("DECIMAL", Family::Decimal),
    ("TEXT", Family::Plain(|| DataType::Utf8)),
    ("BYTEA", Family::Plain(|| DataType::Binary)),
    ("DATE", Family::Plain(|| DataType::Date32)),
    ("TIMESTAMP", Family::Timestamp),
    ("TIMESTAMPTZ", Family::Sized(types::timestamp_tz)),
    ("ARRAY", Family::Array),
    ("STRUCT", Family::Struct),
    ("BOOL", Family::Plain(|| DataType::Boolean)),
    ("INTEGER", Family::Plain(|| DataType::Int32)),
    ("INT2", Family::Plain(|| DataType::Int16)),
    ("INT4", Family::Plain(|| DataType::Int32)),
    ("INT8", Family::Plain(|| DataType::Int64)),
    ("FLOAT", Family::Plain(|| DataType::Float64)),
    ("FLOAT4", Family::Plain(|| DataType::Float32)),
    ("FLOAT8", Family::Plain(|| DataType::Float64)),
    ("NUMERIC", Family::Decimal),
    ("VARCHAR", Family::Sized(|| DataType::Utf8)),
    ("CHARACTER VARYING", Family::Sized(|| DataType::Utf8)),
    ("CHAR", Family::Sized(|| DataType::Utf8)),
    ("STRING", Family::Plain(|| DataType::Utf8)),
    ("UUID", Family::Plain(|| DataType::Utf8)),
    ("JSON", Family::Plain(|| DataType::Utf8)),
    ("JSONB", Family::Plain(|| DataType::Utf8)),
    ("TIME", Family::Sized(|| DataType::Utf8)),
    ("BINARY", Family::Plain(|| DataType::Binary)),
    ("BLOB", Family::Plain(|| DataType::Binary)),
    ("DATETIME", Family::Sized(types::timestamp)),
];

fn data_type(cursor: &mut Cursor, mut nesting: Nesting) -> Result<DataType> {
    let place = cursor.place();
    let too_deep = || Error::new("limit", format!("a type nests more than {MAX_NESTING} deep")).at(&place);
    if nesting.depth > MAX_NESTING {
        return Err(too_deep());
    }
    let is_map = nesting.in_table && cursor.eat_words("MAP");
    let mut parsed = match if is_map { Family::Map } else { cursor.choose("type", &FAMILIES)? } {
        Family::Map => {
            let key = cursor.expect(&Token::Lt).and_then(|()| data_type(cursor, nesting.deeper()))?;
            let value = cursor.expect(&Token::Comma).and_then(|()| data_type(cursor, nesting.deeper()))?;
            cursor.close_angle().map(|()| types::map(key, value))?
        }
        Family::Plain(make) => make(),
        Family::Sized(make) => arguments(cursor).map(|_| make())?,
        Family::Timestamp => {
            arguments(cursor)?;
            cursor.eat_words("WITHOUT TIME ZONE");
            if cursor.eat_words("WITH TIME ZONE") { types::timestamp_tz() } else { types::timestamp() }
        }
        Family::Decimal => match arguments(cursor)?[..] {
            [precision] => types::decimal(precision, 0),
            [precision, scale] if (0..=precision).contains(&scale) => {
                types::decimal(precision - scale, scale)
            }
            _ => None,
        }
        .ok_or_else(|| {
            let error = Error::new("type", "a decimal needs a precision from 1 to 38, and a scale no larger");
            error.at(&place).fix("write it like DECIMAL(12,2), or use TEXT to keep any number exact")
        })?,
        Family::Array => {
            cursor.expect(&Token::Lt)?;
            let item = data_type(cursor, nesting.deeper())?;
            cursor.close_angle()?;
            types::list(item)
        }
        Family::Struct => structure(cursor, nesting.deeper())?,
    };
    while cursor.eat(&Token::LBracket) {
        cursor.expect(&Token::RBracket)?;
        (parsed, nesting) = (types::list(parsed), nesting.deeper());
        if nesting.depth > MAX_NESTING {
            return Err(too_deep());
        }
    }
    Ok(parsed)
}

fn structure(cursor: &mut Cursor, nesting: Nesting) -> Result<DataType> {
    let round = cursor.eat(&Token::LParen);
    if !round {
        cursor.expect(&Token::Lt)?;
    }
    let mut members = Vec::new();
    while members.is_empty() || cursor.eat(&Token::Comma) {
        let name = cursor.name("a member's name")?;
        add_field(&mut members, &name, data_type(cursor, nesting)?)?;
    }
    if round { cursor.expect(&Token::RParen) } else { cursor.close_angle() }?;
    Ok(DataType::Struct(members.into()))
}

fn arguments(cursor: &mut Cursor) -> Result<Vec<i32>> {
    let mut numbers = Vec::new();
    if cursor.eat(&Token::LParen) {
        while numbers.is_empty() || cursor.eat(&Token::Comma) {
            let error = cursor.unexpected("a whole number");
            numbers.push(cursor.value("a whole number")?.parse().map_err(|_| error)?);
        }
        cursor.expect(&Token::RParen)?;
    }
    Ok(numbers)
}
