//! Quoted strings, bare names and regular expression literals. All come out as valid UTF-8.

use std::io::Read;

use super::input::TextInput;
use super::{Approximation, Error};

/// mongosh picks whichever of the three the string does not contain.
pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

/// Appends the content of the string whose opening quote comes next.
pub fn read_quoted<R: Read>(input: &mut TextInput<R>, out: &mut Vec<u8>) -> Result<(), Error> {
    let start = input.offset();
    let quote = input.take();
    loop {
        let run = input.offset();
        out.extend_from_slice(input.take_while(|byte| Some(byte) != quote && byte != b'\\' && byte != b'\n'));
        match input.peek() {
            None => return Err(input.error_at(start, "the text ends inside this string; is it truncated?")),
            Some(b'\n') => return Err(input.error_at(start, "this string is not closed on its line")),
            Some(_) => check_utf8(input, run)?,
        }
        if input.take() == quote {
            return Ok(());
        }
        out.extend_from_slice(read_escape(input)?.encode_utf8(&mut [0; 4]).as_bytes());
    }
}

/// Appends a name without quotes. Besides identifiers, the server's log leaves `a.b` and `0` bare.
pub fn read_bare_name<R: Read>(input: &mut TextInput<R>, out: &mut Vec<u8>) -> Result<(), Error> {
    let start = input.offset();
    let name =
        input.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.' | 0x80..));
    if name.is_empty() {
        return Err(input.unexpected("a field name or `}`"));
    }
    out.extend_from_slice(name);
    check_utf8(input, start)
}

/// The pattern and the flags of the `/pattern/flags` that comes next. Escapes stay as they are written.
pub fn read_regex<R: Read>(input: &mut TextInput<R>) -> Result<(String, String), Error> {
    let start = input.offset();
    input.take();
    let mut in_class = false;
    loop {
        match input.take() {
            Some(b'/') if !in_class => break,
            Some(b'[') => in_class = true,
            Some(b']') => in_class = false,
            Some(b'\\') => _ = input.take(),
            Some(b'\n') | None => {
                return Err(input.error_at(start, "this regular expression is not closed on its line"));
            }
            Some(_) => {}
        }
    }
    check_utf8(input, start)?;
    let literal = input.since(start);
    let pattern = String::from_utf8_lossy(&literal[1..literal.len() - 1]).into_owned();
    let flags = String::from_utf8_lossy(input.take_while(|byte| byte.is_ascii_alphabetic())).into_owned();
    Ok((pattern, flags))
}

#[inline]
fn check_utf8<R: Read>(input: &TextInput<R>, start: usize) -> Result<(), Error> {
    let text = input.since(start);
    if text.is_ascii() {
        return Ok(());
    }
    str::from_utf8(text).map(drop).map_err(|error| {
        let byte = text[error.valid_up_to()];
        let message = format!(
            "the byte {byte:#04x} is not UTF-8; convert the file from its own encoding, as with \
             `iconv -f WINDOWS-1252 -t UTF-8`"
        );
        input.error_at(start + error.valid_up_to(), message)
    })
}

/// What follows a backslash: JSON's escapes, and the few more that the shells print.
fn read_escape<R: Read>(input: &mut TextInput<R>) -> Result<char, Error> {
    let backslash = input.offset() - 1;
    if input.eat(b'u') {
        return read_utf16(input, backslash);
    }
    if input.eat(b'x') {
        return read_hex(input, 2).map(|code| char::from(code as u8));
    }
    let character = match input.peek() {
        Some(byte @ (b'"' | b'\'' | b'`' | b'\\' | b'/')) => char::from(byte),
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{C}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'v') => '\u{B}',
        _ => return Err(input.unexpected("an escape such as `n`, `u` or `\\` after the backslash")),
    };
    input.take();
    Ok(character)
}

fn read_utf16<R: Read>(input: &mut TextInput<R>, backslash: usize) -> Result<char, Error> {
    let first = read_hex(input, 4)?;
    let (is_high_surrogate, end) = ((0xD800..0xDC00).contains(&first), input.offset());
    let second = if is_high_surrogate && input.eat_all(b"\\u") { Some(read_hex(input, 4)?) } else { None };
    if let Some(Ok(character)) = char::decode_utf16([first].into_iter().chain(second)).next() {
        return Ok(character);
    }
    input.rewind(end);
    let refusal = format_args!("\\u{first:04x} is a lone surrogate, which UTF-8 cannot hold");
    input.approximate(backslash, Approximation::LoneSurrogate, refusal)?;
    Ok(char::REPLACEMENT_CHARACTER)
}

fn read_hex<R: Read>(input: &mut TextInput<R>, digits: usize) -> Result<u16, Error> {
    (0..digits).try_fold(0, |code, _| {
        let digit = input.peek().and_then(|byte| char::from(byte).to_digit(16));
        let digit = digit.ok_or_else(|| input.unexpected("a hexadecimal digit"))?;
        input.take();
        Ok(code << 4 | digit as u16)
    })
}
