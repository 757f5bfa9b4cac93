//! The documents that `follow --reverse` writes to MongoDB, each of them whole.

use bson::{Bson, Document};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value};
use dynaport_mql::{IndexSpec, Namespace};
use mongodb::error::Result as DriverResult;

use super::{Cluster, command};
use crate::live::failure;
use crate::{Error, LiveSource, Selection};

/// A command takes 16 MB and a little more, which is room for the largest document alone.
const COMMAND_BYTES: usize = 8 * 1024 * 1024;

const DUPLICATE_KEY: i32 = 11000;

/// The change to the document with one `_id`.
#[derive(Clone, Copy, Debug)]
pub struct Edit<'a> {
    /// The document that MongoDB has.
    pub before: Option<Doc<'a>>,
    pub after: Option<Doc<'a>>,
}

/// An edit that MongoDB refused.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Its index among the edits.
    pub edit: usize,
    pub is_duplicate: bool,
    pub code: i32,
}

impl<'a> Edit<'a> {
    /// A replacement can neither change the type of `_id` nor hold a field whose name begins with `$`.
    fn replacement(&self) -> Option<Doc<'a>> {
        let before = self.before?;
        let is_plain = |after: &Doc<'_>| after.fields().all(|(name, _)| !name.starts_with(b"$"));
        self.after.filter(|after| after.get("_id") == before.get("_id") && is_plain(after))
    }
}

impl Cluster {
    /// Makes the edits in any order, and returns once a majority has them.
    pub async fn edit(&self, namespace: &Namespace, edits: &[Edit<'_>]) -> Result<Vec<Refusal>, Error> {
        let (mut deletes, mut updates, mut inserts) = (Vec::new(), Vec::new(), Vec::new());
        // A router would upsert a document with a new shard key beside the old one, on another shard.
        let is_router = self.is_router().await?;
        for (number, edit) in edits.iter().enumerate() {
            if let Some(after) = edit.replacement() {
                let update = by_id(after).with("u", Value::from(after)).with("upsert", !is_router);
                updates.push((number, update.finish()));
            } else {
                deletes.extend(edit.before.map(|before| (number, by_id(before).with("limit", 1).finish())));
                inserts.extend(edit.after.map(|after| (number, after.into())));
            }
        }
        let keeps_empty_times = edits.iter().filter_map(|edit| edit.after).any(has_empty_timestamp);
        let mut refusals = Vec::new();
        for (verb, field, statements) in
            [("delete", "deletes", deletes), ("update", "updates", updates), ("insert", "documents", inserts)]
        {
            let mut rest = statements.as_slice();
            while !rest.is_empty() {
                let batch;
                (batch, rest) = rest.split_at(batch_length(rest));
                let listed = OwnedValue::array(batch.iter().map(|(_, statement)| statement.as_doc().into()));
                let mut write =
                    (Builder::new().with(verb, namespace.collection.as_str()).with(field, listed))
                        .with("ordered", false)
                        .with("writeConcern", Builder::new().with("w", "majority").finish());
                if keeps_empty_times && verb != "delete" {
                    write = write.with("bypassEmptyTsReplacement", true);
                }
                let (matched, failures) = self.write(namespace, write).await?;
                let refused =
                    if is_router && verb == "update" && (matched < batch.len() || !failures.is_empty()) {
                        let after = |(number, _): &(usize, DocBuf)| Some((*number, edits[*number].after?));
                        self.move_unreplaced(namespace, &Vec::from_iter(batch.iter().filter_map(after)))
                            .await?
                    } else {
                        failures.into_iter().map(|(index, code)| (batch[index].0, code)).collect()
                    };
                let refusal = |(edit, code)| Refusal { edit, is_duplicate: code == DUPLICATE_KEY, code };
                refusals.extend(refused.into_iter().map(refusal));
            }
        }
        Ok(refusals)
    }

    /// The documents that share a key of some unique index with this one, itself included.
    pub async fn conflicting(&self, namespace: &Namespace, document: Doc<'_>) -> Result<Vec<DocBuf>, Error> {
        let mut conflicting = Vec::new();
        for collection in self.collections(&Selection::of([namespace.clone()])).await? {
            let indexes =
                collection.indexes.iter().filter_map(|index| DocBuf::parse(index.to_vec().ok()?).ok());
            for query in Vec::from_iter(indexes.filter_map(|index| sharing_a_key(index.as_doc(), document))) {
                conflicting.extend(self.find(namespace, query).await?.documents);
            }
        }
        Ok(conflicting)
    }

    /// How many documents matched, and the index and the code of each statement that failed.
    async fn write(
        &self,
        namespace: &Namespace,
        write: Builder,
    ) -> Result<(usize, Vec<(usize, i32)>), Error> {
        let (database, write) = (self.0.server.client.database(&namespace.database), command(write));
        let attempt = async || {
            let reply = database.run_raw_command(write.clone()).await?;
            Ok((write_errors(&reply)?, reply))
        };
        let (failures, reply) = self.retrying(namespace, attempt).await?;
        reply.get_timestamp("operationTime").into_iter().for_each(|time| _ = self.note_seen(time.into()));
        Ok((reply.get_i32("n").unwrap_or(0) as usize, failures))
    }
}

/// The index and the code of each statement that was refused. It fails if the whole write must be sent again.
pub(super) fn write_errors(reply: &Document) -> DriverResult<Vec<(usize, i32)>> {
    let failures = reply.get_array("writeErrors").into_iter().flatten().filter_map(Bson::as_document);
    let number = |failure: &Document, name| failure.get_i32(name).unwrap_or_default();
    // A router reports a shard's election as the failure of a statement.
    let passing = failures.clone().find(|failure| failure::is_transient_code(number(failure, "code")));
    // With a write concern error, the primary stepped down before a majority had it, so it may yet be rolled back.
    if let Some(doubt) = reply.get_document("writeConcernError").ok().or(passing) {
        return Err(std::io::Error::other(doubt.get_str("errmsg").unwrap_or_default()).into());
    }
    Ok(failures.map(|failure| (number(failure, "index") as usize, number(failure, "code"))).collect())
}

pub(super) fn by_id(document: Doc<'_>) -> Builder {
    let equal = Builder::new().with("$eq", document.get("_id").unwrap_or(Value::NULL));
    Builder::new().with("q", Builder::new().with("_id", equal.finish()).finish())
}

/// The options of a `find` for the document's keys in an index. Unset if it is not unique, or lacks them.
fn sharing_a_key(index: Doc<'_>, document: Doc<'_>) -> Option<Builder> {
    let spec = IndexSpec::parse(index).ok().filter(|spec| spec.unique)?;
    let equal = |key: Vec<Value<'_>>| {
        let fields = spec.fields.iter().zip(key).fold(Builder::new(), |filter, (field, value)| {
            // An index files an empty array under `undefined`, which no filter may name.
            let value = if value.kind() == Kind::Undefined { OwnedValue::array([]) } else { value.into() };
            filter.with(field.path.to_string(), Builder::new().with("$eq", value).finish())
        });
        fields.finish()
    };
    let list = |filters: &[DocBuf]| OwnedValue::array(filters.iter().map(|filter| filter.as_doc().into()));
    let keys =
        Vec::from_iter(spec.keys(document).ok().filter(|keys| !keys.is_empty())?.into_iter().map(equal));
    let mut all = vec![Builder::new().with("$or", list(&keys)).finish()];
    all.extend(index.get("partialFilterExpression").and_then(Value::as_document).map(DocBuf::from));
    let simple = Builder::new().with("locale", "simple").finish();
    let query = Builder::new().with("filter", Builder::new().with("$and", list(&all)).finish());
    Some(
        query
            .with("hint", index.get("name")?)
            .with("collation", index.get("collation").unwrap_or(simple.as_doc().into())),
    )
}

/// MongoDB would put the time in its place.
pub(super) fn has_empty_timestamp(document: Doc<'_>) -> bool {
    document.values().any(|value| value.kind() == Kind::Timestamp && value.as_bytes() == [0; 8])
}

fn batch_length(statements: &[(usize, DocBuf)]) -> usize {
    let mut bytes = 0;
    let fits = |(_, statement): &&(usize, DocBuf)| {
        bytes += statement.as_bytes().len();
        bytes <= COMMAND_BYTES
    };
    statements.iter().take_while(fits).count().max(1)
}
