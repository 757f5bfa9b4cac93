//! Capped collections and tailable cursors, beside a real replica set.

use crate::socket::{Socket, batch, beside_mongod, code, documents, two_gateways};

fn insert(ids: impl IntoIterator<Item = i32>, bytes: usize) -> String {
    let documents = Vec::from_iter(ids.into_iter().map(|id| format!("{{_id: {id}, pad: '{:bytes$}'}}", "")));
    format!("insert: 'c', documents: [{}]", documents.join(","))
}

async fn more(socket: &mut Socket, id: i64) -> bson::Document {
    socket.run(&format!("getMore: NumberLong('{id}'), collection: 'c'")).await
}

#[tokio::test]
async fn the_oldest_documents_go_as_they_do_in_mongodb() {
    let (_servers, [mut mongod, mut gateway]) = beside_mongod().await;
    for command in [
        "create: 'c', capped: true",
        "create: 'c', capped: true, size: 4096, max: 30",
        &insert((0..40).rev(), 10),
        &insert([29], 10),
        &insert([100], 3800),
        &insert(101..110, 500),
        "update: 'c', updates: [{q: {_id: 108}, u: {$set: {pad: ''}}}]",
        "delete: 'c', deletes: [{q: {_id: 106}, limit: 1}]",
        &insert(110..113, 500),
        "collMod: 'c', cappedMax: 3",
        &insert([113], 1),
        "aggregate: 'other', pipeline: [{$out: 'c'}], cursor: {}",
        "drop: 'c'",
        &insert((0..50).rev(), 200),
        "find: 'c', tailable: true",
        "cloneCollectionAsCapped: 'c', toCollection: 'c', size: 4096",
        "convertToCapped: 'c', size: 4096",
        &insert([77], 300),
    ] {
        assert_eq!(gateway.code(command).await, mongod.code(command).await, "{command:.80}");
        let all = "find: 'c', projection: {_id: 1}";
        assert_eq!(documents(&gateway.ok(all).await), documents(&mongod.ok(all).await), "{command:.80}");
    }
}

#[tokio::test]
async fn a_tailable_cursor_goes_on_and_is_lost_as_in_mongodb() {
    let (_servers, sockets) = beside_mongod().await;
    let mut seen = Vec::new();
    for mut socket in sockets {
        let tail = "find: 'c', tailable: true, filter: {_id: {$ne: 5}}, projection: {_id: 1}";
        socket.ok("create: 'c', capped: true, size: 4096, max: 3").await;
        let is_dead = batch(&socket.ok(tail).await).0 == 0;
        socket.ok(&insert([9, 8], 1)).await;
        let mut replies = vec![socket.ok(tail).await];
        let id = batch(&replies[0]).0;
        replies.push(more(&mut socket, id).await);
        socket.ok(&insert([5, 4], 1)).await;
        replies.push(more(&mut socket, id).await);
        socket.ok(&insert(10..15, 1)).await;
        seen.push((
            is_dead,
            Vec::from_iter(replies.iter().map(documents)),
            code(&more(&mut socket, id).await),
        ));
    }
    assert_eq!(seen[1], seen[0]);
}

#[tokio::test]
async fn a_tailable_cursor_outlasts_its_limit() {
    let (_servers, sockets) = beside_mongod().await;
    for mut socket in sockets {
        socket.ok("create: 'c', capped: true, size: 4096").await;
        socket.ok(&insert(0..3, 1)).await;
        let (id, count) = batch(&socket.ok("find: 'c', tailable: true, limit: 2").await);
        assert_eq!((count, batch(&more(&mut socket, id).await)), (2, (id, 0)));
    }
}

#[tokio::test]
async fn a_tail_misses_nothing_that_two_gateways_insert_at_once() {
    let (gateways, [mut first, mut second]) = two_gateways().await;
    first.ok("create: 'c', capped: true, size: 1000000").await;
    first.ok(&insert([0], 1)).await;
    let mut reader = Socket::to(gateways[1].address).await;
    let opened = reader.ok("find: 'c', tailable: true, awaitData: true").await;
    let read = async {
        let mut read = documents(&opened);
        while read.len() < 41 {
            read.extend(documents(&more(&mut reader, batch(&opened).0).await));
        }
        read
    };
    let inserts = [insert(1..=20, 1), insert(21..=40, 1)];
    let (read, ..) = tokio::join!(read, first.ok(&inserts[0]), second.ok(&inserts[1]));
    assert_eq!(read, documents(&first.ok("find: 'c'").await));
}
