//! Filters, as far as a partial index may use them.

use std::cmp::Ordering;

use crate::options::{self, Unsupported};
use crate::order::{Class, compare};
use crate::raw::{Doc, Kind, OwnedValue, Value};
use crate::{Collation, Number, Path};

/// A parsed filter. Operators that it does not know are refused by name, never skipped.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter(Node);

#[derive(Clone, Debug, PartialEq)]
enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Field(Path, Test),
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    /// Passes if the field stands to the operand in one of these ways.
    Compare(&'static [Ordering], OwnedValue),
    In(Vec<OwnedValue>),
    Exists,
    Type(Vec<Kind>),
}

const EQUAL: &[Ordering] = &[Ordering::Equal];

impl Filter {
    pub fn parse(filter: Doc<'_>) -> Result<Self, Unsupported> {
        parse_document(filter).map(Self)
    }

    pub fn matches(&self, doc: Doc<'_>, collation: &Collation) -> bool {
        self.0.matches(doc, collation)
    }
}

fn refuse(what: &str) -> Unsupported {
    Unsupported(format!("{what} is not supported in a filter"))
}

fn parse_document(filter: Doc<'_>) -> Result<Node, Unsupported> {
    let mut nodes = Vec::new();
    for (name, value) in filter.fields() {
        match &*String::from_utf8_lossy(name) {
            "$and" => nodes.push(Node::All(parse_branches("$and", value)?)),
            "$or" => nodes.push(Node::Any(parse_branches("$or", value)?)),
            "$comment" => {}
            operator if operator.starts_with('$') => return Err(refuse(&format!("`{operator}`"))),
            field => {
                let path = Path::parse(field)?;
                nodes.extend(parse_tests(value)?.into_iter().map(|test| Node::Field(path.clone(), test)));
            }
        }
    }
    Ok(Node::All(nodes))
}

fn parse_branches(operator: &str, list: Value<'_>) -> Result<Vec<Node>, Unsupported> {
    let misuse = || Unsupported(format!("`{operator}` takes a list of filters"));
    let branches = list.as_array().filter(|list| !list.is_empty()).ok_or_else(misuse)?;
    branches.values().map(|branch| parse_document(branch.as_document().ok_or_else(misuse)?)).collect()
}

fn parse_tests(condition: Value<'_>) -> Result<Vec<Test>, Unsupported> {
    let is_operator = |name: &[u8]| name.starts_with(b"$") && !matches!(name, b"$ref" | b"$id" | b"$db");
    match condition.as_document().filter(|doc| doc.fields().next().is_some_and(|(name, _)| is_operator(name)))
    {
        None => Ok(vec![Test::Compare(EQUAL, literal(condition)?)]),
        Some(operators) => {
            operators.fields().map(|(name, operand)| parse_test(name, operand, operators)).collect()
        }
    }
}

fn parse_test(operator: &[u8], operand: Value<'_>, operators: Doc<'_>) -> Result<Test, Unsupported> {
    use Ordering::{Equal, Greater, Less};
    Ok(match operator {
        b"$eq" => Test::Compare(EQUAL, operand.into()),
        b"$gt" => Test::Compare(&[Greater], operand.into()),
        b"$gte" => Test::Compare(&[Greater, Equal], operand.into()),
        b"$lt" => Test::Compare(&[Less], operand.into()),
        b"$lte" => Test::Compare(&[Less, Equal], operand.into()),
        b"$in" => {
            let list = operand.as_array().ok_or_else(|| Unsupported("`$in` takes a list".into()))?;
            Test::In(list.values().map(literal).collect::<Result<_, _>>()?)
        }
        b"$exists" if options::flag(operators, "$exists") => Test::Exists,
        b"$exists" => return Err(refuse("`$exists: false`")),
        b"$type" => {
            let names = operand.as_array().map_or_else(|| vec![operand], |list| list.values().collect());
            Test::Type(names.into_iter().map(parse_type).collect::<Result<Vec<_>, _>>()?.concat())
        }
        other => return Err(refuse(&format!("`{}`", String::from_utf8_lossy(other)))),
    })
}

/// An operand in a place where MongoDB would run a regular expression instead of comparing with it.
fn literal(operand: Value<'_>) -> Result<OwnedValue, Unsupported> {
    if operand.kind() == Kind::Regex { Err(refuse("a regular expression")) } else { Ok(operand.into()) }
}

fn parse_type(name: Value<'_>) -> Result<Vec<Kind>, Unsupported> {
    let kind = match (name.as_str(), Number::of(name.view()).map(Number::truncated)) {
        (Some("number"), _) => return Ok(vec![Kind::Int32, Kind::Int64, Kind::Double, Kind::Decimal]),
        (Some(alias), _) => Kind::from_alias(alias),
        (None, code) => code.and_then(|code| Kind::from_byte(i8::try_from(code).ok()?.cast_unsigned())),
    };
    kind.map(|kind| vec![kind]).ok_or_else(|| Unsupported("`$type` names no BSON type".into()))
}

impl Node {
    fn matches(&self, doc: Doc<'_>, collation: &Collation) -> bool {
        match self {
            Self::All(nodes) => nodes.iter().all(|node| node.matches(doc, collation)),
            Self::Any(nodes) => nodes.iter().any(|node| node.matches(doc, collation)),
            Self::Field(path, test) => {
                any_at(Some(doc.into()), path.names(), &|value| test.passes(value, collation))
            }
        }
    }
}

/// Whether any value that the path reaches passes. `None` stands for a missing field.
fn any_at(value: Option<Value<'_>>, path: &[String], passes: &dyn Fn(Option<Value<'_>>) -> bool) -> bool {
    let elements = value.and_then(Value::as_array);
    let Some((name, rest)) = path.split_first() else {
        return passes(value)
            || elements.is_some_and(|list| list.values().any(|element| passes(Some(element))));
    };
    let Some(elements) = elements else {
        return any_at(value.and_then(Value::as_document).and_then(|doc| doc.get(name)), rest, passes);
    };
    // Inside an array, a name is both a field of each element and, if it is a number, a position.
    elements.fields().any(|(position, element)| {
        let by_position = || match rest {
            [] => passes(Some(element)),
            _ => {
                matches!(element.kind(), Kind::Document | Kind::Array) && any_at(Some(element), rest, passes)
            }
        };
        (element.kind() == Kind::Document && any_at(Some(element), path, passes))
            || (position == name.as_bytes() && by_position())
    })
}

impl Test {
    fn passes(&self, value: Option<Value<'_>>, collation: &Collation) -> bool {
        let stands = |wanted: &[Ordering], operand: &OwnedValue| {
            relation(value.unwrap_or(Value::NULL), operand.as_value(), collation)
                .is_some_and(|is| wanted.contains(&is))
        };
        match self {
            Self::Compare(wanted, operand) => stands(wanted, operand),
            Self::In(operands) => operands.iter().any(|operand| stands(EQUAL, operand)),
            Self::Exists => value.is_some(),
            Self::Type(kinds) => value.is_some_and(|value| kinds.contains(&value.kind())),
        }
    }
}

/// Unlike a sort, a filter relates only values of one class, and NaN only to NaN.
fn relation(value: Value<'_>, operand: Value<'_>, collation: &Collation) -> Option<Ordering> {
    let is_nan = |value: Value<'_>| Number::of(value.view()) == Some(Number::NaN);
    let related = match Class::of(operand) {
        Class::MinKey | Class::MaxKey => true,
        class => class == Class::of(value) && is_nan(value) == is_nan(operand),
    };
    related.then(|| compare(value, operand, collation))
}
