//! A reading of the source before anything is written.
//!
//! Batch writes have no conditions, so of two documents with one key DynamoDB would keep either, without
//! a word. The survey finds such pairs first: it sorts a digest of everything that must be unique, and
//! only if two are equal does it read again, to see whose they are. As in `mongorestore`, the first
//! document wins. It also finds a damaged file while there are no tables to clean up.
//!
//! A live server is not read for this, as long as it enforces every constraint itself.

use std::collections::HashMap;
use std::path::Path;

use dynaport_layout::{Table, UniqueValue};
use dynaport_mongo::{Collection, Position, Range, ReadScope, Record, Slice, Source};
use dynaport_planner::source_enforces;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use crate::id::id_text;
use crate::marks::Marks;
use crate::sorter::Sorter;
use crate::{Error, Observer};

/// Duplicates are remembered in memory. A source with more than this is not the one that was meant.
const MAX_REPEATS: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Survey {
    /// Of a file's documents, or of a live collection's identity.
    pub fingerprint: String,
    /// An estimate, for a live source.
    pub documents: Option<u64>,
    /// How many have no place under the plan.
    pub unstorable: u64,
    /// The documents that lose to an earlier one, each with the reason.
    pub duplicates: HashMap<Position, String>,
    /// Where its file can be cut.
    pub marks: Marks,
}

impl Survey {
    pub fn unread(collection: &Collection) -> Self {
        Self {
            fingerprint: live_fingerprint(collection),
            documents: collection.estimated_documents,
            ..Self::default()
        }
    }
}

pub fn live_fingerprint(collection: &Collection) -> String {
    uuid_fingerprint(collection.uuid.as_deref())
}

pub fn uuid_fingerprint(uuid: Option<&str>) -> String {
    format!("live {}", uuid.unwrap_or_default())
}

pub async fn survey(
    source: &Source,
    tables: &[Table],
    scratch: &Path,
    observer: &dyn Observer,
) -> Result<Vec<Survey>, Error> {
    let collections: HashMap<_, _> =
        source.collections().iter().map(|collection| (&collection.namespace, collection)).collect();
    let mut surveys = Vec::new();
    let mut to_read = Vec::new();
    for (number, table) in tables.iter().enumerate() {
        let collection = collections[&table.plan().namespace];
        surveys.push(Survey::unread(collection));
        if !(source.is_live() && source_enforces(table, collection)) {
            surveys[number].documents = Some(0);
            to_read.push(number);
        }
    }
    if to_read.is_empty() {
        return Ok(surveys);
    }

    let scan = SurveyScan { source, tables, observer };
    let mut digests = Sorter::new(scratch);
    let mut contents = vec![Xxh3Default::new(); tables.len()];
    let can_seek = |table: &Table| Ok(source.reach(&table.plan().namespace)? == ReadScope::Direct);
    let can_seek = tables.iter().map(can_seek).collect::<Result<Vec<_>, Error>>()?;
    let first_pass = scan.each("Reading", &to_read, |number, record| {
        contents[number].update(&record.bson);
        if can_seek[number] {
            surveys[number].marks.pass(record);
        }
        *surveys[number].documents.get_or_insert(0) += 1;
        match tables[number].unique_values(&record.bson) {
            Ok(claims) => claims.iter().try_for_each(|claim| digests.push(digest(number, claim)))?,
            Err(_) => surveys[number].unstorable += 1,
        }
        Ok(())
    });
    first_pass.await?;
    if !source.is_live() {
        for (survey, content) in surveys.iter_mut().zip(contents) {
            survey.fingerprint = format!("{:032x}", content.digest128());
        }
    }

    let contested = repeated(digests)?;
    if !contested.is_empty() {
        scan.find_duplicates(&to_read, contested, &mut surveys).await?;
    }
    Ok(surveys)
}

/// Digests that occur more than once, each with the `_id` of the document that has taken it.
type RepeatedDigests = HashMap<u128, Option<String>>;

fn repeated(digests: Sorter) -> Result<RepeatedDigests, Error> {
    let (mut contested, mut previous, mut repeats) = (RepeatedDigests::new(), None, 0);
    for digest in digests.into_sorted()? {
        let digest = digest?;
        if previous.replace(digest) == Some(digest) {
            contested.insert(digest, None);
            repeats += 1;
        }
        if repeats > MAX_REPEATS {
            return Err(Error::TooManyDuplicates(MAX_REPEATS));
        }
    }
    Ok(contested)
}

/// Collections share the sorter, so each one's digests are salted with its number.
fn digest(collection: usize, claim: &UniqueValue<'_>) -> u128 {
    claim.digest ^ xxh3_128(&collection.to_le_bytes())
}

struct SurveyScan<'a> {
    source: &'a Source,
    tables: &'a [Table],
    observer: &'a dyn Observer,
}

impl SurveyScan<'_> {
    /// Reads each collection whole and in order, so that "first" means the same on every run.
    async fn each(
        &self,
        phase: &'static str,
        numbers: &[usize],
        mut visit: impl FnMut(usize, &Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.observer.begin(phase, None, 0);
        let whole = |&number: &usize| Slice {
            namespace: self.tables[number].plan().namespace.clone(),
            range: Range::default(),
            after: None,
        };
        let mut batches = self.source.read(numbers.iter().map(whole).collect());
        while let Some(batch) = batches.recv().await.transpose()? {
            batch.records.iter().try_for_each(|record| visit(numbers[batch.slice], record))?;
            self.observer.advance(batch.records.len() as u64);
        }
        Ok(())
    }

    /// A loser takes nothing, so a document that clashes only with losers is kept.
    async fn find_duplicates(
        &self,
        numbers: &[usize],
        mut contested: RepeatedDigests,
        surveys: &mut [Survey],
    ) -> Result<(), Error> {
        let second_pass = self.each("Finding duplicates", numbers, |number, record| {
            let table = &self.tables[number];
            let claims = table.unique_values(&record.bson).unwrap_or_default();
            let taken = claims.iter().find_map(|claim| Some((claim, contested.get(&digest(number, claim))?.as_ref()?)));
            let Some((claim, holder)) = taken else {
                for claim in &claims {
                    contested.entry(digest(number, claim)).and_modify(|holder| *holder = id_text(&record.bson));
                }
                return Ok(());
            };
            let reason = if claim.is_on_id() {
                format!("duplicate key: an earlier document has the _id {holder}")
            } else {
                format!("it violates the unique index `{}`: the earlier document with _id {holder} has the same key", claim.index)
            };
            surveys[number].duplicates.insert(record.position.clone(), reason);
            Ok(())
        });
        second_pass.await
    }
}
