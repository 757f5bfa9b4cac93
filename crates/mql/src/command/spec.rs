//! What is known of a command from its name: who may run it, and what becomes of each option.

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use crate::raw::{Value, View};
use crate::{Code, Error};

#[derive(Debug)]
pub struct CommandSpec {
    /// Its name, and then any other spellings.
    pub names: &'static [&'static str],
    pub category: Category,
    pub access: Access,
    pub in_transaction: InTransaction,
    /// Those beyond [`Options::COMMON`].
    pub options: Options,
    /// Set if version 1 of the Stable API has the command, under its first name. Lists the options that it lacks.
    pub(super) stable_api: Option<&'static [&'static str]>,
    pub(super) parse: fn(&CommandParser<'_>) -> Result<Body>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    /// It reads documents, and so takes any read concern. A pipeline may write them too.
    Read,
    /// It inserts, updates or deletes documents.
    Write,
    /// It lists or measures collections, databases or indexes.
    Listing,
    /// It creates, changes or drops them.
    Definition,
    /// It concerns a connection, a session, a cursor or the server.
    Other,
}

/// Who may run a command, where the gateway has users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Anyone,
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InTransaction {
    Refused,
    Allowed,
    /// It may be any command of one but the first.
    Joins,
    /// It commits or aborts one.
    Ends,
}

/// What becomes of each field of a command, or of a document within it. A field in no list is refused as unknown.
#[derive(Debug)]
pub struct Options {
    pub honoured: &'static [&'static str],
    /// These cannot change the answer. `*` stands for every other name.
    pub ignored: &'static [&'static str],
    /// These give an error that names them, unless they are false or null.
    pub refused: &'static [&'static str],
    /// The options of the documents that an honoured field holds, such as the statements in `updates`.
    pub nested: &'static [(&'static str, Options)],
}

impl CommandSpec {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Refuses a command with a field that it would not honour.
    pub(super) fn check_options(&self, arguments: Arguments<'_>) -> Result<()> {
        for (name, value) in arguments.fields().skip(1) {
            let options = if Options::COMMON.accepts(name) { &Options::COMMON } else { &self.options };
            options.check_field(self.name(), name, value)?;
        }
        for sequence in arguments.sequences() {
            let name = sequence.name.as_bytes();
            self.options.check_field(self.name(), name, Value::UNDEFINED)?;
            (sequence.documents.iter())
                .try_for_each(|&document| self.options.check_nested(name, document.into()))?;
        }
        Ok(())
    }
}

impl Options {
    pub const NONE: Self = Self { honoured: &[], ignored: &[], refused: &[], nested: &[] };

    /// What every command takes.
    pub const COMMON: Self = Self {
        honoured: &[
            "$db",
            "lsid",
            "$readPreference",
            "maxTimeMS",
            "readConcern",
            "txnNumber",
            "autocommit",
            "startTransaction",
            "writeConcern",
            "apiVersion",
            "apiStrict",
            "apiDeprecationErrors",
            "$clusterTime",
        ],
        ignored: &["comment"],
        refused: &[],
        nested: &[
            (
                "readConcern",
                Self {
                    honoured: &["level", "afterClusterTime", "atClusterTime"],
                    ignored: &["provenance"],
                    ..Self::NONE
                },
            ),
            (
                "writeConcern",
                Self {
                    honoured: &["w", "j", "fsync", "wtimeout"],
                    ignored: &["provenance", "getLastError", "wOpTime", "wElectionId"],
                    ..Self::NONE
                },
            ),
        ],
    };

    /// Whether the name is listed as honoured or as ignored.
    pub fn accepts(&self, name: &[u8]) -> bool {
        has(self.honoured, name) || has(self.ignored, name)
    }

    fn check_field(&self, owner: &str, name: &[u8], value: Value<'_>) -> Result<()> {
        let shown = || String::from_utf8_lossy(name);
        if self.accepts(name) || has(self.refused, name) {
            super::types::check(owner, name, value)?;
        }
        if has(self.honoured, name) {
            self.check_nested(name, value)
        } else if has(self.refused, name) {
            match value.view() {
                View::Bool(false) | View::Null => Ok(()),
                _ => Err(Error::not_implemented(format_args!("the option `{}` of `{owner}`", shown()))),
            }
        } else if has(self.ignored, name) || has(self.ignored, b"*") {
            self.check_nested(name, value)
        } else {
            let message = format!("BSON field '{owner}.{}' is an unknown field.", shown());
            Err(Error::new(Code::IDLUnknownField, message))
        }
    }

    fn check_nested(&self, name: &[u8], value: Value<'_>) -> Result<()> {
        let Some((owner, options)) = self.nested.iter().find(|(owner, _)| owner.as_bytes() == name) else {
            return Ok(());
        };
        match value.view() {
            View::Document(document) => {
                document.fields().try_for_each(|(name, value)| options.check_field(owner, name, value))
            }
            View::Array(list) => list.values().try_for_each(|element| self.check_nested(name, element)),
            // The command's parser reports the wrong type.
            _ => Ok(()),
        }
    }
}

fn has(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|listed| listed.as_bytes() == name)
}
