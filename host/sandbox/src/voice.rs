//! What a guest logs and prints, on its way to Weir's log and to the ledger.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::Plugin;
use crate::contract::weir::plugin::logging::{self, Level};
use crate::instance::Host;
use crate::trap::shorten;

/// Of what one call prints to a stream. Beyond it, the older half is dropped.
const PRINTED_BYTES: usize = 256 << 10;

/// When the present second began, and the messages in it.
#[derive(Default)]
pub struct LogRate(Mutex<Option<(Instant, u64)>>);

impl Plugin {
    pub(crate) fn log(&self, level: Level, message: &str) {
        if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
            return;
        }
        let (name, most) = (&self.name, self.limits.log_rate);
        let count = {
            let mut second = self.log_rate.0.lock();
            second.take_if(|(began, _)| began.elapsed() >= Duration::from_secs(1));
            let (_, count) = second.get_or_insert_with(|| (Instant::now(), 0));
            *count += 1;
            *count
        };
        let flow = self.account.caller.as_ref().map(|caller| caller.name.as_str());
        if count == most + 1 && most > 0 {
            let notice = format!("logs more than its 'logRate' ({most} a second); the rest is dropped");
            tracing::warn!(plugin = name, flow, "plugin {name} {notice}");
            self.account.note(name, "warn", format!("it {notice}"));
        }
        if count > most {
            return;
        }
        let message = shorten(message);
        match level {
            Level::Debug => tracing::debug!(plugin = name, flow, "plugin {name}: {message}"),
            Level::Info => tracing::info!(plugin = name, flow, "plugin {name}: {message}"),
            Level::Warn | Level::Error => tracing::warn!(plugin = name, flow, "plugin {name}: {message}"),
        }
        self.account.note(name, ["debug", "info", "warn", "error"][level as usize], message);
    }

    pub(crate) fn log_lines(&self, text: &str) {
        text.lines().filter(|line| !line.trim().is_empty()).for_each(|line| self.log(Level::Info, line));
    }
}

impl logging::Host for Host {
    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        // An error is held back until the call ends: a trap takes the last one as its reason.
        let due =
            if level == Level::Error { self.last_error.replace(shorten(&message)) } else { Some(message) };
        due.inspect(|message| self.plugin.log(level, message));
        Ok(())
    }
}

/// Standard output or error.
#[derive(Clone, Default)]
pub struct Printed(Arc<Mutex<Vec<u8>>>);

impl Printed {
    pub fn take(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *self.0.lock())).into_owned()
    }

    fn add(&self, bytes: &[u8]) {
        let mut printed = self.0.lock();
        printed.extend_from_slice(&bytes[bytes.len().saturating_sub(PRINTED_BYTES)..]);
        if printed.len() > PRINTED_BYTES {
            *printed = printed[printed.len() - PRINTED_BYTES / 2..].to_vec();
        }
    }
}

impl IsTerminal for Printed {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Printed {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl OutputStream for Printed {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.add(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(PRINTED_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Printed {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Printed {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<std::io::Result<usize>> {
        self.add(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
