//! `doctor`: what would stop a migration or a gateway, found in seconds and without changing anything.

use std::collections::BTreeMap;
use std::time::Duration;

use dynaport_catalog::{Catalog, LATEST_LANDING};
use dynaport_dynamo::limits::DEFAULT_TABLE_QUOTA;
use dynaport_dynamo::{Error as TargetError, Presence, RetryPolicy};
use dynaport_layout::plan::Plan;
use dynaport_mongo::{SourceCheck, SourceVerdict};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::{Context, Error};

/// A policy lists tables alike, so the first few stand for the rest.
const PROBED_TABLES: usize = 12;
const TABLE_CONCURRENCY: usize = 4;
const PATIENCE: Duration = Duration::from_secs(3);
/// Leases compare no clocks, but expiry and the order of insertion follow them.
const MAX_SKEW: Duration = Duration::from_secs(5);
const POLICY: &str = "attach the policy of `dynaport template --format iam`";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Checkup {
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub verdict: Verdict,
    pub finding: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
}

impl Checkup {
    pub async fn of_source(uri: &str, is_followed: bool) -> Self {
        let check = |SourceCheck { name, verdict, finding, remedy }| {
            let verdict = match verdict {
                SourceVerdict::Pass => Verdict::Pass,
                SourceVerdict::Warn => Verdict::Warn,
                SourceVerdict::Fail => Verdict::Fail,
            };
            Check { name: format!("source: {name}"), verdict, finding, remedy }
        };
        Self { checks: dynaport_mongo::checkup(uri, is_followed).await.into_iter().map(check).collect() }
    }

    pub fn with(&self, verdict: Verdict) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(move |check| check.verdict == verdict)
    }

    fn pass(&mut self, name: &str, finding: impl ToString) {
        self.checks.push(Check {
            name: name.into(),
            verdict: Verdict::Pass,
            finding: finding.to_string(),
            remedy: None,
        });
    }

    fn note(&mut self, name: &str, verdict: Verdict, finding: impl ToString, remedy: &str) {
        self.checks.push(Check {
            name: name.into(),
            verdict,
            finding: finding.to_string(),
            remedy: Some(remedy.into()),
        });
    }

    /// Such an error ends with its own remedy.
    fn fail(&mut self, name: &str, error: &dyn std::fmt::Display) {
        let message = error.to_string();
        let (finding, remedy) = message.rsplit_once("; ").unwrap_or((&message, POLICY));
        self.note(name, Verdict::Fail, finding, remedy);
    }
}

/// Checks the target for a plan, or with none for the collections that it holds. Following needs Streams.
pub async fn check_target(context: &Context, plan: Option<&Plan>, is_followed: bool) -> Checkup {
    let policy = RetryPolicy { failing: PATIENCE, ..RetryPolicy::default() };
    let context = &Context { dynamo: context.dynamo.clone().with_retry_policy(policy), ..context.clone() };
    let (dynamo, mut checkup) = (&context.dynamo, Checkup::default());
    let time = match dynamo.endpoint_time(&context.prefix.catalog()).await {
        Ok(time) => time,
        Err(error) => {
            let is_about_credentials =
                matches!(error, TargetError::NoCredentials { .. } | TargetError::WrongCredentials { .. });
            checkup.fail(if is_about_credentials { "credentials" } else { "endpoint" }, &error);
            return checkup;
        }
    };
    checkup.pass("endpoint", format!("{} answers", dynamo.region()));
    if let Some(time) = time {
        let skew = time.duration_since(dynamo.clock().now()).unwrap_or_else(|ahead| ahead.duration());
        let finding = format!("it is within {} s of DynamoDB's", skew.as_secs() + 1);
        match skew {
            _ if skew >= LATEST_LANDING => {
                checkup.note(
                    "clock",
                    Verdict::Fail,
                    format!("it is {} s off, and AWS refuses its signatures", skew.as_secs()),
                    "set it, as with NTP",
                );
                return checkup;
            }
            _ if skew > MAX_SKEW => checkup.note(
                "clock",
                Verdict::Warn,
                format!("it is {} s off", skew.as_secs()),
                "set it, as with NTP",
            ),
            _ => checkup.pass("clock", finding),
        }
    }
    checkup.pass("credentials", "they are accepted");
    if let Err(error) = Box::pin(check_account(context, plan, is_followed, &mut checkup)).await {
        checkup.fail("tables", &error);
    }
    checkup
}

async fn check_account(
    context: &Context,
    plan: Option<&Plan>,
    is_followed: bool,
    checkup: &mut Checkup,
) -> Result<(), Error> {
    let (dynamo, prefix) = (&context.dynamo, &context.prefix);
    let in_use = match Catalog::open(dynamo, prefix).await? {
        Some(catalog) => catalog.contents().await?.existing_plan(),
        None => Plan::default(),
    };
    let (plan, known) = (plan.unwrap_or(&in_use), context.all_tables(&in_use));
    let names = context.all_tables(plan);
    let probe = async |table: &String| {
        let exists = dynamo.tables().inspect(table, prefix).await? != Presence::Absent;
        let has_backups = !exists || !matches!(dynamo.tables().restorable(table).await, Ok(None));
        Ok::<_, Error>((table.clone(), has_backups, dynamo.permissions(table, exists, prefix).await?))
    };
    let probes = Vec::from_iter(names.iter().take(PROBED_TABLES).map(probe));
    let probed: Vec<_> = stream::iter(probes).buffered(TABLE_CONCURRENCY).try_collect().await?;

    let mut denied = BTreeMap::new();
    for (table, _, permissions) in &probed {
        for permission in permissions.iter().filter(|permission| !permission.is_granted) {
            denied.entry(permission.action).or_insert(table);
        }
    }
    if denied.is_empty() {
        checkup.pass(
            "permissions",
            format!("every action is allowed on the {} tables that were tried", probed.len()),
        );
    }
    for (action, table) in denied {
        // A copy can do without these, and does not use the log.
        let is_optional = action == "UpdateContinuousBackups"
            || action == "UpdateTable" && !is_followed
            || *table == prefix.log();
        let verdict = if is_optional { Verdict::Warn } else { Verdict::Fail };
        checkup.note("permissions", verdict, format!("dynamodb:{action} is denied on table {table}"), POLICY);
    }
    for (table, ..) in probed.iter().filter(|(_, has_backups, _)| !has_backups) {
        let remedy = format!(
            "aws dynamodb update-continuous-backups --table-name {table} --point-in-time-recovery-specification PointInTimeRecoveryEnabled=true"
        );
        checkup.note(
            "backups",
            Verdict::Warn,
            format!("table {table} has no point-in-time recovery"),
            &remedy,
        );
    }

    let verdict = if is_followed { Verdict::Fail } else { Verdict::Warn };
    match dynamo.probe_streams(names.get(2).unwrap_or(&names[0])).await {
        Ok(true) => checkup.pass("streams", "their endpoint answers"),
        Ok(false) => checkup.note("streams", verdict, "dynamodb:DescribeStream is denied", POLICY),
        Err(error) => {
            let cause = error.to_string();
            let finding = cause.rsplit_once("; ").map_or(&*cause, |(finding, _)| finding);
            checkup.note(
                "streams",
                verdict,
                finding,
                "Streams have an endpoint of their own; name it with --streams-endpoint",
            );
        }
    }
    check_quotas(context, plan, names.iter().filter(|name| !known.contains(name)).count(), checkup).await
}

/// An account cannot be asked for its quota of tables here, so passing the default is only a warning.
async fn check_quotas(
    context: &Context,
    plan: &Plan,
    new_tables: usize,
    checkup: &mut Checkup,
) -> Result<(), Error> {
    const RAISE: &str = "raise the quota in Service Quotas";
    let (quotas, before) = (context.dynamo.quotas().await?, checkup.checks.len());
    if let Some(tables) =
        quotas.tables_in_use.map(|tables| tables + new_tables).filter(|tables| *tables > DEFAULT_TABLE_QUOTA)
    {
        let finding =
            format!("the account would have {tables} tables, and the default quota is {DEFAULT_TABLE_QUOTA}");
        checkup.note("quotas", Verdict::Warn, finding, RAISE);
    }
    for (plan, sizing) in plan.collections.iter().filter_map(|plan| Some((plan, plan.sizing.as_ref()?))) {
        let Some(limits) = quotas.table_units else { break };
        let (main, side) = (sizing.table, sizing.side_table);
        let needed =
            [("read", main.reads[0].max(side.reads[0])), ("write", main.writes[0].max(side.writes[0]))];
        for ((access, units), limit) in
            needed.into_iter().zip(limits).filter(|((_, units), limit)| units > limit)
        {
            let finding = format!(
                "{} needs {units} {access} units a second, and a table may have {limit}",
                plan.namespace
            );
            checkup.note("quotas", Verdict::Fail, finding, RAISE);
        }
    }
    match (checkup.checks.len() == before, quotas.tables_in_use.zip(quotas.table_units)) {
        (true, Some(_)) => checkup.pass("quotas", "the plan is within them"),
        (true, None) => checkup.note("quotas", Verdict::Warn, "they could not be read", POLICY),
        (false, _) => {}
    }
    Ok(())
}
