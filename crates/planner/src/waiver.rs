//! Guarantees of MongoDB's that a design may go without, but only if the user names them.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::words::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Waiver {
    /// That no two documents have one `_id`, where the table's key is something else.
    Id,
    /// That a read sees every write that has been acknowledged.
    Consistency,
}

impl Waiver {
    pub const ALL: [Self; 2] = [Self::Id, Self::Consistency];

    /// What is lost, as a clause.
    pub fn consequence(self) -> &'static str {
        match self {
            Self::Id => "a second document with the same `_id` would be accepted",
            Self::Consistency => "a read outside a transaction could miss the latest writes",
        }
    }
}

impl fmt::Display for Waiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Id => "id",
            Self::Consistency => "consistency",
        })
    }
}

impl FromStr for Waiver {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_named = |waiver: &Self| waiver.to_string().eq_ignore_ascii_case(name.trim());
        let unknown = || format!("only {} can be waived", quoted(Self::ALL, "and"));
        Self::ALL.into_iter().find(is_named).ok_or_else(unknown)
    }
}
