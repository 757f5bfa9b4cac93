//! An application that writes without pause. Its keys and unique values are few, so they pass between
//! documents all the time.

use std::cell::Cell;
use std::time::Duration;

use bson::{Bson, Document, doc};
use fastrand::Rng;
use tokio::time::sleep;

use crate::simulator::ScriptedSource;
use crate::simulator::SourceWrite::{Delete, Put};

const IDS: i32 = 30;
const COLLECTIONS: [&str; 4] = ["users", "users", "posts", "notes"];

/// Creates the collections of the plan, each with some documents.
pub fn fill(source: &ScriptedSource, rng: &mut Rng) {
    source.define("users", |indexes| {
        indexes.push(doc! { "v": 2, "key": { "org": 1, "name": 1 }, "name": "key", "unique": true });
        indexes.push(doc! { "v": 2, "key": { "email": 1 }, "name": "email", "unique": true });
        indexes.push(doc! { "v": 2, "key": { "tags": 1 }, "name": "tags" });
    });
    ["posts", "notes"].into_iter().for_each(|name| source.define(name, |_| {}));
    for name in &COLLECTIONS[1..] {
        // Some are duplicates.
        (0..IDS).for_each(|number| _ = source.write(name, vec![Put(document(rng, id(number)))]));
    }
}

/// Gives how many writes were taken. With `is_heavy`, some documents grow too large for an item.
pub async fn run(source: &ScriptedSource, mut rng: Rng, is_heavy: bool, is_stopped: &Cell<bool>) -> u64 {
    let mut taken = 0;
    while !is_stopped.get() {
        taken += u64::from(write(source, &mut rng));
        let name = rng.choice(COLLECTIONS).unwrap();
        if let Some(mut grown) = source.get(name, &doc! { "_id": id(rng.i32(0..3)) })
            && is_heavy
            && rng.u8(0..30) == 0
        {
            grown.insert("text", "x".repeat(rng.usize(420_000..420_100)));
            source.write(name, vec![Put(grown)]);
        }
        sleep(Duration::from_millis(rng.u64(..50))).await;
    }
    taken
}

/// One write of any kind. It is refused if it would repeat a unique value.
fn write(source: &ScriptedSource, rng: &mut Rng) -> bool {
    let name = rng.choice(COLLECTIONS).unwrap();
    let [this, other] = [(); 2].map(|()| id(rng.i32(0..IDS))).map(|id| document(rng, id));
    let set = |mut stored: Document, fields: &[&str]| {
        stored.extend(fields.iter().map(|&field| (field.to_owned(), this.get(field).unwrap().clone())));
        vec![Put(stored)]
    };
    let second = source.get(name, &other);
    let writes = match (rng.u8(0..9), source.get(name, &this)) {
        (_, None) => vec![Put(this)],
        (0, Some(stored)) => vec![Delete(stored)],
        (1 | 2, Some(stored)) => set(stored, &["org", "name", "email", "tags", "text"]),
        (3, Some(stored)) => set(stored, &["org", "name"]),
        (4, Some(stored)) => set(stored, &["email", "tags"]),
        (5, Some(stored)) => set(stored, &["text"]),
        // In one transaction, two documents swap a key or a unique value, or one is born again under its `_id` as a
        // double.
        (_, Some(mut first)) => match second.filter(|second| *second != first) {
            Some(mut second) => {
                for field in rng.choice([&["email"][..], &["org", "name"], &["_id"]]).unwrap() {
                    std::mem::swap(first.get_mut(field).unwrap(), second.get_mut(field).unwrap());
                }
                vec![Delete(first.clone()), Delete(second.clone()), Put(first), Put(second)]
            }
            None => {
                first.get_i32("_id").into_iter().for_each(|id| drop(first.insert("_id", f64::from(id))));
                vec![Put(first)]
            }
        },
    };
    source.write(name, writes)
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
