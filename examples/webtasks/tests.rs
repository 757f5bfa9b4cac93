//! The service over HTTP, on the embedded DynamoDB.

use std::future::pending;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use axum::extract::State;
use axum::response::Redirect;
use axum::routing::post;
use axum::{Json, Router};
use dynaport_dynamo::Segment;
use dynaport_layout::Attribute;
use dynaport_local::Local;
use futures::TryStreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::*;

const KEY: &str = "000102030405060708090a0b0c0d0e0f000102030405060708090a0b0c0d0e0f";

struct Service {
    base: String,
    client: reqwest::Client,
}

#[derive(Debug)]
struct Reply {
    status: u16,
    etag: String,
    link: String,
    body: Value,
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    (listener, base)
}

impl Service {
    async fn start(local: &Local, key: &str, arguments: &[&str]) -> Self {
        let (listener, base) = listen().await;
        let args = Args::parse_from(["webtasks"].iter().chain(arguments));
        let (dynamo, vault) = (Dynamo::embedded(local), Vault::new(Some(key), true).unwrap());
        tokio::task::spawn_local(
            async move { serve(&args, dynamo, vault, listener, pending()).await.unwrap() },
        );
        Self { base, client: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    /// `request` is a method and a path under `/api`.
    async fn send(&self, request: &str, headers: &[(&str, &str)], body: impl ToString) -> Reply {
        let (method, path) = request.split_once(' ').unwrap();
        let request =
            self.client.request(method.parse::<Method>().unwrap(), format!("{}/api/{path}", self.base));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let reply = request.body(body.to_string()).send().await.unwrap();
        let [etag, link] = ["etag", "link"]
            .map(|name| reply.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned());
        let (status, text) = (reply.status().as_u16(), reply.text().await.unwrap());
        Reply { status, etag, link, body: serde_json::from_str(&text).unwrap_or(text.into()) }
    }

    async fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), &[], "").await
    }

    async fn put(&self, path: &str, body: &Value) -> Reply {
        let reply = self.send(&format!("PUT {path}"), &[], body).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply
    }

    async fn get_when(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        loop {
            match self.get(path).await.body {
                body if holds(&body) => return body,
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }
}

/// A body for each of the two kinds that have the same routes. The job is due only on leap days.
fn kinds() -> [(&'static str, Value); 2] {
    let webtask =
        json!({ "code": "return 1", "secrets": { "password": "hunter2" }, "meta": { "$oid": [1, 0.5] } });
    let mut job = webtask.clone();
    (job["schedule"], job["tz"], job["url"]) =
        ("0 0 29 2 *".into(), "Asia/Tokyo".into(), "http://localhost:1/".into());
    [("webtask", webtask), ("cron", job)]
}

async fn with_local(test: impl AsyncFnOnce(&Local)) {
    tokio::task::LocalSet::new().run_until(test(&Local::in_memory().unwrap())).await;
}

#[tokio::test]
async fn what_is_put_is_read_back_and_guarded_by_its_etag() {
    with_local(async |local| {
        let (east, west) = (
            Service::start(local, KEY, &[]).await,
            Service::start(local, KEY, &["--deployment", "west"]).await,
        );
        for (kind, body) in kinds() {
            let path = format!("{kind}/acme/a%20%23b");
            let [put, delete] = ["PUT", "DELETE"].map(|method| format!("{method} {path}"));
            assert_eq!(east.send(&put, &[("if-match", "*")], &body).await.status, 412);
            let first = east.put(&path, &body).await.etag;
            let read = east.get(&path).await;
            assert_eq!((&read.etag, &read.body["name"]), (&first, &json!("a #b")));
            body.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&read.body[field], value));
            assert_eq!(west.get(&path).await.status, 404);

            let at_first = [("if-match", &*first)];
            let mut statuses =
                join_all((0..4).map(async |_| east.send(&put, &at_first, &body).await.status)).await;
            statuses.sort();
            assert_eq!(statuses, [200, 412, 412, 412]);
            assert_eq!(east.send(&put, &[("if-none-match", "*")], &body).await.status, 412);
            assert_eq!(east.send(&delete, &at_first, "").await.status, 412);
            let either = format!("{first}, {}", east.get(&path).await.etag);
            assert_eq!(east.send(&delete, &[("if-match", &either)], "").await.status, 204);
            assert_eq!((east.get(&path).await.status, east.send(&delete, &[], "").await.status), (404, 404));
            assert_ne!(east.put(&path, &body).await.etag, first);
        }
    })
    .await;
}

#[tokio::test]
async fn a_container_is_listed_page_by_page() {
    with_local(async |local| {
        let service = Service::start(local, KEY, &[]).await;
        for (kind, body) in kinds() {
            for path in ["acme/时", "acme/b&c", "acme/a", "acme/d", "acme2/a", "acm/e"] {
                service.put(&format!("{kind}/{path}"), &body).await;
            }
            let (mut pages, mut next) = (Vec::new(), Some("?limit=2".to_owned()));
            while let Some(query) = next {
                let Reply { body, link, .. } = service.get(&format!("{kind}/acme{query}")).await;
                assert!(body[0].get("secrets").is_none());
                pages.push(Value::from_iter(
                    body.as_array().unwrap().iter().map(|entry| entry["name"].clone()),
                ));
                next = link.split(['<', '>']).nth(1).map(String::from);
            }
            assert_eq!(pages, [json!(["a", "b&c"]), json!(["d", "时"])]);
            assert_eq!(service.get(&format!("{kind}/nobody")).await.body, json!([]));
        }
    })
    .await;
}

#[tokio::test]
async fn secrets_are_stored_encrypted_and_open_only_for_their_key_and_owner() {
    fn leaks(attribute: &Attribute) -> bool {
        format!("{attribute:?}").contains("hunter2")
            || format!("{attribute:?}").contains(format!("{:?}", b"hunter2").trim_matches(['[', ']']))
    }
    with_local(async |local| {
        let (service, stranger) =
            (Service::start(local, KEY, &[]).await, Service::start(local, &KEY.replace('0', "f"), &[]).await);
        for ((kind, body), table) in kinds().into_iter().zip(["platform.webtasks", "platform.cron_jobs"]) {
            service.put(&format!("{kind}/acme/a"), &body).await;
            let items: Vec<_> =
                Dynamo::embedded(local).scan(table, Segment::WHOLE).try_concat().await.unwrap();
            assert!(items.len() == 1 && !items[0].values().any(leaks));
            assert_eq!(stranger.get(&format!("{kind}/acme/a")).await.status, 500);
        }
    })
    .await;
    let vault = Vault::new(None, true).unwrap();
    let sealed = vault.seal(["webtask", "east", "acme", "a"], &Default::default()).unwrap();
    assert!(vault.open(["webtask", "east", "acme", "a"], &sealed).is_ok());
    assert!(vault.open(["webtask", "east", "acme", "b"], &sealed).is_err());
    assert!(Vault::new(None, false).is_err() && Vault::new(Some("abcd"), true).is_err());
}

#[tokio::test]
async fn bad_requests_get_400_with_the_cause() {
    let job = |field: &str, value: &str| {
        let [_, (_, mut job)] = kinds();
        job[field] = value.into();
        job.to_string()
    };
    let cases = [
        ("PUT webtask/a/b", "{".into(), "EOF"),
        ("PUT webtask/a/b", "{}".into(), "missing field `code`"),
        ("PUT webtask/a/b", r#"{"code": "", "secrets": 5}"#.into(), "invalid type"),
        ("PUT webtask/a/b", r#"{"code": "", "meta": {"\u0000": 1}}"#.into(), "interior null"),
        ("PUT webtask/a%2Fb/c", r#"{"code": ""}"#.into(), "no `/`"),
        ("GET webtask/a?limit=0", String::new(), "`limit` must be"),
        ("PUT cron/a/b", job("schedule", "61 * * * *"), "not a cron expression"),
        ("PUT cron/a/b", job("schedule", "0 0 31 4 *"), "never comes due"),
        ("PUT cron/a/b", job("tz", "Mars/Olympus"), "not an IANA time zone"),
        ("PUT cron/a/b", job("timezone", "UTC"), "unknown field `timezone`"),
        ("PUT cron/a/b", job("url", "localhost:80"), "must begin with http"),
        ("PUT cron/a/b", job("code", &"x".repeat(200_000)), "the limit is"),
        ("PUT cron/a/b/state", r#"{"state": "off"}"#.into(), "unknown variant `off`"),
        ("POST env/node/modules", r#"{"modules": []}"#.into(), "from 1 to 100"),
        ("POST env/node/modules", r#"{"modules": [{"name": "a/../b", "version": "1"}]}"#.into(), "bad name"),
    ];
    with_local(async |local| {
        let service = Service::start(local, KEY, &[]).await;
        for (request, body, cause) in cases {
            let reply = service.send(request, &[], body).await;
            assert!(reply.status == 400 && reply.body.to_string().contains(cause), "{request}: {reply:?}");
        }
        assert_eq!(
            (service.get("cron/a/b/history").await.status, service.get("env/node/modules/a").await.status),
            (404, 404)
        );
    })
    .await;
}

/// Only text is judged here: nothing is sent to any of these.
#[test]
fn urls_are_loopback_or_listed() {
    let is_allowed = |url: &str| cron::allowed(url, &["Hooks.example".into()]).is_ok();
    for url in ["http://127.0.0.1:8/x", "https://[::1]/", "http://LOCALHOST/", "https://hooks.example/a"] {
        assert!(is_allowed(url), "{url}");
    }
    for url in [
        "http://other.example/",
        "http://localhost.example/",
        "http://127.0.0.1@other.example/",
        "http://a:b@localhost/",
        "ftp://localhost/",
    ] {
        assert!(!is_allowed(url), "{url}");
    }
}

#[tokio::test]
async fn two_instances_call_each_tick_once_and_record_it() {
    let (listener, receiver) = listen().await;
    let (calls, mut called) = mpsc::unbounded_channel();
    let note =
        async |State(calls): State<mpsc::UnboundedSender<Value>>, Json(call)| calls.send(call).unwrap();
    let routes = Router::new().route("/", post(note)).route("/moved", post(Redirect::temporary("/")));
    tokio::spawn(axum::serve(listener, routes.with_state(calls)).into_future());

    with_local(async |local| {
        let (one, other) = (Service::start(local, KEY, &[]).await, Service::start(local, KEY, &[]).await);
        for (name, path) in [("ok", "/"), ("moved", "/moved")] {
            let job = json!({ "schedule": "* * * * * *", "url": format!("{receiver}{path}"), "secrets": { "a": "b" } });
            one.put(&format!("cron/acme/{name}"), &job).await;
        }
        other.get_when("cron/acme/ok/history", |history| history.get(2).is_some()).await;
        let paused = other.put("cron/acme/ok/state", &json!({ "state": "inactive" })).await.body;
        assert_eq!((&paused["state"], &paused["next_available_at"]), (&json!("inactive"), &Value::Null));

        let history = one.get("cron/acme/ok/history").await.body;
        let mut last = String::new();
        for result in history.as_array().unwrap().iter().rev() {
            let call = called.recv().await.unwrap();
            assert_eq!((&call["name"], &call["scheduled_at"]), (&json!("ok"), &result["scheduled_at"]));
            assert_eq!((call.get("secrets"), &result["outcome"]), (None, &json!("succeeded")));
            let tick = call["scheduled_at"].as_str().unwrap();
            assert!(std::mem::replace(&mut last, tick.into()).as_str() < tick);
        }
        let moved = one.get_when("cron/acme/moved/history", |history| history.get(0).is_some()).await;
        assert_eq!((&moved[0]["outcome"], &moved[0]["message"]), (&json!("failed"), &json!("307 Temporary Redirect")));

        one.put("cron/acme/ok/state", &json!({ "state": "active" })).await;
        one.get_when("cron/acme/ok/history", |later| later.get(history.as_array().unwrap().len() + 1).is_some()).await;
    })
    .await;
}

#[tokio::test]
async fn modules_are_built_once_and_a_failed_one_can_be_asked_for_again() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("build");
    std::fs::write(&program, "#!/bin/sh\necho \"$1 $2 $3\"\n[ \"$3\" != 2.0.0 ]\n").unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
    let wanted = json!({ "modules": [
        { "name": "@scope/a", "version": "1.0.0" }, { "name": "@scope/a", "version": "2.0.0" }, { "name": "@scope/ab", "version": "1.0.0" },
    ]});
    let states = |versions: &Value| {
        Value::from_iter(versions.as_array().unwrap().iter().map(|version| version["state"].clone()))
    };

    with_local(async |local| {
        let service = Service::start(local, KEY, &["--build", program.to_str().unwrap()]).await;
        let queued = service.send("POST env/node22/modules", &[], &wanted).await;
        assert_eq!((queued.status, states(&queued.body)), (202, json!(["queued", "queued", "queued"])));
        let path = "env/node22/modules/@scope/a";
        let built =
            service.get_when(path, |versions| states(versions) == json!(["available", "failed"])).await;
        assert_eq!(built[0]["builds"][0]["message"], "node22 @scope/a 1.0.0");
        assert_eq!(
            (&built[1]["builds"][0]["attempt"], &built[1]["builds"][0]["outcome"]),
            (&json!(3), &json!("failed"))
        );

        let again = states(&service.send("POST env/node22/modules", &[], &wanted).await.body);
        assert_eq!((&again[0], &again[1]), (&json!("available"), &json!("queued")));
        let rebuilt = service.get_when(path, |versions| versions[1]["builds"].get(3).is_some()).await;
        assert_eq!(rebuilt[0], built[0]);
        assert_eq!(service.get("env/node20/modules/@scope/a").await.status, 404);
    })
    .await;
}

#[test]
fn without_a_program_only_exact_versions_pass() {
    let passes = |version: &str| {
        build::check_version(&modules::Module {
            environment: "e".into(),
            name: "n".into(),
            version: version.into(),
        })
        .is_ok()
    };
    assert_eq!(["1.2.3", "1.2.3-rc.1", "1.2", "latest"].map(passes), [true, true, false, false]);
}
