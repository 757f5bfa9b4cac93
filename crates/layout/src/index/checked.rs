//! Checked entries. They are written before their item and removed after it, each by a request of its own, at half a
//! transaction's price and in any number. So every item has its entries, but an entry may have no item that calls for
//! it, and a reader checks each against its item. A unique entry is still added in the item's transaction.
//!
//! Requests can land late and in any order. A value that goes A, B, A must not lose its new entry to the removal of
//! the old one. So an entry has the stamp and the version of the write that put it, and:
//!
//! - A put never lowers an entry's version.
//! - A removal applies only to a lower version than its own write's, of the same insertion of the document. Any later
//!   write has read that version, and so has a higher one.
//! - Anyone else removes an entry only if no write that relies on it can still succeed.

use std::time::Duration;

use super::IndexEntry;
use crate::names::{STAMP, VERSION};
use crate::{Attribute, Expression, Revision, side};

/// A gateway abandons a write ten minutes after its first request, and its last lands within another fifteen. The rest
/// allows for clocks that disagree.
pub const LONGEST_WRITE: Duration = Duration::from_secs(3600);

/// The condition for putting an entry ahead of the write that makes this revision. Another item's entry is left alone,
/// since the write may yet fail.
pub fn may_put(entry: &IndexEntry, revision: &Revision) -> Expression {
    let mut condition = side::is_owned_by(&entry.owner);
    let (name, version) = (condition.name(VERSION), condition.value(number(revision.version)));
    condition.require(format!("(attribute_not_exists({name}) OR {name} < {version})"));
    condition.or_absent()
}

/// The condition for removing an entry after the write that made this revision.
pub fn may_remove(entry: &IndexEntry, revision: &Revision) -> Expression {
    let mut condition = side::is_owned_by(&entry.owner);
    let (name, version) = (condition.name(VERSION), condition.value(number(revision.version)));
    let is_same_insertion = has_number(&mut condition, STAMP, revision.stamp.0);
    condition
        .require(format!("(attribute_not_exists({name}) OR ({name} < {version} AND {is_same_insertion}))"));
    condition
}

/// Also requires that no write has put the entry since it had this revision.
pub fn unchanged(mut condition: Expression, entry: &Revision) -> Expression {
    for (attribute, value) in [(VERSION, entry.version), (STAMP, entry.stamp.0)] {
        let is_same = has_number(&mut condition, attribute, value);
        condition.require(is_same);
    }
    condition
}

/// Whether the write that put an entry may yet give it its item, which now has the revision `item` if there is one.
pub fn may_be_pending(entry: &Revision, item: Option<&Revision>, now: Duration) -> bool {
    let is_overtaken = item.is_some_and(|item| item.stamp == entry.stamp && item.version >= entry.version);
    !is_overtaken && Duration::from_micros(entry.version) + LONGEST_WRITE > now
}

/// Zero stands for an attribute that is absent.
fn has_number(condition: &mut Expression, attribute: &str, value: u64) -> String {
    let name = condition.name(attribute);
    match value {
        0 => format!("attribute_not_exists({name})"),
        _ => format!("{name} = {}", condition.value(number(value))),
    }
}

fn number(value: u64) -> Attribute {
    Attribute::Number(value.to_string())
}
