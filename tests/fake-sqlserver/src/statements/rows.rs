//! Statements that read and write rows.

use std::sync::atomic::Ordering;

use super::{Statement, runs};
use crate::cdc::log::{self, RowChange};
use crate::data::cast::assign;
use crate::data::table::Table;
use crate::data::types::{Base, Type};
use crate::data::value::{Row, Value};
use crate::error::{Outcome, fail, fault};
use crate::parser::Parser;
use crate::query::expression::{Binder, Bound, Frame, evaluate};
use crate::query::select::Scan;
use crate::query::syntax::{Expr, Query};
use crate::session::{Change, Session};

pub fn select(parser: &mut Parser) -> Outcome<Statement> {
    let query = parser.query()?;
    runs(move |session| {
        let mut binder = Binder::new(session)?;
        let plan = binder.query(&query)?;
        let may_fail = binder.reads_data && session.application == "Weir";
        let fails_after = may_fail.then(|| session.handle.setting("fail_after_rows"));
        let (mut count, handle) = (0, session.handle.clone());
        session.out.columns(&plan.columns);
        (plan.run)(&mut Frame::new(), &mut |row| {
            if fails_after == Some(count as i64) && handle.setting("fail_error") != 0 {
                let (number, left) = (handle.setting("fail_error"), handle.setting("fail_count") - 1);
                let last = (left <= 0).then(|| ("fail_error".to_owned(), 0));
                handle.settings.lock().extend([("fail_count".to_owned(), left)].into_iter().chain(last));
                return fail(number as i32, "The simulation was told to fail this query.");
            }
            count += 1;
            session.out.row(&plan.columns, &row).map(|()| true)
        })?;
        session.rows_affected = count;
        session.out.done(count, true);
        Ok(())
    })
}

/// Changes the rows of a table, and reports how many.
fn modify(
    session: &mut Session,
    name: &[String],
    permission: &str,
    make: impl FnOnce(&Session, &mut Change, i32) -> Outcome<Vec<RowChange>>,
) -> Outcome {
    let mut count = 0;
    session.write(name, |session, change| {
        let id = change.database.table(name)?.id;
        change.database.require(&session.context_of(name)?.user, permission, id)?;
        let changes = make(session, change, id)?;
        let limit = usize::try_from(session.server.max_text_repl_size.load(Ordering::Relaxed)).ok();
        count = changes.len();
        log::rows(change, id, changes, limit)
    })?;
    session.rows_affected = count;
    session.out.done(count, false);
    Ok(())
}

/// What the server fills into each row that is written: computed columns and the row version.
struct Generated(Vec<(usize, Option<Bound>)>);

impl Generated {
    fn of(session: &Session, table: &Table) -> Outcome<Self> {
        let mut binder = Binder::over(session, table)?;
        let generated =
            table.live().filter(|(_, it)| it.computed.is_some() || it.kind.base == Base::RowVersion);
        let bound =
            generated.map(|(at, it)| Ok((at, it.computed.as_ref().map(|it| binder.scalar(it)).transpose()?)));
        Ok(Self(bound.collect::<Outcome<_>>()?))
    }

    fn fill(&self, mut row: Vec<Value>, change: &mut Change) -> Outcome<Row> {
        for (at, formula) in &self.0 {
            row[*at] = match formula {
                Some(formula) => formula.get(&mut vec![Some(row[..].into())])?,
                None => Value::Bytes((change.database.next_lsn().0 as u64).to_be_bytes().into()),
            };
        }
        Ok(row.into())
    }
}

fn is_writable(table: &Table, at: usize) -> bool {
    let column = &table.columns[at];
    column.computed.is_none() && column.identity.is_none() && column.kind.base != Base::RowVersion
}

fn writable(table: &Table, name: &str) -> Outcome<usize> {
    let found = Some(table.column(name)?).filter(|&at| is_writable(table, at));
    found.ok_or_else(|| fault(271, format!("The column \"{name}\" cannot be modified.")))
}

enum Input {
    Values(Vec<Vec<Expr>>),
    Query(Query),
}

pub fn insert(parser: &mut Parser) -> Outcome<Statement> {
    parser.eat("INTO");
    let name = parser.dotted_name()?;
    let named = parser.sees("(").then(|| parser.enclosed_list(Parser::name)).transpose()?;
    let input = match parser.after("VALUES", |it| it.list(|it| it.enclosed_list(Parser::scalar)))? {
        Some(rows) if rows.len() > 1000 => return fail(10738, "An INSERT takes at most 1000 row values."),
        Some(rows) => Input::Values(rows),
        None => Input::Query(parser.query()?),
    };
    runs(move |session| {
        modify(session, &name, "INSERT", |session, change, id| {
            let table = change.database.tables[&id].clone();
            let targets: Vec<usize> = match &named {
                Some(names) => names.iter().map(|name| writable(&table, name)).collect::<Outcome<_>>()?,
                None => table.live().map(|(at, _)| at).filter(|&at| is_writable(&table, at)).collect(),
            };
            let (mut binder, generated, mut changes) =
                (Binder::new(session)?, Generated::of(session, &table)?, Vec::new());
            let defaults = table.live().filter(|(at, _)| !targets.contains(at));
            let defaults =
                defaults.filter_map(|(at, column)| Some((at, column, &column.default.as_ref()?.1)));
            let defaults =
                defaults.map(|(at, column, default)| Ok((at, binder.scalar(default)?.to(column.kind))));
            let defaults: Vec<(usize, Bound)> = defaults.collect::<Outcome<_>>()?;
            let mut add = |given: Vec<(Type, Value)>| {
                if given.len() != targets.len() {
                    return fail(
                        213,
                        "Column name or number of supplied values does not match table definition.",
                    );
                }
                let mut row = vec![Value::Null; table.columns.len()];
                for (&at, (kind, value)) in targets.iter().zip(given) {
                    row[at] = assign(value, &kind, &table.columns[at].kind)?;
                }
                for (at, default) in &defaults {
                    row[*at] = default.get(&mut Frame::new())?;
                }
                for (value, column) in row.iter_mut().zip(&mut change.database.table_mut(id).columns) {
                    if let Some((next, step)) = &mut column.identity {
                        *value = Value::Int(std::mem::replace(next, *next + *step));
                    }
                }
                let row = generated.fill(row, change)?;
                changes.push((None, Some(row.clone())));
                change.database.table_mut(id).insert(row).map(|()| true)
            };
            match &input {
                Input::Values(rows) => {
                    for row in rows {
                        add(row.iter().map(|it| evaluate(session, it)).collect::<Outcome<_>>()?)?;
                    }
                }
                Input::Query(query) => {
                    let plan = binder.query(query)?;
                    (plan.run)(&mut Frame::new(), &mut |row| {
                        add(plan.columns.iter().map(|it| it.1).zip(row).collect())
                    })?;
                }
            }
            Ok(changes)
        })
    })
}

/// Takes the rows that pass `filter` out of a table.
fn take_rows(session: &Session, change: &mut Change, id: i32, filter: Option<&Expr>) -> Outcome<Vec<Row>> {
    let mut scan = Scan::new(change.database.tables[&id].clone(), 0);
    let (mut binder, mut rows) = (Binder::over(session, &scan.table)?, Vec::new());
    binder.find_seeks(&mut scan, filter)?;
    let test = filter.map(|it| binder.test(it)).transpose()?;
    for (key, row) in scan.candidates(&mut Frame::new())? {
        if test.as_ref().map_or(Ok(Some(true)), |test| test(&mut vec![Some(row.clone())]))? == Some(true) {
            change.database.table_mut(id).remove(key);
            rows.push(row.clone());
        }
    }
    Ok(rows)
}

pub fn update(parser: &mut Parser) -> Outcome<Statement> {
    let name = parser.dotted_name()?;
    parser.expect("SET")?;
    let assignments = parser.list(|it| Ok((it.name()?, it.expect("=").and_then(|()| it.scalar())?)))?;
    let filter = parser.after("WHERE", Parser::expression)?;
    runs(move |session| {
        modify(session, &name, "UPDATE", |session, change, id| {
            let table = change.database.tables[&id].clone();
            let (mut binder, generated) = (Binder::over(session, &table)?, Generated::of(session, &table)?);
            let bound =
                assignments.iter().map(|(name, value)| Ok((writable(&table, name)?, binder.scalar(value)?)));
            let bound: Vec<(usize, Bound)> = bound.collect::<Outcome<_>>()?;
            let mut changes = Vec::new();
            for before in take_rows(session, change, id, filter.as_ref())? {
                let (mut after, mut frame) = (before.to_vec(), vec![Some(before.clone())]);
                for (at, value) in &bound {
                    after[*at] = assign(value.get(&mut frame)?, &value.kind, &table.columns[*at].kind)?;
                }
                let after = generated.fill(after, change)?;
                change.database.table_mut(id).insert(after.clone())?;
                changes.push((Some(before), Some(after)));
            }
            Ok(changes)
        })
    })
}

pub fn delete(parser: &mut Parser) -> Outcome<Statement> {
    parser.eat("FROM");
    let (name, filter) = (parser.dotted_name()?, parser.after("WHERE", Parser::expression)?);
    runs(move |session| {
        modify(session, &name, "DELETE", |session, change, id| {
            Ok(take_rows(session, change, id, filter.as_ref())?
                .into_iter()
                .map(|row| (Some(row), None))
                .collect())
        })
    })
}

pub fn truncate(parser: &mut Parser) -> Outcome<Statement> {
    let name = parser.dotted_name()?;
    runs(move |session| {
        session.administer(&name, |_, change| {
            let id = change.database.table(&name)?.id;
            if change.database.instances_of(id).next().is_some() {
                return fail(
                    4711,
                    "Cannot truncate the table because it is enabled for Change Data Capture.",
                );
            }
            change.database.table_mut(id).rewrite(|_| Ok(None))
        })
    })
}
