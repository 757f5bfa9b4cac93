//! A request as JSON, which can be edited alike for every operation before dynoxide reads it.

use std::collections::HashSet;

use dynoxide::{DynoxideError, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const EXPRESSIONS: [&str; 3] = ["KeyConditionExpression", "FilterExpression", "ProjectionExpression"];
pub(super) const NAMES: &str = "ExpressionAttributeNames";
pub(super) const VALUES: &str = "ExpressionAttributeValues";

#[derive(Clone, Default)]
pub(super) struct Request(pub Map<String, Value>);

impl Request {
    pub fn parse(body: &[u8]) -> Result<Request> {
        serde_json::from_slice(body).map(Request).map_err(refusal)
    }

    pub fn typed<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.0).map_err(refusal)
    }

    /// A member, or null.
    pub fn get(&self, member: &str) -> &Value {
        self.0.get(member).unwrap_or(&Value::Null)
    }

    pub fn with(mut self, member: &str, value: impl Into<Value>) -> Request {
        self.0.insert(member.to_owned(), value.into());
        self
    }

    pub fn without(mut self, member: &str) -> Request {
        self.0.remove(member);
        self
    }

    /// Adds a placeholder to `NAMES` or `VALUES`.
    pub fn defining(mut self, dictionary: &str, placeholder: &str, meaning: impl Into<Value>) -> Request {
        self.0.entry(dictionary).or_insert(Value::Null)[placeholder] = meaning.into();
        self
    }

    /// Drops an expression, and the placeholders that only it used: an unused one is an error.
    pub fn without_expression(mut self, member: &str) -> Request {
        let Some(Value::String(dropped)) = self.0.remove(member) else { return self };
        let mut unused: HashSet<&str> = placeholders(&dropped).collect();
        for placeholder in
            EXPRESSIONS.iter().filter_map(|kept| self.get(kept).as_str()).flat_map(placeholders)
        {
            unused.remove(placeholder);
        }
        for dictionary in [NAMES, VALUES] {
            if let Some(Value::Object(defined)) = self.0.get_mut(dictionary) {
                defined.retain(|placeholder, _| !unused.contains(placeholder.as_str()));
                if defined.is_empty() {
                    self.0.remove(dictionary);
                }
            }
        }
        self
    }
}

/// The `#names` and `:values` in an expression.
pub(super) fn placeholders(expression: &str) -> impl Iterator<Item = &str> {
    expression.match_indices(['#', ':']).map(|(start, _)| {
        let name = &expression[start + 1..];
        let length = name.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(name.len());
        &expression[start..=start + length]
    })
}

/// dynoxide validates while it deserialises, and tells the kind of error by a prefix on the message.
fn refusal(error: serde_json::Error) -> DynoxideError {
    use DynoxideError::{SerializationException, ValidationException};
    let message = error.to_string();
    match message.split_once(':') {
        Some(("VALIDATION" | "VALIDATION_REQUEST" | "VALIDATION_AS_READ", why)) => {
            ValidationException(why.into())
        }
        Some(("SERIALIZATION" | "SERIALIZATION_AS_READ", why)) => SerializationException(why.into()),
        _ if message.starts_with("recursion limit") => {
            ValidationException("Nesting Levels have exceeded supported limits".into())
        }
        _ if ["missing field", "unknown variant", "AttributeValue"]
            .iter()
            .any(|sign| message.contains(sign)) =>
        {
            ValidationException(message)
        }
        _ => SerializationException(message),
    }
}
