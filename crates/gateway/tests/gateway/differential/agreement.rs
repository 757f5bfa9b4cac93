//! `explain`, `plan` and the gateway must agree on the route, the consistency and the refusal of every command.
//!
//! The gateway's side is what it does: the requests that DynamoDB gets from it, and its errors. `plan` is given the
//! commands twice, as a profile and as the gateway's own recording.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::mpsc::Receiver;

use dynaport_gateway::Recorder;
use dynaport_layout::plan::{Plan, Sizing};
use dynaport_layout::{Observed, Table};
use dynaport_local::{Local, Operation};
use dynaport_mongo::{Selection, Source};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, Number};
use dynaport_planner::analysis::{ShapeAnalysis, ShapeVerdict};
use dynaport_planner::{PlanRequest, Settings, plan_and_analyse};
use dynaport_workload::recording::Recording;
use serde_json::Value as Json;
use tempfile::TempDir;

use super::server::{Answer, parsed};

/// The planner takes a shorter workload for this long.
const MIN_SECONDS: f64 = 60.0;

/// Ways to make a command into one that is refused: text to replace, what replaces it, and a word of the refusal.
#[rustfmt::skip]
const REFUSED: &[(&str, &str, &str)] = &[
    ("find: 'c',", "find: 'c', returnKey: true,", "returnKey"),
    ("find: 'c',", "find: 'c', showRecordId: true,", "showRecordId"),
    ("filter: {", "filter: {$expr: {$add: [1, 2, 3, 4, {$toHashedIndexKey: '$n'}]}, ", "$toHashedIndexKey"),
    ("updates: [{", "updates: [{upsertSupplied: true, ", "upsertSupplied"),
    ("pipeline: [", "pipeline: [{$set: {x: {$dateTrunc: {date: '$t', unit: 'day'}}}}, {$listSampledQueries: {}}, ", "$listSampledQueries"),
    ("pipeline: [", "pipeline: [{$set: {x: '$$SEARCH_META'}}, ", "SEARCH_META"),
    ("count: 'c',", "parallelCollectionScan: 'c', numCursors: 1,", "parallelCollectionScan"),
    ("distinct: 'c',", "geoNear: 'c', near: [0, 0],", "geoNear"),
];

/// One of the refused forms of a command, chosen by `number`, and a word that its refusal must have.
pub fn refused_form(command: &str, number: usize) -> Option<(String, &'static str)> {
    // The other statements of a batch would run.
    let applies = |(old, _, word): &&(&str, &str, &str)| {
        let is_unsuited = command.contains("ordered:")
            || *word == "$toHashedIndexKey" && command.contains("filter: {$expr");
        command.contains(old) && !is_unsuited
    };
    let forms = Vec::from_iter(REFUSED.iter().filter(applies));
    let &&(old, new, word) = forms.get(number % forms.len().max(1))?;
    Some((command.replacen(old, new, 1), word))
}

/// What the gateway did with each command of a trial.
pub struct Agreement {
    folder: TempDir,
    pub recorder: Recorder,
    requests: Receiver<(Operation, Vec<u8>)>,
    cases: Vec<Case>,
}

struct Case {
    text: String,
    command: DocBuf,
    has_failed: bool,
    is_refused: bool,
    /// Set if the command was made to be refused.
    word: Option<&'static str>,
    reads: BTreeSet<Read>,
    /// What the catalog knew of the collection before the command.
    observed: Observed,
}

/// One key, partition or scan that DynamoDB is asked to read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Read {
    /// `Get`, `Query` or `Scan`.
    kind: &'static str,
    table: String,
    index: Option<String>,
    key: String,
    is_consistent: bool,
}

impl Agreement {
    pub fn new(local: &Local) -> Self {
        let folder = TempDir::new().unwrap();
        let recorder = Recorder::open(&folder.path().join("recording.jsonl")).unwrap();
        Self { folder, recorder, requests: local.record_requests(), cases: Vec::new() }
    }

    /// `run` sends the command to the gateway.
    pub fn observe(
        &mut self,
        text: &str,
        word: Option<&'static str>,
        observed: Observed,
        run: impl FnOnce() -> Answer,
    ) -> Answer {
        self.requests.try_iter().for_each(drop);
        let answer = run();
        let sent =
            self.requests.try_iter().map(|(operation, body)| (operation, serde_json::from_slice(&body)));
        let reads = sent.flat_map(|(operation, input)| reads_in(&format!("{operation:?}"), &input.unwrap()));
        let reads = reads.filter(|read| read.table.starts_with("test.c")).collect();
        let first_error =
            answer.fields.get("writeErrors").and_then(|errors| errors.as_array()?.values().next());
        let code = first_error.and_then(Value::as_document).unwrap_or(answer.fields.as_doc()).get("code");
        let code = code.and_then(Number::whole).map(|code| Code(code as i32));
        self.cases.push(Case {
            text: text.into(),
            command: parsed(&format!("{{{text}}}")),
            has_failed: answer.has_failed(),
            is_refused: matches!(code, Some(Code::NotImplemented | Code::CommandNotFound)),
            word,
            reads,
            observed,
        });
        answer
    }

    /// Gives the disagreements. `has_parts` says that a document was stored in parts, which takes further reads.
    pub async fn check(&self, mut plan: Plan, last: &Observed, has_parts: bool) -> Vec<String> {
        let table = Table::new(&plan.collections[0]).unwrap();
        // The planner would take the workload's updates for moves, whether or not they made any.
        let mut planned = last.clone();
        planned.indexes.values_mut().for_each(|history| history.has_moved = true);
        plan.collections[0].sizing = Some(Sizing { observed: planned.clone(), ..Sizing::default() });
        let folder = self.folder.path();
        fs::write(folder.join("profile.bson"), Vec::from_iter(self.cases.iter().flat_map(Case::profiled)))
            .unwrap();
        self.recorder.save_during(async {}).await;
        let recording: Recording =
            fs::read_to_string(folder.join("recording.jsonl")).unwrap().parse().unwrap();
        let profiled = shapes(folder, "profile.bson", &plan).await;
        let recorded = shapes(folder, "recording.jsonl", &plan).await;

        let (mut found, mut seen, mut compared) = (Vec::new(), BTreeSet::new(), 0);
        let afterwards = self.cases.iter().skip(1).map(|case| &case.observed).chain([last]);
        for (case, afterwards) in self.cases.iter().zip(afterwards) {
            let explain = |observed: &Observed| {
                let table = table.clone().observing(observed);
                let explained = dynaport_query::explain::explain(
                    &table,
                    case.command.as_doc(),
                    &Default::default(),
                    Default::default(),
                );
                explained
                    .map(|statements| serde_json::to_value(statements).unwrap())
                    .map_err(|error| error.to_string())
            };
            // A write that shows something new changes the routes of the statements after it.
            let explained = [&case.observed, afterwards].map(explain);
            let mut problems = Vec::from_iter(case.against_explain(&explained, has_parts));
            let explained = explain(&planned);
            // The planner routes the first command of each shape.
            for statement in explained.iter().flat_map(|statements| statements.as_array().unwrap()) {
                let operation = statement["operation"].as_str().unwrap();
                let is_alike = |shape: &&ShapeAnalysis| {
                    shape.shape.strip_prefix(operation).is_some_and(|rest| {
                        rest.is_empty() || rest.starts_with(", over") || rest.starts_with(", hint")
                    })
                };
                let alike = Vec::from_iter(profiled.iter().filter(is_alike).filter(|shape| {
                    !is_blocker(shape) && shape.shape.contains(", hint") == case.text.contains("hint: ")
                }));
                let hint = case.text.split_once("hint: ").map(|(_, rest)| rest.split(',').next());
                if seen.insert((operation.to_owned(), hint)) && !alike.is_empty() && !case.has_failed {
                    compared += 1;
                    let route = statement["route"].as_str().unwrap();
                    let agrees = |shape: &&ShapeAnalysis| {
                        accesses(&shape.route) == accesses(route)
                            && statement["is_consistent"] == shape.is_consistent
                    };
                    if !alike.iter().any(agrees) {
                        problems.push(format!("plan has\n{}\nbut explain has\n{route}", alike[0].route));
                    }
                }
            }
            found.extend(problems.into_iter().map(|problem| format!("{:.700}\n  {problem}", case.text)));
        }
        assert!(
            compared * 5 > self.cases.len(),
            "only {compared} of {} routes were compared",
            self.cases.len()
        );
        for (source, shapes, seconds) in
            [("profile", &profiled, 0.0), ("recording", &recorded, recording.seconds)]
        {
            found.extend(
                self.against_plan(shapes, seconds).into_iter().map(|problem| format!("{source}: {problem}")),
            );
        }
        found
    }

    /// The blockers must stand for exactly the commands that were refused, and the reads that lag for those that did.
    fn against_plan(&self, shapes: &[ShapeAnalysis], seconds: f64) -> Vec<String> {
        let planned = |is_counted: &dyn Fn(&ShapeAnalysis) -> bool| {
            let rate: f64 =
                shapes.iter().filter(|shape| is_counted(shape)).map(|shape| shape.per_second).sum();
            (rate * seconds.max(MIN_SECONDS)).round() as usize
        };
        let sent =
            |is_counted: &dyn Fn(&Case) -> bool| self.cases.iter().filter(|case| is_counted(case)).count();
        let mut counts = vec![
            ("refusals", planned(&is_blocker), sent(&|case| case.is_refused)),
            (
                "reads that accept lag",
                planned(&|shape| !is_blocker(shape) && shape.shape.contains("from a secondary")),
                sent(&|case| !case.is_refused && case.text.contains("level: 'available'")),
            ),
        ];
        for word in BTreeSet::from_iter(self.cases.iter().filter_map(|case| case.word)) {
            let blocked = planned(&|shape| is_blocker(shape) && shape.remark.contains(word));
            counts.push((word, blocked, sent(&|case| case.word == Some(word))));
        }
        assert!(counts.len() > 4, "too few kinds of refusal were tried: {counts:?}");
        let differing = counts.into_iter().filter(|(_, planned, sent)| planned != sent);
        differing
            .map(|(what, planned, sent)| format!("{what}: plan has {planned}, and the gateway had {sent}"))
            .collect()
    }
}

impl Case {
    fn against_explain(&self, explained: &[Result<Json, String>], has_parts: bool) -> Option<String> {
        match &explained[0] {
            _ if self.word.is_some() && !self.is_refused => {
                return Some("the gateway did not refuse it".into());
            }
            Err(error) if !self.has_failed || self.word.is_some_and(|word| !error.contains(word)) => {
                return Some(format!("explain alone says: {error}"));
            }
            Err(_) => return None,
            Ok(_) if self.is_refused => {
                return Some("explain has a route for what the gateway refused".into());
            }
            Ok(_) => {}
        }
        let statements = explained.iter().flatten().flat_map(|statements| statements.as_array().unwrap());
        // Its requests are an SDK's, which does without counters.
        if statements.clone().all(|statement| statement["route"].as_str().unwrap().contains("Query counter"))
        {
            let has_counted = self.has_failed || self.reads.iter().any(|read| read.key.contains("!count#"));
            return (!has_counted).then(|| "the gateway read no counter".into());
        }
        let requests = statements.flat_map(|statement| statement["reads"].as_array().unwrap());
        let expected: BTreeSet<_> = requests
            .flat_map(|request| reads_in(request["operation"].as_str().unwrap(), &request["input"]))
            .collect();

        // Explain lists the requests that find documents. Further items are got by key: those that an entry or a GSI
        // points to, and those that a write meets.
        let is_read =
            ["find:", "count:", "distinct:", "aggregate:"].iter().any(|verb| self.text.starts_with(verb));
        let fetches = !is_read || expected.iter().any(|read| read.table != "test.c" || read.index.is_some());
        let is_follow_up =
            |read: &Read| (fetches && read.kind == "Get") || (has_parts && read.table != "test.c");
        if let Some(read) = self.reads.difference(&expected).find(|read| !is_follow_up(read)) {
            return Some(format!("the gateway sent {read:?}, but explain has {:?}", expected.first()));
        }
        // A limit can end a read before it has sent all of them.
        let has_sent_none = is_read && !self.has_failed && self.reads.is_disjoint(&expected);
        expected.first().filter(|_| has_sent_none).map(|read| format!("the gateway never sent {read:?}"))
    }

    /// As the profiler keeps it: an entry for each statement of an update or a delete.
    fn profiled(&self) -> Vec<u8> {
        let list = |name| self.command.get(name).and_then(Value::as_array);
        let (op, commands): (_, Vec<Doc<'_>>) = match list("updates").or(list("deletes")) {
            Some(statements) => (
                if list("updates").is_some() { "update" } else { "remove" },
                statements.values().filter_map(Value::as_document).collect(),
            ),
            None if list("documents").is_some() => ("insert", vec![self.command.as_doc()]),
            None => ("command", vec![self.command.as_doc()]),
        };
        let entry = |command: Doc<'_>| {
            let entry =
                Builder::new().with("op", op).with("ns", "test.c").with("command", DocBuf::from(command));
            entry.with("millis", 0).with("ts", OwnedValue::date(0)).finish().into_bytes()
        };
        commands.into_iter().flat_map(entry).collect()
    }
}

fn reads_in(operation: &str, input: &Json) -> Vec<Read> {
    let read = |kind, table: &str, options: &Json, key: &Json| Read {
        kind,
        table: table.into(),
        index: options["IndexName"].as_str().map(String::from),
        key: match key.as_object() {
            Some(attributes) => {
                format!("{:?}", BTreeSet::from_iter(attributes.values().map(Json::to_string)))
            }
            None => String::new(),
        },
        is_consistent: options["ConsistentRead"] == true,
    };
    let table = input["TableName"].as_str().unwrap_or_default();
    match operation {
        "GetItem" => vec![read("Get", table, input, &input["Key"])],
        "BatchGetItem" => {
            let tables = input["RequestItems"].as_object().unwrap().iter();
            let keys = tables.flat_map(|(table, asked)| {
                asked["Keys"].as_array().unwrap().iter().map(move |key| (table, asked, key))
            });
            keys.map(|(table, asked, key)| read("Get", table, asked, key)).collect()
        }
        "Query" => {
            let partition = input["KeyConditionExpression"].as_str().unwrap().split(' ').nth(2).unwrap();
            vec![read("Query", table, input, &input["ExpressionAttributeValues"][partition])]
        }
        "Scan" => vec![read("Scan", table, input, &Json::Null)],
        _ => Vec::new(),
    }
}

/// The lines of a drawn route that name a read. The planner shows a write in place where the GetItem would be.
fn accesses(route: &str) -> Vec<String> {
    let route =
        route.replace("UpdateItem table", "GetItem table").replace("DeleteItem table", "GetItem table");
    let lines = route.lines().map(|line| line.trim_start_matches([' ', '│', '├', '└', '─']));
    let is_access =
        |line: &&str| ["GetItem ", "Query ", "Scan ", "Nothing"].iter().any(|word| line.contains(word));
    // A shape counts the values of an `$in` as written, and a plan counts those that differ under its collation.
    // The number of keys or ranges that they make is on the line too, and is compared.
    let without_counts = |line: &str| {
        let pieces = line.split("[? ×").enumerate().map(|(at, piece)| match at {
            0 => piece,
            _ => piece.trim_start_matches(|letter: char| letter.is_ascii_digit()),
        });
        Vec::from_iter(pieces).join("[?")
    };
    lines.filter(is_access).map(without_counts).collect()
}

fn is_blocker(shape: &ShapeAnalysis) -> bool {
    shape.verdict == ShapeVerdict::Unsupported
}

/// What `plan --plan` says of a workload, on an empty dump.
async fn shapes(folder: &Path, workload: &str, plan: &Plan) -> Vec<ShapeAnalysis> {
    let dump = folder.join("dump");
    fs::create_dir_all(dump.join("test")).unwrap();
    fs::write(dump.join("test/c.bson"), []).unwrap();
    let source = Source::open(dump.to_str().unwrap(), &Selection::new(&[])).await.unwrap();
    let settings =
        Settings { workloads: vec![folder.join(workload).display().to_string()], ..Settings::default() };
    let mut studied = plan_and_analyse(
        &source,
        &PlanRequest { plan: plan.clone(), ..PlanRequest::default() },
        &settings,
        &|_| {},
    )
    .await
    .unwrap();
    let mut shapes = studied.analysis.collections.remove(0).shapes;
    shapes.retain(|shape| !shape.is_assumed);
    shapes
}
