//! Opens the files, dumps and servers that hold a workload. `dynaport_workload` reads what is in them.

mod files;
mod live;
mod replay_client;

use std::path::Path;

use bson::Document;
use dynaport_mql::options;
use dynaport_mql::raw::Doc;
use dynaport_workload::{IndexStats, Location, Observed, QueryStats, Reader, Reading};

use self::live::Live;
pub use self::replay_client::{Declined, ReplayClient};
use crate::live::resembles_uri;
use crate::{Error, RecordLocation};

const PROFILE: &str = "system.profile";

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

/// The size of a capped collection, from its options.
fn cap_in(options: &Document) -> Option<u64> {
    options::integer(Doc::parse(&options.to_vec().ok()?).ok()?, "size").ok()?.map(i64::unsigned_abs)
}

impl From<RecordLocation> for Location {
    fn from(location: RecordLocation) -> Self {
        match location {
            RecordLocation::Line(line) => Self::Line(line),
            RecordLocation::Byte(offset) | RecordLocation::Oplog(offset) => Self::Byte(offset),
            RecordLocation::Server => Self::Server,
        }
    }
}
