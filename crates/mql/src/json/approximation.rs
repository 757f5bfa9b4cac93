//! The values that BSON cannot hold as they are written, and that mongoimport takes all the same.

/// It prints as what was done to the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Approximation {
    /// JavaScript leaves one where it cuts a string in the middle of an emoji.
    #[error("half of a surrogate pair, which UTF-8 cannot hold, is read as U+FFFD")]
    LoneSurrogate,
    #[error("a date is cut to the milliseconds that BSON holds")]
    FineDate,
    #[error("an integer that is too large for an int64 is rounded to a double")]
    HugeInteger,
}
