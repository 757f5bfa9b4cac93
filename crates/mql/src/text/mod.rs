//! `$text`. What it matches depends on the collection's text index, so a search is parsed first and bound to that later.

mod index;
mod words;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

pub use index::TextIndex;
use words::{Language, Sensitivity};

use crate::expression::{Result, fail};
use crate::operand::bad_value;
use crate::raw::{Doc, Value, View};
use crate::{Code, Error};

#[derive(Debug)]
pub struct TextSearch {
    written: String,
    /// Unset means the index's.
    language: Option<Language>,
    sensitivity: Sensitivity,
    bound: OnceLock<(Arc<TextIndex>, Terms)>,
}

/// A match has one of the `wanted`, all the `phrases`, and none of the others.
#[derive(Debug, Default)]
struct Terms {
    /// The wanted ones as the index spells them.
    indexed: BTreeSet<String>,
    wanted: BTreeSet<String>,
    unwanted: BTreeSet<String>,
    phrases: Vec<String>,
    unwanted_phrases: Vec<String>,
}

impl TextSearch {
    pub(crate) fn parse(operand: Value<'_>) -> Result<Self> {
        let given = operand.as_document().ok_or_else(|| bad_value("$text expects an object"))?;
        let mismatch = |name| Error::new(Code::TypeMismatch, format!("\"{name}\" had the wrong type"));
        let text =
            |name| given.get(name).map(|value| value.as_str().ok_or_else(|| mismatch(name))).transpose();
        let flag = |name| match given.get(name).map(Value::view) {
            None => Ok(false),
            Some(View::Bool(flag)) => Ok(flag),
            Some(_) => Err(mismatch(name)),
        };
        let Some(written) = text("$search")? else {
            fail!(Code::NoSuchKey, "Missing expected field \"$search\"")
        };
        let named = |name| {
            Language::named(name).ok_or_else(|| bad_value(format!("unsupported language: \"{name:.50}\"")))
        };
        let language = text("$language")?.filter(|name| !name.is_empty()).map(named).transpose()?;
        let sensitivity =
            Sensitivity { case: flag("$caseSensitive")?, diacritics: flag("$diacriticSensitive")? };
        if !given.fields().all(|(name, _)| {
            matches!(name, b"$search" | b"$language" | b"$caseSensitive" | b"$diacriticSensitive")
        }) {
            fail!(Code::BadValue, "extra fields in $text");
        }
        Ok(Self { written: written.into(), language, sensitivity, bound: OnceLock::new() })
    }

    pub(crate) fn bind(&self, index: &Arc<TextIndex>) {
        self.bound.get_or_init(|| (index.clone(), self.terms(self.language.unwrap_or(index.language))));
    }

    /// The terms to look up in this index. `None` unless it is bound to one with the same terms.
    pub(crate) fn terms_in(&self, index: &TextIndex) -> Option<&BTreeSet<String>> {
        self.bound.get().filter(|(bound, _)| **bound == *index).map(|(_, terms)| &terms.indexed)
    }

    /// A hyphen negates up to the next space, if it follows a space. Quotation marks enclose a phrase.
    fn terms(&self, language: Language) -> Terms {
        let (mut terms, mut sentences) = (Terms::default(), [String::new(), String::new()]);
        let (mut is_negated, mut follows_space, mut phrase_start) = (false, true, None);
        for (at, character) in self.written.char_indices() {
            match (character, phrase_start) {
                ('"', Some(start)) => {
                    let phrases = if is_negated { &mut terms.unwanted_phrases } else { &mut terms.phrases };
                    phrases.push(self.written[start..at].into());
                    phrase_start = None;
                }
                ('"', None) => (phrase_start, is_negated) = (Some(at + 1), is_negated && !follows_space),
                ('-', None) if follows_space => is_negated = true,
                (' ' | '\t'..='\r', None) => is_negated = false,
                _ => {}
            }
            follows_space = matches!(character, ' ' | '\t'..='\r');
            // The words of a negated phrase are not negated each by itself.
            let side = (!is_negated || phrase_start.is_none()).then_some(usize::from(is_negated));
            for (number, sentence) in sentences.iter_mut().enumerate() {
                sentence.push(if side == Some(number) { character } else { ' ' });
            }
        }
        terms.indexed = language.terms(&sentences[0], Sensitivity::default()).collect();
        [terms.wanted, terms.unwanted] =
            sentences.map(|sentence| language.terms(&sentence, self.sensitivity).collect());
        terms
    }

    fn bound(&self) -> Result<&(Arc<TextIndex>, Terms)> {
        self.bound.get().ok_or_else(not_first)
    }

    pub(crate) fn matches(&self, doc: Doc<'_>) -> Result<bool> {
        let (index, terms) = self.bound()?;
        let passages = index.passages(doc).unwrap_or_default();
        let has_any = |terms: &BTreeSet<String>, sensitivity| {
            let mut words =
                passages.iter().flat_map(|passage| passage.language.terms(passage.text, sensitivity));
            !terms.is_empty() && words.any(|term| terms.contains(&term))
        };
        let has_phrase = |phrase: &String| {
            passages.iter().any(|passage| {
                let [text, phrase] = [words::before_nul(passage.text), phrase]
                    .map(|text| passage.language.fold(text, self.sensitivity));
                text.contains(&phrase)
            })
        };
        Ok(has_any(&terms.indexed, Sensitivity::default())
            && (self.sensitivity == Sensitivity::default() || has_any(&terms.wanted, self.sensitivity))
            && !has_any(&terms.unwanted, self.sensitivity)
            && terms.phrases.iter().all(has_phrase)
            && !terms.unwanted_phrases.iter().any(has_phrase))
    }

    pub(crate) fn score(&self, doc: Doc<'_>) -> Result<f64> {
        let (index, terms) = self.bound()?;
        let scores = index.scores(doc);
        Ok(terms.indexed.iter().filter_map(|term| scores.get(term)).fold(0.0, |sum, score| sum + score))
    }
}

pub(crate) fn not_first() -> Error {
    Error::new(Code(17313), "$match with $text is only allowed as the first pipeline stage")
}
