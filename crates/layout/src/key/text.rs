//! Any bytes as text that sorts like them, and that stays clear of the separator and the type tags.

use std::fmt::Write;

/// Characters up to this one become this one and two hex digits. Alone, it is the empty string.
const ESCAPE: u8 = b'$';

/// Goes before a string that starts with this character or a later one.
const HIGH_START: u8 = b'}';

/// The last character of all is followed by a `0`, which leaves room above it for [`NOT_UTF8`].
const LAST_CHARACTER: &str = "\u{10FFFF}0";
const NOT_UTF8: &str = "\u{10FFFF}1";

pub fn push_text(key: &mut String, text: &[u8]) {
    match text.first() {
        None => key.push(ESCAPE.into()),
        Some(HIGH_START..) => key.push(HIGH_START.into()),
        Some(_) => {}
    }
    let valid = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    valid.chars().for_each(|character| push_character(key, character));

    // Bytes that are no character fall between two characters, so they sort after all that starts
    // with the lower one.
    if let rest @ [_, ..] = &text[valid.len()..] {
        push_character(key, last_character_before(rest));
        key.push_str(NOT_UTF8);
        key.push_str(&hex::encode(rest));
    }
}

/// The string that is spelled this way, if there is one and it is UTF-8.
pub(crate) fn read_text(spelling: &str) -> Option<String> {
    let body = spelling.strip_prefix(char::from(HIGH_START)).unwrap_or(spelling);
    let body = body.replace(LAST_CHARACTER, "\u{10FFFF}");
    let mut pieces = body.split(char::from(ESCAPE));
    let mut text = pieces.next()?.to_owned();
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        let (digits, rest) = piece.split_at_checked(2)?;
        text.push(u8::from_str_radix(digits, 16).ok()?.into());
        text.push_str(rest);
    }
    let mut respelled = String::new();
    push_text(&mut respelled, text.as_bytes());
    (respelled == spelling).then_some(text)
}

fn push_character(key: &mut String, character: char) {
    match u8::try_from(character) {
        Ok(byte @ ..=ESCAPE) => {
            let _ = write!(key, "{}{byte:02X}", char::from(ESCAPE));
        }
        _ if character == char::MAX => key.push_str(LAST_CHARACTER),
        _ => key.push(character),
    }
}

/// A binary search among all characters, for the last whose UTF-8 sorts before the bytes.
fn last_character_before(bytes: &[u8]) -> char {
    let is_before = |character: &char| character.encode_utf8(&mut [0; 4]).as_bytes() < bytes;
    let steps = (0..=u32::from(char::MAX).ilog2()).rev().map(|bit| 1 << bit);
    steps.fold(char::MIN, |found, step| (found..=char::MAX).nth(step).filter(is_before).unwrap_or(found))
}
