//! A request whose JSON is finished, through the whole of the SDK's pipeline.

use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::config::interceptors::AfterDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::{BoxError, ErrorMetadata, SdkError};
use aws_sdk_dynamodb::{Client, Config};
use aws_smithy_runtime_api::client::connection::CaptureSmithyConnection;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;

use super::Failure;
use super::template::LatestTemplate;
use crate::body::Body;
use crate::request::{Operation, RequestLabel};

/// Gives the response as it came, whatever its status. With `template`, the request also renews that.
pub(super) async fn send(
    client: &Client,
    RequestLabel { operation, table, .. }: RequestLabel<'_>,
    body: &Body,
    template: Option<&LatestTemplate>,
) -> Result<HttpResponse, Failure> {
    let kept = KeptResponse::default();
    // The SDK's builders have the same methods, but no trait in common.
    macro_rules! send {
        ($builder:expr) => {{
            let mut request = $builder.customize().interceptor(body.clone()).interceptor(kept.clone());
            if let Some(template) = template {
                request = request.config_override(Config::builder().push_auth_scheme(template.clone()));
            }
            Box::pin(request.send())
                .await
                .err()
                .map(|error| error.map_service_error(|_| ErrorMetadata::default()))
        }};
    }
    // Its rules for endpoints want the table's name beside the body.
    let failure = match operation {
        Operation::GetItem => send!(client.get_item().table_name(table)),
        Operation::Query => send!(client.query().table_name(table)),
        Operation::Scan => send!(client.scan().table_name(table)),
        Operation::PutItem => send!(client.put_item().table_name(table)),
        Operation::UpdateItem => send!(client.update_item().table_name(table)),
        Operation::DeleteItem => send!(client.delete_item().table_name(table)),
        Operation::BatchGetItem => send!(client.batch_get_item()),
        Operation::BatchWriteItem => send!(client.batch_write_item()),
        Operation::TransactGetItems => send!(client.transact_get_items()),
        Operation::TransactWriteItems => send!(client.transact_write_items()),
        other => unreachable!("{other:?} is no request for items"),
    };
    match (failure, kept.0.lock().expect("no one panics while holding it").take()) {
        (None | Some(SdkError::ServiceError(_)), Some(response)) => Ok(response),
        (failure, _) => {
            Err(failure.unwrap_or_else(|| SdkError::construction_failure("the SDK kept the reply to itself")))
        }
    }
}

/// Both ways of sending read a reply with the same code.
#[derive(Clone, Debug, Default)]
struct KeptResponse(Arc<Mutex<Option<HttpResponse>>>);

impl Intercept for KeptResponse {
    fn name(&self) -> &'static str {
        "KeptResponse"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        super::close_if_failing(response, config.load::<CaptureSmithyConnection>());
        let copy = response.body().try_clone().map(|body| {
            let mut copy = HttpResponse::new(response.status(), body);
            *copy.headers_mut() = response.headers().clone();
            copy
        });
        *self.0.lock().expect("no one panics while holding it") = copy;
        Ok(())
    }
}
