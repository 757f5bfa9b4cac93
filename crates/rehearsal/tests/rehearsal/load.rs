use dynaport_rehearsal::Model::{Classic, Today};
use dynaport_rehearsal::{Resource, rehearse_load};

use crate::support::*;

#[test]
fn evenly_keyed_items_load_at_nearly_full_pace() {
    for model in [Today, Classic] {
        let one_partition = rehearse_load(&scenario([table(0.0)], []), model, 500.0, 1_000);
        assert_exact(one_partition.seconds, 2_000.0);
        assert_eq!((one_partition.throttled_share, one_partition.usable_share), (0.0, 1.0));
        assert_exact(one_partition.resources[0].timeline[59].consumed_writes, 500.0);

        // Forty partitions, each at its ceiling on average, so chance puts some over it.
        let forty = rehearse_load(&scenario([table(0.0)], []), model, 40_000.0, 32_000);
        assert_near(forty.usable_share, 0.94, 0.02);
        assert_near(forty.throttled_share, 0.013, 0.003);
    }
}

#[test]
fn what_fits_in_one_second_is_never_throttled() {
    let tiny = Resource { items: 500.0, load_units: 500.0, bytes: 5e4, keys: even(1.0), ..table(0.0) };
    let outcome = rehearse_load(&scenario([tiny], []), Today, 4_000.0, 250);
    assert_eq!((outcome.throttled_share, outcome.usable_share), (0.0, 1.0));
    assert!(!outcome.resources[0].hottest_keys[0].is_hot);
}

#[test]
fn an_empty_source_takes_no_time() {
    let outcome = rehearse_load(&scenario([Resource::default()], []), Today, 4_000.0, 250);
    assert_eq!((outcome.seconds, outcome.throttled_share, outcome.usable_share), (0.0, 0.0, 1.0));
}

#[test]
fn a_heavy_key_sets_the_pace_until_its_partition_splits() {
    let load = |has_lsi| {
        let heavy = Resource { keys: skewed(0.5, false), items: 1e7, load_units: 1e7, has_lsi, ..table(0.0) };
        rehearse_load(&scenario([heavy], []), Today, 10_000.0, 32_000)
    };
    // Five million units through one partition, which at first has a tenth of the rest too.
    let stuck = load(true);
    assert_near(stuck.seconds, 5_030.0, 10.0);
    assert_near(stuck.throttled_share, 0.4, 0.02);
    assert!(stuck.resources[0].hottest_keys[0].is_hot);

    let divided = load(false);
    assert!(divided.seconds < 1_800.0 && divided.resources[0].splits_for_heat >= 7, "{}", divided.seconds);
}

#[test]
fn a_longer_shuffle_mixes_more_runs() {
    let sorted = Resource { bytes: 1e8, keys: even(200.0), run_length: 5_000.0, ..table(0.0) };
    let load = |length| rehearse_load(&scenario([sorted.clone()], []), Today, 4_000.0, length);
    // One run at a time is one partition at a time.
    assert_exact(load(250).usable_share, 0.25);
    assert_near(load(250).throttled_share, 0.75, 0.01);
    assert!(load(200_000).usable_share > 0.65);
}

#[test]
fn a_hot_index_slows_its_tables_load() {
    let index = Resource { is_gsi: true, has_rising_sort_key: true, keys: even(1.0), ..table(0.0) };
    let outcome = rehearse_load(&scenario([table(0.0), index], []), Today, 9_000.0, 32_000);
    assert_exact(outcome.seconds, 1_000.0);
    assert_exact(outcome.usable_share, 2.0 / 9.0);
    assert_near(outcome.resources[0].back_pressure_share, 7.0 / 9.0, 0.001);
    assert_near(outcome.resources[0].usable_share, 1.0, 0.001);
}
