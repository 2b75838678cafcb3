//! What `weir run` serves: statements over the Postgres wire protocol, and the console, its API and metrics over HTTP.

mod announcement;
mod catalogs;
pub mod client;
mod connection;
mod http;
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
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use weir_core::{Result, ResultExt};
use weir_engine::{Project, QueryMemory, Session};
use weir_sql::Statement;

pub use self::announcement::Announcement;
use self::listen::Service;
use self::login::{Role, Users};

const MAX_CLIENTS: usize = 100;
/// Those that have yet to log in, which includes those that only cancel a query.
const MAX_STRANGERS: usize = 200;
/// Of a thread that runs statements. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;

pub struct Options {
    /// Without an address, the default one, or a free port if that is in use.
    pub sql: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    /// What HTTP requests may call this server, beside its addresses and the names in its certificate.
    pub http_hosts: Vec<String>,
    /// The files of a certificate and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub query_memory: u64,
    pub query_timeout: Duration,
}

/// A server that has its addresses, and so far answers only health checks.
pub struct Server {
    runtime: Handle,
    sql: tokio::net::TcpListener,
    http: (SocketAddr, Arc<http::Service>),
    console: String,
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

impl Shared {
    fn session(&self, role: Role) -> Session {
        let mut session = Session::new(self.project.clone());
        (session.memory, session.timeout) = (self.memory.clone(), Some(self.timeout));
        session.is_reader = role == Role::Reader;
        session
    }
}

impl Server {
    pub fn bind(options: Options) -> Result<Self> {
        let tls = options.tls.as_ref().map(|(certificate, key)| listen::tls(certificate, key)).transpose()?;
        let (tls, certificate) = tls.unzip();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().or_bug()?;
        let adopt = |listener: TcpListener| {
            let _inside = runtime.enter();
            listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener)).or_bug()
        };
        let sql = adopt(Service::SQL.bind(options.sql, tls.is_some())?)?;
        let web = adopt(Service::HTTP.bind(options.http, tls.is_some())?)?;
        let address = web.local_addr().or_bug()?;
        let web_tls = tls.clone().filter(|_| !address.ip().to_canonical().is_loopback());
        let console = match (&web_tls, address.ip().is_unspecified()) {
            (None, _) => format!("http://{address}"),
            (Some(_), false) => format!("https://{address}"),
            (Some(_), true) => format!("https://localhost:{}", address.port()),
        };
        let service = http::Service::new(http::Hosts { names: options.http_hosts.clone(), certificate });
        let (handle, serve) = (runtime.handle().clone(), http::serve(web, web_tls, service.clone()));
        std::thread::Builder::new()
            .name("weir-server".into())
            .spawn(move || runtime.block_on(serve))
            .or_bug()?;
        Ok(Self { runtime: handle, sql, http: (address, service), console, tls, options })
    }

    /// The address of its console, as a URL.
    pub fn console(&self) -> &str {
        &self.console
    }

    /// Serves until the process ends. `weir sql` finds it for as long as the announcement is kept.
    pub fn start(self, project: Project) -> Result<Option<Announcement>> {
        let (sql, (http, service)) = (self.sql.local_addr().or_bug()?, self.http);
        let shared = Arc::new(Shared {
            users: Arc::new(Users::load(&project)?),
            project,
            tls: self.tls,
            memory: QueryMemory::limited(self.options.query_memory as usize)?,
            timeout: self.options.query_timeout,
            places: Arc::new(Semaphore::new(MAX_CLIENTS)),
            cancels: Mutex::default(),
        });
        service.shared.get_or_init(|| shared.clone());
        let announcement = Announcement::make(&shared.project, sql, http, &shared.users.token)?;
        self.runtime.spawn(accept(self.sql, shared));
        tracing::info!("serving SQL at {sql} and HTTP at {http}");
        tracing::info!("the console is at {}", self.console);
        Ok(announcement)
    }
}

/// What a statement has done. Its text stays out, since it may hold a secret or a row's values.
fn log_answer(statement: &Statement, said: &str) {
    let flow = statement.changed_flow();
    let about = flow.map_or(String::new(), |flow| format!("{} on flow `{flow}`: ", statement.verb()));
    said.lines().for_each(|line| tracing::info!(flow, "statement: {about}{line}"));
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
