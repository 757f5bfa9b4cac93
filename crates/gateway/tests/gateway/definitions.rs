//! The commands that define and list, against mongod.

use std::net::Ipv4Addr;

use bson::{Bson, Document};
use dynaport_gateway::testing::TestGateway;
use dynaport_testkit::Mongod;

use crate::socket::{Socket, batch, connected};

/// Run in order.
const COMMANDS: &str = "
    listCollections: 1
    listIndexes: 'c'
    drop: 'c'
    dropIndexes: 'c', index: '*'
    collMod: 'c'
    dropDatabase: 1
    create: 'c'
    create: 'c'
    create: 'c', validator: {a: 1}
    create: 'c', capped: false, comment: 'again', writeConcern: {w: 1}
    create: ''
    create: 5
    create: 'system.x'
    create: 'd', surprise: 1
    create: 'd', validator: 1
    create: 'd', validator: {$no: 1}
    create: 'd', validationLevel: 'loose'
    create: 'd', collation: {}
    create: 'd', validator: {}
    create: 'e', collation: {strength: 2}
    create: 'e', collation: {locale: 'en', strength: 2}, validator: {a: {$gt: 1}}, validationAction: 'warn'
    create: 'v', viewOn: 'c', pipeline: [{$match: {a: 1}}]
    create: 'v', viewOn: 'c', pipeline: [{$match: {a: 1}}]
    create: 'v'
    create: 'c', viewOn: 'd'
    create: 'w', viewOn: 'w'
    create: 'w', viewOn: 'c', pipeline: [{$documents: [{a: 1}]}]
    create: 'w', viewOn: 'c', pipeline: [{$out: 'x'}]
    create: 'w', pipeline: []
    create: 'w', viewOn: 'c', pipeline: [{$no: 1}]
    listCollections: 1
    listCollections: 1, nameOnly: true, authorizedCollections: true, filter: {type: 'view'}
    listCollections: 1, nameOnly: true, filter: {'options.viewOn': 'c'}
    listCollections: 1, filter: {name: /^[de]/}, cursor: {batchSize: 9}
    listCollections: 1, filter: {$no: 1}
    listCollections: 1, filter: 1
    listIndexes: 'e'
    listIndexes: 'v'
    insert: 'c', documents: [{_id: 1, a: 1, b: 1}, {_id: 2, a: 1, b: 2}]
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a'}, {key: {b: -1}, name: 'b', unique: true, background: true}]
    createIndexes: 'c', indexes: [{key: {a: 1.0}, name: 'a'}]
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a'}, {key: {t: 1}, name: 't', expireAfterSeconds: 60}]
    createIndexes: 'c', indexes: [{key: {_id: 1}, name: 'id'}]
    createIndexes: 'c', indexes: [{key: {_id: 1}, name: 'id', unique: true}]
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'other'}]
    createIndexes: 'c', indexes: [{key: {a: -1}, name: 'a'}]
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', sparse: true}]
    createIndexes: 'c', indexes: [{key: {t: 1}, name: 't', expireAfterSeconds: 61}]
    createIndexes: 'c', indexes: [{key: {a: -1}, name: 'u', unique: true}]
    createIndexes: 'c', indexes: [{key: {x: 1}, name: 'x'}, {key: {x: 1}, name: 'x'}]
    createIndexes: 'c', indexes: [{key: {x: 1}, name: 'x', surprise: 1}]
    createIndexes: 'c', indexes: [{key: {x: 1}, name: '*'}]
    createIndexes: 'c', indexes: [{key: {x: 0}, name: 'x'}]
    createIndexes: 'c', indexes: [{key: {x: 'no'}, name: 'x'}]
    createIndexes: 'c', indexes: [{key: {}, name: 'x'}]
    createIndexes: 'c', indexes: [{key: {x: 1, y: 1}, name: 'x', expireAfterSeconds: 1}]
    createIndexes: 'c', indexes: [{key: {x: 1}, name: 'x', expireAfterSeconds: -1}]
    createIndexes: 'c', indexes: [{key: {x: 1}, name: 'x', partialFilterExpression: {x: {$ne: 1}}}]
    createIndexes: 'c', indexes: [{key: {x: 1}, name: 'x', partialFilterExpression: {x: 1}, sparse: true}]
    createIndexes: 'c', indexes: [{key: {x: 'hashed'}, name: 'x', unique: true}]
    createIndexes: 'c', indexes: [{name: 'x'}]
    createIndexes: 'c', indexes: []
    createIndexes: 'c', indexes: [1]
    createIndexes: 'c'
    createIndexes: 'v', indexes: [{key: {a: 1}, name: 'a'}]
    createIndexes: 'f', indexes: [{key: {_id: 1}, name: '_id_'}]
    createIndexes: 'g', indexes: [{key: {s: 'text'}, name: 's'}, {key: {p: '2dsphere'}, name: 'p'}, {key: {h: 'hashed'}, name: 'h'}]
    createIndexes: 'e', indexes: [{key: {a: 1}, name: 'a'}, {key: {a: 1}, name: 'simple', collation: {locale: 'simple'}}]
    listIndexes: 'c'
    listIndexes: 'e', cursor: {}
    listIndexes: 'g'
    collMod: 'c', index: {name: 't', expireAfterSeconds: 90}
    collMod: 'c', index: {keyPattern: {a: 1}, hidden: true}
    collMod: 'c', index: {name: 'a', hidden: true}
    collMod: 'c', index: {name: 'none', hidden: true}
    collMod: 'c', index: {name: '_id_', hidden: true}
    collMod: 'c', index: {name: 'a'}
    collMod: 'c', validator: {a: {$type: 'int'}}
    collMod: 'c', viewOn: 'd'
    collMod: 'c', surprise: 1
    collMod: 'v', viewOn: 'c', pipeline: [{$match: {b: 2}}]
    collMod: 'v', validator: {}
    find: 'v'
    listIndexes: 'c'
    listCollections: 1, filter: {name: {$in: ['c', 'v']}}
    dropIndexes: 'c', index: 'none'
    dropIndexes: 'c', index: '_id_'
    dropIndexes: 'c', index: {_id: 1}
    dropIndexes: 'c', index: {z: 1}
    dropIndexes: 'c', index: ['a', 'none']
    dropIndexes: 'c', index: 1
    dropIndexes: 'c'
    dropIndexes: 'v', index: '*'
    dropIndexes: 'e', index: {a: 1}
    dropIndexes: 'c', index: {t: 1}
    dropIndexes: 'c', index: ['a']
    dropIndexes: 'g', index: '*'
    renameCollection: 'test.c', to: 'test.h'
    renameCollection: 'test.none', to: 'test.h', $db: 'admin'
    renameCollection: 'test.c', to: 'test.c', $db: 'admin'
    renameCollection: 'test.c', to: 'test.d', $db: 'admin'
    renameCollection: 'test.c', to: 'test.v', dropTarget: true, $db: 'admin'
    renameCollection: 'test.v', to: 'test.h', $db: 'admin'
    renameCollection: 'test.c', to: 'h', $db: 'admin'
    renameCollection: 'test.c', $db: 'admin'
    renameCollection: 'test.c', to: 'test.d', dropTarget: true, $db: 'admin'
    renameCollection: 'test.d', to: 'test2.d', $db: 'admin'
    insert: 'd', documents: [{_id: 3, a: 1, b: 2}], $db: 'test2'
    listIndexes: 'd', $db: 'test2'
    listDatabases: 1, nameOnly: true, filter: {name: /^test/}, $db: 'admin'
    listDatabases: 1, filter: {name: 'none'}, $db: 'admin'
    listDatabases: 1
    collStats: 'v'
    collStats: 'e', scale: 0
    dbStats: 1, scale: 0
    drop: 'v'
    drop: 'e'
    drop: 5
    dropDatabase: 2
    dropDatabase: 'test2'
    dropDatabase: 1, $db: 'test2'
    find: 'd', $db: 'test2'
    listCollections: 1, nameOnly: true
";

/// Without messages, collections' UUIDs, MongoDB's own collections, or any order among collections.
fn comparable(mut reply: Document) -> Document {
    reply.remove("errmsg");
    if let Ok(batch) = reply.get_document_mut("cursor").and_then(|cursor| cursor.get_array_mut("firstBatch"))
    {
        let name = |entry: &Bson| {
            entry
                .as_document()?
                .get_str("type")
                .and(entry.as_document()?.get_str("name"))
                .ok()
                .map(String::from)
        };
        batch.retain(|entry| name(entry).as_deref() != Some("system.views"));
        batch.sort_by_key(name);
        for entry in batch.iter_mut().filter_map(Bson::as_document_mut) {
            entry.get_document_mut("info").map(|info| info.remove("uuid")).ok();
        }
    }
    reply
}

async fn both() -> (Mongod, TestGateway, Socket, Socket) {
    let (server, gateway) = (Mongod::start(), TestGateway::start().await);
    let (ours, theirs) =
        (Socket::to(gateway.address).await, Socket::to((Ipv4Addr::LOCALHOST, server.port()).into()).await);
    (server, gateway, ours, theirs)
}

#[tokio::test]
async fn replies_are_those_of_mongod() {
    let (_server, _gateway, mut ours, mut theirs) = both().await;
    let mut differences = String::new();
    for command in COMMANDS.trim().lines().map(str::trim) {
        let (found, expected) = (ours.run(command).await, theirs.run(command).await);
        if comparable(found.clone()) != comparable(expected.clone()) {
            differences += &format!("{command}\n  gateway: {found}\n  mongod:  {expected}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");

    for socket in [&mut ours, &mut theirs] {
        socket.fill(3).await;
    }
    // Sizes are another engine's, so only their types can agree.
    for command in [
        "collStats: 'c'",
        "collStats: 'none', scale: 2",
        "dbStats: 1, scale: 1024",
        "listDatabases: 1, $db: 'admin'",
    ] {
        let (found, expected) = (ours.ok(command).await, theirs.ok(command).await);
        for (name, value) in &found {
            let is_size = name.to_lowercase().contains("size") || name == "databases";
            let agrees = |theirs: &Bson| {
                if is_size { theirs.element_type() == value.element_type() } else { theirs == value }
            };
            // mongod counts its collection of views too.
            let is_other = command.starts_with("dbStats") && ["collections", "indexes"].contains(&&**name);
            assert!(
                is_other || expected.get(name).is_some_and(agrees),
                "{command}: {name}\n{found}\n{expected:.600}"
            );
        }
    }
}

#[tokio::test]
async fn what_dynamodb_cannot_keep_is_refused_by_name() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    for (command, code, name) in [
        ("create: 'd', encryptedFields: {fields: []}", 238, "encryptedFields"),
        ("createIndexes: 'c', indexes: [{key: {a: 'text'}, name: 'a', unique: true}]", 238, "unique"),
        ("drop: 'c'", 13, "--allow-drop"),
        ("dropDatabase: 1", 13, "--allow-drop"),
    ] {
        let reply = socket.run(command).await;
        assert!(
            reply.get_i32("code").ok() == Some(code) && reply.get_str("errmsg").unwrap().contains(name),
            "{reply}"
        );
    }
    assert_eq!(batch(&socket.ok("find: 'c'").await), (0, 1));
}

#[tokio::test]
async fn a_listing_goes_on_in_batches() {
    let (_gateway, mut socket) = connected().await;
    for name in ["a", "b", "c"] {
        socket.ok(&format!("create: '{name}'")).await;
    }
    let (id, count) = batch(&socket.ok("listCollections: 1, cursor: {batchSize: 1}").await);
    let rest = socket.ok(&format!("getMore: NumberLong('{id}'), collection: '$cmd.listCollections'")).await;
    assert_eq!((count, batch(&rest)), (1, (0, 2)));
}
