//! An item's revision: the ids of its last few writes.
//!
//! The newest is what a conditional write compares. The older ones let a writer whose reply was lost
//! find out whether its write happened.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::names::{COUNTED, MOVING, REVISIONS, STAMP, VERSION};
use crate::wire::ItemWriter;
use crate::{Attribute, Expression, Generation, Item, Mark, Stamp};

/// Tells our ids from whatever an SDK puts into `$rev`.
const OURS: char = '~';
const COPIED: &str = "0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteId(String);

/// What an item says of its own history.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Revision {
    /// Newest first. Empty for an item that an SDK made, or that is yet to be made.
    ids: Vec<String>,
    pub stamp: Stamp,
    /// Orders a document's checked entries and its change events. It is the time of the last write that had either, in
    /// microseconds since 1970, and rises with each even if clocks disagree. Zero if there has been none.
    pub version: u64,
    /// The generation of counters that the document is in. Setting it is no write of the document, so the ids stay.
    pub counted: Option<Generation>,
}

impl std::fmt::Display for WriteId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl WriteId {
    pub fn new(random: [u8; 6]) -> Self {
        Self(format!("{OURS}{}", BASE64_URL_SAFE_NO_PAD.encode(random)))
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
    pub fn copied(stamp: Stamp) -> Self {
        Self { ids: vec![COPIED.into()], stamp, ..Self::default() }
    }

    /// The id of the last write. Empty for an item that an SDK made.
    pub fn last_write(&self) -> &str {
        self.ids.first().map_or("", String::as_str)
    }

    /// Whether the last write of the other is among the last few.
    pub fn shows(&self, other: &Self) -> bool {
        other.ids.first().is_some_and(|id| self.ids.contains(id))
    }

    /// The same, in no generation of counters.
    pub fn uncounted(&self) -> Self {
        Self { counted: None, ..self.clone() }
    }

    /// Whether only a copy has written the item.
    pub fn is_copied(&self) -> bool {
        self.ids == [COPIED]
    }

    /// That of a document which is yet to be written.
    pub fn unwritten(stamp: Stamp) -> Self {
        Self { stamp, ..Self::default() }
    }

    /// An entry has no ids.
    pub fn of(item: &Item) -> Self {
        let ids = REVISIONS.iter().map_while(|name| item.get(*name).and_then(Attribute::as_text));
        let ids =
            ids.enumerate().take_while(|(age, id)| *age == 0 || !id.is_empty()).map(|(_, id)| id.into());
        let number = |name| item.get(name).and_then(Attribute::as_integer).unwrap_or(0);
        let counted = item.get(COUNTED).and_then(Attribute::as_integer);
        Self { ids: ids.collect(), stamp: Stamp(number(STAMP)), version: number(VERSION), counted }
    }

    pub fn followed_by(&self, id: &WriteId) -> Self {
        Self { ids: [&id.0].into_iter().chain(&self.ids).take(REVISIONS.len()).cloned().collect(), ..*self }
    }

    /// Requires that the item is there, has been neither written nor counted since, and has no [`Mark`].
    pub fn unchanged(&self) -> Expression {
        Mark::require_none(self.unchanged_but_for_marks())
    }

    pub(crate) fn unchanged_but_for_marks(&self) -> Expression {
        let mut condition = match self.ids.first() {
            Some(newest) => Expression::default().and_text(REVISIONS[0], Some(newest)),
            // An SDK may have left it out, or set it to something other than text.
            None => {
                let mut condition = Expression::present();
                let (name, text) = (condition.name(REVISIONS[0]), condition.text("S"));
                condition.require(format!("NOT attribute_type({name}, {text})"));
                condition
            }
        };
        let is_counted_alike = has_generation(&mut condition, self.counted);
        condition.require(is_counted_alike);
        condition
    }

    /// The update that puts the item into a generation's counts, if it is unchanged.
    pub fn count_in(&self, generation: Generation) -> Expression {
        let mut update = self.unchanged();
        let (name, generation) =
            (update.name(COUNTED), update.value(Attribute::Number(generation.to_string())));
        update.set(&name, &generation);
        update
    }

    /// The update that precedes a move to another key. DynamoDB commits the two items one after the other, so this
    /// one could be read after its successor has been read, or even written. The mark makes readers look again.
    pub fn mark_moving(&self) -> Expression {
        let mut update = self.unchanged();
        let (name, mark) = (update.name(MOVING), update.value(Attribute::Bool(true)));
        update.set(&name, &mark);
        update
    }

    /// Also requires that the item is in no counts but those that the writer knows. A write with no read before it
    /// could otherwise land late, after counters have been built, and leave them wrong.
    pub fn unless_counted_elsewhere(mut condition: Expression, known: Option<Generation>) -> Expression {
        let is_uncounted = has_generation(&mut condition, None);
        let is_harmless = match known {
            Some(_) => format!("({is_uncounted} OR {})", has_generation(&mut condition, known)),
            None => is_uncounted,
        };
        condition.require(is_harmless);
        condition
    }

    /// Whether a write was applied to this item since it had the revision `before`, if that can be told.
    pub fn includes(&self, id: &WriteId, before: &Self) -> Option<bool> {
        if self.ids.contains(&id.0) {
            return Some(true);
        }
        let since = match before.ids.first() {
            Some(known) => self.ids.iter().position(|id| id == known)?,
            None => Some(self.ids.len()).filter(|&length| length < REVISIONS.len())?,
        };
        // An SDK replaces the newest id without keeping it, and that may have been ours.
        self.ids[..since].iter().all(|id| id.starts_with(OURS)).then_some(false)
    }

    /// Whether it is known to have been made from the other.
    pub fn descends_from(&self, other: &Self) -> bool {
        other.ids.first().is_some_and(|newest| self.ids.iter().skip(1).any(|id| id == newest))
    }

    /// Whether this write is among the last few.
    pub fn has(&self, id: &WriteId) -> bool {
        self.ids.contains(&id.0)
    }

    /// Whether this write inserted the document, if that can be told.
    pub fn begins_with(&self, id: &WriteId) -> Option<bool> {
        let is_oldest = self.ids.last() == Some(&id.0);
        (!is_oldest || self.ids.len() < REVISIONS.len()).then_some(is_oldest)
    }

    /// Whether this write was the last.
    pub fn ends_with(&self, id: &WriteId) -> bool {
        self.ids.first() == Some(&id.0)
    }

    /// Whether this write came straight after the revision `before`.
    pub fn has_step(&self, before: &Self, id: &WriteId) -> bool {
        self.ids.windows(2).any(|step| step[0] == id.0 && Some(&step[1]) == before.ids.first())
    }

    pub(crate) fn write(&self, item: &mut ItemWriter) {
        REVISIONS.iter().zip(&self.ids).for_each(|(name, id)| item.name(name).text(id));
        self.write_order(item);
        self.counted.iter().for_each(|generation| item.name(COUNTED).integer(generation.get()));
    }

    pub(crate) fn write_order(&self, item: &mut ItemWriter) {
        for (name, number) in [(STAMP, self.stamp.0), (VERSION, self.version)] {
            if number > 0 {
                item.name(name).integer(number);
            }
        }
    }
}

/// Whatever is not a number stands for no generation.
fn has_generation(condition: &mut Expression, generation: Option<Generation>) -> String {
    let name = condition.name(COUNTED);
    match generation {
        Some(generation) => {
            format!("{name} = {}", condition.value(Attribute::Number(generation.to_string())))
        }
        None => format!("NOT attribute_type({name}, {})", condition.text("N")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(writes: &[u8]) -> Revision {
        writes.iter().fold(Revision::copied(Stamp(1)), |revision, &write| revision.followed_by(&id(write)))
    }

    fn id(number: u8) -> WriteId {
        WriteId::new([number; 6])
    }

    #[test]
    fn a_writer_recognises_its_write_among_later_ones() {
        assert_eq!(after(&[1, 2, 3, 4]).includes(&id(1), &Revision::copied(Stamp(1))), Some(true));
        assert_eq!(after(&[2, 3, 4]).includes(&id(1), &Revision::copied(Stamp(1))), Some(false));
    }

    #[test]
    fn a_history_that_does_not_reach_back_proves_nothing() {
        assert_eq!(after(&[1, 2, 3, 4, 5]).includes(&id(1), &Revision::copied(Stamp(1))), None);
        assert_eq!(after(&[1, 2, 3, 4, 5]).includes(&id(1), &Revision::default()), None);
    }

    #[test]
    fn an_sdk_may_have_overwritten_the_write() {
        let mut edited = after(&[1]);
        edited.ids[0] = "by an SDK".into();
        assert_eq!(edited.includes(&id(1), &Revision::copied(Stamp(1))), None);
    }
}
