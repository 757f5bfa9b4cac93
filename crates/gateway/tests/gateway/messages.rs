//! Framing: both handshakes, and what a bad message costs.

use dynaport_mql::command::COMMANDS;
use dynaport_testkit::arbitrary;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::socket::{OP_MSG, OP_QUERY, Socket, batch, bson, code, connected, frame, message};

fn query(command: &str) -> Vec<u8> {
    frame(OP_QUERY, &[&[0; 4], b"admin.$cmd\0", &[0; 8], &bson(command)])
}

#[tokio::test]
async fn the_handshake_comes_either_way_and_nothing_else_comes_the_old_way() {
    let (_gateway, mut socket) = connected().await;
    for handshake in [query("isMaster: 1"), query("$query: {ismaster: 1}"), message("ismaster: 1")] {
        socket.send(&handshake).await;
        assert!(socket.reply().await.unwrap().get_bool("ismaster").unwrap());
    }
    assert!(socket.ok("hello: 1").await.get_bool("isWritablePrimary").unwrap());
    socket.send(&query("ping: 1")).await;
    assert_eq!(code(&socket.reply().await.unwrap()), 352);
}

#[tokio::test]
async fn an_unacknowledged_write_gets_no_reply_even_if_it_fails() {
    let (_gateway, mut socket) = connected().await;
    let insert = frame(OP_MSG, &[&[2, 0, 0, 0, 0], &bson("insert: 'c', documents: [{_id: 1}], $db: 'test'")]);
    socket.send(&insert.repeat(2)).await;
    assert_eq!(batch(&socket.ok("find: 'c'").await), (0, 1));
}

#[tokio::test]
async fn a_broken_frame_costs_only_its_connection() {
    let (gateway, mut bystander) = connected().await;
    let ping = bson("ping: 1, $db: 'test'");
    let with_length = |length: i32| [&length.to_le_bytes()[..], &frame(OP_MSG, &[])[4..]].concat();
    let broken = [
        with_length(48_000_001),
        with_length(-1),
        with_length(15),
        frame(OP_MSG, &[]),
        frame(OP_MSG, &[&[4, 0, 0, 0, 0], &ping]),
        frame(OP_MSG, &[&[0, 0, 0, 0, 9], &ping]),
        frame(OP_MSG, &[&[0; 5], &ping, &[0], &ping]),
        frame(OP_MSG, &[&[0; 5], &ping[..9]]),
        frame(OP_MSG, &[&[1, 0, 0, 0, 0], &ping, &[0; 4]]),
        frame(2012, &[&ping]),
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
    ];
    for bytes in broken {
        let mut socket = Socket::to(gateway.address).await;
        socket.send(&bytes).await;
        assert_eq!(code(&socket.reply().await.unwrap()), 17, "{bytes:?}");
        assert_eq!(socket.reply().await, None);
        bystander.ok("ping: 1").await;
    }
}

#[tokio::test]
async fn a_bad_document_costs_only_its_command() {
    let (_gateway, mut socket) = connected().await;
    let holding = |kind: u8, value: &[u8]| {
        [&(value.len() as u32 + 8).to_le_bytes()[..], &[kind], b"a\0", value, b"\0"].concat()
    };
    let deep = (0..10_000).fold(bson(""), |inner, _| holding(3, &inner));
    let large = holding(5, &[&(17_u32 << 20).to_le_bytes()[..], &vec![0; (17 << 20) + 1]].concat());
    for (document, expected) in [(holding(0x42, &[]), 22), (deep, 15), (large, 10334)] {
        socket.send(&frame(OP_MSG, &[&[0; 5], &document])).await;
        assert_eq!(code(&socket.reply().await.unwrap()), expected);
    }
    socket.ok("ping: 1").await;
}

/// A panic would close the connection. `DYNAPORT_SEEDS` makes the run longer.
#[tokio::test]
async fn every_command_answers_whatever_its_options_hold() {
    let rounds = 40 * dynaport_testkit::seeds().count();
    let (_gateway, mut socket) = connected().await;
    socket.fill(3).await;
    let mut runner = TestRunner::deterministic();
    let value = prop_oneof![arbitrary::value(), arbitrary::document().prop_map(|doc| vec![doc].into())];
    for command in COMMANDS.iter().cycle().take(rounds * COMMANDS.len()) {
        let names =
            [command.options.honoured, &[command.name(), "lsid", "readConcern", "txnNumber"]].concat();
        let options = proptest::collection::vec((proptest::sample::select(names), &value), 0..3);
        let mut sent = bson::doc! { command.name(): "c", "$db": "test" };
        for (name, value) in options.new_tree(&mut runner).unwrap().current() {
            sent.insert(name, value);
        }
        socket.send(&frame(OP_MSG, &[&[0; 5], &sent.to_vec().unwrap()])).await;
        assert!(socket.reply().await.is_some_and(|reply| reply.contains_key("ok")), "{sent}");
    }
}
