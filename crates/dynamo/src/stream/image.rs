//! The items in a stream's records, which come through the SDK.

use std::collections::HashMap;

use aws_sdk_dynamodbstreams::types::AttributeValue;
use dynaport_layout::{Attribute, Item};

pub(super) fn from_sdk(item: HashMap<String, AttributeValue>) -> Item {
    item.into_iter().map(|(name, value)| (name, attribute(value))).collect()
}

fn attribute(value: AttributeValue) -> Attribute {
    match value {
        AttributeValue::S(text) => Attribute::Text(text),
        AttributeValue::N(number) => Attribute::Number(number),
        AttributeValue::B(data) => Attribute::Binary(data.into_inner()),
        AttributeValue::Bool(flag) => Attribute::Bool(flag),
        AttributeValue::L(list) => Attribute::List(list.into_iter().map(attribute).collect()),
        AttributeValue::M(map) => Attribute::Map(from_sdk(map)),
        AttributeValue::Ss(texts) => Attribute::set(texts, Attribute::Text),
        AttributeValue::Ns(numbers) => Attribute::set(numbers, Attribute::Number),
        AttributeValue::Bs(blobs) => {
            Attribute::set(blobs.into_iter().map(|data| data.into_inner()).collect(), Attribute::Binary)
        }
        _ => Attribute::Null(true),
    }
}
