//! One plan of every kind, over the fields of [`super::awkward`].

use dynaport_layout::Table;

pub const COLLATION: &str = "{locale: 'en', strength: 2}";

const TABLE_KEYS: &[&str] = &[
    "partition_key = ['_id']",
    "partition_key = ['a']; sort_key = ['b', 't']",
    "partition_key = ['a', 'b']; sort_key = ['t']",
    "partition_key = ['a.x']; sort_key = [{field = 'b', descending = true}, 't']",
    "partition_key = ['b']; sort_key = [{field = 't', descending = true}]",
    "partition_key = [{field = 't', bucket = 'day'}]; sort_key = ['t']",
    "partition_key = ['b', {field = 't', bucket = 'year', descending = true}]; sort_key = ['a']",
    "partition_key = [{field = 't', bucket = 'hour'}]; sort_key = ['_id']",
    "partition_key = ['b']; sort_key = [{field = 't', bucket = 'month'}, 't']",
    "partition_key = [{shards = 1}]; sort_key = [{field = 't', bucket = 'day', descending = true}, 'b']",
    "partition_key = [{shards = 3}]; sort_key = ['_id']",
    "partition_key = [{shards = 3, of = ['b']}]; sort_key = ['_id']",
    "partition_key = [{shards = 2}]; sort_key = [{field = 'b', descending = true}]",
    "partition_key = ['a']; sort_key = [{shards = 2, of = ['b']}, 't']",
];

/// An index's definition, and its other settings. The table is keyed by `b`.
const INDEXES: &[(&str, &str)] = &[
    ("key: {b: 1, t: 1}", "storage = 'lsi'; sort_key = ['t']"),
    ("key: {b: 1, a: 1}, sparse: true", "storage = 'lsi'; sort_key = ['a']; projection = ['a']"),
    ("key: {b: 1, a: 1}, COLLATED", "storage = 'lsi'; sort_key = ['a']"),
    ("key: {a: 1, t: 1}", "storage = 'gsi'; eventual = true; partition_key = ['a']; sort_key = ['t']"),
    ("key: {t: 1}, sparse: true", "storage = 'gsi'; eventual = true; partition_key = ['t']"),
    ("key: {a: 1}", "storage = 'entries'; partition_key = ['a']"),
    ("key: {a: 1}", "storage = 'entries'; sort_key = ['a']"),
    ("key: {a: -1}", "storage = 'entries'; sort_key = [{field = 'a', descending = true}]"),
    ("key: {a: 1}", "storage = 'entries'; sort_key = ['a']; scalar = ['a']"),
    ("key: {a: 1}, sparse: true", "storage = 'entries'; sort_key = ['a']"),
    ("key: {a: 1}, COLLATED", "storage = 'entries'; sort_key = ['a']; scalar = ['a']"),
    ("key: {a: 1}, unique: true", "storage = 'entries'; partition_key = ['a']"),
    (
        "key: {a: 1, t: 1}, unique: true, COLLATED",
        "storage = 'entries'; partition_key = ['a']; sort_key = ['t']",
    ),
    ("key: {a: 1, t: 1}", "storage = 'entries'; partition_key = ['a']; sort_key = ['t']; scalar = ['t']"),
    ("key: {t: 1, a: 1}, sparse: true", "storage = 'entries'; sort_key = ['t', 'a']; scalar = ['t']"),
    ("key: {t: 1}", "storage = 'entries'; partition_key = [{shards = 4}]; sort_key = ['t']"),
    ("key: {t: 1}", "storage = 'entries'; partition_key = [{field = 't', bucket = 'month'}]; scalar = ['t']"),
    ("key: {'a.x': 1}", "storage = 'entries'; sort_key = ['a.x']"),
    ("key: {'a.x': 1}, sparse: true", "storage = 'entries'; sort_key = ['a.x']"),
    ("key: {'a.x': 1, 'a.y': 1}", "storage = 'entries'; partition_key = ['a.x']; sort_key = ['a.y']"),
    ("key: {a: 1, 'a.x': 1}", "storage = 'entries'; sort_key = ['a', 'a.x']"),
    ("key: {t: 1, 'a.0': 1}", "storage = 'entries'; sort_key = ['t', 'a.0']; scalar = ['a.0']"),
    (
        "key: {t: 1}, partialFilterExpression: {'a.0': {$exists: true}}",
        "storage = 'entries'; sort_key = ['t']",
    ),
    ("key: {t: 1}, partialFilterExpression: {a: {$gt: 1}}", "storage = 'entries'; sort_key = ['t']"),
    ("key: {t: 1}, partialFilterExpression: {a: {$lte: 'ef'}}", "storage = 'entries'; sort_key = ['t']"),
    (
        "key: {t: 1}, partialFilterExpression: {a: {$gte: 'E'}}, COLLATED",
        "storage = 'entries'; sort_key = ['t']",
    ),
    ("key: {a: 1}, partialFilterExpression: {a: {$type: 'number'}}", "storage = 'entries'; sort_key = ['a']"),
    (
        "key: {t: 1}, partialFilterExpression: {'a.x': {$exists: true}}",
        "storage = 'entries'; sort_key = ['t']",
    ),
    (
        "key: {t: 1}, partialFilterExpression: {$or: [{a: null}, {a: {$in: [1, 2, 'e']}}]}",
        "storage = 'gsi'; eventual = true; partition_key = [{shards = 2}]; sort_key = ['t']",
    ),
];

/// Each plan's text, and its table.
pub fn all() -> Vec<(String, Table)> {
    let indexed = INDEXES.iter().map(|(definition, settings)| {
        let definition = definition.replace("COLLATED", &format!("collation: {COLLATION}"));
        format!("partition_key = ['b']; [[index]]; name = 'i'; definition = \"{{{definition}}}\"; {settings}")
    });
    let collated =
        format!("options = \"{{collation: {COLLATION}}}\"; partition_key = ['a']; sort_key = ['b']");
    let plans = TABLE_KEYS.iter().map(ToString::to_string).chain([collated]).chain(indexed);
    plans.map(|plan| (plan.clone(), planned(&plan.replace("; ", "\n")))).collect()
}

/// From a collection's part of `plan.toml`, less its names.
fn planned(settings: &str) -> Table {
    let plan = format!("namespace = 'shop.orders'\ntable = 'shop.orders'\n{settings}");
    Table::new(&toml::from_str(&plan).unwrap_or_else(|error| panic!("{plan}\n{error}"))).unwrap()
}
