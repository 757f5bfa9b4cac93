//! What AWS's documents leave open. dynaport is safe either way; each test checks that, and prints what the endpoint does.

use std::time::{Duration, Instant, SystemTime};

use dynaport_dynamo::{Action, Consistency, Outcome, Write};
use dynaport_layout::{Expression, NativeIndex};

use super::*;

/// dynaport takes a new token after a cancellation, so it does not matter whether the old one would run again.
#[test]
fn a_cancelled_transaction_can_be_sent_again() {
    let account = Account::under_test();
    let (dynamo, table) = (&account.dynamo, account.create(&Schema::SORTED));
    let actions = [
        Action::check(&table, key("gate", "#"), Expression::present()),
        Action::put(&table, item(key("a", "#"), "1"), Expression::absent()),
    ];
    assert!(matches!(block_on(dynamo.transact(&actions)).unwrap(), Outcome::Refused(_)));
    block_on(dynamo.write_all(&[Write::put(&table, item(key("gate", "#"), "open"))])).unwrap();
    assert!(matches!(block_on(dynamo.transact(&actions)).unwrap(), Outcome::Applied(_)));
}

/// A reader takes a run of empty pages for the present. A record that it then misses would show here.
#[test]
fn a_stream_that_seems_to_have_ended_has_given_all_that_is_two_seconds_old() {
    let account = Account::under_test();
    let (dynamo, table) = (&account.dynamo, account.create(&Schema::SORTED));
    block_on(dynamo.start_stream(&table)).unwrap();
    let put = |name| block_on(dynamo.write_all(&[Write::put(&table, item(key(name, "#"), "1"))])).unwrap();
    put("early");
    std::thread::sleep(Duration::from_secs(7));
    let since = SystemTime::now();
    put("late");
    std::thread::sleep(Duration::from_secs(2));
    let position = block_on(dynamo.stream_since(&table, since)).unwrap().unwrap();
    let (mut reader, mut keys, began) = (dynamo.read_stream(&table, position), Vec::new(), Instant::now());
    while let records = block_on(reader.next()).unwrap()
        && !records.is_empty()
    {
        keys.extend(records.into_iter().map(|record| record.key.partition));
    }
    println!(
        "read to its end in {:?}; AT_TIMESTAMP skips earlier records: {}",
        began.elapsed(),
        keys.len() == 1
    );
    assert!(keys.contains(&"late".into()), "{keys:?}");
}

/// 4,001 units is just above what a new table has, so AWS bills next to nothing.
#[test]
fn a_table_and_its_indexes_can_be_warmed() {
    let account = Account::under_test();
    let index = |name: &str| NativeIndex {
        name: name.into(),
        is_local: false,
        partition_attribute: format!("${name}"),
        sort_attribute: None,
        projection: None,
    };
    let table =
        account.create(&Schema { has_sort_key: true, indexes: vec![index("first"), index("second")] });
    assert!(block_on(account.dynamo.tables().warm(&table, 4001)).unwrap());
}

/// `doctor` rests on a probe being refused for its key, and not applied.
#[test]
fn a_new_table_has_backups_and_probes_change_nothing() {
    let account = Account::under_test();
    let (dynamo, table) = (&account.dynamo, account.create(&Schema::SORTED));
    let absent = account.prefix.main("absent");
    account.will_delete(&absent);
    for (table, exists) in [(&*table, true), (&absent, false)] {
        let permissions = block_on(dynamo.permissions(table, exists, &account.prefix)).unwrap();
        assert!(permissions.iter().all(|permission| permission.is_granted), "{permissions:?}");
    }
    assert!(block_on(dynamo.is_empty(&table)).unwrap());
    assert_eq!(block_on(dynamo.tables().schema(&absent)).unwrap(), None);
    assert_eq!(block_on(dynamo.get(&table, &key("a", "#"), Consistency::Strong)).unwrap(), None);
    println!(
        "restorable: {:?}",
        block_on(dynamo.tables().restorable(&table)).unwrap().expect("recovery is on")
    );
}
