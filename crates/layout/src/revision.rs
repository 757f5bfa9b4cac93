//! An item's revision: the ids of its last few writes.
//!
//! The newest is what a conditional write compares. The older ones let a writer whose reply was lost
//! find out whether its write happened.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::names::REVISIONS;
use crate::wire::ItemWriter;
use crate::{Attribute, Expression, Item};

/// Tells our ids from whatever an SDK puts into `$rev`.
const MARK: char = '~';
const COPIED: &str = "0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteId(String);

/// Newest first. Empty for an item that an SDK made, or that is yet to be made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Revision(Vec<String>);

impl std::fmt::Display for WriteId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl WriteId {
    pub fn new(random: [u8; 6]) -> Self {
        Self(format!("{MARK}{}", BASE64_URL_SAFE_NO_PAD.encode(random)))
    }

    /// Moves the ids along by one and puts this one first, whatever they are.
    pub fn stamp(&self, update: &mut Expression) {
        let (mut newer, blank) = (update.text(&self.0), update.text(""));
        for attribute in REVISIONS {
            let name = update.name(attribute);
            update.set(&name, &newer);
            newer = format!("if_not_exists({name}, {blank})");
        }
    }
}

impl Revision {
    /// That of an item which a copy wrote.
    pub fn copied() -> Self {
        Self(vec![COPIED.into()])
    }

    pub fn of(item: &Item) -> Self {
        let ids = REVISIONS.iter().map_while(|name| item.get(*name).and_then(Attribute::as_text));
        Self(
            ids.enumerate()
                .take_while(|(age, id)| *age == 0 || !id.is_empty())
                .map(|(_, id)| id.into())
                .collect(),
        )
    }

    pub fn followed_by(&self, id: &WriteId) -> Self {
        Self([&id.0].into_iter().chain(&self.0).take(REVISIONS.len()).cloned().collect())
    }

    /// Requires that the item is there, and has not been written since.
    pub fn unchanged(&self) -> Expression {
        match self.0.first() {
            Some(newest) => Expression::default().and_text(REVISIONS[0], Some(newest)),
            // An SDK may have left it out, or set it to something other than text.
            None => {
                let mut condition = Expression::present();
                let (name, text) = (condition.name(REVISIONS[0]), condition.text("S"));
                condition.require(format!("NOT attribute_type({name}, {text})"));
                condition
            }
        }
    }

    /// Whether a write was applied to this item since it had the revision `before`, if that can be told.
    pub fn includes(&self, id: &WriteId, before: &Self) -> Option<bool> {
        if self.0.contains(&id.0) {
            return Some(true);
        }
        let since = match before.0.first() {
            Some(known) => self.0.iter().position(|id| id == known)?,
            None => Some(self.0.len()).filter(|&length| length < REVISIONS.len())?,
        };
        // An SDK replaces the newest id without keeping it, and that may have been ours.
        self.0[..since].iter().all(|id| id.starts_with(MARK)).then_some(false)
    }

    /// Whether it is known to have been made from the other.
    pub fn descends_from(&self, other: &Self) -> bool {
        other.0.first().is_some_and(|newest| self.0.iter().skip(1).any(|id| id == newest))
    }

    /// Whether this write was the last.
    pub fn ends_with(&self, id: &WriteId) -> bool {
        self.0.first() == Some(&id.0)
    }

    /// Whether this write came straight after the revision `before`.
    pub fn has_step(&self, before: &Self, id: &WriteId) -> bool {
        self.0.windows(2).any(|step| step[0] == id.0 && Some(&step[1]) == before.0.first())
    }

    pub(crate) fn write(&self, item: &mut ItemWriter) {
        REVISIONS.iter().zip(&self.0).for_each(|(name, id)| item.name(name).text(id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(writes: &[u8]) -> Revision {
        writes.iter().fold(Revision::copied(), |revision, &write| revision.followed_by(&id(write)))
    }

    fn id(number: u8) -> WriteId {
        WriteId::new([number; 6])
    }

    #[test]
    fn a_writer_recognises_its_write_among_later_ones() {
        assert_eq!(after(&[1, 2, 3, 4]).includes(&id(1), &Revision::copied()), Some(true));
        assert_eq!(after(&[2, 3, 4]).includes(&id(1), &Revision::copied()), Some(false));
    }

    #[test]
    fn a_history_that_does_not_reach_back_proves_nothing() {
        assert_eq!(after(&[1, 2, 3, 4, 5]).includes(&id(1), &Revision::copied()), None);
        assert_eq!(after(&[1, 2, 3, 4, 5]).includes(&id(1), &Revision::default()), None);
    }

    #[test]
    fn an_sdk_may_have_overwritten_the_write() {
        let mut edited = after(&[1]);
        edited.0[0] = "by an SDK".into();
        assert_eq!(edited.includes(&id(1), &Revision::copied()), None);
    }
}
