//! What a job is asked to do, and when.

use std::time::Duration;

use bson::RawDocumentBuf;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Error, Result, Schedule, time};

/// Keeps a job within one item, whose limit it shares with two local indexes.
const MAX_PAYLOAD_BYTES: usize = 100 * 1024;

/// The definition of a job. Without more said, it runs once, as soon as a worker is free.
///
/// ```
/// use dynaport_queue::{Missed, Retry, Schedule, Task};
///
/// let weekdays = Schedule::new("0 9 * * MON-FRI", "Europe/Paris")?.when_missed(Missed::Skip);
/// let report = Task::new(&["sales", "stock"])?
///     .on(weekdays)
///     .retrying(Retry { attempts: 3, ..Retry::default() })
///     .expiring("2999-01-01T00:00Z".parse()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// A [`Payload`].
    payload: RawDocumentBuf,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) schedule: Option<Schedule>,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::optional")]
    pub(crate) starts_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none", with = "time::optional")]
    pub(crate) expires_at: Option<Timestamp>,
    pub(crate) retry: Retry,
}

/// Wraps the payload, since the top level of BSON must be a document.
#[derive(Serialize, Deserialize)]
struct Payload<T> {
    value: T,
}

/// How often a run is tried. The pause doubles after each failure, and is then shortened by up to a half,
/// at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// The first one included. An attempt whose worker died counts.
    pub attempts: u32,
    pub first_pause: Duration,
    pub longest_pause: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 5, first_pause: Duration::from_secs(10), longest_pause: Duration::from_secs(3600) }
    }
}

impl Retry {
    pub(crate) fn pause_after(&self, failures: u32) -> Duration {
        let doubled = self.first_pause.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        let pause = doubled.min(self.longest_pause);
        pause - (pause / 2).mul_f64(fastrand::f64())
    }
}

impl Task {
    /// The payload is anything that BSON can hold, up to 100 KB.
    pub fn new(payload: &impl Serialize) -> Result<Self> {
        let invalid =
            |cause: &dyn std::fmt::Display| Error::Invalid(format!("the payload cannot be stored: {cause}"));
        let payload = bson::serialize_to_raw_document_buf(&Payload { value: payload })
            .map_err(|cause| invalid(&cause))?;
        let size = payload.as_bytes().len();
        require(size <= MAX_PAYLOAD_BYTES, || {
            format!("the payload has {size} bytes, and the limit is {MAX_PAYLOAD_BYTES}")
        })?;
        Ok(Self { payload, schedule: None, starts_at: None, expires_at: None, retry: Retry::default() })
    }

    /// Makes it recur.
    pub fn on(self, schedule: Schedule) -> Self {
        Self { schedule: Some(schedule), ..self }
    }

    /// It runs at this time, or with a schedule from this time on.
    pub fn starting(self, time: Timestamp) -> Self {
        Self { starts_at: Some(time::as_stored(time)), ..self }
    }

    /// No attempt starts from this time on.
    pub fn expiring(self, time: Timestamp) -> Self {
        Self { expires_at: Some(time::as_stored(time)), ..self }
    }

    pub fn retrying(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    pub(crate) fn payload<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(bson::deserialize_from_slice::<Payload<T>>(self.payload.as_bytes())?.value)
    }

    /// When it first comes due, if it is put at `now`.
    pub(crate) fn first_time(&self, now: Timestamp) -> Option<Timestamp> {
        let Some(schedule) = &self.schedule else { return Some(self.starts_at.unwrap_or(now)) };
        let just_before = self.starts_at.and_then(|start| start.checked_sub(Duration::from_millis(1)).ok());
        schedule.next_after(just_before.map_or(now, |time| time.max(now)))
    }
}
