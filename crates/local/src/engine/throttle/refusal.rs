//! Throttling in AWS's words.

use serde_json::json;

use super::demand::Demand;
use super::ledger::Shortage;
use crate::reply::Reply;

const MESSAGE: &str = "Throughput exceeds the current capacity of your table or index";

/// Why one demand was not met.
pub(super) struct Refusal {
    reason: String,
    arn: String,
    is_on_demand: bool,
}

impl Refusal {
    pub fn new(demand: &Demand, shortage: Shortage) -> Refusal {
        let Demand { resource, access, .. } = demand;
        let is_on_demand = resource.provisioned.is_none();
        let limit = match shortage {
            Shortage::Partition => "KeyRange",
            Shortage::Table if is_on_demand => "MaxOnDemand",
            Shortage::Table => "Provisioned",
        };
        let kind = if resource.is_index { "Index" } else { "Table" };
        let reason = format!("{kind}{access:?}{limit}ThroughputExceeded");
        Refusal { reason, arn: resource.arn.clone(), is_on_demand }
    }
}

/// The reply to a request of which nothing could be served.
pub(super) fn exception(refusals: &[Vec<Refusal>]) -> Reply {
    let mut reasons = Vec::new();
    for Refusal { reason, arn, .. } in refusals.iter().flatten() {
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
pub(super) fn cancellation(refusals: &[Vec<Refusal>]) -> Reply {
    let reason = |refusals: &Vec<Refusal>| match refusals.first() {
        None => json!({"Code": "None"}),
        Some(Refusal { reason, arn, is_on_demand }) => json!({
            "Code": if *is_on_demand { "ThrottlingError" } else { "ProvisionedThroughputExceeded" },
            "Message": format!("{MESSAGE}: {reason} on {arn}"),
        }),
    };
    Reply::cancellation(refusals.iter().map(reason).collect())
}
