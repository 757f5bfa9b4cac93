//! The shape: the types of a document's values and the order of its fields.
//!
//! ```text
//! shape = version form
//! form  = scalar | MAP (form hash)* END | SPELLED_MAP (form name)* END | LIST (form count)* END
//! ```
//! Fields are named, not counted, so that the shape still fits after an SDK adds or removes one.

use dynaport_mql::raw::{Kind, MAX_DEPTH};

/// Closes a map or a list. Most other tags are the number of a BSON type.
pub(super) const END: u8 = 0x00;
/// A map in which two names have one hash, so all are spelled out.
pub(super) const SPELLED_MAP: u8 = 0x20;
/// Followed by a BSON type: a number that is stored as text, or a date that is stored as a number.
const ALTERNATE: u8 = 0x21;
/// Followed by a BSON type: the value's own bytes, stored as binary.
const RAW: u8 = 0x22;

/// As the count of a list's last run: all the elements that are left.
pub(super) const THE_REST: usize = 0;

/// How one attribute turns back into a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scalar {
    Plain(Kind),
    Binary {
        subtype: u8,
    },
    /// DynamoDB drops trailing zeros; the exponent brings them back.
    Decimal {
        exponent: i16,
    },
    Alternate(Kind),
    Raw(Kind),
}

impl Scalar {
    pub fn write(self, shape: &mut Vec<u8>) {
        match self {
            Self::Plain(kind) => shape.push(kind as u8),
            Self::Binary { subtype } => shape.extend([Kind::Binary as u8, subtype]),
            Self::Decimal { exponent } => {
                shape.push(Kind::Decimal as u8);
                shape.extend(exponent.to_le_bytes());
            }
            Self::Alternate(kind) => shape.extend([ALTERNATE, kind as u8]),
            Self::Raw(kind) => shape.extend([RAW, kind as u8]),
        }
    }
}

/// Two bytes that stand for a field's name: 32-bit FNV-1a, its halves xored.
pub(super) fn name_hash(name: &[u8]) -> u16 {
    let hash =
        name.iter().fold(0x811C_9DC5u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    (hash >> 16) as u16 ^ hash as u16
}

/// A count, seven bits to the byte, lowest first.
pub(super) fn count_bytes(count: usize) -> impl Iterator<Item = u8> {
    std::iter::successors(Some(count), |rest| Some(rest >> 7).filter(|&rest| rest > 0))
        .map(|rest| (rest & 0x7F) as u8 | if rest > 0x7F { 0x80 } else { 0 })
}

/// A shape, parsed.
#[derive(Debug)]
pub(super) enum ShapeNode<'a> {
    Scalar(Scalar),
    Map(Vec<(ShapeNode<'a>, Name<'a>)>),
    List(Vec<(ShapeNode<'a>, usize)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name<'a> {
    Hashed(u16),
    Spelled(&'a [u8]),
}

impl<'a> ShapeNode<'a> {
    /// Reads what follows the version, which is always a map.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = ShapeParser(bytes);
        reader.form(0).filter(|form| matches!(form, Self::Map(_)) && reader.0.is_empty())
    }
}

struct ShapeParser<'a>(&'a [u8]);

impl<'a> ShapeParser<'a> {
    fn form(&mut self, depth: usize) -> Option<ShapeNode<'a>> {
        const MAP: u8 = Kind::Document as u8;
        const LIST: u8 = Kind::Array as u8;
        let scalar = match self.byte().filter(|_| depth < MAX_DEPTH)? {
            MAP => {
                return self.fields(depth, |reader| reader.pair().map(u16::from_le_bytes).map(Name::Hashed));
            }
            SPELLED_MAP => return self.fields(depth, |reader| reader.name().map(Name::Spelled)),
            LIST => return self.members(depth, Self::count).map(ShapeNode::List),
            ALTERNATE => Scalar::Alternate(Kind::from_byte(self.byte()?)?),
            RAW => Scalar::Raw(Kind::from_byte(self.byte()?)?),
            tag => match Kind::from_byte(tag)? {
                Kind::Binary => Scalar::Binary { subtype: self.byte()? },
                Kind::Decimal => Scalar::Decimal { exponent: i16::from_le_bytes(self.pair()?) },
                kind => Scalar::Plain(kind),
            },
        };
        Some(ShapeNode::Scalar(scalar))
    }

    fn fields(&mut self, depth: usize, name: fn(&mut Self) -> Option<Name<'a>>) -> Option<ShapeNode<'a>> {
        self.members(depth, name).map(ShapeNode::Map)
    }

    /// Forms up to an END, each with what follows it.
    fn members<T>(
        &mut self,
        depth: usize,
        after: fn(&mut Self) -> Option<T>,
    ) -> Option<Vec<(ShapeNode<'a>, T)>> {
        let mut members = Vec::new();
        while *self.0.first()? != END {
            members.push((self.form(depth + 1)?, after(self)?));
        }
        self.byte().map(|_| members)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn pair(&mut self) -> Option<[u8; 2]> {
        Some([self.byte()?, self.byte()?])
    }

    fn name(&mut self) -> Option<&'a [u8]> {
        let name = self.0.split_off(..self.0.iter().position(|&byte| byte == 0)?)?;
        self.byte().map(|_| name)
    }

    fn count(&mut self) -> Option<usize> {
        let mut count = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            count |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(count);
            }
        }
        None
    }
}
