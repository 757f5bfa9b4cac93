//! The documents of a file, one at a time.

use std::io::Read;
use std::iter::FusedIterator;
use std::mem;

use super::input::TextInput;
use super::{Approximation, Dialect, Error, ReadError, parser};

/// A document, and the line on which its text begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parsed {
    /// Well formed, but possibly larger than MongoDB allows.
    pub bson: Vec<u8>,
    pub line: u64,
    /// One for each value that is not quite as it was written; see [`Documents::approximating`].
    pub approximations: Vec<Approximation>,
}

/// Reads UTF-8 documents that follow one another, however they are laid out, or that stand in arrays.
///
/// It holds one document's text at a time, does its own buffering, and ends after an error unless
/// it is told to [`resume`](Self::resume).
pub struct Documents<R> {
    input: TextInput<R>,
    /// The line that opened the array we are in.
    array_line: Option<u64>,
    /// Where the latest document began on its line.
    column: u64,
    after_document: bool,
    finished: bool,
}

impl<R: Read> Documents<R> {
    pub fn new(reader: R) -> Self {
        Self {
            input: TextInput::new(reader),
            array_line: None,
            column: 1,
            after_document: false,
            finished: false,
        }
    }

    /// `dialect` is called only when a value's type depends on it, which in most texts is never.
    pub fn in_dialect(mut self, dialect: impl Fn() -> Dialect + Send + 'static) -> Self {
        self.input.dialect = Box::new(dialect);
        self
    }

    /// Takes the values that mongoimport approximates as it does, instead of stopping at them.
    pub fn approximating(mut self) -> Self {
        self.input.approximations = Some(Vec::new());
        self
    }

    /// Reads as far as it takes to tell the dialect. `None` if the text has no value that only one of them writes.
    pub fn detect_dialect(mut self) -> Option<Dialect> {
        while self.input.shown_dialect != Some(Dialect::Current) && self.next().is_some() {}
        self.input.shown_dialect
    }

    /// After a syntax error, goes on at the next line that starts with `{` and is indented no further than the
    /// latest document. Returns whether there is such a line.
    pub fn resume(&mut self) -> bool {
        self.after_document = false;
        self.finished = !self.input.seek_brace(self.column);
        !self.finished
    }

    fn next_document(&mut self) -> Result<Option<Parsed>, Error> {
        loop {
            self.input.discard_consumed();
            let next = self.input.skip_blanks()?;
            self.input.check_length()?;
            let line = self.input.discard_consumed();
            match (next, self.array_line) {
                (None, None) => return Ok(None),
                (Some(b','), _) if self.after_document => {}
                (Some(b'['), None) => self.array_line = Some(line),
                (Some(b']'), Some(_)) => self.array_line = None,
                (None, Some(opened)) => {
                    return Err(self.input.unexpected(&format!("`]` to close the array of line {opened}")));
                }
                (_, Some(_)) if self.after_document => return Err(self.input.unexpected("`,` or `]`")),
                _ => {
                    self.after_document = true;
                    if next == Some(b'{') {
                        self.column = self.input.anchor_column();
                    }
                    let bson = parser::document(&mut self.input);
                    let approximations =
                        self.input.approximations.as_mut().map(mem::take).unwrap_or_default();
                    return Ok(Some(Parsed { bson: bson?, line, approximations }));
                }
            }
            self.after_document = false;
            self.input.take();
        }
    }
}

impl<R: Read> Iterator for Documents<R> {
    type Item = Result<Parsed, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.finished {
            return None;
        }
        let parsed = self.next_document();
        // The parser sees a failed read as the end of the text, so the I/O error replaces whatever it returned.
        let item = match self.input.take_failure() {
            Some(failure) => Some(Err(failure.into())),
            None => parsed.map_err(ReadError::from).transpose(),
        };
        self.finished = !matches!(item, Some(Ok(_)));
        item
    }
}

impl<R: Read> FusedIterator for Documents<R> {}
