//! Global tables. Their auto scaling is part of the table: writes for all Regions, and reads for each.

use dynaport_layout::names::Prefix;
use serde_json::{Value, json};

use super::{definition, index, only_if, safeguarded, unless_empty, without_nulls};
use crate::Regions;
use crate::regions::WITNESS_DESCRIPTION;
use crate::resource::{STREAM_VIEW, TARGET_PERCENT, TableResource, TableRole};
use crate::switch::AUTO_SCALING;

const WITNESS: &str = "WitnessRegion";

pub(super) fn witness_parameter(regions: &Regions) -> Option<(String, Value)> {
    let declaration =
        json!({ "Description": WITNESS_DESCRIPTION, "Type": "String", "AllowedPattern": "[a-z-]+-[0-9]+" });
    regions.witness.is_none().then(|| (WITNESS.into(), declaration))
}

pub(super) fn properties(table: &TableResource, prefix: &Prefix, regions: &Regions) -> Value {
    let gsis = table.gsis.iter().map(|(gsi, capacity)| scaled(index(gsi), "Write", capacity.writes));
    let replica = |region: &String| {
        let gsis = (table.gsis.iter())
            .map(|(gsi, capacity)| scaled(json!({ "IndexName": gsi.name }), "Read", capacity.reads));
        let replica =
            without_nulls(json!({ "Region": region, "GlobalSecondaryIndexes": unless_empty(gsis) }));
        safeguarded(table, provisioned(table, replica, "Read", table.capacity.reads), prefix)
    };
    let mut properties = provisioned(table, definition(table, gsis), "Write", table.capacity.writes);
    properties["StreamSpecification"] = json!({ "StreamViewType": STREAM_VIEW });
    properties["Replicas"] = regions.replicas.iter().map(replica).collect();
    if table.role == TableRole::Epoch {
        let witness = regions.witness.as_ref().map_or_else(|| json!({ "Ref": WITNESS }), |name| json!(name));
        properties["MultiRegionConsistency"] = json!("STRONG");
        properties["GlobalTableWitnesses"] = json!([{ "Region": witness }]);
    }
    properties
}

fn provisioned(table: &TableResource, owner: Value, access: &str, bounds: [u64; 2]) -> Value {
    if table.is_shared() { owner } else { scaled(owner, access, bounds) }
}

fn scaled(mut owner: Value, access: &str, [least, most]: [u64; 2]) -> Value {
    let settings = json!({
        format!("{access}CapacityAutoScalingSettings"): {
            "MinCapacity": least,
            "MaxCapacity": most,
            "SeedCapacity": least,
            "TargetTrackingScalingPolicyConfiguration": { "TargetValue": TARGET_PERCENT },
        },
    });
    owner[format!("{access}ProvisionedThroughputSettings")] = only_if(AUTO_SCALING, settings);
    owner
}
