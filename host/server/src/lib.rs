//! What `weir run` serves: statements over the Postgres wire protocol, and a health check over HTTP.

mod announcement;
mod catalogs;
pub mod client;
mod connection;
mod listen;
mod login;
pub mod notices;
mod values;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use pgwire::tokio::TlsAcceptor;
use tokio::sync::Semaphore;
use weir_core::{Result, ResultExt};
use weir_engine::{Project, QueryMemory};

pub use self::announcement::Announcement;
use self::listen::Service;
use self::login::Users;

const MAX_CLIENTS: usize = 100;
/// Those that have yet to log in, which includes those that only cancel a query.
const MAX_STRANGERS: usize = 200;

pub struct Options {
    /// Without an address, the default one, or a free port if that is in use.
    pub sql: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    /// The files of a certificate and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub query_memory: u64,
    pub query_timeout: Duration,
}

/// A server that has its addresses, and answers no one yet.
pub struct Server {
    sql: TcpListener,
    http: TcpListener,
    tls: Option<TlsAcceptor>,
    options: Options,
}

/// What all connections share.
struct Shared {
    project: Project,
    users: Arc<Users>,
    tls: Option<TlsAcceptor>,
    memory: QueryMemory,
    timeout: Duration,
    places: Arc<Semaphore>,
    /// By the key that a client was given for cancelling.
    cancels: Mutex<HashMap<Vec<u8>, Arc<AtomicBool>>>,
}

impl Server {
    pub fn bind(options: Options) -> Result<Self> {
        let tls = options.tls.as_ref().map(|(certificate, key)| listen::tls(certificate, key)).transpose()?;
        let (sql, http) = (
            Service::SQL.bind(options.sql, tls.is_some())?,
            Service::HTTP.bind(options.http, tls.is_some())?,
        );
        Ok(Self { sql, http, tls, options })
    }

    /// Serves until the process ends. `weir sql` finds it for as long as the announcement is kept.
    pub fn start(self, project: Project) -> Result<Announcement> {
        let (users, sql, http) =
            (Users::load(&project)?, self.sql.local_addr().or_bug()?, self.http.local_addr().or_bug()?);
        let announcement = Announcement::make(&project, sql, http, &users.token)?;
        let shared = Arc::new(Shared {
            project,
            users: Arc::new(users),
            tls: self.tls,
            memory: QueryMemory::limited(self.options.query_memory as usize)?,
            timeout: self.options.query_timeout,
            places: Arc::new(Semaphore::new(MAX_CLIENTS)),
            cancels: Mutex::default(),
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().or_bug()?;
        let adopt = |listener: TcpListener| {
            let _inside = runtime.enter();
            listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener)).or_bug()
        };
        let (statements, health) = (adopt(self.sql)?, adopt(self.http)?);
        let serve = move || {
            runtime.spawn(listen::serve_http(health, shared.tls.clone()));
            runtime.block_on(accept(statements, shared));
        };
        std::thread::Builder::new().name("weir-server".into()).spawn(serve).or_bug()?;
        tracing::info!("serving SQL at {sql} and HTTP at {http}");
        Ok(announcement)
    }
}

async fn accept(listener: tokio::net::TcpListener, shared: Arc<Shared>) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Ok(turn) = strangers.clone().acquire_owned().await {
        let (socket, shared) = (listen::next(&listener).await, shared.clone());
        tokio::spawn(async move {
            let client = login::admit(socket, &shared).await;
            drop(turn);
            if let Some(client) = client {
                connection::serve(client, shared).await;
            }
        });
    }
}
