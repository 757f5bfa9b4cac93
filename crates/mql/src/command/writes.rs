//! `insert`, `update`, `delete`, `findAndModify` and `bulkWrite`.

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::{Builder, Doc, DocBuf, Kind};
use crate::{Code, Error, Modification, Namespace, Query, Return, Statement};

pub(super) const INSERT: CommandSpec = CommandSpec {
    names: &["insert"],
    category: Category::Write,
    access: Access::Write,
    in_transaction: InTransaction::Allowed,
    options: Options {
        honoured: &["documents", "ordered", "bypassDocumentValidation", "bypassEmptyTsReplacement"],
        ..Options::NONE
    },
    stable_api: Some(&[]),
    parse: |parser| batch(parser, "documents", |_, document| Ok(document.into())).map(Body::Insert),
};

pub(super) const UPDATE: CommandSpec = CommandSpec {
    names: &["update"],
    options: Options {
        honoured: &["updates", "ordered", "let", "bypassDocumentValidation", "bypassEmptyTsReplacement"],
        nested: &[(
            "updates",
            Options {
                honoured: &["q", "u", "upsert", "multi", "arrayFilters", "sort", "hint", "collation", "c"],
                refused: &["upsertSupplied"],
                ..Options::NONE
            },
        )],
        ..Options::NONE
    },
    parse: |parser| batch(parser, "updates", update).map(Body::Update),
    ..INSERT
};

pub(super) const DELETE: CommandSpec = CommandSpec {
    names: &["delete"],
    options: Options {
        honoured: &["deletes", "ordered", "let"],
        ignored: &["bypassDocumentValidation"],
        refused: &[],
        nested: &[("deletes", Options { honoured: &["q", "limit", "hint", "collation"], ..Options::NONE })],
    },
    parse: |parser| batch(parser, "deletes", delete).map(Body::Delete),
    ..INSERT
};

pub(super) const FIND_AND_MODIFY: CommandSpec = CommandSpec {
    names: &["findAndModify", "findandmodify"],
    options: Options {
        honoured: &[
            "query",
            "sort",
            "fields",
            "update",
            "remove",
            "new",
            "upsert",
            "arrayFilters",
            "hint",
            "collation",
            "let",
            "bypassDocumentValidation",
            "bypassEmptyTsReplacement",
        ],
        ..Options::NONE
    },
    parse: find_and_modify,
    ..INSERT
};

pub(super) const BULK_WRITE: CommandSpec = CommandSpec {
    names: &["bulkWrite"],
    options: Options {
        honoured: &[
            "ops",
            "nsInfo",
            "ordered",
            "errorsOnly",
            "cursor",
            "let",
            "bypassDocumentValidation",
            "bypassEmptyTsReplacement",
        ],
        nested: &[
            ("nsInfo", Options { honoured: &["ns"], ..Options::NONE }),
            (
                "ops",
                Options {
                    honoured: &[
                        "insert",
                        "update",
                        "delete",
                        "document",
                        "filter",
                        "updateMods",
                        "upsert",
                        "multi",
                        "arrayFilters",
                        "sort",
                        "hint",
                        "collation",
                        "constants",
                    ],
                    refused: &["upsertSupplied"],
                    ..Options::NONE
                },
            ),
        ],
        ..Options::NONE
    },
    parse: bulk_write,
    ..INSERT
};

/// The documents of an `insert`, or the statements of an `update` or a `delete`. There is at least one.
#[derive(Clone, Debug)]
pub struct WriteBatch<T> {
    pub namespace: Namespace,
    pub statements: Vec<T>,
    /// Whether the first failure ends the command, as it always does in a transaction.
    pub is_ordered: bool,
}

#[derive(Clone, Debug)]
pub struct UpdateStatement {
    pub query: Query,
    pub modification: Modification,
    pub is_multi: bool,
}

#[derive(Clone, Debug)]
pub struct DeleteStatement {
    pub query: Query,
    pub is_multi: bool,
}

#[derive(Clone, Debug)]
pub struct FindAndModify {
    pub namespace: Namespace,
    pub query: Query,
    /// Unset for `remove: true`.
    pub update: Option<(Modification, Return)>,
}

#[derive(Clone, Debug)]
pub struct BulkWrite {
    pub namespaces: Vec<Namespace>,
    /// Each with a valid position in `namespaces`.
    pub operations: Vec<(usize, BulkOperation)>,
    pub is_ordered: bool,
    pub lists_only_errors: bool,
    pub batch_size: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum BulkOperation {
    Insert(DocBuf),
    Update(UpdateStatement),
    Delete(DeleteStatement),
}

fn batch<T>(
    parser: &CommandParser<'_>,
    name: &str,
    parse: fn(&CommandParser<'_>, Doc<'_>) -> Result<T>,
) -> Result<WriteBatch<T>> {
    let (namespace, is_ordered) = (parser.namespace()?, is_ordered(parser)?);
    let statements = parser.arguments.batch(name)?.into_iter().map(|fields| parse(parser, fields));
    Ok(WriteBatch { namespace, statements: statements.collect::<Result<_>>()?, is_ordered })
}

fn is_ordered(parser: &CommandParser<'_>) -> Result<bool> {
    Ok(parser.arguments.boolean("ordered")? != Some(false) || parser.transaction.is_some())
}

fn update(parser: &CommandParser<'_>, fields: Doc<'_>) -> Result<UpdateStatement> {
    UpdateStatement::parse(parser, Arguments::new("update.updates", fields), ["q", "u", "c"])
}

fn delete(parser: &CommandParser<'_>, fields: Doc<'_>) -> Result<DeleteStatement> {
    let fields = Arguments::new("delete.deletes", fields);
    match fields.required("limit", Arguments::exact_integer)? {
        limit @ (0 | 1) => DeleteStatement::parse(parser, fields, "q", limit == 0),
        other => {
            let message = format!("The limit field in delete objects must be 0 or 1. Got {other}");
            Err(Error::new(Code::FailedToParse, message))
        }
    }
}

fn find_and_modify(parser: &CommandParser<'_>) -> Result<Body> {
    let (arguments, namespace) = (parser.arguments, parser.namespace()?);
    let query =
        Query { projection: arguments.owned_document("fields")?, ..parser.query(arguments, "query")? };
    let version = if arguments.flag("new")? { Return::After } else { Return::Before };
    let needs_update =
        version == Return::After || arguments.flag("upsert")? || arguments.value("arrayFilters").is_some();
    let invalid = |message| Err(Error::new(Code::FailedToParse, message));
    match (modification(arguments, "update")?, arguments.flag("remove")?) {
        (None, false) => invalid("Either an update or remove=true must be specified"),
        (Some(_), true) => invalid("Cannot specify both an update and remove=true"),
        (None, true) if needs_update => {
            invalid("Cannot specify new, upsert or arrayFilters with remove=true")
        }
        (Some(Modification { update, array_filters: Some(_), .. }), false)
            if update.as_value().as_array().is_some() =>
        {
            invalid("Cannot specify arrayFilters and a pipeline update")
        }
        (modification, _) => {
            let update = modification.map(|modification| (modification, version));
            Ok(Body::FindAndModify(FindAndModify { namespace, query, update }))
        }
    }
}

fn bulk_write(parser: &CommandParser<'_>) -> Result<Body> {
    parser.require_admin_database()?;
    let arguments = parser.arguments;
    let namespace = |info| {
        parser.full_namespace(Arguments::new("bulkWrite.nsInfo", info).required("ns", Arguments::text)?)
    };
    let namespaces: Vec<_> = arguments
        .required("nsInfo", Arguments::documents)?
        .into_iter()
        .map(namespace)
        .collect::<Result<_>>()?;
    let operation = |fields| bulk_operation(parser, fields, namespaces.len());
    Ok(Body::BulkWrite(BulkWrite {
        operations: arguments.batch("ops")?.into_iter().map(operation).collect::<Result<_>>()?,
        namespaces,
        lists_only_errors: arguments.flag("errorsOnly")?,
        is_ordered: is_ordered(parser)?,
        batch_size: parser.first_batch_size()?,
    }))
}

/// The first field says what to do, and to which of the namespaces.
fn bulk_operation(
    parser: &CommandParser<'_>,
    fields: Doc<'_>,
    namespaces: usize,
) -> Result<(usize, BulkOperation)> {
    let verb = fields.fields().next().and_then(|(name, _)| str::from_utf8(name).ok()).unwrap_or_default();
    let fields = Arguments::new("bulkWrite.ops", fields);
    let operation = match verb {
        "insert" => BulkOperation::Insert(fields.required("document", Arguments::document)?.into()),
        "update" => BulkOperation::Update(UpdateStatement::parse(
            parser,
            fields,
            ["filter", "updateMods", "constants"],
        )?),
        "delete" => {
            BulkOperation::Delete(DeleteStatement::parse(parser, fields, "filter", fields.flag("multi")?)?)
        }
        _ => {
            return Err(Error::new(
                Code::IDLUnknownField,
                "an operation starts with insert, update or delete",
            ));
        }
    };
    match usize::try_from(fields.required(verb, Arguments::count)?) {
        Ok(position) if position < namespaces => Ok((position, operation)),
        _ => Err(Error::new(Code::BadValue, "an operation names a position that `nsInfo` does not have")),
    }
}

/// The update in the field of this name, with the options that go with it.
fn modification(fields: Arguments<'_>, name: &str) -> Result<Option<Modification>> {
    let Some(update) = fields.value(name) else { return Ok(None) };
    if !matches!(update.kind(), Kind::Document | Kind::Array) {
        return Err(Error::new(Code::FailedToParse, "Update argument must be either an object or an array"));
    }
    fields.documents("arrayFilters")?;
    let array_filters = fields.array("arrayFilters")?.map(DocBuf::from);
    Ok(Some(Modification { update: update.into(), array_filters, upsert: fields.flag("upsert")? }))
}

impl UpdateStatement {
    /// `bulkWrite` has other names for the filter, the update and its constants.
    fn parse(
        parser: &CommandParser<'_>,
        fields: Arguments<'_>,
        [filter, update, constants]: [&str; 3],
    ) -> Result<Self> {
        fields.required(filter, Arguments::document)?;
        let modification = modification(fields, update)?.ok_or_else(|| fields.missing(update))?;
        let (mut query, is_multi) = (parser.query(fields, filter)?, fields.flag("multi")?);
        if let Some(constants) = fields.document(constants)? {
            if modification.update.as_value().as_array().is_none() {
                return Err(Error::new(
                    Code(51198),
                    "Constant values may only be specified for pipeline updates",
                ));
            }
            let outer = query.variables.as_doc().fields().filter(|(name, _)| constants.field(name).is_none());
            let outer = outer.fold(Builder::new(), |all, (name, definition)| all.with(name, definition));
            let define =
                |all: Builder, (name, value)| all.with(name, Builder::new().with("$literal", value).finish());
            query.variables = constants.fields().fold(outer, define).finish();
        }
        if is_multi && fields.value("sort").is_some() {
            return Err(Error::new(Code::FailedToParse, "Cannot specify sort with multi=true"));
        }
        Ok(Self { query, modification, is_multi })
    }
}

impl DeleteStatement {
    fn parse(
        parser: &CommandParser<'_>,
        fields: Arguments<'_>,
        filter: &str,
        is_multi: bool,
    ) -> Result<Self> {
        fields.required(filter, Arguments::document)?;
        Ok(Self { query: parser.query(fields, filter)?, is_multi })
    }
}

impl<T: Clone + Into<Statement>> WriteBatch<T> {
    pub(super) fn to_statements(&self) -> Vec<(Namespace, Statement)> {
        self.statements.iter().map(|statement| (self.namespace.clone(), statement.clone().into())).collect()
    }
}

impl BulkWrite {
    pub(super) fn to_statements(&self) -> Vec<(Namespace, Statement)> {
        let statement = |(position, operation): (usize, BulkOperation)| {
            let statement = match operation {
                BulkOperation::Insert(document) => Statement::Insert(vec![document]),
                BulkOperation::Update(update) => update.into(),
                BulkOperation::Delete(delete) => delete.into(),
            };
            (self.namespaces[position].clone(), statement)
        };
        self.operations.iter().cloned().map(statement).collect()
    }
}

impl From<UpdateStatement> for Statement {
    fn from(UpdateStatement { query, modification, is_multi }: UpdateStatement) -> Self {
        Self::Update { query, modification, is_multi }
    }
}

impl From<DeleteStatement> for Statement {
    fn from(DeleteStatement { query, is_multi }: DeleteStatement) -> Self {
        Self::Delete { query, is_multi }
    }
}

impl From<FindAndModify> for Statement {
    fn from(FindAndModify { query, update, .. }: FindAndModify) -> Self {
        match update {
            Some((modification, version)) => Self::FindAndUpdate { query, modification, version },
            None => Self::FindAndDelete(query),
        }
    }
}
