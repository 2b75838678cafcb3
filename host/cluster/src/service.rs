//! What a scheduler and an executor share: a port, signals, and Ballista's log.

use std::future::Future;
use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use weir_core::{Result, ResultExt};

/// Ballista tells of every job, and of much that mends itself. Weir says itself what a person needs to know.
struct Log;

impl log::Log for Log {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("ballista")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            tracing::debug!("Ballista: {}", record.args());
        }
    }

    fn flush(&self) {}
}

pub fn runtime() -> Result<Runtime> {
    if log::set_logger(&Log).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let built =
        Builder::new_multi_thread().worker_threads(2).thread_name("weir-ballista").enable_all().build();
    built.or_retry("cluster", || "cannot start a thread".into())
}

/// Gives the address that was taken.
pub async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address).await.and_then(|it| it.local_addr().map(|address| (it, address)));
    let bound = bound.or_fail("listen", || format!("cannot listen at {address}"));
    bound.map_err(|error| error.fix("choose another address with --listen"))
}

/// Serves `routes` beside `work` until that fails or a signal comes. `what` is for the log.
pub async fn serve(
    what: &str,
    (listener, address): (TcpListener, SocketAddr),
    routes: Router,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let listen = |kind| signal(kind).or_fail("cluster", || "cannot listen for signals".into());
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let routes = routes.route("/healthz", get("ok\n")).into_make_service_with_connect_info::<SocketAddr>();
    let listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
    tracing::info!("the {what} listens on {address}");
    if !address.ip().to_canonical().is_loopback() {
        tracing::warn!("its port has no login, so keep it on a private network");
    }
    tokio::select! {
        served = axum::serve(listener, routes) => served.or_fail("listen", || format!("cannot serve {address}")),
        outcome = work => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
