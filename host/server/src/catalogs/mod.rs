//! `pg_catalog` and `information_schema`, which are planned in Postgres's dialect and apart from the lake.

mod functions;
mod tables;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Int32Type, Schema, SchemaRef};
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider};
use datafusion::common::DataFusionError;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::{PG_CATALOG_TABLES, setup_pg_catalog};
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use futures::executor::block_on;
use sqlparser::ast::{BinaryOperator, Expr, Function, FunctionArguments, Value, visit_expressions_mut};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;
use weir_core::{Error, Result, ResultExt};
use weir_engine::{DEFAULT_DATABASE, Rows, Session, TableName};

use self::tables::{Amended, Described};
use crate::connection::text;

const DATABASE: &str = "weir";
const PG_CATALOG: &str = "pg_catalog";
const INFORMATION_SCHEMA: &str = "information_schema";

static PARSER: LazyLock<PostgresCompatibilityParser> = LazyLock::new(PostgresCompatibilityParser::new);

/// Whether a query is about them, or only asks about its connection.
pub fn is_meant(sql: &str) -> bool {
    let tokens = text::tokens(sql);
    let word = |at: usize| {
        if let Token::Word(word) = &tokens[at].token { word.value.to_lowercase() } else { String::new() }
    };
    let reads_tables = tokens.iter().any(|it| text::keyword(&it.token) == Keyword::FROM);
    (0..tokens.len()).any(|at| {
        let (name, next) = (word(at), tokens.get(at + 1).map(|it| &it.token));
        let is_table =
            at > 0 && matches!(text::keyword(&tokens[at - 1].token), Keyword::FROM | Keyword::JOIN);
        ([PG_CATALOG, INFORMATION_SCHEMA].contains(&&*name) && next == Some(&Token::Period))
            || (is_table && PG_CATALOG_TABLES.contains(&&*name))
            || (!reads_tables && (name.starts_with("pg_") || functions::ABOUT_CONNECTION.contains(&&*name)))
    })
}

/// One connection's, so that a table keeps its number from one query to the next.
pub struct Catalogs {
    user: String,
    made: Option<(SessionContext, Arc<Amended>)>,
    tables: Option<Vec<(TableName, SchemaRef)>>,
}

fn failed(error: DataFusionError) -> Error {
    Error::new("sql", error.find_root().message())
}

/// psql lists a table's options and a role's memberships with `ARRAY(SELECT …)`, which DataFusion lacks.
/// Weir has neither.
fn without_options(expr: &mut Expr) {
    let is_empty = match &*expr {
        Expr::Function(Function { args: FunctionArguments::Subquery(query), .. }) => {
            ["unnest(null", "pg_auth_members"]
                .iter()
                .any(|empty| query.to_string().to_lowercase().contains(empty))
        }
        Expr::CompoundIdentifier(parts) => parts.last().is_some_and(|column| column.value == "reloptions"),
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            [left, right].iter().all(|it| ***it == Expr::value(Value::Null))
        }
        _ => false,
    };
    if is_empty {
        *expr = Expr::value(Value::Null);
    }
}

impl Catalogs {
    pub fn new(user: String) -> Self {
        Self { user, made: None, tables: None }
    }

    pub fn query(&mut self, session: &Session, sql: &str) -> Result<Rows> {
        let parsed = PARSER.parse(sql).map_err(|error| Error::new("syntax", error.to_string()))?.pop();
        let mut parsed = parsed.ok_or_else(|| Error::bug("no statement"))?;
        let _ = visit_expressions_mut(&mut parsed, |expr| {
            without_options(expr);
            ControlFlow::<()>::Continue(())
        });
        let statement = Statement::Statement(Box::new(parsed));
        let (context, amended) = self.made.take().map_or_else(|| make(session, &self.user), Ok)?;
        self.made = Some((context.clone(), amended.clone()));
        let (names, lowered) = (session.tables()?, sql.to_lowercase());
        let is_listed = self.tables.as_ref().is_some_and(|known| known.iter().map(|it| &it.0).eq(&names));
        // Columns take a look into each table's log.
        if !is_listed || lowered.contains("pg_attribute") || lowered.contains("columns") {
            let described = |name: TableName| {
                let schema = session.schema(&name).unwrap_or_else(|_| Arc::new(Schema::empty()));
                (name, schema)
            };
            let tables: Vec<_> = names.into_iter().map(described).collect();
            if self.tables.as_ref() != Some(&tables) {
                refresh(session, &context, &amended, &tables)?;
                self.tables = Some(tables);
            }
        }
        session.run_plan(&context, block_on(context.state().statement_to_plan(statement)).map_err(failed)?)
    }
}

fn make(session: &Session, user: &str) -> Result<(SessionContext, Arc<Amended>)> {
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(DATABASE, DEFAULT_DATABASE)
        .with_target_partitions(1);
    let context = SessionContext::new_with_config_rt(config, session.memory.environment());
    setup_pg_catalog(&context, DATABASE, EmptyContextProvider).or_bug()?;
    functions::register(&context, user);
    session.memory.guard(&context);
    let catalog = context.catalog(DATABASE).ok_or_else(|| Error::bug("no catalog"))?;
    let amended =
        Arc::new(Amended::new(catalog.schema(PG_CATALOG).ok_or_else(|| Error::bug("no pg_catalog"))?));
    catalog.register_schema(PG_CATALOG, amended.clone()).or_bug()?;
    Ok((context, amended))
}

fn refresh(
    session: &Session,
    context: &SessionContext,
    amended: &Amended,
    all: &[(TableName, SchemaRef)],
) -> Result<()> {
    let catalog = context.catalog(DATABASE).ok_or_else(|| Error::bug("no catalog"))?;
    let mut schemas: HashMap<&str, MemorySchemaProvider> =
        [(DEFAULT_DATABASE, MemorySchemaProvider::new())].into();
    for (name, schema) in all.iter().filter(|it| ![PG_CATALOG, INFORMATION_SCHEMA].contains(&&*it.0.database))
    {
        schemas
            .entry(&name.database)
            .or_default()
            .register_table(name.table.clone(), Arc::new(Described(schema.clone())))
            .or_bug()?;
    }
    for name in catalog.schema_names().iter().filter(|name| *name != PG_CATALOG) {
        catalog.deregister_schema(name, true).or_bug()?;
    }
    for (name, schema) in schemas.into_iter().chain([(INFORMATION_SCHEMA, tables::information_schema(all)?)])
    {
        catalog.register_schema(name, Arc::new(schema)).or_bug()?;
    }
    let read = |table: &str| {
        let provider = block_on(amended.inner.table(table))
            .or_bug()?
            .ok_or_else(|| Error::bug("a catalog is missing"))?;
        let rows =
            session.run_plan(context, context.read_table(provider).or_bug()?.into_unoptimized_plan())?;
        Ok::<RecordBatch, Error>(concat_batches(&rows.schema.clone(), &rows.collect::<Result<Vec<_>>>()?)?)
    };
    let (namespaces, classes) = (read("pg_namespace")?, read("pg_class")?);
    let column = |rows: &RecordBatch, name: &str| {
        Ok::<_, Error>(rows.column(rows.schema_ref().index_of(name)?).clone())
    };
    let numbers = |rows, name| column(rows, name).map(|it| it.as_primitive::<Int32Type>().values().to_vec());
    let (databases, names) = (column(&namespaces, "nspname")?, column(&classes, "relname")?);
    let databases: HashMap<i32, Option<&str>> =
        numbers(&namespaces, "oid")?.into_iter().zip(databases.as_string::<i32>()).collect();
    let (mut by_oid, mut standard) = (HashMap::new(), Vec::new());
    for ((oid, namespace), name) in numbers(&classes, "oid")?
        .into_iter()
        .zip(numbers(&classes, "relnamespace")?)
        .zip(names.as_string::<i32>())
    {
        let is_it = |table: &&(TableName, SchemaRef)| {
            databases.get(&namespace) == Some(&Some(&table.0.database)) && name == Some(&table.0.table)
        };
        standard.extend((databases.get(&namespace) == Some(&Some(INFORMATION_SCHEMA))).then_some(oid));
        by_oid.extend(all.iter().find(is_it).map(|table| (oid, table)));
    }
    amended.set_attributes(read("pg_attribute")?, &by_oid)?;
    // As a name without a database is resolved.
    let is_hidden = |table: &TableName| {
        let is_rival = |other: &TableName| {
            other != table && !other.is_raw() && weir_core::names::same(&other.table, &table.table)
        };
        table.database != DEFAULT_DATABASE && (table.is_raw() || all.iter().any(|it| is_rival(&it.0)))
    };
    functions::register_visibility(
        context,
        by_oid.iter().filter(|(_, table)| is_hidden(&table.0)).map(|(oid, _)| *oid).chain(standard).collect(),
    );
    Ok(())
}
