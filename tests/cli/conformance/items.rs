//! Limits, order, paging, conditions and capacity.

use std::collections::BTreeSet;

use dynaport_dynamo::Consistency::{Eventual, Strong};
use dynaport_dynamo::{Action, Error, Meter, Outcome, Query, Segment, Write};
use dynaport_layout::{Expression, Item};
use dynaport_layout::{KeyRange, SortRange};
use futures::TryStreamExt;

use super::*;

const KB: usize = 1024;

fn put(table: &Arc<str>, item: WireItem) -> Action {
    Action::put(table, item, Expression::default())
}

fn is_accepted(outcome: Result<Outcome, Error>) -> bool {
    match outcome {
        Ok(Outcome::Applied(_)) => true,
        Err(Error::Refused { code, .. }) if code.starts_with("Validation") => false,
        other => panic!("{other:?}"),
    }
}

fn sort_keys(items: &[Item]) -> Vec<String> {
    items.iter().map(|item| ItemKey::of(item).unwrap().sort.unwrap()).collect()
}

#[test]
fn the_limits_on_items_and_keys_are_exact() {
    let account = Account::under_test();
    let table = account.create(&Schema::SORTED);
    let fits = |item| is_accepted(block_on(account.dynamo.apply(&[put(&table, item)])));
    for (excess, expected) in [(0, true), (1, false)] {
        assert_eq!(fits(item_of_size(key("a", "a"), 400 * KB + excess)), expected);
        assert_eq!(fits(item(key(&"p".repeat(2048 + excess), "a"), "")), expected);
        assert_eq!(fits(item(key("a", &("é".repeat(512) + &"s".repeat(excess))), "")), expected);
    }
    assert!(!fits(item(key("a", ""), "")));
}

#[test]
fn a_query_follows_the_order_of_utf8_bytes_in_both_directions() {
    let account = Account::under_test();
    let table = account.create(&Schema::SORTED);
    // UTF-16 would put the last two the other way round.
    let sorted = ["#", "$23", "A", "a", "a#", "a#b", "a$", "ab", "é", "\u{FFFD}", "😀"];
    block_on(account.dynamo.write_all(&sorted.map(|sort| Write::put(&table, item(key("p", sort), "")))))
        .unwrap();
    let read = |sort, is_backward| {
        let query =
            Query { is_backward, ..Query::new(&table, Some(KeyRange { partition: "p".into(), sort })) };
        sort_keys(&block_on(account.dynamo.query(&query, None, 100)).unwrap().items)
    };
    assert_eq!(read(SortRange::All, false), sorted);
    assert_eq!(read(SortRange::BeginsWith("a#".into()), true), ["a#b", "a#"]);
    assert_eq!(read(SortRange::Between("a".into(), "a$".into()), false), sorted[3..7]);
}

#[test]
fn pages_end_at_a_megabyte_and_batches_and_segments_miss_nothing() {
    let account = Account::under_test();
    let (dynamo, table) = (&account.dynamo, account.create(&Schema::SORTED));
    let keys = Vec::from_iter(
        (0..130).map(|number| key(if number < 120 { "p" } else { "q" }, &format!("{number:03}"))),
    );
    let writes =
        Vec::from_iter(keys.iter().map(|key| Write::put(&table, item_of_size(key.clone(), 10 * KB))));
    block_on(dynamo.write_all(&writes)).unwrap();

    let query = Query::new(&table, Some(KeyRange { partition: "p".into(), sort: SortRange::All }));
    let first = block_on(dynamo.query(&query, None, 1000)).unwrap();
    assert!((90..=103).contains(&first.items.len()), "{}", first.items.len());
    let second = block_on(dynamo.query(&query, first.next.as_ref(), 1000)).unwrap();
    assert!(second.next.is_none());
    let expected = Vec::from_iter(keys[..120].iter().filter_map(|key| key.sort.clone()));
    assert_eq!(sort_keys(&[first.items, second.items].concat()), expected);

    assert_eq!(
        BTreeSet::from_iter(block_on(dynamo.get_all(&table, &keys)).unwrap().into_keys()).len(),
        keys.len()
    );
    let scan = |number| block_on(dynamo.scan_keys(&table, Segment::new(number, 3)).try_concat()).unwrap();
    let mut scanned = Vec::from_iter((0..3).flat_map(scan).filter_map(|item| ItemKey::of(&item)));
    scanned.sort();
    assert_eq!(scanned, keys);
}

#[test]
fn a_failed_condition_gives_the_item_and_undoes_its_whole_transaction() {
    let account = Account::under_test();
    let (dynamo, table) = (&account.dynamo, account.create(&Schema::SORTED));
    let numbered = |number: usize| key("p", &number.to_string());
    let insert = |number| Action::put(&table, item(numbered(number), "new"), Expression::absent());
    let refused = |actions: &[Action]| match block_on(dynamo.apply(actions)).unwrap() {
        Outcome::Refused(refusals) => Vec::from_iter(refusals.into_iter().map(|it| (it.action, it.found))),
        other => panic!("{other:?}"),
    };
    let old = item(numbered(7), "old");
    assert!(is_accepted(block_on(dynamo.apply(&[put(&table, old.clone())]))));
    assert_eq!(refused(&[insert(7)]), [(0, Some(old.to_item()))]);
    assert_eq!(refused(&Vec::from_iter((0..10).map(insert))), [(7, Some(old.to_item()))]);
    assert_eq!(block_on(dynamo.get(&table, &numbered(0), Strong)).unwrap(), None);

    let transact = |numbers: Vec<usize>| {
        is_accepted(block_on(dynamo.apply(&Vec::from_iter(numbers.into_iter().map(insert)))))
    };
    assert!(!transact((100..=100 + Action::MAX_TRANSACT_ITEMS).collect()));
    assert!(!transact(vec![100, 100]));
    assert!(transact((100..100 + Action::MAX_TRANSACT_ITEMS).collect()));
}

#[test]
fn capacity_is_charged_as_the_planner_reckons_it() {
    let (account, meter) = (Account::under_test(), Arc::new(Meter::default()));
    let (dynamo, table) = (account.dynamo.metered(meter.clone()), account.create(&Schema::SORTED));
    let sized = |sort, bytes| [put(&table, item_of_size(key("p", sort), bytes))];
    let write =
        |actions: &[Action]| block_on(dynamo.apply(actions)).map(|_| meter.take().write_units).unwrap();
    assert_eq!(write(&sized("a", 4 * KB)), 4.0);
    assert_eq!(write(&sized("b", 4 * KB + 1)), 5.0);
    assert_eq!(write(&[sized("c", KB), sized("d", KB + 1)].concat()), 6.0);
    assert_eq!(write(&sized("d", 100)), 2.0, "the larger of the old and the new item");

    let read = |sort, consistency| {
        block_on(dynamo.get(&table, &key("p", sort), consistency)).map(|_| meter.take().read_units).unwrap()
    };
    assert_eq!([read("a", Strong), read("b", Strong), read("missing", Strong)], [1.0, 2.0, 1.0]);
    assert_eq!(read("missing", Eventual), 0.5);
    let query = Query::new(&table, Some(KeyRange { partition: "p".into(), sort: SortRange::All }));
    block_on(dynamo.query(&query, None, 100)).unwrap();
    assert_eq!(meter.take().read_units, 3.0, "the sum is rounded, not each item");
}
