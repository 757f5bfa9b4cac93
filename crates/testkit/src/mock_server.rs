//! A stand-in for a server that cannot be run here. It speaks OP_MSG on a loopback port.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use bson::{Document, doc};

use crate::connection::{HEADER_BYTES, OP_MSG};

/// Serves until the process ends, and gives its port. `answer` gets each command, and gives what the reply has beyond
/// a writable server's `hello`.
pub fn mock_server(answer: impl Fn(&Document) -> Document + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
    let (port, answer) = (listener.local_addr().expect("its address").port(), Arc::new(answer));
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || serve(stream, &*answer));
        }
    });
    port
}

fn serve(mut stream: TcpStream, answer: &dyn Fn(&Document) -> Document) -> io::Result<()> {
    loop {
        let mut header = [0; HEADER_BYTES];
        stream.read_exact(&mut header)?;
        let word = |at: usize| u32::from_le_bytes(*header[at..].first_chunk().expect("four bytes")) as usize;
        let mut body = vec![0; word(0) - HEADER_BYTES];
        stream.read_exact(&mut body)?;
        let mut reply = doc! {
            "ok": 1, "ismaster": true, "isWritablePrimary": true, "minWireVersion": 0, "maxWireVersion": 13,
            "maxBsonObjectSize": 16 << 20, "maxMessageSizeBytes": 48_000_000, "maxWriteBatchSize": 100_000,
        };
        reply.extend(answer(&Document::from_reader(&body[..]).map_err(io::Error::other)?));
        let reply = reply.to_vec().map_err(io::Error::other)?;
        let words =
            [HEADER_BYTES + reply.len(), 1, word(4), OP_MSG, 0].map(|word| (word as u32).to_le_bytes());
        stream.write_all(&[words.as_flattened(), &[0], &reply].concat())?;
    }
}
