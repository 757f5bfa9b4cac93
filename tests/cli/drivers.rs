//! Drivers with their default settings. Each runs a transaction, a write whose reply is lost, and a change stream.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use dynaport_testkit::app;
use futures::{StreamExt, TryStreamExt};
use mongodb::Client;
use mongodb::bson::{Document, doc};

use crate::support::{Finish, Sandbox, block_on};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drivers");
/// The proxy drops the connection in place of the reply to the first request that has this in it.
const MARKER: &str = "lose-this-reply";

/// Counts the marked requests.
fn relay(mut client: TcpStream, gateway: &str, marked: &AtomicUsize) -> io::Result<()> {
    let mut server = TcpStream::connect(gateway)?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut back));
    loop {
        let request = read_message(&mut client)?;
        if String::from_utf8_lossy(&request).contains(MARKER) && marked.fetch_add(1, SeqCst) == 0 {
            let mut aside = TcpStream::connect(gateway)?;
            aside.write_all(&request)?;
            read_message(&mut aside)?;
            return client.shutdown(Shutdown::Both);
        }
        server.write_all(&request)?;
    }
}

fn read_message(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize(u32::from_le_bytes(length) as usize, 0);
    socket.read_exact(&mut message[4..]).map(|()| message)
}

/// The client gives the types of the events that it saw, and the counter.
fn passes(client: impl FnOnce(&str) -> String) {
    let sandbox = Sandbox::new();
    let (gateway, marked) = (sandbox.serve(&[]), Arc::new(AtomicUsize::new(0)));
    let address = gateway.uri.split('/').nth(2).unwrap().to_owned();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let (uri, counted) = (format!("mongodb://{}/", proxy.local_addr().unwrap()), marked.clone());
    thread::spawn(move || {
        for client in proxy.incoming().flatten() {
            let (address, marked) = (address.clone(), counted.clone());
            thread::spawn(move || relay(client, &address, &marked));
        }
    });
    assert_eq!(client(&uri).trim(), "insert update insert update delete 11");
    assert_eq!(marked.load(SeqCst), 2, "the write is sent twice");
}

fn output(command: &mut Command) -> String {
    command.finish().exits(0).stdout
}

#[test]
fn python_node_and_in_a_long_run_go_and_c() {
    for file in ["../drivers/client.py", "../drivers/client.mjs"] {
        passes(|uri| output(&mut app(file, uri)));
    }
    // `scripts/setup` then installs Debian's packages for these.
    if dynaport_testkit::is_thorough() {
        let folder = tempfile::tempdir().unwrap();
        for build in [
            "GO111MODULE=off GOPATH=/usr/share/gocode go build -o \"$0\" client.go",
            "cc -o \"$0\" client.c $(pkg-config --cflags --libs libmongoc-1.0)",
        ] {
            let program = folder.path().join("client");
            output(Command::new("sh").args(["-c", build]).arg(&program).current_dir(PROGRAMS));
            passes(|uri| output(Command::new(&program).arg(uri)));
        }
    }
}

#[test]
fn rust() {
    let run = async |uri: &str| -> mongodb::error::Result<String> {
        let client = Client::with_uri_str(uri).await?;
        let (counters, first) =
            (client.database("drivers").collection::<Document>("counters"), doc! {"_id": 1});
        let changes = counters.watch().await?;
        counters.insert_one(doc! {"_id": 1, "n": 0}).await?;
        let mut session = client.start_session().await?;
        session.start_transaction().await?;
        counters.update_one(first.clone(), doc! {"$inc": {"n": 1}}).session(&mut session).await?;
        counters.insert_one(doc! {"_id": 2}).session(&mut session).await?;
        session.commit_transaction().await?;
        counters.update_one(first.clone(), doc! {"$inc": {"n": 10}, "$set": {"note": MARKER}}).await?;
        counters.delete_one(doc! {"_id": 2}).await?;
        let types = changes.take(5).map_ok(|event| format!("{:?} ", event.operation_type).to_lowercase());
        let types: String = types.try_collect().await?;
        Ok(format!("{types}{}", counters.find_one(first).await?.unwrap().get_i32("n").unwrap()))
    };
    passes(|uri| block_on(run(uri)).unwrap());
}
