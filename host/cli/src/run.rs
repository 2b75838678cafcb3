//! `weir run`.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use weir_engine::{Project, RunOptions, Runner};
use weir_server::Server;

use crate::output::say;
use crate::terminal;

/// Names the group of these options.
pub const SERVING: &str = "serving";

#[derive(clap::Args)]
#[group(id = SERVING)]
pub struct Serving {
    /// Where to serve SQL, in the Postgres wire protocol [default: 127.0.0.1:5470]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    sql_listen: Option<SocketAddr>,
    /// Where to serve the console, its API and the metrics [default: 127.0.0.1:8470]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    http_listen: Option<SocketAddr>,
    /// A name by which HTTP clients reach it, if its certificate lacks that; give any number
    #[arg(long, value_name = "NAME", value_parser = host)]
    http_host: Vec<String>,
    /// The server's certificate, in PEM. Any address but loopback needs one
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// For all running queries together
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = size)]
    query_memory: u64,
    /// The longest that a query may take
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = time)]
    query_timeout: Duration,
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or("give a host and a port, such as 127.0.0.1:5470")
}

pub fn host(text: &str) -> Result<String, &'static str> {
    let name = text.trim_matches(['[', ']']).trim_end_matches('.');
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let is_host = is_name || name.parse::<IpAddr>().is_ok();
    is_host
        .then(|| name.to_owned())
        .ok_or("give a name or an address without a port, such as weir.example.com")
}

fn size(text: &str) -> Result<u64, &'static str> {
    weir_core::parse_bytes(text)
        .filter(|&bytes| bytes >= 1 << 20)
        .ok_or("give a size of at least 1MB, such as 512MB")
}

fn time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).ok().filter(|time| !time.is_zero()).ok_or("give a time such as 30s or 5m")
}

impl From<Serving> for weir_server::Options {
    fn from(
        Serving { sql_listen, http_listen, http_host, tls_cert, tls_key, query_memory, query_timeout }: Serving,
    ) -> Self {
        Self {
            sql: sql_listen,
            http: http_listen,
            http_hosts: http_host,
            tls: tls_cert.zip(tls_key),
            query_memory,
            query_timeout,
        }
    }
}

/// Without `serving`, it ends when every flow has caught up. With it, `serves` is given the console's address.
pub fn run(
    project: &Project,
    serving: Option<Serving>,
    serves: impl FnOnce(&str) -> Result<()>,
) -> Result<ExitCode> {
    let once = serving.is_none();
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // A second signal ends the process at once, which loses nothing that was committed.
        signal_hook::flag::register_conditional_shutdown(signal, 1, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    raise_open_file_limit();
    if !once {
        tracing::info!("running with the lake {}; Ctrl-C stops", project.lake_location());
    }
    let mut progress = terminal::Progress::default();
    let runner = Runner::new(project.clone())?;
    let server = serving.map(|serving| Server::bind(serving.into())).transpose()?;
    let (mut server, mut announcement) = (server.zip(Some(serves)), None);
    let ready = &mut |project| {
        let Some((server, serves)) = server.take() else { return Ok(()) };
        let console = server.console().to_owned();
        announcement = Some(server.start(project)?);
        serves(&console).map_err(|error| weir_core::Error::new("output", format!("{error:#}")))
    };
    let reports =
        runner.run(RunOptions { once, stop: &stop, ready, progress: &mut |reports| progress.show(reports) });
    drop(announcement);
    drop(progress);
    let reports = reports?;
    for report in &reports {
        say(format_args!(
            "{}: {}{}",
            report.flow,
            report.committed,
            match (report.has_failed(), report.is_waiting()) {
                (true, _) => " (FAILED)",
                (_, true) => " (no table can start)",
                _ => "",
            }
        ))?;
    }
    Ok(if once && reports.iter().any(|report| report.has_failed() || report.is_waiting()) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// Each table keeps a few index files open, and a flow may have hundreds of tables.
#[allow(unsafe_code, reason = "the standard library has no call for resource limits")]
pub fn raise_open_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a pointer to a live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(65_536));
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}
