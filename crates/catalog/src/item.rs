//! A record as an item: its kind is the partition key, its name the sort key, and its value JSON text.

use std::fmt::Display;

use dynaport_layout::names::SORT_KEY;
use dynaport_layout::{Attribute, FORMAT_VERSION, Item, ItemKey, WireItem};
use dynaport_mql::Namespace;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

pub(crate) const VALUE: &str = "value";
pub(crate) const FORMAT: &str = "format";

pub(crate) fn key(kind: &str, name: impl Display) -> ItemKey {
    ItemKey { partition: kind.into(), sort: Some(name.to_string()) }
}

/// An item of the current format, with these attributes of JSON text.
pub(crate) fn wire_item(key: ItemKey, attributes: &[(&str, &str)]) -> WireItem {
    WireItem::of_text(key, &[&[(FORMAT, &*FORMAT_VERSION.to_string())], attributes].concat())
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records have only text for keys")
}

/// Empty if there is no such attribute.
pub(crate) fn text<'i>(item: &'i Item, attribute: &str) -> &'i str {
    item.get(attribute).and_then(Attribute::as_text).unwrap_or_default()
}

/// Zero if there is no such attribute.
pub(crate) fn number(item: &Item, attribute: &str) -> u64 {
    match item.get(attribute) {
        Some(Attribute::Number(number)) => number.parse().unwrap_or(0),
        _ => 0,
    }
}

pub(crate) fn name(item: &Item) -> &str {
    text(item, SORT_KEY)
}

pub(crate) fn namespace(item: &Item, kind: &'static str) -> Result<Namespace, Error> {
    name(item).parse().map_err(|cause| Error::damaged(kind, name(item), cause))
}

pub(crate) fn require_readable(item: &Item, kind: &'static str) -> Result<(), Error> {
    let format = text(item, FORMAT);
    if format.parse().is_ok_and(|format: u8| (1..=FORMAT_VERSION).contains(&format)) {
        return Ok(());
    }
    let problem =
        format!("has format `{format}`, and this dynaport reads {FORMAT_VERSION}; upgrade dynaport");
    Err(Error::Record { kind, name: name(item).into(), problem })
}

pub(crate) fn parse<T: DeserializeOwned>(
    item: &Item,
    kind: &'static str,
    attribute: &str,
) -> Result<T, Error> {
    require_readable(item, kind)?;
    serde_json::from_str(text(item, attribute)).map_err(|cause| Error::damaged(kind, name(item), cause))
}
