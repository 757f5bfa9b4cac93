//! The Regions of global tables.

use std::str::FromStr;

/// Two Regions with a replica of every table, written as `A,B` or `A,B,WITNESS`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Regions {
    pub(crate) replicas: [String; 2],
    /// The witness Region of the strongly consistent epoch table. If unset, whoever deploys the template chooses
    /// it.
    pub(crate) witness: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("give two different Regions and perhaps a third as the witness, as in us-east-1,us-west-2,us-east-2")]
pub struct InvalidRegions;

pub(crate) const WITNESS_DESCRIPTION: &str =
    "A third Region, which holds no data and votes on the epoch when one of the two is lost.";

impl FromStr for Regions {
    type Err = InvalidRegions;

    fn from_str(text: &str) -> Result<Self, InvalidRegions> {
        let names: Vec<_> = text.split(',').map(str::trim).collect();
        let is_valid = |(at, name): (usize, &&str)| is_region(name) && !names[..at].contains(name);
        match names[..] {
            [first, second, ref rest @ ..] if rest.len() <= 1 && names.iter().enumerate().all(is_valid) => {
                let witness = rest.first().map(|&name| name.into());
                Ok(Self { replicas: [first.into(), second.into()], witness })
            }
            _ => Err(InvalidRegions),
        }
    }
}

/// Checks only the form, since AWS adds Regions. That form needs no escaping in any template format.
fn is_region(name: &str) -> bool {
    let is_made_of =
        |word: &str, class: fn(&u8) -> bool| !word.is_empty() && word.as_bytes().iter().all(class);
    name.rsplit_once('-').is_some_and(|(place, number)| {
        place.contains('-')
            && place.split('-').all(|word| is_made_of(word, u8::is_ascii_lowercase))
            && is_made_of(number, u8::is_ascii_digit)
    })
}
