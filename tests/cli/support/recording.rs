//! What an application leaves on a real MongoDB: its data, and a profile of all that it did.

use std::process::Command;

use bson::doc;
use dynaport_testkit::{Mongod, tool};
use tempfile::TempDir;

use super::{Finish, block_on, client};

/// The default of 1 MB would lose an application's first operations.
const PROFILE_BYTES: i64 = 64 << 20;

pub struct Recording {
    /// A mongodump folder.
    pub dump: String,
    /// For `--workload`.
    pub profile: String,
    pub server: Mongod,
    _folder: TempDir,
}

impl Recording {
    /// Runs an application that uses one database, as in `Recording::of("blog_app", |uri| app("blog.mjs", uri))`.
    #[track_caller]
    pub fn of(database: &str, application: impl FnOnce(&str) -> Command) -> Self {
        let server = Mongod::replica_set(&[]);
        // On a busy disk every majority write is slow, and the profile would pass for one of slow operations only.
        let fast_writes = doc! { "setDefaultRWConcern": 1, "defaultWriteConcern": { "w": 1 } };
        block_on(client(&server).database("admin").run_command(fast_writes)).unwrap();
        let profiled = client(&server).database(database);
        for command in [
            doc! { "create": "system.profile", "capped": true, "size": PROFILE_BYTES },
            doc! { "profile": 2 },
        ] {
            block_on(profiled.run_command(command)).unwrap();
        }
        application(&server.uri()).finish().exits(0);

        let folder = TempDir::with_prefix("dynaport-recording-").unwrap();
        let [dump, profile] =
            [("dump", &[][..]), ("profile", &["--collection", "system.profile"])].map(|(name, only)| {
                let out = folder.path().join(name).display().to_string();
                tool("mongodump")
                    .args(["--uri", &server.uri(), "--db", database, "--out", &out])
                    .args(only)
                    .finish()
                    .exits(0);
                out
            });
        Self { dump, profile, server, _folder: folder }
    }
}
