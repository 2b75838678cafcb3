//! A blocking connection over tiberius, and what its errors mean.

mod address;
mod entra;
mod record;
mod string;

use std::io::ErrorKind;
use std::time::Duration;

use futures::TryStreamExt;
use tiberius::error::Error as Failure;
use tiberius::{Client, ColumnData, EncryptionLevel, QueryItem, SqlBrowser, ToSql};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};
use weir_core::{Class, Error, Result, ResultExt};

use self::address::Endpoint;
pub use self::address::{Address, SOURCE_OPTIONS};
pub use self::record::{Record, Ticks, integer};
pub use self::string::parse as parse_string;

pub type Cell = ColumnData<'static>;

/// The code of an error that a fresh look at the catalog should explain.
pub const CHANGED: &str = "catalog-changed";
/// That of a query that has given up waiting for a lock, so that nothing queues behind it for long.
pub const LOCKED: &str = "locked";
const MOST_HOPS: usize = 5;
/// The name of the column that says whether a guard held.
const VERDICT: &str = "weir_guard";

/// Deadlocks, lock and snapshot conflicts, a lack of resources, shutdowns, failovers and Azure's reconfigurations.
const PASSING: &[u32] = &[
    596, 601, 615, 701, 802, 921, 922, 924, 926, 927, 942, 945, 952, 976, 978, 983, 988, 1204, 1205, 3948,
    3958, 3960, 3961, 4060, 4221, 6005, 8645, 8651, 10928, 10929, 17142, 17197, 17809, 18401, 40143, 40197,
    40501, 40540, 40613, 40671, 41301, 41839, 42108, 42109, 49918, 49919, 49920,
];

pub fn identifier(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

pub fn text_parameter(text: &str) -> Cell {
    ColumnData::String(Some(text.to_owned().into()))
}

fn explain(failure: Failure, server: &Endpoint) -> Error {
    let said = match failure {
        Failure::Server(said) => said,
        Failure::Tls(why) => {
            let fix = "name the authority's PEM file in 'rootCertificate', set HostNameInCertificate, \
                       or accept any certificate with TrustServerCertificate=true";
            // What follows is advice to a programmer.
            let why = why.split(" To connect anyway").next().unwrap_or_default();
            return Error::new("tls", format!("cannot use TLS with {server}: {why}")).fix(fix);
        }
        Failure::Protocol(why) if why.contains("encryption") => {
            let error = Error::new("tls", format!("{server} does not offer encryption"));
            return error.fix("turn on TLS in the server, or allow plain text with Encrypt=false");
        }
        Failure::Io {
            kind: ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset,
            ..
        } => {
            return Error::retry("connect", format!("the connection to {server} was closed"));
        }
        Failure::Io { message, .. } => {
            return Error::retry("connect", format!("cannot talk to {server}: {message}"));
        }
        other => return Error::retry("connect", format!("cannot talk to {server}: {other}")),
    };
    let message = format!("SQL Server says: {} (error {})", said.message(), said.code());
    match said.code() {
        number if PASSING.contains(&number) || said.class() >= 20 => Error::retry("sqlserver", message),
        1222 => Error::retry(LOCKED, message),
        207 | 208 | 539 => Error::new(CHANGED, message),
        229 | 230 | 262 | 297 | 300 | 916 => {
            Error::new("rights", message).fix("`weir check` names the rights that are missing")
        }
        18456 | 18486..=18488 => {
            Error::new("login", message).fix("check the user and the password, or the token")
        }
        15517 | 33171 => Error::new("setup", message).fix(crate::script::ENTRA_OWNER_FIX),
        _ => Error::new("sqlserver", message),
    }
}

pub struct Connection {
    client: Client<Compat<TcpStream>>,
    runtime: Runtime,
    /// Its first endpoint is the one that answered, after any routing.
    address: Address,
    /// A response was left unread. tiberius would wait for its end without a limit.
    broken: bool,
}

async fn connect(settings: tiberius::Config) -> tiberius::Result<Client<Compat<TcpStream>>> {
    let socket = TcpStream::connect_named(&settings).await?;
    let keepalive =
        socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
    socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    Client::connect(settings, socket.compat_write()).await
}

impl Connection {
    /// Without `database`, the address's.
    pub fn open(address: &Address, database: Option<&str>) -> Result<Self> {
        let mut failure = None;
        for endpoint in &address.endpoints {
            let mut own = address.clone();
            (own.endpoints, own.database) =
                (vec![endpoint.clone()], database.map(str::to_owned).or(own.database));
            match Self::open_one(own) {
                Err(error) if error.class == Class::Retry => failure = failure.or(Some(error)),
                outcome => return outcome,
            }
        }
        Err(failure.unwrap_or_else(|| Error::bug("an address without a server")))
    }

    fn open_one(mut address: Address) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.or_retry("connect", || "cannot open a connection".into())?;
        for _ in 0..MOST_HOPS {
            let (settings, server) = (address.settings(&address.endpoints[0])?, address.endpoints[0].clone());
            let outcome = runtime
                .block_on(async { tokio::time::timeout(address.login_timeout, connect(settings)).await });
            match outcome.or_retry("connect", || format!("{server} does not answer"))? {
                Ok(client) => {
                    let mut connection = Self { client, runtime, address, broken: false };
                    // In a deadlock, the application's transaction should be the one that lives.
                    connection
                        .set("DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT 5000; SET TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
                    return Ok(connection);
                }
                Err(Failure::Routing { host, port }) => {
                    let host = host.split('\\').next().unwrap_or_default().to_owned();
                    address.endpoints[0] = Endpoint { host, port: Some(port), instance: None };
                }
                // With Encrypt=false only the login is encrypted, and only if the server can.
                Err(Failure::Io { .. } | Failure::Tls(_)) if address.encryption == EncryptionLevel::Off => {
                    address.encryption = EncryptionLevel::NotSupported;
                }
                Err(failure @ Failure::Io { .. }) if address.encryption == EncryptionLevel::Strict => {
                    return Err(explain(failure, &server)
                        .fix("Encrypt=strict needs TDS 8: SQL Server 2022 or later, or Azure"));
                }
                Err(failure) => return Err(explain(failure, &server)),
            }
        }
        Err(Error::retry("connect", format!("the login was routed more than {MOST_HOPS} times")))
    }

    /// Another connection to the same database on the same replica.
    pub fn sibling_address(&self) -> Address {
        self.address.clone()
    }

    /// A setting lasts only if it is sent as a plain batch.
    pub fn set(&mut self, setting: &str) -> Result<()> {
        let run = async { self.client.simple_query(format!("SET {setting}")).await?.into_results().await };
        self.runtime.block_on(run).map(drop).map_err(|failure| explain(failure, &self.address.endpoints[0]))
    }

    /// An error of the server's comes after the rows that it has sent.
    fn run(
        &mut self,
        sql: &str,
        parameters: &[Cell],
        mut each: impl FnMut(QueryItem) -> Result<()>,
    ) -> Result<()> {
        let server = &self.address.endpoints[0];
        if std::mem::replace(&mut self.broken, true) {
            return Err(Error::retry("connect", format!("the connection to {server} was given up")));
        }
        let parameters: Vec<&dyn ToSql> = parameters.iter().map(|it| it as &dyn ToSql).collect();
        let outcome = self.runtime.block_on(async {
            let mut items = self.client.query(sql, &parameters).await?;
            while let Some(item) = items.try_next().await? {
                if let Err(refusal) = each(item) {
                    return Ok(Err(refusal));
                }
            }
            Ok(Ok(()))
        });
        self.broken = !matches!(outcome, Ok(Ok(())) | Err(Failure::Server(_)));
        outcome.map_err(|failure| match failure {
            Failure::Io { .. } | Failure::Server(_) | Failure::Tls(_) => explain(failure, server),
            unreadable => Error::new("protocol", format!("cannot read the answer of {server}: {unreadable}")),
        })?
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// The rows of each of the batch's `N` results.
    pub fn results<const N: usize>(&mut self, sql: &str, parameters: &[Cell]) -> Result<[Vec<Record>; N]> {
        let mut results: Vec<Vec<Record>> = Vec::new();
        self.run(sql, parameters, |item| {
            match (item, results.last_mut()) {
                (QueryItem::Row(row), Some(rows)) => rows.push(Record(row.into_iter().collect())),
                _ => results.push(Vec::new()),
            }
            Ok(())
        })?;
        results.try_into().map_err(|_| Error::retry("sqlserver", "the server's answer is incomplete"))
    }

    pub fn query(&mut self, sql: &str, parameters: &[Cell]) -> Result<Vec<Record>> {
        self.results(sql, parameters).map(|[rows]| rows)
    }

    pub fn one(&mut self, sql: &str, parameters: &[Cell]) -> Result<Record> {
        self.query(sql, parameters)?
            .pop()
            .ok_or_else(|| Error::retry("sqlserver", "the server's answer has no row"))
    }

    /// The first row of a query that not every user may run, and not every edition has.
    pub fn probe(&mut self, sql: &str) -> Result<Option<Record>> {
        match self.query(sql, &[]) {
            Err(error) if error.class != Class::Retry => Ok(None),
            rows => Ok(Some(rows?.into_iter().next().unwrap_or(Record(Vec::new())))),
        }
    }

    pub fn execute(&mut self, sql: &str, parameters: &[Cell]) -> Result<()> {
        self.run(sql, parameters, |_| Ok(()))
    }

    /// Runs `select` if `guard`, a `FROM` and `WHERE`, finds a row, and fails unless it still does afterwards.
    pub fn guarded(
        &mut self,
        guard: &str,
        select: &str,
        parameters: &[Cell],
        mut each: impl FnMut(&mut Vec<Cell>) -> Result<()>,
    ) -> Result<()> {
        let sql = format!("IF EXISTS (SELECT 1 {guard}) {select}; SELECT COUNT(*) AS {VERDICT} {guard}");
        let (mut ran, mut in_verdict, mut held, mut cells) = (false, false, false, Vec::new());
        self.run(&sql, parameters, |item| {
            match item {
                QueryItem::Metadata(result) => {
                    in_verdict = result.columns().first().is_some_and(|column| column.name() == VERDICT);
                    ran |= !in_verdict;
                }
                QueryItem::Row(row) if in_verdict => held = Record(row.into_iter().collect()).flag(0),
                QueryItem::Row(row) => {
                    cells.clear();
                    cells.extend(row);
                    each(&mut cells)?;
                }
            }
            Ok(())
        })?;
        if ran && held {
            Ok(())
        } else {
            Err(Error::new(CHANGED, "the table or its capture instance changed while it was read"))
        }
    }
}
