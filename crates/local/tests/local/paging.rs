use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::operation::scan::builders::ScanFluentBuilder;
use aws_sdk_dynamodb::types::AttributeValue::M;
use aws_sdk_dynamodb::types::{ProjectionType, ReturnConsumedCapacity, Select};

use crate::support::*;

on_both_transports! {
    pages_end_at_1_mb,
    rows_beyond_the_page_are_not_loaded,
    a_page_that_reaches_its_limit_has_a_last_key,
    ranges_page_in_both_directions,
    a_start_key_outside_the_range_is_refused,
    segments_share_out_every_item_once,
    scans_go_by_a_hash_of_the_partition_key,
    a_batch_of_reads_comes_in_no_order,
    a_local_index_fetches_what_it_lacks,
}

fn indexed(number: usize, bytes: usize) -> Item {
    item(number, [("rank", s(format!("r{:03}", number / 3))), ("$pk_by-name", s("p")), ("v", text(bytes))])
}

/// Each page's `Count` and `ScannedCount`.
async fn query_pages(query: QueryFluentBuilder) -> Vec<(i32, i32)> {
    let pages = query.into_paginator().send().try_collect().await.unwrap();
    pages.iter().map(|page| (page.count, page.scanned_count)).collect()
}

async fn scan_pages(scan: ScanFluentBuilder) -> Vec<(i32, i32)> {
    let pages = scan.into_paginator().send().try_collect().await.unwrap();
    pages.iter().map(|page| (page.count, page.scanned_count)).collect()
}

async fn pages_end_at_1_mb(db: &Db) {
    db.create_indexed("things", ProjectionType::All).await;
    db.load("things", &Vec::from_iter((0..45).map(|number| indexed(number, 50_000)))).await;
    let (whole, filtered) = ([(20, 20), (20, 20), (5, 5)], [(0, 20), (0, 20), (0, 5)]);

    for (index, attribute) in [(None, "$pk"), (Some("by-rank"), "$pk"), (Some("by-name"), "$pk_by-name")] {
        let query = db.query("things", attribute).set_index_name(index.map(String::from));
        let scan = db.client.scan().table_name("things").set_index_name(index.map(String::from));
        assert_eq!(query_pages(query.clone().scan_index_forward(false)).await, whole, "{index:?}");
        assert_eq!(query_pages(query.filter_expression("attribute_exists(absent)")).await, filtered);
        assert_eq!(scan_pages(scan.clone().limit(1_000_000)).await, whole, "{index:?}");
        assert_eq!(scan_pages(scan.filter_expression("attribute_exists(absent)")).await, filtered);
    }

    let scan = db.client.scan().table_name("things").return_consumed_capacity(ReturnConsumedCapacity::Total);
    for scan in [scan.clone(), scan.select(Select::Count)] {
        let page = scan.consistent_read(true).send().await.unwrap();
        assert_eq!(page.consumed_capacity.unwrap().capacity_units, Some(245.0));
    }
}

async fn rows_beyond_the_page_are_not_loaded(db: &Db) {
    db.create_indexed("things", ProjectionType::All).await;
    db.load("things", &Vec::from_iter((0..21).map(|number| indexed(number, 200_000)))).await;
    // A row that is not text fails whichever request loads it.
    for (rows, column) in [("things", "sk"), ("things::gsi::by-name", "table_sk")] {
        let spoil = format!("UPDATE '{rows}' SET item_json = x'ff' WHERE {column} = 'S:00018'");
        assert_eq!(db.sql().execute(&spoil, []).unwrap(), 1);
    }
    for limit in [None, Some(1_000_000)] {
        for (index, attribute) in [(None, "$pk"), (Some("by-name".to_owned()), "$pk_by-name")] {
            let query = db.query("things", attribute).set_index_name(index.clone()).set_limit(limit);
            assert_eq!(query.select(Select::Count).send().await.unwrap().count, 5);
            let scan = db.client.scan().table_name("things").set_index_name(index).set_limit(limit);
            assert_eq!(scan.select(Select::Count).send().await.unwrap().count, 5);
        }
    }
}

async fn a_page_that_reaches_its_limit_has_a_last_key(db: &Db) {
    db.create("things").await;
    db.load("things", &keys(40)).await;
    let scan = db.client.scan().table_name("things");
    for (limit, counts) in [(None, vec![40]), (Some(20), vec![20, 20, 0]), (Some(15), vec![15, 15, 10])] {
        let pages = Vec::from_iter(counts.into_iter().map(|count| (count, count)));
        assert_eq!(query_pages(db.query("things", "$pk").set_limit(limit)).await, pages);
        assert_eq!(scan_pages(scan.clone().set_limit(limit)).await, pages);
        assert_eq!(scan_pages(scan.clone().set_limit(limit).select(Select::Count)).await, pages);
    }
    assert_invalid(&refusal(scan.clone().limit(0).send().await), "Limit");
    assert_invalid(&refusal(scan.exclusive_start_key("other", s("a")).send().await), "starting key");
}

async fn ranges_page_in_both_directions(db: &Db) {
    db.create_indexed("things", ProjectionType::All).await;
    let items = Vec::from_iter((0..60).map(|number| indexed(number, 1)));
    db.load("things", &items).await;

    for (index, condition, value, expected) in [
        (None, "#s > :s", "00040", 41..60),
        (None, "#s <= :s", "00020", 0..21),
        (None, "begins_with(#s, :s)", "0003", 30..40),
        (None, "#s BETWEEN :s AND :s", "00007", 7..8),
        (Some("by-rank"), "#s < :s", "r005", 0..15),
        (Some("by-rank"), "#s = :s", "r005", 15..18),
        (Some("by-name"), "begins_with(#s, :s)", "r01", 30..60),
    ] {
        for (forward, limit) in [(true, 1), (true, 7), (false, 2), (false, 18)] {
            let query = db
                .query("things", if index == Some("by-name") { "$pk_by-name" } else { "$pk" })
                .set_index_name(index.map(String::from))
                .key_condition_expression(format!("#p = :p AND {condition}"))
                .filter_expression("v <> :s")
                .expression_attribute_names("#s", if index.is_some() { "rank" } else { "$sk" })
                .expression_attribute_values(":s", s(value))
                .scan_index_forward(forward)
                .limit(limit);
            let mut found = query.into_paginator().items().send().try_collect().await.unwrap();
            if !forward {
                found.reverse();
            }
            assert_eq!(found, items[expected.clone()], "{index:?} {condition} {forward} {limit}");
        }
    }
}

async fn a_start_key_outside_the_range_is_refused(db: &Db) {
    db.create("things").await;
    db.load("things", &[2, 6, 8].map(key)).await;
    let from = |start: Item| {
        db.query("things", "$pk")
            .key_condition_expression("#p = :p AND #s > :s")
            .expression_attribute_names("#s", "$sk")
            .expression_attribute_values(":s", s("00003"))
            .set_exclusive_start_key(Some(start))
            .send()
    };
    assert_invalid(&refusal(from(key(1)).await), "starting key");
    assert_invalid(&refusal(from(item(7, [("$pk", s("q"))])).await), "cannot be restarted");
    for (start, rest) in [(4, vec![key(6), key(8)]), (7, vec![key(8)]), (9, vec![])] {
        let page = from(key(start)).await.unwrap();
        assert_eq!((page.items(), page.last_evaluated_key()), (&*rest, None));
    }
}

async fn segments_share_out_every_item_once(db: &Db) {
    db.create("things").await;
    let items = Vec::from_iter((0..200).map(|number| item(number, [("$pk", s(format!("{}", number / 2)))])));
    db.load("things", &items).await;

    let mut found = Vec::new();
    for segment in 0..7 {
        let scan = db.client.scan().table_name("things").segment(segment).total_segments(7).limit(9);
        let plain = scan.clone().into_paginator().items().send().try_collect().await.unwrap();
        let filtered = scan.filter_expression("attribute_not_exists(absent)");
        assert_eq!(plain, filtered.into_paginator().items().send().try_collect().await.unwrap());
        assert!((10..60).contains(&plain.len()));
        found.extend(plain);
    }
    assert_eq!(by_sort_key(found), items);

    let order = "EXPLAIN QUERY PLAN SELECT item_json FROM things ORDER BY hash_prefix, pk, sk";
    let plan: String = db.sql().query_row(order, [], |row| row.get("detail")).unwrap();
    assert!(plan.contains("USING INDEX"), "each page would sort the table: {plan}");
    let beyond = db.client.scan().table_name("things").segment(7).total_segments(7);
    assert_invalid(&refusal(beyond.send().await), "Segment");
}

async fn scans_go_by_a_hash_of_the_partition_key(db: &Db) {
    db.create_indexed("things", ProjectionType::All).await;
    let items = Vec::from_iter((0..200).map(|number| {
        let partition = s(format!("{:03}", number / 2));
        item(
            number,
            [("$pk", partition.clone()), ("$pk_by-name", partition), ("rank", s(format!("{number:03}")))],
        )
    }));
    db.load("things", &items).await;
    let read =
        async |scan: ScanFluentBuilder| scan.into_paginator().items().send().try_collect().await.unwrap();

    for index in [None, Some("by-rank"), Some("by-name")] {
        let scan = db.client.scan().table_name("things").set_index_name(index.map(String::from));
        let whole: Vec<Item> = read(scan.clone()).await;
        assert_eq!(by_sort_key(whole.clone()), items, "{index:?}");
        // The items of one partition key stay together and in order, and the keys are in no order.
        assert!(whole.chunks(2).all(|pair| items.chunks(2).any(|stored| stored == pair)), "{index:?}");
        let partitions = Vec::from_iter(whole.iter().step_by(2).map(|item| item["$pk"].as_s().unwrap()));
        let rises = partitions.windows(2).filter(|pair| pair[0] < pair[1]).count();
        assert!((35..65).contains(&rises), "{index:?}: {partitions:?}");

        // Pages, filters and segments all keep that one order.
        assert_eq!(read(scan.clone().limit(7)).await, whole, "{index:?}");
        assert_eq!(
            read(scan.clone().limit(33).filter_expression("attribute_not_exists(absent)")).await,
            whole
        );
        let mut segments = Vec::new();
        for segment in 0..3 {
            segments.push(read(scan.clone().segment(segment).total_segments(3).limit(25)).await);
        }
        assert!(segments.iter().all(|segment| (30..110).contains(&segment.len())), "{index:?}");
        assert_eq!(segments.concat(), whole, "{index:?}");
        assert_invalid(&refusal(scan.exclusive_start_key("other", s("a")).send().await), "starting key");
    }

    // A Scan goes on from a key whose item has gone, and the indexes by hash follow later writes.
    let scan = db.client.scan().table_name("things").index_name("by-name");
    let (whole, first) = (read(scan.clone()).await, scan.clone().limit(10).send().await.unwrap());
    for gone in &whole[9..11] {
        let key = map([("$pk", gone["$pk"].clone()), ("$sk", gone["$sk"].clone())]);
        db.client.delete_item().table_name("things").set_key(Some(key)).send().await.unwrap();
    }
    let rest = scan.set_exclusive_start_key(first.last_evaluated_key).send().await.unwrap();
    assert_eq!(rest.items(), &whole[11..]);
}

async fn a_batch_of_reads_comes_in_no_order(db: &Db) {
    db.create("things").await;
    db.load("things", &keys(20)).await;
    let got = db.client.batch_get_item().request_items("things", wanted(&keys(20))).send().await.unwrap();
    let got = &got.responses().unwrap()["things"];
    assert_ne!(*got, keys(20));
    assert_eq!(by_sort_key(got.clone()), keys(20));
}

async fn a_local_index_fetches_what_it_lacks(db: &Db) {
    db.create_indexed("things", ProjectionType::KeysOnly).await;
    let address = |number| M(map([("city", n(number)), ("zip", n(0))]));
    let items = [0, 1, 2].map(|number| item(number, [("rank", s("r")), ("address", address(number))]));
    db.load("things", &items).await;
    let expected =
        [0, 1, 2].map(|number| map([("rank", s("r")), ("address", M(map([("city", n(number))])))]));

    let query =
        db.query("things", "$pk").index_name("by-rank").limit(2).projection_expression("#r, address.city");
    let query = query.expression_attribute_names("#r", "rank");
    assert_eq!(query.into_paginator().items().send().try_collect().await.unwrap(), expected);

    let scan = db.client.scan().table_name("things").index_name("by-rank").limit(2);
    let whole = scan.clone().select(Select::AllAttributes);
    assert_eq!(whole.into_paginator().items().send().try_collect().await.unwrap(), items);
    let scan = scan.projection_expression("#r, address.city").expression_attribute_names("#r", "rank");
    assert_eq!(scan.into_paginator().items().send().try_collect().await.unwrap(), expected);
}
