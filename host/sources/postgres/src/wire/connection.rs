//! An open connection: framing, errors and simple queries.

use std::io::{ErrorKind, Read, Write};
use std::str::FromStr;
use std::time::Duration;

use socket2::Socket;
use weir_core::{Error, Result};
use weir_database::Paced;

use super::{Fields, garbled};
use crate::config::MAX_ROW;

/// The buffer grows from the first to the second while reads fill it, and further for one message.
const FIRST_BYTES: usize = 8 << 10;
const BUFFER_BYTES: usize = 512 << 10;
/// Postgres sends nothing larger.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

pub enum Transport {
    Plain(Paced<Socket>),
    Tls(Box<rustls::StreamOwned<rustls::ClientConnection, Paced<Socket>>>),
}

pub struct Connection {
    transport: Transport,
    server: String,
    most_bytes: usize,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    timeout: Option<Option<Duration>>,
}

#[derive(Debug)]
pub struct Row(pub Vec<Option<String>>);

impl Row {
    /// Empty for NULL.
    pub fn text(&self, column: usize) -> &str {
        self.0.get(column).and_then(Option::as_deref).unwrap_or_default()
    }

    pub fn flag(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    pub fn number<T: FromStr>(&self, column: usize) -> Result<T> {
        self.text(column).parse().map_err(|_| garbled())
    }

    pub fn lsn(&self, column: usize) -> Result<u64> {
        let half = |text| u64::from_str_radix(text, 16).ok();
        self.text(column)
            .split_once('/')
            .and_then(|(high, low)| Some(half(high)? << 32 | half(low)?))
            .ok_or_else(garbled)
    }
}

impl Connection {
    pub(super) fn new(transport: Transport, server: String, most_bytes: usize) -> Self {
        Self { transport, server, most_bytes, buffer: vec![0; FIRST_BYTES], unread: 0..0, timeout: None }
    }

    pub fn paced(&mut self) -> &mut Paced<Socket> {
        match &mut self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(stream) => &mut stream.sock,
        }
    }

    fn lost(&self, why: impl std::fmt::Display) -> Error {
        Error::retry("connect", format!("the connection to {} was lost: {why}", self.server))
    }

    #[cold]
    fn too_large(&self, bytes: usize) -> Error {
        let (server, most) = (&self.server, self.most_bytes);
        Error::new("limit", format!("{server} sent a row of {bytes} bytes, and '{MAX_ROW}' is {most}"))
            .fix("raise that option of the flow, which then goes on from there; such a row takes some six times its size in memory")
    }

    pub fn send(&mut self, tag: &[u8], parts: &[&[u8]]) -> Result<()> {
        let body = parts.concat();
        let message = [tag, &(body.len() as u32 + 4).to_be_bytes(), &body].concat();
        let sent = match &mut self.transport {
            Transport::Plain(socket) => socket.write_all(&message),
            Transport::Tls(stream) => stream.write_all(&message).and_then(|()| stream.flush()),
        };
        sent.map_err(|error| self.lost(error))
    }

    /// Reads until `bytes` are unread. False if nothing came for `timeout`.
    fn fill(&mut self, bytes: usize, timeout: Option<Duration>) -> Result<bool> {
        while self.unread.len() < bytes {
            let usual =
                (self.buffer.len() << usize::from(self.unread.end == self.buffer.len())).min(BUFFER_BYTES);
            if self.unread.start > 0 {
                self.buffer.copy_within(self.unread.clone(), 0);
                self.unread = 0..self.unread.len();
            }
            self.buffer.resize(bytes.max(usual).max(self.unread.end), 0);
            if self.timeout.replace(timeout) != Some(timeout) {
                self.paced().socket().set_read_timeout(timeout).map_err(|error| self.lost(error))?;
            }
            let free = &mut self.buffer[self.unread.end..];
            let read = match &mut self.transport {
                Transport::Plain(socket) => socket.read(free),
                Transport::Tls(stream) => stream.read(free),
            };
            match read {
                Ok(0) => return Err(self.lost("the server closed it")),
                Ok(read) => self.unread.end += read,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.lost(error)),
            }
        }
        Ok(true)
    }

    pub fn has_answer(&mut self, timeout: Duration) -> Result<bool> {
        self.fill(1, Some(timeout))
    }

    /// The next message's tag and body, unless nothing comes for `timeout`. An error message is an error.
    #[inline]
    pub fn receive(&mut self, timeout: Option<Duration>) -> Result<Option<(u8, &[u8])>> {
        if self.unread.len() < 5 && !self.fill(5, timeout)? {
            return Ok(None);
        }
        let mut header = Fields(&self.buffer[self.unread.clone()]);
        let (tag, length) = (header.u8()?, header.u32()? as usize + 1);
        if !(5..MAX_MESSAGE_BYTES).contains(&length) {
            return Err(garbled());
        }
        if length > self.most_bytes {
            return Err(self.too_large(length));
        }
        if self.unread.len() < length && !self.fill(length, timeout)? {
            return Ok(None);
        }
        self.unread.start += length;
        let body = &self.buffer[self.unread.start + 5 - length..self.unread.start];
        if tag == b'E' { Err(server_error(&self.server, body)?) } else { Ok(Some((tag, body))) }
    }

    #[inline]
    pub fn next_message(&mut self) -> Result<(u8, &[u8])> {
        self.receive(None)?.ok_or_else(garbled)
    }

    pub fn start(&mut self, sql: &str) -> Result<()> {
        self.send(b"Q", &[sql.replace('\0', "").as_bytes(), b"\0"])
    }

    /// Starts a query whose parameters are `text`, and whose rows come in binary.
    pub fn start_binary(&mut self, sql: &str, parameters: &[String]) -> Result<()> {
        const TEXT: u32 = 25;
        let count = (parameters.len() as u16).to_be_bytes();
        self.send(
            b"P",
            &[b"\0", sql.as_bytes(), b"\0", &count, &TEXT.to_be_bytes().repeat(parameters.len())],
        )?;
        let counted = |value: &String| [&(value.len() as u32).to_be_bytes(), value.as_bytes()].concat();
        let values: Vec<u8> = parameters.iter().flat_map(counted).collect();
        self.send(b"B", &[&[0; 4], &count, &values, &[0, 1, 0, 1]])?;
        self.send(b"E", &[&[0; 5]])?;
        self.send(b"S", &[])
    }

    /// The rows of the statements that were started.
    pub fn finish(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        loop {
            match self.next_message() {
                Ok((b'Z', _)) => return Ok(rows),
                Ok((b'D', body)) => {
                    let mut fields = Fields(body);
                    let count = fields.i16()?;
                    let value =
                        |_| Ok(fields.counted()?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
                    rows.push(Row((0..count).map(value).collect::<Result<_>>()?));
                }
                Ok(_) => {}
                Err(error) => {
                    // Leaves the connection ready for another statement, if it lives.
                    while self
                        .receive(Some(Duration::from_secs(5)))
                        .is_ok_and(|next| next.is_some_and(|(tag, _)| tag != b'Z'))
                    {}
                    return Err(error);
                }
            }
        }
    }

    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.start(sql).and_then(|()| self.finish())
    }

    pub fn one(&mut self, sql: &str) -> Result<Row> {
        self.query(sql)?.pop().ok_or_else(garbled)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.send(b"X", &[]);
    }
}

fn server_error(server: &str, body: &[u8]) -> Result<Error> {
    let (mut fields, mut state, mut message, mut hint) = (Fields(body), String::new(), String::new(), None);
    while let kind @ 1.. = fields.u8()? {
        match (kind, fields.text()?) {
            (b'C', text) => state = text,
            (b'M', text) => message = text,
            (b'D', text) => message += &format!(" ({text})"),
            (b'H', text) => hint = Some(text),
            _ => {}
        }
    }
    // Connections, deadlocks, resources, locks, shutdowns, and a table that changed under a query.
    let passing = ["08", "40", "53", "55006", "55P03", "57", "42703", "42P01"]
        .iter()
        .any(|class| state.starts_with(class));
    let message = format!("{server} says: {message} (SQLSTATE {state})");
    let mut error = if passing { Error::retry("postgres", message) } else { Error::new("postgres", message) };
    error.fix = hint.or_else(|| {
        state.starts_with("28").then(|| "check the user and password in the 'url', and pg_hba.conf".into())
    });
    Ok(error)
}
