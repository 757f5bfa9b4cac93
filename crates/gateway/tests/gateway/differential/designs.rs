//! One plan of each kind, over the fields of [`dynaport_testkit::Awkward`].

pub struct Design {
    pub name: &'static str,
    /// The keys and the planned indexes, as in `plan.toml`. Without them the first write makes the table.
    pub plan: Option<&'static str>,
    /// The fields of the planned keys, which most filters test and most sorts follow.
    pub keys: &'static [&'static str],
    /// The fields that uniqueness depends on.
    pub unique: &'static [&'static str],
}

/// Each seed declares some of these, whatever the plan. Unique and compound ones alternate, because of a
/// duplicate key and parallel arrays in one document, the fault in the older index is the one reported.
pub const INDEXES: &[&str] = &[
    "name: 'unique', key: {u: 1}, unique: true",
    "name: 'compound', key: {s: 1, n: -1}",
    "name: 'unique_multikey', key: {m: 1}, unique: true, sparse: true",
    "name: 'nested', key: {'d.x': 1, 'd.y': 1}",
    "name: 'unique_partial', key: {u: -1}, unique: true, partialFilterExpression: {m: {$gt: 10}}",
    "name: 'multikey', key: {a: 1}",
    "name: 'sparse', key: {'o.x': 1}, sparse: true",
    "name: 'partial', key: {n: 1}, partialFilterExpression: {n: {$gte: 1}}",
    "name: 'collated', key: {s: 1}, collation: {locale: 'en', strength: 2}",
];

pub const DEFAULT: Design = Design { name: "default", plan: None, keys: &["_id"], unique: &["u", "m"] };

/// Entries that carry fields, and checked ones.
pub const ENTRIES: Design = Design {
    name: "kinds of entry",
    plan: Some(
        "partition_key = ['_id']

        [[index]]
        name = 'covering'
        definition = '{key: {k: 1, t: 1}}'
        storage = 'entries'
        partition_key = ['k']
        sort_key = ['t', '$natural']
        omit = []

        [[index]]
        name = 'projected'
        definition = '{key: {u: 1, k: 1}}'
        storage = 'entries'
        partition_key = [{shards = 2, of = ['u']}]
        sort_key = ['u', 'k', '$natural']
        projection = ['n']

        [[index]]
        name = 'checked'
        definition = '{key: {t: 1}}'
        storage = 'entries'
        partition_key = [{shards = 2}]
        sort_key = ['t', '$natural']
        checked = true",
    ),
    keys: &["k", "t", "u"],
    unique: &["u", "m"],
};

/// Counters by a field, by two, by arrays and by a path through one.
pub const COUNTERS: Design = Design {
    name: "counters",
    plan: Some(
        "partition_key = ['_id']
        counter = [
            {fields = [], shards = 2},
            {fields = ['k']},
            {fields = ['k', 'u'], shards = 2},
            {fields = ['a']},
            {fields = ['d.x']},
        ]",
    ),
    keys: &["k", "u"],
    unique: &["u", "m"],
};

pub const COMPOSITE: Design = Design {
    name: "composite key",
    plan: Some(
        "partition_key = ['k']
        sort_key = ['t', 'u']

        [[index]]
        name = 'key'
        definition = '{key: {k: 1, t: 1, u: 1}, unique: true}'
        storage = 'key'",
    ),
    keys: &["k", "t", "u"],
    unique: &["k", "t", "u", "m"],
};

pub const LSI: Design = Design {
    name: "LSI",
    plan: Some(
        "partition_key = ['k']
        sort_key = ['_id']

        [[index]]
        name = 'by_time'
        definition = '{key: {k: 1, t: 1}}'
        storage = 'lsi'
        sort_key = ['t']

        [[index]]
        name = 'projected'
        definition = '{key: {k: 1, u: -1}}'
        storage = 'lsi'
        sort_key = [{field = 'u', descending = true}]
        projection = ['k', 'u', 'n']",
    ),
    keys: &["k", "t", "u"],
    unique: &["u", "m"],
};

/// One GSI is pinned for every command. The other, which lacks most fields, is for reads that accept lag.
pub const GSI: Design = Design {
    name: "GSI",
    plan: Some(
        "partition_key = ['_id']

        [[index]]
        name = 'pinned'
        definition = '{key: {k: 1, t: 1}}'
        storage = 'gsi'
        partition_key = ['k']
        sort_key = ['t']
        eventual = true

        [[index]]
        name = 'projected'
        definition = '{key: {t: 1, u: -1}}'
        storage = 'gsi'
        partition_key = [{shards = 2}]
        sort_key = ['t', {field = 'u', descending = true}]
        projection = ['t', 'u', 'n']",
    ),
    keys: &["k", "t", "u"],
    unique: &["u", "m"],
};

pub const BUCKETS: Design = Design {
    name: "buckets",
    plan: Some(
        "partition_key = ['k', {field = 't', bucket = 'day'}]
        sort_key = ['t']",
    ),
    keys: &["k", "t"],
    unique: &["u", "m"],
};

pub const SHARDS: Design = Design {
    name: "shards",
    plan: Some(
        "partition_key = ['k', {shards = 3}]
        sort_key = [{field = 't', descending = true}]

        [[index]]
        name = 'by_time'
        definition = '{key: {t: 1}}'
        storage = 'entries'
        partition_key = [{shards = 2}]
        sort_key = ['t']
        scalar = ['t']",
    ),
    keys: &["k", "t"],
    unique: &["u", "m"],
};
