use aws_sdk_dynamodb::types::AttributeValue::{self, L, M, Ss};
use aws_sdk_dynamodb::types::{ProjectionType, ReturnItemCollectionMetrics, TransactWriteItem, Update};

use crate::support::*;

on_both_transports! {
    index_keys_have_a_length_limit,
    local_index_entries_count_towards_400_kb,
    updates_are_checked_by_their_result,
    items_that_aws_refuses_are_refused,
    items_at_the_limits_are_stored,
    batches_have_limits,
}

const KB_400: usize = 400 * 1024;

/// Every way to put the item fails, and takes the sound item before it down too.
async fn assert_refused(db: &Db, bad: Item, why: &str) {
    let both = [key(0), bad.clone()];
    assert_invalid(&refusal(db.put("things", bad).send().await), why);
    assert_invalid(&refusal(db.batch("things", &both).send().await), why);
    let with_metrics =
        db.batch("things", &both).return_item_collection_metrics(ReturnItemCollectionMetrics::Size);
    assert_invalid(&refusal(with_metrics.send().await), why);
    let puts = both.map(|item| transact_put("things", item)).to_vec();
    let refused = refusal(db.client.transact_write_items().set_transact_items(Some(puts)).send().await);
    assert!(
        refused.starts_with("ValidationException") || refused.contains("ValidationError"),
        "{refused:.400}"
    );
    assert_eq!(db.all("things", None).await.len(), 0);
}

async fn assert_stored(db: &Db, item: Item) {
    db.put("things", item.clone()).send().await.unwrap();
    db.load("things", std::slice::from_ref(&item)).await;
    assert!(db.all("things", None).await.contains(&item));
}

fn nested(depth: usize) -> AttributeValue {
    (0..depth).fold(n(1), |inner, _| M(map([("a", inner)])))
}

async fn index_keys_have_a_length_limit(db: &Db) {
    db.create_indexed("things", ProjectionType::KeysOnly).await;
    assert_refused(db, item(1, [("rank", text(1025))]), "Index Key rank Actual Size: 1025 bytes").await;
    assert_refused(db, item(1, [("rank", s("é".repeat(513)))]), "IndexName: by-").await;
    assert_refused(db, item(1, [("rank", s("a")), ("$pk_by-name", text(2049))]), "Max Size: 2048").await;
    assert_refused(db, item(1, [("rank", s(""))]), "empty").await;
    assert_refused(db, item(1, [("rank", n(1))]), "Type mismatch").await;
    assert_stored(db, item(1, [("rank", text(1024)), ("$pk_by-name", text(2048))])).await;
}

async fn local_index_entries_count_towards_400_kb(db: &Db) {
    db.create_indexed("things", ProjectionType::All).await;
    let of_size = |bytes: usize| item(1, [("rank", s("a")), ("v", text(bytes - 18))]);
    assert_refused(db, of_size(KB_400 / 2 + 1), "Item size has exceeded").await;
    assert_stored(db, of_size(KB_400 / 2)).await;
    assert_stored(db, item(2, [("v", text(KB_400 - 13))])).await;
}

async fn updates_are_checked_by_their_result(db: &Db) {
    db.create_indexed("things", ProjectionType::All).await;
    let large = item(1, [("v", text(300_000))]);
    db.put("things", large.clone()).send().await.unwrap();

    assert_invalid(&refusal(db.set("things", key(1), "rank", s("a")).send().await), "Item size");
    assert_invalid(&refusal(db.set("things", key(2), "rank", text(1025)).send().await), "Index Key rank");

    let update = Update::builder()
        .table_name("things")
        .set_key(Some(key(1)))
        .update_expression("SET #rank = :rank")
        .expression_attribute_names("#rank", "rank")
        .expression_attribute_values(":rank", s("a"));
    let update = TransactWriteItem::builder().update(update.build().unwrap()).build();
    assert_invalid(
        &refusal(db.client.transact_write_items().transact_items(update).send().await),
        "Item size",
    );

    let statement = r#"UPDATE things SET "rank" = 'a' WHERE "$pk" = 'p' AND "$sk" = '00001'"#;
    assert_invalid(&refusal(db.client.execute_statement().statement(statement).send().await), "Item size");
    assert!(db.all("things", None).await == [large]);
}

async fn items_that_aws_refuses_are_refused(db: &Db) {
    db.create("things").await;
    for (value, why) in [
        (nested(32), "Nesting Levels"),
        (nested(90), "Nesting Levels"),
        (n("1".repeat(39)), "38 significant digits"),
        (L(vec![n("1E+126")]), "overflow"),
        (n("1E-131"), "underflow"),
        (n("NaN"), "numeric value"),
        (Ss(vec![]), "may not be empty"),
        (Ss(vec!["a".into(), "a".into()]), "duplicates"),
        (AttributeValue::Null(false), "Null attribute"),
        (L(vec![M(map([("", n(1))]))]), "Empty attribute name"),
        (M(map([(&"a".repeat(65_536), n(1))])), "Attribute name is too large"),
        (text(KB_400 - 12), "Item size"),
    ] {
        assert_refused(db, item(1, [("v", value)]), why).await;
    }
    assert_refused(db, item(1, [("", n(1))]), "Empty attribute name").await;
    assert_refused(db, item(1, [("$pk", s(""))]), "empty string").await;
    assert_refused(db, item(1, [("$pk", text(2049))]), "2048").await;
    assert_refused(db, item(1, [("$sk", text(1025))]), "1024").await;
    assert_refused(db, item(1, [("$sk", n(1))]), "").await;
    assert_refused(db, map([("$pk", s("p"))]), "").await;
}

async fn items_at_the_limits_are_stored(db: &Db) {
    db.create("things").await;
    let largest = format!("{}{}", "9".repeat(38), "0".repeat(88));
    let smallest = format!("0.{}1", "0".repeat(129));
    for value in
        [nested(31), n(largest), n(smallest), M(map([(&"a".repeat(65_535), n(1))])), text(KB_400 - 13)]
    {
        assert_stored(db, item(1, [("v", value)])).await;
    }
    assert_stored(db, map([("$pk", text(2048)), ("$sk", text(1024))])).await;
}

async fn batches_have_limits(db: &Db) {
    db.create("things").await;
    assert_invalid(&refusal(db.batch("things", &keys(26)).send().await), "less than or equal to 25");
    assert_invalid(&refusal(db.batch("things", &[]).send().await), "greater than or equal to 1");
    let put_and_delete = vec![put_request(key(1)), delete_request(key(1))];
    let repeated = db.client.batch_write_item().request_items("things", put_and_delete);
    assert_invalid(&refusal(repeated.send().await), "duplicates");

    let get = |keys: &[Item]| db.client.batch_get_item().request_items("things", wanted(keys)).send();
    assert_invalid(&refusal(get(&keys(101)).await), "less than or equal to 100");
    assert_invalid(&refusal(get(&[key(1), key(1)]).await), "duplicates");
    assert_invalid(&refusal(get(&[item(1, [("v", n(1))])]).await), "does not match the schema");
    assert_eq!(db.local.counters().items_written, 0);
}
