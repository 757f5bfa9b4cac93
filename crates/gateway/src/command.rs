//! What the gateway knows about a command before it runs it.

use dynaport_mql::raw::{Builder, Value, View};
use dynaport_mql::{Code, Error};
use futures::future::BoxFuture;

use crate::Result;
use crate::arguments::Arguments;
use crate::request::Request;

/// Gives the reply's fields, but for `ok`.
type Handler = for<'a> fn(&'a Request<'a>) -> BoxFuture<'a, Result<Builder>>;

#[derive(Debug)]
pub struct Command {
    /// Its name, and then any other spellings.
    pub names: &'static [&'static str],
    pub access: Access,
    pub in_transaction: InTransaction,
    /// Those beyond [`Options::COMMON`].
    pub options: Options,
    pub(crate) run: Handler,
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

impl Command {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    /// Refuses a command with a field that it would not honour.
    pub(crate) fn check(&self, arguments: Arguments<'_>) -> Result<()> {
        for (name, value) in arguments.fields().skip(1) {
            let options = if Options::COMMON.lists(name) { &Options::COMMON } else { &self.options };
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
        ],
        ignored: &["comment", "$clusterTime"],
        refused: &[],
        nested: &[
            (
                "readConcern",
                Self {
                    honoured: &["level", "afterClusterTime"],
                    ignored: &["provenance"],
                    refused: &["atClusterTime"],
                    nested: &[],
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

    fn lists(&self, name: &[u8]) -> bool {
        has(self.honoured, name) || has(self.ignored, name)
    }

    fn check_field(&self, owner: &str, name: &[u8], value: Value<'_>) -> Result<()> {
        let shown = || String::from_utf8_lossy(name);
        if has(self.honoured, name) {
            self.check_nested(name, value)
        } else if has(self.refused, name) {
            match value.view() {
                View::Bool(false) | View::Null => Ok(()),
                _ => Err(Error::not_implemented(format_args!("the option `{}` of `{owner}`", shown()))),
            }
        } else if has(self.ignored, name) || has(self.ignored, b"*") {
            Ok(())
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
            // Whoever reads it says which type it should have.
            _ => Ok(()),
        }
    }
}

fn has(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|listed| listed.as_bytes() == name)
}
