//! The geometry of a heat map: bands of partitions down, time across.

use serde::Serialize;

/// The drawing's own units, as in a capacity graph.
const WIDTH: usize = 480;
const HEIGHT: usize = 64;

/// A cell's level is the number of these that its load exceeds. The last level is throttled.
pub const LEVELS: [f64; 5] = [0.0, 0.01, 0.1, 0.5, 1.0];

#[derive(Serialize)]
pub struct HeatMap {
    view_box: String,
    bands: usize,
    band_height: usize,
    /// SVG path data for each level: a stroke as thick as a band along each run of cells.
    levels: [String; LEVELS.len() + 1],
    peak: f64,
}

impl HeatMap {
    pub fn new(bands: &[Vec<f64>]) -> Option<Self> {
        let peak = bands.iter().flatten().copied().reduce(f64::max).filter(|peak| *peak > 0.0)?;
        // Even, so that the middle of a band is a whole number.
        let band_height = (HEIGHT / bands.len()).max(1).next_multiple_of(2);
        let mut levels: [String; LEVELS.len() + 1] = Default::default();
        for (row, band) in bands.iter().enumerate() {
            let middle = row * band_height + band_height / 2;
            let edge = |cell: usize| cell * WIDTH / band.len();
            let mut start = 0;
            for run in band.chunk_by(|a, b| level(*a) == level(*b)) {
                let end = start + run.len();
                levels[level(run[0])] += &format!("M{} {middle}H{}", edge(start), edge(end));
                start = end;
            }
        }
        let view_box = format!("0 0 {WIDTH} {}", bands.len() * band_height);
        Some(Self { view_box, bands: bands.len(), band_height, levels, peak })
    }
}

fn level(load: f64) -> usize {
    LEVELS.partition_point(|bound| load > *bound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_of_one_level_share_a_stroke_and_full_is_not_throttled() {
        let map = HeatMap::new(&[vec![0.0, 0.2, 0.3, 1.0], vec![1.01, 9.0, 0.001, 0.05]]).unwrap();
        let expected = ["M0 16H120", "M240 48H360", "M360 48H480", "M120 16H360", "M360 16H480", "M0 48H240"];
        assert_eq!(map.levels, expected);
        assert_eq!(map.peak, 9.0);
    }

    #[test]
    fn there_is_no_map_without_traffic() {
        assert!(HeatMap::new(&[]).is_none() && HeatMap::new(&[vec![0.0; 4]]).is_none());
    }
}
