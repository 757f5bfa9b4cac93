//! Collections and indexes as they come and go, with several stores on one target.

mod builds;
mod counters;
mod designs;
mod expiry;
mod fleet;
mod late_writes;
mod leases;
mod scrub;

use dynaport_layout::Table;
use dynaport_store::{Code, Collection, Namespace, Settings};

use crate::support::*;
