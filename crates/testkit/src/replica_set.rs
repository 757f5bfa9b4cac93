//! A real replica set of three members, for elections.

use crate::{Mongod, tool};

const NAME: &str = "three";

const INITIATE: &str = "
import sys, time, pymongo
hosts = sys.argv[2:]
admin = pymongo.MongoClient(hosts[0], directConnection=True).admin
admin.command('replSetInitiate', {'_id': sys.argv[1], 'members': [{'_id': n, 'host': h} for n, h in enumerate(hosts)],
                                  'settings': {'electionTimeoutMillis': 5000, 'heartbeatIntervalMillis': 500}})
while sorted(member['state'] for member in admin.command('replSetGetStatus')['members']) != [1, 2, 2]:
    time.sleep(0.1)
";

#[derive(Debug)]
pub struct ReplicaSet {
    pub members: Vec<Mongod>,
}

impl ReplicaSet {
    /// Waits until it has a primary and two secondaries.
    pub fn start() -> Self {
        let set = Self { members: Vec::from_iter((0..3).map(|_| Mongod::start_with(&["--replSet", NAME]))) };
        let status = tool("python").args(["-c", INITIATE, NAME]).args(set.hosts()).status();
        assert!(status.expect("python starts").success(), "no replica set:\n{}", set.members[0].log());
        set
    }

    /// The connection string, with no trailing slash.
    pub fn uri(&self) -> String {
        format!("mongodb://{}", self.hosts().join(","))
    }

    fn hosts(&self) -> Vec<String> {
        self.members.iter().map(|member| format!("127.0.0.1:{}", member.port())).collect()
    }
}
