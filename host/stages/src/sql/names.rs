//! Parses users' SQL, makes its unquoted names match in any case, and places its errors.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::common::{DataFusionError, SchemaError};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    self, ExcludeSelectItem, Expr, Ident, ObjectName, ObjectNamePart, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, Statement, TableFactor, Value, VisitMut, VisitorMut,
    WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use weir_core::{Error, Located, Place, Result, names, text};

use super::session::explain;

/// A parsed statement. The names of tables in it are in lower case.
pub struct Query {
    statement: Statement,
    place: Place,
    seen: Survey,
    /// Output columns that were given another spelling, and the one that the user wrote.
    respelled: HashMap<String, String>,
}

/// The text moved to where it stands in its file, so that the parser's places are the file's.
fn parser(sql: &Located) -> Result<Parser<'static>, ParserError> {
    let padding = "\n".repeat(sql.place.line as usize - 1) + &" ".repeat(sql.place.column as usize - 1);
    Parser::new(&GenericDialect).try_with_sql(&(padding + sql))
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

impl Query {
    pub fn parse(sql: &Located) -> Result<Self> {
        let parsed =
            parser(sql).and_then(|mut parser| parser.parse_statement().and_then(|it| finish(parser, it)));
        Self::new(parsed, &sql.place)
    }

    /// `SELECT expression FROM input`.
    pub fn of_expression(sql: &Located) -> Result<Self> {
        let parse = || {
            let mut parser = parser(sql)?;
            let expr = parser.parse_expr().and_then(|expr| finish(parser, expr))?;
            let mut query =
                Parser::new(&GenericDialect).try_with_sql("SELECT 1 FROM input")?.parse_query()?;
            if let SetExpr::Select(select) = &mut *query.body {
                select.projection =
                    vec![SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', " check") }];
            }
            Ok(Statement::Query(query))
        };
        Self::new(parse(), &sql.place)
    }

    fn new(parsed: Result<Statement, ParserError>, place: &Place) -> Result<Self> {
        let mut statement = parsed.map_err(|error| syntax_error(&error, place))?;
        let mut seen = Survey::default();
        let _ = statement.visit(&mut seen);
        Ok(Self { statement, place: place.clone(), seen, respelled: HashMap::new() })
    }

    fn place_at(&self, location: Location) -> Place {
        match location.line {
            0 => self.place.clone(),
            line => Place { line, column: location.column, ..self.place.clone() },
        }
    }

    /// The tables that it reads, each as the parts of its name.
    pub fn tables(&self) -> Vec<Located<Vec<String>>> {
        let stored = self
            .seen
            .tables
            .iter()
            .filter(|table| !matches!(&table.name[..], [name] if self.seen.subqueries.contains(name)));
        stored
            .map(|table| Located { value: table.name.clone(), place: self.place_at(table.location) })
            .collect()
    }

    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.seen.words.iter().any(|word| names::same(&word.value, name))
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
        let mut spelling = Spelling {
            known: Vec::new(),
            of_table: HashMap::new(),
            seen: &self.seen,
            hidden,
            respelled: HashMap::new(),
        };
        for (table, schema) in self.tables().iter().zip(schemas) {
            let columns = weir_core::types::column_names(schema);
            for alias in
                self.seen.tables.iter().filter(|other| other.name == table.value).map(|other| &other.alias)
            {
                spelling.of_table.insert(alias.clone(), columns.clone());
            }
            spelling.known.extend(columns);
        }
        schemas.iter().for_each(|schema| add_members(schema.fields(), &mut spelling.known));
        let mut statement = self.statement.clone();
        let _ = statement.visit(&mut spelling);
        self.respelled = spelling.respelled;
        self.hide_aliases_from_unnest(&mut statement);
        let state = context.state();
        let planned = state.statement_to_plan(DataFusionStatement::Statement(Box::new(statement)));
        futures::executor::block_on(planned).map_err(|error| self.error(context, &error))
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
            let mut known: Vec<_> =
                state.scalar_functions().keys().chain(state.aggregate_functions().keys()).collect();
            known.sort();
            return Error::unknown("function", name, known).at(&place_of(name));
        }
        let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
        let place = span.map_or(self.place.clone(), |span| {
            self.place_at(Location::new(span.start.line, span.start.column))
        });
        Error::new("sql", message).at(&place)
    }
}

fn add_members(fields: &Fields, known: &mut Vec<String>) {
    for field in fields {
        if let DataType::Struct(members) = field.data_type() {
            known.extend(members.iter().map(|member| member.name().clone()));
            add_members(members, known);
        }
    }
}

fn idents(name: &mut ObjectName) -> impl Iterator<Item = &mut Ident> {
    name.0.iter_mut().filter_map(|part| match part {
        ObjectNamePart::Identifier(ident) => Some(ident),
        ObjectNamePart::Function(_) => None,
    })
}

fn lower(ident: &mut Ident) -> String {
    ident.value = ident.value.to_lowercase();
    ident.value.clone()
}

struct TableUse {
    name: Vec<String>,
    alias: String,
    location: Location,
}

/// The first pass: notes every name, and puts those of tables in lower case.
#[derive(Default)]
struct Survey {
    tables: Vec<TableUse>,
    /// The names that `WITH` defines.
    subqueries: HashSet<String>,
    /// Everything that may stand before a column's name and a dot.
    qualifiers: HashSet<String>,
    aliases: Vec<String>,
    /// The names of columns and functions.
    words: Vec<Ident>,
}

impl VisitorMut for Survey {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        for table in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.subqueries.insert(lower(&mut table.alias.name));
            self.aliases.extend(table.alias.columns.iter().map(|column| column.name.value.clone()));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.aliases.push(alias.value.clone());
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let mut own_alias = None;
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            own_alias = Some(lower(&mut alias.name));
            self.aliases.extend(alias.columns.iter().map(|column| column.name.value.clone()));
        }
        self.qualifiers.extend(own_alias.clone());
        if let TableFactor::Table { name, args: None, .. } = factor {
            let location = idents(name).next().map_or(Location::empty(), |ident| ident.span.start);
            let name: Vec<String> = idents(name).map(lower).collect();
            self.qualifiers.extend(name.clone());
            self.tables.push(TableUse {
                alias: own_alias.or(name.last().cloned()).unwrap_or_default(),
                name,
                location,
            });
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(ident) => self.words.push(ident.clone()),
            Expr::CompoundIdentifier(parts) => self.words.extend(parts.iter().cloned()),
            Expr::Function(function) => {
                self.words.extend(idents(&mut function.name).map(|ident| ident.clone()))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// The second pass: gives each unquoted name the spelling of the column that it means.
struct Spelling<'a> {
    known: Vec<String>,
    of_table: HashMap<String, Vec<String>>,
    seen: &'a Survey,
    hidden: &'a [String],
    respelled: HashMap<String, String>,
}

impl Spelling<'_> {
    fn fix(&self, ident: &mut Ident, table: Option<&str>) {
        let own = table.and_then(|table| self.of_table.get(table)).map_or(&[][..], Vec::as_slice);
        let among = |known: &[String]| {
            let exact = known.iter().find(|name| **name == ident.value);
            exact.or_else(|| known.iter().find(|name| names::same(name, &ident.value))).cloned()
        };
        let alias = || self.seen.aliases.iter().find(|name| names::same(name, &ident.value)).cloned();
        if let Some(name) = among(own)
            .or_else(|| among(&self.known))
            .or_else(alias)
            .filter(|_| ident.quote_style != Some('"'))
        {
            ident.value = name;
        }
    }

    fn fix_wildcard(&self, options: &mut WildcardAdditionalOptions, over_table: bool) {
        let mut excluded = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        if let Some(except) = options.opt_except.take() {
            excluded.extend(
                [except.first_element]
                    .into_iter()
                    .chain(except.additional_elements)
                    .map(|name| vec![name].into()),
            );
        }
        excluded.iter_mut().flat_map(idents).for_each(|ident| self.fix(ident, None));
        excluded.extend(self.hidden.iter().filter(|_| over_table).map(|name| vec![Ident::new(name)].into()));
        options.opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
        options
            .opt_replace
            .iter_mut()
            .flat_map(|replace| &mut replace.items)
            .for_each(|item| self.fix(&mut item.column_name, None));
    }
}

impl VisitorMut for Spelling<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let over_table = select.from.iter().any(|from| match &from.relation {
            TableFactor::Table { name, .. } => {
                !self.seen.subqueries.contains(name.to_string().trim_matches(['"', '`']))
            }
            _ => false,
        });
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    let written = alias.value.clone();
                    self.fix(alias, None);
                    self.respelled.entry(alias.value.clone()).or_insert(written);
                }
                SelectItem::Wildcard(options) => self.fix_wildcard(options, over_table),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => {
                    idents(table).for_each(|part| drop(lower(part)));
                    self.fix_wildcard(options, over_table);
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(ident) => self.fix(ident, None),
            Expr::CompoundIdentifier(parts) => {
                let is_qualifier = |part: &&Ident| self.seen.qualifiers.contains(&part.value.to_lowercase());
                let count = parts[..parts.len() - 1].iter().take_while(is_qualifier).count();
                let (qualifiers, columns) = parts.split_at_mut(count);
                let table = qualifiers.iter_mut().map(lower).collect::<Vec<_>>().pop();
                columns.iter_mut().for_each(|part| self.fix(part, table.as_deref()));
            }
            Expr::Value(literal) => {
                // With a fraction a number is an exact decimal; with an exponent it is whole or a double.
                if let Value::Number(digits, _) = &mut literal.value
                    && digits.contains(['e', 'E'])
                {
                    match text::integer(digits.as_bytes()) {
                        Some(whole) => *digits = whole.to_string(),
                        None => {
                            let cast = format!("CAST('{digits}' AS DOUBLE)");
                            let parsed = Parser::new(&GenericDialect)
                                .try_with_sql(&cast)
                                .and_then(|mut it| it.parse_expr());
                            *expr = parsed.unwrap_or_else(|_| expr.clone());
                        }
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
