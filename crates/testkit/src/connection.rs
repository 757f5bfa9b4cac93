//! Commands sent as they are. A driver would add to them, and tidy the replies.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

pub(crate) const OP_MSG: usize = 2013;
/// Length, request id, the id answered, operation and flags, and then the kind of the one section.
pub(crate) const HEADER_BYTES: usize = 5 * 4 + 1;

/// A blocking connection to mongod or to a gateway.
#[derive(Debug)]
pub struct Connection(TcpStream);

impl Connection {
    pub fn open(port: u16) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("the server listens");
        stream.set_nodelay(true).expect("a TCP socket");
        Self(stream)
    }

    /// Takes the BSON of a command, `$db` included, and gives that of the reply.
    pub fn run(&mut self, command: &[u8]) -> Vec<u8> {
        let words = [HEADER_BYTES + command.len(), 1, 0, OP_MSG, 0].map(|word| (word as u32).to_le_bytes());
        self.0.write_all(&[words.as_flattened(), &[0], command].concat()).expect("the server reads");
        let mut header = [0; HEADER_BYTES];
        self.0.read_exact(&mut header).expect("the server replies");
        let length = u32::from_le_bytes(*header.first_chunk().expect("a length")) as usize;
        let mut reply = vec![0; length - HEADER_BYTES];
        self.0.read_exact(&mut reply).expect("the whole reply");
        reply
    }
}
