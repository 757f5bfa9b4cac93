//! Documents to attributes and back.
//!
//! A field becomes the attribute that a person would expect: a number is an N whatever its type, and an
//! ObjectId is its hex. What that loses, the exact types and the order of fields, goes into one more
//! attribute, the shape. The shape holds no values, so an SDK may edit the item and leave the
//! shape alone: wherever the two disagree, the attribute wins.

mod decode;
mod encode;
mod number;
mod scalar;
mod shape;

pub use decode::{Undecodable, decode};
pub(crate) use encode::{Irregular, write_fields};
pub use encode::{attribute_of, shape_of};
pub(crate) use number::{number_size, parse_number};
