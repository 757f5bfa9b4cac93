//! Cuts CSV and TSV into cells, by mongoimport's rules.
//!
//! The `csv` crate cannot do this: it takes a stray quote to open a cell and swallows the rows after it without an
//! error, and it does not see a quote that follows a space.

use std::io::{BufRead, BufReader, Read};

use dynaport_mql::raw::MAX_DOCUMENT_BYTES;

use crate::files::input::{Input, decode};
use crate::{Error, RecordLocation};

/// Room for a whole document as hexadecimal text.
const MAX_ROW_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;
const HEAD_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy)]
pub struct Syntax {
    pub delimiter: char,
    pub has_quoting: bool,
    /// `\r` in a file from Excel for the Mac.
    newline: u8,
    /// Excel's `sep=;`, above the header.
    has_hint: bool,
}

impl Syntax {
    /// A spreadsheet separates with its locale's delimiter, so the first row decides between these.
    pub fn detect(input: &Input, delimiters: &[char]) -> Result<Self, Error> {
        let mut head = Vec::new();
        let _ = decode(&input.head(HEAD_BYTES)?[..]).read_to_end(&mut head);
        let head = String::from_utf8_lossy(&head);
        let ending = head.find(['\r', '\n']).map_or("", |end| &head[end..]);
        let newline = if ending.starts_with('\r') && !ending.trim_start_matches('\r').starts_with('\n') {
            b'\r'
        } else {
            b'\n'
        };
        let mut lines = head.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).peekable();
        let hint =
            lines.peek().and_then(|line| line.trim_matches('"').strip_prefix("sep=")?.parse::<char>().ok());
        let commonest = |line: &str| {
            let unquoted = String::from_iter(line.split('"').step_by(2));
            let found = delimiters.iter().rev().filter(|&&delimiter| unquoted.contains(delimiter));
            found.max_by_key(|&&delimiter| unquoted.matches(delimiter).count()).copied()
        };
        // The first line may be a title, which must not make the whole file pass for one column.
        let delimiter = hint.or_else(|| lines.take(2).find_map(commonest)).unwrap_or(delimiters[0]);
        Ok(Self { delimiter, has_quoting: true, newline, has_hint: hint.is_some() })
    }
}

#[derive(Default)]
pub struct Row {
    pub line: u64,
    pub cells: Vec<String>,
    pub has_quotes: bool,
    /// Whether spaces around a cell were dropped.
    pub is_trimmed: bool,
}

impl Row {
    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| cell.trim().is_empty())
    }
}

pub struct Rows<'a> {
    input: &'a Input,
    text: Box<dyn BufRead>,
    syntax: Syntax,
    line: u64,
    /// How many more bytes the current row may have.
    left: usize,
}

impl<'a> Rows<'a> {
    pub fn open(input: &'a Input, syntax: Syntax) -> Result<Self, Error> {
        let text = Box::new(BufReader::new(decode(input.open()?)));
        let mut rows = Self { input, text, syntax, line: 0, left: MAX_ROW_BYTES };
        while syntax.has_hint && rows.next_line()?.is_some_and(|line| line.trim().is_empty()) {}
        Ok(rows)
    }

    pub fn next_row(&mut self) -> Result<Option<Row>, Error> {
        self.left = MAX_ROW_BYTES;
        let Some(mut line) = self.next_line()? else { return Ok(None) };
        let mut row = Row { line: self.line, ..Row::default() };
        let Syntax { delimiter, has_quoting, .. } = self.syntax;
        let is_padding = |character: char| delimiter != '\t' && character.is_whitespace();
        let mut at = 0;
        loop {
            let start = line[at..].trim_start_matches(is_padding);
            let quoted = if has_quoting && start.starts_with('"') {
                at = line.len() - start.len() + 1;
                Some(self.quoted_cell(&mut line, &mut at)?)
            } else {
                None
            };
            let end = line[at..].find(delimiter).map(|length| at + length);
            let padded = &line[at..end.unwrap_or(line.len())];
            let bare = padded.trim_matches(is_padding);
            if quoted.is_some() && !bare.is_empty() {
                let problem =
                    "a quoted value has more text after its closing quote; write a quote in it as \"\"";
                return Err(self.input.error(RecordLocation::Line(row.line), problem));
            }
            row.has_quotes |= quoted.is_some();
            row.is_trimmed |= quoted.is_none() && bare.len() < padded.len();
            row.cells.push(quoted.unwrap_or_else(|| bare.into()));
            match end {
                Some(end) => at = end + delimiter.len_utf8(),
                None => return Ok(Some(row)),
            }
        }
    }

    /// Reads from after an opening quote to after the closing one, which may be on a later line.
    fn quoted_cell(&mut self, line: &mut String, at: &mut usize) -> Result<String, Error> {
        let (mut cell, opened) = (String::new(), RecordLocation::Line(self.line));
        loop {
            let Some((text, rest)) = line[*at..].split_once('"') else {
                cell.extend([&line[*at..], "\n"]);
                let unclosed = "a quote is never closed; is the file truncated?";
                (*line, *at) = (self.next_line()?.ok_or_else(|| self.input.error(opened, unclosed))?, 0);
                continue;
            };
            cell.push_str(text);
            *at += text.len() + 1;
            if !rest.starts_with('"') {
                return Ok(cell);
            }
            cell.push('"');
            *at += 1;
        }
    }

    fn next_line(&mut self) -> Result<Option<String>, Error> {
        self.line += 1;
        let (location, mut bytes) = (RecordLocation::Line(self.line), Vec::new());
        let length = self.text.by_ref().take(self.left as u64).read_until(self.syntax.newline, &mut bytes);
        let length = length.map_err(|cause| self.input.read_error(location, cause))?;
        self.left -= length;
        if self.left == 0 {
            let problem = format!("a row is longer than {} MB; is a quote left open?", MAX_ROW_BYTES >> 20);
            return Err(self.input.error(location, problem));
        }
        while bytes.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        let line = String::from_utf8(bytes).map_err(|_| {
            let problem = format!(
                "this is not UTF-8; save the file as \"CSV UTF-8\", or convert it from its own encoding, as with \
                 `iconv -f WINDOWS-1252 -t UTF-8 {}`",
                self.input.quoted()
            );
            self.input.error(location, problem)
        })?;
        Ok((length > 0).then_some(line))
    }
}
