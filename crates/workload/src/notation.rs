//! The server's own notation for BSON, found in text logs and in the profiler's `$truncated`.
//!
//! It resembles the shell's, but was never meant to be read back: names are bare whatever they hold, strings
//! and patterns are not escaped, code has no quotes at all, and the text may stop anywhere. So a value ends
//! where what follows makes sense, and one that is not understood becomes a string.
//!
//! ```text
//! { first name: "say "hi"", at: Timestamp 1403491199000|904, raw: BinData(0, CAFE), tags: [ /^a/i, 2.0 ] }
//! ```

use dynaport_mql::json;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue, Value};

/// What MongoDB stores, which leaves room to wrap a filter in a command.
const MAX_DEPTH: usize = 180;

/// Reads the document that the text begins with, and returns the text after it.
///
/// If the document never closes there is no such text, and its last field, at every level, is unfinished.
pub fn document(text: &str) -> (DocBuf, Option<&str>) {
    let mut parser = NotationParser { rest: text, is_cut: false };
    let bson = parser.fields(Within::Document, 1);
    (bson, (!parser.is_cut).then_some(parser.rest))
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Document,
    Array,
}

impl Within {
    fn brackets(self) -> (char, char) {
        match self {
            Self::Document => ('{', '}'),
            Self::Array => ('[', ']'),
        }
    }

    /// Whether this can follow a value. A name is never quoted, unlike one in JSON that a string holds.
    fn may_follow(self, text: &str) -> bool {
        match self {
            Self::Document => text.starts_with(" }") || text.starts_with(", ") && !text.starts_with(", \""),
            Self::Array => text.starts_with(" ]") || text.starts_with(", "),
        }
    }
}

struct NotationParser<'a> {
    rest: &'a str,
    is_cut: bool,
}

impl<'a> NotationParser<'a> {
    fn fields(&mut self, within: Within, depth: usize) -> DocBuf {
        let (open, close) = within.brackets();
        let mut fields = Builder::new();
        self.is_cut = depth > MAX_DEPTH || !self.eat(open);
        let mut index = 0;
        while !self.is_cut && !self.eat(close) {
            if index > 0 && !self.eat(',') {
                self.is_cut = true;
                break;
            }
            let name = if within == Within::Array { &index.to_string() } else { self.name() };
            self.value(name.as_bytes(), within, depth, &mut fields);
            index += 1;
        }
        fields.finish()
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.trim_start().strip_prefix(wanted).inspect(|rest| self.rest = rest).is_some()
    }

    fn name(&mut self) -> &'a str {
        let is_name = |name: &str| !name.contains('\0') && !name.trim_start().starts_with("...");
        let name;
        (name, self.rest) = self.rest.split_once(": ").filter(|(name, _)| is_name(name)).unwrap_or_default();
        name.trim_start()
    }

    fn value(&mut self, name: &[u8], within: Within, depth: usize, fields: &mut Builder) {
        self.rest = self.rest.trim_start();
        let end = match self.rest.bytes().next() {
            Some(b'{') => {
                return fields.push(name, self.fields(Within::Document, depth + 1).as_doc().into());
            }
            Some(b'[') => {
                return fields.push_array(name, self.fields(Within::Array, depth + 1).as_doc().values());
            }
            Some(quote @ (b'"' | b'/')) => end_of_quoted(self.rest, quote.into(), within),
            _ => end_of_bare(self.rest, within),
        };
        let Some(end) = end else {
            self.is_cut = true;
            return fields.push(name, Value::NULL);
        };
        let token;
        (token, self.rest) = self.rest.split_at(end);
        fields.push(name, scalar(token).as_value());
    }
}

/// The end of a string, or of a pattern and its flags.
fn end_of_quoted(text: &str, quote: char, within: Within) -> Option<usize> {
    text.match_indices(quote).skip(1).find_map(|(at, _)| {
        let after = text[at + 1..].trim_start_matches(|flag: char| quote == '/' && flag.is_ascii_lowercase());
        within.may_follow(after).then_some(text.len() - after.len())
    })
}

fn end_of_bare(text: &str, within: Within) -> Option<usize> {
    let mut open = 0_usize;
    for (at, character) in text.char_indices() {
        match character {
            ',' | ' ' if open == 0 && within.may_follow(&text[at..]) => return Some(at),
            '(' | '[' | '{' => open += 1,
            ')' | ']' | '}' => open = open.saturating_sub(1),
            _ => {}
        }
    }
    None
}

fn scalar(token: &str) -> OwnedValue {
    match token.strip_prefix('"') {
        Some(quoted) => quoted.strip_suffix('"').unwrap_or(quoted).into(),
        None => {
            json::parse_value(respell(token).as_deref().unwrap_or(token)).unwrap_or_else(|_| token.into())
        }
    }
}

/// The shell's spelling, where it differs.
fn respell(token: &str) -> Option<String> {
    if let Some(arguments) = token.strip_prefix("BinData(") {
        // Long data is shortened with dots.
        let (subtype, digits) = arguments.trim_end_matches([')', '.']).split_once(", ")?;
        Some(format!("HexData({subtype}, '{digits}')"))
    } else if let Some(halves) = token.strip_prefix("Timestamp ") {
        let (millis, increment) = halves.split_once('|')?;
        Some(format!("Timestamp({}, {increment})", millis.parse::<u64>().ok()? / 1000))
    } else if let Some(literal) = token.strip_prefix('/') {
        let (pattern, flags) = literal.rsplit_once('/')?;
        Some(format!("RegExp({}, '{flags}')", serde_json::Value::from(pattern)))
    } else {
        let special = token.strip_suffix(".0").filter(|word| matches!(*word, "nan" | "inf" | "-inf"))?;
        Some(format!("Double('{special}')"))
    }
}
