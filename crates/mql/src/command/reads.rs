//! `find`, `count`, `distinct`, `aggregate` and `explain`.

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::change_stream;
use super::concerns::ReadConcernLevel;
use super::envelope::Envelope;
use super::parser::CommandParser;
use super::reports;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::DocBuf;
use crate::{Aggregation, Code, Error, Namespace, Query, Statement};

pub(super) const FIND: CommandSpec = CommandSpec {
    names: &["find"],
    category: Category::Read,
    access: Access::Read,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &[
            "filter",
            "sort",
            "projection",
            "skip",
            "limit",
            "hint",
            "min",
            "max",
            "collation",
            "let",
            "batchSize",
            "singleBatch",
            "noCursorTimeout",
            "tailable",
            "awaitData",
            "allowDiskUse",
        ],
        ignored: &["allowPartialResults", "oplogReplay"],
        refused: &["returnKey", "showRecordId"],
        nested: &[],
    },
    stable_api: Some(&[
        "awaitData",
        "max",
        "min",
        "noCursorTimeout",
        "oplogReplay",
        "returnKey",
        "showRecordId",
        "tailable",
    ]),
    parse: find,
};

pub(super) const COUNT: CommandSpec = CommandSpec {
    names: &["count"],
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &["query", "skip", "limit", "hint", "collation"],
        ignored: &["fields"],
        ..Options::NONE
    },
    stable_api: Some(&[]),
    parse: count,
    ..FIND
};

pub(super) const DISTINCT: CommandSpec = CommandSpec {
    names: &["distinct"],
    options: Options { honoured: &["key", "query", "hint", "collation"], ..Options::NONE },
    stable_api: None,
    parse: distinct,
    ..FIND
};

pub(super) const AGGREGATE: CommandSpec = CommandSpec {
    names: &["aggregate"],
    options: Options {
        honoured: &[
            "pipeline",
            "cursor",
            "hint",
            "collation",
            "let",
            "explain",
            "bypassDocumentValidation",
            "allowDiskUse",
        ],
        nested: &[("cursor", Options { honoured: &["batchSize"], ..Options::NONE })],
        ..Options::NONE
    },
    stable_api: Some(&["explain"]),
    parse: aggregate,
    ..FIND
};

pub(super) const EXPLAIN: CommandSpec = CommandSpec {
    names: &["explain"],
    options: Options { honoured: &["verbosity"], ..Options::NONE },
    parse: explain,
    ..COUNT
};

#[derive(Clone, Debug)]
pub struct Find {
    pub namespace: Namespace,
    pub query: Query,
    pub batch_size: Option<u64>,
    pub is_single_batch: bool,
    pub has_no_timeout: bool,
    pub tailing: Option<Tailing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verbosity {
    QueryPlanner,
    ExecutionStats,
    AllPlansExecution,
}

/// What a tailable cursor does at the end of its capped collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tailing {
    Returns,
    AwaitsData,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub namespace: Namespace,
    pub aggregation: Aggregation,
    pub batch_size: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Explain {
    pub namespace: Namespace,
    pub statement: Statement,
    pub verbosity: Verbosity,
    /// The one that is explained.
    pub command: DocBuf,
    /// What it would take to run the statement.
    pub access: Access,
}

fn find(parser: &CommandParser<'_>) -> Result<Body> {
    let arguments = parser.arguments;
    let tailing = match (arguments.flag("tailable")?, arguments.flag("awaitData")?) {
        (false, false) => None,
        (false, true) => {
            return Err(Error::new(
                Code::FailedToParse,
                "Cannot set 'awaitData' without also setting 'tailable'",
            ));
        }
        _ if arguments.flag("singleBatch")? => {
            return Err(Error::new(
                Code::BadValue,
                "cannot use tailable option with the 'singleBatch' option",
            ));
        }
        _ if parser.transaction.is_some() => {
            let message = "Cannot open a tailable cursor in a multi-document transaction";
            return Err(Error::new(Code::OperationNotSupportedInTransaction, message));
        }
        (true, false) => Some(Tailing::Returns),
        (true, true) => Some(Tailing::AwaitsData),
    };
    Ok(Body::Find(Find {
        tailing,
        namespace: parser.namespace()?,
        query: Query {
            projection: arguments.owned_document("projection")?,
            min: arguments.owned_document("min")?,
            max: arguments.owned_document("max")?,
            skip: arguments.count("skip")?.unwrap_or(0),
            limit: arguments.count("limit")?.filter(|&limit| limit > 0),
            ..parser.read_query("filter")?
        },
        batch_size: arguments.count("batchSize")?,
        has_no_timeout: arguments.flag("noCursorTimeout")?,
        is_single_batch: arguments.flag("singleBatch")?,
    }))
}

fn count(parser: &CommandParser<'_>) -> Result<Body> {
    let query = Query {
        skip: parser.arguments.count("skip")?.unwrap_or(0),
        limit: (parser.arguments.exact_integer("limit").map_err(|error| error.recoded(14, 2))?)
            .map(i64::unsigned_abs)
            .filter(|&limit| limit > 0),
        ..parser.read_query("query")?
    };
    Ok(Body::Count { namespace: parser.namespace()?, query })
}

fn distinct(parser: &CommandParser<'_>) -> Result<Body> {
    let key = parser.arguments.required("key", Arguments::text)?.into();
    Ok(Body::Distinct { namespace: parser.namespace()?, key, query: parser.read_query("query")? })
}

fn aggregate(parser: &CommandParser<'_>) -> Result<Body> {
    let arguments = parser.arguments;
    let aggregation = Aggregation {
        pipeline: arguments
            .required("pipeline", Arguments::documents)?
            .into_iter()
            .map(DocBuf::from)
            .collect(),
        collation: arguments.collation()?,
        variables: arguments.owned_document("let")?,
        hint: arguments.hint()?,
        accepts_lag: parser.accepts_lag(),
    };
    if aggregation.writes() && parser.read.level == ReadConcernLevel::Snapshot && parser.transaction.is_none()
    {
        return Err(Error::not_implemented("$out and $merge with the read concern `snapshot`"));
    }
    if aggregation.writes() && parser.read.level == ReadConcernLevel::Linearizable {
        let message = "$out and $merge cannot be used with a 'linearizable' read concern level";
        return Err(Error::new(Code::InvalidOptions, message));
    }
    if parser.transaction.is_some()
        && aggregation.pipeline.iter().any(|stage| stage.get("$unionWith").is_some())
    {
        return Err(Error::new(
            Code::OperationNotSupportedInTransaction,
            "$unionWith cannot be used in a transaction",
        ));
    }
    let explains_itself = arguments.strict_boolean("explain")? == Some(true) && !parser.is_explained;
    if arguments.document("cursor")?.is_none() && !explains_itself && !parser.is_explained {
        let message = "The 'cursor' option is required, except for aggregate with the explain argument";
        return Err(Error::new(Code::FailedToParse, message));
    }
    let namespace = match arguments.integer("aggregate") {
        Ok(Some(1)) => Namespace::without_collection(parser.database),
        Ok(Some(_)) => {
            return Err(Error::new(Code::BadValue, "`aggregate` must be a collection's name or 1"));
        }
        _ => parser.namespace()?,
    };
    if aggregation.pipeline.first().is_some_and(|first| first.get(change_stream::STAGE).is_some()) {
        return match explains_itself || parser.is_explained {
            true => Err(Error::not_implemented("`explain` of a change stream")),
            false => change_stream::parse(parser, namespace, aggregation).map(Body::Watch),
        };
    }
    if let Some(first) = aggregation.pipeline.first()
        && let Some(report) = reports::parse(parser, &namespace, first.as_doc())?
    {
        return match explains_itself || parser.is_explained {
            true => Err(Error::not_implemented("`explain` of a report")),
            false => Ok(Body::Report(
                report,
                Aggregate { namespace, aggregation, batch_size: parser.first_batch_size()? },
            )),
        };
    }
    if explains_itself {
        if arguments.document("writeConcern")?.is_some() {
            return Err(Error::new(
                Code::FailedToParse,
                "Aggregation explain does not support the 'writeConcern' option",
            ));
        }
        let access = if aggregation.writes() { Access::Write } else { Access::Read };
        let statement = Statement::Aggregate(aggregation);
        let (verbosity, command) = (Verbosity::QueryPlanner, arguments.body().into());
        return Ok(Body::Explain(Explain { namespace, statement, verbosity, command, access }));
    }
    Ok(Body::Aggregate(Aggregate { namespace, aggregation, batch_size: parser.first_batch_size()? }))
}

fn explain(parser: &CommandParser<'_>) -> Result<Body> {
    let body = parser.arguments.required("explain", Arguments::document)?;
    let verbosity = match parser.arguments.text("verbosity")? {
        Some("queryPlanner") => Verbosity::QueryPlanner,
        Some("executionStats") => Verbosity::ExecutionStats,
        None | Some("allPlansExecution") => Verbosity::AllPlansExecution,
        Some(other) => return Err(Error::new(Code::BadValue, format!("`{other}` is not a verbosity"))),
    };
    let spec = CommandSpec::named(body)?;
    let not_explained = || Error::new(Code::BadValue, format!("`{}` cannot be explained", spec.name()));
    if parser.is_explained {
        return Err(not_explained());
    }
    let mut envelope = Envelope::parse(spec, parser.database, body, &[])?;
    envelope.cache_age = parser.cache_age;
    envelope.check()?;
    let explained = envelope.read(Some(parser.read))?;
    match <[_; 1]>::try_from(explained.statements()) {
        Ok([(namespace, statement)]) => Ok(Body::Explain(Explain {
            namespace,
            statement,
            verbosity,
            command: body.into(),
            access: explained.access(),
        })),
        Err(none) if none.is_empty() => Err(not_explained()),
        Err(_) => Err(Error::new(Code::InvalidLength, "explained write batches must be of size 1")),
    }
}
