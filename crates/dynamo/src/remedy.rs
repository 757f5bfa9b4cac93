//! What to do about an error, where that means changing a setting.

use std::fmt;

/// The advice that ends some messages, after a semicolon. It is in a library's terms. A program that has flags for
/// these settings names them with [`Remedy::reword`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    NameRegion,
    CheckEndpoint,
    CheckNetwork,
    ChoosePrefix,
    ReplaceTable,
    Unprotect,
    ApplyRegionsTemplate,
    ForceFailover,
    AllowDrop,
}

impl Remedy {
    const ALL: [Self; 9] = [
        Self::NameRegion,
        Self::CheckEndpoint,
        Self::CheckNetwork,
        Self::ChoosePrefix,
        Self::ReplaceTable,
        Self::Unprotect,
        Self::ApplyRegionsTemplate,
        Self::ForceFailover,
        Self::AllowDrop,
    ];

    /// Gives the message with its advice in other words. It works on text, because an error is often only part of
    /// another's message by the time that someone reads it.
    pub fn reword(message: &str, wording: impl Fn(Self) -> &'static str) -> String {
        let reworded = Self::ALL.into_iter().find_map(|remedy| {
            let (before, after) = message.rsplit_once(remedy.text())?;
            before.ends_with("; ").then(|| [before, wording(remedy), after].concat())
        });
        reworded.unwrap_or_else(|| message.into())
    }

    fn text(self) -> &'static str {
        match self {
            Self::NameRegion => "name one in the target, as in aws:eu-west-1",
            Self::CheckEndpoint => "check the target's URL",
            Self::CheckNetwork => "check the target and the network, then try again",
            Self::ChoosePrefix => "choose another prefix for the tables' names",
            Self::ReplaceTable => "copy the collection from the start to replace it",
            Self::Unprotect => "switch that off, or choose another prefix",
            Self::ApplyRegionsTemplate => "create it from a template for two Regions",
            Self::ForceFailover => "if it is lost, force a failover",
            Self::AllowDrop => "open the store with `Settings::allow_drop`",
        }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_remedy_is_found_and_names_no_flag() {
        for remedy in Remedy::ALL {
            let wording = |found| if found == remedy { "use --flag" } else { "another" };
            assert_eq!(Remedy::reword(&format!("it failed; {remedy}."), wording), "it failed; use --flag.");
            assert_eq!(Remedy::reword(remedy.text(), wording), remedy.text());
            assert!(!remedy.text().contains("--"));
        }
    }
}
