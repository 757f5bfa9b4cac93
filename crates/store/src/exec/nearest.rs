//! `$near`: reads ever wider circles, so that the nearest few cost about what they are.

use std::collections::HashSet;
use std::future::ready;

use dynaport_query::ReadPlan;
use futures::{StreamExt, TryStreamExt, stream};

use super::row::{Row, Rows};
use super::selection::Selection;

/// `rings` are the plan's.
pub(super) fn rows(selection: &Selection, rings: Vec<(f64, ReadPlan)>) -> Rows {
    let (whole, mut reached) = (selection.clone(), f64::NEG_INFINITY);
    let read = move |(distance, plan): (f64, ReadPlan)| {
        let (nearer, near) =
            (std::mem::replace(&mut reached, distance), plan.filter.searches().near().cloned());
        let mut ring = whole.clone();
        ring.plan = plan.into();
        let is_in_ring = move |row: &Row| {
            let found = near.as_ref().and_then(|near| near.nearest(row.doc.as_doc()));
            ready(found.is_some_and(|(found, _)| nearer < found && found <= distance))
        };
        async move { ring.boxed_rows().await.map(|rows| rows.try_filter(is_in_ring)) }
    };
    // A document that moves outwards meanwhile would come again.
    let mut seen = HashSet::new();
    let is_new = move |row: &Row| ready(seen.insert((row.id().kind(), row.id().as_bytes().to_vec())));
    stream::iter(rings).then(read).try_flatten().try_filter(is_new).boxed()
}
