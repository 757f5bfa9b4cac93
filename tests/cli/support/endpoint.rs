//! An in-memory DynamoDB on a loopback port, and the AWS SDK's view of it.

use std::collections::HashMap;

use aws_sdk_dynamodb::config::{Credentials, Region};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType,
};
use aws_sdk_dynamodb::{Client, Config};
use dynaport_local::Local;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::{RUNTIME, block_on};

pub type Item = HashMap<String, AttributeValue>;

pub fn text(value: &str) -> AttributeValue {
    AttributeValue::S(value.into())
}

pub struct Endpoint {
    pub url: String,
    /// For faults and counters.
    pub local: Local,
    pub sdk: Client,
    _stops_when_dropped: oneshot::Sender<()>,
}

impl Endpoint {
    pub fn start() -> Self {
        Self::serving(Local::in_memory().unwrap())
    }

    pub fn serving(local: Local) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let server = local.clone();
        RUNTIME.spawn(async move { server.serve(listener, async { drop(stopped.await) }).await });
        let config = Config::builder()
            .http_client(local.http_client())
            .endpoint_url(&url)
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("test", "test", None, None, "tests"));
        Self { url, local, sdk: Client::from_conf(config.build()), _stops_when_dropped: stop }
    }

    pub fn tables(&self) -> Vec<String> {
        block_on(self.sdk.list_tables().send()).unwrap().table_names.unwrap_or_default()
    }

    /// Every item, in the order of their keys.
    pub fn items(&self, table: &str) -> Vec<Item> {
        let scan = self.sdk.scan().table_name(table).into_paginator().items();
        let mut items = block_on(async { scan.send().try_collect().await }).unwrap();
        items.sort_by_key(|item| ["$pk", "$sk"].map(|name| item.get(name)?.as_s().ok().cloned()));
        items
    }

    /// The one item in which a string attribute has this value.
    #[track_caller]
    pub fn item(&self, table: &str, attribute: &str, value: &str) -> Item {
        let mut items = self.items(table);
        items.retain(|item| item.get(attribute) == Some(&text(value)));
        assert_eq!(items.len(), 1, "items of {table} whose {attribute} is {value}");
        items.remove(0)
    }

    /// Writes the item with these attributes set.
    pub fn put<const N: usize>(&self, table: &str, item: &Item, changes: [(&str, AttributeValue); N]) {
        let mut item = item.clone();
        item.extend(changes.map(|(name, value)| (name.to_owned(), value)));
        block_on(self.sdk.put_item().table_name(table).set_item(Some(item)).send()).unwrap();
    }

    pub fn delete(&self, table: &str, item: &Item) {
        let mut key = item.clone();
        key.retain(|name, _| name == "$pk" || name == "$sk");
        block_on(self.sdk.delete_item().table_name(table).set_key(Some(key)).send()).unwrap();
    }

    /// Creates a table as someone other than dynaport would, though with the key that dynaport uses.
    pub fn create_foreign_table(&self, table: &str) {
        let key = KeySchemaElement::builder().attribute_name("$pk").key_type(KeyType::Hash);
        let definition = AttributeDefinition::builder().attribute_name("$pk");
        let create = (self.sdk.create_table().table_name(table).billing_mode(BillingMode::PayPerRequest))
            .key_schema(key.build().unwrap())
            .attribute_definitions(definition.attribute_type(ScalarAttributeType::S).build().unwrap());
        block_on(create.send()).unwrap();
    }
}
