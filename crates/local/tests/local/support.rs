use std::collections::HashMap;
use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::{Config, Credentials, Region};
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::batch_write_item::builders::BatchWriteItemFluentBuilder;
use aws_sdk_dynamodb::operation::create_table::builders::CreateTableFluentBuilder;
use aws_sdk_dynamodb::operation::put_item::builders::PutItemFluentBuilder;
use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::operation::update_item::builders::UpdateItemFluentBuilder;
use aws_sdk_dynamodb::types::*;
use dynaport_local::Local;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpListener;

pub type Item = HashMap<String, AttributeValue>;

/// Declares tests that run once over each transport.
macro_rules! on_both_transports {
    ($($test:ident),* $(,)?) => {
        mod in_process {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&crate::support::Db::in_process()).await;
            })*
        }
        mod over_http {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&crate::support::Db::over_http().await).await;
            })*
        }
    };
}

pub struct Db {
    pub local: Local,
    pub client: Client,
    pub path: PathBuf,
    _folder: Option<TempDir>,
}

impl Db {
    pub fn in_process() -> Db {
        let folder = TempDir::new().unwrap();
        let db = Db::open(folder.path().join("dynamodb"));
        Db { _folder: Some(folder), ..db }
    }

    pub fn open(path: PathBuf) -> Db {
        let local = Local::open(&path).unwrap();
        Db { client: client_of(&local), local, path, _folder: None }
    }

    pub async fn over_http() -> Db {
        let db = Db::in_process();
        let endpoint = format!("http://{}", serve(&db.local).await);
        Db { client: Client::from_conf(config(&endpoint).build()), ..db }
    }

    /// The file, behind the engine's back.
    pub fn sql(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(&self.path).unwrap()
    }

    /// A table keyed by `$pk` and `$sk`, yet to be created.
    pub fn table(&self, name: &str) -> CreateTableFluentBuilder {
        self.client
            .create_table()
            .table_name(name)
            .billing_mode(BillingMode::PayPerRequest)
            .attribute_definitions(text_attribute("$pk"))
            .attribute_definitions(text_attribute("$sk"))
            .set_key_schema(Some(key_schema(&["$pk"], &["$sk"])))
    }

    pub async fn create(&self, name: &str) {
        self.table(name).send().await.unwrap();
    }

    /// Adds a local index `by-rank`, and a global one, `by-name`, on `$pk_by-name` and `rank`.
    pub async fn create_indexed(&self, name: &str, projection: ProjectionType) {
        self.table(name)
            .attribute_definitions(text_attribute("rank"))
            .attribute_definitions(text_attribute("$pk_by-name"))
            .local_secondary_indexes(local_index("by-rank", "rank", projection.clone()))
            .global_secondary_indexes(global_index("by-name", &["$pk_by-name"], &["rank"], projection))
            .send()
            .await
            .unwrap();
    }

    pub fn put(&self, table: &str, item: Item) -> PutItemFluentBuilder {
        self.client.put_item().table_name(table).set_item(Some(item))
    }

    pub fn set(&self, table: &str, key: Item, name: &str, value: AttributeValue) -> UpdateItemFluentBuilder {
        self.client
            .update_item()
            .table_name(table)
            .set_key(Some(key))
            .update_expression("SET #name = :value")
            .expression_attribute_names("#name", name)
            .expression_attribute_values(":value", value)
    }

    pub fn batch(&self, table: &str, items: &[Item]) -> BatchWriteItemFluentBuilder {
        self.client.batch_write_item().request_items(table, items.iter().cloned().map(put_request).collect())
    }

    pub async fn load(&self, table: &str, items: &[Item]) {
        for batch in items.chunks(25) {
            self.batch(table, batch).send().await.unwrap();
        }
    }

    pub async fn get(&self, table: &str, key: Item) -> Option<Item> {
        let get = self.client.get_item().table_name(table).set_key(Some(key)).consistent_read(true);
        get.send().await.unwrap().item
    }

    /// A Query for the items whose `attribute` is "p".
    pub fn query(&self, table: &str, attribute: &str) -> QueryFluentBuilder {
        self.client
            .query()
            .table_name(table)
            .key_condition_expression("#p = :p")
            .expression_attribute_names("#p", attribute)
            .expression_attribute_values(":p", s("p"))
    }

    pub async fn all(&self, table: &str, index: Option<&str>) -> Vec<Item> {
        let scan = self.client.scan().table_name(table).set_index_name(index.map(String::from));
        scan.into_paginator().items().send().try_collect().await.unwrap()
    }
}

fn config(endpoint: &str) -> aws_sdk_dynamodb::config::Builder {
    Config::builder()
        .endpoint_url(endpoint)
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("local", "local", None, None, "test"))
        .retry_config(RetryConfig::disabled())
}

pub fn client_of(local: &Local) -> Client {
    Client::from_conf(config("http://127.0.0.1").http_client(local.http_client()).build())
}

pub async fn serve(local: &Local) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (local, address) = (local.clone(), listener.local_addr().unwrap());
    tokio::spawn(async move { local.serve(listener, std::future::pending()).await });
    address
}

/// Sends an unsigned request, and returns every byte that comes back.
pub async fn post(address: SocketAddr, target: &str, body: &str) -> String {
    let request = format!(
        "POST / HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\nx-amz-target: {target}\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    );
    let exchange = move || {
        let (mut socket, mut response) = (TcpStream::connect(address)?, String::new());
        socket.write_all(request.as_bytes())?;
        socket.read_to_string(&mut response).map(|_| response)
    };
    tokio::task::spawn_blocking(exchange).await.unwrap().unwrap()
}

/// Calls the Streams API, which has an SDK of its own.
pub async fn streams(address: SocketAddr, operation: &str, request: Value) -> Value {
    let response =
        post(address, &format!("DynamoDBStreams_20120810.{operation}"), &request.to_string()).await;
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
}

pub fn text_attribute(name: &str) -> AttributeDefinition {
    AttributeDefinition::builder()
        .attribute_name(name)
        .attribute_type(ScalarAttributeType::S)
        .build()
        .unwrap()
}

pub fn key_schema(partition: &[&str], sort: &[&str]) -> Vec<KeySchemaElement> {
    let part =
        |name: &&str, kind| KeySchemaElement::builder().attribute_name(*name).key_type(kind).build().unwrap();
    let partition = partition.iter().map(|name| part(name, KeyType::Hash));
    partition.chain(sort.iter().map(|name| part(name, KeyType::Range))).collect()
}

pub fn local_index(name: &str, sort: &str, projection: ProjectionType) -> LocalSecondaryIndex {
    LocalSecondaryIndex::builder()
        .index_name(name)
        .set_key_schema(Some(key_schema(&["$pk"], &[sort])))
        .projection(Projection::builder().projection_type(projection).build())
        .build()
        .unwrap()
}

pub fn global_index(
    name: &str,
    partition: &[&str],
    sort: &[&str],
    projection: ProjectionType,
) -> GlobalSecondaryIndex {
    GlobalSecondaryIndex::builder()
        .index_name(name)
        .set_key_schema(Some(key_schema(partition, sort)))
        .projection(Projection::builder().projection_type(projection).build())
        .build()
        .unwrap()
}

pub fn s(text: impl Into<String>) -> AttributeValue {
    AttributeValue::S(text.into())
}

pub fn n(number: impl ToString) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

pub fn text(bytes: usize) -> AttributeValue {
    s("x".repeat(bytes))
}

pub fn map<const N: usize>(attributes: [(&str, AttributeValue); N]) -> Item {
    attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The key of item `number` in partition "p". It takes 12 bytes.
pub fn key(number: usize) -> Item {
    map([("$pk", s("p")), ("$sk", s(format!("{number:05}")))])
}

pub fn item<const N: usize>(number: usize, attributes: [(&str, AttributeValue); N]) -> Item {
    key(number).into_iter().chain(map(attributes)).collect()
}

pub fn keys(count: usize) -> Vec<Item> {
    (0..count).map(key).collect()
}

pub fn put_request(item: Item) -> WriteRequest {
    WriteRequest::builder().put_request(PutRequest::builder().set_item(Some(item)).build().unwrap()).build()
}

pub fn delete_request(key: Item) -> WriteRequest {
    WriteRequest::builder()
        .delete_request(DeleteRequest::builder().set_key(Some(key)).build().unwrap())
        .build()
}

pub fn transact_put(table: &str, item: Item) -> TransactWriteItem {
    TransactWriteItem::builder()
        .put(Put::builder().table_name(table).set_item(Some(item)).build().unwrap())
        .build()
}

pub fn wanted(keys: &[Item]) -> KeysAndAttributes {
    KeysAndAttributes::builder().set_keys(Some(keys.to_vec())).consistent_read(true).build().unwrap()
}

/// The error's code and message.
#[track_caller]
pub fn refusal<T, E: ProvideErrorMetadata + Debug, R: Debug>(outcome: Result<T, SdkError<E, R>>) -> String {
    match outcome {
        Err(SdkError::ServiceError(error)) => {
            format!("{}: {}", error.err().code().unwrap(), error.err().message().unwrap_or_default())
        }
        Err(other) => panic!("not a refusal: {other:?}"),
        Ok(_) => panic!("the request was accepted"),
    }
}

#[track_caller]
pub fn assert_invalid(refusal: &str, why: &str) {
    assert!(
        refusal.starts_with("ValidationException") && refusal.contains(why),
        "wanted `{why}`: {refusal:.400}"
    );
}

pub fn by_sort_key(mut items: Vec<Item>) -> Vec<Item> {
    items.sort_by_key(|item| item["$sk"].as_s().unwrap().clone());
    items
}

/// Waits for what another task is about to bring about.
pub async fn until(is_so: impl Fn() -> bool) {
    let wait = async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}
