//! MongoDB's Stable API: `apiVersion`, `apiStrict` and `apiDeprecationErrors`. Version 1 deprecates nothing.

use super::Result;
use super::arguments::Arguments;
use super::reports::REPORT_STAGES;
use super::spec::CommandSpec;
use crate::raw::{Doc, Value};
use crate::{Code, Error};

pub(super) fn check(spec: &CommandSpec, arguments: Arguments<'_>) -> Result<()> {
    let (is_strict, deprecation) =
        (arguments.strict_boolean("apiStrict")?, arguments.strict_boolean("apiDeprecationErrors")?);
    match arguments.text("apiVersion")? {
        Some("1") if is_strict == Some(true) => match excluded(spec, arguments)? {
            Some(what) => {
                let message = format!("Provided apiStrict:true, but {what} is not in API Version 1");
                Err(Error::new(Code::APIStrictError, message))
            }
            None => Ok(()),
        },
        Some("1") => Ok(()),
        Some(other) => Err(Error::new(Code::APIVersionError, format!("Cannot accept API version {other}"))),
        None if is_strict.or(deprecation).is_some() => {
            Err(Error::new(Code(4886600), "Provided apiStrict or apiDeprecationErrors without apiVersion"))
        }
        None => Ok(()),
    }
}

/// Names the first thing in the command that version 1 lacks.
fn excluded(spec: &CommandSpec, arguments: Arguments<'_>) -> Result<Option<String>> {
    let command = String::from_utf8_lossy(arguments.fields().next().map_or(b"", |(name, _)| name));
    let Some(lacking) = spec.stable_api.filter(|_| command == spec.name()) else {
        return Ok(Some(format!("the command {command}")));
    };
    if let Some(option) = lacking.iter().find(|option| arguments.value(option).is_some()) {
        return Ok(Some(format!("the option {command}.{option}")));
    }
    let inner = |doc: Doc<'_>, name, test: fn(Doc<'_>) -> bool| {
        doc.get(name).and_then(Value::as_document).is_some_and(test)
    };
    let is_text =
        |index: &Doc<'_>| inner(*index, "key", |key| key.values().any(|kind| kind.as_str() == Some("text")));
    let shows_more = |stage: &Doc<'_>| {
        inner(*stage, "$collStats", |asked| asked.fields().any(|(name, _)| name != b"count"))
    };
    let expands_events =
        |stage: &Doc<'_>| inner(*stage, "$changeStream", |asked| asked.get("showExpandedEvents").is_some());
    Ok(match &*command {
        "createIndexes" if arguments.documents("indexes")?.iter().flatten().any(is_text) => {
            Some("a text index".into())
        }
        "aggregate" if arguments.documents("pipeline")?.iter().flatten().any(shows_more) => {
            Some("$collStats with any option but count".into())
        }
        "aggregate" if arguments.documents("pipeline")?.iter().flatten().any(expands_events) => {
            Some("showExpandedEvents".into())
        }
        "aggregate" => {
            let first = arguments.documents("pipeline")?.and_then(|stages| stages.first().copied());
            let report =
                REPORT_STAGES.iter().find(|name| first.is_some_and(|first| first.get(name).is_some()));
            report.map(|name| format!("the stage {name}"))
        }
        _ => None,
    })
}
