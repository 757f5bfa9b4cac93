//! A table's life, its indexes and its stream.

use std::thread::sleep;
use std::time::{Duration, Instant};

use dynaport_dynamo::{Error, Presence, Query, StreamReader, Write};
use dynaport_layout::NativeIndex;
use dynaport_layout::names::PARTITION_KEY;
use dynaport_layout::{KeyRange, SortRange};

use super::*;

const STREAM_TIMEOUT: Duration = Duration::from_secs(120);

#[test]
fn a_table_reads_back_as_it_was_created_and_only_its_owner_deletes_it() {
    let account = Account::under_test();
    let (dynamo, prefix) = (&account.dynamo, &account.prefix);
    let index = |name: &str, is_local, partition: &str, projection| NativeIndex {
        name: name.into(),
        is_local,
        partition_attribute: partition.into(),
        sort_attribute: Some(format!("${name}")),
        projection,
    };
    let local = index("local", true, PARTITION_KEY, Some(vec!["shown".into()]));
    let schema =
        Schema { has_sort_key: true, indexes: vec![index("global", false, "$group", None), local.clone()] };
    let table = account.create(&schema);
    assert_eq!(block_on(dynamo.tables().inspect(&table, prefix)).unwrap(), Presence::Ours(schema.clone()));
    block_on(dynamo.tables().create(&table, &schema, prefix)).unwrap();

    let indexed = WireItem::of_text(key("p", "a"), &[("$local", "1"), ("shown", "yes"), ("hidden", "too")]);
    let writes =
        [indexed.clone(), item(key("p", "b"), "not in the index")].map(|item| Write::put(&table, item));
    block_on(dynamo.write_all(&writes)).unwrap();
    let range = KeyRange { partition: "p".into(), sort: SortRange::All };
    let query = Query { index: Some(local), fetches: true, ..Query::new(&table, Some(range)) };
    assert_eq!(block_on(dynamo.query(&query, None, 10)).unwrap().items, [indexed.to_item()]);

    for _ in 0..2 {
        block_on(dynamo.tables().start_expiry(&table)).unwrap();
    }
    assert!(block_on(dynamo.tables().is_expiring(&table)).unwrap());

    assert!(matches!(
        block_on(dynamo.tables().delete(&table, &Prefix::default())),
        Err(Error::ForeignTable(_))
    ));
    block_on(dynamo.tables().delete(&table, prefix)).unwrap();
    assert_eq!(block_on(dynamo.tables().inspect(&table, prefix)).unwrap(), Presence::Absent);
}

#[test]
fn a_stream_gives_each_change_once_in_order_and_goes_on_from_a_position() {
    let account = Account::under_test();
    let (dynamo, table) = (&account.dynamo, account.create(&Schema::SORTED));
    let start = block_on(dynamo.start_stream(&table)).unwrap();
    let write = |write| block_on(dynamo.write_all(&[write])).unwrap();
    let values_before = |reader: &mut StreamReader, count| {
        let (began, mut values) = (Instant::now(), Vec::new());
        while values.len() < count {
            assert!(began.elapsed() < STREAM_TIMEOUT, "only {values:?} arrived");
            let touches = block_on(reader.next()).unwrap();
            values.extend(
                touches
                    .into_iter()
                    .map(|touch| touch.before.map(|item| item["value"].as_text().unwrap().to_owned())),
            );
            sleep(Duration::from_millis(200));
        }
        values
    };

    for value in ["first", "second"] {
        write(Write::put(&table, item(key("p", "a"), value)));
    }
    let mut reader = dynamo.read_stream(&table, start);
    assert_eq!(values_before(&mut reader, 2), [None, Some("first".into())]);
    write(Write::delete(&table, key("p", "a")));
    assert_eq!(
        values_before(&mut dynamo.read_stream(&table, reader.position().clone()), 1),
        [Some("second".into())]
    );
}
