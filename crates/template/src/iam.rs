//! The IAM policies.

use std::collections::BTreeSet;
use std::iter::once;

use dynaport_layout::Table;
use dynaport_layout::names::Prefix;
use serde_json::{Value, json};

use crate::resource::{self, TableResource, TableRole};
use crate::{Error, json};

/// For a managed policy, white space aside.
const MAX_CHARACTERS: usize = 6144;

/// They share one statement, because each statement repeats the list of tables, and the policy's size is limited.
const ON_TABLES: &[&str] = &[
    // Finding or creating a table. CreateTable with a tag needs TagResource too.
    "CreateTable",
    "TagResource",
    "DescribeTable",
    "DescribeTimeToLive",
    "ListTagsOfResource",
    "DescribeContinuousBackups",
    "UpdateContinuousBackups",
    // Items. A transaction has no action of its own: it needs that of each of its steps.
    "GetItem",
    "BatchGetItem",
    "Query",
    "Scan",
    "PutItem",
    "UpdateItem",
    "DeleteItem",
    "BatchWriteItem",
    "ConditionCheckItem",
];
/// Streams, warm throughput and deletion protection; starting over and finishing a re-key; `restore`.
const FOR_MIGRATING: &[&str] = &["UpdateTable", "DeleteTable", "RestoreTableToPointInTime"];
/// A new collection's tables get the catalog's replicas.
const FOR_REPLICAS: &[&str] = &["UpdateTable", "CreateTableReplica"];
/// `doctor` compares the plan with the quotas. These take no resource.
const ON_ACCOUNT: &[&str] = &["DescribeLimits", "ListTables"];
const ON_INDEXES: &[&str] = &["Query", "Scan"];
const ON_EXPIRING_TABLES: &[&str] = &["UpdateTimeToLive"];
const ON_STREAMS: &[&str] = &["DescribeStream", "GetShardIterator", "GetRecords"];
/// A gateway in one Region only looks whether there is an epoch.
const ON_ABSENT_EPOCH: &[&str] = &["GetItem"];
const ON_EPOCH: &[&str] = &["DescribeTable", "ListTagsOfResource", "GetItem", "PutItem"];

#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub is_serving: bool,
    pub is_global: bool,
}

pub(crate) fn render(
    tables: &[TableResource],
    collections: &[Table],
    prefix: &Prefix,
    Scope { is_serving, is_global }: Scope,
    kms_key: Option<&str>,
) -> Result<String, Error> {
    let log = resource::log(prefix);
    let tables = tables.iter().filter(|table| !matches!(table.role, TableRole::Epoch | TableRole::Log));
    let tables: Vec<_> = tables.chain([&log]).collect();
    let arn = |table: &&TableResource| table_arn(&table.name);
    // `follow --reverse` reads the streams of the collections' tables. A planned switch of Regions reads every
    // stream.
    let streamed = tables.iter().filter(|table| is_global || table.role == TableRole::Main);
    let indexes = tables
        .iter()
        .flat_map(|table| table.indexes().map(move |index| format!("{}/index/{}", arn(table), index.name)));
    // An application makes a collection by writing to it, and the gateway names its tables after it.
    let databases = collections.iter().map(|table| prefix.of_database(&table.plan().namespace.database));
    // With a prefix, that also holds for a database that is new.
    let own = (!prefix.as_str().is_empty()).then(|| BTreeSet::from([prefix.as_str().to_owned()]));
    let later =
        own.unwrap_or_else(|| databases.collect()).into_iter().map(|start| table_arn(&format!("{start}*")));
    let on_tables = [ON_TABLES, if is_serving { &[] } else { FOR_MIGRATING }].concat();
    let on_later =
        [&on_tables[..], ON_EXPIRING_TABLES, ON_STREAMS, if is_global { FOR_REPLICAS } else { &[] }].concat();
    let expiring = || tables.iter().filter(|table| table.may_expire).map(arn);
    let statements = [
        allow("Tables", &on_tables, tables.iter().map(arn)),
        allow("Indexes", ON_INDEXES, indexes),
        allow("Expiry", ON_EXPIRING_TABLES, expiring().chain([table_arn(&log.name)])),
        // A gateway switches such a table's stream on when it gets its first index.
        allow("ExpiryStreams", &["UpdateTable"], expiring().filter(|_| is_serving)),
        allow("Streams", ON_STREAMS, streamed.map(|table| format!("{}/stream/*", arn(table)))),
        allow("NewCollections", &on_later, later),
        allow("Epoch", if is_global { ON_EPOCH } else { ON_ABSENT_EPOCH }, once(table_arn(&prefix.epoch()))),
        allow("Quotas", ON_ACCOUNT, (!is_serving).then(|| "*".into()).into_iter()),
        kms_key.map(use_of_key),
    ];
    let policy =
        json!({ "Version": "2012-10-17", "Statement": Value::from_iter(statements.into_iter().flatten()) });
    match policy.to_string().len() {
        ..=MAX_CHARACTERS => Ok(json::print(&policy)),
        needed => Err(Error::PolicyTooLarge { needed, limit: MAX_CHARACTERS }),
    }
}

/// Only through DynamoDB. A key that is not given by its ARN cannot be named in a policy.
fn use_of_key(key: &str) -> Value {
    json!({
        "Sid": "Encryption",
        "Effect": "Allow",
        "Action": ["kms:Decrypt", "kms:DescribeKey", "kms:CreateGrant"],
        "Resource": if key.starts_with("arn:") && key.contains(":key/") { key } else { "*" },
        "Condition": { "StringLike": { "kms:ViaService": "dynamodb.*.amazonaws.com" } },
    })
}

/// IAM refuses a statement with no resources.
fn allow(id: &str, actions: &[&str], arns: impl Iterator<Item = String>) -> Option<Value> {
    let mut seen = BTreeSet::new();
    let actions = actions.iter().filter(|action| seen.insert(**action));
    let actions: Vec<_> = actions.map(|action| format!("dynamodb:{action}")).collect();
    let arns: Vec<_> = arns.collect();
    (!arns.is_empty()).then(|| json!({ "Sid": id, "Effect": "Allow", "Action": actions, "Resource": arns }))
}

/// A plan names neither a Region nor an account.
fn table_arn(name: &str) -> String {
    format!("arn:aws:dynamodb:*:*:table/{name}")
}
