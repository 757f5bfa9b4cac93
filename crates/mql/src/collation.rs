//! How strings compare: byte by byte, or by a language's rules.

use std::cmp::Ordering;
use std::sync::Arc;

use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{CollatorBorrowed, CollatorPreferences};
use icu_locale_core::Locale;

use crate::options::{self, Unsupported};
use crate::raw::{Builder, Doc, DocBuf, Value};

/// Languages and variants that MongoDB knows and our ICU data lacks. ICU would quietly use other rules.
const MISSING_RULES: &[&str] =
    &["haw", "kl", "lkt", "ln", "se", "smn", "yi", "big5han", "gb2312han", "search", "searchjl"];

/// The rules named by a `collation` option.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Collation(Option<Arc<Rules>>);

#[derive(Debug)]
struct Rules {
    locale: Locale,
    collator: CollatorBorrowed<'static>,
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|rules| {
            let set = rules.collator.resolved_options();
            (
                &rules.locale,
                set.strength,
                set.alternate_handling,
                set.case_first,
                set.max_variable,
                set.case_level,
                set.numeric,
            )
        });
        ours == theirs
    }
}

impl Collation {
    /// The byte order, which holds wherever no collation is named.
    pub const SIMPLE: Self = Self(None);

    /// The collation in an index's or a collection's options.
    pub fn in_options(owner: Doc<'_>) -> Result<Self, Unsupported> {
        options::document(owner, "collation")?.map_or(Ok(Self::SIMPLE), Self::parse)
    }

    /// A specification with its locale's defaults filled in, as MongoDB lists it. The simple one has none.
    pub fn spelled_out(spec: Doc<'_>) -> Result<Option<DocBuf>, Unsupported> {
        crate::locales::check(spec)?;
        let Some(rules) = Self::parse(spec)?.0 else { return Ok(None) };
        let set = rules.collator.resolved_options();
        let case_first = match set.case_first {
            CollationCaseFirst::Upper => "upper",
            CollationCaseFirst::Lower => "lower",
            _ => "off",
        };
        let is_shifted = set.alternate_handling == AlternateHandling::Shifted;
        let spelled = (Builder::new().with("locale", options::text(spec, "locale")?.unwrap_or_default()))
            .with("caseLevel", set.case_level == CaseLevel::On)
            .with("caseFirst", case_first)
            .with("strength", (set.strength as i32 + 1).min(5))
            .with("numericOrdering", set.numeric == CollationNumericOrdering::True)
            .with("alternate", if is_shifted { "shifted" } else { "non-ignorable" })
            .with("maxVariable", if set.max_variable == MaxVariable::Space { "space" } else { "punct" })
            .with("normalization", options::flag(spec, "normalization"))
            .with("backwards", is_backwards(&rules.locale))
            // The version of ICU in MongoDB, which refuses to restore a dump that names another.
            .with("version", "57.1");
        Ok(Some(spelled.finish()))
    }

    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.0.as_ref().map_or_else(|| a.cmp(b), |rules| rules.collator.compare_utf8(a, b))
    }

    /// Bytes that compare as the text does under these rules. `None` for the simple collation.
    pub fn sort_key(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        let Ok(()) = self.0.as_ref()?.collator.write_sort_key_utf8_to(text, &mut key);
        Some(key)
    }

    fn parse(spec: Doc<'_>) -> Result<Self, Unsupported> {
        let given = without_nulls(spec);
        let spec = given.as_doc();
        let refuse = |what: String| Unsupported(format!("the collation's {what} is not supported"));
        let locale = match options::text(spec, "locale")? {
            None => return Err(Unsupported("a collation needs a `locale`".into())),
            Some("simple") => return Ok(Self::SIMPLE),
            Some(name) => parse_locale(name).ok_or_else(|| refuse(format!("locale `{name}`")))?,
        };
        if spec.get("backwards") == Some(Value::NULL) {
            return Err(Unsupported("`backwards` must be a boolean".into()));
        } else if spec.get("backwards").is_some() && options::flag(spec, "backwards") != is_backwards(&locale)
        {
            return Err(refuse("option `backwards`".into()));
        }

        let mut rules = CollatorOptions::default();
        rules.strength = match options::integer(spec, "strength")? {
            None => None,
            Some(1) => Some(Strength::Primary),
            Some(2) => Some(Strength::Secondary),
            Some(3) => Some(Strength::Tertiary),
            Some(4) => Some(Strength::Quaternary),
            Some(5) => Some(Strength::Identical),
            Some(other) => return Err(refuse(format!("strength {other}"))),
        };
        rules.case_level = options::flag(spec, "caseLevel").then_some(CaseLevel::On);
        rules.alternate_handling = choice(
            spec,
            "alternate",
            &[("non-ignorable", AlternateHandling::NonIgnorable), ("shifted", AlternateHandling::Shifted)],
        )?;
        rules.max_variable = choice(
            spec,
            "maxVariable",
            &[("punct", MaxVariable::Punctuation), ("space", MaxVariable::Space)],
        )?;

        let mut preferences = CollatorPreferences::from(&locale);
        preferences.numeric_ordering =
            options::flag(spec, "numericOrdering").then_some(CollationNumericOrdering::True);
        preferences.case_first = choice(
            spec,
            "caseFirst",
            &[
                ("upper", CollationCaseFirst::Upper),
                ("lower", CollationCaseFirst::Lower),
                ("off", CollationCaseFirst::False),
            ],
        )?;
        let collator = CollatorBorrowed::try_new(preferences, rules)
            .map_err(|error| refuse(format!("locale ({error})")))?;
        Ok(Self(Some(Arc::new(Rules { locale, collator }))))
    }
}

/// MongoDB takes null for an option that is left out, except in `backwards`.
fn without_nulls(spec: Doc<'_>) -> DocBuf {
    let given = spec.fields().filter(|&(name, value)| value != Value::NULL || name == b"backwards");
    given.fold(Builder::new(), |all, (name, value)| all.with(name, value)).finish()
}

/// Only Canadian French compares accents from the end, and it always does.
fn is_backwards(locale: &Locale) -> bool {
    locale.id.to_string() == "fr-CA"
}

fn choice<T: Copy>(spec: Doc<'_>, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Unsupported> {
    let choose = |given: &str| {
        let found = choices.iter().find(|(word, _)| *word == given);
        found.map(|(_, meaning)| *meaning).ok_or_else(|| Unsupported(format!("`{name}` cannot be `{given}`")))
    };
    options::text(spec, name)?.map(choose).transpose()
}

/// MongoDB writes `de_AT@collation=phonebook` where BCP 47 has `de-AT-u-co-phonebk`.
fn parse_locale(name: &str) -> Option<Locale> {
    if name.split(['_', '@', '=']).any(|word| MISSING_RULES.contains(&word)) {
        return None;
    }
    let tag = name
        .replace('_', "-")
        .replace("@collation=", "-u-co-")
        .replace("phonebook", "phonebk")
        .replace("traditional", "trad")
        .replace("dictionary", "dict");
    tag.parse().ok()
}
