//! `restore`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use bson::{Document, doc};
use dynaport_local::{Conditions, Fault, Faults, Hold, Operation};
use futures::TryStreamExt;
use jiff::Timestamp;
use mongodb::{Client, Collection};

use crate::support::{Finish, Sandbox, block_on, numbered, wait_until};

const ACCOUNTS: i32 = 4;
/// A restore needs so much history after its time.
const MARGIN: Duration = Duration::from_millis(2100);

fn collection(client: &Client, name: &str) -> Collection<Document> {
    client.database("bank").collection(name)
}

fn all(client: &Client, name: &str) -> Vec<Document> {
    block_on(async { collection(client, name).find(doc! {}).await?.try_collect().await }).unwrap()
}

/// Moves one unit, notes that in the ledger, and replaces the one pending job.
async fn transfer(client: &Client, number: i32) -> mongodb::error::Result<()> {
    let mut session = client.start_session().await?;
    session.start_transaction().await?;
    for (account, change) in [(number % ACCOUNTS, -1), ((number + 1) % ACCOUNTS, 1)] {
        let update = doc! { "$inc": { "balance": change, "moves": 1 } };
        collection(client, "accounts")
            .update_one(doc! { "_id": account }, update)
            .session(&mut session)
            .await?;
    }
    collection(client, "ledger").insert_one(doc! { "_id": number }).session(&mut session).await?;
    collection(client, "jobs").delete_one(doc! { "_id": number - 1 }).session(&mut session).await?;
    collection(client, "jobs").insert_one(doc! { "_id": number }).session(&mut session).await?;
    session.commit_transaction().await
}

/// Commits again and again, so slowly that nearly every time is in the middle of one. Gives some that can be restored.
fn times_in_commits(sandbox: &Sandbox, commit: impl Fn(i32) + Sync) -> [Timestamp; 4] {
    let slow = Conditions { transaction_time: Duration::from_millis(900), ..Conditions::default() };
    sandbox.dynamo.local.set_conditions(slow).unwrap();
    let is_over = AtomicBool::new(false);
    let times = scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !is_over.load(Relaxed)).for_each(&commit));
        let times = [(); 4].map(|()| {
            sleep(Duration::from_millis(370));
            Timestamp::now()
        });
        sleep(MARGIN);
        is_over.store(true, Relaxed);
        times
    });
    sandbox.dynamo.local.set_conditions(Conditions::default()).unwrap();
    times
}

#[test]
fn a_restore_to_the_middle_of_transactions_has_each_whole_and_every_index_right() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&[]);
    let client = gateway.client();
    let index =
        doc! { "createIndexes": "accounts", "indexes": [{ "key": { "balance": 1 }, "name": "balance" }] };
    block_on(client.database("bank").run_command(index)).unwrap();
    let accounts = (0..ACCOUNTS).map(|id| doc! { "_id": id, "balance": 100, "moves": 0 });
    block_on(collection(&client, "accounts").insert_many(accounts)).unwrap();
    block_on(transfer(&client, 0)).unwrap();
    let times = times_in_commits(&sandbox, |number| block_on(transfer(&client, number)).unwrap());

    let mut completed = 0;
    for (number, time) in times.iter().enumerate() {
        let prefix = ["--prefix", &format!("r{number}.")];
        let result = sandbox.run(&[&["restore", "--to", &time.to_string()], &prefix[..]].concat()).json(0);
        completed += result["completed_transactions"].as_u64().unwrap();
        sandbox.run(&[&["repair", "--dry-run"], &prefix[..]].concat()).json(0);
        let restored = sandbox.serve(&prefix);
        let (then, sum) = (restored.client(), |all: &[Document], field| {
            all.iter().map(|it| it.get_i32(field).unwrap()).sum::<i32>()
        });
        let (accounts, transfers) = (all(&then, "accounts"), all(&then, "ledger").len() as i32);
        assert_eq!((sum(&accounts, "balance"), sum(&accounts, "moves")), (100 * ACCOUNTS, 2 * transfers));
        assert_eq!(all(&then, "jobs"), [doc! { "_id": transfers - 1 }]);
        assert!((transfers as usize) < all(&client, "ledger").len());
        block_on(transfer(&then, transfers)).unwrap();
    }
    assert!(completed > 0, "no restore had a part of a transaction");
}

#[test]
fn an_item_that_was_moving_to_another_key_is_restored_once() {
    let sandbox = Sandbox::with("bank.jobs", &crate::support::documents(&["{_id: 1, step: 0}"]), &[]);
    let plan = "format = 2\n[[collection]]\nnamespace = 'bank.jobs'\ntable = 'bank.jobs'\n\
        partition_key = ['step']\nsort_key = ['_id']";
    sandbox.write("plan.toml", plan);
    sandbox.run(&["migrate", "dump", "--plan", "plan.toml"]).json(0);
    let gateway = sandbox.serve(&[]);
    let jobs = collection(&gateway.client(), "jobs");
    let advance =
        |_| drop(block_on(jobs.update_one(doc! { "_id": 1 }, doc! { "$inc": { "step": 1 } })).unwrap());
    advance(0);
    let mut completed = 0;
    for (number, time) in times_in_commits(&sandbox, advance).iter().enumerate() {
        let prefix = ["--prefix", &format!("r{number}.")];
        let result = sandbox.run(&[&["restore", "--to", &time.to_string()], &prefix[..]].concat()).json(0);
        completed += result["completed_transactions"].as_u64().unwrap();
        assert_eq!(sandbox.dynamo.items(&format!("r{number}.bank.jobs")).len(), 1);
    }
    assert!(completed > 0, "no restore had a part of a move");
}

#[test]
fn a_large_transaction_is_absent_before_its_commit_and_whole_after() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&[]);
    let client = gateway.client();
    block_on(collection(&client, "items").insert_one(doc! { "_id": -1 })).unwrap();
    let (table, local) = ("bank.items", &sandbox.dynamo.local);
    // The first 150 puts are the placeholders, and the next roll forward.
    let times = [(75, 1000), (225, 2000)].map(|(held_from, first)| {
        let hold = Hold::default();
        local.set_faults(
            Faults::default()
                .starting_at(Operation::PutItem, held_from, Fault::Hold(hold.clone()))
                .in_table(table),
        );
        scope(|scope| {
            scope.spawn(|| {
                block_on(async {
                    let mut session = client.start_session().await?;
                    session.start_transaction().await?;
                    let documents =
                        (first..first + 150).map(|n| doc! { "_id": bson::oid::ObjectId::new(), "n": n });
                    collection(&client, "items").insert_many(documents).session(&mut session).await?;
                    session.commit_transaction().await
                })
                .unwrap()
            });
            block_on(hold.wait_for(1));
            sleep(Duration::from_millis(100));
            let time = Timestamp::now();
            sleep(Duration::from_millis(10));
            block_on(hold.release());
            time
        })
    });
    local.set_faults(Faults::default());
    sleep(MARGIN);
    for (time, (prefix, expected)) in times.iter().zip([("a.", 1), ("b.", 301)]) {
        sandbox.run(&["restore", "--to", &time.to_string(), "--prefix", prefix]).json(0);
        let items = sandbox.dynamo.items(&format!("{prefix}{table}"));
        assert_eq!(items.len(), expected);
        assert!(items.iter().all(|item| !item.contains_key("$txn")));
    }
}

#[test]
fn it_says_what_it_cannot_do_and_goes_on_after_a_kill() {
    let sandbox = Sandbox::with("app.items", &numbered(30), &[]);
    sandbox.run(&["migrate", "dump", "--tag", "team=a"]).json(0);
    let (time, before, tables) = (Timestamp::now().to_string(), sandbox.exported(), sandbox.dynamo.tables());
    sandbox.dynamo.delete("app.items", &sandbox.dynamo.items("app.items")[0]);
    sleep(MARGIN);
    sandbox.run(&["restore", "--to", &time]).fails(2, &["another prefix"]);
    sandbox
        .run(&["restore", "--to", "2020-01-01T00:00:00Z", "--prefix", "p."])
        .fails(2, &["can be restored to a time from"]);
    assert!(
        sandbox
            .run(&["restore", "--to", "2020-01-01 00:00", "--prefix", "p."])
            .exits(2)
            .stderr
            .contains("time zone")
    );
    assert_eq!(sandbox.dynamo.tables(), tables);

    let (restore, local) = (["restore", "--to", &time, "--prefix", "p."], &sandbox.dynamo.local);
    let restores = || local.counters().requests_of(Operation::RestoreTableToPointInTime);
    for killed_at in [1, 3] {
        assert!(sandbox.command(&restore).kill_when(|| restores() >= killed_at));
        wait_until(|| sandbox.dynamo.tables().contains(&"p.dynaport-catalog".into()));
    }
    sandbox.run(&["serve", "--prefix", "p.", "--listen", "127.0.0.1:0"]).exits(1);
    sandbox.run(&restore).json(0);
    sandbox.run(&restore).fails(2, &["exists"]);
    sandbox.run(&["export", "--format", "dump", "--prefix", "p."]).json(0);
    assert_eq!(crate::support::contents(sandbox.path("dynaport-out/dump")), before);
    let checks = sandbox.run(&["doctor", "--prefix", "p."]).json(0)["checks"].take();
    assert!(checks.as_array().unwrap().iter().all(|check| check["verdict"] == "pass"), "{checks}");
}
