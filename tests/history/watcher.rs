//! Watchers: each follows one change stream from gateway to gateway, as a driver does after an error.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use bson::{Bson, Document, doc};
use fastrand::Rng;
use tokio::time::sleep;

use crate::check::{Anomaly, Element, Key, Kind};
use crate::cluster::{Cluster, GATEWAYS};
use crate::collections::{self, INDEXED, PLAIN};
use crate::wire::{Connection, Failure};

const TIMEOUT: Duration = Duration::from_secs(3);
/// A stream that fails with one of these cannot be resumed.
const FATAL: [i32; 3] = [47, 280, 286];

#[derive(Default)]
pub struct Watcher {
    token: Mutex<Option<Bson>>,
    pub events: Mutex<Vec<Document>>,
}

impl Watcher {
    /// Gives the cursor's id.
    pub async fn open(&self, connection: &mut Connection) -> Result<i64, Failure> {
        let mut options = doc! { "fullDocument": "required" };
        options.extend(self.token.lock().unwrap().clone().map(|token| ("resumeAfter".to_owned(), token)));
        let pipeline = [
            doc! { "$changeStream": options },
            doc! { "$match": { "ns.coll": { "$in": [INDEXED, PLAIN] } } },
        ];
        Ok(self.note(
            &connection.run(doc! { "aggregate": 1, "pipeline": pipeline.to_vec(), "cursor": {} }).await?,
        ))
    }

    /// Ends only if the stream cannot go on.
    pub async fn follow(&self, cluster: &Cluster, mut random: Rng) -> Anomaly {
        loop {
            let follow = async {
                let mut connection = cluster.connect(random.usize(..GATEWAYS), TIMEOUT).await?;
                let id = self.open(&mut connection).await?;
                for _ in 0..random.u8(1..40) {
                    let more = doc! { "getMore": id, "collection": "$cmd.aggregate", "maxTimeMS": 200, "batchSize": random.i32(1..20) };
                    self.note(&connection.run(more).await?);
                }
                Ok::<_, Failure>(())
            };
            match follow.await {
                Err(failure) if failure.code().is_some_and(|code| FATAL.contains(&code)) => {
                    return Anomaly::new(Kind::Events, format!("a stream has ended: {failure}"));
                }
                _ => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    fn note(&self, reply: &Document) -> i64 {
        let cursor = reply.get_document("cursor").unwrap();
        let batch = cursor.get_array("firstBatch").or_else(|_| cursor.get_array("nextBatch")).unwrap();
        self.events.lock().unwrap().extend(batch.iter().filter_map(Bson::as_document).cloned());
        *self.token.lock().unwrap() = cursor.get("postBatchResumeToken").cloned();
        cursor.get_i64("id").unwrap()
    }

    /// Each list must have had one event for each of its elements, in order, and a transaction's must come together.
    pub fn check(&self, other: &Self, lists: &BTreeMap<Key, Vec<Element>>) -> Result<(), Anomaly> {
        let fail = |explanation| Err(Anomaly::new(Kind::Events, explanation));
        let (events, mut seen) = (self.events.lock().unwrap(), BTreeMap::<Key, usize>::new());
        for event in &*events {
            let (key, list) =
                collections::parse(event.get_document("fullDocument").unwrap_or(&Document::new()))?;
            let length = seen.entry(key).or_default();
            *length += 1;
            if lists.get(&key).and_then(|whole| whole.get(..*length)) != Some(&list) {
                return fail(format!(
                    "event {length} of key {key} has {list:?}, and the list is {:?}",
                    lists.get(&key)
                ));
            }
        }
        if let Some((key, list)) = lists.iter().find(|(key, list)| seen.get(key).unwrap_or(&0) != &list.len())
        {
            return fail(format!("key {key} had {:?} events, and its list is {list:?}", seen.get(key)));
        }
        let transaction =
            |event: &Document| Some(format!("{} {}", event.get("lsid")?, event.get("txnNumber")?));
        let (mut begun, mut runs) =
            (HashSet::new(), events.chunk_by(|one, next| transaction(one) == transaction(next)));
        if let Some(parted) =
            runs.find_map(|run| transaction(&run[0]).filter(|name| !begun.insert(name.clone())))
        {
            return fail(format!("the events of transaction {parted} are apart"));
        }
        if *events != *other.events.lock().unwrap() {
            return fail("two streams gave different events, or the same in another order".into());
        }
        Ok(())
    }
}
