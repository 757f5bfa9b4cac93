//! What `hint` and `$natural` ask of an answer.
//!
//! In MongoDB a hint chooses the plan, and so shows in two ways: the answer has only the documents that the
//! index holds, and without a sort it comes in the index's order. Both are kept here, whatever the route.

use std::sync::Arc;

use dynaport_layout::Table;
use dynaport_mql::order::compare;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, Collation, Error, ID_INDEX, IndexSpec, Number, Statement};

use super::bounds::order_of_index;
use super::{OrderSource, ReadPlan, RowOrder};
use crate::context::CollectionInfo;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    /// From a hint or from a sort.
    Natural {
        descending: bool,
    },
    IndexName(String),
    KeyPattern(DocBuf),
}

impl Hint {
    /// That of a statement, which may be given as its sort. `None` too if MongoDB would refuse it.
    pub fn of(statement: &Statement) -> Option<Self> {
        let parsed = match statement {
            Statement::Aggregate(aggregation) => Self::parse(aggregation.hint.as_ref(), Doc::EMPTY),
            other => {
                other.query().map_or(Ok(None), |query| Self::parse(query.hint.as_ref(), query.sort.as_doc()))
            }
        };
        parsed.ok()?
    }

    pub(super) fn parse(hint: Option<&OwnedValue>, sort: Doc<'_>) -> Result<Option<Self>, Error> {
        let natural = |pattern| natural_direction(pattern).map(|descending| Self::Natural { descending });
        let hint = match hint.map(OwnedValue::as_value).map(|hint| (hint.as_document(), hint.as_str())) {
            None => None,
            Some((Some(pattern), _)) if pattern.is_empty() => None,
            Some((Some(pattern), _)) => natural(pattern).or_else(|| Some(Self::KeyPattern(pattern.into()))),
            Some((None, Some(name))) => Some(Self::IndexName(name.into())),
            Some((None, None)) => {
                return Err(Error::new(Code::FailedToParse, "Hint must be a string or an object"));
            }
        };
        match (hint, natural_direction(sort).map(|descending| Self::Natural { descending })) {
            (Some(hint), Some(sort)) if hint != sort => {
                Err(Error::new(Code::BadValue, "a $natural sort allows only the same $natural hint"))
            }
            (hint, sort) => Ok(hint.or(sort)),
        }
    }

    fn names(&self, name: &str, key_pattern: Doc<'_>) -> bool {
        match self {
            Self::Natural { .. } => false,
            Self::IndexName(hinted) => hinted == name,
            Self::KeyPattern(hinted) => {
                compare(Value::from(hinted.as_doc()), key_pattern.into(), &Collation::SIMPLE).is_eq()
            }
        }
    }
}

/// A sort by `$natural` is a hint, and no sort.
pub(super) fn without_natural(sort: Doc<'_>) -> Doc<'_> {
    if natural_direction(sort).is_some() { Doc::EMPTY } else { sort }
}

/// Whether a sort or a hint is `{$natural: -1}`, if it is that or `{$natural: 1}`.
fn natural_direction(pattern: Doc<'_>) -> Option<bool> {
    let direction = pattern.get("$natural").filter(|_| pattern.fields().count() == 1)?;
    match Number::whole(direction)? {
        1 => Some(false),
        -1 => Some(true),
        _ => None,
    }
}

/// Gives the read the order and the subset that its hint implies, or its collection if that is capped.
pub(crate) fn apply_hint(read: &mut ReadPlan, collection: CollectionInfo<'_>) -> Result<(), Error> {
    let capped = collection.is_capped.then_some(Hint::Natural { descending: false });
    let Some(hint) = read.hint.clone().or(capped) else { return Ok(()) };
    let collation = read.order.collation().clone();
    let takes_order = read.order.is_empty() && read.shows_order;
    if let Hint::Natural { descending } = hint {
        if takes_order {
            read.set_order(RowOrder::by_id(descending, &collation, OrderSource::Insertion));
        }
        return Ok(());
    }
    let (index, key_pattern) = hinted_index(collection.table, &hint)?;
    if takes_order
        && let Some(order) = order_of_index(&index, key_pattern.as_doc(), &read.operation.filter, &collation)?
    {
        read.set_order(order);
    }
    read.subset = (!index.is_total()).then(|| Arc::new(index));
    Ok(())
}

/// The index, and its key pattern.
fn hinted_index(table: &Table, hint: &Hint) -> Result<(IndexSpec, DocBuf), Error> {
    let by_id = Builder::new().with("_id", 1).finish();
    if hint.names(ID_INDEX, by_id.as_doc()) {
        return Ok((IndexSpec::on_id(table.collation().clone()), by_id));
    }
    let mut named = (table.plan().declared_indexes()).filter(|index| {
        !index.definition.is_hidden() && hint.names(&index.name, index.definition.key_pattern())
    });
    match (named.next(), named.next()) {
        (Some(index), None) => (index.definition.spec())
            .map(|spec| (spec.clone(), index.definition.key_pattern().into()))
            .map_err(|cause| Error::not_implemented(format_args!("a hint of this index: {cause}"))),
        (None, _) => {
            Err(Error::new(Code::BadValue, "hint provided does not correspond to an existing index"))
        }
        _ => Err(Error::new(Code::IndexNotFound, "the hint matches several indexes; give one's name")),
    }
}
