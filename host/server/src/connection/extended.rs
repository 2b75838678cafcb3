//! The extended protocol. Parameters enter a statement as literals when it is bound, so that they work
//! in every statement, and a query is planned for the tables as they are then.

use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
};
use pgwire::messages::response::EmptyQueryResponse;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;
use weir_core::{Error, Located, Result};
use weir_sql::Statement;

use super::portal::{self, Cursor};
use super::text::{self, Placeholder};
use super::{Connection, Outcome, commands};
use crate::values::{Parameter, WireType};

/// Of prepared statements, and of portals.
const MAX_OPEN: usize = 10_000;
const STATEMENT: u8 = b'S';

pub struct Prepared {
    text: String,
    placeholders: Vec<Placeholder>,
    parameters: Vec<Parameter>,
    is_query: bool,
    /// The types of the columns, if the client was told them and so will not ask again.
    told: Option<Vec<WireType>>,
}

pub struct Portal {
    /// Empty if it is not what the client sent.
    text: String,
    formats: Vec<i16>,
    told: Option<Vec<WireType>>,
    state: State,
}

enum State {
    Empty,
    Waiting(Box<Located<Statement>>),
    Sending(Cursor),
    Done(String),
}

pub fn no_statement(name: &str) -> Error {
    Error::new("statement-name", format!("there is no prepared statement `{name}`"))
}

fn no_portal(name: &str) -> Error {
    Error::new("portal-name", format!("there is no portal `{name}`"))
}

fn check_room(open: usize) -> Result<()> {
    let full = || {
        Error::new(
            "limit",
            format!("a connection has at most {MAX_OPEN} prepared statements, and as many portals"),
        )
    };
    if open < MAX_OPEN { Ok(()) } else { Err(full()) }
}

fn wire_types(schema: &arrow::datatypes::Schema) -> Vec<WireType> {
    schema.fields().iter().map(|field| WireType::of(field.data_type())).collect()
}

impl Prepared {
    fn with(&self, literals: &[String]) -> String {
        text::substitute(&self.text, &self.placeholders, |number| Some(&literals[number]))
    }
}

impl Connection {
    fn parse_one(&self, text: &str) -> Result<Option<Located<Statement>>> {
        let mut statements = self.parse(text)?;
        if statements.len() > 1 {
            return Err(Error::new("syntax", "a prepared statement is a single statement"));
        }
        Ok(statements.pop())
    }

    pub(super) fn prepare(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<()> {
        let (name, tokens) = (name.unwrap_or_default(), text::tokens(&query));
        if self.statements.contains_key(&name) && !name.is_empty() {
            return Err(Error::new("exists", format!("the prepared statement `{name}` already exists")));
        }
        self.statements.remove(&name);
        check_room(self.statements.len())?;
        let placeholders = text::placeholders(&query, &tokens)?;
        let count = placeholders.iter().map(|it| it.number + 1).fold(type_oids.len(), usize::max);
        let mut parameters: Vec<Parameter> =
            (0..count).map(|at| Parameter::declared(type_oids.get(at).copied())).collect();
        let starts_query = |token: &Token| {
            *token == Token::LParen
                || matches!(
                    text::keyword(token),
                    Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::EXPLAIN
                )
        };
        let is_query = tokens.first().is_some_and(|first| starts_query(&first.token));
        if is_query && parameters.iter().any(Parameter::is_open) {
            let nulls: Vec<Option<String>> =
                parameters.iter().map(|it| (!it.is_open()).then(|| it.stand_in(true))).collect();
            let partly = text::substitute(&query, &placeholders, |number| nulls[number].as_deref());
            // What is wrong with the query shows when it is described or run.
            if let Ok(Some(Located { value: Statement::Query(sql), .. })) = self.parse_one(&partly) {
                let inferred = self.session.parameter_types(&sql).unwrap_or_default();
                for Placeholder { number, is_list, .. } in &placeholders {
                    parameters[*number].infer(inferred.get(&format!("${}", number + 1)), *is_list);
                }
            }
        }
        if count == 0 {
            self.text.clone_from(&query);
            self.parse_one(&query)?;
        }
        self.statements
            .insert(name, Prepared { text: query, placeholders, parameters, is_query, told: None });
        self.link.send(Reply::ParseComplete(ParseComplete::new()))
    }

    pub(super) fn bind(&mut self, bind: Bind) -> Result<()> {
        let (name, portal) = (bind.statement_name.unwrap_or_default(), bind.portal_name.unwrap_or_default());
        self.portals.remove(&portal);
        check_room(self.portals.len())?;
        let prepared = self.statements.get(&name).ok_or_else(|| no_statement(&name))?;
        if bind.parameters.len() != prepared.parameters.len() {
            let (needed, given) = (prepared.parameters.len(), bind.parameters.len());
            return Err(Error::new(
                "syntax",
                format!("the statement has {needed} parameter(s), and {given} were given"),
            ));
        }
        let literal = |(at, (parameter, value)): (usize, (&Parameter, &Option<bytes::Bytes>))| {
            let literal = parameter.literal(
                value.as_deref(),
                portal::is_binary(&bind.parameter_format_codes, at),
                prepared.is_query,
            );
            literal.map_err(|why| Error::new("value", format!("the parameter ${} {why}", at + 1)))
        };
        let literals = prepared
            .parameters
            .iter()
            .zip(&bind.parameters)
            .enumerate()
            .map(literal)
            .collect::<Result<Vec<_>>>()?;
        let state = self
            .parse_one(&prepared.with(&literals))?
            .map_or(State::Empty, |it| State::Waiting(Box::new(it)));
        let text = if literals.is_empty() { prepared.text.clone() } else { String::new() };
        self.portals.insert(
            portal,
            Portal { text, formats: bind.result_column_format_codes, told: prepared.told.clone(), state },
        );
        self.link.send(Reply::BindComplete(BindComplete::new()))
    }

    pub(super) fn describe(&mut self, Describe { target_type, name, .. }: Describe) -> Result<()> {
        let name = name.unwrap_or_default();
        if target_type != STATEMENT {
            return self.with_portal(&name, |connection, portal| {
                let gives_rows = |statement: &Statement| match statement {
                    Statement::Foreign(words) => commands::gives_rows(words),
                    other => other.only_reads(),
                };
                if matches!(&portal.state, State::Waiting(statement) if gives_rows(statement)) {
                    connection.start(portal)?;
                }
                connection.link.send(match &portal.state {
                    State::Sending(cursor) => portal::description(&cursor.rows.schema, &portal.formats),
                    _ => Reply::NoData(NoData::new()),
                })
            });
        }
        let prepared = self.statements.get(&name).ok_or_else(|| no_statement(&name))?;
        let (oids, is_query) = (prepared.parameters.iter().map(Parameter::oid).collect(), prepared.is_query);
        let stand_ins: Vec<String> = prepared.parameters.iter().map(|it| it.stand_in(is_query)).collect();
        self.text = if stand_ins.is_empty() { prepared.text.clone() } else { String::new() };
        let schema = match self.parse_one(&prepared.with(&stand_ins)) {
            Ok(statement) => statement.map(|statement| self.columns(&statement)).transpose()?.flatten(),
            // One of Weir's own may be refused for what stands in for a value.
            Err(_) if !is_query => None,
            Err(error) => return Err(error),
        };
        self.statements.entry(name).and_modify(|prepared| prepared.told = schema.as_deref().map(wire_types));
        self.link.send(Reply::ParameterDescription(ParameterDescription::new(oids)))?;
        self.link
            .send(schema.map_or(Reply::NoData(NoData::new()), |schema| portal::description(&schema, &[])))
    }

    pub(super) fn fetch(&mut self, Execute { name, max_rows, .. }: Execute) -> Result<()> {
        self.with_portal(&name.unwrap_or_default(), |connection, portal| {
            connection.start(portal)?;
            match &mut portal.state {
                State::Sending(cursor) => {
                    cursor.rows.restart_clock();
                    cursor
                        .send(&mut connection.link, if max_rows > 0 { max_rows as usize } else { usize::MAX })
                }
                State::Done(tag) => connection.link.send(portal::complete(tag.clone())),
                _ => connection.link.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())),
            }
        })
    }

    pub(super) fn close(&mut self, Close { target_type, name, .. }: Close) -> Result<()> {
        let name = name.unwrap_or_default();
        if target_type == STATEMENT {
            self.statements.remove(&name);
        } else {
            self.portals.remove(&name);
        }
        self.link.send(Reply::CloseComplete(CloseComplete::new()))
    }

    /// A portal that fails is closed.
    fn with_portal(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut Self, &mut Portal) -> Result<()>,
    ) -> Result<()> {
        let (name, mut portal) = self.portals.remove_entry(name).ok_or_else(|| no_portal(name))?;
        self.text.clone_from(&portal.text);
        work(self, &mut portal).map(|()| drop(self.portals.insert(name, portal)))
    }

    fn start(&mut self, portal: &mut Portal) -> Result<()> {
        let State::Waiting(statement) = &portal.state else { return Ok(()) };
        portal.state = match self.execute(statement)? {
            Outcome::Rows(rows, _)
                if portal.told.as_ref().is_some_and(|told| *told != wire_types(&rows.schema)) =>
            {
                let error = Error::new(
                    "unsupported",
                    "the columns of this prepared statement have changed since it was described",
                );
                return Err(error.fix("prepare it again"));
            }
            Outcome::Rows(rows, tag) => State::Sending(Cursor::new(rows, tag, portal.formats.clone())),
            Outcome::Done(tag) => State::Done(tag),
        };
        Ok(())
    }
}
