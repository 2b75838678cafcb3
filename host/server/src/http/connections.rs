//! Takes HTTP connections, so many at most and none that stays silent.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use pgwire::tokio::TlsAcceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::Service;
use crate::listen;

const MAX_CONNECTIONS: usize = 500;
const HEAD_BYTES: usize = 64 << 10;
/// For a handshake, and for the head of each request.
const SILENCE: Duration = Duration::from_secs(30);

/// The connection that a request came by.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    /// The address of this machine that it has reached.
    pub reached: IpAddr,
    pub has_tls: bool,
    pub has_logged_in: Arc<AtomicBool>,
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE).max_buf_size(HEAD_BYTES);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, service: Arc<Service>) {
    let (routes, mut open) = (service.routes(), VecDeque::<(JoinHandle<()>, Arc<AtomicBool>)>::new());
    loop {
        let socket = listen::next(&listener).await;
        open.retain(|(task, _)| !task.is_finished());
        // The oldest stranger makes room, so that strangers cannot keep anyone out.
        if open.len() >= MAX_CONNECTIONS {
            let stranger = open.iter().position(|(_, has_logged_in)| !has_logged_in.load(Ordering::Relaxed));
            let Some((task, _)) = stranger.and_then(|at| open.remove(at)) else { continue };
            task.abort();
        }
        let (Ok(theirs), Ok(ours)) = (socket.peer_addr(), socket.local_addr()) else { continue };
        let _ = socket.set_nodelay(true);
        let (address, reached) = (theirs.ip().to_canonical(), ours.ip().to_canonical());
        let (tls, has_logged_in) = (tls.clone(), Arc::<AtomicBool>::default());
        let peer = Peer { address, reached, has_tls: tls.is_some(), has_logged_in: has_logged_in.clone() };
        let routes = Router::new().fallback_service(routes.clone()).layer(Extension(peer));
        let task = tokio::spawn(async move {
            let Some(tls) = tls else { return converse(socket, routes).await };
            if let Ok(Ok(stream)) = tokio::time::timeout(SILENCE, tls.accept(socket)).await {
                converse(stream, routes).await;
            }
        });
        open.push_back((task, has_logged_in));
    }
}
