//! `$fill`, which stands for a `$setWindowFields` and a `$set`.

use super::window::Window;
use super::{PipelinePosition, Stage, stage};
use crate::expression::{NamedArguments, OPTIONAL, Result, fail};
use crate::operand::text;
use crate::raw::{Builder, Doc, OwnedValue, Value};
use crate::{Code, Scope};

pub(super) fn parse(argument: Value<'_>, scope: &Scope) -> Result<Vec<Stage>> {
    #[rustfmt::skip]
    const FILL: NamedArguments = NamedArguments::new(9, 40415, &[
        ("output", 40414), ("sortBy", OPTIONAL), ("partitionBy", OPTIONAL), ("partitionByFields", OPTIONAL),
    ]);
    let given = FILL.read("$fill", argument)?;
    let Some(output) = given[0].and_then(Value::as_document) else {
        fail!(Code::TypeMismatch, "'output' must be an object")
    };
    let (mut by_method, mut by_value) = (Builder::new(), Builder::new());
    for (field, rule) in output.fields() {
        let Some(rule) = rule.as_document() else {
            fail!(6050200, "Each fill output specification must be an object")
        };
        let current = OwnedValue::from(&*format!("${}", text(field)));
        match (rule.get("method").map(Value::as_str), rule.get("value")) {
            _ if rule.fields().count() != 1 => {
                fail!(6050203, "Exactly one of 'method' and 'value' must be specified")
            }
            (Some(Some("locf")), _) => {
                by_method.push_document(field, |function| function.push("$locf", current.as_value()))
            }
            (Some(Some("linear")), _) => {
                by_method.push_document(field, |function| function.push("$linearFill", current.as_value()))
            }
            (_, Some(value)) => {
                by_value.push_document(field, |rule| rule.push_array("$ifNull", [current.as_value(), value]))
            }
            (Some(_), _) => fail!(6050202, "Method must be either locf or linear"),
            _ => fail!(Code::IDLUnknownField, "a fill output has no field but 'method' or 'value'"),
        }
    }
    let partition = match (given[2], given[3]) {
        (Some(_), Some(_)) => {
            fail!(6050204, "Maximum one of 'partitionBy' and 'partitionByFields' can be specified")
        }
        (key, fields) => fields.map(key_of_fields).transpose()?.or(key.map(OwnedValue::from)),
    };
    let mut stages = Vec::new();
    if !by_method.is_empty() {
        let window =
            Builder::new().with("output", by_method.finish()).finish().with_field("sortBy", given[1]);
        let window = window.with_field("partitionBy", partition.as_ref().map(OwnedValue::as_value));
        stages = Window::parse("$fill", window.as_doc().into(), scope)?;
    }
    let mut set =
        stage::parse("$set", by_value.finish().as_doc().into(), scope, PipelinePosition::default())?;
    if let Stage::Reshape(reshape) = &mut set {
        reshape.names = Vec::from_iter(stages.is_empty().then(|| "$fill".into()));
    }
    Ok(stages.into_iter().chain([set]).collect())
}

/// An expression that is the same for documents that agree in these fields.
fn key_of_fields(fields: Value<'_>) -> Result<OwnedValue> {
    let mut key = Builder::new();
    for (number, field) in names(fields)?.into_iter().enumerate() {
        key = key.with(number.to_string(), &*format!("${field}"));
    }
    Ok(key.finish().into())
}

/// `partitionByFields`.
pub(super) fn names(fields: Value<'_>) -> Result<Vec<&str>> {
    let names = fields.as_array().map(Doc::values).and_then(|names| names.map(Value::as_str).collect());
    names.ok_or_else(|| {
        crate::Error::new(Code::TypeMismatch, "'partitionByFields' must be an array of strings")
    })
}
