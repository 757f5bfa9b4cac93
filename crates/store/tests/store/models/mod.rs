//! Small models of the two protocols, checked in every interleaving. Each must also fail without each of its guards.
//!
//! A request that has been sent can land at any later time, and a process can stop for good, or for any time, between
//! any two steps.

mod commit;
mod log;

use stateright::{Checker, Model};

/// The names of the properties that fail.
fn failures<M: Model + Send + Sync + 'static>(model: M) -> Vec<&'static str>
where
    M::State: Clone + PartialEq + std::hash::Hash + Send + Sync,
    M::Action: Clone + PartialEq,
{
    let checker = model.checker().spawn_bfs().join();
    let properties = checker.model().properties().into_iter();
    let has_failed = |property: &stateright::Property<M>| {
        checker.discovery(property.name).is_some()
            == (property.expectation == stateright::Expectation::Always)
    };
    properties.filter(has_failed).map(|property| property.name).collect()
}
