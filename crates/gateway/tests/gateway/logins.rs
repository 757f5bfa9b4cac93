//! Users and their roles.

use bson::{Document, doc};
use dynaport_gateway::testing::TestGateway;
use dynaport_gateway::{Config, Role, User, Users};
use dynaport_local::Local;
use dynaport_mql::command::{Access, COMMANDS};
use dynaport_store::Settings;
use mongodb::error::{Error, ErrorKind};
use mongodb::{Client, Database};

use crate::socket::{Socket, code, message, session};

async fn guarded() -> TestGateway {
    let lines = [("writer", Role::ReadWrite), ("reader", Role::ReadOnly)]
        .map(|(name, role)| User::new(name, role, "pencil").unwrap().to_string());
    let config = Config { users: Some(Users::parse(&lines.join("\n")).unwrap()), ..Config::default() };
    TestGateway::on(&Local::in_memory().unwrap(), Settings::default(), config).await
}

async fn database(gateway: &TestGateway, login: &str) -> Database {
    Client::with_uri_str(format!("mongodb://{login}@{}", gateway.address)).await.unwrap().database("test")
}

fn is_unauthorized(error: Error) -> bool {
    matches!(*error.kind, ErrorKind::Command(error) if error.code == 13)
}

#[tokio::test]
async fn without_a_login_only_the_handshake_works() {
    let gateway = guarded().await;
    let mut socket = Socket::to(gateway.address).await;
    socket.ok("hello: 1").await;
    for command in COMMANDS.iter().filter(|command| command.access > Access::Anyone) {
        assert_eq!(socket.code(&format!("{}: 'c'", command.name())).await, 13, "{}", command.name());
    }
    let begin = format!("hello: 1, {}, txnNumber: 1, autocommit: false, startTransaction: true", session(1));
    assert_eq!(socket.code(&begin).await, 13);
    socket.send(&message(&format!("ping: '{}'", "x".repeat(20_000)))).await;
    assert_eq!(code(&socket.reply().await.unwrap()), 17);
}

#[tokio::test]
async fn a_wrong_name_and_a_wrong_password_fail_alike() {
    let gateway = guarded().await;
    let failure = async |login| {
        database(&gateway, login).await.run_command(doc! { "ping": 1 }).await.unwrap_err().kind.to_string()
    };
    assert_eq!(failure("writer:pen").await, failure("nobody:pencil").await);
}

#[tokio::test]
async fn a_read_only_user_cannot_write_by_any_means() {
    let gateway = guarded().await;
    let (writer, reader) =
        (database(&gateway, "writer:pencil").await, database(&gateway, "reader:pencil").await);
    writer.collection("c").insert_one(doc! { "_id": 1 }).await.unwrap();
    assert!(reader.collection::<Document>("c").find_one(doc! {}).await.unwrap().is_some());

    let writes = COMMANDS.iter().filter(|command| command.access == Access::Write);
    let pipelines =
        ["$out", "$merge"].map(|stage| doc! { "aggregate": "c", "pipeline": [{ stage: "d" }], "cursor": {} });
    for command in writes.map(|command| doc! { command.name(): "c" }).chain(pipelines) {
        assert!(reader.run_command(command.clone()).await.is_err_and(is_unauthorized), "{command}");
    }
}
