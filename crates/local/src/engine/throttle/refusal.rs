//! Throttling in AWS's words.

use serde_json::json;

use super::demand::Demand;
use super::ledger::Shortage;
use crate::reply::Reply;

const MESSAGE: &str = "Throughput exceeds the current capacity of your table or index";

/// Why one demand was not met.
pub(super) struct ThrottleRefusal {
    reason: String,
    arn: String,
    is_on_demand: bool,
}

impl ThrottleRefusal {
    pub fn new(demand: &Demand, shortage: Shortage) -> ThrottleRefusal {
        let Demand { resource, access, .. } = demand;
        let is_on_demand = resource.provisioned.is_none();
        let limit = match shortage {
            Shortage::Partition => "KeyRange",
            Shortage::Table if is_on_demand => "MaxOnDemand",
            Shortage::Table => "Provisioned",
        };
        let kind = if resource.is_index { "Index" } else { "Table" };
        let reason = format!("{kind}{access:?}{limit}ThroughputExceeded");
        ThrottleRefusal { reason, arn: resource.arn.clone(), is_on_demand }
    }
}

/// The reply to a request of which nothing could be served.
pub(super) fn exception(refusals: &[Vec<ThrottleRefusal>]) -> Reply {
    let mut reasons = Vec::new();
    for ThrottleRefusal { reason, arn, .. } in refusals.iter().flatten() {
        let reason = json!({"reason": reason, "resource": arn});
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    let (code, member) = match refusals.iter().flatten().all(|refusal| refusal.is_on_demand) {
        true => ("ThrottlingException", "throttlingReasons"),
        false => ("ProvisionedThroughputExceededException", "ThrottlingReasons"),
    };
    Reply::refusal(code, json!({"message": MESSAGE, member: reasons}))
}

/// The reply to a transaction, with a reason for each of its actions.
pub(super) fn cancellation(refusals: &[Vec<ThrottleRefusal>]) -> Reply {
    let reason = |refusals: &Vec<ThrottleRefusal>| match refusals.first() {
        None => json!({"Code": "None"}),
        Some(ThrottleRefusal { reason, arn, is_on_demand }) => json!({
            "Code": if *is_on_demand { "ThrottlingError" } else { "ProvisionedThroughputExceeded" },
            "Message": format!("{MESSAGE}: {reason} on {arn}"),
        }),
    };
    Reply::cancellation(refusals.iter().map(reason).collect())
}
