//! From the source to the target: is each document there, with the same bytes and all of its entries?

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use dynaport_dynamo::{CollectionTables, Dynamo};
use dynaport_layout::codec::decode;
use dynaport_layout::side::Overflow;
use dynaport_layout::{Attribute, Item, ItemKey, Stored, WireItem, names};
use dynaport_mongo::Record;

use super::difference::{Difference, Problem, changed_fields};
use super::extras::Side;
use crate::job::{Surveyed, id_text};
use crate::{Error, Tally, Verdict};

/// One collection, on both sides.
pub(super) struct Subject {
    pub collection: Arc<Surveyed>,
    pub tables: CollectionTables,
    /// Whether DynamoDB's TTL may have deleted documents.
    pub is_expiring: bool,
}

/// What came of checking some documents.
#[derive(Default)]
pub(super) struct Checked {
    pub tally: Tally,
    pub verdict: Verdict,
    pub differences: Vec<Difference>,
    pub rejects: Vec<(Record, String)>,
    /// The digest of every key that these documents account for.
    pub keys: Vec<(Side, u128)>,
}

impl Subject {
    pub async fn check(&self, dynamo: &Dynamo, records: Vec<Record>) -> Result<Checked, Error> {
        let mut checked = Checked::default();
        let mut expected = Vec::with_capacity(records.len());
        for record in records {
            match self.collection.store(&record) {
                Ok(stored) => expected.push((record, stored)),
                Err(reason) => {
                    checked.tally += Tally::REJECT;
                    checked.rejects.push((record, reason));
                }
            }
        }
        let item_keys: Vec<_> = expected.iter().map(|(_, stored)| &stored.item.key).collect();
        let entry_keys: Vec<_> =
            expected.iter().flat_map(|(_, stored)| &stored.entries).map(|(_, entry)| &entry.key).collect();
        checked.keys.extend(item_keys.iter().map(|key| (Side::Main, key.digest())));
        checked.keys.extend(entry_keys.iter().map(|key| (Side::Side, key.digest())));
        let (items, entries) = tokio::try_join!(
            dynamo.get_all(&self.tables.main, item_keys),
            dynamo.get_all(&self.tables.side, entry_keys)
        )?;

        for (record, stored) in &expected {
            checked.tally += Tally::of(&record.bson, stored);
            let (wanted, found) = (stored.item.to_item(), items.get(&stored.item.key));
            let overflow = Overflow::of(found.unwrap_or(&wanted)).ok().flatten();
            checked
                .keys
                .extend(overflow.iter().flat_map(Overflow::keys).map(|key| (Side::Side, key.digest())));

            let mut problems = match found {
                Some(found) => self.compare(dynamo, &record.bson, &stored.parts, &wanted, found).await?,
                None if self.is_expiring && has_expired(&wanted) => {
                    checked.verdict.expired += 1;
                    continue;
                }
                None => vec![Problem::Missing],
            };
            problems.extend(entry_problems(stored, &entries));
            checked.verdict.verified += u64::from(problems.is_empty());
            checked
                .differences
                .extend(problems.into_iter().map(|problem| self.difference(&record.bson, problem)));
        }
        Ok(checked)
    }

    pub fn difference(&self, bson: &[u8], problem: Problem) -> Difference {
        Difference { namespace: self.collection.namespace().clone(), id: id_text(bson), problem }
    }

    async fn compare(
        &self,
        dynamo: &Dynamo,
        source: &[u8],
        parts: &[WireItem],
        wanted: &Item,
        found: &Item,
    ) -> Result<Vec<Problem>, Error> {
        let mut problems = match dynamo.document(&self.tables, found).await? {
            None => return Ok(vec![Problem::Missing]),
            Some(Err(cause)) => return Ok(vec![Problem::Unreadable { cause: cause.to_string() }]),
            Some(Ok(target)) => changed_fields(source, &target),
        };
        if problems.is_empty() && wanted.get(names::PARTS) == found.get(names::PARTS) {
            problems = self.changed_parts(dynamo, parts).await?;
        }
        // An SDK sees the fields beside a large document's parts, so an edit there is drift too.
        if problems.is_empty()
            && [wanted, found].iter().all(|item| item.contains_key(names::PARTS))
            && let (Ok(wanted), Ok(found)) = (decode(wanted), decode(found))
        {
            problems = changed_fields(&wanted, &found);
        }
        let derived: BTreeSet<_> =
            wanted.keys().chain(found.keys()).filter(|name| names::is_derived(name)).collect();
        let drifted = derived.into_iter().filter(|name| wanted.get(*name) != found.get(*name));
        problems.extend(
            drifted.map(|name| Problem::Changed {
                field: name.clone(),
                how: "is not what the plan gives".into(),
            }),
        );
        Ok(problems)
    }

    /// Parts can give the right bytes and still name the wrong owner, which would pass them off as orphans.
    async fn changed_parts(&self, dynamo: &Dynamo, parts: &[WireItem]) -> Result<Vec<Problem>, Error> {
        let keys: Vec<_> = parts.iter().map(|part| &part.key).collect();
        let found = dynamo.get_all(&self.tables.side, keys).await?;
        let is_changed = |&part: &usize| found.get(&parts[part].key) != Some(&parts[part].to_item());
        Ok((0..parts.len()).filter(is_changed).map(|part| Problem::ChangedPart { part }).collect())
    }
}

fn entry_problems(stored: &Stored, found: &HashMap<ItemKey, Item>) -> impl Iterator<Item = Problem> {
    stored.entries.iter().filter_map(|(index, entry)| match found.get(&entry.key) {
        None => Some(Problem::MissingEntry { index: index.to_string() }),
        Some(found) if *found != entry.to_item() => Some(Problem::ChangedEntry { index: index.to_string() }),
        Some(_) => None,
    })
}

fn has_expired(item: &Item) -> bool {
    let now = jiff::Timestamp::now().as_second();
    matches!(item.get(names::EXPIRY), Some(Attribute::Number(at)) if at.parse().is_ok_and(|at: i64| at <= now))
}
