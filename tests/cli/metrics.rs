//! The gateway's metrics and health, and its read cache as they show it.

use bson::{Document, doc};
use dynaport_local::{Fault, Faults, Operation};
use dynaport_testkit::tool;
use futures::TryStreamExt;
use mongodb::Collection;
use mongodb::options::ReadConcern;

use crate::support::*;

const BY_ID: &str = r#"shape="find on app.pets by {_id}""#;

fn serve(sandbox: &Sandbox, options: &[&str]) -> (Gateway, Scraper, Collection<Document>) {
    let pets = ["Rex", "Tom", "Zoe"].map(|name| bson(&format!("{{_id: '{name}', age: 1}}")));
    sandbox.dump("dump", "app.pets", &pets, &[]);
    sandbox.run(&["migrate", "dump"]).json(0);
    let gateway = sandbox.serve(&[&METRICS, options].concat());
    let (scraper, pets) =
        (Scraper::from_log(|| gateway.log()), gateway.client().database("app").collection("pets"));
    (gateway, scraper, pets)
}

#[test]
fn time_capacity_throttles_scans_and_errors_are_put_down_to_their_shapes() {
    let sandbox = Sandbox::new();
    let (_gateway, metrics, pets) = serve(&sandbox, &[]);
    for name in ["Rex", "Rex", "Rex", "Tom"] {
        block_on(pets.find_one(doc! { "_id": name })).unwrap();
    }
    assert_eq!(metrics.sum("command_duration_seconds_count", &[BY_ID]), Some(4.0));
    assert_eq!(metrics.sum("capacity_units_total", &[BY_ID]), Some(4.0));
    assert!(metrics.sum("request_duration_seconds_count", &["GetItem"]) >= Some(4.0));
    let [first, second] =
        ["1", "2"].map(|rank| metrics.sum("hot_item_rate", &[BY_ID, &format!("rank=\"{rank}\"")]));
    assert!(first > second && second > Some(0.0), "{first:?} {second:?}");
    assert!(metrics.sum("hot_key_rate", &[BY_ID, "rank=\"1\""]) > Some(0.0));
    assert!(!metrics.get("/metrics").1.contains("Rex"));

    let _: Vec<_> =
        block_on(async { pets.find(doc! { "age": 1 }).batch_size(1).await?.try_collect().await }).unwrap();
    assert_eq!(metrics.sum("scans_total", &["by {age}"]), Some(1.0));
    assert!(metrics.sum("command_duration_seconds_count", &["getMore", "by {age}"]) >= Some(2.0));

    block_on(pets.insert_one(doc! { "_id": "Rex" })).unwrap_err();
    assert_eq!(metrics.sum("command_errors_total", &["insert on app.pets", "DuplicateKey"]), Some(1.0));

    sandbox.dynamo.local.set_faults(Faults::default().on(Operation::Query, 1, Fault::Throttle));
    block_on(pets.find_one(doc! { "colour": "red" })).unwrap();
    assert_eq!(metrics.sum("throttles_total", &["by {colour}", "reason=\"TableRead"]), Some(1.0));
    assert!(metrics.sum("connections", &[]) >= Some(1.0));
}

#[test]
fn names_and_keys_stay_text_for_prometheus_s_own_parser() {
    let sandbox = Sandbox::new();
    let (_gateway, metrics, pets) = serve(&sandbox, &["--show-keys"]);
    let hostile = "a\"} 1\nfake_metric{b=\"\\";
    block_on(pets.find_one(doc! { hostile: 1 })).unwrap();
    block_on(pets.find_one(doc! { "_id": "Rex" })).unwrap();
    assert!(metrics.sum("hot_item_rate", &[BY_ID, " Rex\""]).is_some());

    sandbox.write("scraped", metrics.get("/metrics").1);
    let parse = "
import sys
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
families = {family.name: family.samples for family in parse(open(sys.argv[1]).read())}
assert all(name.startswith('dynaport_') for name in families)
print(families['dynaport_scans'][0].labels['shape'])";
    let shape = tool("python").args(["-c", parse]).arg(sandbox.path("scraped")).finish().exits(0).stdout;
    assert_eq!(shape, format!("find on app.pets by {{{hostile}}}\n"));
}

#[test]
fn a_gateway_that_cannot_reach_its_catalog_is_alive_but_not_ready() {
    let sandbox = Sandbox::new();
    let (_gateway, metrics, _) = serve(&sandbox, &[]);
    wait_until(|| metrics.get("/readyz") == (200, "ready\n".into()));
    sandbox.dynamo.local.set_faults("error=1,reads=true".parse().unwrap());
    wait_until(|| metrics.get("/readyz") == (503, "the catalog in DynamoDB cannot be read\n".into()));
    assert_eq!((metrics.get("/healthz").0, metrics.sum("ready", &[])), (200, Some(0.0)));
    sandbox.dynamo.local.set_faults(Faults::default());
    wait_until(|| metrics.get("/readyz").0 == 200);
}

#[test]
fn the_cache_answers_only_reads_that_accept_lag() {
    let sandbox = Sandbox::new();
    let (_gateway, metrics, pets) = serve(&sandbox, &["--cache", "1", "--cache-age", "1h"]);
    let age = |level| {
        let pet = block_on(pets.find_one(doc! { "_id": "Rex" }).read_concern(level));
        pet.unwrap().unwrap().get_i32("age").unwrap()
    };
    assert_eq!(age(ReadConcern::available()), 1);
    block_on(pets.update_one(doc! { "_id": "Rex" }, doc! { "$inc": { "age": 1 } })).unwrap();
    assert_eq!([age(ReadConcern::available()), age(ReadConcern::local())], [1, 2]);
    assert_eq!(["hit", "miss"].map(|result| metrics.sum("cache_reads_total", &[result])), [Some(1.0); 2]);
    assert_eq!(metrics.sum("capacity_units_total", &[BY_ID]), Some(1.5));
}
