//! The IAM policy.

use serde_json::{Value, json};

use crate::resource::Resource;
use crate::{Error, json};

/// For a managed policy, white space aside.
const MAX_CHARACTERS: usize = 6144;

/// One statement holds them all, because each further list of the tables would take as much room again.
const ON_TABLES: &[&str] = &[
    // Finding or creating a table. CreateTable with a tag needs TagResource too.
    "CreateTable",
    "TagResource",
    "DescribeTable",
    "DescribeTimeToLive",
    "ListTagsOfResource",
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

pub(crate) fn render(tables: &[Resource]) -> Result<String, Error> {
    let indexes = tables
        .iter()
        .flat_map(|table| table.indexes().map(|index| format!("{}/index/{}", arn(table), index.name)));
    let statements = [
        allow("Tables", ON_TABLES, tables.iter().map(arn)),
        allow("Indexes", ON_INDEXES, indexes),
        allow("Expiry", ON_EXPIRING_TABLES, tables.iter().filter(|table| table.may_expire).map(arn)),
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
fn arn(table: &Resource) -> String {
    format!("arn:aws:dynamodb:*:*:table/{}", table.name)
}
