//! Questions about an endpoint and an account that change nothing.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use aws_sdk_dynamodb::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_sdk_dynamodb::primitives::{DateTime, DateTimeFormat};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, ConditionCheck, DeleteRequest, KeysAndAttributes,
    PointInTimeRecoverySpecification, ScalarAttributeType, TransactWriteItem, WriteRequest,
};
use dynaport_layout::names::{PARTITION_KEY, Prefix};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use crate::request::Operation;
use crate::tables::{COMPLETE, key_schema, owner_tag};
use crate::{Dynamo, Error};

/// No table of dynaport's has such a key, so DynamoDB refuses a probe once IAM has let it through.
const NO_KEY: &str = "dynaport-probe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    /// As IAM names it, without `dynamodb:`.
    pub action: &'static str,
    pub is_granted: bool,
}

/// Each is unset if the credentials may not ask.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quotas {
    pub tables_in_use: Option<usize>,
    /// The most read units and write units of one table.
    pub table_units: Option<[u64; 2]>,
}

impl Dynamo {
    /// Tries each action with a request that cannot succeed. The table must be absent, or dynaport's.
    pub async fn permissions(
        &self,
        table: &str,
        exists: bool,
        prefix: &Prefix,
    ) -> Result<Vec<Permission>, Error> {
        let (sdk, mut probes) = (self.sdk(), Vec::<BoxFuture<_>>::new());
        macro_rules! probe {
            ($operation:ident, $request:expr) => {
                probe!($operation as stringify!($operation), $request)
            };
            ($operation:ident as $action:expr, $request:expr) => {{
                let request = $request;
                let ask = async move {
                    let outcome = self.send(Operation::$operation.on(table), || request.clone().send()).await;
                    Ok(Permission { action: $action, is_granted: is_granted(outcome)? })
                };
                probes.push(ask.boxed());
            }};
        }
        let value = || AttributeValue::S(NO_KEY.into());
        let key = || Some(HashMap::from([(NO_KEY.to_owned(), value())]));
        probe!(GetItem, sdk.get_item().table_name(table).set_key(key()));
        probe!(PutItem, sdk.put_item().table_name(table).set_item(key()));
        probe!(UpdateItem, sdk.update_item().table_name(table).set_key(key()));
        probe!(DeleteItem, sdk.delete_item().table_name(table).set_key(key()));
        probe!(Scan, sdk.scan().table_name(table).set_exclusive_start_key(key()));
        let query = sdk.query().table_name(table).key_condition_expression("probe = :probe");
        probe!(Query, query.expression_attribute_values(":probe", value()));
        let keys = KeysAndAttributes::builder().keys(key().unwrap_or_default()).build().expect(COMPLETE);
        probe!(BatchGetItem, sdk.batch_get_item().request_items(table, keys));
        let delete = DeleteRequest::builder().set_key(key()).build().expect(COMPLETE);
        let writes = vec![WriteRequest::builder().delete_request(delete).build()];
        probe!(BatchWriteItem, sdk.batch_write_item().request_items(table, writes));
        let check = ConditionCheck::builder().table_name(table).set_key(key());
        let check = check.condition_expression("attribute_exists(probe)").build().expect(COMPLETE);
        let check = TransactWriteItem::builder().condition_check(check).build();
        probe!(TransactWriteItems as "ConditionCheckItem", sdk.transact_write_items().transact_items(check));
        probe!(DescribeTimeToLive, sdk.describe_time_to_live().table_name(table));
        probe!(UpdateTable, sdk.update_table().table_name(table));
        if !exists {
            let unused = AttributeDefinition::builder().attribute_name(NO_KEY);
            let create = (sdk.create_table().table_name(table).billing_mode(BillingMode::PayPerRequest))
                .set_key_schema(Some(key_schema(PARTITION_KEY, None)))
                .attribute_definitions(
                    unused.attribute_type(ScalarAttributeType::S).build().expect(COMPLETE),
                );
            probe!(CreateTable, create.tags(owner_tag(prefix)));
            // Should another worker create the table meanwhile, this does what that is about to do.
            let on = PointInTimeRecoverySpecification::builder().point_in_time_recovery_enabled(true);
            let backups = sdk.update_continuous_backups().table_name(table);
            probe!(
                UpdateContinuousBackups,
                backups.point_in_time_recovery_specification(on.build().expect(COMPLETE))
            );
        }
        try_join_all(probes).await
    }

    /// Fails unless the endpoint of Streams answers. Says whether the table's stream may be described.
    pub async fn probe_streams(&self, table: &str) -> Result<bool, Error> {
        let client = aws_sdk_dynamodbstreams::Client::from_conf(self.home.streams.clone());
        let Some(arn) = self.tables().describe(table).await?.and_then(|found| found.latest_stream_arn) else {
            let list = || client.list_streams().table_name(table).send();
            return is_granted(self.send(Operation::ListStreams.on(table), list).await).map(|_| true);
        };
        let describe = || client.describe_stream().stream_arn(&arn).limit(1).send();
        is_granted(self.send(Operation::DescribeStream.on(table), describe).await)
    }

    /// The endpoint's time, to the second, if its replies are dated. The table need not exist.
    pub async fn endpoint_time(&self, table: &str) -> Result<Option<SystemTime>, Error> {
        let date = ReplyDate::default();
        let describe =
            || self.sdk().describe_table().table_name(table).customize().interceptor(date.clone()).send();
        match self.send(Operation::DescribeTable.on(table), describe).await {
            Ok(_) | Err(Error::Refused { .. } | Error::ClockSkew(_)) => Ok(date.0.get().copied()),
            Err(error) => Err(error),
        }
    }

    pub async fn quotas(&self) -> Result<Quotas, Error> {
        let limits =
            self.send(Operation::DescribeLimits.on("the account"), || self.sdk().describe_limits().send());
        let table_units = unless_refused(limits.await)?.and_then(|limits| {
            let units = [limits.table_max_read_capacity_units?, limits.table_max_write_capacity_units?];
            Some(units.map(i64::unsigned_abs))
        });
        Ok(Quotas { tables_in_use: unless_refused(self.count_tables().await)?, table_units })
    }

    async fn count_tables(&self) -> Result<usize, Error> {
        let (mut count, mut after) = (0, None);
        loop {
            let list = || self.sdk().list_tables().set_exclusive_start_table_name(after.clone()).send();
            let page = self.send(Operation::ListTables.on("the account"), list).await?;
            (count, after) = (count + page.table_names().len(), page.last_evaluated_table_name);
            if after.is_none() {
                return Ok(count);
            }
        }
    }
}

fn is_granted<T>(outcome: Result<T, Error>) -> Result<bool, Error> {
    let is_denied = outcome.as_ref().is_err_and(Error::is_denied);
    unless_refused(outcome).map(|_| !is_denied)
}

fn unless_refused<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Refused { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Clone, Debug, Default)]
struct ReplyDate(Arc<OnceLock<SystemTime>>);

impl Intercept for ReplyDate {
    fn name(&self) -> &'static str {
        "the reply's date"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let parse = |date| DateTime::from_str(date, DateTimeFormat::HttpDate).ok()?.try_into().ok();
        context
            .response()
            .headers()
            .get("date")
            .and_then(parse)
            .into_iter()
            .for_each(|date| _ = self.0.set(date));
        Ok(())
    }
}
