use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_dynamo::{Dynamo, Segment, Write};
use dynaport_layout::names::Prefix;
use dynaport_layout::{ItemKey, Schema, WireItem};
use dynaport_local::Local;
use futures::TryStreamExt;

pub const TABLE: &str = "things";

pub fn empty_target() -> (Local, Dynamo) {
    let local = Local::in_memory().unwrap();
    let dynamo = Dynamo::embedded(&local);
    (local, dynamo)
}

pub async fn target_with_table() -> (Local, Dynamo) {
    let (local, dynamo) = empty_target();
    dynamo.tables().create(TABLE, &Schema::SORTED, &Prefix::default()).await.unwrap();
    (local, dynamo)
}

pub fn key(partition: &str, sort: &str) -> ItemKey {
    ItemKey { partition: partition.into(), sort: Some(sort.into()) }
}

pub fn numbered(number: usize) -> ItemKey {
    key("n", &format!("{number:04}"))
}

pub fn put(key: ItemKey, value: &str) -> Write {
    Write::put(&Arc::from(TABLE), WireItem::of_text(key, &[("value", value)]))
}

pub fn delete(key: ItemKey) -> Write {
    Write::delete(&Arc::from(TABLE), key)
}

/// The `value` of every item in the table.
pub async fn values(dynamo: &Dynamo) -> BTreeMap<ItemKey, String> {
    let items = dynamo.scan(TABLE, Segment::WHOLE).try_concat().await.unwrap();
    items.iter().map(|item| (ItemKey::of(item).unwrap(), item["value"].as_text().unwrap().into())).collect()
}
