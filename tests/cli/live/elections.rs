//! A replica set of three, whose primary changes while it is followed and while it is written back to.

use std::thread::sleep;
use std::time::Duration;

use dynaport_testkit::ReplicaSet;
use fastrand::Rng;

use super::application::{Application, write};
use super::*;

#[test]
fn no_change_is_lost_to_an_election_in_either_direction() {
    let (set, rng) = (ReplicaSet::start(), &mut Rng::with_seed(3));
    let mut migration = Migration::at(&set.uri());
    let elections = if is_thorough() { 5 } else { 1 };
    let admin = migration.admin();
    let step_down = || {
        // It is refused while no secondary has caught up, or may stand.
        wait_until(|| send(&admin, "{replSetStepDown: 2, secondaryCatchUpPeriodSecs: 1}").is_ok());
        sleep(Duration::from_secs(2));
    };

    // Secondaries lag, so reading from them is the harder case.
    migration.uri += "?readPreference=secondaryPreferred";
    // One that has yet to hear of the database would be refused as empty.
    migration.mongo(&["{insert: 'notes', documents: [{}], writeConcern: {w: 3}}"]);
    Application::fill(&migration.database, rng);
    let application = Application::start(migration.database.clone(), 3, false);
    let mut follower = migration.spawn("migrate", &["--follow", "--plan", "plan.toml"]);
    migration.wait_until_ready(&mut follower);
    (0..elections).for_each(|_| step_down());
    assert!(application.stop() > 0 && !follower.has_ended());
    migration.cut_over().json(0);
    assert_eq!(follower.result()["ended"], "cut_over");

    // A comparison that does not follow takes a secondary as it finds it.
    migration.uri = migration.uri.replace("secondaryPreferred", "primary");
    migration.assert_equal();
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    let mut reverse = migration.spawn("follow", &["--reverse", "--lease", "2s"]);
    for _ in 0..elections {
        std::thread::scope(|scope| {
            scope.spawn(step_down);
            (0..40).for_each(|_| drop(block_on(write(&database, rng))));
        });
    }
    assert!(!reverse.has_ended());
    reverse.terminate();
    migration.run("follow", &["--reverse", "--once"]).json(0);
    migration.assert_equal();
}
