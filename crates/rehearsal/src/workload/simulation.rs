//! The state of one table or GSI during the rehearsed hour.

use dynaport_layout::partition::{Access, Model, Period, Units, partitions_for};

use super::SECONDS;
use super::arrivals::Arrivals;
use super::bursts::PartitionSample;
use super::placement::{PartitionDemand, Placement};
use super::stream::TrafficStream;
use super::totals::ResourceTotals;
use crate::chart::{self, Chart};
use crate::groups::{ORDINARY, PartitionGroups};
use crate::random::Random;
use crate::{Resource, ResourceOutcome, Scenario};

pub(super) struct ResourceSimulation<'a> {
    resource: &'a Resource,
    streams: Vec<TrafficStream<'a>>,
    groups: PartitionGroups,
    sample: PartitionSample,
    random: Random,
    placement: Placement,
    offers: Vec<Offer>,
    /// For each group of partitions, the units so far that were not from random bursts.
    steady: Vec<Units>,
    chart: Chart,
    pub totals: ResourceTotals,
}

/// One stream in one period.
#[derive(Clone, Copy, Default)]
struct Offer {
    units: f64,
    background: f64,
    /// The units that its partitions have room for.
    within_partitions: f64,
    /// The units that the table has room for, too.
    accepted: f64,
}

/// The shares of one flow's writes that are refused in one period.
#[derive(Clone, Copy, Default)]
pub(super) struct RefusedShares {
    by_any: f64,
    by_gsi: f64,
}

impl<'a> ResourceSimulation<'a> {
    pub fn new(scenario: &'a Scenario, at: usize, model: Model) -> ResourceSimulation<'a> {
        let resource = &scenario.resources[at];
        let provisioned = Units { reads: resource.provisioned_reads, writes: resource.provisioned_writes };
        let partitions = partitions_for(provisioned, resource.bytes);
        let (streams, keys) = TrafficStream::all_to(scenario, at, partitions);
        let groups = PartitionGroups::new(model, provisioned, resource.bytes, keys);
        let bursty = streams.iter().filter(|it| it.units_per_visit() > it.burst_units(&groups.capacity));
        let bursts_per_second = bursty.map(|it| it.visits_per_second * it.spread.tail_share).sum();
        ResourceSimulation {
            resource,
            sample: PartitionSample::new(groups.all[ORDINARY].count, bursts_per_second),
            random: Random::new(!scenario.seed, at as u64),
            placement: Placement::new(Period::default(), &groups),
            offers: Vec::new(),
            steady: Vec::new(),
            chart: Chart::new(SECONDS as f64, chart::bands(partitions), provisioned),
            totals: ResourceTotals::new(groups.keys.len(), streams.len()),
            streams,
            groups,
        }
    }

    pub fn has_bursts_from(&self, flow: usize) -> bool {
        let mut streams = self.streams.iter().filter(|stream| stream.flow == flow);
        streams.any(|stream| stream.units_per_event > stream.burst_units(&self.groups.capacity))
    }

    /// Finds what the resource would accept, and adds the writes that it refuses to `refusals`.
    pub fn offer(&mut self, period: Period, arrivals: &[Arrivals], refusals: &mut [RefusedShares]) {
        self.placement = Placement::new(period, &self.groups);
        self.offers = (0..self.streams.len()).map(|at| self.place(at, arrivals)).collect();

        let of_background = self.placement.find_accepted(&self.groups.capacity);
        for demand in &self.placement.demands {
            let accepted = self.placement.simulated_partitions[demand.simulated].accepted
                [self.streams[demand.stream].access];
            self.offers[demand.stream].within_partitions += demand.in_all * accepted;
        }
        let mut within_partitions = Units::default();
        for (stream, offer) in self.streams.iter().zip(&mut self.offers) {
            offer.within_partitions += offer.background * of_background[stream.access];
            within_partitions[stream.access] += offer.within_partitions;
        }

        for (stream, offer) in self.streams.iter().zip(&mut self.offers).filter(|(_, it)| it.units > 0.0) {
            let room = self.groups.capacity.table_room(stream.access, period);
            offer.accepted = offer.within_partitions * (room / within_partitions[stream.access]).min(1.0);
            if stream.access == Access::Write {
                // A write costs at least one unit, so a smaller mean shows that only that share of events writes
                // here.
                let refused = (1.0 - offer.accepted / offer.units) * stream.units_per_event.min(1.0);
                let refusal = &mut refusals[stream.flow];
                refusal.by_any = refusal.by_any.max(refused);
                if self.resource.is_gsi {
                    refusal.by_gsi = refusal.by_gsi.max(refused);
                }
            }
        }
    }

    /// Lays one stream out: on its followed keys, and then on the tail.
    fn place(&mut self, at: usize, arrivals: &[Arrivals]) -> Offer {
        let (stream, period) = (&self.streams[at], self.placement.period);
        let events = arrivals[stream.flow].during(period);
        if events == 0.0 {
            return Offer::default();
        }
        let are_bursts = stream.units_per_visit() > stream.burst_units(&self.groups.capacity);
        let units = events * stream.units_per_event;
        let visits = if are_bursts { (events * stream.visits_per_event).round() } else { 1.0 };
        let (mut visits_left, mut share_left) = (visits, 1.0);

        for &(key, share) in &stream.spread.shares {
            let to_key =
                if are_bursts { self.random.binomial(visits_left, share / share_left) } else { share };
            (visits_left, share_left) = (visits_left - to_key, (share_left - share).max(f64::MIN_POSITIVE));
            if to_key > 0.0 {
                let (simulated, in_all) = (self.groups.group_of_key[key], units * to_key / visits);
                let each = in_all / self.groups.all[simulated].count;
                self.placement.demand(stream.access, PartitionDemand { stream: at, simulated, each, in_all });
                self.placement.simulated_partitions[simulated].steady[stream.access] += each;
                self.totals.add_to_key(key, period, stream, in_all / self.groups.keys[key].copies);
            }
        }

        let (tail, mut background) = (units * visits_left / visits, 0.0);
        if tail > 0.0 && stream.spread.tail_share > 0.0 {
            self.totals.add_to_tail(at, period, stream, tail);
        }
        if are_bursts {
            self.scatter(at, visits_left, units / visits);
        } else {
            background = tail.max(0.0);
            self.placement.background[stream.access] += background / self.groups.capacity.partitions() as f64;
        }
        Offer { units, background, ..Offer::default() }
    }

    /// Distributes the tail's bursts at random. Some land on the partitions of followed keys; most go to the
    /// sample.
    fn scatter(&mut self, stream: usize, mut bursts: f64, units: f64) {
        let ResourceSimulation { groups, sample, random, placement, .. } = self;
        let TrafficStream { access, spread, .. } = &self.streams[stream];
        let mut width_left = groups.capacity.partitions() as f64;
        for (simulated, group) in groups.all.iter().enumerate().skip(ORDINARY + 1) {
            if bursts > 0.0 && group.count == 1.0 && group.width > 0.0 {
                let here = random.binomial(bursts, group.width / width_left.max(group.width));
                (bursts, width_left) = (bursts - here, width_left - group.width);
                placement.demand(
                    *access,
                    PartitionDemand { stream, simulated, each: here * units, in_all: here * units },
                );
            }
        }
        if bursts > 0.0 {
            let partitions = groups.all[ORDINARY].count.max(width_left);
            for hit in sample.scatter(bursts, spread.tail_keys, partitions, random) {
                let alike = bursts * hit.share;
                let simulated = placement.partition_for(&hit, alike / hit.bursts, sample, &groups.capacity);
                placement.demand(
                    *access,
                    PartitionDemand { stream, simulated, each: hit.bursts * units, in_all: alike * units },
                );
            }
        }
    }

    /// Charges for what every resource accepted.
    pub fn consume(&mut self, period: Period, refusals: &[RefusedShares]) {
        let (mut demanded, mut consumed) = (Units::default(), Units::default());
        // For each stream, the share of what its partitions had room for that is in fact served.
        let mut served = vec![0.0; self.streams.len()];
        for ((stream, offer), served) in self.streams.iter().zip(&self.offers).zip(&mut served) {
            let refusal =
                if stream.access == Access::Write { refusals[stream.flow] } else { RefusedShares::default() };
            let units = offer.accepted.min(offer.units * (1.0 - refusal.by_any));
            self.totals.refused += offer.units - offer.accepted;
            if !self.resource.is_gsi {
                self.totals.held_back += (offer.accepted - offer.units * (1.0 - refusal.by_gsi)).max(0.0);
            }
            demanded[stream.access] += offer.units;
            consumed[stream.access] += units;
            *served = if units > 0.0 { units / offer.within_partitions } else { 0.0 };
        }
        for access in Access::BOTH {
            self.groups.capacity.charge_table(access, period, consumed[access]);
        }
        self.charge_partitions(period, &served);
        self.record(period, demanded, consumed);
        self.groups.split_for_heat(period.end, self.placement.background != Units::default());
    }

    fn charge_partitions(&mut self, period: Period, served: &[f64]) {
        let mut background = Units::default();
        for ((stream, offer), served) in self.streams.iter().zip(&self.offers).zip(served) {
            background[stream.access] += offer.background * served / self.groups.capacity.partitions() as f64;
        }
        let mut charged = vec![Units::default(); self.placement.simulated_partitions.len()];
        for demand in &self.placement.demands {
            charged[demand.simulated][self.streams[demand.stream].access] +=
                demand.each * served[demand.stream];
        }
        for (at, (simulated, mut units)) in
            self.placement.simulated_partitions.iter_mut().zip(charged).enumerate()
        {
            for access in Access::BOTH {
                units[access] =
                    (units[access] + background[access] * simulated.width) * simulated.accepted[access];
                if units[access] > 0.0 {
                    self.groups.capacity.charge_partition(
                        &mut simulated.partition,
                        access,
                        period,
                        units[access],
                    );
                }
            }
            match simulated.slot {
                Some(slot) => self.sample.remember(slot, simulated.partition, period.end),
                None => self.groups.all[at].partition = simulated.partition,
            }
            if at == ORDINARY {
                self.sample.add_background(units);
            }
        }
    }

    fn record(&mut self, period: Period, demanded: Units, consumed: Units) {
        let (bands, partitions) = (self.chart.heat.len(), self.groups.capacity.partitions() as f64);
        let (mut heat, mut busiest) = (vec![0.0; bands], Units::default());
        self.steady.resize(self.groups.all.len(), Units::default());
        for (at, simulated) in self.placement.simulated_partitions.iter().enumerate() {
            let shown_in = match simulated.slot {
                Some(slot) => chart::bands_of(bands, self.sample.position(slot), 0.0),
                None if self.groups.all[at].count == 0.0 => continue,
                None if at == ORDINARY => 0..bands,
                None => chart::bands_of(bands, self.groups.all[at].position, simulated.cover / partitions),
            };
            chart::warm(&mut heat[shown_in], simulated.heat);
            for access in Access::BOTH {
                busiest[access] = busiest[access].max(simulated.demanded[access]);
                if simulated.slot.is_none() {
                    self.steady[at][access] += simulated.steady[access];
                }
            }
        }
        self.totals.add_period(&self.groups.capacity, demanded, consumed, busiest);
        self.chart.record(period, demanded, consumed, &heat);
    }

    pub fn finish(self) -> ResourceOutcome {
        let ResourceSimulation { resource, streams, groups, steady, chart, totals, .. } = self;
        let most = |access| steady.iter().map(|units: &Units| units[access]).fold(0.0, f64::max);
        let steadiest = Units { reads: most(Access::Read), writes: most(Access::Write) };
        ResourceOutcome {
            name: resource.name.clone(),
            partitions: groups.partitions(),
            splits_for_heat: groups.splits_for_heat as u64,
            throttled_share: totals.throttled_share(),
            usable_share: totals.usable_share(&groups.capacity, steadiest),
            back_pressure_share: totals.back_pressure_share(),
            hottest_keys: totals.hottest_keys(&groups.capacity, &groups.keys, &streams),
            timeline: chart.timeline,
            heat: chart.heat,
        }
    }
}
