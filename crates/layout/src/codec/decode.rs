//! Rebuilds a document from an item's attributes, guided by its shape.

use dynaport_mql::raw::Kind;

use super::scalar;
use super::shape::{Name, Scalar, ShapeNode, THE_REST, name_hash};
use crate::{Attribute, Item, ItemKey, SHAPE_VERSION, key, names};

/// The types that look like strings as attributes, and that a key tells apart by a tag.
const TAGGED_TEXT: [(&str, Kind); 2] = [(key::OBJECT_ID, Kind::ObjectId), (key::DATE, Kind::Date)];

/// Why an item gives no document.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("it has format version {0}, and this dynaport reads version {SHAPE_VERSION}; upgrade dynaport")]
    OtherVersion(u8),
    #[error("its `{0}` attribute is damaged")]
    Damaged(&'static str),
    #[error("BSON cannot hold its attribute {0:?}")]
    Attribute(String),
    #[error("part {0} of the document is missing from the side table")]
    MissingPart(usize),
}

/// The BSON of the fields that an item holds. For a large document, see [`crate::side::Overflow`].
pub fn decode(item: &Item) -> Result<Vec<u8>, Undecodable> {
    let damaged = Undecodable::Damaged(names::SHAPE);
    let mut out = Vec::with_capacity(1024);
    match item.get(names::SHAPE) {
        Some(Attribute::Binary(shape)) => match shape.split_first() {
            Some((&SHAPE_VERSION, shape)) => {
                write_map(item, Some(&ShapeNode::parse(shape).ok_or(damaged)?), true, &mut out)?
            }
            Some((&other, _)) => return Err(Undecodable::OtherVersion(other)),
            None => return Err(damaged),
        },
        Some(_) => return Err(damaged),
        None => {
            let (item, form) = with_id_first(item);
            write_map(&item, Some(&form), true, &mut out)?;
        }
    }
    Ok(out)
}

/// An item that an SDK made has no shape, and perhaps no `_id`. Its key says what it can about both.
fn with_id_first(item: &Item) -> (Item, ShapeNode<'static>) {
    let (mut item, item_key) = (item.clone(), ItemKey::of(item));
    if let Some(ItemKey { partition, sort: None }) = &item_key {
        item.entry("_id".into()).or_insert_with(|| attribute_in(partition));
    }
    let id = item.get("_id").and_then(Attribute::as_text);
    let is_keyed_as = |tag: &str| {
        let keys = item_key.iter().flat_map(ItemKey::attributes);
        let mut parts = keys.flat_map(|(_, text)| text.split(key::SEPARATOR));
        id.is_some() && parts.any(|part| part.strip_prefix(tag) == id)
    };
    let kind = TAGGED_TEXT.iter().find(|(tag, _)| is_keyed_as(tag)).map_or(Kind::String, |(_, kind)| *kind);
    (item, ShapeNode::Map(vec![(ShapeNode::Scalar(Scalar::Plain(kind)), Name::Spelled(b"_id"))]))
}

/// The attribute for the value that a key of one part spells, or else the key itself.
fn attribute_in(key: &str) -> Attribute {
    // With more digits than a Decimal128 holds, it is no BSON number.
    if let Some(digits) = key::read_positive(key).filter(|digits| digits.parse::<bson::Decimal128>().is_ok())
    {
        return Attribute::Number(digits.into());
    }
    let untagged = TAGGED_TEXT.iter().find_map(|(tag, _)| key.strip_prefix(tag));
    Attribute::Text(key::read_text(key).unwrap_or_else(|| untagged.unwrap_or(key).into()))
}

/// Fields that the shape names come first, in its order; any others follow, by name.
fn write_map(
    map: &Item,
    form: Option<&ShapeNode<'_>>,
    is_top: bool,
    out: &mut Vec<u8>,
) -> Result<(), Undecodable> {
    let known = match form {
        Some(ShapeNode::Map(known)) => known.as_slice(),
        _ => &[],
    };
    let mut places: Vec<_> = known.iter().enumerate().map(|(place, (_, name))| (*name, place)).collect();
    places.sort_unstable();
    let place_of = |name| places.binary_search_by_key(&name, |(name, _)| *name).ok().map(|at| places[at].1);

    let mut fields = Vec::with_capacity(map.len());
    for (attribute_name, attribute) in map {
        let Some(name) = names::field_in(attribute_name, is_top) else { continue };
        let place = place_of(Name::Hashed(name_hash(name.as_bytes())))
            .or_else(|| place_of(Name::Spelled(name.as_bytes())));
        fields.push((place.unwrap_or(known.len()), name, attribute));
    }
    fields.sort_by_key(|(place, ..)| *place);

    let start = open(out);
    for (place, name, attribute) in fields {
        write_field(name, attribute, known.get(place).map(|(form, _)| form), out)?;
    }
    close(start, out);
    Ok(())
}

fn write_list(
    elements: &[Attribute],
    form: Option<&ShapeNode<'_>>,
    out: &mut Vec<u8>,
) -> Result<(), Undecodable> {
    let runs = match form {
        Some(ShapeNode::List(runs)) => runs.as_slice(),
        _ => &[],
    };
    let mut forms = runs.iter().flat_map(|(form, count)| {
        std::iter::repeat_n(form, if *count == THE_REST { elements.len() } else { *count })
    });
    let start = open(out);
    for (position, element) in elements.iter().enumerate() {
        write_field(itoa::Buffer::new().format(position), element, forms.next(), out)?;
    }
    close(start, out);
    Ok(())
}

fn write_field(
    name: &str,
    attribute: &Attribute,
    form: Option<&ShapeNode<'_>>,
    out: &mut Vec<u8>,
) -> Result<(), Undecodable> {
    let impossible = || Undecodable::Attribute(name.to_owned());
    if name.contains('\0') {
        return Err(impossible());
    }
    let type_at = out.len();
    out.push(0);
    out.extend(name.as_bytes());
    out.push(0);
    let kind = match (attribute, form) {
        (Attribute::Map(map), _) => write_map(map, form, false, out).map(|()| Some(Kind::Document))?,
        (Attribute::List(list) | Attribute::Set(list), _) => {
            write_list(list, form, out).map(|()| Some(Kind::Array))?
        }
        (_, Some(ShapeNode::Scalar(form))) => scalar::read(attribute, *form, out),
        _ => None,
    };
    out[type_at] = kind.or_else(|| scalar::read_unshaped(attribute, out)).ok_or_else(impossible)? as u8;
    Ok(())
}

fn open(out: &mut Vec<u8>) -> usize {
    out.extend([0; 4]);
    out.len() - 4
}

fn close(start: usize, out: &mut Vec<u8>) {
    out.push(0);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
