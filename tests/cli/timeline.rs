//! The `timeline` service over HTTP, and `dynaport drain` behind it.

#[path = "../../examples/timeline/failure.rs"]
mod failure;
#[path = "../../examples/timeline/routes.rs"]
mod routes;

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use dynaport_buffer::{Buffer, Depth, Redis};
use dynaport_dynamo::Dynamo;
use dynaport_layout::names::Prefix;
use dynaport_local::{Conditions, Fault, Faults, Operation};
use dynaport_store::{Settings, Store};
use dynaport_testkit::{Valkey, tool};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use self::routes::Timeline;
use crate::support::*;

const CAP: u64 = 400;

struct Service {
    sandbox: Sandbox,
    url: String,
    buffer: Option<Buffer>,
    server: JoinHandle<std::io::Result<()>>,
}

impl Service {
    fn start(valkey: Option<&Valkey>) -> Self {
        let sandbox = Sandbox::new();
        block_on(async {
            let (dynamo, prefix) = (Dynamo::embedded(&sandbox.dynamo.local), Prefix::default());
            let store = Store::open(dynamo, prefix.clone(), Settings::default()).await.unwrap();
            let posts = routes::create_posts(&store).await.unwrap();
            let buffer = match valkey.map(|valkey| Redis::new(&valkey.url(), &prefix).unwrap()) {
                Some(redis) => {
                    Some(Buffer::open(&redis.allow_volatile(), &posts).await.unwrap().with_cap(CAP))
                }
                None => None,
            };
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let router = Timeline { posts, buffer: buffer.clone(), since: 2005 }.router();
            Self { sandbox, url, buffer, server: tokio::spawn(axum::serve(listener, router).into_future()) }
        })
    }

    fn request(&self, path: &str, body: Option<String>) -> (u16, Value) {
        let (client, url) =
            (reqwest::Client::builder().no_proxy().build().unwrap(), format!("{}{path}", self.url));
        let request = body.map_or_else(|| client.get(&url), |body| client.post(&url).body(body));
        block_on(async {
            let reply = request.send().await.unwrap();
            (reply.status().as_u16(), reply.json().await.unwrap())
        })
    }

    fn post(&self, user: &str, posts: &Value) -> (u16, Value) {
        self.request(&format!("/users/{user}/posts"), Some(posts.to_string()))
    }

    #[track_caller]
    fn day(&self, user: &str, day: &str) -> Value {
        let (status, posts) = self.request(&format!("/users/{user}/days/{day}"), None);
        assert_eq!(status, 200, "{posts}");
        posts
    }

    fn depth(&self) -> Depth {
        block_on(self.buffer.as_ref().unwrap().backlog().depth()).unwrap()
    }

    fn drain(&self, valkey: &Valkey, options: &[&str]) -> Command {
        self.sandbox.command(&[&["drain", "--redis", &valkey.url()], options].concat())
    }

    fn stored(&self) -> usize {
        self.sandbox.dynamo.items("timeline.posts").len()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn post(id: impl Into<Value>, created_at: &str) -> Value {
    json!({"id": id.into(), "created_at": created_at, "text": "<b>é\u{0}</b>"})
}

/// Posts of 14 March, in order of time.
fn history(count: u64) -> Value {
    (0..count).map(|id| post(id, &format!("{}-03-14T10:00:{:02}Z", 2005 + id / 40, id % 40))).collect()
}

#[test]
fn a_day_gives_one_user_s_posts_of_every_year_and_a_repeat_adds_nothing() {
    let service = Service::start(None);
    let wanted = [
        post("a", "2005-03-14T00:00:00Z"),
        post("1", "2012-03-14T12:00:00Z"),
        post(1, "2012-03-14T12:00:00Z"),
        post(i64::MAX, "2020-03-14T23:59:59.999Z"),
    ];
    let others = [
        post(2, "2012-03-15T00:00:00Z"),
        post(3, "2012-03-14T00:30:00+01:00"),
        post(4, "2012-02-29T08:00:00Z"),
    ];
    let all: Value = others.iter().chain(wanted.iter().rev()).cloned().collect();
    assert_eq!(service.post("ann", &all), (200, json!({"added": 7})));
    assert_eq!(service.post("ann", &all), (200, json!({"added": 0})));
    assert_eq!(service.post("ann%23", &json!([wanted[0], wanted[0]])), (200, json!({"added": 1})));
    assert_eq!(service.post("ann", &json!([])), (200, json!({"added": 0})));

    let scans = || service.sandbox.dynamo.local.counters().requests_of(Operation::Scan);
    let before = scans();
    assert_eq!(service.day("ann", "03-14"), json!(wanted));
    assert_eq!(service.day("ann", "03-13"), json!([post(3, "2012-03-13T23:30:00Z")]));
    assert_eq!(service.day("ann", "02-29"), json!([others[2]]));
    assert_eq!(service.day("nobody", "03-14"), json!([]));
    assert_eq!(scans(), before);
    let item = service.sandbox.dynamo.item("timeline.posts", "created_at", "2012-02-29T08:00:00.000Z");
    assert!(
        item["$pk"].as_s().is_ok_and(|key| key.starts_with("ann#") && key.ends_with("2012-02-29")),
        "{item:?}"
    );
}

#[test]
fn a_bad_request_gets_400_with_the_cause_and_stores_nothing() {
    let service = Service::start(None);
    let good = post(1, "2012-03-14T00:00:00Z");
    let long = json!({"id": 2, "created_at": "2012-03-14T00:00:00Z", "text": "x".repeat(300_000)});
    let bodies = [
        ("[{".to_owned(), "line 1"),
        (good.to_string(), "JSON array"),
        (json!([good, {"id": 2, "text": ""}]).to_string(), "missing field `created_at`"),
        (json!([good, post(1.5, "2012-03-14T00:00:00Z")]).to_string(), "a string or an integer"),
        (json!([good, post(2, "yesterday")]).to_string(), "post 1: `created_at`"),
        (json!([good, post(2, "2012-03-14T00:00:00")]).to_string(), "offset"),
        (json!([good, post(2, "2004-12-31T23:59:59Z")]).to_string(), "years 2005 to"),
        (json!([good, long]).to_string(), "post 1: it has over"),
    ];
    let posts = bodies.map(|(body, cause)| (service.request("/users/ann/posts", Some(body)), cause));
    let days = ["02-30", "13-01", "march", "03-14x"];
    let days = days.map(|day| (service.request(&format!("/users/ann/days/{day}"), None), "MM-DD"));
    for ((status, reply), cause) in posts.into_iter().chain(days) {
        assert!(
            status == 400 && reply["error"].as_str().unwrap().contains(cause),
            "{cause}: {status} {reply}"
        );
    }
    assert_eq!(service.stored(), 0);
}

#[test]
fn a_full_or_unreachable_buffer_gets_503() {
    let mut valkey = Valkey::start();
    let service = Service::start(Some(&valkey));
    assert_eq!(service.post("ann", &history(CAP)), (202, json!({"buffered": CAP})));
    let refusal = |cause: &str| {
        let (status, reply) = service.post("bob", &history(1));
        assert!(status == 503 && reply["error"].as_str().unwrap().contains(cause), "{status} {reply}");
    };
    refusal("no room");
    valkey.kill();
    refusal("cannot use Redis");
    assert_eq!(service.day("ann", "03-14"), json!([]));
}

#[test]
fn killing_drains_and_valkey_loses_no_accepted_post() {
    let mut valkey = Valkey::start();
    let service = Service::start(Some(&valkey));
    let (posts, local) = (history(300), &service.sandbox.dynamo.local);
    assert_eq!(service.post("ann", &posts).0, 202);
    valkey.restart();

    // Keeps writes in flight for long enough to be killed among them.
    local.set_conditions(Conditions { latency: Duration::from_millis(30), ..Conditions::default() }).unwrap();
    for left in [280, 240] {
        assert!(
            service.drain(&valkey, &["--concurrency", "8"]).kill_when(|| service.depth().unwritten() < left)
        );
        valkey.restart();
    }
    local.set_conditions(Conditions::default()).unwrap();

    let drains = [(); 2].map(|()| {
        service
            .drain(&valkey, &["--until-empty"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    });
    assert_eq!(drains.map(|mut drain| drain.wait().unwrap().code()), [Some(0); 2]);
    assert_eq!((service.day("ann", "03-14"), service.stored()), (posts, 300));
    assert_eq!(service.depth(), Depth::default());
}

#[test]
fn a_drain_waits_for_posts_until_it_is_signalled() {
    let valkey = Valkey::start_with(&["--appendonly", "no"]);
    let service = Service::start(Some(&valkey));
    let drain = service.drain(&valkey, &[]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    for count in [5, 10] {
        assert_eq!(service.post("ann", &history(count)).0, 202);
        while service.depth().unwritten() > 0 {
            sleep(Duration::from_millis(10));
        }
    }
    Command::new("sh").args(["-c", &format!("kill {}", drain.id())]).finish().exits(0);
    let result: Value = serde_json::from_slice(&drain.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!([&result["exit_code"], &result["written"], &result["repeated"]], [0, 10, 5]);
    assert!(result["warnings"][0].as_str().unwrap().contains("appendonly"));
}

#[test]
fn exit_codes_tell_dead_letters_from_a_wrong_target_and_from_an_outage() {
    let mut valkey = Valkey::start();
    let service = Service::start(Some(&valkey));
    service.post("ann", &history(3));
    Sandbox::new().run(&["drain", "--redis", &valkey.url(), "--until-empty"]).fails(2, &["timeline.posts"]);

    tool("valkey-cli")
        .args(["-u", &valkey.url(), "SADD", "dynaport::waiting:timeline.posts", "junk"])
        .finish()
        .exits(0);
    for (options, written) in [(&["--until-empty"][..], 3), (&["--until-empty", "--revive"], 0)] {
        let result = service.drain(&valkey, options).finish().json(3);
        assert_eq!([&result["written"], &result["dead"], &result["buffers"][0]["dead"]], [written, 1, 1]);
        assert!(result["buffers"][0]["causes"][0].as_str().unwrap().contains("not BSON"));
    }

    valkey.kill();
    let run = service.sandbox.run(&["drain", "--redis", &valkey.url().replace("//", "//me:secret@")]);
    assert!(!format!("{run:?}").contains("secret"));
    run.fails(1, &["cannot use Redis at 127.0.0.1"]);
    service.sandbox.run(&["drain", "--redis", "127.0.0.1"]).fails(2, &["redis://"]);
}

#[test]
fn a_drain_s_metrics_show_the_depth_and_a_redis_that_has_gone() {
    let mut valkey = Valkey::start();
    let service = Service::start(Some(&valkey));
    service.post("ada", &history(30));
    service.sandbox.dynamo.local.set_faults(Faults::default().starting_at(
        Operation::TransactWriteItems,
        20,
        Fault::Throttle,
    ));
    let drain = Monitored::start(service.drain(&valkey, &[]));
    let metrics = &drain.scraper;
    let depth = || metrics.sum("buffer_documents", &["timeline.posts"]);
    wait_until(|| metrics.sum("throttles_total", &["insert on timeline.posts"]).is_some());
    assert!(depth() >= Some(10.0));

    service.sandbox.dynamo.local.set_faults(Faults::default());
    wait_until(|| metrics.sum("drained_documents_total", &["written"]) == Some(30.0) && depth() == Some(0.0));
    // Two units for each post, and two for its receipt.
    assert_eq!(metrics.sum("capacity_units_total", &["insert on timeline.posts", "write"]), Some(120.0));
    assert_eq!(metrics.get("/readyz").0, 200);
    valkey.kill();
    assert_eq!(metrics.get("/readyz").0, 503);
}
