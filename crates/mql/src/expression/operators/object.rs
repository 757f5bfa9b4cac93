//! Documents as values, including fields whose names a path cannot spell.

use indexmap::IndexMap;

use super::*;
use crate::expression::build::{self, Array};
use crate::raw::{Kind, OwnedValue};

pub const OPERATORS: &[Operator] = &[
    list("$objectToArray", 1..=1, to_array),
    list("$arrayToObject", 1..=1, from_array),
    list("$bsonSize", 1..=1, size),
    deferred("$getField", parse_get, get),
    deferred("$setField", parse_set, set),
    deferred("$unsetField", parse_set, set),
];

fn size(call: &Call<'_>) -> Evaluated {
    let doc = call.argument(0)?;
    null_if_nullish!(doc);
    doc.document().map(|_| count(doc.size())).ok_or_else(|| call.needs(31393, "an object", &doc))
}

fn to_array(call: &Call<'_>) -> Evaluated {
    let (doc, mut pairs) = (call.argument(0)?, Array::default());
    null_if_nullish!(doc);
    for (name, value) in doc.document().ok_or_else(|| call.needs(40390, "an object", &doc))?.fields() {
        pairs.push(
            build::object([(&b"k"[..], OwnedValue::string(name).as_value()), (b"v", value)])?.value(),
        )?;
    }
    pairs.finish().map(Datum::from)
}

fn from_array(call: &Call<'_>) -> Evaluated {
    let (array, mut fields, mut form) = (call.argument(0)?, IndexMap::new(), None);
    null_if_nullish!(array);
    for pair in call.elements(40386, &array)? {
        // Each form has its own error codes: for a pair of the other form, a wrong size, a bad name, and a NUL in
        // the name.
        let (body, codes) = match *form.get_or_insert(pair.kind()) {
            Kind::Array => (pair.as_array(), [40396, 40397, 40395, 4940400]),
            Kind::Document => (pair.as_document(), [40391, 40392, 40394, 4940401]),
            _ => return Err(call.needs(40398, "pairs, as arrays or as objects", &pair.into())),
        };
        let body = body.ok_or_else(|| call.needs(codes[0], "pairs that all have one form", &pair.into()))?;
        let (name, value) =
            match (&Vec::from_iter(body.values().take(3))[..], body.get("k").zip(body.get("v"))) {
                (&[name, value], _) if pair.kind() == Kind::Array => (name, value),
                ([_, _], Some(pair)) => pair,
                ([_, _], None) => fail!(40393, "$arrayToObject requires objects with the fields 'k' and 'v'"),
                _ => fail!(codes[1], "$arrayToObject requires each pair to have exactly two parts"),
            };
        let name = call.text(codes[2], &name.into())?.to_vec();
        if name.contains(&0) {
            fail!(codes[3], "a field's name cannot hold a zero byte");
        }
        fields.insert(name, value);
    }
    build::object(fields.iter().map(|(name, value)| (&name[..], *value)))
}

fn parse_get(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    if is_named_arguments(argument) {
        return parser.named(
            name,
            &NamedArguments::new(0, 3041701, &[("field", 3041702), ("input", 3041703)]),
            argument,
        );
    }
    Ok(vec![parser.operand(argument)?, parser.operand(OwnedValue::from("$$CURRENT").as_value())?])
}

fn get(call: &Call<'_>) -> Evaluated {
    let name = call.argument(0)?;
    let (name, input) = (call.text(3041704, &name)?, call.argument(1)?);
    if input.get().is_some() {
        null_if_nullish!(input);
    }
    Ok(Datum::from(input.document().and_then(|doc| doc.field(name))).into_owned())
}

fn parse_set(parser: &mut Parser<'_>, name: &str, argument: Value<'_>) -> Result<Vec<Node>> {
    const SET: NamedArguments =
        NamedArguments::new(4161100, 4161101, &[("field", 4161102), ("value", 4161103), ("input", 4161109)]);
    const UNSET: NamedArguments =
        NamedArguments::new(4161100, 4161101, &[("field", 4161102), ("input", 4161109)]);
    let mut operands = parser.named(name, if name == "$setField" { &SET } else { &UNSET }, argument)?;
    match (&operands[0], operands[0].constant().as_ref().map(Datum::text)) {
        (Node::Field(_) | Node::Root(_) | Node::Local { .. }, _) => {
            fail!(4161108, "the 'field' of {name} cannot be a path; use $literal")
        }
        (_, None) => fail!(4161106, "the 'field' of {name} must be a constant"),
        (_, Some(None)) => fail!(4161107, "the 'field' of {name} must be a string"),
        (_, Some(Some(text))) if text.contains(&0) => {
            fail!(9534700, "a field's name cannot hold a zero byte")
        }
        _ => {}
    }
    if operands.len() == 2 {
        operands.insert(1, Node::Absent);
    }
    Ok(operands)
}

fn set(call: &Call<'_>) -> Evaluated {
    let input = call.argument(2)?;
    null_if_nullish!(input);
    let doc = input.document().ok_or_else(|| call.needs(4161105, "an object for 'input'", &input))?;
    let [name, value] = call.first()?;
    build::with_field(doc, name.text().unwrap_or_default(), value.get()).map(Datum::from)
}
