//! What becomes of an operation that has to read a whole table.

use std::collections::BTreeMap;
use std::sync::Mutex;

use dynaport_mql::{Code, Error, Namespace, Operation};

use crate::{Result, Scans, Store};

/// Shapes past this many are neither counted nor logged.
const MAX_SHAPES: usize = 10_000;

/// How often each query shape has scanned.
#[derive(Default)]
pub(crate) struct ScanLog(Mutex<BTreeMap<String, u64>>);

impl Store {
    /// The query shapes that have read a whole table, and how often. A shape names fields, never values.
    pub fn scans(&self) -> BTreeMap<String, u64> {
        self.0.scans.0.lock().expect("counting cannot panic").clone()
    }

    pub(super) fn admit_scan(&self, namespace: &Namespace, operation: &Operation) -> Result<()> {
        let shape = operation.shape(namespace);
        if self.settings().scans == Scans::Deny {
            let message =
                format!("no key or index serves {shape}, and scans are denied; add an index, or plan again");
            return Err(Error::new(Code::NoQueryExecutionPlans, message));
        }
        let mut counts = self.0.scans.0.lock().expect("counting cannot panic");
        if let Some(count) = counts.get_mut(&shape) {
            *count += 1;
        } else if counts.len() < MAX_SHAPES {
            tracing::warn!("scanning the whole table: no key or index serves {}", shape.escape_debug());
            counts.insert(shape, 1);
        }
        Ok(())
    }

    /// Fails once an operation has read too many items that it does not return.
    pub(crate) fn admit_unreturned(&self, namespace: &Namespace, items: u64) -> Result<()> {
        let most = self.settings().scanned_items;
        if items <= most {
            return Ok(());
        }
        let message = format!(
            "the operation read over {most} items of {namespace} that it does not return; add an index"
        );
        Err(Error::new(Code::OperationFailed, message))
    }
}
