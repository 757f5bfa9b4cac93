//! Who is at the other end of a connection.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};

use crate::auth::{Login, User};

pub struct Client {
    pub id: i64,
    pub address: SocketAddr,
    /// Set by the first login, for good.
    pub user: OnceLock<Arc<User>>,
    /// A login that is under way.
    pub login: Mutex<Option<Login>>,
}

/// The user whom a cursor or a session belongs to. Unset where the gateway has no users.
pub type Owner = Option<Arc<str>>;

impl Client {
    pub fn new(id: i64, address: SocketAddr) -> Self {
        Self { id, address, user: OnceLock::new(), login: Mutex::default() }
    }

    pub fn owner(&self) -> Owner {
        self.user.get().map(|user| user.name.clone())
    }
}
