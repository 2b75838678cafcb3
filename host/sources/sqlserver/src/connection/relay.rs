//! Runs tiberius without giving it the socket: it writes its requests here, and reads the replies that it is handed.

use std::collections::VecDeque;
use std::io::{Read, Result};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::{AsyncRead, AsyncWrite};
use parking_lot::Mutex;

use super::wire::{REPLY, packets};

#[derive(Default)]
struct Mail {
    request: Vec<u8>,
    reply: VecDeque<u8>,
}

#[derive(Clone, Default)]
pub struct Relay(Arc<Mutex<Mail>>);

impl Relay {
    /// Runs `work` to its end. `exchange` takes the packets of each request, and returns the message that answers it.
    pub fn run<T>(
        &self,
        work: impl Future<Output = T>,
        mut exchange: impl FnMut(Vec<u8>) -> weir_core::Result<Vec<u8>>,
    ) -> weir_core::Result<T> {
        let mut work = pin!(work);
        loop {
            if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return Ok(outcome);
            }
            let request = std::mem::take(&mut self.0.lock().request);
            if !request.is_empty() {
                let reply = packets(REPLY, &exchange(request)?);
                self.0.lock().reply = reply.into();
            }
        }
    }
}

impl AsyncRead for Relay {
    /// Reading past the last reply is the end of the stream.
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, out: &mut [u8]) -> Poll<Result<usize>> {
        let mut mail = self.0.lock();
        if mail.request.is_empty() { Poll::Ready(mail.reply.read(out)) } else { Poll::Pending }
    }
}

impl AsyncWrite for Relay {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        self.0.lock().request.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }
}
