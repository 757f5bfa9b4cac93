//! The plan as data: what `plan.toml` says and the catalog keeps.
//!
//! MongoDB's own definitions are carried as Extended JSON text, so that nothing about them is lost on
//! the way to an export.

use std::collections::BTreeMap;
use std::fmt;

use dynaport_mql::{IndexDefinition, Namespace};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Observed;

/// Where each collection of a source goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub collections: Vec<CollectionPlan>,
    pub views: Vec<ViewPlan>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CollectionPlan {
    pub namespace: Namespace,
    /// The table's name, without the prefix.
    pub table: String,
    /// The collection's options in MongoDB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<String>,
    pub partition_key: Vec<KeyPart>,
    #[serde(default)]
    pub sort_key: Vec<KeyPart>,
    /// Whether `_id` gets a unique index where the key is something else.
    #[serde(default = "yes")]
    pub index_id: bool,
    /// Whether a document whose `_id` is no ObjectId gets an entry that keeps it in the order of insertion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub index_insertion: bool,
    /// Lets every read outside a transaction miss the latest writes, at half the price.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub eventual: bool,
    #[serde(default, rename = "index")]
    pub indexes: Vec<IndexPlan>,
    #[serde(default, rename = "counter", skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<CounterPlan>,
    /// What the planner expects. It has no bearing on what is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizing: Option<Sizing>,
}

impl CollectionPlan {
    /// The indexes that MongoDB has too, apart from the one on `_id`.
    pub fn declared_indexes(&self) -> impl Iterator<Item = &IndexPlan> {
        self.indexes.iter().filter(|index| !index.proposed)
    }
}

/// Counts of the documents by the values of some fields, or with no field of them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CounterPlan {
    pub fields: Vec<String>,
    /// Writes that change one count wait for each other unless they are in different shards. A read adds them all.
    #[serde(default = "one")]
    pub shards: u32,
}

/// Figures for `explain` and `template`, which see no data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sizing {
    /// The mean size of an item.
    pub item_bytes: u64,
    #[serde(default)]
    pub table: Capacity,
    #[serde(default)]
    pub side_table: Capacity,
    /// By the name of the index in the plan.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gsi: BTreeMap<String, Capacity>,
    /// What the planner saw in the data. Gateways go by the catalog's own record of that.
    #[serde(default, skip_serializing_if = "Observed::is_empty")]
    pub observed: Observed,
}

/// The least and the most units a second that auto scaling may provision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capacity {
    pub reads: [u64; 2],
    pub writes: [u64; 2],
}

impl Default for Capacity {
    fn default() -> Self {
        Self { reads: [1, 100], writes: [1, 100] }
    }
}

/// A view holds no data; its definition is all there is to keep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ViewPlan {
    pub namespace: Namespace,
    pub options: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IndexPlan {
    pub name: String,
    pub definition: IndexDefinition,
    pub storage: Storage,
    #[serde(default)]
    pub partition_key: Vec<KeyPart>,
    #[serde(default)]
    pub sort_key: Vec<KeyPart>,
    /// The top-level fields that it carries. Unset means all of them in an LSI or a GSI, and none in entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub projection: Option<Vec<String>>,
    /// Makes entries carry every top-level field but these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omit: Option<Vec<String>>,
    /// Whether entries are checked, and not exact. Unset means checked if documents expire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked: Option<bool>,
    /// Proposed by the planner: MongoDB does not have it. An export leaves it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proposed: bool,
    /// Lets every read use this GSI. Otherwise only those with a secondary read preference do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub eventual: bool,
    /// Fields that are never arrays, which lets entries give their order and both ends of a range.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scalar: Vec<String>,
}

impl IndexPlan {
    /// Ends the name of an LSI or a GSI that was dropped, once another index has taken that name.
    pub const DROPPED: &str = " (dropped)";

    /// The name that it had when its table was created.
    pub fn first_name(&self) -> &str {
        self.name.strip_suffix(Self::DROPPED).filter(|_| self.proposed).unwrap_or(&self.name)
    }

    pub fn carries_fields(&self) -> bool {
        self.projection.is_some() || self.omit.is_some()
    }
}

/// How an index is stored in DynamoDB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Storage {
    /// Items in the side table.
    #[serde(alias = "Entries", alias = "ENTRIES")]
    Entries,
    /// The table's own key.
    #[serde(alias = "Key", alias = "KEY")]
    Key,
    #[serde(alias = "Lsi", alias = "LSI")]
    Lsi,
    #[serde(alias = "Gsi", alias = "GSI")]
    Gsi,
    /// Nothing: only the definition is kept.
    #[serde(alias = "None", alias = "NONE")]
    None,
}

/// A span of UTC time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bucket {
    #[serde(alias = "Hour", alias = "HOUR")]
    Hour,
    #[serde(alias = "Day", alias = "DAY")]
    Day,
    #[serde(alias = "Month", alias = "MONTH")]
    Month,
    #[serde(alias = "Year", alias = "YEAR")]
    Year,
}

impl Bucket {
    /// The finest first.
    pub const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Month, Self::Year];

    pub fn name(self) -> &'static str {
        ["hour", "day", "month", "year"][self as usize]
    }

    /// When the bucket with this [`number`](Self::number) begins, in milliseconds since 1970.
    pub fn start(self, number: i64) -> i64 {
        crate::time::bucket_start(number, self)
    }

    /// Counts buckets: two dates share one exactly if they get the same number. Only the years that
    /// ISO 8601 can spell have one.
    pub fn number(self, millis: i64) -> Option<i64> {
        crate::time::bucket_number(millis, self)
    }
}

/// One part of a key. A plain ascending field is written as its name alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum KeyPart {
    Field {
        field: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        bucket: Option<Bucket>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        descending: bool,
    },
    /// A number below `shards`, drawn from the values of the fields in `of`.
    Shard { shards: u32, of: Vec<String> },
}

impl KeyPart {
    pub fn field(field: impl Into<String>) -> Self {
        Self::Field { field: field.into(), bucket: None, descending: false }
    }

    /// The order of insertion, which can end the key of entries.
    pub fn insertion(descending: bool) -> Self {
        Self::Field { field: crate::names::NATURAL.into(), bucket: None, descending }
    }

    /// Shards drawn from `_id`, which spreads any collection evenly.
    pub fn shards(shards: u32) -> Self {
        Self::Shard { shards, of: vec!["_id".into()] }
    }
}

// By hand, because a derived reader for several spellings cannot say what was wrong with any of them.
impl<'de> Deserialize<'de> for KeyPart {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyPartVisitor)
    }
}

struct KeyPartVisitor;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyPartTable {
    field: Option<String>,
    bucket: Option<Bucket>,
    descending: Option<bool>,
    shards: Option<u32>,
    of: Option<Vec<String>>,
}

impl<'de> de::Visitor<'de> for KeyPartVisitor {
    type Value = KeyPart;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name, or a table with `field` or `shards`")
    }

    fn visit_str<E: de::Error>(self, field: &str) -> Result<KeyPart, E> {
        Ok(KeyPart::field(field))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<KeyPart, A::Error> {
        match KeyPartTable::deserialize(MapAccessDeserializer::new(map))? {
            KeyPartTable { field: Some(field), bucket, descending, shards: None, of: None } => {
                Ok(KeyPart::Field { field, bucket, descending: descending.unwrap_or(false) })
            }
            KeyPartTable { field: None, bucket: None, descending: None, shards: Some(shards), of } => {
                Ok(of.map_or_else(|| KeyPart::shards(shards), |of| KeyPart::Shard { shards, of }))
            }
            _ => Err(de::Error::custom(
                "a key part has either `field` (with `bucket` or `descending`) or `shards` (with `of`)",
            )),
        }
    }
}

fn yes() -> bool {
    true
}

fn one() -> u32 {
    1
}
