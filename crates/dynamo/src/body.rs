//! A request whose JSON is finished already, so that the SDK only has to sign and send it.

use aws_lc_rs::digest::{SHA256, digest};
use aws_runtime::auth::PayloadSigningOverride;
use aws_sdk_dynamodb::config::interceptors::BeforeTransmitInterceptorContextMut;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;

#[derive(Clone, Debug)]
pub(crate) struct Body(pub Bytes);

impl Body {
    /// From an object. Its members that are null are left out.
    pub fn of(mut request: serde_json::Value) -> Self {
        request.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null()));
        Self(serde_json::to_vec(&request).expect("writing to memory cannot fail").into())
    }

    /// Gives the hash to sign. On a processor without SHA instructions, the SDK's own is much slower.
    pub fn put_in(&self, request: &mut HttpRequest) -> String {
        request.headers_mut().insert("content-length", self.0.len().to_string());
        *request.body_mut() = SdkBody::from(self.0.clone());
        hex::encode(digest(&SHA256, &self.0))
    }
}

impl Intercept for Body {
    fn name(&self) -> &'static str {
        "Body"
    }

    fn modify_before_signing(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let hash = self.put_in(context.request_mut());
        config.interceptor_state().store_put(PayloadSigningOverride::Precomputed(hash));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use aws_sdk_dynamodb::config::interceptors::BeforeTransmitInterceptorContextRef;
    use dynaport_local::Local;

    use super::*;
    use crate::Dynamo;

    /// Notes each request's time and signature, which the embedded DynamoDB does not check.
    #[derive(Clone, Debug, Default)]
    struct Signatures(Arc<Mutex<Vec<[String; 2]>>>);

    impl Intercept for Signatures {
        fn name(&self) -> &'static str {
            "Signatures"
        }

        fn read_after_signing(
            &self,
            context: &BeforeTransmitInterceptorContextRef<'_>,
            _: &RuntimeComponents,
            _: &mut ConfigBag,
        ) -> Result<(), BoxError> {
            let header = |name| context.request().headers().get(name).unwrap().to_owned();
            self.0.lock().unwrap().push(["x-amz-date", "authorization"].map(header));
            Ok(())
        }
    }

    #[tokio::test]
    async fn it_is_signed_as_the_sdk_signs_the_same_bytes() {
        let (dynamo, seen) = (Dynamo::embedded(&Local::in_memory().unwrap()), Signatures::default());
        let list = || dynamo.sdk().list_tables();
        loop {
            let ours = list().customize().interceptor(Body(r#"{"Limit":7}"#.into()));
            ours.interceptor(seen.clone()).send().await.unwrap();
            list().limit(7).customize().interceptor(seen.clone()).send().await.unwrap();
            let [ours, theirs] = std::mem::take(&mut *seen.0.lock().unwrap()).try_into().unwrap();
            // A signature covers the second in which it was made.
            if ours[0] == theirs[0] {
                return assert_eq!(ours, theirs);
            }
        }
    }
}
