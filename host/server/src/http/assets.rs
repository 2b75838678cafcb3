//! The console's files, from the binary.

use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};
use weir_core::Error;

use super::failure::{Failure, Reply};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../console/dist");

pub async fn asset(method: Method, uri: Uri) -> Reply<Response> {
    let path =
        Some(uri.path().trim_start_matches('/')).filter(|path| !path.is_empty()).unwrap_or("index.html");
    let Some(file) = FILES.get_file(path) else {
        let error = Error::new("not-found", "there is nothing at this path");
        let fix = "the console is at /, and /api/v1/openapi.json describes the API";
        return Err(Failure::new(StatusCode::NOT_FOUND, error.fix(fix)));
    };
    if ![Method::GET, Method::HEAD].contains(&method) {
        return Err(Failure::wrong_method());
    }
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("woff2") => "font/woff2",
        _ => "text/plain; charset=utf-8",
    };
    // Those have the hash of their content in their names.
    let kept = if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
    Ok(([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, kept)], file.contents()).into_response())
}
