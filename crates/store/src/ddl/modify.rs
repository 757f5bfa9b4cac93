//! `collMod`: validation, a view's definition, and an index's lifetime, visibility or uniqueness.

use dynaport_catalog::{Definition, Phase};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, Error, ID_INDEX, Namespace, options};

use super::create::{define_view, options_of};
use super::options::{OF_VIEWS, normalize};
use super::specification::{DeclaredIndex, LIFETIME, read_lifetime};
use super::{indexes, not_found, refuse, required, write_definition, wrong_type};
use super::{kinds, uniqueness};
use crate::catalog_cache::{Decision, Snapshot};
use crate::{Result, Store};

const OF_CAPPED: [(&str, &str); 2] = [("cappedSize", "size"), ("cappedMax", "max")];
const OF_COLLECTIONS: [&str; 5] =
    ["validator", "validationLevel", "validationAction", "changeStreamPreAndPostImages", "index"];

impl Store {
    /// Takes the fields of `collMod`, and gives those of its reply.
    pub async fn modify(&self, namespace: &Namespace, changes: Doc<'_>) -> Result<DocBuf> {
        let is_dry = options::flag(changes, "dryRun");
        let changes = without_nulls(changes).with_field("dryRun", None);
        let index = changes
            .get("index")
            .map(|index| index.as_document().ok_or_else(|| wrong_type("index", "an object", index)));
        let index = index.transpose()?.map(without_nulls).unwrap_or_default();
        let changes = changes.as_doc();
        if is_dry
            && (index.get("unique").is_none()
                || index.as_doc().fields().count() > 2
                || changes.fields().count() > 1)
        {
            return refuse(
                Code::InvalidOptions,
                "dry run mode requires an index modification with unique: true, and no other",
            );
        } else if changes.get("index").is_some()
            && index.get("name").is_some() == index.get("keyPattern").is_some()
        {
            return refuse(Code::InvalidOptions, "Must specify either index name or key pattern");
        } else if index.as_doc().fields().count() == 1 {
            return refuse(Code::InvalidOptions, "no expireAfterSeconds, hidden or unique field");
        }
        let decide = |snapshot: &Snapshot| {
            let old = options_of(snapshot, namespace)?.ok_or_else(|| not_found(namespace))?;
            let is_view = snapshot.contents.views.contains_key(namespace);
            let options = changed_options(&old, changes, is_view)?;
            if is_view {
                return define_view(
                    snapshot,
                    namespace,
                    &normalize("collMod", options.as_doc())?,
                    DocBuf::default(),
                );
            }
            let now = required(snapshot, namespace)?;
            let mut next = now.clone();
            if options != old {
                next.plan.options = Some(write_definition(&options));
                next.plan = next.plan.with_implied_expiry();
            }
            let mut reply = Builder::new();
            if index.get(LIFETIME).or(index.get("hidden")).is_some() {
                reply.extend(change_index(&mut next, index.as_doc())?.as_doc());
            }
            if uniqueness::OPTIONS.iter().any(|name| index.get(name).is_some()) {
                reply.extend(uniqueness::change(&mut next, index.as_doc())?.as_doc());
            }
            if is_dry || next == *now {
                return Ok(Decision::unchanged(if is_dry { DocBuf::default() } else { reply.finish() }));
            }
            let next = match next.redeclared.is_empty() {
                true => indexes::building(now, next),
                false => next.with_phase(Phase::Retiring { indexes: now.plan.indexes.clone() }),
            };
            let next = self.0.catalog_cache.with_event(next, "modify", namespace, changes.into());
            Ok(Decision::redefine(next, reply.finish()))
        };
        self.0.catalog_cache.define(&[namespace], decide).await.map_err(|error| match error.code {
            Code::DuplicateKey => {
                Error { message: format!("remove the duplicates first: {error}"), code: Code(359), ..error }
            }
            _ => error,
        })
    }
}

fn without_nulls(fields: Doc<'_>) -> DocBuf {
    let given = fields.fields().filter(|(_, value)| *value != Value::NULL);
    given.fold(Builder::new(), |given, (name, value)| given.with(name, value)).finish()
}

fn changed_options(old: &DocBuf, changes: Doc<'_>, is_view: bool) -> Result<DocBuf> {
    let mut options = old.clone();
    for (name, value) in changes.fields() {
        let name = &*String::from_utf8_lossy(name);
        if let Some((_, limit)) = OF_CAPPED.iter().find(|(option, _)| *option == name) {
            if !options::flag(old.as_doc(), "capped") {
                return refuse(Code::InvalidOptions, "Collection must be capped");
            }
            options = normalize("collMod", options.with_field(limit, Some(value)).as_doc())?;
            continue;
        }
        let kept = match (OF_VIEWS.contains(&name), OF_COLLECTIONS.contains(&name)) {
            (true, _) if is_view => Some(OwnedValue::from(value)),
            (true, _) => {
                return refuse(Code::InvalidOptions, format!("option only supported on a view: {name}"));
            }
            (_, true) if is_view => {
                return refuse(Code::InvalidOptions, format!("option not supported on a view: {name}"));
            }
            (_, true) if name == "index" => continue,
            (_, true) if old.get(kinds::TIMESERIES).is_some() => {
                return refuse(
                    Code::InvalidOptions,
                    format!("option not supported on a time series: {name}"),
                );
            }
            (_, true) => normalize("collMod", Builder::new().with(name, value).finish().as_doc())?
                .get(name)
                .map(OwnedValue::from),
            _ if [kinds::TIMESERIES, LIFETIME].contains(&name) => {
                options = kinds::modified(&options, name, value)?;
                continue;
            }
            _ => {
                return refuse(
                    Code::IDLUnknownField,
                    format!("BSON field 'collMod.{name}' is an unknown field."),
                );
            }
        };
        options = options.with_field(name, kept.as_ref().map(OwnedValue::as_value));
    }
    if changes.get("validator").is_some() {
        for (name, default) in [("validationLevel", "strict"), ("validationAction", "error")] {
            let default = OwnedValue::from(default);
            options = options.with_field(name, options.get(name).or(Some(default.as_value())));
        }
    }
    Ok(options)
}

/// Gives the old and the new value of what changes.
fn change_index(definition: &mut Definition, change: Doc<'_>) -> Result<DocBuf> {
    let which = change.get("name").or(change.get("keyPattern")).unwrap_or(Value::NULL);
    let existing = DeclaredIndex::all_in(&definition.plan)?;
    let DeclaredIndex { name, definition: old } = indexes::find(&existing, which)?;
    let Some(index) = definition.plan.indexes.iter_mut().find(|index| index.name == *name) else {
        let code = if change.get(LIFETIME).is_some() { Code::InvalidOptions } else { Code::BadValue };
        return refuse(code, format!("the index {ID_INDEX} can neither be hidden nor expire documents"));
    };

    let mut reply = Builder::new();
    if let Some(lifetime) = change.get(LIFETIME) {
        let seconds = read_lifetime(lifetime, Code::InvalidOptions)?;
        if !old.spec().is_ok_and(|spec| spec.fields.len() == 1 && spec.as_computed().is_none()) {
            return refuse(Code::InvalidOptions, "only an ordinary index on one field can expire documents");
        }
        if let Some(seconds) = options::integer(old.as_doc(), LIFETIME)? {
            reply = reply.with("expireAfterSeconds_old", seconds);
        }
        reply = reply.with("expireAfterSeconds_new", i64::from(seconds));
        index.definition = index.definition.with_option(LIFETIME, Some(OwnedValue::from(seconds).as_value()));
    }
    let [was_hidden, is_hidden] = [old.as_doc(), change].map(|options| options::flag(options, "hidden"));
    if change.get("hidden").is_some() && is_hidden != was_hidden {
        reply = reply.with("hidden_old", was_hidden).with("hidden_new", is_hidden);
        index.definition =
            index.definition.with_option("hidden", is_hidden.then_some(OwnedValue::from(true).as_value()));
    }
    Ok(reply.finish())
}
