//! Reads by key, and of whole tables.

use std::collections::{BTreeMap, BTreeSet};

use dynaport_layout::names::{PARTITION_KEY, PLACEHOLDER, SORT_KEY};
use dynaport_layout::{Item, ItemKey};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::body::Body;
use crate::direct::Reply;
use crate::limits::MAX_BATCH_GET_KEYS;
use crate::request::{Operation, RequestLabel};
use crate::retry::Retries;
use crate::{Dynamo, Error, Event};

const PAGE_ITEMS: u16 = 2000;
const BATCH_CONCURRENCY: usize = 16;

/// One of `of` equal shares of a table, which can be scanned side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub(crate) number: i32,
    pub(crate) of: i32,
}

impl Segment {
    pub const WHOLE: Self = Self { number: 0, of: 1 };

    pub fn new(number: u16, of: u16) -> Self {
        Self { number: number.into(), of: of.into() }
    }

    /// A consistent Scan of it, which reads up to `limit` items at a time.
    pub(crate) fn scan(self, table: &str, limit: u16) -> Value {
        let (number, of) = (self.of > 1).then_some((self.number, self.of)).unzip();
        json!({"TableName": table, "ConsistentRead": true, "Limit": limit, "Segment": number, "TotalSegments": of})
    }

    /// Enough segments to keep a scan of so many items busy.
    pub fn covering(items: u64) -> impl Iterator<Item = Self> {
        let of = (items / 50_000).clamp(1, 16) as i32;
        (0..of).map(move |number| Self { number, of })
    }
}

/// The pages of a scan. One may be empty and still not be the last.
pub type Pages = BoxStream<'static, Result<Vec<Item>, Error>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// Sees every write that has been acknowledged.
    Strong,
    /// May miss the latest writes, and costs half.
    Eventual,
}

/// The commonest request is written with no tree of JSON in between.
#[derive(serde::Serialize)]
#[serde(rename_all = "PascalCase")]
struct GetItem<'a> {
    table_name: &'a str,
    key: Item,
    consistent_read: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    return_consumed_capacity: Option<&'a str>,
}

impl Dynamo {
    pub async fn get(
        &self,
        table: &str,
        key: &ItemKey,
        consistency: Consistency,
    ) -> Result<Option<Item>, Error> {
        self.observe(Event::of_item(table, key));
        let get = GetItem {
            table_name: table,
            key: key.to_item(),
            consistent_read: consistency == Consistency::Strong,
            return_consumed_capacity: self.observer.is_some().then_some("TOTAL"),
        };
        let body = Body(serde_json::to_vec(&get).expect("writing to memory cannot fail").into());
        let reply: Reply = self.read_body(Operation::GetItem.on(table).at(&key.partition), body).await?;
        Ok(reply.item.filter(|item| self.shows(item)))
    }

    /// Sends a read that is part of a command's work.
    pub(crate) async fn read_items<Found: DeserializeOwned + Send>(
        &self,
        request: RequestLabel<'_>,
        members: Value,
    ) -> Result<Reply<Found>, Error> {
        self.read_body(request, self.metered_body(members)).await
    }

    async fn read_body<Found: DeserializeOwned + Send>(
        &self,
        request: RequestLabel<'_>,
        body: Body,
    ) -> Result<Reply<Found>, Error> {
        let reply =
            self.send_read(request, || self.routed().direct.attempt(request, &body, self.sending)).await?;
        self.observe(Event::Read { units: reply.units() });
        Ok(reply)
    }

    /// Sends a read that goes on even while no Region takes writes.
    pub(crate) async fn read_anywhere(&self, request: RequestLabel<'_>, body: Body) -> Result<Reply, Error> {
        self.send(request, || self.routed().direct.attempt(request, &body, self.sending)).await
    }

    /// Gives the items, and the key to go on after unless the Scan has ended.
    pub(crate) async fn scan_page(
        &self,
        table: &str,
        mut scan: Value,
        after: Option<Item>,
    ) -> Result<(Vec<Item>, Option<Item>), Error> {
        scan["ExclusiveStartKey"] = json!(after);
        let reply = self.read_anywhere(Operation::Scan.on(table), self.metered_body(scan)).await?;
        self.observe(Event::Read { units: reply.units() });
        let items = reply.items.into_iter().flatten().filter(|item| self.shows(item));
        Ok((items.collect(), reply.last_evaluated_key.filter(|key| !key.is_empty())))
    }

    /// The items that exist among these keys, read with strong consistency.
    pub async fn get_all<'k>(
        &self,
        table: &str,
        keys: impl IntoIterator<Item = &'k ItemKey>,
    ) -> Result<BTreeMap<ItemKey, Item>, Error> {
        self.get_batch(table, BTreeSet::from_iter(keys), Consistency::Strong).await
    }

    /// As [`get_all`](Self::get_all), with several requests in flight.
    pub async fn get_many<'k>(
        &self,
        table: &str,
        keys: impl IntoIterator<Item = &'k ItemKey>,
    ) -> Result<BTreeMap<ItemKey, Item>, Error> {
        let keys = Vec::from_iter(BTreeSet::from_iter(keys));
        let batches = keys.chunks(MAX_BATCH_GET_KEYS).map(|batch| self.get_all(table, batch.iter().copied()));
        let (mut batches, mut found) =
            (stream::iter(Vec::from_iter(batches)).buffer_unordered(BATCH_CONCURRENCY), BTreeMap::new());
        while let Some(items) = batches.try_next().await? {
            found.extend(items);
        }
        Ok(found)
    }

    pub async fn get_batch(
        &self,
        table: &str,
        keys: BTreeSet<&ItemKey>,
        consistency: Consistency,
    ) -> Result<BTreeMap<ItemKey, Item>, Error> {
        let keys = Vec::from_iter(keys);
        keys.iter().for_each(|key| self.observe(Event::of_item(table, key)));
        let request = Operation::BatchGetItem.on(table);
        let mut found = BTreeMap::new();
        for batch in keys.chunks(MAX_BATCH_GET_KEYS) {
            let mut retries = Retries::new(self, request);
            let mut wanted = Vec::from_iter(batch.iter().map(|key| key.to_item()));
            while !wanted.is_empty() {
                let asked = wanted.len();
                let keys = json!({"Keys": wanted, "ConsistentRead": consistency == Consistency::Strong});
                let reply: Reply<BTreeMap<String, Vec<Item>>> =
                    self.read_items(request, json!({"RequestItems": {table: keys}})).await?;
                let items = reply.responses.into_iter().flat_map(BTreeMap::into_values).flatten();
                found.extend(
                    items
                        .filter(|item| self.shows(item))
                        .filter_map(|item| Some((ItemKey::of(&item)?, item))),
                );
                let unprocessed = reply.unprocessed_keys.into_iter().flat_map(BTreeMap::into_values);
                wanted = unprocessed.flat_map(|left| left.keys).collect();
                if !wanted.is_empty() {
                    self.observe(Event::Throttled { reason: "UnprocessedKeys" });
                    retries.wait_for_leftovers(wanted.len(), asked).await?;
                }
            }
        }
        Ok(found)
    }

    pub fn scan(&self, table: &str, segment: Segment) -> Pages {
        self.pages(table, segment.scan(table, PAGE_ITEMS))
    }

    /// Scans only the keys, which costs the same capacity but much less time.
    pub fn scan_keys(&self, table: &str, segment: Segment) -> Pages {
        let mut scan = segment.scan(table, PAGE_ITEMS);
        scan["ProjectionExpression"] = "#pk, #sk, #placeholder".into();
        scan["ExpressionAttributeNames"] =
            json!({"#pk": PARTITION_KEY, "#sk": SORT_KEY, "#placeholder": PLACEHOLDER});
        self.pages(table, scan)
    }

    /// Scans one attribute of every item.
    pub fn scan_attribute(&self, table: &str, segment: Segment, attribute: &str) -> Pages {
        let mut scan = segment.scan(table, PAGE_ITEMS);
        scan["ProjectionExpression"] = "#name, #placeholder".into();
        scan["ExpressionAttributeNames"] = json!({"#name": attribute, "#placeholder": PLACEHOLDER});
        self.pages(table, scan)
    }

    pub async fn is_empty(&self, table: &str) -> Result<bool, Error> {
        self.scan_keys(table, Segment::WHOLE).try_all(|page| async move { page.is_empty() }).await
    }

    fn pages(&self, table: &str, scan: Value) -> Pages {
        let (dynamo, table) = (self.clone(), table.to_owned());
        let pages = stream::try_unfold(Some(None), move |next: Option<Option<Item>>| {
            let (dynamo, table, scan) = (dynamo.clone(), table.clone(), scan.clone());
            async move {
                let Some(after) = next else { return Ok(None) };
                let (items, last_key) = dynamo.scan_page(&table, scan, after).await?;
                Ok(Some((items, last_key.map(Some))))
            }
        });
        pages.boxed()
    }
}
