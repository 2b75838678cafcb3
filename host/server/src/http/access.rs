//! Who is asking: by a password in the request, or by the cookie that a login has left.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use weir_core::Error;

use super::connections::Peer;
use super::failure::{Failure, Reply};
use super::guard::text;
use super::{App, Service, json, read_json};
use crate::login::{Role, random_text};

const LOGIN_LASTS: Duration = Duration::from_secs(12 * 3600);
/// A further one ends the oldest of its user.
const MAX_LOGINS: usize = 1000;
const LOGIN_BYTES: usize = 4 << 10;

/// Oldest first, each with the hash of its cookie, which may be compared in any time.
#[derive(Default)]
pub struct Logins(Mutex<VecDeque<(Vec<u8>, Role, Instant)>>);

fn hash(cookie: &str) -> Vec<u8> {
    digest(&SHA256, cookie.as_bytes()).as_ref().to_vec()
}

impl Logins {
    fn begin(&self, role: Role) -> String {
        let (mut logins, cookie) = (self.0.lock(), random_text() + &random_text());
        if logins.iter().filter(|it| it.1 == role).count() >= MAX_LOGINS {
            logins.iter().position(|it| it.1 == role).map(|oldest| logins.remove(oldest));
        }
        logins.push_back((hash(&cookie), role, Instant::now()));
        cookie
    }

    fn role(&self, cookie: &str) -> Option<Role> {
        let hash = hash(cookie);
        self.0.lock().iter().find(|it| it.0 == hash && it.2.elapsed() < LOGIN_LASTS).map(|it| it.1)
    }

    fn end(&self, cookie: &str) {
        let hash = hash(cookie);
        self.0.lock().retain(|it| it.0 != hash);
    }
}

/// Browsers keep one set of cookies for all ports of a host.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").and_then(|host| host.parse::<Authority>().ok()?.port_u16());
    port.map_or_else(|| "weir".into(), |port| format!("weir_{port}"))
}

fn cookies(headers: &HeaderMap) -> Vec<String> {
    let start = cookie_name(headers) + "=";
    let own = |all: &str| {
        all.split(';').filter_map(|it| Some(it.trim().strip_prefix(&start)?.to_owned())).collect::<Vec<_>>()
    };
    headers
        .get_all(header::COOKIE)
        .iter()
        .flat_map(|all| own(&String::from_utf8_lossy(all.as_bytes())))
        .collect()
}

fn set_cookie(
    headers: &HeaderMap,
    peer: &Peer,
    value: &str,
    lasts: Duration,
) -> [(header::HeaderName, String); 1] {
    let is_secure = peer.has_tls || text(headers, "origin").is_some_and(|it| it.starts_with("https://"));
    let (name, seconds, secure) =
        (cookie_name(headers), lasts.as_secs(), if is_secure { "; Secure" } else { "" });
    [(
        header::SET_COOKIE,
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
    )]
}

fn stranger(code: &'static str, message: &str) -> Failure {
    let fix = "send `Authorization: Bearer PASSWORD`, with WEIR_PASSWORD or else what is in .weir/password";
    Failure::new(StatusCode::UNAUTHORIZED, Error::new(code, message).fix(fix))
}

impl Service {
    fn try_password(&self, peer: &Peer, password: &[u8]) -> Reply<Role> {
        let users = &self.shared()?.users;
        let found =
            self.guesses.make(peer.address, Instant::now(), || users.role_of(password)).map_err(|wait| {
                let (error, seconds) =
                    (Error::new("guesses", "too many wrong passwords"), wait.as_secs() + 1);
                Failure::later(error.fix(format!("try again in {seconds} s")), seconds)
            })?;
        found.ok_or_else(|| stranger("password", "the password is wrong"))
    }

    fn identify(&self, peer: &Peer, request: &Request) -> Reply<Role> {
        let headers = request.headers();
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        if let Some((_, password)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")) {
            return self.try_password(peer, password.trim_ascii_start());
        }
        self.shared()?;
        let role = cookies(headers).iter().find_map(|cookie| self.logins.role(cookie));
        let role = role.ok_or_else(|| stranger("login", "this needs the password"))?;
        // No form can send that type, and no script of another origin may.
        let is_json = text(headers, "content-type").is_some_and(|it| it.starts_with("application/json"));
        if request.method() == Method::POST && !is_json {
            let error = Error::new("request", "with a cookie, a POST needs `Content-Type: application/json`");
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
        }
        Ok(role)
    }
}

pub async fn require(
    State(service): App,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    let role = service.identify(&peer, &request)?;
    peer.has_logged_in.store(true, Ordering::Relaxed);
    request.extensions_mut().insert(role);
    Ok(next.run(request).await)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LoginRequest {
    /// That of `weir` or of `reader`.
    password: String,
}

#[derive(Serialize, ToSchema)]
struct Session {
    user: &'static str,
    /// It changes nothing, and sees no row as it was before masking.
    is_reader: bool,
    /// Weir's.
    version: &'static str,
    /// The name of the project's folder.
    project: String,
}

/// Who is logged in
#[utoipa::path(get, path = "/api/v1/session", responses((status = OK, description = "The user", body = Session)))]
pub async fn session(State(service): App, Extension(role): Extension<Role>) -> Reply<Response> {
    let (version, project) = (env!("CARGO_PKG_VERSION"), service.shared()?.project.name());
    json(&Session { user: role.user(), is_reader: role == Role::Reader, version, project })
}

/// Exchange a password for a cookie
///
/// It lasts 12 hours, or until the server stops.
#[utoipa::path(post, path = "/api/v1/login", security(()), request_body = LoginRequest, responses(
    (status = OK, description = "The user", body = Session),
))]
pub async fn login(
    State(service): App,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let LoginRequest { password } = read_json(body, LOGIN_BYTES, r#"{"password": "…"}"#).await?;
    let role = service.try_password(&peer, password.as_bytes())?;
    let cookie = set_cookie(&headers, &peer, &service.logins.begin(role), LOGIN_LASTS);
    Ok((cookie, session(State(service), Extension(role)).await?).into_response())
}

/// End the cookie's login
#[utoipa::path(post, path = "/api/v1/logout", responses((status = NO_CONTENT, description = "It has ended")))]
pub async fn logout(State(service): App, Extension(peer): Extension<Peer>, headers: HeaderMap) -> Response {
    cookies(&headers).iter().for_each(|cookie| service.logins.end(cookie));
    (StatusCode::NO_CONTENT, set_cookie(&headers, &peer, "", Duration::ZERO)).into_response()
}
