//! The stages at the head of a pipeline that a `find` can do in its place.

use super::stage::Stage;
use crate::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value};
use crate::{Expression, Scope};

/// These are the stages that `Operation` reads as the pipeline's query, so a plan foresees their route.
#[derive(Clone, Debug, Default)]
pub struct Leading {
    pub filter: DocBuf,
    pub sort: DocBuf,
    pub skip: u64,
    pub limit: Option<u64>,
}

impl Leading {
    pub(super) fn take(stages: &mut Vec<Stage>) -> Self {
        let (mut leading, mut filters, mut taken) = (Self::default(), Vec::new(), 0);
        for stage in stages.iter() {
            match stage {
                _ if leading.limit.is_some() => break,
                Stage::Match(_, filter) if leading.skip == 0 => filters.push(filter.clone()),
                Stage::Sort(_, sort) if leading.skip == 0 => leading.sort = sort.clone(),
                Stage::Skip(count) => leading.skip = leading.skip.saturating_add(*count),
                Stage::Limit(count) => leading.limit = Some(*count),
                _ => break,
            }
            taken += 1;
        }
        stages.drain(..taken);
        Self { filter: all_of(filters), ..leading }
    }

    /// Repeats each `{$expr: {$eq: ["$field", "$$variable"]}}` as a plain equality, which a key can answer.
    /// That is how a `$lookup` with a pipeline says what it joins on.
    pub fn with_variables_as_keys(self, scope: &Scope) -> Self {
        let mut filters = Vec::new();
        find_equalities(self.filter.as_doc(), scope, &mut filters);
        filters.push(self.filter);
        Self { filter: all_of(filters), ..self }
    }
}

pub(super) fn all_of(filters: Vec<DocBuf>) -> DocBuf {
    junction("$and", filters)
}

pub(super) fn junction(operator: &str, mut filters: Vec<DocBuf>) -> DocBuf {
    if filters.len() <= 1 {
        return filters.pop().unwrap_or_default();
    }
    Builder::new()
        .with(operator, OwnedValue::array(filters.iter().map(|filter| filter.as_doc().into())))
        .finish()
}

/// `{path: {operator: value}}`
pub(super) fn test(path: &str, operator: &str, value: impl Into<OwnedValue>) -> DocBuf {
    Builder::new().with(path, Builder::new().with(operator, value).finish()).finish()
}

fn find_equalities(filter: Doc<'_>, scope: &Scope, found: &mut Vec<DocBuf>) {
    for (name, value) in filter.fields() {
        let operands = Vec::from_iter(value.as_array().into_iter().flat_map(Doc::values));
        match (name, &operands[..]) {
            (b"$expr", _) => find_equalities(value.as_document().unwrap_or(Doc::EMPTY), scope, found),
            (b"$and", all) => all
                .iter()
                .filter_map(|one| one.as_document())
                .for_each(|one| find_equalities(one, scope, found)),
            (b"$eq", &[a, b]) => found.extend(equality(a, b, scope).or_else(|| equality(b, a, scope))),
            _ => {}
        }
    }
}

/// A filter that holds wherever the two expressions are equal.
fn equality(field: Value<'_>, other: Value<'_>, scope: &Scope) -> Option<DocBuf> {
    let path = field.as_str()?.strip_prefix('$').filter(|path| !path.contains('$'))?;
    let other = Expression::parse(other, scope).ok()?;
    let value = other.constant()?.into_value()?;
    let reads_alike = !matches!(value.as_value().kind(), Kind::Array | Kind::Undefined | Kind::Regex);
    reads_alike.then(|| test(path, "$eq", value))
}
