//! `weir sql`'s side of a running server.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use weir_core::{Error, Result};
use weir_engine::{Output, Project};
use weir_postgres::wire::{Address, Connection, Fields, SslMode};

use crate::announcement;
use crate::login::LOCAL;

/// The code of an error whose message is all that the server said of it.
pub const RELAYED: &str = "relayed";
const TICK: Duration = Duration::from_millis(50);

pub struct Remote(Connection);

enum Event {
    Rows(RecordBatch),
    Done(String),
    EndOfRows,
    End,
}

impl Remote {
    /// `None` if no server runs for the project and its lake.
    pub fn find(project: &Project) -> Result<Option<Self>> {
        let Some(server) = announcement::find(project) else { return Ok(None) };
        let host = match server.sql.ip() {
            any if any.is_unspecified() && any.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
            any if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            own => own,
        };
        let address = Address {
            host: host.to_string(),
            port: server.sql.port(),
            user: LOCAL.into(),
            password: Some(server.token),
            database: "weir".into(),
            // The login proves the server too.
            ssl_mode: SslMode::Prefer,
            root_certificate: None,
            application: "weir sql".into(),
            connect_timeout: Duration::from_secs(30),
            most_bytes: usize::MAX,
        };
        match Connection::open(&address, false) {
            Ok(connection) => Ok(Some(Self(connection))),
            Err(_) if announcement::find(project).is_none() => Ok(None),
            Err(error) => Err(error.within("the project's server cannot be reached")),
        }
    }

    /// A cancel closes the connection, which the server notices.
    pub fn execute(mut self, text: &str, output: &mut dyn Output, cancelled: &AtomicBool) -> Result<()> {
        if text.contains('\0') {
            return Err(Error::new("encoding", "the statements hold a zero byte"));
        }
        self.0.start(text)?;
        loop {
            match self.next(cancelled)? {
                Event::Rows(first) => self.rows(&first, output, cancelled)?,
                Event::Done(message) => output.done(&message)?,
                Event::EndOfRows => {}
                Event::End => return Ok(()),
            }
        }
    }

    fn rows(&mut self, first: &RecordBatch, output: &mut dyn Output, cancelled: &AtomicBool) -> Result<()> {
        let batch = |event| if let Event::Rows(rows) = event { Some(rows) } else { None };
        output
            .rows(first.schema_ref(), &mut std::iter::from_fn(|| self.next(cancelled).map(batch).transpose()))
    }

    fn next(&mut self, cancelled: &AtomicBool) -> Result<Event> {
        loop {
            if cancelled.load(Ordering::Relaxed) {
                return Err(Error::new(
                    "cancelled",
                    "the statement was cancelled; what it had begun to change still takes effect",
                ));
            }
            let lost = |error: Error| {
                error.fix(
                    "if the statement was to change something, SHOW FLOWS and SHOW SYNCS say whether it did",
                )
            };
            match self.0.receive(Some(TICK)).map_err(lost)? {
                Some((b'D', body)) => {
                    let rows = StreamReader::try_new(body.get(6..).unwrap_or_default(), None)?.next();
                    return Ok(Event::Rows(rows.ok_or_else(|| Error::bug("a stream without rows"))??));
                }
                Some((b'C', _)) => return Ok(Event::EndOfRows),
                Some((b'Z', _)) => return Ok(Event::End),
                Some((b'N', body)) => match notice(body)? {
                    (severity, message) if severity == "NOTICE" => return Ok(Event::Done(message)),
                    (severity, message) if severity == "FAILURE" => return Err(Error::new(RELAYED, message)),
                    (severity, message) if severity == "ERROR" => tracing::error!("{message}"),
                    (severity, message) if severity == "WARNING" => tracing::warn!("{message}"),
                    (_, message) => tracing::info!("{message}"),
                },
                _ => {}
            }
        }
    }
}

/// Its severity and message.
fn notice(body: &[u8]) -> Result<(String, String)> {
    let (mut fields, mut severity, mut message) = (Fields(body), String::new(), String::new());
    while let kind @ 1.. = fields.u8()? {
        match (kind, fields.text()?) {
            (b'S', text) => severity = text,
            (b'M', text) => message = text,
            _ => {}
        }
    }
    Ok((severity, message))
}
