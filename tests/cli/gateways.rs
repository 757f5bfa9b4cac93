//! Two gateways on one target, with contention, lost replies and `kill -9`.
//!
//! A write that was acknowledged must be there exactly once. One that failed may be there, but only once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::Duration;

use bson::{Bson, Document, doc};
use futures::TryStreamExt;
use futures::future::join_all;
use mongodb::options::IndexOptions;
use mongodb::{Client, Database, IndexModel};

use crate::support::{Gateway, Sandbox, block_on};

const WORKERS: u64 = 8;
const ACCOUNTS: i32 = 4;
const BALANCE: i32 = 100;
const EMAILS: u32 = 6;

/// The workers' accounts of what they did.
#[derive(Default)]
struct Ledger {
    /// Acknowledged increments, and those that may have been applied.
    increments: (i32, i32),
    pushed: BTreeSet<i64>,
    claimed: Vec<i32>,
    transfers: BTreeSet<i64>,
    failures: u64,
}

struct Trial {
    clients: [RwLock<Client>; 2],
    ledger: Mutex<Ledger>,
    operations: AtomicU64,
    is_over: AtomicBool,
}

#[test]
fn no_write_is_lost_or_doubled_and_every_invariant_holds() {
    let kills: u64 = std::env::var("DYNAPORT_TEST_KILLS").map_or(4, |count| count.parse().unwrap());
    let sandbox = Sandbox::new();
    let mut gateways = [sandbox.serve(&[]), sandbox.serve(&[])];
    let jobs = 12 * kills as i32;
    block_on(prepare(&gateways[0].client().database("race"), jobs));
    sandbox.dynamo.local.set_faults("lost=0.05,error=0.02,throttle=0.05,seed=3".parse().unwrap());

    let trial = Trial {
        clients: gateways.each_ref().map(|gateway| RwLock::new(impatient(gateway))),
        ledger: Mutex::default(),
        operations: AtomicU64::default(),
        is_over: AtomicBool::default(),
    };
    thread::scope(|scope| {
        let workers = scope.spawn(|| block_on(join_all((0..WORKERS).map(|worker| trial.work(worker)))));
        for kill in 0..=kills {
            let until = trial.operations.load(Relaxed) + 100;
            while trial.operations.load(Relaxed) < until && !workers.is_finished() {
                thread::sleep(Duration::from_millis(1));
            }
            if kill < kills {
                let victim = kill as usize % 2;
                gateways[victim] = sandbox.serve(&[]);
                *trial.clients[victim].write().unwrap() = impatient(&gateways[victim]);
            }
        }
        trial.is_over.store(true, Relaxed);
    });

    sandbox.dynamo.local.set_faults(Default::default());
    let ledger = trial.ledger.into_inner().unwrap();
    assert!(ledger.failures > 0 && !ledger.transfers.is_empty() && !ledger.claimed.is_empty());
    block_on(audit(&gateways[0].client().database("race"), &ledger));
    // The export is the items' own account, so verifying it checks every index entry against them.
    sandbox.exported();
    assert_eq!(sandbox.run(&["verify", "dynaport-out/dump"]).json(0)["differences"]["count"], 0);
}

/// It does not wait for a gateway that has been killed.
fn impatient(gateway: &Gateway) -> Client {
    block_on(Client::with_uri_str(format!("{}/?serverSelectionTimeoutMS=1000", gateway.uri))).unwrap()
}

async fn prepare(database: &Database, jobs: i32) {
    let collection = |name| database.collection::<Document>(name);
    let unique = IndexOptions::builder().unique(true).build();
    let email = IndexModel::builder().keys(doc! { "email": 1 }).options(unique).build();
    collection("users").create_index(email).await.unwrap();
    collection("jobs")
        .create_index(IndexModel::builder().keys(doc! { "state": 1, "due": 1 }).build())
        .await
        .unwrap();
    let job = |id| doc! { "_id": id, "state": "due", "due": id, "runs": 0 };
    collection("jobs").insert_many((0..jobs).map(job)).await.unwrap();
    collection("accounts")
        .insert_many((0..ACCOUNTS).map(|id| doc! { "_id": id, "balance": BALANCE }))
        .await
        .unwrap();
    collection("counters")
        .insert_many([doc! { "_id": "n", "n": 0 }, doc! { "_id": "log", "log": [] }])
        .await
        .unwrap();
    database.create_collection("transfers").await.unwrap();
}

impl Trial {
    async fn work(&self, worker: u64) {
        let mut random = fastrand::Rng::with_seed(worker);
        while !self.is_over.load(Relaxed) {
            let client = self.clients[random.usize(..2)].read().unwrap().clone();
            if let Err(error) = self.act(&client, &mut random).await {
                let is_expected =
                    ["E11000", "WriteConflict"].iter().any(|word| error.to_string().contains(word));
                self.ledger.lock().unwrap().failures += u64::from(!is_expected);
            }
            self.operations.fetch_add(1, Relaxed);
        }
    }

    async fn act(&self, client: &Client, random: &mut fastrand::Rng) -> mongodb::error::Result<()> {
        let collection = |name| client.database("race").collection::<Document>(name);
        let (ledger, token) = (|| self.ledger.lock().unwrap(), random.i64(..));
        match random.u8(..6) {
            0 => {
                ledger().increments.1 += 1;
                collection("counters").update_one(doc! { "_id": "n" }, doc! { "$inc": { "n": 1 } }).await?;
                ledger().increments.0 += 1;
            }
            1 => {
                collection("counters")
                    .update_one(doc! { "_id": "log" }, doc! { "$push": { "log": token } })
                    .await?;
                ledger().pushed.insert(token);
            }
            2 => {
                let (user, email) = (doc! { "_id": random.u32(..2 * EMAILS) }, random.u32(..EMAILS));
                collection("users")
                    .update_one(user, doc! { "$set": { "email": email } })
                    .upsert(true)
                    .await?;
            }
            3 => _ = collection("users").delete_one(doc! { "email": random.u32(..2 * EMAILS) }).await?,
            4 => {
                let (jobs, claim) =
                    (collection("jobs"), doc! { "$set": { "state": "taken" }, "$inc": { "runs": 1 } });
                let job =
                    jobs.find_one_and_update(doc! { "state": "due" }, claim).sort(doc! { "due": 1 }).await?;
                ledger().claimed.extend(job.map(|job| job.get_i32("_id").unwrap()));
            }
            _ => {
                let (from, to, amount) =
                    (random.i32(0..ACCOUNTS), random.i32(0..ACCOUNTS), random.i32(1..10));
                let (mut session, accounts) = (client.start_session().await?, collection("accounts"));
                session.start_transaction().await?;
                for (account, change) in [(from, -amount), (to, amount)] {
                    let change = doc! { "$inc": { "balance": change } };
                    accounts.update_one(doc! { "_id": account }, change).session(&mut session).await?;
                }
                let record = doc! { "_id": token, "from": from, "to": to, "amount": amount };
                collection("transfers").insert_one(record).session(&mut session).await?;
                session.commit_transaction().await?;
                ledger().transfers.insert(token);
            }
        }
        Ok(())
    }
}

async fn audit(database: &Database, ledger: &Ledger) {
    let all = async |name| -> Vec<Document> {
        let collection = database.collection(name);
        collection.find(doc! {}).sort(doc! { "_id": 1 }).await.unwrap().try_collect().await.unwrap()
    };
    let number = |document: &Document, field| document.get_i32(field).unwrap();

    let [log, counter] = all("counters").await.try_into().unwrap();
    assert!((ledger.increments.0..=ledger.increments.1).contains(&number(&counter, "n")));
    let log = Vec::from_iter(log.get_array("log").unwrap().iter().filter_map(Bson::as_i64));
    let distinct = BTreeSet::from_iter(log.iter().copied());
    assert!(distinct.len() == log.len() && distinct.is_superset(&ledger.pushed));

    let users = all("users").await;
    assert_eq!(
        BTreeSet::from_iter(users.iter().map(|user| user.get("email").unwrap().to_string())).len(),
        users.len()
    );

    let jobs = all("jobs").await;
    assert_eq!(BTreeSet::from_iter(&ledger.claimed).len(), ledger.claimed.len());
    assert!(jobs.iter().all(|job| number(job, "runs") <= 1));
    assert!(ledger.claimed.iter().all(|&id| number(&jobs[id as usize], "runs") == 1));

    let (transfers, mut balances) = (all("transfers").await, [BALANCE; ACCOUNTS as usize]);
    assert!(
        BTreeSet::from_iter(transfers.iter().map(|it| it.get_i64("_id").unwrap()))
            .is_superset(&ledger.transfers)
    );
    for transfer in &transfers {
        balances[number(transfer, "from") as usize] -= number(transfer, "amount");
        balances[number(transfer, "to") as usize] += number(transfer, "amount");
    }
    assert_eq!(
        Vec::from_iter(all("accounts").await.iter().map(|account| number(account, "balance"))),
        balances
    );
}
