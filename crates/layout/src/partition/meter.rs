//! A token bucket that needs no ticking.

use super::Period;

/// Units that accrue at `rate` a second, and keep for `burst` seconds if they are not used.
#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    pub rate: f64,
    pub burst: f64,
}

/// How much of an allowance is gone, as the time up to which its units are spent. That time lies in the
/// future after an overdraft. A new meter has saved all that it can.
#[derive(Clone, Copy, Debug)]
pub(super) struct TokenBucket {
    spent_until: f64,
}

impl Default for TokenBucket {
    fn default() -> TokenBucket {
        TokenBucket { spent_until: f64::NEG_INFINITY }
    }
}

impl TokenBucket {
    pub fn room(&self, allowance: Allowance, period: Period) -> f64 {
        (allowance.rate * (period.end - self.unspent_from(allowance, period))).max(0.0)
    }

    pub fn spend(&mut self, allowance: Allowance, period: Period, units: f64) {
        self.spent_until = self.unspent_from(allowance, period) + units / allowance.rate;
    }

    fn unspent_from(&self, allowance: Allowance, period: Period) -> f64 {
        self.spent_until.max(period.start - allowance.burst)
    }
}
