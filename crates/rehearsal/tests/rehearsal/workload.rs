use dynaport_rehearsal::Model::{Classic, Today};
use dynaport_rehearsal::{Flow, Keys, Resource, ResourceAccess, rehearse_workload};

use crate::support::*;

#[test]
fn even_traffic_within_capacity_is_all_served() {
    let flow = Flow { per_second_at_end: 7_000.0, ..steady(1_000.0, [writes(0, 1.0, even(1e6))]) };
    for model in [Today, Classic] {
        let outcome = rehearse_workload(&scenario([table(10_000.0)], [flow.clone()]), model);
        let table = &outcome.resources[0];
        assert_eq!((outcome.throttled_share, outcome.usable_share, table.partitions), (0.0, 1.0, 10));
        assert_eq!((table.timeline.len(), table.heat.len(), table.splits_for_heat), (60, 10, 0));
        assert_exact(table.timeline[0].consumed_writes, 1_050.0);
        assert_exact(table.timeline[59].consumed_writes, 6_950.0);
        assert_exact(hottest(&table.heat), 0.695);
    }
}

#[test]
fn a_table_short_of_capacity_spends_its_burst_and_then_throttles() {
    for model in [Today, Classic] {
        let outcome =
            rehearse_workload(&scenario([table(100.0)], [steady(200.0, [writes(0, 1.0, even(1e6))])]), model);
        assert_exact(outcome.throttled_share, 1.0 - 100.0 * 3_900.0 / (200.0 * 3_600.0));
        assert_eq!(outcome.usable_share, 1.0);
        assert_exact(outcome.resources[0].timeline[4].consumed_writes, 200.0);
        assert_exact(outcome.resources[0].timeline[5].consumed_writes, 100.0);
    }
}

#[test]
fn adaptive_capacity_serves_a_warm_key_that_the_classic_model_starves() {
    // Ten partitions for their size, so 100 units each. The key's gets 400, and a tenth of the other 400.
    let large = Resource { bytes: 1e11, ..table(1_000.0) };
    let scenario = scenario([large], [steady(800.0, [writes(0, 1.0, skewed(0.5, true))])]);

    let today = rehearse_workload(&scenario, Today);
    assert_eq!((today.throttled_share, today.usable_share), (0.0, 1.0));
    assert!(!today.resources[0].hottest_keys[0].is_hot);

    let classic = rehearse_workload(&scenario, Classic);
    assert_exact(classic.throttled_share, (440.0 * 3_600.0 - 100.0 * 3_900.0) / (800.0 * 3_600.0));
    assert_exact(classic.usable_share, 800.0 * (100.0 / 440.0) / 1_000.0);
    let key = &classic.resources[0].hottest_keys[0];
    assert_eq!((key.label.as_str(), key.peak_write_units, key.is_hot), ("hot", 400.0, true));
    assert_eq!(classic.resources[0].heat.iter().filter(|band| band[59] > 1.0).count(), 1);
}

#[test]
fn splits_for_heat_help_only_a_key_whose_traffic_they_divide() {
    let rehearse = |resource, is_one_item| {
        let flow = steady(3_000.0, [writes(0, 1.0, skewed(1.0, is_one_item))]);
        rehearse_workload(&scenario([resource], [flow]), Today).resources.remove(0)
    };
    // Five minutes on one partition and five on two; four are enough.
    let divided = rehearse(table(10_000.0), false);
    assert_exact(divided.throttled_share, (2_000.0 + 1_000.0) * 300.0 / (3_000.0 * 3_600.0));
    assert_eq!((divided.splits_for_heat, divided.partitions), (3, 13));

    for undivided in [
        rehearse(table(10_000.0), true),
        rehearse(Resource { has_lsi: true, ..table(10_000.0) }, false),
        rehearse(Resource { has_rising_sort_key: true, ..table(10_000.0) }, false),
    ] {
        assert_exact(undivided.throttled_share, 2.0 / 3.0);
        assert_exact(undivided.usable_share, 0.1);
        assert_eq!(undivided.splits_for_heat, 0);
    }
}

#[test]
fn keys_that_share_a_partition_are_parted_by_its_split() {
    // One partition serves 1,000 of the 1,200. Its table's burst outlasts the hour's first minutes.
    let flow = steady(1_200.0, [writes(0, 1.0, even(2.0))]);
    let table = rehearse_workload(&scenario([table(1_000.0)], [flow]), Today).resources.remove(0);
    assert_eq!((table.splits_for_heat, table.partitions), (1, 2));
    assert_exact(table.timeline[4].consumed_writes, 1_000.0);
    assert_exact(table.timeline[5].consumed_writes, 1_200.0);
}

#[test]
fn a_key_larger_than_a_partition_is_already_spread() {
    let huge = Resource { bytes: 1e12, keys: skewed(0.1, false), ..table(10_000.0) };
    let flow = steady(5_000.0, [writes(0, 1.0, skewed(1.0, false))]);
    assert_eq!(rehearse_workload(&scenario([huge], [flow]), Today).throttled_share, 0.0);
}

#[test]
fn few_keys_cannot_use_many_partitions() {
    let rising = Resource { has_rising_sort_key: true, ..table(1e6) };
    let flow = steady(200_000.0, [writes(0, 1.0, even(100.0))]);
    let outcome = rehearse_workload(&scenario([rising], [flow]), Today);
    assert_exact(outcome.throttled_share, 0.5);
    assert_exact(outcome.usable_share, 0.1);
    assert!(outcome.resources[0].hottest_keys[0].is_hot);
}

#[test]
fn one_key_adds_up_over_flows_and_reads_have_their_own_ceiling() {
    let reads = ResourceAccess { read_units: 1.0, ..writes(0, 0.0, skewed(1.0, true)) };
    let flows = [steady(2_000.0, [reads.clone()]), steady(2_000.0, [reads])];
    let outcome =
        rehearse_workload(&scenario([Resource { provisioned_reads: 9e3, ..table(0.0) }], flows), Today);
    assert_exact(outcome.throttled_share, 0.25);
    assert_exact(outcome.resources[0].hottest_keys[0].peak_read_units, 4_000.0);
}

#[test]
fn a_hot_index_holds_back_the_writes_that_touch_it() {
    let index = Resource { is_gsi: true, has_rising_sort_key: true, ..table(10_000.0) };
    let indexed = steady(4_000.0, [writes(0, 1.0, even(1e6)), writes(1, 1.0, skewed(1.0, false))]);
    let unindexed = steady(2_000.0, [writes(0, 1.0, even(1e6))]);
    let outcome = rehearse_workload(&scenario([table(10_000.0), index], [indexed, unindexed]), Today);
    let [table, index] = &outcome.resources[..] else { panic!("two resources") };
    assert_exact(table.back_pressure_share, 0.5);
    assert_exact(table.timeline[30].consumed_writes, 3_000.0);
    assert!(hottest(&table.heat) < 1.0);
    assert_exact(index.throttled_share, 0.75);
    assert_eq!(index.back_pressure_share, 0.0);
    assert_exact(outcome.throttled_share, 0.6);
}

#[test]
fn a_burst_that_comes_once_a_day_still_comes_in_the_hour() {
    let daily = steady(1.0 / 86_400.0, [writes(0, 5_000.0, even(1e6))]);
    let outcome = rehearse_workload(&scenario([table(20_000.0)], [daily]), Today);
    assert_exact(outcome.throttled_share, 0.8);
    assert_exact(hottest(&outcome.resources[0].heat), 5.0);
    let key = &outcome.resources[0].hottest_keys[0];
    assert_eq!((key.peak_write_units, key.is_hot), (5_000.0, true));
}

#[test]
fn bursts_collide_as_often_at_any_scale() {
    // Bursts that each fill a partition, at one for every two partitions: a partition serves one
    // whenever it gets any.
    let expected = 1.0 - (1.0 - (-0.5f64).exp()) / 0.5;
    for partitions in [2.0, 40.0, 1e6] {
        let flow = steady(partitions / 2.0, [writes(0, 1_000.0, Keys { distinct: 1e12, ..Keys::default() })]);
        let outcome = rehearse_workload(&scenario([table(partitions * 1_000.0)], [flow]), Today);
        assert_near(outcome.throttled_share, expected, 0.03);
    }
}

#[test]
fn a_classic_partition_remembers_the_burst_that_it_spent() {
    // Two partitions of one unit a second, each sent 300 units every 20 seconds.
    let small = Resource { bytes: 2e10, ..table(2.0) };
    let outcome =
        rehearse_workload(&scenario([small], [steady(0.1, [writes(0, 300.0, even(1e6))])]), Classic);
    let consumed: f64 =
        outcome.resources[0].timeline.iter().map(|moment| moment.consumed_writes * 60.0).sum();
    assert_near(consumed, 2.0 * 3_900.0, 200.0);
}
