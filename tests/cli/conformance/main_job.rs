//! Migrate, verify, export and write, on the endpoint under test and on moto.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use dynaport_mongo::{Selection, Source};
use dynaport_mql::json;
use dynaport_store::{Code, DocBuf, Modification, Namespace, Query, Settings, Store};
use dynaport_testkit::tool;
use dynaport_transfer::{self as transfer, Context, CopyOptions, OnDifference};

use super::*;
use crate::support::{Sandbox, bson, contents};

const MOTO: &str = "
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable(logging.INFO)
server = ThreadedMotoServer('127.0.0.1', 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
";

fn doc(text: &str) -> DocBuf {
    DocBuf::parse(json::parse_document(text).unwrap()).unwrap()
}

/// Values at and past each of DynamoDB's limits, with a unique and a multikey index.
fn awkward_dump() -> Sandbox {
    let mut documents = vec![
        bson(
            "{_id: 'numbers', a: 1.0, b: NumberLong('9223372036854775807'), c: 1e308, d: NaN, e: -0.0, f: NumberDecimal('1.10'), g: 1e-130, email: 1}",
        ),
        bson(
            "{_id: '', '': '', 'a.b': [], '$pk': {}, bytes: BinData(0, ''), at: ISODate('2024-02-29T00:00:00Z'), email: 2}",
        ),
        bson(&format!("{{_id: 'deep', email: 3, a: {}1{}}}", "{a: ".repeat(60), "}".repeat(60))),
        bson(&format!("{{_id: 'large', email: 4, text: '{}'}}", "é".repeat(500_000))),
        bson(&format!("{{_id: '{}', email: '{0}'}}", "k".repeat(3000))),
    ];
    documents.extend(
        (0..100).map(|id| bson(&format!("{{_id: {id}, email: 'e{id}', tags: ['all', {id}], n: 0}}"))),
    );
    let indexes = [
        r#"{"v": 2, "key": {"email": 1}, "name": "email_1", "unique": true}"#,
        r#"{"v": 2, "key": {"tags": 1}, "name": "tags_1"}"#,
    ];
    Sandbox::with("app.things", &documents, &indexes)
}

fn do_the_main_job(account: &Account) {
    let (sandbox, all, prefix) = (awkward_dump(), Selection::new(&[]), &account.prefix);
    for table in [prefix.main("app.things"), prefix.side("app.things"), prefix.catalog()] {
        account.will_delete(&table);
    }
    let (dynamo, out) = (account.dynamo.clone(), sandbox.path("out"));
    let context = Context { dynamo: dynamo.clone(), prefix: prefix.clone(), out, observer: Arc::new(()) };
    let open = |folder| block_on(Source::open(sandbox.path(folder).to_str().unwrap(), &all)).unwrap();
    assert!(
        block_on(transfer::migrate(&context, &open("dump"), &CopyOptions::default())).unwrap().is_clean()
    );
    block_on(transfer::export_dump(&context, &all)).unwrap();
    assert!(contents(sandbox.path("out/dump")) == contents(sandbox.path("dump")));

    block_on(async {
        let store = Store::open(dynamo, prefix.clone(), Settings::default()).await.unwrap();
        let things = store.collection(Namespace::new("app", "things"));
        assert_eq!(things.insert_one(doc("{email: 'e7'}")).await.unwrap_err().code, Code::DuplicateKey);
        for update in ["{$inc: {n: 2}}", "{$inc: {n: 3}}", "{$set: {tags: ['one']}}"] {
            things
                .update_one(Query::matching(doc("{_id: 7}")), Modification::new(doc(update)))
                .await
                .unwrap();
        }
        let found = things.find_one(Query::matching(doc("{tags: 'one'}"))).await.unwrap();
        assert_eq!(found, Some(doc("{_id: 7, email: 'e7', tags: ['one'], n: 5}")));
        assert_eq!(things.count(Query::matching(doc("{tags: 'all'}"))).await.unwrap(), 99);
        store.close().await;
    });
    let changed = block_on(transfer::verify(&context, &open("dump"), OnDifference::Report)).unwrap();
    assert!(!changed.is_clean());
}

#[test]
fn awkward_documents_are_migrated_and_served() {
    do_the_main_job(&Account::under_test());
}

/// moto shares no code with the embedded DynamoDB, so a mistake that the two have in common is unlikely.
#[test]
fn moto_gives_a_second_opinion() {
    let mut moto: Child =
        tool("python").args(["-c", MOTO]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(moto.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    do_the_main_job(&Account::at(&format!("http://127.0.0.1:{port}")));
    // Closes its standard input, as the end of this process would.
    moto.wait().unwrap();
}
