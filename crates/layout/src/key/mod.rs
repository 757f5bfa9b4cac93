//! Keys: strings whose byte order is MongoDB's order of the values in them.
//!
//! A key is its parts joined by `#`. Every character that can continue a part sorts after `#`, so a
//! part that is the start of another comes first, and `a#` lists exactly the keys whose first part is
//! `a`. Values that MongoDB holds equal, such as 1 and 1.0, have one spelling.

mod number;
mod text;
mod value;

use dynaport_mql::raw::{Value, View};
use dynaport_mql::{Collation, Path};
use sha2::{Digest, Sha256};

pub(crate) use number::read_positive;
pub use text::push_text;
pub(crate) use text::read_text;
pub(crate) use value::{DATE, OBJECT_ID};
pub use value::{push_value, read_value};

use crate::Stamp;
use crate::plan::Bucket;

pub const SEPARATOR: char = '#';
/// Sorts after the separator, and before anything that makes a part into a greater one.
pub const PAST: char = '$';
pub const MAX_PARTITION_BYTES: usize = 2048;
pub const MAX_SORT_BYTES: usize = 1024;
const HASH_BYTES: usize = 16;

/// One part of a key, checked and ready to encode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Field {
        path: Path,
        descending: bool,
    },
    Bucket {
        path: Path,
        bucket: Bucket,
        descending: bool,
    },
    Shard {
        count: u32,
        of: Vec<Path>,
    },
    /// A field whose strings go by their bytes whatever the collation. It tells apart the entries of
    /// documents that a collated index holds equal, and no query can name it.
    TieBreak {
        path: Path,
    },
    /// The document's place in the order of insertion; see [`Stamp`]. `path` is `_id`.
    Insertion {
        path: Path,
        descending: bool,
    },
}

impl Part {
    /// The fields that the part depends on.
    pub fn inputs(&self) -> &[Path] {
        match self {
            Self::Field { path, .. }
            | Self::Bucket { path, .. }
            | Self::TieBreak { path }
            | Self::Insertion { path, .. } => std::slice::from_ref(path),
            Self::Shard { of, .. } => of,
        }
    }

    pub fn is_descending(&self) -> bool {
        matches!(
            self,
            Self::Field { descending: true, .. }
                | Self::Bucket { descending: true, .. }
                | Self::Insertion { descending: true, .. }
        )
    }

    /// Whether the field's whole value can be told from this part.
    pub fn spells(&self, field: &Path) -> bool {
        matches!(self, Self::Field { path, .. } if path == field)
    }
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Field { path, .. } | Self::TieBreak { path } => write!(f, "{path}")?,
            Self::Bucket { path, bucket, .. } => write!(f, "{}({path})", bucket.name())?,
            Self::Shard { count, .. } => write!(f, "shard({count})")?,
            Self::Insertion { .. } => f.write_str(crate::names::NATURAL)?,
        }
        f.write_str(if self.is_descending() { " desc" } else { "" })
    }
}

/// Appends the parts, each after a separator unless it opens the key. `value_of` supplies the fields.
pub fn push_parts<'a, E>(
    key: &mut String,
    parts: &[Part],
    collation: &Collation,
    stamp: Stamp,
    value_of: impl Fn(&Path) -> Result<Value<'a>, E>,
) -> Result<(), E> {
    for part in parts {
        if !key.is_empty() {
            key.push(SEPARATOR);
        }
        let start = key.len();
        match part {
            Part::Field { path, .. } => push_value(key, value_of(path)?, collation),
            Part::Bucket { path, bucket, .. } => match value_of(path)? {
                value if let View::Date(millis) = value.view() => value::push_bucket(key, millis, *bucket),
                // Anything but a date is a bucket of its own, which keeps the order and the spread.
                value => push_value(key, value, collation),
            },
            Part::TieBreak { path } => push_value(key, value_of(path)?, &Collation::SIMPLE),
            Part::Insertion { path, descending } => {
                stamp.push_place(key, value_of(path)?, *descending);
                continue;
            }
            Part::Shard { count, of } => {
                let mut inputs = String::new();
                for path in of {
                    push_value(&mut inputs, value_of(path)?, collation);
                    inputs.push(SEPARATOR);
                }
                key.push_str(itoa::Buffer::new().format(shard(&inputs, *count)));
            }
        }
        if part.is_descending() {
            reverse_order(key, start);
        }
    }
    Ok(())
}

/// Cuts a key that is near its limit and ends it with a hash of the whole.
///
/// Every key that goes past the cut is hashed, even one that would have fitted. That way only keys
/// that agree up to the cut can be out of order, and a reader can find them and sort them again.
pub fn fit(mut key: String, limit: usize) -> String {
    if let Some(kept) = cut(&key, limit) {
        key = format!("{kept}~{}", hex::encode(&Sha256::digest(&key)[..HASH_BYTES]));
    }
    key
}

/// What is kept of a key that is too long to keep whole.
pub fn cut(key: &str, limit: usize) -> Option<&str> {
    Some(&key[..key.ceil_char_boundary(limit - 2 * HASH_BYTES - 4)]).filter(|kept| kept.len() < key.len())
}

/// A sort key of up to this length is never cut.
pub const WHOLE_SORT_BYTES: usize = MAX_SORT_BYTES - 2 * HASH_BYTES - 4;

/// What a stored sort key has in common with those that may be out of order with it, if it was cut.
pub fn stem(sort_key: &str) -> Option<&str> {
    cut(sort_key, MAX_SORT_BYTES)
}

fn shard(inputs: &str, count: u32) -> u32 {
    let hash = Sha256::digest(inputs);
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) % count
}

/// Inverts each byte, in hex. The `~` outsorts every digit, so that the shorter part now comes last.
pub fn reverse_order(key: &mut String, start: usize) {
    let inverted: Vec<u8> = key.split_off(start).bytes().map(|byte| !byte).collect();
    key.push_str(&hex::encode(inverted));
    key.push('~');
}
