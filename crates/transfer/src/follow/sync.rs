//! Brings documents up to date, given only their `_id`s.
//!
//! Each round reads the source anew, so what it writes is newer than all that the target holds. If that
//! displaces another document, the other must have changed since it was read, and its event is still to come.

use std::collections::{BTreeMap, HashSet};

use dynaport_assess::id::value_text;
use dynaport_assess::survey::uuid_fingerprint;
use dynaport_layout::{ItemKey, Stamp, Stored};
use dynaport_mongo::Id;
use dynaport_mql::Namespace;
use dynaport_mql::raw::{DocBuf, OwnedValue};

use super::follower::{Follower, LiveMigration};
use super::state::{describe, load_state};
use crate::applier::{Applier, TargetVersion};
use crate::job::DUPLICATE_ID;
use crate::verify::compare_all;
use crate::{Difference, Error, Problem};

type Unstorable = dynaport_catalog::UnstorableDocument<Id>;

/// The most that one round asks for. The answer is cut off at 16 MB.
const ROUND_IDS: usize = 2000;
const ROUND_ID_BYTES: usize = 4 * 1024 * 1024;

/// They are all named in one catalog record, and more than a few mean that the plan is wrong.
const MAX_UNSTORABLE: usize = 50;

/// Whether to read back what was written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadBack {
    No,
    Yes,
}

/// One document as the source has it now.
#[derive(Clone)]
struct SourceDocument {
    id: OwnedValue,
    locator: ItemKey,
    /// Unset if the source has none, or the plan has no place for it.
    stored: Option<(DocBuf, Stored)>,
    refusal: Option<String>,
}

pub(super) struct Synced {
    namespace: Namespace,
    settled: HashSet<ItemKey>,
    unstorable: Vec<Unstorable>,
}

/// `_id`s by their locators.
type PendingIds = BTreeMap<ItemKey, OwnedValue>;

impl LiveMigration<'_> {
    pub(super) async fn sync(
        &self,
        applier: &Applier,
        ids: Vec<OwnedValue>,
        check: ReadBack,
    ) -> Result<Synced, Error> {
        let namespace = applier.namespace();
        let mut synced =
            Synced { namespace: namespace.clone(), settled: HashSet::new(), unstorable: Vec::new() };
        let mut pending = locate(applier, ids)?;
        while !pending.is_empty() {
            let (mut taken, mut round) = (HashSet::new(), Vec::new());
            for reading in self.read(applier, &mut pending).await? {
                // A query is no snapshot. Of two documents with one key either may be the stale one, so the
                // second waits for a newer reading.
                if key_digests(&reading).any(|claim| taken.contains(&claim)) {
                    pending.insert(reading.locator, reading.id);
                    continue;
                }
                taken.extend(key_digests(&reading));
                synced.settled.insert(reading.locator.clone());
                synced.unstorable.extend(reading.refusal.clone().map(|reason| Unstorable {
                    namespace: namespace.clone(),
                    id: Id::from(reading.id.as_value()),
                    reason,
                }));
                round.push(reading);
            }
            if round.iter().any(|reading| reading.stored.is_none()) {
                self.require_undropped(namespace).await?;
            }
            if check == ReadBack::No {
                applier
                    .apply(round.into_iter().map(|reading| reading.into_version(applier)).collect(), &[])
                    .await?;
                continue;
            }
            applier
                .apply(round.iter().map(|reading| reading.clone().into_version(applier)).collect(), &[])
                .await?;
            if let Some((_, difference)) = self.differences(applier, round).await?.pop() {
                return Err(Error::Unmendable(Box::new(difference)));
            }
        }
        Ok(synced)
    }

    /// Every document of a dropped collection reads as deleted, and the drop's event may be batches away.
    async fn require_undropped(&self, namespace: &Namespace) -> Result<(), Error> {
        if self.allow_drop {
            return Ok(());
        }
        let (uuid, found) = tokio::join!(self.replica.uuid(namespace), self.catalog.definition(namespace));
        let (uuid, found) = (uuid?, found?);
        let copy = found.as_ref().and_then(|found| found.lifecycle.copy());
        if copy.is_none_or(|copy| copy.fingerprint == uuid_fingerprint(uuid.as_deref())) {
            return Ok(());
        }
        match uuid.zip(load_state(&self.catalog).await?) {
            Some((uuid, state)) if self.replica.has_moved(namespace, &uuid, &state.applied).await? => Ok(()),
            _ => Err(Error::Dropped(namespace.clone())),
        }
    }

    /// How the target differs from the source now. A difference may be a change that is on its way.
    pub(crate) async fn examine(
        &self,
        applier: &Applier,
        ids: Vec<OwnedValue>,
    ) -> Result<Vec<(OwnedValue, Difference)>, Error> {
        let (mut pending, mut differences) = (locate(applier, ids)?, Vec::new());
        while !pending.is_empty() {
            let round = self.read(applier, &mut pending).await?;
            differences.extend(self.differences(applier, round).await?);
        }
        Ok(differences)
    }

    /// Takes at least one `_id` from those that are pending, and reads them.
    async fn read(&self, applier: &Applier, pending: &mut PendingIds) -> Result<Vec<SourceDocument>, Error> {
        let (mut asked, mut bytes) = (PendingIds::new(), 0);
        while asked.len() < ROUND_IDS
            && bytes < ROUND_ID_BYTES
            && let Some((locator, id)) = pending.pop_first()
        {
            bytes += id.as_value().as_bytes().len();
            asked.insert(locator, id);
        }
        let ids = Vec::from_iter(asked.values().cloned());
        let (found, record_ids) = tokio::try_join!(
            self.replica.lookup(applier.namespace(), &ids),
            self.replica.record_ids(applier.namespace(), &ids)
        )?;
        let repeated = match found.is_complete {
            true => repeated(applier, &found.documents),
            // The other document of an `_id` may lie beyond the end of the answer.
            false => repeated(applier, &self.replica.existing(applier.namespace(), &ids).await?.documents),
        };
        let mut readings = Vec::with_capacity(asked.len());
        for document in found.documents {
            let locator = document.get("_id").and_then(|id| applier.locator(id));
            let Some((locator, id)) = locator.and_then(|locator| asked.remove_entry(&locator)) else {
                continue;
            };
            let stamp = Stamp(document.get("_id").map_or(0, |id| record_ids.of(&id.into())));
            let stored = match repeated.contains(&locator) {
                true => Err(DUPLICATE_ID.into()),
                false => applier.table.store(document.as_bytes(), stamp).map_err(|reason| reason.to_string()),
            };
            readings.push(match stored {
                Ok(stored) => SourceDocument { id, locator, stored: Some((document, stored)), refusal: None },
                Err(reason) => SourceDocument { id, locator, stored: None, refusal: Some(reason) },
            });
        }
        if found.is_complete {
            readings.extend(asked.into_iter().map(|(locator, id)| SourceDocument {
                id,
                locator,
                stored: None,
                refusal: None,
            }));
        } else {
            pending.extend(asked);
        }
        Ok(readings)
    }

    async fn differences(
        &self,
        applier: &Applier,
        readings: Vec<SourceDocument>,
    ) -> Result<Vec<(OwnedValue, Difference)>, Error> {
        let (present, absent): (Vec<_>, Vec<_>) =
            readings.into_iter().partition(|reading| reading.stored.is_some());
        let documents = present.iter().filter_map(|reading| reading.stored.as_ref());
        let documents: Vec<_> = documents.map(|(document, stored)| (document.as_bytes(), stored)).collect();
        let compared = compare_all(&self.context.dynamo, &applier.table, &applier.tables, &documents).await?;
        let mut problems = Vec::new();
        for (reading, compared) in present.iter().zip(compared) {
            problems.extend(compared.problems.into_iter().map(|problem| (reading.id.clone(), problem)));
        }

        let traces =
            applier.traces(&Vec::from_iter(absent.iter().map(|reading| reading.locator.clone()))).await?;
        let extra = absent.into_iter().filter(|reading| traces.contains(&reading.locator));
        problems
            .extend(extra.map(|reading| (reading.id, Problem::Extra { key: reading.locator.to_string() })));
        let described = problems.into_iter().map(|(id, problem)| {
            let difference = Difference {
                namespace: applier.namespace().clone(),
                id: Some(value_text(id.as_value())),
                problem,
            };
            (id, difference)
        });
        Ok(described.collect())
    }
}

impl Follower<'_> {
    /// Rewrites these documents, and fails unless they then read back as the source had them.
    pub async fn mend(&mut self, namespace: &Namespace, ids: Vec<OwnedValue>) -> Result<(), Error> {
        let Some(applier) = self.appliers.get(namespace).filter(|_| !ids.is_empty()) else { return Ok(()) };
        let synced = self.live.sync(applier, ids, ReadBack::Yes).await?;
        self.note(synced)?;
        self.save().await
    }

    pub(super) fn note(&mut self, Synced { namespace, settled, unstorable }: Synced) -> Result<(), Error> {
        let (applier, listed) = (&self.appliers[&namespace], &mut self.state.unstorable);
        for new in unstorable.iter().filter(|new| !listed.contains(new)) {
            self.live
                .context
                .observer
                .warn(&format!("{}. The target lacks it until it is changed or deleted", describe(new)));
        }
        let is_settled = |old: &Unstorable| {
            old.id.value().and_then(|id| applier.locator(id)).is_some_and(|key| settled.contains(&key))
        };
        listed.retain(|old| old.namespace != namespace || !is_settled(old));
        listed.extend(unstorable);
        match listed.get(MAX_UNSTORABLE) {
            Some(last) => Err(Error::TooManyUnstorable { most: MAX_UNSTORABLE, example: describe(last) }),
            None => Ok(()),
        }
    }
}

impl SourceDocument {
    fn into_version(self, applier: &Applier) -> TargetVersion {
        let (document, stored) = self.stored.unzip();
        applier.version(Some(self.locator), document.as_ref().map(DocBuf::as_bytes).zip(stored))
    }
}

fn locate(applier: &Applier, ids: Vec<OwnedValue>) -> Result<PendingIds, Error> {
    let unplaced = |id: &OwnedValue| Error::Unfollowable {
        namespace: applier.namespace().clone(),
        problem: format!(
            "the plan has no key for the _id {}; choose another key and start over",
            value_text(id.as_value())
        ),
    };
    ids.into_iter().map(|id| Ok((applier.locator(id.as_value()).ok_or_else(|| unplaced(&id))?, id))).collect()
}

/// The locators that several of these documents have. A sharded cluster keeps `_id` unique only within a shard.
fn repeated(applier: &Applier, documents: &[DocBuf]) -> HashSet<ItemKey> {
    let mut seen = HashSet::with_capacity(documents.len());
    let locators = documents.iter().filter_map(|document| applier.locator(document.get("_id")?));
    locators.filter_map(|locator| seen.replace(locator)).collect()
}

/// Digests of the keys that a document occupies. The item's is inverted, because it is in another table.
fn key_digests(reading: &SourceDocument) -> impl Iterator<Item = u128> {
    reading.stored.iter().flat_map(|(_, stored)| {
        stored.entries.iter().map(|entry| entry.key.digest()).chain([!stored.item.key.digest()])
    })
}
