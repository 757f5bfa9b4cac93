//! Keys are distinct for distinct values, and in MongoDB's order.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::convert::Infallible;

use bson::DateTime;
use dynaport_layout::Stamp;
use dynaport_layout::key::{MAX_PARTITION_BYTES, MAX_SORT_BYTES, Part, fit, push_parts};
use dynaport_layout::plan::Bucket;
use dynaport_mql::order::compare;
use dynaport_mql::raw::{OwnedValue, View};
use dynaport_mql::{Collation, Path};
use dynaport_testkit::values::{self, fields, from_bson, parsed, string};
use dynaport_testkit::{arbitrary, config};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::support::{bson, collation, key_of, read_back, table};

const BUCKETS: &[Option<Bucket>] =
    &[None, None, None, Some(Bucket::Hour), Some(Bucket::Day), Some(Bucket::Month), Some(Bucket::Year)];

const COLLATIONS: &[&str] = &[
    "{locale: 'simple'}",
    "{locale: 'simple'}",
    "{locale: 'en', strength: 2}",
    "{locale: 'de', strength: 5}",
    "{locale: 'en', strength: 1, alternate: 'shifted', numericOrdering: true}",
];

/// The part that reads the value at one position of a tuple.
#[derive(Clone, Copy, Debug)]
struct Column {
    bucket: Option<Bucket>,
    descending: bool,
}

impl Column {
    fn part(self, position: usize) -> Part {
        let (path, descending) = (Path::parse(&position.to_string()).unwrap(), self.descending);
        match self.bucket {
            Some(bucket) => Part::Bucket { path, bucket, descending },
            None => Part::Field { path, descending },
        }
    }

    fn compare(self, a: &OwnedValue, b: &OwnedValue, collation: &Collation) -> Ordering {
        let order = match (self.bucket, a.as_value().view(), b.as_value().view()) {
            (Some(bucket), View::Date(a), View::Date(b)) => period(a, bucket).cmp(&period(b, bucket)),
            _ => compare(a.as_value(), b.as_value(), collation),
        };
        if self.descending { order.reverse() } else { order }
    }
}

/// Dates before the year 0 share one bucket, and so do those after 9999.
fn period(millis: i64, bucket: Bucket) -> (Ordering, String) {
    let within = millis.clamp(-62_167_219_200_000, 253_402_300_799_999);
    let text = DateTime::from_millis(within).try_to_rfc3339_string().unwrap();
    let names = [Bucket::Year, Bucket::Month, Bucket::Day, Bucket::Hour];
    let kept = text.split(['-', 'T', ':']).take(1 + names.iter().position(|name| *name == bucket).unwrap());
    (millis.cmp(&within), kept.collect())
}

fn key(columns: &[Column], tuple: &[&OwnedValue], collation: &Collation) -> String {
    let parts: Vec<_> = columns.iter().enumerate().map(|(position, column)| column.part(position)).collect();
    let value_of =
        |path: &Path| Ok::<_, Infallible>(tuple[path.to_string().parse::<usize>().unwrap()].as_value());
    let mut key = String::new();
    let Ok(()) = push_parts(&mut key, &parts, collation, Stamp::default(), value_of);
    key
}

fn column() -> impl Strategy<Value = Column> {
    (select(BUCKETS), any::<bool>()).prop_map(|(bucket, descending)| Column { bucket, descending })
}

/// Values that are likely to be of one class, and so to need more than their tags to order them.
fn neighbours(count: usize) -> impl Strategy<Value = Vec<OwnedValue>> {
    let near_new_year = (-3..3_i64, select(&[1, 1_800_000, 43_200_000, 1_500_000_000][..]))
        .prop_map(|(steps, step)| from_bson(DateTime::from_millis(1_704_067_200_000 + steps * step).into()));
    prop_oneof![
        4 => vec(values::value(), count),
        1 => vec(arbitrary::number().prop_map(from_bson), count),
        1 => vec(arbitrary::text().prop_map(string), count),
        1 => vec(values::bytes().prop_map(string), count),
        1 => vec(near_new_year, count),
    ]
}

#[test]
fn documents_that_a_collated_index_holds_equal_keep_their_own_entries() {
    for (key, sort_key) in [("{tag: 1}", json!([])), ("{tag: 1, _id: 1}", json!(["_id"]))] {
        let definition = format!("{{key: {key}, collation: {{locale: 'en', strength: 1}}}}");
        let index = json!({
            "name": "tags", "definition": definition, "storage": "entries",
            "partition_key": ["tag"], "sort_key": sort_key,
        });
        let table = table(json!({"index": [index]}));
        let entry = |id| {
            table
                .store(&bson(&format!("{{_id: {id}, tag: 'x'}}")), Stamp::default())
                .unwrap()
                .entries
                .remove(0)
                .key
        };
        let ids = ["'a'", "'A'", "'á'", "{n: 'a'}", "{n: 'A'}"];
        assert_eq!(HashSet::from(ids.map(entry)).len(), ids.len(), "{key}");
    }
}

#[test]
fn empty_and_endless_values_make_keys_that_dynamodb_takes() {
    let index = |name: &str, storage: &str| {
        json!({
            "name": name, "definition": "{key: {v: 1}}", "storage": storage,
            "partition_key": ["v"], "sort_key": ["v"],
        })
    };
    let table =
        table(json!({"partition_key": ["v"], "index": [index("one", "entries"), index("two", "gsi")]}));
    for text in [String::new(), " ".repeat(5000), "😀".repeat(5000)] {
        let doc = fields([("_id", string(&text)), ("v", string(&text))]);
        let stored = table.store(&doc, Stamp::default()).unwrap();
        assert_eq!(read_back(&stored), doc);
        for (name, limit) in [("$pk_two", MAX_PARTITION_BYTES), ("$sk_two", MAX_SORT_BYTES)] {
            assert!((1..=limit).contains(&stored.item.to_item()[name].as_text().unwrap().len()));
        }
    }
}

#[test]
fn shards_are_even_and_agree_for_equal_values() {
    let table = table(json!({"partition_key": [{"shards": 4}]}));
    let shard = |id: String| {
        table.store(&fields([("_id", parsed(&id))]), Stamp::default()).unwrap().item.key.partition
    };
    let mut counts = [0; 4];
    for id in 0..400 {
        assert_eq!(shard(format!("{id}")), shard(format!("NumberDecimal('{id}.00')")));
        counts[shard(format!("{id}")).parse::<usize>().unwrap()] += 1;
    }
    assert!(counts.iter().all(|count| (70..130).contains(count)), "{counts:?}");
}

proptest! {
    #![proptest_config(config(250))]

    #[test]
    fn keys_compare_as_their_values_do(values in neighbours(40), rules in select(COLLATIONS)) {
        let collation = collation(rules);
        let keyed: Vec<_> = values.iter().map(|value| (key_of(value, &collation), value.as_value())).collect();
        for (a_key, a) in &keyed {
            for (b_key, b) in &keyed {
                prop_assert_eq!(a_key.cmp(b_key), compare(*a, *b, &collation), "{}, {}", a_key, b_key);
            }
        }
    }

    #[test]
    fn keys_of_several_parts_compare_part_by_part(
        (firsts, seconds) in (neighbours(7), neighbours(3)),
        columns in [column(), column()],
        rules in select(COLLATIONS),
    ) {
        let collation = collation(rules);
        let tuples = firsts.iter().flat_map(|first| seconds.iter().map(move |second| [first, second]));
        let keyed: Vec<_> = tuples.map(|tuple| (key(&columns, &tuple, &collation), tuple)).collect();
        for (a_key, a) in &keyed {
            let prefix = key(&columns[..1], a, &collation) + "#";
            for (b_key, b) in &keyed {
                let [first, second] = [0, 1].map(|at| columns[at].compare(a[at], b[at], &collation));
                prop_assert_eq!(a_key.cmp(b_key), first.then(second), "{} against {}", a_key, b_key);
                prop_assert_eq!(b_key.starts_with(&prefix), first.is_eq(), "{} under {}", b_key, prefix);
            }
        }
    }

    #[test]
    fn cut_keys_fit_and_differ_and_only_ties_lose_their_order(
        limit in select(&[MAX_SORT_BYTES, MAX_PARTITION_BYTES][..]),
        tails in vec((arbitrary::text(), select(&[0, 0, 28, 33, 3000][..]), arbitrary::text()), 12),
        margin in 30..45_usize,
    ) {
        let spell = |(head, gap, tail): &(String, usize, String)| {
            ["k".repeat(limit - margin), head.clone(), "é".repeat(*gap / 2), tail.clone()].concat()
        };
        let keys: Vec<_> = tails.iter().map(spell).map(|whole| (fit(whole.clone(), limit), whole)).collect();
        let kept = |cut: &String, whole: &String| {
            (cut != whole).then(|| cut.rsplit_once('~').unwrap().0.to_owned())
        };
        for (a_cut, a) in &keys {
            prop_assert!(a_cut.len() <= limit);
            for (b_cut, b) in &keys {
                prop_assert_eq!(a_cut == b_cut, a == b);
                let is_tie = kept(a_cut, a).is_some() && kept(a_cut, a) == kept(b_cut, b);
                prop_assert!(is_tie || a_cut.cmp(b_cut) == a.cmp(b));
            }
        }
    }
}
