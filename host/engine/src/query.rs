//! `SELECT` over the lake's tables and quarantines.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, Session, TableProvider};
use datafusion::common::{DataFusionError, TableReference};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use weir_core::{Error, Key, Located, Result, ResultExt, types};
use weir_lake::{Scan, Snapshot};
use weir_stages::sql::{Query, session};

use crate::tables::TableName;
use crate::{Output, Project};

/// A table's columns as statements see them: a quarantine's `_key` is Weir's own affair.
pub fn visible_schema(name: &TableName, snapshot: &Snapshot) -> SchemaRef {
    let fields = snapshot
        .schema()
        .fields()
        .iter()
        .filter(|field| !(name.is_quarantine() && field.name() == Key::COLUMN));
    Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
}

impl Project {
    pub(crate) fn query(&self, sql: &Located, output: &mut dyn Output) -> Result<()> {
        let (mut query, context) = (Query::parse(sql)?, session(false));
        let catalog = context.catalog("datafusion").ok_or_else(|| Error::bug("no default catalog"))?;
        let mut schemas = Vec::new();
        for parts in query.tables() {
            let (database, table) = match &parts[..] {
                [table] => (None, table.as_str()),
                [database, table] => (Some(database.as_str()), table.as_str()),
                _ => {
                    return Err(Error::new("unknown-name", "a table's name is `table` or `database.table`")
                        .at(&parts.place));
                }
            };
            let name =
                TableName::resolve(&self.lake, database, table).map_err(|error| error.at(&parts.place))?;
            let snapshot = Snapshot::load(name.store(&self.lake)?)?;
            let schema = visible_schema(&name, &snapshot);
            schemas.push(schema.clone());
            if let Some(database) = database.filter(|database| catalog.schema(database).is_none()) {
                catalog.register_schema(database, Arc::new(MemorySchemaProvider::new())).or_bug()?;
            }
            let reference = database
                .map_or(TableReference::bare(table), |database| TableReference::partial(database, table));
            if !context.table_exist(reference.clone()).or_bug()? {
                context
                    .register_table(reference, Arc::new(LakeTable { schema, scans: snapshot.scans()? }))
                    .or_bug()?;
            }
        }
        let plan = query.plan(&context, &schemas, &[])?;
        let failed = |error: DataFusionError| match error.find_root() {
            DataFusionError::External(cause) if let Some(own) = cause.downcast_ref::<Error>() => own.clone(),
            _ => query.error(&context, &error),
        };
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)
            .map_err(failed)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().or_bug()?;
        let frame = runtime.block_on(context.execute_logical_plan(plan)).map_err(failed)?;
        let mut stream = runtime.block_on(frame.execute_stream()).map_err(failed)?;
        let planned = stream.schema();
        let named = planned
            .fields()
            .iter()
            .map(|field| field.as_ref().clone().with_name(query.spelling(field.name())).with_nullable(true));
        let schema = Arc::new(Schema::new(named.collect::<Vec<_>>()));
        let mut batches = std::iter::from_fn(|| runtime.block_on(stream.next())).map(|rows| {
            let rows = rows.map_err(failed)?;
            types::batch(schema.clone(), rows.columns().to_vec(), rows.num_rows())
        });
        output.rows(&schema, &mut batches)
    }
}

#[derive(Debug, Clone)]
struct LakeTable {
    schema: SchemaRef,
    scans: Vec<Scan>,
}

#[async_trait]
impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let schema = projection
            .map_or(Ok(self.schema.clone()), |columns| self.schema.project(columns).map(Arc::new))?;
        // A small table is read by one thread, so that its rows come in the order of their writing.
        let share = self.scans.len().div_ceil(state.config().target_partitions()).max(16);
        let shares = self.scans.chunks(share).chain(self.scans.is_empty().then_some(&[][..]));
        let parts = shares
            .map(|scans| Arc::new(Self { schema: schema.clone(), scans: scans.to_vec() }) as _)
            .collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, parts, None, [], false, limit)?))
    }
}

impl PartitionStream for LakeTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(self.schema.clone(), 2);
        let (sender, Self { schema, scans }) = (stream.tx(), self.clone());
        stream.spawn_blocking(move || {
            let batches = scans.into_iter().flat_map(|scan| scan.read(schema.clone()));
            // An error here means that the query has read enough.
            let _ = batches
                .map(|rows| rows.map_err(|error| DataFusionError::External(error.into())))
                .try_for_each(|rows| sender.blocking_send(rows));
            Ok(())
        });
        stream.build()
    }
}
