//! The order of insertion.
//!
//! MongoDB gives unsorted documents, and ties, in the order of their record ids. Here an ObjectId `_id` stands for
//! that order, and any other document has its place by the stamp in its item.

use dynaport_mql::Collation;
use dynaport_mql::raw::{Value, View};
use serde::{Deserialize, Serialize};

use crate::key::{OBJECT_ID, SEPARATOR, push_value};

const MICROS: u64 = 1_000_000;

/// When a document was inserted. A gateway gives the microseconds since 1970, and a copy the document's number in its
/// source, which is far less. It never changes. Zero if the item has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp(pub u64);

impl Stamp {
    pub fn is_unknown(self) -> bool {
        self.0 == 0
    }

    /// Appends the place of the document with this stamp and `_id`. A stamp is spelled like an ObjectId of the same
    /// second, so that the two kinds sort together, and is followed by the `_id`, which makes it unique.
    pub fn push_place(self, key: &mut String, id: Value<'_>, descending: bool) {
        let (digits, rest) = match id.view() {
            View::ObjectId(bytes) => (hex::encode(bytes), None),
            _ => (format!("{:08x}{:05x}", (self.0 / MICROS).min(u32::MAX.into()), self.0 % MICROS), Some(id)),
        };
        let mirrored = |digit: char| char::from_digit(15 - digit.to_digit(16)?, 16);
        key.push_str(OBJECT_ID);
        key.extend(digits.chars().filter_map(|digit| if descending { mirrored(digit) } else { Some(digit) }));
        if let Some(id) = rest {
            key.push(SEPARATOR);
            push_value(key, id, &Collation::SIMPLE);
        }
    }
}
