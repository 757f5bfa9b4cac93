//! One page of a Query or a Scan.

use std::sync::Arc;

use dynaport_layout::names::{PARTITION_KEY, PLACEHOLDER, SORT_KEY};
use dynaport_layout::{Attribute, Item, ItemKey, KeyRange, NativeIndex, SortRange};
use serde_json::{Value, json};

use crate::direct::Reply;
use crate::request::Operation;
use crate::{Consistency, Dynamo, Error, Event, Segment};

#[derive(Clone, Debug)]
pub struct Query {
    pub table: Arc<str>,
    pub index: Option<NativeIndex>,
    /// Unset means a Scan of the whole table.
    pub range: Option<KeyRange>,
    /// The part of the table that a Scan reads.
    pub segment: Segment,
    pub is_backward: bool,
    pub consistency: Consistency,
    /// Has an LSI fetch from the table the attributes that it lacks.
    pub fetches: bool,
    /// Leaves the items out of the reply, which costs the same capacity but much less time.
    pub only_counts: bool,
    /// Has DynamoDB leave placeholders out, so that they are not counted.
    pub filters_placeholders: bool,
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
pub struct ExclusiveStartKey(Item);

impl ExclusiveStartKey {
    pub(crate) fn after(last_evaluated: Option<Item>) -> Option<Self> {
        last_evaluated.filter(|key| !key.is_empty()).map(Self)
    }

    /// For going on after an item that a query has found. `index_key` is its sort key in the query's LSI or GSI.
    pub fn within(query: &Query, key: &ItemKey, index_key: Option<&str>) -> Self {
        let mut start = Self(key.to_item());
        if let Some((index, range)) = query.index.as_ref().zip(query.range.as_ref()) {
            let partition = (index.partition_attribute.clone(), range.partition.as_str());
            let keys = [partition].into_iter().chain(index.sort_attribute.clone().zip(index_key));
            start.0.extend(keys.map(|(name, text)| (name, Attribute::Text(text.into()))));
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
            segment: Segment::WHOLE,
            is_backward: false,
            consistency,
            fetches: false,
            only_counts: false,
            filters_placeholders: false,
        }
    }

    pub(crate) fn to_json(&self, after: Option<&ExclusiveStartKey>, limit: u32) -> Value {
        let mut request = self.unfiltered(after, limit);
        if self.filters_placeholders && self.index.is_none() {
            request["FilterExpression"] = "attribute_not_exists(#placeholder)".into();
            request["ExpressionAttributeNames"]["#placeholder"] = PLACEHOLDER.into();
        }
        request
    }

    fn unfiltered(&self, after: Option<&ExclusiveStartKey>, limit: u32) -> Value {
        let mut request = json!({
            "TableName": &*self.table,
            "IndexName": self.index.as_ref().map(|index| &index.name),
            "Limit": limit,
            "Select": self.only_counts.then_some("COUNT").or(self.fetches.then_some("ALL_ATTRIBUTES")),
            "ConsistentRead": self.consistency == Consistency::Strong,
            "ExclusiveStartKey": after.map(|after| &after.0),
        });
        let Some(range) = &self.range else {
            if self.segment != Segment::WHOLE {
                (request["Segment"], request["TotalSegments"]) =
                    (self.segment.number.into(), self.segment.of.into());
            }
            return request;
        };
        let (partition, sort) = match &self.index {
            Some(index) => (&*index.partition_attribute, index.sort_attribute.as_deref().unwrap_or(SORT_KEY)),
            None => (PARTITION_KEY, SORT_KEY),
        };
        let (condition, operands) = match &range.sort {
            SortRange::All => ("#pk = :pk", vec![]),
            SortRange::BeginsWith(prefix) => {
                ("#pk = :pk AND begins_with(#sk, :prefix)", vec![(":prefix", prefix)])
            }
            SortRange::Between(low, high) => {
                ("#pk = :pk AND #sk BETWEEN :low AND :high", vec![(":low", low), (":high", high)])
            }
        };
        let names = [("#pk", partition)].into_iter().chain((!operands.is_empty()).then_some(("#sk", sort)));
        let values = [(":pk", &range.partition)].into_iter().chain(operands);
        request["ExpressionAttributeNames"] = names.collect();
        request["ExpressionAttributeValues"] =
            values.map(|(name, text)| (name, json!({"S": text}))).collect();
        request["KeyConditionExpression"] = condition.into();
        request["ScanIndexForward"] = (!self.is_backward).into();
        request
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
        let operation = match &query.range {
            Some(range) => {
                self.observe(Event::Addressed {
                    table: &query.table,
                    partition: &range.partition,
                    sort: None,
                });
                Operation::Query
            }
            None => Operation::Scan,
        };
        let reply: Reply = self.read_items(operation.on(&query.table), query.to_json(after, limit)).await?;
        Ok(Page {
            items: reply.items.into_iter().flatten().filter(|item| self.shows(item)).collect(),
            count: reply.count.unwrap_or(0),
            next: ExclusiveStartKey::after(reply.last_evaluated_key),
        })
    }
}
