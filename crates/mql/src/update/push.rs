//! `$push` and `$addToSet`.

use std::cmp::Ordering;

use crate::operand::{bad_value, first_name, integer, quoted, text};
use crate::order::compare;
use crate::path::split_first;
use crate::raw::{Doc, OwnedValue, Value, View};
use crate::set::Seen;
use crate::{Code, Collation, Error, work};

#[derive(Debug, Default)]
pub(super) struct Push {
    values: Vec<OwnedValue>,
    /// Counts from the end if it is negative, and so does `slice`.
    position: Option<i64>,
    sort: Vec<SortField>,
    slice: Option<i64>,
}

#[derive(Debug)]
struct SortField {
    /// `None` for the whole element.
    path: Option<Box<[u8]>>,
    descending: bool,
}

impl Push {
    pub fn parse(operand: Value<'_>) -> Result<Self, Error> {
        let Some(clauses) = operand.as_document().filter(|clauses| clauses.get("$each").is_some()) else {
            return Ok(Self { values: vec![operand.into()], ..Self::default() });
        };
        let mut push = Self::default();
        let mut seen = Vec::new();
        for (name, value) in clauses.fields() {
            let needs =
                |what| bad_value(format!("{} in $push must be {what}, not {}", text(name), quoted(value)));
            match name {
                _ if seen.contains(&name) => {
                    return Err(bad_value(format!("Only one {} is supported.", text(name))));
                }
                b"$each" => push.values = owned(value.as_array().ok_or_else(|| needs("an array"))?),
                b"$position" => push.position = Some(integer(value).ok_or_else(|| needs("an integer"))?),
                b"$slice" => push.slice = Some(integer(value).ok_or_else(|| needs("an integer"))?),
                b"$sort" => {
                    push.sort = parse_sort(value).ok_or_else(|| needs("1, -1 or {field: 1 or -1}"))?
                }
                _ => return Err(bad_value(format!("Unrecognized clause in $push: {}", text(name)))),
            }
            seen.push(name);
        }
        Ok(push)
    }

    pub fn rewrites(&self, old: Doc<'_>) -> bool {
        !self.values.is_empty() || (!self.sort.is_empty() && !old.is_empty())
    }

    pub fn apply(&self, old: Doc<'_>, collation: &Collation) -> Result<OwnedValue, Error> {
        let mut elements = Vec::from_iter(old.values());
        let at = self.position.map_or(elements.len(), |position| offset(position, elements.len()));
        elements.splice(at..at, self.values.iter().map(OwnedValue::as_value));
        if !self.sort.is_empty() {
            work::sort_by(&mut elements, &|a, b| {
                let mut orders = self.sort.iter().map(|field| field.compare(a, b, collation));
                orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            })?;
        }
        let kept = match self.slice {
            None => &elements[..],
            Some(first @ 0..) => &elements[..offset(first, elements.len())],
            Some(last) => &elements[offset(last, elements.len())..],
        };
        Ok(OwnedValue::array(kept.iter().copied()))
    }
}

impl SortField {
    fn compare(&self, a: Value<'_>, b: Value<'_>, collation: &Collation) -> Ordering {
        let [a, b] = [a, b].map(|element| match &self.path {
            Some(path) => element.as_document().and_then(|doc| value_at(doc, path)).unwrap_or(Value::NULL),
            None => element,
        });
        if self.descending { compare(b, a, collation) } else { compare(a, b, collation) }
    }
}

/// Unlike a query's sort, this one takes an array as a whole, or one element of it by its position.
fn value_at<'a>(doc: Doc<'a>, path: &[u8]) -> Option<Value<'a>> {
    work::count(doc.as_bytes().len());
    doc.field(path).or_else(|| {
        let (name, rest) = split_first(path);
        let (View::Document(inner) | View::Array(inner)) = doc.field(name)?.view() else { return None };
        value_at(inner, rest?)
    })
}

fn parse_sort(spec: Value<'_>) -> Option<Vec<SortField>> {
    let field = |path: Option<&[u8]>, direction| {
        let direction = integer(direction).filter(|direction| matches!(direction, 1 | -1))?;
        let is_valid = path.is_none_or(|path| !path.split(|&byte| byte == b'.').any(<[u8]>::is_empty));
        is_valid.then(|| SortField { path: path.map(Box::from), descending: direction < 0 })
    };
    match spec.as_document().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.fields().map(|(path, direction)| field(Some(path), direction)).collect(),
        None => Some(vec![field(None, spec)?]),
    }
}

/// The place in an array of that length, counted from the end if negative, and held within it.
fn offset(count: i64, length: usize) -> usize {
    let distance = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX).min(length);
    if count < 0 { length - distance } else { distance }
}

fn owned(list: Doc<'_>) -> Vec<OwnedValue> {
    list.values().map(OwnedValue::from).collect()
}

/// What `$addToSet` is to add.
pub(super) fn set_members(operand: Value<'_>) -> Result<Vec<OwnedValue>, Error> {
    let Some(clauses) = operand.as_document().filter(|clauses| first_name(*clauses) == Some(b"$each")) else {
        return Ok(vec![operand.into()]);
    };
    match clauses.get("$each").and_then(Value::as_array) {
        None => Err(Error::new(Code::TypeMismatch, "The argument to $each in $addToSet must be an array")),
        Some(_) if clauses.fields().count() > 1 => {
            Err(bad_value("Found unexpected fields after $each in $addToSet"))
        }
        Some(list) => Ok(owned(list)),
    }
}

pub(super) fn added_to_set(old: Doc<'_>, members: &[OwnedValue], collation: &Collation) -> OwnedValue {
    let mut seen = Seen::new(collation);
    old.values().for_each(|element| _ = seen.insert(element));
    let new = members.iter().map(OwnedValue::as_value).filter(|member| seen.insert(*member));
    OwnedValue::array(old.values().chain(new))
}
