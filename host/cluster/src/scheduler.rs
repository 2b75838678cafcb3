//! `weir cluster scheduler`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::routing::get;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::state::executor_manager::ExecutorManager;
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tonic::service::Routes;
use weir_core::{Result, ResultExt};
use weir_engine::remote::Executor;

use crate::plan::{self, Codec};
use crate::service;

/// How long a finished job and its answer are kept. A flow fetches that at once, or runs the task again.
const KEPT_SECONDS: u64 = 30;

/// One that has joined again under another id is there once.
async fn executors(manager: &ExecutorManager) -> BTreeSet<Executor> {
    let all = manager.get_executors_state().await.unwrap_or_default().into_iter();
    all.map(|(it, ..)| Executor {
        address: format!("{}:{}", it.host, it.port),
        threads: it.specification.vcores as usize,
    })
    .collect()
}

async fn tell_of_executors(manager: ExecutorManager) -> Result<()> {
    let mut known = BTreeSet::new();
    loop {
        let now = executors(&manager).await;
        for Executor { address, threads } in now.difference(&known) {
            tracing::info!("the executor at {address} has joined with {threads} thread(s)");
        }
        for gone in known.difference(&now) {
            tracing::warn!("the executor at {} is gone, and its tasks go to the others", gone.address);
        }
        known = now;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Runs until a signal comes. An executor that is silent for `executor_timeout` counts as lost.
pub fn scheduler(listen: SocketAddr, executor_timeout: Duration) -> Result<()> {
    let session = |config| {
        Ok(SessionStateBuilder::new().with_config(config).with_runtime_env(plan::runtime()?).build())
    };
    let config = SchedulerConfig {
        // Executors ask for tasks, so they need one port, and find a scheduler that has started again.
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        executor_timeout_seconds: executor_timeout.as_secs(),
        no_executors_grace_period_seconds: executor_timeout.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: KEPT_SECONDS,
        finished_job_state_clean_up_interval_seconds: KEPT_SECONDS,
        override_config_producer: Some(Arc::new(plan::config)),
        override_session_builder: Some(Arc::new(session)),
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    let runtime = service::runtime()?;
    let outcome = runtime.block_on(async {
        let (port, failed) = (service::bind(listen).await?, || "cannot start Ballista's scheduler".into());
        let cluster = BallistaCluster::new_from_config(&config).await.or_fail("cluster", failed)?;
        let server = create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config)).await;
        let server = server.or_fail("cluster", failed)?;
        let (manager, watched) =
            (server.state.executor_manager.clone(), server.state.executor_manager.clone());
        let service = SchedulerGrpcServer::new(server);
        let listing = get(async move || Json(executors(&manager).await));
        let routes = Routes::new(service).into_axum_router().route("/executors", listing);
        service::serve("scheduler", port, routes, tell_of_executors(watched)).await
    });
    runtime.shutdown_background();
    outcome
}
