//! Tailable cursors: a capped collection in the order of insertion, with no end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_layout::capped::Link;
use dynaport_mql::raw::{DocBuf, MAX_DOCUMENT_BYTES};
use dynaport_mql::{Code, Error, Number, Query};
use tokio::time::{Instant, sleep_until};

use super::row::{Reader, Row};
use super::selection::Selection;
use crate::catalog_cache::{CollectionMeta, NamespaceEntry};
use crate::error::from_target;
use crate::{Collection, Result};

const POLL: Duration = Duration::from_millis(50);

pub struct Tail {
    selection: Selection,
    meta: Arc<CollectionMeta>,
    /// The place of the last link that was read. Empty before the first.
    place: String,
    to_skip: u64,
    ready: VecDeque<DocBuf>,
}

impl Row {
    pub fn is_at(&self, link: &Link) -> bool {
        Link::new(self.doc.as_doc(), self.revision.stamp, self.key.clone(), String::new()).place == link.place
    }
}

impl Collection {
    /// `None` if the collection does not exist or is empty, where MongoDB's cursor is dead too. The query's limit is
    /// left to the caller.
    pub async fn tail(&self, query: Query) -> Result<Option<Tail>> {
        let is_natural = |(name, order)| name == b"$natural" && Number::whole(order) == Some(1);
        if !query.sort.as_doc().fields().all(is_natural) {
            return Err(Error::new(
                Code::BadValue,
                "cannot use tailable option with a sort other than {$natural: 1}",
            ));
        }
        let meta = match self.entry().await? {
            None => return Ok(None),
            Some(NamespaceEntry::Collection(meta)) if meta.cap.is_some() => meta,
            Some(_) => {
                let message =
                    format!("tailable cursor requested on non capped collection {}", self.namespace);
                return Err(Error::new(Code::BadValue, message));
            }
        };
        // Only gateways keep the order, so a collection that a follower writes cannot be tailed.
        let permit = self.store.0.catalog_cache.writable(&self.namespace, false).await?;
        let is_empty = self.capped_head(&meta).await?.documents == 0;
        drop(permit);
        let (to_skip, selection) = (query.skip, self.select_current(Some(meta.clone()), query)?);
        Ok((!is_empty).then(|| Tail {
            selection,
            meta,
            place: String::new(),
            to_skip,
            ready: VecDeque::new(),
        }))
    }
}

impl Tail {
    /// Up to so many documents, within the size of a reply. If there is none, it waits so long for one.
    pub async fn next_batch(&mut self, size: usize, wait: Duration) -> Result<Vec<DocBuf>> {
        let (deadline, mut batch, mut bytes) = (Instant::now() + wait, Vec::new(), 0);
        while batch.len() < size {
            if let Some(next) = self.ready.front() {
                bytes += next.as_bytes().len() + 16;
                if bytes > MAX_DOCUMENT_BYTES && !batch.is_empty() {
                    break;
                }
                batch.extend(self.ready.pop_front());
            } else if !self.read_more((size - batch.len()).min(MAX_BATCH_GET_KEYS)).await? {
                if !batch.is_empty() || Instant::now() >= deadline {
                    break;
                }
                sleep_until(deadline.min(Instant::now() + POLL)).await;
            }
        }
        Ok(batch)
    }

    /// False at the end.
    async fn read_more(&mut self, links: usize) -> Result<bool> {
        let (dynamo, tables) = (&self.selection.collection.store.0.dynamo, &self.meta.tables);
        let next = dynaport_dynamo::Query::new(&tables.side, Some(Link::after(&self.place)));
        let page = dynamo.query(&next, None, links as u32).await.map_err(from_target)?;
        self.selection.require_undropped().await?;
        let (reader, links) =
            (Reader::consistent(dynamo, &self.meta), Vec::from_iter(page.items.iter().filter_map(Link::of)));
        let mut items = reader.items(&tables.main, links.iter().map(|link| &link.item).collect()).await?;
        for link in &links {
            let mut row = reader.row(items.remove(&link.item)).await?.filter(|row| row.is_at(link));
            // DynamoDB commits an insert's item and its link one after the other, and a later insert can pass both.
            if link.previous > self.place || row.is_none() {
                let [previous, last] =
                    [&link.previous, &self.place].map(|place| Link::key_at(&format!("{place:0<1}")));
                let mut keys = vec![(&*tables.main, &link.item), (&*tables.side, &last)];
                keys.extend((previous != last).then_some((&*tables.side, &previous)));
                let mut found = reader.settled(&keys).await?.into_iter();
                let (item, last, previous) =
                    (found.next().flatten(), found.next().flatten(), found.next().flatten());
                if link.previous > self.place && previous.is_some() {
                    return Ok(true);
                }
                row = reader.row(item).await?.filter(|row| row.is_at(link));
                if last.is_none() && !self.place.is_empty() {
                    let message = "CollectionScan died due to position in capped collection being deleted";
                    return Err(Error::new(Code::CappedPositionLost, message));
                }
            }
            self.place.clone_from(&link.place);
            if let Some(row) = row
                && self.selection.admits(row.doc.as_doc())?
            {
                match self.to_skip.checked_sub(1) {
                    Some(fewer) => self.to_skip = fewer,
                    None => self.ready.push_back(self.selection.plan.project(row.doc)?),
                }
            }
        }
        Ok(!links.is_empty())
    }
}
