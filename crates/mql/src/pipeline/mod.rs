//! Aggregation pipelines.

mod reshape;

pub use reshape::Reshape;

use crate::Code;
use crate::expression::{Result, fail};
use crate::raw::Value;

/// A stage's name and its argument.
fn split_stage(stage: Value<'_>) -> Result<(std::borrow::Cow<'_, str>, Value<'_>)> {
    let Some(stage) = stage.as_document() else {
        fail!(Code::TypeMismatch, "Each element of the 'pipeline' array must be an object");
    };
    let mut fields = stage.fields();
    match (fields.next(), fields.next()) {
        (Some((name, argument)), None) => Ok((String::from_utf8_lossy(name), argument)),
        _ => fail!(40323, "A pipeline stage specification object must contain exactly one field."),
    }
}
