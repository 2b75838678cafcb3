//! From a new socket to a session: encryption, authentication and routing.

use std::net::TcpStream;
use std::sync::Arc;

use super::Fields;
use super::response::Response;
use super::transport::{REPLY, Transport};
use crate::error::{HANG_UP, Outcome, fail, fault};
use crate::server::{Client, Server};
use crate::session::Session;

const ENCRYPT_LOGIN: u8 = 0;
const ENCRYPT_ALL: u8 = 1;
const ENCRYPT_NOTHING: u8 = 2;
const ENCRYPTION_REQUIRED: u8 = 3;

struct Login {
    version: usize,
    packet_size: usize,
    read_only: bool,
    user: String,
    password: String,
    application: String,
    database: String,
    token: Option<String>,
}

/// Answers the first message, and gives the encryption that was agreed.
fn prelogin(server: &Server, transport: &mut Transport) -> Outcome<u8> {
    let (_, message) = transport.receive()?;
    let option = |wanted: u8| {
        let entry =
            message.chunks_exact(5).take_while(|entry| entry[0] != 0xFF).find(|entry| entry[0] == wanted)?;
        message.get(usize::from(u16::from_be_bytes([entry[1], entry[2]]))).copied()
    };
    let (asked, options) = (option(1).unwrap_or(ENCRYPT_NOTHING), &server.options);
    let agreed = match asked {
        _ if options.no_tls || options.strict => ENCRYPT_NOTHING,
        ENCRYPT_LOGIN | ENCRYPT_NOTHING if options.force_encryption => ENCRYPTION_REQUIRED,
        ENCRYPT_LOGIN | ENCRYPT_NOTHING => asked,
        _ => ENCRYPT_ALL,
    };
    let mut answers =
        vec![(0, vec![16, 0, 3, 0xE8, 0, 0]), (1, vec![agreed]), (2, vec![0]), (3, Vec::new()), (4, vec![0])];
    answers.extend(option(6).map(|_| (6, vec![1])));
    let (mut reply, mut offset) = (Vec::new(), 5 * answers.len() + 1);
    for (token, data) in &answers {
        reply.extend([*token, 0, offset as u8, 0, data.len() as u8]);
        offset += data.len();
    }
    reply.extend([0xFF].into_iter().chain(answers.into_iter().flat_map(|(_, data)| data)));
    transport.send(REPLY, &mut reply, true)?;
    Ok(agreed)
}

fn parse(message: &[u8]) -> Outcome<Login> {
    let at = |offset: usize| Fields(message.get(offset..).unwrap_or_default());
    let field =
        |entry: usize| Ok::<_, crate::error::Fault>((at(at(entry).number(2)?), at(entry + 2).number(2)?));
    let text = |entry: usize| field(entry).and_then(|(mut start, length)| start.text(length));
    let (mut scrambled, length) = field(44)?;
    let plain: Vec<u8> =
        scrambled.bytes(2 * length)?.iter().map(|byte| (byte ^ 0xA5).rotate_left(4)).collect();
    let mut token = None;
    if at(27).number(1)? & 0x10 != 0 {
        let mut features = at(field(56)?.0.number(4)?);
        while let feature @ ..0xFF = features.number(1)? {
            let mut data = Fields(features.number(4).and_then(|length| features.bytes(length))?);
            if feature == 2 {
                token = Some(
                    data.number(1).and_then(|_| data.number(4)).and_then(|length| data.text(length / 2))?,
                );
            }
        }
    }
    Ok(Login {
        version: at(4).number(4)?,
        packet_size: at(8).number(4)?,
        read_only: at(26).number(1)? & 0x20 != 0,
        user: if token.is_some() { "sa".into() } else { text(40)? },
        password: Fields(&plain).text(length)?,
        application: text(48)?,
        database: text(68)?,
        token,
    })
}

fn admit(session: &mut Session, login: &Login) -> Outcome {
    let known = session.server.logins.lock().get(&session.login).cloned();
    let admitted = match &login.token {
        Some(_) => login.token == session.server.options.token,
        None => known.is_some_and(|password| password.is_none_or(|password| password == login.password)),
    };
    if !admitted {
        return fail(18456, format!("Login failed for user '{}'.", login.user));
    }
    let name = if login.database.is_empty() { "master" } else { &login.database };
    session.enter(name).or_else(|_| {
        fail(4060, format!("Cannot open database \"{name}\" requested by the login. The login failed."))
    })
}

pub fn accept(server: &Arc<Server>, id: i32, socket: TcpStream) -> Outcome<Session> {
    socket.set_nodelay(true)?;
    let mut transport = Transport { socket: socket.try_clone()?, tls: None, packet_size: 4096 };
    if server.options.strict {
        transport.tls =
            Some(rustls::ServerConnection::new(server.tls.clone()).map_err(std::io::Error::other)?);
    }
    let encryption = prelogin(server, &mut transport)?;
    if encryption != ENCRYPT_NOTHING {
        transport.start_tls(&server.tls)?;
    }
    let login = parse(&transport.receive()?.1)?;
    transport.tls.take_if(|_| encryption == ENCRYPT_LOGIN);
    let most = if transport.tls.is_some() { 16_383 } else { 32_767 };
    let packet_size = if login.packet_size == 0 { 4096 } else { login.packet_size.clamp(512, most) };
    let client = Client {
        socket,
        login: login.user.to_lowercase(),
        application: login.application.clone(),
        database_id: 0,
    };
    server.clients.lock().insert(id, client);
    let mut session = Session::new(server, id, &login.user, &login.application, Response::new(transport))?;
    let (admitted, route) =
        (admit(&mut session, &login), server.options.route_read_only.as_ref().filter(|_| login.read_only));
    if admitted.is_ok() {
        session.out.logged_in(login.version, packet_size, login.token.is_some());
        route
            .and_then(|route| route.rsplit_once(':'))
            .inspect(|(host, port)| session.out.route(host, port.parse().unwrap_or(0)));
    }
    session.out.finish(admitted.clone())?;
    session.out.transport.packet_size = packet_size;
    admitted.and(route.map_or(Ok(session), |_| Err(fault(HANG_UP, "It was routed."))))
}
