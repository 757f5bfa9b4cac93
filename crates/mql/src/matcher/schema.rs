//! `$jsonSchema`: the part of JSON Schema's draft 4 that MongoDB has, with `bsonType`.
//!
//! A keyword about one type passes values of any other. Collation plays no part.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::node::all;
use super::{Regex, parse};
use crate::arithmetic::Numeric;
use crate::operand::{failed_to_parse, integer, text};
use crate::raw::{Builder, Doc, Kind, OwnedValue, Value, View};
use crate::set::ValueSet;
use crate::{Code, Collation, Error, order, work};

#[derive(Clone, Debug, Default)]
pub(crate) struct Schema(Vec<Rule>);

#[derive(Clone, Debug)]
enum Rule {
    Type(Vec<Kind>),
    /// With their fields in the order of their names.
    Enum(ValueSet),
    /// So many of the schemas must pass.
    Passes(RangeInclusive<usize>, Vec<Schema>),
    /// A number must be on this side of the bound or, if it is inclusive, equal to it.
    Bound {
        side: Ordering,
        bound: OwnedValue,
        is_inclusive: bool,
    },
    MultipleOf(Numeric),
    /// Of characters, fields or elements.
    Count(Kind, RangeInclusive<usize>),
    Pattern(Regex),
    Required(BTreeSet<Vec<u8>>),
    Fields {
        named: BTreeMap<Vec<u8>, Schema>,
        patterned: Vec<(Regex, Schema)>,
        others: Schema,
    },
    /// If a document has this field.
    Given(String, Schema),
    Elements {
        leading: Vec<Schema>,
        others: Schema,
    },
    UniqueElements,
}

impl Schema {
    pub fn parse(operand: Value<'_>) -> Result<Self, Error> {
        let keywords = document("$jsonSchema", operand)?;
        let mut rules = Vec::new();
        for (name, operand) in keywords.fields() {
            work::charge(keywords.as_bytes().len())?;
            rules.extend(Rule::parse(&text(name), operand, keywords)?);
        }
        rules.push(Rule::fields(keywords)?);
        rules.extend(Rule::elements(keywords)?);
        Ok(Self(rules))
    }

    pub fn accepts(&self, value: Value<'_>) -> Result<bool, Error> {
        all(&self.0, |rule| work::charge(value.as_bytes().len()).and_then(|()| rule.accepts(value)))
    }

    /// What `additionalProperties` and `additionalItems` take.
    fn or_boolean(name: &str, keywords: Doc<'_>) -> Result<Self, Error> {
        match keywords.get(name).map(|operand| (operand.view(), operand)) {
            None | Some((View::Bool(true), _)) => Ok(Self::default()),
            Some((View::Bool(false), _)) => Ok(Self(vec![Rule::Type(Vec::new())])),
            Some((_, operand)) => Self::parse(operand),
        }
    }
}

impl Rule {
    /// `None` for a keyword that only qualifies another, or is read together with others.
    fn parse(name: &str, operand: Value<'_>, keywords: Doc<'_>) -> Result<Option<Self>, Error> {
        let schemas = || match operand.as_array().is_some_and(Doc::is_empty) {
            true => Err(Error { code: Code::BadValue, ..invalid(name, "an array that is not empty") }),
            false => filled(name, operand)?.values().map(Schema::parse).collect::<Result<Vec<_>, _>>(),
        };
        let count = || {
            let count = integer(operand).and_then(|count| usize::try_from(count).ok());
            count.ok_or_else(|| invalid(name, "a whole number that is not negative"))
        };
        let number = || Numeric::of(operand).ok_or_else(|| mistyped(name, "a number"));
        let flag = || {
            if let View::Bool(flag) = operand.view() { Ok(flag) } else { Err(mistyped(name, "a boolean")) }
        };
        let string = || operand.as_str().ok_or_else(|| mistyped(name, "a string"));
        let bound = |side, exclusive| {
            let is_inclusive = !matches!(keywords.get(exclusive).map(Value::view), Some(View::Bool(true)));
            number().map(|_| Self::Bound { side, bound: operand.into(), is_inclusive })
        };
        Ok(Some(match name {
            "type" if keywords.get("bsonType").is_some() => {
                return Err(invalid(name, "given without 'bsonType'"));
            }
            "type" | "bsonType" => Self::Type(types(name, operand)?),
            "enum" => {
                let values = Vec::from_iter(filled(name, operand)?.values().map(with_sorted_fields));
                let set = ValueSet::new(values.iter().map(OwnedValue::as_value), &Collation::SIMPLE);
                (set.members().len() == values.len())
                    .then_some(Self::Enum(set))
                    .ok_or_else(|| repeats(name))?
            }
            "allOf" => schemas().map(|schemas| Self::Passes(schemas.len()..=usize::MAX, schemas))?,
            "anyOf" => Self::Passes(1..=usize::MAX, schemas()?),
            "oneOf" => Self::Passes(1..=1, schemas()?),
            "not" => Self::Passes(0..=0, vec![Schema::parse(operand)?]),
            "minimum" => bound(Ordering::Greater, "exclusiveMinimum")?,
            "maximum" => bound(Ordering::Less, "exclusiveMaximum")?,
            "exclusiveMinimum" | "exclusiveMaximum" => {
                let bound = name.trim_start_matches("exclusive").to_lowercase();
                keywords.get(&bound).ok_or_else(|| invalid(&bound, &format!("present if '{name}' is")))?;
                return flag().map(|_| None);
            }
            "multipleOf" if number()?.to_double() > 0.0 => Self::MultipleOf(number()?),
            "multipleOf" => return Err(invalid(name, "positive")),
            "minLength" => Self::Count(Kind::String, count()?..=usize::MAX),
            "maxLength" => Self::Count(Kind::String, 0..=count()?),
            "minProperties" => Self::Count(Kind::Document, count()?..=usize::MAX),
            "maxProperties" => Self::Count(Kind::Document, 0..=count()?),
            "minItems" => Self::Count(Kind::Array, count()?..=usize::MAX),
            "maxItems" => Self::Count(Kind::Array, 0..=count()?),
            "pattern" => Self::Pattern(Regex::new(string()?.as_bytes(), b"")?),
            "required" => Self::required(name, operand)?,
            "dependencies" => {
                let dependency = |(field, needs): (&[u8], Value<'_>)| {
                    let needs = match needs.kind() {
                        Kind::Array => Schema(vec![Self::required(name, needs)?]),
                        _ => Schema::parse(needs)?,
                    };
                    Ok(Schema(vec![Self::Given(plain_name(field)?, needs)]))
                };
                let schemas =
                    document(name, operand)?.fields().map(dependency).collect::<Result<Vec<_>, Error>>()?;
                Self::Passes(schemas.len()..=usize::MAX, schemas)
            }
            "uniqueItems" => return Ok(flag()?.then_some(Self::UniqueElements)),
            "title" | "description" => return string().map(|_| None),
            "properties" | "patternProperties" | "additionalProperties" | "items" | "additionalItems" => {
                return Ok(None);
            }
            "encrypt" | "encryptMetadata" => {
                return Err(Error::not_implemented(format!("`{name}` in $jsonSchema")));
            }
            _ => return Err(failed_to_parse(format!("Unknown or unsupported $jsonSchema keyword: {name}"))),
        }))
    }

    fn required(keyword: &str, operand: Value<'_>) -> Result<Self, Error> {
        let name = |name: Value<'_>| {
            plain_name(name.as_str().ok_or_else(|| mistyped(keyword, "an array of strings"))?.as_bytes())
        };
        let names = filled(keyword, operand)?.values().map(name).collect::<Result<Vec<_>, _>>()?;
        let distinct = BTreeSet::from_iter(names.iter().map(|name| name.as_bytes().into()));
        if distinct.len() == names.len() { Ok(Self::Required(distinct)) } else { Err(repeats(keyword)) }
    }

    fn fields(keywords: Doc<'_>) -> Result<Self, Error> {
        let members =
            |name| keywords.get(name).map_or(Ok(Doc::EMPTY), |it| document(name, it)).map(Doc::fields);
        let mut named = BTreeMap::<_, Schema>::new();
        for (name, schema) in members("properties")? {
            named.entry(plain_name(name)?.into_bytes()).or_default().0.extend(Schema::parse(schema)?.0);
        }
        let patterned = members("patternProperties")?
            .map(|(name, schema)| Ok((Regex::new(name, b"")?, Schema::parse(schema)?)));
        Ok(Self::Fields {
            named,
            patterned: patterned.collect::<Result<_, Error>>()?,
            others: Schema::or_boolean("additionalProperties", keywords)?,
        })
    }

    fn elements(keywords: Doc<'_>) -> Result<Option<Self>, Error> {
        let others = Schema::or_boolean("additionalItems", keywords)?;
        let Some(items) = keywords.get("items") else { return Ok(None) };
        Ok(Some(match items.as_array() {
            Some(list) => Self::Elements {
                leading: list.values().map(Schema::parse).collect::<Result<_, _>>()?,
                others,
            },
            None => Self::Elements { leading: Vec::new(), others: Schema::parse(items)? },
        }))
    }

    fn accepts(&self, value: Value<'_>) -> Result<bool, Error> {
        Ok(match (self, value.view()) {
            (Self::Type(kinds), _) => kinds.contains(&value.kind()),
            (Self::Enum(set), _) => set.contains(with_sorted_fields(value).as_value()),
            (Self::Passes(wanted, schemas), _) => {
                work::charge(schemas.len())?;
                let passed = schemas.iter().map(|schema| schema.accepts(value).map(usize::from));
                wanted.contains(&passed.sum::<Result<_, _>>()?)
            }
            (Self::Bound { side, bound, is_inclusive }, _) if let Some(number) = Numeric::of(value) => {
                match order::compare(value, bound.as_value(), &Collation::SIMPLE) {
                    Ordering::Equal => *is_inclusive,
                    found => found == *side && !number.to_double().is_nan(),
                }
            }
            (Self::MultipleOf(divisor), _) if let Some(number) = Numeric::of(value) => {
                Numeric::Decimal(number.to_decimal().fmod(&divisor.to_decimal(), &mut 0)).is_zero()
            }
            (Self::Count(Kind::String, wanted), View::String(bytes)) => {
                wanted.contains(&text(bytes).chars().count())
            }
            (Self::Count(Kind::Document, wanted), View::Document(doc))
            | (Self::Count(Kind::Array, wanted), View::Array(doc)) => wanted.contains(&doc.fields().count()),
            (Self::Pattern(pattern), View::String(bytes)) => pattern.is_found_in(bytes)?,
            (Self::Required(names), View::Document(doc)) => {
                let present = doc.fields().map(|(name, _)| name).filter(|name| names.contains(*name));
                BTreeSet::from_iter(present).len() == names.len()
            }
            (Self::Given(name, schema), View::Document(doc)) => {
                doc.get(name).is_none() || schema.accepts(value)?
            }
            (Self::Fields { named, patterned, others }, View::Document(doc)) => {
                all(doc.fields(), |(name, field)| {
                    let mut schemas = Vec::from_iter(named.get(name));
                    for (pattern, schema) in patterned {
                        schemas.extend(pattern.is_found_in(name)?.then_some(schema));
                    }
                    if schemas.is_empty() {
                        others.accepts(field)
                    } else {
                        all(schemas, |schema| schema.accepts(field))
                    }
                })?
            }
            (Self::Elements { leading, others }, View::Array(list)) => {
                all(list.values().enumerate(), |(at, element)| {
                    leading.get(at).unwrap_or(others).accepts(element)
                })?
            }
            (Self::UniqueElements, View::Array(list)) => {
                let values = Vec::from_iter(list.values().map(with_sorted_fields));
                ValueSet::new(values.iter().map(OwnedValue::as_value), &Collation::SIMPLE).members().len()
                    == values.len()
            }
            _ => true,
        })
    }
}

fn types(keyword: &str, operand: Value<'_>) -> Result<Vec<Kind>, Error> {
    let names = match operand.as_array() {
        Some(_) => filled(keyword, operand)?.values().collect(),
        None => vec![operand],
    };
    let (mut kinds, mut seen) = (Vec::new(), BTreeSet::new());
    for name in names {
        let alias = match (
            keyword,
            name.as_str().ok_or_else(|| mistyped(keyword, "a string or an array of strings"))?,
        ) {
            (_, "integer") => {
                return Err(failed_to_parse("$jsonSchema type 'integer' is not currently supported"));
            }
            (_, alias) if !seen.insert(alias) => return Err(repeats(keyword)),
            ("type", "boolean") => "bool",
            ("type", alias) if !["object", "array", "number", "string", "null"].contains(&alias) => "",
            (_, alias) => alias,
        };
        kinds.extend(Kind::named(alias).ok_or_else(|| parse::unknown_type(name))?);
    }
    Ok(kinds)
}

/// JSON Schema holds two objects equal whatever the order of their fields.
fn with_sorted_fields(value: Value<'_>) -> OwnedValue {
    match value.view() {
        View::Array(list) => OwnedValue::array(
            Vec::from_iter(list.values().map(with_sorted_fields)).iter().map(OwnedValue::as_value),
        ),
        View::Document(doc) => {
            let mut fields = Vec::from_iter(doc.fields());
            fields.sort_by_key(|(name, _)| *name);
            let add = |sorted: Builder, (name, field)| sorted.with(name, with_sorted_fields(field));
            fields.into_iter().fold(Builder::new(), add).finish().into()
        }
        _ => value.into(),
    }
}

/// MongoDB takes a name with a dot for a path in some keywords and for a name in others.
fn plain_name(name: &[u8]) -> Result<String, Error> {
    match name.contains(&b'.') {
        true => Err(Error::not_implemented("a dotted field name in $jsonSchema")),
        false => Ok(text(name).into_owned()),
    }
}

fn document<'a>(keyword: &str, operand: Value<'a>) -> Result<Doc<'a>, Error> {
    operand.as_document().ok_or_else(|| mistyped(keyword, "an object"))
}

fn filled<'a>(keyword: &str, operand: Value<'a>) -> Result<Doc<'a>, Error> {
    let list = operand.as_array().ok_or_else(|| mistyped(keyword, "an array"))?;
    if list.is_empty() { Err(invalid(keyword, "an array that is not empty")) } else { Ok(list) }
}

fn invalid(keyword: &str, expected: &str) -> Error {
    failed_to_parse(format!("$jsonSchema keyword '{keyword}' must be {expected}"))
}

fn repeats(keyword: &str) -> Error {
    invalid(keyword, "an array without repeats")
}

fn mistyped(keyword: &str, expected: &str) -> Error {
    Error { code: Code::TypeMismatch, ..invalid(keyword, expected) }
}
