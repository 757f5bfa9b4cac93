//! The condition and the update of one write, in DynamoDB's expression language.
//!
//! Names and values only ever enter as placeholders, so no user's text is read as an expression.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Attribute, names};

/// It serializes to the members of a request. The default requires nothing and changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Expression {
    #[serde(rename = "ConditionExpression", skip_serializing_if = "String::is_empty")]
    condition: String,
    #[serde(rename = "UpdateExpression", skip_serializing_if = "String::is_empty")]
    update: String,
    #[serde(rename = "ExpressionAttributeNames", skip_serializing_if = "BTreeMap::is_empty")]
    names: BTreeMap<String, String>,
    #[serde(rename = "ExpressionAttributeValues", skip_serializing_if = "BTreeMap::is_empty")]
    values: BTreeMap<String, Attribute>,
}

impl Expression {
    /// DynamoDB's limit on the text of a condition, and on that of an update.
    const MAX_BYTES: usize = 4096;

    /// Requires that there is no such item.
    pub fn absent() -> Self {
        Self::default().and_text(names::PARTITION_KEY, None)
    }

    /// Requires that there is such an item.
    pub fn present() -> Self {
        let mut expression = Self::default();
        let key = expression.name(names::PARTITION_KEY);
        expression.require(format!("attribute_exists({key})"));
        expression
    }

    /// Also requires that an attribute has this text or, for `None`, is absent.
    pub fn and_text(mut self, attribute: &str, text: Option<&str>) -> Self {
        let name = self.name(attribute);
        let condition = match text {
            Some(text) => format!("{name} = {}", self.text(text)),
            None => format!("attribute_not_exists({name})"),
        };
        self.require(condition);
        self
    }

    /// Also requires that an attribute is absent, or less than the value.
    pub fn and_below(mut self, attribute: &str, value: Attribute) -> Self {
        let (name, value) = (self.name(attribute), self.value(value));
        self.require(format!("(attribute_not_exists({name}) OR {name} < {value})"));
        self
    }

    /// Also passes if there is no such item.
    pub fn or_absent(mut self) -> Self {
        let key = self.name(names::PARTITION_KEY);
        self.condition = format!("(attribute_not_exists({key}) OR {})", self.condition);
        self
    }

    /// The placeholder for an attribute's name. DynamoDB refuses one that goes unused.
    pub fn name(&mut self, attribute: &str) -> String {
        if let Some((placeholder, _)) = self.names.iter().find(|(_, known)| *known == attribute) {
            return placeholder.clone();
        }
        let placeholder = format!("#n{}", self.names.len());
        self.names.insert(placeholder.clone(), attribute.into());
        placeholder
    }

    /// The placeholder for a value.
    pub fn value(&mut self, value: Attribute) -> String {
        let placeholder = format!(":v{}", self.values.len());
        self.values.insert(placeholder.clone(), value);
        placeholder
    }

    pub fn text(&mut self, text: &str) -> String {
        self.value(Attribute::Text(text.into()))
    }

    /// Adds a condition that must hold with the others. One that has an `OR` needs its own brackets.
    pub fn require(&mut self, condition: impl AsRef<str>) {
        self.condition += if self.condition.is_empty() { "" } else { " AND " };
        self.condition += condition.as_ref();
    }

    /// Adds an assignment. What it reads is the item as it was before any of them.
    pub fn set(&mut self, target: &str, value: &str) {
        self.update += if self.update.is_empty() { "SET " } else { ", " };
        self.update += &format!("{target} = {value}");
    }

    /// Adds an assignment of a value to an attribute.
    pub fn assign(&mut self, attribute: &str, value: Attribute) {
        let (name, value) = (self.name(attribute), self.value(value));
        self.set(&name, &value);
    }

    /// Adds the removal of an attribute. No assignment may follow.
    pub fn remove(&mut self, attribute: &str) {
        let name = self.name(attribute);
        let separator = match self.update.contains("REMOVE") {
            true => ", ",
            false if self.update.is_empty() => "REMOVE ",
            false => " REMOVE ",
        };
        self.update += &format!("{separator}{name}");
    }

    pub fn fits(&self) -> bool {
        self.condition.len().max(self.update.len()) <= Self::MAX_BYTES
    }
}
