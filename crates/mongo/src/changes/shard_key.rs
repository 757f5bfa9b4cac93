//! Carries back the replacements that a router does not make, which are those that change a shard key.
//!
//! The shard key is never asked for, since reading it takes a privilege on `config`.

use std::collections::HashSet;

use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, Doc, OwnedValue};
use mongodb::error::{
    Error as DriverError, Result as DriverResult, TRANSIENT_TRANSACTION_ERROR,
    UNKNOWN_TRANSACTION_COMMIT_RESULT,
};
use mongodb::options::{ReadConcern, ReadPreference, WriteConcern};

use super::sink::{by_id, has_empty_timestamp, write_errors};
use super::{Cluster, command};
use crate::{Error, LiveSource};

impl Cluster {
    /// Deletes and inserts each of these documents that MongoDB does not have as it is. Gives the number and the
    /// code of each that was refused.
    pub(super) async fn move_unreplaced(
        &self,
        namespace: &Namespace,
        documents: &[(usize, Doc<'_>)],
    ) -> Result<Vec<(usize, i32)>, Error> {
        let ids = documents.iter().filter_map(|(_, document)| document.get("_id").map(OwnedValue::from));
        // If this answer is cut short, a document is written once more than it need be.
        let found = self.lookup(namespace, &Vec::from_iter(ids)).await?.documents;
        let found: HashSet<_> = found.iter().map(|document| document.as_bytes()).collect();
        let mut refusals = Vec::new();
        for &(number, document) in documents.iter().filter(|(_, it)| !found.contains(it.as_bytes())) {
            let attempt = async || self.try_move(namespace, document).await.map_err(retryable_by_label);
            refusals.extend(self.retrying(namespace, attempt).await?.map(|code| (number, code)));
        }
        Ok(refusals)
    }

    /// In a transaction, so that MongoDB keeps the old version if it refuses the new one, or this process dies.
    async fn try_move(&self, namespace: &Namespace, document: Doc<'_>) -> DriverResult<Option<i32>> {
        let (client, name) = (&self.0.server.client, namespace.collection.as_str());
        let removal = by_id(document).with("limit", 1).finish();
        let delete =
            Builder::new().with("delete", name).with("deletes", OwnedValue::array([removal.as_doc().into()]));
        let mut insert =
            Builder::new().with("insert", name).with("documents", OwnedValue::array([document.into()]));
        if has_empty_timestamp(document) {
            insert = insert.with("bypassEmptyTsReplacement", true);
        }

        let (database, mut session) = (client.database(&namespace.database), client.start_session().await?);
        (session.start_transaction())
            .selection_criteria(ReadPreference::Primary.into())
            .read_concern(ReadConcern::local())
            .write_concern(WriteConcern::majority())
            .await?;
        for statement in [command(delete), command(insert)] {
            let reply = database.run_raw_command(statement).session(&mut session).await?;
            if let Some(&(_, code)) = write_errors(&reply)?.first() {
                // The router has aborted it already.
                _ = session.abort_transaction().await;
                return Ok(Some(code));
            }
        }
        session.commit_transaction().await?;
        session.operation_time().into_iter().for_each(|time| _ = self.note_seen(time.into()));
        Ok(None)
    }
}

/// Repeating a move that has been committed changes nothing.
fn retryable_by_label(error: DriverError) -> DriverError {
    match [TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT]
        .iter()
        .any(|it| error.contains_label(it))
    {
        true => std::io::Error::other(error.kind.to_string()).into(),
        false => error,
    }
}
