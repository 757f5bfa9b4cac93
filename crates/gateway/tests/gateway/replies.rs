//! Replies, field for field and type for type, against those of mongod.

use std::net::Ipv4Addr;

use bson::{Bson, Document};
use dynaport_testkit::Mongod;

use crate::socket::{Socket, connected};

/// Run in order, on one collection.
const COMMANDS: &str = "
    insert: 'c', documents: [{_id: 1, a: 1}, {_id: 2, a: [2, 3]}, {_id: 3}]
    insert: 'c', documents: [{_id: 4}, {_id: 1}, {_id: 5}]
    insert: 'c', documents: [{_id: 1}, {_id: 6}, {_id: []}, {_id: 2.0}], ordered: false
    insert: 'c', documents: []
    insert: 'c', documents: [1]
    insert: 'c'
    insert: 5, documents: [{}]
    insert: '', documents: [{}]
    insert: 'a$b', documents: [{}]
    insert: 'c', documents: [{_id: 7, t: Timestamp(0, 0)}], bypassEmptyTsReplacement: true
    find: 'c', filter: {_id: 7}
    update: 'c', updates: [{q: {_id: 7}, u: {u: Timestamp(0, 0)}}], bypassEmptyTsReplacement: true
    find: 'c', sort: {_id: -1}, skip: 0, limit: 2, projection: {a: 0}
    find: 'c', sort: {_id: 1}, batchSize: 2, singleBatch: true
    find: 'c', sort: {_id: 1}, limit: 2.0, batchSize: 2, comment: {any: 'thing'}, allowDiskUse: true
    find: 'c', filter: {$expr: {$eq: ['$a', '$$x']}}, let: {x: 1}
    find: 'c', limit: -1
    find: 'c', filter: 1
    find: 'c', surprise: 1
    find: 'c', hint: 'none'
    find: 'c', maxTimeMS: -1
    find: 'c', readConcern: {level: 'strong'}
    find: 'absent'
    find: 'c', $db: 'a.b'
    getMore: NumberLong(12345), collection: 'c'
    killCursors: 'c', cursors: [NumberLong(12345)]
    count: 'c'
    count: 'c', query: {a: {$gte: 1}}, skip: 1
    count: 'c', limit: -2
    count: 'absent'
    distinct: 'c', key: 'a'
    distinct: 'c'
    update: 'c', updates: [{q: {_id: 1}, u: {$set: {a: 1}}}, {q: {}, u: {$set: {b: 1}}, multi: true}]
    update: 'c', updates: [{q: {_id: 8}, u: {a: 8}, upsert: true}, {q: {_id: 1}, u: {$inc: {_id: 1}}}, {q: {}, u: {}}]
    update: 'c', updates: [{q: {_id: 1}, u: {$no: {}}}, {q: {_id: 9}, u: [{$set: {a: 9}}], upsert: true}], ordered: false
    findAndModify: 'c', query: {_id: 9}, update: [{$fill: {output: {a: {value: 1}, b: {value: 2}}}}], new: true
    update: 'c', updates: [{q: {_id: 9}, u: [{$fill: {sortBy: {a: 1}, output: {c: {method: 'locf'}}}}]}]
    update: 'c', updates: [{q: {}, u: {$set: {last: true}}, sort: {_id: -1}}]
    update: 'c', updates: [{q: {}, u: {$set: {last: true}}, sort: {_id: -1}, multi: true}]
    update: 'c', updates: [{q: {}, u: {a: 1}, multi: true}]
    update: 'c', updates: [{q: {}, u: 1}]
    update: 'c', updates: [{u: {}}]
    update: 'c', updates: [{q: {}, u: {}, surprise: 1}]
    delete: 'c', deletes: [{q: {_id: {$in: [4, 6]}}, limit: 0}, {q: {$no: 1}, limit: 1}, {q: {}, limit: 0}]
    delete: 'c', deletes: [{q: {}, limit: 2}]
    delete: 'c', deletes: [{q: {}}]
    findAndModify: 'c', query: {}, sort: {_id: -1}, update: {$inc: {a: 1}}, new: true, fields: {_id: 0}
    findAndModify: 'c', query: {_id: 20}, update: {$inc: {a: 1}}, upsert: true
    findAndModify: 'c', query: {_id: 21}, update: {$inc: {a: 1}}
    findAndModify: 'c', query: {_id: 20, a: 0}, update: {$inc: {a: 1}}, upsert: true
    findAndModify: 'c', query: {_id: 20}, remove: true
    findAndModify: 'c', query: {_id: 20}, remove: true
    findAndModify: 'c', remove: true, new: true
    findAndModify: 'c', remove: true, update: {}
    findAndModify: 'c'
    aggregate: 'c', pipeline: [{$match: {b: 1}}, {$group: {_id: null, n: {$sum: 1}}}], cursor: {}
    aggregate: 1, pipeline: [{$documents: [{a: 1}]}], cursor: {}
    aggregate: 'c', pipeline: []
    aggregate: 'c', pipeline: [1], cursor: {}
    aggregate: 'c', pipeline: [{$out: 'copy'}], cursor: {}
    bulkWrite: 1, nsInfo: [{ns: 'test.c'}, {ns: 'other.d'}], $db: 'admin', ordered: false, ops: [\
        {insert: 1, document: {_id: 1}}, {insert: 0, document: {_id: 1}}, {delete: 0, filter: {b: 1}, multi: true}, \
        {update: 1, filter: {_id: 2}, updateMods: {$set: {a: 1}}, upsert: true}]
    bulkWrite: 1, nsInfo: [{ns: 'test.c'}], ops: [{insert: 0, document: {_id: 30}}], errorsOnly: true, $db: 'admin'
    bulkWrite: 1, nsInfo: [{ns: 'test.c'}], ops: [{insert: 1, document: {}}], $db: 'admin'
    bulkWrite: 1, nsInfo: [{ns: 'test.c'}], ops: [{insert: 0, document: {}}]
    find: 'c', sort: {_id: 1}
    endSessions: [], $db: 'admin'
    surprise: 1
";

/// Messages are for people, and may differ. So may the order of a reply's own fields.
fn comparable(mut reply: Document) -> Document {
    reply.remove("errmsg");
    for (name, value) in reply.iter_mut() {
        match (name.as_str(), value) {
            ("writeErrors" | "firstBatch", Bson::Array(entries)) => {
                entries
                    .iter_mut()
                    .filter_map(Bson::as_document_mut)
                    .for_each(|entry| drop(entry.remove("errmsg")));
            }
            ("cursor", Bson::Document(cursor)) => *cursor = comparable(cursor.clone()),
            _ => {}
        }
    }
    reply
}

#[tokio::test]
async fn replies_are_those_of_mongod() {
    let (server, (_gateway, mut ours)) = (Mongod::start(), connected().await);
    let mut theirs = Socket::to((Ipv4Addr::LOCALHOST, server.port()).into()).await;
    let mut differences = String::new();
    for command in COMMANDS.trim().lines().map(str::trim) {
        let (found, expected) = (comparable(ours.run(command).await), comparable(theirs.run(command).await));
        if found != expected {
            differences += &format!("{command}\n  gateway: {found}\n  mongod:  {expected}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");
}

#[tokio::test]
async fn an_option_that_is_not_honoured_is_refused_by_name() {
    let (_gateway, mut socket) = connected().await;
    for (command, name) in [
        ("find: 'c', showRecordId: true", "showRecordId"),
        ("update: 'c', updates: [{q: {}, u: [], upsertSupplied: true}]", "upsertSupplied"),
    ] {
        let reply = socket.run(command).await;
        assert_eq!(reply.get_i32("code").unwrap(), 238, "{reply}");
        assert!(reply.get_str("errmsg").unwrap().contains(name), "{reply}");
    }
    socket.ok("find: 'c', showRecordId: false").await;
}

#[tokio::test]
async fn explain_shows_the_requests_and_changes_nothing() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(3).await;
    for (command, stage, requests) in [
        ("explain: {find: 'c', filter: {_id: 1}}", "FETCH", "GetItem"),
        ("explain: {find: 'c', sort: {a: 1}}", "SORT", "Sort in memory"),
        ("explain: {delete: 'c', deletes: [{q: {a: null}, limit: 0}]}", "DELETE", "Merge in order"),
        (
            "aggregate: 'c', pipeline: [{$match: {_id: {$in: [1, 2]}}}], explain: true",
            "FETCH",
            "BatchGetItem",
        ),
    ] {
        let reply = socket.ok(command).await;
        let plan = reply.get_document("queryPlanner").unwrap().get_document("winningPlan").unwrap();
        assert_eq!(plan.get_str("stage").unwrap(), stage);
        assert!(reply.get_str("dynamodb").unwrap().starts_with(requests), "{reply}");
    }
    let reply = socket.ok("explain: {find: 'c'}, verbosity: 'executionStats'").await;
    assert_eq!(reply.get_document("executionStats").unwrap().get_i32("nReturned").unwrap(), 3);
}
