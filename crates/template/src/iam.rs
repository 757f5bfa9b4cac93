//! The IAM policy.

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
    // Switching a stream on at the cut-over, and buying warm throughput.
    "UpdateTable",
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
const ON_INDEXES: &[&str] = &["Query", "Scan"];
const ON_EXPIRING_TABLES: &[&str] = &["UpdateTimeToLive"];
const ON_STREAMS: &[&str] = &["DescribeStream", "GetShardIterator", "GetRecords"];
/// A gateway in one Region only looks whether there is an epoch.
const ON_ABSENT_EPOCH: &[&str] = &["GetItem"];
const ON_EPOCH: &[&str] = &["DescribeTable", "ListTagsOfResource", "GetItem", "PutItem"];

pub(crate) fn render(
    tables: &[TableResource],
    collections: &[Table],
    prefix: &Prefix,
    is_global: bool,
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
    let later = BTreeSet::from_iter(databases).into_iter().map(|start| table_arn(&format!("{start}*")));
    let statements = [
        allow("Tables", ON_TABLES, tables.iter().map(arn)),
        allow("Indexes", ON_INDEXES, indexes),
        allow(
            "Expiry",
            ON_EXPIRING_TABLES,
            tables.iter().filter(|table| table.may_expire || table.role == TableRole::Log).map(arn),
        ),
        allow("Streams", ON_STREAMS, streamed.map(|table| format!("{}/stream/*", arn(table)))),
        allow("NewCollections", &[ON_TABLES, ON_EXPIRING_TABLES, ON_STREAMS].concat(), later),
        allow("Epoch", if is_global { ON_EPOCH } else { ON_ABSENT_EPOCH }, once(table_arn(&prefix.epoch()))),
    ];
    let policy =
        json!({ "Version": "2012-10-17", "Statement": Value::from_iter(statements.into_iter().flatten()) });
    match policy.to_string().len() {
        ..=MAX_CHARACTERS => Ok(json::print(&policy)),
        needed => Err(Error::PolicyTooLarge { needed, limit: MAX_CHARACTERS }),
    }
}

/// IAM refuses a statement with no resources.
fn allow(id: &str, actions: &[&str], arns: impl Iterator<Item = String>) -> Option<Value> {
    let actions: Vec<_> = actions.iter().map(|action| format!("dynamodb:{action}")).collect();
    let arns: Vec<_> = arns.collect();
    (!arns.is_empty()).then(|| json!({ "Sid": id, "Effect": "Allow", "Action": actions, "Resource": arns }))
}

/// A plan names neither a Region nor an account.
fn table_arn(name: &str) -> String {
    format!("arn:aws:dynamodb:*:*:table/{name}")
}
