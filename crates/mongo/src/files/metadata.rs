//! What mongodump records about a collection, in `.metadata.json` or in an archive's prelude.

use std::io;

use bson::{Bson, Document};
use dynaport_mql::json;
use dynaport_mql::raw::MAX_DOCUMENT_BYTES;

use super::input::{Input, decode};
use super::path::FilePath;
use crate::Error;
use crate::collection::CollectionSpec;

/// The member in which dynaport's own dumps give the length of the `.bson` file. mongorestore passes over it.
pub const BSON_BYTES: &str = "bsonBytes";

#[derive(Debug, Default)]
pub struct Metadata {
    /// Recorded since the tools began to cut long file names.
    pub collection: Option<String>,
    pub description: CollectionSpec,
    pub bson_bytes: Option<u64>,
}

impl Metadata {
    pub fn read(path: &FilePath) -> Result<Self, Error> {
        let bytes = Input::by_content(path)?.head(MAX_DOCUMENT_BYTES)?;
        let text = io::read_to_string(decode(&bytes[..])).map_err(|cause| cause.to_string());
        text.and_then(|text| Self::parse(&text)).map_err(|problem| {
            Error::at(path.display(), format!("this is not mongodump's metadata: {problem}"))
        })
    }

    /// The database that it was dumped from. MongoDB recorded that in each index until 4.4.
    pub fn database(&self) -> Option<&str> {
        self.description.indexes.iter().find_map(|index| Some(index.get_str("ns").ok()?.split_once('.')?.0))
    }

    /// Empty text is valid: some tools wrote it for a collection with no options or indexes.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{FEFF}');
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let bytes = json::parse_document(text).map_err(|cause| cause.to_string())?;
        let mut fields = Document::from_reader(&bytes[..]).map_err(|cause| cause.to_string())?;
        let options = match fields.remove("options") {
            None | Some(Bson::Null) => Document::new(),
            Some(Bson::Document(options)) => options,
            Some(_) => return Err("`options` is not a document".into()),
        };
        let indexes = match fields.remove("indexes") {
            None | Some(Bson::Null) => Vec::new(),
            Some(Bson::Array(indexes)) => indexes.into_iter().map(index_spec).collect::<Result<_, _>>()?,
            Some(_) => return Err("`indexes` is not an array".into()),
        };
        let text = |name| fields.get_str(name).ok().filter(|text| !text.is_empty()).map(String::from);
        Ok(Self {
            collection: text("collectionName"),
            description: CollectionSpec { options, indexes, uuid: text("uuid") },
            bson_bytes: fields.get_i64(BSON_BYTES).ok().and_then(|bytes| bytes.try_into().ok()),
        })
    }
}

pub fn index_spec(value: Bson) -> Result<Document, String> {
    match value {
        Bson::Document(spec) if spec.get_document("key").is_ok_and(|key| !key.is_empty()) => Ok(spec),
        other => Err(format!("the index {other} has no key")),
    }
}
