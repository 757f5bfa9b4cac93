//! Other tests are only as good as what the kit hands them.

use std::collections::HashSet;
use std::net::TcpStream;

use dynaport_testkit::{Mongod, arbitrary, bson_corpus, config, tool};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

#[test]
fn random_values_cover_every_bson_type_and_encode() {
    let mut runner = TestRunner::new(config(1));
    let values = arbitrary::value();
    let type_byte = |_| {
        let value = values.new_tree(&mut runner).unwrap().current();
        bson::doc! {"v": value}.to_vec().unwrap()[4]
    };
    assert_eq!((0..2000).map(type_byte).collect::<HashSet<_>>().len(), 21);
}

#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn the_corpus_is_read_whole() {
    assert_eq!(bson_corpus().len(), 728);
}

#[test]
fn mongod_answers_until_it_is_dropped() {
    let server = Mongod::start();
    let script = "import sys, pymongo; print(pymongo.MongoClient(sys.argv[1]).server_info()['version'])";
    let output = tool("python").args(["-c", script, &server.uri()]).output().unwrap();
    assert!(output.stdout.starts_with(b"8.0."), "{output:?}");

    let port = server.port();
    drop(server);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}
