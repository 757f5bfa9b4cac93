//! Makes entries agree with items, after transactions have replicated in part.
//!
//! The items are taken to be right. Every write is conditional on the revisions that it was worked out from,
//! so gateways may write meanwhile.

use std::fmt;
use std::sync::Mutex;

use dynaport_dynamo::{Action, CollectionTables, Consistency, Dynamo, Outcome, Presence, Segment};
use dynaport_layout::codec::Undecodable;
use dynaport_layout::plan::Storage;
use dynaport_layout::{Expression, Item, ItemKey, Revision, Table, side};
use dynaport_mql::raw::{DocBuf, Value};
use dynaport_mql::{Namespace, json};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::journal::Journal;
use crate::planning::compile;
use crate::{Context, Error, Findings};

const FILE: &str = "damage.jsonl";
const SEGMENTS: u16 = 8;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Repair {
    pub items: u64,
    pub entries_added: u64,
    pub entries_removed: u64,
    /// Older copies of documents that had moved to another key, and discarded incomplete ones.
    pub items_removed: u64,
    /// What only a person can mend.
    pub damage: Findings<Damage>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    pub namespace: Namespace,
    pub key: String,
    pub problem: String,
}

/// What lies at a key of the main table.
struct Holder {
    key: ItemKey,
    /// Unset if there is no item.
    revision: Option<Revision>,
    /// An error if the item is there, but its document cannot be put together.
    document: Result<DocBuf, String>,
    lacks_parts: bool,
    entries: Vec<ItemKey>,
}

struct Mender<'a> {
    dynamo: &'a Dynamo,
    table: Table,
    tables: CollectionTables,
    discards_incomplete: bool,
    record: &'a Mutex<(Repair, Journal)>,
}

pub(super) async fn run(context: &Context, discards_incomplete: bool) -> Result<Repair, Error> {
    let record = Mutex::new((Repair::default(), Journal::replacing(context.out.join(FILE))?));
    context.observer.begin("Repairing", None, 0);
    for plan in context.catalog().await?.plan().await?.collections {
        let (dynamo, tables) = (&context.dynamo, context.tables(&plan));
        if dynamo.inspect(&tables.main, &context.prefix).await? == Presence::Absent {
            continue;
        }
        let table = compile(&plan)?;
        let mender = Mender { dynamo, table, tables, discards_incomplete, record: &record };
        let mut pages = mender.pages(&mender.tables.main);
        while let Some(items) = pages.try_next().await? {
            context.observer.advance(items.len() as u64);
            mender.supply_entries(items).await?;
        }
        let mut pages = mender.pages(&mender.tables.side);
        while let Some(side_items) = pages.try_next().await? {
            mender.remove_stale(side_items).await?;
        }
    }
    let (repair, mut journal) = record.into_inner().expect("no holder panics");
    journal.sync().map(|()| repair)
}

impl Mender<'_> {
    fn pages(&self, table: &str) -> dynaport_dynamo::Pages {
        stream::select_all(
            (0..SEGMENTS).map(|number| self.dynamo.scan(table, Segment::new(number, SEGMENTS))),
        )
        .boxed()
    }

    async fn supply_entries(&self, items: Vec<Item>) -> Result<(), Error> {
        let mut holders = Vec::new();
        for item in items {
            holders.push(self.holder(ItemKey::of(&item).unwrap_or_default(), Some(&item)).await?);
        }
        self.count(|repair| repair.items += holders.len() as u64);
        let wanted = Vec::from_iter(holders.iter().flat_map(|holder| &holder.entries));
        let found = self.dynamo.get_all(&self.tables.side, wanted).await?;
        for holder in &holders {
            match &holder.document {
                Err(cause) if !holder.lacks_parts => self.report(holder, cause.clone())?,
                Err(_) if self.discards_incomplete => self.remove(holder).await?,
                Err(cause) => {
                    self.report(holder, format!("{cause}; it may arrive when the other Region returns"))?
                }
                Ok(_) => {}
            }
            for entry in &holder.entries {
                if found.get(entry).and_then(side::owner).as_ref() != Some(&holder.key) {
                    while !self.supply(&holder.key, entry).await? {}
                }
            }
        }
        Ok(())
    }

    /// Gives an item an entry, if it still should have it. False if something changed meanwhile.
    async fn supply(&self, owner: &ItemKey, entry: &ItemKey) -> Result<bool, Error> {
        let holder = self.read(owner).await?;
        let found = self.dynamo.get(&self.tables.side, entry, Consistency::Strong).await?;
        let rival = found.as_ref().and_then(side::owner);
        if !holder.entries.contains(entry) || rival.as_ref() == Some(owner) {
            return Ok(true);
        }
        let condition = rival.as_ref().map_or_else(Expression::absent, side::is_owned_by);
        let put = Action::put(&self.tables.side, side::entry(entry.clone(), owner), condition);
        let mut actions = vec![put, self.unchanged(&holder)];
        if let Some(rival) = rival {
            let rival = self.read(&rival).await?;
            match (rival.entries.contains(entry), older_copy(&holder, &rival)) {
                (false, _) => actions.push(self.unchanged(&rival)),
                (true, Some(older)) => return self.remove(older).await.map(|()| false),
                // One of the two may have given the value up between the two readings.
                (true, None) if self.read(owner).await?.revision != holder.revision => return Ok(false),
                (true, None) => {
                    let problem =
                        format!("it shares a unique value with _id {}; change or delete one", rival.id());
                    return self.report(&holder, format!("_id {}: {problem}", holder.id())).map(|()| true);
                }
            }
        }
        self.apply(&actions, |repair| repair.entries_added += 1).await
    }

    async fn remove_stale(&self, side_items: Vec<Item>) -> Result<(), Error> {
        let entries = side_items.iter().filter_map(|item| ItemKey::of(item).zip(side::owner(item)));
        // An index that is being built is not in the plan yet, and its entries are not stale.
        let is_known =
            |key: &ItemKey| self.table.indexes().iter().any(|index| side::is_entry_of(key, &index.name));
        let entries = Vec::from_iter(entries.filter(|(key, _)| !side::is_part(key) && is_known(key)));
        let owners = Vec::from_iter(entries.iter().map(|(_, owner)| owner));
        let items = self.dynamo.get_all(&self.tables.main, owners).await?;
        for (entry, owner) in entries {
            let mut holder = self.holder(owner.clone(), items.get(&owner)).await?;
            while holder.document.is_ok() && !holder.entries.contains(&entry) {
                let found = self.dynamo.get(&self.tables.side, &entry, Consistency::Strong).await?;
                let removal = Action::delete(&self.tables.side, entry.clone(), side::is_owned_by(&owner));
                if found.as_ref().and_then(side::owner).as_ref() != Some(&owner)
                    || self
                        .apply(&[removal, self.unchanged(&holder)], |repair| repair.entries_removed += 1)
                        .await?
                {
                    break;
                }
                holder = self.read(&owner).await?;
            }
        }
        Ok(())
    }

    async fn read(&self, key: &ItemKey) -> Result<Holder, Error> {
        let item = self.dynamo.get(&self.tables.main, key, Consistency::Strong).await?;
        self.holder(key.clone(), item.as_ref()).await
    }

    async fn holder(&self, key: ItemKey, item: Option<&Item>) -> Result<Holder, Error> {
        let mut holder = Holder {
            key,
            revision: item.map(Revision::of),
            document: Ok(DocBuf::default()),
            lacks_parts: false,
            entries: Vec::new(),
        };
        let Some(item) = item else { return Ok(holder) };
        let Some(joined) = self.dynamo.document(&self.tables, item).await? else { return Ok(holder) };
        holder.lacks_parts = matches!(joined, Err(Undecodable::MissingPart(_)));
        let parse = |bson| DocBuf::parse(bson).map_err(|cause| cause.to_string());
        holder.document = joined.map_err(|cause| cause.to_string()).and_then(parse);
        for index in self.table.indexes().iter().filter(|index| index.storage == Storage::Entries) {
            holder.entries.extend(
                holder.document.iter().flat_map(|doc| index.entries(doc.as_doc()).unwrap_or_default()),
            );
        }
        Ok(holder)
    }

    fn unchanged(&self, holder: &Holder) -> Action {
        Action::check(&self.tables.main, holder.key.clone(), holder.condition())
    }

    async fn remove(&self, holder: &Holder) -> Result<(), Error> {
        let removal = Action::delete(&self.tables.main, holder.key.clone(), holder.condition());
        self.apply(&[removal], |repair| repair.items_removed += 1).await.map(drop)
    }

    async fn apply(&self, actions: &[Action], tally: impl FnOnce(&mut Repair)) -> Result<bool, Error> {
        let is_applied = matches!(self.dynamo.transact(actions).await?, Outcome::Applied(_));
        if is_applied {
            self.count(tally);
        }
        Ok(is_applied)
    }

    fn count(&self, tally: impl FnOnce(&mut Repair)) {
        tally(&mut self.record.lock().expect("no holder panics").0);
    }

    fn report(&self, holder: &Holder, problem: String) -> Result<(), Error> {
        let damage =
            Damage { namespace: self.table.plan().namespace.clone(), key: holder.key.to_string(), problem };
        let (repair, journal) = &mut *self.record.lock().expect("no holder panics");
        repair.damage.file = Some(journal.path.clone());
        journal.append(&damage).map(|()| repair.damage.note(damage))
    }
}

impl Holder {
    fn id(&self) -> String {
        json::to_text(self.document.iter().find_map(|doc| doc.get("_id")).unwrap_or(Value::NULL))
    }

    fn condition(&self) -> Expression {
        self.revision.as_ref().map_or_else(Expression::absent, Revision::unchanged)
    }
}

/// Of two items with one `_id`, the one that the other was made from: a move that arrived in part.
fn older_copy<'h>(one: &'h Holder, other: &'h Holder) -> Option<&'h Holder> {
    let is_older = |(old, new): &(&Holder, &Holder)| {
        old.id() == new.id()
            && new
                .revision
                .as_ref()
                .zip(old.revision.as_ref())
                .is_some_and(|(new, old)| new.descends_from(old))
    };
    [(one, other), (other, one)].into_iter().find(is_older).map(|(old, _)| old)
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}: {}", self.namespace, self.key, self.problem)
    }
}
