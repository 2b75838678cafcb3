//! Opens the socket, agrees on encryption, and lets tiberius log in.

use std::io;
use std::time::Duration;

use tiberius::{Client, SqlBrowser};
use weir_core::{Error, Result, ResultExt};

use super::address::{Address, Encryption, Endpoint};
use super::failure::{Failure, explain, explain_io};
use super::relay::Relay;
use super::wire::{HEADER, Wire, malformed};

/// The values of PRELOGIN's option ENCRYPTION.
const LOGIN_ONLY: u8 = 0;
const ON: u8 = 1;
const NOT_SUPPORTED: u8 = 2;

pub struct Session {
    pub client: Client<Relay>,
    pub relay: Relay,
    pub wire: Wire,
}

pub enum Reached {
    Session(Box<Session>),
    /// The server sends this login elsewhere.
    Detour(Endpoint),
}

/// tiberius asks the SQL Server Browser for the port of a named instance, and tries a listener's addresses at once.
fn open_socket(settings: &tiberius::Config, server: &Endpoint, limit: Duration) -> Result<Wire> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.or_retry("connect", || "cannot open a connection".into())?;
    let connect = async { tokio::time::timeout(limit, tokio::net::TcpStream::connect_named(settings)).await };
    let socket = runtime.block_on(connect).or_retry("connect", || format!("{server} does not answer"))?;
    let socket = socket.map_err(|failure| explain(failure, server))?;
    let prepare = || {
        let socket = socket.into_std()?;
        let keepalive = socket2::TcpKeepalive::new()
            .with_time(Duration::from_secs(30))
            .with_interval(Duration::from_secs(5));
        socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        socket.set_nonblocking(false)?;
        let wire = Wire::new(socket);
        wire.wait_at_most(Some(limit)).map(|()| wire)
    };
    prepare().map_err(|error| explain_io(error, server))
}

/// The option ENCRYPTION of a PRELOGIN message, which starts with each option's number, offset and length.
fn encryption_option(message: &mut [u8]) -> io::Result<&mut u8> {
    let mut options = message.as_chunks::<5>().0.iter().take_while(|option| option[0] != 0xFF);
    let offset = options.find(|option| option[0] == 1).map(|it| u16::from_be_bytes([it[1], it[2]]));
    offset
        .and_then(|offset| message.get_mut(usize::from(offset)))
        .ok_or_else(|| malformed("it does not answer as SQL Server does"))
}

/// Sends tiberius's PRELOGIN, which knows of no TLS, with what the user wants. Returns the reply and its choice.
fn greet(wire: &mut Wire, mut request: Vec<u8>, wanted: Encryption) -> io::Result<(Vec<u8>, u8)> {
    *encryption_option(&mut request[HEADER..])? =
        if wanted == Encryption::Optional { LOGIN_ONLY } else { ON };
    wire.send(&request)?;
    let mut reply = wire.receive_message()?;
    let choice = *encryption_option(&mut reply)?;
    Ok((reply, choice))
}

pub fn log_in(address: &Address, server: &Endpoint) -> Result<Reached> {
    let (settings, wanted) = (address.settings(server)?, address.encryption);
    let failed = |error| explain_io(error, server);
    let mut wire = open_socket(&settings, server, address.login_timeout)?;
    if wanted == Encryption::Strict {
        wire.start_tls(address.tls(server)?).map_err(|error| match failed(error) {
            error if error.fix.is_some() => error,
            error => error.fix("Encrypt=strict needs TDS 8: SQL Server 2022 or later, or Azure"),
        })?;
    }
    let (relay, mut choice) = (Relay::default(), None);
    let outcome = relay.run(Client::connect(settings, relay.clone()), |request| {
        let Some(choice) = choice else {
            let (reply, chosen) = greet(&mut wire, request, wanted).map_err(failed)?;
            match (wanted, chosen) {
                (Encryption::Strict, _) | (Encryption::Optional, NOT_SUPPORTED) => {}
                (Encryption::Mandatory, LOGIN_ONLY | NOT_SUPPORTED) => {
                    let error = Error::new("tls", format!("{server} does not offer encryption"));
                    return Err(error.fix(
                        "turn on TLS in the server, or, for a SQL login, allow plain text with Encrypt=false",
                    ));
                }
                _ => wire.start_tls_in_packets(address.tls(server)?).map_err(failed)?,
            }
            choice = Some(chosen);
            return Ok(reply);
        };
        wire.send(&request).map_err(failed)?;
        if (wanted, choice) == (Encryption::Optional, LOGIN_ONLY) {
            wire.stop_tls();
        }
        wire.receive_message().map_err(failed)
    })?;
    match outcome {
        Ok(client) => {
            wire.wait_at_most(address.command_timeout).map_err(failed)?;
            Ok(Reached::Session(Box::new(Session { client, relay, wire })))
        }
        Err(Failure::Routing { host, port }) => {
            let host = host.split('\\').next().unwrap_or_default().to_owned();
            Ok(Reached::Detour(Endpoint { host, port: Some(port), instance: None }))
        }
        Err(failure) => Err(explain(failure, server)),
    }
}
