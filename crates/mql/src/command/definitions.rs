//! The commands that create, change, rename and drop collections and indexes.

use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use super::{Result, concerns};
use crate::raw::{Builder, DocBuf, Value, View};
use crate::{Code, Error, Namespace};

pub(super) const CREATE: CommandSpec = CommandSpec {
    names: &["create"],
    category: Category::Definition,
    access: Access::Write,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &[
            "collation",
            "validator",
            "validationLevel",
            "validationAction",
            "viewOn",
            "pipeline",
            "idIndex",
            "autoIndexId",
            "capped",
            "size",
            "max",
            "changeStreamPreAndPostImages",
            "timeseries",
            "clusteredIndex",
            "expireAfterSeconds",
        ],
        ignored: &["storageEngine", "indexOptionDefaults", "flags"],
        refused: &["encryptedFields"],
        nested: &[("indexOptionDefaults", Options { ignored: &["storageEngine"], ..Options::NONE })],
    },
    stable_api: Some(&["autoIndexId", "flags", "indexOptionDefaults", "storageEngine"]),
    parse: |parser| Ok(Body::Create { namespace: parser.namespace()?, options: collection_options(parser) }),
};

pub(super) const DROP: CommandSpec = CommandSpec {
    names: &["drop"],
    in_transaction: InTransaction::Refused,
    options: Options::NONE,
    stable_api: Some(&[]),
    parse: |parser| parser.namespace().map(Body::Drop),
    ..CREATE
};

pub(super) const COLL_MOD: CommandSpec = CommandSpec {
    names: &["collMod"],
    options: Options {
        honoured: &[
            "validator",
            "validationLevel",
            "validationAction",
            "viewOn",
            "pipeline",
            "index",
            "changeStreamPreAndPostImages",
            "cappedSize",
            "cappedMax",
            "timeseries",
            "expireAfterSeconds",
            "dryRun",
        ],
        ignored: &[],
        refused: &[],
        nested: &[(
            "index",
            Options {
                honoured: &[
                    "name",
                    "keyPattern",
                    "expireAfterSeconds",
                    "hidden",
                    "unique",
                    "prepareUnique",
                    "forceNonUnique",
                ],
                ..Options::NONE
            },
        )],
    },
    parse: |parser| Ok(Body::CollMod { namespace: parser.namespace()?, options: collection_options(parser) }),
    ..DROP
};

pub(super) const RENAME: CommandSpec = CommandSpec {
    names: &["renameCollection"],
    options: Options {
        honoured: &["to", "dropTarget", "collectionUUID"],
        ignored: &["stayTemp"],
        ..Options::NONE
    },
    stable_api: None,
    parse: rename,
    ..DROP
};

pub(super) const CONVERT_TO_CAPPED: CommandSpec = CommandSpec {
    names: &["convertToCapped"],
    options: Options { honoured: &["size"], ignored: &["*"], ..Options::NONE },
    parse: |parser| Ok(Body::ConvertToCapped { namespace: parser.namespace()?, bytes: capped_size(parser)? }),
    ..RENAME
};

pub(super) const CLONE_AS_CAPPED: CommandSpec = CommandSpec {
    names: &["cloneCollectionAsCapped"],
    options: Options { honoured: &["toCollection", "size"], ignored: &["*"], ..Options::NONE },
    parse: |parser| {
        let to = Namespace::new(parser.database, parser.arguments.required("toCollection", Arguments::text)?);
        Ok(Body::CloneAsCapped { from: parser.namespace()?, to, bytes: capped_size(parser)? })
    },
    ..RENAME
};

pub(super) const DROP_DATABASE: CommandSpec =
    CommandSpec { names: &["dropDatabase"], parse: drop_database, ..DROP };

pub(super) const CREATE_INDEXES: CommandSpec = CommandSpec {
    names: &["createIndexes"],
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &["indexes", "commitQuorum", "ignoreUnknownIndexOptions"],
        ignored: &["v"],
        ..Options::NONE
    },
    parse: create_indexes,
    ..DROP
};

pub(super) const DROP_INDEXES: CommandSpec = CommandSpec {
    names: &["dropIndexes", "deleteIndexes"],
    options: Options { honoured: &["index"], ..Options::NONE },
    parse: drop_indexes,
    ..DROP
};

#[derive(Clone, Debug)]
pub struct Rename {
    pub from: Namespace,
    pub to: Namespace,
    pub drops_target: bool,
    /// The UUIDs that `from` and `to` must have.
    pub expected: [Option<[u8; 16]>; 2],
}

#[derive(Clone, Debug)]
pub struct CreateIndexes {
    pub namespace: Namespace,
    pub specifications: Vec<DocBuf>,
    pub ignores_unknown_options: bool,
}

/// The fields that are about the collection. Those that are ignored are kept too, since listings show them.
fn collection_options(parser: &CommandParser<'_>) -> DocBuf {
    let own = parser.arguments.fields().filter(|(name, _)| parser.spec.options.accepts(name));
    own.fold(Builder::new(), |options, (name, value)| options.with(name, value)).finish()
}

fn capped_size(parser: &CommandParser<'_>) -> Result<u64> {
    let size = parser.arguments.integer("size").ok().flatten().filter(|size| *size > 0);
    size.map(i64::unsigned_abs)
        .ok_or_else(|| Error::new(Code::InvalidOptions, "a capped collection needs a size above zero"))
}

fn rename(parser: &CommandParser<'_>) -> Result<Body> {
    parser.require_admin_database()?;
    let namespace = |name| parser.full_namespace(parser.arguments.required(name, Arguments::text)?);
    let (from, to) = (namespace("renameCollection")?, namespace("to")?);
    let arguments = parser.arguments;
    let (drops_target, target) = match arguments.body().get("dropTarget").map(Value::view) {
        None => (false, None),
        Some(View::Bool(drops)) => (drops, None),
        Some(View::Binary { .. }) => {
            (true, arguments.uuid("dropTarget").map_err(|error| Error { code: Code(207), ..error })?)
        }
        Some(_) => return Err(Error::new(Code::TypeMismatch, "dropTarget must be a boolean or a UUID")),
    };
    let expected = [arguments.uuid("collectionUUID")?, target];
    if from.database != to.database && expected != [None, None] {
        return Err(Error::new(Code::InvalidOptions, "a rename to another database takes no UUID"));
    }
    Ok(Body::Rename(Rename { from, to, drops_target, expected }))
}

/// `{dropDatabase: "other"}` must not drop the database that it was sent to.
fn drop_database(parser: &CommandParser<'_>) -> Result<Body> {
    match parser.arguments.required("dropDatabase", Arguments::integer)? {
        1 => Ok(Body::DropDatabase),
        _ => Err(Error::new(Code(5255100), "Have to pass 1 as 'drop' parameter")),
    }
}

fn create_indexes(parser: &CommandParser<'_>) -> Result<Body> {
    let specifications = parser.arguments.required("indexes", Arguments::documents)?;
    concerns::check_commit_quorum(parser.arguments)?;
    Ok(Body::CreateIndexes(CreateIndexes {
        namespace: parser.namespace()?,
        specifications: specifications.into_iter().map(DocBuf::from).collect(),
        ignores_unknown_options: parser.arguments.flag("ignoreUnknownIndexOptions")?,
    }))
}

fn drop_indexes(parser: &CommandParser<'_>) -> Result<Body> {
    let index = parser.arguments.value("index").ok_or_else(|| parser.arguments.missing("index"))?.into();
    Ok(Body::DropIndexes { namespace: parser.namespace()?, index })
}
