//! What admin pages and migrators ask, and the definitions that MongoDB refuses, beside mongod.

use bson::{Bson, Document};

use crate::socket::{Socket, assert_alike, beside_mongod, code, connected, documents, found};

const REPORTS: &str = "
    insert: 'c', documents: [{_id: 2, a: 1}, {_id: 1, a: 1, s: 'text'}, {_id: 3, a: 2}]
    createIndexes: 'c', indexes: [{name: 'a', key: {a: 1}}]
    dbHash: 1
    dataSize: 'test.c'
    dataSize: 'test.c', keyPattern: {a: 1}, min: {a: 2}, max: {a: 9}
    validate: 'c'
    validate: 'absent'
    compact: 'absent', force: true
    planCacheClear: 'c'
    planCacheListFilters: 'c'
    createSearchIndexes: 'c', indexes: [{definition: {}}]
    aggregate: 'c', pipeline: [{$indexStats: {}}, {$project: {name: 1, key: 1}}, {$sort: {name: 1}}], cursor: {}
    aggregate: 'c', pipeline: [{$collStats: {count: {}, storageStats: {}}}, {$project: {count: 1, 'storageStats.size': 1}}], cursor: {}
    aggregate: 1, pipeline: [{$listClusterCatalog: {}}, {$project: {ns: 1, type: 1, idIndex: 1}}], cursor: {}
    collMod: 'c', index: {name: 'a', unique: true}
    delete: 'c', deletes: [{q: {_id: 2}, limit: 1}]
    collMod: 'c', index: {name: 'a', prepareUnique: true}
    insert: 'c', documents: [{_id: 4, a: 2}]
    collMod: 'c', index: {name: 'a', unique: true}, dryRun: true
    aggregate: 'c', pipeline: [{$indexStats: {}}, {$match: {name: 'a'}}, {$project: {'spec.prepareUnique': 1}}], cursor: {}
    collMod: 'c', index: {name: 'a', unique: true}
    listIndexes: 'c'
    collMod: 'c', index: {name: 'a', forceNonUnique: true}, validator: {$bad: 1}
    insert: 'c', documents: [{_id: 4, a: 2}]
    collMod: 'c', index: {keyPattern: {a: 1}, forceNonUnique: true}
    insert: 'c', documents: [{_id: 4, a: 2}]
    find: 'c', filter: {a: 2}
    create: 'folded', collation: {locale: 'en', strength: 2}
    createIndexes: 'folded', indexes: [{name: 's', key: {s: 1}, collation: {locale: 'simple'}}]
    collMod: 'folded', index: {name: 's', prepareUnique: true}
    insert: 'folded', documents: [{s: 'a'}, {s: 'A'}]";

const REFUSED: &str = "
    find: 'c', singleBatch: 1
    find: 'c', readConcern: {provenance: 'nobody'}
    find: 'c', maxTimeMS: 1.5
    count: 1
    getMore: 5, collection: 'c'
    killCursors: 'c', cursors: ['5']
    update: 'c', updates: [{q: {}, u: {}, upsert: 1}]
    ping: 1, pong: 1
    createIndexes: 'c', indexes: [{name: 'x', key: {'$**': 1, a: 1}}]
    createIndexes: 'c', indexes: [{name: 'x', key: {'$**': 1, a: 1}, wildcardProjection: {b: 0}}]
    createIndexes: 'c', indexes: [{name: 'x', key: {'a.$**': 1, 'a.b': 1}}]
    createIndexes: 'c', indexes: [{name: 'x', key: {b: 1, a: '2d'}}]
    createIndexes: 'c', indexes: [{name: 'x', key: {a: '2d'}, bits: 33}]
    createIndexes: 'c', indexes: [{name: 'x', key: {a: 'text', b: 'hashed'}}]
    createIndexes: 'c', indexes: [{name: 'x', key: {a: 'text'}, weights: {a: 0}}]
    createIndexes: 'c', indexes: [{name: 'x', key: {a: 'text'}, default_language: 'klingon'}]
    createIndexes: 'c', indexes: [{name: 'x', key: {a: 'text'}}, {name: 'y', key: {b: 1, c: 'text'}}]
    create: 'c', timeseries: {timeField: 't', metaField: 't'}
    create: 'c', expireAfterSeconds: 5";

const SERIES: &str = "
    create: 'c', timeseries: {timeField: 't', metaField: 'm', granularity: 'minutes'}
    listCollections: 1, filter: {name: 'c'}
    listIndexes: 'c'
    insert: 'c', documents: [{t: ISODate('2024-01-02T00:00:00Z'), m: 'a', _id: 1, v: 1}, {t: ISODate('2024-03-02T00:00:00Z'), m: 'a', _id: 1, v: 2}, {t: ISODate('2024-01-03T00:00:00Z'), m: {z: 1, b: [1]}, _id: 2, v: 3}]
    insert: 'c', documents: [{m: 'a'}]
    find: 'c', filter: {m: 'a'}, sort: {t: -1}, limit: 1, projection: {v: 1, _id: 0}
    find: 'c', filter: {m: 'a', t: {$gte: ISODate('2024-01-01T00:00:00Z'), $lt: ISODate('2024-02-01T00:00:00Z')}}, projection: {v: 1, _id: 0}
    count: 'c', query: {m: {b: [1], z: 1}}
    find: 'c', filter: {'m.b': 1}, projection: {v: 1, _id: 0}
    createIndexes: 'c', indexes: [{name: 'x', key: {v: 1}, unique: true}]
    aggregate: 'c', pipeline: [{$out: {db: 'test', coll: 'copy', timeseries: {timeField: 't', metaField: 'm'}}}], cursor: {}
    listCollections: 1, filter: {name: 'copy'}
    find: 'copy', sort: {v: 1}, projection: {v: 1, _id: 0}
    collMod: 'c', validator: {v: 1}
    delete: 'c', deletes: [{q: {m: 'a'}, limit: 0}]
    count: 'c'
    create: 'clustered', clusteredIndex: {key: {_id: 1}, unique: true}, expireAfterSeconds: 60
    listIndexes: 'clustered'";

const VALUES: &str = "
    {$pow: [NumberDecimal('1.5'), 2]} | {$pow: [10, NumberDecimal('0.5')]} | {$ln: NumberDecimal('1E-6176')} | {$log: [NumberDecimal('8'), 2]}
    {$exp: NumberDecimal('1')} | {$sin: NumberDecimal('0.5')} | {$acos: NumberDecimal('1.000000000000000000000000000000001')}
    {$atan2: [NumberDecimal('1'), 3]} | {$degreesToRadians: NumberDecimal('45')} | {$radiansToDegrees: NumberDecimal('1')} | {$log10: NumberDecimal('0')}
    {$dateToParts: {date: {$toDate: NumberLong('9000000000000000')}, iso8601: true}} | {$year: {$toDate: NumberLong('-900000000000000')}}
    {$dateAdd: {startDate: ISODate('2024-02-29T00:00:00Z'), unit: 'year', amount: 20001}} | {$dateFromParts: {year: 9999, month: 30, hour: -5}}
    {$dateDiff: {startDate: ISODate('2024-02-29T00:00:00Z'), endDate: {$toDate: NumberLong('9000000000000000')}, unit: 'week'}}
    {$dateTrunc: {date: {$toDate: NumberLong('9000000000000000')}, unit: 'month'}} | {$type: '$$CLUSTER_TIME'}
    {$toDate: 'Sat, 15 Jun 2024 12:30:45 GMT'} | {$toDate: 'Sat Jun 15 2024 12:30:45 GMT+0200'} | {$toDate: '2024-06-15 12:30:45.25 UTC'}
    {$toDate: '15.06.2024'} | {$toDate: '15-Jun-2024'} | {$toDate: 'June 15 2024'} | {$toDate: 'Jun 15, 2024 01:02:03'} | {$toDate: '06/15/2024 10:30'}";

/// What neither server's storage decides.
fn facts(reply: &Document) -> Vec<Bson> {
    let names = [
        "collections",
        "md5",
        "size",
        "numObjects",
        "valid",
        "nrecords",
        "filters",
        "unique_new",
        "prepareUnique_new",
        "n",
    ];
    let listed = found(reply).into_iter().map(|mut listed| {
        listed.remove("info");
        Bson::from(listed)
    });
    names.iter().filter_map(|name| reply.get(name).cloned()).chain(listed).collect()
}

#[tokio::test]
async fn reports_and_changes_of_uniqueness_agree() {
    let (_servers, mut sockets) = beside_mongod().await;
    assert_alike(&mut sockets, REPORTS, facts).await;
}

#[tokio::test]
async fn malformed_options_get_mongods_codes() {
    let (_servers, mut sockets) = beside_mongod().await;
    assert_alike(&mut sockets, REFUSED, |reply| -> i32 { panic!("accepted: {reply}") }).await;
}

#[tokio::test]
async fn time_series_and_clustered_collections_agree() {
    let (servers, mut sockets) = beside_mongod().await;
    assert_alike(&mut sockets, SERIES, facts).await;
    let table = servers.1.store.collection("test.c".parse().unwrap()).table().await.unwrap().unwrap();
    assert_eq!(
        serde_json::to_string(&table.plan().partition_key).unwrap(),
        r#"[{"field":"m"},{"field":"t","bucket":"month"}]"#
    );
}

#[tokio::test]
async fn decimal_functions_and_far_dates_agree() {
    let (_servers, mut sockets) = beside_mongod().await;
    let compute = |value| {
        format!(
            "aggregate: 1, cursor: {{}}, pipeline: [{{$documents: [{{}}]}}, {{$project: {{r: {value}}}}}]\n"
        )
    };
    assert_alike(&mut sockets, &String::from_iter(VALUES.trim().split(['|', '\n']).map(compute)), found)
        .await;
}

#[tokio::test]
async fn a_failed_validation_is_explained_as_in_mongodb() {
    let (_servers, sockets) = beside_mongod().await;
    let mut explained = Vec::new();
    for mut socket in sockets {
        let schema =
            "required: ['name'], properties: {age: {bsonType: 'int', minimum: 0, description: 'years'}}";
        socket
            .ok(&format!("create: 'c', validator: {{$jsonSchema: {{{schema}}}, kind: {{$in: ['a']}}}}"))
            .await;
        let reply = socket.run("insert: 'c', documents: [{_id: 1, age: -1, kind: 'b'}]").await;
        explained.push(
            reply.get_array("writeErrors").unwrap()[0]
                .as_document()
                .unwrap()
                .get_document("errInfo")
                .unwrap()
                .clone(),
        );
    }
    assert_eq!(explained[1], explained[0]);
}

#[tokio::test]
async fn an_operation_is_listed_while_it_runs_and_can_be_killed() {
    let (gateway, mut socket) = connected().await;
    socket.fill(1).await;
    let mut admin = Socket::to(gateway.address).await;
    let kill = async {
        loop {
            let running = admin.ok("currentOp: 1, 'command.comment': 'mine', $db: 'admin'").await;
            if let Some(operation) = running.get_array("inprog").unwrap().first() {
                let id = operation.as_document().unwrap().get("opid").unwrap();
                return admin.ok(&format!("killOp: 1, op: {id}, $db: 'admin'")).await;
            }
        }
    };
    let (reply, _) =
        tokio::join!(socket.run("find: 'c', filter: {$where: 'sleep(50000)'}, comment: 'mine'"), kill);
    assert_eq!(code(&reply), 11601);
}

#[tokio::test]
async fn the_profiler_keeps_what_its_level_asks_for() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(3).await;
    for command in
        ["count: 'c'", "profile: 2", "find: 'c', comment: 'kept'", "profile: 0", "find: 'c', comment: 'late'"]
    {
        socket.ok(command).await;
    }
    let kept = documents(&socket.ok("find: 'system.profile', filter: {ns: 'test.c'}").await);
    let comments = Vec::from_iter(
        kept.iter().map(|entry| entry.get_document("command").unwrap().get_str("comment").ok()),
    );
    assert_eq!(comments, [Some("kept")]);
}

#[tokio::test]
async fn an_index_that_cannot_be_made_unique_stays_as_it_was() {
    let (_gateway, mut socket) = connected().await;
    socket.ok("insert: 'c', documents: [{a: 1}, {a: 1}]").await;
    socket.ok("createIndexes: 'c', indexes: [{name: 'a', key: {a: 1}, expireAfterSeconds: 60}]").await;
    let before = documents(&socket.ok("listIndexes: 'c'").await);
    assert_eq!(socket.code("collMod: 'c', index: {name: 'a', prepareUnique: true}").await, 359);
    assert_eq!(documents(&socket.ok("listIndexes: 'c'").await), before);
    // The next definition waits for what the interrupted one has begun.
    socket.run("collMod: 'c', index: {name: 'a', prepareUnique: true}, maxTimeMS: 15").await;
    socket.run("collMod: 'c'").await;
    assert_eq!(documents(&socket.ok("listIndexes: 'c'").await), before);
}
