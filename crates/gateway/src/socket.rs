//! A client's socket, which can be watched for its closing while a command runs.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// A stream of bytes from a client, which can tell without being read that the client has gone.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// Whether the client has closed its end, as far as the runtime has heard. It must be cheap.
    fn is_closed(&self) -> bool;

    /// Has the task woken when the client closes. Waking it for other reasons does no harm.
    fn watch(&self, context: &mut Context<'_>);

    /// The gateway's end, if the stream has addresses.
    fn local_address(&self) -> Option<SocketAddr> {
        None
    }
}

impl Transport for TcpStream {
    fn is_closed(&self) -> bool {
        let ready = self.ready(Interest::READABLE).now_or_never();
        ready.is_some_and(|ready| ready.is_err() || ready.is_ok_and(|ready| ready.is_read_closed()))
    }

    /// While bytes are waiting, nothing wakes it.
    fn watch(&self, context: &mut Context<'_>) {
        let _ = self.poll_read_ready(context);
    }

    fn local_address(&self) -> Option<SocketAddr> {
        self.local_addr().ok()
    }
}

/// Clones share the socket. It lies beneath TLS and is watched without being read, so a closing shows even behind
/// messages that are still waiting.
#[derive(Clone)]
pub struct Socket(Arc<Mutex<dyn Transport>>);

impl Socket {
    pub fn new(stream: impl Transport) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    pub fn is_closed(&self) -> bool {
        self.lock().is_closed()
    }

    pub fn watch(&self, context: &mut Context<'_>) {
        self.lock().watch(context);
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        self.lock().local_address()
    }

    fn lock(&self) -> MutexGuard<'_, dyn Transport> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.lock()).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.lock()).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.lock().is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_shutdown(context)
    }
}
