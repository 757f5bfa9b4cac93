//! The catalog's version, which rises with every change that gateways must see.

use aws_sdk_dynamodb::types::{AttributeValue, ReturnValue};
use dynaport_layout::ItemKey;

use super::Catalog;
use crate::Error;
use crate::read::{SdkItem, sdk_key};
use crate::request::Operation;

pub(super) const NUMBER: &str = "number";

impl Catalog {
    /// Zero until something is published.
    pub async fn version(&self) -> Result<u64, Error> {
        Ok(self.item(&version_key()).await?.map_or(0, |item| number(&item, NUMBER)))
    }

    /// Tells gateways that the catalog has changed. Returns once each has read it and finished the writes
    /// that it began before, or has lost its lease.
    pub async fn publish(&self) -> Result<(), Error> {
        self.await_gateways(self.raise_version().await?, None).await
    }

    /// Raising it twice after a lost reply does no harm.
    pub(super) async fn raise_version(&self) -> Result<u64, Error> {
        let raise = (self.dynamo.sdk().update_item().table_name(&*self.table))
            .set_key(Some(sdk_key(&version_key())))
            .update_expression("ADD #number :one")
            .expression_attribute_names("#number", NUMBER)
            .expression_attribute_values(":one", numeral(1))
            .return_values(ReturnValue::AllNew);
        let reply = self.dynamo.send(Operation::UpdateItem.on(&self.table), || raise.clone().send()).await?;
        Ok(number(&reply.attributes.unwrap_or_default(), NUMBER))
    }
}

pub(super) fn version_key() -> ItemKey {
    ItemKey { partition: "version".into(), sort: Some("#".into()) }
}

pub(super) fn numeral(number: u64) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

pub(super) fn number(item: &SdkItem, name: &str) -> u64 {
    item.get(name).and_then(|value| value.as_n().ok()?.parse().ok()).unwrap_or(0)
}
