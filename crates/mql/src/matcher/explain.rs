//! Why a document fails a validator, in the form of MongoDB's `errInfo.details`.
//!
//! Each clause and each keyword of a schema is tried on its own, so this can never disagree with the matcher.

use super::{Matcher, operators_in};
use crate::operand::text;
use crate::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use crate::{Path, Scope};

/// A larger value is not quoted.
const MAX_QUOTED_BYTES: usize = 16 * 1024;

/// `None` if the document passes.
pub fn explain_failure(filter: Doc<'_>, doc: Doc<'_>, scope: &Scope) -> Option<DocBuf> {
    let mut clauses = Vec::new();
    for (name, value) in filter.fields() {
        match operators_in(value)
            .filter(|operators| !name.starts_with(b"$") && operators.get("$options").is_none())
        {
            Some(operators) => clauses
                .extend(operators.fields().map(|(operator, operand)| one(name, one(operator, operand)))),
            None => clauses.push(one(name, value)),
        }
    }
    match &clauses[..] {
        [only] => clause(only.as_doc(), doc, scope),
        _ => list_of(
            "$and",
            "clausesNotSatisfied",
            clauses.iter().map(|each| clause(each.as_doc(), doc, scope)),
        ),
    }
}

fn one(name: impl AsRef<[u8]>, value: impl Into<OwnedValue>) -> DocBuf {
    Builder::new().with(name, value).finish()
}

fn array(documents: &[DocBuf]) -> OwnedValue {
    OwnedValue::array(documents.iter().map(|doc| doc.as_doc().into()))
}

fn operator(name: &str) -> Builder {
    Builder::new().with("operatorName", name)
}

fn passes(filter: Doc<'_>, doc: Doc<'_>, scope: &Scope) -> bool {
    Matcher::parse(filter, scope).and_then(|matcher| matcher.matches(doc)).unwrap_or(false)
}

/// Numbers the parts that fail, if any does.
fn list_of(
    name: &str,
    field: &str,
    parts: impl Iterator<Item = Option<impl Into<OwnedValue>>>,
) -> Option<DocBuf> {
    let numbered = |(index, details): (i32, Option<_>)| {
        Some(Builder::new().with("index", index).with("details", details?).finish())
    };
    let failed = Vec::from_iter((0..).zip(parts).filter_map(numbered));
    (!failed.is_empty()).then(|| operator(name).with(field, array(&failed)).finish())
}

fn considering(details: Builder, reason: &str, value: Value<'_>) -> Builder {
    let details = details.with("reason", reason);
    let details = if value.as_bytes().len() > MAX_QUOTED_BYTES {
        details
    } else {
        details.with("consideredValue", value)
    };
    if reason.starts_with("type") { details.with("consideredType", value.kind().alias()) } else { details }
}

fn reason(name: &str) -> &'static str {
    match name.trim_start_matches('$') {
        "type" | "bsonType" => "type did not match",
        "regex" | "pattern" => "regular expression did not match",
        "in" => "no matching value found in array",
        "nin" => "matching value found in array",
        "ne" => "comparison succeeded",
        "exists" => "path does exist",
        "enum" => "value was not found in enum",
        "size" => "array length was not equal to given size",
        "minLength" | "maxLength" => "specified string length was not satisfied",
        "minItems" | "maxItems" => "array did not match specified length",
        "minProperties" | "maxProperties" => "specified number of properties was not satisfied",
        "uniqueItems" => "found a duplicate item",
        "multipleOf" => "considered value is not a multiple of the specified value",
        "not" => "child expression matched",
        _ => "comparison failed",
    }
}

fn clause(clause: Doc<'_>, doc: Doc<'_>, scope: &Scope) -> Option<DocBuf> {
    let (name, value) = clause.fields().next().filter(|_| !passes(clause, doc, scope))?;
    let described = |name: &str| operator(name).with("specifiedAs", DocBuf::from(clause));
    Some(match &*text(name) {
        name @ ("$and" | "$or") => {
            let branches =
                value.as_array()?.values().map(|branch| explain_failure(branch.as_document()?, doc, scope));
            return list_of(name, "clausesNotSatisfied", branches);
        }
        "$jsonSchema" => {
            let schema = value.as_document()?;
            let rules = array(&rules(schema, doc.into(), scope));
            annotated(operator("$jsonSchema"), schema).with("schemaRulesNotSatisfied", rules).finish()
        }
        name if name.starts_with('$') => described(name).with("reason", "expression did not match").finish(),
        path => {
            let first = operators_in(value).and_then(|operators| operators.fields().next());
            let name = first.map_or("$eq".into(), |(name, _)| text(name));
            match Path::parse(path).ok()?.values(doc).first() {
                Some(found) => considering(described(&name), reason(&name), *found).finish(),
                None if name == "$exists" => described(&name).with("reason", "path does not exist").finish(),
                None => described(&name).with("reason", "field was missing").finish(),
            }
        }
    })
}

fn annotated(mut details: Builder, schema: Doc<'_>) -> Builder {
    ["title", "description"]
        .into_iter()
        .for_each(|name| schema.get(name).into_iter().for_each(|text| details.push(name, text)));
    details
}

/// One entry for each keyword that the value fails.
fn rules(schema: Doc<'_>, value: Value<'_>, scope: &Scope) -> Vec<DocBuf> {
    let fails = |keywords: DocBuf| {
        !passes(
            one("$jsonSchema", one("properties", one("v", keywords))).as_doc(),
            one("v", value).as_doc(),
            scope,
        )
    };
    let below = |schema: Value<'_>, value| {
        Some(rules(schema.as_document()?, value, scope)).filter(|rules| !rules.is_empty())
    };
    let fields = value.as_document().unwrap_or(Doc::EMPTY);
    let rule = |(name, operand): (&[u8], Value<'_>)| {
        let name = &*text(name);
        let companion = match name {
            "minimum" => "exclusiveMinimum",
            "maximum" => "exclusiveMaximum",
            "exclusiveMinimum" | "exclusiveMaximum" => return None,
            _ => "",
        };
        let keyword = one(name, operand).with_field(companion, schema.get(companion));
        let described = operator(name).with("specifiedAs", keyword.clone());
        Some(
            match name {
                "properties" => {
                    let property = |(name, schema): (&[u8], Value<'_>)| {
                        let details = array(&below(schema, fields.field(name)?)?);
                        let named = Builder::new().with("propertyName", OwnedValue::string(name));
                        Some(annotated(named, schema.as_document()?).with("details", details).finish())
                    };
                    let failed = Vec::from_iter(operand.as_document()?.fields().filter_map(property));
                    (!failed.is_empty())
                        .then(|| operator(name).with("propertiesNotSatisfied", array(&failed)))?
                }
                "additionalProperties" => {
                    let listed =
                        ["properties", "patternProperties"].into_iter().fold(keyword, |all, name| {
                            let any = |named: Doc<'_>| {
                                named
                                    .fields()
                                    .fold(Builder::new(), |all, (name, _)| all.with(name, DocBuf::default()))
                                    .finish()
                            };
                            all.with_field(
                                name,
                                schema
                                    .get(name)
                                    .and_then(Value::as_document)
                                    .map(any)
                                    .as_ref()
                                    .map(|any| any.as_doc().into()),
                            )
                        });
                    let filter = one("$jsonSchema", listed);
                    let extra = fields
                        .fields()
                        .filter(|(name, value)| !passes(filter.as_doc(), one(name, *value).as_doc(), scope));
                    let extra = Vec::from_iter(extra.map(|(name, _)| OwnedValue::string(name)));
                    (!extra.is_empty()).then(|| {
                        described.with(name, OwnedValue::array(extra.iter().map(OwnedValue::as_value)))
                    })?
                }
                _ if !fails(keyword) => return None,
                "required" => {
                    let missing = operand
                        .as_array()?
                        .values()
                        .filter(|name| name.as_str().is_some_and(|name| fields.get(name).is_none()));
                    described.with("missingProperties", OwnedValue::array(missing))
                }
                "items" if operand.as_document().is_some() => {
                    let (index, details) = (0_i32..)
                        .zip(value.as_array()?.values())
                        .find_map(|(index, item)| Some((index, below(operand, item)?)))?;
                    (operator(name).with("reason", "At least one item did not match the sub-schema"))
                        .with("itemIndex", index)
                        .with("details", array(&details))
                }
                "allOf" | "anyOf" | "oneOf" => {
                    let each = operand.as_array()?.values().map(|schema| Some(array(&below(schema, value)?)));
                    let several =
                        || operator(name).with("reason", "more than one subschema matched").finish();
                    return list_of(name, "schemasNotSatisfied", each).or_else(|| Some(several()));
                }
                _ => considering(described, reason(name), value),
            }
            .finish(),
        )
    };
    let mut found = Vec::from_iter(schema.fields().filter_map(rule));
    // MongoDB's order.
    found.sort_by_key(|rule| {
        ["properties", "additionalProperties", "", "required"]
            .iter()
            .position(|name| rule.get("operatorName").and_then(Value::as_str) == Some(name))
            .unwrap_or(2)
    });
    found
}
