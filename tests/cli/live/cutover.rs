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
