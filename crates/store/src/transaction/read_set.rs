//! What a transaction has read: items with their states, and the queries that found them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use dynaport_layout::{Item, ItemKey, Revision, side};
use dynaport_mql::{Code, Error, ID_INDEX, Namespace};
use dynaport_query::route::{Method, Via};
use tokio::time::Instant;

use super::conflict;
use crate::Result;
use crate::catalog_cache::CollectionMeta;
use crate::exec::{Row, Selection};
use crate::write::Address;

/// Items and queries together. Each is remembered until the commit, and read again.
const MAX_READS: usize = 4_000_000;
/// Documents that filters have rejected. Each takes a digest.
const MAX_REJECTED: usize = 1_000_000;
/// About a hundred separate reads of one document, or twenty queries.
const MAX_REVALIDATED: usize = 5000;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ItemState {
    Absent,
    Document(Revision),
    /// Of a unique index, with its owner.
    Entry(Option<ItemKey>),
}

#[derive(Default)]
pub(super) struct ReadSet {
    pub items: HashMap<Address, ItemState>,
    pub ranges: Vec<QueryRead>,
    /// The collections that it writes to, and that do not exist yet.
    pub planned: BTreeMap<Namespace, Arc<CollectionMeta>>,
    /// When it last read an item, or an absence, that it had not read before.
    pub learned_at: Option<Instant>,
    /// The value of `learned_at` up to which its reads have been validated.
    pub validated_at: Option<Instant>,
    rejected: usize,
    /// How many items its validations have read again in all. A query counts as several.
    pub revalidated: usize,
    /// Each stream of rows that is open holds a clone.
    pub open_streams: Arc<()>,
}

/// One query, as far as it has been read.
#[derive(Clone)]
pub(super) struct QueryRead {
    /// Outside the transaction. It has no `meta` if the collection did not exist.
    pub selection: Selection,
    /// The keys of its matches, in order.
    pub matches: Vec<ItemKey>,
    pub has_ended: bool,
    /// Whether its filter calls `$rand`.
    pub is_random: bool,
    /// The [`digest`] of each document that it read and that did not match.
    pub rejected: HashSet<u64>,
    /// If it reads nothing but these keys, each of which holds one document at most.
    pub lookup: Option<KeyLookup>,
}

#[derive(Clone)]
pub(super) struct KeyLookup {
    table: Arc<str>,
    keys: BTreeSet<ItemKey>,
    is_in_index: bool,
    /// Whether each key stands for one `_id`.
    pub is_by_id: bool,
}

/// What has to be shown of a range, beyond that its matches are unchanged.
pub(super) enum RequiredCheck {
    Nothing,
    /// That no document at these addresses matches.
    NoMatch(Vec<Address>),
    /// That a unique index has no entries at these addresses.
    NoEntry(Vec<Address>),
    /// That it gives the same matches when it is read again.
    Rerun,
}

impl ItemState {
    pub fn of(item: Option<&Item>, is_entry: bool) -> Self {
        match item {
            None => Self::Absent,
            Some(entry) if is_entry => Self::Entry(side::owner(entry)),
            Some(item) => Self::Document(Revision::of(item)),
        }
    }

    pub fn is_that_of(&self, item: Option<&Item>) -> bool {
        *self == Self::of(item, matches!(self, Self::Entry(_)))
    }
}

impl ReadSet {
    pub fn is_validated(&self) -> bool {
        self.learned_at == self.validated_at
    }

    /// Whether validating before each answer has become quadratic.
    pub fn is_costly(&self) -> bool {
        self.revalidated > MAX_REVALIDATED.max(16 * self.items.len())
    }

    /// Fails if the item was seen in another state before.
    pub fn note_item(&mut self, address: Address, state: ItemState) -> Result<()> {
        match self.items.get(&address) {
            Some(known) if *known == state => Ok(()),
            Some(_) => Err(conflict()),
            None => {
                self.items.insert(address, state);
                self.learn();
                self.check_size()
            }
        }
    }

    /// Gives the range's number.
    pub fn open_range(&mut self, selection: Selection) -> Result<usize> {
        let lookup = KeyLookup::of(&selection);
        let is_random = selection.plan.filter.is_random();
        let (matches, rejected) = Default::default();
        self.ranges.push(QueryRead { selection, matches, has_ended: false, is_random, rejected, lookup });
        self.check_size().map(|()| self.ranges.len() - 1)
    }

    /// Notes a range's next match, or with `None` its end.
    pub fn note_match(&mut self, number: usize, row: Option<&Row>) -> Result<()> {
        let range = &mut self.ranges[number];
        range.matches.extend(row.map(|row| row.key.clone()));
        range.has_ended = row.is_none();
        let table = range.selection.meta.as_ref().map(|meta| meta.tables.main.clone());
        if range.shows_absence() {
            self.learn();
        }
        let Some((table, row)) = table.zip(row) else { return Ok(()) };
        self.note_item((table, row.key.clone()), ItemState::Document(row.revision.clone()))
    }

    pub fn note_rejected(&mut self, number: usize, row: &Row) -> Result<()> {
        self.rejected += usize::from(self.ranges[number].rejected.insert(digest(row)));
        self.check_size()
    }

    fn learn(&mut self) {
        // Strictly later, even on a clock that has not moved.
        let next = self.learned_at.map(|last| last + std::time::Duration::from_nanos(1));
        self.learned_at = next.max(Some(Instant::now()));
    }

    fn check_size(&self) -> Result<()> {
        let limit = if self.items.len() + self.ranges.len() > MAX_READS {
            format!("{MAX_READS} documents and queries")
        } else if self.rejected > MAX_REJECTED {
            format!("{MAX_REJECTED} documents that do not match; add an index")
        } else {
            return Ok(());
        };
        Err(Error::new(Code::TransactionTooLarge, format!("a transaction may read {limit}")))
    }
}

impl QueryRead {
    /// Whether what it has given implies that there are no other matches: at all, or earlier in its order.
    fn shows_absence(&self) -> bool {
        let is_full = self.lookup.as_ref().is_some_and(|lookup| lookup.keys.len() == self.matches.len());
        let is_ordered = !self.selection.plan.order.is_empty() && !self.matches.is_empty();
        // A filter with `$rand` may leave out any document.
        (self.has_ended || is_ordered) && !is_full && !self.is_random
    }

    pub fn required_check(&self) -> RequiredCheck {
        if !self.shows_absence() {
            return RequiredCheck::Nothing;
        }
        let is_cut =
            self.selection.plan.operation.limit.is_some_and(|limit| self.matches.len() as u64 >= limit);
        let Some(lookup) = self.lookup.as_ref().filter(|_| self.has_ended && !is_cut) else {
            return RequiredCheck::Rerun;
        };
        let found = HashSet::<&ItemKey>::from_iter(&self.matches);
        let missing = lookup.keys.iter().filter(|key| !found.contains(key));
        let missing = missing.map(|key| (lookup.table.clone(), key.clone())).collect();
        match lookup.is_in_index {
            false => RequiredCheck::NoMatch(missing),
            true if self.matches.is_empty() && self.rejected.is_empty() => RequiredCheck::NoEntry(missing),
            true => RequiredCheck::Rerun,
        }
    }
}

impl KeyLookup {
    pub fn of(selection: &Selection) -> Option<Self> {
        let (meta, route) = selection.meta.as_ref().zip(selection.route())?;
        let [access] = &route.accesses[..] else { return None };
        let Method::Get(keys) = &access.method else { return None };
        let is_in_index = matches!(access.via, Via::Entries(_));
        let table = if is_in_index { &meta.tables.side } else { &meta.tables.main };
        let is_by_id = access.via.index().map_or(!meta.read.key().can_move(), |index| index == ID_INDEX);
        Some(Self { table: table.clone(), keys: keys.iter().cloned().collect(), is_in_index, is_by_id })
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.keys.iter().map(|key| (self.table.clone(), key.clone())).collect()
    }
}

/// Stands for one version of one item.
pub(super) fn digest(row: &Row) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&row.key, &row.revision).hash(&mut hasher);
    hasher.finish()
}
