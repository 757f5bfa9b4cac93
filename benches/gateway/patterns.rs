//! Auth0's five access patterns, each written for MongoDB's driver and by hand for the AWS SDK.
//!
//! Each side works in a deployment of its own, in one table. An argument is the number of the round.

use std::collections::HashMap;

use aws_sdk_dynamodb::types::{AttributeValue, ReturnValue};
use bson::{Document, doc};
use futures::TryStreamExt;
use mongodb::Collection;
use mongodb::options::ReturnDocument;

use crate::servers::TABLE;

pub const DESIGN: &str = "
    partition_key = ['deployment']
    sort_key = ['container', 'name']
    index_id = false
    [[collection.index]]
    name = 'identity'
    definition = '{key: {deployment: 1, container: 1, name: 1}, unique: true}'
    storage = 'key'
    [[collection.index]]
    name = 'due'
    definition = '{key: {deployment: 1, due: 1}}'
    storage = 'lsi'
    sort_key = ['due']";

pub const DEPLOYMENTS: [&str; 2] = ["sdk", "gateway"];
const IN_A_CONTAINER: usize = 5;
/// Times are text, so that the hand-written side can spell them in a key.
const NOW: &str = "2030";
const LATER: &str = "2031";

#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Get,
    List,
    Insert,
    VersionedUpdate,
    Claim,
}

pub fn job(deployment: &str, round: usize) -> Document {
    let mut job = identity(deployment, round);
    job.extend(doc! { "version": 1, "due": format!("2029-{round:06}"), "code": code() });
    job
}

fn code() -> String {
    "module.exports = cb => cb(null, 1);\n".repeat(15)
}

fn container(round: usize) -> String {
    format!("tenant-{}", round / IN_A_CONTAINER)
}

fn identity(deployment: &str, round: usize) -> Document {
    doc! { "deployment": deployment, "container": container(round), "name": format!("task-{round}") }
}

fn text(value: impl Into<String>) -> AttributeValue {
    AttributeValue::S(value.into())
}

fn one() -> AttributeValue {
    AttributeValue::N("1".into())
}

impl Pattern {
    pub const ALL: [Self; 5] = [Self::Get, Self::List, Self::VersionedUpdate, Self::Claim, Self::Insert];

    pub async fn through_gateway(self, jobs: &Collection<Document>, round: usize) {
        let deployment = DEPLOYMENTS[1];
        let mut filter = identity(deployment, round);
        match self {
            Self::Get => drop(jobs.find_one(filter).await.unwrap().unwrap()),
            Self::List => {
                filter.remove("name");
                let listed = jobs.find(filter).sort(doc! { "name": 1 }).await.unwrap();
                assert_eq!(listed.try_collect::<Vec<_>>().await.unwrap().len(), IN_A_CONTAINER);
            }
            Self::Insert => drop(jobs.insert_one(job("gateway-new", round)).await.unwrap()),
            Self::VersionedUpdate => {
                filter.insert("version", 1);
                let edit = doc! { "$set": { "code": code() + "//" }, "$inc": { "version": 1 } };
                assert_eq!(jobs.update_one(filter, edit).await.unwrap().modified_count, 1);
            }
            Self::Claim => {
                let due = doc! { "deployment": deployment, "due": { "$lte": NOW } };
                let claim = jobs.find_one_and_update(due, doc! { "$set": { "due": LATER } });
                claim.sort(doc! { "due": 1 }).return_document(ReturnDocument::After).await.unwrap().unwrap();
            }
        }
    }

    pub async fn by_hand(self, sdk: &aws_sdk_dynamodb::Client, round: usize) {
        let (deployment, name) = (text(DEPLOYMENTS[0]), format!("task-{round}"));
        let sort_key = text(format!("{}#{name}", container(round)));
        let key =
            |sort_key| Some(HashMap::from([("$pk".into(), deployment.clone()), ("$sk".into(), sort_key)]));
        let query = || {
            let query = sdk.query().table_name(TABLE).consistent_read(true);
            query
                .expression_attribute_names("#pk", "$pk")
                .expression_attribute_values(":pk", deployment.clone())
        };
        match self {
            Self::Get => {
                let get = sdk.get_item().table_name(TABLE).set_key(key(sort_key)).consistent_read(true);
                get.send().await.unwrap().item.unwrap();
            }
            Self::List => {
                let list = (query().key_condition_expression("#pk = :pk AND begins_with(#sk, :prefix)"))
                    .expression_attribute_names("#sk", "$sk")
                    .expression_attribute_values(":prefix", text(container(round) + "#"));
                assert_eq!(list.send().await.unwrap().items().len(), IN_A_CONTAINER);
            }
            Self::Insert => {
                let due = text(format!("2029-{round:06}"));
                let put =
                    (sdk.put_item().table_name(TABLE).item("$pk", text("sdk-new")).item("$sk", sort_key))
                        .item("$sk_due", due.clone())
                        .item("deployment", text("sdk-new"))
                        .item("container", text(container(round)))
                        .item("name", text(name))
                        .item("version", one())
                        .item("due", due)
                        .item("code", text(code()));
                let put = put.condition_expression("attribute_not_exists(#pk)");
                put.expression_attribute_names("#pk", "$pk").send().await.unwrap();
            }
            Self::VersionedUpdate => {
                let update = (sdk.update_item().table_name(TABLE).set_key(key(sort_key)))
                    .update_expression("SET code = :code, version = version + :one")
                    .condition_expression("version = :one")
                    .expression_attribute_values(":code", text(code() + "//"));
                update.expression_attribute_values(":one", one()).send().await.unwrap();
            }
            Self::Claim => {
                let first =
                    (query().index_name("due").key_condition_expression("#pk = :pk AND #due <= :now"))
                        .expression_attribute_names("#due", "$sk_due")
                        .expression_attribute_values(":now", text(NOW));
                let job = first.limit(1).send().await.unwrap().items.unwrap().remove(0);
                let claim = (sdk.update_item().table_name(TABLE).set_key(key(job["$sk"].clone())))
                    .update_expression("SET due = :later, #due = :later")
                    .condition_expression("due = :was")
                    .expression_attribute_names("#due", "$sk_due")
                    .expression_attribute_values(":was", job["due"].clone())
                    .expression_attribute_values(":later", text(LATER));
                claim.return_values(ReturnValue::AllNew).send().await.unwrap();
            }
        }
    }
}
