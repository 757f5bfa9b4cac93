//! What `hint` and `$natural` ask of an answer.
//!
//! In MongoDB a hint chooses the plan, and so shows in two ways: the answer has only the documents that the
//! index holds, and without a sort it comes in the index's order. Both are kept here, whatever the route.

use std::sync::Arc;

use dynaport_mql::order::{Class, compare};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{
    Code, Collation, Comparison, Condition, Error, IndexField, IndexSpec, Number, Operation, Sort, Test,
    Verb, options,
};

use crate::catalog_cache::CollectionMeta;
use crate::{Query, Result};

const NATURAL: &str = "$natural";

#[derive(Default)]
pub(super) struct Hinted {
    /// A sparse or partial index, which leaves documents out.
    pub subset: Option<IndexSpec>,
    /// Only for a command that has no sort of its own, and whose outcome can show an order.
    pub order: Option<ImpliedOrder>,
}

#[derive(Clone)]
pub(super) struct ImpliedOrder {
    pub fields: Vec<IndexField>,
    pub collation: Collation,
    pub source: OrderSource,
}

#[derive(Clone)]
pub(super) enum OrderSource {
    Index(Arc<IndexBounds>),
    /// `$natural`, or a capped collection. No order of insertion is stored, and only ObjectIds can stand for it.
    Natural,
}

/// The part of an index that MongoDB would walk. An array's place in the order is that of its first element
/// within these bounds, which need not be its least.
pub(super) struct IndexBounds {
    /// For each field of the order, what a value has to pass.
    tests: Vec<Vec<Test>>,
    collation: Collation,
}

/// Whether a sort or a hint is `{$natural: -1}`, if it is that or `{$natural: 1}`.
pub(super) fn natural_direction(pattern: Doc<'_>) -> Option<bool> {
    let direction = pattern.get(NATURAL).filter(|_| pattern.fields().count() == 1)?;
    match Number::whole(direction)? {
        1 => Some(false),
        -1 => Some(true),
        _ => None,
    }
}

impl Hinted {
    pub fn new(
        meta: &CollectionMeta,
        query: &Query,
        operation: &Operation,
        collation: &Collation,
    ) -> Result<Self> {
        let hint = query.hint.as_ref().map(OwnedValue::as_value).filter(|hint| *hint != Doc::EMPTY.into());
        let pattern = hint.and_then(Value::as_document);
        let (sorted, hinted) = (natural_direction(query.sort.as_doc()), pattern.and_then(natural_direction));
        if hint.is_some() && sorted.is_some() && sorted != hinted {
            return Err(Error::new(Code::BadValue, "a $natural sort allows only the same $natural hint"));
        }
        let is_ordered = operation.sort.is_empty() && can_show_order(operation);
        let by_id = |descending, source| {
            let mut fields = IndexSpec::on_id(Collation::SIMPLE).fields;
            fields[0].descending = descending;
            let order = is_ordered.then(|| ImpliedOrder { fields, collation: collation.clone(), source });
            Ok(Self { subset: None, order })
        };
        let hint = match (sorted.or(hinted), hint) {
            (Some(descending), _) => return by_id(descending, OrderSource::Natural),
            (None, Some(hint)) => hint,
            (None, None) if options::flag(meta.options.as_doc(), "capped") => {
                return by_id(false, OrderSource::Natural);
            }
            (None, None) => return Ok(Self::default()),
        };
        let index = named(meta, hint)?;
        let spec = IndexSpec::parse(index.as_doc())
            .map_err(|cause| Error::not_implemented(format_args!("a hint of this index: {cause}")))?;
        let order = if is_ordered { order_of(index.as_doc(), &spec, operation, collation)? } else { None };
        Ok(Self { subset: Some(spec).filter(|spec| !spec.is_total()), order })
    }
}

impl ImpliedOrder {
    pub fn is_by_id(&self) -> bool {
        self.fields.iter().all(|field| field.path.names() == ["_id"])
    }

    pub fn sort(&self) -> Result<Sort> {
        let add = |pattern: Builder, field: &IndexField| {
            pattern.with(field.path.to_string(), if field.descending { -1 } else { 1 })
        };
        Sort::parse(self.fields.iter().fold(Builder::new(), add).finish().as_doc(), &self.collation)
    }
}

impl IndexBounds {
    pub fn contain(&self, key: &[Value<'_>]) -> bool {
        let stands_to = |value: Value<'_>, comparison: Comparison, operand: &OwnedValue| {
            Class::of(value) == Class::of(operand.as_value())
                && comparison.admits(compare(value, operand.as_value(), &self.collation))
        };
        let passes = |value: Value<'_>, test: &Test| match test {
            Test::Compare(comparison, operand) => stands_to(value, *comparison, operand),
            Test::In(operands) => operands.iter().any(|operand| stands_to(value, Comparison::Equal, operand)),
            _ => true,
        };
        key.iter().zip(&self.tests).all(|(value, tests)| tests.iter().all(|test| passes(*value, test)))
    }
}

/// A count does not, nor a write to every match.
fn can_show_order(operation: &Operation) -> bool {
    match operation.verb {
        Verb::Count | Verb::Distinct => false,
        Verb::Update | Verb::Delete => operation.limit.is_some(),
        _ => true,
    }
}

fn named(meta: &CollectionMeta, hint: Value<'_>) -> Result<DocBuf> {
    let member = if hint.as_document().is_some() { "key" } else { "name" };
    let mut indexes = meta.declared_indexes();
    indexes.retain(|index| {
        !options::flag(index.as_doc(), "hidden")
            && index.get(member).is_some_and(|value| compare(value, hint, &Collation::SIMPLE).is_eq())
    });
    match <[_; 1]>::try_from(indexes) {
        Ok([index]) => Ok(index),
        Err(none) if none.is_empty() => {
            Err(Error::new(Code::BadValue, "hint provided does not correspond to an existing index"))
        }
        Err(_) => Err(Error::new(Code::IndexNotFound, "the hint matches several indexes; give one's name")),
    }
}

/// `None` if the filter leaves each of the index's fields only one value.
fn order_of(
    index: Doc<'_>,
    spec: &IndexSpec,
    operation: &Operation,
    collation: &Collation,
) -> Result<Option<ImpliedOrder>> {
    let conjuncts = operation.filter.conjuncts();
    // An index bounds no strings that it compares otherwise than the filter does.
    let is_bound = |value: Value<'_>| match Class::of(value) {
        Class::Array | Class::MinKey | Class::MaxKey => false,
        Class::Text | Class::Document => spec.collation == *collation,
        _ => true,
    };
    let (mut fields, mut tests) = (Vec::new(), Vec::new());
    let kinds = index.get("key").and_then(Value::as_document).unwrap_or(Doc::EMPTY).values();
    for (field, kind) in spec.fields.iter().zip(kinds) {
        let on_field = conjuncts.iter().filter_map(|condition| match condition {
            Condition::Field(path, test) if *path == field.path => Some(test),
            _ => None,
        });
        let bounding = on_field.filter(|test| match test {
            Test::Compare(_, operand) => is_bound(operand.as_value()),
            Test::In(operands) => operands.iter().all(|operand| is_bound(operand.as_value())),
            _ => false,
        });
        let bounding = Vec::from_iter(bounding.cloned());
        if bounding.iter().any(|test| test.values().is_some_and(|values| values.len() <= 1)) {
            continue;
        }
        if kind.as_str() == Some("hashed") {
            return Err(Error::not_implemented("the order of a hinted hashed index; add a sort"));
        }
        fields.push(field.clone());
        tests.push(bounding);
    }
    let collation = spec.collation.clone();
    let source = OrderSource::Index(IndexBounds { tests, collation: collation.clone() }.into());
    Ok((!fields.is_empty()).then_some(ImpliedOrder { fields, collation, source }))
}
