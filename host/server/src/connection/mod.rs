//! One client's connection, on a thread of its own, since statements block.

mod commands;
pub mod errors;
mod extended;
mod link;
mod portal;
pub mod settings;
pub mod text;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::datatypes::SchemaRef;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Message};
use tokio::io::Interest;
use tracing::Level;
use weir_core::{Error, Located, Result};
use weir_engine::{Answer, Rows, Session};
use weir_sql::Statement;

use self::link::{BROKEN, Link};
use self::portal::Cursor;
use self::settings::Settings;
use crate::catalogs::Catalogs;
use crate::login::{Client, LOCAL, Role};
use crate::{STACK_BYTES, Shared, notices};

enum Outcome {
    /// With the command's tag.
    Rows(Rows, &'static str),
    Done(String),
}

/// It changes nothing about when statements take effect.
#[derive(Default)]
struct Transaction {
    is_read_only: bool,
    has_changed: bool,
    settings_after: Option<Settings>,
}

struct Connection {
    link: Link,
    shared: Arc<Shared>,
    session: Session,
    /// The client is `weir sql`.
    is_own: bool,
    settings: Settings,
    defaults: Settings,
    transaction: Option<Transaction>,
    catalogs: Catalogs,
    statements: HashMap<String, extended::Prepared>,
    portals: HashMap<String, extended::Portal>,
    /// What the places of errors are in, if the client has that text.
    text: String,
}

/// Ends when the connection does.
pub async fn serve(client: Client, shared: Arc<Shared>) {
    let Client { stream, unread, watched, user, parameters, key, cancelled, _place } = client;
    let (link, (end, ended)) =
        (Link::new(stream, unread, tokio::runtime::Handle::current()), tokio::sync::oneshot::channel::<()>());
    let mut session = shared.session(Role::of(&user));
    session.cancelled = cancelled.clone();
    let (settings, own) = (Settings::at_login(&parameters), shared.clone());
    let work = move || {
        let (statements, portals, text, transaction) = Default::default();
        let (is_own, defaults, catalogs) = (user == LOCAL, settings.clone(), Catalogs::new(user));
        Connection {
            link,
            shared: own,
            session,
            is_own,
            settings,
            defaults,
            transaction,
            catalogs,
            statements,
            portals,
            text,
        }
        .run();
        drop(end);
    };
    let _ = std::thread::Builder::new().name("weir-client".into()).stack_size(STACK_BYTES).spawn(work);
    // A query whose client has gone is cancelled, also one that it sent just before.
    let watch = async {
        while watched.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
            let _ =
                watched.try_io(Interest::READABLE, || Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
        }
        loop {
            cancelled.store(true, Ordering::Relaxed);
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        _ = ended => {}
        () = watch => {}
    }
    shared.cancels.lock().remove(&key);
}

impl Connection {
    fn run(&mut self) {
        let mut skips_to_sync = false;
        let error = loop {
            if let Err(error) = self.link.receive().and_then(|message| self.take(message, &mut skips_to_sync))
            {
                break error;
            }
        };
        if !error.message.is_empty() {
            let _ = self.link.send(errors::fatal(&error)).and_then(|()| self.link.flush());
        }
    }

    /// Fails only if the connection is over.
    fn take(&mut self, (message, is_text): (Message, bool), skips_to_sync: &mut bool) -> Result<()> {
        let is_simple = matches!(message, Message::Query(_));
        self.session.cancelled.store(false, Ordering::Relaxed);
        let outcome = match message {
            Message::Terminate(_) => return Err(Error::new(BROKEN, "")),
            Message::Sync(_) => {
                *skips_to_sync = false;
                return self.ready();
            }
            Message::Flush(_) => return self.link.flush(),
            _ if *skips_to_sync => return Ok(()),
            _ if !is_text => {
                Err(Error::new("encoding", "the statement is not UTF-8")
                    .fix("set the client's encoding to UTF8"))
            }
            message => {
                let handled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.handle(message)));
                handled.unwrap_or_else(|_| Err(Error::bug("the statement panicked")))
            }
        };
        match outcome {
            Err(error) if error.code == BROKEN => return Err(error),
            Err(error) if self.is_own => self.link.send(errors::notice("FAILURE", &error.to_string()))?,
            Err(error) => {
                *skips_to_sync = !is_simple;
                self.link.send(errors::error(&error, &self.text)).and_then(|()| self.link.flush())?;
            }
            Ok(()) => {}
        }
        if is_simple { self.ready() } else { Ok(()) }
    }

    fn handle(&mut self, message: Message) -> Result<()> {
        self.text.clear();
        match message {
            Message::Query(query) => self.simple(query.query),
            Message::Parse(parse) => self.prepare(parse),
            Message::Bind(bind) => self.bind(bind),
            Message::Describe(describe) => self.describe(describe),
            Message::Execute(execute) => self.fetch(execute),
            Message::Close(close) => self.close(close),
            _ => Err(Error::new(BROKEN, "this kind of message is not expected")),
        }
    }

    fn ready(&mut self) -> Result<()> {
        if self.transaction.is_none() {
            self.portals.clear();
        }
        let status =
            if self.transaction.is_some() { TransactionStatus::Transaction } else { TransactionStatus::Idle };
        self.link.send(Reply::ReadyForQuery(ReadyForQuery::new(status))).and_then(|()| self.link.flush())
    }

    fn parse(&self, text: &str) -> Result<Vec<Located<Statement>>> {
        weir_sql::parse_beside(errors::ORIGIN, text, |words| !self.is_own && commands::is_command(words))
    }

    fn simple(&mut self, text: String) -> Result<()> {
        self.text = text;
        let statements = self.parse(&self.text)?;
        if statements.is_empty() {
            return self.link.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new()));
        }
        statements.iter().try_for_each(|statement| {
            let sent = match self.execute(statement)? {
                Outcome::Rows(rows, _) if self.is_own => portal::send_as_arrow(rows, &mut self.link),
                Outcome::Rows(rows, tag) => {
                    self.link.send(portal::description(&rows.schema, &[]))?;
                    Cursor::new(rows, tag, Vec::new()).send(&mut self.link, usize::MAX)
                }
                Outcome::Done(tag) => self.link.send(portal::complete(tag)),
            };
            sent.map_err(|error| error.at(&statement.place))
        })
    }

    /// Sends the statement's notices.
    fn execute(&mut self, statement: &Located<Statement>) -> Result<Outcome> {
        self.session.timeout =
            Some(self.settings.timeout.map_or(self.shared.timeout, |own| own.min(self.shared.timeout)));
        let mut said = None;
        let (outcome, heard) = notices::during(|| match &statement.value {
            Statement::Foreign(words) => self.command(words),
            Statement::Query(sql) if self.is_about_catalogs(sql) => {
                self.catalogs.query(&self.session, sql).map(|rows| Outcome::Rows(rows, "SELECT"))
            }
            other if !other.only_reads() && self.transaction.as_ref().is_some_and(|it| it.is_read_only) => {
                Err(Error::new("read-only", "the transaction is READ ONLY"))
            }
            other => Ok(match self.session.execute(other)? {
                Answer::Rows(rows) => Outcome::Rows(rows, "SELECT"),
                Answer::Done(message) => {
                    said = Some(message);
                    Outcome::Done(other.verb().into())
                }
                Answer::Changed(message, rows) => {
                    said = Some(message);
                    let oid = if other.verb() == "INSERT" { " 0" } else { "" };
                    Outcome::Done(format!("{}{oid} {rows}", other.verb()))
                }
            }),
        });
        for (level, line) in heard {
            let severity = match level {
                Level::INFO => "INFO",
                Level::ERROR if self.is_own => "ERROR",
                _ => "WARNING",
            };
            self.link.send(errors::notice(severity, &line))?;
        }
        said.iter().for_each(|said| crate::log_answer(statement, said));
        for line in said.iter().flat_map(|message| message.lines()) {
            self.transaction.iter_mut().for_each(|transaction| transaction.has_changed = true);
            self.link.send(errors::notice("NOTICE", line))?;
        }
        if self.is_own {
            self.link.flush()?;
        }
        outcome.map_err(|error| error.at(&statement.place))
    }

    fn is_about_catalogs(&self, sql: &str) -> bool {
        !self.is_own && crate::catalogs::is_meant(sql)
    }

    /// Nothing is changed.
    fn columns(&mut self, statement: &Located<Statement>) -> Result<Option<SchemaRef>> {
        let schema =
            |outcome| if let Outcome::Rows(rows, _) = outcome { Some(rows.schema.clone()) } else { None };
        match &statement.value {
            Statement::Foreign(words) if commands::gives_rows(words) => self.command(words).map(schema),
            Statement::Query(_) => self.execute(statement).map(schema),
            other => self.session.columns(other),
        }
    }
}
