//! Resume tokens, and the timestamps that stand for times of the hybrid clock.

use dynaport_catalog::log::Position;
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{Code, Error};

use crate::Result;

const MICROS: u64 = 1_000_000;
/// Tells these tokens from MongoDB's, which begin with 82.
const PREFIX: &str = "D1";

/// The bits of a BSON timestamp: the second, and the microsecond within it.
pub fn timestamp_of_micros(micros: u64) -> u64 {
    ((micros / MICROS) << 32) | (micros % MICROS)
}

pub fn micros_of_timestamp(timestamp: u64) -> u64 {
    (timestamp >> 32) * MICROS + (timestamp & u64::from(u32::MAX)).min(MICROS - 1)
}

/// A place in a stream. As text, tokens sort in the order of their events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Token {
    pub position: Position,
    /// The number of the event within its entry.
    pub event: u32,
    /// The number of a large event's fragment, or one of the two below.
    pub part: u8,
}

impl Token {
    /// An event that was not split, or its last fragment.
    pub const WHOLE: u8 = u8::MAX - 1;
    /// The `invalidate` that follows the event.
    pub const INVALIDATION: u8 = u8::MAX;

    /// After every event up to a position.
    pub fn through(position: Position) -> Self {
        Self { position, event: u32::MAX, part: Self::WHOLE }
    }

    pub fn to_doc(self) -> DocBuf {
        let Self { position: Position { time, writer }, event, part } = self;
        Builder::new()
            .with("_data", &*format!("{PREFIX}{time:016X}{writer:016X}{event:08X}{part:02X}"))
            .finish()
    }

    pub fn parse(token: Doc<'_>) -> Result<Self> {
        let Some(data) = token.get("_data").and_then(Value::as_str) else {
            return Err(Error::new(Code(40647), "Bad resume token: _data of missing or of wrong type"));
        };
        if data.starts_with("82") {
            let message =
                "the resume token is MongoDB's, whose history is not here; open the stream without it";
            return Err(Error::new(Code::ChangeStreamHistoryLost, message));
        }
        let parse = || {
            let digits = data.strip_prefix(PREFIX).filter(|digits| digits.len() == 42)?;
            let number = |at| u64::from_str_radix(digits.get(at)?, 16).ok();
            let position = Position { time: number(0..16)?, writer: number(16..32)? };
            Some(Self { position, event: number(32..40)? as u32, part: number(40..42)? as u8 })
        };
        parse()
            .ok_or_else(|| Error::new(Code::FailedToParse, "the resume token is not one that a gateway gave"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_read_back_and_sort_as_their_events_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut tokens = Vec::from_iter((0..500).map(|_| {
            let position = Position { time: random.u64(..) >> random.u8(..64), writer: random.u64(..3) };
            Token { position, event: random.u32(..300), part: random.u8(..) }
        }));
        tokens.sort();
        let docs = Vec::from_iter(tokens.iter().map(|token| token.to_doc()));
        assert!(docs.is_sorted_by_key(DocBuf::as_bytes));
        assert!(docs.iter().map(|doc| Token::parse(doc.as_doc()).unwrap()).eq(tokens));
    }

    #[test]
    fn any_other_text_is_refused() {
        for data in ["", "D1", &format!("D1{}", "é".repeat(21)), &format!("D1{}", "G".repeat(42)), "8263F1"]
        {
            assert!(Token::parse(Builder::new().with("_data", data).finish().as_doc()).is_err(), "{data}");
        }
    }
}
