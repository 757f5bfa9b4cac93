//! One page of a Query or a Scan.

use std::sync::Arc;

use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::types::{AttributeValue, Select};
use dynaport_layout::names::{PARTITION_KEY, SORT_KEY};
use dynaport_layout::{Item, ItemKey, NativeIndex};
use dynaport_layout::{KeyRange, SortRange};

use crate::read::{SdkItem, from_sdk, sdk_key};
use crate::request::Operation;
use crate::{Consistency, Dynamo, Error, Event};

#[derive(Clone, Debug)]
pub struct Query {
    pub table: Arc<str>,
    pub index: Option<NativeIndex>,
    /// Unset means a Scan of the whole table.
    pub range: Option<KeyRange>,
    pub is_backward: bool,
    pub consistency: Consistency,
    /// Has an LSI fetch from the table the attributes that it lacks.
    pub fetches: bool,
    /// Leaves the items out of the reply, which costs the same capacity but much less time.
    pub only_counts: bool,
}

#[derive(Debug)]
pub struct Page {
    pub items: Vec<Item>,
    pub count: u64,
    /// Only its absence means the end: a page can be empty with more to come.
    pub next: Option<ExclusiveStartKey>,
}

/// The key after which a page begins.
#[derive(Clone, Debug)]
pub struct ExclusiveStartKey(SdkItem);

impl ExclusiveStartKey {
    /// For going on after an item that a query has found. `index_key` is its sort key in the query's LSI or GSI.
    pub fn within(query: &Query, key: &ItemKey, index_key: Option<&str>) -> Self {
        let mut start = Self(sdk_key(key));
        if let Some((index, range)) = query.index.as_ref().zip(query.range.as_ref()) {
            let partition = (index.partition_attribute.clone(), range.partition.as_str());
            let keys = [partition].into_iter().chain(index.sort_attribute.clone().zip(index_key));
            start.0.extend(keys.map(|(name, text)| (name, AttributeValue::S(text.into()))));
        }
        start
    }
}

impl Query {
    /// Forward, consistently and on the table's own key.
    pub fn new(table: &Arc<str>, range: Option<KeyRange>) -> Self {
        let (table, consistency) = (table.clone(), Consistency::Strong);
        Self {
            table,
            index: None,
            range,
            is_backward: false,
            consistency,
            fetches: false,
            only_counts: false,
        }
    }
}

impl Dynamo {
    /// Reads up to `limit` items, or 1 MB.
    pub async fn query(
        &self,
        query: &Query,
        after: Option<&ExclusiveStartKey>,
        limit: u32,
    ) -> Result<Page, Error> {
        let select = match query {
            Query { only_counts: true, .. } => Some(Select::Count),
            Query { fetches: true, .. } => Some(Select::AllAttributes),
            _ => None,
        };
        // The SDK's two builders and their replies have the same members, but no trait in common.
        macro_rules! send {
            ($operation:ident, $builder:expr) => {{
                let attempt = || {
                    ($builder.table_name(&*query.table).limit(limit.cast_signed()).set_select(select.clone()))
                        .set_index_name(query.index.as_ref().map(|index| index.name.clone()))
                        .consistent_read(query.consistency == Consistency::Strong)
                        .set_exclusive_start_key(after.map(|after| after.0.clone()))
                        .set_return_consumed_capacity(self.capacity_wanted())
                        .send()
                };
                let reply = self.send_read(Operation::$operation.on(&query.table), attempt).await?;
                self.record_read(&reply.consumed_capacity);
                Page {
                    items: reply.items.into_iter().flatten().map(from_sdk).collect(),
                    count: reply.count.unsigned_abs().into(),
                    next: reply.last_evaluated_key.filter(|key| !key.is_empty()).map(ExclusiveStartKey),
                }
            }};
        }
        Ok(match &query.range {
            Some(range) => {
                self.observe(Event::Addressed {
                    table: &query.table,
                    partition: &range.partition,
                    sort: None,
                });
                send!(Query, self.within(query, range))
            }
            None => send!(Scan, self.sdk().scan()),
        })
    }

    fn within(&self, query: &Query, range: &KeyRange) -> QueryFluentBuilder {
        let (partition, sort) = match &query.index {
            Some(index) => (&*index.partition_attribute, index.sort_attribute.as_deref().unwrap_or(SORT_KEY)),
            None => (PARTITION_KEY, SORT_KEY),
        };
        let text = |text: &String| AttributeValue::S(text.clone());
        let request = (self.sdk().query().scan_index_forward(!query.is_backward))
            .expression_attribute_names("#pk", partition)
            .expression_attribute_values(":pk", text(&range.partition));
        match &range.sort {
            SortRange::All => request.key_condition_expression("#pk = :pk"),
            SortRange::BeginsWith(prefix) => request
                .key_condition_expression("#pk = :pk AND begins_with(#sk, :prefix)")
                .expression_attribute_names("#sk", sort)
                .expression_attribute_values(":prefix", text(prefix)),
            SortRange::Between(low, high) => request
                .key_condition_expression("#pk = :pk AND #sk BETWEEN :low AND :high")
                .expression_attribute_names("#sk", sort)
                .expression_attribute_values(":low", text(low))
                .expression_attribute_values(":high", text(high)),
        }
    }
}
