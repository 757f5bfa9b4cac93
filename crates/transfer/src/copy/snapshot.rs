//! A copy of a server is no snapshot. Without a follower, it is whole only if the server stood still.

use std::collections::BTreeSet;

use dynaport_mongo::{Replica, Selection, Source, Token};
use dynaport_mql::Namespace;

use crate::Observer;

/// A server's position before a copy began to read.
pub(crate) struct SourcePosition(Replica, Token);

impl SourcePosition {
    /// `None` if the source has no change stream that this user may read.
    pub async fn of(source: &Source) -> Option<Self> {
        let replica = source.replica().await.ok()?;
        let position = replica.position().await.ok()?;
        Some(Self(replica, position))
    }

    /// The collections of the first changes since then.
    async fn changed(&self, selection: &Selection) -> Result<Vec<Namespace>, dynaport_mongo::Error> {
        let (now, mut feed) = (self.0.now().await?, self.0.feed(selection, &self.1));
        loop {
            let changes = feed.next().await?;
            if !changes.events.is_empty() || changes.reach(now) {
                let changed = changes.events.into_iter().map(|event| event.namespace);
                return Ok(Vec::from_iter(BTreeSet::from_iter(changed)));
            }
        }
    }
}

/// Some of the selected collections that have changed. It warns if it cannot tell that none has.
///
/// `is_all_ours` is false if other runs or workers, which may have begun earlier, read some of the documents.
pub(crate) async fn changed_since(
    start_position: Option<SourcePosition>,
    selection: &Selection,
    is_all_ours: bool,
    observer: &dyn Observer,
) -> Vec<Namespace> {
    let changed = match start_position {
        Some(start_position) => start_position.changed(selection).await.ok(),
        None => None,
    };
    if changed.as_ref().is_none_or(|changed| changed.is_empty() && !is_all_ours) {
        observer.warn("a copy of a server is no snapshot, and only `dynaport verify` can tell whether this one stood still");
    }
    changed.unwrap_or_default()
}
