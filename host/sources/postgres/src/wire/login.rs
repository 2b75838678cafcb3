//! Opening a connection: the socket, TLS, the session's settings and authentication.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use socket2::{Socket, TcpKeepalive};
use weir_core::{Error, Result, ResultExt};
use weir_database::Paced;

use super::address::{Address, SslMode};
use super::connection::{Connection, Transport};
use super::{Fields, tls};

const PROTOCOL: u32 = 3 << 16;
const SMALL_READ_BYTES: usize = 64 << 10;
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// Values print one way whatever the server's defaults, and long reads are not cut off.
const SETTINGS: [(&str, &str); 13] = [
    ("client_encoding", "UTF8"),
    ("standard_conforming_strings", "on"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("wal_sender_timeout", "0"),
    ("client_min_messages", "error"),
    // An error, where a policy would otherwise hide rows in silence.
    ("row_security", "off"),
    ("jit", "off"),
];

fn connect(address: &Address) -> std::io::Result<Socket> {
    if address.host.starts_with('/') {
        return UnixStream::connect(format!("{}/.s.PGSQL.{}", address.host, address.port)).map(Socket::from);
    }
    let mut last = Err(std::io::Error::other("the host has no address"));
    for target in (address.host.as_str(), address.port).to_socket_addrs()? {
        last = last.or_else(|_| TcpStream::connect_timeout(&target, address.connect_timeout));
    }
    let socket = Socket::from(last?);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)),
    )?;
    Ok(socket)
}

fn transport(address: &Address) -> Result<Transport> {
    let unreachable = |error| {
        Error::retry("connect", format!("cannot connect to {address}: {error}"))
            .fix("check the host and port, and that the server is up")
    };
    let mut socket = connect(address).map_err(unreachable)?;
    if address.ssl_mode == SslMode::Disable || address.host.starts_with('/') {
        return Ok(Transport::Plain(Paced::new(socket, SMALL_READ_BYTES)));
    }
    let mut answer = [0];
    socket.set_read_timeout(Some(address.connect_timeout)).map_err(unreachable)?;
    socket.write_all(&TLS_REQUEST).and_then(|()| socket.read_exact(&mut answer)).map_err(unreachable)?;
    match answer {
        [b'S'] => {
            let mut session = tls::client(address)?;
            session.complete_io(&mut socket).map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => Error::new(
                    "tls",
                    format!(
                        "TLS with {address} \
                         failed: {error}"
                    ),
                )
                .fix(
                    "give the certificate's issuer as sslrootcert=FILE, \
                     and a host that the certificate names",
                ),
                _ => unreachable(error),
            })?;
            Ok(Transport::Tls(Box::new(rustls::StreamOwned::new(
                session,
                Paced::new(socket, SMALL_READ_BYTES),
            ))))
        }
        [b'N'] if address.ssl_mode == SslMode::Prefer => {
            Ok(Transport::Plain(Paced::new(socket, SMALL_READ_BYTES)))
        }
        [b'N'] => Err(Error::new("tls", format!("{address} does not offer TLS"))
            .fix("turn on its `ssl` setting, or lower sslmode")),
        _ => Err(Error::retry("connect", format!("{address} does not answer as Postgres does"))),
    }
}

impl Connection {
    /// A connection for `replication` takes its commands as well as SQL.
    pub fn open(address: &Address, replication: bool) -> Result<Self> {
        let mut connection = Self::new(transport(address)?, address.to_string(), address.most_bytes);
        let login = [
            ("user", &*address.user),
            ("database", &address.database),
            ("application_name", &address.application),
        ];
        let mut startup = PROTOCOL.to_be_bytes().to_vec();
        for (name, value) in
            login.into_iter().chain(SETTINGS).chain(replication.then_some(("replication", "database")))
        {
            startup.extend([name.as_bytes(), b"\0", value.replace('\0', "").as_bytes(), b"\0"].concat());
        }
        connection.send(b"", &[&startup, b"\0"])?;
        connection.authenticate(address).map(|()| connection)
    }

    fn authenticate(&mut self, address: &Address) -> Result<()> {
        let password = || {
            let missing = || {
                Error::new("login", format!("{address} wants a password for `{}`", address.user))
                    .fix("add it to the 'url'")
            };
            address.password.as_deref().map(str::as_bytes).ok_or_else(missing)
        };
        let failed = || format!("logging in to {address} failed");
        let mut scram: Option<ScramSha256> = None;
        loop {
            let silent = || Error::retry("connect", format!("{address} did not answer in time"));
            let (tag, body) = self.receive(Some(address.connect_timeout))?.ok_or_else(silent)?;
            let body = body.to_vec();
            let mut fields = Fields(&body);
            match tag {
                b'Z' => return Ok(()),
                b'R' => {}
                _ => continue,
            }
            match (fields.u32()?, &mut scram) {
                (0, None) => {}
                (3, None) => self.send(b"p", &[password()?, b"\0"])?,
                (5, None) => self.send(
                    b"p",
                    &[md5_hash(address.user.as_bytes(), password()?, fields.array()?).as_bytes(), b"\0"],
                )?,
                (10, None) => {
                    let first =
                        scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported())).message();
                    self.send(
                        b"p",
                        &[SCRAM_SHA_256.as_bytes(), b"\0", &(first.len() as u32).to_be_bytes(), first],
                    )?;
                }
                (11, Some(exchange)) => {
                    exchange.update(fields.0).or_fail("login", failed)?;
                    self.send(b"p", &[exchange.message()])?;
                }
                (12, Some(exchange)) => {
                    exchange.finish(fields.0).or_fail("login", failed)?;
                    scram = None;
                }
                _ => {
                    return Err(Error::new("login", failed() + ": its method is not supported")
                        .fix("use scram-sha-256 in pg_hba.conf"));
                }
            }
        }
    }
}
