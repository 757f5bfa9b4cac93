//! Each generation of log and profile comes out in today's form, and each operation once.

use dynaport_workload::EvidenceKind;

use super::*;

pub const LOG_2_6: &str = r#"
2014-04-09T23:25:32.500-0400 [initandlisten] db version v2.6.0
2014-04-09T23:25:32.501-0400 [conn1] query shop.orders query: { $query: { first name: "say "hi"", n: -1.5 }, $orderby: { at: -1 } } planSummary: IXSCAN { at: 1 } ntoreturn:20 ntoskip:5 nscanned:9 nscannedObjects:7 locks(micros) r:1 nreturned:3 reslen:9 0ms
2014-04-09T23:25:32.502-0400 [conn2] update shop.orders query: { tag: /^a/b/i } update: { $set: { raw: BinData(0, CAFE) } } nMatched:2 nModified:2 3ms
2014-04-09T23:25:32.503-0400 [conn3] insert shop.orders query: { _id: 1 } ninserted:1 0ms
2014-04-09T23:25:32.504-0400 [conn2] command shop.$cmd command: update { update: "orders", updates: [ { q: { tag: /^a/b/i }, u: { $set: { raw: BinData(0, CAFE) } }, multi: true } ] } reslen:9 3ms
2014-04-09T23:25:32.505-0400 [conn3] command shop.$cmd command: insert { $msg: "query not recording (too large)" } reslen:9 0ms
2014-04-09T23:25:32.506-0400 [conn4] remove shop.old orders query: { at: { $lt: new Date(1000) }, ts: Timestamp 7000|2 } ndeleted:4 0ms
2014-04-09T23:25:32.507-0400 [conn4] command shop.$cmd command: findandmodify { findandmodify: "jobs", query: { $where: function() { return f(a, b) } }, remove: true } ndeleted:1 0ms
2014-04-09T23:25:32.508-0400 [conn4] command shop.$cmd command: count { $query: { count: "jobs", query: {} }, $readPreference: { mode: "secondary" } } 0ms
2014-04-09T23:25:32.509-0400 [conn4] command shop.$cmd command: mapreduce { mapreduce: "jobs" } 9ms
2014-04-09T23:25:32.510-0400 [conn5] getmore local.oplog.rs cursorid:5 nreturned:1 2ms
"#;

pub const LOG_4_0: &str = r#"
2019-06-18T12:00:00.000Z I COMMAND  [conn1] command shop.orders appName: "web: v2" command: getMore { getMore: 5, collection: "orders" } originatingCommand: { find: "orders", filter: { n: { $in: [ 1, "a, b ]c", null ] } } } planSummary: COLLSCAN docsExamined:8 nreturned:8 120ms
2019-06-18T12:00:01.000Z I WRITE    [conn1] remove shop.orders command: { q: { _id: ObjectId('50b48019a8e0e6aa50be060e') }, limit: 1 } ndeleted:1 101ms
2019-06-18T12:00:01.000Z I COMMAND  [conn1] command shop.$cmd command: delete { delete: "orders", ordered: true } reslen:45 101ms
2019-06-18T12:00:02.000Z I COMMAND  [conn2] command shop.$cmd command: update { update: "orders", updates: [ { q: { a: 1 }, u: { b: 1 } }, { q: { a: 2 }, u: { b: 2 }, upsert: true } ] } 150ms
2019-06-18T12:00:03.000Z I COMMAND  [conn2] warning: log line attempted (12kB) over max size (10kB), printing beginning and end ... command shop.orders command: aggregate { aggregate: "orders", pipeline: [ { $match: { a: 1 } }, { $project: { x: "lon .......... g" } } ] } nreturned:6 200ms
2019-06-18T12:00:04.000Z I COMMAND  [conn2] warning: log line attempted (12kB) over max size (10kB), printing beginning and end ... command shop.orders command: find { find: "orders", filter: { a: { $in: [ 1, 2 .......... 9 ] } } } nreturned:6 200ms
2019-06-18T12:00:05.000Z I COMMAND  [conn2] command shop.orders command: insert {...} ninserted:500 300ms
2019-06-18T12:00:06.000Z I COMMAND  [conn3] command shop.orders appName: "mongodump" command: find { find: "orders", filter: {} } nreturned:101 300ms
"#;

pub const OLD_PROFILE: &str = r#"
{"op":"query","ns":"shop.orders","query":{"orderby":{"n":1},"query":{"a":1}},"ntoreturn":-1,"nreturned":1,"millis":0,"ts":{"$date":1000}}
{"op":"query","ns":"shop.orders","query":{"find":"me"},"nreturned":0,"millis":0,"ts":{"$date":2000}}
{"op":"query","ns":"shop.orders","query":{"find":"orders","filter":{"a":2}},"nreturned":2,"millis":0,"ts":{"$date":3000}}
{"op":"getmore","ns":"shop.orders","query":{"a":3},"nreturned":30,"millis":0,"ts":{"$date":4000}}
{"op":"update","ns":"shop.orders","query":{"a":4},"updateobj":{"$inc":{"n":1}},"nupdated":1,"upsert":true,"millis":0,"ts":{"$date":5000}}
{"op":"insert","ns":"shop.orders","millis":0,"ts":{"$date":6000}}
{"op":"command","ns":"shop.$cmd","command":{"distinct":"orders","key":"a"},"millis":0,"ts":{"$date":7000}}
{"op":"query","ns":"shop.system.indexes","query":{},"millis":0,"ts":{"$date":90000}}
"#;

/// A line of a JSON log: a lookup of `n` at that many milliseconds past 1970.
pub fn logged(at: u64, n: u64, millis: u64) -> String {
    let attr = format!(
        r#"{{"type":"command","ns":"shop.orders","command":{{"find":"orders","filter":{{"n":{n}}}}},"nreturned":1,"durationMillis":{millis}}}"#
    );
    format!(
        r#"{{"t":{{"$date":{at}}},"s":"I","c":"COMMAND","ctx":"conn1","msg":"Slow query","attr":{attr}}}"#
    ) + "\n"
}

/// The same as the profiler stores it.
pub fn profiled(at: u64, n: u64, millis: u64) -> String {
    format!(
        r#"{{"op":"query","ns":"shop.orders","command":{{"find":"orders","filter":{{"n":{n}}}}},"nreturned":1,"millis":{millis},"ts":{{"$date":{at}}}}}"#
    ) + "\n"
}

#[test]
fn a_log_of_2_6() {
    let outcome = Outcome::of_text(LOG_2_6);
    assert_eq!(
        outcome.transcript(),
        [
            r"1 3 find: orders, filter: {first name: say \hi\, n: -1.5}, sort: {at: -1}, skip: 5, limit: 20",
            "1 2 update: orders, updates: [{q: {tag: {$regularExpression: {pattern: ^a/b, options: i}}}, \
             u: {$set: {raw: {$binary: {base64: yv4=, subType: 00}}}}, multi: true, upsert: false}]",
            "1 1 insert: orders",
            "1 4 delete: old orders, deletes: [{q: {at: {$lt: {$date: 1970-01-01T00:00:01Z}}, \
             ts: {$timestamp: {t: 7, i: 2}}}, limit: 0}]",
            "1 1 findAndModify: jobs, query: {$where: function() { return f(a, b) }}, remove: true",
            "1 - count: jobs, query: {}, $readPreference: {mode: secondary}",
            "1 - mapReduce: jobs",
        ]
    );
    assert_eq!((outcome.observed[0].at, outcome.observed[0].examined), (Some(1_397_100_332_501), Some(7)));
    let evidence = outcome.evidence();
    assert_eq!((evidence.kind, evidence.slow_operations), (EvidenceKind::TextLog, 10));
    assert_eq!((evidence.repeated, evidence.ignored, evidence.truncated, evidence.unreadable), (2, 1, 0, 0));
    assert!(!evidence.is_slow_only);
    assert_eq!(outcome.refusals(), [""; 0]);
}

#[test]
fn a_slow_only_log_of_4_0_with_long_lines() {
    let outcome = Outcome::of_text(LOG_4_0);
    assert_eq!(
        outcome.transcript(),
        [
            "0 8 find: orders, filter: {n: {$in: [1, a, b ]c, null]}}",
            "1 1 delete: orders, deletes: [{q: {_id: {$oid: 50b48019a8e0e6aa50be060e}}, limit: 1}]",
            "1 - update: orders, updates: [{q: {a: 1}, u: {b: 1}, multi: false, upsert: false}]",
            "1 - update: orders, updates: [{q: {a: 2}, u: {b: 2}, multi: false, upsert: true}]",
            "1 6 aggregate: orders, pipeline: [{$match: {a: 1}}]",
            "1 500 insert: orders",
        ]
    );
    let evidence = outcome.evidence();
    assert_eq!((evidence.repeated, evidence.ignored, evidence.truncated), (1, 1, 3));
    assert!(evidence.is_slow_only);
    assert_mentions(&outcome.gaps(), &["5.0 seconds", "only slow", "first at line 6, and 1 of them"]);
}

#[test]
fn a_batch_without_its_statements_is_reported() {
    let batch = LOG_4_0.lines().find(|line| line.contains("command: delete")).unwrap();
    let outcome = Outcome::of_text(&format!("{LOG_4_0}{batch}"));
    assert_eq!((outcome.evidence().repeated, outcome.evidence().truncated), (1, 4));
    assert_mentions(&outcome.gaps(), &["1 entry for batches of updates or deletes"]);
}

#[test]
fn profiles_from_before_3_6() {
    let outcome = Outcome::of_text(OLD_PROFILE);
    assert_eq!(
        outcome.transcript(),
        [
            "1 1 find: orders, filter: {a: 1}, sort: {n: 1}, limit: 1",
            "1 0 find: orders, filter: {find: me}",
            "1 2 find: orders, filter: {a: 2}",
            "0 30 find: orders, filter: {a: 3}",
            "1 1 update: orders, updates: [{q: {a: 4}, u: {$inc: {n: 1}}, multi: false, upsert: true}]",
            "1 - insert: orders",
            "1 - distinct: orders, key: a",
        ]
    );
    assert_eq!(outcome.observed[4].upserted, 1);
    assert_eq!((outcome.evidence().first, outcome.evidence().last), (Some(1000), Some(7000)));
}

#[test]
fn layout_and_encoding_make_no_difference() {
    for text in [OLD_PROFILE.trim().to_owned(), logged(1, 1, 0) + logged(2, 2, 0).trim()] {
        let pretty = text.replace(",\"", ",\n  \"");
        let utf16 = format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants: [Vec<u8>; 7] = [
            format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into(),
            format!("[{}]", text.replace('\n', ",")).into(),
            format!("[\n{}\n]", text.replace('\n', ",\n")).into(),
            format!("[{}]", pretty.replace("}\n{", "},\n{")).into(),
            pretty.into(),
            gzip(text.as_bytes()),
            utf16,
        ];
        for (index, variant) in variants.iter().enumerate() {
            let outcome = Outcome::of_files(&[variant]).unwrap();
            assert_eq!(outcome.observed, Outcome::of_text(&text).observed, "variant {index}");
            assert_eq!(outcome.evidence().unreadable, 0, "variant {index}");
        }
    }
}

#[test]
fn a_log_may_have_prefixes_and_both_kinds_of_line() {
    let text = format!("{LOG_2_6}\n***** SERVER RESTARTED *****\n[pod/db-0/mongod] {}", logged(1, 1, 0));
    let outcome = Outcome::of_text(&text);
    assert_eq!((outcome.evidence().operations, outcome.evidence().unreadable), (8, 0));
}

#[test]
fn overlapping_inputs_count_once_and_different_members_add_up() {
    let record = |line: fn(u64, u64, u64) -> String, range: std::ops::Range<u64>, lag: u64| -> String {
        range.map(|n| line(n * 100 + lag, n, if n % 10 == 0 { 200 } else { 0 })).collect()
    };
    let log = record(logged, 0..100, 0);
    let slow_only: String = log.split_inclusive('\n').step_by(10).collect();
    let profile = record(profiled, 0..100, 2);
    for (first, second, expected) in [
        (&log, &log, [100, 0]),
        (&log, &record(logged, 50..150, 0), [100, 50]),
        (&log, &record(logged, 0..100, 7), [100, 100]),
        (&profile, &log, [100, 0]),
        (&slow_only, &profile, [10, 90]),
    ] {
        let outcome = Outcome::of_files(&[first.as_bytes(), second.as_bytes()]).unwrap();
        let evidence = &outcome.reading.evidence;
        assert_eq!([evidence[0].operations, evidence[1].operations], expected);
        assert_eq!(evidence[1].repeated, 100 - expected[1]);
        assert_eq!(outcome.gaps().contains("with an earlier input"), expected[1] < 100);
    }
    assert_eq!(
        Outcome::of_text(&logged(1, 1, 0).repeat(3)).observed.len(),
        3,
        "one input never repeats itself"
    );
}
