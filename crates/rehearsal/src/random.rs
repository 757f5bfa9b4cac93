//! Seeded random counts, drawn in constant time. Counts are whole numbers in an `f64`.

/// Above this mean, a count is close enough to normal.
const MANY: f64 = 30.0;

pub(crate) struct Random(fastrand::Rng);

impl Random {
    /// Each `purpose` has a sequence of its own, so that drawing more for one does not disturb another.
    pub fn new(seed: u64, purpose: u64) -> Random {
        let mixed = fastrand::Rng::with_seed(purpose).u64(..);
        Random(fastrand::Rng::with_seed(seed ^ mixed))
    }

    /// From 0 up to, but not including, 1.
    pub fn fraction(&mut self) -> f64 {
        self.0.f64()
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.0.usize(..count)
    }

    pub fn poisson(&mut self, mean: f64) -> f64 {
        poisson_quantile(mean, self.fraction())
    }

    /// The largest of so many Poisson counts.
    pub fn largest_poisson(&mut self, mean: f64, counts: f64) -> f64 {
        poisson_quantile(mean, self.fraction().powf(1.0 / counts))
    }

    pub fn binomial(&mut self, trials: f64, probability: f64) -> f64 {
        if probability > 0.5 {
            return trials - self.binomial(trials, (1.0 - probability).max(0.0));
        }
        let (mean, quantile) = (trials * probability, self.fraction());
        if mean > MANY {
            return normal_count(mean, mean * (1.0 - probability), quantile).min(trials);
        }
        let (mut count, mut mass) = (0.0, (1.0 - probability).powf(trials));
        let mut beyond = quantile - mass;
        while beyond > 0.0 && mass > 0.0 && count < trials {
            mass *= (trials - count) / (count + 1.0) * probability / (1.0 - probability);
            count += 1.0;
            beyond -= mass;
        }
        count
    }
}

/// By how much a Poisson count exceeds `limit`, on average.
pub(crate) fn mean_excess(mean: f64, limit: f64) -> f64 {
    if mean > MANY {
        // The logistic curve of this scale is within 1% of the normal one, and has an integral.
        let scale = mean.sqrt() / 1.702;
        return (mean - limit).max(0.0) + scale * (-(mean - limit).abs() / scale).exp().ln_1p();
    }
    let (mut count, mut mass, mut shortfall) = (0.0, (-mean).exp(), 0.0);
    while count < limit && mass > 0.0 {
        shortfall += mass * (limit - count);
        count += 1.0;
        mass *= mean / count;
    }
    if count < limit { 0.0 } else { (mean - limit + shortfall).max(0.0) }
}

fn poisson_quantile(mean: f64, quantile: f64) -> f64 {
    if mean > MANY {
        return normal_count(mean, mean, quantile);
    }
    let (mut count, mut mass) = (0.0, (-mean).exp());
    let mut beyond = quantile - mass;
    while beyond > f64::EPSILON && mass > 0.0 {
        count += 1.0;
        mass *= mean / count;
        beyond -= mass;
    }
    count
}

/// Uses Tukey's lambda approximation of the normal quantile.
fn normal_count(mean: f64, variance: f64, quantile: f64) -> f64 {
    let deviations = 4.91 * (quantile.powf(0.14) - (1.0 - quantile).powf(0.14));
    (mean + deviations * variance.sqrt()).round().max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_moments(mean: f64, variance: f64, mut draw: impl FnMut(&mut Random) -> f64) {
        let mut random = Random::new(7, 0);
        let draws: Vec<f64> = (0..20_000).map(|_| draw(&mut random)).collect();
        let seen_mean = draws.iter().sum::<f64>() / 20_000.0;
        let seen_variance = draws.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / 20_000.0;
        assert!((seen_mean - mean).abs() < 0.03 * variance.sqrt(), "mean {seen_mean}, not {mean}");
        assert!((seen_variance / variance - 1.0).abs() < 0.06, "variance {seen_variance}, not {variance}");
    }

    #[test]
    fn counts_have_the_mean_and_variance_of_their_distributions() {
        for mean in [0.3, 12.0, 5e7] {
            assert_moments(mean, mean, |random| random.poisson(mean));
        }
        for (trials, probability) in [(1.0, 0.3), (40.0, 0.9), (1e6, 1e-5), (1e9, 0.25)] {
            let mean = trials * probability;
            assert_moments(mean, mean * (1.0 - probability), |random| random.binomial(trials, probability));
        }
    }

    #[test]
    fn the_mean_excess_matches_known_values() {
        assert!((mean_excess(1.0, 1.0) - (-1f64).exp()).abs() < 1e-12);
        assert!((mean_excess(2.0, 0.0) - 2.0).abs() < 1e-12);
        assert_eq!(mean_excess(2.0, 1e9), 0.0);
        // At its mean, a normal count exceeds by 0.399 standard deviations.
        assert!((mean_excess(10_000.0, 10_000.0) - 39.9).abs() < 1.0);
    }
}
