//! One resource through the hour.

use dynaport_layout::partition::{Access, Model, Period, Units, partitions_for};

use super::SECONDS;
use super::arrivals::Arrivals;
use super::bursts::Sample;
use super::placement::{Claim, Placement};
use super::stream::Stream;
use super::tally::Tally;
use crate::chance::Chance;
use crate::chart::{self, Chart};
use crate::sites::{ORDINARY, Sites};
use crate::{Resource, ResourceOutcome, Scenario};

pub(super) struct Stage<'a> {
    resource: &'a Resource,
    streams: Vec<Stream<'a>>,
    sites: Sites,
    sample: Sample,
    chance: Chance,
    placement: Placement,
    offers: Vec<Offer>,
    /// For each site, the units so far that were not there by chance.
    steady: Vec<Units>,
    chart: Chart,
    pub tally: Tally,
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
pub(super) struct Verdict {
    by_any: f64,
    by_gsi: f64,
}

impl<'a> Stage<'a> {
    pub fn new(scenario: &'a Scenario, at: usize, model: Model) -> Stage<'a> {
        let resource = &scenario.resources[at];
        let provisioned = Units { reads: resource.provisioned_reads, writes: resource.provisioned_writes };
        let partitions = partitions_for(provisioned, resource.bytes);
        let (streams, keys) = Stream::all_to(scenario, at, partitions);
        let sites = Sites::new(model, provisioned, resource.bytes, keys);
        let bursty = streams.iter().filter(|it| it.units_per_visit() > it.burst_units(&sites.capacity));
        let bursts_per_second = bursty.map(|it| it.visits_per_second * it.spread.tail_share).sum();
        Stage {
            resource,
            sample: Sample::new(sites.all[ORDINARY].count, bursts_per_second),
            chance: Chance::new(!scenario.seed, at as u64),
            placement: Placement::new(Period::default(), &sites),
            offers: Vec::new(),
            steady: Vec::new(),
            chart: Chart::new(SECONDS as f64, chart::bands(partitions), provisioned),
            tally: Tally::new(sites.keys.len(), streams.len()),
            streams,
            sites,
        }
    }

    pub fn feels_each_event_of(&self, flow: usize) -> bool {
        let mut streams = self.streams.iter().filter(|stream| stream.flow == flow);
        streams.any(|stream| stream.units_per_event > stream.burst_units(&self.sites.capacity))
    }

    /// Finds what the resource would accept, and adds the writes that it refuses to the verdicts.
    pub fn offer(&mut self, period: Period, arrivals: &[Arrivals], verdicts: &mut [Verdict]) {
        self.placement = Placement::new(period, &self.sites);
        self.offers = (0..self.streams.len()).map(|at| self.place(at, arrivals)).collect();

        let of_background = self.placement.weigh(&self.sites.capacity);
        for claim in &self.placement.claims {
            let accepted = self.placement.spots[claim.spot].accepted[self.streams[claim.stream].access];
            self.offers[claim.stream].within_partitions += claim.in_all * accepted;
        }
        let mut within_partitions = Units::default();
        for (stream, offer) in self.streams.iter().zip(&mut self.offers) {
            offer.within_partitions += offer.background * of_background[stream.access];
            within_partitions[stream.access] += offer.within_partitions;
        }

        for (stream, offer) in self.streams.iter().zip(&mut self.offers).filter(|(_, it)| it.units > 0.0) {
            let room = self.sites.capacity.table_room(stream.access, period);
            offer.accepted = offer.within_partitions * (room / within_partitions[stream.access]).min(1.0);
            if stream.access == Access::Write {
                // A write costs at least a unit, so less than that means that only some events come here.
                let refused = (1.0 - offer.accepted / offer.units) * stream.units_per_event.min(1.0);
                let verdict = &mut verdicts[stream.flow];
                verdict.by_any = verdict.by_any.max(refused);
                if self.resource.is_gsi {
                    verdict.by_gsi = verdict.by_gsi.max(refused);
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
        let are_bursts = stream.units_per_visit() > stream.burst_units(&self.sites.capacity);
        let units = events * stream.units_per_event;
        let visits = if are_bursts { (events * stream.visits_per_event).round() } else { 1.0 };
        let (mut visits_left, mut share_left) = (visits, 1.0);

        for &(key, share) in &stream.spread.shares {
            let to_key =
                if are_bursts { self.chance.binomial(visits_left, share / share_left) } else { share };
            (visits_left, share_left) = (visits_left - to_key, (share_left - share).max(f64::MIN_POSITIVE));
            if to_key > 0.0 {
                let (spot, in_all) = (self.sites.homes[key], units * to_key / visits);
                let each = in_all / self.sites.all[spot].count;
                self.placement.claim(stream.access, Claim { stream: at, spot, each, in_all });
                self.placement.spots[spot].steady[stream.access] += each;
                self.tally.add_to_key(key, period, stream, in_all / self.sites.keys[key].copies);
            }
        }

        let (tail, mut background) = (units * visits_left / visits, 0.0);
        if tail > 0.0 && stream.spread.tail_share > 0.0 {
            self.tally.add_to_tail(at, period, stream, tail);
        }
        if are_bursts {
            self.scatter(at, visits_left, units / visits);
        } else {
            background = tail.max(0.0);
            self.placement.background[stream.access] += background / self.sites.capacity.partitions() as f64;
        }
        Offer { units, background, ..Offer::default() }
    }

    /// Throws the tail's bursts at the key space. Some land beside followed keys; most go to the sample.
    fn scatter(&mut self, stream: usize, mut bursts: f64, units: f64) {
        let Stage { sites, sample, chance, placement, .. } = self;
        let Stream { access, spread, .. } = &self.streams[stream];
        let mut width_left = sites.capacity.partitions() as f64;
        for (spot, site) in sites.all.iter().enumerate().skip(ORDINARY + 1) {
            if bursts > 0.0 && site.count == 1.0 && site.width > 0.0 {
                let here = chance.binomial(bursts, site.width / width_left.max(site.width));
                (bursts, width_left) = (bursts - here, width_left - site.width);
                placement.claim(*access, Claim { stream, spot, each: here * units, in_all: here * units });
            }
        }
        if bursts > 0.0 {
            let partitions = sites.all[ORDINARY].count.max(width_left);
            for hit in sample.scatter(bursts, spread.tail_keys, partitions, chance) {
                let alike = bursts * hit.share;
                let spot = placement.spot_for(&hit, alike / hit.bursts, sample, &sites.capacity);
                placement
                    .claim(*access, Claim { stream, spot, each: hit.bursts * units, in_all: alike * units });
            }
        }
    }

    /// Charges for what every resource accepted.
    pub fn consume(&mut self, period: Period, verdicts: &[Verdict]) {
        let (mut demanded, mut consumed) = (Units::default(), Units::default());
        // For each stream, the share of what its partitions had room for that is in fact served.
        let mut served = vec![0.0; self.streams.len()];
        for ((stream, offer), served) in self.streams.iter().zip(&self.offers).zip(&mut served) {
            let verdict =
                if stream.access == Access::Write { verdicts[stream.flow] } else { Verdict::default() };
            let units = offer.accepted.min(offer.units * (1.0 - verdict.by_any));
            self.tally.refused += offer.units - offer.accepted;
            if !self.resource.is_gsi {
                self.tally.held_back += (offer.accepted - offer.units * (1.0 - verdict.by_gsi)).max(0.0);
            }
            demanded[stream.access] += offer.units;
            consumed[stream.access] += units;
            *served = if units > 0.0 { units / offer.within_partitions } else { 0.0 };
        }
        for access in Access::BOTH {
            self.sites.capacity.charge_table(access, period, consumed[access]);
        }
        self.charge_partitions(period, &served);
        self.record(period, demanded, consumed);
        self.sites.split_for_heat(period.end, self.placement.background != Units::default());
    }

    fn charge_partitions(&mut self, period: Period, served: &[f64]) {
        let mut background = Units::default();
        for ((stream, offer), served) in self.streams.iter().zip(&self.offers).zip(served) {
            background[stream.access] += offer.background * served / self.sites.capacity.partitions() as f64;
        }
        let mut claimed = vec![Units::default(); self.placement.spots.len()];
        for claim in &self.placement.claims {
            claimed[claim.spot][self.streams[claim.stream].access] += claim.each * served[claim.stream];
        }
        for (at, (spot, mut units)) in self.placement.spots.iter_mut().zip(claimed).enumerate() {
            for access in Access::BOTH {
                units[access] = (units[access] + background[access] * spot.width) * spot.accepted[access];
                if units[access] > 0.0 {
                    self.sites.capacity.charge_partition(&mut spot.partition, access, period, units[access]);
                }
            }
            match spot.slot {
                Some(slot) => self.sample.remember(slot, spot.partition, period.end),
                None => self.sites.all[at].partition = spot.partition,
            }
            if at == ORDINARY {
                self.sample.add_background(units);
            }
        }
    }

    fn record(&mut self, period: Period, demanded: Units, consumed: Units) {
        let (bands, partitions) = (self.chart.heat.len(), self.sites.capacity.partitions() as f64);
        let (mut heat, mut busiest) = (vec![0.0; bands], Units::default());
        self.steady.resize(self.sites.all.len(), Units::default());
        for (at, spot) in self.placement.spots.iter().enumerate() {
            let shown_in = match spot.slot {
                Some(slot) => chart::bands_of(bands, self.sample.position(slot), 0.0),
                None if self.sites.all[at].count == 0.0 => continue,
                None if at == ORDINARY => 0..bands,
                None => chart::bands_of(bands, self.sites.all[at].position, spot.cover / partitions),
            };
            chart::warm(&mut heat[shown_in], spot.heat);
            for access in Access::BOTH {
                busiest[access] = busiest[access].max(spot.demanded[access]);
                if spot.slot.is_none() {
                    self.steady[at][access] += spot.steady[access];
                }
            }
        }
        self.tally.add_period(&self.sites.capacity, demanded, consumed, busiest);
        self.chart.record(period, demanded, consumed, &heat);
    }

    pub fn finish(self) -> ResourceOutcome {
        let Stage { resource, streams, sites, steady, chart, tally, .. } = self;
        let most = |access| steady.iter().map(|units: &Units| units[access]).fold(0.0, f64::max);
        let steadiest = Units { reads: most(Access::Read), writes: most(Access::Write) };
        ResourceOutcome {
            name: resource.name.clone(),
            partitions: sites.partitions(),
            splits_for_heat: sites.splits_for_heat as u64,
            throttled_share: tally.throttled_share(),
            usable_share: tally.usable_share(&sites.capacity, steadiest),
            back_pressure_share: tally.back_pressure_share(),
            hottest_keys: tally.hottest_keys(&sites.capacity, &sites.keys, &streams),
            timeline: chart.timeline,
            heat: chart.heat,
        }
    }
}
