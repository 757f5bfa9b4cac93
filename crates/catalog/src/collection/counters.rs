//! When a collection's [counters](dynaport_layout::counter) are built, and when they are given up.

use dynaport_layout::Generation;

use super::{Definition, Lifecycle, Phase};

impl Definition {
    /// Whether it has counters that can be kept right: gateways alone write to it, and nothing expires.
    pub fn can_count(&self) -> bool {
        let expires = |plan: &dynaport_layout::plan::CollectionPlan| {
            let mut specs = plan.indexes.iter().filter_map(|index| index.definition.spec().ok());
            specs.any(|spec| spec.expire_after_seconds.is_some())
        };
        !self.plan.counters.is_empty()
            && matches!(self.lifecycle, Lifecycle::Serving(_))
            && self.exists()
            && !self.observed.is_uncountable
            && !expires(&self.plan)
            && !self.write_plan().is_some_and(|plan| expires(&plan))
    }

    /// Whether its counters are yet to be built.
    pub fn awaits_counting(&self) -> bool {
        self.generation.is_none() && self.can_count()
    }

    /// That of the counters which readers may use.
    pub fn ready_generation(&self) -> Option<Generation> {
        self.generation.filter(|_| *self.phase() != Phase::Counting)
    }

    pub fn start_counting(self, generation: Generation) -> Self {
        Self { generation: Some(generation), ..self }.with_phase(Phase::Counting)
    }

    /// Gives up the counts. Gateways build them again if they can.
    pub fn forget_counts(&mut self) {
        self.generation = None;
        if let Lifecycle::Serving(service) | Lifecycle::Suspended(service) = &mut self.lifecycle
            && service.phase == Phase::Counting
        {
            service.phase = Phase::Open;
        }
    }
}
