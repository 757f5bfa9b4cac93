//! Writes that need no read before them: the filter becomes a condition, and the update an expression.
//!
//! Attributes do not show BSON types, so both also require the shape of a document that was seen earlier,
//! the *sample*. The condition may fail for a document that does match, which only sends the writer the
//! long way round. It must never pass for one that does not.

use dynaport_mql::raw::{Doc, Kind, Value, View};
use dynaport_mql::{Collation, Comparison, Condition, Path, Test};

use crate::route::Access;
use dynaport_layout::codec::{attribute_of, shape_of};
use dynaport_layout::plan::Storage;
use dynaport_layout::{Attribute, Expression, Index, Table, WriteId, expiry, names};

/// The condition on which the one item that `access` names matches the whole filter.
///
/// If the key says it all, no sample is needed.
pub fn matches_in_place(
    table: &Table,
    access: &Access,
    collation: &Collation,
    sample: Option<Doc<'_>>,
) -> Option<Expression> {
    if tests_beyond_key(table, access)?.is_empty() {
        return Some(Expression::present().and_text(names::PARTS, None));
    }
    matches_like(table, access, collation, sample?).filter(Expression::fits)
}

/// The expression that does to a matching item what `update` does to `sample`, which is to make it
/// `updated`. Its condition fails if nothing would change.
pub fn update_in_place(
    table: &Table,
    access: &Access,
    collation: &Collation,
    update: Doc<'_>,
    (sample, updated): (Doc<'_>, Doc<'_>),
    id: &WriteId,
) -> Option<Expression> {
    let expression = matches_like(table, access, collation, sample)?;
    let mut edit = InPlaceEdit { expression, updated, added: Vec::new(), differences: Vec::new() };
    let mut surely_changes = false;
    for (operator, fields) in update.fields() {
        for (name, operand) in fields.as_document()?.fields() {
            let path =
                Path::parse(str::from_utf8(name).ok()?).ok().filter(|path| path.names()[0] != "_id")?;
            match (operator, find(sample, path.names())?) {
                (b"$set" | b"$inc", FieldAt::MissingAt(depth)) => edit.add(&path.names()[..=depth])?,
                (b"$set", FieldAt::Value(_)) => edit.set(path.names())?,
                (b"$inc", FieldAt::Value(now)) => {
                    edit.increase(path.names(), now.kind(), operand)?;
                    surely_changes = true;
                }
                _ => return None,
            }
            if let Some(index) = renewable_expiry(table).filter(|index| index.spec.fields[0].path == path) {
                let expiry = expiry::attribute(index.spec.expiry(updated)?);
                let (name, expiry) = (edit.expression.name(names::EXPIRY), edit.expression.value(expiry));
                edit.expression.set(&name, &expiry);
            }
        }
    }
    let InPlaceEdit { mut expression, differences, .. } = edit;
    let shape = shape_of(updated)?;
    if Some(&shape) != shape_of(sample).as_ref() {
        let (name, shape) = (expression.name(names::SHAPE), expression.value(Attribute::Binary(shape)));
        expression.set(&name, &shape);
    } else if !surely_changes {
        expression.require(format!("({})", Some(differences.join(" OR ")).filter(|any| !any.is_empty())?));
    }
    id.stamp(&mut expression);
    Some(expression).filter(Expression::fits)
}

/// The TTL index whose field alone decides `$ttl`, and of which nothing else is stored. Setting that field, as renewing
/// a session does, can set `$ttl` in the same request.
pub(crate) fn renewable_expiry(table: &Table) -> Option<&Index> {
    let mut expiring = table.indexes().iter().filter(|index| index.spec.expire_after_seconds.is_some());
    let only = expiring.next().filter(|_| expiring.next().is_none())?;
    (only.storage == Storage::None && only.spec.partial.is_none()).then_some(only)
}

/// What the item's key leaves to be checked, if a condition can check it.
pub(crate) fn tests_beyond_key<'a>(
    table: &Table,
    access: &'a Access,
) -> Option<Vec<(&'a Path, Comparison, Value<'a>)>> {
    let unsettled = access
        .bound
        .iter()
        .filter(|bound| bound.tests.len() > 1 || !table.key().parts().any(|part| part.spells(&bound.path)));
    let bound = unsettled.flat_map(|bound| bound.tests.iter().map(|test| Some((&bound.path, test))));
    let residual = access.residual.iter().map(|condition| match condition {
        Condition::Field(path, test) => Some((path, test)),
        _ => None,
    });
    let comparison = |test: Option<(&'a Path, &'a Test)>| match test? {
        (path, Test::Compare(comparison, operand)) => Some((path, *comparison, operand.as_value())),
        _ => None,
    };
    bound.chain(residual).map(comparison).collect()
}

fn matches_like(
    table: &Table,
    access: &Access,
    collation: &Collation,
    sample: Doc<'_>,
) -> Option<Expression> {
    let mut expression = Expression::default().and_text(names::PARTS, None);
    let (name, shape) = (expression.name(names::SHAPE), Attribute::Binary(shape_of(sample)?));
    let shape = expression.value(shape);
    expression.require(format!("{name} = {shape}"));

    for (path, comparison, operand) in tests_beyond_key(table, access)? {
        let FieldAt::Value(stored) = find(sample, path.names())? else { return None };
        let attribute = attribute_of(operand, 1);
        let is_comparable = match (stored.kind(), operand.kind(), &attribute) {
            (Kind::Int32 | Kind::Int64, Kind::Int32 | Kind::Int64, _)
            | (Kind::Double, Kind::Double | Kind::Int32, Attribute::Number(_))
            | (Kind::Date, Kind::Date, Attribute::Text(_))
            | (Kind::ObjectId, Kind::ObjectId, _) => true,
            (Kind::String, Kind::String, Attribute::Text(_)) => *collation == Collation::SIMPLE,
            (Kind::Bool, Kind::Bool, _) | (Kind::Null, Kind::Null, _) => comparison == Comparison::Equal,
            _ => false,
        };
        let sign = is_comparable.then(|| ["=", ">", ">=", "<", "<="][comparison as usize])?;
        let (field, operand) = (attribute_path(&mut expression, path.names()), expression.value(attribute));
        expression.require(format!("{field} {sign} {operand}"));
    }
    Some(expression)
}

struct InPlaceEdit<'a> {
    expression: Expression,
    updated: Doc<'a>,
    /// The fields that the sample lacks. Several paths may lead into one.
    added: Vec<Vec<String>>,
    /// Conditions of which one must hold for the assignments to change anything.
    differences: Vec<String>,
}

impl InPlaceEdit<'_> {
    fn set(&mut self, path: &[String]) -> Option<()> {
        let (field, value) = self.assign(path)?;
        // A shape knows names only by their hashes.
        self.expression.require(format!("attribute_exists({field})"));
        self.differences.push(format!("{field} <> {value}"));
        Some(())
    }

    fn add(&mut self, path: &[String]) -> Option<()> {
        if !self.added.iter().any(|added| added == path) {
            let (field, _) = self.assign(path)?;
            self.expression.require(format!("attribute_not_exists({field})"));
            self.added.push(path.into());
        }
        Some(())
    }

    fn assign(&mut self, path: &[String]) -> Option<(String, String)> {
        let FieldAt::Value(value) = find(self.updated, path)? else { return None };
        let field = attribute_path(&mut self.expression, path);
        let value = self.expression.value(attribute_of(value, path.len()));
        self.expression.set(&field, &value);
        Some((field, value))
    }

    /// Only where the sum keeps its type. DynamoDB adds in decimal, which rules out doubles.
    fn increase(&mut self, path: &[String], kind: Kind, operand: Value<'_>) -> Option<()> {
        let (step, least, most): (i128, i128, i128) = match (kind, operand.view()) {
            (Kind::Int32, View::Int32(step)) => (step.into(), i32::MIN.into(), i32::MAX.into()),
            (Kind::Int64, View::Int32(step)) => (step.into(), i64::MIN.into(), i64::MAX.into()),
            (Kind::Int64, View::Int64(step)) => (step.into(), i64::MIN.into(), i64::MAX.into()),
            _ => return None,
        };
        if step == 0 || !matches!(find(self.updated, path)?, FieldAt::Value(sum) if sum.kind() == kind) {
            return None;
        }
        let field = attribute_path(&mut self.expression, path);
        let [step, least, most] = [step, least - step, most - step]
            .map(|number| self.expression.value(Attribute::Number(number.to_string())));
        self.expression.require(format!("{field} BETWEEN {least} AND {most}"));
        self.expression.set(&field, &format!("{field} + {step}"));
        Some(())
    }
}

enum FieldAt<'a> {
    Value(Value<'a>),
    /// The position in the path of the first name that is not there.
    MissingAt(usize),
}

/// `None` if the way leads through anything but documents, or is longer than DynamoDB's paths.
fn find<'a>(doc: Doc<'a>, path: &[String]) -> Option<FieldAt<'a>> {
    const LONGEST: usize = 16;
    let mut value = Some(Value::from(doc)).filter(|_| path.len() <= LONGEST)?;
    for (depth, name) in path.iter().enumerate() {
        match value.as_document()?.get(name) {
            Some(child) => value = child,
            None => return Some(FieldAt::MissingAt(depth)),
        }
    }
    Some(FieldAt::Value(value))
}

fn attribute_path(expression: &mut Expression, path: &[String]) -> String {
    let names = path.iter().enumerate().map(|(depth, name)| names::attribute_for(name, depth == 0));
    names.map(|name| expression.name(&name)).collect::<Vec<_>>().join(".")
}
