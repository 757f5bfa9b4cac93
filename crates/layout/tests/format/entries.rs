//! Index upkeep: the difference between two sets of entries is complete, and holds nothing needless.

use std::collections::BTreeMap;

use dynaport_layout::index::{EntryChange, EntrySet, diff};
use dynaport_layout::{Attribute, Item, ItemKey, Stamp, Table};
use dynaport_mql::raw::Doc;
use serde_json::json;

use crate::support::{bson, table};

/// Keyed by a field that can change, so that an item can move.
fn posts() -> Table {
    let index = |name: &str, definition: &str| json!({"name": name, "definition": definition, "storage": "entries", "partition_key": [name]});
    let indexes =
        [index("tags", "{key: {tags: 1}, sparse: true}"), index("slug", "{key: {slug: 1}, unique: true}")];
    table(json!({"partition_key": ["user"], "index": indexes}))
}

fn entries(table: &Table, text: &str) -> EntrySet {
    let bson = bson(text);
    let entries = table.store(&bson, Stamp::default()).unwrap().entry_set();
    let doc = Doc::parse(&bson).unwrap();
    assert_eq!(table.entries(doc, &table.key_of(doc).unwrap(), Stamp::default()), entries);
    entries
}

fn summary(before: &EntrySet, after: &EntrySet) -> Vec<String> {
    let describe = |change| match change {
        EntryChange::Add(new) => format!("add {}", new.index),
        EntryChange::Remove(old) => format!("remove {}", old.index),
        EntryChange::Replace { new, .. } => format!("replace {}", new.index),
    };
    diff(before, after).map(describe).collect()
}

fn side_table(entries: &EntrySet) -> BTreeMap<ItemKey, Item> {
    entries.iter().map(|entry| (entry.key.clone(), entry.to_wire().to_item())).collect()
}

#[test]
fn only_the_entries_that_change_are_written() {
    let table = posts();
    let before = entries(&table, "{_id: 1, user: 'a', slug: 's', tags: [1, 2]}");
    for (after, expected) in [
        ("{_id: 1, user: 'a', slug: 's', tags: [2.0, 1, 1], likes: 5}", &[][..]),
        ("{_id: 1, user: 'a', slug: 's', tags: [2, 3]}", &["add tags", "remove tags"]),
        ("{_id: 1, user: 'b', slug: 's'}", &["replace _id_", "replace slug", "remove tags", "remove tags"]),
    ] {
        assert_eq!(summary(&before, &entries(&table, after)), expected, "{after}");
    }
}

#[test]
fn applying_each_difference_leaves_the_entries_of_the_last_version() {
    let (table, mut rng) = (posts(), fastrand::Rng::with_seed(0));
    let (mut stored, mut before) = (BTreeMap::new(), EntrySet::default());
    for _ in 0..500 {
        let tags = Vec::from_iter((0..rng.u8(..5)).map(|_| rng.u8(..6)));
        let text = format!("{{_id: 1, user: {}, slug: {}, tags: {tags:?}}}", rng.u8(..2), rng.u8(..3));
        let after = if rng.u8(..8) == 0 { EntrySet::default() } else { entries(&table, &text) };
        for change in diff(&before, &after) {
            let item = change.after().map(|new| new.to_wire().to_item());
            let key = change.after().or(change.before()).unwrap().key.clone();
            assert_ne!(stored.remove(&key), item, "a needless write for {text}");
            stored.extend(item.map(|item| (key, item)));
        }
        assert_eq!(stored, side_table(&after), "{text}");
        before = after;
    }
}

#[test]
fn stored_entries_that_are_missing_edited_or_anothers_differ() {
    let table = posts();
    let wanted = entries(&table, "{_id: 1, user: 'a', slug: 's', tags: [1]}");
    let mut stored = side_table(&wanted);
    assert_eq!(wanted.as_found_in(&stored), wanted);

    let key_in = |index: &str| &wanted.iter().find(|entry| &*entry.index == index).unwrap().key;
    stored.remove(key_in("tags"));
    stored.get_mut(key_in("_id_")).unwrap().insert("note".into(), Attribute::Bool(true));
    stored.extend(side_table(&entries(&table, "{_id: 2, user: 'a', slug: 's'}")));
    assert_eq!(summary(&wanted.as_found_in(&stored), &wanted), ["replace _id_", "replace slug", "add tags"]);
}
