use std::collections::HashMap;

use dynaport_layout::codec::decode;
use dynaport_layout::key::push_value;
use dynaport_layout::side::{Overflow, owner};
use dynaport_layout::{Item, Stamp, Stored, Table};
use dynaport_mql::raw::{Doc, OwnedValue};
use dynaport_mql::{Collation, json};
use serde_json::{Value, json};

use crate::dynamodb::put_and_get;

pub fn bson(text: &str) -> Vec<u8> {
    json::parse_document(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

pub fn text_of(bson: &[u8]) -> String {
    json::to_text(Doc::parse(bson).unwrap().into())
}

pub fn collation(rules: &str) -> Collation {
    Collation::in_options(Doc::parse(&bson(&format!("{{collation: {rules}}}"))).unwrap()).unwrap()
}

/// A table keyed by `_id`, but for the settings given.
pub fn table(settings: Value) -> Table {
    let mut plan = json!({"namespace": "shop.orders", "table": "shop.orders", "partition_key": ["_id"]});
    plan.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    Table::new(&serde_json::from_value(plan).unwrap()).unwrap()
}

pub fn store(bson: &[u8]) -> Stored {
    table(json!({})).store(bson, Stamp::default()).unwrap()
}

/// The document's item, as DynamoDB would return it.
pub fn item_of(bson: &[u8]) -> Item {
    put_and_get(&store(bson).item)
}

/// The document that comes back from DynamoDB.
pub fn read_back(stored: &Stored) -> Vec<u8> {
    let item = put_and_get(&stored.item);
    let side = stored.parts.iter().cloned().chain(stored.entries.iter().map(|entry| entry.to_wire()));
    let mut side: HashMap<_, _> = side.map(|wire| (wire.key.clone(), put_and_get(&wire))).collect();
    assert!(side.values().all(|found| owner(found).as_ref() == Some(&stored.item.key)));

    let decoded = decode(&item).unwrap();
    let Some(overflow) = Overflow::of(&item).unwrap() else { return decoded };
    Overflow::join(&overflow.keys().map(|key| side.remove(&key)).collect::<Vec<_>>()).unwrap()
}

pub fn key_of(value: &OwnedValue, collation: &Collation) -> String {
    let mut key = String::new();
    push_value(&mut key, value.as_value(), collation);
    key
}
