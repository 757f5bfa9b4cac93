//! Index specifications and collection options, brought up to date.
//!
//! Before 3.4 MongoDB stored whatever it was given: `{a: ""}` as a key, `unique: 1`, misspelt options. The
//! rest of dynaport sees only what a current server would accept.

use bson::{Bson, Document};

const INDEX_FIELDS: &[&str] = &[
    "key",
    "name",
    "unique",
    "prepareUnique",
    "sparse",
    "hidden",
    "expireAfterSeconds",
    "partialFilterExpression",
    "collation",
    "wildcardProjection",
    "storageEngine",
    "weights",
    "default_language",
    "language_override",
    "textIndexVersion",
    "2dsphereIndexVersion",
    "coarsestIndexedLevel",
    "finestIndexedLevel",
    "bits",
    "min",
    "max",
    "bucketSize",
];

const COLLECTION_OPTIONS: &[&str] = &[
    "capped",
    "size",
    "max",
    "validator",
    "validationLevel",
    "validationAction",
    "collation",
    "viewOn",
    "pipeline",
    "timeseries",
    "clusteredIndex",
    "expireAfterSeconds",
    "changeStreamPreAndPostImages",
    "encryptedFields",
    "storageEngine",
    "indexOptionDefaults",
];

/// The server's own bookkeeping, which says nothing about the data and goes without a warning.
const BOOKKEEPING: &[&str] = &[
    "v",
    "ns",
    "background",
    "dropDups",
    "safe",
    "create",
    "flags",
    "autoIndexId",
    "usePowerOf2Sizes",
    "temp",
];

/// Options for which old servers took any value as a boolean.
const FLAGS: &[&str] = &["unique", "sparse", "capped"];

pub fn modern_options(options: Document, warn: &mut impl FnMut(String)) -> Document {
    let mut options = keep_known(options, COLLECTION_OPTIONS, |name| {
        warn(format!("the collection option `{name}` is unknown and was left out"));
    });
    if !options.contains_key("capped") {
        // On an ordinary collection these only reserved space.
        options.remove("size");
        options.remove("max");
    }
    options
}

pub fn modern_indexes(specs: Vec<Document>, warn: &mut impl FnMut(String)) -> Vec<Document> {
    let mut indexes: Vec<Document> = Vec::new();
    for spec in specs.into_iter().filter(|spec| !is_id_index(spec)) {
        let index = modern_index(spec, warn);
        match indexes.iter().find(|earlier| is_same_index(earlier, &index)) {
            Some(earlier) => {
                warn(format!("index {} repeats {} and was left out", name(&index), name(earlier)))
            }
            None => indexes.push(index),
        }
    }
    indexes
}

pub fn is_id_index(spec: &Document) -> bool {
    spec.get_str("name").is_ok_and(|name| name == dynaport_mql::ID_INDEX) || spec.contains_key("clustered")
}

/// The name of an index, quoted for a message.
pub fn name(index: &Document) -> String {
    format!("`{}`", index.get_str("name").unwrap_or_default())
}

fn modern_index(mut spec: Document, warn: &mut impl FnMut(String)) -> Document {
    let mut key = spec.get_document("key").cloned().unwrap_or_default();
    if spec.get_str("name").is_err() {
        let parts = key.iter().map(|(field, direction)| format!("{field}_{direction}").replace('"', ""));
        spec.insert("name", parts.collect::<Vec<_>>().join("_"));
    }
    let name = name(&spec);
    for (field, direction) in key.iter_mut().filter(|(_, direction)| !is_valid_direction(direction)) {
        warn(format!("index {name} has the legacy key value {direction} for `{field}`, read as ascending"));
        *direction = Bson::Int32(1);
    }
    spec.insert("key", key);
    keep_known(spec, INDEX_FIELDS, |option| {
        warn(format!("the option `{option}` of index {name} is unknown and was left out"));
    })
}

fn keep_known(fields: Document, known: &[&str], mut on_unknown: impl FnMut(&str)) -> Document {
    let mut kept = Document::new();
    for (name, value) in fields {
        if !known.contains(&name.as_str()) {
            if !BOOKKEEPING.contains(&name.as_str()) {
                on_unknown(&name);
            }
        } else if is_unset(&name, &value) {
            continue;
        } else if FLAGS.contains(&name.as_str()) {
            kept.insert(name, true);
        } else {
            kept.insert(name, value);
        }
    }
    kept
}

fn is_unset(name: &str, value: &Bson) -> bool {
    let is_false = *value == Bson::Boolean(false) || number(value) == Some(0.0);
    matches!(value, Bson::Null | Bson::Undefined) || FLAGS.contains(&name) && is_false
}

fn is_valid_direction(direction: &Bson) -> bool {
    match direction {
        Bson::String(index_type) => !index_type.is_empty(),
        other => number(other).is_some_and(|number| number.abs() > 0.0),
    }
}

/// Alike in all but name. Indexes that differ in any option, `unique` above all, are both kept.
fn is_same_index(a: &Document, b: &Document) -> bool {
    let is_option = |(field, _): &(&String, &Bson)| !matches!(field.as_str(), "name" | "key");
    let options_within =
        |a: &Document, b: &Document| a.iter().filter(is_option).all(|(k, v)| b.get(k) == Some(v));
    key_by_value(a).eq(key_by_value(b)) && options_within(a, b) && options_within(b, a)
}

/// The key pattern, with 1 and 1.0 made equal.
fn key_by_value(index: &Document) -> impl Iterator<Item = (&String, Option<f64>, Option<&str>)> {
    let key = index.get_document("key").into_iter().flatten();
    key.map(|(field, direction)| (field, number(direction), direction.as_str()))
}

pub fn number(value: &Bson) -> Option<f64> {
    match value {
        Bson::Int32(number) => Some(f64::from(*number)),
        Bson::Int64(number) => Some(*number as f64),
        Bson::Double(number) => Some(*number),
        Bson::Decimal128(number) => number.to_string().parse().ok(),
        _ => None,
    }
}
