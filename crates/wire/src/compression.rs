//! OP_COMPRESSED: the opcode and the length of another message, a compressor's id, and that message's payload.

use std::io::{Read, Write};

use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::{Header, OP_COMPRESSED, Result, violation};

/// Each has its id in the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compressor {
    Noop = 0,
    Snappy = 1,
    Zlib = 2,
    Zstd = 3,
}

impl Compressor {
    pub const ALL: [Self; 4] = [Self::Noop, Self::Snappy, Self::Zlib, Self::Zstd];

    /// As `hello` spells it.
    pub fn name(self) -> &'static str {
        ["noop", "snappy", "zlib", "zstd"][self as usize]
    }

    /// If the message is compressed, puts the one inside in its place and says how it came.
    pub fn unwrap(header: &mut Header, payload: &mut Vec<u8>, limit: usize) -> Result<Option<Self>> {
        if header.opcode() != OP_COMPRESSED {
            return Ok(None);
        }
        let Some((&[a, b, c, d, e, f, g, h, id], data)) = payload.split_first_chunk() else {
            return Err(violation("a compressed message is cut short"));
        };
        let length = (u32::from_le_bytes([e, f, g, h]) as usize).min(i32::MAX as usize - Header::BYTES);
        let inner = header.rewrapped(i32::from_le_bytes([a, b, c, d]), length);
        inner.payload_length(limit)?;
        let compressor = *Self::ALL
            .get(usize::from(id))
            .ok_or_else(|| violation(format!("there is no compressor {id}")))?;
        let plain = compressor.decompress(data, length).filter(|plain| plain.len() == length);
        *payload = plain.ok_or_else(|| {
            violation(format!("the message is not {length} bytes of {}", compressor.name()))
        })?;
        *header = inner;
        Ok(Some(compressor))
    }

    /// A whole message, compressed.
    pub fn wrap(self, message: &[u8]) -> Vec<u8> {
        let (header, payload) = message.split_first_chunk().expect("a message has a header");
        let (header, data) = (Header(*header), self.compress(payload));
        let inner = [header.opcode(), payload.len() as i32].map(i32::to_le_bytes);
        let outer = header.rewrapped(OP_COMPRESSED, inner.as_flattened().len() + 1 + data.len());
        [&outer.0, inner.as_flattened(), &[self as u8], &data].concat()
    }

    /// It never makes much more than `length` bytes, whatever the data say.
    fn decompress(self, data: &[u8], length: usize) -> Option<Vec<u8>> {
        let mut plain = Vec::new();
        match self {
            Self::Noop => plain.extend(data),
            Self::Snappy if snap::raw::decompress_len(data).ok()? != length => return None,
            Self::Snappy => plain = snap::raw::Decoder::new().decompress_vec(data).ok()?,
            Self::Zlib => _ = ZlibDecoder::new(data).take(length as u64 + 1).read_to_end(&mut plain).ok()?,
            Self::Zstd => plain = zstd::bulk::decompress(data, length).ok()?,
        }
        Some(plain)
    }

    fn compress(self, plain: &[u8]) -> Vec<u8> {
        let compressed = match self {
            Self::Noop => Ok(plain.to_vec()),
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).map_err(Into::into),
            Self::Zlib => {
                let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain).and_then(|()| encoder.finish())
            }
            Self::Zstd => zstd::bulk::compress(plain, 1),
        };
        compressed.expect("memory takes any write")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unwrapped(message: &[u8], limit: usize) -> Result<Vec<u8>> {
        let (header, payload) = message.split_first_chunk().unwrap();
        let (mut header, mut payload) = (Header(*header), payload.to_vec());
        Compressor::unwrap(&mut header, &mut payload, limit).map(|_| [&header.0[..], &payload].concat())
    }

    #[test]
    fn a_message_comes_back_whole_within_its_limit_and_damage_never_panics() {
        let message = [&Header::default().rewrapped(crate::OP_MSG, 5000).0[..], &[7; 5000]].concat();
        for compressor in Compressor::ALL {
            let wrapped = compressor.wrap(&message);
            assert_eq!(unwrapped(&wrapped, message.len()), Ok(message.clone()));
            assert!(unwrapped(&wrapped, message.len() - 1).is_err());
            for at in Header::BYTES..wrapped.len().min(200) {
                let mut damaged = wrapped.clone();
                damaged[at] ^= 0x55;
                assert!(
                    unwrapped(&damaged, message.len()).map_or(true, |found| found.len() <= message.len())
                );
                assert!(unwrapped(&wrapped[..at], message.len()).is_err(), "{compressor:?} cut at {at}");
            }
        }
    }
}
