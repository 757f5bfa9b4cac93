//! Timehop's table at its published size: keyed by user, and keyed by user and day.

use dynaport_rehearsal::Model::{Classic, Today};
use dynaport_rehearsal::{Flow, Resource, ResourceAccess, Scenario, rehearse_load, rehearse_workload};

use crate::support::*;

const ROWS: f64 = 60e9;
const ROWS_PER_SIGN_UP: f64 = 5_000.0;
const UNITS_PER_ROW: f64 = 2.0;
const DAY: f64 = 86_400.0;

fn keyed(keys_per_user: f64) -> Scenario {
    let keys = even(ROWS / ROWS_PER_SIGN_UP * keys_per_user);
    let posts = Resource {
        bytes: 100e12,
        has_rising_sort_key: true,
        keys: keys.clone(),
        items: ROWS,
        load_units: ROWS * UNITS_PER_ROW,
        run_length: ROWS_PER_SIGN_UP / keys_per_user,
        // Twice the final rate, which is about 10,000.
        ..table(20_000.0)
    };
    let history = ResourceAccess {
        fan_out: keys_per_user,
        ..writes(0, ROWS_PER_SIGN_UP * UNITS_PER_ROW, keys.clone())
    };
    let sign_ups = Flow {
        name: "sign-ups".into(),
        per_second_at_end: 55_000.0 / DAY,
        ..steady(5_000.0 / DAY, [history])
    };
    scenario([posts], [steady(1_850.0, [writes(0, UNITS_PER_ROW, keys)]), sign_ups])
}

#[test]
fn keyed_by_user_most_capacity_is_unusable() {
    for (model, most_usable) in [(Today, 0.15), (Classic, 0.1)] {
        let outcome = rehearse_workload(&keyed(1.0), model);
        let posts = &outcome.resources[0];
        println!("{model}: {:.3} throttled, {:.3} usable", outcome.throttled_share, outcome.usable_share);
        assert_eq!((posts.partitions, posts.heat.len()), (9_314, 32));
        assert!(outcome.usable_share < most_usable && outcome.throttled_share > 0.4);
        assert!(posts.timeline.iter().all(|moment| moment.consumed_writes < moment.provisioned_writes / 4.0));
        let key = &posts.hottest_keys[0];
        assert!(key.is_hot && key.label.ends_with("sign-ups") && key.peak_write_units == 10_000.0, "{key:?}");
    }
}

#[test]
fn keyed_by_user_and_day_no_key_is_hot() {
    for model in [Today, Classic] {
        let outcome = rehearse_workload(&keyed(2_200.0), model);
        assert_eq!((outcome.throttled_share, outcome.usable_share), (0.0, 1.0));
        assert!(outcome.resources[0].hottest_keys.iter().all(|key| !key.is_hot));
        assert!(hottest(&outcome.resources[0].heat) < 0.1);
    }
}

#[test]
fn the_key_decides_how_long_the_load_takes() {
    for model in [Today, Classic] {
        let [by_user, by_day] =
            [1.0, 2_200.0].map(|keys| rehearse_load(&keyed(keys), model, 40_000.0, 32_000));
        println!("{model}: {:.0} days against {:.0}", by_user.seconds / DAY, by_day.seconds / DAY);
        assert!(by_user.usable_share < 0.11, "{}", by_user.usable_share);
        assert!(by_day.usable_share > 0.99, "{}", by_day.usable_share);
        assert_eq!(by_day.resources[0].partitions, 9_314);
    }
}
