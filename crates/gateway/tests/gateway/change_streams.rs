//! Change streams, beside those of a real replica set.

use bson::{Bson, Document};

use crate::socket::{Socket, batch, beside_mongod, code, documents, session, two_gateways};

/// What is each server's own.
const UNCOMPARED: [&str; 4] = ["_id", "clusterTime", "wallTime", "collectionUUID"];

const DOCUMENT: &str = "{_id: 1, a: {b: 1, c: {d: 2}}, list: [1, 2, {x: 1}], none: [], 'n': {'0': 1}, \
    text: 'long enough that a pipeline is logged as a difference, and not as a replacement ................................'}";

const UPDATES: [&str; 26] = [
    "{$set: {'a.b': 2}}",
    "{$set: {a: {b: 1, c: {d: 3}}}}",
    "{$set: {'new.x.y': 1, 'a.e': 1}}",
    "{$set: {'a.b': 1, z: 1}}",
    "{$unset: {'a.c.d': 1, none: 1}}",
    "{$unset: {'list.1': 1}}",
    "{$inc: {'list.2.x': 1, 'n.0': 1}}",
    "{$set: {'list.5': 1}}",
    "{$push: {list: {$each: [7, 8]}}}",
    "{$push: {none: 1}}",
    "{$push: {fresh: 1}}",
    "{$push: {list: {$each: [0], $position: 0}}}",
    "{$addToSet: {list: 9}}",
    "{$pop: {list: 1}}",
    "{$pull: {list: 2}}",
    "{$rename: {'a.c': 'moved'}}",
    "{$set: {'list.$[]': 2}}",
    "{$max: {'a.b': 5}, $min: {'a.c.d': 5}}",
    "{only: 1}",
    "[{$set: {'a.b': 7}}]",
    "[{$set: {list: [1, 2]}}]",
    "[{$set: {list: [1, 2, {x: 1}, 4]}}]",
    "[{$unset: ['a.c', 'none']}]",
    "[{$set: {added: {deep: 1}}}]",
    "[{$replaceWith: {_id: 1, b: 2}}]",
    "[{$replaceWith: {$setField: {input: '$$ROOT', field: 'x.y', value: 1}}}]",
];

struct Stream {
    id: i64,
    collection: String,
    events: Vec<Document>,
    token: Document,
}

impl Stream {
    async fn open(socket: &mut Socket, subject: &str, pipeline: &str) -> Self {
        let reply = socket.ok(&format!("aggregate: {subject}, pipeline: [{pipeline}], cursor: {{}}")).await;
        let name = reply.get_document("cursor").unwrap().get_str("ns").unwrap().split_once('.').unwrap().1;
        let mut stream = Self { id: 0, collection: name.into(), events: Vec::new(), token: Document::new() };
        stream.note(&reply);
        stream
    }

    fn note(&mut self, reply: &Document) {
        self.id = batch(reply).0;
        self.events.extend(documents(reply));
        self.token =
            reply.get_document("cursor").unwrap().get_document("postBatchResumeToken").unwrap().clone();
    }

    /// Reads until it has so many events, and then until a wait brings no more. Gives the code of any error.
    async fn read(&mut self, socket: &mut Socket, at_least: usize) -> i32 {
        for _ in 0..100 {
            let Self { id: id @ 1.., collection, .. } = self else { break };
            let reply = socket
                .run(&format!("getMore: NumberLong('{id}'), collection: '{collection}', maxTimeMS: 400"))
                .await;
            if code(&reply) != 0 {
                return code(&reply);
            }
            self.note(&reply);
            if self.events.len() >= at_least && batch(&reply).1 == 0 {
                break;
            }
        }
        0
    }

    /// The order of fields is left out: neither server promises it.
    fn comparable(&self) -> Vec<serde_json::Value> {
        let comparable = |event: &Document| {
            let kept = event.clone().into_iter().filter(|(name, _)| !UNCOMPARED.contains(&&**name));
            let mut event = Bson::Document(kept.collect()).into_canonical_extjson();
            let removed =
                event.pointer_mut("/updateDescription/removedFields").and_then(|list| list.as_array_mut());
            removed.into_iter().for_each(|removed| removed.sort_by_key(ToString::to_string));
            event
                .get_mut("operationDescription")
                .and_then(|fields| fields.as_object_mut())
                .map(|fields| fields.remove("dropTarget"));
            event
        };
        self.events.iter().map(comparable).collect()
    }

    fn ids(&self) -> Vec<i32> {
        self.events
            .iter()
            .map(|event| event.get_document("documentKey").unwrap().get_i32("_id").unwrap())
            .collect()
    }
}

async fn assert_same_events(setup: &[&str], streams: &[(&str, &str)], commands: &[String]) {
    let (_servers, mut sockets) = beside_mongod().await;
    let mut seen = Vec::<Vec<(i32, bool, Vec<serde_json::Value>)>>::new();
    for socket in &mut sockets {
        for command in setup {
            socket.ok(command).await;
        }
        let (mut open, mut outcomes) = (Vec::new(), Vec::new());
        for (subject, pipeline) in streams {
            open.push(Stream::open(socket, subject, pipeline).await);
        }
        for command in commands {
            socket.ok(command).await;
        }
        for (number, stream) in open.iter_mut().enumerate() {
            let code = stream.read(socket, seen.first().map_or(0, |mongod| mongod[number].2.len())).await;
            outcomes.push((code, stream.id == 0, stream.comparable()));
        }
        seen.push(outcomes);
    }
    for ((expected, found), stream) in seen[0].iter().zip(&seen[1]).zip(streams) {
        assert!(expected.0 != 0 || !expected.2.is_empty(), "{stream:?} tests nothing");
        expected
            .2
            .iter()
            .zip(&found.2)
            .for_each(|(expected, found)| assert_eq!(found, expected, "{stream:?}"));
        assert_eq!(found, expected, "{stream:?}");
    }
}

#[tokio::test]
async fn updates_are_described_as_mongodb_describes_them() {
    let of_update = |update: &&str| {
        [
            format!("insert: 'c', documents: [{DOCUMENT}]"),
            format!("update: 'c', updates: [{{q: {{_id: 1}}, u: {update}}}]"),
            "delete: 'c', deletes: [{q: {}, limit: 1}]".into(),
        ]
    };
    let streams = [
        ("'c'", "{$changeStream: {}}"),
        (
            "'c'",
            "{$changeStream: {showExpandedEvents: true}}, {$match: {operationType: 'update'}}, {$unset: 'ns'}",
        ),
        ("'c'", "{$changeStream: {fullDocument: 'required', fullDocumentBeforeChange: 'required'}}"),
    ];
    let setup = ["create: 'c', changeStreamPreAndPostImages: {enabled: true}"];
    assert_same_events(&setup, &streams, &Vec::from_iter(UPDATES.iter().flat_map(of_update))).await;
}

#[tokio::test]
async fn definitions_and_transactions_give_mongodbs_events() {
    let within =
        |command: &str| format!("{command}, {}, txnNumber: NumberLong(4), autocommit: false", session(1));
    let commands = [
        "insert: 'c', documents: [{_id: 1}, {_id: 2}]".into(),
        "create: 'd'".into(),
        within("update: 'c', updates: [{q: {}, u: {$set: {n: 1}}, multi: true}], startTransaction: true"),
        within("insert: 'd', documents: [{_id: 3}]"),
        within("update: 'c', updates: [{q: {_id: 1}, u: {$inc: {n: 1}}}]"),
        within("commitTransaction: 1, $db: 'admin'"),
        "createIndexes: 'c', indexes: [{key: {n: 1}, name: 'n'}]".into(),
        "dropIndexes: 'c', index: 'n'".into(),
        "renameCollection: 'test.c', to: 'test.e', $db: 'admin'".into(),
        "drop: 'd'".into(),
        "dropDatabase: 1".into(),
    ];
    let streams = [
        ("'c'", "{$changeStream: {}}"),
        ("'c'", "{$changeStream: {showExpandedEvents: true}}"),
        (
            "'d'",
            "{$changeStream: {fullDocumentBeforeChange: 'whenAvailable'}}, {$match: {operationType: 'insert'}}",
        ),
        ("'e'", "{$changeStream: {}}"),
        ("1", "{$changeStream: {fullDocument: 'whenAvailable'}}"),
        ("1", "{$changeStream: {showExpandedEvents: true}}, {$match: {operationType: 'create'}}"),
        ("1", "{$changeStream: {}}, {$project: {_id: 0}}"),
    ];
    assert_same_events(&["create: 'c'"], &streams, &commands).await;
}

#[tokio::test]
async fn malformed_streams_get_mongodbs_codes() {
    let (_servers, mut sockets) = beside_mongod().await;
    for command in [
        "aggregate: 'c', pipeline: [{$changeStream: 1}]",
        "aggregate: 'c', pipeline: [{$changeStream: {unknown: 1}}]",
        "aggregate: 'c', pipeline: [{$changeStream: {fullDocument: 'all'}}]",
        "aggregate: 'c', pipeline: [{$changeStream: {fullDocumentBeforeChange: 'updateLookup'}}]",
        "aggregate: 'c', pipeline: [{$changeStream: {allChangesForCluster: true}}]",
        "aggregate: 'c', pipeline: [{$changeStream: {resumeAfter: {}}}]",
        "aggregate: 'c', pipeline: [{$changeStream: {startAtOperationTime: 5}}]",
        "aggregate: 'c', pipeline: [{$changeStream: {}}, {$group: {_id: 1}}]",
        "aggregate: 'c', pipeline: [{$match: {}}, {$changeStream: {}}]",
        "aggregate: 1, pipeline: [{$changeStream: {}}], $db: 'admin'",
        "aggregate: 1, pipeline: [{$changeStream: {}}], $db: 'local'",
    ] {
        let ([mongod, gateway], command) = (&mut sockets, format!("{command}, cursor: {{}}"));
        let expected = mongod.code(&command).await;
        assert!(
            expected != 0 && gateway.code(&command).await == expected,
            "{command}: {expected}, {}",
            gateway.run(&command).await
        );
    }
}

#[tokio::test]
async fn a_stream_resumes_on_any_gateway_from_any_event_of_a_large_transaction() {
    let (_gateways, [mut first, mut second]) = two_gateways().await;
    first.fill(1).await;
    let mut stream = Stream::open(&mut first, "'c'", "{$changeStream: {}}").await;
    let opened = stream.token.clone();
    let within =
        |command: &str| format!("{command}, {}, txnNumber: NumberLong(1), autocommit: false", session(1));
    let documents =
        Vec::from_iter((1..=300).map(|id| format!("{{_id: {id}, pad: '{:1000}'}}", ""))).join(",");
    second.ok(&within(&format!("insert: 'c', documents: [{documents}], startTransaction: true"))).await;
    second.ok(&within("commitTransaction: 1, $db: 'admin'")).await;
    let last = first.ok(&format!("insert: 'c', documents: [{{_id: 301}}], {}", session(2))).await;
    stream.read(&mut first, 301).await;
    assert_eq!(stream.ids(), Vec::from_iter(1..=301));

    let time = last.get_timestamp("operationTime").unwrap();
    assert_eq!(stream.events[300].get_timestamp("clusterTime").unwrap(), time);
    for (start, expected) in [
        (format!("resumeAfter: {opened}"), 1..=301),
        (format!("resumeAfter: {}", stream.events[149].get("_id").unwrap()), 151..=301),
        (format!("startAtOperationTime: Timestamp({}, {})", time.time, time.increment), 301..=301),
    ] {
        let mut resumed = Stream::open(&mut second, "'c'", &format!("{{$changeStream: {{{start}}}}}")).await;
        resumed.read(&mut second, expected.clone().count()).await;
        assert_eq!(resumed.ids(), Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn a_start_before_the_log_began_is_refused() {
    let (_gateways, [mut socket, _]) = two_gateways().await;
    let time = socket
        .ok(&format!("insert: 'c', documents: [{{}}], {}", session(1)))
        .await
        .get_timestamp("operationTime")
        .unwrap();
    for start in [
        format!("startAtOperationTime: Timestamp({}, {})", time.time, time.increment),
        "resumeAfter: {_data: '8263'}".into(),
    ] {
        let watch = format!("aggregate: 'c', pipeline: [{{$changeStream: {{{start}}}}}], cursor: {{}}");
        assert_eq!(socket.code(&watch).await, 286, "{start}");
    }
}

#[tokio::test]
async fn a_write_that_arrives_while_a_stream_opens_is_in_it() {
    let (gateways, [mut watcher, _]) = two_gateways().await;
    watcher.ok("create: 'c'").await;
    let mut writer = Socket::to(gateways[0].address).await;
    let write = async {
        let is_opening = "currentOp: 1, 'command.aggregate': 'c', $db: 'admin'";
        while writer.ok(is_opening).await.get_array("inprog").unwrap().is_empty() {}
        writer.ok("insert: 'c', documents: [{_id: 1}]").await
    };
    let (opened, _) =
        tokio::join!(watcher.ok("aggregate: 'c', pipeline: [{$changeStream: {}}], cursor: {}"), write);
    let (id, early) = batch(&opened);
    let more = watcher.ok(&format!("getMore: NumberLong('{id}'), collection: 'c', maxTimeMS: 2000")).await;
    assert_eq!(early + batch(&more).1, 1);
}

#[tokio::test]
async fn the_first_batch_of_a_resumed_stream_has_what_was_missed() {
    let (_gateways, [mut here, mut there]) = two_gateways().await;
    let watch =
        |options: &str| format!("aggregate: 'c', pipeline: [{{$changeStream: {{{options}}}}}], cursor: {{}}");
    here.ok("insert: 'c', documents: [{}]").await;
    let opened = here.ok(&watch("")).await;
    let token = opened.get_document("cursor").unwrap().get("postBatchResumeToken").unwrap();
    here.ok("insert: 'c', documents: [{}, {}, {}]").await;
    // On a busy machine the wait for the backlog can run out, and the events then come with `getMore`.
    let mut sizes = Vec::new();
    while sizes.len() < 10 && sizes.last() != Some(&3) {
        sizes.push(batch(&there.ok(&watch(&format!("resumeAfter: {token}"))).await).1);
    }
    assert_eq!(sizes.last(), Some(&3), "{sizes:?}");
}
