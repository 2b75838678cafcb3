//! A table of the lake, for DataFusion.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use weir_lake::Scan;

#[derive(Debug, Clone)]
pub struct LakeTable {
    pub schema: SchemaRef,
    pub scans: Vec<Scan>,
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
