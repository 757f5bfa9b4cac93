//! Reads from a snapshot, and definitions within a transaction, beside a real replica set.

use crate::socket::{beside_mongod, code, connected, documents, session, two_gateways};

const READS: [&str; 6] = [
    "find: 'c', filter: {_id: 2}",
    "find: 'c', filter: {_id: {$in: [1, 3, 20]}}",
    "find: 'c', filter: {u: 4}",
    "find: 'c', filter: {u: {$gte: 1}}, sort: {u: -1}, skip: 1, limit: 3",
    "find: 'c', sort: {_id: 1}",
    "aggregate: 'c', pipeline: [{$group: {_id: null, sum: {$sum: '$u'}, count: {$sum: 1}}}], cursor: {}",
];

const SETUP: [&str; 2] = [
    "createIndexes: 'c', indexes: [{key: {u: 1}, name: 'u', unique: true}]",
    "insert: 'c', documents: [{_id: 1, u: 1}, {_id: 2, u: 2}, {_id: 3, u: 3}, {_id: 4, u: 4}, {_id: 5, u: 5}], writeConcern: {w: 'majority'}",
];

const CHANGES: [&str; 4] = [
    "delete: 'c', deletes: [{q: {_id: 3}, limit: 1}]",
    "update: 'c', updates: [{q: {_id: 4}, u: {u: -4}}, {q: {_id: 2}, u: {$inc: {u: 100}}}, {q: {_id: 2}, u: {$inc: {u: 1}}}]",
    "insert: 'c', documents: [{_id: 20, u: 4}, {_id: 21, u: 50}, {_id: 22, u: 51}, {_id: 23, u: 52}, {_id: 24, u: 53}]",
    "insert: 'c', documents: [{_id: 3, u: 33}]",
];

fn within(number: usize, command: &str) -> String {
    format!("{command}, {}, txnNumber: NumberLong({number}), autocommit: false", session(1))
}

#[tokio::test]
async fn a_session_reads_what_was_there_at_its_first_read() {
    let (_servers, sockets) = beside_mongod().await;
    let mut answers = Vec::new();
    for mut socket in sockets {
        for command in SETUP {
            socket.ok(command).await;
        }
        let first = socket.ok("find: 'c', filter: {_id: 1}, readConcern: {level: 'snapshot'}").await;
        let at = first.get_document("cursor").unwrap().get_timestamp("atClusterTime").unwrap();
        let concern = format!(
            "readConcern: {{level: 'snapshot', atClusterTime: Timestamp({}, {})}}",
            at.time, at.increment
        );
        let mut seen = Vec::new();
        for change in CHANGES {
            socket.ok(change).await;
            for read in READS {
                seen.push((read, documents(&socket.ok(&format!("{read}, {concern}")).await)));
            }
        }
        answers.push(seen);
    }
    assert_eq!(answers[1], answers[0]);
}

#[tokio::test]
async fn a_transaction_that_has_lost_twice_reads_a_snapshot_and_commits() {
    let (_gateway, mut socket) = connected().await;
    for command in SETUP {
        socket.ok(command).await;
    }
    let start = |number| within(number, "find: 'c', filter: {_id: 1}, startTransaction: true");
    let touch = "update: 'c', updates: [{q: {_id: 1}, u: {$inc: {n: 1}}}]";
    for number in 0..2 {
        socket.ok(&start(number)).await;
        socket.ok(touch).await;
        assert_eq!(socket.code(&within(number, READS[0])).await, 112);
    }
    let mut before = Vec::new();
    for read in READS {
        before.push(documents(&socket.ok(read).await));
    }
    socket.ok(&start(2)).await;
    for change in [touch].into_iter().chain(CHANGES) {
        socket.ok(change).await;
    }
    for (read, expected) in READS.into_iter().zip(before) {
        assert_eq!(documents(&socket.ok(&within(2, read)).await), expected, "{read}");
    }
    socket.ok(&within(2, "update: 'c', updates: [{q: {_id: 5}, u: {$set: {seen: true}}}]")).await;
    socket.ok(&within(2, "commitTransaction: 1, $db: 'admin'")).await;
    assert_eq!(documents(&socket.ok("find: 'c', filter: {seen: true}").await).len(), 1);
}

#[tokio::test]
async fn collections_and_indexes_are_created_within_a_transaction_as_in_mongodb() {
    let (_servers, [mut mongod, mut gateway]) = beside_mongod().await;
    let (create, index) = ("create: 'c', validator: {u: {$gt: 0}}, startTransaction: true", SETUP[0]);
    for command in [
        within(1, create),
        within(1, index),
        "listIndexes: 'c'".into(),
        within(1, "insert: 'c', documents: [{u: 1}, {u: 1}]"),
        "listIndexes: 'c'".into(),
        within(2, create),
        within(2, "insert: 'c', documents: [{u: 0}]"),
        within(3, create),
        within(3, index),
        within(3, "insert: 'c', documents: [{u: 1}]"),
        within(3, "commitTransaction: 1, $db: 'admin'"),
        "insert: 'c', documents: [{u: 1}]".into(),
        "insert: 'c', documents: [{u: 0}]".into(),
        within(4, &format!("{index}, startTransaction: true")),
        within(4, "createIndexes: 'c', indexes: [{key: {v: 1}, name: 'v'}]"),
    ] {
        let reply = gateway.run(&command).await;
        assert_eq!(code(&reply), mongod.code(&command).await, "{command}: {reply}");
    }
}

#[tokio::test]
async fn a_range_in_which_documents_move_is_read_from_a_snapshot_that_other_collections_join() {
    let (_gateways, [mut reader, mut writer]) = two_gateways().await;
    writer.ok("createIndexes: 'c', indexes: [{name: 'rank', key: {rank: 1}}]").await;
    writer.ok("insert: 'c', documents: [{_id: 1, rank: 1}]").await;
    writer.ok("insert: 'other', documents: [{_id: 1}]").await;
    let promote = "update: 'c', updates: [{q: {_id: 1}, u: {$inc: {rank: 1}}}]";
    writer.ok(promote).await;

    let within = format!("{}, txnNumber: NumberLong('1'), autocommit: false", session(1));
    let ranked = format!("find: 'c', filter: {{rank: {{$gt: 0}}}}, {within}");
    let first = documents(&reader.ok(&format!("{ranked}, startTransaction: true")).await);
    assert_eq!(documents(&reader.ok(&format!("find: 'other', {within}")).await).len(), 1);
    writer.ok(promote).await;
    writer.ok("delete: 'other', deletes: [{q: {}, limit: 0}]").await;
    // Validation would fail both with code 112.
    assert_eq!(documents(&reader.ok(&ranked).await), first);
    assert_eq!(documents(&reader.ok(&format!("find: 'other', {within}")).await).len(), 1);
}
