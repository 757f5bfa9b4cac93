//! What admin pages, migrators and frameworks ask about a collection or about the server's work.

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::reports::Activities;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::{Builder, Doc, DocBuf, Value};
use crate::{Code, Error, Filter, Namespace, Number, Scope};

macro_rules! command {
    ($names:expr, $honoured:expr, $ignored:expr, |$parser:pat_param| $administration:expr) => {
        CommandSpec {
            names: &$names,
            category: Category::Listing,
            access: Access::Read,
            in_transaction: InTransaction::Refused,
            options: Options { honoured: &$honoured, ignored: &$ignored, ..Options::NONE },
            stable_api: None,
            parse: |$parser| Ok(Body::Administration($administration)),
        }
    };
}

pub(super) const VALIDATE: CommandSpec =
    command!(["validate"], ["repair"], ["*"], |parser| validate(parser)?);
pub(super) const DATA_SIZE: CommandSpec = command!(
    ["dataSize", "datasize"],
    ["keyPattern", "min", "max", "maxSize", "maxObjects"],
    ["estimate"],
    |parser| data_size(parser)?
);
pub(super) const DB_HASH: CommandSpec = command!(["dbHash", "dbhash"], ["collections"], ["*"], |parser| {
    let names = parser.arguments.body().get("collections").and_then(Value::as_array).unwrap_or(Doc::EMPTY);
    let name = |name: Value<'_>| {
        name.as_str()
            .map(String::from)
            .ok_or_else(|| Error::new(Code::BadValue, "collections entries have to be strings"))
    };
    Administration::Hash(names.values().map(name).collect::<Result<_>>()?)
});
pub(super) const VALIDATE_METADATA: CommandSpec = CommandSpec {
    stable_api: Some(&[]),
    ..command!(["validateDBMetadata"], ["apiParameters", "db", "collection"], [], |parser| validate_metadata(
        parser
    )?)
};
pub(super) const PROFILE: CommandSpec =
    command!(["profile"], ["slowms", "sampleRate", "filter"], [], |parser| profile(parser)?);
pub(super) const CURRENT_OP: CommandSpec = command!(["currentOp"], ["$all"], ["*"], |parser| {
    parser.require_admin_database()?;
    let is_test =
        |(name, _): &(&[u8], _)| !matches!(*name, b"$all" | b"$ownOps") && !Options::COMMON.accepts(name);
    let filter = parser
        .arguments
        .fields()
        .skip(1)
        .filter(is_test)
        .fold(Builder::new(), |all, (name, test)| all.with(name, test));
    let shown = Activities {
        idle_connections: parser.arguments.flag("$all")?,
        idle_cursors: false,
        idle_sessions: true,
        is_brief: true,
    };
    Administration::CurrentOp { shown, filter: filter.finish() }
});
pub(super) const KILL_OP: CommandSpec = command!(["killOp"], ["op"], ["*"], |parser| {
    parser.require_admin_database()?;
    let id = parser
        .arguments
        .integer("op")?
        .ok_or_else(|| Error::new(Code::NoSuchKey, "Missing expected field \"op\""))?;
    Administration::KillOp(id)
});
pub(super) const DEFAULT_CONCERNS: CommandSpec =
    command!(["getDefaultRWConcern"], ["inMemory"], [], |parser| {
        parser.require_admin_database()?;
        Administration::DefaultConcerns {
            is_in_memory: parser.arguments.strict_boolean("inMemory")?.unwrap_or(false),
        }
    });
/// A plan depends on nothing but its query and the indexes, so none is cached.
pub(super) const PLAN_CACHE_CLEAR: CommandSpec = command!(["planCacheClear"], [], ["*"], |parser| {
    Administration::ClearPlans(parser.namespace()?, check_shape(parser.arguments).err())
});
pub(super) const PLAN_CACHE_CLEAR_FILTERS: CommandSpec =
    command!(["planCacheClearFilters"], [], ["*"], |parser| Administration::ClearPlans(
        parser.namespace()?,
        None
    ));
/// DynamoDB keeps no space for what has been deleted.
pub(super) const COMPACT: CommandSpec =
    command!(["compact"], ["dryRun"], ["force", "freeSpaceTargetMB"], |parser| {
        let is_dry =
            parser.arguments.flag("force").and(parser.arguments.strict_boolean("dryRun"))? == Some(true);
        parser.arguments.count("freeSpaceTargetMB")?;
        Administration::Compact { namespace: parser.namespace()?, is_dry }
    });
pub(super) const PLAN_CACHE_FILTERS: CommandSpec =
    command!(["planCacheListFilters"], [], ["*"], |parser| Administration::ListIndexFilters(
        parser.namespace()?
    ));
pub(super) const SEARCH_INDEXES: CommandSpec = CommandSpec {
    names: &["createSearchIndexes", "updateSearchIndex", "dropSearchIndex"],
    parse: |_| Err(search_not_enabled()),
    ..PLAN_CACHE_FILTERS
};

#[derive(Clone, Debug)]
pub enum Administration {
    Validate(Namespace),
    /// With the most bytes and the most documents to count, where those are not zero.
    DataSize {
        namespace: Namespace,
        query: Box<crate::Query>,
        limits: [i64; 2],
    },
    /// `dbHash`. No names means all collections.
    Hash(Vec<String>),
    /// Finds the indexes that a strict client of the Stable API could not create.
    ValidateMetadata {
        is_strict: bool,
        database: Option<String>,
        collection: Option<String>,
    },
    Profile(ProfileChange),
    CurrentOp {
        shown: Activities,
        filter: DocBuf,
    },
    KillOp(i64),
    DefaultConcerns {
        is_in_memory: bool,
    },
    Compact {
        namespace: Namespace,
        is_dry: bool,
    },
    /// With the fault in its query shape, which counts only if the collection exists.
    ClearPlans(Namespace, Option<Error>),
    ListIndexFilters(Namespace),
}

/// What is unset stays as it is.
#[derive(Clone, Debug, Default)]
pub struct ProfileChange {
    pub level: Option<i32>,
    pub slow_millis: Option<i32>,
    pub sample_rate: Option<f64>,
    pub filter: Option<Option<DocBuf>>,
}

impl ProfileChange {
    pub fn is_empty(&self) -> bool {
        self.level.is_none()
            && self.slow_millis.is_none()
            && self.sample_rate.is_none()
            && self.filter.is_none()
    }
}

/// MongoDB's own error, by which drivers and frameworks tell a server without Atlas Search.
pub(crate) fn search_not_enabled() -> Error {
    Error::new(
        Code::SearchNotEnabled,
        "Atlas Search commands and stages need Atlas; DynamoDB has no search indexes",
    )
}

fn validate(parser: &CommandParser<'_>) -> Result<Administration> {
    let is_on = |name| crate::options::flag(parser.arguments.body(), name);
    let [full, repair, metadata, background] = ["full", "repair", "metadata", "background"].map(is_on);
    if background && (full || repair)
        || metadata && (full || repair || background || is_on("checkBSONConformance"))
    {
        return Err(Error::new(Code::InvalidOptions, "these options of validate cannot be combined"));
    } else if repair || is_on("fixMultikey") {
        return Err(Error::new(Code::InvalidOptions, "validate repairs nothing; run `dynaport repair`"));
    }
    parser.namespace().map(Administration::Validate)
}

fn data_size(parser: &CommandParser<'_>) -> Result<Administration> {
    let arguments = parser.arguments;
    let name = arguments
        .subject()
        .as_str()
        .ok_or_else(|| Error::new(Code::TypeMismatch, "dataSize takes a namespace"))?;
    let (namespace, pattern) = (parser.full_namespace(name)?, arguments.document("keyPattern")?);
    let (min, max) = (arguments.owned_document("min")?, arguments.owned_document("max")?);
    arguments.flag("estimate")?;
    if min.as_doc().is_empty() != max.as_doc().is_empty() {
        return Err(Error::new(Code::BadValue, "min and max must be given together"));
    }
    let inferred = min.as_doc().fields().fold(Builder::new(), |key, (name, _)| key.with(name, 1)).finish();
    let hint = (!min.as_doc().is_empty()).then(|| pattern.map_or(inferred, DocBuf::from).into());
    let limits = [arguments.integer("maxSize")?.unwrap_or(0), arguments.integer("maxObjects")?.unwrap_or(0)];
    Ok(Administration::DataSize {
        namespace,
        query: Box::new(crate::Query { min, max, hint, ..Default::default() }),
        limits,
    })
}

fn validate_metadata(parser: &CommandParser<'_>) -> Result<Administration> {
    const API: Options = Options { honoured: &["version", "strict", "deprecationErrors"], ..Options::NONE };
    let arguments = parser.arguments;
    let api = arguments.required("apiParameters", Arguments::document)?;
    if let Some((name, _)) = api.fields().find(|(name, _)| !API.accepts(name)) {
        return Err(Error::new(
            Code::IDLUnknownField,
            format!("apiParameters has no field '{}'", name.escape_ascii()),
        ));
    }
    let api = Arguments::new("apiParameters", api);
    let (version, is_strict) = (api.required("version", Arguments::text)?, api.strict_boolean("strict")?);
    api.strict_boolean("deprecationErrors")?;
    arguments.text("db")?.map(super::parser::check_database).transpose()?;
    Ok(Administration::ValidateMetadata {
        is_strict: version == "1" && is_strict == Some(true),
        database: arguments.text("db")?.map(String::from),
        collection: arguments.text("collection")?.map(String::from),
    })
}

fn profile(parser: &CommandParser<'_>) -> Result<Administration> {
    let arguments = parser.arguments;
    let level = arguments.required("profile", Arguments::integer)?;
    let slow_millis =
        arguments.integer("slowms")?.map(|millis| millis.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
    let sample_rate = arguments.value("sampleRate").map(|rate| {
        match crate::arithmetic::Numeric::of(rate).map(|rate| rate.to_double()) {
            Some(rate @ 0.0..=1.0) => Ok(rate),
            Some(_) => Err(Error::new(Code::BadValue, "sampleRate must be between 0.0 and 1.0 inclusive")),
            None => Err(Error::new(Code::TypeMismatch, "sampleRate must be a number")),
        }
    });
    let filter = arguments.body().get("filter").map(|filter| match filter.as_document() {
        Some(filter) => crate::Matcher::parse(filter, &Scope::default()).map(|_| Some(filter.into())),
        None if filter.as_str() == Some("unset") => Ok(None),
        None => Err(Error::new(Code::BadValue, "a profiler's filter is an object, or \"unset\"")),
    });
    let level = (0..=2).contains(&level).then_some(level as i32);
    Ok(Administration::Profile(ProfileChange {
        level,
        slow_millis,
        sample_rate: sample_rate.transpose()?,
        filter: filter.transpose()?,
    }))
}

/// The query shape that a plan-cache command may name.
fn check_shape(arguments: Arguments<'_>) -> Result<()> {
    let [query, rest @ ..] =
        ["query", "sort", "projection", "collation"].map(|name| arguments.body().get(name));
    let is_named = query.is_some() || rest.iter().all(Option::is_none);
    if !is_named
        || rest.iter().chain([&query]).flatten().any(|part| part.as_document().or(part.as_array()).is_none())
    {
        return Err(Error::new(
            Code::BadValue,
            "a shape needs a query, and each of its parts must be an object",
        ));
    } else if rest[2]
        .is_some_and(|collation| Number::whole(collation).is_some() || collation == Doc::EMPTY.into())
    {
        return Err(Error::new(Code::BadValue, "optional field collation cannot be an empty object"));
    }
    query
        .and_then(Value::as_document)
        .map_or(Ok(()), |query| Filter::parse(query, &Scope::default()).map(drop))
}
