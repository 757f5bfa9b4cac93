//! The `$ttl` attribute, by which DynamoDB deletes an item.
//!
//! DynamoDB ignores a time that is more than five years past, where MongoDB deletes the document. So an old
//! time is raised to the start of last year, which is just as past, and the same for a year on end.

use std::time::SystemTime;

use crate::names::EXPIRY;
use crate::{Attribute, Item};

/// Years of 365 days, counted from 1970.
const YEAR: i64 = 365 * 86_400;

/// The attribute's value for a document that expires at this time, in milliseconds since 1970.
pub(crate) fn seconds(millis: i64) -> i64 {
    // Rounded up: a document may outlive its time, but must not go early.
    let seconds = millis.div_euclid(1000) + i64::from(millis.rem_euclid(1000) > 0);
    seconds.max(earliest())
}

/// The same as an attribute.
pub fn attribute(millis: i64) -> Attribute {
    Attribute::Number(seconds(millis).to_string())
}

/// Whether a stored `$ttl` says what `wanted` does. It may have been raised in an earlier year, or not at all.
pub fn agree(wanted: Option<&Attribute>, found: Option<&Attribute>) -> bool {
    let is_long_past = |attribute| time(attribute).is_some_and(|time| time <= earliest());
    wanted == found || is_long_past(wanted) && is_long_past(found)
}

/// Whether DynamoDB ignores this `$ttl` for its age, or will within a year or two.
pub fn is_too_old(found: Option<&Attribute>) -> bool {
    time(found).is_some_and(|time| time < earliest() - 2 * YEAR)
}

/// Whether DynamoDB may delete the item at this time, in seconds since 1970. A minute allows for its clock.
pub fn is_due(item: &Item, now: u64) -> bool {
    time(item.get(EXPIRY)).is_some_and(|time| time <= now.cast_signed() + 60)
}

fn time(attribute: Option<&Attribute>) -> Option<i64> {
    match attribute? {
        Attribute::Number(time) => time.parse().ok(),
        _ => None,
    }
}

fn earliest() -> i64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    (now / YEAR - 1) * YEAR
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(seconds: i64) -> Attribute {
        Attribute::Number(seconds.to_string())
    }

    #[test]
    fn every_past_time_is_one_that_dynamodb_acts_on() {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
        for millis in [i64::MIN, -1, 0, 1000 * (now - 6 * YEAR), 1000 * (now - YEAR)] {
            assert!((now - 2 * YEAR..now).contains(&seconds(millis)), "{millis}");
        }
        assert_eq!([seconds(1000 * now + 1), seconds(1000 * now)], [now + 1, now]);
        assert_eq!(seconds(i64::MAX), i64::MAX / 1000 + 1);
    }

    #[test]
    fn only_times_that_are_both_long_past_may_differ() {
        let (raised, future) = (number(seconds(0)), number(i64::MAX / 1000));
        assert!(agree(Some(&raised), Some(&number(0))) && is_too_old(Some(&number(0))));
        assert!(!agree(Some(&raised), Some(&future)) && !agree(Some(&future), Some(&raised)));
        assert!(!agree(Some(&raised), None) && !is_too_old(Some(&raised)));
    }
}
