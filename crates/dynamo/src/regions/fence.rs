//! Keeps every write within the lease on the epoch.
//!
//! It sits inside the SDK and inside `direct`, so no request can go round it, and it looks at the last moment
//! before one leaves. A process can still stall after that look, so it looks again when the reply comes: a write
//! that outlasted the lease may have reached a Region that is no longer active, and is not acknowledged.

use aws_sdk_dynamodb::config::interceptors::{
    BeforeDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextRef,
};
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_smithy_types::config_bag::{Storable, StoreReplace};
use tokio::sync::watch;

use super::view::RegionView;

/// The operations whose names begin so change nothing.
const READING: [&str; 7] = ["Get", "BatchGet", "TransactGet", "Query", "Scan", "Describe", "List"];

#[derive(Clone, Debug)]
pub(crate) struct Fence {
    pub(super) region: usize,
    pub(super) view: watch::Receiver<RegionView>,
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Fenced {
    pub reason: String,
    pub was_sent: bool,
}

/// The epoch under which a write was let through.
#[derive(Clone, Debug)]
pub(crate) struct Admitted(u64);

impl Storable for Admitted {
    type Storer = StoreReplace<Self>;
}

impl Fence {
    pub fn admit(&self) -> Result<Admitted, Fenced> {
        let view = self.view.borrow();
        let lease = view.lease_on(self.region).filter(|_| view.is_answering[self.region]);
        let lease = lease.ok_or_else(|| Fenced { reason: view.obstacle(), was_sent: false })?;
        Ok(Admitted(lease.epoch))
    }

    pub fn confirm(&self, Admitted(epoch): &Admitted) -> Result<(), Fenced> {
        // A switch takes two steps, so an epoch that is one later is the same Region's, with a note changed.
        match self.view.borrow().lease_on(self.region) {
            Some(lease) if lease.epoch <= epoch + 1 => Ok(()),
            _ => Err(Fenced { reason: "it outlasted the lease on the epoch".into(), was_sent: true }),
        }
    }
}

impl Intercept for Fence {
    fn name(&self) -> &'static str {
        "dynaport's fence"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let target = context.request().headers().get("x-amz-target").unwrap_or_default();
        let operation = target.rsplit('.').next().unwrap_or_default();
        if !READING.iter().any(|start| operation.starts_with(start)) {
            config.interceptor_state().store_put(self.admit()?);
        }
        Ok(())
    }

    fn read_after_transmit(
        &self,
        _: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        Ok(config.load::<Admitted>().map_or(Ok(()), |admitted| self.confirm(admitted))?)
    }
}
