//! A connection in memory that, like a socket, shows its closing without being read.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use dynaport_gateway::Transport;
use futures::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf, duplex};

const BUFFER_BYTES: usize = 1024 * 1024;

/// One end. Dropping either closes it.
pub struct Pipe {
    stream: DuplexStream,
    closing: Arc<(AtomicBool, AtomicWaker)>,
}

impl Pipe {
    pub fn pair() -> (Pipe, Pipe) {
        let ((near, far), closing) = (duplex(BUFFER_BYTES), Arc::default());
        (Pipe { stream: near, closing: Arc::clone(&closing) }, Pipe { stream: far, closing })
    }
}

impl Transport for Pipe {
    fn is_closed(&self) -> bool {
        self.closing.0.load(Relaxed)
    }

    fn watch(&self, context: &mut Context<'_>) {
        self.closing.1.register(context.waker());
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.closing.0.store(true, Relaxed);
        self.closing.1.wake();
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
