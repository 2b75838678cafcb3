//! Partition functions and schemes, and moving a partition between tables.

use super::definitions::Alteration;
use super::{Statement, runs};
use crate::data::table::Table;
use crate::data::value::Value;
use crate::database::{Database, PartitionFunction};
use crate::error::{Outcome, fail, fault};
use crate::parser::Parser;
use crate::query::expression::{Binder, Frame};
use crate::query::syntax::Expr;
use crate::session::Session;

fn find(database: &Database, name: &str) -> Outcome<usize> {
    let found = database.partition_functions.iter().position(|it| it.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| fault(208, format!("Invalid object name '{name}'.")))
}

fn add_boundaries(session: &Session, function: &mut PartitionFunction, boundaries: &[Expr]) -> Outcome {
    for boundary in boundaries {
        function
            .boundaries
            .push(Binder::new(session)?.scalar(boundary)?.to(function.kind).get(&mut Frame::new())?);
    }
    function.modified = session.handle.change_time();
    Ok(())
}

pub fn create_function(parser: &mut Parser) -> Outcome<Statement> {
    let (name, kind) = (parser.name()?, parser.enclosed(Parser::type_name)?);
    let right = parser.expect_one_of(&["AS RANGE RIGHT", "AS RANGE LEFT"])?.ends_with("RIGHT");
    let boundaries = parser.expect("FOR VALUES").and_then(|()| parser.enclosed_list(Parser::scalar))?;
    runs(move |session| {
        session.administer(&[], |session, change| {
            let kind = Binder::new(session)?.type_of(&kind, 1)?.0;
            let mut function =
                PartitionFunction { name: name.clone(), kind, right, boundaries: Vec::new(), modified: 0 };
            add_boundaries(session, &mut function, &boundaries)?;
            change.database.partition_functions.push(function);
            Ok(())
        })
    })
}

pub fn split(parser: &mut Parser) -> Outcome<Statement> {
    let name = parser.name()?;
    let boundary = parser.expect("( ) SPLIT RANGE").and_then(|()| parser.enclosed_list(Parser::scalar))?;
    runs(move |session| {
        session.administer(&[], |session, change| {
            let at = find(&change.database, &name)?;
            add_boundaries(session, &mut change.database.partition_functions[at], &boundary)
        })
    })
}

pub fn create_scheme(parser: &mut Parser) -> Outcome<Statement> {
    let (name, function) = (parser.name()?, parser.expect("AS PARTITION").and_then(|()| parser.name())?);
    parser.expect("ALL TO").and_then(|()| parser.enclosed(Parser::name))?;
    runs(move |session| {
        session.administer(&[], |_, change| {
            let function = find(&change.database, &function)?;
            change.database.partition_schemes.push((name.to_lowercase(), function));
            Ok(())
        })
    })
}

/// Moves rows without logging any.
pub fn switch(parser: &mut Parser) -> Outcome<Alteration> {
    let partition = parser.after("PARTITION", Parser::integer)?;
    let target = parser.expect("TO").and_then(|()| parser.dotted_name())?;
    parser.after("PARTITION", Parser::integer)?;
    Ok(Box::new(move |_, change, id| {
        let database = &mut change.database;
        let target = database.table(&target)?.id;
        for (table, number) in [(id, 22842), (target, 22843)] {
            if database.instances_of(table).any(|instance| !instance.allows_switch) {
                return fail(
                    number,
                    "ALTER TABLE SWITCH failed because the table is enabled for Change Data Capture.",
                );
            }
        }
        let function = database.partition_function_of(&database.tables[&id]).map(|(it, at)| (it.clone(), at));
        let leaves = |row: &[Value]| {
            function
                .as_ref()
                .zip(partition)
                .is_none_or(|((it, at), wanted)| it.partition_of(&row[*at]) as i32 == wanted)
        };
        let mut moved = Vec::new();
        database.table_mut(id).rewrite(|row| {
            moved.extend(leaves(&row).then(|| row.clone()));
            Ok(Some(row).filter(|row| !leaves(row)))
        })?;
        let width = |table: &Table| table.columns.len();
        if width(&database.tables[&id]) != width(&database.tables[&target]) {
            return fail(4943, "ALTER TABLE SWITCH failed because the tables have different columns.");
        }
        moved.into_iter().try_for_each(|row| database.table_mut(target).insert(row.into())).map(|()| None)
    }))
}
