//! Which documents an index gives and in what order, where mongod has only one plan.

use bson::bson;
use dynaport_gateway::testing::TestGateway;

use crate::hints::{assert_alike, both, outcome};
use crate::socket::Socket;

async fn compare(commands: &str) {
    let (_server, _gateway, [mut ours, mut theirs]) = both().await;
    assert_alike(&mut ours, &mut theirs, commands).await;
}

#[tokio::test]
async fn a_merge_inserts_in_the_order_of_its_pipeline() {
    let documents = Vec::from_iter((0..60).map(|n| format!("{{_id: {}}}", n * 7 % 60))).join(", ");
    let merge = "aggregate: 'c', pipeline: [{$sort: {_id: -1}}, {$merge: 'd'}], cursor: {}";
    compare(&format!("insert: 'c', documents: [{documents}]\n{merge}\nfind: 'd'")).await;
}

#[tokio::test]
async fn an_anchored_pattern_also_matches_itself() {
    compare(
        "createIndexes: 'c', indexes: [{name: 'a', key: {a: 1}}]
        createIndexes: 'd', indexes: [{name: 'ua', key: {u: 1, a: 1}}]
        insert: 'c', documents: [{_id: 1, a: /^ab/}, {_id: 2, a: 'ab'}, {_id: 3, a: /^x/}]
        insert: 'd', documents: [{_id: 1, u: 1, a: [1, /^ab/]}, {_id: 2, u: 1, a: 'ab'}, {_id: 3, u: 2, a: /^ab/}]
        find: 'c', filter: {a: /^ab/}
        find: 'c', filter: {a: /^ab/}, sort: {a: -1}
        find: 'd', filter: {u: 1, a: /^ab/}
        delete: 'c', deletes: [{q: {a: /^ab/}, limit: 0}]",
    )
    .await;
}

#[tokio::test]
async fn a_sort_by_fields_that_the_filter_fixes_changes_nothing() {
    compare(
        "createIndexes: 'c', indexes: [{name: 'ub', key: {u: 1, b: 1}}]
        createIndexes: 'd', indexes: [{name: 'b', key: {b: -1}}]
        insert: 'c', documents: [{_id: 1, u: 1, b: 2}, {_id: 2, u: 1, b: 1}, {_id: 3, u: 1, b: 2}, {_id: 4, u: 2, b: 2}]
        insert: 'd', documents: [{_id: 1, b: 1}, {_id: 2, b: 1}, {_id: 3, b: 2}]
        find: 'c', filter: {u: 1}, sort: {u: -1}
        find: 'c', filter: {u: 1, b: 2}, sort: {u: -1, b: -1}
        find: 'c', filter: {u: 1}, sort: {u: -1, b: -1}
        find: 'c', filter: {u: 1, b: {$in: [1, 2]}}, sort: {u: -1}
        find: 'c', filter: {u: 1, b: {$in: [1, 2]}}, sort: {b: -1}
        find: 'd', filter: {b: 1}, sort: {b: 1}
        find: 'd', filter: {b: 1}, sort: {b: -1}
        find: 'd', filter: {b: {$in: [1, 2]}}, sort: {b: 1}",
    )
    .await;
}

#[tokio::test]
async fn keys_that_are_cut_for_their_length_keep_their_order() {
    let long = "x".repeat(1100);
    let documents = (0..9).map(|id| format!("{{_id: {id}, a: '{long}{}'}}", ["b", "a", "c"][id % 3]));
    let (_server, _gateway, [mut ours, mut theirs]) = both().await;
    for (name, direction) in [("up", 1), ("down", -1)] {
        let find = format!("find: '{name}', projection: {{a: 0}}");
        let commands = format!(
            "createIndexes: '{name}', indexes: [{{name: 'a', key: {{a: {direction}}}}}]
            insert: '{name}', documents: [{}]
            {find}, filter: {{a: '{long}a'}}
            {find}, filter: {{a: {{$gt: 'w'}}}}
            {find}, filter: {{a: {{$gt: 'w'}}}}, skip: 2, limit: 3
            {find}, sort: {{a: 1}}
            {find}, sort: {{a: -1}}",
            Vec::from_iter(documents.clone()).join(", ")
        );
        assert_alike(&mut ours, &mut theirs, &commands).await;
    }
}

#[tokio::test]
async fn an_index_gives_the_order_only_if_the_filter_names_its_first_field() {
    compare(
        "createIndexes: 'c', indexes: [{name: 'a', key: {a: 1}, partialFilterExpression: {c: {$gte: 1}}}]
        insert: 'c', documents: [{_id: 3, a: 2, c: 1}, {_id: 1, a: 3, c: 1}, {_id: 2, a: 1, c: 1}]
        find: 'c', filter: {c: {$gte: 1}}
        find: 'c', filter: {c: {$gte: 1}, a: {$ne: 0}}
        find: 'c', filter: {_id: {$ne: 0}}",
    )
    .await;
}

#[tokio::test]
async fn a_document_takes_its_new_place_in_an_index_within_the_transaction() {
    let gateway = TestGateway::start().await;
    let mut socket = Socket::to(gateway.address).await;
    socket.ok("createIndexes: 'c', indexes: [{name: 'due', key: {due: 1}}]").await;
    socket.ok("insert: 'c', documents: [{_id: 1, due: 10}, {_id: 2, due: 20}, {_id: 3, due: 30}]").await;
    let session =
        "lsid: {id: BinData(4, 'AAAAAAAAAAAAAAAAAAAAAA==')}, txnNumber: NumberLong(1), autocommit: false";
    let update = "update: 'c', updates: [{q: {_id: 3}, u: {$set: {due: 1}}}]";
    socket.ok(&format!("{update}, {session}, startTransaction: true")).await;
    let found = socket
        .ok(&format!("find: 'c', filter: {{due: {{$gte: 0}}}}, projection: {{due: 0}}, {session}"))
        .await;
    assert_eq!(outcome(&found), Ok(Some(bson!([{"_id": 3}, {"_id": 1}, {"_id": 2}]))));
}

#[tokio::test]
async fn distinct_counts_a_missing_field_as_null_whatever_the_kind_of_entry() {
    compare(
        "insert: 'c', documents: [{_id: 1, a: 1}, {_id: 2}]
        distinct: 'c', key: 'a'
        createIndexes: 'c', indexes: [{name: 'a', key: {a: 1}}]
        distinct: 'c', key: 'a'
        createIndexes: 'c', indexes: [{name: 't', key: {t: 1}, expireAfterSeconds: 9}]
        distinct: 'c', key: 'a'",
    )
    .await;
}
