//! Takes the values out of a command, and leaves what a design depends on.
//!
//! Whatever is not named here is dropped or replaced by a stand-in of its type. Stand-ins keep what the router
//! would notice: that a list's elements differ, that a range is not empty, and about how long either is.

use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};
use dynaport_mql::{Number, Test, Verb, options, refused};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// 2024-01-01, where a bucket of every size begins.
const FIRST_DATE: i64 = 1_704_067_200_000;
/// A range of dates is recorded as the nearest of these.
const WIDTHS: [i64; 11] =
    [MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY, 31 * DAY, 91 * DAY, 366 * DAY, 1827 * DAY];
const MAX_LIST: usize = 1024;

/// One statement as a command of its own. That of a `bulkWrite` will do too.
pub fn masked(verb: Verb, collection: &str, statement: Doc<'_>, in_transaction: bool) -> DocBuf {
    let mut command = Builder::new().with(verb.name(), collection);
    let list = match verb {
        Verb::Update => Some("updates"),
        Verb::Delete => Some("deletes"),
        _ => None,
    };
    if let Some(list) = list {
        let mut fields = Builder::new();
        push_options(&mut fields, verb, statement);
        command.push_array(list, [fields.finish().as_doc().into()]);
    } else if verb != Verb::Insert {
        push_options(&mut command, verb, statement);
    }
    if in_transaction {
        command = command.with("autocommit", false);
    }
    command.finish()
}

fn push_options(out: &mut Builder, verb: Verb, statement: Doc<'_>) {
    let filter = statement.get(verb.filter_name()).or(statement.get("filter"));
    let is_refused = |name: &[u8]| refused::of_statement(verb).iter().any(|it| it.as_bytes() == name);
    for (name, value) in statement.fields().filter(|(_, value)| value.kind() != Kind::Null) {
        let (name, value): (&[u8], OwnedValue) = match name {
            b"filter" | b"query" | b"q" => (verb.filter_name().as_bytes(), stand_in(value, 0)),
            b"u" | b"updateMods" => (&b"u"[..], update(value, filter)),
            b"update" if verb == Verb::FindAndModify => (name, update(value, filter)),
            b"pipeline" => (name, pipeline(value)),
            b"sort" | b"projection" => (name, directions(value)),
            b"limit" | b"skip" => (name, rounded(value)),
            b"$readPreference" => (name, only(value, "mode")),
            b"readConcern" if let Some(concern) = read_concern(value) => (name, concern),
            b"multi" | b"upsert" | b"remove" | b"key" | b"collation" => (name, value.into()),
            // That a refused option is there is all that the planner needs to know of it.
            _ if is_refused(name) && value != OwnedValue::from(false).as_value() => (name, true.into()),
            _ => continue,
        };
        out.push(name, value.as_value());
    }
    if verb == Verb::Delete && statement.get("limit").is_none() {
        out.push("limit", OwnedValue::from(i32::from(!options::flag(statement, "multi"))).as_value());
    }
}

/// What of a read concern decides whether a read may lag, or is refused. The rest would only split a shape in two.
fn read_concern(concern: Value<'_>) -> Option<OwnedValue> {
    let mut kept = Builder::new();
    for (name, value) in concern.as_document()?.fields() {
        match (name, value.as_str()) {
            (b"level", Some("available" | "linearizable" | "snapshot")) => kept.push(name, value),
            (b"afterClusterTime", _) => kept.push(name, stand_in(value, 0).as_value()),
            _ => {}
        }
    }
    Some(kept.finish()).filter(|kept| !kept.as_doc().is_empty()).map(OwnedValue::from)
}

/// Values of one type get the same stand-in for the same `rank`, and a greater one for a greater.
fn stand_in(value: Value<'_>, rank: usize) -> OwnedValue {
    let number = rank as i32 + 1;
    match value.view() {
        View::Document(operators) => each_field(value, |name, operand| test(name, operand, operators, rank)),
        View::Array(list) => array(list.values().take(2).map(|element| stand_in(element, rank))),
        // Which of these it is decides the route, and tells of nobody.
        View::Null | View::Undefined | View::Bool(_) | View::MinKey | View::MaxKey => value.into(),
        View::Int32(_) | View::Int64(_) | View::Double(_) | View::Decimal(_) => number.into(),
        View::Date(_) => OwnedValue::date(FIRST_DATE + rank as i64 * DAY),
        View::Timestamp(_) => OwnedValue::timestamp((number as u64) << 32),
        View::Binary { .. } => OwnedValue::binary(0, &number.to_be_bytes()),
        View::ObjectId(_) => {
            let mut id = [0; 12];
            id[8..].copy_from_slice(&number.to_be_bytes());
            OwnedValue::object_id(id)
        }
        View::Regex { pattern, flags } => {
            let regex: &[u8] = if has_prefix(pattern, flags) { b"^v\0\0" } else { b"v\0\0" };
            Value::parse(Kind::Regex, regex).expect("it is a pattern with no flags").into()
        }
        _ => OwnedValue::from(&*format!("v{number}")),
    }
}

/// One field of a filter, or one of the `operators` on a field.
fn test(name: &[u8], operand: Value<'_>, operators: Doc<'_>, rank: usize) -> OwnedValue {
    match (name, operand.view()) {
        (b"$type" | b"$options" | b"$meta", _) => operand.into(),
        (b"$exists", _) => directions(operand),
        (b"$regex", View::String(pattern)) => {
            OwnedValue::from(if has_prefix(pattern, b"") { "^v" } else { "v" })
        }
        (b"$in" | b"$nin" | b"$all", View::Array(list)) => alternatives(list),
        (b"$gt" | b"$gte", View::Date(_)) if let Some((from, _)) = range(operators) => OwnedValue::date(from),
        (b"$lt" | b"$lte", View::Date(_)) if let Some((_, until)) = range(operators) => {
            OwnedValue::date(until - i64::from(name == b"$lte"))
        }
        (b"$lt" | b"$lte", _) => stand_in(operand, rank + 1),
        (b"$or", View::Array(list)) => {
            array(list.values().zip(rank..).map(|(one, rank)| stand_in(one, rank)))
        }
        (b"$and" | b"$nor", View::Array(list)) => array(list.values().map(|one| stand_in(one, rank))),
        _ => stand_in(operand, rank),
    }
}

fn has_prefix(pattern: &[u8], flags: &[u8]) -> bool {
    matches!(Test::regex(pattern, flags), Test::Regex { prefix: Some(_) })
}

/// Both ends of a range that is about as wide, and that starts on the hour or at midnight if this one does.
fn range(operators: Doc<'_>) -> Option<(i64, i64)> {
    let end = |names: [&str; 2]| match names.iter().find_map(|name| operators.get(name))?.view() {
        View::Date(millis) => Some(millis),
        _ => None,
    };
    let (from, until) = (end(["$gt", "$gte"])?, end(["$lt", "$lte"])?);
    let distance = |width: &i64| ((until as f64 - from as f64).max(1.0) / *width as f64).ln().abs();
    let width = WIDTHS.into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
    let is_aligned = from % if width < DAY { HOUR } else { DAY } == 0;
    let from = FIRST_DATE + if is_aligned { 0 } else { MINUTE / 2 };
    Some((from, from + width))
}

fn alternatives(list: Doc<'_>) -> OwnedValue {
    let is_plain = |value: &Value<'_>| !matches!(value.kind(), Kind::Null | Kind::Bool);
    let length = nearest_power_of_two(list.values().filter(is_plain).take(MAX_LIST).count() as u64);
    let first = list.values().find(is_plain);
    // Repeating a value that holds lists of its own would multiply their lengths.
    let values: Vec<_> = match first.map(Value::kind) {
        Some(Kind::Document | Kind::Array) => list.values().filter(is_plain).take(length as usize).collect(),
        _ => first.into_iter().cycle().take(length as usize).collect(),
    };
    let plain = values.into_iter().enumerate().map(|(rank, value)| stand_in(value, rank));
    let others = [Value::NULL.into(), OwnedValue::from(false), OwnedValue::from(true)];
    array(
        plain.chain(others.into_iter().filter(|other| list.values().any(|value| value == other.as_value()))),
    )
}

fn update(update: Value<'_>, filter: Option<Value<'_>>) -> OwnedValue {
    let Some(operators) = update.as_document() else { return pipeline(update) };
    if !operators.fields().any(|(name, _)| name.starts_with(b"$")) {
        return DocBuf::default().into();
    }
    let filter = filter.and_then(Value::as_document).unwrap_or(Doc::EMPTY);
    each_field(update, |operator, fields| {
        each_field(fields, |name, value| match value.view() {
            // Setting what the filter has fixed changes nothing, and so must look the same as there.
            _ if filter.fields().any(|field| field == (name, value)) => stand_in(value, 0),
            View::String(_) if operator == b"$rename" => value.into(),
            View::Document(_) | View::Array(_) => DocBuf::default().into(),
            View::Double(_) | View::Decimal(_) => 1.5.into(),
            View::Bool(_) if filter.fields().all(|(tested, _)| tested != name) => true.into(),
            _ => stand_in(value, 1),
        })
    })
}

fn pipeline(stages: Value<'_>) -> OwnedValue {
    let stage = |name: &[u8], argument: Value<'_>| match name {
        b"$match" => stand_in(argument, 0),
        b"$sort" | b"$project" => directions(argument),
        b"$limit" | b"$skip" => rounded(argument),
        b"$lookup" => each_field(argument, |name, value| match name {
            b"from" | b"localField" | b"foreignField" | b"as" => value.into(),
            b"pipeline" => pipeline(value),
            _ => expression(value),
        }),
        _ => expression(argument),
    };
    array(stages.as_array().unwrap_or(Doc::EMPTY).values().map(|one| each_field(one, stage)))
}

/// A string that reads like a field's path may be a value all the same, such as a password's hash.
fn expression(value: Value<'_>) -> OwnedValue {
    match value.view() {
        View::String([b'$', ..]) => "$v".into(),
        View::Document(_) => each_field(value, |_, inner| expression(inner)),
        View::Array(list) => array(list.values().take(4).map(expression)),
        _ => stand_in(value, 0),
    }
}

/// Of a number, only its sign matters to a sort or a projection.
fn directions(value: Value<'_>) -> OwnedValue {
    let sign = |value: Value<'_>| Number::of(value.view()).map(|number| number.cmp(&Number::Zero) as i32);
    let direction = |value: Value<'_>| sign(value).map_or_else(|| expression(value), OwnedValue::from);
    if value.kind() == Kind::Document {
        each_field(value, |_, inner| direction(inner))
    } else {
        direction(value)
    }
}

fn rounded(count: Value<'_>) -> OwnedValue {
    let count = Number::of(count.view()).map_or(0, |count| count.truncated().unsigned_abs());
    // Sizes of pages are few, and worth keeping as they are.
    (if count <= 100 { count } else { nearest_power_of_two(count.min(1 << 30)) } as i32).into()
}

fn nearest_power_of_two(count: u64) -> u64 {
    (count + count / 2).checked_ilog2().map_or(0, |exponent| 1 << exponent)
}

fn only(document: Value<'_>, name: &str) -> OwnedValue {
    let value = document.as_document().and_then(|document| document.get(name));
    Builder::new().with(name, value.unwrap_or(Value::NULL)).finish().into()
}

fn each_field(document: Value<'_>, mask: impl Fn(&[u8], Value<'_>) -> OwnedValue) -> OwnedValue {
    let fields = document.as_document().unwrap_or(Doc::EMPTY).fields();
    fields.fold(Builder::new(), |out, (name, value)| out.with(name, mask(name, value))).finish().into()
}

fn array(elements: impl Iterator<Item = OwnedValue>) -> OwnedValue {
    OwnedValue::array(Vec::from_iter(elements).iter().map(OwnedValue::as_value))
}
