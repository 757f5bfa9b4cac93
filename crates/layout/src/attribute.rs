//! Items as DynamoDB returns them, free of any SDK.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::parse_number;
use crate::key::{MAX_PARTITION_BYTES, MAX_SORT_BYTES};
use crate::names::{PARTITION_KEY, SORT_KEY};

/// Attributes by name. DynamoDB keeps no order among them.
pub type Item = BTreeMap<String, Attribute>;

/// A DynamoDB value. It is written and read as DynamoDB's JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Received")]
pub enum Attribute {
    #[serde(rename = "S")]
    Text(String),
    #[serde(rename = "N")]
    Number(String),
    #[serde(rename = "B", serialize_with = "to_base64")]
    Binary(Vec<u8>),
    #[serde(rename = "BOOL")]
    Bool(bool),
    #[serde(rename = "NULL")]
    Null(bool),
    #[serde(rename = "L")]
    List(Vec<Attribute>),
    #[serde(rename = "M")]
    Map(Item),
    /// dynaport writes no sets, but an SDK may.
    #[serde(skip)]
    Set(Vec<Attribute>),
}

/// An attribute as DynamoDB sends it.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Received {
    S(String),
    N(String),
    B(Blob),
    Bool(bool),
    Null(bool),
    L(Vec<Attribute>),
    M(Item),
    Ss(Vec<String>),
    Ns(Vec<String>),
    Bs(Vec<Blob>),
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Blob(#[serde(deserialize_with = "from_base64")] Vec<u8>);

impl From<Received> for Attribute {
    fn from(received: Received) -> Self {
        match received {
            Received::S(text) => Self::Text(text),
            Received::N(number) => Self::Number(number),
            Received::B(Blob(data)) => Self::Binary(data),
            Received::Bool(flag) => Self::Bool(flag),
            Received::Null(flag) => Self::Null(flag),
            Received::L(list) => Self::List(list),
            Received::M(map) => Self::Map(map),
            Received::Ss(texts) => Self::set(texts, Self::Text),
            Received::Ns(numbers) => Self::set(numbers, Self::Number),
            Received::Bs(blobs) => Self::set(blobs, |Blob(data)| Self::Binary(data)),
        }
    }
}

impl Attribute {
    /// Sorted, so that a set reads the same every time.
    pub fn set<T: Ord>(mut members: Vec<T>, wrap: fn(T) -> Self) -> Self {
        members.sort();
        Self::Set(members.into_iter().map(wrap).collect())
    }

    pub fn integer(integer: impl itoa::Integer) -> Self {
        Self::Number(itoa::Buffer::new().format(integer).into())
    }

    /// The value of a number that fits the type.
    pub fn as_integer<T: std::str::FromStr>(&self) -> Option<T> {
        if let Self::Number(digits) = self { digits.parse().ok() } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// Numbers are equal by value, because DynamoDB respells them.
impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => {
                a == b || parse_number(a).is_some_and(|a| Some(a) == parse_number(b))
            }
            (Self::Binary(a), Self::Binary(b)) => a == b,
            (Self::Bool(a), Self::Bool(b)) | (Self::Null(a), Self::Null(b)) => a == b,
            (Self::List(a), Self::List(b)) | (Self::Set(a), Self::Set(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            _ => false,
        }
    }
}

fn to_base64<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(data))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// The primary key of an item in any of dynaport's tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ItemKey {
    pub partition: String,
    pub sort: Option<String>,
}

impl ItemKey {
    pub fn of(item: &Item) -> Option<Self> {
        Self::in_attributes(item, PARTITION_KEY, SORT_KEY)
    }

    pub(crate) fn in_attributes(item: &Item, partition: &str, sort: &str) -> Option<Self> {
        let text = |name| item.get(name).and_then(Attribute::as_text).map(String::from);
        Some(Self { partition: text(partition)?, sort: text(sort) })
    }

    /// Whether DynamoDB would take it as a key. Those that dynaport makes always are.
    pub fn is_valid(&self) -> bool {
        (1..=MAX_PARTITION_BYTES).contains(&self.partition.len())
            && self.sort.as_ref().is_none_or(|sort| (1..=MAX_SORT_BYTES).contains(&sort.len()))
    }

    /// The names and values of the key's attributes.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let sort = self.sort.as_deref().map(|sort| (SORT_KEY, sort));
        [(PARTITION_KEY, self.partition.as_str())].into_iter().chain(sort)
    }

    /// An item that has only the key, as a request names one.
    pub fn to_item(&self) -> Item {
        self.attributes().map(|(name, text)| (name.into(), Attribute::Text(text.into()))).collect()
    }

    /// Stands for the key where billions must be compared. It is never stored.
    pub fn digest(&self) -> u128 {
        use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};
        let partition = xxh3_128_with_seed(self.partition.as_bytes(), 0);
        let sort = |sort: &String| xxh3_128_with_seed(sort.as_bytes(), xxh3_64(&partition.to_le_bytes()));
        partition ^ self.sort.as_ref().map_or(0, sort)
    }
}

impl fmt::Display for ItemKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PARTITION_KEY} {:?}", self.partition)?;
        self.sort.iter().try_for_each(|sort| write!(f, ", {SORT_KEY} {sort:?}"))
    }
}
