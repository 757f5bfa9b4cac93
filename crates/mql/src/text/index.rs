//! A text index: which strings of a document it holds, and what each term scores there.

use std::collections::BTreeMap;

use super::words::{Language, Sensitivity};
use crate::arithmetic::Numeric;
use crate::expression::{Result, fail};
use crate::options::{self, Unsupported};
use crate::raw::{Doc, OwnedValue, Value, View};
use crate::{Path, operand};

const EVERY_FIELD: &str = "$**";

#[derive(Debug, PartialEq)]
pub struct TextIndex {
    /// The fields before the text in its key. A search must name one value of each.
    pub prefix: Vec<Path>,
    weights: BTreeMap<String, f64>,
    pub(super) language: Language,
    /// The field by which a document or a part of it names another language.
    language_field: String,
}

/// One string of a document.
pub(super) struct Passage<'d> {
    pub text: &'d str,
    pub language: Language,
    weight: f64,
}

impl TextIndex {
    pub const KEY_FIELD: &str = "$term";

    pub(crate) fn parse(spec: Doc<'_>, key: Doc<'_>) -> Result<Self, Unsupported> {
        let is_text = |(_, kind): &(&[u8], Value<'_>)| kind.as_str() == Some("text");
        let named = key.fields().filter(is_text).filter(|(name, _)| *name != b"_fts");
        let mut weights = BTreeMap::from_iter(named.map(|(name, _)| (operand::text(name).into_owned(), 1.0)));
        for (name, weight) in options::document(spec, "weights")?.into_iter().flat_map(Doc::fields) {
            weights.insert(
                operand::text(name).into(),
                Numeric::of(weight).map_or(1.0, |weight| weight.to_double().trunc()),
            );
        }
        let language = options::text(spec, "default_language")?.unwrap_or("english");
        let prefix = key.fields().take_while(|field| !is_text(field));
        Ok(Self {
            prefix: prefix.map(|(name, _)| Path::parse(&operand::text(name))).collect::<Result<_, _>>()?,
            weights,
            language: Language::named(language)
                .ok_or_else(|| Unsupported(format!("`{language}` is not a language of text search")))?,
            language_field: options::text(spec, "language_override")?.unwrap_or("language").into(),
        })
    }

    /// The fields that it reads. Unset if it reads all.
    pub fn sources(&self) -> Option<Vec<Path>> {
        let paths =
            self.weights.keys().chain([&self.language_field]).filter_map(|name| Path::parse(name).ok());
        (!self.weights.contains_key(EVERY_FIELD)).then(|| paths.collect())
    }

    pub(crate) fn validate(&self, doc: Doc<'_>) -> Result<()> {
        if let Some(path) = self.prefix.iter().find(|path| path.single(doc).is_err()) {
            fail!(201, "Field '{path}' of text index contains an array");
        }
        self.passages(doc).map(drop)
    }

    pub(crate) fn keys(&self, doc: Doc<'_>) -> Vec<Vec<OwnedValue>> {
        let value = |path: &Path| OwnedValue::from(path.single(doc).ok().flatten().unwrap_or(Value::NULL));
        let key = |term: String| self.prefix.iter().map(value).chain([term.as_str().into()]).collect();
        self.scores(doc).into_keys().map(key).collect()
    }

    /// A term scores by its share of a string's words, and each repeat adds half as much as the one before.
    pub(super) fn scores(&self, doc: Doc<'_>) -> BTreeMap<String, f64> {
        let mut scores = BTreeMap::new();
        for Passage { text, language, weight } in self.passages(doc).unwrap_or_default() {
            let mut counts = BTreeMap::<_, i32>::new();
            language
                .terms(text, Sensitivity::default())
                .for_each(|term| *counts.entry(term).or_default() += 1);
            let words = f64::from(counts.values().sum::<i32>());
            for (term, count) in counts {
                let frequency = 2.0 - 0.5_f64.powi(count - 1);
                let bonus = if text.eq_ignore_ascii_case(&term) { 1.1 } else { 1.0 };
                *scores.entry(term).or_default() +=
                    weight * frequency * (0.5 * f64::from(count) / words + 0.5) * bonus;
            }
        }
        scores
    }

    pub(super) fn passages<'d>(&self, doc: Doc<'d>) -> Result<Vec<Passage<'d>>> {
        let mut passages = Vec::new();
        self.collect(doc.into(), "", self.language, &mut passages).map(|()| passages)
    }

    fn collect<'d>(
        &self,
        value: Value<'d>,
        path: &str,
        language: Language,
        passages: &mut Vec<Passage<'d>>,
    ) -> Result<()> {
        let every = self.weights.get(EVERY_FIELD);
        let leads_on = || {
            let below = format!("{path}.");
            path.is_empty() || every.is_some() || self.weights.keys().any(|field| field.starts_with(&below))
        };
        match value.view() {
            View::String(_) => {
                let weighted = value.as_str().zip(self.weights.get(path).or(every));
                passages.extend(weighted.map(|(text, &weight)| Passage { text, language, weight }));
            }
            View::Array(elements) => {
                for element in
                    elements.values().filter(|element| every.is_some() || element.as_array().is_none())
                {
                    self.collect(element, path, language, passages)?;
                }
            }
            View::Document(doc) if leads_on() => {
                let language = match doc.get(&self.language_field).map(Value::as_str) {
                    None => language,
                    Some(None) => {
                        fail!(17261, "found language override field in document with non-string value")
                    }
                    Some(Some(name)) if let Some(language) = Language::named(name) => language,
                    Some(Some(name)) => fail!(17262, "language override unsupported: {name:.50}"),
                };
                for (name, value) in doc.fields() {
                    let name = operand::text(name);
                    if name.contains('.') || every.is_some() && name == self.language_field {
                        continue;
                    }
                    let path = if path.is_empty() { name.into() } else { format!("{path}.{name}") };
                    self.collect(value, &path, language, passages)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
