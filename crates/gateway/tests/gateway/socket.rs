//! A client with no driver in the way. Commands are written in the shell's notation.

use std::net::SocketAddr;

use bson::Document;
use dynaport_gateway::testing::TestGateway;
use dynaport_gateway::{Config, Limits};
use dynaport_local::Local;
use dynaport_store::Settings;
use dynaport_testkit::{Differences, Mongod};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const OP_QUERY: i32 = 2004;
pub const OP_MSG: i32 = 2013;

pub struct Socket(TcpStream);

impl Socket {
    pub async fn to(address: SocketAddr) -> Self {
        Self(TcpStream::connect(address).await.unwrap())
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    /// `None` once the server has closed the connection.
    pub async fn reply(&mut self) -> Option<Document> {
        let mut rest = vec![0; self.0.read_u32_le().await.ok()? as usize - 4];
        self.0.read_exact(&mut rest).await.unwrap();
        let start = if rest[8..12] == OP_MSG.to_le_bytes() { 17 } else { 32 };
        Some(Document::from_reader(&rest[start..]).unwrap())
    }

    /// Runs a command, given without its braces. The database is `test` unless it names one.
    pub async fn run(&mut self, command: &str) -> Document {
        self.send(&message(command)).await;
        self.reply().await.unwrap_or_else(|| panic!("no reply to {command}"))
    }

    /// The code of the command's failure or of its first statement's, or 0.
    pub async fn code(&mut self, command: &str) -> i32 {
        code(&self.run(command).await)
    }

    pub async fn ok(&mut self, command: &str) -> Document {
        let reply = self.run(command).await;
        assert_eq!(code(&reply), 0, "{command:.200} gave {reply}");
        reply
    }

    /// Inserts `{_id: 0}` and so on into the collection `c`.
    pub async fn fill(&mut self, count: usize) {
        let documents = Vec::from_iter((0..count).map(|id| format!("{{_id: {id}}}"))).join(",");
        self.ok(&format!("insert: 'c', documents: [{documents}]")).await;
    }
}

pub fn code(reply: &Document) -> i32 {
    let first = reply.get_array("writeErrors").ok().and_then(|errors| errors[0].as_document());
    first.unwrap_or(reply).get_i32("code").unwrap_or(0)
}

/// A reply's cursor id, and how many documents came with it.
#[track_caller]
pub fn batch(reply: &Document) -> (i64, usize) {
    let cursor = reply.get_document("cursor").unwrap_or_else(|_| panic!("no cursor in {reply}"));
    let documents = cursor.get_array("firstBatch").or_else(|_| cursor.get_array("nextBatch"));
    (cursor.get_i64("id").unwrap(), documents.unwrap().len())
}

pub fn bson(fields: &str) -> Vec<u8> {
    dynaport_mql::json::parse_document(&format!("{{{fields}}}"))
        .unwrap_or_else(|error| panic!("{fields}: {error}"))
}

pub fn message(command: &str) -> Vec<u8> {
    let database = if command.contains("$db") { "" } else { ", $db: 'test'" };
    frame(OP_MSG, &[&[0; 5], &bson(&format!("{command}{database}"))])
}

pub fn frame(opcode: i32, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [[16 + payload.len() as i32, 1, 0, opcode].map(i32::to_le_bytes).as_flattened(), &payload].concat()
}

/// The field that puts a command in a numbered session.
pub fn session(number: u8) -> String {
    format!("lsid: {{id: UUID('00000000-0000-4000-8000-0000000000{number:02x}')}}")
}

pub async fn connected() -> (TestGateway, Socket) {
    connected_with(Settings::default(), Limits::default()).await
}

pub async fn connected_with(settings: Settings, limits: Limits) -> (TestGateway, Socket) {
    let config = Config { limits, ..Config::default() };
    let gateway = TestGateway::on(&Local::in_memory().unwrap(), settings, config).await;
    let socket = Socket::to(gateway.address).await;
    (gateway, socket)
}

/// A replica set of one mongod and a gateway, for sending both the same commands.
pub async fn beside_mongod() -> ((Mongod, TestGateway), [Socket; 2]) {
    let (mongod, gateway) = (Mongod::replica_set(&[]), TestGateway::start().await);
    let sockets =
        [Socket::to(([127, 0, 0, 1], mongod.port()).into()).await, Socket::to(gateway.address).await];
    ((mongod, gateway), sockets)
}

/// Two gateways on one target.
pub async fn two_gateways() -> ([TestGateway; 2], [Socket; 2]) {
    let first = TestGateway::start().await;
    let second = TestGateway::on(&first.local.connect(), Settings::default(), Config::default()).await;
    let sockets = [Socket::to(first.address).await, Socket::to(second.address).await];
    ([first, second], sockets)
}

/// Those of a reply's first or next batch.
pub fn documents(reply: &Document) -> Vec<Document> {
    let cursor = reply.get_document("cursor").unwrap_or_else(|_| panic!("no cursor in {reply}"));
    let batch = cursor.get_array("firstBatch").or_else(|_| cursor.get_array("nextBatch")).unwrap();
    batch.iter().map(|document| document.as_document().unwrap().clone()).collect()
}

/// Sends each line to mongod and to the gateway. The codes must agree, and so must what `view` makes of the replies.
pub async fn assert_alike<T: std::fmt::Debug + PartialEq>(
    [mongod, gateway]: &mut [Socket; 2],
    commands: &str,
    view: impl Fn(&Document) -> T,
) {
    let mut differences = Differences::default();
    for command in commands.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let [theirs, ours] = [mongod.run(command).await, gateway.run(command).await]
            .map(|reply| (code(&reply), (code(&reply) == 0).then(|| view(&reply))));
        differences.compare(&theirs, &ours, || command.into());
    }
    differences.assert_none();
}

/// The documents of a reply, if it has a cursor.
pub fn found(reply: &Document) -> Vec<Document> {
    if reply.contains_key("cursor") { documents(reply) } else { Vec::new() }
}
