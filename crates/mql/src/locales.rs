//! The locales that MongoDB 8.0 takes in a collation. ICU itself takes any, and falls back on the root's rules.

use crate::options::{self, Unsupported};
use crate::raw::{Doc, Kind};
use crate::{Code, Error, Number};

const LOCALES: &str = "simple af am ar as az be bg bn bo bs bs_Cyrl ca chr cs cy da de de_AT dsb dz ee el en en_US \
    en_US_POSIX eo es et fa fa_AF fi fil fo fr fr_CA ga gl gu ha haw he hi hr hsb hu hy id ig is it ja ka kk kl km \
    kn ko kok ky lb lkt ln lo lt lv mk ml mn mr ms mt my nb ne nl nn om or pa pl ps pt ro ru se si sk sl smn sq sr \
    sr_Latn sv sw ta te th to tr ug uk ur vi wae yi yo zh zh_Hant zu";

/// Refuses a collation with a field that is unknown, missing or of the wrong type.
pub fn check_fields(collation: Doc<'_>) -> Result<(), Error> {
    for (name, value) in collation.fields() {
        let is_right = match name {
            b"backwards" => value.kind() == Kind::Bool,
            b"caseLevel" | b"numericOrdering" | b"normalization" => {
                matches!(value.kind(), Kind::Bool | Kind::Null)
            }
            b"locale" | b"caseFirst" | b"alternate" | b"maxVariable" | b"version" => {
                matches!(value.kind(), Kind::String | Kind::Null)
            }
            b"strength" => value.kind() == Kind::Null || Number::of(value.view()).is_some(),
            _ => {
                return Err(Error::new(
                    Code::IDLUnknownField,
                    format!("a collation has no field '{}'", name.escape_ascii()),
                ));
            }
        };
        if !is_right {
            return Err(Error::new(
                Code::TypeMismatch,
                format!("a collation's '{}' has the wrong type", name.escape_ascii()),
            ));
        }
    }
    match collation.get("locale").and_then(|locale| locale.as_str()) {
        Some(_) => Ok(check(collation)?),
        None => {
            Err(Error::new(Code::IDLFailedToParse, "BSON field 'locale' is missing but a required field"))
        }
    }
}

/// Refuses a collation whose locale MongoDB does not know, or whose options contradict each other.
pub fn check(collation: Doc<'_>) -> Result<(), Unsupported> {
    let Some(name) = options::text(collation, "locale")? else { return Ok(()) };
    if options::text(collation, "caseFirst").is_ok_and(|first| first.is_some_and(|first| first != "off"))
        && name != "simple"
        && !options::flag(collation, "caseLevel")
        && matches!(options::integer(collation, "strength"), Ok(Some(1 | 2)))
    {
        return Err(Unsupported(
            "'caseFirst' is invalid unless 'caseLevel' is on or 'strength' is greater than 2".into(),
        ));
    }
    let locale = name.split_once('@').map_or(name, |(locale, _variant)| locale);
    match LOCALES.split(' ').any(|known| known == locale) {
        true => Ok(()),
        false => Err(Unsupported(format!("Field 'locale' is invalid in the collation: `{name}`"))),
    }
}
