//! What a collection's documents have been seen to do, as far as that bears on how it can be read.
//!
//! These facts are in the catalog and only ever get added to. A writer records a new one, and waits until every
//! gateway knows it, *before* it writes the document that makes it true. So a reader may rely on a fact's absence.

use std::collections::{BTreeMap, BTreeSet};

use dynaport_mql::raw::{Doc, Kind, Value};
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::index::IndexEntry;
use crate::plan::{CollectionPlan, IndexPlan, Storage};

/// The default knows nothing of any index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Observed {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_object_ids: bool,
    /// Whether any `_id` has been something else than an ObjectId.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_other_ids: bool,
    /// By name. Of an index that is not listed, the worst is assumed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub indexes: BTreeMap<String, IndexHistory>,
    /// The indexes whose entries have become checked ones.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub checked: BTreeSet<String>,
    /// The indexes, unknown to the application, that have had to leave a document out.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub incomplete: BTreeSet<String>,
    /// Whether a document has been in more counts than a transaction can change. That ends the counters.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_uncountable: bool,
    /// Whether a transaction has been too large for one request. Readers of ranges must then look out for the next.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_large_commits: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IndexHistory {
    /// The fields that have been, or lain in, arrays. MongoDB calls them multikey paths.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub arrays: BTreeSet<String>,
    /// Whether an update has taken a document from one key to another.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_moved: bool,
    /// A symbol has the key of a string.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_symbols: bool,
    /// A regular expression in a filter also matches a stored one that is spelled the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_regexes: bool,
}

impl Observed {
    /// Of a collection with no documents.
    pub fn of_empty(plan: &CollectionPlan) -> Self {
        let mut observed = Self::default();
        plan.indexes.iter().for_each(|index| observed.begin_index(index, plan));
        observed
    }

    /// Starts afresh on an index of `plan` that has no entries yet.
    pub fn begin_index(&mut self, index: &IndexPlan, plan: &CollectionPlan) {
        let exists = |name: &String| {
            name == dynaport_mql::ID_INDEX || plan.indexes.iter().any(|index| index.name == *name)
        };
        self.indexes.retain(|name, _| exists(name));
        self.checked.retain(exists);
        self.incomplete.retain(|name| exists(name) && *name != index.name);
        if index.storage == Storage::Entries {
            self.indexes.insert(index.name.clone(), IndexHistory::default());
            self.checked.remove(&index.name);
        }
        // Documents that expire are short-lived, so their writes are most of the bill. Checked entries halve that.
        let expires =
            |index: &IndexPlan| index.definition.spec().is_ok_and(|spec| spec.expire_after_seconds.is_some());
        if plan.indexes.iter().any(expires) {
            let is_open = |index: &&IndexPlan| {
                index.storage == Storage::Entries && index.checked.is_none() && !index.carries_fields()
            };
            self.checked.extend(plan.indexes.iter().filter(is_open).map(|index| index.name.clone()));
            self.checked.insert(dynaport_mql::ID_INDEX.into());
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds facts. An index that is not listed stays so, since its earlier documents were not looked at.
    pub fn merge(&mut self, news: &Self) {
        self.has_object_ids |= news.has_object_ids;
        self.has_other_ids |= news.has_other_ids;
        self.is_uncountable |= news.is_uncountable;
        self.has_large_commits |= news.has_large_commits;
        self.checked.extend(news.checked.iter().cloned());
        self.incomplete.extend(news.incomplete.iter().cloned());
        for (name, news) in &news.indexes {
            if let Some(history) = self.indexes.get_mut(name) {
                history.arrays.extend(news.arrays.iter().cloned());
                history.has_moved |= news.has_moved;
                history.has_symbols |= news.has_symbols;
                history.has_regexes |= news.has_regexes;
            }
        }
    }

    /// Adds what storing a document shows.
    pub fn learn(&mut self, table: &Table, doc: Doc<'_>) {
        let mut news = Self::default();
        self.look_at(table, doc, &mut news);
        self.merge(&news);
    }

    /// Adds to `news` what storing a document shows beyond these facts.
    pub fn look_at(&self, table: &Table, doc: Doc<'_>, news: &mut Self) {
        if table.plan().index_insertion {
            let is_object_id = doc.get("_id").is_some_and(|id| id.kind() == Kind::ObjectId);
            news.has_object_ids |= is_object_id && !self.has_object_ids;
            news.has_other_ids |= !is_object_id && !self.has_other_ids;
        }
        news.is_uncountable |=
            !self.is_uncountable && crate::counter::counts_of(table.counters(), doc).is_none();
        for index in table.indexes() {
            if !self.incomplete.contains(&*index.name) && index.leaves_out(doc) {
                news.incomplete.insert(index.name.to_string());
            }
        }
        for index in table.entry_indexes() {
            let Some(known) = self.indexes.get(&*index.name).filter(|_| index.spec.admits(doc)) else {
                continue;
            };
            for field in &index.spec.fields {
                let mut look_at = |value: Value<'_>| match value.kind() {
                    Kind::Symbol if !known.has_symbols => news.history(&index.name).has_symbols = true,
                    Kind::Regex if !known.has_regexes => news.history(&index.name).has_regexes = true,
                    _ => {}
                };
                match field.path.single(doc) {
                    Ok(value) => value.into_iter().for_each(look_at),
                    Err(_) => {
                        index.spec.keys(doc).iter().flatten().flatten().for_each(|value| look_at(*value));
                        let name = field.path.to_string();
                        if !known.arrays.contains(&name) {
                            news.history(&index.name).arrays.insert(name);
                        }
                    }
                }
            }
        }
    }

    /// The same for a document's change from one set of entries to another.
    pub fn look_at_change<'e>(
        &self,
        removed: impl IntoIterator<Item = &'e IndexEntry>,
        after: &[IndexEntry],
        news: &mut Self,
    ) {
        let still_in = BTreeSet::from_iter(after.iter().map(|entry| &entry.index));
        for IndexEntry { index, .. } in removed {
            if still_in.contains(index) && self.indexes.get(&**index).is_some_and(|known| !known.has_moved) {
                news.history(index).has_moved = true;
            }
        }
    }

    fn history(&mut self, index: &str) -> &mut IndexHistory {
        self.indexes.entry(index.into()).or_default()
    }
}
