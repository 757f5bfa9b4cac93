//! Listening, and stopping without cutting a command short.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dynaport_metrics::Metrics;
use dynaport_store::Store;
use futures::stream::{self, Stream, StreamExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::connection::Connection;
use crate::gateway::{Gateway, GatewayProbe};
use crate::socket::Socket;
use crate::{Limits, Recorder, Tls, Topology, Transport, Users};

/// Pools open their connections all at once.
const BACKLOG: u32 = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// The wait after a failed accept. The usual cause, a lack of file descriptors, does not pass at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub struct Config {
    /// Without them, anyone who can connect may read and write.
    pub users: Option<Users>,
    /// With it, every connection must use TLS.
    pub tls: Option<Tls>,
    pub limits: Limits,
    pub topology: Topology,
    /// Counts the shapes of commands.
    pub recorder: Option<Recorder>,
    /// Times each command, and watches the gateway and its store.
    pub metrics: Option<Arc<Metrics>>,
}

/// ```no_run
/// # async fn example(store: dynaport_store::Store) -> std::io::Result<()> {
/// use dynaport_gateway::{Config, Server};
///
/// let server = Server::bind(([127, 0, 0, 1], 0).into(), Config::default())?;
/// println!("mongodb://{}", server.address()?);
/// server.serve(store, std::future::pending()).await;
/// # Ok(())
/// # }
/// ```
pub struct Server {
    listener: TcpListener,
    config: Config,
}

impl Server {
    pub fn bind(address: SocketAddr, config: Config) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Connections inherit it, so that those of a machine that has vanished are closed in the end.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        Ok(Self { listener: socket.listen(BACKLOG)?, config })
    }

    /// For a topology that names the address, which is known only once the server is bound.
    pub fn presenting(self, topology: Topology) -> Self {
        Self { config: Config { topology, ..self.config }, ..self }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop` is ready, and then lets running commands finish. Closing the store is the caller's job.
    pub async fn serve(self, store: Store, stop: impl Future<Output = ()>) {
        let Self { listener, config } = self;
        let arrivals = stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
        // It fails only for a connection that is already broken, which the first read then shows.
        let arrivals =
            arrivals.inspect(|arrival| arrival.iter().for_each(|(stream, _)| _ = stream.set_nodelay(true)));
        Self::serve_connections(arrivals, config, store, stop).await;
    }

    /// As [`serve`](Self::serve), for connections that come from elsewhere than a TCP listener, such as pipes in memory.
    pub async fn serve_connections(
        arrivals: impl Stream<Item = io::Result<(impl Transport, SocketAddr)>> + Send,
        config: Config,
        store: Store,
        stop: impl Future<Output = ()>,
    ) {
        let (mut arrivals, Config { users, tls, limits, topology, recorder, metrics }) =
            (Box::pin(arrivals.fuse()), config);
        let gateway = Arc::new(Gateway { topology, recorder, metrics, ..Gateway::new(store, users, limits) });
        let (stopping, mut connections, mut accepted) = (gateway.stopping.clone(), JoinSet::new(), 0);
        if let Some(metrics) = &gateway.metrics {
            metrics.watch(GatewayProbe(Arc::downgrade(&gateway)));
        }
        let (mut stop, mut sweeps) = (pin!(stop), interval(SWEEP_INTERVAL));
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                _ = sweeps.tick() => gateway.sweep(),
                Some(arrival) = arrivals.next() => match arrival {
                    Ok((stream, address)) => {
                        accepted += 1;
                        let client = Client::new(accepted, address, Socket::new(stream));
                        gateway.operations.connect(&client);
                        connections.spawn(attend(gateway.clone(), client, tls.clone(), stopping.child_token()));
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(arrivals);
        stopping.cancel();
        if timeout(limits.drain, async { while connections.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!("{} commands did not finish within {:?}", connections.len(), limits.drain);
            gateway.halted.store(true, Relaxed);
            connections.shutdown().await;
        }
    }
}

async fn attend(gateway: Arc<Gateway>, client: Client, tls: Option<Tls>, stopping: CancellationToken) {
    let (address, stream) = (client.address, client.socket.clone());
    let served = async {
        let Some(tls) = tls else { return Connection::new(&gateway, client, stream).serve(&stopping).await };
        match stopping.run_until_cancelled(tls.accept(stream)).await {
            Some(stream) => Connection::new(&gateway, client, stream?).serve(&stopping).await,
            None => Ok(()),
        }
    };
    match served.await {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!("the connection from {address} failed TLS: {error}");
        }
        Err(error) => tracing::debug!("the connection from {address} ended: {error}"),
        Ok(()) => {}
    }
}
