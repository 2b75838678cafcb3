//! `SELECT` over the lake's tables, journals and quarantines.

pub mod fit;
mod parameters;
mod rows;
mod scan;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use weir_core::{Error, Located, Result, ResultExt};
use weir_lake::Snapshot;
use weir_stages::sql::{Query, explain, growth, register_table, session};

use self::fit::Fit;
pub use self::rows::Rows;
use self::scan::LakeTable;
use crate::catalog::{Catalog, Entry};
use crate::flow::quarantine::OWN_COLUMNS;
use crate::flow::upstream::means;
use crate::plugins::Functions;
use crate::tables::TableName;
use crate::{Session, views};

/// What the queries of some sessions share. By default there is no limit.
#[derive(Clone, Default)]
pub struct QueryMemory(Arc<RuntimeEnv>, Option<usize>);

impl QueryMemory {
    /// Nothing spills, because that would put rows in files outside the lake.
    pub fn limited(bytes: usize) -> Result<Self> {
        let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
        let environment =
            RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0).with_disk_manager_builder(no_disk);
        environment.build_arc().map(|environment| Self(environment, Some(bytes))).or_bug()
    }

    pub fn environment(&self) -> Arc<RuntimeEnv> {
        self.0.clone()
    }

    /// The pool does not count values, so each call that makes large ones may have a quarter as much.
    pub fn guard(&self, context: &SessionContext) {
        self.1.into_iter().for_each(|bytes| growth::limit(context, (bytes / 4).min(growth::MOST_BYTES)));
    }
}

/// A table's columns as statements see them.
pub fn visible_schema(name: &TableName, snapshot: &Snapshot) -> SchemaRef {
    let is_hidden = |column: &str| name.is_quarantine() && OWN_COLUMNS.contains(&column);
    let fields = snapshot.schema().fields().iter().filter(|field| !is_hidden(field.name()));
    Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
}

impl Session {
    pub(crate) fn query(&self, sql: &Located) -> Result<Rows> {
        self.query_for(sql, &[])
    }

    /// If it is `VALUES`, each is fitted to its column by itself.
    pub(crate) fn query_for(&self, sql: &Located, columns: &[&Field]) -> Result<Rows> {
        let (query, context, plan) = self.plan(sql, columns)?;
        let names =
            plan.schema().fields().iter().map(|field| query.spelling(field.name()).to_owned()).collect();
        self.start(context.clone(), plan, names, move |error| query.error(&context, error))
    }

    /// The types that the query's `$n` must have, as far as it shows them.
    pub fn parameter_types(&self, sql: &Located) -> Result<HashMap<String, DataType>> {
        let (_, context, plan) = self.plan(sql, &[])?;
        Ok(parameters::types(&context, plan))
    }

    /// Runs a plan that reads none of the lake, under the same limits as any query.
    pub fn run_plan(&self, context: &SessionContext, plan: LogicalPlan) -> Result<Rows> {
        let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        self.start(context.clone(), plan, names, |error| Error::new("sql", explain(error)))
    }

    fn start(
        &self,
        context: SessionContext,
        plan: LogicalPlan,
        names: Vec<String>,
        describe: impl Fn(&DataFusionError) -> Error + 'static,
    ) -> Result<Rows> {
        let failed = move |error: DataFusionError| match error.find_root() {
            DataFusionError::External(cause) if let Some(own) = cause.downcast_ref::<Error>() => own.clone(),
            DataFusionError::ResourcesExhausted(_) => {
                Error::new("memory", "the query needs more memory than is left for queries")
                    .fix("sort, join or group fewer rows at a time, or raise --query-memory of `weir run`")
            }
            _ => describe(&error),
        };
        let only_reading =
            SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        only_reading.verify_plan(&plan).map_err(&failed)?;
        Rows::of_query(self, &context, &plan, names, Box::new(failed))
    }

    fn explain_missing(&self, parts: &Located<Vec<String>>, error: Error) -> Error {
        let is_meant =
            |entry: &&Entry| views::target(&entry.definition).is_some_and(|table| means(parts, &table));
        let catalog = Catalog::load(&self.project.lake).ok().filter(|_| error.code == "unknown-name");
        match catalog.iter().flat_map(Catalog::views_and_sinks).find(is_meant) {
            Some(entry) => Error::new(error.code, format!("the {} has not been built yet", entry.title()))
                .fix("`weir run` or FLUSH builds it, and SHOW REBUILDS tells how far it is"),
            None => error,
        }
        .at(&parts.place)
    }

    fn plan(&self, sql: &Located, columns: &[&Field]) -> Result<(Query, SessionContext, LogicalPlan)> {
        let (lake, mut query, context) =
            (&self.project.lake, Query::parse(sql)?, session(false, self.memory.environment())?);
        self.memory.guard(&context);
        let fits: Vec<Fit> =
            columns.iter().enumerate().map(|(place, field)| Fit::new(place, field)).collect();
        query.wrap_values(&fits.iter().map(|fit| fit.name.clone()).collect::<Vec<_>>());
        fits.into_iter().for_each(|fit| context.register_udf(fit.into()));
        let mut schemas = Vec::new();
        for parts in query.tables() {
            let name = TableName::of_parts(lake, &parts, !self.is_reader)
                .map_err(|error| self.explain_missing(&parts, error))?;
            let snapshot = Snapshot::load(name.store(lake)?)?;
            let schema = visible_schema(&name, &snapshot);
            schemas.push(schema.clone());
            register_table(&context, &parts, Arc::new(LakeTable { schema, scans: snapshot.scans()? }))?;
        }
        if !query.foreign_functions().is_empty() {
            let functions = Functions::of(&self.project, &self.project.catalog_with_plugins()?);
            query.plug_in(&context, &functions, true)?;
        }
        let plan = query.plan(&context, &schemas, &[])?;
        Ok((query, context, plan))
    }
}
