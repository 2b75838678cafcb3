//! The plan node of a task, its codec, and sessions that have nothing else.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{TryStreamExt, stream};
use weir_engine::Worker;

/// No encoding of Ballista's own nodes starts so.
const MARK: &[u8] = b"\0weir";
/// An answer is cut into batches of one row, so that messages are small and a slow fetch shows progress.
const ROW_BYTES: usize = 256 << 10;

pub struct TaskExec {
    task: Arc<[u8]>,
    /// Only on an executor.
    worker: Option<Arc<Worker>>,
    properties: Arc<PlanProperties>,
}

impl TaskExec {
    pub fn new(task: &[u8], worker: Option<Arc<Worker>>) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("answer", DataType::Binary, false)]));
        let (columns, partitions) =
            (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(1));
        let properties = PlanProperties::new(columns, partitions, EmissionType::Final, Boundedness::Bounded);
        Self { task: task.into(), worker, properties: Arc::new(properties) }
    }
}

impl fmt::Debug for TaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} bytes", self.name(), self.task.len())
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "WeirTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(worker) = self.worker.clone() else { return exec_err!("a task runs only on an executor") };
        let ((done, answered), schema) = (tokio::sync::oneshot::channel(), self.schema());
        worker
            .run(self.task.clone(), |answer| drop(done.send(answer)))
            .map_err(|it| exec_datafusion_err!("{it}"))?;
        let batches = async move {
            let answer: Vec<u8> = answered.await.map_err(|_| exec_datafusion_err!("a task panicked"))?;
            let batch = |row| {
                let rows: ArrayRef = Arc::new(BinaryArray::from_iter_values([row]));
                Ok(RecordBatch::try_new(schema.clone(), vec![rows])?)
            };
            Result::<_>::Ok(stream::iter(answer.chunks(ROW_BYTES).map(batch).collect::<Vec<Result<_>>>()))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten())))
    }
}

#[derive(Default)]
pub struct Codec {
    pub worker: Option<Arc<Worker>>,
    pub ballista: BallistaPhysicalExtensionCodec,
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WeirCodec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (bytes.strip_prefix(MARK), inputs) {
            (Some(task), _) => Ok(Arc::new(TaskExec::new(task, self.worker.clone()))),
            // Ballista puts a node above it that keeps its answer, and an executor runs nothing without such a node.
            (None, [input]) if input.is::<TaskExec>() => {
                self.ballista.try_decode(bytes, inputs, context, converter)
            }
            (None, _) => exec_err!("this cluster runs only Weir's tasks"),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(own) = node.downcast_ref::<TaskExec>() else {
            return self.ballista.try_encode(node, bytes, converter);
        };
        bytes.extend_from_slice(MARK);
        bytes.extend_from_slice(&own.task);
        Ok(())
    }
}

pub fn config() -> SessionConfig {
    // The flow tries a lost answer again itself, and sooner.
    SessionConfig::new_with_ballista()
        .set_bool("ballista.planner.adaptive.enabled", false)
        .set_str("ballista.client.io_retries_times", "1")
        .set_str("ballista.client.io_retry_wait_time_ms", "100")
}

/// One without even the local disk, so that no plan can name a file.
pub fn runtime() -> Result<Arc<RuntimeEnv>> {
    let runtime = RuntimeEnvBuilder::new().build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    Ok(runtime)
}
