//! Reads by key, and of whole tables.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use aws_sdk_dynamodb::operation::scan::builders::ScanFluentBuilder;
use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes};
use dynaport_layout::names::{PARTITION_KEY, SORT_KEY};
use dynaport_layout::{Item, ItemKey};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::limits::MAX_BATCH_GET_KEYS;
use crate::request::Operation;
use crate::retry::Retries;
use crate::{Dynamo, Error, Event};

const PAGE_ITEMS: i32 = 2000;

pub(crate) type SdkItem = HashMap<String, AttributeValue>;

/// One of `of` equal shares of a table, which can be scanned side by side.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    number: i32,
    of: i32,
}

impl Segment {
    pub const WHOLE: Self = Self { number: 0, of: 1 };

    pub fn new(number: u16, of: u16) -> Self {
        Self { number: number.into(), of: of.into() }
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

impl Dynamo {
    pub async fn get(
        &self,
        table: &str,
        key: &ItemKey,
        consistency: Consistency,
    ) -> Result<Option<Item>, Error> {
        self.observe(Event::of_item(table, key));
        let get = || {
            (self.sdk().get_item().table_name(table).set_key(Some(sdk_key(key))))
                .consistent_read(consistency == Consistency::Strong)
                .set_return_consumed_capacity(self.capacity_wanted())
                .send()
        };
        let reply = self.send_read(Operation::GetItem.on(table), get).await?;
        self.record_read(&reply.consumed_capacity);
        Ok(reply.item.map(from_sdk))
    }

    /// The items that exist among these keys, read with strong consistency.
    pub async fn get_all<'k>(
        &self,
        table: &str,
        keys: impl IntoIterator<Item = &'k ItemKey>,
    ) -> Result<BTreeMap<ItemKey, Item>, Error> {
        self.get_batch(table, BTreeSet::from_iter(keys), Consistency::Strong).await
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
            let mut wanted: Vec<_> = batch.iter().map(|key| sdk_key(key)).collect();
            while !wanted.is_empty() {
                let asked = wanted.len();
                let ask = KeysAndAttributes::builder().set_keys(Some(wanted));
                let ask = ask
                    .consistent_read(consistency == Consistency::Strong)
                    .build()
                    .expect("the keys are set");
                let get = || self.sdk().batch_get_item().set_return_consumed_capacity(self.capacity_wanted());
                let reply =
                    self.send_read(request, || get().request_items(table, ask.clone()).send()).await?;
                self.record_read(reply.consumed_capacity());
                let items =
                    reply.responses.into_iter().flat_map(HashMap::into_values).flatten().map(from_sdk);
                found.extend(items.filter_map(|item| Some((ItemKey::of(&item)?, item))));
                wanted = reply
                    .unprocessed_keys
                    .into_iter()
                    .flat_map(HashMap::into_values)
                    .flat_map(|left| left.keys)
                    .collect();
                if !wanted.is_empty() {
                    self.observe(Event::Throttled { reason: "UnprocessedKeys" });
                    retries.wait_for_leftovers(wanted.len(), asked).await?;
                }
            }
        }
        Ok(found)
    }

    pub fn scan(&self, table: &str, segment: Segment) -> Pages {
        self.pages(table, segment, self.sdk().scan())
    }

    /// Scans only the keys, which costs the same capacity but much less time.
    pub fn scan_keys(&self, table: &str, segment: Segment) -> Pages {
        let scan = (self.sdk().scan().projection_expression("#pk, #sk"))
            .expression_attribute_names("#pk", PARTITION_KEY)
            .expression_attribute_names("#sk", SORT_KEY);
        self.pages(table, segment, scan)
    }

    /// Scans one attribute of every item.
    pub fn scan_attribute(&self, table: &str, segment: Segment, attribute: &str) -> Pages {
        let scan =
            self.sdk().scan().projection_expression("#name").expression_attribute_names("#name", attribute);
        self.pages(table, segment, scan)
    }

    pub async fn is_empty(&self, table: &str) -> Result<bool, Error> {
        self.scan_keys(table, Segment::WHOLE).try_all(|page| async move { page.is_empty() }).await
    }

    fn pages(&self, table: &str, segment: Segment, scan: ScanFluentBuilder) -> Pages {
        let scan = scan.table_name(table).consistent_read(true).limit(PAGE_ITEMS);
        let mut scan = scan.set_return_consumed_capacity(self.capacity_wanted());
        if segment.of > 1 {
            scan = scan.segment(segment.number).total_segments(segment.of);
        }
        let (dynamo, table) = (self.clone(), table.to_owned());
        let pages = stream::try_unfold(Some(scan), move |next: Option<ScanFluentBuilder>| {
            let (dynamo, table) = (dynamo.clone(), table.clone());
            async move {
                let Some(scan) = next else { return Ok(None) };
                let reply = dynamo.send(Operation::Scan.on(&table), || scan.clone().send()).await?;
                dynamo.record_read(&reply.consumed_capacity);
                let last_key = reply.last_evaluated_key.filter(|key| !key.is_empty());
                let next = last_key.map(|key| scan.set_exclusive_start_key(Some(key)));
                Ok(Some((reply.items.into_iter().flatten().map(from_sdk).collect(), next)))
            }
        });
        pages.boxed()
    }
}

pub(crate) fn sdk_key(key: &ItemKey) -> SdkItem {
    key.attributes().map(|(name, text)| (name.to_owned(), AttributeValue::S(text.to_owned()))).collect()
}

/// DynamoDB and its Streams each have an `AttributeValue` of their own. This reads the one in scope.
macro_rules! define_from_sdk {
    () => {
        pub(crate) fn from_sdk(
            item: std::collections::HashMap<String, AttributeValue>,
        ) -> dynaport_layout::Item {
            item.into_iter().map(|(name, value)| (name, attribute(value))).collect()
        }

        fn attribute(value: AttributeValue) -> dynaport_layout::Attribute {
            use dynaport_layout::Attribute;
            /// Sorted, so that a set reads the same every time.
            fn set<T: Ord>(mut members: Vec<T>, wrap: fn(T) -> Attribute) -> Attribute {
                members.sort();
                Attribute::Set(members.into_iter().map(wrap).collect())
            }
            match value {
                AttributeValue::S(text) => Attribute::Text(text),
                AttributeValue::N(number) => Attribute::Number(number),
                AttributeValue::B(data) => Attribute::Binary(data.into_inner()),
                AttributeValue::Bool(flag) => Attribute::Bool(flag),
                AttributeValue::L(list) => Attribute::List(list.into_iter().map(attribute).collect()),
                AttributeValue::M(map) => Attribute::Map(from_sdk(map)),
                AttributeValue::Ss(texts) => set(texts, Attribute::Text),
                AttributeValue::Ns(numbers) => set(numbers, Attribute::Number),
                AttributeValue::Bs(blobs) => {
                    set(blobs.into_iter().map(|data| data.into_inner()).collect(), Attribute::Binary)
                }
                _ => Attribute::Null(true),
            }
        }
    };
}
pub(crate) use define_from_sdk;

define_from_sdk!();
