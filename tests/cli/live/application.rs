//! An application that writes without pause. Its keys and unique values are few, so they pass between
//! documents all the time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use bson::{Bson, Document, doc};
use fastrand::Rng;
use mongodb::Database;

use crate::support::block_on;

const IDS: i32 = 30;
const COLLECTIONS: [&str; 4] = ["users", "users", "posts", "notes"];

pub struct Application {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<u64>>,
}

impl Application {
    pub fn fill(database: &Database, rng: &mut Rng) {
        for name in &COLLECTIONS[1..] {
            let documents = Vec::from_iter((0..IDS).map(|number| document(rng, id(number))));
            // Some are duplicates.
            let _ = block_on(database.collection(name).insert_many(documents).ordered(false));
        }
    }

    /// With `is_heavy`, some documents grow too large for an item.
    pub fn start(database: Database, seed: u64, is_heavy: bool) -> Self {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let (stop, mut rng) = (is_stopped.clone(), Rng::with_seed(seed));
        let thread = spawn(move || {
            let mut taken = 0;
            while !stop.load(Relaxed) {
                taken += u64::from(block_on(write(&database, &mut rng)).is_ok());
                if is_heavy && rng.u8(0..30) == 0 {
                    let grow = doc! { "$set": { "text": "x".repeat(rng.usize(420_000..420_100)) } };
                    let collection = database.collection::<Document>(rng.choice(COLLECTIONS).unwrap());
                    block_on(collection.update_one(doc! { "_id": id(rng.i32(0..3)) }, grow)).unwrap();
                }
                sleep(Duration::from_millis(25));
            }
            taken
        });
        Self { is_stopped, thread: Some(thread) }
    }

    /// Gives how many writes were taken.
    pub fn stop(mut self) -> u64 {
        self.is_stopped.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap()
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
    }
}

/// One write of any kind. It fails if it would repeat a unique value.
pub async fn write(database: &Database, rng: &mut Rng) -> mongodb::error::Result<()> {
    let collection = database.collection::<Document>(rng.choice(COLLECTIONS).unwrap());
    let [this, other] = [(); 2].map(|()| id(rng.i32(0..IDS)));
    let (filter, new) = (doc! { "_id": &this }, document(rng, this.clone()));
    let set = |names: &[&str]| doc! { "$set": Document::from_iter(names.iter().map(|&name| (name.into(), new.get(name).unwrap().clone()))) };
    match rng.u8(0..10) {
        // Behind a gateway, nothing would refuse a second post with that `_id`: its plan has no index on it.
        0 if collection.find_one(filter.clone()).await?.is_some() => {}
        0 => drop(collection.insert_one(&new).await?),
        1 => _ = collection.delete_one(filter).await?,
        2 | 3 => drop(collection.replace_one(filter, &new).upsert(true).await?),
        4 => drop(collection.update_one(filter, set(&["org", "name"])).await?),
        5 => drop(collection.update_one(filter, set(&["email", "tags"])).await?),
        6 => drop(
            collection.update_one(filter, doc! { "$inc": { "visits": 1 }, "$unset": { "text": 1 } }).await?,
        ),
        7 => drop(
            collection
                .update_many(doc! { "name": new.get("name") }, doc! { "$push": { "tags": rng.i32(0..9) } })
                .await?,
        ),
        _ => {
            // Two documents swap a key or a unique value, or one is born again under its `_id` as a double.
            let mut session = database.client().start_session().await?;
            session.start_transaction().await?;
            let first = collection.find_one_and_delete(filter).session(&mut session).await?;
            let second = collection.find_one_and_delete(doc! { "_id": other }).session(&mut session).await?;
            let mut pair = Vec::from_iter(first.into_iter().chain(second));
            match &mut pair[..] {
                [first, second] => {
                    for name in rng.choice([&["email"][..], &["org", "name"], &["_id"]]).unwrap() {
                        std::mem::swap(first.get_mut(name).unwrap(), second.get_mut(name).unwrap());
                    }
                }
                [only] => {
                    only.get_i32("_id").into_iter().for_each(|id| drop(only.insert("_id", f64::from(id))))
                }
                _ => pair.push(new),
            }
            collection.insert_many(pair).session(&mut session).await?;
            session.commit_transaction().await?;
        }
    }
    Ok(())
}

fn id(number: i32) -> Bson {
    match number % 3 {
        0 => number.into(),
        1 => (number - 1).to_string().into(),
        _ => doc! { "n": number }.into(),
    }
}

fn document(rng: &mut Rng, id: Bson) -> Document {
    doc! {
        "_id": id,
        "org": rng.choice(["a", "b", "c"]).unwrap(),
        "name": format!("n{}", rng.i32(0..IDS / 2)),
        "email": format!("e{}", rng.i32(0..2 * IDS)),
        "tags": Vec::from_iter((0..rng.u8(0..3)).map(|_| rng.i32(0..9))),
        "text": "x".repeat(rng.usize(0..40)),
    }
}
