//! What of the router is too large for a transcript.

use dynaport_mql::Operation;
use dynaport_mql::raw::Doc;
use dynaport_query::explain::explain;
use dynaport_query::route::{Method, Route};

use crate::support::{bson, keys, operation, planned};

#[test]
fn a_fan_out_past_the_limits_becomes_a_scan() {
    let table = planned("partition_key = ['a', 'b']");
    let numbers = |count: usize| format!("{:?}", Vec::from_iter(0..count));
    let listed = |a, b| format!("{{a: {{$in: {}}}, b: {{$in: {}}}}}", numbers(a), numbers(b));
    let branched = |count: usize| {
        format!("{{$or: [{}]}}", String::from_iter((0..count).map(|a| format!("{{a: {a}, b: 0}},"))))
    };
    let find = |filter: String| -> Operation { operation(&format!("{{find: 'orders', filter: {filter}}}")) };
    let ranges = |filter| keys(&Route::new(&table, &find(filter))).len();

    assert_eq!([ranges(listed(100, 100)), ranges(listed(100, 101))], [10_000, 0]);
    assert_eq!([ranges(branched(1000)), ranges(branched(1001))], [1000, 0]);
    assert_eq!(ranges(format!("{{$or: [{}, {}]}}", listed(100, 60), listed(60, 100))), 0);
    assert_eq!(Route::new(&table, &find(listed(5000, 5000))).accesses[0].method, Method::Scan);
}

#[test]
fn explain_promises_every_write_only_where_no_document_can_move_within_the_read() {
    let table = planned(
        "partition_key = ['_id']
        index = [{name = 'i', definition = '{key: {a: 1, b: 1}}', storage = 'entries', partition_key = ['a'], sort_key = ['b']}]",
    );
    let explain = |options: &str| {
        let command = bson(&format!("{{find: 'orders', {options}}}"));
        explain(&table, Doc::parse(&command).unwrap(), &Default::default(), Default::default())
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

#[test]
fn the_longest_pipeline_is_planned_and_printed_on_a_small_stack() {
    let table = planned("partition_key = ['_id']");
    let stages = "{$match: {a: 1}},".repeat(500) + &"{$unwind: '$a'},".repeat(500);
    let command = bson(&format!("{{aggregate: 'orders', pipeline: [{stages}]}}"));
    let explained = explain(&table, Doc::parse(&command).unwrap(), &Default::default(), Default::default());
    assert_eq!(explained.unwrap()[0].plan.matches("$unwind").count(), 500);
}
