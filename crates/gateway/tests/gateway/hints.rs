//! What `hint` and `$natural` do to an answer, and what a `getMore` sees, against mongod.

use std::net::Ipv4Addr;

use bson::{Bson, Document};
use dynaport_gateway::testing::TestGateway;
use dynaport_testkit::Mongod;

use crate::socket::{Socket, batch, code};

const SETUP: &str = "
    insert: 'c', documents: [{_id: 1, q: 4, a: [1, 10], s: 'b', o: 2}, {_id: 2, q: 6, a: 7, s: 'C'}, {_id: 3, q: 5, a: [8, 0], s: 'a', o: 1}]
    createIndexes: 'c', indexes: [{name: 'q', key: {q: -1}}, {name: 'a', key: {a: 1}}, {name: 'aq', key: {a: 1, q: -1}}]
    createIndexes: 'c', indexes: [{name: 'en', key: {s: 1}, collation: {locale: 'en'}}, {name: 's', key: {s: 1}}]
    createIndexes: 'c', indexes: [{name: 'sparse', key: {o: 1}, sparse: true}, {name: 'hidden', key: {h: 1}, hidden: true}]
    createIndexes: 'c', indexes: [{name: 'partial', key: {s: -1}, partialFilterExpression: {q: {$gt: 4}}}]
    createIndexes: 'c', indexes: [{name: 'hashed', key: {q: 'hashed'}}, {name: 'geo', key: {at: '2dsphere'}}]
    createIndexes: 'c', indexes: [{name: 'text', key: {t: 'text'}}, {name: 'wild', key: {'$**': 1}}]
    insert: 'm', documents: [{_id: 1, u: 1, a: [1, 10], t: ['a', 'bz'], s: 'bc'}, {_id: 2, u: 1, a: 7, t: 'bb', s: 'bb'}, {_id: 3, u: 1, a: [8, 0], t: ['ab', 'ba'], s: 'ba'}]
    createIndexes: 'm', indexes: [{name: 'ua', key: {u: 1, a: 1}}, {name: 't', key: {t: 1}}, {name: 's', key: {s: 1}}]
    insert: 'oids', documents: [{_id: ObjectId('000000000000000000000001'), n: 2}, {_id: ObjectId('000000000000000000000002'), n: 1}]
    insert: 'numbers', documents: [{_id: 5}, {_id: 3}, {_id: 9}]
    create: 'oids_view', viewOn: 'oids', pipeline: [{$match: {n: {$gt: 0}}}, {$set: {seen: true}}]
    create: 'oids_by_n', viewOn: 'oids', pipeline: [{$sort: {n: 1}}]
    create: 'numbers_view', viewOn: 'numbers', pipeline: []
    insert: 'mixed', documents: [{_id: ObjectId('000000000000000000000001')}, {_id: 1}]";

const ANSWERED: &str = "
    find: 'c', hint: {q: -1}
    find: 'c', hint: 'q', skip: 1, limit: 1
    find: 'c', hint: 'q', sort: {s: 1}
    find: 'c', hint: 'a'
    find: 'c', hint: 'a', filter: {a: {$gt: 5}}
    find: 'c', hint: 'a', filter: {a: {$in: [10, 7]}}
    find: 'c', hint: 'a', filter: {$or: [{a: 10}, {a: 7}]}
    find: 'c', hint: 'q', filter: {$or: [{q: {$lt: 5}}, {q: {$gt: 5}}]}
    find: 'c', hint: 'q', filter: {$or: [{q: 4}, {s: 'C'}]}
    find: 'm', hint: 'ua', filter: {a: {$gt: 5}}
    find: 'm', hint: 'ua', filter: {u: 1, a: {$gt: 5}}
    find: 'm', hint: 'ua', filter: {u: {$gt: 0}, a: {$gt: 5}}
    find: 'm', hint: 's', filter: {s: /^b/}
    find: 'm', hint: 't', filter: {t: /^bb/}
    find: 'm', hint: 't', filter: {t: /^b/}, sort: {_id: 1}
    count: 'm', hint: 't', query: {$or: [{t: /^b/, u: 1}, {t: 'a'}]}
    find: 'c', hint: 'aq', filter: {a: 7}
    find: 'c', hint: 'en'
    find: 'c', hint: 's'
    find: 'c', hint: 's', collation: {locale: 'en'}
    find: 'c', hint: {s: 1}
    find: 'c', hint: 'sparse'
    find: 'c', hint: 'partial'
    find: 'c', hint: 'hidden'
    find: 'c', hint: {h: 1}
    find: 'c', hint: 'hashed', filter: {q: 5}
    find: 'c', hint: 'hashed', sort: {q: 1}
    count: 'c', hint: 'hashed'
    count: 'c', hint: 'sparse'
    find: 'c', hint: 'geo'
    find: 'c', hint: 'wild', filter: {q: 5}
    aggregate: 'c', hint: 'q', pipeline: [{$group: {_id: 1, all: {$push: '$_id'}}}], cursor: {}
    findAndModify: 'c', hint: 'q', query: {}, update: {$set: {z: 1}}
    delete: 'c', deletes: [{q: {}, hint: 'sparse', limit: 1}]
    find: 'c', sort: {_id: 1}
    find: 'c', sort: {$natural: 1}, hint: 'q'
    find: 'oids', sort: {$natural: 1}, hint: {$natural: -1}
    find: 'oids', sort: {$natural: 1}
    find: 'oids', sort: {$natural: -1}, limit: 1
    find: 'oids', hint: {$natural: -1}
    find: 'oids_view', sort: {$natural: 1}
    find: 'oids_view', sort: {$natural: -1}, limit: 1
    find: 'oids_view', sort: {$natural: 1}, hint: {$natural: -1}
    find: 'oids_view', sort: {$natural: 1, n: 1}
    find: 'oids_by_n', sort: {$natural: 1}
    find: 'numbers', hint: {$natural: -1}, sort: {_id: 1}
    find: 'numbers', sort: {$natural: -1}, filter: {_id: {$gt: 5}}
    find: 'numbers', sort: {$natural: 1}
    find: 'numbers', hint: {$natural: 1}, limit: 1
    find: 'mixed', sort: {$natural: -1}, limit: 1
    delete: 'numbers', deletes: [{q: {}, hint: {$natural: 1}, limit: 1}]
    find: 'numbers_view', sort: {$natural: 1}
    find: 'numbers'
    find: 'm', hint: 's', min: {s: 'bb'}
    find: 'm', hint: 's', max: {s: 'bc'}
    find: 'm', hint: 'ua', min: {u: 1, a: 7}, max: {u: 1, a: 10}
    find: 'c', hint: 'q', min: {q: 6}, max: {q: 4}
    find: 'c', hint: '_id_', min: {_id: 3}
    find: 'm', min: {s: 'bb'}
    find: 'm', hint: 't', min: {s: 'bb'}
    find: 'm', hint: 's', min: {s: 'bc'}, max: {s: 'ba'}
    find: 'm', hint: 'ua', min: {u: 1, a: 7}, max: {u: 1}
    find: 'oids_view', hint: '_id_', min: {_id: 1}
    count: 'numbers', hint: {$natural: 1}
    update: 'numbers', updates: [{q: {}, u: {$set: {n: 1}}, multi: true, hint: {$natural: -1}}]";

const REFUSED: &str = "
    find: 'c', hint: 'hashed'
    find: 'm', hint: 't', filter: {t: /^b/}
    find: 'c', hint: 'a', filter: {$or: [{a: 10}, {a: {$lt: 8}}]}
    find: 'c', hint: 'a', filter: {a: {$gt: 5, $lt: 9}}
    find: 'c', hint: 'a', filter: {a: {$ne: 7}}
    find: 'c', hint: 'q', filter: {$or: [{q: 6, s: 'C'}, {q: 4, a: 1}]}";

pub async fn both() -> (Mongod, TestGateway, [Socket; 2]) {
    let (server, gateway) = (Mongod::start(), TestGateway::start().await);
    let theirs = Socket::to((Ipv4Addr::LOCALHOST, server.port()).into()).await;
    let ours = Socket::to(gateway.address).await;
    (server, gateway, [ours, theirs])
}

pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim().lines().map(str::trim)
}

/// The error's code, or else the documents or the count.
pub fn outcome(reply: &Document) -> Result<Option<Bson>, i32> {
    let cursor = reply.get_document("cursor").ok();
    let documents = cursor.and_then(|cursor| cursor.get("firstBatch").or(cursor.get("nextBatch")));
    match code(reply) {
        0 => Ok(documents.or(reply.get("value")).or(reply.get("values")).or(reply.get("n")).cloned()),
        code => Err(code),
    }
}

/// Runs each line on both.
pub async fn assert_alike(ours: &mut Socket, theirs: &mut Socket, commands: &str) {
    let mut differences = String::new();
    for command in lines(commands) {
        let (found, expected) = (outcome(&ours.run(command).await), outcome(&theirs.run(command).await));
        if found != expected {
            differences += &format!("{command:.200}\n  gateway: {found:?}\n  mongod:  {expected:?}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");
}

#[tokio::test]
async fn a_hint_or_natural_order_gives_the_answer_of_mongod_or_is_refused() {
    let (_server, _gateway, [mut ours, mut theirs]) = both().await;
    for command in lines(SETUP) {
        ours.ok(command).await;
        theirs.ok(command).await;
    }
    assert_alike(&mut ours, &mut theirs, ANSWERED).await;

    for command in lines(REFUSED) {
        assert_eq!(ours.code(command).await, 238, "{command}");
    }
    let explained = ours.ok("explain: {find: 'c', hint: 'q'}").await;
    assert!(explained.get_str("dynamodb").unwrap().contains("Query entries q"), "{explained}");
}

#[tokio::test]
async fn a_get_more_sees_what_it_does_in_mongod() {
    let (_server, _gateway, mut sockets) = both().await;
    let edits = "
        delete: 'c', deletes: [{q: {_id: 2}, limit: 1}]
        update: 'c', updates: [{q: {_id: 4}, u: {$set: {n: 1}}}]
        insert: 'c', documents: [{_id: 10}]";
    let replacement = "
        drop: 'c'
        insert: 'c', documents: [{_id: 10}]";
    for (sort, meanwhile) in
        [("{}", edits), ("{_id: 1}", edits), ("{}", replacement), ("{n: 1}", replacement)]
    {
        let mut outcomes = Vec::new();
        for socket in &mut sockets {
            socket.ok("drop: 'c'").await;
            socket.fill(6).await;
            let (id, _) = batch(&socket.ok(&format!("find: 'c', sort: {sort}, batchSize: 2")).await);
            for command in lines(meanwhile) {
                socket.ok(command).await;
            }
            outcomes
                .push(outcome(&socket.run(&format!("getMore: NumberLong('{id}'), collection: 'c'")).await));
        }
        assert_eq!(outcomes[0], outcomes[1], "sorted by {sort}, after {meanwhile}");
    }
}

#[tokio::test]
async fn explain_shows_the_plan_of_a_read_through_a_view() {
    let gateway = TestGateway::start().await;
    let mut socket = Socket::to(gateway.address).await;
    socket.fill(1).await;
    socket.ok("create: 'v', viewOn: 'c', pipeline: [{$match: {_id: 0}}, {$set: {seen: true}}]").await;
    let explained = socket.ok("explain: {count: 'v'}").await;
    let plan = Vec::from_iter(explained.get_str("dynamodbPlan").unwrap().lines());
    assert_eq!(plan[..2], ["Count", "└─ $set"]);
    assert!(plan[2].ends_with(".c  filter {_id = ?}"), "{plan:?}");
    assert_eq!(explained.get_str("dynamodb").unwrap(), "GetItem table  _id = ?\n");
}
