//! Variables, control flow, transactions and procedures.

use std::sync::Arc;
use std::time::Duration;

use super::{Statement, block, run_batch, run_body, runs, statement, system};
use crate::data::cast::cast;
use crate::data::time;
use crate::data::types::Type;
use crate::data::value::Value;
use crate::database::{OWNER, qualified};
use crate::error::{Outcome, RETURN, fail, fault, unsupported};
use crate::parser::{Parser, Token};
use crate::query::expression::{Binder, Frame, evaluate};
use crate::query::syntax::{Expr, TypeName};
use crate::session::{Session, Variables};

/// A variable's name, type and first value.
type Declaration = (String, TypeName, Option<Expr>);

pub struct Procedure {
    pub schema: String,
    pub name: String,
    parameters: Vec<Declaration>,
    as_owner: bool,
    body: Statement,
}

#[derive(Clone)]
pub struct Argument {
    pub name: Option<String>,
    pub kind: Type,
    pub value: Value,
}

/// The argument for each of the parameters `names`.
pub fn arrange<'a>(names: &[&str], arguments: &'a [Argument]) -> Outcome<Vec<Option<&'a Argument>>> {
    let mut arranged = vec![None; names.len()];
    for (index, argument) in arguments.iter().enumerate() {
        let place = match &argument.name {
            Some(name) => names.iter().position(|known| known.eq_ignore_ascii_case(name)),
            None => Some(index),
        };
        let unknown =
            || fault(8145, format!("{} is not a parameter.", argument.name.as_deref().unwrap_or("A value")));
        *place.and_then(|place| arranged.get_mut(place)).ok_or_else(unknown)? = Some(argument);
    }
    Ok(arranged)
}

fn declaration(parser: &mut Parser) -> Outcome<Declaration> {
    let name = parser.variable().ok_or_else(|| parser.unexpected())?;
    Ok((name, parser.type_name()?, parser.after("=", Parser::scalar)?))
}

/// Runs `body` with only the parameters as its variables.
fn with_parameters(
    session: &mut Session,
    parameters: &[Declaration],
    arguments: &[Argument],
    body: impl FnOnce(&mut Session) -> Outcome,
) -> Outcome {
    let (mut variables, names) =
        (Variables::new(), parameters.iter().map(|it| it.0.as_str()).collect::<Vec<_>>());
    for ((name, kind, default), argument) in parameters.iter().zip(arrange(&names, arguments)?) {
        let (from, value) = match (argument, default) {
            (Some(given), _) => (given.kind, given.value.clone()),
            (None, Some(default)) => evaluate(session, default)?,
            (None, None) => return fail(201, format!("The parameter '{name}' was not supplied.")),
        };
        let kind = Binder::new(session)?.type_of(kind, 1)?.0;
        variables.insert(name.clone(), (kind, cast(value, &from, &kind)?));
    }
    let outer = (std::mem::replace(&mut session.variables, variables), session.snapshot_isolation);
    let outcome = body(session);
    (session.variables, session.snapshot_isolation) = outer;
    outcome
}

/// As `sp_executesql` does it.
pub fn run_with(session: &mut Session, sql: &str, declarations: &str, arguments: &[Argument]) -> Outcome {
    let mut parser = Parser::new(declarations)?;
    let parameters = if *parser.peek() == Token::End { Vec::new() } else { parser.list(declaration)? };
    if parameters.len() > 2098 {
        return fail(8003, "The incoming request has too many parameters.");
    }
    with_parameters(session, &parameters, arguments, |session| run_batch(session, sql))
}

pub fn call(session: &mut Session, name: &[String], arguments: &[Argument]) -> Outcome {
    let context = session.context_of(name)?;
    let Some(id) = context.database.object_id(name).filter(|id| context.database.procedures.contains_key(id))
    else {
        return system::call(session, name, arguments);
    };
    context.database.require(&context.user, "EXECUTE", id)?;
    let procedure = &context.database.procedures[&id];
    if procedure.as_owner && context.handle.setting("entra_owner") == 1 {
        return fail(33171, "Only active directory users can impersonate other active directory users.");
    }
    let outer = session.acting_as.clone();
    session.acting_as = procedure.as_owner.then(|| OWNER.to_owned()).or(outer.clone());
    let outcome =
        with_parameters(session, &procedure.parameters, arguments, |it| run_body(&procedure.body, it));
    session.acting_as = outer;
    outcome
}

pub fn create_procedure(parser: &mut Parser, replaces: bool) -> Outcome<Statement> {
    if parser.next != if replaces { 4 } else { 2 } {
        return fail(111, "'CREATE/ALTER PROCEDURE' must be the first statement in a query batch.");
    }
    let parts = parser.dotted_name()?;
    let parameters =
        if matches!(parser.peek(), Token::Variable(_)) { parser.list(declaration)? } else { Vec::new() };
    let (as_owner, (schema, name)) = (parser.eat("WITH EXECUTE AS OWNER"), qualified(&parts));
    let body = parser.expect("AS").and_then(|()| block(parser))?;
    let procedure = Arc::new(Procedure { schema, name, parameters, as_owner, body });
    runs(move |session| {
        session.administer(&[], |_, change| {
            let known = change.database.object_id(&parts).filter(|_| replaces);
            let id = known.map_or_else(|| change.database.claim(&procedure.schema, &procedure.name), Ok)?;
            change.database.procedures.insert(id, procedure.clone());
            Ok(())
        })
    })
}

pub fn execute(parser: &mut Parser) -> Outcome<Statement> {
    if parser.sees("(") {
        let sql = parser.enclosed(Parser::scalar)?;
        return runs(move |session| {
            run_with(session, &evaluate(session, &sql)?.1.text().unwrap_or_default(), "", &[])
        });
    }
    let named = |parser: &mut Parser| {
        let name = (*parser.peek_at(1) == Token::Symbol("=")).then(|| parser.variable()).flatten();
        parser.next += usize::from(name.is_some());
        name
    };
    let (status, name) = (named(parser), parser.dotted_name()?);
    let none =
        matches!(parser.peek(), Token::End | Token::Symbol(";") | Token::Word(_)) && !parser.sees("NULL");
    let arguments = if none { Vec::new() } else { parser.list(|it| Ok((named(it), it.signed()?)))? };
    runs(move |session| {
        let argument = |(name, expr): &(Option<String>, Expr)| {
            evaluate(session, expr).map(|(kind, value)| Argument { name: name.clone(), kind, value })
        };
        let arguments = arguments.iter().map(argument).collect::<Outcome<Vec<_>>>()?;
        call(session, &name, &arguments)?;
        let zero = Expr::Literal(crate::data::types::Base::Int.into(), 0.into());
        status.as_ref().map_or(Ok(()), |status| assign(session, status, &zero))
    })
}

fn assign(session: &mut Session, name: &str, value: &Expr) -> Outcome {
    let (from, value) = evaluate(session, value)?;
    let (kind, held) =
        session.variables.get_mut(name).ok_or_else(|| fault(137, format!("Must declare {name}.")))?;
    *held = cast(value, &from, kind)?;
    Ok(())
}

pub fn declare(parser: &mut Parser) -> Outcome<Statement> {
    let declarations = parser.list(declaration)?;
    runs(move |session| {
        declarations.iter().try_for_each(|(name, kind, value)| {
            let kind = Binder::new(session)?.type_of(kind, 1)?.0;
            session.variables.insert(name.clone(), (kind, Value::Null));
            value.as_ref().map_or(Ok(()), |value| assign(session, name, value))
        })
    })
}

pub fn set(parser: &mut Parser) -> Outcome<Statement> {
    const SWITCHES: [&str; 10] = [
        "ANSI_NULLS",
        "ANSI_NULL_DFLT_ON",
        "ANSI_PADDING",
        "ANSI_WARNINGS",
        "ARITHABORT",
        "CONCAT_NULL_YIELDS_NULL",
        "CURSOR_CLOSE_ON_COMMIT",
        "NOCOUNT",
        "QUOTED_IDENTIFIER",
        "XACT_ABORT",
    ];
    if let Some(name) = parser.variable() {
        let value = match (parser.expect_one_of(&["=", "+="])?, parser.scalar()?) {
            ("=", value) => value,
            (_, value) => Expr::Arithmetic("+", Box::new(Expr::Variable(name.clone())), Box::new(value)),
        };
        return runs(move |session| assign(session, &name, &value));
    }
    if parser.eat("TRANSACTION ISOLATION LEVEL") {
        let snapshot = parser.expect_one_of(&["SNAPSHOT", "READ COMMITTED"])? == "SNAPSHOT";
        return runs(move |session| {
            session.snapshot_isolation = snapshot;
            Ok(())
        });
    }
    if parser.one_of(&["TEXTSIZE", "LOCK_TIMEOUT"]).is_some() {
        parser.integer()?;
    } else if !parser.eat("DEADLOCK_PRIORITY LOW") && !parser.eat("IMPLICIT_TRANSACTIONS OFF") {
        parser.expect_one_of(&SWITCHES).and_then(|_| parser.expect_one_of(&["ON", "OFF"]))?;
    }
    runs(|_| Ok(()))
}

fn holds(session: &Session, condition: &Expr) -> Outcome<bool> {
    Ok(Binder::new(session)?.test(condition)?(&mut Frame::new())? == Some(true))
}

pub fn branch(parser: &mut Parser) -> Outcome<Statement> {
    let (condition, then, otherwise) =
        (parser.expression()?, statement(parser)?, parser.after("ELSE", statement)?);
    runs(move |session| {
        let chosen = if holds(session, &condition)? { Some(&then) } else { otherwise.as_ref() };
        chosen.map_or(Ok(()), |chosen| chosen(session))
    })
}

pub fn repeat(parser: &mut Parser) -> Outcome<Statement> {
    let (condition, body) = (parser.expression()?, statement(parser)?);
    runs(move |session| {
        while holds(session, &condition)? {
            body(session)?;
        }
        Ok(())
    })
}

pub fn begin(parser: &mut Parser) -> Outcome<Statement> {
    if parser.one_of(&["TRAN", "TRANSACTION"]).is_some() {
        return runs(|session| {
            session.begin();
            Ok(())
        });
    }
    let (tries, body) = (parser.eat("TRY"), block(parser)?);
    if !tries {
        return parser.expect("END").map(|()| body);
    }
    let handler = parser.expect("END TRY BEGIN CATCH").and_then(|()| block(parser))?;
    parser.expect("END CATCH")?;
    runs(move |session| match body(session) {
        Err(fault) if fault.number > 0 => {
            let outer = session.caught.replace(fault);
            let outcome = handler(session);
            session.caught = outer;
            outcome
        }
        other => other,
    })
}

pub fn end_transaction(parser: &mut Parser, end: fn(&mut Session) -> Outcome) -> Outcome<Statement> {
    parser.one_of(&["TRAN", "TRANSACTION"]);
    runs(end)
}

pub fn leave(parser: &mut Parser) -> Outcome<Statement> {
    if matches!(parser.peek(), Token::Number(_)) && parser.integer()? != 0 {
        return unsupported("a return status other than 0");
    }
    runs(|_| fail(RETURN, ""))
}

pub fn throw(parser: &mut Parser) -> Outcome<Statement> {
    let given =
        if parser.sees(";") || parser.sees("END") { Vec::new() } else { parser.list(Parser::signed)? };
    runs(move |session| {
        let values = given.iter().map(|it| Ok(evaluate(session, it)?.1)).collect::<Outcome<Vec<_>>>()?;
        match (&values[..], &session.caught) {
            ([], Some(caught)) => Err(caught.clone()),
            ([Value::Int(number @ 50_000..), message, _], _) => {
                fail(*number as i32, message.text().unwrap_or_default())
            }
            _ => fail(35100, "THROW needs a number from 50000, a message and a state, or a CATCH block."),
        }
    })
}

pub fn print(parser: &mut Parser) -> Outcome<Statement> {
    let message = parser.scalar()?;
    runs(move |session| {
        let text = evaluate(session, &message)?.1.text().unwrap_or_default();
        session.out.message(&fault(0, text));
        Ok(())
    })
}

pub fn wait(parser: &mut Parser) -> Outcome<Statement> {
    let (ticks, _) = time::parse(&parser.string()?).ok_or_else(|| parser.unexpected())?;
    runs(move |_| {
        std::thread::sleep(Duration::from_nanos((ticks % time::DAY) as u64 * 100));
        Ok(())
    })
}
