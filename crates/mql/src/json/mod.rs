//! JSON as MongoDB's tools and shells write it.
//!
//! One parser reads every dialect, since real files mix them and none says which it is in: canonical,
//! relaxed and legacy Extended JSON, and the notation of mongo, mongosh, Compass and Robo 3T. It writes BSON
//! as it reads, so field order and repeated names survive. Where a value would have to be rounded or
//! guessed at, it stops with the place and the cause, unless it is [`Documents::approximating`]. The few texts whose meaning depends on the [`Dialect`]
//! are read as mongoimport reads them, unless [`Documents::in_dialect`] says otherwise.
//!
//! ```
//! use dynaport_mql::json;
//! use dynaport_mql::raw::Doc;
//!
//! let bson = json::parse_document("{ n: NumberLong(7), at: ISODate('2024-02-01') }")?;
//! assert_eq!(
//!     json::to_text(Doc::parse(&bson)?.into()),
//!     r#"{"n": {"$numberLong": "7"}, "at": {"$date": "2024-02-01T00:00:00Z"}}"#,
//! );
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod approximation;
mod date;
mod dialect;
mod documents;
mod input;
mod number;
mod parser;
mod print;
mod shell;
mod string;
mod typed;
mod wrapper;

use std::io;

pub use approximation::Approximation;
pub use dialect::Dialect;
pub use documents::{Documents, Parsed};
use input::TextInput;
pub use print::{to_canonical, to_text};

use crate::raw::{OwnedValue, Value};

/// The longest text of one document. Indentation and wrappers make it many times longer than the BSON.
pub(crate) const MAX_TEXT_BYTES: usize = 256 * 1024 * 1024;

/// What is wrong with some text, and where. Lines and columns count from 1, and a column is a character.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Error {
    pub line: u64,
    pub column: u64,
    pub message: String,
}

/// Why [`Documents`] stopped early.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Syntax(#[from] Error),
}

/// The BSON of a text that holds exactly one document. It is well formed, but may be too large for MongoDB.
pub fn parse_document(text: &str) -> Result<Vec<u8>, Error> {
    parse_whole(text, parser::document)
}

/// A text that holds exactly one value, of any type.
pub fn parse_value(text: &str) -> Result<OwnedValue, Error> {
    parse_whole(text, |input| {
        let start = input.offset();
        let (kind, bytes) = parser::value(input)?;
        Value::parse(kind, &bytes).map(OwnedValue::from).map_err(|cause| input.error_at(start, cause))
    })
}

fn parse_whole<'a, T>(
    text: &'a str,
    parse: impl FnOnce(&mut TextInput<&'a [u8]>) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut input = TextInput::new(text.as_bytes());
    input.skip_blanks()?;
    let parsed = parse(&mut input)?;
    match input.skip_blanks()? {
        None => Ok(parsed),
        Some(_) => Err(input.unexpected("the end of the text")),
    }
}
