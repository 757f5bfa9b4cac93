//! Gives the items that are older than an index their entries, and their time of expiry.
//!
//! Writers keep the index already, so each item needs this only once. It is done on condition that the
//! item is still what was read: an entry for a value that has since changed would stay for ever.

use std::sync::Arc;

use dynaport_dynamo::{Action, Outcome, Segment};
use dynaport_layout::names::{EXPIRY, REVISION};
use dynaport_layout::{Attribute, Expression, Item, ItemKey, WireItem, side};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Code, Error};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Stop, WRITES_AT_ONCE};
use crate::directory::{Directory, Layout};
use crate::error::unstorable;

struct Backfill<'a> {
    directory: &'a Directory,
    layout: &'a Arc<Layout>,
    indexes: &'a [String],
}

pub(super) async fn run(directory: &Directory, layout: &Arc<Layout>, indexes: &[String]) -> Result<(), Stop> {
    let backfill = &Backfill { directory, layout, indexes };
    let mut pages = directory.dynamo.scan(&layout.tables.main, Segment::WHOLE);
    while let Some(mut page) = pages.try_next().await? {
        // Neighbours in a scan share a partition.
        fastrand::shuffle(&mut page);
        let fill = |item| async move {
            let mut unfilled = Some(item);
            while let Some(item) = unfilled {
                unfilled = backfill.fill(item).await?;
            }
            Ok::<_, Stop>(())
        };
        stream::iter(page).map(Ok).try_for_each_concurrent(WRITES_AT_ONCE, fill).await?;
    }
    Ok(())
}

impl Backfill<'_> {
    /// Gives the item as it is now, if it turned out to have changed.
    async fn fill(&self, item: Item) -> Result<Option<Item>, Stop> {
        let Self { directory, layout, .. } = self;
        let key = ItemKey::of(&item).expect("every item has its table's key");
        let Some(document) = directory.dynamo.document(&layout.tables, &item).await? else { return Ok(None) };
        let stored = match document {
            Ok(bson) => layout.write.store(&bson).map(|stored| (stored, bson)).map_err(unstorable),
            Err(cause) => {
                Err(Error::new(Code::OperationFailed, format!("the item at {key} cannot be read: {cause}")))
            }
        };
        let (stored, bson) = match stored {
            Ok(stored) => stored,
            // What cannot be stored expires at no known time, and must not keep an index from going.
            Err(_) if self.indexes.is_empty() => return Ok(None),
            Err(error) => return self.unless_changed(&key, &item, error).await,
        };

        let (indexes, document) =
            (layout.write.indexes().iter(), Doc::parse(&bson).expect("it has just been stored"));
        let mut built = indexes.filter(|index| self.indexes.iter().any(|name| **name == *index.name));
        if let Err(ambiguity) = built.try_for_each(|index| index.spec.check_positions(document)) {
            return self.unless_changed(&key, &item, ambiguity).await;
        }

        let expiry = stored.item.to_item().remove(EXPIRY);
        let mut entries = stored.entries;
        entries.retain(|(index, _)| self.indexes.iter().any(|name| **name == **index));
        let mut batches: Vec<_> = entries.chunks(Action::MOST - 1).collect();
        if batches.is_empty() && expiry.as_ref() != item.get(EXPIRY) {
            batches.push(&[]);
        }
        for batch in batches {
            let put = |(_, entry): &(_, WireItem)| {
                Action::put(&layout.tables.side, entry.clone(), side::is_owned_by(&key).or_absent())
            };
            let actions: Vec<_> = [self.on_item(&key, &item, expiry.clone())]
                .into_iter()
                .chain(batch.iter().map(put))
                .collect();
            if let Outcome::Refused(mut refusals) =
                directory.fenced(layout, directory.dynamo.transact(&actions)).await?
            {
                let first = refusals.swap_remove(0);
                return match first.action {
                    0 => Ok(first.found),
                    taken => Err(Stop::Impossible(self.duplicate(&bson, &batch[taken - 1]))),
                };
            }
        }
        Ok(None)
    }

    /// Requires the item's revision, and corrects its time of expiry. That leaves the document as it is.
    fn on_item(&self, key: &ItemKey, item: &Item, expiry: Option<Attribute>) -> Action {
        let table = &self.layout.tables.main;
        let mut unchanged =
            Expression::present().and_text(REVISION, item.get(REVISION).and_then(Attribute::as_text));
        if expiry.as_ref() == item.get(EXPIRY) {
            return Action::check(table, key.clone(), unchanged);
        }
        let name = unchanged.name(EXPIRY);
        match expiry.map(|expiry| unchanged.value(expiry)) {
            Some(value) => unchanged.set(&name, &value),
            None => unchanged.remove_only(&name),
        }
        Action::update(table, key.clone(), unchanged)
    }

    /// A document that has been corrected since the scan read it is no reason to fail.
    async fn unless_changed(&self, key: &ItemKey, item: &Item, error: Error) -> Result<Option<Item>, Stop> {
        match self.directory.dynamo.get_all(&self.layout.tables.main, [key]).await?.remove(key) {
            Some(current) if current == *item => Err(Stop::Impossible(error)),
            current => Ok(current),
        }
    }

    fn duplicate(&self, bson: &[u8], (name, entry): &(Arc<str>, WireItem)) -> Error {
        let index = self.layout.write.indexes().iter().find(|index| index.name == *name);
        let index = index.expect("an entry's index is its table's");
        let document = Doc::parse(bson).expect("it has just been stored");
        let values = index.values_at(document, &entry.key).expect("the entry was made from this document");
        let error = self.layout.duplicate_key(name, &index.spec, &values);
        Error { message: format!("Index build failed :: caused by :: {error}"), ..error }
    }
}
