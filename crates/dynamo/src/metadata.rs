//! Consistent reads of dynaport's own bookkeeping.
//!
//! They are no part of any command's cost, so no observer counts them. They also go on while no Region takes
//! writes, because a gateway needs its catalog to say why it refuses a command.

use aws_sdk_dynamodb::types::AttributeValue;
use dynaport_layout::names::{PARTITION_KEY, SORT_KEY};
use dynaport_layout::{Item, ItemKey};

use crate::read::{from_sdk, sdk_key};
use crate::request::Operation;
use crate::{Dynamo, Error};

const PAGE_ITEMS: i32 = 1000;

impl Dynamo {
    pub async fn get_metadata(&self, table: &str, key: &ItemKey) -> Result<Option<Item>, Error> {
        let get = || {
            self.sdk().get_item().table_name(table).set_key(Some(sdk_key(key))).consistent_read(true).send()
        };
        Ok(self.send(Operation::GetItem.on(table), get).await?.item.map(from_sdk))
    }

    /// Every item of a partition whose sort key begins with `prefix`.
    pub async fn query_metadata(
        &self,
        table: &str,
        partition: &str,
        prefix: &str,
    ) -> Result<Vec<Item>, Error> {
        let query = || {
            let query = (self.sdk().query().table_name(table).consistent_read(true).limit(PAGE_ITEMS))
                .expression_attribute_names("#pk", PARTITION_KEY)
                .expression_attribute_values(":pk", AttributeValue::S(partition.into()));
            match prefix {
                "" => query.key_condition_expression("#pk = :pk"),
                _ => (query.key_condition_expression("#pk = :pk AND begins_with(#sk, :prefix)"))
                    .expression_attribute_names("#sk", SORT_KEY)
                    .expression_attribute_values(":prefix", AttributeValue::S(prefix.into())),
            }
        };
        let (mut items, mut after) = (Vec::new(), None);
        loop {
            let page = || query().set_exclusive_start_key(after.clone()).send();
            let reply = self.send(Operation::Query.on(table), page).await?;
            items.extend(reply.items.into_iter().flatten().map(from_sdk));
            after = reply.last_evaluated_key.filter(|key| !key.is_empty());
            if after.is_none() {
                return Ok(items);
            }
        }
    }
}
