//! Who is at the other end of a connection.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use crate::auth::{Login, User};
use crate::sessions::TransactionId;
use crate::socket::Socket;

pub struct Client {
    pub id: i64,
    pub address: SocketAddr,
    pub socket: Socket,
    pub slot: Arc<crate::operations::Slot>,
    /// Of its latest message.
    expects_reply: AtomicBool,
    /// Set by the first login, for good.
    pub user: OnceLock<Arc<User>>,
    /// A login that is under way.
    pub login: Mutex<Option<Login>>,
    /// Set for a driver behind a load balancer, which keeps a transaction on one connection. It has the last one begun.
    pub pinned_transaction: OnceLock<Mutex<Option<TransactionId>>>,
}

/// The user whom a cursor or a session belongs to. Unset where the gateway has no users.
pub type Owner = Option<Arc<str>>;

impl Client {
    pub fn new(id: i64, address: SocketAddr, socket: Socket) -> Self {
        Self {
            id,
            address,
            socket,
            slot: Arc::default(),
            expects_reply: true.into(),
            user: OnceLock::new(),
            login: Mutex::default(),
            pinned_transaction: OnceLock::new(),
        }
    }

    /// False during a write with `w: 0`.
    pub fn expects_reply(&self) -> bool {
        self.expects_reply.load(Relaxed)
    }

    pub fn set_expects_reply(&self, expects_reply: bool) {
        self.expects_reply.store(expects_reply, Relaxed);
    }

    pub fn owner(&self) -> Owner {
        self.user.get().map(|user| user.name.clone())
    }
}
