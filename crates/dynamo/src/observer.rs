//! Reporting what requests cost, and what became of them.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use dynaport_layout::ItemKey;

use crate::Dynamo;
use crate::body::Body;

/// Hears of each request, on the task that sends it. It must not block.
pub trait RequestObserver: Debug + Send + Sync {
    fn see(&self, event: Event<'_>);
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// An item or a range is about to be read or written, however many attempts that takes.
    Addressed {
        table: &'a str,
        partition: &'a str,
        /// An item's, in a table that has one.
        sort: Option<&'a str>,
    },
    /// One attempt has ended, well or not.
    Attempted {
        operation: &'a str,
        took: Duration,
    },
    Read {
        units: f64,
    },
    /// DynamoDB reports no units for a condition that fails.
    Wrote {
        units: f64,
    },
    /// DynamoDB's own reason if it gave one, or else its name for the refusal.
    Throttled {
        reason: &'a str,
    },
    /// A server error, a conflict or a lost reply.
    Failed,
}

impl<'a> Event<'a> {
    pub(crate) fn of_item(table: &'a str, key: &'a ItemKey) -> Self {
        Self::Addressed { table, partition: &key.partition, sort: key.sort.as_deref() }
    }
}

impl Dynamo {
    /// The same connection, with its requests reported to `observer`.
    pub fn metered(&self, observer: Arc<dyn RequestObserver>) -> Self {
        Self { observer: Some(observer), ..self.clone() }
    }

    /// The same connection, for dynaport's own bookkeeping, which is no part of any command's cost.
    pub fn unmetered(&self) -> Self {
        Self { observer: None, ..self.clone() }
    }

    pub(crate) fn observe(&self, event: Event<'_>) {
        self.observer.iter().for_each(|observer| observer.see(event));
    }

    /// Ends a request's JSON. Only an observer has a use for the capacity that is consumed.
    pub(crate) fn close(&self, mut body: Vec<u8>) -> Body {
        let end = if self.observer.is_some() { r#","ReturnConsumedCapacity":"TOTAL"}"# } else { "}" };
        body.extend(end.bytes());
        Body(body.into())
    }

    /// The same for a whole object.
    pub(crate) fn metered_body(&self, mut request: serde_json::Value) -> Body {
        if self.observer.is_some() {
            request["ReturnConsumedCapacity"] = "TOTAL".into();
        }
        Body::of(request)
    }
}
