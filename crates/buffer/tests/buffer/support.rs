use std::future::pending;
use std::ops::Range;
use std::time::Duration;

use bson::{RawDocumentBuf, rawdoc};
use dynaport_buffer::{Buffer, Depth, Drain, DrainTotals, Redis};
use dynaport_dynamo::Dynamo;
use dynaport_layout::names::Prefix;
use dynaport_local::Local;
use dynaport_store::{Collection, Design, DocBuf, Namespace, Query, Settings, Store};
use dynaport_testkit::Valkey;
use futures::TryStreamExt;

pub const WAITING: &str = "dynaport::waiting:app.posts";

/// `app.posts`, keyed by `user` and `number`, and its buffer.
pub struct Setup {
    pub valkey: Valkey,
    pub local: Local,
    pub store: Store,
    pub redis: Redis,
    pub posts: Collection,
    pub buffer: Buffer,
}

impl Setup {
    pub async fn new() -> Self {
        let (valkey, local) = (Valkey::start(), Local::in_memory().unwrap());
        let store = open(&local).await;
        let design = Design::keyed_by(&["user"], &["number"]).waive_id();
        let posts = store.create_designed(&Namespace::new("app", "posts"), &design).await.unwrap();
        let redis = Redis::new(&valkey.url(), &Prefix::default()).unwrap();
        let buffer = Buffer::open(&redis, &posts).await.unwrap();
        Self { valkey, local, store, redis, posts, buffer }
    }

    pub fn drain(&self) -> Drain {
        Drain::new(&self.redis, &self.store)
    }

    pub async fn empty(&self) -> DrainTotals {
        self.drain().until_empty().run(pending()).await.unwrap()
    }

    pub async fn depth(&self) -> Depth {
        self.buffer.backlog().depth().await.unwrap()
    }

    /// In order of `_id`.
    pub async fn stored(&self) -> Vec<DocBuf> {
        let all = self.posts.find(Query::default().sorted(rawdoc! {"_id": 1})).await.unwrap();
        all.try_collect().await.unwrap()
    }

    /// Sends a command to Valkey, as an operator would.
    pub fn operate(&self, command: &mut redis::Cmd) {
        command.exec(&mut redis::Client::open(self.valkey.url()).unwrap()).unwrap();
    }
}

pub async fn open(local: &Local) -> Store {
    Store::open(Dynamo::embedded(local), Prefix::default(), Settings::default()).await.unwrap()
}

pub fn post(number: i32) -> RawDocumentBuf {
    rawdoc! {"_id": number, "user": number / 100, "number": number, "text": "hello"}
}

pub fn posts(numbers: Range<i32>) -> Vec<DocBuf> {
    numbers.map(|number| post(number).into()).collect()
}

pub async fn until(mut has_come: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !has_come().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("the moment never came");
}
