//! The `updateDescription` of a change event.
//!
//! It depends on how the update was written. Operators report what they aimed at: `{$set: {a: {b: 1}}}` gives `a`, and
//! `{$set: {"a.b": 1}}` gives `a.b`. A pipeline reports the difference, at the depth where that is shortest.

use std::collections::HashMap;

use crate::operand::first_name;
use crate::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};

/// The bytes that MongoDB's encoding of a difference takes beside its values.
const DOCUMENT_OVERHEAD: usize = 5;
const SECTION_OVERHEAD: usize = 8;
const ARRAY_OVERHEAD: usize = 9;
const ENTRY_OVERHEAD: usize = 15;

/// `None` if MongoDB reports the change as a replacement.
pub fn describe_update(update: Value<'_>, before: Doc<'_>, after: Doc<'_>) -> Option<DocBuf> {
    let mut changes = Vec::new();
    match update.view() {
        View::Document(operators) if first_name(operators).is_some_and(|name| name.starts_with(b"$")) => {
            let targets = targets(operators);
            by_targets(&Vec::from_iter(&targets), &[], (before.into(), after.into()), &mut changes);
        }
        View::Array(_) => {
            let size = by_size(&[], (before.into(), after.into()), &mut changes)?;
            (size + ENTRY_OVERHEAD < after.as_bytes().len()).then_some(())?;
        }
        _ => return None,
    }
    Some(describe(&changes))
}

/// A path in an operator.
struct Target<'a> {
    names: Vec<&'a [u8]>,
    appends: bool,
}

/// One step of a path: a name, and whether it is a position in an array.
type Step<'a> = (&'a [u8], bool);

enum Change<'a> {
    Set(Value<'a>),
    Removed,
    Truncated(usize),
}

type Changes<'a> = Vec<(Vec<Step<'a>>, Change<'a>)>;

fn targets(operators: Doc<'_>) -> Vec<Target<'_>> {
    let mut targets = Vec::new();
    for (operator, operands) in operators.fields() {
        for (path, operand) in operands.as_document().into_iter().flat_map(Doc::fields) {
            let new_name = operand.as_str().filter(|_| operator == b"$rename").map(str::as_bytes);
            targets.extend([path].into_iter().chain(new_name).map(|path| Target {
                names: path.split(|byte| *byte == b'.').collect(),
                appends: matches!(operator, b"$push" | b"$addToSet"),
            }));
        }
    }
    targets
}

/// The members of two documents, or of two arrays.
fn members<'a>((before, after): (Value<'a>, Value<'a>)) -> Option<(Doc<'a>, Doc<'a>)> {
    before.as_document().zip(after.as_document()).or(before.as_array().zip(after.as_array()))
}

fn below<'a>(path: &[Step<'a>], name: &'a [u8], parent: Value<'_>) -> Vec<Step<'a>> {
    [path, &[(name, parent.kind() == Kind::Array)]].concat()
}

fn by_targets<'a>(
    targets: &[&Target<'_>],
    path: &[Step<'a>],
    values: (Value<'a>, Value<'a>),
    changes: &mut Changes<'a>,
) {
    let is_appended = |(old, new): (Doc<'_>, Doc<'_>)| {
        let mut new = new.values();
        !old.is_empty() && old.values().all(|kept| new.next() == Some(kept))
    };
    let hit = targets.iter().find(|target| target.names.len() == path.len());
    let is_entered = |pair: &_| hit.is_none_or(|target| target.appends && is_appended(*pair));
    let Some((before, after)) = members(values).filter(is_entered) else {
        return changes.push((path.to_vec(), Change::Set(values.1)));
    };
    let is_positional =
        |target: &&Target<'_>| target.names.get(path.len()).is_some_and(|step| step.starts_with(b"$["));
    if targets.iter().any(is_positional)
        && before.values().zip(after.values()).filter(|(old, new)| old != new).count() > 1
    {
        return changes.push((path.to_vec(), Change::Set(values.1)));
    }
    let mut old = HashMap::<_, _>::from_iter(before.fields());
    for (name, value) in after.fields() {
        let leads_here = |target: &&Target<'_>| {
            target.names.get(path.len()).is_some_and(|step| *step == name || step.starts_with(b"$"))
        };
        match old.remove(name) {
            Some(was) if was == value => {}
            // It only pads an array up to the position that was set.
            None if hit.is_none() && values.1.kind() == Kind::Array && !targets.iter().any(leads_here) => {}
            Some(was) => {
                let targets = Vec::from_iter(targets.iter().copied().filter(leads_here));
                by_targets(&targets, &below(path, name, values.1), (was, value), changes);
            }
            None => changes.push((below(path, name, values.1), Change::Set(value))),
        }
    }
    let removed = before.fields().filter(|(name, _)| old.contains_key(name));
    changes.extend(removed.map(|(name, _)| (below(path, name, values.1), Change::Removed)));
}

/// Gives the size of the difference. `None` if the value can only be replaced.
fn by_size<'a>(
    path: &[Step<'a>],
    values: (Value<'a>, Value<'a>),
    changes: &mut Changes<'a>,
) -> Option<usize> {
    let ((before, after), is_array) = (members(values)?, values.1.kind() == Kind::Array);
    let (mut old, mut size) = (before.fields(), if is_array { ARRAY_OVERHEAD } else { DOCUMENT_OVERHEAD });
    let names = HashMap::<_, _>::from_iter(after.fields());
    // Whether there are updates, insertions and removals.
    let mut sections = [false; 3];
    // As soon as a field is out of its old order, it and all that follow count as inserted.
    let mut is_in_order = true;
    for (name, value) in after.fields() {
        let was = is_in_order.then(|| old.find(|(old, _)| *old == name)).flatten();
        is_in_order = was.is_some();
        if was.is_some_and(|(_, was)| was == value) {
            continue;
        }
        let (path, undone, whole) = (below(path, name, values.1), changes.len(), value.as_bytes().len());
        size += name.len()
            + 2
            + match was.and_then(|(_, was)| by_size(&path, (was, value), changes)) {
                Some(inner) if inner < whole => inner + 1,
                _ => {
                    changes.truncate(undone);
                    changes.push((path, Change::Set(value)));
                    sections[usize::from(was.is_none())] |= !is_array;
                    whole + usize::from(is_array)
                }
            };
    }
    for (name, _) in before.fields().filter(|(name, _)| !names.contains_key(name)) {
        if is_array {
            changes.push((path.to_vec(), Change::Truncated(names.len())));
            return Some(size + 7);
        }
        changes.push((below(path, name, values.1), Change::Removed));
        (size, sections[2]) = (size + name.len() + 3, true);
    }
    Some(size + SECTION_OVERHEAD * sections.into_iter().filter(|is_used| *is_used).count())
}

fn describe(changes: &Changes<'_>) -> DocBuf {
    let (mut updated, mut removed, mut truncated, mut ambiguous) =
        (Builder::new(), Vec::new(), Vec::new(), Builder::new());
    for (path, change) in changes {
        let dotted = Vec::from_iter(path.iter().map(|(name, _)| *name)).join(&b'.');
        match change {
            Change::Set(value) => updated.push(&dotted, *value),
            Change::Removed => removed.push(OwnedValue::string(&dotted)),
            Change::Truncated(size) => {
                let entry =
                    Builder::new().with("field", OwnedValue::string(&dotted)).with("newSize", *size as i32);
                truncated.push(OwnedValue::from(entry.finish()));
            }
        }
        let is_ambiguous = |(depth, (name, is_position)): (usize, &Step<'_>)| {
            name.contains(&b'.')
                || depth > 0 && !is_position && !name.is_empty() && name.iter().all(u8::is_ascii_digit)
        };
        if path.iter().enumerate().any(is_ambiguous) {
            let step = |(name, is_position): &Step<'_>| {
                let position = str::from_utf8(name).ok().and_then(|digits| digits.parse::<i32>().ok());
                position.filter(|_| *is_position).map_or_else(|| OwnedValue::string(name), OwnedValue::from)
            };
            ambiguous
                .push_array(&dotted, Vec::from_iter(path.iter().map(step)).iter().map(OwnedValue::as_value));
        }
    }
    let mut description = Builder::new().with("updatedFields", updated.finish());
    description.push_array("removedFields", removed.iter().map(OwnedValue::as_value));
    description.push_array("truncatedArrays", truncated.iter().map(OwnedValue::as_value));
    description.with("disambiguatedPaths", ambiguous.finish()).finish()
}
