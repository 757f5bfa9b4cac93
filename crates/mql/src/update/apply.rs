//! Walking a tree of operators beside a document.

use std::borrow::Cow;
use std::fmt;

use super::container::{Array, ObjectEditor, ValueChange, position};
use super::filters::ArrayFilters;
use super::operator::UpdateOperator;
use super::tree::{Branches, POSITIONAL, UpdateTree, conflict};
use super::{check_top_level_name, immutable_id, rename};
use crate::insert::timestamp;
use crate::operand::{bad_value, quoted, text};
use crate::raw::{Doc, DocBuf, Value, View};
use crate::{Code, Error, Scope, work};

/// One application of an update to one document.
pub(super) struct Application<'a> {
    pub root: Doc<'a>,
    pub filters: &'a ArrayFilters,
    /// The array position that `$` stands for.
    pub position: Option<usize>,
    /// Whether the document is being made by an upsert.
    pub inserts: bool,
    /// Whether it is one of many that the update changes.
    pub is_one_of_many: bool,
    pub scope: &'a Scope,
}

/// The location in the document that a path leads to. It prints as the path.
#[derive(Clone, Copy)]
pub(super) struct UpdateTarget<'a> {
    parent: Option<&'a UpdateTarget<'a>>,
    name: &'a [u8],
    pub found: Existing<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Existing<'a> {
    Value(Value<'a>),
    Missing,
    /// The path has met this value, which cannot hold what comes next.
    Blocked(Value<'a>),
}

impl<'a> From<Option<Value<'a>>> for Existing<'a> {
    fn from(value: Option<Value<'a>>) -> Self {
        value.map_or(Self::Missing, Self::Value)
    }
}

impl<'a> UpdateTarget<'a> {
    pub fn value(&self) -> Option<Value<'a>> {
        if let Existing::Value(value) = self.found { Some(value) } else { None }
    }

    pub fn is_in_array(&self) -> bool {
        self.parent
            .is_some_and(|parent| parent.value().and_then(Value::as_array).is_some() || parent.is_in_array())
    }

    pub fn check_viable(&self) -> Result<(), Error> {
        let Existing::Blocked(obstacle) = self.found else { return Ok(()) };
        Err(Error::new(
            Code::PathNotViable,
            format!("Cannot create field '{self}' in element {}", quoted(obstacle)),
        ))
    }

    fn child(&'a self, name: &'a [u8], found: impl Into<Existing<'a>>) -> Self {
        Self { parent: Some(self), name, found: found.into() }
    }
}

impl fmt::Display for UpdateTarget<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parent.map_or(Ok(()), |parent| write!(f, "{parent}."))?;
        f.write_str(&text(self.name))
    }
}

type Step<'t> = (Cow<'t, [u8]>, Cow<'t, UpdateTree>);

impl Application<'_> {
    /// `None` if no operator had anything to do.
    pub fn run(&self, tree: &UpdateTree) -> Result<Option<DocBuf>, Error> {
        let UpdateTree::Fields(branches) = tree else {
            unreachable!("every path starts with a field's name")
        };
        self.document(self.root, branches, None)
    }

    fn change(&self, tree: &UpdateTree, place: &UpdateTarget<'_>) -> Result<ValueChange, Error> {
        // Under `$[]` a step is repeated for each element, and its operand may be of any size.
        work::checkpoint()?;
        let branches = match tree {
            UpdateTree::Leaf(operator) => return self.leaf(operator, place),
            UpdateTree::Elements(branches) => return self.elements(branches, place),
            UpdateTree::Fields(branches) => branches,
        };
        let doc = match place.found {
            Existing::Missing => Doc::EMPTY,
            Existing::Value(value) if let View::Document(doc) = value.view() => doc,
            Existing::Value(value) if let View::Array(_) = value.view() => {
                return self.array(value, branches, place);
            }
            // The path cannot go on inside this value. Most operators fail for that, so the leaves are still
            // visited.
            Existing::Value(obstacle) | Existing::Blocked(obstacle) => {
                for (name, tree) in self.steps(branches, Some(place))? {
                    self.change(&tree, &place.child(&name, Existing::Blocked(obstacle)))?;
                }
                return Ok(ValueChange::Keep);
            }
        };
        Ok(self
            .document(doc, branches, Some(place))?
            .map_or(ValueChange::Keep, |doc| ValueChange::Set(doc.into())))
    }

    fn leaf(&self, operator: &UpdateOperator, place: &UpdateTarget<'_>) -> Result<ValueChange, Error> {
        let change = match operator {
            UpdateOperator::SetOnInsert(_) if !self.inserts => ValueChange::Keep,
            UpdateOperator::Timestamp(_) if self.is_one_of_many => ValueChange::Set(timestamp(self.scope)),
            UpdateOperator::RenameFrom(source) => rename::change_at_target(self.root, source, place)?,
            _ => operator.apply(place, &self.scope.collation)?,
        };
        match change {
            ValueChange::Set(value)
                if place.value() == Some(value.as_value()) && !operator.rewrites(value.as_value()) =>
            {
                Ok(ValueChange::Keep)
            }
            ValueChange::Set(_) => place.check_viable().map(|()| change),
            _ => Ok(change),
        }
    }

    fn document(
        &self,
        doc: Doc<'_>,
        branches: &Branches,
        parent: Option<&UpdateTarget<'_>>,
    ) -> Result<Option<DocBuf>, Error> {
        let steps = self.steps(branches, parent)?;
        let mut object =
            ObjectEditor::new(doc, |name| branches.contains_key(name) || branches.contains_key(POSITIONAL));
        for (name, tree) in &steps {
            let place = UpdateTarget { parent, name, found: object.get(name).into() };
            let change = self.change(tree, &place)?;
            if parent.is_none() {
                self.check_top_level(tree, &place, &change)?;
            }
            object.change(name, change)?;
        }
        Ok(object.finish())
    }

    /// A name that starts with `$` may be upserted, and what is inside it may be changed.
    fn check_top_level(
        &self,
        tree: &UpdateTree,
        place: &UpdateTarget<'_>,
        change: &ValueChange,
    ) -> Result<(), Error> {
        let is_passed_through = place.value().is_some() && !matches!(tree, UpdateTree::Leaf(_));
        match change {
            ValueChange::Keep => Ok(()),
            _ if place.name == b"_id" && place.value().is_some() => Err(immutable_id()),
            ValueChange::Set(_) if !self.inserts && !is_passed_through => check_top_level_name(place.name),
            _ => Ok(()),
        }
    }

    fn array(
        &self,
        value: Value<'_>,
        branches: &Branches,
        place: &UpdateTarget<'_>,
    ) -> Result<ValueChange, Error> {
        let mut array = Array::new(value.as_array().unwrap_or(Doc::EMPTY));
        for (name, tree) in self.steps(branches, Some(place))? {
            let position = position(&name);
            let found = position.map_or(Existing::Blocked(value), |position| array.get(position).into());
            let change = self.change(&tree, &place.child(&name, found))?;
            position.map_or(Ok(()), |position| array.change(position, change))?;
        }
        Ok(array.finish())
    }

    /// `$[]` and `$[id]`.
    fn elements(&self, branches: &Branches, place: &UpdateTarget<'_>) -> Result<ValueChange, Error> {
        let Some(elements) = place.value().and_then(Value::as_array) else {
            return Err(bad_value(match place.value() {
                Some(value) => {
                    format!("Cannot apply array updates to non-array element {place}: {}", quoted(value))
                }
                None => {
                    format!("The path '{place}' must exist in the document in order to apply array updates.")
                }
            }));
        };
        let mut array = Array::new(elements);
        for (position, (key, element)) in elements.fields().enumerate() {
            let place = place.child(key, Some(element));
            let mut selected: Option<Cow<'_, UpdateTree>> = None;
            for (id, tree) in branches {
                work::charge(element.as_bytes().len())?;
                match (self.filters.selects(id, element)?, &mut selected) {
                    (false, _) => {}
                    (true, None) => selected = Some(Cow::Borrowed(tree)),
                    (true, Some(earlier)) => {
                        earlier.to_mut().merge(tree.clone()).ok_or_else(|| conflict(&place.to_string()))?;
                    }
                }
            }
            if let Some(tree) = selected {
                array.change(position, self.change(&tree, &place)?)?;
            }
        }
        Ok(array.finish())
    }

    /// The branches with `$` resolved, in the order that new fields take: by name, but numbers by value.
    fn steps<'t>(
        &self,
        branches: &'t Branches,
        place: Option<&UpdateTarget<'_>>,
    ) -> Result<Vec<Step<'t>>, Error> {
        let named = branches.iter().filter(|(name, _)| &name[..] != POSITIONAL);
        let mut steps = Vec::from_iter(named.map(|(name, tree)| (Cow::from(&name[..]), Cow::Borrowed(tree))));
        if let Some((tree, place)) = branches.get(POSITIONAL).zip(place) {
            let position = self.position.ok_or_else(|| {
                bad_value("The positional operator did not find the match needed from the query.")
            })?;
            let name = position.to_string().into_bytes();
            match steps.binary_search_by(|(other, _)| other[..].cmp(&name)) {
                Ok(same) => {
                    let merged = steps[same].1.to_mut().merge(tree.clone());
                    merged.ok_or_else(|| conflict(&format!("{place}.{position}")))?;
                }
                Err(gap) => steps.insert(gap, (name.into(), Cow::Borrowed(tree))),
            }
        }
        sort_numbers(&mut steps);
        Ok(steps)
    }
}

/// Puts the names that are numbers in order among themselves, and leaves the others where they are.
fn sort_numbers(steps: &mut [Step<'_>]) {
    let is_number = |name: &[u8]| name.iter().all(u8::is_ascii_digit) && !matches!(name, [b'0', _, ..]);
    let positions = Vec::from_iter((0..steps.len()).filter(|&place| is_number(&steps[place].0)));
    let mut numbered = Vec::from_iter(positions.iter().map(|&place| steps[place].clone()));
    numbered.sort_by_key(|(name, _)| name.len());
    positions.into_iter().zip(numbered).for_each(|(place, step)| steps[place] = step);
}
