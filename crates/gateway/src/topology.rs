//! What the gateway says that it is. Drivers choose their features by that.

use dynaport_mql::raw::{Builder, OwnedValue};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Topology {
    /// A `mongos`. Drivers discover nothing from a router, so any address works, and so does a list of several.
    #[default]
    Router,
    /// The primary of a replica set that has no other member, for URIs with `replicaSet=`.
    ReplicaSet {
        name: String,
        /// The `HOST:PORT` that drivers connect to once they have been told of it.
        address: String,
    },
}

impl Topology {
    /// Adds its fields of `hello`.
    pub(crate) fn describe(&self, hello: Builder) -> Builder {
        let Self::ReplicaSet { name, address } = self else { return hello.with("msg", "isdbgrid") };
        (hello.with("setName", &**name).with("setVersion", 1).with("secondary", false))
            .with("hosts", OwnedValue::array([OwnedValue::from(&**address).as_value()]))
            .with("primary", &**address)
            .with("me", &**address)
            // There are no elections, so a gateway that restarts is never taken for a stale primary.
            .with("electionId", OwnedValue::object_id([0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 1]))
    }
}
