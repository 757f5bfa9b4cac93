//! From text to terms, as in version 3 of MongoDB's text index. Terms are stored, so none of this may change.

use std::collections::HashSet;
use std::sync::LazyLock;

use icu_casemap::CaseMapper;
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use icu_properties::CodePointSetData;
use icu_properties::props::{Dash, Diacritic, PatternSyntax, QuotationMark, TerminalPunctuation, WhiteSpace};
use rust_stemmers::{Algorithm, Stemmer};

use crate::work;

/// Each line has a language's name and the words that MongoDB passes over in it. A test compares them with mongod's.
static STOP_WORDS: LazyLock<HashSet<(&str, &str)>> = LazyLock::new(|| {
    let lines = include_str!("stop_words.txt").lines().filter_map(|line| line.split_once(' '));
    lines.flat_map(|(language, words)| words.split(' ').map(move |word| (language, word))).collect()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Language {
    name: &'static str,
    stemmer: Option<Algorithm>,
}

/// Which differences between words count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sensitivity {
    pub case: bool,
    pub diacritics: bool,
}

impl Language {
    pub fn named(name: &str) -> Option<Self> {
        use Algorithm::*;
        #[rustfmt::skip]
        const ALL: [(&str, &str, Algorithm); 15] = [
            ("da", "danish", Danish), ("nl", "dutch", Dutch), ("en", "english", English), ("fi", "finnish", Finnish),
            ("fr", "french", French), ("de", "german", German), ("hu", "hungarian", Hungarian), ("it", "italian", Italian),
            ("nb", "norwegian", Norwegian), ("pt", "portuguese", Portuguese), ("ro", "romanian", Romanian),
            ("ru", "russian", Russian), ("es", "spanish", Spanish), ("sv", "swedish", Swedish), ("tr", "turkish", Turkish),
        ];
        let name = name.to_ascii_lowercase();
        let found = ALL.iter().find(|(short, long, _)| [*short, *long].contains(&&*name));
        let found = found.map(|&(_, name, stemmer)| Self { name, stemmer: Some(stemmer) });
        found.or((name == "none").then_some(Self { name: "none", stemmer: None }))
    }

    /// The stems of the words that are no stop words.
    pub fn terms(self, text: &str, sensitivity: Sensitivity) -> impl Iterator<Item = String> {
        let stemmer = self.stemmer.map(Stemmer::create);
        let words = before_nul(text)
            .split(move |character| self.is_delimiter(character))
            .filter(|word| !word.is_empty());
        words.filter_map(move |word| {
            work::count(16 * word.len());
            let lower = self.lowercase(word);
            if STOP_WORDS.contains(&(self.name, &*lower)) {
                return None;
            }
            let word = if sensitivity.case { word } else { &lower };
            let stem = stemmer.as_ref().map_or(word.into(), |stemmer| stemmer.stem(word));
            Some(if sensitivity.diacritics { stem.into() } else { without_diacritics(&stem) })
        })
    }

    /// As phrases are compared.
    pub fn fold(self, text: &str, sensitivity: Sensitivity) -> String {
        work::count(text.len());
        let text = if sensitivity.case { text.into() } else { self.lowercase(text) };
        if sensitivity.diacritics { text } else { without_diacritics(&text) }
    }

    pub fn is_delimiter(self, character: char) -> bool {
        match character {
            '\'' => self.name != "english",
            _ if character.is_ascii_alphanumeric() => false,
            _ => [
                CodePointSetData::new::<WhiteSpace>(),
                CodePointSetData::new::<PatternSyntax>(),
                CodePointSetData::new::<Dash>(),
                CodePointSetData::new::<QuotationMark>(),
                CodePointSetData::new::<TerminalPunctuation>(),
            ]
            .iter()
            .any(|set| set.contains(character)),
        }
    }

    /// Unicode's simple case folding, which takes no account of a letter's place in its word.
    fn lowercase(self, text: &str) -> String {
        let mapper = CaseMapper::new();
        let lower = |character| match self.name {
            "turkish" => mapper.simple_fold_turkic(character),
            _ => mapper.simple_fold(character),
        };
        text.chars().map(lower).collect()
    }
}

/// MongoDB reads no further, in a document or in a search.
pub fn before_nul(text: &str) -> &str {
    text.split('\0').next().unwrap_or_default()
}

fn without_diacritics(text: &str) -> String {
    if text.is_ascii() {
        return text.replace(['^', '`'], "");
    }
    let mut bare = DecomposingNormalizerBorrowed::new_nfd().normalize(text).into_owned();
    bare.retain(|character| !CodePointSetData::new::<Diacritic>().contains(character));
    ComposingNormalizerBorrowed::new_nfc().normalize(&bare).into()
}
