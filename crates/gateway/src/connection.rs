//! One client's messages, each answered before the next is read.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Buf;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error};
use dynaport_wire::{Header, Message};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::dispatch::dispatch;
use crate::gateway::Gateway;
use crate::limits::{ANONYMOUS_MESSAGE_BYTES, MESSAGE_BYTES};
use crate::reply::error_reply;

/// An idle connection keeps no more than this of the buffer that its last message needed.
const KEPT_BYTES: usize = 16 * 1024;
/// How long a refused client has to read why.
const LINGER: Duration = Duration::from_secs(2);

pub struct Connection<'a, S> {
    gateway: &'a Gateway,
    client: Client,
    stream: BufReader<S>,
    /// Of the latest message.
    header: Header,
    payload: Vec<u8>,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Connection<'a, S> {
    pub fn new(gateway: &'a Gateway, client: Client, stream: S) -> Self {
        Self {
            gateway,
            client,
            stream: BufReader::new(stream),
            header: Header::default(),
            payload: Vec::new(),
        }
    }

    /// Ends when the client leaves or breaks the protocol, or between two commands once the server is stopping.
    pub async fn serve(mut self, stopping: &CancellationToken) -> io::Result<()> {
        let Ok(_place) = self.gateway.connection_permits.try_acquire() else {
            let message = format!(
                "the gateway's limit of {} connections is reached; shrink the pools, or raise --max-connections",
                self.gateway.limits.connections
            );
            timeout(LINGER, self.stream.read_exact(&mut self.header.0)).await??;
            return self.refuse(Error::new(Code::OperationFailed, message)).await;
        };
        let mut stopped = pin!(stopping.cancelled());
        loop {
            let has_message = tokio::select! {
                biased;
                () = &mut stopped => false,
                has_message = self.wait() => has_message?,
            };
            if !has_message {
                return timeout(LINGER, self.stream.shutdown()).await?;
            }
            if let Err(error) = self.answer().await? {
                return self.refuse(error).await;
            }
            self.payload.clear();
            self.payload.shrink_to(KEPT_BYTES);
        }
    }

    /// False if the client has left.
    async fn wait(&mut self) -> io::Result<bool> {
        let arrived = match self.is_anonymous() {
            true => timeout(self.gateway.limits.anonymous_idle, self.stream.fill_buf()).await??,
            false => self.stream.fill_buf().await?,
        };
        Ok(!arrived.is_empty())
    }

    /// The inner error is one that the connection cannot survive.
    async fn answer(&mut self) -> io::Result<Result<(), Error>> {
        if let Err(error) = timeout(self.gateway.limits.transfer, self.read()).await?? {
            return Ok(Err(error));
        }
        let wants_reply = Message::wants_reply(self.header, &self.payload);
        self.client.set_expects_reply(wants_reply);
        let reply = match Message::parse(self.header, &self.payload) {
            Ok(message) => dispatch(self.gateway, &self.client, &message).await,
            Err(error) if error.code == Code::ProtocolError => return Ok(Err(error)),
            Err(error) => error_reply(&error).finish(),
        };
        // A reply to a client that has gone would reset the connection, and lose any `w: 0` writes behind this one.
        if wants_reply && !self.client.socket.is_closed() {
            timeout(self.gateway.limits.transfer, self.write(&reply)).await??;
        }
        Ok(Ok(()))
    }

    async fn read(&mut self) -> io::Result<Result<(), Error>> {
        self.stream.read_exact(&mut self.header.0).await?;
        let limit = if self.is_anonymous() { ANONYMOUS_MESSAGE_BYTES } else { MESSAGE_BYTES };
        let length = match self.header.payload_length(limit) {
            Ok(length) => length,
            Err(error) if self.is_anonymous() => {
                return Ok(Err(Error::new(
                    error.code,
                    format!("{error}, which holds until it has logged in"),
                )));
            }
            Err(error) => return Ok(Err(error)),
        };
        // The buffer grows as the bytes arrive, so a header with a false length allocates nothing.
        let arrived = (&mut self.stream).take(length as u64).read_to_end(&mut self.payload).await?;
        if arrived < length { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(Ok(())) }
    }

    async fn write(&mut self, reply: &DocBuf) -> io::Result<()> {
        let header = self.header.reply(reply.as_bytes().len());
        self.stream.write_all_buf(&mut Buf::chain(&header[..], reply.as_bytes())).await?;
        self.stream.flush().await
    }

    /// Says why, and closes.
    async fn refuse(mut self, error: Error) -> io::Result<()> {
        tracing::warn!("closing the connection from {}: {error}", self.client.address);
        let farewell = async {
            self.write(&error_reply(&error).finish()).await?;
            self.stream.shutdown().await?;
            // Closing with bytes unread resets the connection, and the client would lose the reply.
            tokio::io::copy_buf(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
        };
        timeout(LINGER, farewell).await?
    }

    fn is_anonymous(&self) -> bool {
        self.gateway.users.is_some() && self.client.user.get().is_none()
    }
}
