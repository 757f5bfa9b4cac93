//! What an update would make of an item. dynoxide evaluates an update only by running it, so it is run
//! on a copy, in a table of one row.

use dynoxide::actions::{create_table, put_item, update_item};
use dynoxide::storage::Storage;
use dynoxide::{Item, Result};
use futures::executor::block_on;
use serde_json::{Map, Value, json};

use crate::engine::request::Request;

const TABLE: &str = "preview";
const KEY: &str = "the key of dynaport's preview";

pub(super) struct Preview(Storage);

impl Preview {
    pub fn new() -> Result<Preview> {
        let storage = Storage::memory()?;
        let table = to_table(Map::new())
            .with("BillingMode", "PAY_PER_REQUEST")
            .with("KeySchema", json!([{"AttributeName": KEY, "KeyType": "HASH"}]))
            .with("AttributeDefinitions", json!([{"AttributeName": KEY, "AttributeType": "S"}]));
        block_on(create_table::execute(&storage, table.typed()?))?;
        Ok(Preview(storage))
    }

    /// `None` if the update is invalid, or if its condition fails.
    pub fn updated(&self, old: Option<&Item>, key: Item, update: &Value) -> Option<Item> {
        let row = json!({KEY: {"S": "row"}});
        let mut copy = old.map_or_else(|| json!({}), |old| json!(old));
        copy[KEY] = row[KEY].clone();
        block_on(put_item::execute(&self.0, to_table(Map::new()).with("Item", copy).typed().ok()?)).ok()?;

        let update = to_table(update.as_object()?.clone()).with("Key", row).with("ReturnValues", "ALL_NEW");
        let mut new = block_on(update_item::execute(&self.0, update.typed().ok()?)).ok()?.attributes?;
        new.remove(KEY);
        new.extend(key);
        Some(new)
    }
}

fn to_table(members: Map<String, Value>) -> Request {
    Request(members).with("TableName", TABLE)
}
