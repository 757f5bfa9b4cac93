//! gzip, zstd, bzip2 and xz, and the limit on what anything may unpack to.

use std::io::{self, Read};

use liblzma::stream::{CONCATENATED, Stream};

/// Real dumps and logs shrink 5 to 100 times.
const MAX_RATIO: u64 = 1000;
const ALWAYS_ALLOWED_BYTES: u64 = 256 * 1024 * 1024;
/// Enough for `xz -9` and `zstd --long=30`.
const MAX_WINDOW_LOG: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Compression {
    pub const EXTENSIONS: [(&str, Self); 6] = [
        (".gz", Self::Gzip),
        (".gzip", Self::Gzip),
        (".zst", Self::Zstd),
        (".zstd", Self::Zstd),
        (".bz2", Self::Bzip2),
        (".xz", Self::Xz),
    ];

    pub const MAGIC_BYTES: usize = 6;

    pub fn of_content(head: &[u8]) -> Option<Self> {
        match head {
            [0x1F, 0x8B, 0x08, ..] => Some(Self::Gzip),
            // pzstd begins with a skippable frame.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => Some(Self::Bzip2),
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        }
    }

    /// Reads every stream in the file, since parallel compressors and `cat` put several in one.
    pub fn decoder(self, packed: impl Read + 'static, packed_bytes: u64) -> io::Result<impl Read> {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(packed)),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(packed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(packed)?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Self::Xz => {
                let stream = Stream::new_stream_decoder(1 << MAX_WINDOW_LOG, CONCATENATED)?;
                Box::new(liblzma::read::XzDecoder::new_stream(packed, stream))
            }
        };
        Ok(Limited { inner: decoder, left: allowance(packed_bytes) })
    }
}

/// How many bytes a file of this size may unpack to.
pub fn allowance(packed_bytes: u64) -> u64 {
    packed_bytes.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED_BYTES)
}

/// Fails with [`io::ErrorKind::FileTooLarge`] where `Read::take` would pass for the end of the file.
pub struct Limited<R> {
    pub inner: R,
    pub left: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| {
            let problem = format!(
                "it unpacks to over {} MB and over {MAX_RATIO} times its size; if you trust it, unpack it first",
                ALWAYS_ALLOWED_BYTES >> 20
            );
            io::Error::new(io::ErrorKind::FileTooLarge, problem)
        })?;
        Ok(count)
    }
}
