//! `distinct` from an index's keys: each Query begins past the last value that was found.

use std::sync::Mutex;

use dynaport_layout::key::{self, SEPARATOR};
use dynaport_layout::{Index, ItemKey, KeyRange, side};
use dynaport_mql::raw::Kind;
use dynaport_mql::{Collation, Distinct};
use dynaport_query::route::{Access, ENTRIES_PER_UNIT, Method};
use futures::{StreamExt, TryStreamExt, stream};

use super::access;
use super::combine::RANGE_CONCURRENCY;
use super::entries::has_entry;
use super::pages::{ItemPosition, PageSizes, Pages};
use super::row::Reader;
use super::selection::Selection;
use crate::Result;

/// How the spellings begin that can have a separator inside: of documents, arrays, patterns and code with a scope.
const COMPOSITE: [&str; 4] = ["~D", "~L", "~v", "~y"];
const MAX_PAGE_ENTRIES: u64 = 1000;

struct ValueScan<'a> {
    reader: Reader,
    access: &'a Access,
    index: &'a Index,
    values: Mutex<&'a mut Distinct>,
}

impl Selection {
    /// False if the route cannot give the values so.
    pub(super) async fn list_values(&self, values: &mut Distinct) -> Result<bool> {
        let Some((meta, route)) = self.meta.as_ref().zip(self.route()) else { return Ok(false) };
        let [access @ Access { lists_values: true, method: Method::Query(ranges), .. }] = &route.accesses[..]
        else {
            return Ok(false);
        };
        let index =
            access.via.index().and_then(|name| meta.read.index(name)).expect("only an index lists values");
        self.await_commits(meta).await?;
        let consistency = access::query(meta, access, None).consistency;
        let reader = Reader { consistency, ..Reader::consistent(&self.collection.store.0.dynamo, meta) };
        let scan = ValueScan { reader, access, index, values: Mutex::new(values) };
        let scans = Vec::from_iter(
            ranges.iter().zip(&access.prefixes).map(|(range, &prefix)| scan.read(range, prefix)),
        );
        stream::iter(scans).buffer_unordered(RANGE_CONCURRENCY).try_collect::<()>().await?;
        self.require_undropped().await.map(|()| true)
    }
}

impl ValueScan<'_> {
    /// The value follows the first `prefix` bytes of each sort key.
    async fn read(&self, range: &KeyRange, prefix: usize) -> Result<()> {
        let query = dynaport_dynamo::Query {
            is_backward: false,
            ..access::query(&self.reader.meta, self.access, Some(range))
        };
        let mut pages =
            Pages::new(&self.reader.dynamo, query, PageSizes::new(ENTRIES_PER_UNIT, MAX_PAGE_ENTRIES));
        // The start of the keys that have the last value which was added.
        let mut added = None::<String>;
        while let Some(entries) = pages.next_placed(0).await? {
            let mut repeats = 0;
            for (at, entry) in &entries {
                let start = through_value(at.sort_key(), prefix);
                if start.is_some() && start == added.as_deref() {
                    repeats += 1;
                } else {
                    let is_added =
                        self.add(start.map(|start| &start[prefix..]), &at.key, side::owner(entry)).await?;
                    added = start.filter(|_| is_added).map(String::from);
                }
            }
            // Where most entries have a value of their own, the pages may as well grow.
            if let Some(start) = added.as_ref().filter(|_| 2 * repeats >= entries.len() && !pages.has_ended())
            {
                let past = ItemKey {
                    partition: range.partition.clone(),
                    sort: Some(format!("{start}{}", key::PAST)),
                };
                if !range.contains(&past) {
                    break;
                }
                pages.rewind(Some(&ItemPosition { key: past, index_key: None, range: 0 }));
                pages.sizes = PageSizes::new(ENTRIES_PER_UNIT, MAX_PAGE_ENTRIES);
            }
        }
        Ok(())
    }

    /// Adds the value that an entry stands for. False if the entry has gone meanwhile.
    async fn add(&self, spelling: Option<&str>, entry: &ItemKey, owner: Option<ItemKey>) -> Result<bool> {
        let spells_strings = self.index.spec.collation == Collation::SIMPLE
            && self.index.history.as_ref().is_some_and(|history| !history.has_symbols);
        let value = spelling
            .and_then(key::read_value)
            .filter(|value| spells_strings || value.as_value().kind() != Kind::String);
        let values = || self.values.lock().expect("no holder panics");
        if let Some(value) = value {
            return values().add_value(value.as_value()).map(|()| true);
        }
        // Equal numbers of different types have one key, so only a document tells the type.
        let Some(owner) = owner else { return Ok(false) };
        let Some(row) = self.reader.get(&owner).await?.filter(|row| has_entry(self.index, row, entry)) else {
            return Ok(false);
        };
        values().add(row.doc.as_doc()).map(|()| true)
    }
}

/// A sort key up to the end of the value after its prefix, if that end can be told.
fn through_value(sort_key: &str, prefix: usize) -> Option<&str> {
    let rest = sort_key.get(prefix..).filter(|rest| !COMPOSITE.iter().any(|tag| rest.starts_with(tag)))?;
    let end = prefix + rest.find(SEPARATOR).unwrap_or(rest.len());
    (end < key::WHOLE_SORT_BYTES).then(|| &sort_key[..end])
}
