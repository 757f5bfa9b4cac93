//! One interface to every kind of source.

use std::num::NonZeroU32;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, thread};

use dynaport_mql::Namespace;
use futures::FutureExt;
use tokio::sync::mpsc::{self, Receiver};

use crate::catalog::CollectionList;
use crate::files::Files;
use crate::live::{self, Server};
use crate::{
    Batch, Cluster, Collection, Error, OpenOptions, Range, RecordLocation, Replica, Selection, Slice,
};

/// How many batches a reader may run ahead of its consumer.
const READ_AHEAD: usize = 4;

/// Where a read puts its batches. An error is the last message.
pub type BatchSender = mpsc::Sender<Result<Batch, Error>>;

/// A slice, with its index among those asked for and the collection that it names.
pub struct SliceRead<'a> {
    pub index: usize,
    pub slice: &'a Slice,
    pub collection: &'a Collection,
}

/// What it takes to read one range of a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadScope {
    /// A server, or a plain `.bson` file: reading begins at the range.
    Direct,
    /// A compressed file, an export or the buckets of a time series: the collection's file, from its start.
    WholeFile,
    /// An archive: every collection, so it pays to read many in one pass.
    WholeSource,
}

/// A dump, an export or a live server. It is only ever read.
#[derive(Clone)]
pub struct Source(Arc<Opened>);

struct Opened {
    description: String,
    collections: Vec<Collection>,
    warnings: Vec<String>,
    unread: Vec<String>,
    backend: Backend,
}

#[derive(Clone)]
enum Backend {
    Files(Arc<Files>),
    /// Any MongoDB, even one that cannot be followed.
    Server(Arc<Server>),
    Live(Replica),
}

impl Source {
    /// Opens a URI, a path, or `-` for standard input, and lists the selected collections.
    pub async fn open(spec: &str, selection: &Selection) -> Result<Self, Error> {
        Self::open_with(spec, selection, OpenOptions::default()).await
    }

    pub async fn open_with(spec: &str, selection: &Selection, options: OpenOptions) -> Result<Self, Error> {
        let mut catalog = CollectionList::new(selection.clone());
        options.check_names()?;
        catalog.options = options;
        let path = PathBuf::from(spec);
        let (description, backend) = if live::resembles_uri(spec) && !path.exists() {
            let server = Server::open(spec, &mut catalog).await?;
            (server.describe().to_owned(), Backend::Server(server.into()))
        } else {
            let opening =
                tokio::task::spawn_blocking(move || Ok((Files::open(&path, &mut catalog)?, catalog)));
            let files;
            (files, catalog) = opening.await.unwrap_or_else(|_| Err(Error::panicked()))?;
            (spec.to_owned(), Backend::Files(files.into()))
        };
        catalog.options.check_names_were_used(&description)?;
        let unread = std::mem::take(&mut catalog.unread);
        let (collections, warnings) = catalog.finish(&description)?;
        Ok(Self(Arc::new(Opened { description, collections, warnings, unread, backend })))
    }

    pub(crate) fn live(replica: Replica, collections: Vec<Collection>) -> Self {
        let description = replica.describe().to_owned();
        Self(Arc::new(Opened {
            description,
            collections,
            warnings: Vec::new(),
            unread: Vec::new(),
            backend: Backend::Live(replica),
        }))
    }

    /// The path, or the URI without its credentials and options.
    pub fn describe(&self) -> &str {
        &self.0.description
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.0.backend, Backend::Files(_))
    }

    /// The same server, for following. It fails unless there is one that can be followed.
    pub async fn replica(&self) -> Result<Replica, Error> {
        match &self.0.backend {
            Backend::Server(server) => Cluster::on(server.clone()).await.map(Replica::new),
            Backend::Live(replica) => Ok(replica.clone()),
            Backend::Files(_) => Err(Cluster::not_a_server(self.describe())),
        }
    }

    /// Sorted by namespace, and never empty.
    pub fn collections(&self) -> &[Collection] {
        &self.0.collections
    }

    /// What was left out or changed while listing the collections.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Those of the warnings that name data which is not read. With any, a migration is not complete.
    pub fn unread(&self) -> &[String] {
        &self.0.unread
    }

    /// Warnings of what the documents that were read so far left open to guessing.
    pub fn guesses(&self) -> Vec<String> {
        if let Backend::Files(files) = &self.0.backend { files.guesses() } else { Vec::new() }
    }

    /// Whether this is an export that does not say which database it came from.
    pub fn assumes_database(&self, namespace: &Namespace) -> bool {
        matches!(&self.0.backend, Backend::Files(files) if files.assumes_database(namespace))
    }

    /// Caps the documents a second that this process reads from a server. The first cap stands.
    pub fn cap_reads(&self, per_second: NonZeroU32) {
        match &self.0.backend {
            Backend::Files(_) => {}
            Backend::Server(server) => server.cap_reads(per_second),
            Backend::Live(replica) => replica.cap_reads(per_second),
        }
    }

    pub fn reach(&self, namespace: &Namespace) -> Result<ReadScope, Error> {
        Ok(match &self.0.backend {
            Backend::Files(files) => files.reach(self.collection(namespace)?),
            Backend::Server(_) | Backend::Live(_) => ReadScope::Direct,
        })
    }

    /// Cuts a collection into at most `max` ranges that together hold every document once. The cuts come
    /// from a random sample, so save them to resume. Small collections are one range, and so are files:
    /// only a reader can find where to cut those, with [`Range::cut_at`].
    pub async fn split(&self, namespace: &Namespace, max: usize) -> Result<Vec<Range>, Error> {
        let collection = self.collection(namespace)?;
        match &self.0.backend {
            Backend::Files(_) => Ok(vec![Range::default()]),
            Backend::Server(server) => server.split(collection, max).await,
            Backend::Live(replica) => replica.split(collection, max).await,
        }
    }

    /// Streams the slices, each in order; their batches may interleave. An error is the last message.
    /// Dropping the receiver stops the read. A live source must be read from within a Tokio runtime.
    pub fn read(&self, slices: Vec<Slice>) -> Receiver<Result<Batch, Error>> {
        let (sender, receiver) = mpsc::channel(READ_AHEAD);
        let source = self.clone();
        match self.0.backend.clone() {
            Backend::Files(files) => {
                thread::spawn(move || source.read_files(&files, &slices, &sender));
            }
            Backend::Server(server) => {
                tokio::spawn(async move {
                    forward_failure(async { server.read(source.requests(&slices)?, &sender).await }, &sender)
                        .await;
                });
            }
            Backend::Live(replica) => {
                tokio::spawn(async move {
                    forward_failure(
                        async { replica.read(source.requests(&slices)?, &sender).await },
                        &sender,
                    )
                    .await;
                });
            }
        }
        receiver
    }

    /// Where a record is, for a message: `dump/shop/orders.bson, byte 1234`.
    pub fn locate(&self, namespace: &Namespace, location: RecordLocation) -> String {
        match &self.0.backend {
            Backend::Files(files) => files.locate(namespace, location),
            Backend::Server(_) | Backend::Live(_) => None,
        }
        .unwrap_or_else(|| self.describe().to_owned())
    }

    fn read_files(&self, files: &Files, slices: &[Slice], sender: &BatchSender) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| files.read(self.requests(slices)?, sender)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::panicked())) {
            // Sending fails only if nobody is left to tell.
            let _ = sender.blocking_send(Err(error));
        }
    }

    fn requests<'a>(&'a self, slices: &'a [Slice]) -> Result<Vec<SliceRead<'a>>, Error> {
        let request = |(index, slice): (usize, &'a Slice)| {
            Ok(SliceRead { index, slice, collection: self.collection(&slice.namespace)? })
        };
        slices.iter().enumerate().map(request).collect()
    }

    fn collection(&self, namespace: &Namespace) -> Result<&Collection, Error> {
        match self.collections().binary_search_by(|collection| collection.namespace.cmp(namespace)) {
            Ok(index) => Ok(&self.collections()[index]),
            Err(_) => Err(Error::at(self.describe(), format!("there is no collection {namespace}"))),
        }
    }
}

/// Reads until the receiver is dropped, and tells it of an error or a panic.
async fn forward_failure(reading: impl Future<Output = Result<(), Error>>, sender: &BatchSender) {
    let outcome = tokio::select! {
        biased;
        () = sender.closed() => return,
        outcome = AssertUnwindSafe(reading).catch_unwind() => outcome,
    };
    if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::panicked())) {
        let _ = sender.send(Err(error)).await;
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.describe()).finish()
    }
}
