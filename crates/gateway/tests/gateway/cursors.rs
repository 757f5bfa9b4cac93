//! Batches, and whom a cursor belongs to.

use std::time::Duration;

use dynaport_gateway::Limits;
use dynaport_store::Settings;

use crate::socket::{Socket, batch, connected, connected_with, session};

fn more(id: i64, rest: &str) -> String {
    format!("getMore: NumberLong('{id}'), collection: 'c', comment: 0{rest}")
}

#[tokio::test]
async fn a_cursor_goes_on_from_any_connection_of_its_session() {
    let (gateway, mut socket) = connected().await;
    socket.fill(120).await;
    let (own, foreign) = (format!(", {}", session(1)), format!(", {}", session(2)));
    let (id, count) = batch(&socket.ok(&format!("find: 'c'{own}")).await);
    assert_eq!(count, 101);

    let mut other = Socket::to(gateway.address).await;
    assert_eq!(other.code(&more(id, &foreign)).await, 13);
    assert_eq!(batch(&other.ok(&more(id, &format!("{own}, batchSize: 4"))).await), (id, 4));
    assert_eq!(batch(&other.ok(&more(id, &own)).await), (0, 15));
    assert_eq!(other.code(&more(id, &own)).await, 43);
}

#[tokio::test]
async fn a_batch_stays_within_the_size_of_a_document() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(3).await;
    let large = "x".repeat(6 << 20);
    let (id, count) = batch(&socket.ok(&format!("find: 'c', projection: {{large: '{large}'}}")).await);
    assert_eq!(count, 2);
    assert_eq!(batch(&socket.ok(&more(id, "")).await), (0, 1));
}

#[tokio::test]
async fn cursors_are_limited_and_can_be_closed() {
    let (_gateway, mut socket) =
        connected_with(Settings::default(), Limits { cursors: 1, ..Limits::default() }).await;
    socket.fill(3).await;
    let open = format!("find: 'c', batchSize: 0, {}", session(1));
    let (id, _) = batch(&socket.ok(&open).await);
    assert!(socket.run(&open).await.get_str("errmsg").unwrap().contains("--max-cursors"));

    socket.ok(&format!("killCursors: 'c', cursors: [NumberLong('{id}')]")).await;
    socket.ok(&open).await;
    socket.ok(&format!("endSessions: [{}], $db: 'admin'", session(1).trim_start_matches("lsid:"))).await;
    socket.ok(&open).await;
}

#[tokio::test]
async fn an_idle_cursor_expires_unless_it_was_asked_not_to() {
    let limits = Limits { cursor_idle: Duration::ZERO, ..Limits::default() };
    let (_gateway, mut socket) = connected_with(Settings::default(), limits).await;
    socket.fill(3).await;
    for (is_patient, code) in [(false, 43), (true, 0)] {
        let (id, _) =
            batch(&socket.ok(&format!("find: 'c', batchSize: 1, noCursorTimeout: {is_patient}")).await);
        assert_eq!(socket.code(&more(id, "")).await, code);
    }
}
