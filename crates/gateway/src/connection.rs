//! One client's messages, each answered before the next is read.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Buf;
use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{Code, Error, Number};
use dynaport_wire::{Compressor, Header, Message};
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
    /// Its reply is compressed as it was.
    compressor: Option<Compressor>,
}

/// No other connection can go on with a transaction that is pinned to this one.
impl<S> Drop for Connection<'_, S> {
    fn drop(&mut self) {
        let pinned = self.client.pinned_transaction.get().and_then(|pinned| pinned.lock().ok()?.take());
        if let Some(id) = pinned.filter(|id| self.gateway.sessions.abort(id).is_ok()) {
            self.gateway.cursors.end_transaction(&id);
        }
    }
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Connection<'a, S> {
    pub fn new(gateway: &'a Gateway, client: Client, stream: S) -> Self {
        Self {
            gateway,
            client,
            stream: BufReader::new(stream),
            header: Header::default(),
            payload: Vec::new(),
            compressor: None,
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
        let limit = self.message_limit();
        match Compressor::unwrap(&mut self.header, &mut self.payload, limit) {
            Ok(compressor) => self.compressor = compressor,
            Err(error) => return Ok(Err(error)),
        }
        let wants_reply = Message::wants_reply(self.header, &self.payload);
        self.client.set_expects_reply(wants_reply);
        loop {
            let (reply, has_more) = match Message::parse(self.header, &self.payload) {
                Ok(message) => {
                    let reply = dispatch(self.gateway, &self.client, &message).await;
                    let has_more =
                        message.allows_exhaust && wants_reply && invites_repeat(&message, reply.as_doc());
                    (reply, has_more && !self.gateway.stopping.is_cancelled())
                }
                Err(error) if error.code == Code::ProtocolError => return Ok(Err(error)),
                Err(error) => (error_reply(&error).finish(), false),
            };
            // A reply to a client that has gone would reset the connection, and lose any `w: 0` writes behind this one.
            if !wants_reply || self.client.socket.is_closed() {
                return Ok(Ok(()));
            }
            timeout(self.gateway.limits.transfer, self.write(&reply, has_more)).await??;
            if !has_more {
                return Ok(Ok(()));
            }
        }
    }

    fn message_limit(&self) -> usize {
        if self.is_anonymous() { ANONYMOUS_MESSAGE_BYTES } else { MESSAGE_BYTES }
    }

    async fn read(&mut self) -> io::Result<Result<(), Error>> {
        self.stream.read_exact(&mut self.header.0).await?;
        self.compressor = None;
        let length = match self.header.payload_length(self.message_limit()) {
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

    async fn write(&mut self, reply: &DocBuf, has_more: bool) -> io::Result<()> {
        let header = self.header.reply(reply.as_bytes().len(), has_more);
        match self.compressor {
            None => self.stream.write_all_buf(&mut Buf::chain(&header[..], reply.as_bytes())).await?,
            Some(compressor) => {
                self.stream.write_all(&compressor.wrap(&[&header, reply.as_bytes()].concat())).await?
            }
        }
        self.stream.flush().await
    }

    /// Says why, and closes.
    async fn refuse(mut self, error: Error) -> io::Result<()> {
        tracing::warn!("closing the connection from {}: {error}", self.client.address);
        let farewell = async {
            self.write(&error_reply(&error).finish(), false).await?;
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

/// Whether the client would send the same message again: a `getMore` of an open cursor, or a `hello` that waits.
fn invites_repeat(message: &Message<'_>, reply: Doc<'_>) -> bool {
    let cursor =
        reply.get("cursor").and_then(Value::as_document).filter(|cursor| cursor.get("nextBatch").is_some());
    cursor.and_then(|cursor| Number::whole(cursor.get("id")?)).is_some_and(|id| id != 0)
        || message.body.get("maxAwaitTimeMS").and_then(Number::whole).is_some_and(|millis| millis > 0)
            && reply.get("topologyVersion").is_some()
            && reply.get("topologyVersion") == message.body.get("topologyVersion")
}
