//! What the engine needs of a cluster of other machines. The `cluster` feature supplies it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Executor {
    pub address: String,
    pub threads: usize,
}

pub trait Scheduler: Send + Sync {
    /// As of a moment ago.
    fn executors(&self) -> Result<Vec<Executor>>;

    /// The same, once there are any. Fails if there have been none for long, or once it is `given_up`.
    fn await_executors(&self, given_up: &AtomicBool) -> Result<Vec<Executor>>;

    /// Gives what [`Worker::run`](crate::Worker::run) makes of `task` on some executor, where it may run more
    /// than once. Fails if the scheduler is lost, if no executor is left for long, or once `check_wanted` does.
    fn run(&self, task: &[u8], check_wanted: &mut dyn FnMut() -> Result<()>) -> Result<Vec<u8>>;
}

/// Is given a host and a port. Does no I/O.
pub type Connect = fn(&str) -> Result<Arc<dyn Scheduler>>;

static CONNECT: OnceLock<Connect> = OnceLock::new();

pub fn register(connect: Connect) {
    CONNECT.get_or_init(|| connect);
}

pub fn connector() -> Result<Connect> {
    CONNECT.get().copied().ok_or_else(|| {
        Error::new("feature", "this `weir` was built without clusters of the type BALLISTA")
            .fix("use the release archive, or build it with `--features cluster`")
    })
}

/// `HOST:PORT`, from that or from a `df://` URL.
pub fn parse_address(text: &str) -> Option<&str> {
    let address = text.strip_prefix("df://").unwrap_or(text).trim_end_matches('/');
    let (host, port) = address.rsplit_once(':')?;
    let is_host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(numbers) => numbers.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    };
    let is_port =
        port.bytes().all(|it| it.is_ascii_digit()) && port.parse::<u16>().is_ok_and(|port| port > 0);
    (is_host && is_port).then_some(address)
}
