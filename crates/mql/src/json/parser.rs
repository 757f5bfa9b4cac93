//! The grammar: recursive descent that writes BSON as it goes.
//!
//! A value's type byte and a document's length come before what decides them, so both are patched in
//! afterwards. A wrapper such as `{"$oid": …}` is first written as the document that it looks like, and
//! the arguments of `ObjectId(…)` as an array; each is then replaced by the value that it stands for.

use std::io::{Read, Write};

use super::input::TextInput;
use super::typed::{self, TypedValue};
use super::{Approximation, Dialect, Error, number, shell, string, wrapper};
use crate::raw::{Doc, Kind, MAX_DEPTH, Malformed};

/// Bounds the stack. Text nests deeper than its BSON: a `$scope` takes two levels for one, and the last
/// value may be a wrapper three levels deep.
const MAX_TEXT_DEPTH: usize = 2 * MAX_DEPTH + 3;

/// Parses the document that comes next. It is a document whatever its names are, never a wrapper.
pub fn document<R: Read>(input: &mut TextInput<R>) -> Result<Vec<u8>, Error> {
    if input.peek() != Some(b'{') {
        return Err(input.unexpected("a document"));
    }
    let start = input.offset();
    let mut parser = JsonParser { input, out: Vec::with_capacity(256), depth: 0 };
    parser.document()?;
    Doc::parse(&parser.out).map_err(|cause| parser.input.error_at(start, cause))?;
    Ok(parser.out)
}

/// Parses the value that comes next.
pub fn value<R: Read>(input: &mut TextInput<R>) -> Result<(Kind, Vec<u8>), Error> {
    let mut parser = JsonParser { input, out: Vec::new(), depth: 0 };
    Ok((parser.value()?, parser.out))
}

struct JsonParser<'a, R> {
    input: &'a mut TextInput<R>,
    out: Vec<u8>,
    depth: usize,
}

/// Where a value begins, in the text and in the BSON.
#[derive(Clone, Copy)]
struct ValueStart {
    text: usize,
    bson: usize,
}

impl<R: Read> JsonParser<'_, R> {
    fn value(&mut self) -> Result<Kind, Error> {
        let next = self.input.skip_blanks()?;
        let start = ValueStart { text: self.input.offset(), bson: self.out.len() };
        match next {
            Some(quote) if string::is_quote(quote) => self.string(),
            Some(b'0'..=b'9' | b'-' | b'+' | b'.') => number::read(self.input, &mut self.out),
            Some(b'{') => self.document_or_wrapper(start),
            Some(b'[') => self.array(b']').map(|()| Kind::Array),
            Some(b'/') => self.regex(start),
            Some(letter) if letter.is_ascii_alphabetic() => self.constant_or_call(start),
            _ => Err(self.input.unexpected("a value")),
        }
    }

    fn document(&mut self) -> Result<(), Error> {
        self.fields(b'}', |parser, _| parser.name())
    }

    fn array(&mut self, close: u8) -> Result<(), Error> {
        self.fields(close, |parser, index| {
            write!(parser.out, "{index}").expect("a Vec takes every write");
            Ok(())
        })
    }

    /// Everything from an opening bracket to `close`, with names as `write_name` gives them.
    fn fields(
        &mut self,
        close: u8,
        write_name: impl Fn(&mut Self, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.depth == MAX_TEXT_DEPTH {
            return Err(self.input.error_at(self.input.offset(), Malformed::TooDeep));
        }
        self.depth += 1;
        self.input.take();
        let length_at = self.reserve::<4>();
        let mut index = 0;
        while self.input.skip_blanks()? != Some(close) {
            let kind_at = self.reserve::<1>();
            write_name(self, index)?;
            self.out.push(0);
            self.out[kind_at] = self.value()? as u8;
            if self.input.skip_blanks()? != Some(close) && !self.input.eat(b',') {
                return Err(self.input.unexpected(&format!("`,` or `{}`", char::from(close))));
            }
            index += 1;
        }
        self.input.take();
        self.out.push(0);
        self.patch_length(length_at, length_at);
        self.depth -= 1;
        Ok(())
    }

    /// A field's name and the colon after it.
    fn name(&mut self) -> Result<(), Error> {
        let start = ValueStart { text: self.input.offset(), bson: self.out.len() };
        if self.input.peek().is_some_and(string::is_quote) {
            string::read_quoted(self.input, &mut self.out)?;
        } else {
            string::read_bare_name(self.input, &mut self.out)?;
        }
        if self.out[start.bson..].contains(&0) {
            return Err(self.input.error_at(start.text, "a field name cannot hold the NUL character"));
        }
        self.input.skip_blanks()?;
        if self.input.eat(b':') { Ok(()) } else { Err(self.input.unexpected("`:`")) }
    }

    /// mongosh prints a string of several lines as `'one\n' + 'two'`.
    fn string(&mut self) -> Result<Kind, Error> {
        let length_at = self.reserve::<4>();
        string::read_quoted(self.input, &mut self.out)?;
        while self.input.skip_blanks()? == Some(b'+') {
            self.input.take();
            if !self.input.skip_blanks()?.is_some_and(string::is_quote) {
                return Err(self.input.unexpected("a string after `+`"));
            }
            string::read_quoted(self.input, &mut self.out)?;
        }
        self.out.push(0);
        self.patch_length(length_at, length_at + 4);
        Ok(Kind::String)
    }

    fn regex(&mut self, start: ValueStart) -> Result<Kind, Error> {
        let (pattern, flags) = string::read_regex(self.input)?;
        // Text that uses `$regularExpression` is in the current dialect, where `$regex` is an ordinary field.
        self.input.shown_dialect = Some(Dialect::Current);
        self.replace(start, typed::regex(&pattern, &flags))
    }

    fn document_or_wrapper(&mut self, start: ValueStart) -> Result<Kind, Error> {
        self.document()?;
        let bson = &self.out[start.bson..];
        let Some(value) = wrapper::unwrap(bson, &*self.input.dialect).transpose() else {
            return Ok(Kind::Document);
        };
        if self.input.shown_dialect != Some(Dialect::Current) {
            // `{"$date": 5}` and `{"$date": {"$numberLong": "5"}}` have the same BSON by now, so the text must tell
            // them apart.
            let is_bare_date = bson[5..].starts_with(b"$date\0")
                && bson[4] != Kind::String as u8
                && !self.input.since(start.text)[1..].contains(&b'{');
            let shown = Dialect::of_wrapper(bson).or(is_bare_date.then_some(Dialect::Legacy));
            self.input.shown_dialect = shown.or(self.input.shown_dialect);
        }
        self.replace(start, value)
    }

    fn constant_or_call(&mut self, start: ValueStart) -> Result<Kind, Error> {
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.';
        let mut word = self.input.take_while(is_word);
        if let Some((kind, bytes)) = shell::constant(word) {
            self.out.extend_from_slice(bytes);
            return Ok(kind);
        }
        if word == b"new" {
            self.input.skip_blanks()?;
            word = self.input.take_while(is_word);
        }
        let function = String::from_utf8_lossy(word).into_owned();
        let value = match self.input.skip_blanks()? {
            Some(b'(') => {
                // Only `mongoimport --legacy` reads such a call.
                self.input.shown_dialect.get_or_insert(Dialect::Legacy);
                self.array(b')')?;
                shell::call(&function, &self.out[start.bson..])
            }
            Some(_) => shell::bare_word(&function),
            None if self.depth == 0 => shell::bare_word(&function),
            None => return Err(self.input.unexpected("the rest of a value")),
        };
        self.replace(start, value)
    }

    /// Puts `value` in the place of all that was written since `start`.
    fn replace(&mut self, start: ValueStart, value: Result<TypedValue, String>) -> Result<Kind, Error> {
        let TypedValue { kind, bytes, is_cut } =
            value.map_err(|cause| self.input.error_at(start.text, cause))?;
        if is_cut {
            let refusal = "this is finer than the milliseconds that a BSON date holds";
            self.input.approximate(start.text, Approximation::FineDate, refusal)?;
        }
        self.out.truncate(start.bson);
        self.out.extend_from_slice(&bytes);
        Ok(kind)
    }

    fn reserve<const BYTES: usize>(&mut self) -> usize {
        self.out.extend_from_slice(&[0; BYTES]);
        self.out.len() - BYTES
    }

    fn patch_length(&mut self, at: usize, counted_from: usize) {
        let length = typed::length(self.out.len() - counted_from);
        self.out[at..at + 4].copy_from_slice(&length);
    }
}
