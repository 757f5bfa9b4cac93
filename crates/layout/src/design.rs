//! The default design, for a collection or an index of which nothing is known.
//!
//! DynamoDB orders items only within a partition key. So a key that must give ranges and sorts is a shard, and then
//! the whole of MongoDB's key. The shard is a hash of the first field: an equality is one request, and a range is one
//! for each shard.

use dynaport_mql::raw::{Builder, DocBuf, Value};
use dynaport_mql::{
    ComputedIndex, IndexDefinition, IndexField, IndexSpec, IndexType, Namespace, Path, json, options,
};

use crate::names;
use crate::plan::{Bucket, CollectionPlan, IndexPlan, KeyPart, Storage};

/// A partition takes 1,000 writes a second at its rising end, and every range costs a Query for each shard.
pub const DEFAULT_SHARDS: u32 = 8;

impl CollectionPlan {
    /// A collection with no options or indexes. `is_taken` is asked about table names in lower case:
    /// tables that differ only in case are legal, but too easy to confuse.
    pub fn by_id(namespace: &Namespace, is_taken: impl Fn(&str) -> bool) -> Self {
        let name = namespace.to_string();
        let mut choices = std::iter::successors(Some(name), |name| Some(names::escaped(name)));
        let table = choices.find(|name| names::is_valid_table(name) && !is_taken(&name.to_ascii_lowercase()));
        Self {
            namespace: namespace.clone(),
            table: table.expect("the names never run out"),
            options: None,
            partition_key: vec![KeyPart::field("_id")],
            sort_key: Vec::new(),
            index_id: true,
            index_insertion: false,
            eventual: false,
            indexes: Vec::new(),
            counters: Vec::new(),
            sizing: None,
        }
    }

    /// Keyed by a shard and then by `_id`. A get is still one request, and the table can also give ranges of
    /// `_id`, and all of its documents in the order of insertion.
    pub fn in_id_order(self) -> Self {
        Self {
            partition_key: vec![KeyPart::shards(DEFAULT_SHARDS)],
            sort_key: vec![KeyPart::field("_id")],
            index_insertion: true,
            ..self
        }
    }

    /// [In the order of `_id`](Self::in_id_order), unless it is a time series. That is keyed by its source and a bucket of
    /// time, and then by the time itself. As in MongoDB, its `_id`s need not be unique.
    pub fn with_default_key(self) -> Self {
        let options = self.options_document();
        let Some(series) = options.get("timeseries").and_then(Value::as_document) else {
            return self.in_id_order();
        };
        let text = |name| series.get(name).and_then(Value::as_str);
        let Some(time) = text("timeField") else { return self.in_id_order() };
        let bucket = match text("granularity") {
            Some("hours") => Bucket::Year,
            Some("minutes") => Bucket::Month,
            _ => Bucket::Day,
        };
        let source = text("metaField").map_or_else(|| KeyPart::shards(DEFAULT_SHARDS), KeyPart::field);
        Self {
            partition_key: vec![
                source,
                KeyPart::Field { field: time.into(), bucket: Some(bucket), descending: false },
            ],
            sort_key: vec![KeyPart::field(time), KeyPart::field("_id")],
            index_id: false,
            ..self
        }
    }

    /// Whether its table takes every document that MongoDB would, because no key but those of entries has another field.
    pub fn is_keyed_by_id(&self) -> bool {
        let is_of_id = |part: &KeyPart| match part {
            KeyPart::Field { field, .. } => field == "_id",
            KeyPart::Shard { of, .. } => *of == ["_id"],
        };
        self.partition_key.iter().chain(&self.sort_key).all(is_of_id)
            && self.indexes.iter().all(|index| !matches!(index.storage, Storage::Lsi | Storage::Gsi))
    }

    pub fn options_document(&self) -> DocBuf {
        let bson = self.options.as_deref().and_then(|text| json::parse_document(text).ok());
        bson.and_then(|bson| DocBuf::parse(bson).ok()).unwrap_or_default()
    }

    /// With the TTL index that stands for the `expireAfterSeconds` of a time series or a clustered collection, if it has
    /// that option, and otherwise without.
    pub fn with_implied_expiry(mut self) -> Self {
        const NAME: &str = "expireAfterSeconds (of the collection)";
        let given = self.options_document();
        let definition =
            options::integer(given.as_doc(), "expireAfterSeconds").ok().flatten().map(|seconds| {
                let time = given
                    .get("timeseries")
                    .and_then(|series| series.as_document()?.get("timeField")?.as_str());
                let key = Builder::new().with(time.unwrap_or("_id"), 1).finish();
                IndexDefinition::from(
                    Builder::new().with("key", key).with("expireAfterSeconds", seconds).finish(),
                )
            });
        self.indexes.retain(|index| index.name != NAME || Some(&index.definition) == definition.as_ref());
        let lacking = definition.filter(|_| self.indexes.iter().all(|index| index.name != NAME));
        self.indexes.extend(
            lacking.map(|definition| IndexPlan {
                proposed: true,
                ..IndexPlan::unplaced(NAME.into(), definition)
            }),
        );
        self
    }
}

impl IndexPlan {
    /// An index as MongoDB declares it, with no storage chosen.
    pub fn unplaced(name: String, definition: IndexDefinition) -> Self {
        Self {
            name,
            definition,
            storage: Storage::None,
            partition_key: Vec::new(),
            sort_key: Vec::new(),
            projection: None,
            omit: None,
            checked: None,
            proposed: false,
            eventual: false,
            scalar: Vec::new(),
        }
    }

    /// Where an unplaced index goes in a table keyed by `_id`. One that DynamoDB has no equivalent of stays unplaced.
    pub fn placed_by_default(self) -> Self {
        let Ok(spec) = self.definition.spec() else { return self };
        let (fields, first) = (&spec.fields, spec.fields[0].path.to_string());
        if let Some(index) = spec.as_computed() {
            let parts = KeyPart::sorting(fields);
            let (partition_key, sorted) = match index {
                ComputedIndex::Text(_) => (parts, Vec::new()),
                ComputedIndex::Geo(_) => (parts[..1].into(), parts[1..].into()),
                ComputedIndex::Wildcard(_) => (
                    vec![KeyPart::Shard { shards: DEFAULT_SHARDS, of: vec![fields[1].path.to_string()] }],
                    parts,
                ),
            };
            let sort_key = [sorted, vec![KeyPart::ties(&[])]].concat();
            // A document can have any number of them, and each is checked against its item anyway.
            return Self { storage: Storage::Entries, partition_key, sort_key, checked: Some(true), ..self };
        }
        let has_id = fields.iter().any(|field| field.path == Path::id());
        let (partition, ordered) = match spec {
            IndexSpec { unique: false, .. } if has_id && fields.len() == 1 => {
                return Self { storage: Storage::Key, ..self };
            }
            // MongoDB's has no order to give.
            IndexSpec { kind: IndexType::Hashed, .. }
                if self
                    .definition
                    .key_pattern()
                    .values()
                    .next()
                    .is_some_and(|kind| kind.as_str().is_some()) =>
            {
                (KeyPart::field(first), &fields[1..])
            }
            // Many documents can expire at one time, and nothing asks for a time by equality.
            IndexSpec { unique: false, expire_after_seconds: Some(_), .. } => {
                (KeyPart::shards(DEFAULT_SHARDS), &fields[..])
            }
            _ => (KeyPart::Shard { shards: DEFAULT_SHARDS, of: vec![first] }, &fields[..]),
        };
        let ties = (!spec.unique && !has_id).then(|| KeyPart::ties(ordered));
        let sort_key = KeyPart::sorting(ordered).into_iter().chain(ties).collect();
        Self { storage: Storage::Entries, partition_key: vec![partition], sort_key, ..self }
    }
}

impl KeyPart {
    /// A query can read a sort key backwards, so only a change of direction has to be stored.
    pub fn sorting(fields: &[IndexField]) -> Vec<Self> {
        let part = |field: &IndexField| KeyPart::Field {
            field: field.path.to_string(),
            bucket: None,
            descending: field.descending != fields[0].descending,
        };
        fields.iter().map(part).collect()
    }

    /// What follows [`sorting`](Self::sorting), so that ties come oldest first when read in the fields' own order.
    pub fn ties(fields: &[IndexField]) -> Self {
        Self::insertion(fields.first().is_some_and(|first| first.descending))
    }
}
