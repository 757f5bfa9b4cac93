//! `collMod` of an index's `prepareUnique`, `unique` and `forceNonUnique`.
//!
//! A unique index has other entries than a plain one, so the index is dropped and built again. `prepareUnique` builds
//! it as unique, and so cannot begin while there are duplicates. `unique` then only changes what it is called.

use dynaport_catalog::Definition;
use dynaport_layout::plan::IndexPlan;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, ID_INDEX, options};

use super::specification::DeclaredIndex;
use super::{indexes, refuse};
use crate::Result;

pub(super) const OPTIONS: [&str; 3] = ["prepareUnique", "unique", "forceNonUnique"];

/// Gives the fields of the reply. An index that has to be built again is left in [`Definition::redeclared`].
pub(super) fn change(next: &mut Definition, change: Doc<'_>) -> Result<DocBuf> {
    let [prepares, converts, relaxes] = OPTIONS.map(|name| change.get(name).map(options::is_true));
    let which = change.get("name").or(change.get("keyPattern")).unwrap_or(Value::NULL);
    let existing = DeclaredIndex::all_in(&next.plan)?;
    let index = indexes::find(&existing, which)?;
    let [is_prepared, is_unique, _] = OPTIONS.map(|name| options::flag(index.listed().as_doc(), name));
    let (reply, is_id) = (Builder::new(), index.name == ID_INDEX);
    let (wanted, reply): (&[&str], _) = match (prepares, converts, relaxes) {
        (_, Some(false), _) | (.., Some(false)) => {
            return refuse(Code::BadValue, "'unique' and 'forceNonUnique' can only be true");
        }
        (Some(_), ..) if change.fields().count() > 2 => {
            return refuse(Code::InvalidOptions, "'prepareUnique' must be changed alone");
        }
        (_, Some(_), Some(_)) => {
            return refuse(Code::InvalidOptions, "'unique' and 'forceNonUnique' exclude each other");
        }
        (_, Some(_), _) if !is_prepared && !is_unique && !is_id => {
            return refuse(
                Code::InvalidOptions,
                "Cannot make index unique with 'prepareUnique=false'. Run collMod to set it first.",
            );
        }
        (_, Some(_), _) if is_prepared => (&["unique"], reply.with("unique_new", true)),
        (.., Some(_)) if is_unique => (&[], reply.with("forceNonUnique_new", true)),
        (Some(wanted), ..) if wanted != is_prepared && !is_unique && !is_id => (
            if wanted { &["prepareUnique", "unique"] } else { &[] },
            reply.with("prepareUnique_old", is_prepared).with("prepareUnique_new", wanted),
        ),
        _ => return Ok(reply.finish()),
    };
    let with = |names: &[&str]| {
        let plain =
            OPTIONS.iter().fold(index.definition.clone(), |plain, name| plain.with_option(name, None));
        names.iter().fold(plain, |all, name| all.with_option(name, Some(OwnedValue::from(true).as_value())))
    };
    let definition = with(wanted);
    if converts.is_some() {
        next.plan
            .indexes
            .iter_mut()
            .filter(|other| other.name == index.name)
            .for_each(|other| other.definition = definition.clone());
    } else {
        *next = next.drop_indexes(|name| name == index.name)?;
        next.declare_index(&index.name, &definition)?;
        next.redeclared = [index.definition.clone(), definition]
            .map(|form| IndexPlan::unplaced(index.name.clone(), form))
            .into();
    }
    Ok(reply.finish())
}
