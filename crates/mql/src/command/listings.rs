//! The commands that list collections, databases and indexes, and give their sizes.

use super::Result;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::DocBuf;
use crate::{Code, Error};

const CURSOR: &[(&str, Options)] = &[("cursor", Options { honoured: &["batchSize"], ..Options::NONE })];

pub(super) const LIST_COLLECTIONS: CommandSpec = CommandSpec {
    names: &["listCollections"],
    category: Category::Listing,
    access: Access::Read,
    in_transaction: InTransaction::Refused,
    // A user who may read one collection may read them all.
    options: Options {
        honoured: &["filter", "nameOnly", "cursor"],
        ignored: &["authorizedCollections"],
        refused: &[],
        nested: CURSOR,
    },
    stable_api: Some(&[]),
    parse: |parser| listing(parser).map(Body::ListCollections),
};

pub(super) const LIST_DATABASES: CommandSpec = CommandSpec {
    names: &["listDatabases"],
    options: Options {
        honoured: &["filter", "nameOnly"],
        ignored: &["authorizedDatabases"],
        ..Options::NONE
    },
    parse: |parser| parser.require_admin_database().and_then(|()| listing(parser)).map(Body::ListDatabases),
    ..LIST_COLLECTIONS
};

pub(super) const LIST_INDEXES: CommandSpec = CommandSpec {
    names: &["listIndexes"],
    options: Options {
        honoured: &["cursor"],
        // An index is listed only once it is built.
        ignored: &["includeBuildUUIDs"],
        refused: &["includeIndexBuildInfo"],
        nested: CURSOR,
    },
    parse: |parser| {
        Ok(Body::ListIndexes { namespace: parser.namespace()?, batch_size: parser.first_batch_size()? })
    },
    ..LIST_COLLECTIONS
};

pub(super) const COLL_STATS: CommandSpec = CommandSpec {
    names: &["collStats", "collstats"],
    options: Options { honoured: &["scale"], ignored: &["verbose"], ..Options::NONE },
    stable_api: None,
    parse: |parser| Ok(Body::CollStats { namespace: parser.namespace()?, scale: scale(parser)? }),
    ..LIST_COLLECTIONS
};

pub(super) const DB_STATS: CommandSpec = CommandSpec {
    names: &["dbStats", "dbstats"],
    options: Options { honoured: &["scale"], ignored: &["freeStorage"], ..Options::NONE },
    parse: |parser| Ok(Body::DbStats { scale: scale(parser)? }),
    ..COLL_STATS
};

#[derive(Clone, Debug)]
pub struct Listing {
    pub filter: DocBuf,
    pub is_name_only: bool,
    pub batch_size: Option<u64>,
}

fn listing(parser: &CommandParser<'_>) -> Result<Listing> {
    Ok(Listing {
        filter: parser.arguments.owned_document("filter")?,
        is_name_only: parser.arguments.flag("nameOnly")?,
        batch_size: parser.first_batch_size()?,
    })
}

fn scale(parser: &CommandParser<'_>) -> Result<u64> {
    let scale =
        u64::try_from(parser.arguments.integer("scale")?.unwrap_or(1)).ok().filter(|&scale| scale > 0);
    scale.ok_or_else(|| Error::new(Code::BadValue, "Scale factor must be greater than zero"))
}
