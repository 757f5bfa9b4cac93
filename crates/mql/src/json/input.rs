//! Text pulled from a reader on demand, with the line and column of every byte.
//!
//! The buffer holds the current document from its first byte, so the parser can refer to a byte by its offset.
//! Lines and columns are counted only when they are needed.

use std::fmt::Display;
use std::io::{self, Read};

use super::{Approximation, Dialect, Error, MAX_TEXT_BYTES};

/// Reads start small, because most texts are one short filter or index definition.
const SMALLEST_READ: usize = 256;
const MAX_READ: usize = 64 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

pub struct TextInput<R> {
    reader: R,
    /// Only the first `filled` bytes are text.
    buffer: Vec<u8>,
    filled: usize,
    /// The offset of the next byte.
    next: usize,
    /// The offset, and the line and column, of the oldest byte that is still needed.
    anchor: usize,
    anchor_place: LineAndColumn,
    end: Option<EndOfInput>,
    /// Asked only when a value's type depends on the answer.
    pub dialect: Box<dyn Fn() -> Dialect + Send>,
    /// The dialect that the text so far indicates. A legacy form is weaker evidence, since current tools read those
    /// too.
    pub shown_dialect: Option<Dialect>,
    /// Those of the current document. `None` if there may be none.
    pub approximations: Option<Vec<Approximation>>,
}

/// Why there is no more text. The parser sees each of these as the end of the input.
enum EndOfInput {
    Finished,
    TooLong,
    Failed(io::Error),
}

#[derive(Clone, Copy)]
struct LineAndColumn {
    line: u64,
    column: u64,
}

impl LineAndColumn {
    fn after(self, text: &[u8]) -> Self {
        let is_continuation = |byte: u8| byte & 0xC0 == 0x80;
        let characters = |text: &[u8]| text.iter().filter(|&&byte| !is_continuation(byte)).count() as u64;
        match memchr::memrchr(b'\n', text) {
            None => Self { column: self.column + characters(text), ..self },
            Some(last) => Self {
                line: self.line + memchr::memchr_iter(b'\n', text).count() as u64,
                column: 1 + characters(&text[last + 1..]),
            },
        }
    }
}

impl<R: Read> TextInput<R> {
    pub fn new(reader: R) -> Self {
        let anchor_place = LineAndColumn { line: 1, column: 1 };
        Self {
            reader,
            buffer: Vec::new(),
            filled: 0,
            next: 0,
            anchor: 0,
            anchor_place,
            end: None,
            dialect: Box::new(|| Dialect::Current),
            shown_dialect: None,
            approximations: None,
        }
    }

    /// The offset of the next byte. It is valid until [`Self::discard_consumed`].
    #[inline]
    pub fn offset(&self) -> usize {
        self.next
    }

    /// What was consumed since `offset`.
    #[inline]
    pub fn since(&self, offset: usize) -> &[u8] {
        &self.buffer[offset..self.next]
    }

    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        (self.next < self.filled || self.read_more()).then(|| self.buffer[self.next])
    }

    #[inline]
    pub fn take(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.next += 1)
    }

    /// Consumes `byte` if it comes next.
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.next += usize::from(found);
        found
    }

    /// Consumes `text` if it comes next.
    pub fn eat_all(&mut self, text: &[u8]) -> bool {
        let start = self.next;
        let found = text.iter().all(|&byte| self.eat(byte));
        if !found {
            self.next = start;
        }
        found
    }

    #[inline]
    pub fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &[u8] {
        let start = self.next;
        loop {
            self.next += self.buffer[self.next..self.filled].iter().take_while(|&&byte| wanted(byte)).count();
            if self.next < self.filled || !self.read_more() {
                return self.since(start);
            }
        }
    }

    /// Passes white space, comments and byte-order marks, and peeks at what follows.
    #[inline]
    pub fn skip_blanks(&mut self) -> Result<Option<u8>, Error> {
        loop {
            match self.peek() {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.next += 1,
                Some(b'/') if self.skip_comment()? => {}
                Some(0xEF) if self.eat_all(BYTE_ORDER_MARK) => {}
                next => return Ok(next),
            }
        }
    }

    fn skip_comment(&mut self) -> Result<bool, Error> {
        let start = self.next;
        if self.eat_all(b"//") {
            self.take_while(|byte| byte != b'\n' && byte != b'\r');
        } else if self.eat_all(b"/*") {
            while !self.eat_all(b"*/") {
                self.take().ok_or_else(|| self.error_at(start, "this comment is never closed"))?;
            }
        }
        Ok(self.next > start)
    }

    /// Discards the consumed text, and returns the line of the next byte.
    pub fn discard_consumed(&mut self) -> u64 {
        self.anchor_place = self.anchor_place.after(self.since(self.anchor));
        // Moving no more than was consumed keeps the whole pass linear.
        if self.next >= self.filled - self.next {
            self.buffer.copy_within(self.next..self.filled, 0);
            self.filled -= self.next;
            self.next = 0;
        }
        self.anchor = self.next;
        self.anchor_place.line
    }

    /// The column of the oldest byte that is still needed.
    pub fn anchor_column(&self) -> u64 {
        self.anchor_place.column
    }

    /// Goes back to what was last kept, and from there to the next line that begins with `{` no further right
    /// than `column`. Returns whether there is one.
    pub fn seek_brace(&mut self, column: u64) -> bool {
        self.next = self.anchor;
        while self.check_length().is_ok() {
            self.take_while(|byte| byte != b'\n');
            if self.take().is_none() {
                break;
            }
            self.discard_consumed();
            let indent = self.take_while(|byte| byte == b' ' || byte == b'\t').len() as u64;
            if indent < column && self.peek() == Some(b'{') {
                return true;
            }
        }
        false
    }

    /// The reader's own error, if that is what ended the text.
    pub fn take_failure(&mut self) -> Option<io::Error> {
        match self.end.take_if(|end| matches!(end, EndOfInput::Failed(_))) {
            Some(EndOfInput::Failed(error)) => Some(error),
            _ => None,
        }
    }

    /// Fails if it is the limit on length that ended the text.
    pub fn check_length(&self) -> Result<(), Error> {
        if !matches!(self.end, Some(EndOfInput::TooLong)) {
            return Ok(());
        }
        let LineAndColumn { line, column } = self.anchor_place;
        let message = format!("the text of one document is longer than {} MB", MAX_TEXT_BYTES >> 20);
        Err(Error { line, column, message })
    }

    #[cold]
    pub fn error_at(&self, offset: usize, message: impl Display) -> Error {
        // At the limit on length, a syntax error is caused by the cut, so report the limit.
        self.check_length().err().unwrap_or_else(|| {
            let LineAndColumn { line, column } = self.anchor_place.after(&self.buffer[self.anchor..offset]);
            Error { line, column, message: message.to_string() }
        })
    }

    /// Notes that the value at `offset` is approximated, or fails with `refusal` if none may be.
    #[cold]
    pub fn approximate(
        &mut self,
        offset: usize,
        kind: Approximation,
        refusal: impl Display,
    ) -> Result<(), Error> {
        let noted = self.approximations.as_mut().map(|all| all.push(kind));
        noted.ok_or_else(|| self.error_at(offset, refusal))
    }

    /// Goes back to an earlier byte of the current document.
    pub fn rewind(&mut self, offset: usize) {
        self.next = offset;
    }

    /// An error about what comes next.
    #[cold]
    pub fn unexpected(&mut self, expected: &str) -> Error {
        let start = self.next;
        let ahead: Vec<u8> = std::iter::from_fn(|| self.take()).take(char::MAX_LEN_UTF8).collect();
        let found = match ahead.utf8_chunks().next().map(|chunk| chunk.valid().chars().next()) {
            Some(Some(character)) if character.is_control() => format!("found {character:?}"),
            Some(Some('\u{A0}')) => "found a no-break space; type a plain one in its place".to_owned(),
            Some(Some(character)) => format!("found `{character}`"),
            Some(None) => format!("found the byte {:#04x}, which is not UTF-8", ahead[0]),
            None => "the text ends here; is it truncated?".to_owned(),
        };
        self.error_at(start, format_args!("expected {expected}, but {found}"))
    }

    #[cold]
    fn read_more(&mut self) -> bool {
        let allowed = MAX_TEXT_BYTES - (self.filled - self.anchor);
        if allowed == 0 {
            self.end.get_or_insert(EndOfInput::TooLong);
        }
        let wanted = (2 * self.buffer.len()).clamp(SMALLEST_READ, MAX_READ).min(allowed);
        if self.buffer.len() < self.filled + wanted {
            self.buffer.resize(self.filled + wanted, 0);
        }
        while self.end.is_none() {
            match self.reader.read(&mut self.buffer[self.filled..][..wanted]) {
                Ok(0) => self.end = Some(EndOfInput::Finished),
                Ok(count) => {
                    self.filled += count;
                    return true;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.end = Some(EndOfInput::Failed(error)),
            }
        }
        false
    }
}
