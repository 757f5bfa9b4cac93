//! Keys and claims, against the indexes of a real mongod.

use std::collections::{HashMap, HashSet};

use bson::{Document, RawDocument, RawDocumentBuf, doc};
use dynaport_layout::key::push_value;
use dynaport_layout::{Stamp, Table, Unstorable};
use dynaport_mql::raw::{Doc, Kind, OwnedValue, Value, View};
use dynaport_mql::{Collation, IndexSpec, json};
use dynaport_testkit::values::{self, fields, list, parsed};
use mongodb::Database;
use mongodb::error::ErrorKind;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::support::{bson, database, view};

const DUPLICATE_KEY: i32 = 11000;
const PARALLEL_ARRAYS: i32 = 171;
/// A number in a path is both a position in an array and a field of one of its elements.
const AMBIGUOUS_PATH: i32 = 16746;

const UNIQUE_INDEXES: &[&str] = &[
    "key: {a: 1}",
    "key: {a: 1}, sparse: true",
    "key: {a: 1, b: -1}",
    "key: {a: 1, b: 1}, sparse: true",
    "key: {'a.x': 1}",
    "key: {'a.x': 1}, sparse: true",
    "key: {'a.x.y': 1}, sparse: true",
    "key: {'a.x': 1, 'a.y': 1}",
    "key: {'a.x': 1, 'a.y': 1}, sparse: true",
    "key: {'a.x': 1, b: 1}",
    "key: {a: 1, 'a.x': 1}",
    "key: {'a.0': 1}",
    "key: {'a.1': 1}, sparse: true",
    "key: {'a.0.x': 1}, sparse: true",
    "key: {'a.0.0': 1}",
    "key: {'a.x.0': 1}",
    "key: {'a.0': 1, b: 1}",
    "key: {'a.0': 1, 'a.1': 1}",
    "key: {'a.0': 1, 'a.0.x': 1}",
    "key: {'a.0.x': 1, 'a.x': 1}",
    "key: {a: 1, 'a.0': 1}",
    "key: {a: 1}, partialFilterExpression: {b: {$gt: 1}}",
    "key: {a: 1, b: 1}, partialFilterExpression: {a: {$type: 'string'}}",
    "key: {a: 1}, partialFilterExpression: {$or: [{b: null}, {'a.x': {$exists: true}}]}",
    "key: {a: 1}, collation: {locale: 'en', strength: 2}",
    "key: {a: 1}, collation: {locale: 'en', strength: 1}, partialFilterExpression: {b: 'e'}",
];

/// A table keyed by `_id`, but for the settings given.
fn table(settings: serde_json::Value) -> Table {
    let mut plan = json!({"namespace": "shop.orders", "table": "shop.orders", "partition_key": ["_id"]});
    plan.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    Table::new(&serde_json::from_value(plan).unwrap()).unwrap()
}

fn key_of(value: &OwnedValue) -> String {
    let mut key = String::new();
    push_value(&mut key, value.as_value(), &Collation::SIMPLE);
    key
}

fn text_of(bson: &[u8]) -> String {
    json::to_text(view(bson).into())
}

/// What mongod made of each document: an error's code, or `None` if it was stored.
async fn insert(database: &Database, collection: &str, documents: &[Vec<u8>]) -> Vec<Option<i32>> {
    let raw = documents.iter().map(|doc| RawDocumentBuf::from_bytes(doc.clone()).unwrap());
    let outcome = database.collection::<RawDocumentBuf>(collection).insert_many(raw).ordered(false).await;
    let errors = match outcome.map_err(|error| *error.kind) {
        Ok(_) => Vec::new(),
        Err(ErrorKind::InsertMany(failure)) => failure.write_errors.unwrap(),
        Err(other) => panic!("{other}"),
    };
    let codes: HashMap<_, _> = errors.iter().map(|error| (error.index, error.code)).collect();
    (0..documents.len()).map(|position| codes.get(&position).copied()).collect()
}

async fn create_index(database: &Database, collection: &str, definition: &str) {
    let index = Document::from_reader(&bson(&format!("{{name: 'i', {definition}}}"))[..]).unwrap();
    database.run_command(doc! {"createIndexes": collection, "indexes": [index]}).await.unwrap();
}

/// Inserts the documents in order, and expects the table's claims to foretell each outcome.
async fn assert_same_refusals(database: &Database, collection: &str, table: &Table, documents: &[Vec<u8>]) {
    let mut taken = HashMap::new();
    for (doc, theirs) in documents.iter().zip(insert(database, collection, documents).await) {
        let mut holder = None;
        let ours = match table.unique_values(doc) {
            _ if theirs == Some(AMBIGUOUS_PATH) => continue,
            Err(Unstorable::ParallelArrays { .. }) => Some(PARALLEL_ARRAYS),
            claims => {
                let digests: Vec<_> = claims.unwrap().iter().map(|claim| claim.digest).collect();
                holder = digests.iter().find_map(|digest| taken.get(digest).copied());
                if holder.is_none() {
                    taken.extend(digests.into_iter().map(|digest| (digest, doc)));
                }
                holder.map(|_| DUPLICATE_KEY)
            }
        };
        let holder = holder.map(|holder| text_of(holder));
        assert_eq!(ours, theirs, "{} after {holder:?} in {:?}", text_of(doc), table.plan());
    }
}

fn sample<T>(strategy: impl Strategy<Value = T>, count: usize, runner: &mut TestRunner) -> Vec<T> {
    (0..count).map(|_| strategy.new_tree(runner).unwrap().current()).collect()
}

/// Whether any field inside the value passes the test, or the value itself if it has no fields.
fn any_within(value: Value<'_>, test: fn(&[u8], Value<'_>) -> bool) -> bool {
    match value.view() {
        View::Document(doc) | View::Array(doc) | View::CodeWithScope { scope: doc, .. } => {
            doc.fields().any(|(name, value)| test(name, value) || any_within(value, test))
        }
        _ => test(b"", value),
    }
}

async fn keys_are_in_index_order(database: &Database, values: &[OwnedValue]) {
    // The one element of an array is indexed whole, even if it is an array itself.
    let numbered = |(value, id): (&OwnedValue, i32)| {
        fields([("_id", parsed(&id.to_string())), ("v", list([value.clone()]))])
    };
    let documents: Vec<_> = values.iter().zip(0..).map(numbered).collect();
    let keys: Vec<_> = values.iter().map(key_of).collect();

    // Breaking ties both ways shows which values are equal.
    for (collection, direction) in [("up", 1), ("down", -1)] {
        create_index(database, collection, &format!("key: {{v: 1, _id: {direction}}}")).await;
        let refused = insert(database, collection, &documents).await.into_iter().flatten().count();
        let find = doc! {"find": collection, "hint": "i", "projection": {"_id": 1}, "batchSize": i32::MAX};
        let reply = database.run_command(find).await.unwrap();
        let found = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
        let ids = found.iter().map(|doc| doc.as_document().unwrap().get_i32("_id").unwrap());
        let order: Vec<_> = ids.map(|id| (&keys[id as usize], direction * id)).collect();
        assert!(
            order.len() + refused == values.len() && refused < values.len() / 5,
            "{refused} were refused"
        );
        for pair in order.windows(2) {
            assert!(pair[0] < pair[1], "mongod has {:?} before {:?}", pair[0], pair[1]);
        }
    }
}

async fn equal_keys_are_duplicate_ids(database: &Database, values: &[OwnedValue]) {
    let may_be_id = |value: &&OwnedValue| {
        let value = value.as_value();
        !matches!(value.kind(), Kind::Array | Kind::Regex | Kind::Undefined)
            && !any_within(value, |name, _| name.starts_with(b"$"))
    };
    let mut documents: Vec<_> =
        values.iter().filter(may_be_id).map(|id| fields([("_id", id.clone())])).collect();
    // The driver reads each `_id` that it sends, and is stricter than the server.
    documents.retain(|doc| Document::try_from(RawDocument::from_bytes(doc).unwrap()).is_ok());
    let (table, mut seen) = (table(json!({})), HashSet::new());
    for (doc, outcome) in documents.iter().zip(insert(database, "ids", &documents).await) {
        let is_new = seen.insert(table.store(doc, Stamp::default()).unwrap().item.key);
        assert_eq!(outcome, (!is_new).then_some(DUPLICATE_KEY), "{}", text_of(doc));
    }
}

/// Few names and few scalars, in every arrangement, so that documents often share a key.
fn crowded_document() -> impl Strategy<Value = String> {
    let scalars = ["1", "1.0", "2", "3", "null", "undefined", "NaN", "'e'", "'E'", "'é'", "[]", "{}"];
    let object = |names: &'static [&str], values: Vec<Option<String>>| {
        let members =
            names.iter().zip(values).filter_map(|(name, value)| Some(format!("{name}: {},", value?)));
        members.collect::<String>()
    };
    let value =
        prop::sample::select(scalars.to_vec()).prop_map(String::from).prop_recursive(3, 8, 2, move |inner| {
            let maybe = |chance| prop::option::weighted(chance, inner.clone());
            prop_oneof![
                vec(inner.clone(), 1..3).prop_map(|elements| format!("[{}]", elements.join(", "))),
                vec![maybe(0.8), maybe(0.4), maybe(0.1)]
                    .prop_map(move |values| format!("{{{}}}", object(&["x", "y", "'0'"], values))),
            ]
        });
    let maybe = |chance| prop::option::weighted(chance, value.clone());
    vec![maybe(0.95), maybe(0.5)].prop_map(move |values| object(&["a", "b"], values))
}

#[tokio::test]
async fn keys_sort_and_tie_as_mongods_indexes_do() {
    let (_server, database) = database().await;
    let mut values = sample(values::value(), 6000, &mut TestRunner::deterministic());
    // A known difference: mongod's indexes read such a namespace only up to the NUL.
    values.retain(|value| {
        !any_within(
            value.as_value(),
            |_, value| matches!(value.view(), View::DbPointer { namespace, .. } if namespace.contains(&0)),
        )
    });
    keys_are_in_index_order(&database, &values).await;
    equal_keys_are_duplicate_ids(&database, &values).await;
}

#[tokio::test]
async fn claims_clash_exactly_where_a_unique_index_refuses() {
    let (_server, database) = database().await;
    let mut runner = TestRunner::deterministic();
    let pool = sample(crowded_document(), 700, &mut runner);
    let pool: Vec<_> =
        pool.iter().zip(0..).map(|(rest, id)| bson(&format!("{{_id: {id}, {rest}}}"))).collect();

    for (definition, number) in UNIQUE_INDEXES.iter().zip(0..) {
        let (collection, definition) = (format!("c{number}"), format!("unique: true, {definition}"));
        create_index(&database, &collection, &definition).await;
        let definition = format!("{{{definition}}}");
        let spec = IndexSpec::parse(Doc::parse(&bson(&definition)).unwrap()).unwrap();
        let paths: Vec<_> = spec.fields.iter().map(|field| field.path.to_string()).collect();
        let (partition, sort) = paths.split_at(1);
        let table = table(json!({"index": [{
            "name": "i", "definition": definition, "storage": "entries",
            "partition_key": partition, "sort_key": sort,
        }]}));

        // In one long run the common keys would be taken at once, and would hide the rarer clashes.
        for documents in pool.chunks(35) {
            assert_same_refusals(&database, &collection, &table, documents).await;
            database.collection::<Document>(&collection).delete_many(doc! {}).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_collections_collation_governs_its_ids() {
    let (_server, database) = database().await;
    database.run_command(doc! {"create": "c", "collation": {"locale": "en", "strength": 2}}).await.unwrap();
    let table = table(json!({"options": "{collation: {locale: 'en', strength: 2}}"}));
    let ids = [
        "'e'",
        "'E'",
        "'é'",
        "'e\u{301}'",
        "''",
        "'\u{1}'",
        "{n: 'e'}",
        "{n: 'E'}",
        "{N: 'e'}",
        "{n: ['e']}",
        "{n: ['E']}",
        "{$code: 'e'}",
        "{$code: 'E'}",
    ];
    assert_same_refusals(&database, "c", &table, &ids.map(|id| fields([("_id", parsed(id))]))).await;
}
