//! `weir cluster executor`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::http::StatusCode;
use axum::routing::get;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{ExecutorRegistration, ExecutorStoppedParams};
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor::Executor;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use parking_lot::Mutex;
use tonic::service::Routes;
use tonic::transport::{Channel, Endpoint};
use weir_core::{Error, Result, ResultExt};
use weir_engine::Worker;

use crate::plan::{self, Codec};
use crate::service;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Less than Ballista waits after a poll that failed.
const WATCH_EVERY: Duration = Duration::from_millis(25);
/// One message may bring a task for each thread.
const MESSAGE_BYTES: usize = 1 << 30;

pub struct ExecutorOptions<'a> {
    /// A host and a port.
    pub scheduler: String,
    pub listen: SocketAddr,
    /// The host by which flows reach it.
    pub advertise: Option<String>,
    pub threads: usize,
    /// Where it makes a folder of its own.
    pub work_folder: Option<PathBuf>,
    /// For the files of a project that this machine lacks.
    pub project: &'a Path,
    pub lake: Option<&'a str>,
}

/// An executor's place in the cluster.
struct Member {
    scheduler: SchedulerGrpcClient<Channel>,
    address: String,
    metadata: ExecutorRegistration,
    /// As which it last joined.
    id: Mutex<String>,
    is_ready: Arc<AtomicBool>,
    worker: Arc<Worker>,
    threads: usize,
    answers: String,
}

impl Member {
    /// Has the scheduler give its tasks to others.
    async fn leave(&self) -> Result<(), tonic::Status> {
        let executor_id = self.id.lock().clone();
        self.scheduler
            .clone()
            .executor_stopped(ExecutorStoppedParams { executor_id, reason: "it left".into() })
            .await
            .map(drop)
    }

    /// Ballista forgets the tasks and results that were in a poll which failed, and their jobs would wait for
    /// ever. So after any failure the executor leaves, and joins as a new one.
    async fn work(&self) -> Result<()> {
        loop {
            let mut has_told = false;
            while let Err(status) = self.leave().await {
                if !std::mem::replace(&mut has_told, true) {
                    tracing::warn!("waiting for the scheduler at {}: {}", self.address, status.message());
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
            // A scheduler that has started again will not clean up after its predecessor.
            let _ = std::fs::remove_dir_all(&self.answers);
            let metadata =
                ExecutorRegistration { id: uuid::Uuid::new_v4().to_string(), ..self.metadata.clone() };
            self.id.lock().clone_from(&metadata.id);
            let (runtime, config) = (Arc::new(|_: &_| plan::runtime()), Arc::new(plan::config));
            let executor =
                Arc::new(Executor::new_basic(metadata, &self.answers, runtime, config, self.threads));
            let codec = Arc::new(Codec { worker: Some(self.worker.clone()), ..Codec::default() });
            let codec = BallistaCodec::<LogicalPlanNode, PhysicalPlanNode>::new(
                Arc::new(BallistaLogicalExtensionCodec::default()),
                codec,
            );
            let health = ExecutorHealth::new();
            health.mark_heartbeat_ok();
            let failure = async {
                while health.is_ready() {
                    tokio::time::sleep(WATCH_EVERY).await;
                }
            };
            tracing::info!("it takes tasks from the scheduler at {}", self.address);
            self.is_ready.store(true, Ordering::Relaxed);
            tokio::select! {
                biased;
                () = failure => {}
                ended = poll_loop(self.scheduler.clone(), executor, codec, None, None, health.clone()) => {
                    return ended.or_bug();
                }
            }
            self.is_ready.store(false, Ordering::Relaxed);
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

/// Runs until a signal comes.
pub fn executor(options: ExecutorOptions) -> Result<()> {
    let ExecutorOptions { scheduler: address, listen, advertise, threads, work_folder, project, lake } =
        options;
    let host = address.rsplit_once(':').map_or("", |it| it.0).trim_matches(['[', ']']);
    let is_near = host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    if lake.is_none() && !(listen.ip().to_canonical().is_loopback() && is_near) {
        let error =
            Error::new("listen", "an executor that other machines can give work must be told its lake");
        return Err(error.fix("give --lake or set WEIR_LAKE, as for `weir run`"));
    }
    let parent = work_folder.clone().unwrap_or_else(std::env::temp_dir);
    let folder = std::fs::create_dir_all(&parent)
        .and_then(|()| tempfile::Builder::new().prefix("weir-executor-").tempdir_in(&parent));
    let folder = folder.or_fail("project", || format!("cannot write in {}", parent.display()));
    let folder = folder.map_err(|error| error.fix("choose another folder with --work-dir"))?;
    let worker =
        Arc::new(Worker::new(project, lake, work_folder.as_deref().unwrap_or(folder.path()), threads)?);
    let tidied = worker.clone();
    let tidy = move || loop {
        std::thread::sleep(TIMEOUT);
        tidied.tidy();
    };
    std::thread::Builder::new()
        .spawn::<_, ()>(tidy)
        .or_retry("cluster", || "cannot start a thread".into())?;
    let runtime = service::runtime()?;
    let outcome = runtime.block_on(async {
        let port = service::bind(listen).await?;
        let bracketed = |host: String| if host.contains(':') { format!("[{host}]") } else { host };
        // Without one, the scheduler takes the address that it sees.
        let own =
            advertise.or((!listen.ip().is_unspecified()).then(|| listen.ip().to_string())).map(bracketed);
        let config = ExecutorProcessConfig {
            external_host: own,
            port: port.1.port(),
            grpc_port: port.1.port(),
            ..Default::default()
        };
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .or_fail("bad-option", || "cannot use --scheduler".into())?;
        let channel = endpoint
            .connect_timeout(TIMEOUT)
            .timeout(TIMEOUT)
            .http2_keep_alive_interval(TIMEOUT)
            .connect_lazy();
        let member = Member {
            scheduler: SchedulerGrpcClient::new(channel).max_decoding_message_size(MESSAGE_BYTES),
            metadata: structure_executor_metadata(&Arc::new(config), threads as u32),
            id: Mutex::default(),
            is_ready: Arc::default(),
            answers: folder.path().join("answers").to_string_lossy().into_owned(),
            address,
            worker,
            threads,
        };
        let is_ready = member.is_ready.clone();
        let readiness = get(async move || match is_ready.load(Ordering::Relaxed) {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "the scheduler does not answer\n"),
        });
        let answers = FlightServiceServer::new(BallistaFlightService::new(member.answers.clone()));
        let routes = Routes::new(answers).into_axum_router().route("/readyz", readiness);
        let outcome = service::serve("executor", port, routes, member.work()).await;
        let _ = tokio::time::timeout(Duration::from_secs(2), member.leave()).await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}
