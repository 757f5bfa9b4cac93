//! How fast writes may be sent.

use std::time::Duration;

use tokio::time::Instant;

/// How many more writes may be throttled for each that succeeds.
const RETRIES_PER_SUCCESS: f64 = 0.5;

/// How many may be throttled each second when none succeeds.
const PROBES_PER_SECOND: f64 = 50.0;

/// Keeps throttled writes to a share of those that succeed, without knowing the table's capacity.
///
/// Sending a write spends a token. A throttled write loses it, and one that succeeds earns it back and half
/// a token more. So the writer offers a little more than DynamoDB takes, and speeds up by half with each round
/// trip once there is room.
pub(super) struct RetryBudget {
    left: f64,
    max: f64,
    accrued: Instant,
}

impl RetryBudget {
    pub fn new(max: usize) -> Self {
        Self { left: max as f64, max: max as f64, accrued: Instant::now() }
    }

    pub fn accrue(&mut self, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.accrued, now);
        self.add(PROBES_PER_SECOND * elapsed.as_secs_f64());
    }

    pub fn has_one(&self) -> bool {
        self.left >= 1.0
    }

    pub fn spend(&mut self) {
        self.left -= 1.0;
    }

    pub fn credit_success(&mut self, was_spent_here: bool) {
        self.add(RETRIES_PER_SUCCESS + f64::from(u8::from(was_spent_here)));
    }

    fn add(&mut self, tokens: f64) {
        self.left = self.max.min(self.left + tokens);
    }
}

/// How far a capped writer may run ahead, so that batches fill, and behind, so that a late tick costs nothing.
const SLACK: Duration = Duration::from_millis(100);

/// A limit on write units a second, kept as the time up to which they are spent.
pub(super) struct UnitCap {
    pub per_second: Option<f64>,
    spent_until: Instant,
}

impl Default for UnitCap {
    fn default() -> Self {
        Self { per_second: None, spent_until: Instant::now() }
    }
}

impl UnitCap {
    pub fn may_begin(&self, now: Instant) -> bool {
        self.spent_until <= now
    }

    pub fn may_go_on(&self, now: Instant) -> bool {
        self.spent_until <= now + SLACK
    }

    /// Negative units are a refund.
    pub fn spend(&mut self, units: f64, now: Instant) {
        let Some(per_second) = self.per_second else { return };
        let (from, time) =
            (self.spent_until.max(now - SLACK), Duration::from_secs_f64(units.abs() / per_second));
        self.spent_until = if units < 0.0 { from.checked_sub(time).unwrap_or(now) } else { from + time };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers as much as the budget allows, fifty times a second for a minute. Gives (written, throttled).
    fn minute_against(capacity_per_trip: usize) -> (usize, usize) {
        let (mut retry_budget, mut written, mut throttled) = (RetryBudget::new(800), 0, 0);
        for trip in 0..3000 {
            retry_budget.accrue(retry_budget.accrued + Duration::from_millis(20));
            let sent = std::iter::from_fn(|| retry_budget.has_one().then(|| retry_budget.spend())).count();
            // An outage, so that the writer has to find its way back.
            let taken = if (1000..1010).contains(&trip) { 0 } else { sent.min(capacity_per_trip) };
            (0..taken).for_each(|_| retry_budget.credit_success(true));
            (written, throttled) = (written + taken, throttled + sent - taken);
        }
        (written, throttled)
    }

    #[test]
    fn the_budget_fills_any_capacity_and_bounds_the_waste() {
        for capacity in [1, 20, 500] {
            let (written, throttled) = minute_against(capacity);
            assert!(written > 3000 * capacity * 98 / 100, "{capacity}: {written}");
            assert!(throttled <= written / 2 + 3000 + 800, "{capacity}: {throttled}");
        }
    }

    #[test]
    fn a_cap_holds_whatever_the_writes_weigh() {
        for units in [1.0, 7.0, 400.0] {
            let mut cap = UnitCap { per_second: Some(100.0), ..UnitCap::default() };
            let (began, mut spent) = (cap.spent_until, 0.0);
            for now in (0..3000).map(|tick| began + tick * Duration::from_millis(20)) {
                let may_begin = cap.may_begin(now);
                while may_begin && cap.may_go_on(now) {
                    cap.spend(units, now);
                    spent += units;
                }
            }
            assert!((5990.0..=6010.0 + units).contains(&spent), "{units}: {spent}");
        }
    }
}
