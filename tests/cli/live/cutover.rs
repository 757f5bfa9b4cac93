//! Only one side takes writes, and the pause does not depend on the tables' size.

use dynaport_local::Operation::Scan;

use super::application::Application;
use super::*;

#[test]
fn the_gateway_writes_only_after_the_cut_over_and_a_copy_only_before() {
    let migration = Migration::new().followed();
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    let insert = || send(&database, "{insert: 'notes', documents: [{_id: 'new'}]}");
    assert_eq!(send(&database, "{count: 'users'}").unwrap().get_i32("n").ok(), Some(3));
    assert!(insert().unwrap_err().contains("dynaport cutover"));
    migration.run("follow", &["--reverse", "--once"]).fails(2, &["not been cut over"]);
    migration.run("copy", &[]).json(0);
    assert!(insert().is_err());

    let application = Application::start(migration.database.clone(), 1, false);
    migration.run("cutover", &["--quiet-for", "1s"]).fails(3, &["changes keep arriving"]);
    application.stop();
    assert!(insert().is_err());

    migration.mongo(&["{insert: 'posts', documents: [{_id: 'last', org: 'a'}]}"]);
    let report = migration.cut_over().json(0);
    assert!(report["drained"].as_u64() >= Some(1) && report["rechecked"].as_u64() >= Some(1), "{report}");
    migration.assert_equal();
    insert().unwrap();
    assert_eq!(migration.sandbox.dynamo.items("posts--side"), [], "the id map is gone");

    migration.run("copy", &[]).fails(2, &["cut over"]);
    migration.run("migrate", &["--follow", "--start-over"]).fails(2, &["cut over"]);
    migration.run("follow", &["--resync"]).fails(2, &["cut over"]);
    assert_eq!(migration.catch_up()["ended"], "cut_over");
    assert_eq!(migration.cut_over().json(0)["was_made_before"], true);
    assert_eq!(send(&database, "{count: 'notes', query: {_id: 'new'}}").unwrap().get_i32("n").ok(), Some(1));
}

#[test]
fn a_cut_over_reads_only_what_changed_since_the_verification() {
    let migration = Migration::new();
    Application::fill(&migration.database, &mut fastrand::Rng::with_seed(1));
    migration.run("migrate", &["--follow", "--once", "--ns", "*.users"]).json(0);
    migration.mongo(&["{insert: 'users', documents: [{_id: 'last'}]}", "{insert: 'notes', documents: [{}]}"]);

    let scans = || migration.sandbox.dynamo.local.counters().requests_of(Scan);
    let (before, report) = (scans(), migration.cut_over().json(0));
    assert_eq!((&report["drained"], &report["rechecked"], scans()), (&1.into(), &1.into(), before));
}

/// Follows a plan whose workload has two queries that the gateway refuses, and gives their names.
fn blocked() -> (Migration, Vec<String>) {
    let migration = Migration::new();
    let query = |filter: &str| {
        format!(
            "[[query]]\nnamespace = '{}.notes'\nfind = '{filter}'\nper_day = 1\n",
            migration.database.name()
        )
    };
    migration.sandbox.write(
        "work.toml",
        query(r#"{$expr: {$toHashedIndexKey: "$a"}}"#) + &query(r#"{b: 1, $expr: "$$USER_ROLES"}"#),
    );
    let planned = migration.run("plan", &["--workload", "work.toml"]).json(3);
    let refused = planned["analysis"]["refused_queries"].as_array().unwrap();
    let names = Vec::from_iter(refused.iter().map(|blocker| blocker["name"].as_str().unwrap().to_owned()));
    let plan = migration.sandbox.read("dynaport-out/plan.toml");
    assert!(
        plan.contains("$toHashedIndexKey") && plan.contains(&names[0]) && plan.contains(&names[1]),
        "{plan}"
    );
    migration.run("migrate", &FOLLOW_THE_PLAN).warns("USER_ROLES").json(3);
    (migration, names)
}

const FOLLOW_THE_PLAN: [&str; 4] = ["--follow", "--once", "--plan", "dynaport-out/plan.toml"];

#[test]
fn a_blocker_stops_the_cut_over_until_it_is_accepted_by_name() {
    let (migration, names) = blocked();
    migration.cut_over().fails(3, &["$toHashedIndexKey", "USER_ROLES", &names[0], &names[1]]);
    assert!(migration.sandbox.run(&["status"]).exits(0).stdout.contains(&names[0]));
    migration.run("cutover", &["--accept", "all"]).fails(2, &["no blocker `all`"]);
    migration.run("cutover", &["--accept", &names[0]]).fails(3, &[&names[1]]);
    // The same plan again undoes no acceptance.
    migration.run("migrate", &FOLLOW_THE_PLAN).json(3);
    migration.run("cutover", &["--quiet-for", "0s", "--accept", &names[1]]).json(0);
}

#[test]
fn a_blocker_that_the_plan_no_longer_has_or_accepts_stops_nothing() {
    let (migration, _) = blocked();
    let plan = migration.sandbox.read("dynaport-out/plan.toml");
    let (first, second) = (plan.find("\n[[blocker]]").unwrap(), plan.rfind("\n[[blocker]]").unwrap());
    let edited = plan[..first].to_owned() + &plan[second..].replace("accepted = false", "accepted = true");
    migration.sandbox.write("dynaport-out/plan.toml", edited);
    migration.run("migrate", &FOLLOW_THE_PLAN).json(0);
    migration.cut_over().json(0);
}
