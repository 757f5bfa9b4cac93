//! What `create` and `collMod` take.

use dynaport_mql::pipeline::Pipeline;
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value, View};
use dynaport_mql::{Code, Collation, Error, Namespace, Number, Scope, Unenforced, locales, options};

use super::specification::DeclaredIndex;
use super::{refuse, wrong_type};
use crate::Result;
use crate::catalog_cache::Validator;

/// In the order in which MongoDB lists them.
const KEPT: [&str; 9] = [
    "viewOn",
    "pipeline",
    "changeStreamPreAndPostImages",
    "storageEngine",
    "indexOptionDefaults",
    "validator",
    "validationLevel",
    "validationAction",
    "collation",
];
const MAX_CAPPED_BYTES: i64 = 1 << 50;
pub(super) const OF_VIEWS: [&str; 2] = ["viewOn", "pipeline"];

/// The options as `listCollections` will give them.
pub(crate) fn normalize(command: &str, given: Doc<'_>) -> Result<DocBuf> {
    for (name, value) in given.fields() {
        let name = &*String::from_utf8_lossy(name);
        let is_on = options::flag(given, name);
        match name {
            "autoIndexId" if !is_on => {
                return Err(Error::not_implemented("a collection without an `_id` index"));
            }
            "capped"
                if !matches!(value.kind(), Kind::Bool | Kind::Null) && Number::of(value.view()).is_none() =>
            {
                return Err(wrong_type(name, "a boolean", value));
            }
            "capped" | "timeseries" | "clusteredIndex" | "encryptedFields" | "size" | "max"
            | "expireAfterSeconds" => {}
            "idIndex" | "autoIndexId" | "flags" => {}
            _ if KEPT.contains(&name) => {}
            _ => {
                return refuse(
                    Code::IDLUnknownField,
                    format!("BSON field '{command}.{name}' is an unknown field."),
                );
            }
        }
    }

    let is_view = given.get("viewOn").is_some();
    let mut kept = Builder::new();
    kept.extend(super::kinds::normalize(given)?.as_doc());
    if options::flag(given, "capped") {
        let cap = cap(given)?;
        // As in MongoDB, a view takes these and ignores them.
        kept = if is_view { kept } else { cap };
    } else if ["size", "max"].iter().any(|name| given.get(name).is_some_and(|value| value != Value::NULL)) {
        return refuse(
            Code::InvalidOptions,
            "the 'capped' field needs to be true when 'size' or 'max' is present",
        );
    }
    for name in KEPT {
        let Some(value) = given.get(name).filter(|value| *value != Value::NULL) else {
            if is_view && name == "pipeline" {
                kept.push(name, OwnedValue::array([]).as_value());
            }
            continue;
        };
        let document = || value.as_document().ok_or_else(|| wrong_type(name, "an object", value));
        let text = || value.as_str().ok_or_else(|| wrong_type(name, "a string", value));
        match name {
            "viewOn" if text()?.is_empty() => return refuse(Code::BadValue, "'viewOn' cannot be empty"),
            "pipeline" if !is_view => {
                return refuse(Code::InvalidOptions, "'pipeline' requires 'viewOn' to also be specified");
            }
            "pipeline" => check_pipeline(value)?,
            "validationLevel" if ["off", "strict", "moderate"].contains(&text()?) => {}
            "validationAction" if ["error", "warn"].contains(&text()?) => {}
            "validationLevel" | "validationAction" => {
                let message = format!(
                    "Enumeration value '{}' for field '{command}.{name}' is not a valid value.",
                    text()?
                );
                return refuse(Code::BadValue, message);
            }
            "viewOn" => {}
            "collation" if let Err(error) = locales::check_fields(document()?) => return Err(error),
            "changeStreamPreAndPostImages" if !has_images(document()?)? => continue,
            _ if document()?.is_empty() => continue,
            "collation" => {
                let collation = Collation::spelled_out(document()?)?;
                collation.into_iter().for_each(|collation| kept.push(name, collation.as_doc().into()));
                continue;
            }
            _ => {}
        }
        if !is_view || OF_VIEWS.contains(&name) {
            kept.push(name, value);
        }
    }
    let kept = kept.finish();
    Validator::in_options(kept.as_doc())?;
    if let Some(unenforced) = Unenforced::of_collection(given).into_iter().next() {
        return Err(unenforced.into());
    }
    if let Some(index) = given.get("idIndex").filter(|index| *index != Value::NULL) {
        DeclaredIndex::check_id_index(index, kept.get("collation"))?;
    }
    Ok(kept)
}

/// `capped`, `size` and `max`.
fn cap(given: Doc<'_>) -> Result<Builder> {
    let limit = |name| {
        let value = given.get(name).filter(|value| *value != Value::NULL);
        value.map(|value| Number::whole(value).ok_or_else(|| wrong_type(name, "a number", value))).transpose()
    };
    let narrowed = |limit: i64| i32::try_from(limit).map_or(OwnedValue::from(limit), OwnedValue::from);
    let kept = match limit("size")? {
        None => return refuse(Code::InvalidOptions, "the 'size' field is required when 'capped' is true"),
        Some(size @ 1..=MAX_CAPPED_BYTES) => Builder::new().with("capped", true).with("size", narrowed(size)),
        Some(_) => return refuse(Code::BadValue, "BSON field 'size' must be from 1 byte to 1 PB"),
    };
    match limit("max")? {
        None => Ok(kept),
        Some(..=0) => Ok(kept.with("max", i32::MAX)),
        Some(most) => match i32::try_from(most) {
            Ok(most) => Ok(kept.with("max", most)),
            Err(_) => refuse(Code::BadValue, "BSON field 'max' must be less than 2^31"),
        },
    }
}

fn has_images(option: Doc<'_>) -> Result<bool> {
    if option.fields().any(|(name, _)| name != b"enabled") {
        return refuse(Code::IDLUnknownField, "changeStreamPreAndPostImages has no field but 'enabled'");
    }
    let Some(enabled) = option.get("enabled").filter(|enabled| *enabled != Value::NULL) else {
        return refuse(Code::IDLFailedToParse, "changeStreamPreAndPostImages needs the field 'enabled'");
    };
    match enabled.view() {
        View::Bool(is_enabled) => Ok(is_enabled),
        _ => Err(wrong_type("enabled", "a boolean", enabled)),
    }
}

fn check_pipeline(pipeline: Value<'_>) -> Result<()> {
    let mut stages = Vec::new();
    for stage in pipeline.as_array().ok_or_else(|| wrong_type("pipeline", "an array", pipeline))?.values() {
        let stage =
            stage.as_document().ok_or_else(|| wrong_type("pipeline", "an array of objects", stage))?;
        if let Some(name) = ["$out", "$merge"].iter().find(|name| stage.get(name).is_some()) {
            let message = format!(
                "The aggregation stage {name} cannot be used in a view's definition, because it writes"
            );
            return refuse(Code::OptionNotSupportedOnView, message);
        }
        if stages.is_empty() && stage.get("$documents").is_some() {
            return refuse(
                Code::InvalidNamespace,
                "$documents cannot begin a view, which reads a collection",
            );
        }
        stages.push(DocBuf::from(stage));
    }
    match Pipeline::parse(&stages, &Scope::default()) {
        // A restore may bring such a view along. Only reading it fails.
        Err(error) if error.code == Code::NotImplemented => Ok(()),
        parsed => parsed.map(drop),
    }
}

/// Whether MongoDB would create a collection of this name.
pub(super) fn check_name(namespace: &Namespace) -> Result<()> {
    let problem = if !Namespace::is_valid_database(&namespace.database) {
        "Invalid database name"
    } else if !namespace.has_valid_collection() {
        "Invalid or too long collection name"
    } else if namespace.is_reserved() {
        "Invalid system namespace"
    } else {
        return Ok(());
    };
    refuse(Code::InvalidNamespace, format!("{problem}: {namespace}"))
}
