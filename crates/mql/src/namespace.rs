//! The full name of a collection.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A database and a collection, written `db.collection`. Only the collection's name may hold dots.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Namespace {
    pub database: String,
    pub collection: String,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a namespace; write it as database.collection")]
pub struct InvalidNamespace(String);

impl Namespace {
    /// Whether MongoDB takes this as a database's name.
    pub fn is_valid_database(name: &str) -> bool {
        (1..=63).contains(&name.len()) && !name.contains(['/', '\\', '.', ' ', '"', '$', '\0'])
    }

    /// Whether MongoDB takes the collection's name, and the length of the whole.
    pub fn has_valid_collection(&self) -> bool {
        let name = &self.collection;
        !name.is_empty()
            && !name.starts_with('.')
            && !name.contains(['$', '\0'])
            && self.database.len() + 1 + name.len() <= 255
    }

    /// Whether only the server itself may write to it.
    pub fn is_reserved(&self) -> bool {
        self.collection.starts_with("system.") && !matches!(&*self.collection, "system.js" | "system.profile")
    }

    /// Whether it holds the server's own data, and not an application's.
    pub fn is_internal(&self) -> bool {
        matches!(self.database.as_str(), "admin" | "config" | "local")
            || self.collection.starts_with("system.")
    }

    /// What MongoDB calls the namespace of `{aggregate: 1}`.
    pub fn without_collection(database: &str) -> Self {
        Self::new(database, "$cmd.aggregate")
    }

    /// Whether it stands for a command on a whole database.
    pub fn is_database(&self) -> bool {
        self.collection.starts_with("$cmd")
    }

    pub fn new(database: impl Into<String>, collection: impl Into<String>) -> Self {
        Self { database: database.into(), collection: collection.into() }
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.database, self.collection))
    }
}

impl FromStr for Namespace {
    type Err = InvalidNamespace;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('.') {
            Some((database, collection)) if !database.is_empty() && !collection.is_empty() => {
                Ok(Self::new(database, collection))
            }
            _ => Err(InvalidNamespace(text.to_owned())),
        }
    }
}

impl TryFrom<String> for Namespace {
    type Error = InvalidNamespace;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Namespace> for String {
    fn from(namespace: Namespace) -> Self {
        namespace.to_string()
    }
}
