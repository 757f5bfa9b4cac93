//! Creating and dropping collections while DynamoDB is slow to make tables, or to empty them.

use std::time::Duration;

use dynaport_gateway::testing::TestGateway;
use dynaport_local::{Conditions, ManualClock, Operation};
use dynaport_store::Design;

use crate::socket::{Socket, code, documents};

async fn droppable() -> (TestGateway, Socket) {
    let gateway = TestGateway::start().await;
    let socket = Socket::to(gateway.address).await;
    (gateway, socket)
}

#[tokio::test]
async fn only_the_first_write_waits_for_a_new_collections_tables() {
    let ((gateway, mut socket), clock) = (droppable().await, ManualClock::default());
    let slow =
        Conditions { table_time: Duration::from_secs(8), clock: clock.clock(), ..Conditions::default() };
    gateway.local.set_conditions(slow).unwrap();
    socket.ok("create: 'c'").await;
    socket.ok("createIndexes: 'c', indexes: [{name: 'u', key: {u: 1}, unique: true}]").await;
    assert_eq!(documents(&socket.ok("listIndexes: 'c'").await).len(), 2);
    assert_eq!(documents(&socket.ok("find: 'c', filter: {u: 1}").await), []);

    let described = || gateway.local.counters().requests_of(Operation::DescribeTable);
    let (before, insert) = (described(), socket.run("insert: 'c', documents: [{u: 1}, {u: 1}]"));
    let (inserted, ()) = tokio::join!(insert, async {
        while described() < before + 2 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        clock.advance(Duration::from_secs(8));
    });
    assert_eq!((inserted.get_i32("n").unwrap(), code(&inserted)), (1, 11000));
}

#[tokio::test]
async fn a_name_is_free_while_its_old_tables_are_being_emptied() {
    let (gateway, mut socket) = droppable().await;
    socket.fill(6000).await;
    let table = async || {
        gateway
            .store
            .collection("test.c".parse().unwrap())
            .table()
            .await
            .unwrap()
            .unwrap()
            .plan()
            .table
            .clone()
    };
    assert_eq!(table().await, "test.c");
    gateway
        .local
        .set_conditions(Conditions { latency: Duration::from_millis(100), ..Conditions::default() })
        .unwrap();
    socket.ok("drop: 'c'").await;
    socket.ok("drop: 'c'").await;
    socket.fill(1).await;
    assert_ne!(table().await, "test.c");
    assert_eq!(documents(&socket.ok("find: 'c'").await).len(), 1);
    assert_eq!(documents(&socket.ok("listCollections: 1").await).len(), 1);
}

#[tokio::test]
async fn a_dropped_collections_key_refuses_nothing() {
    for design in [Design::keyed_by(&["email"], &[]), Design::keyed_by(&["email"], &["name"])] {
        let (gateway, mut socket) = droppable().await;
        gateway.store.create_designed(&"test.c".parse().unwrap(), &design).await.unwrap();
        let insert =
            "insert: 'c', documents: [{email: 'a', name: 'n'}, {email: 'a', name: 'n'}, {email: ['a', 'b']}]";
        assert_eq!(socket.code(insert).await, 11000);
        socket.ok("drop: 'c'").await;
        assert_eq!(socket.code(insert).await, 0);
        assert_eq!(documents(&socket.ok("find: 'c', filter: {email: 'a'}").await).len(), 3);
    }
}
