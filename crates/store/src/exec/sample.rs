//! The random part of a table that `$sample` draws from; see [`Sampling`].

use std::collections::HashSet;
use std::sync::Arc;

use dynaport_layout::{Item, ItemKey};
use dynaport_mql::Error;
use dynaport_query::Sampling;
use dynaport_query::route::{Access, Method};
use futures::{StreamExt, TryStreamExt, stream};

use super::access;
use super::pages::{ItemPosition, PageSizes, Pages};
use super::row::{Reader, Rows};
use crate::Result;
use crate::catalog_cache::CollectionMeta;

const PAGE_ITEMS: u64 = 1000;

struct Pool {
    sampling: Sampling,
    /// The next is last.
    parts: Vec<Pages>,
    read: u64,
    /// The digests of a window's keys. In a small table it comes round to where it began.
    seen: HashSet<u128>,
}

pub(super) fn rows(
    dynamo: &dynaport_dynamo::Dynamo,
    meta: &Arc<CollectionMeta>,
    access: &Access,
    sampling: Sampling,
) -> Rows {
    let open = |range| {
        Pages::new(dynamo, access::query(meta, access, range), PageSizes::new(PAGE_ITEMS, PAGE_ITEMS))
    };
    let parts = match &access.method {
        Method::Query(shards) => {
            let mut shards = Vec::from_iter(shards.iter().map(Some).map(open));
            meta.host.random.shuffle(&mut shards);
            shards
        }
        _ => {
            // No item need have this key. Its hash is a place in the Scan all the same.
            let key = ItemKey { partition: format!("{:x}", meta.host.random.u64()), sort: None };
            let mut from_there = open(None);
            from_there.rewind(Some(&ItemPosition { key, index_key: None, range: 0 }));
            vec![open(None), from_there]
        }
    };
    let pool = Box::new(Pool { sampling, parts, read: 0, seen: HashSet::new() });
    let pages = stream::try_unfold(pool, async |mut pool| {
        Ok::<_, Error>(pool.next().await?.map(|page| (page, pool)))
    });
    let reader = Reader::consistent(dynamo, meta);
    let row = move |item| {
        let reader = reader.clone();
        async move { reader.row(Some(item)).await }
    };
    pages.map_ok(|page| stream::iter(page).map(Ok::<_, Error>)).try_flatten().try_filter_map(row).boxed()
}

impl Pool {
    async fn next(&mut self) -> Result<Option<Vec<Item>>> {
        let (Sampling::Window(wanted) | Sampling::Shards(wanted)) = self.sampling;
        let (is_window, is_full) = (matches!(self.sampling, Sampling::Window(_)), self.read >= wanted);
        let Some(part) = self.parts.last_mut().filter(|part| !is_full || !is_window && part.count > 0) else {
            return Ok(None);
        };
        if is_window {
            part.sizes = PageSizes::new(wanted - self.read, PAGE_ITEMS);
        }
        let mut items = part.next().await?.unwrap_or_default().0;
        self.parts.pop_if(|part| part.has_ended());
        items.retain(|item| !is_window || self.seen.insert(ItemKey::of(item).unwrap_or_default().digest()));
        self.read += items.len() as u64;
        Ok(Some(items))
    }
}
