//! An update's operators, arranged by the paths that they change.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::filters::ArrayFilters;
use super::operator::UpdateOperator;
use super::rename;
use crate::insert::too_deep;
use crate::operand::{bad_value, failed_to_parse, quoted, text};
use crate::operators::{self, is_among};
use crate::raw::{Doc, MAX_DEPTH, Value};
use crate::{Code, Error, Scope, work};

/// The name in a path that stands for the element that the filter matched.
pub(super) const POSITIONAL: &[u8] = b"$";

pub(super) type Branches = BTreeMap<Box<[u8]>, UpdateTree>;

#[derive(Clone, Debug)]
pub(super) enum UpdateTree {
    Leaf(Arc<UpdateOperator>),
    /// By name or position.
    Fields(Branches),
    /// By the identifier in `$[id]`, which is empty for `$[]`.
    Elements(Branches),
}

impl UpdateTree {
    pub fn parse(update: Doc<'_>, filters: &ArrayFilters, scope: &Scope) -> Result<Self, Error> {
        let mut tree = Self::Fields(Branches::new());
        let mut used = BTreeSet::new();
        for (name, operands) in update.fields() {
            let operands = operands_of(name, operands)?;
            for (path, operand) in operands.fields() {
                work::charge(path.len() + operand.as_bytes().len())?;
                let names = split(path)?;
                if name == b"$rename" {
                    tree.insert(&names, UpdateOperator::RenameAway)?;
                    let target = split(rename::target(operand)?)?;
                    rename::check(&names, &target)?;
                    tree.insert(&target, UpdateOperator::RenameFrom(path.into()))?;
                    continue;
                }
                tree.insert(&names, UpdateOperator::parse(&text(name), operand, scope)?)?;
                for id in names.iter().filter_map(|name| identifier(name)).filter(|id| !id.is_empty()) {
                    filters.require(id, path)?;
                    used.insert(id);
                }
            }
        }
        filters.check_used(&used).map(|()| tree)
    }

    pub fn is_positional(&self) -> bool {
        match self {
            Self::Leaf(_) => false,
            Self::Fields(branches) | Self::Elements(branches) => {
                branches.contains_key(POSITIONAL) || branches.values().any(Self::is_positional)
            }
        }
    }

    /// Adds another tree's changes, or gives `None` if the two change one value.
    pub fn merge(&mut self, other: Self) -> Option<()> {
        let ((Self::Fields(ours), Self::Fields(theirs)) | (Self::Elements(ours), Self::Elements(theirs))) =
            (self, other)
        else {
            return None;
        };
        for (name, branch) in theirs {
            match ours.entry(name) {
                Entry::Occupied(mut shared) => shared.get_mut().merge(branch)?,
                Entry::Vacant(free) => drop(free.insert(branch)),
            }
        }
        Some(())
    }

    fn insert(&mut self, names: &[&[u8]], operator: UpdateOperator) -> Result<(), Error> {
        let path = || text(&names.join(&b'.')).into_owned();
        // MongoDB reports a leading `$[id]` only after errors in the operand, unlike a leading `$`.
        if identifier(names[0]).is_some() {
            return Err(bad_value(format!(
                "Cannot have an array filter in the first position in path '{}'",
                path()
            )));
        }
        let chain =
            names.iter().rfold(Self::Leaf(Arc::new(operator)), |below, name| match identifier(name) {
                Some(id) => Self::Elements([(id.into(), below)].into()),
                None => Self::Fields([((*name).into(), below)].into()),
            });
        self.merge(chain).ok_or_else(|| conflict(&path()))
    }
}

pub(super) fn conflict(path: &str) -> Error {
    let message =
        format!("Updating the path '{path}' would create a conflict with another part of the update");
    Error::new(Code::ConflictingUpdateOperators, message)
}

/// The `id` of `$[id]`.
pub(super) fn identifier(name: &[u8]) -> Option<&[u8]> {
    name.strip_prefix(b"$[")?.strip_suffix(b"]")
}

fn operands_of<'a>(operator: &[u8], operands: Value<'a>) -> Result<Doc<'a>, Error> {
    if !is_among(operators::UPDATE, operator) {
        return Err(failed_to_parse(format!(
            "Unknown modifier: {}. Expected a valid update modifier or pipeline-style update specified as an array",
            text(operator)
        )));
    }
    operands.as_document().ok_or_else(|| {
        failed_to_parse(format!(
            "Modifiers operate on fields, but {} was given {}",
            text(operator),
            quoted(operands)
        ))
    })
}

fn split(path: &[u8]) -> Result<Vec<&[u8]>, Error> {
    let names = Vec::from_iter(path.split(|&byte| byte == b'.').take(MAX_DEPTH + 1));
    let path = text(path);
    if names.len() > MAX_DEPTH {
        Err(too_deep())
    } else if names.iter().any(|name| name.is_empty()) {
        let message = format!("The update path '{path}' contains an empty field name, which is not allowed.");
        Err(Error::new(Code::EmptyFieldName, message))
    } else if names.iter().filter(|name| **name == POSITIONAL).count() > 1 {
        Err(bad_value(format!("Too many positional (i.e. '$') elements found in path '{path}'")))
    } else if names[0] == POSITIONAL {
        Err(bad_value(format!("Cannot have a positional element in the first position in path '{path}'")))
    } else {
        Ok(names)
    }
}
