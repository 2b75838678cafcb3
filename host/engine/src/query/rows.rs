//! The rows of an answer, made as they are asked for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use crossbeam_channel::{Receiver, RecvTimeoutError, unbounded};
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionContext;
use futures::StreamExt;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use weir_core::{Error, Result, ResultExt, types};

use crate::Session;

/// How soon a cancel or the time limit is noticed.
const TICK: Duration = Duration::from_millis(25);

/// Its threads are no cluster's, so a query takes no flow's turn.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .thread_name("weir-query")
        .thread_stack_size(256 << 20)
        .enable_time()
        .build()
});

pub struct Rows {
    pub schema: SchemaRef,
    ready: Option<RecordBatch>,
    running: Option<Running>,
}

struct Running {
    task: JoinHandle<()>,
    /// `None` is the end.
    batches: Receiver<Option<Result<RecordBatch, DataFusionError>>>,
    /// A permit for each batch that is wanted.
    wanted: Arc<Semaphore>,
    failed: Box<dyn Fn(DataFusionError) -> Error>,
    patience: Patience,
}

struct Patience {
    cancelled: Arc<AtomicBool>,
    timeout: Option<Duration>,
    since: Instant,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A join can make rows for hours without reading any, and would never notice that it is to stop.
fn interruptible(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
    let wrap = |node: Arc<dyn ExecutionPlan>| {
        Ok(if node.name().ends_with("JoinExec") {
            Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)
        } else {
            Transformed::no(node)
        })
    };
    plan.transform_up(wrap).map(|plan| plan.data)
}

impl Rows {
    pub fn of(rows: RecordBatch) -> Self {
        Self { schema: rows.schema(), ready: Some(rows), running: None }
    }

    pub(super) fn of_query(
        session: &Session,
        context: &SessionContext,
        plan: &LogicalPlan,
        names: Vec<String>,
        failed: Box<dyn Fn(DataFusionError) -> Error>,
    ) -> Result<Self> {
        let (runtime, state, plan) = (RUNTIME.as_ref().or_bug()?, context.state(), plan.clone());
        let patience = Patience {
            cancelled: session.cancelled.clone(),
            timeout: session.timeout,
            since: Instant::now(),
        };
        // Planning works out constants, which can take any time.
        let (planner, planned) = unbounded();
        runtime.spawn_blocking(move || planner.send(runtime.block_on(state.create_physical_plan(&plan))));
        let plan = patience.wait_for(&planned)?.and_then(interruptible).map_err(&failed)?;
        let planned = plan.schema();
        let fields = planned
            .fields()
            .iter()
            .zip(names)
            .map(|(field, name)| Field::new(name, field.data_type().clone(), true));
        let ((sender, batches), wanted) = (unbounded(), Arc::new(Semaphore::new(0)));
        let (permits, task_context) = (wanted.clone(), context.task_ctx());
        let task = runtime.spawn(async move {
            // Nothing runs until a row is wanted. From then on it keeps one batch ahead.
            drop(permits.acquire().await);
            permits.add_permits(1);
            let mut stream = match execute_stream(plan, task_context) {
                Ok(stream) => stream,
                Err(error) => return drop(sender.send(Some(Err(error)))),
            };
            while permits.acquire().await.map(|permit| permit.forget()).is_ok() {
                let next = stream.next().await;
                if !matches!(next, Some(Ok(_))) {
                    // Its memory is free before anyone hears that it has ended.
                    drop(stream);
                    return drop(sender.send(next));
                }
                let _ = sender.send(next);
            }
        });
        let running = Running { task, batches, wanted, failed, patience };
        Ok(Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            ready: None,
            running: Some(running),
        })
    }

    /// For a client that comes back for more, whose time away does not count.
    pub fn restart_clock(&mut self) {
        self.running.iter_mut().for_each(|running| running.patience.since = Instant::now());
    }
}

impl Patience {
    fn wait_for<T>(&self, results: &Receiver<T>) -> Result<T> {
        loop {
            if self.cancelled.load(Ordering::Relaxed) {
                return Err(Error::new("cancelled", "the query was cancelled"));
            }
            if let Some(limit) = self.timeout.filter(|limit| self.since.elapsed() > *limit) {
                let error =
                    Error::new("timeout", format!("the query has reached its time limit of {limit:?}"));
                return Err(error.fix("statement_timeout sets that, up to --query-timeout of `weir run`"));
            }
            match results.recv_timeout(TICK) {
                Ok(next) => return Ok(next),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new("sql", "a function could not handle its values"));
                }
            }
        }
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(running) = &self.running else { return self.ready.take().map(Ok) };
        running.wanted.add_permits(1);
        let next = running
            .patience
            .wait_for(&running.batches)
            .and_then(|next| next.transpose().map_err(&running.failed))
            .transpose();
        self.running.take_if(|_| !matches!(next, Some(Ok(_))));
        next.map(|rows| {
            rows.and_then(|rows| types::batch(self.schema.clone(), rows.columns().to_vec(), rows.num_rows()))
        })
    }
}
