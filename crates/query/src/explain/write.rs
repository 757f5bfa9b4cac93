//! How an SDK writes beside the gateway without harm.
//!
//! It must change `$rev`, so that the gateway notices, and must leave alone whatever keys, entries and
//! parts are derived from, because nothing derives them again.

use std::collections::BTreeMap;

use dynaport_mql::raw::{Doc, Kind, Value};
use dynaport_mql::{Change, Path, Statement, Verb};
use serde_json::json;

use super::operand::typed;
use super::predicate::attributes;
use super::python::Py;
use super::statement::PlannedStatement;
use crate::capacity::{touches_carried, touches_counters, touches_index, touches_key};
use dynaport_layout::codec::attribute_of;
use dynaport_layout::plan::Storage;
use dynaport_layout::{Observed, Stored, WireItem, names};

const MAX_TRANSACTED: usize = 100;
const COUNTED: &str = "the counters must change with the document: leave that to the gateway";
const UNCHANGED: &str = "#rev = :read AND attribute_not_exists(#parts)";

/// The code that writes, or why there is none.
pub(super) fn safely(statement: &PlannedStatement<'_>, notes: &mut Vec<String>) -> Result<String, String> {
    let PlannedStatement { table, operation, .. } = statement;
    let code = match &operation.change {
        None if operation.verb != Verb::Insert => return Ok(String::new()),
        None if !table.counters().is_empty() => return Err(COUNTED.into()),
        None => inserts(statement)?,
        Some(change) if touches_counters(change, table) => return Err(COUNTED.into()),
        Some(Change::Remove) if table.has_entries() => {
            return Err("each document's index entries must go with it: leave that to the gateway".into());
        }
        Some(Change::Remove) => for_each_item("delete_item", UpdateExpression::default()),
        Some(Change::Whole) => return Err("a replacement or a pipeline may change any key".into()),
        Some(_) => {
            // The operation leaves out fields that the update only restates, but the program would write them.
            let update = statement.body.modification().map(|modification| modification.update.as_value());
            let change = &update.map_or(Change::Whole, Change::of);
            let touched = table.indexes().iter().find(|index| {
                touches_index(change, index) && is_derived(index) || touches_carried(change, index)
            });
            if let Some(index) = touched.filter(|_| !touches_key(change, table.key())) {
                return Err(format!(
                    "index {} depends on a changed field: leave that to the gateway",
                    index.name
                ));
            } else if touches_key(change, table.key()) {
                return Err("the table's key depends on a changed field: leave that to the gateway".into());
            }
            if touches_counters(change, table) {
                return Err(COUNTED.into());
            }
            let edit = UpdateExpression::of(update.and_then(Value::as_document).unwrap_or(Doc::EMPTY))?;
            if !edit.checks.is_empty() {
                notes.push("The program stops if a value would not keep its type, as a date in a new field would not. \
                            A number takes its field's type of number, where that holds it.".into());
            }
            if operation.upserts {
                notes.push("The program inserts nothing if no document matches.".into());
            }
            for_each_item("update_item", edit)
        }
    };
    notes.push(match operation.verb {
        Verb::Insert => "The keys and the shape are those of these very documents. No validator is run.".into(),
        _ => "The write fails if the item has changed since it was read; run it all again. No validator is run.".into(),
    });
    Ok(code)
}

/// Whether anything is stored on the index's account.
fn is_derived(index: &dynaport_layout::Index) -> bool {
    index.storage != Storage::None || index.spec.expire_after_seconds.is_some()
}

fn inserts(statement: &PlannedStatement<'_>) -> Result<String, String> {
    let put = |table: &str, item: &WireItem| {
        let attributes = json!(item.to_item());
        let attributes = attributes.as_object().into_iter().flatten().map(|(name, attribute)| {
            (
                name.as_str(),
                if name == names::REVISION { Py::call("new_revision", []) } else { Py::attribute(attribute) },
            )
        });
        [
            ("TableName", Py::text(table)),
            ("Item", Py::dict(attributes)),
            ("ConditionExpression", Py::text("attribute_not_exists(#pk)")),
            ("ExpressionAttributeNames", Py::dict([("#pk", Py::text(names::PARTITION_KEY))])),
        ]
    };
    let insert = |Stored { item, entries, parts, .. }: Stored| {
        if !parts.is_empty() || entries.len() >= MAX_TRANSACTED {
            return Err("a document needs more than one request: leave that to the gateway".to_owned());
        }
        let item = put(&statement.table_name, &item);
        if entries.is_empty() {
            return Ok(Py::call_with("dynamodb.put_item", item).line(0, "", ""));
        }
        let puts =
            [item].into_iter().chain(entries.iter().map(|entry| put(&statement.side_name, &entry.to_wire())));
        let puts = Py::list(puts.map(|put| Py::dict([("Put", Py::dict(put))])));
        Ok(Py::call_with("dynamodb.transact_write_items", [("TransactItems", puts)]).line(0, "", ""))
    };
    let (table, mut news) = (statement.table, Observed::default());
    if let Statement::Insert(documents) = statement.body {
        documents.iter().for_each(|document| table.observed().look_at(table, document.as_doc(), &mut news));
    }

    let documents = Some(statement.inserted()).filter(|documents| !documents.is_empty());
    let documents = documents.ok_or("the command has no `documents`")?.into_iter();
    let inserts = documents.map(|stored| insert(stored.map_err(|cause| format!("of a document: {cause}"))?));
    required_facts(statement, &news).into_iter().map(Ok).chain(inserts).collect()
}

/// Gateways rely on the absence of what the catalog has not observed, so a document that is the first of its kind must
/// go through one of them. The plan does not know what the catalog has learnt since, so the program asks it.
fn required_facts(statement: &PlannedStatement<'_>, news: &Observed) -> Vec<String> {
    let of_ids = [("has_object_ids", news.has_object_ids), ("has_other_ids", news.has_other_ids)];
    let mut facts =
        Vec::from_iter(of_ids.into_iter().filter(|(_, is_new)| *is_new).map(|(fact, _)| vec![fact]));
    for (index, history) in &news.indexes {
        facts.extend(history.arrays.iter().map(|field| vec!["indexes", index, "arrays", field]));
        facts.extend(history.has_symbols.then(|| vec!["indexes", index, "has_symbols"]));
        facts.extend(history.has_regexes.then(|| vec!["indexes", index, "has_regexes"]));
    }
    let namespace = statement.table.plan().namespace.to_string();
    let require = |fact: Vec<&str>| {
        let arguments = [&*statement.catalog_name, &namespace].into_iter().chain(fact).map(Py::text);
        Py::call("require_observed", arguments).line(0, "", "")
    };
    facts.into_iter().map(require).collect()
}

fn for_each_item(request: &str, edit: UpdateExpression) -> String {
    let mut arguments = vec![("TableName", Py::code("TABLE")), ("Key", Py::call("key", [Py::code("item")]))];
    let mut values = vec![(":read", Py::code("item[\"$rev\"]"))];
    if request == "update_item" {
        let removed = if edit.removed.is_empty() {
            String::new()
        } else {
            format!(" REMOVE {}", edit.removed.join(", "))
        };
        let set = String::from_iter(edit.set.iter().map(|assignment| format!(", {assignment}")));
        arguments.push(("UpdateExpression", Py::text(&format!("SET #rev = :new{set}{removed}"))));
        values.push((":new", Py::call("new_revision", [])));
    }
    values.extend(edit.values.iter().map(|(name, value)| (name.as_str(), value.clone())));
    let own = [("#rev", names::REVISION), ("#parts", names::PARTS)].into_iter();
    let attributes =
        own.chain(edit.names.iter().map(|(attribute, name)| (name.as_str(), attribute.as_str())));
    arguments.extend([
        ("ConditionExpression", Py::text(UNCHANGED)),
        (
            "ExpressionAttributeNames",
            Py::dict(attributes.map(|(name, attribute)| (name, Py::text(attribute)))),
        ),
        ("ExpressionAttributeValues", Py::dict(values)),
    ]);
    // Every item is checked before any is written.
    let checks = String::from_iter(edit.checks.iter().map(|check| check.line(1, "", "")));
    let checks = if checks.is_empty() { checks } else { format!("\nfor found in items:\n{checks}") };
    format!(
        "{checks}\nfor item in items:\n{}",
        Py::call_with(&format!("dynamodb.{request}"), arguments).line(1, "", "")
    )
}

/// An update's operators as the clauses of an UpdateExpression.
#[derive(Default)]
struct UpdateExpression {
    set: Vec<String>,
    removed: Vec<String>,
    /// The placeholder of each attribute.
    names: BTreeMap<String, String>,
    values: Vec<(String, Py)>,
    /// Calls that fail unless an item's shape gives a new attribute the type that was meant.
    checks: Vec<Py>,
}

impl UpdateExpression {
    fn of(update: Doc<'_>) -> Result<Self, String> {
        let mut edit = Self::default();
        for (operator, fields) in update.fields().filter(|(operator, _)| *operator != b"$setOnInsert") {
            for (field, operand) in fields.as_document().unwrap_or(Doc::EMPTY).fields() {
                let [operator, field] = [operator, field].map(String::from_utf8_lossy);
                edit.add(&operator, &field, operand).ok_or_else(|| {
                    format!("DynamoDB has no exact equivalent of this {operator} on {field}")
                })?;
            }
        }
        Ok(edit)
    }

    fn add(&mut self, operator: &str, field: &str, operand: Value<'_>) -> Option<()> {
        let path = Path::parse(field).ok().filter(|path| !path.has_position() && !field.contains(".$"))?;
        let has_modifiers = operand.as_document().is_some_and(|doc| doc.get("$each").is_some());
        let names = path.names().iter().enumerate().map(|(depth, name)| {
            let next = format!("#n{}", self.names.len());
            self.names.entry(names::attribute_for(name, depth == 0).into()).or_insert(next).clone()
        });
        let target = Vec::from_iter(names).join(".");
        let value = Py::attribute(&json!(attribute_of(operand, path.names().len())));
        if matches!(operator, "$set" | "$push") {
            let arguments =
                [Py::code("found"), value.clone(), typed(operand)?].into_iter().chain(attributes(&path));
            let push = (operator == "$push").then(|| Py::code("push=True"));
            self.checks.push(Py::call("require_type", arguments.chain(push)));
        }
        let new = match (operator, operand.kind()) {
            ("$unset", _) => {
                self.removed.push(target);
                return Some(());
            }
            ("$set", _) => self.value(value),
            // DynamoDB adds in decimal, which doubles do not.
            ("$inc", Kind::Int32 | Kind::Int64) => {
                format!("if_not_exists({target}, {}) + {}", self.value(Py::code(0)), self.value(value))
            }
            ("$push", _) if !has_modifiers => {
                let (empty, last) = (self.value(Py::list([])), self.value(Py::list([value])));
                format!("list_append(if_not_exists({target}, {empty}), {last})")
            }
            _ => return None,
        };
        self.set.push(format!("{target} = {new}"));
        Some(())
    }

    fn value(&mut self, value: Py) -> String {
        let name = format!(":v{}", self.values.len());
        self.values.push((name.clone(), value));
        name
    }
}
