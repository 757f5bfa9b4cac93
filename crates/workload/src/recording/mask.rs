//! Takes the values out of a command, and leaves what a design depends on.
//!
//! Whatever is not named here is dropped or replaced by a stand-in of its type. Stand-ins keep what the router
//! would notice: that a list's elements differ, that a range is not empty, and about how long either is.

use dynaport_mql::command::{CommonOptions, ReadConcernLevel, ReadOptions};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};
use dynaport_mql::{Modification, Number, Query, Statement, Test};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// 2024-01-01, where a bucket of every size begins.
const FIRST_DATE: i64 = 1_704_067_200_000;
/// A range of dates is recorded as the nearest of these.
const WIDTHS: [i64; 11] =
    [MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY, 31 * DAY, 91 * DAY, 366 * DAY, 1827 * DAY];
const MAX_LIST: usize = 1024;

/// One statement as a command of its own.
pub(super) fn masked(collection: &str, statement: &Statement, options: &CommonOptions) -> DocBuf {
    let mut command = Builder::new().with(statement.verb().name(), collection);
    let mut list = |name, fields: Builder| command.push_array(name, [fields.finish().as_doc().into()]);
    match statement {
        Statement::Insert(_) => {}
        Statement::Update { query, modification, is_multi } => {
            let fields = with_update(with_query(Builder::new(), "q", query), "u", query, modification);
            list("updates", if *is_multi { fields.with("multi", true) } else { fields });
        }
        Statement::Delete { query, is_multi } => {
            list("deletes", with_query(Builder::new(), "q", query).with("limit", i32::from(!is_multi)));
        }
        Statement::FindAndUpdate { query, modification, .. } => {
            command = with_update(with_query(command, "query", query), "update", query, modification);
        }
        Statement::FindAndDelete(query) => command = with_query(command, "query", query).with("remove", true),
        Statement::Find(query) => {
            command = with_query(command, "filter", query);
            if !query.projection.as_doc().is_empty() {
                command = command.with("projection", directions(query.projection.as_doc().into()));
            }
            command = with_read_options(command, options.read);
        }
        Statement::Count(query) => {
            command = with_read_options(with_query(command, "query", query), options.read)
        }
        Statement::Distinct { key, query } => {
            command =
                with_read_options(with_query(command.with("key", &**key), "query", query), options.read);
        }
        Statement::Aggregate(aggregation) => {
            command = command
                .with("pipeline", pipeline(aggregation.pipeline.iter().map(|stage| stage.as_doc().into())));
            command = with_index_choice(command, aggregation.hint.as_ref(), aggregation.collation.as_ref());
            command = with_read_options(command, options.read);
        }
    }
    if options.in_transaction { command.with("autocommit", false) } else { command }.finish()
}

fn with_query(out: Builder, filter: &str, query: &Query) -> Builder {
    let mut out = out.with(filter, stand_in(query.filter.as_doc().into(), 0));
    if !query.sort.as_doc().is_empty() {
        out = out.with("sort", directions(query.sort.as_doc().into()));
    }
    for (name, bound) in [("min", &query.min), ("max", &query.max)] {
        if !bound.as_doc().is_empty() {
            // Stand-ins differ by their position, which keeps the range from being empty.
            out = out.with(name, stand_in(bound.as_doc().into(), usize::from(name == "max")));
        }
    }
    for (name, count) in [("skip", query.skip), ("limit", query.limit.unwrap_or(0))] {
        if count > 0 {
            out = out.with(name, rounded(count));
        }
    }
    with_index_choice(out, query.hint.as_ref(), query.collation.as_ref())
}

/// These name an index and a locale, and hold no data.
fn with_index_choice(mut out: Builder, hint: Option<&OwnedValue>, collation: Option<&DocBuf>) -> Builder {
    hint.iter().for_each(|hint| out.push("hint", hint.as_value()));
    collation.iter().for_each(|collation| out.push("collation", collation.as_doc().into()));
    out
}

fn with_update(out: Builder, name: &str, query: &Query, modification: &Modification) -> Builder {
    let out = out.with(name, update(modification.update.as_value(), query.filter.as_doc()));
    if modification.upsert { out.with("upsert", true) } else { out }
}

/// Keeps what decides whether a read may lag. The rest would only split a shape in two.
fn with_read_options(mut out: Builder, read: ReadOptions) -> Builder {
    let mut concern = Builder::new();
    if !matches!(read.level, ReadConcernLevel::Local | ReadConcernLevel::Majority) {
        concern = concern.with("level", read.level.name());
    }
    if read.is_causal {
        concern = concern.with("afterClusterTime", OwnedValue::timestamp(1 << 32));
    }
    if let Some(concern) = Some(concern.finish()).filter(|concern| !concern.as_doc().is_empty()) {
        out = out.with("readConcern", concern);
    }
    if read.mode.allows_secondary() {
        out = out.with("$readPreference", Builder::new().with("mode", read.mode.name()).finish());
    }
    out
}

/// Values of one type get the same stand-in for the same `rank`, and a greater one for a greater.
fn stand_in(value: Value<'_>, rank: usize) -> OwnedValue {
    let number = rank as i32 + 1;
    match value.view() {
        View::Document(operators) => each_field(value, |name, operand| test(name, operand, operators, rank)),
        View::Array(list) => array(list.values().take(2).map(|element| stand_in(element, rank))),
        // Which of these it is decides the route, and reveals no data.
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
        // With constants for its fields, the filter would be settled before any document is read.
        (b"$expr", _) => expression(operand),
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

fn update(update: Value<'_>, filter: Doc<'_>) -> OwnedValue {
    let Some(operators) = update.as_document() else { return pipeline(elements(update)) };
    if !operators.fields().any(|(name, _)| name.starts_with(b"$")) {
        return DocBuf::default().into();
    }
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

fn pipeline<'a>(stages: impl Iterator<Item = Value<'a>>) -> OwnedValue {
    let stage = |name: &[u8], argument: Value<'_>| match name {
        b"$match" => stand_in(argument, 0),
        b"$sort" | b"$project" => directions(argument),
        b"$limit" | b"$skip" => rounded(Number::whole(argument).map_or(0, i64::unsigned_abs)),
        b"$lookup" => each_field(argument, |name, value| match name {
            b"from" | b"localField" | b"foreignField" | b"as" => value.into(),
            b"pipeline" => pipeline(elements(value)),
            _ => expression(value),
        }),
        _ => expression(argument),
    };
    array(stages.map(|one| each_field(one, stage)))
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

fn rounded(count: u64) -> OwnedValue {
    // Sizes of pages are few, and worth keeping as they are.
    (if count <= 100 { count } else { nearest_power_of_two(count.min(1 << 30)) } as i32).into()
}

fn nearest_power_of_two(count: u64) -> u64 {
    (count + count / 2).checked_ilog2().map_or(0, |exponent| 1 << exponent)
}

fn elements(list: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    list.as_array().unwrap_or(Doc::EMPTY).values()
}

fn each_field(document: Value<'_>, mask: impl Fn(&[u8], Value<'_>) -> OwnedValue) -> OwnedValue {
    let fields = document.as_document().unwrap_or(Doc::EMPTY).fields();
    fields.fold(Builder::new(), |out, (name, value)| out.with(name, mask(name, value))).finish().into()
}

fn array(elements: impl Iterator<Item = OwnedValue>) -> OwnedValue {
    OwnedValue::array(Vec::from_iter(elements).iter().map(OwnedValue::as_value))
}
