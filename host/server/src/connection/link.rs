//! Messages to and from one client, for a thread that may block.

use bytes::{Buf, BytesMut};
use pgwire::messages::{DecodeContext, PgWireBackendMessage, PgWireFrontendMessage, ProtocolVersion};
use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use weir_core::{Error, Result, ResultExt};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const FLUSH_BYTES: usize = 64 << 10;
/// The code of errors after which the connection cannot go on.
pub const BROKEN: &str = "protocol";

pub struct Link {
    stream: MaybeTls,
    runtime: Handle,
    unread: BytesMut,
    unsent: BytesMut,
}

impl Link {
    pub fn new(stream: MaybeTls, unread: BytesMut, runtime: Handle) -> Self {
        Self { stream, runtime, unread, unsent: BytesMut::new() }
    }

    fn fill(&mut self, bytes: usize) -> Result<()> {
        while self.unread.len() < bytes {
            self.unread.reserve(8 << 10);
            let read = self.runtime.block_on(self.stream.read_buf(&mut self.unread));
            read.ok().filter(|&read| read > 0).ok_or_else(|| Error::new(BROKEN, "the client has gone"))?;
        }
        Ok(())
    }

    /// The next message, and whether the text of a statement in it is UTF-8.
    pub fn receive(&mut self) -> Result<(PgWireFrontendMessage, bool)> {
        self.fill(5)?;
        let length = (&self.unread[1..]).get_u32() as usize;
        if !(4..=MAX_MESSAGE_BYTES).contains(&length) {
            return Err(Error::new(BROKEN, format!("a message is at most {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        self.fill(1 + length)?;
        let mut frame = self.unread.split_to(1 + length);
        let texts = frame[5..].split(|&byte| byte == 0).take(if frame[0] == b'P' {
            2
        } else {
            usize::from(frame[0] == b'Q')
        });
        let is_text = texts.map(std::str::from_utf8).all(|text| text.is_ok());
        let mut context = DecodeContext::new(ProtocolVersion::default());
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
        // The decoder trusts the counts within a message.
        let decoded = std::panic::catch_unwind(move || {
            PgWireFrontendMessage::decode(&mut frame, &context).ok().flatten()
        });
        decoded
            .ok()
            .flatten()
            .map(|message| (message, is_text))
            .ok_or_else(|| Error::new(BROKEN, "a message is malformed"))
    }

    pub fn send(&mut self, message: PgWireBackendMessage) -> Result<()> {
        message.encode(&mut self.unsent).or_fail(BROKEN, || "cannot send a message".into())?;
        if self.unsent.len() < FLUSH_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
        let Self { stream, runtime, unsent, .. } = self;
        let sent = runtime.block_on(async { stream.write_all_buf(unsent).await.and(stream.flush().await) });
        sent.or_fail(BROKEN, || "the client has gone".into())
    }
}
