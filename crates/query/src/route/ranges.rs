//! From what is known of a key's fields to the keys and ranges themselves.

use dynaport_mql::order::Class;
use dynaport_mql::raw::{DocBuf, Kind, Value, View};
use dynaport_mql::{Collation, Number, Path};

use super::bound::{ConstrainedField, FieldConstraint, RangeEnd};
use super::candidate::Candidate;
use super::{KeyBounds, MAX_RANGES, Method};
use dynaport_layout::key::{
    MAX_PARTITION_BYTES, MAX_SORT_BYTES, PAST, Part, SEPARATOR, cut, fit, push_parts, push_text,
    reverse_order,
};
use dynaport_layout::plan::Bucket;
use dynaport_layout::{ItemKey, KeyRange, SortRange, Stamp, side};

/// The least text that an ObjectId can have in a key, and one beyond the greatest.
pub(super) const OBJECT_IDS: (&str, &str) = ("~i", "~j");

/// How the key of a regular expression begins.
const REGEXES: &str = "~v";

/// One value for each field that the filter lists values for.
type Assignment<'c> = Vec<(&'c Path, Value<'c>)>;

/// With the length of what is fixed in each range's sort keys. `None` if the partition keys cannot be listed, or are
/// too many.
pub(super) fn method(
    candidate: &Candidate<'_>,
    constrained: &[ConstrainedField<'_>],
    fixed_parts: usize,
    is_unique: bool,
) -> Option<(Method, Vec<usize>)> {
    let (parts, collation) = candidate.sort;
    let (mut keys, mut ranges) = (Vec::new(), Vec::new());
    for assignment in assignments(constrained)? {
        let fixed = encode(&parts[..fixed_parts], collation, &assignment)?;
        let sort = match candidate.key_bounds {
            Some(bounds) => within_bounds(bounds, parts, collation),
            None => sort_range(fixed.clone(), parts.get(fixed_parts), collation, constrained),
        };
        let prefix = fixed.len() + usize::from(!fixed.is_empty());
        let regexes = has_stored_regexes(candidate, parts.get(fixed_parts), constrained).then(|| {
            let start =
                if fixed.is_empty() { REGEXES.into() } else { format!("{fixed}{SEPARATOR}{REGEXES}") };
            SortRange::BeginsWith(cut(&start, MAX_SORT_BYTES).unwrap_or(&start).into())
        });
        for partition in partitions(candidate, constrained, &assignment)? {
            if is_unique {
                let unsorted = candidate.entries_name().map(|_| side::NO_SORT.to_owned());
                keys.push(ItemKey {
                    partition,
                    sort: if parts.is_empty() { unsorted } else { Some(fit(fixed.clone(), MAX_SORT_BYTES)) },
                });
            } else {
                let range = |sort: &SortRange| KeyRange { partition: partition.clone(), sort: sort.clone() };
                ranges.extend(sort.iter().chain(&regexes).map(|sort| (range(sort), prefix)));
            }
        }
        if keys.len() + ranges.len() > MAX_RANGES {
            return None;
        }
    }
    keys.sort();
    keys.dedup();
    if candidate.is_sharded() {
        keys.sort_by(|a, b| a.sort.cmp(&b.sort));
        if candidate.is_stored_reversed(constrained) {
            keys.reverse();
        }
    }
    ranges.sort();
    ranges.dedup();
    let (ranges, prefixes) = ranges.into_iter().unzip();
    Some((if is_unique { Method::Get(keys) } else { Method::Query(ranges) }, prefixes))
}

/// Whether an anchored pattern narrows this part, which may hold regular expressions. The pattern matches itself.
fn has_stored_regexes(
    candidate: &Candidate<'_>,
    part: Option<&Part>,
    constrained: &[ConstrainedField<'_>],
) -> bool {
    let Some(Part::Field { path, .. }) = part else { return false };
    let history = candidate.index.and_then(|index| index.history.as_ref());
    path.names() != ["_id"]
        && history.is_none_or(|history| history.has_regexes)
        && constrained
            .iter()
            .any(|field| field.path == path && matches!(field.constraint, FieldConstraint::Prefix(_)))
}

/// The keys from `min` to `max`, if the sort key begins with the index's fields. Otherwise all of them.
fn within_bounds(bounds: &KeyBounds, parts: &[Part], collation: &Collation) -> Option<SortRange> {
    let fields = &bounds.index.fields;
    let is_reversed = fields[0].descending;
    let stored = fields
        .iter()
        .map(|field| Part::Field { path: field.path.clone(), descending: field.descending != is_reversed });
    let stored = Vec::from_iter(stored);
    if !parts.starts_with(&stored) {
        return Some(SortRange::All);
    }
    let encoded = |bound: &DocBuf| {
        let assignment = Vec::from_iter(fields.iter().map(|field| &field.path).zip(bound.as_doc().values()));
        encode(&stored, collation, &assignment)
    };
    let [low, high] =
        if is_reversed { [&bounds.max, &bounds.min] } else { [&bounds.min, &bounds.max] }.map(encoded);
    between(low.unwrap_or("!".into()), high.map_or("~~~".into(), |high| format!("{high}{PAST}")))
}

fn assignments<'c>(constrained: &[ConstrainedField<'c>]) -> Option<Vec<Assignment<'c>>> {
    let lists = constrained
        .iter()
        .filter_map(|field| Some(field.values()?.iter().map(|&value| (field.path, value)).collect()));
    product(lists)
}

/// Every way to take one from each list.
fn product<T: Clone>(mut lists: impl Iterator<Item = Vec<T>>) -> Option<Vec<Vec<T>>> {
    lists.try_fold(vec![Vec::new()], |combinations, list| {
        let extend = |start: &Vec<T>| {
            Vec::from_iter(list.iter().map(|next| [&start[..], std::slice::from_ref(next)].concat()))
        };
        (combinations.len() * list.len() <= MAX_RANGES)
            .then(|| combinations.iter().flat_map(extend).collect())
    })
}

fn encode(parts: &[Part], collation: &Collation, assignment: &[(&Path, Value<'_>)]) -> Option<String> {
    let value_of =
        |path: &Path| assignment.iter().find(|(field, _)| *field == path).map(|(_, value)| *value).ok_or(());
    let mut key = String::new();
    push_parts(&mut key, parts, collation, Stamp::default(), value_of).ok().map(|()| key)
}

fn partitions(
    candidate: &Candidate<'_>,
    constrained: &[ConstrainedField<'_>],
    assignment: &Assignment<'_>,
) -> Option<Vec<String>> {
    let (parts, collation) = candidate.partition;
    let encodings = |part: &Part| match (encode(std::slice::from_ref(part), collation, assignment), part) {
        (Some(encoded), _) => Some(vec![encoded]),
        (None, Part::Shard { count, .. }) => Some((0..*count).map(|shard| shard.to_string()).collect()),
        (None, Part::Bucket { path, bucket, .. }) => {
            let starts =
                bucket_starts(&constrained.iter().find(|field| field.path == path)?.constraint, *bucket)?;
            let encode_date = |millis: i64| {
                encode(
                    std::slice::from_ref(part),
                    collation,
                    &[(path, Value::parse(Kind::Date, &millis.to_le_bytes()).ok()?)],
                )
            };
            starts.map(encode_date).collect()
        }
        (None, _) => None,
    };
    let name = candidate.entries_name().map(|name| {
        let mut encoded = String::new();
        push_text(&mut encoded, name.as_bytes());
        Some(vec![encoded])
    });
    let lists = name.into_iter().chain(parts.iter().map(encodings)).collect::<Option<Vec<_>>>()?;
    Some(
        product(lists.into_iter())?
            .iter()
            .map(|parts| fit(parts.join(&SEPARATOR.to_string()), MAX_PARTITION_BYTES))
            .collect(),
    )
}

/// The buckets that a range of dates touches. It needs both ends.
fn bucket_starts(
    constraint: &FieldConstraint<'_>,
    bucket: Bucket,
) -> Option<impl Iterator<Item = i64> + use<>> {
    let FieldConstraint::Range { low: Some(low), high: Some(high) } = constraint else { return None };
    let number = |end: &RangeEnd<'_>, inwards: i64| match end.value.view() {
        View::Date(millis) => {
            bucket.number(if end.is_included { millis } else { millis.saturating_add(inwards) })
        }
        _ => None,
    };
    let (first, last) = (number(low, 1)?, number(high, -1)?);
    (last - first < MAX_RANGES as i64).then(|| (first..=last).map(move |number| bucket.start(number)))
}

/// `None` if no key can lie in the range.
fn sort_range(
    mut prefix: String,
    next: Option<&Part>,
    collation: &Collation,
    constrained: &[ConstrainedField<'_>],
) -> Option<SortRange> {
    let Some(part) = next else {
        return if prefix.is_empty() { Some(SortRange::All) } else { between(prefix.clone(), prefix) };
    };
    if !prefix.is_empty() {
        prefix.push(SEPARATOR);
    }
    let is_ordered = matches!(part, Part::Field { .. } | Part::Bucket { .. });
    match constrained
        .iter()
        .find(|field| is_ordered && *field.path == part.inputs()[0])
        .map(|field| &field.constraint)
    {
        Some(FieldConstraint::Range { low, high }) => {
            let (low, high) = part_range(part, collation, *low, *high)?;
            return between(format!("{prefix}{low}"), format!("{prefix}{high}"));
        }
        Some(FieldConstraint::Prefix(text)) => push_text(&mut prefix, text.as_bytes()),
        _ if prefix.is_empty() => return Some(SortRange::All),
        _ => {}
    }
    Some(SortRange::BeginsWith(cut(&prefix, MAX_SORT_BYTES).unwrap_or(&prefix).into()))
}

/// The least and the greatest text that this part, and all that follows it, can have.
fn part_range(
    part: &Part,
    collation: &Collation,
    low: Option<RangeEnd<'_>>,
    high: Option<RangeEnd<'_>>,
) -> Option<(String, String)> {
    let (ascending, is_exact) = match part.clone() {
        Part::Bucket { path, bucket, .. } => (Part::Bucket { path, bucket, descending: false }, false),
        other => (Part::Field { path: other.inputs()[0].clone(), descending: false }, true),
    };
    let encode_end = |end: RangeEnd<'_>| {
        encode(std::slice::from_ref(&ascending), collation, &[(&part.inputs()[0], end.value)])
    };
    let is_excluded = |end: Option<RangeEnd<'_>>| is_exact && end.is_some_and(|end| !end.is_included);
    let (floor, ceiling) = class_range(low.or(high)?.value);
    let mut least = low.map_or(Some(floor.into()), encode_end)?;
    let mut greatest = high.map_or(Some(ceiling.into()), encode_end)?;
    least.extend(is_excluded(low).then_some(PAST));
    if part.is_descending() {
        reverse_order(&mut least, 0);
        reverse_order(&mut greatest, 0);
        least.push(PAST);
        greatest.extend(is_excluded(high).then_some(PAST));
        return Some((greatest, least));
    }
    greatest.extend((!is_excluded(high)).then_some(PAST));
    Some((least, greatest))
}

/// A comparison matches only values of its operand's class, so an open end stops at the edge of that.
fn class_range(value: Value<'_>) -> (&'static str, &'static str) {
    match Class::of(value) {
        Class::Null => ("!&", "!'"),
        // NaN is the least number, and passes no comparison with another.
        Class::Number if Number::of(value.view()) == Some(Number::NaN) => ("!*", "!+"),
        Class::Number => ("!+", "!{"),
        Class::Text => ("$", "~"),
        Class::ObjectId => OBJECT_IDS,
        Class::Date => ("~t", "~u"),
        // Ranges of the other classes are rare, and reading a little too much is only slower.
        _ => ("~", "~~"),
    }
}

/// Keys that were cut are in no order among themselves, so a bound that reaches one takes in them all.
fn between(low: String, high: String) -> Option<SortRange> {
    (low <= high).then(|| {
        let high = cut(&high, MAX_SORT_BYTES).map_or(high.clone(), |kept| format!("{kept}~~"));
        SortRange::Between(cut(&low, MAX_SORT_BYTES).unwrap_or(&low).into(), high)
    })
}
