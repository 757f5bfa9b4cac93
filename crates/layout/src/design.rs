//! The default design, for a collection or an index of which nothing is known: `_id` is the key, and an
//! index gets entries.

use dynaport_mql::{IndexDefinition, IndexField, IndexSpec, Namespace, Path};

use crate::names;
use crate::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};

/// Expiry times only rise, and DynamoDB cannot split a partition whose writes all land at one end.
const EXPIRY_SHARDS: u32 = 8;
/// A partition takes 1,000 writes a second at its rising end, and every range costs a Query for each shard.
const ID_SHARDS: u32 = 8;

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
            indexes: Vec::new(),
            sizing: None,
        }
    }

    /// Keyed by a shard and then by `_id`. A get is still one request, and the table can also give ranges of
    /// `_id`, and all of its documents in that order.
    pub fn in_id_order(self) -> Self {
        Self {
            partition_key: vec![KeyPart::shards(ID_SHARDS)],
            sort_key: vec![KeyPart::field("_id")],
            ..self
        }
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
            proposed: false,
            eventual: false,
            scalar: Vec::new(),
        }
    }

    /// Where an unplaced index goes in a table keyed by `_id`. One that DynamoDB has no equivalent of stays unplaced.
    pub fn placed_by_default(self) -> Self {
        let Ok(spec) = self.definition.spec() else { return self };
        let (partition_key, sort_key) = match spec {
            IndexSpec { fields, unique: false, .. }
                if fields.iter().all(|field| field.path == Path::id()) =>
            {
                return Self { storage: Storage::Key, ..self };
            }
            // Expiry reads by time alone.
            IndexSpec { fields, unique: false, expire_after_seconds: Some(_), .. } => {
                (vec![KeyPart::shards(EXPIRY_SHARDS)], KeyPart::sorting(fields))
            }
            IndexSpec { fields, .. } => {
                (vec![KeyPart::field(fields[0].path.to_string())], KeyPart::sorting(&fields[1..]))
            }
        };
        Self { storage: Storage::Entries, partition_key, sort_key, ..self }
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
}
