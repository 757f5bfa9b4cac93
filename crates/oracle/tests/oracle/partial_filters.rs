//! The filters of partial indexes.

use bson::doc;
use dynaport_mql::{Collation, PartialFilter};

use crate::support::{bson, database, document, found, view};

#[rustfmt::skip]
const OPERANDS: &[&str] = &[
    "null", "1", "2.0", "NumberDecimal('1.00')", "NumberLong('9007199254740993')", "9007199254740992.0",
    "0.1", "NumberDecimal('0.1')", "-0.0", "NaN", "NumberDecimal('NaN')", "-Infinity", "''", "'a'", "'A'",
    "true", "ISODate('2024-01-01')", "Timestamp(1, 1)", "MinKey", "MaxKey", "[]", "[1]", "[null]", "[[]]",
    "[1, 2]", "[[1]]", "{}", "{b: 1}", "{b: null}",
];

#[rustfmt::skip]
const MORE_VALUES: &[&str] = &[
    "undefined", "[undefined]", "{b: undefined}", "/a/", "{$symbol: 'a'}", "[NaN]", "[MinKey]", "[MaxKey]",
    "[0, 10]", "['A', 1]", "[[1, 2], 3]", "[[[1]]]", "[[null]]", "[{}]", "[{b: 1}]", "[{b: 1}, {}]",
    "[{b: 1}, 2]", "[2, {b: 1}]", "[{b: null}]", "[{b: []}]", "[{b: [1, 2]}]", "[{b: [[1]]}]", "[[{b: 1}]]",
    "[[{}]]", "[[], {b: 1}]", "{b: []}", "{b: [1]}", "{b: [null]}", "{b: {c: 1}}", "{b: [{c: 1}]}",
    "[{b: {c: 1}}, {b: 2}]", "[{b: [{c: 1}, {}]}]", "{'0': 1}", "{'0': [1]}", "{'0': {b: 1}}", "[{'0': 1}]",
    "[{'0': [1]}]", "[{'0': {b: 1}}]", "[1, {'0': 2}]", "[[{'0': 1}]]", "{'00': 1}", "[null, [1]]",
];

const PATHS: &[&str] = &["a", "a.b", "a.b.c", "a.0", "a.1", "a.00", "a.0.b", "a.0.0", "a.b.0", "a.1.0"];

fn filters() -> Vec<String> {
    let mut conditions: Vec<_> = [
        "{$exists: true}",
        "{$exists: 1}",
        "{$exists: 0}",
        "{$in: []}",
        "{$in: [null, 'a']}",
        "{$in: [[], 1, NaN]}",
        "{$in: [MinKey, MaxKey]}",
        "{$gt: 3, $lt: 5}",
        "{$type: 'array'}",
        "{$type: 'null'}",
        "{$type: 'number'}",
        "{$type: ['string', 3, 'undefined']}",
        "{$type: [-1, 127]}",
        "{$eq: /a/}",
    ]
    .map(String::from)
    .into();
    conditions.extend(OPERANDS.iter().map(|operand| operand.to_string()));
    let compare = |operand| ["$gt", "$gte", "$lt", "$lte"].map(|name| format!("{{{name}: {operand}}}"));
    conditions.extend(OPERANDS.iter().flat_map(compare));

    let on = |path| conditions.iter().map(move |condition| format!("{{'{path}': {condition}}}"));
    let joined = ["{}", "{$or: [{a: 1}, {'a.b': 1}]}", "{$and: [{a: 1}, {$or: [{a: 2}, {a: 'a'}]}]}"];
    PATHS.iter().flat_map(on).chain(joined.map(String::from)).collect()
}

#[tokio::test]
async fn a_filter_matches_what_mongod_finds() {
    let fields = OPERANDS.iter().chain(MORE_VALUES).map(|value| format!("a: {value}")).chain(["z: 1".into()]);
    let texts: Vec<_> = fields.enumerate().map(|(id, field)| format!("{{_id: {id}, {field}}}")).collect();
    let documents: Vec<_> = texts.iter().map(|text| bson(text)).collect();
    let (_server, database) = database().await;
    database.collection("c").insert_many(texts.iter().map(|text| document(text))).await.unwrap();

    let mut differences = Vec::new();
    for text in filters() {
        let caseless = text.contains("'a'}").then_some("{locale: 'en', strength: 2}");
        for rules in ["{locale: 'simple'}"].into_iter().chain(caseless) {
            let collation = Collation::in_options(view(&bson(&format!("{{collation: {rules}}}")))).unwrap();
            let filter = PartialFilter::parse(view(&bson(&text)), &collation).unwrap();
            let find = doc! {"find": "c", "filter": document(&text), "collation": document(rules)};
            let theirs = found(&database, find).await;
            for (id, doc) in documents.iter().enumerate() {
                let matches = filter.matches(view(doc));
                if matches != theirs.contains(&id) {
                    differences.push(format!("{text} on {} should not be {matches}", texts[id]));
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
