//! `serve --standby` and `failover`, on two simulated Regions.

use std::thread::sleep;
use std::time::{Duration, Instant};

use bson::{Document, doc};
use dynaport_local::Operation::Scan;
use dynaport_local::{Fault, Faults, Health, Hold, Regions};
use mongodb::Collection;

use crate::support::{Endpoint, Gateway, METRICS, Run, Sandbox, Scraper, block_on, documents, text};

const EMAIL: &str = r#"{"v": 2, "key": {"email": 1}, "name": "email_1", "unique": true}"#;

struct Deployment {
    regions: Regions,
    /// Its target is the first Region.
    sandbox: Sandbox,
    standby: Endpoint,
}

impl Deployment {
    fn migrated() -> Self {
        let regions = Regions::in_memory(Duration::from_millis(200), 1).unwrap();
        let (mut sandbox, standby) = (Sandbox::new(), Endpoint::serving(regions.connect(1)));
        sandbox.dynamo = Endpoint::serving(regions.connect(0));
        sandbox.dump(
            "dump",
            "app.users",
            &documents(&["{_id: 1, email: 'a'}", "{_id: 2, email: 'b'}"]),
            &[EMAIL],
        );
        sandbox.run(&["migrate", "dump"]).json(0);
        let deployment = Self { regions, sandbox, standby };
        eventually(|| deployment.regions.backlog() == 0);
        deployment
    }

    fn serve(&self, options: &[&str]) -> (Gateway, Collection<Document>) {
        let gateway =
            self.sandbox.serve(&[&["--standby", &self.standby.url, "--lease", "4s"], options].concat());
        let users = gateway.client().database("app").collection("users");
        (gateway, users)
    }

    fn failover(&self, options: &[&str]) -> Run {
        self.sandbox.run(&[&["failover", "--standby", &self.standby.url, "--lease", "4s"], options].concat())
    }
}

#[track_caller]
fn eventually(mut has_come: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_come() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came");
        sleep(Duration::from_millis(50));
    }
}

fn insert(users: &Collection<Document>, email: &str) -> Result<(), String> {
    block_on(users.insert_one(doc! { "email": email })).map(drop).map_err(|error| error.to_string())
}

#[test]
fn a_planned_switch_holds_writes_up_but_fails_none_and_a_gateway_without_a_standby_stops_writing() {
    let deployment = Deployment::migrated();
    // It starts before there is an epoch.
    let unaware = deployment.sandbox.serve(&[]);
    let (_gateway, users) = deployment.serve(&[]);
    let mut written = 2;
    let report = std::thread::scope(|scope| {
        let switch = scope.spawn(|| deployment.failover(&[]).json(0));
        while !switch.is_finished() {
            written += 1;
            insert(&users, &written.to_string()).unwrap();
            sleep(Duration::from_millis(10));
        }
        switch.join().unwrap()
    });
    assert_eq!(report["epoch"]["active"], deployment.standby.url);
    assert_eq!(deployment.standby.items("app.users").len(), written);
    assert!(insert(&users, "a").unwrap_err().contains("E11000"));

    let refusal = insert(&unaware.client().database("app").collection("users"), "c").unwrap_err();
    assert!(refusal.contains(&format!("the active Region is {}", deployment.standby.url)), "{refusal}");
    assert_eq!(deployment.sandbox.run(&["status"]).json(0)["epoch"], report["epoch"]);
    for command in [&["copy", "dump"][..], &["verify", "dump", "--repair", "--discard-writes"]] {
        deployment.sandbox.run(command).fails(1, &["the active Region is"]);
    }
}

#[test]
fn a_lost_region_leaves_stale_reads_until_a_forced_switch_repairs_the_other() {
    let deployment = Deployment::migrated();
    let ((gateway, users), (_strict, strict_users)) =
        (deployment.serve(&[&METRICS[..], &["--stale-reads", "serve"]].concat()), deployment.serve(&[]));
    deployment.regions.set_health(0, Health::Partitioned);
    insert(&users, "unreplicated").unwrap();
    // As if only the item's half of an update had arrived.
    let user = deployment.standby.item("app.users", "email", "a");
    deployment.standby.put("app.users", &user, [("email", text("moved")), ("$rev", text("1"))]);
    deployment.regions.set_health(0, Health::Down);

    // Both reads set out for the lost Region, and only their retries reach the other.
    let (counted, refused) = block_on(async {
        tokio::join!(
            users.count_documents(doc! {}).into_future(),
            strict_users.find_one(doc! { "_id": 1 }).into_future()
        )
    });
    assert_eq!(counted.unwrap(), 2);
    assert!(refused.unwrap_err().to_string().contains("does not answer"));
    assert!(insert(&users, "c").unwrap_err().contains("dynaport failover --force"));
    assert!(gateway.log().contains("possibly stale"));
    let metrics = Scraper::from_log(|| gateway.log());
    assert_eq!((metrics.sum("region_writable", &[]), metrics.get("/readyz").0), (Some(0.0), 200));
    assert!(metrics.sum("stale_reads_total", &[]) >= Some(1.0));

    deployment.failover(&[]).fails(1, &["does not answer", "--force"]);
    let report = deployment.failover(&["--force"]).json(0);
    assert_eq!([&report["repair"]["entries_added"], &report["repair"]["entries_removed"]], [1, 1]);
    assert!(report["switched"]["last_heard"].is_string());
    eventually(|| insert(&users, "a").is_ok());
    assert!(insert(&users, "moved").unwrap_err().contains("E11000"));

    // Two documents now have the value, and the late one's entry loses.
    insert(&users, "unreplicated").unwrap();
    deployment.regions.set_health(0, Health::Up);
    let report = deployment.failover(&["--repair"]).json(3);
    assert_eq!(report["epoch"]["aftermath"], "none");
    assert!(
        report["repair"]["damage"]["first"][0]["problem"].as_str().unwrap().contains("shares a unique value")
    );
}

#[test]
fn a_planned_switch_gives_up_if_replication_does_not_catch_up() {
    let deployment = Deployment::migrated();
    let (_gateway, users) = deployment.serve(&[]);
    deployment.regions.set_health(1, Health::Partitioned);
    insert(&users, "c").unwrap();
    deployment.failover(&["--wait", "3s"]).fails(1, &["nothing was switched", "takes writes again"]);
    insert(&users, "d").unwrap();
    assert_eq!(deployment.sandbox.dynamo.items("app.users").len(), 4);
}

#[test]
fn a_planned_switch_rests_on_the_streams_alone_only_when_told_to() {
    let deployment = Deployment::migrated();
    let local = &deployment.sandbox.dynamo.local;
    local.set_faults(
        Faults::default().starting_at(Scan, 1, Fault::Delay(Duration::from_secs(6))).in_table("app.users"),
    );
    deployment.failover(&["--wait", "1s"]).fails(1, &["too large to compare", "--trust-streams"]);
    assert_eq!(
        deployment.sandbox.run(&["status"]).json(0)["epoch"]["number"],
        1,
        "writes were never stopped"
    );
    assert_eq!(
        deployment.failover(&["--trust-streams", "--wait", "5s"]).json(0)["epoch"]["active"],
        deployment.standby.url
    );
}

#[test]
fn a_forced_switch_takes_no_write_until_its_repair_has_ended() {
    let deployment = Deployment::migrated();
    let ((_gateway, users), hold) = (deployment.serve(&[]), Hold::default());
    let faults = Faults::default().starting_at(Scan, 1, Fault::Hold(hold.clone())).in_table("app.users");
    deployment.standby.local.set_faults(faults);
    std::thread::scope(|scope| {
        let switch = scope.spawn(|| deployment.failover(&["--force"]));
        eventually(|| hold.arrived() > 0);
        // Longer than the epoch's lease.
        sleep(Duration::from_secs(5));
        let refusal = insert(&users, "c");
        block_on(hold.release());
        assert!(refusal.unwrap_err().contains("being switched"));
        switch.join().unwrap().json(0);
    });
    eventually(|| insert(&users, "c").is_ok());
}

#[test]
fn a_table_without_a_replica_takes_no_collection() {
    let [east, west] = [(); 2].map(|()| Sandbox::new());
    east.dump("dump", "app.old", &[], &[]);
    east.run(&["copy", "dump"]).json(0);
    let gateway = east.serve(&["--standby", &west.dynamo.url]);
    let refusal = insert(&gateway.client().database("app").collection("users"), "a").unwrap_err();
    assert!(refusal.contains("in one Region only"), "{refusal}");
}

#[test]
fn a_large_document_without_its_parts_is_reported_and_deleted_only_when_asked() {
    let deployment = Deployment::migrated();
    let (_gateway, users) = deployment.serve(&[]);
    block_on(users.insert_one(doc! { "email": "c", "photo": "x".repeat(500_000) })).unwrap();
    let dynamo = &deployment.sandbox.dynamo;
    let part = dynamo.items("app.users--side").into_iter().find(|item| item.contains_key("$data")).unwrap();
    dynamo.delete("app.users--side", &part);

    assert_eq!(deployment.failover(&["--repair"]).json(3)["repair"]["damage"]["count"], 1);
    assert_eq!(dynamo.items("app.users").len(), 3);
    deployment.failover(&["--repair", "--discard-incomplete"]).json(0);
    insert(&users, "c").unwrap();
}

#[test]
fn the_standby_is_another_region() {
    let sandbox = Sandbox::new();
    sandbox.run(&["failover", "--standby", &sandbox.dynamo.url]).fails(1, &["are both"]);
    sandbox
        .run(&["serve", "--listen", "127.0.0.1:0", "--standby", "elsewhere"])
        .fails(2, &["--standby must be"]);
}

#[test]
fn a_repair_spares_an_unreadable_item_and_the_entries_of_an_index_that_it_does_not_know() {
    let deployment = Deployment::migrated();
    let dynamo = &deployment.sandbox.dynamo;
    let mut entries = dynamo.items("app.users--side");
    let entry = entries.pop().unwrap();
    let building = entry["$pk"].as_s().unwrap().replace("email_1", "building_1");
    dynamo.put("app.users--side", &entry, [("$pk", text(&building))]);
    dynamo.put("app.users", &dynamo.item("app.users", "email", "b"), [("$parts", text("damaged"))]);

    let repair = deployment.failover(&["--repair", "--discard-incomplete"]).json(3)["repair"].take();
    assert_eq!([&repair["damage"]["count"], &repair["items_removed"], &repair["entries_removed"]], [1, 0, 0]);
    assert_eq!(
        ["app.users", "app.users--side"].map(|table| dynamo.items(table).len()),
        [2, entries.len() + 2]
    );
}

#[test]
fn a_collection_that_is_created_later_gets_the_catalogs_replicas() {
    let deployment = Deployment::migrated();
    let (gateway, _) = deployment.serve(&[]);
    deployment.regions.create_tables_in_one_region();
    insert(&gateway.client().database("app").collection("later"), "c").unwrap();
    eventually(|| deployment.standby.items("app.later").len() == 1);
    assert!(deployment.standby.tables().contains(&"app.later--side".into()));
}

/// The long run has the full rate. The items are written straight to the table, which takes less of the two cores.
#[test]
fn a_planned_switch_ends_under_load_and_reads_none_of_the_streams_past() {
    let (rate, backlog) = if dynaport_testkit::is_thorough() { (1000, 100_000) } else { (100, 3000) };
    let deployment = Deployment::migrated();
    let (_gateway, users) = deployment.serve(&[]);
    let dynamo = dynaport_dynamo::Dynamo::embedded(&deployment.regions.connect(0));
    let table = "app.users".into();
    let write = |numbers: std::ops::Range<u32>| {
        let key =
            |n| dynaport_layout::ItemKey { partition: format!("load {}", n % 2000), sort: Some("#".into()) };
        let item = |n: u32| dynaport_layout::WireItem::of_text(key(n), &[("n", &n.to_string())]);
        let writes = Vec::from_iter(numbers.map(|n| dynaport_dynamo::Write::put(&table, item(n))));
        block_on(dynamo.write_all(&writes)).unwrap();
    };
    (0..backlog).step_by(1000).for_each(|first| write(first..first + 1000));
    sleep(Duration::from_secs(7));
    let far = dynaport_local::Conditions { latency: Duration::from_millis(70), ..Default::default() };
    deployment.standby.local.set_conditions(far).unwrap();

    let is_closed = || {
        deployment
            .sandbox
            .dynamo
            .items("dynaport-epoch")
            .iter()
            .any(|epoch| format!("{epoch:?}").contains("is_forced"))
    };
    let (report, written) = std::thread::scope(|scope| {
        let (switch, began, mut written) =
            (scope.spawn(|| deployment.failover(&[]).json(0)), Instant::now(), 0);
        // As a gateway would, it stops when the epoch closes.
        while !is_closed() && !switch.is_finished() {
            write(backlog + written..backlog + written + rate / 10);
            written += rate / 10;
            sleep((Duration::from_secs(1) * written / rate).saturating_sub(began.elapsed()));
        }
        println!("{written} writes in {:.1?}", began.elapsed());
        (switch.join().unwrap(), written)
    });
    println!("{}", report["switched"]);
    assert!(report["switched"]["compared"].as_u64().unwrap() < u64::from(written) + 500, "{report}");
    assert_eq!(deployment.standby.items("app.users"), deployment.sandbox.dynamo.items("app.users"));
    insert(&users, "after").unwrap();
}
