//! Concerns, the Stable API and other options, against a replica set of one member.

use std::net::Ipv4Addr;
use std::time::Duration;

use bson::Document;
use dynaport_gateway::Limits;
use dynaport_store::{CacheLimits, Settings};
use dynaport_testkit::{Mongod, tool};

use crate::socket::{Socket, code, connected, connected_with, session};

/// Run in order. `@insert` is a write, and `@begin N` and `@within N` are in transaction N.
const COMMANDS: &str = "
    @insert, writeConcern: {w: 'majority', j: true, wtimeout: 60000}
    @insert, writeConcern: {}
    @insert, writeConcern: {w: 1.5, getLastError: 1}
    @insert, writeConcern: {w: 50}
    @insert, writeConcern: {w: 'east'}
    @insert, writeConcern: {w: null}
    @insert, writeConcern: {w: {rack: 2}}
    @insert, writeConcern: {w: {rack: 'a'}}
    @insert, writeConcern: {w: 51}
    @insert, writeConcern: {w: -1}
    @insert, writeConcern: {w: true}
    @insert, writeConcern: {j: 'yes'}
    @insert, writeConcern: {j: true, fsync: true}
    @insert, writeConcern: {wtimeout: 1e12}
    @insert, writeConcern: {surprise: 1}
    @insert, writeConcern: 1
    count: 'c'
    find: 'c', writeConcern: {w: 1}
    listCollections: 1, writeConcern: {}
    aggregate: 'c', pipeline: [], cursor: {}, writeConcern: {w: 1}
    @insert, readConcern: {level: 'local', afterClusterTime: Timestamp(1, 1)}
    @insert, readConcern: {level: 'majority'}
    @insert, readConcern: {level: 'snapshot'}
    @insert, readConcern: 1
    findAndModify: 'c', remove: true, readConcern: {level: 'snapshot'}
    listCollections: 1, readConcern: {level: 'snapshot'}
    listIndexes: 'c', readConcern: {level: 'snapshot'}
    count: 'c', readConcern: {level: 'snapshot'}
    find: 'c', readConcern: {level: 'linearizable'}
    find: 'c', readConcern: {level: 1}
    find: 'c', readConcern: {afterClusterTime: 1}
    find: 'c', readConcern: {afterClusterTime: Timestamp(0, 0)}
    find: 'c', readConcern: {afterClusterTime: Timestamp(1, 1), level: 'available'}
    find: 'c', $readPreference: {mode: 'any'}
    find: 'c', $readPreference: {}
    aggregate: 'c', pipeline: [{$out: 'd'}], cursor: {}, readConcern: {level: 'linearizable'}
    @insert, @begin 1, readConcern: {level: 'available'}
    @insert, @begin 2, writeConcern: {w: 1}
    @insert, @begin 3, readConcern: {level: 'snapshot'}
    find: 'c', @within 3, readConcern: {level: 'snapshot'}
    @insert, @begin 4
    commitTransaction: 1, @within 4, writeConcern: {w: 50}, $db: 'admin'
    insert: 'aborted', documents: [{}], @begin 5
    abortTransaction: 1, @within 5, $db: 'admin'
    listIndexes: 'aborted'
    count: 'c', apiVersion: '1', apiStrict: true, apiDeprecationErrors: true
    count: 'c', apiVersion: '2'
    count: 'c', apiStrict: true
    count: 'c', apiVersion: '1', apiStrict: 1
    distinct: 'c', key: 'a', apiVersion: '1'
    distinct: 'c', key: 'a', apiVersion: '1', apiStrict: true
    isMaster: 1, apiVersion: '1', apiStrict: true
    find: 'c', noCursorTimeout: true, apiVersion: '1', apiStrict: true
    create: 'e', storageEngine: {}, apiVersion: '1', apiStrict: true
    createIndexes: 'c', indexes: [{key: {a: 'text'}, name: 't'}], apiVersion: '1', apiStrict: true
    aggregate: 'c', pipeline: [{$collStats: {storageStats: {}}}], cursor: {}, apiVersion: '1', apiStrict: true
    find: 'c', allowDiskUse: 1
    find: 'c', collation: {locale: 'zzz'}
    find: 'c', collation: {locale: 'en_GB'}
    find: 'c', collation: {locale: 'de_AT@collation=phonebook'}
    create: 'e', collation: {locale: 'zzz'}
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', collation: {locale: 'zzz'}}]
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a'}], commitQuorum: 9
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a'}], commitQuorum: 'east'
    createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a', hidden: true}], commitQuorum: 'votingMembers'
    find: 'c', hint: 'a'
    createIndexes: 'c', indexes: [{key: {b: 1}, name: 'b', safe: true}], ignoreUnknownIndexOptions: true
    createIndexes: 'c', indexes: [{key: {d: 1}, name: 'd', prepareUnique: false}]
    create: 'e', idIndex: {key: {a: 1}, name: '_id_'}
    create: 'e', idIndex: {key: {_id: 1}}
    create: 'e', idIndex: {key: {_id: 1}, name: '_id_', unique: true}
    create: 'e', idIndex: {key: {_id: 1}, name: '_id_', collation: {locale: 'fr'}}
    create: 'e', changeStreamPreAndPostImages: {}
    create: 'e', changeStreamPreAndPostImages: {enabled: 1}
    create: 'e', idIndex: {v: 2, key: {_id: 1}, name: '_id_'}, changeStreamPreAndPostImages: {enabled: true}
    count: 'c'
";

fn spelled_out(command: &str) -> String {
    let mut command = command.replace("@insert", "insert: 'c', documents: [{}]");
    for number in 1..=5 {
        let within = format!("{}, txnNumber: NumberLong({number}), autocommit: false", session(1));
        command = command.replace(&format!("@begin {number}"), &format!("{within}, startTransaction: true"));
        command = command.replace(&format!("@within {number}"), &within);
    }
    command
}

/// The code, that of the write concern, and the count.
fn outcome(reply: &Document) -> (i32, Option<i32>, Option<i32>) {
    (code(reply), reply.get_document("writeConcernError").ok().map(code), reply.get_i32("n").ok())
}

#[tokio::test]
async fn options_are_taken_and_refused_as_by_mongod() {
    let (server, (_gateway, mut ours)) = (Mongod::replica_set(&[]), connected().await);
    let mut theirs = Socket::to((Ipv4Addr::LOCALHOST, server.port()).into()).await;
    let mut differences = String::new();
    for command in COMMANDS.trim().lines().map(|line| spelled_out(line.trim())) {
        let (found, expected) = (ours.run(&command).await, theirs.run(&command).await);
        if outcome(&found) != outcome(&expected) {
            differences += &format!("{command}\n  gateway: {found}\n  mongod:  {expected}\n");
        }
    }
    assert!(differences.is_empty(), "\n{differences}");

    let two_copies = ours.run(&spelled_out("@insert, writeConcern: {w: 2}")).await;
    assert_eq!(outcome(&two_copies), (0, None, Some(1)));
}

#[tokio::test]
async fn statistics_count_what_is_there_now() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(3).await;
    let of_collection = socket.ok("collStats: 'c'").await;
    // Each `{_id: 0}` is 14 bytes of BSON, and more as an item.
    assert_eq!(["count", "size"].map(|name| of_collection.get_i32(name).unwrap()), [3, 42]);
    assert_eq!(socket.ok("dbStats: 1").await.get_f64("dataSize").unwrap(), 42.0);
    let stages = "{$collStats: {count: {}, storageStats: {}}}, {$match: {count: 3, 'storageStats.size': 42}}";
    let reply = socket.ok(&format!("aggregate: 'c', pipeline: [{stages}], cursor: {{}}")).await;
    assert_eq!(crate::socket::batch(&reply).1, 1);
}

const CAUSAL: &str = r#"
import sys, pymongo
for options in ("readConcernLevel=majority&directConnection=true", "loadBalanced=true&retryWrites=false"):
    client = pymongo.MongoClient(f"{sys.argv[1]}?readPreference=secondaryPreferred&w=majority&{options}")
    c = client.test[options[:4]]
    c.insert_one({"_id": 1, "n": 0})
    assert c.find_one({"_id": 1})["n"] == 0
    with client.start_session(causal_consistency=True) as session:
        for n in (1, 2):
            c.update_one({"_id": 1}, {"$set": {"n": n}}, session=session)
            assert c.find_one({"_id": 1}, session=session)["n"] == n
            assert next(c.aggregate([{"$match": {"_id": 1}}], session=session))["n"] == n
assert c.find_one({"_id": 1})["n"] == 0, "outside the session, the cache answers"
bounded = c.with_options(read_preference=pymongo.read_preferences.SecondaryPreferred(max_staleness=90))
assert bounded.find_one({"_id": 1})["n"] == 2
"#;

#[tokio::test]
async fn a_causal_session_reads_its_own_writes_past_the_cache() {
    let cache = Some(CacheLimits { bytes: 1 << 20, age: Duration::from_secs(3600) });
    let (gateway, _) = connected_with(Settings { cache, ..Settings::default() }, Limits::default()).await;
    let uri = gateway.uri();
    let run =
        tokio::task::spawn_blocking(move || tool("python").args(["-c", CAUSAL, &uri]).output().unwrap());
    let output = run.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
