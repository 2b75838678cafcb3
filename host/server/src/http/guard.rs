//! Keeps other sites' pages out: neither by a request of theirs, nor by a name of theirs that leads here.

use std::net::IpAddr;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use weir_core::{Error, names};

use super::App;
use super::connections::Peer;
use super::failure::Failure;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        // The editor writes its own style sheet.
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// What the server may be called, beside `localhost` and its addresses.
pub struct Hosts {
    pub names: Vec<String>,
    pub certificate: Option<CertificateDer<'static>>,
}

impl Hosts {
    fn include(&self, host: &str, reached: IpAddr) -> bool {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        let is_own =
            |address: IpAddr| address.is_loopback() || address.is_unspecified() || address == reached;
        let is_certified = || {
            let certificate = ParsedCertificate::try_from(self.certificate.as_ref()?).ok()?;
            verify_server_name(&certificate, &ServerName::try_from(host).ok()?).ok()
        };
        host.parse().is_ok_and(|address: IpAddr| is_own(address.to_canonical()))
            || self
                .names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|it| it.eq_ignore_ascii_case(host))
            || is_certified().is_some()
    }
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn check(request: &Request, hosts: &Hosts, peer: &Peer) -> Result<(), Error> {
    let headers = request.headers();
    // Browsers always name a host, and some health checks never do.
    let named = headers.get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    for host in named.chain(request.uri().authority().map(|it| it.as_str().as_bytes())) {
        let parsed = Authority::try_from(host).ok().filter(|it| !it.as_str().contains('@'));
        if !parsed.is_some_and(|it| hosts.include(it.host(), peer.reached)) {
            let error = Error::new("host", format!("this server is not known as {}", names::excerpt(host)));
            return Err(error.fix("if that name is its own, start `weir run` with --http-host NAME"));
        }
    }
    let is_own = |origin: &str| {
        let authority = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        authority.zip(text(headers, "host")).is_some_and(|(origin, host)| origin.eq_ignore_ascii_case(host))
    };
    // Such as the link in an alert.
    let follows_link = request.method() == Method::GET && text(headers, "sec-fetch-mode") == Some("navigate");
    let is_foreign = |site| !["same-origin", "none"].contains(&site) && !follows_link;
    if text(headers, "origin").is_none_or(is_own) && !text(headers, "sec-fetch-site").is_some_and(is_foreign)
    {
        return Ok(());
    }
    Err(Error::new("origin", "requests from another origin are refused")
        .fix("a proxy in front of Weir must pass the Host header on as it came"))
}

pub async fn guard(
    State(service): App,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match check(&request, &service.hosts, &peer) {
        Ok(()) => next.run(request).await,
        Err(error) => Failure::new(StatusCode::FORBIDDEN, error).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
