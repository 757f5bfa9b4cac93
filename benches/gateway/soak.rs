//! Mixed traffic through two gateways, with throttling, errors, lost replies and rolling restarts.
//!
//! Each worker owns some accounts and knows what every one of them must hold, so each read is a check.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use bson::{Document, doc};
use futures::TryStreamExt;
use futures::future::join_all;
use mongodb::error::Result;
use mongodb::options::{IndexOptions, ReadConcern};
use mongodb::{Client, Collection, IndexModel};
use tokio::time::sleep;

use crate::Goal;
use crate::servers::Server;

const LENGTH: Duration = Duration::from_secs(20 * 60);
const FAULTS: &str = "throttle=0.05,error=0.01,lost=0.01,reads=true";
const WORKERS: usize = 16;
const ACCOUNTS_EACH: usize = 200;
/// One gateway is restarted at every tick. The other only in the first and the last tenth of the run, so
/// that a leak would have time to show.
const TICKS: u32 = 60;
const MAX_GROWTH: f64 = 1.2;

struct Traffic {
    clients: [RefCell<Client>; 2],
    is_over: Cell<bool>,
    operations: Cell<u64>,
    failures: Cell<u64>,
    wrong: Cell<u64>,
}

struct Worker<'a> {
    traffic: &'a Traffic,
    number: usize,
    /// Each account's version, or `None` if it does not exist.
    versions: Vec<Option<i32>>,
    random: fastrand::Rng,
}

pub async fn run() -> Vec<Goal> {
    let endpoint = Server::start(&["local", "--faults", FAULTS]);
    let serve = || {
        Server::start(&["serve", "--target", &endpoint.address, "--metrics", "127.0.0.1:0", "--cache", "4"])
    };
    let mut gateways = [serve(), serve()];
    let clients = [connect(&gateways[0]).await, connect(&gateways[1]).await].map(RefCell::new);
    let [operations, failures, wrong] = Default::default();
    let traffic = Traffic { clients, is_over: Cell::new(false), operations, failures, wrong };
    let unique =
        IndexModel::builder().keys(doc! { "email": 1 }).options(IndexOptions::builder().unique(true).build());
    let indexes = [unique.build(), IndexModel::builder().keys(doc! { "owner": 1, "tags": 1 }).build()];
    traffic.accounts(0).create_indexes(indexes).await.unwrap();

    let (began, mut megabytes, mut restarts) = (Instant::now(), Vec::new(), 0);
    let operate = async {
        for tick in 0..TICKS {
            sleep((LENGTH * (tick + 1) / TICKS).saturating_sub(began.elapsed())).await;
            let is_spared = (TICKS / 10..TICKS - TICKS / 10).contains(&tick);
            megabytes.extend(is_spared.then(|| gateways[0].resident_mb()));
            let turn = if is_spared { 1 } else { tick as usize % 2 };
            let old = std::mem::replace(&mut gateways[turn], serve());
            traffic.clients[turn].replace(connect(&gateways[turn]).await);
            tokio::task::spawn_blocking(move || old.terminate()).await.unwrap();
            restarts += 1;
        }
        traffic.is_over.set(true);
    };
    let workers = (0..WORKERS).map(|number| {
        let random = fastrand::Rng::with_seed(number as u64);
        Worker { traffic: &traffic, number, versions: vec![None; ACCOUNTS_EACH], random }.work()
    });
    tokio::join!(operate, join_all(workers));

    let Traffic { operations, failures, wrong, .. } = traffic;
    let peaks = Vec::from_iter(
        megabytes.chunks(megabytes.len() / 4).map(|sizes| sizes.iter().copied().fold(0.0, f64::max)),
    );
    let kept = format!(
        "no acknowledged write is lost in {} minutes: {} wrong answers, in {} operations of which {} failed, over {restarts} restarts",
        LENGTH.as_secs() / 60,
        wrong.get(),
        operations.get(),
        failures.get(),
    );
    let flat = format!(
        "a gateway's memory grows at most {MAX_GROWTH}x after its first quarter: {peaks:.0?} MB by quarter"
    );
    vec![(kept, wrong.get() == 0), (flat, peaks[3] <= MAX_GROWTH * peaks[1])]
}

/// It does not wait for a gateway that has gone.
async fn connect(gateway: &Server) -> Client {
    Client::with_uri_str(format!("{}/?serverSelectionTimeoutMS=1000", gateway.address)).await.unwrap()
}

impl Traffic {
    fn accounts(&self, gateway: usize) -> Collection<Document> {
        self.clients[gateway].borrow().database("soak").collection("accounts")
    }

    fn check(&self, is_right: bool, what: impl FnOnce() -> String) {
        if !is_right {
            eprintln!("wrong: {}", what());
            self.wrong.update(|count| count + 1);
        }
    }
}

impl Worker<'_> {
    async fn work(mut self) {
        while !self.traffic.is_over.get() {
            let first = self.random.usize(..ACCOUNTS_EACH - 1);
            let mut hoped = self.versions.clone();
            self.traffic.operations.update(|count| count + 1);
            if self.act(first, &mut hoped).await.is_err() {
                // A write that failed may have been applied, but only once and only whole.
                self.traffic.failures.update(|count| count + 1);
                let found = self.read_all().await;
                self.traffic.check(found == hoped || found == self.versions, || {
                    format!("{first} of {}, after an error", self.number)
                });
                hoped = found;
            }
            self.versions = hoped;
        }
        let found = self.read_all().await;
        self.traffic.check(found == self.versions, || format!("the accounts of {}, at the end", self.number));
    }

    /// Notes in `hoped` what a write is to leave, before it is sent.
    async fn act(&mut self, at: usize, hoped: &mut [Option<i32>]) -> Result<()> {
        let (accounts, id) = (self.traffic.accounts(self.random.usize(..2)), self.id(at));
        let (by_id, raise) = (doc! { "_id": &id }, doc! { "$inc": { "version": 1 } });
        let bump = |version: &mut Option<i32>| version.iter_mut().for_each(|version| *version += 1);
        match (self.random.u8(..20), self.versions[at]) {
            (0..10, None) => {
                hoped[at] = Some(0);
                let (owner, text) = (self.number as i32, "x".repeat(self.random.usize(..2000)));
                accounts.insert_one(doc! { "_id": &id, "email": &id, "owner": owner, "tags": [0, 1], "version": 0, "text": text }).await?;
            }
            (0, _) => {
                hoped[at] = None;
                accounts.delete_one(by_id).await?;
            }
            (1..5, _) => {
                bump(&mut hoped[at]);
                accounts.update_one(by_id, raise).await?;
            }
            (5..8, _) => {
                bump(&mut hoped[at]);
                let retag =
                    doc! { "$inc": { "version": 1 }, "$set": { "tags": [0, self.random.i32(1..50)] } };
                accounts.find_one_and_update(doc! { "email": &id }, retag).await?;
            }
            (8..10, _) => {
                let mut session = accounts.client().start_session().await?;
                session.start_transaction().await?;
                for at in [at, at + 1] {
                    bump(&mut hoped[at]);
                    accounts
                        .update_one(doc! { "_id": self.id(at) }, raise.clone())
                        .session(&mut session)
                        .await?;
                }
                session.commit_transaction().await?;
            }
            (10, _) if at.is_multiple_of(10) => {
                let found = self.list(&accounts).await?;
                self.traffic.check(found == self.versions, || format!("the list of {}", self.number));
            }
            (11..14, _) => _ = accounts.find_one(by_id).read_concern(ReadConcern::available()).await?,
            (kind, expected) => {
                let found = accounts
                    .find_one(if kind % 2 == 0 {
                        by_id
                    } else {
                        doc! { "email": &id }
                    })
                    .await?;
                let found = found.map(|account| account.get_i32("version").unwrap());
                self.traffic.check(found == expected, || format!("{id} is at {found:?}, not {expected:?}"));
            }
        }
        Ok(())
    }

    /// Through an index, in several batches.
    async fn list(&self, accounts: &Collection<Document>) -> Result<Vec<Option<i32>>> {
        let pipeline =
            [doc! { "$match": { "owner": self.number as i32, "tags": 0 } }, doc! { "$unset": "text" }];
        let (mut cursor, mut versions) =
            (accounts.aggregate(pipeline).batch_size(50).await?, vec![None; ACCOUNTS_EACH]);
        while let Some(account) = cursor.try_next().await? {
            let at: usize = account.get_str("_id").unwrap().rsplit('-').next().unwrap().parse().unwrap();
            versions[at] = account.get_i32("version").ok();
        }
        Ok(versions)
    }

    async fn read_all(&mut self) -> Vec<Option<i32>> {
        loop {
            let accounts = self.traffic.accounts(self.random.usize(..2));
            if let Ok(versions) = self.list(&accounts).await {
                return versions;
            }
        }
    }

    fn id(&self, at: usize) -> String {
        format!("{}-{at}", self.number)
    }
}
