//! Cron expressions in a time zone.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Error, Result, time};

const MAX_EXPRESSION_BYTES: usize = 256;

/// How late a tick may start under [`Missed::Skip`].
const GRACE: Duration = Duration::from_secs(60);

/// When a job recurs. Each of those times is a *tick*.
///
/// Where the clocks change, a fixed time of day runs once: at the end of the gap if it is skipped, and the
/// first time if it is repeated. With `*` or a step in its hours, minutes or seconds, a schedule follows
/// the clock instead: nothing runs in a gap, and a repeated hour runs twice.
///
/// ```
/// use dynaport_queue::Schedule;
///
/// let nightly = Schedule::new("30 2 * * *", "America/New_York")?;
/// // That night has no 02:30, so it runs at 03:00.
/// let next = nightly.next_after("2027-03-14T00:00-05:00".parse()?);
/// assert_eq!(next, Some("2027-03-14T03:00-04:00".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "StoredSchedule", into = "StoredSchedule")]
pub struct Schedule {
    spelling: StoredSchedule,
    cron: Cron,
    zone: TimeZone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct StoredSchedule {
    expression: String,
    zone: String,
    missed: Missed,
}

/// What becomes of ticks that passed while no worker was free, or while an earlier tick ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    /// Only the latest of them runs.
    #[default]
    RunLatest,
    /// Each runs, in order.
    RunAll,
    /// The latest runs if it is at most a minute late. Otherwise the job waits for its next tick.
    Skip,
}

impl Schedule {
    /// Takes five fields, or six with seconds first, and an IANA time zone such as `Europe/Paris` or `UTC`.
    pub fn new(expression: &str, zone: &str) -> Result<Self> {
        let spelling =
            StoredSchedule { expression: expression.into(), zone: zone.into(), missed: Missed::default() };
        let schedule = Self::try_from(spelling)?;
        require(schedule.next_after(time::now()).is_some(), || {
            format!("the schedule `{expression}` never comes due")
        })?;
        Ok(schedule)
    }

    pub fn when_missed(mut self, missed: Missed) -> Self {
        self.spelling.missed = missed;
        self
    }

    pub fn expression(&self) -> &str {
        &self.spelling.expression
    }

    pub fn zone(&self) -> &str {
        &self.spelling.zone
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let next =
            self.cron.find_next_occurrence(&whole_second(time).to_zoned_datetime(self.zone.clone()), false);
        next.ok().map(|tick| tick.timestamp())
    }

    /// The tick to run or to wait for, given the earliest that has not run.
    pub(crate) fn catch_up(&self, earliest: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let latest = || {
            let latest = self
                .cron
                .find_previous_occurrence(&whole_second(now).to_zoned_datetime(self.zone.clone()), true);
            latest.map_or(earliest, |tick| tick.timestamp().max(earliest))
        };
        match self.spelling.missed {
            Missed::RunAll => Some(earliest),
            Missed::Skip if time::later(latest(), GRACE) < now => self.next_after(now),
            Missed::RunLatest | Missed::Skip => Some(latest()),
        }
    }
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.spelling == other.spelling
    }
}

impl TryFrom<StoredSchedule> for Schedule {
    type Error = Error;

    fn try_from(spelling: StoredSchedule) -> Result<Self> {
        let StoredSchedule { expression, zone, .. } = &spelling;
        require(expression.len() <= MAX_EXPRESSION_BYTES, || {
            format!("a schedule may have at most {MAX_EXPRESSION_BYTES} bytes")
        })?;
        let parser = (CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed))
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .sloppy_ranges(true);
        let cron = parser.build().parse(expression).map_err(|cause| {
            Error::Invalid(format!("the schedule `{expression}` is not a cron expression: {cause}"))
        })?;
        let zone = TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            Error::Invalid(format!("`{zone:.100}` is not an IANA time zone, such as Europe/Paris or UTC"))
        })?;
        Ok(Self { spelling, cron, zone })
    }
}

impl From<Schedule> for StoredSchedule {
    fn from(schedule: Schedule) -> Self {
        schedule.spelling
    }
}
