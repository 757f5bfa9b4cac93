//! Lists of BSON documents of any length, compressed and cut into items.

use std::io::{Read, Write as _};
use std::time::Duration;

use dynaport_dynamo::{Consistency, Write};
use dynaport_layout::{Attribute, Item, ItemKey, Scalar};
use dynaport_mql::raw::DocBuf;
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Log, ONLY};
use crate::{Error, item};

/// Before compression.
const PIECE_BYTES: usize = 256 * 1024;
const CONCURRENCY: usize = 8;
pub(super) const DATA: &str = "data";

/// Where a list is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    name: String,
    pieces: usize,
}

impl Blob {
    /// Each piece has a partition key of its own.
    fn key(name: &str, number: usize) -> ItemKey {
        item::key(&format!("blob/{name}/{number}"), ONLY)
    }
}

impl Log {
    pub(super) async fn put_blob(
        &self,
        documents: &mut (dyn Iterator<Item = DocBuf> + Send),
        lifetime: Duration,
    ) -> Result<Blob, Error> {
        let (name, mut pieces, mut waiting) = (self.dynamo.host().unique_name(), 0, Vec::new());
        loop {
            while waiting.len() < CONCURRENCY * PIECE_BYTES
                && let Some(document) = documents.next()
            {
                waiting.extend(document.as_bytes());
            }
            if waiting.is_empty() {
                return Ok(Blob { name, pieces });
            }
            let writes = Vec::from_iter(waiting.chunks(PIECE_BYTES).zip(pieces..).map(|(piece, number)| {
                let piece = self.item(
                    Blob::key(&name, number),
                    lifetime,
                    &[(DATA, Scalar::Binary(&compress(piece)))],
                );
                Write::put(&self.table, piece)
            }));
            let sends = Vec::from_iter(writes.iter().map(|write| self.dynamo.write_all([write])));
            stream::iter(sends).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
            pieces += writes.len();
            waiting.clear();
        }
    }

    pub async fn read_blob(&self, blob: &Blob) -> Result<Vec<DocBuf>, Error> {
        let keys = Vec::from_iter((0..blob.pieces).map(|number| Blob::key(&blob.name, number)));
        let gets =
            Vec::from_iter(keys.iter().map(|key| self.dynamo.get(&self.table, key, Consistency::Strong)));
        let (mut pieces, mut documents, mut waiting) =
            (stream::iter(gets).buffered(CONCURRENCY), Vec::new(), Vec::new());
        let damaged = || Error::damaged("blob", &blob.name, "a piece is missing or unreadable");
        while let Some(piece) = pieces.try_next().await? {
            piece.and_then(|piece| unpack(&piece, &mut waiting, &mut documents)).ok_or_else(damaged)?;
        }
        if waiting.is_empty() { Ok(documents) } else { Err(damaged()) }
    }
}

pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("memory takes any write")
}

/// Adds the documents that end in this item. The start of the next is left in `waiting`.
pub(super) fn unpack(item: &Item, waiting: &mut Vec<u8>, documents: &mut Vec<DocBuf>) -> Option<()> {
    let Attribute::Binary(data) = item.get(DATA)? else { return None };
    ZlibDecoder::new(&data[..]).read_to_end(waiting).ok()?;
    let mut rest = &waiting[..];
    while let Some(length) = rest.first_chunk().map(|length| u32::from_le_bytes(*length) as usize)
        && let Some(document) = rest.split_off(..length)
    {
        documents.push(DocBuf::parse(document.to_vec()).ok()?);
    }
    waiting.drain(..waiting.len() - rest.len());
    Some(())
}
