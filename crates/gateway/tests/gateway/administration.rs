//! What admin pages and migrators ask, and the definitions that MongoDB refuses, beside mongod.

use bson::{Bson, Document};
use dynaport_store::Settings;

use crate::socket::{
    Socket, assert_alike, beside_mongod, code, connected, connected_with, documents, found, session,
};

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
    planCacheClear: 'c', query: 1
    planCacheClear: 'absent', query: 1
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
    insert: 'folded', documents: [{s: 'a'}, {s: 'A'}]
    update: 'c', updates: [{q: {_id: 1}, u: [{$set: {s: '$$given'}}], c: {given: '$a'}}], let: {given: 1}
    find: 'c', filter: {_id: 1}
    createIndexes: 'kinds', indexes: [{name: 'p', key: {p: '2d'}, bits: 20.0, min: -9, max: NumberLong(9)}, {name: 'w', key: {'a.$**': 1}}]
    createIndexes: 'kinds', indexes: [{name: 't', key: {t: 'text'}, weights: {t: 2.7}}]
    listIndexes: 'kinds'
    insert: 'kinds', documents: [{p: [1, 1]}, {p: [5, 5]}]
    aggregate: 'kinds', pipeline: [{$match: {}}, {$geoNear: {near: [9, 9], distanceField: 'd'}}, {$project: {_id: '$p'}}], cursor: {}
    aggregate: 'kinds', pipeline: [{$geoNear: {near: [1, 1], distanceField: 'p.d'}}, {$limit: 1}, {$unset: '_id'}], cursor: {}
    count: 'kinds', query: {p: {$near: [0, 0], $maxDistance: 3}}
    aggregate: 'c', pipeline: [{$merge: {into: {db: null, coll: 'merged'}}}], cursor: {}
    count: 'merged', collation: {locale: 'simple', strength: 1, caseFirst: 'upper'}
    aggregate: 1, pipeline: [{$documents: [{k: 'a', v: 1}, {k: 'A', v: 3}]}, {$densify: {field: 'v', partitionByFields: ['k'], range: {step: 1, bounds: [0, 5]}}}], collation: {locale: 'en', strength: 1}, cursor: {}
    find: 'kinds', filter: {b: 1}, hint: 'w'
    find: 'kinds', filter: {'a.b': 1}, hint: 'w'
    collMod: 'kinds', index: {name: 't', expireAfterSeconds: 5}
    insert: 'kinds', documents: [{t: 'text'}]
    dropIndexes: 'kinds', index: ['w', 'w']";

const REFUSED: &str = "
    find: 'c', singleBatch: 1
    find: 'c', readConcern: {provenance: 'nobody'}
    find: 'c', maxTimeMS: 1.5
    count: 1
    getMore: 5, collection: 'c'
    killCursors: 'c', cursors: ['5']
    update: 'c', updates: [{q: {}, u: {}, upsert: 1}]
    update: 'c', updates: [{q: {}, u: {}, c: {}}]
    ping: 1, pong: 1
    find: 'c', collation: {locale: 'en', strength: 2, caseFirst: 'upper'}
    aggregate: 'c', pipeline: [{$indexStats: {}}], cursor: {}, apiVersion: '1', apiStrict: true
    aggregate: 'c', pipeline: [{$out: {db: 'admin', coll: 'd'}}], cursor: {}
    aggregate: 'c', pipeline: [{$merge: 'system.d'}], cursor: {}
    aggregate: 'c', pipeline: [{$merge: {into: 'd', whenMatched: [], let: {new: '$a'}}}], cursor: {}
    createIndexes: 'c', indexes: [{name: 'x', key: {a: 1}, partialFilterExpression: {a: {$exists: false}}}]
    aggregate: 'c', pipeline: [{$facet: {a: [{$unionWith: {coll: 'd', pipeline: [{$facet: {b: []}}]}}]}}], cursor: {}
    aggregate: 1, pipeline: [{$documents: [{s: {$substrBytes: ['text', NumberDecimal('1E+30'), 1]}}]}], cursor: {}
    renameCollection: 'test.c', to: 'test.d', dropTarget: BinData(0, 'AA=='), $db: 'admin'
    createIndexes: 'c', indexes: [{name: 'x', key: {a: 1}, hidden: 1}]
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
    listIndexes: 'clustered'
    createIndexes: 'clustered', indexes: [{name: 'v', key: {v: 1}}]
    insert: 'clustered', documents: [{_id: 'b'}, {_id: 'a'}, {_id: 'A'}]
    find: 'clustered', sort: {absent: 1}
    createIndexes: 'c', indexes: [{name: 'v', key: {v: 1}}]
    createIndexes: 'c', indexes: [{name: 'w', key: {'$**': 1}}]
    dropIndexes: 'c', index: 'v'
    renameCollection: 'test.clustered', to: 'test.c', dropTarget: true, $db: 'admin'";

const VALUES: &str = "
    {$pow: [NumberDecimal('1.5'), 2]} | {$pow: [10, NumberDecimal('0.5')]} | {$ln: NumberDecimal('1E-6176')} | {$log: [NumberDecimal('8'), 2]}
    {$exp: NumberDecimal('1')} | {$sin: NumberDecimal('0.5')} | {$acos: NumberDecimal('1.000000000000000000000000000000001')}
    {$atan2: [NumberDecimal('1'), 3]} | {$degreesToRadians: NumberDecimal('45')} | {$radiansToDegrees: NumberDecimal('1')} | {$log10: NumberDecimal('0')}
    {$dateToParts: {date: {$toDate: NumberLong('9000000000000000')}, iso8601: true}} | {$year: {$toDate: NumberLong('-900000000000000')}}
    {$dateAdd: {startDate: ISODate('2024-02-29T00:00:00Z'), unit: 'year', amount: 20001}} | {$dateFromParts: {year: 9999, month: 30, hour: -5}}
    {$dateDiff: {startDate: ISODate('2024-02-29T00:00:00Z'), endDate: {$toDate: NumberLong('9000000000000000')}, unit: 'week'}}
    {$dateTrunc: {date: {$toDate: NumberLong('9000000000000000')}, unit: 'month'}} | {$type: '$$CLUSTER_TIME'}
    {$toDate: 'Sat, 15 Jun 2024 12:30:45 GMT'} | {$toDate: 'Sat Jun 15 2024 12:30:45 GMT+0200'} | {$toDate: '2024-06-15 12:30:45.25 UTC'}
    {$toDate: '15.06.2024'} | {$toDate: '15-Jun-2024'} | {$toDate: 'June 15 2024'} | {$toDate: 'Jun 15, 2024 01:02:03'} | {$toDate: '06/15/2024 10:30'}
    {$toDate: 'Wed Jan 31 12:05:28 +03:30 1996'} | {$toDate: 'Wed Jan 31 12:05:28 1996'} | {$toDate: '2024-06-15  12:30:45 Z'}
    {$switch: {branches: [{case: false, then: {$divide: [1, 0]}}, {case: true, then: 1}, {case: {$divide: [1, 0]}, then: 2}]}}
    {$switch: {branches: [{case: true, then: 1}], default: {$divide: [1, 0]}}}";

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
        "numIndexesBefore",
        "numIndexesAfter",
        "nIndexesWas",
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
async fn idle_cursors_and_transactions_are_listed_and_long_commands_whole() {
    let (_servers, mut sockets) = beside_mongod().await;
    let (start, long) =
        ("txnNumber: NumberLong(1), autocommit: false, startTransaction: true", "x".repeat(2000));
    let report = |options: &str, rest: &str| {
        format!("aggregate: 1, pipeline: [{{$currentOp: {{{options}}}}}, {rest}], cursor: {{}}, $db: 'admin'")
    };
    let idle = "{$match: {type: {$ne: 'op'}}}, {$sort: {type: 1}}, {$project: {type: 1, 'transaction.parameters.txnNumber': 1}}";
    let own = format!("{{$match: {{'command.comment': '{long}'}}}}, {{$count: 'n'}}");
    let commands = [
        "insert: 'c', documents: [{_id: 1}, {_id: 2}]".into(),
        "find: 'c', batchSize: 1".into(),
        format!("insert: 'c', documents: [{{_id: 3}}], {}, {start}", session(1)),
        report("", idle),
        report("idleCursors: true", idle),
        report("idleSessions: false", idle),
        format!("{}, comment: '{long}'", report("", &own)),
        format!(
            "abortTransaction: 1, {}, txnNumber: NumberLong(1), autocommit: false, $db: 'admin'",
            session(1)
        ),
        report("", idle),
    ];
    assert_alike(&mut sockets, &commands.join("\n"), found).await;
}

#[tokio::test]
async fn every_session_of_a_connection_is_listed() {
    let (_gateway, mut socket) = connected().await;
    for number in [1, 2, 1, 3] {
        socket.ok(&format!("ping: 1, {}", session(number))).await;
    }
    let listed = socket.ok("aggregate: 1, pipeline: [{$listLocalSessions: {}}], cursor: {}").await;
    assert_eq!(documents(&listed).len(), 3);
}

#[tokio::test]
async fn an_indexs_uses_outlast_changes_to_the_others() {
    let (_servers, mut sockets) = beside_mongod().await;
    let commands = "
        createIndexes: 'c', indexes: [{name: 'a', key: {a: 1}}, {name: 'b', key: {b: 1}}]
        insert: 'c', documents: [{a: 1, b: 1}]
        find: 'c', filter: {a: 1}, projection: {_id: 0}
        find: 'c', filter: {b: 1}, projection: {_id: 0}
        collMod: 'c', index: {name: 'a', hidden: true}
        aggregate: 'c', pipeline: [{$indexStats: {}}, {$sort: {name: 1}}, {$project: {name: 1, 'accesses.ops': 1}}], cursor: {}";
    assert_alike(&mut sockets, commands, found).await;
}

#[tokio::test]
async fn a_rename_checks_the_uuids_that_it_is_given() {
    let settings = Settings { allow_drop: true, ..Settings::default() };
    let (_gateway, mut socket) = connected_with(settings, Default::default()).await;
    socket.ok("insert: 'c', documents: [{}]").await;
    socket.ok("insert: 'd', documents: [{}, {}]").await;
    let listed = documents(&socket.ok("listCollections: 1").await);
    let [c, d] = [0, 1].map(|at| {
        listed[at].get_document("info").unwrap().get("uuid").unwrap().clone().into_canonical_extjson()
    });
    let rename = |from, to| {
        format!(
            "renameCollection: 'test.c', to: 'test.d', collectionUUID: {from}, dropTarget: {to}, $db: 'admin'"
        )
    };
    assert_eq!([socket.code(&rename(&d, &d)).await, socket.code(&rename(&c, &c)).await], [361, 361]);
    socket.ok(&rename(&c, &d)).await;
    assert_eq!(socket.ok("count: 'd'").await.get_i32("n").unwrap(), 1);
}

#[tokio::test]
async fn an_indexs_size_follows_its_entries() {
    let (_gateway, mut socket) = connected().await;
    socket
        .ok("createIndexes: 'c', indexes: [{name: 'a', key: {a: 1}}, {name: 'b', key: {b: 1}, sparse: true}]")
        .await;
    let mut sizes = Vec::new();
    for document in ["{_id: 1, a: 'x'}", "{_id: 2, a: ['y', 'z']}"] {
        socket.ok(&format!("insert: 'c', documents: [{document}]")).await;
        let reply = socket.ok("collStats: 'c'").await;
        let each = reply.get_document("indexSizes").unwrap();
        assert_eq!(Vec::from_iter(each.keys()), ["_id_", "a", "b"]);
        assert_eq!((each.get_i32("b").unwrap(), reply.get("totalIndexSize")), (0, each.get("a")));
        sizes.push(each.get_i32("a").unwrap());
    }
    assert!(sizes[0] > 0 && sizes[1] == 3 * sizes[0], "{sizes:?}");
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
