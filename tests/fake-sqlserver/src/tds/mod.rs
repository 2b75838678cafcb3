//! The TDS protocol, versions 7.4 and 8.

mod login;
mod request;
pub mod response;
pub mod transport;
mod values;

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::error::{HANG_UP, Outcome, fault};
use crate::server::Server;

/// Serves a connection until it ends.
pub fn serve(server: &Arc<Server>, socket: TcpStream) {
    let id = server.last_session.fetch_add(1, Ordering::Relaxed);
    let _ = login::accept(server, id, socket).and_then(|mut session| request::serve(&mut session));
    server.disconnect(|other, _| other == id);
    server.clients.lock().remove(&id);
}

/// Reads the fields of a message, which are little-endian.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Outcome<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| fault(HANG_UP, "A message is cut short."))
    }

    fn number(&mut self, width: usize) -> Outcome<usize> {
        Ok(self.bytes(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    /// UTF-16 of `count` units.
    fn text(&mut self, count: usize) -> Outcome<String> {
        Ok(String::from_utf16_lossy(&crate::data::cast::wide_text(self.bytes(2 * count)?)))
    }
}
