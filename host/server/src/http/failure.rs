//! Weir's errors as HTTP's.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use weir_core::{Class, Error};

use crate::connection::errors::ORIGIN;

pub type Reply<T> = Result<T, Failure>;

pub struct Failure {
    pub status: StatusCode,
    error: Error,
    /// In seconds.
    retry_after: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct Problem {
    /// It stays the same from version to version.
    code: &'static str,
    message: String,
    /// What to do.
    fix: Option<String>,
    /// The place in the SQL that was sent, in characters and from 1.
    line: Option<u64>,
    column: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct Refusal {
    error: Problem,
}

impl Failure {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error, retry_after: None }
    }

    pub fn later(error: Error, seconds: u64) -> Self {
        Self { status: StatusCode::TOO_MANY_REQUESTS, error, retry_after: Some(seconds) }
    }

    pub fn wrong_method() -> Self {
        let error = Error::new("request", "this path does not take that method");
        Self::new(StatusCode::METHOD_NOT_ALLOWED, error.fix("/api/v1/openapi.json describes the API"))
    }

    pub fn problem(&self) -> Problem {
        let error = &self.error;
        let place = error.place.as_ref().filter(|place| &*place.file == ORIGIN);
        let (line, column) = place.map(|place| (place.line, place.column)).unzip();
        Problem { code: error.code, message: error.message.clone(), fix: error.fix.clone(), line, column }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.class {
            Class::Person if error.code == "permission" => StatusCode::FORBIDDEN,
            Class::Person => StatusCode::BAD_REQUEST,
            Class::Retry => StatusCode::SERVICE_UNAVAILABLE,
            Class::Bug => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let wait = self.retry_after.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]);
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, wait, challenge, Json(Refusal { error: self.problem() })).into_response()
    }
}
