//! A blocking connection. tiberius logs in, writes the requests and reads the replies, but for the rows of
//! tables: it allocates for each value and copies byte by byte, which would double the cost of a flow. So the
//! socket and its TLS are held here, and those rows are taken out of a reply before tiberius sees it.

mod address;
mod entra;
mod failure;
mod login;
mod record;
mod relay;
mod row;
pub(crate) mod sieve;
mod string;
mod wire;

use futures::TryStreamExt;
use tiberius::{ColumnData, QueryItem, ToSql};
use weir_core::{Class, Error, Result};

pub use self::address::{Address, Replica, SOURCE_OPTIONS};
pub use self::failure::{CHANGED, LOCKED};
use self::failure::{Failure, explain, explain_io, unreadable};
use self::login::{Reached, Session, log_in};
pub use self::record::{Record, Ticks};
pub use self::row::{KeptRow, Row, Timestamp, Value};
use self::sieve::{Item, Stop};
pub use self::string::parse as parse_string;
use self::wire::Wire;

/// A parameter, or a value from the catalog.
pub type Cell = ColumnData<'static>;

const MOST_HOPS: usize = 5;
/// The name of the column that says whether a guard held.
const VERDICT: &str = "__$weir_guard";

pub fn identifier(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

pub fn text_parameter(text: &str) -> Cell {
    ColumnData::String(Some(text.to_owned().into()))
}

pub struct Connection {
    session: Session,
    /// Its first endpoint is the one that answered, after any routing.
    address: Address,
    /// A reply was left unread.
    broken: bool,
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
        for hop in 0..MOST_HOPS {
            let reached = match log_in(&address, &address.endpoints[0]) {
                // Azure's gateway has the wildcard, and sends a login on to a host that need not.
                Err(error)
                    if hop > 0
                        && error.code == "tls"
                        && address.certified_host.take_if(|it| it.starts_with("*.")).is_some() =>
                {
                    log_in(&address, &address.endpoints[0])?
                }
                reached => reached?,
            };
            match reached {
                Reached::Detour(endpoint) => address.endpoints[0] = endpoint,
                Reached::Session(session) => {
                    let mut connection = Self { session: *session, address, broken: false };
                    // In a deadlock, the application's transaction should be the one that lives.
                    connection
                        .set("DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT 5000; SET TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
                    return Ok(connection);
                }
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
        self.run(&format!("SET {setting}"), None, |wire| Ok(wire.receive_message()?)).map(drop)
    }

    /// Without `parameters`, a plain batch. `read` returns what tiberius is to have of the reply.
    fn run(
        &mut self,
        sql: &str,
        parameters: Option<&[Cell]>,
        mut read: impl FnMut(&mut Wire) -> Result<Vec<u8>, Stop>,
    ) -> Result<Vec<Vec<tiberius::Row>>> {
        let (Session { client, relay, wire }, server) = (&mut self.session, &self.address.endpoints[0]);
        if std::mem::replace(&mut self.broken, true) {
            return Err(Error::retry("connect", format!("the connection to {server} was given up")));
        }
        let parameters: Option<Vec<&dyn ToSql>> =
            parameters.map(|cells| cells.iter().map(|it| it as &dyn ToSql).collect());
        let work = async {
            let items = match &parameters {
                Some(parameters) => client.query(sql, parameters).await?,
                None => client.simple_query(sql).await?,
            };
            let mut results: Vec<Vec<tiberius::Row>> = Vec::new();
            let collect = |item| {
                match (item, results.last_mut()) {
                    (QueryItem::Row(row), Some(rows)) => rows.push(row),
                    _ => results.push(Vec::new()),
                }
                std::future::ready(Ok(()))
            };
            items.try_for_each(collect).await.map(|()| results)
        };
        let outcome = relay.run(work, |request| {
            wire.send(&request).map_err(Stop::Io).and_then(|()| read(wire)).map_err(|stop| match stop {
                Stop::Io(error) => explain_io(error, server),
                Stop::Malformed(why) => unreadable(why, server),
                Stop::Refused(error) => error,
            })
        })?;
        self.broken = !matches!(outcome, Ok(_) | Err(Failure::Server(_)));
        outcome.map_err(|failure| match failure {
            Failure::Server(_) => explain(failure, server),
            other => unreadable(other, server),
        })
    }

    /// An error of the server's comes after the rows that it has sent.
    fn sift(
        &mut self,
        sql: &str,
        parameters: &[Cell],
        mut each: impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        self.run(sql, Some(parameters), |wire| sieve::sift(|reply| wire.receive(reply), &mut each)).map(drop)
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// The rows of each of the batch's `N` results.
    pub fn results<const N: usize>(&mut self, sql: &str, parameters: &[Cell]) -> Result<[Vec<Record>; N]> {
        let records = |rows: Vec<tiberius::Row>| {
            rows.into_iter().map(|row| Record(row.into_iter().collect())).collect()
        };
        let results = self.run(sql, Some(parameters), |wire| Ok(wire.receive_message()?))?;
        let results: Vec<Vec<Record>> = results.into_iter().map(records).collect();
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
        self.run(sql, Some(parameters), |wire| Ok(wire.receive_message()?)).map(drop)
    }

    /// Streams the rows of a query that selects no text, as [`SqlType::selected`](crate::types::SqlType) sees to.
    pub fn rows(
        &mut self,
        sql: &str,
        parameters: &[Cell],
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.sift(sql, parameters, |item| if let Item::Row(row) = item { each(row) } else { Ok(()) })
    }

    /// Runs `select` if `guard`, a `FROM` and `WHERE`, finds a row, and fails unless it still does afterwards.
    pub fn guarded(
        &mut self,
        guard: &str,
        select: &str,
        parameters: &[Cell],
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let sql = format!("IF EXISTS (SELECT 1 {guard}) {select}; SELECT COUNT(*) AS [{VERDICT}] {guard}");
        let (mut ran, mut in_verdict, mut held) = (false, false, false);
        self.sift(&sql, parameters, |item| {
            match item {
                Item::Result { names } => {
                    in_verdict = names == [VERDICT];
                    ran |= !in_verdict;
                }
                Item::Row(row) if in_verdict => held = matches!(row.get(0), Value::Integer(1..)),
                Item::Row(row) => each(row)?,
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
