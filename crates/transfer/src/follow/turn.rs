//! One process at a time writes to a followed target.
//!
//! Usually that is the follower. A verification or a cut-over asks for a turn, is the follower for as long
//! as it lasts, and so works the same whether or not one is running. Whoever wants a turn holds a second
//! lease while waiting, and the follower steps aside when it sees that.

use dynaport_dynamo::{Catalog, Lease};

use crate::Error;

const TURN: &str = "follow/turn";
const WAITING: &str = "follow/waiting";

/// Does the work as the only writer.
pub(crate) async fn in_turn<T>(
    catalog: &Catalog,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let place = Lease::acquire(catalog, WAITING).await?;
    let turn = Lease::acquire(catalog, TURN).await?;
    place.release().await?;
    let outcome = turn.guard(work).await?;
    // A failed request may have left others on their way, and those get the rest of the lease to land.
    if !matches!(outcome, Err(Error::Target(_))) {
        turn.release().await?;
    }
    outcome
}

pub(super) async fn is_wanted(catalog: &Catalog) -> Result<bool, Error> {
    Ok(!catalog.holders(WAITING).await?.is_empty())
}
