//! Inserts each delivery at most once, so that a document which the application has deleted stays deleted.
//!
//! A drain can die between its insert and acknowledging it in Redis, and the next one cannot tell a document that
//! was never written from one that was deleted since. So the insert's transaction also writes the delivery's label
//! into the receipt of its slot. Two things then hold:
//!
//! - While a delivery is open, no other has its slot, so the receipt says whether it was inserted.
//! - A drain asks Redis whether the delivery is open *after* it has read the receipt, and its transaction fails if
//!   the receipt has changed since that read. So one that was frozen inserts nothing that another has inserted,
//!   however late it wakes.
//!
//! Slots are used again, so there are only as many receipts as there have been writes under way at once.

use bson::rawdoc;
use dynaport_store::{Code, Collection, Design, Doc, KeyPart, Modification, Namespace, Query, Store};

use super::write::WriteOutcome;
use crate::backlog::Delivery;
use crate::{Backlog, Result};

/// A conflict means that another drain has the same delivery, or the application the same key. The next
/// attempt sees which.
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub(super) struct Receipts {
    store: Store,
    collection: Collection,
    backlog: Backlog,
}

impl Receipts {
    /// Creates their collection if there is none.
    pub async fn open(store: &Store, backlog: &Backlog) -> Result<Self> {
        let Namespace { database, collection } = backlog.namespace();
        let namespace = Namespace::new(database, format!("{collection}.dynaport_receipts"));
        let by_id = Design {
            partition_key: vec![KeyPart::field("_id")],
            sort_key: Vec::new(),
            index_id: true,
            indexes: Vec::new(),
        };
        let collection = store.create_designed(&namespace, &by_id).await?;
        Ok(Self { store: store.clone(), collection, backlog: backlog.clone() })
    }

    pub async fn insert_once(
        &self,
        into: &Collection,
        document: Doc<'_>,
        delivery: &Delivery,
    ) -> Result<WriteOutcome> {
        for _ in 1..ATTEMPTS {
            match self.attempt(into, document, delivery).await {
                Err(error) if error.store_code() == Some(Code::WriteConflict) => {}
                outcome => return outcome,
            }
        }
        self.attempt(into, document, delivery).await
    }

    async fn attempt(
        &self,
        into: &Collection,
        document: Doc<'_>,
        delivery: &Delivery,
    ) -> Result<WriteOutcome> {
        let transaction = self.store.begin();
        let slot = Query::matching(rawdoc! {"_id": delivery.slot()});
        let label = Modification::new(rawdoc! {"$set": {"delivery": delivery.label.as_str()}}).or_insert();
        let updated = self.collection.clone().within(&transaction).update_one(slot, label).await?;
        let is_inserted = updated.modified == 0 && updated.upserted.is_none();
        if is_inserted || !self.backlog.is_open(delivery).await? {
            return Ok(WriteOutcome::Repeated);
        }
        into.clone().within(&transaction).insert_one(document).await?;
        transaction.commit().await?;
        Ok(WriteOutcome::Written)
    }
}
