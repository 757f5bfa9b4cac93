//! A real sharded cluster. It takes some seconds to start, so tests should share one.

use std::sync::Arc;

use crate::{Mongod, tool};

const ADD_SHARDS: &str = "
import sys, pymongo
admin = pymongo.MongoClient(sys.argv[1]).admin
for shard in sys.argv[2:]:
    admin.command('addShard', shard) if shard else admin.command('transitionFromDedicatedConfigServer')
admin.command('balancerStop')
";

/// Two routers in front of the shards `config` and `other`. Its balancer is off.
#[derive(Debug)]
pub struct Cluster {
    pub routers: [Arc<Mongod>; 2],
    /// The config server comes first.
    pub servers: Vec<Mongod>,
}

impl Cluster {
    /// The shard `config` is the config server too.
    pub fn start() -> Self {
        Self::of(&["other"], true)
    }

    /// With the shards `first` and `other` instead, and a config server that holds no data.
    pub fn with_dedicated_config_server() -> Self {
        Self::of(&["first", "other"], false)
    }

    fn of(shards: &[&str], has_config_shard: bool) -> Self {
        // A change stream waits for every shard, and an idle one otherwise moves on every ten seconds.
        let member =
            |name, role| Mongod::member_of(name, &[role, "--setParameter", "periodicNoopIntervalSecs=1"]);
        let address = |name, server: &Mongod| format!("{name}/127.0.0.1:{}", server.port());
        let mut servers = vec![member("config", "--configsvr")];
        servers.extend(shards.iter().map(|name| member(name, "--shardsvr")));
        let routers = [(); 2].map(|()| Arc::new(Mongod::router(&address("config", &servers[0]))));
        let added = tool("python")
            .args(["-c", ADD_SHARDS, &routers[0].uri()])
            .args(has_config_shard.then_some(""))
            .args(shards.iter().zip(&servers[1..]).map(|(name, server)| address(name, server)))
            .status();
        assert!(added.expect("python starts").success(), "no cluster:\n{}", routers[0].log());
        Self { routers, servers }
    }
}
