//! A document or an array while its members are being changed.

use std::collections::HashMap;

use super::check_size;
use crate::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use crate::{Code, Error};

/// The most nulls that one update may put before a new element.
const MAX_PADDING: usize = 1_500_000;
const CANNOT_BACKFILL_ARRAY: Code = Code(34);

/// What becomes of one value.
pub(super) enum ValueChange {
    Keep,
    Set(OwnedValue),
    Remove,
}

enum Member<'a> {
    Old(Value<'a>),
    New(OwnedValue),
    Removed,
}

impl Member<'_> {
    fn value(&self) -> Option<Value<'_>> {
        match self {
            Self::Old(value) => Some(*value),
            Self::New(value) => Some(value.as_value()),
            Self::Removed => None,
        }
    }
}

/// Counts the bytes that were set, so that an update which multiplies a value fails before memory does.
#[derive(Default)]
struct BytesWritten(Option<usize>);

impl BytesWritten {
    fn note(&mut self, value: Value<'_>) -> Result<(), Error> {
        let total = self.0.get_or_insert(0);
        *total += value.as_bytes().len();
        check_size(*total)
    }
}

pub(super) struct ObjectEditor<'a> {
    members: Vec<(&'a [u8], Member<'a>)>,
    /// The position of the first field with each name.
    positions: HashMap<&'a [u8], usize>,
    written: BytesWritten,
}

impl<'a> ObjectEditor<'a> {
    /// Only the names that are `wanted` can be read and changed.
    pub fn new(doc: Doc<'a>, wanted: impl Fn(&[u8]) -> bool) -> Self {
        let members = Vec::from_iter(doc.fields().map(|(name, value)| (name, Member::Old(value))));
        let positions = members.iter().enumerate().rev().map(|(place, (name, _))| (*name, place));
        Self {
            positions: positions.filter(|(name, _)| wanted(name)).collect(),
            members,
            written: BytesWritten::default(),
        }
    }

    pub fn get(&self, name: &[u8]) -> Option<Value<'_>> {
        self.members[*self.positions.get(name)?].1.value()
    }

    pub fn change(&mut self, name: &'a [u8], change: ValueChange) -> Result<(), Error> {
        let member = match change {
            ValueChange::Keep => return Ok(()),
            ValueChange::Set(value) => Member::New(value),
            ValueChange::Remove => Member::Removed,
        };
        self.written.note(member.value().unwrap_or(Value::NULL))?;
        match self.positions.get(name) {
            Some(&place) => self.members[place].1 = member,
            None => self.members.push((name, member)),
        }
        Ok(())
    }

    /// `None` if nothing was changed.
    pub fn finish(self) -> Option<DocBuf> {
        self.written.0?;
        let mut doc = Builder::new();
        for (name, member) in &self.members {
            member.value().into_iter().for_each(|value| doc.push(name, value));
        }
        Some(doc.finish())
    }
}

pub(super) struct Array<'a> {
    members: Vec<Member<'a>>,
    written: BytesWritten,
}

impl<'a> Array<'a> {
    pub fn new(elements: Doc<'a>) -> Self {
        Self { members: elements.values().map(Member::Old).collect(), written: BytesWritten::default() }
    }

    pub fn get(&self, position: usize) -> Option<Value<'_>> {
        self.members.get(position)?.value()
    }

    /// No element moves: null takes the place of a removed one, and fills the gap before a new one.
    pub fn change(&mut self, position: usize, change: ValueChange) -> Result<(), Error> {
        let value = match change {
            ValueChange::Keep => return Ok(()),
            ValueChange::Set(value) => value,
            ValueChange::Remove => Value::NULL.into(),
        };
        self.written.note(value.as_value())?;
        if let Some(padding) = position.checked_sub(self.members.len()) {
            if padding > MAX_PADDING {
                let message = format!("can't backfill more than {MAX_PADDING} elements");
                return Err(Error::new(CANNOT_BACKFILL_ARRAY, message));
            }
            // An element takes three bytes at least.
            check_size(position * 3)?;
            self.members.resize_with(position + 1, || Member::Old(Value::NULL));
        }
        self.members[position] = Member::New(value);
        Ok(())
    }

    pub fn finish(self) -> ValueChange {
        match self.written.0 {
            None => ValueChange::Keep,
            Some(_) => ValueChange::Set(OwnedValue::array(self.members.iter().filter_map(Member::value))),
        }
    }
}

/// The position that a name means in an array. Unlike a filter, an update reads `01` as 1.
pub(super) fn position(name: &[u8]) -> Option<usize> {
    name.iter().all(u8::is_ascii_digit).then(|| str::from_utf8(name).ok()?.parse().ok()).flatten()
}
