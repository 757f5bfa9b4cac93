//! What drivers are told of the gateway, and the forms of the protocol that they then use.

use std::net::Ipv4Addr;

use bson::doc;
use dynaport_gateway::{Config, Server, Topology};
use dynaport_wire::{Compressor, Header};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::socket::{OP_MSG, batch, bson, code, connected, frame, message};

const EXHAUST_ALLOWED: [u8; 4] = (1_u32 << 16).to_le_bytes();

#[tokio::test]
async fn a_uri_may_name_the_replica_set() {
    let (gateway, _) = connected().await;
    let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), Config::default()).unwrap();
    let address = server.address().unwrap().to_string();
    let server = server.presenting(Topology::ReplicaSet { name: "rs0".into(), address: address.clone() });
    tokio::spawn(server.serve(gateway.store.clone(), std::future::pending()));
    let client = mongodb::Client::with_uri_str(format!("mongodb://{address}/?replicaSet=rs0")).await.unwrap();
    client.database("test").collection("c").insert_one(doc! {}).await.unwrap();
    let status = client.database("admin").run_command(doc! { "replSetGetStatus": 1 }).await.unwrap();
    assert_eq!(status.get_str("set").unwrap(), "rs0");
}

#[tokio::test]
async fn an_exhaust_cursor_sends_every_batch_for_one_request() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(7).await;
    let id = batch(&socket.ok("find: 'c', batchSize: 2").await).0;
    let more = bson(&format!("getMore: NumberLong('{id}'), collection: 'c', batchSize: 2, $db: 'test'"));
    socket.send(&frame(OP_MSG, &[&EXHAUST_ALLOWED, &[0], &more])).await;
    for expected in [(id, 2), (id, 2), (0, 1)] {
        assert_eq!(batch(&socket.reply().await.unwrap()), expected);
    }
    socket.ok("ping: 1").await;
}

#[tokio::test]
async fn a_monitor_is_streamed_hellos_until_the_gateway_stops() {
    let (gateway, mut socket) = connected().await;
    let hello = socket.ok("hello: 1").await;
    assert_eq!(hello.get_str("msg").unwrap(), "isdbgrid");
    let process = hello.get_document("topologyVersion").unwrap().get_object_id("processId").unwrap();
    let version = format!("{{processId: ObjectId('{process}'), counter: NumberLong(0)}}");
    let waiting = bson(&format!("hello: 1, topologyVersion: {version}, maxAwaitTimeMS: 200, $db: 'admin'"));
    socket.send(&frame(OP_MSG, &[&EXHAUST_ALLOWED, &[0], &waiting])).await;
    for _ in 0..2 {
        assert_eq!(code(&socket.reply().await.unwrap()), 0);
    }
    gateway.stop().await;
    let mut last = 0;
    while let Some(reply) = socket.reply().await {
        last = code(&reply);
    }
    assert_eq!(last, 91);
}

#[tokio::test]
async fn a_reply_is_compressed_as_its_command_was() {
    let (gateway, mut socket) = connected().await;
    let hello = socket.ok("hello: 1, compression: ['lz9', 'zstd', 'snappy', 'zlib']").await;
    assert_eq!(*hello.get_array("compression").unwrap(), ["zstd", "snappy", "zlib"].map(Into::into));
    let mut stream = TcpStream::connect(gateway.address).await.unwrap();
    for compressor in Compressor::ALL {
        stream.write_all(&compressor.wrap(&message("count: 'c'"))).await.unwrap();
        let mut header = Header::default();
        stream.read_exact(&mut header.0).await.unwrap();
        let mut payload = vec![0; header.payload_length(1000).unwrap()];
        stream.read_exact(&mut payload).await.unwrap();
        assert_eq!(Compressor::unwrap(&mut header, &mut payload, 1000), Ok(Some(compressor)));
        assert_eq!(bson::Document::from_reader(&payload[5..]).unwrap(), doc! { "n": 0, "ok": 1.0 });
    }
}
