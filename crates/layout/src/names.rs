//! The names of attributes, tables and indexes.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

// At the top of an item, names that start with one `$` are dynaport's own.
pub const PARTITION_KEY: &str = "$pk";
pub const SORT_KEY: &str = "$sk";
pub const SHAPE: &str = "$shape";
pub const REVISION: &str = "$rev";
/// The ids of the last write and of those before it.
pub(crate) const REVISIONS: [&str; 4] = [REVISION, "$rev1", "$rev2", "$rev3"];
/// See [`Stamp`](crate::Stamp).
pub const STAMP: &str = "$seq";
/// See [`Revision::version`](crate::Revision::version).
pub const VERSION: &str = "$ver";
/// See [`Revision::counted`](crate::Revision::counted).
pub const COUNTED: &str = "$counted";
/// On an item that a transaction may be moving to another key.
pub const MOVING: &str = "$moving";
/// See [`Mark`](crate::Mark).
pub const MARK: &str = "$txn";
/// On a placeholder, which has a mark and nothing else.
pub const PLACEHOLDER: &str = "$vacant";
/// Holds the time of expiry while the item is marked, so that DynamoDB does not delete it.
pub const HELD_EXPIRY: &str = "$held_ttl";
pub const EXPIRY: &str = "$ttl";
pub const PARTS: &str = "$parts";

/// As a part of a key, the order of insertion. It also names the index that has only that part.
pub const NATURAL: &str = "$natural";

/// The tag that marks a table as dynaport's. Its value is the name of the catalog.
pub const OWNER_TAG: &str = "dynaport:catalog";

/// Put before a field's name when the name alone would be refused or mistaken.
const ESCAPE: &str = "$$";

const SIDE_SUFFIX: &str = "--side";
const CATALOG: &str = "dynaport-catalog";
/// The table that names the active Region, before the prefix is put on.
pub const EPOCH: &str = "dynaport-epoch";
const LOG: &str = "dynaport-log";
const MAX_NAME: usize = 255;
const HASH_DIGITS: usize = 12;

/// The attribute that holds a field.
pub fn attribute_for(field: &str, is_top: bool) -> Cow<'_, str> {
    if field.is_empty() || field.starts_with(if is_top { "$" } else { ESCAPE }) {
        Cow::Owned(format!("{ESCAPE}{field}"))
    } else {
        Cow::Borrowed(field)
    }
}

/// The field that an attribute holds, or `None` if the attribute is dynaport's own.
pub(crate) fn field_in(attribute: &str, is_top: bool) -> Option<&str> {
    attribute.strip_prefix(ESCAPE).or((!is_top || !attribute.starts_with('$')).then_some(attribute))
}

/// Whether a top-level attribute is neither a field nor a note on how the fields were written. Such
/// attributes, like index keys and the expiry time, follow from the document and the plan alone.
pub fn is_derived(attribute: &str) -> bool {
    field_in(attribute, true).is_none()
        && ![SHAPE, PARTS, STAMP, VERSION, COUNTED, MOVING, MARK, PLACEHOLDER, HELD_EXPIRY]
            .contains(&attribute)
        && !REVISIONS.contains(&attribute)
}

/// Whether DynamoDB takes these characters in the name of a table or an index.
fn has_allowed_characters(name: &str) -> bool {
    name.chars().all(is_allowed)
}

/// Whether a plan may give a collection's table this name.
pub(crate) fn is_valid_table(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    is_valid(name, MAX_NAME)
        && !lower.ends_with(SIDE_SUFFIX)
        && ![CATALOG, LOG].contains(&&*lower)
        && !lower.ends_with(EPOCH)
}

/// A valid name that stays recognisable, and that no other text gives.
pub fn escaped(name: &str) -> String {
    escaped_within(name, MAX_NAME)
}

/// The name of an LSI or a GSI, with room left to name its key attributes after it.
pub fn native_index(name: &str) -> String {
    fitted(name, MAX_NAME - "$pk_".len())
}

/// The tables of one installation: `--prefix` keeps several apart in one account.
#[derive(Clone, Debug, Default)]
pub struct Prefix(String);

#[derive(Debug, thiserror::Error)]
#[error("a table prefix takes up to 100 letters, digits and `_.-`")]
pub struct InvalidPrefix;

impl std::str::FromStr for Prefix {
    type Err = InvalidPrefix;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (has_allowed_characters(text) && text.len() <= 100).then(|| Self(text.into())).ok_or(InvalidPrefix)
    }
}

impl Prefix {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn catalog(&self) -> String {
        self.main(CATALOG)
    }

    pub fn log(&self) -> String {
        self.main(LOG)
    }

    pub fn epoch(&self) -> String {
        self.main(EPOCH)
    }

    pub fn main(&self, table: &str) -> String {
        fitted(&format!("{}{table}", self.0), MAX_NAME)
    }

    /// How the name of every table begins that a gateway makes for a collection of this database.
    pub fn of_database(&self, database: &str) -> String {
        format!("{}{}.", self.0, database.replace(|character| !is_allowed(character), "_"))
    }

    pub fn side(&self, table: &str) -> String {
        fitted(&format!("{}{table}", self.0), MAX_NAME - SIDE_SUFFIX.len()) + SIDE_SUFFIX
    }
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.' | '-')
}

fn is_valid(name: &str, limit: usize) -> bool {
    (3..=limit).contains(&name.len()) && has_allowed_characters(name)
}

fn fitted(name: &str, limit: usize) -> String {
    if is_valid(name, limit) { name.to_owned() } else { escaped_within(name, limit) }
}

fn escaped_within(name: &str, limit: usize) -> String {
    let readable = name.chars().map(|character| if is_allowed(character) { character } else { '_' });
    let readable: String = readable.take(limit - 1 - HASH_DIGITS).collect();
    format!("{readable}-{}", hex::encode(&Sha256::digest(name)[..HASH_DIGITS / 2]))
}
