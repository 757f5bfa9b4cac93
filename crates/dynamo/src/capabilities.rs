//! The ways in which an endpoint may differ from AWS, where the client must act differently.

use std::sync::{Arc, OnceLock};

use aws_sdk_dynamodb::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;

/// The reply headers by which `dynaport local` and a dynoxide server say what they are.
const EMULATOR_HEADERS: [&str; 2] = ["x-dynaport-emulator", "x-dynoxide-version"];

/// What an endpoint does. Taking an emulator for AWS costs requests or gives an error, but taking AWS for an emulator
/// loses data. So an endpoint is AWS, whatever its name, unless the caller or the endpoint itself says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// A stream's shard may give many empty pages before its next record, and must be read to its end once closed.
    pub sparse_streams: bool,
    /// DescribeTable lists a table's replicas, and the epoch's table must be a strongly consistent global one.
    pub global_tables: bool,
}

impl Capabilities {
    pub const AWS: Self = Self { sparse_streams: true, global_tables: true };
    pub const EMULATOR: Self = Self { sparse_streams: false, global_tables: false };
}

/// An endpoint's capabilities as the caller gave them, or else as its replies declare them. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct DeclaredCapabilities(Arc<OnceLock<Capabilities>>);

impl DeclaredCapabilities {
    pub fn new(given: Option<Capabilities>) -> Self {
        Self(Arc::new(given.map(OnceLock::from).unwrap_or_default()))
    }

    pub fn get(&self) -> Capabilities {
        self.0.get().copied().unwrap_or(Capabilities::AWS)
    }
}

impl Intercept for DeclaredCapabilities {
    fn name(&self) -> &'static str {
        "dynaport's capabilities"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if EMULATOR_HEADERS.iter().any(|name| context.response().headers().contains_key(name)) {
            self.0.get_or_init(|| Capabilities::EMULATOR);
        }
        Ok(())
    }
}
