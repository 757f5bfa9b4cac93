//! How far the writers of the change log have come.
//!
//! They are the attributes of one item, so a reader sees them all at one instant, and a writer learns the others'
//! clocks from the reply to its own update.

use std::collections::BTreeMap;

use dynaport_dynamo::{Action, Outcome};
use dynaport_layout::{Attribute, Expression, Item, ItemKey};

use super::{Log, ONLY};
use crate::{Error, item};

/// One update removes no more, to keep its expression short.
const MAX_REMOVALS: usize = 100;

/// Times are in microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriterState {
    /// Rises with each update, so that a late one is refused.
    pub beat: u64,
    /// Whoever sees this sets its own clock to no less.
    pub clock: u64,
    /// It has given no entry a later time.
    pub last: u64,
    /// Each of its entries up to this time has landed, or never will. Unset once it writes no more.
    pub resolved: Option<u64>,
}

/// By the writer's id, which is random, and new each time that a gateway starts writing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Writers(pub BTreeMap<u64, WriterState>);

impl Writers {
    /// No entry can appear at or before this time: a writer that joins later first sets its clock past it.
    pub fn resolved(&self) -> u64 {
        self.0.values().filter_map(|writer| writer.resolved).min().unwrap_or(self.clock())
    }

    pub fn clock(&self) -> u64 {
        self.0.values().map(|writer| writer.clock).max().unwrap_or(0)
    }

    pub fn last(&self) -> u64 {
        self.0.values().map(|writer| writer.last).max().unwrap_or(0)
    }

    /// Those that write no more. One may be removed by an update whose `clock` and `last` are no earlier.
    pub fn retired(&self) -> Vec<u64> {
        self.0.iter().filter(|(_, writer)| writer.resolved.is_none()).map(|(id, _)| *id).collect()
    }

    fn of(item: &Item) -> Self {
        let parse = |(name, value): (&String, &Attribute)| {
            let mut numbers = value.as_text()?.split(' ').map(|number| u64::from_str_radix(number, 16).ok());
            let (beat, clock, last) = (numbers.next()??, numbers.next()??, numbers.next()??);
            let state = WriterState { beat, clock, last, resolved: numbers.next().flatten() };
            Some((u64::from_str_radix(name, 16).ok()?, state))
        };
        Self(item.iter().filter_map(parse).collect())
    }
}

impl WriterState {
    /// It sorts by the beat.
    fn to_attribute(self) -> Attribute {
        let resolved = self.resolved.map(|time| format!(" {time:x}")).unwrap_or_default();
        Attribute::Text(format!("{:08x} {:x} {:x}{resolved}", self.beat, self.clock, self.last))
    }
}

impl Log {
    pub async fn writers(&self) -> Result<Writers, Error> {
        Ok(self.get(&key()).await?.as_ref().map(Writers::of).unwrap_or_default())
    }

    /// Stores a writer's state, removes others, and gives the writers as they were. Unless it `joins`, a writer that
    /// has been removed stays so, and is not among them. `None` if the reply was lost.
    pub async fn publish_writer(
        &self,
        (id, state): (u64, WriterState),
        joins: bool,
        removed: &[u64],
    ) -> Result<Option<Writers>, Error> {
        let attribute = format!("{id:x}");
        let mut update = Expression::default().and_below(&attribute, state.to_attribute());
        if !joins {
            let name = update.name(&attribute);
            update.require(format!("attribute_exists({name})"));
        }
        update.assign(&attribute, state.to_attribute());
        removed
            .iter()
            .filter(|other| **other != id)
            .take(MAX_REMOVALS)
            .for_each(|other| update.remove(&format!("{other:x}")));
        let update = [Action::update(&self.table, key(), update).returning_old()];
        let before = match Box::pin(self.dynamo.unmetered().apply(&update)).await? {
            Outcome::Applied(before) => before,
            Outcome::Refused(mut refusals) => refusals.remove(0).found,
            Outcome::Unknown { .. } => return Ok(None),
        };
        Ok(Some(before.as_ref().map(Writers::of).unwrap_or_default()))
    }
}

fn key() -> ItemKey {
    item::key("writers", ONLY)
}
