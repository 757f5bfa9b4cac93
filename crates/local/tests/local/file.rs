//! Opening a file, sharing it, and being killed while writing to it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use aws_sdk_dynamodb::types::ProjectionType;
use dynaport_local::{Error, Local};
use tempfile::TempDir;

use crate::support::*;

#[test]
fn files_that_are_not_ours_are_refused_and_untouched() {
    let folder = TempDir::new().unwrap();
    let (notes, database) = (folder.path().join("notes.txt"), folder.path().join("other.sqlite"));
    fs::write(&notes, "remember the milk").unwrap();
    rusqlite::Connection::open(&database).unwrap().execute_batch("CREATE TABLE precious (x)").unwrap();

    for path in [notes, database] {
        let before = fs::read(&path).unwrap();
        let error = Local::open(&path).unwrap_err();
        assert!(matches!(error, Error::Foreign { .. }) && error.to_string().contains(path.to_str().unwrap()));
        assert_eq!(fs::read(&path).unwrap(), before);
    }
    assert!(Local::open(folder.path()).unwrap_err().to_string().ends_with("it is a folder; name a file"));
}

#[test]
fn many_may_create_one_file_at_once() {
    let folder = TempDir::new().unwrap();
    for round in 0..10 {
        let path = folder.path().join(format!("new/{round}/dynamodb"));
        thread::scope(|scope| {
            for opening in [(); 4].map(|()| scope.spawn(|| Local::open(&path))) {
                assert_eq!(opening.join().unwrap().err().map(|error| error.to_string()), None);
            }
        });
    }
}

#[tokio::test]
async fn a_table_redefined_through_another_connection_is_seen_anew() {
    let ours = Db::in_process();
    let theirs = Db::open(ours.path.clone());
    theirs.create("Things").await;
    ours.load("Things", &[key(0)]).await;

    theirs.client.delete_table().table_name("Things").send().await.unwrap();
    assert!(refusal(ours.put("Things", key(1)).send().await).starts_with("ResourceNotFoundException"));
    theirs.create_indexed("Things", ProjectionType::All).await;
    let ranked = [item(1, [("rank", s("a"))])];
    ours.load("Things", &ranked).await;
    assert_eq!(theirs.all("Things", Some("by-rank")).await, ranked);
}

const VICTIM_FILE: &str = "DYNAPORT_TEST_VICTIM_FILE";

/// Runs itself again as the victim, which creates and fills tables, and names each once it is full.
#[tokio::test]
async fn killing_a_writer_loses_nothing_acknowledged_and_leaves_nothing_half_made() {
    let items = Vec::from_iter((0..25).map(|number| item(number, [("rank", s("a"))])));
    if let Some(path) = env::var_os(VICTIM_FILE) {
        let db = Db::open(path.into());
        loop {
            let table = format!("T{}", fastrand::u64(1000..));
            db.create_indexed(&table, ProjectionType::All).await;
            db.load(&table, &items).await;
            println!("\nfilled {table}");
        }
    }

    let db = Db::in_process();
    db.create("bystander").await;
    let mut acknowledged = Vec::new();
    for round in 0..8 {
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["killing_a_writer", "--nocapture"])
            .env(VICTIM_FILE, &db.path)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut filled = lines.filter_map(|line| line.strip_prefix("filled ").map(String::from));
        acknowledged.push(filled.next().unwrap());
        for number in 0..round {
            db.put("bystander", key(number)).send().await.unwrap();
        }
        victim.kill().unwrap();
        victim.wait().unwrap();
        acknowledged.extend(filled);
    }

    let tables = db.client.list_tables().into_paginator().items().send().try_collect().await.unwrap();
    assert!(acknowledged.iter().all(|table| tables.contains(table)));
    for table in tables.iter().filter(|table| *table != "bystander") {
        let stored = db.all(table, None).await;
        assert!(stored == items || stored.is_empty() && !acknowledged.contains(table));
        assert_eq!(db.all(table, Some("by-rank")).await, stored);
    }
    assert_eq!(db.all("bystander", None).await, keys(7));
}
