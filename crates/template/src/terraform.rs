//! The Terraform module.

use dynaport_layout::NativeIndex;
use dynaport_layout::names::{EXPIRY, PARTITION_KEY, Prefix};
use dynaport_layout::plan::Capacity;

use crate::Regions;
use crate::hcl::{HclBody, quoted};
use crate::regions::WITNESS_DESCRIPTION;
use crate::resource::{STREAM_VIEW, Scalable, TARGET_PERCENT, TableResource, TableRole, switches, words};
use crate::switch::{AUTO_SCALING, CREATE_CATALOG, DECLARE_TTL};

const PREAMBLE: &str = r#"# DynamoDB tables for a dynaport plan.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.46"
    }
  }
}
"#;

/// A GSI's capacity cannot be ignored as well: the switch to provisioned would then send none for it,
/// and DynamoDB would refuse the switch.
const LIFECYCLE: &str = "lifecycle {
  prevent_destroy = true
  # Auto scaling sets the capacity, and dynaport switches streams on.
  ignore_changes = [read_capacity, write_capacity, stream_enabled, stream_view_type]
}
";

const WITNESS: &str = "witness_region";

/// Global tables are on demand. DynamoDB gives a replica only to a provisioned table that is already scaled
/// automatically, and in Terraform the scaling can only come after the table.
pub(crate) fn render(tables: &[TableResource], prefix: &Prefix, regions: Option<&Regions>) -> String {
    let mut file = HclBody::default().paragraph(PREAMBLE);
    for switch in switches(tables).filter(|switch| regions.is_none() || *switch != AUTO_SCALING) {
        let variable = HclBody::default()
            .text("description", switch.description)
            .set("type", "bool")
            .set("default", switch.default);
        file = file.block(&format!("variable {}", quoted(switch.variable)), variable);
    }
    if regions.is_some_and(|regions| regions.witness.is_none()) {
        let variable = HclBody::default().text("description", WITNESS_DESCRIPTION).set("type", "string");
        file = file.block(&format!("variable {}", quoted(WITNESS)), variable);
    }
    for table in tables {
        let body = table_resource(table, prefix, regions);
        file = file.block(&resource("aws_dynamodb_table", &label(table)), body);
    }
    if regions.is_some() {
        return file.finish();
    }
    let mut scalables = HclBody::default();
    for table in tables {
        for scalable in table.scalables() {
            let key = format!("{}:{}", scalable.resource_id(&table.name), scalable.access);
            scalables = scalables.block(&format!("{} =", quoted(&key)), scalable_object(table, &scalable));
        }
    }
    file.block("locals", HclBody::default().block("scalables =", scalables))
        .block(&resource("aws_appautoscaling_target", "dynaport"), scalable_targets())
        .block(&resource("aws_appautoscaling_policy", "dynaport"), scaling_policies())
        .finish()
}

fn table_resource(table: &TableResource, prefix: &Prefix, regions: Option<&Regions>) -> HclBody {
    let mut body = HclBody::default();
    if table.is_shared() {
        body = body.paragraph(&format!("count = var.{} ? 1 : 0\n", CREATE_CATALOG.variable));
    }
    body =
        body.text("name", &table.name).text("hash_key", PARTITION_KEY).text_if("range_key", table.sort_key);
    body = match regions {
        None if table.is_shared() => body.text("billing_mode", "PAY_PER_REQUEST"),
        None => body.set(
            "billing_mode",
            format!(r#"var.{} ? "PROVISIONED" : "PAY_PER_REQUEST""#, AUTO_SCALING.variable),
        ),
        Some(regions) => body
            .text("billing_mode", "PAY_PER_REQUEST")
            .text("region", &regions.replicas[0])
            .set("stream_enabled", true)
            .text("stream_view_type", STREAM_VIEW),
    };
    let provisioned = |body, capacity| {
        if regions.is_none() && !table.is_shared() { provisioned(body, capacity) } else { body }
    };

    let attributes =
        table.key_attributes().map(|name| HclBody::default().text("name", name).text("type", "S"));
    let lsis = table.lsis.iter().map(|lsi| index(lsi).text_if("range_key", lsi.sort_attribute.as_deref()));
    let gsis = table
        .gsis
        .iter()
        .map(|(gsi, capacity)| provisioned(index(gsi), capacity).blocks("key_schema", keys(gsi)));
    let tags = Vec::from_iter(
        table.tags(prefix).iter().map(|(key, value)| format!("{} = {}", quoted(key), quoted(value))),
    );
    let encryption = table
        .settings
        .kms_key
        .as_ref()
        .map(|key| HclBody::default().set("enabled", true).text("kms_key_arn", key));
    let body = provisioned(body, &table.capacity)
        .set("deletion_protection_enabled", true)
        .set("tags", format!("{{ {} }}", tags.join(", ")))
        .blocks("attribute", attributes)
        .blocks("local_secondary_index", lsis)
        .blocks("global_secondary_index", gsis)
        .blocks(r#"dynamic "ttl""#, table.may_expire.then(ttl))
        .blocks("server_side_encryption", encryption)
        .block("point_in_time_recovery", HclBody::default().set("enabled", true));
    match regions {
        None => body.paragraph(LIFECYCLE),
        Some(regions) => replicated(body, table, regions)
            .block("lifecycle", HclBody::default().set("prevent_destroy", true)),
    }
}

fn replicated(body: HclBody, table: &TableResource, regions: &Regions) -> HclBody {
    let is_epoch = table.role == TableRole::Epoch;
    let replica = HclBody::default()
        .text("region_name", &regions.replicas[1])
        .text("consistency_mode", if is_epoch { "STRONG" } else { "EVENTUAL" })
        .set("propagate_tags", true)
        .set("point_in_time_recovery", true)
        .set("deletion_protection_enabled", true);
    let witness = regions.witness.as_deref().map_or_else(|| format!("var.{WITNESS}"), quoted);
    body.block("replica", replica)
        .blocks("global_table_witness", is_epoch.then(|| HclBody::default().set("region_name", witness)))
}

fn index(index: &NativeIndex) -> HclBody {
    let body = HclBody::default().text("name", &index.name);
    let Some(attributes) = &index.projection else { return body.text("projection_type", "ALL") };
    let attributes: Vec<_> = attributes.iter().map(|name| quoted(name)).collect();
    body.text("projection_type", "INCLUDE").set("non_key_attributes", format!("[{}]", attributes.join(", ")))
}

fn keys(gsi: &NativeIndex) -> impl Iterator<Item = HclBody> {
    let keys = [(&gsi.partition_attribute, "HASH")].into_iter();
    keys.chain(gsi.sort_attribute.as_ref().map(|sort| (sort, "RANGE")))
        .map(|(name, role)| HclBody::default().text("attribute_name", name).text("key_type", role))
}

fn provisioned(body: HclBody, capacity: &Capacity) -> HclBody {
    let least = |[units, _]: [u64; 2]| format!("var.{} ? {units} : null", AUTO_SCALING.variable);
    body.set("read_capacity", least(capacity.reads)).set("write_capacity", least(capacity.writes))
}

/// With no `ttl` block, the provider accepts whatever setting it finds.
fn ttl() -> HclBody {
    HclBody::default()
        .set("for_each", format!("var.{} ? [true] : []", DECLARE_TTL.variable))
        .block("content", HclBody::default().text("attribute_name", EXPIRY).set("enabled", true))
}

fn scalable_object(table: &TableResource, scalable: &Scalable) -> HclBody {
    // By reference, so that the table comes first. It is null for a catalog that is created elsewhere.
    let address = format!("aws_dynamodb_table.{}", label(table));
    let name = if table.is_shared() { format!("one({address}[*].name)") } else { format!("{address}.name") };
    HclBody::default()
        .set("table", name)
        .text("suffix", &scalable.index.map_or_else(String::new, |index| format!("/index/{index}")))
        .text("dimension", &scalable.dimension())
        .text("metric", &scalable.metric())
        .set("bounds", format!("{:?}", scalable.bounds))
}

fn scalable_targets() -> HclBody {
    let is_wanted = format!("var.{} && it.table != null", AUTO_SCALING.variable);
    HclBody::default()
        .paragraph(&format!("for_each = {{ for key, it in local.scalables : key => it if {is_wanted} }}\n"))
        .text("service_namespace", "dynamodb")
        .set("resource_id", r#""table/${each.value.table}${each.value.suffix}""#)
        .set("scalable_dimension", "each.value.dimension")
        .set("min_capacity", "each.value.bounds[0]")
        .set("max_capacity", "each.value.bounds[1]")
}

fn scaling_policies() -> HclBody {
    let metric = "local.scalables[each.key].metric";
    let tracking = HclBody::default()
        .set("target_value", TARGET_PERCENT)
        .block("predefined_metric_specification", HclBody::default().set("predefined_metric_type", metric));
    HclBody::default()
        .paragraph("for_each = aws_appautoscaling_target.dynaport\n")
        .set("name", metric)
        .text("policy_type", "TargetTrackingScaling")
        .set("service_namespace", "each.value.service_namespace")
        .set("resource_id", "each.value.resource_id")
        .set("scalable_dimension", "each.value.scalable_dimension")
        .block("target_tracking_scaling_policy_configuration", tracking)
}

fn resource(kind: &str, label: &str) -> String {
    format!("resource {} {}", quoted(kind), quoted(label))
}

/// A table's name may start with a digit, and a label may not.
fn label(table: &TableResource) -> String {
    let label = words(&table.name).join("_");
    if label.starts_with(|first: char| first.is_ascii_digit()) { format!("_{label}") } else { label }
}
