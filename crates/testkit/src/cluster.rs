//! A real sharded cluster. It takes some seconds to start, so tests should share one.

use std::sync::Arc;

use crate::{Mongod, tool};

const ADD_SHARDS: &str = "
import sys, pymongo
admin = pymongo.MongoClient(sys.argv[1]).admin
admin.command('transitionFromDedicatedConfigServer')
admin.command('addShard', sys.argv[2])
admin.command('balancerStop')
";

/// Two routers in front of the shards `config` and `other`. Its balancer is off.
#[derive(Debug)]
pub struct Cluster {
    pub routers: [Arc<Mongod>; 2],
    _shards: [Mongod; 2],
}

impl Cluster {
    pub fn start() -> Self {
        // A change stream waits for every shard, and an idle one otherwise moves on every ten seconds.
        let shard =
            |name, role| Mongod::member_of(name, &[role, "--setParameter", "periodicNoopIntervalSecs=1"]);
        let shards = [shard("config", "--configsvr"), shard("other", "--shardsvr")];
        let address = |name, shard: &Mongod| format!("{name}/127.0.0.1:{}", shard.port());
        let routers = [(); 2].map(|()| Arc::new(Mongod::router(&address("config", &shards[0]))));
        let added = tool("python")
            .args(["-c", ADD_SHARDS, &routers[0].uri(), &address("other", &shards[1])])
            .status();
        assert!(added.expect("python starts").success(), "no cluster:\n{}", routers[0].log());
        Self { routers, _shards: shards }
    }
}
