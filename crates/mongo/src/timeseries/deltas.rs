//! How a column gets from one value to the next.
//!
//! Every type that can differ by a delta is read as an integer of up to 128 bits. Dates, timestamps and
//! ObjectIds tend to advance evenly, so theirs is a delta of the delta. Any other type can only repeat.

use dynaport_mql::raw::{Kind, OwnedValue, Value};

use super::Undecodable;

/// An ObjectId's integer interleaves its counter with its timestamp: these bytes, lowest first.
const OBJECT_ID_BYTES: [usize; 7] = [11, 3, 10, 2, 9, 1, 0];

/// A value's length comes before a string's bytes; its length and subtype before a binary's.
const STRING_START: usize = 4;
const BINARY_START: usize = 5;

const BAD_DELTA: Undecodable = Undecodable("a column has a delta that its type cannot take");

/// How a double is read as an integer.
#[derive(Clone, Copy)]
pub enum Scale {
    Bits,
    Times(f64),
}

/// The latest value of a column, ready for the next delta.
pub struct DeltaDecoder {
    kind: Kind,
    bytes: Vec<u8>,
    integer: u128,
    /// The latest delta, where deltas are of deltas.
    stride: u128,
    scale: Scale,
}

impl DeltaDecoder {
    pub fn new(value: Value<'_>) -> Self {
        let (kind, bytes) = (value.kind(), value.as_bytes());
        Self { kind, bytes: bytes.into(), integer: to_integer(kind, bytes), stride: 0, scale: Scale::Bits }
    }

    /// Each run of deltas has its own scale, and starts from the latest double at that scale.
    pub fn rescale(&mut self, scale: Scale) {
        if self.kind == Kind::Double {
            let bits = little_endian(&self.bytes);
            self.scale = scale;
            self.integer = match scale {
                Scale::Bits => bits,
                Scale::Times(factor) => (f64::from_bits(bits as u64) * factor).round() as i64 as u128,
            };
        }
    }

    /// Applies a delta whose sign is its lowest bit, and gives the new value.
    pub fn advance(&mut self, zigzag: u128) -> Result<OwnedValue, Undecodable> {
        let mut delta = (zigzag >> 1) ^ (zigzag & 1).wrapping_neg();
        if matches!(self.kind, Kind::Date | Kind::Timestamp | Kind::ObjectId) {
            self.stride = self.stride.wrapping_add(delta);
            delta = self.stride;
        }
        if delta != 0 {
            self.integer = self.integer.wrapping_add(delta);
            self.store_integer()?;
        }
        Value::parse(self.kind, &self.bytes).map(OwnedValue::from).map_err(|_| BAD_DELTA)
    }

    fn store_integer(&mut self) -> Result<(), Undecodable> {
        let bytes = &mut self.bytes;
        let integer = self.integer.to_le_bytes();
        let overwrite = |target: &mut [u8]| target.copy_from_slice(&integer[..target.len()]);
        match (self.kind, self.scale) {
            (Kind::Double, Scale::Times(factor)) => {
                bytes.copy_from_slice(&(self.integer as i64 as f64 / factor).to_le_bytes());
            }
            (Kind::Double | Kind::Int32 | Kind::Int64 | Kind::Date | Kind::Timestamp | Kind::Decimal, _) => {
                overwrite(bytes);
            }
            (Kind::Bool, _) if integer[0] <= 1 => overwrite(bytes),
            (Kind::Binary, _) if bytes.len() - BINARY_START <= 16 => overwrite(&mut bytes[BINARY_START..]),
            (Kind::ObjectId, _) => {
                for (index, byte) in OBJECT_ID_BYTES.into_iter().zip(integer) {
                    bytes[index] = byte;
                }
            }
            (Kind::String | Kind::Code, _) => {
                let text = &self.integer.to_be_bytes()[self.integer.leading_zeros() as usize / 8..];
                *bytes = [&(text.len() as u32 + 1).to_le_bytes()[..], text, &[0]].concat();
            }
            _ => return Err(BAD_DELTA),
        }
        Ok(())
    }
}

/// A value too long for an integer counts as zero.
fn to_integer(kind: Kind, bytes: &[u8]) -> u128 {
    match kind {
        Kind::ObjectId => little_endian(&OBJECT_ID_BYTES.map(|index| bytes[index])),
        Kind::Binary => little_endian(&bytes[BINARY_START..]),
        // Big-endian, since strings tend to differ at the end. A leading zero byte could not be told apart.
        Kind::String | Kind::Code => match &bytes[STRING_START..bytes.len() - 1] {
            text if text.len() > 16 || text.first() == Some(&0) => 0,
            text => text.iter().fold(0, |integer, &byte| integer << 8 | u128::from(byte)),
        },
        _ => little_endian(bytes),
    }
}

fn little_endian(bytes: &[u8]) -> u128 {
    if bytes.len() > 16 { 0 } else { bytes.iter().rfold(0, |integer, &byte| integer << 8 | u128::from(byte)) }
}
