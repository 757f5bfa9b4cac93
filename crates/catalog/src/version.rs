//! The catalog's version, which rises with every change that gateways must see.

use dynaport_dynamo::{Action, Outcome};
use dynaport_layout::{Attribute, Expression, Item, ItemKey};

use crate::{Catalog, Error};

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

    pub(super) async fn raise_version(&self) -> Result<u64, Error> {
        loop {
            let version = self.version().await?;
            if let Outcome::Applied(_) = self.dynamo.transact(&[self.raise_from(version)]).await? {
                return Ok(version + 1);
            }
        }
    }

    /// Raises the version by one, on condition that it is still this.
    pub(super) fn raise_from(&self, version: u64) -> Action {
        let mut raise = Expression::default();
        let name = raise.name(NUMBER);
        let [before, after] =
            [version, version + 1].map(|number| raise.value(Attribute::Number(number.to_string())));
        raise.require(format!("{name} = {before}"));
        raise.set(&name, &after);
        Action::update(&self.table, version_key(), raise.or_absent())
    }
}

pub(super) fn version_key() -> ItemKey {
    ItemKey { partition: "version".into(), sort: Some("#".into()) }
}

pub(super) fn number(item: &Item, name: &str) -> u64 {
    match item.get(name) {
        Some(Attribute::Number(number)) => number.parse().unwrap_or(0),
        _ => 0,
    }
}
