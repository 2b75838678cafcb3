//! From a new socket to a user who has proved who they are.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use futures::{SinkExt, StreamExt};
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, LoginInfo, Password, ServerParameterProvider, StartupHandler};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::PgWireResult;
use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::startup::SecretKey;
use pgwire::tokio::server::{MaybeTls, negotiate_tls};
use ring::hmac;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use weir_core::{Error, Result};
use weir_engine::Project;

use crate::announcement::{take_turn, write_private};
use crate::connection::{errors, settings};
use crate::{MAX_CLIENTS, Shared};

pub const OWNER: &str = "weir";
pub const READER: &str = "reader";
/// As whom `weir sql` logs in, which so needs no password of a person's.
pub const LOCAL: &str = "local";
const LOGIN_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Owner,
    Reader,
}

impl Role {
    pub fn of(user: &str) -> Self {
        if user == READER { Self::Reader } else { Self::Owner }
    }

    pub fn user(self) -> &'static str {
        if self == Self::Reader { READER } else { OWNER }
    }
}

pub struct Users {
    /// For HTTP, where a password comes without a name.
    signed: Vec<(hmac::Tag, Role)>,
    /// Each one's salted password.
    known: HashMap<&'static str, Vec<u8>>,
    /// Makes a salt for any name, so that a login does not show who exists.
    salts: hmac::Key,
    signatures: hmac::Key,
    pub token: String,
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Users")
    }
}

pub fn random_text() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn made_password(project: &Project) -> Result<String> {
    let (_turn, path) = (take_turn(project)?, project.private_folder().join("password"));
    let kept = std::fs::read_to_string(&path)
        .ok()
        .map(|text| text.trim().to_owned())
        .filter(|text| !text.is_empty());
    let password = kept.clone().unwrap_or_else(random_text);
    if kept.is_none() {
        write_private(&path, format!("{password}\n").as_bytes())?;
    }
    tracing::info!("the password of the user `{OWNER}` is in {}", path.display());
    Ok(password)
}

impl Users {
    pub fn load(project: &Project) -> Result<Self> {
        let given = |variable| std::env::var(variable).ok().filter(|password| !password.is_empty());
        let owner = given("WEIR_PASSWORD").map_or_else(|| made_password(project), Ok)?;
        if given("WEIR_READER_PASSWORD").is_some_and(|reader| reader == owner) {
            tracing::warn!(
                "WEIR_READER_PASSWORD is also the password of `weir`, so over HTTP it only reads; choose another"
            );
        }
        let key = || hmac::Key::new(hmac::HMAC_SHA256, random_text().as_bytes());
        let (salts, signatures, token) = (key(), key(), random_text());
        let mut users =
            Self { signed: Vec::new(), known: HashMap::new(), salts, signatures, token: token.clone() };
        for (name, password) in
            [(OWNER, Some(owner)), (LOCAL, Some(token)), (READER, given("WEIR_READER_PASSWORD"))]
        {
            let Some(password) = password else { continue };
            users.known.insert(name, gen_salted_password(&password, &users.salt(name), SCRAM_ITERATIONS));
            users.signed.push((hmac::sign(&users.signatures, password.as_bytes()), Role::of(name)));
        }
        Ok(users)
    }

    /// One that both users have is the reader's.
    pub fn role_of(&self, password: &[u8]) -> Option<Role> {
        let fits = |tag: &hmac::Tag| hmac::verify(&self.signatures, password, tag.as_ref()).is_ok();
        self.signed.iter().rfind(|(tag, _)| fits(tag)).map(|(_, role)| *role)
    }

    fn salt(&self, user: &str) -> Vec<u8> {
        hmac::sign(&self.salts, user.as_bytes()).as_ref()[..16].to_vec()
    }
}

#[async_trait]
impl AuthSource for Users {
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        let user = login.user().unwrap_or_default();
        let salted = self.known.get(user).cloned().unwrap_or_else(|| random_text().into_bytes());
        Ok(Password::new(Some(self.salt(user)), salted))
    }
}

struct Told;

impl ServerParameterProvider for Told {
    fn server_parameters<C: ClientInfo>(&self, _: &C) -> Option<HashMap<String, String>> {
        Some(settings::told())
    }
}

pub struct Client {
    pub stream: MaybeTls,
    /// What it has sent since its login.
    pub unread: BytesMut,
    /// The same socket, on which to notice that it has gone.
    pub watched: TcpStream,
    pub user: String,
    pub parameters: HashMap<String, String>,
    pub key: Vec<u8>,
    pub cancelled: Arc<AtomicBool>,
    pub _place: OwnedSemaphorePermit,
}

fn key_bytes(process: i32, secret: &SecretKey) -> Vec<u8> {
    match secret {
        SecretKey::I32(number) => [process.to_be_bytes(), number.to_be_bytes()].concat(),
        SecretKey::Bytes(bytes) => [&process.to_be_bytes()[..], bytes].concat(),
    }
}

pub async fn admit(socket: TcpStream, shared: &Shared) -> Option<Client> {
    tokio::time::timeout(LOGIN_TIME, log_in(socket, shared)).await.ok()?
}

async fn log_in(socket: TcpStream, shared: &Shared) -> Option<Client> {
    let socket = socket.into_std().ok()?;
    let watched = socket.try_clone().and_then(TcpStream::from_std).ok()?;
    let mut socket =
        negotiate_tls::<()>(TcpStream::from_std(socket).ok()?, shared.tls.clone()).await.ok()??;
    let handler =
        SASLAuthStartupHandler::new(Arc::new(Told)).with_scram(ScramAuth::new(shared.users.clone()));
    let mut place = None;
    let refusal = loop {
        let message = socket.next().await?.ok()?;
        match &message {
            Message::CancelRequest(request) => {
                shared
                    .cancels
                    .lock()
                    .get(&key_bytes(request.pid, &request.secret_key))?
                    .store(true, Ordering::Relaxed);
                return None;
            }
            Message::Startup(_) if shared.tls.is_some() && !socket.is_secure() => {
                break Error::new("login", "this server takes only connections with TLS")
                    .fix("connect with sslmode=require or verify-full");
            }
            Message::Startup(_) => {}
            Message::PasswordMessageFamily(_) if place.is_none() => {
                match shared.places.clone().try_acquire_owned() {
                    Ok(free) => place = Some(free),
                    Err(_) => {
                        break Error::new(
                            "clients",
                            format!("too many clients: at most {MAX_CLIENTS} are connected at a time"),
                        );
                    }
                }
            }
            Message::PasswordMessageFamily(_) => {}
            _ => return None,
        }
        let outcome = handler.on_startup(&mut socket, message).await;
        let user = socket.metadata().get("user").cloned().unwrap_or_default();
        if outcome.is_err() {
            // With the limit on connections, this bounds the rate of guesses.
            drop(place.take());
            tokio::time::sleep(Duration::from_secs(1)).await;
            break Error::new("password", format!("password authentication failed for user \"{user}\""));
        }
        if matches!(socket.state(), PgWireConnectionState::ReadyForQuery) {
            let ((process, secret), parameters) = (socket.pid_and_secret_key(), socket.metadata().clone());
            let (key, cancelled, parts) =
                (key_bytes(process, &secret), Arc::<AtomicBool>::default(), socket.into_parts());
            shared.cancels.lock().insert(key.clone(), cancelled.clone());
            return Some(Client {
                stream: parts.io,
                unread: parts.read_buf,
                watched,
                user,
                parameters,
                key,
                cancelled,
                _place: place?,
            });
        }
    };
    let _ = socket.send(errors::fatal(&refusal)).await;
    None
}
