//! Faults as the command line writes them: `throttle=0.05,lost=0.02,reads=true,seed=7`.

use std::collections::HashSet;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;

use super::Faults;

/// Lets through shares such as 0.1, 0.2 and 0.7, whose sum may round to just over 1.
const ROUNDING: f64 = 1e-9;

/// What is wrong with a list of faults.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseFaultsError {
    #[error("`{0}` is not NAME=VALUE; write, for example, throttle=0.05,lost=0.02,seed=7")]
    NotASetting(String),
    #[error("`{0}` is not one of throttle, unprocessed, error, lost, held, hold, reads, table and seed")]
    UnknownName(String),
    #[error("`{0}` is given twice")]
    Repeated(String),
    #[error("`{name}` must be {expected}, not `{value}`")]
    BadValue { name: String, value: String, expected: &'static str },
    #[error("the shares add up to more than 1, but a request can have only one fault")]
    MoreThanAll,
    #[error("`held` and `hold` go together, as in held=0.05,hold=2s")]
    HalfOfHold,
}

impl FromStr for Faults {
    type Err = ParseFaultsError;

    fn from_str(spec: &str) -> Result<Faults, ParseFaultsError> {
        let mut faults = Faults::default();
        let mut seen = HashSet::new();
        for setting in spec.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) =
                setting.split_once('=').ok_or_else(|| ParseFaultsError::NotASetting(setting.to_owned()))?;
            let (name, value) = (name.trim(), value.trim());
            let bad =
                |expected| ParseFaultsError::BadValue { name: name.into(), value: value.into(), expected };
            let share = || {
                let share = value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
                share.ok_or_else(|| bad("a share from 0 to 1, such as 0.05"))
            };
            match name {
                "throttle" => faults.throttle = share()?,
                "unprocessed" => faults.unprocessed = share()?,
                "error" => faults.error = share()?,
                "lost" => faults.lost = share()?,
                "held" => faults.held = share()?,
                "hold" => {
                    let time = value.parse::<SignedDuration>().and_then(Duration::try_from);
                    faults.hold = time.map_err(|_| bad("a length of time, such as 2s"))?;
                }
                "table" if value.is_empty() => return Err(bad("a table's name")),
                "table" => faults.tables.push(value.to_owned()),
                "reads" => faults.reads = value.parse().map_err(|_| bad("true or false"))?,
                "seed" => faults.seed = value.parse().map_err(|_| bad("a whole number, 0 or more"))?,
                _ => return Err(ParseFaultsError::UnknownName(name.to_owned())),
            }
            if !seen.insert(name) {
                return Err(ParseFaultsError::Repeated(name.to_owned()));
            }
        }
        if seen.contains("held") != seen.contains("hold") {
            return Err(ParseFaultsError::HalfOfHold);
        }
        if faults.throttle + faults.unprocessed + faults.error + faults.lost + faults.held > 1.0 + ROUNDING {
            return Err(ParseFaultsError::MoreThanAll);
        }
        Ok(faults)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn mistakes_are_named() {
        for (spec, message) in [
            ("throttle", "`throttle` is not NAME=VALUE"),
            ("slow=0.1", "`slow` is not one of throttle,"),
            ("lost=0.1,lost=0.1", "`lost` is given twice"),
            ("error=5%", "`error` must be a share from 0 to 1, such as 0.05, not `5%`"),
            ("error=NaN", "`error` must be a share"),
            ("error=-0.1", "`error` must be a share"),
            ("reads=1", "`reads` must be true or false"),
            ("held=0.1", "`held` and `hold` go together"),
            ("held=0.1,hold=2", "`hold` must be a length of time"),
            ("held=0.1,hold=-2s", "`hold` must be a length of time"),
            ("held=0.6,hold=2s,lost=0.6", "the shares add up to more than 1"),
            ("table=", "`table` must be a table's name"),
            ("seed=-1", "`seed` must be a whole number"),
            ("throttle=0.6,error=0.6", "the shares add up to more than 1"),
        ] {
            let error = spec.parse::<Faults>().unwrap_err().to_string();
            assert!(error.starts_with(message), "{spec}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn settings_are_read_in_any_order_unless_they_exceed_all_requests(
            percents in prop::array::uniform4(0..=50u32),
            (reads, seed) in any::<(bool, u64)>(),
            order in Just([0, 1, 2, 3, 4, 5]).prop_shuffle(),
            comma in " ?, ?",
        ) {
            let [throttle, unprocessed, error, lost] = percents.map(|percent| f64::from(percent) / 100.0);
            let settings = [
                format!("throttle={throttle}"),
                format!("unprocessed={unprocessed}"),
                format!("error={error}"),
                format!("lost={lost}"),
                format!("reads={reads}"),
                format!("seed={seed}"),
            ];
            let expected = match percents.iter().sum() {
                0..=100u32 => Ok(Faults { throttle, unprocessed, error, lost, reads, seed, ..Faults::default() }),
                _ => Err(ParseFaultsError::MoreThanAll),
            };
            prop_assert_eq!(order.map(|at: usize| settings[at].as_str()).join(&comma).parse(), expected);
        }

        #[test]
        fn whatever_is_accepted_holds_true_shares(
            spec in "((throttle|lost|seed|é)=?(0?\\.[0-9]|-?[0-9]|1e-?[0-9]|inf|NaN|\\PC),?){0,3}",
        ) {
            if let Ok(Faults { throttle, lost, .. }) = spec.parse() {
                prop_assert!(throttle >= 0.0 && lost >= 0.0 && throttle + lost <= 1.0 + ROUNDING);
            }
        }
    }
}
