//! What `hint` and `$natural` ask of an answer.
//!
//! A hint chooses the index to read, and so shows in two ways: the answer has only the documents that the index holds,
//! and without a sort it comes in the index's order. Both are kept even where the plan does not store that index.

use std::sync::Arc;

use dynaport_layout::Table;
use dynaport_mql::order::compare;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{
    Code, Collation, ComputedIndex, Condition, Error, ID_INDEX, IndexField, IndexSpec, Number, Path, Sort,
    Statement,
};

use super::bounds::{order_of_index, order_within};
use super::{OrderSource, ReadPlan, RowOrder};
use crate::context::{CollectionInfo, is_clustered};
use crate::route::KeyBounds;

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
    read.steering.uses_hidden_indexes = collection.uses_hidden_indexes;
    let capped = collection.is_capped.then_some(Hint::Natural { descending: false });
    let hint = read.hint.clone().or(capped);
    let has_key_bounds = read.min_and_max.iter().any(|bound| !bound.as_doc().is_empty());
    if has_key_bounds && matches!(hint, None | Some(Hint::Natural { .. })) {
        return Err(Error::new(
            Code::NoQueryExecutionPlans,
            "When using min()/max() a hint of which index to use must be specified",
        ));
    }
    let Some(hint) = hint else { return Ok(()) };
    let collation = read.order.collation().clone();
    let writes_all = read.operation.change.is_some() && read.limit.is_none();
    let takes_order = read.order.is_empty() && !read.operation.ignores_order && !writes_all;
    if let Hint::Natural { descending } = hint {
        if takes_order && is_clustered(collection.table) {
            let by_id = vec![IndexField { path: Path::id(), descending }];
            read.set_order(RowOrder::new(Sort::by(by_id, &collation), OrderSource::Sort));
        } else if takes_order {
            read.set_order(RowOrder::new(
                Sort::by(Vec::new(), &collation),
                OrderSource::Insertion { descending },
            ));
            read.steering.natural = Some(descending);
        }
        return Ok(());
    }
    let (name, index, key_pattern) = hinted_index(collection.table, &hint)?;
    if let Some(computed) = index.as_computed() {
        let branches = read.operation.filter.branches(1000);
        let is_usable = match computed {
            ComputedIndex::Text(_) => false,
            ComputedIndex::Geo(_) => true,
            ComputedIndex::Wildcard(wildcard) => {
                let is_served = |test: &&Condition| {
                    matches!(test, Condition::Field(path, _)
                        if wildcard.covers(&path.to_string()) || key_pattern.get(&path.to_string()).is_some())
                };
                branches.iter().all(|branch| branch.iter().any(is_served))
            }
        };
        if has_key_bounds {
            return Err(Error::new(Code(51174), "min and max need an ordinary index"));
        } else if !is_usable {
            return Err(Error::new(Code::NoQueryExecutionPlans, "the hinted index cannot serve this query"));
        }
        // Its order is that of MongoDB's own keys, on which nothing can rely.
        read.subset = matches!(computed, ComputedIndex::Geo(_)).then(|| Arc::new(index.clone()));
        return Ok(());
    }
    read.steering.index = Some(name.into());
    if has_key_bounds {
        let [min, max] = read.min_and_max.clone();
        read.steering.key_bounds = Some(KeyBounds::new(index.clone(), min, max)?.into());
    }
    let order = match &read.steering.key_bounds {
        _ if !takes_order => None,
        Some(key_bounds) => Some(order_within(key_bounds)),
        None => order_of_index(&index, key_pattern.as_doc(), &read.operation.filter, &collation)?,
    };
    order.into_iter().for_each(|order| read.set_order(order));
    read.subset = (!index.is_total()).then(|| Arc::new(index));
    Ok(())
}

/// The index's name, its meaning and its key pattern.
fn hinted_index<'t>(table: &'t Table, hint: &Hint) -> Result<(&'t str, IndexSpec, DocBuf), Error> {
    let by_id = Builder::new().with("_id", 1).finish();
    if hint.names(ID_INDEX, by_id.as_doc()) {
        return Ok((ID_INDEX, IndexSpec::on_id(table.collation().clone()), by_id));
    }
    let mut named = (table.plan().declared_indexes()).filter(|index| {
        !index.definition.is_hidden() && hint.names(&index.name, index.definition.key_pattern())
    });
    match (named.next(), named.next()) {
        (Some(index), None) => (index.definition.spec())
            .map(|spec| (&*index.name, spec.clone(), index.definition.key_pattern().into()))
            .map_err(|cause| Error::not_implemented(format_args!("a hint of this index: {cause}"))),
        (None, _) => {
            Err(Error::new(Code::BadValue, "hint provided does not correspond to an existing index"))
        }
        _ => Err(Error::new(Code::IndexNotFound, "the hint matches several indexes; give one's name")),
    }
}
