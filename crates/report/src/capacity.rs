//! The geometry of a graph of demanded, consumed and provisioned capacity over time.

use dynaport_rehearsal::TimelinePoint;
use serde::Serialize;

use crate::format;

/// The drawing's own units. The page stretches it to fit, and sets the labels as ordinary text.
const WIDTH: u16 = 480;
const HEIGHT: u16 = 100;

/// Each line is SVG path data, from the left edge to the right.
#[derive(Serialize)]
pub struct Graph {
    title: &'static str,
    width: u16,
    height: u16,
    /// From the top down.
    ticks: [String; 3],
    demanded: String,
    consumed: String,
    provisioned: String,
    peak_demanded: f64,
    peak_consumed: f64,
    peak_provisioned: f64,
}

/// A graph of the writes and one of the reads, where there were any.
pub fn graphs(timeline: &[TimelinePoint], seconds: f64) -> Vec<Graph> {
    let ends = timeline.iter().skip(1).map(|next| next.second).chain([seconds]);
    let ends: Vec<u16> = ends.map(|second| position(second / seconds, WIDTH)).collect();
    let writes = |at: &TimelinePoint| [at.demanded_writes, at.consumed_writes, at.provisioned_writes];
    let reads = |at: &TimelinePoint| [at.demanded_reads, at.consumed_reads, at.provisioned_reads];
    let graphs = [
        Graph::new("Write units a second", timeline.iter().map(writes).collect(), &ends),
        Graph::new("Read units a second", timeline.iter().map(reads).collect(), &ends),
    ];
    graphs.into_iter().filter(|graph| graph.peak_demanded > 0.0).collect()
}

impl Graph {
    fn new(title: &'static str, moments: Vec<[f64; 3]>, ends: &[u16]) -> Self {
        let series = [0, 1, 2].map(|line| moments.iter().map(move |moment| moment[line]));
        let peaks = series.clone().map(|units| units.filter(|units| units.is_finite()).fold(0.0, f64::max));
        let top = axis_top(peaks.into_iter().fold(0.0, f64::max));
        let [demanded, consumed, provisioned] =
            series.map(|units| steps(units.map(|units| position(1.0 - units / top, HEIGHT)), ends));
        let [peak_demanded, peak_consumed, peak_provisioned] = peaks;
        Self {
            title,
            width: WIDTH,
            height: HEIGHT,
            ticks: [top, top / 2.0, 0.0].map(format::tick),
            demanded,
            consumed,
            provisioned,
            peak_demanded,
            peak_consumed,
            peak_provisioned,
        }
    }
}

/// A round number a little above the peak, whose half is round too.
fn axis_top(peak: f64) -> f64 {
    let least = peak * 1.05;
    let magnitude = 10_f64.powf(least.log10().floor());
    let mut round =
        [1.2, 1.6, 2.0, 2.4, 3.0, 4.0, 5.0, 6.0, 8.0].into_iter().map(|factor| factor * magnitude);
    round.find(|top| *top >= least).unwrap_or(10.0 * magnitude)
}

/// The far edge if the share has no value, as when no time has passed.
fn position(share: f64, length: u16) -> u16 {
    if share.is_nan() { length } else { (share.clamp(0.0, 1.0) * f64::from(length)).round() as u16 }
}

/// Each point is an average, so it is drawn as a level line. Neighbours at one level share a stroke.
fn steps(levels: impl Iterator<Item = u16>, ends: &[u16]) -> String {
    let mut path = String::new();
    let mut steps = levels.zip(ends).peekable();
    while let Some((level, end)) = steps.next() {
        if steps.peek().is_none_or(|(next, _)| *next != level) {
            path += &format!("{}{level}H{end}", if path.is_empty() { "M0 " } else { "V" });
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moment(second: f64, demanded_writes: f64) -> TimelinePoint {
        let consumed_writes = demanded_writes.min(500.0);
        TimelinePoint {
            second,
            demanded_writes,
            consumed_writes,
            provisioned_writes: 900.0,
            ..TimelinePoint::default()
        }
    }

    #[test]
    fn lines_are_drawn_to_one_scale() {
        let timeline = [moment(0.0, 250.0), moment(10.0, 250.0), moment(30.0, 750.0)];
        let [graph] = &graphs(&timeline, 40.0)[..] else { panic!("nothing was read, so one graph") };
        assert_eq!(graph.ticks, ["1k", "500", "0"]);
        assert_eq!(graph.demanded, "M0 75H360V25H480");
        assert_eq!(graph.consumed, "M0 75H360V50H480");
        assert_eq!(graph.provisioned, "M0 10H480");
    }

    #[test]
    fn an_instant_fills_the_width() {
        assert_eq!(graphs(&[moment(0.0, 250.0)], 0.0)[0].demanded, "M0 75H480");
    }
}
