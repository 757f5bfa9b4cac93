//! The one item that says which Region takes writes.

use std::time::Duration;

use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::get_item::{GetItemError, GetItemOutput};
use aws_sdk_dynamodb::types::{AttributeValue, MultiRegionConsistency};
use dynaport_layout::Schema;
use dynaport_layout::names::{PARTITION_KEY, Prefix};
use serde::{Deserialize, Serialize};

use crate::request::Operation;
use crate::{Dynamo, Error, Presence, Remedy};

const KEY: &str = "epoch";
const NUMBER: &str = "number";
const RECORD: &str = "record";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epoch {
    /// Every change raises it by one.
    pub number: u64,
    /// The Region that takes writes or, during a switch, that last did. It is named as a [`Target`](crate::Target) names it.
    pub active: String,
    /// While it is set, no Region does.
    pub switch: Option<Switch>,
    pub aftermath: RepairState,
    /// For how long a reading of this item lets its reader write.
    pub lease_millis: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub to: String,
    pub is_forced: bool,
}

/// What a forced switch has left to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RepairState {
    None,
    /// Transactions may have reached the active Region in part.
    Unrepaired,
    /// Repaired, but the other Region may still hold writes that will arrive when it returns.
    Unreconciled,
}

/// The table that holds the epoch, as one Region serves it.
#[derive(Clone, Debug)]
pub struct EpochTable {
    dynamo: Dynamo,
    table: String,
}

impl Epoch {
    /// A writer stops this early, to cover clocks that run at different speeds and requests on their way.
    pub(super) fn usable_lease(&self) -> Duration {
        self.lease().mul_f64(0.7)
    }

    /// Once this has passed since it was replaced, nobody writes under it.
    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_millis)
    }

    pub fn next(&self) -> Self {
        Self { number: self.number + 1, ..self.clone() }
    }
}

impl EpochTable {
    pub fn new(dynamo: &Dynamo, prefix: &Prefix) -> Self {
        Self { dynamo: dynamo.clone(), table: prefix.epoch() }
    }

    /// `None` if Regions have not been set up.
    pub async fn read(&self) -> Result<Option<Epoch>, Error> {
        match self.dynamo.send(Operation::GetItem.on(&self.table), || self.get_once(true)).await {
            Ok(reply) => self.epoch_in(reply),
            Err(error) if error.has_code("ResourceNotFoundException") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// `None` too if the credentials may not read it: a policy for one Region need not mention the table.
    pub async fn read_if_allowed(&self) -> Result<Option<Epoch>, Error> {
        self.read().await.or_else(|error| if error.is_denied() { Ok(None) } else { Err(error) })
    }

    /// Gives the epoch. If there is none, the first names `active`.
    pub async fn establish(&self, active: &Dynamo, prefix: &Prefix) -> Result<Epoch, Error> {
        if let Some(epoch) = self.read().await? {
            return Ok(epoch);
        }
        self.require_table(prefix).await?;
        let first = Epoch {
            number: 1,
            active: active.region(),
            switch: None,
            aftermath: RepairState::None,
            lease_millis: self.dynamo.lease_length.as_millis() as u64,
        };
        self.advance(&first).await?;
        Ok(self.read().await?.unwrap_or(first))
    }

    /// False if someone else has replaced the epoch that this one follows.
    pub async fn advance(&self, next: &Epoch) -> Result<bool, Error> {
        let number = AttributeValue::N(next.number.to_string());
        let record = AttributeValue::S(serde_json::to_string(next).expect("an epoch is plain data"));
        let put = (self.dynamo.sdk().put_item().table_name(&self.table))
            .item(PARTITION_KEY, AttributeValue::S(KEY.into()))
            .item(NUMBER, number.clone())
            .item(RECORD, record.clone())
            // The last clause lets it be sent again after a lost reply.
            .condition_expression("attribute_not_exists(#number) OR #number < :number OR #record = :record")
            .expression_attribute_names("#number", NUMBER)
            .expression_attribute_names("#record", RECORD)
            .expression_attribute_values(":number", number)
            .expression_attribute_values(":record", record);
        match self.dynamo.send(Operation::PutItem.on(&self.table), || put.clone().send()).await {
            Ok(_) => Ok(true),
            Err(error) if error.has_code("ConditionalCheckFailedException") => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn get_once(
        &self,
        is_consistent: bool,
    ) -> Result<GetItemOutput, SdkError<GetItemError>> {
        let get = self.dynamo.sdk().get_item().table_name(&self.table).consistent_read(is_consistent);
        get.key(PARTITION_KEY, AttributeValue::S(KEY.into())).send().await
    }

    pub(super) fn epoch_in(&self, reply: GetItemOutput) -> Result<Option<Epoch>, Error> {
        let parse = |item: std::collections::HashMap<String, AttributeValue>| {
            let record = item.get(RECORD).and_then(|record| record.as_s().ok());
            serde_json::from_str(record.map_or("", String::as_str))
        };
        let unreadable =
            |cause| Error::Regions(format!("the item in {} cannot be read: {cause}", self.table));
        reply.item.map(parse).transpose().map_err(unreadable)
    }

    /// On AWS it has to come from a template: in a table of any other kind, each Region would have its own epoch.
    async fn require_table(&self, prefix: &Prefix) -> Result<(), Error> {
        let (dynamo, table) = (&self.dynamo, &self.table);
        let is_absent = dynamo.tables().inspect(table, prefix).await? == Presence::Absent;
        if !dynamo.capabilities().global_tables {
            let schema = Schema { has_sort_key: false, indexes: Vec::new() };
            return if is_absent { dynamo.tables().create(table, &schema, prefix).await } else { Ok(()) };
        }
        match dynamo.tables().settled(table, false).await?.and_then(|found| found.multi_region_consistency) {
            Some(MultiRegionConsistency::Strong) => Ok(()),
            _ => Err(Error::Regions(format!(
                "{} has no strongly consistent global table {table}; {}",
                dynamo.region(),
                Remedy::ApplyRegionsTemplate
            ))),
        }
    }
}
