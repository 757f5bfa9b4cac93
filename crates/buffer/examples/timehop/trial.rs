//! One key and one way of writing, on a table of its own.

use std::future::pending;
use std::time::Duration;

use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::{Credentials, Region};
use aws_sdk_dynamodb::types::AttributeValue;
use bson::{DateTime, RawDocumentBuf, rawdoc};
use dynaport_buffer::{Buffer, Drain, Redis};
use dynaport_dynamo::Dynamo;
use dynaport_layout::names::{PARTITION_KEY, Prefix, SORT_KEY};
use dynaport_layout::partition::BURST_SECONDS;
use dynaport_local::{Conditions, Local, ManualClock, Model};
use dynaport_store::{Bucket, Collection, Design, KeyPart, Namespace, Settings, Store};
use dynaport_testkit::Valkey;
use futures::{StreamExt, stream};

const POSTS_PER_USER: usize = 5000;
const FIRST_POST: i64 = 1_177_977_600_000;
const SEVEN_YEARS: i64 = 7 * 365 * 24 * 3600 * 1000;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    User,
    UserAndDay,
}

#[derive(clap::Args)]
pub struct Table {
    #[arg(long, default_value_t = 20)]
    partitions: u64,

    /// Write units a second for each partition. Timehop's 100 TB left it about two
    #[arg(long, default_value_t = 2)]
    share: u64,

    /// Writes in flight, whether direct or drained
    #[arg(long, default_value_t = 64)]
    window: usize,

    /// Seconds that are not counted
    #[arg(long, default_value_t = 15)]
    warm_up: u64,

    /// Seconds that are
    #[arg(long, default_value_t = 60)]
    seconds: u64,
}

impl Table {
    /// Posts written over capacity provisioned; a post is one unit. With no depth, there is no buffer.
    pub async fn usable_share(&self, key: Key, depth: Option<u64>, valkey: &Valkey) -> f64 {
        let (local, time) = (Local::in_memory().unwrap(), ManualClock::default());
        let store =
            Store::open(Dynamo::embedded(&local), Prefix::default(), Settings::default()).await.unwrap();
        let posts = create(&store, key).await;
        let redis = Redis::new(&valkey.url(), &Prefix::default()).unwrap().allow_volatile();
        let buffer = Buffer::open(&redis, &posts).await.unwrap();
        let mut sign_ups = sign_ups();
        let mut fill = async |depth: u64| {
            let room = depth - buffer.backlog().depth().await.unwrap().unwritten();
            for start in (0..room as usize).step_by(POSTS_PER_USER) {
                let next = Vec::from_iter(sign_ups.by_ref().take(POSTS_PER_USER.min(room as usize - start)));
                buffer.push(next).await.unwrap();
                tokio::task::yield_now().await;
            }
        };
        fill(depth.unwrap_or(0)).await;

        let (partitions, write_capacity) = (self.partitions, self.partitions * self.share);
        let model = Some(Model::Classic);
        local
            .set_conditions(Conditions {
                model,
                partitions,
                write_capacity,
                clock: time.clock(),
                ..Conditions::default()
            })
            .unwrap();
        self.spend_burst(&local, &posts).await;

        let drain = Drain::new(&redis, &store).with_window(self.window).without_receipts();
        let write = async {
            let Some(depth) = depth else {
                let insert = async |post| drop(posts.insert_one(post).await.unwrap());
                return stream::iter(self::sign_ups()).for_each_concurrent(self.window, insert).await;
            };
            let produce = async {
                loop {
                    tokio::time::sleep(SECOND).await;
                    fill(depth).await;
                }
            };
            let _: (_, ()) = tokio::join!(drain.run(pending()), produce);
        };
        // The table's clock stood still while its burst was spent. From here on it keeps real time.
        let count_after = async |seconds| {
            let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + SECOND, SECOND);
            for _ in 0..seconds {
                time.advance(SECOND);
                ticks.tick().await;
            }
            posts.statistics().await.unwrap().documents
        };
        let measure = async {
            let before = count_after(self.warm_up).await;
            (count_after(self.seconds).await - before) as f64 / (write_capacity * self.seconds) as f64
        };
        tokio::select! {
            () = write => unreachable!("sign-ups never end"),
            share = measure => share,
        }
    }

    /// An idle table has saved five minutes of capacity, which would hide any throttling for as long.
    async fn spend_burst(&self, local: &Local, posts: &Collection) {
        let config = aws_sdk_dynamodb::Config::builder()
            .http_client(local.http_client())
            .endpoint_url("http://localhost")
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("any", "any", None, None, "benchmark"))
            .retry_config(RetryConfig::disabled());
        let client = aws_sdk_dynamodb::Client::from_conf(config.build());
        // These items use up the burst and the current second exactly, and leave no partition in debt.
        let (units, items) = (43, 7 * self.share * self.partitions);
        assert_eq!(7.0 * units as f64, BURST_SECONDS + 1.0);
        let (mut written, mut key) = (0, 0);
        while written < items {
            key += 1;
            let put = (client.put_item().table_name(posts.namespace().to_string()))
                .item(PARTITION_KEY, AttributeValue::S(format!("filler {key}")))
                .item(SORT_KEY, AttributeValue::S("#".into()))
                .item("text", AttributeValue::S("x".repeat(units * 1024 - 512)));
            written += u64::from(put.send().await.is_ok());
            assert!(key < 100 * items, "the table has less burst than the model says");
        }
    }
}

async fn create(store: &Store, key: Key) -> Collection {
    let day = KeyPart::Field { field: "created_at".into(), bucket: Some(Bucket::Day), descending: false };
    let design = Design {
        partition_key: [KeyPart::field("user_id")]
            .into_iter()
            .chain((key == Key::UserAndDay).then_some(day))
            .collect(),
        sort_key: vec![KeyPart::field("created_at")],
        // Waived, as in Timehop's own table.
        index_id: false,
        indexes: Vec::new(),
    };
    store.create_designed(&Namespace::new("timehop", "posts"), &design).await.unwrap()
}

/// One user after another, each with seven years of posts in order of time.
fn sign_ups() -> impl Iterator<Item = RawDocumentBuf> {
    (1..).flat_map(|user: i64| {
        let mut chance = fastrand::Rng::with_seed(user.cast_unsigned());
        let mut times = Vec::from_iter((0..POSTS_PER_USER).map(|_| FIRST_POST + chance.i64(0..SEVEN_YEARS)));
        times.sort_unstable();
        times.into_iter().map(move |time| {
            rawdoc! {"_id": user << 44 | time, "user_id": user, "created_at": DateTime::from_millis(time), "text": "On this day"}
        })
    })
}
