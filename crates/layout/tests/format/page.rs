//! The worked examples in `docs/reference/format.md`. Tables outlive releases, so these must not change.

use dynaport_layout::codec::decode;
use dynaport_layout::key::{MAX_PARTITION_BYTES, MAX_SORT_BYTES, fit};
use dynaport_layout::names::{self, Prefix, SHAPE};
use dynaport_layout::{Attribute, Item, Stamp};
use dynaport_mql::Collation;
use dynaport_testkit::values::{TWINS, holding, map, parsed, string};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::edits::edited;
use crate::support::{bson, collation, item_of, key_of, store, table};

const PAGE: &str = include_str!("../../../../docs/reference/format.md");

/// The first cells of each row, in the table whose heading starts with this text.
fn rows<const N: usize>(heading: &str) -> Vec<[&'static str; N]> {
    let lines = PAGE.lines().skip_while(|line| !line.starts_with(heading)).skip(2);
    let cells = |line: &'static str| {
        let mut cells = line.split('|').skip(1).map(|cell| cell.trim().trim_matches('`'));
        std::array::from_fn(|_| cells.next().unwrap())
    };
    let rows: Vec<_> = lines.take_while(|line| line.starts_with('|')).map(cells).collect();
    assert!(!rows.is_empty(), "the page has no table headed {heading}");
    rows
}

/// The first block of code after this text.
fn block_after(text: &str) -> &'static str {
    let block = PAGE.split_once(text).unwrap().1.split("```").nth(1).unwrap();
    block.split_once('\n').unwrap().1
}

/// The bytes that open each line, before its comment.
fn bytes(listing: &str) -> Vec<u8> {
    let digits = listing.lines().map(|line| line.split("  ").next().unwrap().replace(' ', ""));
    hex::decode(digits.collect::<String>()).unwrap()
}

/// The form of `v` in the shape of `{_id: 1, v: …}`.
fn form_of_v(item: &Item) -> &[u8] {
    let Attribute::Binary(shape) = &item[SHAPE] else { panic!("a shape is binary") };
    &shape[5..shape.len() - 3]
}

fn hash_digits(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

#[test]
fn table_names() {
    for [name, escaped] in rows("| Name | Escaped") {
        assert_eq!(names::escaped(name), escaped);
    }
    let prefix: Prefix = "p-".parse().unwrap();
    let names = [prefix.main("a.b"), prefix.side("a.b"), prefix.catalog()];
    assert_eq!(names, ["p-a.b", "p-a.b--side", "p-dynaport-catalog"]);
}

#[test]
fn the_item_and_its_shape() {
    let doc = bson(block_after("## Items"));
    let item: Item = serde_json::from_str(block_after("is stored as")).unwrap();
    assert_eq!(item_of(&doc), item);
    assert_eq!(decode(&item).unwrap(), doc);
    assert_eq!(item[SHAPE], Attribute::Binary(bytes(block_after("The shape of the item above"))));
}

#[test]
fn escaped_and_spelled_names() {
    let item = item_of(&bson("{_id: 1, '': 1, $pk: 1, v: {'': 1, $a: 1, $$a: 1}}"));
    let Attribute::Map(inner) = &item["v"] else { panic!("a document is a map") };
    assert!(item.keys().eq(["$$", "$$$pk", "$pk", "$rev", "$shape", "_id", "v"]));
    assert!(inner.keys().eq(["$$", "$$$$a", "$a"]));

    let twins = item_of(&holding(map(TWINS.map(|name| (name, parsed("1"))))));
    assert_eq!(form_of_v(&twins), b"\x20\x10f38\0\x10f270\0\0");
}

#[test]
fn types_and_escapes() {
    for [value, attribute, form] in [rows("| Value | Attribute"), rows("| Escaped value")].concat() {
        let doc = holding(parsed(value));
        let item = item_of(&doc);
        assert_eq!(item["v"], serde_json::from_str::<Attribute>(attribute).unwrap(), "{value}");
        assert_eq!(form_of_v(&item), bytes(form), "{value}");
        assert_eq!(decode(&item).unwrap(), doc, "{value}");
    }
}

#[test]
fn edits() {
    for [before, attribute, after] in rows("| Was |") {
        assert_eq!(edited(before, attribute), parsed(after), "{before} set to {attribute}");
    }
}

#[test]
fn large_documents() {
    let doc = holding(string("x".repeat(500_000)));
    let (stored, id) = (store(&doc), hash_digits(&doc));
    assert_eq!(stored.item.to_item()["$parts"], Attribute::Text(format!("{id}#2")));
    let expected = [
        ("$pk", Attribute::Text(format!("!part#{id}#1"))),
        ("$sk", Attribute::Text("#".into())),
        ("$owner_pk", Attribute::Text("!a1".into())),
        ("$data", Attribute::Binary(doc[384 * 1024..].into())),
    ];
    assert!(stored.parts[1].to_item() == expected.map(|(name, value)| (name.into(), value)).into());
}

#[test]
fn keys_of_values() {
    let rows = rows("| Value | Key");
    assert!(rows.is_sorted_by(|[_, a], [_, b]| a < b));
    for [value, key] in rows {
        assert_eq!(key_of(&parsed(value), &Collation::SIMPLE), key, "{value}");
    }
    assert_eq!(key_of(&string(b"caf\xE9s"), &Collation::SIMPLE), "caf\u{8FFF}\u{10FFFF}1e973");
    assert_eq!(key_of(&string("a\u{10FFFF}"), &Collation::SIMPLE), "a\u{10FFFF}0");
}

#[test]
fn keys_of_parts() {
    for [parts, doc, key] in rows("| Parts |") {
        let table = table(json!({"partition_key": serde_json::from_str::<Value>(parts).unwrap()}));
        let stored = table.store(&bson(&doc.replacen('{', "{_id: 1, ", 1)), Stamp::default()).unwrap();
        assert_eq!((&*stored.item.key.partition, stored.item.key.sort.as_deref()), (key, Some("!a1")));
    }
}

#[test]
fn collated_keys() {
    let rows = rows("| Collation | String");
    let keys = rows.iter().map(|[rules, text, _]| key_of(&parsed(text), &collation(rules)));
    assert_eq!(keys.collect::<Vec<_>>(), rows.iter().map(|[.., key]| *key).collect::<Vec<_>>());
}

#[test]
fn cut_keys() {
    for (limit, cut) in [(MAX_PARTITION_BYTES, 2012), (MAX_SORT_BYTES, 988)] {
        let (longest, longer) = ("k".repeat(cut), "k".repeat(cut + 1));
        assert_eq!(fit(longest.clone(), limit), longest);
        assert_eq!(fit(longer.clone(), limit), format!("{longest}~{}", hash_digits(longer)));
    }
}

#[test]
fn index_entries() {
    let index = |field: &str, unique: bool| {
        let definition = format!("{{key: {{{field}: 1}}, unique: {unique}}}");
        let name = format!("{field}_1");
        json!({"name": name, "definition": definition, "storage": "entries", "partition_key": [field]})
    };
    let table = table(json!({"index": [index("email", true), index("tags", false)]}));
    let doc = PAGE.split_once("a plain one on `tags`, `").unwrap().1.split('`').next().unwrap();
    let entries = table.store(&bson(doc), Stamp::default()).unwrap().entries;

    let item = |cells: [&str; 3]| {
        let attributes = cells.map(|text| Attribute::Text(text.into()));
        ["$pk", "$sk", "$owner_pk"].map(String::from).into_iter().zip(attributes).collect::<Item>()
    };
    let expected: Vec<_> = rows("| Entry's").into_iter().map(item).collect();
    assert_eq!(entries.iter().map(|entry| entry.to_wire().to_item()).collect::<Vec<_>>(), expected);
}

#[test]
fn native_index_keys_and_expiry() {
    let table = table(json!({"index": [{
        "name": "due", "definition": "{key: {at: 1}, sparse: true, expireAfterSeconds: 60}",
        "storage": "gsi", "partition_key": ["queue"], "sort_key": ["at"],
    }]}));
    let item = |doc| table.store(&bson(doc), Stamp::default()).unwrap().item.to_item();
    let due = item("{_id: 1, queue: '', at: {$date: 4102444800001}}");
    assert_eq!(due["$pk_due"].as_text(), Some("$"));
    assert_eq!(due["$sk_due"].as_text(), Some("~t2100-01-01T00:00:00.001Z"));
    assert_eq!(due["$ttl"], Attribute::Number("4102444861".into()));
    assert!(item("{_id: 1}").keys().eq(["$pk", "$rev", "$shape", "_id"]));
}
