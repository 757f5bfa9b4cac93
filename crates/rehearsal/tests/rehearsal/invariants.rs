//! What must hold for any scenario, from an event a day to tens of millions a second.

use dynaport_rehearsal::Model::{Classic, Today};
use dynaport_rehearsal::{
    Flow, HeavyKey, Keys, Outcome, Resource, ResourceAccess, Scenario, rehearse_load, rehearse_workload,
};
use fastrand::Rng;

use crate::support::*;

/// As likely to have any order of magnitude as any other.
fn between(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}

fn any_keys(rng: &mut Rng) -> Keys {
    let heavy = |id| HeavyKey {
        id,
        label: format!("key {id}"),
        share: 0.4 / (id + 1) as f64,
        is_one_item: id % 3 == 1,
    };
    Keys { distinct: between(rng, 1.0, 1e9).round(), heaviest: (0..rng.u64(0..12)).map(heavy).collect() }
}

fn any_scenario(seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(seed);
    let items = between(rng, 1.0, 1e11).round();
    let resource = |at| Resource {
        name: format!("resource {at}"),
        is_gsi: at > 0,
        bytes: items * between(rng, 10.0, 2_000.0),
        has_lsi: rng.bool(),
        has_rising_sort_key: rng.bool(),
        keys: any_keys(rng),
        items,
        load_units: items * between(rng, 1.0, 3.0),
        run_length: between(rng, 1.0, 1e5),
        provisioned_reads: between(rng, 0.1, 1e7),
        provisioned_writes: between(rng, 0.1, 1e7),
    };
    let resources: Vec<_> = (0..2).map(resource).collect();
    let flow = |_| {
        let per_second = between(rng, 1e-5, 5e7);
        let touch = |resource| ResourceAccess {
            resource,
            read_units: between(rng, 0.5, 500.0) * f64::from(rng.u8(0..2)),
            write_units: between(rng, 0.1, 500.0),
            keys: any_keys(rng),
            fan_out: between(rng, 0.1, 100.0).max(1.0),
        };
        Flow { per_second_at_end: per_second * 2.0, ..steady(per_second, [0, 1].map(touch)) }
    };
    Scenario { resources, flows: (0..2).map(flow).collect(), seed }
}

fn check(outcome: &Outcome, burst_seconds: f64, seed: u64) {
    let is_share = |share: &f64| (0.0..=1.0).contains(share);
    assert!([outcome.throttled_share, outcome.usable_share].iter().all(is_share), "seed={seed}");
    assert!(outcome.seconds.is_finite() && outcome.seconds > 0.0, "seed={seed}");
    for resource in &outcome.resources {
        let shares = [resource.throttled_share, resource.usable_share, resource.back_pressure_share];
        assert!(shares.iter().all(is_share) && resource.usable_share > 0.0, "seed={seed} {shares:?}");
        assert!(resource.heat.iter().flatten().all(|heat| heat.is_finite() && *heat >= 0.0), "seed={seed}");
        assert!(resource.partitions > resource.splits_for_heat, "seed={seed}");
        let mut consumed = 0.0;
        for moment in &resource.timeline {
            assert!(moment.consumed_writes <= moment.demanded_writes * 1.000_001, "seed={seed} {moment:?}");
            assert!(moment.consumed_reads <= moment.demanded_reads * 1.000_001, "seed={seed} {moment:?}");
            consumed += moment.consumed_writes * outcome.seconds / 60.0;
        }
        let allowed = resource.timeline[0].provisioned_writes.max(1.0) * (outcome.seconds + burst_seconds);
        assert!(consumed <= allowed * 1.000_001, "seed={seed}: {consumed} of {allowed}");
    }
}

#[test]
fn no_workload_gets_more_than_it_asked_or_paid_for() {
    for seed in 0..24 {
        let model = if seed % 2 == 0 { Today } else { Classic };
        check(&rehearse_workload(&any_scenario(seed), model), 300.0, seed);
    }
}

#[test]
fn every_load_writes_each_unit_once() {
    for seed in 0..40 {
        let (scenario, model) = (any_scenario(seed), if seed % 2 == 0 { Today } else { Classic });
        let outcome = rehearse_load(&scenario, model, between(&mut Rng::with_seed(seed), 10.0, 1e6), 32_000);
        check(&outcome, 0.0, seed);
        for (resource, loaded) in scenario.resources.iter().zip(&outcome.resources) {
            let mean = loaded.timeline.iter().map(|moment| moment.consumed_writes).sum::<f64>() / 60.0;
            assert_exact(mean * outcome.seconds, resource.load_units);
        }
    }
}

#[test]
fn the_seed_alone_decides_what_is_drawn() {
    let bursts = scenario([table(5_000.0)], [steady(0.05, [writes(0, 900.0, even(1e6))])]);
    let reseeded = Scenario { seed: 8, ..bursts.clone() };
    assert_eq!(rehearse_workload(&bursts, Today), rehearse_workload(&bursts, Today));
    assert_ne!(rehearse_workload(&bursts, Today), rehearse_workload(&reseeded, Today));
}

#[test]
fn a_crowded_scenario_is_served_when_it_has_capacity_to_spare() {
    let heavy = |id| HeavyKey { id, label: format!("key {id}"), share: 0.01, is_one_item: false };
    let keys = Keys { distinct: 1e9, heaviest: (0..32).map(heavy).collect() };
    let flow = |units| steady(0.5, (0..5).map(|at| writes(at, units, keys.clone())).collect::<Vec<_>>());
    let flows: Vec<_> = (0..20).map(|at| flow(if at % 2 == 0 { 1.0 } else { 110.0 })).collect();
    let outcome = rehearse_workload(&scenario(vec![table(1e6); 5], flows), Today);
    assert_eq!(outcome.throttled_share, 0.0);
    assert!(outcome.resources.iter().all(|resource| resource.hottest_keys.len() == 8));
}
