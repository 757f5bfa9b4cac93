//! The only writes that dynaport makes to MongoDB: whole documents, for the way back.

use bson::{Bson, Document};
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, OwnedValue, Value};

use super::{Replica, command};
use crate::Error;

/// A command takes 16 MB and a little more, which is room for the largest document alone.
const COMMAND_BYTES: usize = 8 * 1024 * 1024;

const DUPLICATE_KEY: i32 = 11000;

/// What to make of one `_id`.
#[derive(Clone, Copy, Debug)]
pub struct Edit<'a> {
    /// The document that MongoDB has.
    pub before: Option<Doc<'a>>,
    pub after: Option<Doc<'a>>,
}

/// An edit that MongoDB did not take.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Its place among the edits.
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

impl Replica {
    /// Makes the edits in any order, and returns once a majority has them.
    pub async fn edit(&self, namespace: &Namespace, edits: &[Edit<'_>]) -> Result<Vec<Refusal>, Error> {
        let (mut deletes, mut updates, mut inserts) = (Vec::new(), Vec::new(), Vec::new());
        for (number, edit) in edits.iter().enumerate() {
            if let Some(after) = edit.replacement() {
                let update = by_id(after).with("u", Value::from(after)).with("upsert", true);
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
                for (place, code) in self.write(namespace, write).await? {
                    refusals.push(Refusal {
                        edit: batch[place].0,
                        is_duplicate: code == DUPLICATE_KEY,
                        code,
                    });
                }
            }
        }
        Ok(refusals)
    }

    /// The place and the code of each statement that failed.
    async fn write(&self, namespace: &Namespace, write: Builder) -> Result<Vec<(usize, i32)>, Error> {
        let (database, write) = (self.0.server.client.database(&namespace.database), command(write));
        let attempt = async || {
            let reply = database.run_raw_command(write.clone()).await?;
            match reply.get_document("writeConcernError") {
                // The primary stepped down before a majority had it, so it may yet be rolled back.
                Ok(doubt) => Err(std::io::Error::other(doubt.get_str("errmsg").unwrap_or_default()).into()),
                Err(_) => Ok(reply),
            }
        };
        let reply = self.persist(namespace, attempt).await?;
        reply.get_timestamp("operationTime").into_iter().for_each(|time| _ = self.witness(time.into()));
        let failures = reply.get_array("writeErrors").into_iter().flatten().filter_map(Bson::as_document);
        let number = |failure: &Document, name| failure.get_i32(name).unwrap_or_default();
        Ok(failures.map(|failure| (number(failure, "index") as usize, number(failure, "code"))).collect())
    }
}

fn by_id(document: Doc<'_>) -> Builder {
    let equal = Builder::new().with("$eq", document.get("_id").unwrap_or(Value::NULL));
    Builder::new().with("q", Builder::new().with("_id", equal.finish()).finish())
}

/// MongoDB would put the time in its place.
fn has_empty_timestamp(document: Doc<'_>) -> bool {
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
