//! The stages that stand for a `$group` and one more.

use super::stage::{self, Stage};
use super::{Group, PipelinePosition};
use crate::expression::build::check_size;
use crate::expression::{Datum, NamedArguments, OPTIONAL, Result, fail};
use crate::operand::first_name;
use crate::order::{Class, compare};
use crate::raw::{Builder, DocBuf, OwnedValue, Value};
use crate::{Expression, Scope};

fn one(name: impl AsRef<[u8]>, value: impl Into<OwnedValue>) -> DocBuf {
    Builder::new().with(name, value).finish()
}

fn group_then(
    shorthand: &'static str,
    key: impl Into<OwnedValue>,
    fields: &DocBuf,
    (name, next): (&str, DocBuf),
    scope: &Scope,
) -> Result<[Stage; 2]> {
    let mut group = Builder::new().with("_id", key);
    group.extend(fields.as_doc());
    let mut group = Group::parse(group.finish().as_doc(), scope)?;
    group.name = shorthand;
    let mut next = stage::parse(name, next.as_doc().into(), scope, PipelinePosition::default())?;
    if let Stage::Reshape(reshape) = &mut next {
        reshape.names.clear();
    }
    Ok([Stage::Group(group.into()), next])
}

fn counted(name: impl AsRef<[u8]>) -> DocBuf {
    one(name, one("$sum", 1))
}

/// Whether it is a field's path or an operator, and not a constant or a document to build.
pub(super) fn is_computed(expression: Value<'_>) -> bool {
    let name = expression.as_str().map(str::as_bytes).or_else(|| first_name(expression.as_document()?));
    name.is_some_and(|name| name.starts_with(b"$"))
}

pub(super) fn count(argument: Value<'_>, scope: &Scope) -> Result<[Stage; 2]> {
    match Datum::from(argument).text() {
        None => fail!(40156, "the count field must be a non-empty string"),
        Some([]) => fail!(40157, "the count field must be a non-empty string"),
        Some([b'$', ..]) => fail!(40158, "the count field cannot be a $-prefixed path"),
        Some(name) if name.contains(&0) => fail!(40159, "the count field cannot contain a null byte"),
        Some(name) if name.contains(&b'.') => fail!(40160, "the count field cannot contain '.'"),
        Some(name) => group_then("$count", Value::NULL, &counted(name), ("$project", one("_id", 0)), scope),
    }
}

pub(super) fn sort_by_count(argument: Value<'_>, scope: &Scope) -> Result<[Stage; 2]> {
    if !is_computed(argument) {
        let code =
            argument.as_document().map(|_| 40147).or(argument.as_str().map(|_| 40148)).unwrap_or(40149);
        fail!(code, "the sortByCount field must be a $-prefixed path or an expression inside an object");
    }
    group_then("$sortByCount", argument, &counted("count"), ("$sort", one("count", -1)), scope)
}

pub(super) fn bucket(argument: Value<'_>, scope: &Scope) -> Result<[Stage; 2]> {
    const BUCKET: NamedArguments = NamedArguments::new(
        40201,
        40197,
        &[("groupBy", 40198), ("boundaries", 40198), ("default", OPTIONAL), ("output", OPTIONAL)],
    );
    let given = BUCKET.read("$bucket", argument)?;
    let Some(key) = given[0].filter(|key| is_computed(*key)) else {
        fail!(40202, "The $bucket 'groupBy' field must be defined as a $-prefixed path or an expression");
    };
    let boundaries = boundaries(given[1].unwrap_or(Value::NULL), scope)?;
    // Each bucket has the key twice.
    check_size(key.as_bytes().len().saturating_mul(2 * boundaries.len()))?;
    let literal = |value: &OwnedValue| one("$literal", value.clone());
    let test = |operator, bound: &OwnedValue| {
        one(operator, OwnedValue::array([key, literal(bound).as_doc().into()]))
    };
    let branch = |pair: &[OwnedValue]| {
        let within = OwnedValue::array([
            test("$gte", &pair[0]).as_doc().into(),
            test("$lt", &pair[1]).as_doc().into(),
        ]);
        Builder::new().with("case", one("$and", within)).with("then", literal(&pair[0])).finish()
    };
    let branches = Vec::from_iter(boundaries.windows(2).map(branch));
    let mut switch = Builder::new()
        .with("branches", OwnedValue::array(branches.iter().map(|branch| branch.as_doc().into())));
    if let Some(default) = given[2] {
        let default = constant(default, 40195, scope)?;
        let reached = boundaries
            .partition_point(|bound| compare(bound.as_value(), default.as_value(), &scope.collation).is_le());
        if (1..boundaries.len()).contains(&reached) {
            fail!(40199, "The $bucket 'default' field must lie outside the boundaries");
        }
        switch = switch.with("default", literal(&default));
    }
    let fields = match given[3].map(Value::as_document) {
        None => counted("count"),
        Some(Some(output)) => output.into(),
        Some(None) => fail!(40196, "The $bucket 'output' field must be an object"),
    };
    group_then("$bucket", one("$switch", switch.finish()), &fields, ("$sort", one("_id", 1)), scope)
}

fn constant(expression: Value<'_>, code: i32, scope: &Scope) -> Result<OwnedValue> {
    match Expression::parse(expression, scope)?.constant() {
        Some(value) => Ok(value.or_null().into()),
        None => fail!(code, "the boundaries and the default of $bucket must be constants"),
    }
}

fn boundaries(list: Value<'_>, scope: &Scope) -> Result<Vec<OwnedValue>> {
    let Some(list) = list.as_array() else { fail!(40200, "The $bucket 'boundaries' field must be an array") };
    let boundaries = list.values().map(|bound| constant(bound, 40191, scope)).collect::<Result<Vec<_>>>()?;
    if boundaries.len() < 2 {
        fail!(40192, "The $bucket 'boundaries' field must have at least 2 values");
    }
    for (lower, upper) in boundaries.windows(2).map(|pair| (pair[0].as_value(), pair[1].as_value())) {
        if Class::of(lower) != Class::of(upper) {
            fail!(40193, "All values in the 'boundaries' option to $bucket must have the same type");
        } else if compare(lower, upper, &scope.collation).is_ge() {
            fail!(40194, "The 'boundaries' option to $bucket must be sorted in ascending order");
        }
    }
    Ok(boundaries)
}
