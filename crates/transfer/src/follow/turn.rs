//! One process at a time writes to a followed target.
//!
//! Usually that is the follower. A verification or a cut-over asks for a turn, is the follower for as long
//! as it lasts, and so works the same whether or not one is running. A process that wants a turn holds a second
//! lease while it waits, and the follower ends its own turn when it sees that.
//!
//! Each turn begins by raising the catalog's fence, and all its writes are fenced. So no request of an earlier
//! turn can land in it, and none of any turn can land after the cut-over, which is the last write of the last.

use dynaport_catalog::{Catalog, Lease};

use crate::Error;

pub(crate) const TURN: &str = "follow/turn";
const WAITING: &str = "follow/waiting";

/// Does the work as the only writer. It is given the fenced catalog to write through.
pub(crate) async fn in_turn<T>(
    catalog: &Catalog,
    work: impl AsyncFnOnce(&Catalog) -> Result<T, Error>,
) -> Result<T, Error> {
    catalog.upgrade().await?;
    let waiting = Lease::acquire(catalog, WAITING).await?;
    let turn = Lease::acquire(catalog, TURN).await?;
    waiting.release().await?;
    turn.run(async { work(&catalog.raise_fence(&turn).await?).await }).await
}

pub(super) async fn is_wanted(catalog: &Catalog) -> Result<bool, Error> {
    Ok(!catalog.leases().holders(WAITING).await?.is_empty())
}
