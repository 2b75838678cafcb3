//! What the errors of the network, of tiberius and of the server mean.

use std::io::{self, ErrorKind};

pub use tiberius::error::Error as Failure;
use weir_core::Error;

use super::address::Endpoint;

/// The code of an error that a fresh look at the catalog should explain.
pub const CHANGED: &str = "catalog-changed";
/// That of a query that has given up waiting for a lock, so that nothing queues behind it for long.
pub const LOCKED: &str = "locked";

/// Deadlocks, lock and snapshot conflicts, a lack of resources, shutdowns, failovers and Azure's reconfigurations.
const PASSING: &[u32] = &[
    596, 601, 615, 701, 802, 921, 922, 924, 926, 927, 942, 945, 952, 976, 978, 983, 988, 1204, 1205, 1219,
    3947, 3948, 3958, 3960, 3961, 4060, 4221, 6005, 8645, 8651, 10928, 10929, 10936, 17142, 17197, 17809,
    18401, 40143, 40197, 40501, 40540, 40549, 40613, 40671, 41301, 41839, 42108, 42109, 49918, 49919, 49920,
];

pub fn explain_io(error: io::Error, server: &Endpoint) -> Error {
    use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
    let message = match (error.get_ref().and_then(|cause| cause.downcast_ref()), error.kind()) {
        (Some(rustls::Error::InvalidCertificate(why)), _) => {
            let fix = "name the authority's PEM file in 'rootCertificate', set HostNameInCertificate, \
                       or accept any certificate with TrustServerCertificate=true";
            return Error::new("tls", format!("the certificate of {server} is not trusted: {why}")).fix(fix);
        }
        (Some(why), _) => format!("TLS with {server} failed: {why}"),
        (None, BrokenPipe | UnexpectedEof | ConnectionReset) => {
            format!("the connection to {server} was closed")
        }
        (None, TimedOut | WouldBlock) => format!("{server} does not answer"),
        (None, _) => format!("cannot talk to {server}: {error}"),
    };
    Error::retry("connect", message)
}

pub fn unreadable(why: impl std::fmt::Display, server: &Endpoint) -> Error {
    Error::new("protocol", format!("cannot read the answer of {server}: {why}"))
}

pub fn explain(failure: Failure, server: &Endpoint) -> Error {
    let said = match failure {
        Failure::Server(said) => said,
        Failure::Io { kind, message } => return explain_io(io::Error::new(kind, message), server),
        other => return Error::retry("connect", format!("cannot talk to {server}: {other}")),
    };
    let message = format!("SQL Server says: {} (error {})", said.message(), said.code());
    match said.code() {
        number if PASSING.contains(&number) || said.class() >= 20 => Error::retry("sqlserver", message),
        1222 => Error::retry(LOCKED, message),
        207 | 208 | 539 => Error::new(CHANGED, message),
        229 | 230 | 262 | 297 | 300 | 916 => {
            Error::new("rights", message).fix("`weir check` names the rights that are missing")
        }
        18456 | 18486..=18488 => {
            Error::new("login", message).fix("check the user and the password, or the token")
        }
        15517 | 33171 => Error::new("setup", message).fix(crate::script::ENTRA_OWNER_FIX),
        _ => Error::new("sqlserver", message),
    }
}
