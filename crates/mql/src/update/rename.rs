//! `$rename`, which is in the tree twice: at its source field and at its target field.

use super::apply::UpdateTarget;
use super::container::{ValueChange, position};
use super::tree::{POSITIONAL, identifier};
use crate::operand::{bad_value, quoted, text};
use crate::raw::{Doc, Value, View};
use crate::{Code, Error};

pub(super) fn target(operand: Value<'_>) -> Result<&[u8], Error> {
    match operand.view() {
        View::String(path) if !path.contains(&0) => Ok(path),
        _ => Err(bad_value(format!(
            "The 'to' field for $rename must be a field's name, not {}",
            quoted(operand)
        ))),
    }
}

pub(super) fn check(source: &[&[u8]], target: &[&[u8]]) -> Result<(), Error> {
    let problem = if source.starts_with(target) || target.starts_with(source) {
        "must not be on the same path"
    } else if source.iter().chain(target).any(|name| *name == POSITIONAL || identifier(name).is_some()) {
        "may not be dynamic"
    } else {
        return Ok(());
    };
    let (source, target) = (source.join(&b'.'), target.join(&b'.'));
    Err(bad_value(format!(
        "The source and target field for $rename {problem}: {} to {}",
        text(&source),
        text(&target)
    )))
}

/// The change at the target. No other operator can touch the source, so the old document still tells what it holds.
pub(super) fn change_at_target(
    root: Doc<'_>,
    source: &[u8],
    target: &UpdateTarget<'_>,
) -> Result<ValueChange, Error> {
    let mut value = Value::from(root);
    let mut is_in_array = false;
    for name in source.split(|&byte| byte == b'.') {
        let child = match (value.view(), position(name)) {
            (View::Document(doc), _) => doc.field(name),
            (View::Array(elements), Some(position)) => {
                is_in_array = true;
                elements.values().nth(position)
            }
            _ => {
                let (name, source) = (text(name), text(source));
                let message =
                    format!("cannot use the part ({name} of {source}) to traverse {}", quoted(value));
                return Err(Error::new(Code::PathNotViable, message));
            }
        };
        let Some(child) = child else { return Ok(ValueChange::Keep) };
        value = child;
    }
    if is_in_array || target.is_in_array() {
        return Err(bad_value(format!(
            "$rename cannot move an array element: '{}' to '{target}'",
            text(source)
        )));
    }
    Ok(ValueChange::Set(value.into()))
}
