//! The grammar of tables, materialized views and sinks, and of the statements that change rows.

use sqlparser::tokenizer::Token;
use weir_core::{Error, Located, Options, Result, Setting, names};

use crate::columns::{added_column, table_columns};
use crate::cursor::Cursor;
use crate::operations::{assignments, condition};
use crate::parser::{missing, name_list, once, with};
use crate::{
    ColumnChange, DEFAULT_DATABASE, Kind, QueryDefinition, RowChange, Statement, TABLE_OPTION,
    TableDefinition,
};

/// An object's name as the catalog has it, and the database that it begins with. Only a table has
/// another database than the default one.
pub(crate) fn qualified_name(cursor: &mut Cursor, kind: Kind) -> Result<(Option<String>, Located)> {
    let first = cursor.name("a name")?;
    if !(matches!(kind, Kind::Table | Kind::View) && cursor.eat(&Token::Period)) {
        return Ok((None, first));
    }
    let second = cursor.name("a name")?;
    match kind {
        _ if names::same(&first, DEFAULT_DATABASE) => Ok((None, second)),
        Kind::Table => {
            Ok((Some(first.value.clone()), Located { value: format!("{}.{}", *first, *second), ..first }))
        }
        _ => Err(Error::new("name", format!("a {kind} is in the database `{DEFAULT_DATABASE}`"))
            .at(&first.place)
            .fix("to write elsewhere, use CREATE SINK … INTO database.table")),
    }
}

pub(crate) fn object_name(cursor: &mut Cursor, kind: Kind) -> Result<Located> {
    qualified_name(cursor, kind).map(|(_, name)| name)
}

pub(crate) fn table(cursor: &mut Cursor, database: Option<String>) -> Result<TableDefinition> {
    if cursor.is_word(0, "AS") {
        let error = Error::new("syntax", "a table is created with a list of columns").at(&cursor.place());
        return Err(error.fix("fill it with INSERT INTO … SELECT, or use CREATE MATERIALIZED VIEW"));
    }
    cursor.expect(&Token::LParen)?;
    let ((columns, key), mut options) = (table_columns(cursor)?, Options::default());
    if cursor.eat_words("WITH") {
        with(cursor, &mut options)?;
    }
    Ok(TableDefinition { database, columns, key, options })
}

/// Whether the options that may follow a query start here, or the next statement.
fn ends_query(at: &Cursor) -> bool {
    let starts_pair = matches!(at.peek_at(1), Token::LParen | Token::SingleQuotedString(_))
        || matches!(at.peek_at(2), Token::Eq | Token::Period);
    (at.is_word(0, "WITH") && starts_pair)
        || (at.is_word(0, "CREATE") && matches!(at.peek_at(1), Token::Word(_)))
}

pub(crate) fn query(cursor: &mut Cursor, kind: Kind, name: &Located) -> Result<QueryDefinition> {
    let clauses = ["AS", "WITH", "INTO", "FROM"].map(|clause| (clause, clause));
    let (mut query, mut into, mut options) = (None, None, Options::default());
    while !cursor.at_statement_end() {
        let place = cursor.place();
        match cursor.choose("clause", &clauses[..if kind == Kind::Sink { 4 } else { 2 }])? {
            "AS" => once(&mut query, cursor.raw("a query", ends_query)?, "the query", &place)?,
            "FROM" => {
                let table = cursor.raw("a table's name", |at| at.is_word(0, "INTO") || ends_query(at))?;
                let all = Located { value: format!("SELECT * FROM {}", *table), place: place.clone() };
                once(&mut query, all, "the query", &place)?;
            }
            "INTO" => {
                let mut table = cursor.name("a table's name")?;
                table.value = names::quoted(&table);
                if cursor.eat(&Token::Period) {
                    table.value = format!("{}.{}", *table, names::quoted(&cursor.name("a table's name")?));
                }
                once(&mut into, table, "INTO", &place)?;
            }
            _ => with(cursor, &mut options)?,
        }
    }
    if let Some(value) = into {
        if options.find(TABLE_OPTION).is_some() {
            let error = Error::new("duplicate", format!("INTO and '{TABLE_OPTION}' both name the table"));
            return Err(error.at(&value.place).fix("leave one out"));
        }
        options.0.insert(
            0,
            Setting { key: Located { value: TABLE_OPTION.into(), place: value.place.clone() }, value },
        );
    }
    Ok(QueryDefinition { query: query.ok_or_else(|| missing(name, "a query", "AS SELECT …"))?, options })
}

/// What follows `ALTER` and the kind.
pub(crate) fn alter(cursor: &mut Cursor, kind: Kind) -> Result<Statement> {
    let name = object_name(cursor, kind)?;
    if matches!(kind, Kind::View | Kind::Sink)
        && ["AS", "INTO", "FROM"].iter().any(|it| cursor.is_word(0, it))
    {
        return Ok(Statement::AlterQuery { definition: query(cursor, kind, &name)?, kind, name });
    }
    let choices: &[&str] = match kind {
        Kind::Source => &["ADD"],
        Kind::Table => &["ADD", "DROP", "SWAP WITH"],
        _ => &["AS", "SWAP WITH", "CANCEL REBUILD"],
    };
    Ok(match cursor.choose("alteration", &choices.iter().map(|it| (*it, *it)).collect::<Vec<_>>())? {
        "SWAP WITH" => Statement::Swap(kind, name, object_name(cursor, kind)?),
        "CANCEL REBUILD" => Statement::CancelRebuild(name),
        verb => {
            cursor.eat_words("COLUMN");
            let quietly = cursor.eat_words(if verb == "ADD" { "IF NOT EXISTS" } else { "IF EXISTS" });
            let column = cursor.name("a column's name")?;
            let added = (verb == "ADD").then(|| added_column(cursor, kind == Kind::Table)).transpose()?;
            Statement::AlterColumns(kind, name, ColumnChange { column, added, quietly })
        }
    })
}

pub(crate) fn insert(cursor: &mut Cursor) -> Result<Statement> {
    let replaces = cursor.eat_words("OR REPLACE");
    cursor.choose("clause", &[("INTO", ())])?;
    let table = object_name(cursor, Kind::Table)?;
    let is_listed =
        *cursor.peek() == Token::LParen && matches!(cursor.peek_at(2), Token::Comma | Token::RParen);
    let columns = if is_listed { name_list(cursor)? } else { Vec::new() };
    let rows = cursor.raw("VALUES or a query", |at| at.is_word(0, "ON") && at.is_word(1, "CONFLICT"))?;
    if cursor.is_word(0, "ON") {
        let error = Error::new("syntax", "INSERT takes no ON CONFLICT").at(&cursor.place());
        return Err(error.fix("INSERT OR REPLACE INTO replaces the rows whose keys are there"));
    }
    Ok(Statement::ChangeRows(table, RowChange::Insert { columns, rows, replaces }))
}

/// The name that a statement gives its table, before the word `next`.
fn alias(cursor: &mut Cursor, next: &str) -> Result<Option<Located>> {
    let is_bare = matches!(cursor.peek(), Token::Word(_)) && cursor.is_word(1, next);
    (cursor.eat_words("AS") || is_bare).then(|| cursor.name("a name")).transpose()
}

pub(crate) fn update(cursor: &mut Cursor) -> Result<Statement> {
    let (table, alias) = (object_name(cursor, Kind::Table)?, alias(cursor, "SET")?);
    if !cursor.is_word(0, "SET") {
        return Err(cursor.unexpected("SET"));
    }
    Ok(Statement::ChangeRows(
        table,
        RowChange::Update { alias, set: assignments(cursor)?, condition: condition(cursor)? },
    ))
}

/// What follows `DELETE FROM`.
pub(crate) fn delete(cursor: &mut Cursor) -> Result<Statement> {
    let (table, alias) = (object_name(cursor, Kind::Table)?, alias(cursor, "WHERE")?);
    Ok(Statement::ChangeRows(table, RowChange::Delete { alias, condition: condition(cursor)? }))
}

/// Reads the text of a sink's table as SQL would: the database, if it names one, and the table.
pub fn parse_table_name(text: &Located) -> (Option<String>, String) {
    let parse = || {
        let mut cursor = Cursor::new("", text).ok()?;
        let (database, name) = qualified_name(&mut cursor, Kind::Table).ok()?;
        let table = name[database.as_ref().map_or(0, |it| it.len() + 1)..].to_owned();
        (*cursor.peek() == Token::EOF).then_some((database, table))
    };
    parse().unwrap_or_else(|| (None, text.value.clone()))
}
