//! What dynaport takes for granted about DynamoDB's API, put to an endpoint.
//!
//! That is the embedded one, unless `scripts/conformance TARGET` names another. Each test makes tables under a
//! prefix of its own, and deletes them however it ends.

mod items;
mod main_job;
mod tables;
mod unsettled;

use std::path::Path;
use std::sync::{Arc, Mutex};

use dynaport_dynamo::{Dynamo, Target};
use dynaport_layout::names::Prefix;
use dynaport_layout::{ItemKey, Schema, WireItem};
use dynaport_local::Local;

use crate::support::block_on;

struct Account {
    dynamo: Dynamo,
    prefix: Prefix,
    to_delete: Mutex<Vec<String>>,
}

impl Account {
    fn under_test() -> Self {
        match std::env::var("DYNAPORT_TEST_CONFORMANCE") {
            Ok(target) => Self::at(&target),
            Err(_) => Self::of(Dynamo::embedded(&Local::in_memory().unwrap())),
        }
    }

    fn at(target: &str) -> Self {
        let target = Target::parse(target, Path::new("")).unwrap();
        assert!(!matches!(target, Target::Local(_)), "name aws:REGION or an endpoint's URL");
        Self::of(block_on(Dynamo::connect(&target)).unwrap())
    }

    fn of(dynamo: Dynamo) -> Self {
        let prefix = format!("dynaport-conformance-{:08x}-", fastrand::u32(..)).parse().unwrap();
        Self { dynamo, prefix, to_delete: Mutex::default() }
    }

    fn will_delete(&self, table: &str) {
        self.to_delete.lock().unwrap().push(table.into());
    }

    fn create(&self, schema: &Schema) -> Arc<str> {
        let table = self.prefix.main("things");
        self.will_delete(&table);
        block_on(self.dynamo.tables().create(&table, schema, &self.prefix)).unwrap();
        table.into()
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        for table in self.to_delete.get_mut().unwrap() {
            if let Err(error) = block_on(self.dynamo.tables().delete(table, &self.prefix)) {
                eprintln!("delete {table} by hand: {error}");
            }
        }
    }
}

fn key(partition: &str, sort: &str) -> ItemKey {
    ItemKey { partition: partition.into(), sort: Some(sort.into()) }
}

fn item(key: ItemKey, value: &str) -> WireItem {
    WireItem::of_text(key, &[("value", value)])
}

/// An item of exactly so many bytes, by dynaport's arithmetic.
fn item_of_size(key: ItemKey, bytes: usize) -> WireItem {
    let room = bytes - item(key.clone(), "").size;
    item(key, &"x".repeat(room))
}
