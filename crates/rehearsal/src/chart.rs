//! The timeline and the heat map of one resource.

use std::ops::Range;

use dynaport_layout::partition::{Period, Units};

use crate::TimelinePoint;

pub(crate) const MOMENTS: usize = 60;
const MAX_BANDS: u64 = 32;

pub(crate) struct Chart {
    pub timeline: Vec<TimelinePoint>,
    pub heat: Vec<Vec<f64>>,
    moment_seconds: f64,
}

pub(crate) fn bands(partitions: u64) -> usize {
    partitions.min(MAX_BANDS) as usize
}

/// The bands that show `extent` of the key space, starting from `position`. Both run from 0 to 1.
pub(crate) fn bands_of(bands: usize, position: f64, extent: f64) -> Range<usize> {
    let count = ((extent * bands as f64) as usize).clamp(1, bands);
    let first = ((position * bands as f64) as usize).min(bands - count);
    first..first + count
}

impl Chart {
    pub fn new(seconds: f64, bands: usize, provisioned: Units) -> Chart {
        let moment_seconds = seconds / MOMENTS as f64;
        let moment = |number: usize| TimelinePoint {
            second: number as f64 * moment_seconds,
            provisioned_writes: provisioned.writes,
            provisioned_reads: provisioned.reads,
            ..TimelinePoint::default()
        };
        let timeline = (0..MOMENTS).map(moment).collect();
        Chart { timeline, heat: vec![vec![0.0; MOMENTS]; bands], moment_seconds }
    }

    /// Adds the units of a period, and the heat of each band during it, to the timeline's points that it overlaps.
    pub fn record(&mut self, period: Period, demanded: Units, consumed: Units, heat: &[f64]) {
        let first = (period.start / self.moment_seconds) as usize;
        for (number, moment) in self.timeline.iter_mut().enumerate().skip(first) {
            if moment.second >= period.end {
                break;
            }
            let overlap =
                period.end.min(moment.second + self.moment_seconds) - period.start.max(moment.second);
            let per_second = overlap / period.seconds() / self.moment_seconds;
            moment.demanded_writes += demanded.writes * per_second;
            moment.consumed_writes += consumed.writes * per_second;
            moment.demanded_reads += demanded.reads * per_second;
            moment.consumed_reads += consumed.reads * per_second;
            for (band, heat) in self.heat.iter_mut().zip(heat) {
                band[number] = band[number].max(*heat);
            }
        }
    }
}

/// Raises some bands to at least `heat`.
pub(crate) fn warm(bands: &mut [f64], heat: f64) {
    for band in bands {
        *band = band.max(heat);
    }
}
