//! `min` and `max`: a stretch of an index's keys, whatever their types.

use std::cmp::Ordering;

use dynaport_mql::order::compare;
use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{Code, Error, IndexSpec};

/// From `min`, up to but excluding `max`, in the order of the index. An empty one is no bound.
#[derive(Debug)]
pub struct KeyBounds {
    pub index: IndexSpec,
    pub min: DocBuf,
    pub max: DocBuf,
}

impl KeyBounds {
    /// Fails as MongoDB does.
    pub fn new(index: IndexSpec, min: DocBuf, max: DocBuf) -> Result<Self, Error> {
        let names = |bound: &DocBuf| {
            Vec::from_iter(
                bound.as_doc().fields().map(|(name, _)| String::from_utf8_lossy(name).into_owned()),
            )
        };
        let given = Vec::from_iter([&min, &max].map(names).into_iter().filter(|names| !names.is_empty()));
        let fields = Vec::from_iter(index.fields.iter().map(|field| field.path.to_string()));
        let bounds = Self { index, min, max };
        let (code, problem) = match &given[..] {
            [min, max] if min != max => (51176, "min and max must have the same field names"),
            [names, ..] if *names != fields => (51174, "The index chosen is not compatible with min/max"),
            [_, _] if bounds.compare(bounds.min.as_doc().values(), &bounds.max).is_ge() => {
                (51175, "min must come before max in the hinted index")
            }
            _ => return Ok(bounds),
        };
        Err(Error::new(Code(code), problem))
    }

    pub fn contains(&self, key: &[Value<'_>]) -> bool {
        let stands_to = |bound| self.compare(key.iter().copied(), bound);
        stands_to(&self.min).is_ge() && (self.max.as_doc().is_empty() || stands_to(&self.max).is_lt())
    }

    pub fn has_key_of(&self, doc: Doc<'_>) -> bool {
        self.index.keys(doc).is_ok_and(|keys| keys.iter().any(|key| self.contains(key)))
    }

    fn compare<'v>(&self, key: impl Iterator<Item = Value<'v>>, bound: &DocBuf) -> Ordering {
        let mut orders =
            key.zip(bound.as_doc().values()).zip(&self.index.fields).map(|((value, bound), field)| {
                let order = compare(value, bound, &self.index.collation);
                if field.descending { order.reverse() } else { order }
            });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}
