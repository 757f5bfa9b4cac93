//! The requests that a migration is made of, answered straight from the rows.
//!
//! Each function returns `None`, having changed nothing, for a request that is invalid or has an
//! option that it does not know. dynoxide then answers it.

mod batch_get;
mod batch_write;
mod scan;

use dynoxide::Result;
use serde::Deserialize;

use super::Engine;
use super::names::Names;
use crate::Operation;

pub(super) fn answer(
    engine: &Engine,
    operation: Operation,
    body: &[u8],
    names: &mut Names,
) -> Result<Option<String>> {
    // Checking the whole body at once spares the parser from checking each string.
    let Ok(body) = str::from_utf8(body) else { return Ok(None) };
    match operation {
        Operation::BatchWriteItem => if_plain(body, |request| batch_write::answer(engine, request, names)),
        Operation::BatchGetItem => if_plain(body, |request| batch_get::answer(engine, request, names)),
        Operation::Scan => if_plain(body, |request| scan::answer(engine, request, names)),
        _ => Ok(None),
    }
}

fn if_plain<'a, R: Deserialize<'a>>(
    body: &'a str,
    answer: impl FnOnce(R) -> Result<Option<String>>,
) -> Result<Option<String>> {
    serde_json::from_str(body).map_or(Ok(None), answer)
}

/// A valid `ReturnConsumedCapacity`, in the form that dynoxide's functions take.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct CapacityDetail(Option<String>);

impl TryFrom<String> for CapacityDetail {
    type Error = String;

    fn try_from(detail: String) -> std::result::Result<CapacityDetail, String> {
        match detail.as_str() {
            "NONE" => Ok(CapacityDetail(None)),
            "TOTAL" | "INDEXES" => Ok(CapacityDetail(Some(detail))),
            _ => Err(detail),
        }
    }
}

/// Appends an element to a JSON array or object whose closing bracket is still to come.
fn push_element(json: &mut String, element: &str) {
    if !json.ends_with(['[', '{']) {
        json.push(',');
    }
    json.push_str(element);
}

/// Appends a member, if it has a value, to an object whose closing brace is still to come.
fn push_member(json: &mut String, name: &str, value: Option<impl serde::Serialize>) -> Result<()> {
    if let Some(value) = value {
        push_element(json, &format!(r#""{name}":{}"#, super::to_json(&value)?));
    }
    Ok(())
}
