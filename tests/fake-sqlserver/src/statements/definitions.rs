//! Statements that define tables, views, indexes, schemas and types.

use super::{Statement, partitions, runs};
use crate::cdc::{self, log};
use crate::data::cast::assign;
use crate::data::collation::Collation;
use crate::data::table::{Column, Index, Table, Uniqueness};
use crate::data::types::{Base, Type};
use crate::data::value::Value;
use crate::database::qualified;
use crate::error::{Outcome, fail, fault};
use crate::parser::Parser;
use crate::query::expression::Binder;
use crate::query::syntax::TypeName;
use crate::session::{Change, Context, Session};

struct Key {
    name: Option<String>,
    uniqueness: Uniqueness,
    columns: Vec<String>,
    filtered: bool,
}

struct ColumnDefinition {
    /// All but its type.
    column: Column,
    kind: Option<TypeName>,
    collation: Option<&'static Collation>,
    /// Existing rows get the default even if it may be NULL.
    with_values: bool,
}

#[derive(Default)]
struct Elements {
    columns: Vec<ColumnDefinition>,
    keys: Vec<Key>,
}

fn key_columns(parser: &mut Parser) -> Outcome<Vec<String>> {
    parser.enclosed_list(|it| it.name().inspect(|_| _ = it.one_of(&["ASC", "DESC"])))
}

/// A key constraint. That of a column names no columns.
fn key(parser: &mut Parser, name: &Option<String>, of: Option<&str>) -> Outcome<Option<Key>> {
    let Some(kind) = parser.one_of(&["PRIMARY KEY", "UNIQUE"]) else { return Ok(None) };
    parser.one_of(&["CLUSTERED", "NONCLUSTERED"]);
    let uniqueness = if kind == "UNIQUE" { Uniqueness::Constraint } else { Uniqueness::PrimaryKey };
    let columns = of.map_or_else(|| key_columns(parser), |column| Ok(vec![column.into()]))?;
    Ok(Some(Key { name: name.clone(), uniqueness, columns, filtered: false }))
}

fn column(parser: &mut Parser, keys: &mut Vec<Key>) -> Outcome<ColumnDefinition> {
    let mut column = Column::new(&parser.name()?, Base::Null.into());
    column.computed = parser.after("AS", Parser::scalar)?;
    let kind = column.computed.is_none().then(|| parser.type_name()).transpose()?;
    let (mut collation, mut with_values) = (None, false);
    loop {
        let name = parser.after("CONSTRAINT", Parser::name)?;
        if let Some(key) = key(parser, &name, Some(&column.name))? {
            keys.push(key);
            continue;
        }
        match parser.one_of(&[
            "NULL",
            "NOT NULL",
            "COLLATE",
            "DEFAULT",
            "IDENTITY",
            "WITH VALUES",
            "PERSISTED",
            "MASKED WITH",
        ]) {
            Some("NOT NULL") => column.nullable = false,
            Some("COLLATE") => collation = Some(Collation::named(&parser.name()?)?),
            Some("DEFAULT") => column.default = Some((name.unwrap_or_default(), parser.scalar()?)),
            Some("MASKED WITH") => {
                column.masked =
                    parser.enclosed(|it| it.expect("FUNCTION =").and_then(|()| it.string())).map(|_| true)?
            }
            Some("WITH VALUES") => with_values = true,
            Some("IDENTITY") => {
                let given =
                    if parser.sees("(") { parser.enclosed_list(Parser::integer)? } else { vec![1, 1] };
                let [seed, step] = given[..] else { return Err(parser.unexpected()) };
                (column.identity, column.nullable) = (Some((seed.into(), step.into())), false);
            }
            Some(_) => {}
            None => return Ok(ColumnDefinition { column, kind, collation, with_values }),
        }
    }
}

fn elements(parser: &mut Parser) -> Outcome<Elements> {
    let mut all = Elements::default();
    parser.list(|parser| {
        let name = parser.after("CONSTRAINT", Parser::name)?;
        match key(parser, &name, None)? {
            Some(key) => all.keys.push(key),
            None => all.columns.push(column(parser, &mut all.keys)?),
        }
        Ok(())
    })?;
    Ok(all)
}

impl ColumnDefinition {
    fn resolve(&self, session: &Session, table: &Table) -> Outcome<Column> {
        let mut binder = Binder::over(session, table)?;
        let (kind, alias) = match (&self.kind, &self.column.computed) {
            (Some(name), _) => binder.type_of(name, 1)?,
            (_, formula) => (
                formula.as_ref().map_or(Ok(self.column.kind), |it| binder.scalar(it).map(|it| it.kind))?,
                None,
            ),
        };
        let kind = Type { collation: self.collation.unwrap_or(kind.collation), ..kind };
        Ok(Column { kind, alias, ..self.column.clone() })
    }
}

impl Key {
    fn add_to(&self, table: &mut Table) -> Outcome {
        let columns = self.columns.iter().map(|name| table.column(name)).collect::<Outcome<Vec<_>>>()?;
        if self.uniqueness == Uniqueness::PrimaryKey {
            if table.primary_key().is_some() {
                return fail(
                    1779,
                    format!("Table '{}' already has a primary key defined on it.", table.name),
                );
            }
            columns.iter().for_each(|&at| table.columns[at].nullable = false);
        }
        let name =
            self.name.clone().unwrap_or_else(|| format!("K__{}__{}", table.name, self.columns.concat()));
        let Self { uniqueness, filtered, .. } = *self;
        table.indexes.push(Index {
            name,
            columns,
            uniqueness,
            filtered,
            disabled: false,
            keys: Default::default(),
        });
        table.rewrite(|row| Ok(Some(row)))
    }
}

impl Elements {
    fn add_to(&self, session: &Session, table: &mut Table) -> Outcome {
        for definition in &self.columns {
            let column = definition.resolve(session, table)?;
            if table.column(&column.name).is_ok() {
                return fail(2705, format!("Column name '{}' is specified more than once.", column.name));
            }
            let default = column.default.as_ref().filter(|_| definition.with_values || !column.nullable);
            let filler = column.computed.as_ref().or(default.map(|it| &it.1));
            let filler = filler.map(|it| Binder::over(session, table)?.scalar(it)).transpose()?;
            let filler = filler.map(|it| it.to(column.kind));
            table.columns.push(column);
            table.rewrite(|mut row| {
                row.push(
                    filler.as_ref().map_or(Ok(Value::Null), |it| it.get(&mut vec![Some(row[..].into())]))?,
                );
                Ok(Some(row))
            })?;
        }
        self.keys.iter().try_for_each(|key| key.add_to(table))
    }
}

pub fn create_table(parser: &mut Parser) -> Outcome<Statement> {
    let (name, elements) = (parser.dotted_name()?, parser.enclosed(elements)?);
    let partitioning =
        parser.after("ON", |it| Ok((it.name()?.to_lowercase(), it.enclosed(Parser::name)?)))?;
    runs(move |session| {
        session.administer(&name, |session, change| {
            let (schema, name) = qualified(&name);
            let mut table = Table { schema, name, ..Table::default() };
            elements.add_to(session, &mut table)?;
            if let Some((scheme, column)) = &partitioning {
                table.partitioning = Some((scheme.clone(), table.column(column)?));
                change
                    .database
                    .partition_function_of(&table)
                    .ok_or_else(|| fault(1921, "Invalid partition scheme."))?;
            }
            change.database.add_table(table, change.handle.change_time()).map(drop)
        })
    })
}

pub fn create_view(parser: &mut Parser) -> Outcome<Statement> {
    let (parts, query) = (parser.dotted_name()?, parser.expect("AS").and_then(|()| parser.query())?);
    runs(move |session| {
        let (columns, (schema, name)) =
            (Binder::new(session)?.derived(&query)?.columns.clone(), qualified(&parts));
        let view = Table { schema, name, columns, query: Some(query.clone()), ..Table::default() };
        session.administer(&parts, |_, change| {
            change.database.add_table(view, change.handle.change_time()).map(drop)
        })
    })
}

/// Changes a table's definition, and gives the column whose type changed.
pub type Alteration = Box<dyn Fn(&Session, &mut Change, i32) -> Outcome<Option<usize>> + Send + Sync>;

pub fn alter(session: &mut Session, name: &[String], text: Option<&str>, alteration: &Alteration) -> Outcome {
    let Context { database, user, .. } = session.context_of(name)?;
    if database.require(&user, "ALTER", database.table(name)?.id).is_err() {
        return fail(
            1088,
            format!("Cannot find the object \"{}\", or you do not have permissions.", name.join(".")),
        );
    }
    session.write(name, |session, change| {
        let id = change.database.table(name)?.id;
        let retyped = alteration(session, change, id)?;
        change.database.table_mut(id).modified = change.handle.change_time();
        text.inspect(|text| log::definition(change, id, text, retyped));
        Ok(())
    })
}

pub fn alter_table(parser: &mut Parser) -> Outcome<Statement> {
    let (first, name) = (parser.next - 2, parser.dotted_name()?);
    let alteration: Alteration =
        match parser.expect_one_of(&["ADD", "DROP COLUMN", "DROP CONSTRAINT", "ALTER COLUMN", "SWITCH"])? {
            "ADD" => {
                let elements = elements(parser)?;
                Box::new(move |session, change, id| {
                    elements.add_to(session, change.database.table_mut(id))?;
                    let fills = elements.columns.iter().any(|it| it.column.default.is_some());
                    if fills && change.handle.setting("default_fill_is_captured") == 1 {
                        log::touch_all(change, id);
                    }
                    Ok(None)
                })
            }
            "DROP COLUMN" => {
                let names = parser.list(Parser::name)?;
                Box::new(move |_, change, id| {
                    names
                        .iter()
                        .try_for_each(|name| drop_column(change.database.table_mut(id), name))
                        .map(|()| None)
                })
            }
            "DROP CONSTRAINT" => index_alteration(parser.name()?, true),
            "ALTER COLUMN" => {
                let definition = column(parser, &mut Vec::new())?;
                Box::new(move |session, change, id| {
                    let table = change.database.table_mut(id);
                    let (at, new) =
                        (table.column(&definition.column.name)?, definition.resolve(session, table)?);
                    let old = table.columns[at].clone();
                    table.columns[at] =
                        Column { kind: new.kind, alias: new.alias, nullable: new.nullable, ..old };
                    convert(table, at, old.kind).map(|()| Some(at))
                })
            }
            _ => partitions::switch(parser)?,
        };
    let text = parser.text_from(first);
    runs(move |session| alter(session, &name, Some(&text), &alteration))
}

/// Brings the values of a column, which were of the type `from`, to the type that it has now.
pub fn convert(table: &mut Table, at: usize, from: Type) -> Outcome {
    let to = table.columns[at].kind;
    table.rewrite(|mut row| {
        row[at] = assign(row[at].clone(), &from, &to)?;
        Ok(Some(row))
    })
}

fn drop_column(table: &mut Table, name: &str) -> Outcome {
    let at = table.column(name)?;
    if table.indexes.iter().any(|index| index.columns.contains(&at)) || table.columns[at].default.is_some() {
        return fail(5074, format!("An index or constraint is dependent on column '{name}'."));
    }
    table.columns[at].dropped = true;
    table.rewrite(|mut row| {
        row[at] = Value::Null;
        Ok(Some(row))
    })
}

/// Drops or disables an index or constraint.
fn index_alteration(name: String, drops: bool) -> Alteration {
    Box::new(move |_, change, id| {
        let is_named = |other: &str| other.eq_ignore_ascii_case(&name);
        if change.database.instances_of(id).any(|it| it.index.as_deref().is_some_and(is_named)) {
            return fail(
                22979,
                format!("The index '{name}' is used by Change Data Capture, and cannot be altered."),
            );
        }
        let table = change.database.table_mut(id);
        let defaults =
            table.columns.iter_mut().filter_map(|it| it.default.take_if(|it| is_named(&it.0))).count();
        match table.indexes.iter().position(|index| is_named(&index.name)) {
            Some(at) if drops => drop(table.indexes.remove(at)),
            Some(at) => table.indexes[at].disabled = true,
            None if defaults > 0 => {}
            None => return fail(3728, format!("'{name}' is not an index or constraint.")),
        }
        Ok(None)
    })
}

pub fn change_index(parser: &mut Parser, drops: bool) -> Outcome<Statement> {
    let alteration = index_alteration(parser.name()?, drops);
    let table = parser.expect("ON").and_then(|()| parser.dotted_name())?;
    if !drops {
        parser.expect("DISABLE")?;
    }
    runs(move |session| alter(session, &table, None, &alteration))
}

pub fn create_index(parser: &mut Parser, unique: bool) -> Outcome<Statement> {
    if unique {
        parser.one_of(&["CLUSTERED", "NONCLUSTERED"]);
        parser.expect("INDEX")?;
    }
    let (name, table) = (Some(parser.name()?), parser.expect("ON").and_then(|()| parser.dotted_name())?);
    let (columns, _included) = (key_columns(parser)?, parser.after("INCLUDE", key_columns)?);
    let filtered = parser.after("WHERE", Parser::expression)?.is_some();
    let key = Key {
        name,
        uniqueness: if unique { Uniqueness::Index } else { Uniqueness::None },
        columns,
        filtered,
    };
    let alteration: Alteration =
        Box::new(move |_, change, id| key.add_to(change.database.table_mut(id)).map(|()| None));
    runs(move |session| alter(session, &table, None, &alteration))
}

pub fn drop_object(parser: &mut Parser) -> Outcome<Statement> {
    let (if_exists, name) = (parser.eat("IF EXISTS"), parser.dotted_name()?);
    runs(move |session| {
        session.administer(&name, |_, change| {
            match change.database.object_id(&name) {
                Some(id) => {
                    cdc::procedures::remove_instances(&mut change.database, |instance| {
                        instance.source == id
                    })?;
                    change.database.remove_object(id);
                }
                None if if_exists => {}
                None => {
                    return fail(
                        3701,
                        format!("Cannot drop '{}', because it does not exist.", name.join(".")),
                    );
                }
            }
            Ok(())
        })
    })
}

pub fn create_schema(parser: &mut Parser) -> Outcome<Statement> {
    let name = parser.name()?;
    runs(move |session| {
        session.administer(&[], |_, change| {
            if change.database.schema_id(&name).is_some() {
                return fail(2714, format!("There is already an object named '{name}' in the database."));
            }
            change.database.schemas.push(name.clone());
            Ok(())
        })
    })
}

pub fn create_type(parser: &mut Parser) -> Outcome<Statement> {
    let (_, name) = qualified(&parser.dotted_name()?);
    let base = parser.expect("FROM").and_then(|()| parser.type_name())?;
    parser.one_of(&["NULL", "NOT NULL"]);
    runs(move |session| {
        session.administer(&[], |session, change| {
            change.database.aliases.push((name.clone(), Binder::new(session)?.type_of(&base, 1)?.0));
            Ok(())
        })
    })
}
