//! Running `$group`.
//!
//! Groups are accumulated in memory until that is half full. The remaining documents are then sorted by their keys,
//! on disk if need be, and each group is completed and handed out before the next is begun.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::pin::Pin;
use std::sync::Arc;

use futures::stream::{BoxStream, Peekable};
use futures::{StreamExt, TryStreamExt, stream};

use super::memory::footprint;
use super::{Documents, ExternalSort, Group, MemoryReservation, Spillable};
use crate::SortKey;
use crate::expression::Result;
use crate::expression::accumulator::Accumulator;
use crate::raw::{Builder, DocBuf, OwnedValue, Value};
use crate::set::Collated;

/// A document with its group's key, which is computed only once because it may be random.
struct Keyed {
    key: OwnedValue,
    doc: DocBuf,
}

struct Grouping {
    group: Arc<Group>,
    groups: BTreeMap<Collated, Vec<Accumulator>>,
    held: MemoryReservation,
}

/// The groups come out in the order of their keys. MongoDB promises none.
pub(super) async fn run(
    group: Arc<Group>,
    mut input: Documents,
    held: MemoryReservation,
) -> Result<Documents> {
    let collation = group.collation().clone();
    let by_key = move |keyed: &Keyed| Ok(SortKey::default().then(keyed.key.as_value(), false, &collation));
    let mut rest = ExternalSort::new(by_key, usize::MAX, held.sibling());
    let (mut grouping, mut is_full) = (Grouping { group, groups: BTreeMap::new(), held }, false);
    while let Some(doc) = input.try_next().await? {
        let keyed = Keyed { key: grouping.group.key_of(doc.as_doc())?, doc };
        if is_full {
            rest.push(keyed)?;
        } else {
            grouping.add(&keyed)?;
            is_full = grouping.held.must_spill(0.5)?;
        }
    }
    let groups =
        stream::try_unfold((grouping, rest.finish()?.peekable()), async |(mut grouping, mut rest)| {
            Ok(grouping.finish_first(&mut rest).await?.map(|group| (group, (grouping, rest))))
        });
    Ok(groups.boxed())
}

impl Grouping {
    fn add(&mut self, Keyed { key, doc }: &Keyed) -> Result<()> {
        let accumulators = match self.groups.entry(Collated::new(key.as_value(), self.group.collation())) {
            Entry::Occupied(group) => group.into_mut(),
            Entry::Vacant(group) => {
                let started = self.group.start(key.as_value())?;
                self.held.add(key_size(group.key()) + size(&started));
                group.insert(started)
            }
        };
        self.held.shrink(size(accumulators));
        self.group.add(doc.as_doc(), accumulators)?;
        self.held.add(size(accumulators));
        Ok(())
    }

    /// Gives the group with the least key, once it has its documents among the `rest`.
    async fn finish_first(
        &mut self,
        rest: &mut Peekable<BoxStream<'static, Result<Keyed>>>,
    ) -> Result<Option<DocBuf>> {
        loop {
            let is_due = |next: &Result<Keyed>| match (next, self.groups.first_key_value()) {
                (Ok(next), Some((first, _))) => {
                    Collated::new(next.key.as_value(), self.group.collation()) <= *first
                }
                _ => true,
            };
            let Some(next) = Pin::new(&mut *rest).next_if(is_due).await else { break };
            self.add(&next?)?;
            // One group cannot spill.
            self.held.grow(0)?;
        }
        let Some((key, accumulators)) = self.groups.pop_first() else { return Ok(None) };
        self.held.shrink(key_size(&key) + size(&accumulators));
        self.group.finish(key.value, accumulators).map(Some)
    }
}

fn key_size(key: &Collated) -> usize {
    2 * size_of::<Collated>() + key.value.as_value().as_bytes().len()
}

fn size(accumulators: &[Accumulator]) -> usize {
    size_of_val(accumulators) + accumulators.iter().map(Accumulator::size).sum::<usize>()
}

impl Spillable for Keyed {
    fn size(&self) -> usize {
        self.key.as_value().as_bytes().len() + footprint(&self.doc)
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.doc.write(out);
        Builder::new().with("key", self.key.clone()).finish().write(out);
    }

    fn read(mut bytes: Vec<u8>) -> Option<Self> {
        let length = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
        let key = DocBuf::read(bytes.split_off(length.min(bytes.len())))?;
        Some(Self { key: key.get("key").unwrap_or(Value::NULL).into(), doc: DocBuf::read(bytes)? })
    }
}
