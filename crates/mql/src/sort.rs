//! The order that a `sort` asks for.

use std::cmp::{Ordering, Reverse};

use crate::operand::{bad_value, failed_to_parse, first_name, quoted, text};
use crate::raw::{Doc, MAX_DEPTH, Value};
use crate::set::Collated;
use crate::{Code, Collation, Error, IndexField, IndexSpec, Number, Path, Scope, order, work};

/// A document sorts by the first of the keys that it would have in an index on the same fields. So
/// an array counts as its least element going up, and as its greatest going down.
#[derive(Clone, Debug)]
pub struct Sort(IndexSpec);

/// A document's place in a [`Sort`]: the lesser key comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey(Vec<SortKeyPart>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SortKeyPart {
    Ascending(Collated),
    Descending(Reverse<Collated>),
}

impl Sort {
    /// `{$natural: 1}` asks for no order. Its reverse, the newest first, is refused.
    pub fn parse(spec: Doc<'_>, scope: &Scope) -> Result<Self, Error> {
        let fields = match spec.get("$natural") {
            None => spec.fields().map(|field| parse_field(field, scope)).collect::<Result<Vec<_>, _>>()?,
            Some(direction) => match (spec.fields().count(), is_descending(direction)) {
                (1, Ok(false)) => Vec::new(),
                (1, Ok(true)) => return Err(Error::not_implemented("sorting by {$natural: -1}")),
                _ => {
                    return Err(bad_value("$natural must be 1 or -1, and cannot be part of a compound sort"));
                }
            },
        };
        if fields.len() > IndexSpec::MAX_FIELDS {
            return Err(Error::new(Code(13103), "too many compound keys"));
        }
        Ok(Self::by(fields, &scope.collation))
    }

    pub fn by(fields: Vec<IndexField>, collation: &Collation) -> Self {
        Self(IndexSpec { fields, unique: false, ..IndexSpec::on_id(collation.clone()) })
    }

    pub fn collation(&self) -> &Collation {
        &self.0.collation
    }

    /// Whether an array gives the document more than one place in an index on these fields.
    pub fn has_several_keys(&self, doc: Doc<'_>) -> bool {
        self.0
            .keys(doc)
            .is_ok_and(|keys| keys.windows(2).any(|pair| self.compare(&pair[0], &pair[1]).is_ne()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.fields.is_empty()
    }

    pub fn fields(&self) -> &[IndexField] {
        &self.0.fields
    }

    pub fn key(&self, doc: Doc<'_>) -> Result<SortKey, Error> {
        self.key_among(doc, |_| true)
    }

    /// The place at which a walk over part of an index would first meet the document.
    pub fn key_among(
        &self,
        doc: Doc<'_>,
        is_walked: impl Fn(&[Value<'_>]) -> bool,
    ) -> Result<SortKey, Error> {
        let mut keys =
            self.0.keys(doc).map_err(|_| bad_value("cannot sort with keys that are parallel arrays"))?;
        self.0.check_positions(doc)?;
        if keys.len() > 1 && keys.iter().any(|key| is_walked(key)) {
            keys.retain(|key| is_walked(key));
        }
        let part = |(value, field): (Value<'_>, &IndexField)| match Collated::new(value, &self.0.collation) {
            value if field.descending => SortKeyPart::Descending(Reverse(value)),
            value => SortKeyPart::Ascending(value),
        };
        work::charge(doc.as_bytes().len())?;
        // Only the least is copied: each key of a long array repeats the other fields.
        let least = keys.into_iter().min_by(|a, b| self.compare(a, b)).unwrap_or_default();
        Ok(SortKey(least.into_iter().zip(self.fields()).map(part).collect()))
    }

    /// Of two keys of one document, which share the very bytes of the fields that are not arrays.
    fn compare(&self, a: &[Value<'_>], b: &[Value<'_>]) -> Ordering {
        let mut orders = a.iter().zip(b).zip(self.fields()).map(|((&a, &b), field)| match field.descending {
            _ if a.kind() == b.kind() && std::ptr::eq(a.as_bytes(), b.as_bytes()) => Ordering::Equal,
            true => order::compare(b, a, &self.0.collation),
            false => order::compare(a, b, &self.0.collation),
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

impl SortKey {
    /// With one more part, which decides among keys that are equal so far.
    pub fn then(mut self, value: Value<'_>, descending: bool, collation: &Collation) -> Self {
        let value = Collated::new(value, collation);
        self.0.push(if descending {
            SortKeyPart::Descending(Reverse(value))
        } else {
            SortKeyPart::Ascending(value)
        });
        self
    }

    pub fn followed_by(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    /// The bytes of memory that it takes.
    pub fn size(&self) -> usize {
        let size = |(SortKeyPart::Ascending(part) | SortKeyPart::Descending(Reverse(part))): &SortKeyPart| {
            size_of::<SortKeyPart>() + part.value.as_value().as_bytes().len()
        };
        size_of::<Self>() + self.0.iter().map(size).sum::<usize>()
    }
}

fn parse_field((name, direction): (&[u8], Value<'_>), scope: &Scope) -> Result<IndexField, Error> {
    if let Some(given) = direction.as_document().filter(|given| first_name(*given) == Some(b"$meta")) {
        let argument = given.get("$meta").unwrap_or(Value::NULL);
        return match argument.as_str() {
            _ if given.fields().count() > 1 => {
                Err(failed_to_parse("Cannot have additional keys in a $meta sort specification"))
            }
            Some("textScore" | "geoNearDistance" | "randVal" | "searchScore") => {
                Ok(IndexField { path: Path::parse(scope.metadata.field(argument)?)?, descending: true })
            }
            _ => Err(Error::new(Code(31138), format!("Illegal $meta sort: {}", quoted(argument)))),
        };
    }
    let descending = is_descending(direction)?;
    let name = text(name);
    let is_operator = |part: &str| part.starts_with('$') && !matches!(part, "$ref" | "$id" | "$db");
    let (code, problem) = match name.split('.').find(|part| part.is_empty() || is_operator(part)) {
        _ if name.is_empty() => (Code(40352), "is empty"),
        _ if name.ends_with('.') => (Code(40353), "ends with a '.'"),
        _ if name.split('.').count() > MAX_DEPTH => (Code::Overflow, "is too long"),
        Some("") => (Code(15998), "has an empty field name"),
        Some(_) => (Code(16410), "has a field name that starts with '$'"),
        None => return Ok(IndexField { path: Path::parse(&name)?, descending }),
    };
    Err(Error::new(code, format!("cannot sort by a path that {problem}: '{name}'")))
}

fn is_descending(direction: Value<'_>) -> Result<bool, Error> {
    match Number::whole(direction) {
        Some(1) => Ok(false),
        Some(-1) => Ok(true),
        Some(_) => Err(Error::new(
            Code(15975),
            "$sort key ordering must be 1 (for ascending) or -1 (for descending)",
        )),
        None => Err(match direction.as_document().map(first_name) {
            Some(_) => Error::new(Code(17312), "$meta is the only expression supported by $sort right now"),
            None => {
                Error::new(Code(15974), format!("Illegal key in $sort specification: {}", quoted(direction)))
            }
        }),
    }
}
