//! Consistent reads of dynaport's own bookkeeping.
//!
//! They are no part of any command's cost, so no observer counts them. They also go on while no Region takes
//! writes, because a gateway needs its catalog to say why it refuses a command.

use dynaport_layout::{Item, ItemKey, KeyRange, SortRange};
use serde_json::json;

use crate::body::Body;
use crate::request::Operation;
use crate::{Dynamo, Error, ExclusiveStartKey, Query};

const PAGE_ITEMS: u32 = 1000;

impl Dynamo {
    pub async fn get_metadata(&self, table: &str, key: &ItemKey) -> Result<Option<Item>, Error> {
        let get = Body::of(json!({"TableName": table, "Key": key.to_item(), "ConsistentRead": true}));
        Ok(self.read_anywhere(Operation::GetItem.on(table), get).await?.item)
    }

    /// Every item of a partition whose sort key begins with `prefix`.
    pub async fn query_metadata(
        &self,
        table: &str,
        partition: &str,
        prefix: &str,
    ) -> Result<Vec<Item>, Error> {
        self.query_first_metadata(table, (partition, prefix), u32::MAX).await
    }

    /// The first of those items: at least `limit`, if there are so many.
    pub async fn query_first_metadata(
        &self,
        table: &str,
        (partition, prefix): (&str, &str),
        limit: u32,
    ) -> Result<Vec<Item>, Error> {
        let sort = if prefix.is_empty() { SortRange::All } else { SortRange::BeginsWith(prefix.into()) };
        let query = Query::new(&table.into(), Some(KeyRange { partition: partition.into(), sort }));
        let (mut items, mut after) = (Vec::new(), None);
        loop {
            let page = Body::of(query.to_json(after.as_ref(), PAGE_ITEMS.min(limit)));
            let reply = self.read_anywhere(Operation::Query.on(table), page).await?;
            items.extend(reply.items.into_iter().flatten());
            after = ExclusiveStartKey::after(reply.last_evaluated_key);
            if after.is_none() || items.len() >= limit as usize {
                return Ok(items);
            }
        }
    }
}
