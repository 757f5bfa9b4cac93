//! A write or a commit that is sent again, to the same gateway or to another, is applied once.

use bson::Document;
use dynaport_dynamo::{Clock, Dynamo, Endpoint, Host, Random};
use dynaport_gateway::Config;
use dynaport_gateway::testing::TestGateway;
use dynaport_local::{Fault, Faults, Hold, Operation};
use dynaport_store::{Prefix, SessionKey, Settings, Store, TransactionKey, WriteClaim};

use crate::socket::{Socket, code, connected, documents, message, session, two_gateways};

const INCREMENT: &str = "update: 'c', updates: [{q: {_id: 0}, u: {$inc: {n: 1}}}]";
const IN_DOUBT: i32 = 89;

const WRITES: [&str; 7] = [
    "insert: 'c', documents: [{_id: 10}, {_id: 11}]",
    INCREMENT,
    "update: 'c', updates: [{q: {_id: 12}, u: {$inc: {n: 1}}, upsert: true}, {q: {_id: 1, n: null}, u: {$set: {n: 1}}}]",
    "findAndModify: 'c', query: {_id: {$gte: 2}}, sort: {_id: 1}, update: {$inc: {n: 1}}, new: true, fields: {_id: 0}",
    "findAndModify: 'c', query: {n: null}, update: {$set: {n: 5}}",
    "delete: 'c', deletes: [{q: {n: null}, limit: 1}]",
    "findAndModify: 'c', query: {n: null}, remove: true",
];

fn numbered(number: usize, command: &str) -> String {
    format!("{command}, {}, txnNumber: NumberLong({number})", session(1))
}

fn outcome(mut reply: Document) -> Document {
    reply.remove("operationTime");
    reply.remove("$clusterTime");
    reply
}

async fn contents(socket: &mut Socket) -> Vec<Document> {
    documents(&socket.ok("find: 'c', sort: {_id: 1}").await)
}

#[tokio::test]
async fn the_same_gateway_repeats_its_reply_and_asks_dynamodb_nothing_more() {
    let (gateway, mut socket) = connected().await;
    socket.fill(9).await;
    for (number, write) in WRITES.into_iter().enumerate() {
        let (first, after) =
            (outcome(socket.ok(&numbered(number, write)).await), contents(&mut socket).await);
        assert_eq!(outcome(socket.ok(&numbered(number, write)).await), first, "{write}");
        assert_eq!(contents(&mut socket).await, after, "{write}");
    }
    assert_eq!(socket.code(&numbered(0, INCREMENT)).await, 225);
    assert_eq!(
        socket.code(&numbered(8, "update: 'c', updates: [{q: {}, u: {$inc: {n: 1}}, multi: true}]")).await,
        72
    );

    socket.ok("find: 'c', filter: {_id: 0}").await;
    let requests = gateway.local.record_requests();
    socket.ok(&numbered(9, INCREMENT)).await;
    let of_write =
        requests.try_iter().filter(|(_, body)| !String::from_utf8_lossy(body).contains("dynaport-catalog"));
    assert_eq!(Vec::from_iter(of_write.map(|(operation, _)| operation)), [Operation::UpdateItem]);
}

#[tokio::test]
async fn another_gateway_repeats_what_the_item_shows_and_fails_the_rest() {
    let (_gateways, mut sockets) = two_gateways().await;
    sockets[0].fill(9).await;
    for (number, write) in WRITES.into_iter().enumerate() {
        let [first, second] = &mut sockets;
        let (reply, after) = (outcome(first.ok(&numbered(number, write)).await), contents(first).await);
        let again = outcome(second.run(&numbered(number, write)).await);
        assert!(if number < 4 { again == reply } else { code(&again) == IN_DOUBT }, "{write}: {again}");
        assert_eq!(contents(first).await, after, "{write}");
        // The session's next write is new to the gateway that gets it, whichever that is.
        sockets.rotate_left(number % 2);
    }
    let [first, second] = &mut sockets;
    first.ok(&numbered(20, INCREMENT)).await;
    for _ in 0..5 {
        first.ok(INCREMENT).await;
    }
    assert_eq!(second.code(&numbered(20, INCREMENT)).await, IN_DOUBT);
    assert_eq!(contents(first).await[0].get_i32("n").unwrap(), 7);
}

#[tokio::test]
async fn a_client_that_hangs_up_during_a_write_is_told_its_outcome_by_the_retry() {
    let (gateway, mut socket) = connected().await;
    socket.fill(3).await;
    let (hold, delete) = (Hold::default(), numbered(1, "delete: 'c', deletes: [{q: {}, limit: 1}]"));
    let held = |faults: Faults, operation| faults.on(operation, 1, Fault::Hold(hold.clone()));
    let faults =
        [Operation::DeleteItem, Operation::TransactWriteItems].into_iter().fold(Faults::default(), held);
    gateway.local.set_faults(faults.in_table("test.c"));
    socket.send(&message(&delete)).await;
    hold.wait_for(1).await;
    drop(socket);
    let mut socket = Socket::to(gateway.address).await;
    let (reply, ()) = tokio::join!(socket.ok(&delete), hold.release());
    assert_eq!((reply.get_i32("n").unwrap(), contents(&mut socket).await.len()), (1, 2));
}

#[tokio::test]
async fn a_gateway_that_has_stopped_leaves_no_doubt_about_the_next_write() {
    let (gateway, mut socket) = connected().await;
    socket.fill(1).await;
    socket.ok(&numbered(1, INCREMENT)).await;
    socket.ok(&numbered(2, INCREMENT)).await;
    let local = gateway.local.clone();
    gateway.stop().await;
    let successor = TestGateway::on(&local, Settings::default(), Config::default()).await;
    let mut socket = Socket::to(successor.address).await;
    socket.ok(&numbered(2, INCREMENT)).await;
    socket.ok(&numbered(3, INCREMENT)).await;
    assert_eq!(contents(&mut socket).await[0].get_i32("n").unwrap(), 3);
}

#[tokio::test]
async fn after_a_crash_only_a_successor_on_the_same_machine_knows_which_write_is_new() {
    let (local, folder) = (dynaport_local::Local::in_memory().unwrap(), tempfile::tempdir().unwrap());
    let open = async |folder: Option<&std::path::Path>| {
        let host = Host::new(Clock::system(), Random::system(), folder.map(Into::into));
        let dynamo = Dynamo::new(Endpoint::embedded(local.clone()), host)
            .with_lease_length(std::time::Duration::from_secs(2));
        Store::open(dynamo, Prefix::default(), Settings::default()).await.unwrap()
    };
    let write = |session, number| TransactionKey { session: SessionKey(session), number };
    let crashed = open(Some(folder.path())).await;
    for (session, number) in [(1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (3, 2)] {
        assert_eq!(crashed.claim_write(write(session, number)).await, Ok(WriteClaim::First));
    }
    drop(crashed);
    let (near, far) = (open(Some(folder.path())).await, open(None).await);
    assert_eq!(near.claim_write(write(1, 2)).await, Ok(WriteClaim::Repeat));
    assert_eq!(far.claim_write(write(3, 3)).await, Ok(WriteClaim::Repeat));
    assert_eq!(far.claim_write(write(3, 4)).await, Ok(WriteClaim::First));
    // The journal needs the id of the boot, which only Linux gives.
    let expected = if cfg!(target_os = "linux") { WriteClaim::First } else { WriteClaim::Repeat };
    assert_eq!(near.claim_write(write(2, 3)).await, Ok(expected));
}

#[tokio::test]
async fn another_gateway_tells_a_commits_outcome_and_makes_it_final() {
    let (_gateways, [mut first, mut second]) = two_gateways().await;
    first.fill(1).await;
    let within = |number, command: &str| format!("{}, autocommit: false", numbered(number, command));
    let commit = |number| within(number, "commitTransaction: 1, $db: 'admin'");
    first.ok(&within(1, &format!("{INCREMENT}, startTransaction: true"))).await;
    first.ok(&commit(1)).await;
    second.ok(&commit(1)).await;

    first.ok(&within(2, &format!("{INCREMENT}, startTransaction: true"))).await;
    for socket in [&mut second, &mut first] {
        let reply = socket.run(&commit(2)).await;
        assert_eq!(
            (code(&reply), reply.get_array("errorLabels").unwrap()),
            (251, &vec!["TransientTransactionError".into()])
        );
    }
    assert_eq!(contents(&mut first).await[0].get_i32("n").unwrap(), 1);
}
