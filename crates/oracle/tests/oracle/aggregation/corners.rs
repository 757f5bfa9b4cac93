//! Corners that the grammar's random draws would seldom reach.

use dynaport_mql::pipeline::Budget;

use super::oracle::{Memory, Oracle, parsed};
use super::{aggregating, as_given, evaluating};

fn compare_all(expressions: impl IntoIterator<Item = String>) {
    let mut oracle = Oracle::start();
    for expression in expressions {
        let doc = "{d: ISODate('2024-06-15T12:00:00Z'), unit: 'day', nothing: null}";
        oracle.compare(&expression, &evaluating(&expression, doc, ""), as_given);
    }
    oracle.finish();
}

#[test]
fn numbers_from_text() {
    let (zeros, ones) = ("0".repeat(7000), "1".repeat(40));
    let texts = format!(
        "1.00000000000000000000000000000000099999 -1.0000000000000000000000000000000019 {ones} {zeros}1 1{zeros} \
         1.{zeros} 0.{zeros} 0.{zeros}1 1{zeros}e-7000 1.{ones}e-6150 1.{ones}e-6140 {ones}e6105 0e99999999999 \
         0e-99999 1e6144 1e6145 1e-6176 1e-6177 10e-6177 15e-6177 inf -Infinity nan snan .5 5. . 1e e1 +1 +-1 -0.00 \
         1e+0000000000000000000005 1e-310 0x1 0X1 +0x1 -0x1.8p1 +0x +0x.8 +0x1. +0x1p +0xg -0x0p5 +0x1p99999 \
         +0x1p1023 +0x1p1024 +0x1p-1022 +0x1p-1074 +0x1.8p-1074 +0x1p-1080 +0x1.00000000000008 +0x1.00000000000018 \
         +0x1.00000000000008{zeros}1"
    );
    let conversions = |text| ["$toDecimal", "$toDouble", "$toLong"].map(|to| format!("{{{to}: '{text}'}}"));
    compare_all(texts.split_whitespace().flat_map(conversions));
}

#[test]
fn conversions_to_no_type_and_of_far_dates() {
    let mut all = Vec::new();
    for rest in ["", ", onError: 'failed'"] {
        for (input, to) in [("1", "0"), ("1", "'missing'"), ("null", "0"), ("1", "{type: 0}")] {
            all.push(format!("{{$convert: {{input: {input}, to: {to}{rest}}}}}"));
        }
        for millis in [253402300799999i64, 253402300800000, -62167219200000, -62167219200001, -1, i64::MAX] {
            let date = format!("{{$toDate: NumberLong('{millis}')}}");
            all.push(format!("{{$convert: {{input: {date}, to: 'string'{rest}}}}}"));
        }
    }
    compare_all(all);
}

#[test]
fn spaces_around_a_date() {
    let around = |space: &str| {
        let (date, space) = ("2024-06-15T12:30:45Z", format!("\\u{space}"));
        [
            format!("{{$convert: {{input: '{space}{date}', to: 'date', onError: 'failed'}}}}"),
            format!("{{$convert: {{input: '{date}{space}', to: 'date', onError: 'failed'}}}}"),
            format!("{{$dateFromString: {{dateString: '{space}{date}', format: '%Y-%m-%dT%H:%M:%SZ'}}}}"),
        ]
    };
    compare_all("0000 0009 000b 0020 0085 00a0 00e9 2000 2028 202f 3000 feff".split(' ').flat_map(around));
}

#[test]
fn the_start_of_a_week_for_other_units() {
    let mut all = Vec::new();
    for start in ["null", "'$nothing'", "5", "'someday'", "'mon'"] {
        for (date, unit) in
            [("'$d'", "'day'"), ("'$d'", "'$unit'"), ("ISODate('2024-06-15T12:00:00Z')", "'day'")]
        {
            let rest = format!("unit: {unit}, startOfWeek: {start}");
            all.push(format!("{{$dateTrunc: {{date: {date}, {rest}}}}}"));
            all.push(format!("{{$dateDiff: {{startDate: {date}, endDate: {date}, {rest}}}}}"));
        }
    }
    compare_all(all);
}

#[test]
fn bins_that_overflow() {
    let mut all = Vec::new();
    let mut truncate = |millis: i64, unit: &str, size: i64| {
        let date = format!("{{$toDate: NumberLong('{millis}')}}");
        all.push(format!("{{$dateTrunc: {{date: {date}, unit: '{unit}', binSize: NumberLong('{size}')}}}}"));
    };
    let after_2000 = 1_718_452_800_000;
    for (unit, length) in [("millisecond", 1), ("second", 1000), ("minute", 60_000), ("hour", 3_600_000)] {
        let largest = i64::MAX / length;
        for size in [7, largest / 4 * 3, largest, largest.saturating_add(1), i64::MAX] {
            for millis in [i64::MIN, i64::MIN / 10 * 9, 0, after_2000, i64::MAX] {
                truncate(millis, unit, size);
            }
        }
    }
    for unit in ["day", "week", "month", "quarter", "year"] {
        for size in [100_000_000_000, 100_000_000_001, i64::MAX] {
            truncate(after_2000, unit, size);
        }
    }
    compare_all(all);
}

#[test]
fn strings_at_the_size_limits() {
    const MIB: usize = 1 << 20;
    let mut oracle = Oracle::start();
    oracle.fill("c", &[format!("{{_id: 1, mib: '{}'}}", "x".repeat(MIB))]);
    let parts = |bytes: usize| {
        format!("{}{{$substrBytes: ['$mib', 0, {}]}}", "'$mib', ".repeat(bytes / MIB), bytes % MIB)
    };
    let mut all = Vec::new();
    for bytes in [16 * MIB - 1, 16 * MIB, 125 * MIB, 125 * MIB + 1] {
        all.extend(["''", "null"].map(|last| format!("{{$concat: [{}, {last}]}}", parts(bytes))));
    }
    for copies in [15, 16, 126] {
        all.push(format!(
            "{{$replaceAll: {{input: '{}', find: 'a', replacement: '$mib'}}}}",
            "a".repeat(copies)
        ));
    }
    let longest = parts(16 * MIB - 1);
    for replacement in ["y", "yy"] {
        all.push(format!(
            "{{$replaceOne: {{input: {{$concat: [{longest}]}}, find: 'x', replacement: '{replacement}'}}}}"
        ));
    }
    for year in ["%d", "%Y"] {
        let format = format!("{{$concat: [{}, '{year}']}}", parts(16 * MIB - 3));
        all.push(format!("{{$dateToString: {{date: ISODate('2024-06-15'), format: {format}}}}}"));
    }
    for string in all {
        let stage = format!("{{$project: {{bytes: {{$binarySize: {string}}}}}}}");
        oracle.compare(&stage, &aggregating(&stage, ""), as_given);
    }
    oracle.finish();
}

#[test]
fn zones_that_are_days_away() {
    let uses = [
        "$dateToParts: {date: '$d'",
        "$dateToString: {date: '$d'",
        "$dateToString: {date: '$d', format: '%d %H:%M %z %Z'",
        "$dateFromParts: {year: 2020",
        "$dateFromString: {dateString: '2020-01-01T00:00:00'",
        "$dateTrunc: {date: '$d', unit: 'hour', binSize: 5",
        "$dateTrunc: {date: '$d', unit: 'week'",
        "$dateAdd: {startDate: '$d', unit: 'month', amount: 1",
        "$dateDiff: {startDate: '$d', endDate: ISODate('2024-06-30T12:25:00Z'), unit: 'month'",
    ];
    let in_zone = |zone| uses.map(|start| format!("{{{start}, timezone: '{zone}'}}}}"));
    compare_all(["+99:99", "-99:99", "+96", "-2530"].into_iter().flat_map(in_zone));
}

#[test]
fn positions_and_names_of_fields() {
    let mut oracle = Oracle::start();
    oracle.fill("c", &["{_id: 1, a: 1, b: 2, n: {x: 1, y: 2}, list: [{x: 1, y: 2}]}".into()]);
    for stages in [
        "{$set: {a: {'x.y': 1}}}",
        "{$set: {'a.b': {c: {'x.y': 1}}}}",
        "{$project: {n: {'x.y': 1}}}",
        "{$set: {a: '$$REMOVE'}}, {$set: {a: 5}}",
        "{$set: {a: '$$REMOVE'}}, {$set: {seen: '$$ROOT'}}, {$set: {'a.k': {$type: '$a'}}}",
        "{$set: {z: '$absent', w: 1}}, {$set: {z: 5, w: '$$REMOVE'}}",
        "{$set: {'n.x': '$$REMOVE', 'list.x': '$$REMOVE'}}, {$unset: 'b'}, {$set: {'n.x': 5, 'list.x': 5}}",
        "{$set: {'list.x': '$$REMOVE'}}, {$set: {'list.z': '$list'}}",
        "{$project: {z: '$absent', w: '$a'}}, {$set: {z: 5}}",
        "{$set: {a: '$$REMOVE'}}, {$project: {a: 1, b: 1}}, {$set: {a: 5}}",
        "{$unset: 'a'}, {$set: {a: 5}}",
    ] {
        oracle.compare(stages, &aggregating(stages, ""), as_given);
    }
    oracle.finish();
}

/// The oracle's classic engine gives 0. By default, mongod runs `$group` in its other engine.
#[test]
fn a_groups_average_of_whole_numbers_is_of_their_exact_total() {
    let longs = "{v: NumberLong('9223372036854775807')}, {v: NumberLong('-9223372036854775808')}";
    let stages = format!("{{$documents: [{longs}]}}, {{$group: {{_id: 0, mean: {{$avg: '$v'}}}}}}");
    let answer = Memory::default().run(&aggregating(&stages, ""), Budget::new(1 << 20));
    assert_eq!(answer.unwrap(), [parsed("{_id: 0, mean: -0.5}")]);
}
