//! The SDK is the oracle: the same bytes must go out, and each reply must mean the same.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_dynamodb::config::{Credentials, IdentityCache, Region, SharedCredentialsProvider};
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_smithy_runtime_api::client::http::{HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use dynaport_layout::{Attribute, ItemKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::throttling::Throttling;
use crate::{Capabilities, Consistency, Dynamo, Endpoint, Error, Host, Write};

const BODY: &str = r#"{"RequestItems":{"t":[{"DeleteRequest":{"Key":{"$pk":{"S":"é"}}}}]}}"#;
const LEFTOVERS: &str = r#"{"ConsumedCapacity":[{"CapacityUnits":2.0,"TableName":"t"},{"CapacityUnits":0.5}],
    "UnprocessedItems":{"t":[{"PutRequest":{"Item":{"n":{"L":[{"N":"1"}]},"$pk":{"S":"a"},"$sk":{"S":"b"}}}}],
    "side":[{"DeleteRequest":{"Key":{"$pk":{"S":"c"}}}},{"DeleteRequest":{"Key":{"other":{"S":"d"}}}}]}}"#;

/// Keeps the requests, and gives each the same reply.
#[derive(Clone, Debug, Default)]
struct Server {
    requests: Arc<Mutex<Vec<HttpRequest>>>,
    reply: (u16, Option<(&'static str, &'static str)>, &'static str),
}

impl HttpConnector for Server {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        self.requests.lock().unwrap().push(request);
        HttpConnectorFuture::ready(Ok(response(self.reply.0, self.reply.1, self.reply.2.as_bytes())))
    }
}

impl Server {
    fn replying(status: u16, header: Option<(&'static str, &'static str)>, body: &'static str) -> Self {
        Self { reply: (status, header, body), ..Self::default() }
    }

    fn connect(&self, config: SdkConfig, endpoint: Option<&str>) -> Dynamo {
        let connector = SharedHttpConnector::new(self.clone());
        let config = config.into_builder().http_client(http_client_fn(move |_, _| connector.clone()));
        client(config.build(), endpoint)
    }

    /// The one request since the last call, less the headers that count the SDK's own attempts.
    fn heard(&self) -> BTreeMap<String, String> {
        let [request] = std::mem::take(&mut *self.requests.lock().unwrap()).try_into().unwrap();
        let body = str::from_utf8(request.body().bytes().unwrap()).unwrap();
        let headers = request.headers().iter().filter(|(name, _)| !name.starts_with("amz-sdk-"));
        let all = headers.chain([("method", request.method()), ("uri", request.uri()), ("body", body)]);
        all.map(|(name, value)| (name.into(), value.into())).collect()
    }
}

fn response(status: u16, header: Option<(&'static str, &'static str)>, body: &[u8]) -> HttpResponse {
    let mut response = HttpResponse::new(status.try_into().unwrap(), body.into());
    header.into_iter().for_each(|(name, value)| _ = response.headers_mut().insert(name, value));
    response
}

fn client(config: SdkConfig, url: Option<&str>) -> Dynamo {
    Dynamo::new(
        Endpoint { url: url.map(String::from), ..Endpoint::from_sdk_config("server", config) },
        Host::system(),
    )
}

fn body() -> Body {
    Body(BODY.into())
}

async fn batch_write(dynamo: &Dynamo) -> Result<BatchReply, Failure> {
    BatchReply::of(
        dynamo.home.direct.attempt(Operation::BatchWriteItem.on("t"), &body(), dynamo.sending).await,
    )
}

/// A client whose first request, a get, has left a template.
async fn primed(server: &Server, config: SdkConfig, endpoint: Option<&str>) -> Dynamo {
    let dynamo = server.connect(config, endpoint);
    _ = dynamo
        .home
        .direct
        .attempt::<()>(Operation::GetItem.on("t"), &Body("{}".into()), Sending::Direct)
        .await;
    server.heard();
    dynamo
}

fn config(region: &'static str, token: Option<&str>) -> SdkConfig {
    let credentials = Credentials::new("KEY", "secret/key", token.map(String::from), None, "tests");
    let credentials = SharedCredentialsProvider::new(credentials);
    SdkConfig::builder().region(Region::new(region)).credentials_provider(credentials).build()
}

/// Each fetch gives the next of KEY0, KEY1 and so on.
fn numbered_keys(lifetime: Duration) -> SdkConfig {
    let issued = AtomicUsize::default();
    let provider = provide_credentials_fn(move || {
        let (key, expiry) =
            (format!("KEY{}", issued.fetch_add(1, Relaxed)), Clock::system().now() + lifetime);
        async move { Ok(Credentials::new(key, "secret", Some("token".into()), Some(expiry), "tests")) }
    });
    let provider = SharedCredentialsProvider::new(provider);
    config("eu-west-1", None).into_builder().credentials_provider(provider).build()
}

const LOOPBACK: Option<&str> = Some("http://127.0.0.1:8000");

#[tokio::test]
async fn a_request_goes_out_as_the_sdk_would_send_it() {
    for (region, endpoint, token, scope) in [
        ("eu-west-1", LOOPBACK, None, "/eu-west-1/dynamodb/"),
        ("ap-south-1", Some("https://localhost"), Some("token+/="), "/ap-south-1/dynamodb/"),
        ("ap-south-1", Some("https://localhost/a%20b/../c"), Some("token+/="), "/ap-south-1/dynamodb/"),
        // The SDK's rules give this Region an endpoint on localhost, and another Region to sign for.
        ("local", None, None, "/us-east-1/dynamodb/"),
    ] {
        let server = Server::replying(200, None, "{}");
        // A signature covers the second in which it was made.
        let (ours, theirs) = loop {
            let dynamo = primed(&server, config(region, token), endpoint).await;
            batch_write(&dynamo).await.unwrap();
            let ours = server.heard();
            dynamo.sdk().batch_write_item().customize().interceptor(body()).send().await.unwrap();
            let theirs = server.heard();
            if ours["x-amz-date"] == theirs["x-amz-date"] {
                break (ours, theirs);
            }
        };
        assert_eq!(ours, theirs);
        assert!(ours["authorization"].contains(scope) && ours["body"] == BODY, "{ours:?}");
        assert_eq!(ours.get("x-amz-security-token").map(String::as_str), token);
    }
}

#[tokio::test]
async fn renewed_credentials_and_the_servers_clock_are_taken_up() {
    let renewing = numbered_keys(Duration::ZERO).into_builder().identity_cache(IdentityCache::no_cache());
    let server = Server::replying(200, Some(("date", "Sat, 01 Jun 2999 12:00:00 GMT")), "{}");
    let dynamo = primed(&server, renewing.build(), LOOPBACK).await;

    // The first after the template has lapsed goes through the SDK, and the second from its template.
    tokio::time::sleep(template::LIFETIME).await;
    for _ in 0..2 {
        batch_write(&dynamo).await.unwrap();
        let signature = &server.heard()["authorization"];
        assert!(signature.contains("/29990601/") && !signature.contains("KEY0"), "{signature}");
    }
    let described = format!("{:?}", dynamo.home.direct.template);
    assert!(!["KEY", "secret", "token"].iter().any(|word| described.contains(word)), "{described}");
}

#[tokio::test]
async fn most_requests_bypass_the_sdk_unless_it_is_asked_for() {
    let server = Server::replying(200, None, "{}");
    let direct = server.connect(numbered_keys(Duration::from_secs(3600)), LOOPBACK);
    for (dynamo, through_sdk) in [(direct.clone(), 1..10), (direct.with_sdk_requests(), 20..21)] {
        for _ in 0..10 {
            dynamo.write_all([&Write::delete(&"t".into(), ItemKey::default())]).await.unwrap();
            dynamo.get("t", &ItemKey::default(), Consistency::Strong).await.unwrap();
        }
        let requests = std::mem::take(&mut *server.requests.lock().unwrap());
        assert!(
            requests.iter().all(|request| request.headers().get("authorization").unwrap().contains("=KEY0/"))
        );
        // Only the SDK's pipeline adds this header.
        let count =
            requests.iter().filter(|request| request.headers().contains_key("amz-sdk-invocation-id")).count();
        assert!(through_sdk.contains(&count), "{count}");
    }
}

#[tokio::test]
async fn without_credentials_nothing_is_sent() {
    let none = provide_credentials_fn(|| async { Err(CredentialsError::not_loaded("no profile")) });
    let config = config("eu-west-1", None).into_builder();
    let server = Server::replying(200, None, "{}");
    let config = config.credentials_provider(SharedCredentialsProvider::new(none)).build();
    let delete = Write::delete(&"t".into(), ItemKey::default());
    let outcome = server.connect(config, LOOPBACK).write_all([&delete]).await;
    assert!(matches!(outcome, Err(Error::NoCredentials { .. })), "{outcome:?}");
    assert!(server.requests.lock().unwrap().is_empty());
}

#[tokio::test]
async fn an_error_has_the_code_and_message_that_the_sdk_finds() {
    let typed = Some(("x-amzn-errortype", "ExpiredTokenException:http://internal.example/coral/"));
    for (status, header, text) in [
        (400, None, r#"{"__type":"com.amazon.coral.validate#ValidationException","message":"too \"big\""}"#),
        (400, None, r#"{"__type":"com.amazon.coral.service#AccessDeniedException","Message":"not yours"}"#),
        (400, None, r#"{"__type":"ResourceNotFoundException","message":null}"#),
        (400, typed, r#"{"__type":"Other","message":"expired"}"#),
        (500, None, r#"{"__type":"com.amazonaws.dynamodb.v20120810#InternalServerError"}"#),
        (502, None, "<html>Bad Gateway</html>"),
        (429, None, ""),
        (200, None, "<html>Please log in</html>"),
        (200, None, r#"{"UnprocessedItems":{"t":[{"PutRequest":"#),
    ] {
        let dynamo =
            primed(&Server::replying(status, header, text), config("eu-west-1", None), LOOPBACK).await;
        let ours = batch_write(&dynamo).await.unwrap_err();
        let theirs = dynamo.sdk().batch_write_item().send().await.unwrap_err();
        assert_eq!(ours.code(), theirs.code(), "{text}");
        assert_eq!(ours.message().unwrap_or_default(), theirs.message().unwrap_or_default(), "{text}");
        assert!(matches!(&ours, SdkError::ServiceError(error) if error.raw().status().as_u16() == status));
    }
}

#[tokio::test]
async fn leftovers_and_throttling_read_the_same_both_ways() {
    let throttled =
        r#"{"__type":"x#ThrottlingException","throttlingReasons":[{"reason":"Hot","resource":"a:table/t"}]}"#;
    for (status, text) in [(200, "{}"), (200, LEFTOVERS), (400, throttled)] {
        let dynamo = primed(&Server::replying(status, None, text), config("eu-west-1", None), LOOPBACK).await;
        let ours = batch_write(&dynamo).await.unwrap();
        assert_eq!(batch_write(&dynamo.with_sdk_requests()).await.unwrap(), ours);
    }
}

#[tokio::test]
async fn the_sets_that_an_sdk_wrote_are_read_in_order() {
    let item = r#"{"Item":{"s":{"SS":["b","a"]},"n":{"NS":["2","1"]},"b":{"BS":["Ag==","AQ=="]}}}"#;
    let dynamo = Server::replying(200, None, item).connect(config("eu-west-1", None), LOOPBACK);
    let item = dynamo.get("t", &ItemKey::default(), Consistency::Strong).await.unwrap().unwrap();
    assert_eq!(item["s"], Attribute::Set(["a", "b"].map(|text| Attribute::Text(text.into())).into()));
    assert_eq!(item["n"], Attribute::Set(["1", "2"].map(|text| Attribute::Number(text.into())).into()));
    assert_eq!(item["b"], Attribute::Set([1, 2].map(|byte| Attribute::Binary(vec![byte])).into()));
}

#[tokio::test]
async fn an_endpoint_is_aws_unless_it_says_otherwise() {
    for (header, expected) in [
        (None, Capabilities::AWS),
        (Some(("server", "nginx")), Capabilities::AWS),
        (Some(("x-dynaport-emulator", "0.1.0")), Capabilities::EMULATOR),
        (Some(("x-dynoxide-version", "3.2.0")), Capabilities::EMULATOR),
    ] {
        let dynamo = Server::replying(200, header, "{}").connect(config("eu-west-1", None), LOOPBACK);
        assert_eq!(dynamo.capabilities(), Capabilities::AWS);
        dynamo.sdk().list_tables().send().await.unwrap();
        assert_eq!(dynamo.capabilities(), expected);
    }
}

fn read_batch(response: HttpResponse) -> Result<BatchReply, Box<Failure>> {
    let reply = reply::read(&response);
    Ok(BatchReply::of(match reply {
        Ok(reply) => Ok(reply),
        Err(error) => Err(SdkError::service_error(error, response)),
    })?)
}

#[test]
fn throttling_is_read_in_each_of_its_forms() {
    let read = |status, text: &str| read_batch(response(status, None, text.as_bytes())).unwrap();
    let key = |partition: &str, sort: Option<&str>| {
        Some(ItemKey { partition: partition.into(), sort: sort.map(String::from) })
    };
    let unprocessed =
        vec![("side".into(), key("c", None)), ("side".into(), None), ("t".into(), key("a", Some("b")))];
    assert_eq!(read(200, LEFTOVERS), BatchReply::Taken { unprocessed, units: 2.5 });

    let reasons = r#"[{"reason":"Hot","resource":"arn:aws:dynamodb:eu-west-1:1:table/t/index/i"}]"#;
    for (code, member) in [
        ("ProvisionedThroughputExceededException", "ThrottlingReasons"),
        ("RequestLimitExceeded", "ThrottlingReasons"),
        ("ThrottlingException", "throttlingReasons"),
    ] {
        let why = Throttling { resource: "t/index/i".into(), reason: "Hot".into() };
        let explained = format!(r#"{{"__type":"x#{code}","{member}":{reasons}}}"#);
        assert_eq!(read(400, &explained), BatchReply::Throttled(Some(why)));
        assert_eq!(read(400, &format!(r#"{{"__type":"{code}"}}"#)), BatchReply::Throttled(None));
    }
}

#[test]
fn a_cut_reply_or_a_damaged_list_loses_no_leftover() {
    let mut chance = fastrand::Rng::with_seed(1);
    let leftovers = LEFTOVERS.find(r#"{"t":"#).unwrap()..LEFTOVERS.len();
    for _ in 0..5000 {
        let mut damaged = LEFTOVERS.as_bytes().to_vec();
        match chance.u8(..3) {
            0 => damaged.truncate(chance.usize(..damaged.len())),
            1 => _ = damaged.remove(chance.usize(leftovers.clone())),
            _ => damaged[chance.usize(leftovers.clone())] = chance.u8(..),
        }
        if let Ok(reply) = read_batch(response(200, None, &damaged)) {
            let is_safe = matches!(&reply, BatchReply::Taken { unprocessed, .. } if unprocessed.len() == 3);
            assert!(is_safe, "{reply:?} from {}", damaged.escape_ascii());
        }
    }
}

#[tokio::test]
async fn both_ways_share_a_connection_until_a_server_error() {
    for (status, connections) in [(200, 1), (500, 3)] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (dynamo, mut accepted) = (client(config("eu-west-1", None), Some(&url)), 0);
        let serve = async {
            loop {
                let (mut socket, mut heard) = (listener.accept().await.unwrap().0, Vec::new());
                accepted += 1;
                while socket.read_buf(&mut heard).await.is_ok_and(|length| length > 0) {
                    if heard.ends_with(BODY.as_bytes()) {
                        let reply = format!("HTTP/1.1 {status} \r\ncontent-length: 2\r\n\r\n{{}}");
                        socket.write_all(reply.as_bytes()).await.unwrap();
                    }
                }
            }
        };
        let ask = async {
            for _ in 0..3 {
                assert_eq!(batch_write(&dynamo).await.is_ok(), status == 200);
                // Lets the connection's task hand it back to the pool.
                tokio::task::yield_now().await;
            }
        };
        tokio::select! { () = serve => {}, () = ask => {} }
        assert_eq!(accepted, connections);
    }
}
