//! Counters: items of the side table that hold how many documents have some values, or how many there are.
//!
//! A counter cannot be rebuilt by overwriting it, since writes go on. So each build has a [`Generation`], and an item
//! that is in its counts says so. The invariant is that *a generation's counters are the sum over the items that name
//! it*: whoever changes either changes both in one transaction, on condition of the item as it was read.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, Value};
use dynaport_mql::{Collation, Distinct, Path};
use sha2::{Digest, Sha256};

use crate::key::{self, Part, SEPARATOR};
use crate::plan::CounterPlan;
use crate::{Attribute, Expression, Item, ItemKey, KeyRange, SortRange, Stamp};

/// No entry's key begins like this, because `!` is escaped in an index's name.
const PREFIX: &str = "!count#";
const COUNT: &str = "$count";
const CHANGES: &str = "$changes";
const VALUE: &str = "$value";

/// The sort key of those documents that lack a counter's only field. No value is spelled so.
const MISSING: &str = "!#";
const SPELLING_BYTES: usize = 256;
const VALUE_BYTES: usize = 1024;

/// In how many counts a document may be. An update changes twice as many, in one transaction with its entries.
pub const MAX_COUNTS: usize = 32;

/// A random number that names one build of a collection's counters.
pub type Generation = NonZeroU32;

/// The counts of a collection's documents by some fields. With none it is their number.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// Its place in the plan.
    number: usize,
    pub fields: Vec<Path>,
    pub shards: u32,
    collation: Collation,
}

/// What to add to the counters of one generation.
#[derive(Clone, Debug)]
pub struct CountChanges {
    generation: Generation,
    changes: BTreeMap<ItemKey, (i64, Option<Arc<DocBuf>>)>,
}

/// A counter as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredCount {
    pub key: ItemKey,
    pub count: i64,
    /// How often it has been written.
    pub changes: u64,
    value: Option<DocBuf>,
}

/// The value that a counter of one field stands for.
pub enum CountedValue<'a> {
    Missing,
    Known(Value<'a>),
    TooLong,
}

impl Counter {
    pub(crate) fn new(number: usize, plan: &CounterPlan, fields: Vec<Path>, collation: &Collation) -> Self {
        Self { number, fields, shards: plan.shards, collation: collation.clone() }
    }

    /// Whether the documents that match an equality with this value are exactly those that are counted under it. Null
    /// also matches what is missing, and an array itself.
    pub fn tells(value: Value<'_>) -> bool {
        use Kind::*;
        matches!(value.kind(), Int32 | Int64 | Double | Decimal | String | ObjectId | Bool | Date | Binary)
    }

    /// How the sort keys begin of the counts for these values, one for each field.
    pub fn prefix(&self, values: &[Value<'_>]) -> String {
        let mut spelled = String::new();
        for value in values {
            key::push_value(&mut spelled, *value, &self.collation);
            spelled.push(SEPARATOR);
        }
        spelled.pop();
        format!("{}{SEPARATOR}", key::fit(spelled, SPELLING_BYTES))
    }

    /// One for each shard. Without a prefix they hold all of its counts.
    pub fn ranges(&self, generation: Generation, prefix: Option<&str>) -> Vec<KeyRange> {
        let sort = prefix.map_or(SortRange::All, |prefix| SortRange::BeginsWith(prefix.into()));
        let range = |shard| KeyRange {
            partition: format!("{}{SEPARATOR}{shard}", self.name(generation)),
            sort: sort.clone(),
        };
        (0..self.shards).map(range).collect()
    }

    fn name(&self, generation: Generation) -> String {
        format!("{PREFIX}{generation}{SEPARATOR}{}", self.number)
    }

    /// A document stays in one shard, so each shard's count is true by itself, whenever it is read.
    fn partition(&self, generation: Generation, doc: Doc<'_>) -> String {
        let (mut partition, shard) =
            (self.name(generation), Part::Shard { count: self.shards, of: vec![Path::id()] });
        let id = |_: &Path| Ok::<_, std::convert::Infallible>(doc.get("_id").unwrap_or(Value::NULL));
        let Ok(()) = key::push_parts(&mut partition, &[shard], &self.collation, Stamp::default(), id);
        partition
    }

    /// The sort keys of a document's counts, each with its value if `distinct` can use that. `None` for too many.
    fn counts_of(&self, doc: Doc<'_>) -> Option<Vec<(String, Option<DocBuf>)>> {
        let mut combinations = vec![Vec::new()];
        for field in &self.fields {
            let mut values = BTreeMap::new();
            Distinct::each_value(doc, field, &mut |value| {
                if values.len() <= MAX_COUNTS {
                    values.entry(self.prefix(&[value])).or_insert(value);
                }
            });
            if combinations.len() * values.len() > MAX_COUNTS {
                return None;
            }
            let extend = |known: &Vec<_>| {
                Vec::from_iter(values.values().map(|value| [&known[..], &[*value]].concat()))
            };
            combinations = combinations.iter().flat_map(extend).collect();
        }
        if let [only] = &self.fields[..]
            && matches!(only.names(), [name] if doc.get(name).is_none())
        {
            return Some(vec![(MISSING.into(), None)]);
        }
        let count = |values: Vec<Value<'_>>| match values[..] {
            // Equal values of different types are counted apart, so that `distinct` gives one that is still there.
            [only] => {
                let exact = Builder::new().with("", only).finish();
                let digest = hex::encode(&Sha256::digest(exact.as_bytes())[..4]);
                (
                    self.prefix(&values) + &digest,
                    Some(exact).filter(|exact| exact.as_bytes().len() <= VALUE_BYTES),
                )
            }
            _ => (self.prefix(&values), None),
        };
        Some(combinations.into_iter().map(count).collect())
    }
}

impl std::fmt::Display for Counter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.fields[..] {
            [] => f.write_str("counter of all documents"),
            fields => {
                write!(f, "counters by {}", Vec::from_iter(fields.iter().map(Path::to_string)).join(", "))
            }
        }
    }
}

/// In how many counts a document is. `None` if that is more than [`MAX_COUNTS`].
pub fn counts_of(counters: &[Counter], doc: Doc<'_>) -> Option<usize> {
    let each = counters.iter().map(|counter| Some(counter.counts_of(doc)?.len()));
    each.sum::<Option<usize>>().filter(|counts| *counts <= MAX_COUNTS)
}

/// Whether a side item is a counter, of any generation.
pub fn is_counter(key: &ItemKey) -> bool {
    key.partition.starts_with(PREFIX)
}

impl CountChanges {
    pub fn new(generation: Generation) -> Self {
        Self { generation, changes: BTreeMap::new() }
    }

    /// Counts a document in, or with a `step` of -1 out.
    pub fn count(&mut self, counters: &[Counter], doc: Doc<'_>, step: i64) {
        for counter in counters {
            let partition = counter.partition(self.generation, doc);
            for (sort, value) in counter.counts_of(doc).unwrap_or_default() {
                let key = ItemKey { partition: partition.clone(), sort: Some(sort) };
                self.changes.entry(key).or_insert((0, value.map(Arc::new))).0 += step;
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (key, (step, value)) in &other.changes {
            self.changes.entry(key.clone()).or_insert((0, value.clone())).0 += step;
        }
    }

    /// The counters that change, and by how much.
    pub fn steps(&self) -> impl Iterator<Item = (&ItemKey, i64)> {
        self.changes.iter().map(|(key, (step, _))| (key, *step)).filter(|(_, step)| *step != 0)
    }

    /// The update of each.
    pub fn updates(&self) -> impl Iterator<Item = (ItemKey, Expression)> {
        self.steps().map(|(key, step)| {
            let mut update = Expression::default();
            let zero = update.value(Attribute::Number("0".into()));
            for (attribute, step) in [(COUNT, step), (CHANGES, 1)] {
                let (name, step) =
                    (update.name(attribute), update.value(Attribute::Number(step.to_string())));
                update.set(&name, &format!("if_not_exists({name}, {zero}) + {step}"));
            }
            if let (_, Some(value)) = &self.changes[key] {
                let (name, value) =
                    (update.name(VALUE), update.value(Attribute::Binary(value.as_bytes().into())));
                update.set(&name, &value);
            }
            (key.clone(), update)
        })
    }
}

impl StoredCount {
    /// `None` for a side item of another kind.
    pub fn of(item: &Item) -> Option<Self> {
        let value = match item.get(VALUE) {
            Some(Attribute::Binary(bson)) => DocBuf::parse(bson.clone()).ok(),
            _ => None,
        };
        Some(Self {
            key: ItemKey::of(item).filter(is_counter)?,
            count: item.get(COUNT).and_then(Attribute::as_integer).unwrap_or(0),
            changes: item.get(CHANGES).and_then(Attribute::as_integer).unwrap_or(0),
            value,
        })
    }

    pub fn value(&self) -> CountedValue<'_> {
        match self.value.as_ref().and_then(|exact| exact.get("")) {
            _ if self.key.sort.as_deref() == Some(MISSING) => CountedValue::Missing,
            value => value.map_or(CountedValue::TooLong, CountedValue::Known),
        }
    }

    /// The condition on which it can be deleted, if nothing needs it: it is zero, or of another generation.
    pub fn removal(&self, current: Option<Generation>) -> Option<Expression> {
        let mut condition = Expression::default();
        if current
            .is_some_and(|current| self.key.partition.starts_with(&format!("{PREFIX}{current}{SEPARATOR}")))
        {
            let (name, zero) = (condition.name(COUNT), condition.value(Attribute::Number("0".into())));
            condition.require(format!("{name} = {zero}"));
            return (self.count == 0).then_some(condition);
        }
        Some(condition)
    }
}
