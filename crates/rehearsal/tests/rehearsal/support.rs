use dynaport_rehearsal::{Flow, HeavyKey, Keys, Resource, ResourceAccess, Scenario};

/// A gigabyte of one-unit items, each with a key of its own.
pub fn table(provisioned_writes: f64) -> Resource {
    Resource {
        name: "table".into(),
        bytes: 1e9,
        keys: even(1e6),
        items: 1e6,
        load_units: 1e6,
        run_length: 1.0,
        provisioned_writes,
        ..Resource::default()
    }
}

pub fn even(distinct: f64) -> Keys {
    Keys { distinct, heaviest: Vec::new() }
}

/// A million keys, of which "hot" has this share.
pub fn skewed(share: f64, is_one_item: bool) -> Keys {
    Keys { distinct: 1e6, heaviest: vec![HeavyKey { id: 1, label: "hot".into(), share, is_one_item }] }
}

pub fn writes(resource: usize, write_units: f64, keys: Keys) -> ResourceAccess {
    ResourceAccess { resource, read_units: 0.0, write_units, keys, fan_out: 1.0 }
}

pub fn steady(per_second: f64, accesses: impl Into<Vec<ResourceAccess>>) -> Flow {
    Flow { name: "events".into(), per_second, per_second_at_end: per_second, accesses: accesses.into() }
}

pub fn scenario(resources: impl Into<Vec<Resource>>, flows: impl Into<Vec<Flow>>) -> Scenario {
    Scenario { resources: resources.into(), flows: flows.into(), seed: 7 }
}

pub fn hottest(heat: &[Vec<f64>]) -> f64 {
    heat.iter().flatten().copied().fold(0.0, f64::max)
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not within {tolerance} of {expected}");
}

#[track_caller]
pub fn assert_exact(actual: f64, expected: f64) {
    assert_near(actual, expected, expected * 1e-6);
}
