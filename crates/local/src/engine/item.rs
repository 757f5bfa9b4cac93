//! Reads items in one pass. dynoxide's own reader copies a value once for each level above it.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use dynoxide::{AttributeValue, Item};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::internal;

/// An item, or a key, in DynamoDB's JSON. Only its form has been checked.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Parsed(#[serde(deserialize_with = "map")] pub Item);

pub(super) fn from_stored(json: &str) -> dynoxide::Result<Item> {
    serde_json::from_str(json).map(|Parsed(item)| item).map_err(internal)
}

/// Whether any attribute name, at any depth, is one that `test` picks.
pub(super) fn any_name(item: &Item, test: fn(&str) -> bool) -> bool {
    fn within(value: &AttributeValue, test: fn(&str) -> bool) -> bool {
        match value {
            AttributeValue::M(map) => any_name(map, test),
            AttributeValue::L(list) => list.iter().any(|value| within(value, test)),
            _ => false,
        }
    }
    item.iter().any(|(name, value)| test(name) || within(value, test))
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Value(#[serde(with = "Tagged")] AttributeValue);

#[derive(Deserialize)]
#[serde(remote = "AttributeValue")]
#[expect(clippy::upper_case_acronyms, reason = "the names are DynamoDB's")]
enum Tagged {
    S(String),
    N(String),
    B(#[serde(deserialize_with = "binary")] Vec<u8>),
    BOOL(bool),
    NULL(#[serde(deserialize_with = "only_true")] bool),
    SS(Vec<String>),
    NS(Vec<String>),
    BS(#[serde(deserialize_with = "binaries")] Vec<Vec<u8>>),
    L(#[serde(deserialize_with = "list")] Vec<AttributeValue>),
    M(#[serde(deserialize_with = "map")] Item),
}

fn binary<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(json)?).map_err(Error::custom)
}

fn binaries<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Vec<u8>>, D::Error> {
    let texts = Vec::<String>::deserialize(json)?;
    texts.iter().map(|text| BASE64_STANDARD.decode(text).map_err(Error::custom)).collect()
}

fn only_true<'de, D: Deserializer<'de>>(json: D) -> Result<bool, D::Error> {
    bool::deserialize(json)?.then_some(true).ok_or_else(|| Error::custom("NULL must be true"))
}

fn list<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<AttributeValue>, D::Error> {
    Ok(Vec::deserialize(json)?.into_iter().map(|Value(value)| value).collect())
}

fn map<'de, D: Deserializer<'de>>(json: D) -> Result<Item, D::Error> {
    struct Attributes;

    impl<'de> Visitor<'de> for Attributes {
        type Value = Item;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map of attributes")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Item, A::Error> {
            let mut item = Item::new();
            while let Some((name, Value(value))) = entries.next_entry()? {
                item.insert(name, value);
            }
            Ok(item)
        }
    }

    json.deserialize_map(Attributes)
}
