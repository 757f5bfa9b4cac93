//! A transcript is a plan, a line of `====`, and commands, each with its route and its first keys.
//!
//! `UPDATE_GOLDEN=1` writes the routes anew, so that a change shows as a diff.

use std::fmt::Write;
use std::fs;

use dynaport_layout::route::{Method, Route, SortRange};
use dynaport_mql::Operation;
use dynaport_mql::raw::Doc;

use super::{operation, planned};
use crate::support::bson;

const SHOWN_KEYS: usize = 4;

fn keys(route: &Route) -> Vec<String> {
    let of_method = |method: &Method| match method {
        Method::Scan => Vec::new(),
        Method::Get(keys) => keys.iter().map(ToString::to_string).collect(),
        Method::Query(ranges) => Vec::from_iter(ranges.iter().map(|range| {
            let sort = match &range.sort {
                SortRange::All => String::new(),
                SortRange::BeginsWith(prefix) => format!(", $sk begins with {prefix:?}"),
                SortRange::Between(low, high) => format!(", $sk from {low:?} to {high:?}"),
            };
            format!("$pk {:?}{sort}", range.partition)
        })),
    };
    route.accesses.iter().flat_map(|access| of_method(&access.method)).collect()
}

fn replay(transcript: &str) -> String {
    let (plan, cases) = transcript.split_once("====\n").expect("a line of ====");
    let (table, mut replayed) = (planned(plan), format!("{plan}====\n"));
    for case in cases.trim().split("\n\n") {
        let asked = case.split("\n---").next().unwrap();
        let command = String::from_iter(asked.lines().filter(|line| !line.starts_with('#')));
        let route = table.route(&operation(&command));
        write!(replayed, "\n{asked}\n---\n{route}").unwrap();
        keys(&route).iter().take(SHOWN_KEYS).for_each(|key| writeln!(replayed, "{key}").unwrap());
    }
    replayed
}

#[test]
fn routes_are_as_the_transcripts_say() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format/route/transcripts");
    for file in fs::read_dir(folder).unwrap() {
        let path = file.unwrap().path();
        let recorded = fs::read_to_string(&path).unwrap();
        let replayed = replay(&recorded);
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            fs::write(&path, &replayed).unwrap();
            continue;
        }
        for (recorded, replayed) in recorded.split("\n\n").zip(replayed.split("\n\n")) {
            assert!(recorded == replayed, "{}:\n{recorded}\n\nis now\n\n{replayed}", path.display());
        }
    }
}

#[test]
fn a_fan_out_past_the_limits_becomes_a_scan() {
    let table = planned("partition_key = ['a', 'b']");
    let numbers = |count: usize| format!("{:?}", Vec::from_iter(0..count));
    let listed = |a, b| format!("{{a: {{$in: {}}}, b: {{$in: {}}}}}", numbers(a), numbers(b));
    let branched = |count: usize| {
        format!("{{$or: [{}]}}", String::from_iter((0..count).map(|a| format!("{{a: {a}, b: 0}},"))))
    };
    let find = |filter: String| -> Operation { operation(&format!("{{find: 'orders', filter: {filter}}}")) };
    let ranges = |filter| keys(&table.route(&find(filter))).len();

    assert_eq!([ranges(listed(100, 100)), ranges(listed(100, 101))], [10_000, 0]);
    assert_eq!([ranges(branched(1000)), ranges(branched(1001))], [1000, 0]);
    assert_eq!(ranges(format!("{{$or: [{}, {}]}}", listed(100, 60), listed(60, 100))), 0);
    assert_eq!(table.route(&find(listed(5000, 5000))).accesses[0].method, Method::Scan);
}

#[test]
fn explain_promises_every_write_only_where_no_document_can_move_within_the_read() {
    let table = planned(
        "partition_key = ['_id']
        index = [{name = 'i', definition = '{key: {a: 1, b: 1}}', storage = 'entries', partition_key = ['a'], sort_key = ['b']}]",
    );
    let explain = |options: &str| {
        let command = bson(&format!("{{find: 'orders', {options}}}"));
        table
            .explain(Doc::parse(&command).unwrap(), &Default::default(), Default::default())
            .unwrap()
            .remove(0)
    };
    for (filter, sees_all) in [
        ("{}", true),
        ("{a: 1, b: 2}", true),
        ("{a: 1}", false),
        ("{a: {$in: [1, 2]}, b: 2}", false),
        ("{$or: [{a: 1, b: 2}, {a: 2, b: 1}]}", false),
    ] {
        let promise = explain(&format!("filter: {filter}")).consistency;
        assert_eq!(promise.contains("sees every write"), sees_all, "{filter}: {promise}");
    }
    assert!(explain("hint: 'i'").boto3.contains("untranslated(\"the order"));
}
