use aws_sdk_dynamodb::types::{ProjectionType, ReturnConsumedCapacity, Tag};

use crate::support::*;

on_both_transports! {
    names_that_sqlite_confuses_are_distinct_tables,
    indexes_may_differ_only_in_case,
    names_come_back_as_they_were_written,
    every_kind_of_request_finds_the_table,
}

async fn names_that_sqlite_confuses_are_distinct_tables(db: &Db) {
    let longest = "X".repeat(255);
    let names = ["Users", &longest, "_config", "_dynaport", "_tables", "sqlite_master", "sqlite_x", "users"];
    let named = |name: &str| item(1, [("TableName", s(name))]);
    for name in names {
        db.create(name).await;
        db.put(name, named(name)).send().await.unwrap();
    }
    let listed =
        db.client.list_tables().limit(3).into_paginator().items().send().try_collect().await.unwrap();
    assert_eq!(listed, names);

    for name in names {
        assert_eq!(db.all(name, None).await, [named(name)]);
        db.client.delete_table().table_name(name).send().await.unwrap();
    }
    assert_invalid(&refusal(db.table("No Spaces").send().await), "'No Spaces'");
}

async fn indexes_may_differ_only_in_case(db: &Db) {
    db.table("things")
        .attribute_definitions(text_attribute("a"))
        .attribute_definitions(text_attribute("b"))
        .global_secondary_indexes(global_index("ByName", &["a"], &[], ProjectionType::All))
        .global_secondary_indexes(global_index("byname", &["b"], &[], ProjectionType::All))
        .send()
        .await
        .unwrap();
    let items = [item(1, [("a", s("p"))]), item(2, [("b", s("p"))])];
    let written = db.batch("things", &items).return_consumed_capacity(ReturnConsumedCapacity::Indexes);
    let written = written.send().await.unwrap();
    assert!(written.consumed_capacity()[0].global_secondary_indexes().unwrap().contains_key("ByName"));
    assert_eq!(db.query("things", "a").index_name("ByName").send().await.unwrap().items(), &items[..1]);
    assert_eq!(db.all("things", Some("byname")).await, &items[1..]);

    let table = db.client.describe_table().table_name("things").send().await.unwrap().table.unwrap();
    assert!(table.global_secondary_indexes()[0].index_arn().unwrap().ends_with(":table/things/index/ByName"));
}

async fn names_come_back_as_they_were_written(db: &Db) {
    let describe = || db.client.describe_table().table_name("app.Users").send();
    assert!(refusal(describe().await).ends_with("Table: app.Users not found"));

    let tag = Tag::builder().key("owner").value("dynaport").build().unwrap();
    db.table("app.Users").tags(tag.clone()).send().await.unwrap();
    assert_eq!(
        refusal(db.table("app.Users").send().await),
        "ResourceInUseException: Table already exists: app.Users"
    );
    assert_invalid(&refusal(db.query("app.Users", "$pk").index_name("Nope").send().await), "index: Nope");

    let table = describe().await.unwrap().table.unwrap();
    assert_eq!(table.table_name(), Some("app.Users"));
    let arn = table.table_arn.unwrap();
    assert!(arn.ends_with(":table/app.Users"), "{arn}");
    assert_eq!(db.client.list_tags_of_resource().resource_arn(arn).send().await.unwrap().tags(), [tag]);
}

async fn every_kind_of_request_finds_the_table(db: &Db) {
    db.create("users").await;
    db.create("Users").await;
    db.load("Users", &[key(0)]).await;
    db.client.transact_write_items().transact_items(transact_put("Users", key(1))).send().await.unwrap();
    let insert = r#"INSERT INTO "Users" VALUE {'$pk': 'p', '$sk': '00002'}"#;
    db.client.execute_statement().statement(insert).send().await.unwrap();

    let selected = db.client.execute_statement().statement("SELECT * FROM Users").send().await.unwrap();
    assert_eq!(selected.items(), keys(3));
    let got = db.client.batch_get_item().request_items("Users", wanted(&keys(3))).send().await.unwrap();
    assert_eq!(by_sort_key(got.responses().unwrap()["Users"].clone()), keys(3));
    assert_eq!(db.all("users", None).await, []);
}
