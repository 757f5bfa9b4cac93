//! `bulkWrite`: inserts, updates and deletes on several collections, one after the other.

use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Code, Error, Namespace};
use dynaport_store::Collection;

use super::{delete, update};
use crate::arguments::Arguments;
use crate::batch::Cursor;
use crate::dispatch::describe;
use crate::request::Request;
use crate::statements::{Failures, number};
use crate::{Access, Command, InTransaction, Options, Result};

pub const COMMAND: Command = Command {
    names: &["bulkWrite"],
    access: Access::Write,
    in_transaction: InTransaction::Allowed,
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
        ignored: &[],
        refused: &[],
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
                    ],
                    refused: &["constants", "upsertSupplied"],
                    ..Options::NONE
                },
            ),
        ],
    },
    run: |request| Box::pin(run(request)),
};

enum Statement {
    Insert(DocBuf),
    Update(update::Statement),
    Delete(delete::Statement),
}

#[derive(Default)]
struct Totals {
    inserted: u64,
    matched: u64,
    modified: u64,
    upserted: u64,
    deleted: u64,
}

async fn run(request: &Request<'_>) -> Result<Builder> {
    request.require_admin_database()?;
    let arguments = request.arguments;
    let open = |info| {
        let name = Arguments::new("bulkWrite.nsInfo", info).required("ns", Arguments::text)?;
        request.open(request.parse_namespace(name)?)
    };
    let collections: Vec<_> =
        arguments.required("nsInfo", Arguments::documents)?.into_iter().map(open).collect::<Result<_>>()?;
    let parse = |fields| Statement::parse(request, fields, &collections);
    let statements: Vec<_> = arguments.batch("ops")?.into_iter().map(parse).collect::<Result<_>>()?;
    let lists_successes = !arguments.flag("errorsOnly")?;

    let (mut failures, mut totals, mut results) = (Failures::new(request)?, Totals::default(), Vec::new());
    for (index, (collection, statement)) in statements.into_iter().enumerate() {
        let result = |ok: f64| Builder::new().with("ok", ok).with("idx", index as i32);
        let work = statement.run(collection, &mut totals, result(1.0));
        match (failures.attempt(index, work).await?, failures.listed().last()) {
            (Some(success), _) => results.extend(lists_successes.then(|| success.finish())),
            (None, Some((failed, error))) if *failed == index => {
                results.push(describe(result(0.0), error).with("n", 0).finish());
            }
            (None, _) => break,
        }
    }
    let results = Cursor::over(Namespace::new("admin", "$cmd.bulkWrite"), results);
    Ok((results.open(request, u64::MAX).await?)
        .with("nErrors", number(failures.listed().len() as u64))
        .with("nInserted", number(totals.inserted))
        .with("nMatched", number(totals.matched))
        .with("nModified", number(totals.modified))
        .with("nUpserted", number(totals.upserted))
        .with("nDeleted", number(totals.deleted)))
}

impl Statement {
    /// The first field says what to do, and to which of the collections.
    fn parse<'c>(
        request: &Request<'_>,
        fields: Doc<'_>,
        collections: &'c [Collection],
    ) -> Result<(&'c Collection, Self)> {
        let verb = fields.fields().next().and_then(|(name, _)| str::from_utf8(name).ok()).unwrap_or_default();
        let fields = Arguments::new("bulkWrite.ops", fields);
        let statement = match verb {
            "insert" => Self::Insert(fields.required("document", Arguments::document)?.into()),
            "update" => Self::Update(update::Statement::parse(request, fields, "filter", "updateMods")?),
            "delete" => {
                Self::Delete(delete::Statement::new(request, fields, "filter", fields.flag("multi")?)?)
            }
            _ => {
                return Err(Error::new(
                    Code::IDLUnknownField,
                    "an operation starts with insert, update or delete",
                ));
            }
        };
        let collection = collections.get(fields.required(verb, Arguments::count)? as usize);
        let unlisted =
            || Error::new(Code::BadValue, "an operation names a position that `nsInfo` does not have");
        Ok((collection.ok_or_else(unlisted)?, statement))
    }

    /// Adds its counts to the totals and to its own result.
    async fn run(self, collection: &Collection, totals: &mut Totals, result: Builder) -> Result<Builder> {
        match self {
            Self::Insert(document) => {
                collection.insert_one(document).await?;
                totals.inserted += 1;
                Ok(result.with("n", 1))
            }
            Self::Update(statement) => {
                let updated = Box::pin(statement.run(collection)).await?;
                let upserted = u64::from(updated.upserted.is_some());
                totals.matched += updated.matched;
                totals.modified += updated.modified;
                totals.upserted += upserted;
                let result = result
                    .with("n", number(updated.matched + upserted))
                    .with("nModified", number(updated.modified));
                Ok(match updated.upserted {
                    Some(id) => result.with("upserted", Builder::new().with("_id", id).finish()),
                    None => result,
                })
            }
            Self::Delete(statement) => {
                let deleted = Box::pin(statement.run(collection)).await?;
                totals.deleted += deleted;
                Ok(result.with("n", number(deleted)))
            }
        }
    }
}
