//! The stages, besides `$group`, that must see all their input before they give anything.

use std::sync::Arc;

use futures::channel::mpsc;
use futures::future::{try_join, try_join_all};
use futures::{SinkExt, StreamExt, TryStreamExt};

use super::memory::footprint;
use super::run::run_as_written;
use super::stage::Stage;
use super::{Documents, Execution, ExternalSort, MemoryReservation};
use crate::expression::Result;
use crate::expression::build::{self, Object};
use crate::raw::DocBuf;
use crate::{Sort, work};

/// Keeps only the first `wanted`. Equal keys stay in the order in which they came.
pub(super) async fn sort(
    sort: Sort,
    wanted: usize,
    mut input: Documents,
    held: MemoryReservation,
) -> Result<Documents> {
    let mut sorted = ExternalSort::new(move |doc: &DocBuf| sort.key(doc.as_doc()), wanted, held);
    while let Some(doc) = input.try_next().await? {
        sorted.push(doc)?;
    }
    sorted.finish()
}

/// Reservoir sampling, which holds no more than the sample.
pub(super) async fn sample(
    size: usize,
    mut rng: fastrand::Rng,
    input: Documents,
    mut held: MemoryReservation,
) -> Result<Documents> {
    let (mut kept, mut input) = (Vec::new(), input.enumerate());
    while let Some((arrival, doc)) = input.next().await {
        let (doc, place) = (doc?, rng.usize(..=arrival));
        if place < size {
            held.grow(footprint(&doc))?;
            kept.push(doc);
            let last = kept.len() - 1;
            kept.swap(place, last);
            if last == size
                && let Some(displaced) = kept.pop()
            {
                held.shrink(footprint(&displaced));
            }
        }
    }
    Ok(held.release(kept))
}

/// The facets run side by side, so only their results are held, and not the input.
pub(super) async fn facet(
    facets: Arc<[(String, Vec<Stage>)]>,
    mut input: Documents,
    execution: Execution,
) -> Result<DocBuf> {
    let (mut senders, mut branches) = (Vec::new(), Vec::new());
    for (_, stages) in facets.iter() {
        let (sender, receiver) = mpsc::channel(0);
        let (output, mut held) =
            (run_as_written(stages, receiver.map(Ok).boxed(), &execution), execution.budget.hold("$facet"));
        senders.push(sender);
        branches.push(async move { Ok((held.collect(output).await?, held)) });
    }
    let feed = async move {
        while !senders.is_empty()
            && let Some(doc) = input.try_next().await?
        {
            for sender in &mut senders {
                work::charge(doc.as_bytes().len())?;
                // This fails only when the facet has had enough.
                sender.feed(doc.clone()).await.ok();
            }
            senders.retain(|sender| !sender.is_closed());
        }
        Result::<()>::Ok(())
    };
    let ((), results) = try_join(feed, try_join_all(branches)).await?;
    let mut output = Object::default();
    for ((name, _), (documents, _held)) in facets.iter().zip(results) {
        output.push(name, build::array(documents.iter().map(|doc| doc.as_doc().into()))?)?;
    }
    output.finish()
}
