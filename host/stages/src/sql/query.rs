//! Users' SQL: parsed, planned, and its errors placed in its file.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{self, Ident, SelectItem, SetExpr, Statement, VisitMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};
use weir_core::{Error, Located, Place, Result, names};
use weir_sandbox::Function;

use super::flatten::Flatten;
use super::json::{Arrows, unions_as_text};
use super::plugged::Plugged;
use super::row_wise::INPUT;
use super::spelling::{Spelling, Survey, TableUse};
use super::using::Using;
use super::{Scope, explain, is_built_in};

/// A parsed statement. The names of tables in it are in lower case.
pub struct Query {
    statement: Statement,
    place: Place,
    seen: Survey,
    /// Output columns that were given another spelling, and the one that the user wrote.
    respelled: HashMap<String, String>,
    /// The plugins' functions, if it calls one that does not exist.
    offered: Vec<String>,
    /// The common columns of one of its outer joins would be those of one side.
    pub(super) has_one_sided_join: bool,
}

/// The text moved to where it stands in its file, so that the parser's places are the file's.
fn parser(sql: &Located) -> Result<(Parser<'static>, Arrows), ParserError> {
    let padding = "\n".repeat(sql.place.line as usize - 1) + &" ".repeat(sql.place.column as usize - 1);
    let mut tokens = Tokenizer::new(&GenericDialect, &(padding + sql)).tokenize_with_location()?;
    let arrows = Arrows::hide(&mut tokens);
    Ok((Parser::new(&GenericDialect).with_tokens_with_locations(tokens), arrows))
}

fn finish<T>(mut parser: Parser, parsed: T) -> Result<T, ParserError> {
    if parser.consume_token(&Token::EOF) {
        Ok(parsed)
    } else {
        parser.expected("the end", parser.peek_token())
    }
}

fn syntax_error(error: &ParserError, place: &Place) -> Error {
    let text = error.to_string().replace("sql parser error: ", "");
    let located = text.rsplit_once(" at Line: ").and_then(|(message, at)| {
        let (line, column) = at.split_once(", Column: ")?;
        Some((message, Place { line: line.parse().ok()?, column: column.parse().ok()?, ..place.clone() }))
    });
    let (message, place) = located.unwrap_or((&text, place.clone()));
    Error::new("syntax", message.replacen("Expected: ", "expected ", 1).replacen("found: ", "found ", 1))
        .at(&place)
}

pub(super) fn call(name: &str, arguments: Vec<ast::Expr>) -> ast::Expr {
    let args =
        arguments.into_iter().map(|it| ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(it))).collect();
    ast::Expr::Function(ast::Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

impl Query {
    pub fn parse(sql: &Located) -> Result<Self> {
        let parsed = parser(sql).and_then(|(mut parser, arrows)| {
            parser.parse_statement().and_then(|statement| finish(parser, (statement, arrows)))
        });
        Self::new(parsed, &sql.place)
    }

    /// `SELECT expression FROM input`.
    pub fn of_expression(sql: &Located) -> Result<Self> {
        let parse = || {
            let (mut parser, arrows) = parser(sql)?;
            let expr = parser.parse_expr().and_then(|expr| finish(parser, expr))?;
            let mut query =
                Parser::new(&GenericDialect).try_with_sql("SELECT 1 FROM input")?.parse_query()?;
            if let SetExpr::Select(select) = &mut *query.body {
                select.projection =
                    vec![SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', " check") }];
            }
            Ok((Statement::Query(query), arrows))
        };
        Self::new(parse(), &sql.place)
    }

    fn new(parsed: Result<(Statement, Arrows), ParserError>, place: &Place) -> Result<Self> {
        let (mut statement, arrows) = parsed.map_err(|error| syntax_error(&error, place))?;
        arrows.restore(&mut statement);
        super::expansion::check(&statement).map_err(|error| error.at(place))?;
        let mut seen = Survey::default();
        let _ = statement.visit(&mut seen);
        let (place, respelled, offered) = (place.clone(), HashMap::new(), Vec::new());
        Ok(Self { statement, place, seen, respelled, offered, has_one_sided_join: false })
    }

    fn place_at(&self, location: Location) -> Place {
        match location.line {
            0 => self.place.clone(),
            line => Place { line, column: location.column, ..self.place.clone() },
        }
    }

    /// The tables that it reads, each as the parts of its name.
    pub fn tables(&self) -> Vec<Located<Vec<String>>> {
        self.tables_that(|_| true)
    }

    /// Those of [`Self::tables`] that follow a `JOIN`, other than a stage's input.
    pub fn joined_tables(&self) -> Vec<Located<Vec<String>>> {
        self.tables_that(|table| self.seen.joined.contains(&table.location) && table.name != [INPUT])
    }

    fn tables_that(&self, wanted: impl Fn(&TableUse) -> bool) -> Vec<Located<Vec<String>>> {
        let is_stored =
            |table: &TableUse| !matches!(&table.name[..], [name] if self.seen.subqueries.contains(name));
        let tables = self.seen.tables.iter().filter(|table| is_stored(table) && wanted(table));
        tables
            .map(|table| Located { value: table.name.clone(), place: self.place_at(table.location) })
            .collect()
    }

    /// The functions that it calls and that are not built in, in lower case.
    pub fn foreign_functions(&self) -> Vec<Located> {
        let mut met = HashSet::new();
        let located = |name: &Ident| Located {
            value: name.value.to_lowercase(),
            place: self.place_at(name.span.start),
        };
        let all = self.seen.functions.iter().map(located);
        all.filter(|name| !is_built_in(name) && met.insert(name.value.clone())).collect()
    }

    /// Tells `context` of the plugins' functions that it calls. With `splits`, they split a failing batch themselves.
    pub fn plug_in(
        &mut self,
        context: &SessionContext,
        scope: &dyn Scope,
        splits: bool,
    ) -> Result<Vec<Arc<Function>>> {
        let mut functions = Vec::new();
        for name in self.foreign_functions() {
            match scope.function(&name).map_err(|error| error.at(&name.place))?.map(Arc::new) {
                Some(function) => {
                    context.register_udf(Plugged::new(function.clone(), splits).into());
                    functions.push(function);
                }
                None => self.offered = scope.function_names(),
            }
        }
        Ok(functions)
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.seen.words.iter().any(|word| names::same(&word.value, name))
    }

    pub(super) fn has_alias(&self, name: &str) -> bool {
        self.seen.aliases.iter().any(|alias| alias == name)
    }

    pub fn has_subquery(&self) -> bool {
        self.seen.queries > 1
    }

    pub(super) fn has_sample(&self) -> bool {
        self.seen.has_sample
    }

    /// If it is `VALUES`, passes each value through the function for its place in the row, so that it
    /// meets no other row's type. `DEFAULT` is NULL.
    pub fn wrap_values(&mut self, functions: &[String]) {
        let Statement::Query(query) = &mut self.statement else { return };
        let SetExpr::Values(values) = &mut *query.body else { return };
        for (value, name) in values.rows.iter_mut().flat_map(|row| row.iter_mut().zip(functions)) {
            let own = match std::mem::replace(value, ast::Expr::value(ast::Value::Null)) {
                ast::Expr::Identifier(word)
                    if word.quote_style.is_none() && names::same(&word.value, "DEFAULT") =>
                {
                    value.clone()
                }
                own => own,
            };
            *value = call(name, vec![own]);
        }
        // DataFusion plans no subquery in VALUES.
        let select = |row: &[ast::Expr]| {
            let mut select =
                Parser::new(&GenericDialect).try_with_sql("SELECT 1").ok()?.parse_select().ok()?;
            let item = |(expr, at): (ast::Expr, usize)| SelectItem::ExprWithAlias {
                expr,
                alias: Ident::new(format!("column{at}")),
            };
            select.projection = row.iter().cloned().zip(1..).map(item).collect();
            Some(SetExpr::Select(Box::new(select)))
        };
        let rows = values.rows.iter().filter(|_| self.seen.queries > 1).filter_map(|row| select(row));
        let (op, set_quantifier) = (ast::SetOperator::Union, ast::SetQuantifier::All);
        if let Some(all) =
            rows.reduce(|a, b| SetExpr::SetOperation { op, set_quantifier, left: a.into(), right: b.into() })
        {
            *query.body = all;
        }
    }

    /// An output column's name as the user wrote it.
    pub fn spelling<'a>(&'a self, column: &'a str) -> &'a str {
        self.respelled.get(column).map_or(column, String::as_str)
    }

    /// `schemas` are those of [`Self::tables`], which `context` knows. `*` leaves out `hidden`.
    pub fn plan(
        &mut self,
        context: &SessionContext,
        schemas: &[SchemaRef],
        hidden: &[String],
    ) -> Result<LogicalPlan> {
        let tables = self.tables();
        let mut spelling =
            Spelling::new(&self.seen, tables.iter().map(|table| &table.value).zip(schemas), hidden);
        let mut statement = self.statement.clone();
        if let ControlFlow::Break(name) = statement.visit(&mut spelling) {
            let error = Error::new(
                "sql",
                format!("the column `{}` is ambiguous: several tables have it", name.value),
            );
            return Err(error
                .at(&self.place_at(name.span.start))
                .fix("put its table's name and a dot before it"));
        }
        self.respelled = spelling.respelled;
        if let ControlFlow::Break(error) = statement.visit(&mut Flatten(schemas)) {
            return Err(error.at(&self.place));
        }
        let mut using = Using::default();
        let _ = statement.visit(&mut using);
        self.has_one_sided_join = using.has_other;
        self.hide_aliases_from_unnest(&mut statement);
        self.tell_twins_apart(&mut statement);
        let state = context.state();
        let planned = state.statement_to_plan(DataFusionStatement::Statement(Box::new(statement)));
        futures::executor::block_on(planned)
            .and_then(unions_as_text)
            .map_err(|error| self.error(context, &error))
    }

    /// Beside `unnest`, DataFusion takes `lower(email) AS email` for an ambiguous name.
    fn hide_aliases_from_unnest(&mut self, statement: &mut Statement) {
        let Statement::Query(query) = statement else { return };
        let (SetExpr::Select(select), None, true) =
            (&mut *query.body, &query.order_by, self.mentions("unnest"))
        else {
            return;
        };
        if matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty()) {
            for item in &mut select.projection {
                if let SelectItem::ExprWithAlias { alias, .. } = item {
                    let written = self.spelling(&alias.value).to_owned();
                    alias.value.push(' ');
                    self.respelled.insert(alias.value.clone(), written);
                }
            }
        }
    }

    /// DataFusion refuses `SELECT 1, 1`, because it names a column after its expression.
    fn tell_twins_apart(&mut self, statement: &mut Statement) {
        let Statement::Query(query) = statement else { return };
        let (SetExpr::Select(select), mut seen) = (&mut *query.body, HashSet::new()) else { return };
        for (place, item) in select.projection.iter_mut().enumerate() {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let mut inner = &*expr;
            while let ast::Expr::Cast { expr, .. } | ast::Expr::Nested(expr) = inner {
                inner = expr;
            }
            if !seen.insert(inner.to_string()) {
                let name = if let ast::Expr::Identifier(column) = inner {
                    column.value.clone()
                } else {
                    inner.to_string()
                };
                let alias = Ident::with_quote('"', format!(" {place}"));
                self.respelled.insert(alias.value.clone(), name);
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
        }
    }

    pub fn error(&self, context: &SessionContext, error: &DataFusionError) -> Error {
        let place_of = |name: &str| {
            let word = self.seen.words.iter().find(|word| names::same(&word.value, name));
            word.map_or(self.place.clone(), |word| self.place_at(word.span.start))
        };
        let message = explain(error);
        if let DataFusionError::SchemaError(cause, _) = error.find_root()
            && let SchemaError::FieldNotFound { field, valid_fields } = &**cause
        {
            let mut seen = HashSet::new();
            let known = valid_fields
                .iter()
                .map(|column| &column.name)
                .filter(|name| **name != field.name && seen.insert(*name));
            return Error::unknown("column", &field.flat_name(), known).at(&place_of(&field.name));
        }
        if let Some((name, _)) =
            message.strip_prefix("Invalid function '").and_then(|rest| rest.split_once('\''))
        {
            let state = context.state();
            let mut known: Vec<_> = state
                .scalar_functions()
                .keys()
                .chain(state.aggregate_functions().keys())
                .chain(&self.offered)
                .collect();
            known.sort();
            return Error::unknown("function", name, known).at(&place_of(name));
        }
        if let Some((_, rest)) = message.split_once("No function matches the given name and argument types '")
            && message.starts_with("Internal error")
            && let Some((name, given)) = rest.split_once('\'').and_then(|it| it.0.split_once('('))
        {
            let given = given.trim_end_matches(')').replace("Utf8View", "TEXT").replace("Utf8", "TEXT");
            let error = Error::new("sql", format!("{name}() does not take {given}")).at(&place_of(name));
            return error.fix("CAST its argument, as in CAST(price AS DECIMAL(18,2))");
        }
        let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
        let place = span.map_or(self.place.clone(), |span| {
            self.place_at(Location::new(span.start.line, span.start.column))
        });
        Error::new("sql", message).at(&place)
    }
}
