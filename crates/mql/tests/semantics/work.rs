//! Evaluation at a document's full size is linear where it can be, and can be interrupted where it cannot.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dynaport_mql::raw::{DocBuf, OwnedValue};
use dynaport_mql::work::{self, Supervisor};
use dynaport_mql::{Code, Collation, Error, Matcher, PartialFilter, Projection, Scope, Sort, Update, json};

use crate::support::{bson, view};

/// Interrupts at so many checkpoints, which is how this file counts work.
fn within<T>(checkpoints: usize, job: impl FnOnce() -> T) -> T {
    let calls = AtomicUsize::new(0);
    let supervisor: Supervisor = Arc::new(move || match calls.fetch_add(1, Relaxed) < checkpoints {
        true => Ok(()),
        false => Err(Error::new(Code::MaxTimeMSExpired, "enough")),
    });
    work::supervised(&supervisor, job)
}

fn list(count: usize, each: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(each)).join(", ")
}

fn numbers(count: usize) -> String {
    list(count, |n| (n * 7919 % count).to_string())
}

/// What is done with a document.
enum Job {
    Project(String),
    Match(String),
    Update(String),
    Sort(&'static str),
}

fn expression(text: &str) -> Job {
    Job::Project(format!("r: {text}"))
}

impl Job {
    fn run(&self, doc: &[u8]) -> Result<DocBuf, Error> {
        let (doc, scope, all) = (view(doc), Scope::default(), Matcher::default());
        let spec = bson(&format!("{{{}}}", self.text()));
        match self {
            Self::Project(_) => Projection::parse(view(&spec), &scope)?.apply(doc, &all),
            Self::Match(_) => Matcher::parse(view(&spec), &scope)?.matches(doc).map(|_| DocBuf::default()),
            Self::Update(_) => Update::parse(view(&spec).into(), None, &scope)?.apply(doc, &all),
            Self::Sort(_) => Sort::parse(view(&spec), &Scope::default())?.key(doc).map(|_| DocBuf::default()),
        }
    }

    fn text(&self) -> &str {
        match self {
            Self::Project(text) | Self::Match(text) | Self::Update(text) => text,
            Self::Sort(text) => text,
        }
    }
}

/// These count no work within, so a quadratic one would show by never ending.
#[test]
fn strings_of_a_documents_size_take_one_pass() {
    let length = 15 << 20;
    let doc = bson(&format!("{{s: '{}1', short: '{}'}}", "0".repeat(length), "a".repeat(400_000)));
    for (text, expected) in [
        ("{$toDecimal: '$s'}", "NumberDecimal('1')".to_string()),
        ("{$toDouble: {$concat: ['+0x', '$s']}}", "1.0".into()),
        ("{$toLong: '$s'}", "NumberLong(1)".into()),
        ("{$indexOfCP: ['$s', '01']}", (length - 1).to_string()),
        ("{$trim: {input: '$s', chars: '0'}}", "'1'".into()),
        ("{$replaceAll: {input: '$s', find: '00', replacement: ''}}", "'1'".into()),
        ("{$size: {$split: ['$short', 'a']}}", "400001".into()),
        (
            "{$last: {$regexFindAll: {input: '$short', regex: 'a'}}}",
            "{match: 'a', idx: 399999, captures: []}".into(),
        ),
    ] {
        let answer = expression(text).run(&doc).unwrap();
        assert_eq!(answer.get("r").map(OwnedValue::from), json::parse_value(&expected).ok(), "{text}");
    }
}

#[test]
fn operators_over_many_values_do_not_compare_each_with_each() {
    const COUNT: usize = 20_000;
    let (values, names) = (numbers(COUNT), list(COUNT, |n| format!("'f{n}'")));
    let fields = |value: &str| list(COUNT, |n| format!("f{n}: {value}"));
    let doc = bson(&format!("{{a: [{values}], o: {{{}}}, big: '{}'}}", fields("1"), "x".repeat(1 << 20)));
    let expressions = [
        "{$setUnion: ['$a', '$a']}",
        "{$setIntersection: ['$a', '$a']}",
        "{$setDifference: ['$a', '$a']}",
        "{$setIsSubset: ['$a', '$a']}",
        "{$setEquals: ['$a', '$a']}",
        "{$sortArray: {input: '$a', sortBy: 1}}",
        "{$minN: {input: '$a', n: 15000}}",
        "{$mergeObjects: ['$o', '$o']}",
        "{$arrayToObject: {$objectToArray: '$o'}}",
        "{$zip: {inputs: ['$a', '$a']}}",
    ];
    let others = [
        Job::Project(format!("o: {{{}}}", fields("0"))),
        Job::Match(format!("a: {{$nin: [{}]}}", list(COUNT, |n| format!("'{n}'")))),
        Job::Match("$jsonSchema: {properties: {a: {uniqueItems: true}}}".into()),
        Job::Match(format!("$jsonSchema: {{properties: {{o: {{required: [{names}]}}}}}}")),
        Job::Update(format!("$addToSet: {{a: {{$each: [{values}]}}}}")),
        Job::Update(format!("$pullAll: {{a: [{values}]}}")),
        Job::Update("$push: {a: {$each: [], $sort: 1}}".into()),
        Job::Sort("big: 1, a: -1"),
    ];
    // Comparing each with each would count 400,000 checkpoints.
    for job in expressions.map(expression).into_iter().chain(others) {
        assert!(within(5_000, || job.run(&doc)).is_ok(), "{:.80}", job.text());
    }
}

#[test]
fn what_is_quadratic_or_worse_can_be_interrupted() {
    const COUNT: usize = 50_000;
    let fields = |each: fn(usize) -> String| list(COUNT, each);
    let doc = bson(&format!(
        "{{a: [{}], objects: [{}], nested: {}1{}, s: '{}', {}}}",
        numbers(COUNT),
        fields(|_| "{}".into()),
        "[{'0': ".repeat(60),
        "}]".repeat(60),
        "é".repeat(COUNT),
        fields(|n| format!("f{n}: 1")),
    ));
    let range = "{$range: [0, 50000]}";
    let jobs = [
        expression("{$filter: {input: '$a', cond: {$in: [-1, '$a']}}}"),
        expression(
            "{$reduce: {input: '$a', initialValue: [], in: {$concatArrays: ['$$value', ['$$this']]}}}",
        ),
        expression(
            "{$reduce: {input: '$a', initialValue: '$$ROOT', in: {$setField: {input: '$$value', field: 'x', value: 1}}}}",
        ),
        expression("{$map: {input: '$a', in: {$arrayElemAt: ['$a', '$$this']}}}"),
        expression("{$map: {input: '$a', in: '$absent'}}"),
        expression("{$regexFindAll: {input: '$s', regex: 'é'}}"),
        // Constants are computed while parsing.
        expression(&format!("{{$add: [{}]}}", fields(|_| "{$size: {$range: [0, 500000]}}".into()))),
        expression(&format!("{{$map: {{input: {range}, in: {{$sum: {range}}}}}}}")),
        Job::Project(fields(|n| format!("r{n}: '$f{n}'"))),
        Job::Project(fields(|n| format!("'objects.r{n}': 1"))),
        Job::Project(fields(|n| format!("f{n}: {{$slice: 1}}"))),
        Job::Match(fields(|n| format!("f{n}: 1"))),
        Job::Match(format!("a: {{$all: [{}]}}", numbers(COUNT))),
        Job::Match(format!("a: {{$elemMatch: {{$bitsAnySet: [{}]}}}}", fields(|_| "100".into()))),
        Job::Match(format!("'nested{}': 2", ".0".repeat(120))),
        Job::Match(format!("$jsonSchema: {{allOf: [{}]}}", fields(|_| "{minProperties: 1}".into()))),
        Job::Update(format!("$rename: {{{}}}", fields(|n| format!("f{n}: 'g{n}'")))),
        Job::Update(format!("$unset: {{{}}}", fields(|n| format!("'objects.$[].f{n}': 1")))),
        Job::Update(format!("$pull: {{objects: {{$or: [{}]}}}}", list(5_000, |n| format!("{{f{n}: 1}}")))),
    ];
    for job in jobs {
        let code = within(200, || job.run(&doc)).map_err(|error| error.code);
        assert_eq!(code.err(), Some(Code::MaxTimeMSExpired), "{:.80}", job.text());
    }
}

#[test]
fn a_regular_expression_that_backtracks_does_not_keep_its_command() {
    let doc = bson(&format!("{{s: '{}!'}}", "a".repeat(60)));
    let job = Job::Match("s: /^(a|aa)+$/".into());
    // It passes two checkpoints before the search.
    assert_eq!(within(2, || job.run(&doc)).unwrap_err().code, Code::MaxTimeMSExpired);
    assert_eq!(job.run(&doc).unwrap_err().code, Code(51156));
}

#[test]
fn a_partial_indexs_filter_is_never_cut_short() {
    let (filter, doc) = (bson("{a: 'last'}"), bson(&format!("{{a: [{}, 'last']}}", numbers(20_000))));
    assert!(within(0, || PartialFilter::parse(view(&filter), &Collation::SIMPLE)
        .unwrap()
        .matches(view(&doc))));
}
