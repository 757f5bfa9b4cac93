//! What an application asks of MongoDB, read from profiles, logs and the server's own counters.
//!
//! ```text
//! profile ──┐
//! JSON log ─┼─> Entry ─> today's command ─> not seen before? ─> Observed
//! text log ─┘
//! ```
//!
//! Whatever falls out along the way is counted in that input's [`Evidence`].

mod action;
mod body;
mod command;
mod entry;
mod evidence;
mod files;
mod format;
mod gaps;
mod index_stats;
mod json_log;
mod lines;
mod live;
mod notation;
mod query_stats;
mod reader;
mod recording;
mod repeats;
mod replay_client;
mod tally;
mod text_log;

use std::path::Path;

use dynaport_mql::Namespace;

pub use self::evidence::{Evidence, EvidenceKind};
use self::index_stats::IndexStats;
use self::live::Live;
use self::query_stats::QueryStats;
use self::reader::Reader;
pub use self::replay_client::{Declined, ReplayClient};
use crate::Error;
use crate::live::resembles_uri;

const PROFILE: &str = "system.profile";

/// One operation of the application, counted once.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    /// The collection, also where the source says `db.$cmd`.
    pub namespace: Namespace,
    /// Valid BSON in today's form, whatever the source's age: a `find`, `aggregate`, `count`, `distinct` or
    /// `findAndModify`, an `update` or `delete` of one statement, or an `insert` without its documents.
    pub command: Vec<u8>,
    /// Milliseconds since 1970.
    pub at: Option<i64>,
    /// 1, or the count in `$queryStats` or a recording. A `getMore` has 0 and the command that opened its cursor.
    pub executions: u64,
    /// Returned, matched, inserted or deleted, by all the executions together.
    pub documents: Option<u64>,
    pub upserted: u64,
    pub examined: Option<u64>,
    /// The time over which such a count was taken.
    pub seconds: Option<f64>,
}

/// How often the server used an index, and for how long it has been counting.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexUse {
    pub namespace: Namespace,
    pub index: String,
    pub operations: u64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// One for each file; for a dump or a server, one for each database's profile and each kind of counter.
    pub evidence: Vec<Evidence>,
    pub index_uses: Vec<IndexUse>,
}

/// Streams paths and URIs in turn, in bounded memory and linear time. Files are read on the calling thread.
///
/// `visit` gets each operation with the index of its source in [`Reading::evidence`].
pub async fn read(inputs: &[String], visit: &mut dyn FnMut(usize, Observed)) -> Result<Reading, Error> {
    let mut reader = Reader::new(visit, inputs.len());
    let mut index_stats = IndexStats::default();
    let mut servers = Vec::new();
    for input in inputs {
        let path = Path::new(input);
        if resembles_uri(input) && !path.exists() {
            let server = Live::open(input).await?;
            server.read_profiles(&mut reader).await?;
            server.read_index_stats(&mut index_stats, &mut reader).await?;
            servers.push(server);
        } else {
            files::read(path, &mut reader)?;
        }
    }
    // These only fill in for collections that nothing else covers, so they come last.
    let mut query_stats = QueryStats::new(reader.fully_recorded());
    for server in &servers {
        server.read_query_stats(&mut query_stats, &mut reader).await?;
    }
    Ok(Reading { evidence: reader.finish(), index_uses: index_stats.finish() })
}
