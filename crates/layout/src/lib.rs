//! How documents are stored in DynamoDB, without I/O.
//!
//! A [`plan::CollectionPlan`] is data that a person can edit. [`Table::new`] checks it, and the
//! [`Table`] turns each document into items. [`codec::decode`] goes the other way, and needs no plan.
//! [`index::diff`] says which index entries to write when a document changes.
//! `docs/reference/format.md` specifies what is stored.

mod attribute;
pub mod capacity;
pub mod capped;
pub mod codec;
pub mod counter;
mod design;
pub mod expiry;
mod expression;
pub mod index;
pub mod key;
mod mark;
pub mod names;
mod observed;
pub mod partition;
pub mod plan;
mod range;
mod revision;
pub mod side;
mod stamp;
mod table;
mod time;
mod unenforced;
mod wire;

pub use attribute::{Attribute, Item, ItemKey};
pub use counter::{Counter, Generation};
pub use design::DEFAULT_SHARDS;
pub use expression::Expression;
pub use index::Index;
pub use mark::Mark;
pub use observed::{IndexHistory, Observed};
pub use range::{KeyRange, SortRange};
pub use revision::{Revision, WriteId};
pub use stamp::Stamp;
pub use table::{InvalidPlan, Key, NativeIndex, Schema, Stored, Table, UniqueValue, Unstorable};
pub use wire::{Scalar, WireItem};

/// The version of the stored format, which the catalog's records and plans carry. Earlier ones are read too.
pub const FORMAT_VERSION: u8 = 2;

/// The first byte of every item's shape. Items are the same in formats 1 and 2.
const SHAPE_VERSION: u8 = 1;
