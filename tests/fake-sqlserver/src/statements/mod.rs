//! Statements. A whole batch is parsed before any of it runs, each statement into a closure.

mod administration;
pub mod definitions;
mod partitions;
pub mod programs;
mod rows;
pub mod system;

use std::sync::Arc;

use crate::error::{Outcome, RETURN};
use crate::parser::{Parser, Token};
use crate::session::Session;

pub type Statement = Arc<dyn Fn(&mut Session) -> Outcome + Send + Sync>;
type Parse = fn(&mut Parser) -> Outcome<Statement>;

fn runs(run: impl Fn(&mut Session) -> Outcome + Send + Sync + 'static) -> Outcome<Statement> {
    Ok(Arc::new(run))
}

const STATEMENTS: &[(&str, Parse)] = &[
    ("INSERT", rows::insert),
    ("UPDATE", rows::update),
    ("DELETE", rows::delete),
    ("TRUNCATE TABLE", rows::truncate),
    ("CREATE TABLE", definitions::create_table),
    ("CREATE VIEW", definitions::create_view),
    ("ALTER TABLE", definitions::alter_table),
    ("DROP TABLE", definitions::drop_object),
    ("DROP PROCEDURE", definitions::drop_object),
    ("CREATE UNIQUE", |parser| definitions::create_index(parser, true)),
    ("CREATE INDEX", |parser| definitions::create_index(parser, false)),
    ("ALTER INDEX", |parser| definitions::change_index(parser, false)),
    ("DROP INDEX", |parser| definitions::change_index(parser, true)),
    ("CREATE SCHEMA", definitions::create_schema),
    ("CREATE TYPE", definitions::create_type),
    ("CREATE PARTITION FUNCTION", partitions::create_function),
    ("ALTER PARTITION FUNCTION", partitions::split),
    ("CREATE PARTITION SCHEME", partitions::create_scheme),
    ("CREATE PROCEDURE", |parser| programs::create_procedure(parser, false)),
    ("CREATE OR ALTER PROCEDURE", |parser| programs::create_procedure(parser, true)),
    ("EXEC", programs::execute),
    ("EXECUTE", programs::execute),
    ("DECLARE", programs::declare),
    ("SET", programs::set),
    ("IF", programs::branch),
    ("WHILE", programs::repeat),
    ("BEGIN", programs::begin),
    ("COMMIT", |parser| programs::end_transaction(parser, Session::commit)),
    ("ROLLBACK", |parser| programs::end_transaction(parser, Session::rollback)),
    ("RETURN", programs::leave),
    ("THROW", programs::throw),
    ("PRINT", programs::print),
    ("WAITFOR DELAY", programs::wait),
    ("USE", administration::enter),
    ("CREATE DATABASE", administration::create_database),
    ("ALTER DATABASE", administration::alter_database),
    ("DROP DATABASE", administration::drop_database),
    ("ALTER AUTHORIZATION ON DATABASE ::", administration::change_owner),
    ("BACKUP DATABASE", administration::backup),
    ("RESTORE DATABASE", administration::restore),
    ("CREATE LOGIN", |parser| administration::define_login(parser, false)),
    ("ALTER LOGIN", |parser| administration::define_login(parser, true)),
    ("DROP LOGIN", administration::drop_login),
    ("CREATE USER", |parser| administration::create_principal(parser, true)),
    ("CREATE ROLE", |parser| administration::create_principal(parser, false)),
    ("ALTER ROLE", administration::alter_role),
    ("GRANT", |parser| administration::permit(parser, Some(true))),
    ("DENY VIEW ANY DATABASE TO", administration::hide_databases),
    ("DENY", |parser| administration::permit(parser, Some(false))),
    ("REVOKE", |parser| administration::permit(parser, None)),
    ("KILL", administration::kill),
    ("RECONFIGURE", |_| runs(|session| session.require_sysadmin())),
];

fn statement(parser: &mut Parser) -> Outcome<Statement> {
    let known = STATEMENTS.iter().find(|(words, _)| parser.eat(words));
    let statement = known.map_or(rows::select as Parse, |(_, parse)| *parse)(parser)?;
    while parser.eat(";") {}
    Ok(statement)
}

/// The statements up to `END`, or to the end of the batch.
fn block(parser: &mut Parser) -> Outcome<Statement> {
    let mut statements = Vec::new();
    while parser.eat(";") {}
    while !parser.sees("END") && *parser.peek() != Token::End {
        statements.push(statement(parser)?);
    }
    runs(move |session| statements.iter().try_for_each(|statement| statement(session)))
}

/// Runs the body of a batch or procedure, which a `RETURN` ends.
fn run_body(body: &Statement, session: &mut Session) -> Outcome {
    body(session).or_else(|fault| if fault.number == RETURN { Ok(()) } else { Err(fault) })
}

pub fn run_batch(session: &mut Session, sql: &str) -> Outcome {
    let mut parser = Parser::new(sql)?;
    let body = block(&mut parser)?;
    if *parser.peek() == Token::End { run_body(&body, session) } else { Err(parser.unexpected()) }
}
