//! A loopback proxy that does what AWS does and the embedded DynamoDB does not: it enforces IAM policies, and lets a test
//! refuse or hold any request. It also hides that there is an emulator behind it.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::{RUNTIME, block_on};

pub enum Verdict {
    Forward,
    /// With a status, a code and a message.
    Refuse(u16, &'static str, &'static str),
    NeverAnswer,
}

type Rule = dyn FnMut(&str, &Value) -> Verdict + Send;

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

struct Shared {
    upstream: String,
    client: reqwest::Client,
    rule: Mutex<Box<Rule>>,
    policy: Mutex<Option<Value>>,
    denied: Mutex<Vec<String>>,
}

impl Proxy {
    pub fn before(upstream: &str) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            upstream: upstream.into(),
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            rule: Mutex::new(Box::new(|_, _| Verdict::Forward)),
            policy: Mutex::default(),
            denied: Mutex::default(),
        });
        let routes = Router::new()
            .fallback(answer)
            .layer(axum::extract::DefaultBodyLimit::disable())
            .with_state(shared.clone());
        Self { url, shared, server: RUNTIME.spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub fn set_rule(&self, rule: impl FnMut(&str, &Value) -> Verdict + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn enforce(&self, policy: Value) {
        *self.shared.policy.lock().unwrap() = Some(policy);
    }

    /// Each action that the policy has denied, with its resource.
    pub fn denied(&self) -> Vec<String> {
        self.shared.denied.lock().unwrap().clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> (StatusCode, String) {
    let target = headers["x-amz-target"].to_str().unwrap();
    let (operation, request) = (target.split_once('.').unwrap().1, serde_json::from_slice(&body).unwrap());
    let mut verdict = shared.rule.lock().unwrap()(operation, &request);
    if let Some(policy) = &*shared.policy.lock().unwrap()
        && let Some((action, resource)) =
            needs(operation, &request).into_iter().find(|need| !allows(policy, need))
    {
        shared.denied.lock().unwrap().push(format!("{action} {resource}"));
        verdict = Verdict::Refuse(400, "AccessDeniedException", "not authorized");
    }
    match verdict {
        Verdict::NeverAnswer => std::future::pending().await,
        Verdict::Refuse(status, code, message) => {
            let error =
                json!({"__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": message});
            (StatusCode::from_u16(status).unwrap(), error.to_string())
        }
        Verdict::Forward => {
            let reply = shared
                .client
                .post(&shared.upstream)
                .header("x-amz-target", target)
                .body(body)
                .send()
                .await
                .unwrap();
            (reply.status(), reply.text().await.unwrap())
        }
    }
}

/// The actions that a request takes, each with the end of its resource's ARN.
fn needs(operation: &str, request: &Value) -> Vec<(String, String)> {
    let on = |action: &str, table: &Value| (action.to_owned(), format!("table/{}", table.as_str().unwrap()));
    let arn = request["ResourceArn"].as_str().or(request["StreamArn"].as_str());
    if let Some(steps) = request["TransactItems"].as_array() {
        let steps = steps.iter().flat_map(|step| step.as_object().unwrap());
        steps.map(|(verb, step)| on(&format!("{verb}Item"), &step["TableName"])).collect()
    } else if let Some(tables) = request["RequestItems"].as_object() {
        tables.keys().map(|table| on(operation, &json!(table))).collect()
    } else if let Some(start) = arn.and_then(|arn| arn.find("table/")) {
        vec![(operation.into(), arn.unwrap()[start..].into())]
    } else if operation == "RestoreTableToPointInTime" {
        let writes = ["Scan", "Query", "UpdateItem", "PutItem", "GetItem", "DeleteItem", "BatchWriteItem"];
        let writes = writes.map(|action| on(action, &request["TargetTableName"]));
        [on(operation, &request["SourceTableName"])].into_iter().chain(writes).collect()
    } else if operation == "GetRecords" {
        // Its iterator was given for a stream that may be read.
        Vec::new()
    } else if operation == "ListStreams" || request["TableName"].is_null() {
        vec![(operation.into(), "*".into())]
    } else {
        let (action, table) = on(operation, &request["TableName"]);
        let index = request["IndexName"].as_str().map(|index| format!("/index/{index}")).unwrap_or_default();
        let tagging = request["Tags"].is_array().then(|| ("TagResource".to_owned(), table.clone()));
        [(action, table + &index)].into_iter().chain(tagging).collect()
    }
}

fn allows(policy: &Value, (action, resource): &(String, String)) -> bool {
    let covers = |pattern: &Value| {
        let pattern = pattern.as_str().unwrap().trim_start_matches("arn:aws:dynamodb:*:*:");
        pattern.strip_suffix('*').map_or(pattern == resource, |start| resource.starts_with(start))
    };
    policy["Statement"].as_array().unwrap().iter().any(|statement| {
        statement["Action"].as_array().unwrap().contains(&json!(format!("dynamodb:{action}")))
            && statement["Resource"].as_array().unwrap().iter().any(covers)
    })
}
