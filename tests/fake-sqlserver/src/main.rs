//! A simulation of SQL Server for tests: TDS over TCP, a T-SQL interpreter, and change data capture.
//!
//! It keeps everything in memory. Readers see the last commit, and a database has one writer at a time.

mod cdc;
mod data;
mod database;
mod error;
mod parser;
mod query;
mod server;
mod session;
mod statements;
mod tds;
mod views;

use std::net::{IpAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;

use crate::server::Server;

const BROWSER_PORT: u16 = 1434;

/// Simulates SQL Server and its change data capture, for tests.
#[derive(Parser)]
#[command(name = "fake-sqlserver")]
pub struct Options {
    /// 0 picks a free one
    #[arg(long, default_value_t = 1433)]
    port: u16,
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
    /// The password of `sa` [default: any]
    #[arg(long)]
    password: Option<String>,
    /// An Entra access token to accept, as `sa`
    #[arg(long)]
    token: Option<String>,
    /// Append each request to this file, as a line of JSON
    #[arg(long)]
    log: Option<PathBuf>,
    /// Decline encryption
    #[arg(long, conflicts_with_all = ["tls_cert", "force_encryption", "strict"])]
    no_tls: bool,
    /// A PEM file [default: a self-signed certificate]
    #[arg(long, requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    #[arg(long, requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    #[arg(long)]
    force_encryption: bool,
    /// Speak only TDS 8, in which TLS comes first
    #[arg(long)]
    strict: bool,
    /// Answer for this instance name on UDP port 1434
    #[arg(long)]
    instance: Option<String>,
    /// Send logins with ApplicationIntent=ReadOnly there
    #[arg(long, value_name = "HOST:PORT")]
    route_read_only: Option<String>,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let listener = TcpListener::bind((options.host, options.port))?;
    let address = listener.local_addr()?;
    if let Some(instance) = options.instance.clone() {
        let socket = UdpSocket::bind((options.host, BROWSER_PORT))?;
        std::thread::spawn(move || browse(&socket, &instance, address.port()));
    }
    let server = Arc::new(Server::new(options)?);
    let agent = server.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_millis(100));
            agent.databases().iter().for_each(cdc::capture::run_job);
        }
    });
    println!("listening on {address}");
    for socket in listener.incoming().flatten() {
        let server = server.clone();
        std::thread::Builder::new().stack_size(64 << 20).spawn(move || tds::serve(&server, socket))?;
    }
    Ok(())
}

/// The SQL Server Browser, which tells the port of a named instance.
fn browse(socket: &UdpSocket, instance: &str, port: u16) {
    let mut request = [0; 256];
    while let Ok((length, client)) = socket.recv_from(&mut request) {
        let asked = String::from_utf8_lossy(request.get(1..length).unwrap_or_default());
        if asked.trim_end_matches('\0').eq_ignore_ascii_case(instance) {
            let text = format!(
                "ServerName;FAKE;InstanceName;{instance};IsClustered;No;Version;16.0.1000.6;tcp;{port};;"
            );
            let _ = socket
                .send_to(&[&[5], &(text.len() as u16).to_le_bytes()[..], text.as_bytes()].concat(), client);
        }
    }
}
