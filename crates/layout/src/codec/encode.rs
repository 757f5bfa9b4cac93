//! Walks a document, writing its attributes and its shape in one pass.

use std::collections::HashSet;

use dynaport_mql::raw::{Doc, Kind, Value, View};

use super::scalar;
use super::shape::{END, SPELLED_MAP, THE_REST, count_bytes, name_hash};
use crate::wire::{ItemWriter, Text};
use crate::{Attribute, ItemKey, SHAPE_VERSION, names};

/// DynamoDB takes 31 levels of maps and lists below the item. One is kept in hand.
const MAX_LEVELS: usize = 30;

/// An attribute's name has at most 64 KB, its escape included.
const MAX_NAME_BYTES: usize = 64 * 1024 - 16;

/// The fields cannot be told apart by attribute names: one is repeated, too long or not UTF-8.
#[derive(Debug)]
pub(crate) struct Irregular;

/// Writes the wanted fields of a document at the top of an item, and then their shape.
pub(crate) fn write_fields(
    doc: Doc<'_>,
    mut is_wanted: impl FnMut(&[u8], Value<'_>) -> bool,
    item: &mut ItemWriter,
) -> Result<(), Irregular> {
    let mut encoder = Encoder::new(item);
    let tag = encoder.gather(doc)?;
    encoder.fields.retain(|field| is_wanted(field.name.as_bytes(), field.value));
    encoder.write_gathered(0, tag, 0);
    encoder.item.name(names::SHAPE).binary(&encoder.shape);
    Ok(())
}

/// The shape that a document's item has, if the item holds the document.
pub fn shape_of(doc: Doc<'_>) -> Option<Vec<u8>> {
    let mut scratch = ItemWriter::new(&ItemKey::default(), 2 * doc.as_bytes().len());
    let mut encoder = Encoder::new(&mut scratch);
    let tag = encoder.gather(doc).ok()?;
    encoder.write_gathered(0, tag, 0);
    Some(encoder.shape)
}

/// The attribute for a value so many levels below the item.
pub fn attribute_of(value: Value<'_>, level: usize) -> Attribute {
    const NAME: &str = "value";
    let mut item = ItemWriter::new(&ItemKey::default(), 64 + 2 * value.as_bytes().len());
    Encoder::new(item.name(NAME)).write_value(value, level);
    item.finish(ItemKey::default()).to_item().remove(NAME).expect("it was just written")
}

#[derive(Clone, Copy)]
struct Field<'a> {
    name: Text<'a>,
    hash: u16,
    value: Value<'a>,
}

struct Encoder<'a, 'w> {
    item: &'w mut ItemWriter,
    shape: Vec<u8>,
    /// The fields of every open map, outermost first.
    fields: Vec<Field<'a>>,
    /// Room for finding equal hashes.
    hashes: Vec<u16>,
}

impl<'a, 'w> Encoder<'a, 'w> {
    fn new(item: &'w mut ItemWriter) -> Self {
        let mut shape = Vec::with_capacity(256);
        shape.push(SHAPE_VERSION);
        Self { item, shape, fields: Vec::with_capacity(64), hashes: Vec::with_capacity(32) }
    }

    /// A map or list that DynamoDB cannot hold as one is stored as its BSON, like any other odd value.
    fn write_value(&mut self, value: Value<'a>, level: usize) {
        let start = self.fields.len();
        match value.view() {
            View::Document(doc) if level <= MAX_LEVELS => match self.gather(doc) {
                Ok(tag) => {
                    let members = self.fields.len() - start;
                    self.item.open_map();
                    self.write_gathered(start, tag, level);
                    return self.item.close_map(members);
                }
                Err(Irregular) => self.fields.truncate(start),
            },
            View::Array(elements) if level <= MAX_LEVELS && is_numbered(elements) => {
                return self.write_list(elements, level);
            }
            _ => {}
        }
        scalar::write(value, self.item).write(&mut self.shape);
    }

    /// Adds a map's fields to `fields`, and gives the tag for its shape.
    fn gather(&mut self, doc: Doc<'a>) -> Result<u8, Irregular> {
        let start = self.fields.len();
        self.hashes.clear();
        for (name, value) in doc.fields() {
            let hash = name_hash(name);
            let name = Text::new(name).filter(|_| name.len() <= MAX_NAME_BYTES).ok_or(Irregular)?;
            self.fields.push(Field { name, hash, value });
            self.hashes.push(hash);
        }
        self.hashes.sort_unstable();
        if self.hashes.is_sorted_by(|a, b| a < b) {
            return Ok(Kind::Document as u8);
        }
        let mut seen = HashSet::new();
        self.fields[start..]
            .iter()
            .all(|field| seen.insert(field.name.as_bytes()))
            .then_some(SPELLED_MAP)
            .ok_or(Irregular)
    }

    fn write_gathered(&mut self, start: usize, tag: u8, level: usize) {
        self.shape.push(tag);
        for at in start..self.fields.len() {
            let Field { name, hash, value } = self.fields[at];
            match name.as_bytes() {
                odd @ ([] | [b'$', ..]) => {
                    self.item.name(&names::attribute_for(&String::from_utf8_lossy(odd), level == 0))
                }
                _ => self.item.name(name),
            };
            self.write_value(value, level + 1);
            if tag == SPELLED_MAP {
                self.shape.extend(name.as_bytes().iter().chain(&[0]));
            } else {
                self.shape.extend(hash.to_le_bytes());
            }
        }
        self.shape.push(END);
        self.fields.truncate(start);
    }

    /// Neighbours of one form share a run, so a list of like elements has one shape at any length.
    fn write_list(&mut self, elements: Doc<'a>, level: usize) {
        self.item.open_list();
        self.shape.push(Kind::Array as u8);
        let (mut run_start, mut run_length, mut members) = (self.shape.len(), 0, 0);
        for element in elements.values() {
            let form_start = self.shape.len();
            self.write_value(element, level + 1);
            if self.shape[run_start..form_start] == self.shape[form_start..] {
                self.shape.truncate(form_start);
            } else if run_length > 0 {
                let form_length = self.shape.len() - form_start;
                self.shape.splice(form_start..form_start, count_bytes(run_length));
                (run_start, run_length) = (self.shape.len() - form_length, 0);
            }
            run_length += 1;
            members += 1;
        }
        if members > 0 {
            self.shape.extend(count_bytes(THE_REST));
        }
        self.shape.push(END);
        self.item.close_list(members);
    }
}

/// Whether the array's keys are "0", "1" and so on, which is all that a list can give back.
fn is_numbered(elements: Doc<'_>) -> bool {
    let mut buffer = itoa::Buffer::new();
    elements.fields().enumerate().all(|(position, (key, _))| key == buffer.format(position).as_bytes())
}
