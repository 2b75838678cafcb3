//! The HTTP service: the console, its API, metrics and health checks.

mod access;
mod assets;
mod connections;
mod failure;
mod guard;
mod guesses;
mod metrics;
mod openapi;
mod statements;
mod watch;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_core::{Error, ResultExt};
use weir_engine::Session;

pub use self::connections::serve;
use self::failure::{Failure, Reply};
pub use self::guard::Hosts;
use crate::login::Role;
use crate::{STACK_BYTES, Shared};

/// Requests that use the lake, at a time.
const MAX_AT_WORK: usize = 32;
const BODY_TIME: Duration = Duration::from_secs(30);

pub struct Service {
    /// Until the flows have started there is nothing but the health checks and the page.
    pub shared: OnceLock<Arc<Shared>>,
    hosts: Hosts,
    logins: access::Logins,
    guesses: guesses::Guesses,
    at_work: Arc<Semaphore>,
}

type App = State<Arc<Service>>;

/// Cancels what a request runs, once no one waits for it.
struct Interest(Arc<AtomicBool>);

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Service {
    pub fn new(hosts: Hosts) -> Arc<Self> {
        let (shared, logins, guesses) = Default::default();
        Arc::new(Self { shared, hosts, logins, guesses, at_work: Arc::new(Semaphore::new(MAX_AT_WORK)) })
    }

    fn routes(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(metrics::metrics))
            .route("/api/v1/openapi.json", get(openapi::document))
            .route("/api/v1/session", get(access::session))
            .route("/api/v1/logout", post(access::logout))
            .route("/api/v1/sql", post(statements::sql))
            .route("/api/v1/parse", post(statements::parse))
            .route("/api/v1/overview", get(watch::overview))
            .route("/api/v1/flows/{name}", get(watch::flow))
            .route("/api/v1/flows/{name}/series", get(watch::series))
            .route("/api/v1/flows/{name}/history", get(watch::history))
            .route("/api/v1/flows/{name}/columns", get(watch::columns))
            .route("/api/v1/quarantine", get(watch::quarantine))
            .route("/api/v1/plugins", get(watch::plugins))
            .route("/api/v1/plugins/{name}/logs", get(watch::logs))
            .route_layer(from_fn_with_state(self.clone(), access::require))
            // Those from here on need no password.
            .route("/api/v1/login", post(access::login))
            .route("/healthz", get(healthz))
            .route("/readyz", get(readyz))
            .method_not_allowed_fallback(async || Failure::wrong_method())
            .fallback(assets::asset)
            .layer(from_fn_with_state(self.clone(), guard::guard))
            .with_state(self.clone())
    }

    fn shared(&self) -> Reply<&Arc<Shared>> {
        let starting =
            || Error::retry("starting", "Weir is starting").fix("try again when /readyz answers 200");
        self.shared.get().ok_or_else(|| starting().into())
    }

    fn place(&self) -> Reply<OwnedSemaphorePermit> {
        let busy = || Error::retry("busy", format!("at most {MAX_AT_WORK} requests use the lake at a time"));
        self.at_work.clone().try_acquire_owned().map_err(|_| Failure::later(busy(), 1))
    }

    /// Does what may block on a thread of its own.
    async fn work(
        &self,
        role: Role,
        work: impl FnOnce(&Session) -> Reply<Response> + Send + 'static,
    ) -> Reply<Response> {
        let (session, (answer, answered)) = (self.shared()?.session(role), tokio::sync::oneshot::channel());
        let _interest = Interest(session.cancelled.clone());
        let thread = std::thread::Builder::new().name("weir-request".into()).stack_size(STACK_BYTES);
        thread
            .spawn(move || answer.send(work(&session)))
            .or_retry("busy", || "cannot start a thread".into())?;
        answered.await.map_err(|_| Error::bug("the request panicked"))?
    }
}

fn json(value: &impl Serialize) -> Reply<Response> {
    let body = serde_json::to_vec(value).or_bug()?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// `example` shows what is expected.
async fn read_json<T: DeserializeOwned>(body: Body, most_bytes: usize, example: &str) -> Reply<T> {
    let too_large = || {
        let error =
            Error::new("limit", format!("this request's body takes at most {} KiB", most_bytes >> 10));
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, error)
    };
    let too_slow = |_| {
        let error = Error::new("timeout", format!("the request's body did not arrive within {BODY_TIME:?}"));
        Failure::new(StatusCode::REQUEST_TIMEOUT, error)
    };
    let read = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, most_bytes));
    let bytes = read.await.map_err(too_slow)?.map_err(|_| too_large())?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(text).map_err(|error| {
        // It would quote a value of the wrong type, which may be a password.
        let why = match error.to_string() {
            why if why.starts_with("invalid type") => {
                format!("a value has the wrong type at line {} column {}", error.line(), error.column())
            }
            why => why,
        };
        let error = Error::new("request", format!("the request's body cannot be read: {why}"));
        error.fix(format!("send JSON like {example}")).into()
    })
}

/// Whether the process lives
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, description = "`ok`", body = String)))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the flows have started, and the lake answers
///
/// A flow that has failed does not change it.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = OK, description = "`ok`", body = String),
    (status = SERVICE_UNAVAILABLE, description = "Why not", body = String),
))]
async fn readyz(State(service): App) -> (StatusCode, String) {
    match service.shared.get().map_or(Some("starting"), |shared| shared.project.hindrance()) {
        None => (StatusCode::OK, "ok\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
