//! Reading a filter, and refusing what MongoDB refuses.

use std::collections::HashSet;

use super::bits::Bits;
use super::regex::Regex;
use super::{FilterNode, Matcher, Schema, ValueTest};
use crate::arithmetic::Numeric;
use crate::expression::build::check_size;
use crate::geo::{GeoTest, Near};
use crate::operand::{bad_value, failed_to_parse, first_name, integer, quoted, text, whole_part};
use crate::operators::{self, is_among};
use crate::options::is_true;
use crate::order::Class;
use crate::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};
use crate::set::ValueSet;
use crate::text::TextSearch;
use crate::{Code, Comparison, Error, Expression, Scope, work};

/// The fields of a DBRef, which look like operators.
const REFERENCE: &[&str] = &["$ref", "$id", "$db"];

#[derive(Clone, Copy)]
pub(crate) struct Parser<'s> {
    scope: &'s Scope,
    context: Context,
}

/// Where a filter stands, which decides whether it may hold `$expr` and `$jsonSchema`.
#[derive(Clone, Copy)]
enum Context {
    /// That of a statement, which alone may search.
    Query,
    /// Such as a validator.
    Plain,
    Upsert,
    ElemMatch,
    /// `$pull` and `arrayFilters`.
    Update,
}

impl Context {
    fn refusal(self, operator: &str) -> Option<Error> {
        let (code, place) = match (self, operator) {
            (Self::Query | Self::Upsert, "$text" | "$near" | "$where") => return None,
            (Self::ElemMatch, _) => (Code::BadValue, "inside $elemMatch"),
            (_, "$text" | "$where") => (Code::BadValue, "in this context"),
            (_, "$near") => return Some(crate::searches::near_not_allowed()),
            (Self::Update, _) => (Code::QueryFeatureNotAllowed, "in $pull or arrayFilters"),
            (Self::Upsert, "$expr") => (Code::QueryFeatureNotAllowed, "in the query predicate for an upsert"),
            _ => return None,
        };
        Some(Error::new(code, format!("{operator} is not allowed {place}")))
    }
}

impl<'s> Parser<'s> {
    pub fn new(scope: &'s Scope) -> Self {
        Self { scope, context: Context::Plain }
    }

    pub fn for_query(scope: &'s Scope) -> Self {
        Self { scope, context: Context::Query }
    }

    pub fn for_upsert(scope: &'s Scope) -> Self {
        Self { scope, context: Context::Upsert }
    }

    pub fn for_elements(scope: &'s Scope) -> Self {
        Self { scope, context: Context::Update }
    }

    pub fn matcher(self, filter: Doc<'_>) -> Result<Matcher, Error> {
        Ok(Matcher::new(self.filter(filter)?, self.scope))
    }

    pub fn filter(self, filter: Doc<'_>) -> Result<FilterNode, Error> {
        filter
            .fields()
            .map(|(name, value)| self.conjunct(name, value))
            .collect::<Result<_, _>>()
            .map(FilterNode::And)
    }

    /// One field of a filter.
    pub(super) fn conjunct(self, name: &[u8], value: Value<'_>) -> Result<FilterNode, Error> {
        match name {
            [b'$', ..] => self.pathless(&text(name), value),
            path => self.field(path, value),
        }
    }

    /// What stands after a field's name: operators, a regular expression or a value.
    pub fn field(self, path: &[u8], value: Value<'_>) -> Result<FilterNode, Error> {
        work::charge(path.len() + value.as_bytes().len())?;
        match operators_in(value) {
            Some(operators) => self.operators(path, operators),
            None => literal(path, value),
        }
    }

    fn pathless(self, operator: &str, operand: Value<'_>) -> Result<FilterNode, Error> {
        let branches = || {
            let list = operand.as_array().filter(|list| !list.is_empty());
            let list = list.ok_or_else(|| bad_value(format!("{operator} must be a nonempty array")))?;
            let branch = |entry: Value<'_>| match entry.as_document() {
                Some(filter) => self.filter(filter),
                None => Err(bad_value(format!("{operator} entries need to be full objects"))),
            };
            list.values().map(branch).collect::<Result<_, _>>()
        };
        match operator {
            "$and" => branches().map(FilterNode::And),
            "$or" => branches().map(FilterNode::Or),
            "$nor" => match FilterNode::Or(branches()?) {
                any if any.leaves().iter().any(|leaf| matches!(leaf, FilterNode::Text(_))) => {
                    Err(bad_value("text expression not allowed in nor"))
                }
                any => Ok(any.negated()),
            },
            "$comment" => Ok(FilterNode::ALWAYS),
            "$alwaysTrue" | "$alwaysFalse" if integer(operand) != Some(1) => {
                Err(failed_to_parse(format!("{operator} must be an integer value of 1")))
            }
            "$alwaysTrue" => Ok(FilterNode::ALWAYS),
            "$alwaysFalse" => Ok(FilterNode::NEVER),
            "$expr" | "$jsonSchema" | "$text" | "$where" | "$sampleRate"
                if let Some(refusal) = self.context.refusal(operator) =>
            {
                Err(refusal)
            }
            "$expr" => Expression::parse(operand, self.scope).map(with_equalities),
            "$where" => {
                Ok(FilterNode::Where(crate::script::Script::new("where", &[operand], 2, self.scope)?.into()))
            }
            "$text" => Ok(FilterNode::Text(TextSearch::parse(operand)?.into())),
            "$sampleRate" => {
                Expression::parse(sampled(operand)?.as_doc().into(), self.scope).map(FilterNode::Expression)
            }
            "$jsonSchema" => Schema::parse(operand).map(FilterNode::Schema),
            _ if REFERENCE.contains(&operator) => compare(operator.as_bytes(), Comparison::Equal, operand),
            _ => Err(bad_value(format!(
                "unknown top level operator: {operator}. If you have a field name that starts with a '$' \
                 symbol, consider using $getField or $setField."
            ))),
        }
    }

    fn operators(self, path: &[u8], operators: Doc<'_>) -> Result<FilterNode, Error> {
        check_copies(path, operators)?;
        // Its limits stand beside it, as if they were operators.
        if operators.fields().any(|(name, _)| is_among(&Near::OPERATORS, name)) {
            let near = || Ok(FilterNode::Near(Near::parse(path, operators)?.into()));
            return self.context.refusal("$near").map_or_else(near, Err);
        }
        let conjunct = |(name, operand): (&[u8], _)| self.operator(path, &text(name), operand, operators);
        operators.fields().map(conjunct).collect::<Result<_, _>>().map(FilterNode::And)
    }

    pub(super) fn operator(
        self,
        path: &[u8],
        name: &str,
        operand: Value<'_>,
        siblings: Doc<'_>,
    ) -> Result<FilterNode, Error> {
        work::charge(siblings.as_bytes().len())?;
        let field = |test| FilterNode::Field(path.into(), test);
        if let Some(comparison) = Comparison::named(name) {
            return compare(path, comparison, operand);
        }
        Ok(match name {
            "$ne" if operand.kind() == Kind::Regex => {
                return Err(bad_value("Can't have regex as arg to $ne."));
            }
            "$ne" => compare(path, Comparison::Equal, operand)?.negated(),
            "$in" => field(self.list(name, operand)?),
            "$nin" => field(self.list(name, operand)?).negated(),
            "$not" => match operand.view() {
                View::Regex { .. } => literal(path, operand)?.negated(),
                View::Document(inner) if !inner.is_empty() => self.operators(path, inner)?.negated(),
                _ => return Err(bad_value("$not needs a regex or a document that is not empty")),
            },
            "$exists" if is_true(operand) => field(ValueTest::Exists),
            "$exists" => field(ValueTest::Exists).negated(),
            "$type" => field(ValueTest::Type(types(operand)?)),
            "$all" => self.all(path, operand)?,
            "$elemMatch" => field(self.element(operand)?),
            "$size" => match integer(operand).map(i32::try_from) {
                Some(Ok(size @ 0..)) => field(ValueTest::Size(size as usize)),
                _ => return Err(bad_value(format!("$size needs a count, not {}", quoted(operand)))),
            },
            "$regex" => field(ValueTest::Regex(regex_with_options(siblings)?)),
            "$options" if siblings.get("$regex").is_some() => FilterNode::ALWAYS,
            "$options" => return Err(bad_value("$options needs a $regex")),
            "$mod" => field(modulo(operand)?),
            "$bitsAllSet" | "$bitsAllClear" | "$bitsAnySet" | "$bitsAnyClear" => {
                field(ValueTest::Bits(Bits::parse(name, operand)?))
            }
            "$geoWithin" | "$within" | "$geoIntersects" => {
                field(ValueTest::Geo(GeoTest::parse(siblings)?.into()))
            }
            _ if Near::OPERATORS.contains(&name) => self.operators(path, siblings)?,
            _ => return Err(bad_value(format!("unknown operator: {name}"))),
        })
    }

    fn list(self, operator: &str, operand: Value<'_>) -> Result<ValueTest, Error> {
        let list = operand.as_array().ok_or_else(|| bad_value(format!("{operator} needs an array")))?;
        let (mut values, mut patterns) = (Vec::new(), Vec::new());
        for value in list.values() {
            match value.view() {
                View::Regex { pattern, flags } => patterns.push(Regex::new(pattern, flags)?),
                View::Undefined => return Err(bad_value("cannot compare to undefined")),
                _ if operators_in(value).is_some() => {
                    return Err(bad_value(format!("cannot nest $ under {operator}")));
                }
                _ => values.push(value),
            }
        }
        Ok(ValueTest::In(ValueSet::new(values, &self.scope.collation), patterns))
    }

    fn all(self, path: &[u8], operand: Value<'_>) -> Result<FilterNode, Error> {
        let list = operand.as_array().ok_or_else(|| bad_value("$all needs an array"))?;
        let Some(first) = list.values().next() else { return Ok(FilterNode::NEVER) };
        check_copies(path, list)?;
        let of_elements = first.as_document().and_then(first_name) == Some(b"$elemMatch");
        let conjunct = |value: Value<'_>| match value.as_document().and_then(|doc| doc.fields().next()) {
            Some((b"$elemMatch", filter)) if of_elements => {
                Ok(FilterNode::Field(path.into(), self.element(filter)?))
            }
            _ if of_elements => Err(bad_value("$all/$elemMatch has to be consistent")),
            Some((name, _)) if is_field_operator(name) => Err(bad_value("no $ expressions in $all")),
            _ => literal(path, value),
        };
        list.values().map(conjunct).collect::<Result<_, _>>().map(FilterNode::And)
    }

    fn element(self, operand: Value<'_>) -> Result<ValueTest, Error> {
        let filter = operand.as_document().ok_or_else(|| bad_value("$elemMatch needs an Object"))?;
        let inner = Self { context: Context::ElemMatch, ..self };
        let is_about_value = first_name(filter)
            .is_some_and(|name| name.starts_with(b"$") && !is_among(operators::FILTER, name));
        Ok(if is_about_value && !filter.fields().any(|(name, _)| is_among(REFERENCE, name)) {
            ValueTest::ElementValue(Box::new(inner.operators(b"", filter)?))
        } else {
            ValueTest::ElementFields(Box::new(inner.filter(filter)?))
        })
    }
}

/// Repeats each `{$eq: ["$field", constant]}` that the expression requires as a plain equality, which a key can
/// answer. That is how a `$lookup` with a pipeline says what it joins on. MongoDB rewrites `$expr` likewise.
fn with_equalities(expression: Expression) -> FilterNode {
    // A filter looks into arrays, and gives these types a meaning of their own.
    let reads_alike =
        |value: &OwnedValue| !matches!(value.as_value().kind(), Kind::Array | Kind::Undefined | Kind::Regex);
    let equalities = expression.required_equalities().into_iter().filter(|(_, value)| reads_alike(value));
    let test = |(path, value): (String, _)| {
        FilterNode::Field(path.into_bytes().into(), ValueTest::Compare(Comparison::Equal, value))
    };
    FilterNode::And(equalities.map(test).chain([FilterNode::Expression(expression)]).collect())
}

/// The expression that `$sampleRate` stands for.
fn sampled(rate: Value<'_>) -> Result<DocBuf, Error> {
    if !Numeric::of(rate).is_some_and(|rate| (0.0..=1.0).contains(&rate.to_double())) {
        return Err(bad_value("argument to $sampleRate must be a number from 0 to 1"));
    }
    let random = Builder::new().with("$rand", DocBuf::default()).finish();
    Ok(Builder::new().with("$lt", OwnedValue::array([random.as_doc().into(), rate])).finish())
}

/// Each of the tests keeps a copy of the path.
fn check_copies(path: &[u8], tests: Doc<'_>) -> Result<(), Error> {
    check_size(path.len().saturating_mul(tests.fields().count()))
}

/// Whether a document that starts with this name tests a value, where a value could stand too.
pub(crate) fn is_field_operator(name: &[u8]) -> bool {
    name != b"$not" && is_among(operators::FIELD, name)
}

pub(crate) fn operators_in(value: Value<'_>) -> Option<Doc<'_>> {
    let is_reference = |doc: Doc<'_>| doc.get("$ref").is_some() && doc.get("$id").is_some();
    let starts_with_operator = |doc| first_name(doc).is_some_and(|name| name.starts_with(b"$"));
    value.as_document().filter(|doc| starts_with_operator(*doc) && !is_reference(*doc))
}

fn literal(path: &[u8], value: Value<'_>) -> Result<FilterNode, Error> {
    match value.view() {
        View::Regex { pattern, flags } => {
            Ok(FilterNode::Field(path.into(), ValueTest::Regex(Regex::new(pattern, flags)?)))
        }
        _ => compare(path, Comparison::Equal, value),
    }
}

fn compare(path: &[u8], comparison: Comparison, operand: Value<'_>) -> Result<FilterNode, Error> {
    match operand.kind() {
        Kind::Undefined => Err(bad_value("cannot compare to undefined")),
        Kind::Regex if comparison != Comparison::Equal => {
            Err(bad_value(format!("Can't have RegEx as arg to predicate over field '{}'.", text(path))))
        }
        _ => Ok(FilterNode::Field(path.into(), ValueTest::Compare(comparison, operand.into()))),
    }
}

fn regex_with_options(operators: Doc<'_>) -> Result<Regex, Error> {
    let (mut source, mut options): (&[u8], &[u8]) = (b"", b"");
    for (name, operand) in operators.fields() {
        let flags;
        (source, flags) = match (name, operand.view()) {
            (b"$regex", View::Regex { pattern, flags }) => (pattern, flags),
            (b"$regex", View::String(pattern)) => (pattern, &b""[..]),
            (b"$options", View::String(flags)) => (source, flags),
            (b"$regex" | b"$options", _) => {
                return Err(bad_value(format!("{} has to be a string", text(name))));
            }
            _ => continue,
        };
        if !options.is_empty() && (name == b"$options" || !flags.is_empty()) {
            let code = Code(if name == b"$regex" { 51074 } else { 51075 });
            return Err(Error::new(code, "options set in both $regex and $options"));
        }
        options = if flags.is_empty() { options } else { flags };
    }
    Regex::new(source, options)
}

fn modulo(operand: Value<'_>) -> Result<ValueTest, Error> {
    let numbers = operand.as_array().map(|list| Vec::from_iter(list.values().take(3).map(whole_part)));
    match numbers.as_deref() {
        Some([Some(0), Some(_)]) => Err(bad_value("divisor cannot be 0")),
        Some(&[Some(divisor), Some(remainder)]) => Ok(ValueTest::Mod { divisor, remainder }),
        _ => Err(bad_value("malformed mod, needs to be an array of a divisor and a remainder")),
    }
}

pub(super) fn unknown_type(name: Value<'_>) -> Error {
    bad_value(format!("Unknown type name alias or code: {}", quoted(name)))
}

fn types(operand: Value<'_>) -> Result<Vec<Kind>, Error> {
    let names = operand.as_array().map_or_else(|| vec![operand], |list| list.values().collect());
    let mut kinds = Vec::new();
    for name in names {
        let unknown = || unknown_type(name);
        match name.view() {
            View::String(alias) => kinds.extend(Kind::named(&text(alias)).ok_or_else(unknown)?),
            _ if Class::of(name) == Class::Number => {
                let code = integer(name).and_then(|code| i8::try_from(code).ok());
                kinds.push(code.and_then(|code| Kind::from_byte(code.cast_unsigned())).ok_or_else(unknown)?);
            }
            _ => {
                return Err(Error::new(
                    Code::TypeMismatch,
                    "type must be represented as a number or a string",
                ));
            }
        }
    }
    let mut seen = HashSet::new();
    kinds.retain(|kind| seen.insert(*kind));
    if kinds.is_empty() { Err(failed_to_parse("$type must match at least one type")) } else { Ok(kinds) }
}
