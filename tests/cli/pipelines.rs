//! The pipelines that reach beyond their own documents: views, joins, `$out` and `$merge`. The stages
//! themselves are compared with mongod in `crates/oracle`.

use bson::{Bson, Document, RawDocumentBuf, doc};
use dynaport_testkit::Mongod;
use mongodb::error::ErrorKind;
use mongodb::{ClientSession, Database};

use crate::support::{self, Sandbox, block_on, client};

const SHOP: &[&str] = &[
    "{insert: 'people', documents: [{_id: 1, name: 'Ann', boss: 2}, {_id: 2, name: 'bob', boss: 3}, {_id: 3, name: 'Cy'}]}",
    "{insert: 'orders', documents: [{_id: 1, by: 1, n: 5}, {_id: 2, by: 1, n: 7}, {_id: 3, by: 2, n: 1}, {_id: 4, n: 2}]}",
    "{createIndexes: 'orders', indexes: [{key: {by: 1}, name: 'by'}]}",
];

/// What a reply says of the data, or its error's code.
type Answer = Result<Vec<Bson>, i32>;

fn parse(text: &str) -> Document {
    RawDocumentBuf::from_bytes(support::bson(text)).unwrap().try_into().unwrap()
}

fn ask(database: &Database, command: &str) -> Answer {
    ask_in(database, command, None)
}

fn ask_in(database: &Database, command: &str, session: Option<&mut ClientSession>) -> Answer {
    let mut command = parse(command);
    if command.contains_key("aggregate") {
        command.insert("cursor", doc! {});
    }
    let run = database.run_command(command);
    match block_on(if let Some(session) = session { run.session(session) } else { run })
        .map_err(|error| *error.kind)
    {
        Ok(reply) => match (reply.get_document("cursor"), reply.get_array("writeErrors")) {
            (Ok(cursor), _) => Ok(cursor.get_array("firstBatch").unwrap().clone()),
            (_, Ok(errors)) => Err(errors[0].as_document().unwrap().get_i32("code").unwrap()),
            _ => Ok(["n", "values"].iter().filter_map(|name| reply.get(name).cloned()).collect()),
        },
        Err(ErrorKind::Command(error)) => Err(error.code),
        Err(other) => panic!("{other}"),
    }
}

fn documents(texts: &[&str]) -> Answer {
    Ok(texts.iter().map(|text| parse(text).into()).collect())
}

/// Sends each command to both. After one that starts with `!`, the collection `out` is compared too.
fn compare(script: &[&str]) {
    let (sandbox, server) = (Sandbox::new(), Mongod::start());
    let gateway = sandbox.serve(&["--allow-drop"]);
    let databases = [gateway.client(), client(&server)].map(|client| client.database("shop"));
    let mut differences = Vec::new();
    for line in SHOP.iter().chain(script) {
        let then = line.starts_with('!').then_some("{find: 'out', sort: {_id: 1}}");
        for command in [line.trim_start_matches('!')].into_iter().chain(then) {
            // Unlike `==`, the text tells the order of fields.
            let [ours, theirs] = databases.each_ref().map(|database| format!("{:?}", ask(database, command)));
            differences
                .extend((ours != theirs).then(|| format!("{line}\n  ours   {ours}\n  mongod {theirs}")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn views_answer_as_in_mongodb() {
    compare(&[
        "{create: 'large', viewOn: 'orders', pipeline: [{$match: {n: {$gt: 1}}}, {$set: {twice: {$multiply: ['$n', 2]}}}]}",
        "{create: 'totals', viewOn: 'large', pipeline: [{$group: {_id: '$by', sum: {$sum: '$twice'}}}]}",
        "{create: 'names', viewOn: 'people', pipeline: [], collation: {locale: 'en', strength: 2}}",
        "{create: 'empty', viewOn: 'nothing', pipeline: []}",
        "{find: 'large', filter: {twice: {$lt: 14}}, sort: {n: -1}, projection: {_id: 0, twice: 1}}",
        "{find: 'large', filter: {$expr: {$gte: ['$n', '$$least']}}, let: {least: 2}, sort: {_id: 1}, skip: 1, limit: 1}",
        "{find: 'large', sort: {_id: 1}, hint: 'nothing'}",
        "{find: 'totals', sort: {_id: 1}}",
        "{find: 'empty'}",
        "{count: 'large'}",
        "{count: 'totals', query: {sum: 24}}",
        "{count: 'large', skip: 1, limit: 5}",
        "{distinct: 'large', key: 'by'}",
        "{find: 'names', filter: {name: 'BOB'}}",
        "{aggregate: 'names', pipeline: [{$sort: {name: -1}}]}",
        "{find: 'names', collation: {locale: 'simple'}}",
        "{find: 'large', collation: {locale: 'en'}}",
        "{aggregate: 'people', pipeline: [{$sort: {_id: 1}}, {$lookup: {from: 'totals', localField: '_id', foreignField: '_id', as: 't'}}]}",
        "{aggregate: 'orders', pipeline: [{$lookup: {from: 'names', localField: 'by', foreignField: '_id', as: 'p'}}]}",
        "{insert: 'large', documents: [{}]}",
        "{aggregate: 'orders', pipeline: [{$out: 'large'}]}",
        "{aggregate: 'orders', pipeline: [{$merge: 'large'}]}",
    ]);
}

#[test]
fn sources_and_joins_answer_as_in_mongodb() {
    compare(&[
        "{aggregate: 'orders', pipeline: [{$match: {by: 1}}, {$skip: 1}, {$group: {_id: 1, n: {$sum: 1}}}]}",
        "{aggregate: 'orders', pipeline: [{$count: 'n'}]}",
        "{aggregate: 'nothing', pipeline: [{$count: 'n'}]}",
        "{aggregate: 'nothing', pipeline: [{$nothing: 1}]}",
        "{aggregate: 'orders', pipeline: [{$sort: {n: 1}}, {$limit: 3}, {$skip: 1}, {$set: {v: '$$v'}}], let: {v: {$add: [1, 2]}}}",
        "{aggregate: 'orders', pipeline: [{$sort: {_id: 1}}, {$lookup: {from: 'people', localField: 'by', foreignField: '_id', as: 'p'}}]}",
        "{aggregate: 'orders', pipeline: [{$limit: 1}, {$lookup: {from: 'people', pipeline: [{$match: {name: 'ANN'}}], as: 'p'}}, {$project: {_id: 0, p: 1}}], collation: {locale: 'en', strength: 2}}",
        "{aggregate: 'people', pipeline: [{$unionWith: 'orders'}, {$sortByCount: '$_id'}, {$sort: {_id: 1}}]}",
        "{aggregate: 'orders', pipeline: [{$collStats: {count: {}}}, {$group: {_id: '$ns', n: {$sum: {$toInt: '$count'}}}}]}",
        "{aggregate: 1, pipeline: [{$documents: [{by: 3}]}, {$lookup: {from: 'people', localField: 'by', foreignField: '_id', as: 'p'}}]}",
        "{aggregate: 1, pipeline: []}",
        "{aggregate: 'orders', pipeline: [{$documents: []}]}",
    ]);
}

#[test]
fn out_replaces_all_or_nothing() {
    compare(&[
        "!{aggregate: 'orders', pipeline: [{$out: 'out'}]}",
        "!{aggregate: 'people', pipeline: [{$project: {n: '$_id'}}, {$out: {db: 'shop', coll: 'out'}}]}",
        "{createIndexes: 'out', indexes: [{key: {n: 1}, name: 'n', unique: true}]}",
        // Unique values change hands, to old documents and to new ones.
        "!{aggregate: 'out', pipeline: [{$set: {n: {$subtract: [4, '$n']}}}, {$out: 'out'}]}",
        "!{aggregate: 'out', pipeline: [{$set: {_id: {$add: ['$_id', 1.0]}}}, {$out: 'out'}]}",
        "!{aggregate: 'orders', pipeline: [{$set: {n: 1}}, {$out: 'out'}]}",
        "!{aggregate: 'orders', pipeline: [{$set: {_id: 1}}, {$out: 'out'}]}",
        "!{aggregate: 'orders', pipeline: [{$set: {_id: ['$_id']}}, {$out: 'out'}]}",
        "!{aggregate: 'orders', pipeline: [{$set: {n: {$ln: {$subtract: ['$n', 1]}}}}, {$out: 'out'}]}",
        "{collMod: 'out', validator: {n: {$lt: 6}}}",
        "!{aggregate: 'orders', pipeline: [{$out: 'out'}]}",
        "!{aggregate: 'orders', pipeline: [{$out: 'out'}], bypassDocumentValidation: true}",
        "!{aggregate: 'nothing', pipeline: [{$out: 'out'}]}",
    ]);
}

#[test]
fn merge_has_every_mode() {
    let mut script = Vec::new();
    for matched in
        ["'merge'", "'replace'", "'keepExisting'", "'fail'", "[{$set: {n: {$add: ['$n', '$$new.n']}}}]"]
    {
        for unmatched in ["insert", "discard", "fail"] {
            let merge = format!("{{into: 'out', whenMatched: {matched}, whenNotMatched: '{unmatched}'}}");
            script.extend([
                "{delete: 'out', deletes: [{q: {}, limit: 0}]}".into(),
                "{insert: 'out', documents: [{_id: 1, old: true, n: 100}]}".into(),
                format!("!{{aggregate: 'orders', pipeline: [{{$match: {{_id: 1}}}}, {{$merge: {merge}}}]}}"),
                format!("!{{aggregate: 'orders', pipeline: [{{$match: {{_id: 2}}}}, {{$merge: {merge}}}]}}"),
            ]);
        }
    }
    let on_key = [
        "{aggregate: 'orders', pipeline: [{$merge: {into: 'out', on: 'by'}}]}",
        "{delete: 'out', deletes: [{q: {}, limit: 0}]}",
        "{createIndexes: 'out', indexes: [{key: {by: 1}, name: 'by', unique: true}]}",
        "!{aggregate: 'orders', pipeline: [{$match: {by: {$gt: 0}}}, {$sort: {_id: 1}}, {$merge: {into: 'out', on: 'by', let: {more: '$n'}, whenMatched: [{$set: {n: {$add: ['$n', '$$more']}}}]}}]}",
        "!{aggregate: 'orders', pipeline: [{$match: {_id: 2}}, {$merge: {into: 'out', on: 'by'}}]}",
        "!{aggregate: 'orders', pipeline: [{$match: {_id: 2}}, {$unset: '_id'}, {$merge: {into: 'out', on: 'by', whenMatched: 'replace'}}]}",
        "!{aggregate: 'orders', pipeline: [{$match: {_id: 4}}, {$merge: {into: 'out', on: 'by'}}]}",
        "!{aggregate: 'orders', pipeline: [{$match: {_id: 2}}, {$merge: 'out'}]}",
        "{aggregate: 'orders', pipeline: [{$unset: '_id'}, {$merge: 'fresh'}]}",
        "{count: 'fresh'}",
    ];
    compare(&Vec::from_iter(script.iter().map(String::as_str).chain(on_key)));
}

fn shop(gateway: &support::Gateway) -> Database {
    let database = gateway.client().database("shop");
    SHOP.iter().for_each(|command| _ = ask(&database, command).unwrap());
    database
}

#[test]
fn leading_stages_and_joins_use_keys() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&["--scans", "deny"]);
    let shop = shop(&gateway);
    ask(&shop, "{create: 'anns', viewOn: 'orders', pipeline: [{$match: {by: 1}}]}").unwrap();
    let joins = [
        "$lookup: {from: 'orders', localField: '_id', foreignField: 'by', as: 'j'}",
        "$lookup: {from: 'orders', let: {me: '$_id'}, pipeline: [{$match: {$expr: {$eq: ['$by', '$$me']}}}], as: 'j'}",
        "$graphLookup: {from: 'people', startWith: '$boss', connectFromField: 'boss', connectToField: '_id', as: 'j'}",
    ];
    for join in joins {
        let stages = format!(
            "{{$match: {{_id: {{$in: [1, 2]}}}}}}, {{$sort: {{_id: 1}}}}, {{{join}}}, {{$project: {{n: {{$size: '$j'}}}}}}"
        );
        let answer = ask(&shop, &format!("{{aggregate: 'people', pipeline: [{stages}]}}"));
        assert_eq!(answer, documents(&["{_id: 1, n: 2}", "{_id: 2, n: 1}"]), "{join}");
    }
    assert_eq!(ask(&shop, "{count: 'anns'}"), Ok(vec![2.into()]));
    assert_eq!(ask(&shop, "{aggregate: 'orders', pipeline: [{$match: {n: 1}}]}"), Err(291));
}

#[test]
fn out_does_not_replace_a_collection_without_allow_drop() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&[]);
    let shop = shop(&gateway);
    assert_eq!(ask(&shop, "{aggregate: 'orders', pipeline: [{$out: 'people'}]}"), Err(13));
    assert_eq!(ask(&shop, "{count: 'people'}"), Ok(vec![3.into()]));
    assert_eq!(ask(&shop, "{aggregate: 'orders', pipeline: [{$out: 'fresh'}]}"), Ok(Vec::new()));
    assert_eq!(ask(&shop, "{count: 'fresh'}"), Ok(vec![4.into()]));
}

#[test]
fn a_pipeline_in_a_transaction_reads_its_writes_and_makes_none() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&[]);
    let shop = shop(&gateway);
    let mut session = block_on(shop.client().start_session()).unwrap();
    block_on(session.start_transaction()).unwrap();
    let total = "{aggregate: 'people', pipeline: [{$match: {_id: 2}}, {$lookup: {from: 'orders', localField: '_id', foreignField: 'by', as: 'j'}}, {$project: {n: {$sum: '$j.n'}}}]}";
    ask_in(&shop, "{insert: 'orders', documents: [{_id: 5, by: 2, n: 10}]}", Some(&mut session)).unwrap();
    assert_eq!(ask_in(&shop, total, Some(&mut session)), documents(&["{_id: 2, n: 11}"]));
    assert_eq!(ask(&shop, total), documents(&["{_id: 2, n: 1}"]));
    assert_eq!(
        ask_in(&shop, "{aggregate: 'orders', pipeline: [{$merge: 'out'}]}", Some(&mut session)),
        Err(263)
    );
}

#[test]
fn what_a_pipeline_reads_and_does_not_return_is_limited() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.serve(&["--max-scanned-items", "2"]);
    let shop = shop(&gateway);
    assert_eq!(ask(&shop, "{aggregate: 'orders', pipeline: [{$unset: 'n'}]}").unwrap().len(), 4);
    assert_eq!(ask(&shop, "{aggregate: 'orders', pipeline: [{$group: {_id: '$by'}}]}"), Err(96));
}
