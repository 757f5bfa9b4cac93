//! The catalog's version, and the leases by which gateways say how far they have read.
//!
//! A publisher raises the version and then reads the leases. A gateway writes its lease and then reads
//! the version. Whichever way those interleave, at least one of the two sees the other.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sdk_dynamodb::types::{AttributeValue, ReturnValue};
use dynaport_layout::ItemKey;
use dynaport_layout::names::SORT_KEY;

use super::{Catalog, text};
use crate::Error;
use crate::read::{SdkItem, sdk_key};

/// How long after its last renewal others wait for a gateway.
pub const GATEWAY_LEASE: Duration = Duration::from_secs(10);

/// A lease that ran out this long ago is removed.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

const GATEWAY: &str = "gateway";
pub(super) const NUMBER: &str = "number";
const ACKNOWLEDGED: &str = "acknowledged";
const EXPIRES: &str = "expires";

impl Catalog {
    /// Zero until something is published.
    pub async fn version(&self) -> Result<u64, Error> {
        Ok(self.item(&version_key()).await?.map_or(0, |item| number(&item, NUMBER)))
    }

    /// Tells gateways that the catalog has changed. Returns once each has read it and finished the writes
    /// that it began before, or has lost its lease.
    pub async fn publish(&self) -> Result<(), Error> {
        // Raising it twice after a lost reply does no harm.
        let raise = (self.dynamo.sdk().update_item().table_name(&*self.table))
            .set_key(Some(sdk_key(&version_key())))
            .update_expression("ADD #number :one")
            .expression_attribute_names("#number", NUMBER)
            .expression_attribute_values(":one", numeral(1))
            .return_values(ReturnValue::AllNew);
        let reply =
            self.dynamo.send(&format!("UpdateItem on {}", self.table), || raise.clone().send()).await?;
        self.await_gateways(number(&reply.attributes.unwrap_or_default(), NUMBER), None).await
    }

    /// Waits until every gateway with a lease, other than `except`, has acknowledged the version.
    pub async fn await_gateways(&self, version: u64, except: Option<&str>) -> Result<(), Error> {
        let is_behind =
            |(name, acknowledged): (&String, &u64)| *acknowledged < version && except != Some(name);
        let mut pause = FIRST_PAUSE;
        while self.gateways().await?.iter().any(is_behind) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause + FIRST_PAUSE);
        }
        Ok(())
    }

    /// The gateways that hold a lease, and the version that each has acknowledged.
    pub async fn gateways(&self) -> Result<BTreeMap<String, u64>, Error> {
        let now = millis(SystemTime::now());
        let mut live = BTreeMap::new();
        for lease in self.items(GATEWAY).await? {
            let (name, expires) = (text(&lease, SORT_KEY), number(&lease, EXPIRES));
            if expires > now {
                live.insert(name.into(), number(&lease, ACKNOWLEDGED));
            } else if now - expires > FORGOTTEN_AFTER.as_millis() as u64 {
                self.remove_lease(name, expires).await?;
            }
        }
        Ok(live)
    }

    /// When a gateway last renewed its lease, as far as this Region has heard.
    pub async fn last_renewal(&self) -> Result<Option<SystemTime>, Error> {
        let expires = self.items(GATEWAY).await?.iter().map(|lease| number(lease, EXPIRES)).max();
        Ok(expires.map(|millis| UNIX_EPOCH + Duration::from_millis(millis) - GATEWAY_LEASE))
    }

    /// Takes or renews a gateway's lease, for [`GATEWAY_LEASE`] from the moment of the call.
    pub async fn renew_gateway(&self, name: &str, acknowledged: u64) -> Result<(), Error> {
        let expires = numeral(millis(SystemTime::now() + GATEWAY_LEASE));
        let put = (self.dynamo.sdk().put_item().table_name(&*self.table))
            .set_item(Some(sdk_key(&lease_key(name))))
            .item(ACKNOWLEDGED, numeral(acknowledged))
            .item(EXPIRES, expires.clone())
            // A renewal that was held up on its way must not shorten a later one.
            .condition_expression("attribute_not_exists(#expires) OR #expires <= :expires")
            .expression_attribute_names("#expires", EXPIRES)
            .expression_attribute_values(":expires", expires);
        unless_overtaken(self.dynamo.send(&format!("PutItem on {}", self.table), || put.clone().send()).await)
    }

    /// Gives a lease up, so that nobody waits for it.
    pub async fn release_gateway(&self, name: &str) -> Result<(), Error> {
        self.remove_lease(name, u64::MAX).await
    }

    async fn remove_lease(&self, name: &str, expiring_by: u64) -> Result<(), Error> {
        let delete = (self.dynamo.sdk().delete_item().table_name(&*self.table))
            .set_key(Some(sdk_key(&lease_key(name))))
            .condition_expression("#expires <= :expires")
            .expression_attribute_names("#expires", EXPIRES)
            .expression_attribute_values(":expires", numeral(expiring_by));
        let request = format!("DeleteItem on {}", self.table);
        unless_overtaken(self.dynamo.send(&request, || delete.clone().send()).await)
    }
}

fn unless_overtaken<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if !error.has_code("ConditionalCheckFailedException") => Err(error),
        _ => Ok(()),
    }
}

pub(super) fn version_key() -> ItemKey {
    ItemKey { partition: "version".into(), sort: Some("#".into()) }
}

fn lease_key(name: &str) -> ItemKey {
    ItemKey { partition: GATEWAY.into(), sort: Some(name.into()) }
}

pub(super) fn numeral(number: u64) -> AttributeValue {
    AttributeValue::N(number.to_string())
}

fn number(item: &SdkItem, name: &str) -> u64 {
    item.get(name).and_then(|value| value.as_n().ok()?.parse().ok()).unwrap_or(0)
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
