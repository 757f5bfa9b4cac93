//! One period's traffic to one resource, laid out on its partitions.
//!
//! Traffic is either background, which falls evenly on the key space, or a claim on certain partitions.

use dynaport_layout::partition::{Access, Capacity, Partition, Period, Units};

use super::bursts::{Hit, Sample};
use crate::sites::{ORDINARY, Sites};

pub(super) struct Placement {
    pub period: Period,
    /// One for each site, in order, and then those that bursts hit.
    pub spots: Vec<Spot>,
    pub claims: Vec<Claim>,
    /// What falls on a partition of width 1.
    pub background: Units,
}

/// One partition, standing for all that fare like it in this period.
#[derive(Default)]
pub(super) struct Spot {
    pub partition: Partition,
    pub width: f64,
    /// The width of all that it stands for.
    pub cover: f64,
    /// Its place in the sample, if it is not a site.
    pub slot: Option<usize>,
    pub demanded: Units,
    /// The part of that which is not there by chance.
    pub steady: Units,
    /// The share of the demand that it has room for.
    pub accepted: Units,
    pub heat: f64,
}

pub(super) struct Claim {
    pub stream: usize,
    pub spot: usize,
    /// The units on the spot's one partition.
    pub each: f64,
    /// The units on all that it stands for.
    pub in_all: f64,
}

impl Placement {
    pub fn new(period: Period, sites: &Sites) -> Placement {
        let spots = sites.all.iter().map(|site| Spot {
            partition: site.partition,
            width: site.width,
            cover: site.width * site.count,
            ..Spot::default()
        });
        Placement { period, spots: spots.collect(), claims: Vec::new(), background: Units::default() }
    }

    pub fn claim(&mut self, access: Access, claim: Claim) {
        self.spots[claim.spot].demanded[access] += claim.each;
        self.claims.push(claim);
    }

    /// The spot for a hit, which takes the place of `partitions` ordinary ones.
    pub fn spot_for(&mut self, hit: &Hit, partitions: f64, sample: &Sample, capacity: &Capacity) -> usize {
        let slot = Some(hit.slot);
        self.spots.iter().rposition(|spot| spot.slot == slot).unwrap_or_else(|| {
            let ordinary = &mut self.spots[ORDINARY];
            let (width, cover) = (ordinary.width, ordinary.cover.min(partitions * ordinary.width));
            ordinary.cover -= cover;
            let partition = sample.recall(hit.slot, capacity, self.period.start);
            self.spots.push(Spot { partition, width, cover, slot, ..Spot::default() });
            self.spots.len() - 1
        })
    }

    /// Adds the background to every spot, finds what each accepts, and returns the share of the
    /// background that is accepted.
    pub fn weigh(&mut self, capacity: &Capacity) -> Units {
        let (mut accepted, mut cover) = (Units::default(), 0.0);
        for spot in &mut self.spots {
            cover += spot.cover;
            for access in Access::BOTH {
                let background = self.background[access] * spot.width;
                spot.steady[access] += background;
                spot.demanded[access] += background;
                let heat = match spot.demanded[access] {
                    0.0 => 0.0,
                    units => units / capacity.partition_room(&spot.partition, access, self.period),
                };
                spot.heat = spot.heat.max(heat);
                spot.accepted[access] = 1.0 / heat.max(1.0);
                accepted[access] += spot.cover / heat.max(1.0);
            }
        }
        Units { reads: accepted.reads / cover, writes: accepted.writes / cover }
    }
}
