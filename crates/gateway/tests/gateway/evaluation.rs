//! What evaluation depends on beyond one document: the time, the command's options, and the other documents of a
//! write. Each expectation is mongod's answer.

use bson::{Bson, bson};

use crate::socket::{Socket, batch, connected};

async fn distinct(socket: &mut Socket, collection: &str, key: &str) -> Vec<Bson> {
    socket.ok(&format!("distinct: '{collection}', key: '{key}'")).await.get_array("values").unwrap().clone()
}

#[tokio::test]
async fn a_validator_sees_the_time_of_the_write() {
    let (_gateway, mut socket) = connected().await;
    socket.ok("create: 'c', validator: {$expr: {$lte: ['$d', '$$NOW']}}").await;
    assert_eq!(socket.code("insert: 'c', documents: [{d: ISODate('2000-01-01T00:00:00Z')}]").await, 0);
    assert_eq!(socket.code("insert: 'c', documents: [{d: ISODate('9000-01-01T00:00:00Z')}]").await, 121);
    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    socket.ok("update: 'c', updates: [{q: {}, u: {$currentDate: {d: true}}}]").await;
}

#[tokio::test]
async fn the_statements_of_an_update_share_one_time() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(20).await;
    let statement = |id| format!("{{q: {{_id: {id}}}, u: [{{$set: {{t: ['$$NOW', '$$bound']}}}}]}}");
    let statements = Vec::from_iter((0..20).map(statement)).join(",");
    socket.ok(&format!("update: 'c', updates: [{statements}], let: {{bound: '$$NOW'}}")).await;
    assert_eq!(distinct(&mut socket, "c", "t").await.len(), 1);
}

#[tokio::test]
async fn no_two_timestamps_are_the_same() {
    let (_gateway, mut socket) = connected().await;
    socket.ok(&format!("insert: 'c', documents: [{}]", ["{t: Timestamp(0, 0)}"; 20].join(","))).await;
    assert_eq!(distinct(&mut socket, "c", "t").await.len(), 20);
    socket
        .ok("update: 'c', updates: [{q: {}, u: {$currentDate: {u: {$type: 'timestamp'}}}, multi: true}]")
        .await;
    assert_eq!(distinct(&mut socket, "c", "u").await.len(), 20);
}

#[tokio::test]
async fn a_merge_writes_the_other_documents_of_one_that_fails() {
    let (_gateway, mut socket) = connected().await;
    socket.ok("createIndexes: 'm', indexes: [{key: {u: 1}, name: 'u', unique: true}]").await;
    socket.ok("insert: 'm', documents: [{_id: 0, u: 9}]").await;
    let merging = |stages| {
        let documents = "{$documents: [{_id: 1, u: 1}, {_id: 2, u: 9}, {_id: 3, u: 0}]}";
        format!(
            "aggregate: 1, pipeline: [{documents}, {stages}{{$merge: {{into: 'm', let: null}}}}], cursor: {{}}"
        )
    };
    assert_eq!(socket.code(&merging("{$set: {x: {$divide: [1, '$u']}}}, ")).await, 2);
    assert_eq!(distinct(&mut socket, "m", "_id").await, [bson!(0)]);
    assert_eq!(socket.code(&merging("")).await, 11000);
    assert_eq!(distinct(&mut socket, "m", "_id").await, [bson!(0), bson!(1), bson!(3)]);
}

#[tokio::test]
async fn a_decimal_count_is_rounded_and_a_double_is_cut() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(10).await;
    for (given, count) in
        [("NumberDecimal('1.5')", 2), ("NumberDecimal('2.5')", 2), ("NumberDecimal('0.6')", 1), ("1.9", 1)]
    {
        assert_eq!(
            socket.ok(&format!("count: 'c', skip: {given}")).await.get_i32("n").unwrap(),
            10 - count as i32
        );
        for command in [
            format!("find: 'c', limit: {given}"),
            format!("find: 'c', batchSize: {given}"),
            format!("aggregate: 'c', pipeline: [{{$sample: {{size: {given}}}}}], cursor: {{}}"),
        ] {
            assert_eq!(batch(&socket.ok(&command).await).1, count, "{command}");
        }
        assert_eq!(socket.code(&format!("count: 'c', limit: {given}")).await, 9);
        assert_eq!(socket.code(&format!("delete: 'c', deletes: [{{q: {{}}, limit: {given}}}]")).await, 9);
    }
    socket.ok("createIndexes: 'c', indexes: [{key: {t: 1}, name: 't', expireAfterSeconds: NumberDecimal('1.5')}]").await;
    let listed = socket.ok("listIndexes: 'c'").await;
    let indexes = listed.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
    assert_eq!(indexes[1].as_document().unwrap().get("expireAfterSeconds"), Some(&bson!(2)));
}

#[tokio::test]
async fn what_mongod_lets_pass() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    let update = |id| {
        format!("update: 'c', updates: [{{q: {{_id: {id}}}, u: [{{$set: {{a: {{$add: ['a', 1]}}}}}}]}}]")
    };
    assert_eq!((socket.code(&update(1)).await, socket.code(&update(0)).await), (0, 14));
    socket.ok("find: 'c', collation: {locale: 'en', strength: null, caseFirst: null, alternate: null}").await;
    assert_eq!(socket.code("aggregate: 1, pipeline: [{$listSampledQueries: {}}], cursor: {}").await, 238);
}

#[tokio::test]
async fn an_index_refuses_a_path_with_two_meanings() {
    let (_gateway, mut socket) = connected().await;
    let (index, insert) = (
        "createIndexes: 'c', indexes: [{key: {'a.0': 1}, name: 'a'}]",
        "insert: 'c', documents: [{a: [{'0': 1}]}]",
    );
    socket.ok(insert).await;
    assert_eq!(socket.code(index).await, 16746);
    socket.ok("update: 'c', updates: [{q: {}, u: {a: [{'1': 1}]}}]").await;
    socket.ok(index).await;
    assert_eq!(socket.code(insert).await, 16746);
    assert_eq!(socket.code("update: 'c', updates: [{q: {}, u: {$push: {a: {'0': 1}}}}]").await, 16746);
}

#[tokio::test]
async fn a_hashed_index_refuses_arrays_as_mongodb_does() {
    let mongod = dynaport_testkit::Mongod::start();
    let mut theirs = crate::socket::Socket::to((std::net::Ipv4Addr::LOCALHOST, mongod.port()).into()).await;
    let (_gateway, mut ours) = connected().await;
    let index = "createIndexes: 'c', indexes: [{key: {'a.b': 'hashed', c: 1}, name: 'h', partialFilterExpression: {p: 1}}]";
    for (command, code) in [
        ("insert: 'c', documents: [{_id: 1, p: 1, a: {b: [1]}}]", 0),
        (index, 16766),
        ("update: 'c', updates: [{q: {_id: 1}, u: {$set: {'a.b': 1}}}]", 0),
        (index, 0),
        ("insert: 'c', documents: [{p: 1, a: [{b: 1}]}]", 16766),
        ("insert: 'c', documents: [{p: 1, c: []}]", 16766),
        ("insert: 'c', documents: [{p: 2, a: {b: [1]}}]", 0),
        ("insert: 'c', documents: [{p: 1, a: {b: {inner: [1]}}}]", 0),
        ("update: 'c', updates: [{q: {_id: 1}, u: {$set: {c: [1]}}}]", 16766),
    ] {
        assert_eq!((theirs.code(command).await, ours.code(command).await), (code, code), "{command}");
    }
}
