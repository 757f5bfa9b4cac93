//! What `explain` predicts is what the gateway consumes, for every shape of the two Python applications.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bson::Document;
use dynaport_dynamo::{Dynamo, Meter};
use dynaport_gateway::{Config, Server};
use dynaport_layout::names::Prefix;
use dynaport_local::Operation::{self, DeleteItem, GetItem, PutItem, Query, Scan, UpdateItem};
use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;
use dynaport_store::{Settings, Store};
use dynaport_testkit::app;
use mongodb::Client;

use crate::support::{Recording, Sandbox, block_on, bson};

/// Items are padded to about this size: two write units, and three of them to a read unit and a bit.
const ITEM_BYTES: usize = 1600;

/// A gateway on a migrated application, with a meter on its connection to DynamoDB.
struct Metered {
    sandbox: Sandbox,
    recording: Recording,
    database: &'static str,
    client: Client,
    meter: Arc<Meter>,
    tried: BTreeSet<String>,
}

impl Metered {
    fn new(application: &str, database: &'static str, arguments: &[&str]) -> Self {
        let recording = Recording::of(database, |uri| {
            let mut command = app(application, uri);
            command.args(arguments);
            command
        });
        let (sandbox, meter) = (Sandbox::new(), Arc::new(Meter::default()));
        // The hand-written code that these are compared with does not check `_id` either.
        sandbox.run(&["migrate", &recording.dump, "--workload", &recording.profile, "--waive", "id"]).json(0);
        let dynamo = Dynamo::embedded(&sandbox.dynamo.local).metered(meter.clone());
        let client = block_on(async {
            let store = Store::open(dynamo, Prefix::default(), Settings::default()).await.unwrap();
            let server = Server::bind(([127, 0, 0, 1], 0).into(), Config::default()).unwrap();
            let uri = format!("mongodb://{}", server.address().unwrap());
            tokio::spawn(server.serve(store, std::future::pending()));
            Client::with_uri_str(uri).await.unwrap()
        });
        Self { sandbox, recording, database, client, meter, tried: BTreeSet::new() }
    }

    /// `items` is how many each Query reads. `PAD` in the command stands for the padding.
    #[track_caller]
    fn costs(&mut self, command: &str, items: u32, requests: &[Operation]) {
        // An update of a document that the gateway has just seen would save its read.
        std::thread::sleep(std::time::Duration::from_millis(101));
        let command = command.replace("PAD", &format!("'{}'", "x".repeat(ITEM_BYTES - 300)));
        let document = Document::from_reader(&*bson(&command)).unwrap();
        let namespace = Namespace::new(self.database, document.values().next().unwrap().as_str().unwrap());
        self.tried.insert(shape(&namespace, &bson(&command)));
        let (namespace, items, bytes) = (namespace.to_string(), items.to_string(), ITEM_BYTES.to_string());
        let plan = ["--plan", "dynaport-out/plan.toml"];
        let explain = ["explain", &namespace, &command, "--items", &items, "--item-bytes", &bytes];
        let predicted =
            &self.sandbox.run(&[&explain[..], &plan].concat()).json(0)["statements"][0]["capacity"];

        self.meter.take();
        let before = self.sandbox.dynamo.local.counters();
        let reply = block_on(self.client.database(self.database).run_command(document)).unwrap();
        let (consumed, after) = (self.meter.take(), self.sandbox.dynamo.local.counters());
        assert!(!reply.contains_key("writeErrors"), "{reply}");
        assert_eq!(
            [consumed.requests as f64, consumed.read_units, consumed.write_units],
            ["requests", "read_units", "write_units"].map(|figure| predicted[figure].as_f64().unwrap()),
            "{command:.300}: {predicted:#}"
        );
        // The store's own lease adds to the endpoint's counts, but not to the meter's.
        assert_eq!(consumed.requests, requests.len() as u64, "{command:.300}");
        let mut wanted = BTreeMap::<_, u64>::new();
        requests.iter().for_each(|request| *wanted.entry(*request).or_default() += 1);
        for (operation, count) in wanted {
            assert!(after.requests_of(operation) - before.requests_of(operation) >= count, "{operation:?}");
        }
        assert_eq!(after.requests_of(Scan), before.requests_of(Scan));
    }

    fn assert_every_shape_was_tried(&self) {
        let mut recorded = BTreeSet::new();
        let mut note = |_, seen: dynaport_workload::Observed| {
            recorded.insert(shape(&seen.namespace, seen.command.as_bytes()));
        };
        block_on(dynaport_mongo::workload::read(std::slice::from_ref(&self.recording.profile), &mut note))
            .unwrap();
        assert_eq!(recorded, self.tried);
    }
}

fn shape(namespace: &Namespace, command: &[u8]) -> String {
    let operation = dynaport_workload::Interpretation::of(namespace, Doc::parse(command).unwrap())
        .unwrap()
        .operation()
        .unwrap();
    format!("{}, upsert: {}", operation.shape(namespace), operation.upserts)
}

#[test]
fn auth0s_patterns_cost_what_hand_written_code_costs() {
    let mut app = Metered::new("webtasks.py", "extend", &[]);
    let container = "deployment_key: 'new', container: 'c'";
    let [a, fresh] = ["a", "fresh"].map(|name| format!("{container}, name: '{name}'"));
    for collection in ["webtasks", "cron_jobs"] {
        for (name, due) in [("a", 1), ("b", 2), ("c", 3)] {
            let fields = format!(
                "name: '{name}', version: 1, run_count: 0, next_available_at: {due}, results: [], code: PAD"
            );
            app.costs(
                &format!("{{insert: '{collection}', documents: [{{{container}, {fields}}}]}}"),
                0,
                &[PutItem],
            );
        }
        app.costs(&format!("{{find: '{collection}', filter: {{{a}}}, limit: 1}}"), 1, &[GetItem]);
        app.costs(
            &format!("{{find: '{collection}', filter: {{{container}}}, sort: {{name: 1}}}}"),
            3,
            &[Query],
        );
        let upsert =
            format!("{{q: {{{fresh}}}, u: {{$set: {{next_available_at: 99, code: PAD}}}}, upsert: true}}");
        app.costs(&format!("{{update: '{collection}', updates: [{upsert}]}}"), 0, &[GetItem, PutItem]);
        app.costs(
            &format!("{{delete: '{collection}', deletes: [{{q: {{{fresh}}}, limit: 1}}]}}"),
            1,
            &[DeleteItem],
        );
    }
    let edit = "update: {$set: {code: PAD}, $inc: {version: 1}}";
    app.costs(
        &format!("{{findAndModify: 'webtasks', query: {{{a}, version: 1}}, {edit}}}"),
        1,
        &[UpdateItem],
    );

    let due = "query: {deployment_key: 'new', next_available_at: {$lte: 5}}, sort: {next_available_at: 1}";
    let claim = "update: {$set: {next_available_at: 60}, $inc: {run_count: 1}}, new: true";
    app.costs(&format!("{{findAndModify: 'cron_jobs', {due}, {claim}}}"), 3, &[Query, PutItem]);
    let finish = format!(
        "{{q: {{{a}, run_count: 1}}, u: {{$set: {{next_available_at: 300}}, $push: {{results: 1}}}}}}"
    );
    app.costs(&format!("{{update: 'cron_jobs', updates: [{finish}]}}"), 1, &[GetItem, PutItem]);

    let module = "environment: 'new', name: 'm', version: '1'";
    let enqueue = format!(
        "{{q: {{{module}}}, u: {{$setOnInsert: {{state: 'queued', queued_at: 1, log: PAD}}}}, upsert: true}}"
    );
    app.costs(&format!("{{update: 'modules', updates: [{enqueue}]}}"), 0, &[GetItem, PutItem]);
    let queued = "query: {environment: 'new', state: 'queued'}, sort: {queued_at: 1}";
    let build = "update: {$set: {state: 'available'}, $push: {builds: 1}}";
    app.costs(&format!("{{findAndModify: 'modules', {queued}, {build}}}"), 1, &[Query, PutItem]);
    app.costs(&format!("{{find: 'modules', filter: {{{module}}}, limit: 1}}"), 1, &[GetItem]);
    app.assert_every_shape_was_tried();
}

#[test]
fn timehops_patterns_take_one_request_for_each_day() {
    let mut app = Metered::new("timeline.py", "timeline", &["2"]);
    let years = [2010, 2011];
    for (year, hour) in years.iter().flat_map(|year| [10, 11, 12].map(|hour| (year, hour))) {
        let post = format!("{{user_id: 99, created_at: ISODate('{year}-03-04T{hour}:00:00Z'), text: PAD}}");
        app.costs(&format!("{{insert: 'posts', documents: [{post}], ordered: false}}"), 0, &[PutItem]);
    }
    let [one, other] = years
        .map(|year| format!("created_at: {{$gte: ISODate('{year}-03-04'), $lt: ISODate('{year}-03-05')}}"));
    app.costs(
        &format!("{{find: 'posts', filter: {{user_id: 99, {one}}}, sort: {{created_at: 1}}}}"),
        3,
        &[Query],
    );
    let both = format!("filter: {{user_id: 99, $or: [{{{one}}}, {{{other}}}]}}, sort: {{created_at: -1}}");
    app.costs(&format!("{{find: 'posts', {both}}}"), 3, &[Query, Query]);
    app.assert_every_shape_was_tried();
}
