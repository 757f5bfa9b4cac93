//! Expressions, projections and pipelines give mongod's bytes, in mongod's order, or mongod's error code.

mod corners;
mod grammar;
mod oracle;

use dynaport_mql::pipeline::{ACCUMULATORS, Budget, REFUSED_STAGES, STAGES};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, Expression};
use dynaport_testkit::seeds;
use grammar::{Grammar, SOURCE};
use oracle::{Memory, Oracle, parsed};

/// So many for each of the test's seeds.
fn grammars(count: u64) -> impl Iterator<Item = Grammar> {
    seeds().flat_map(move |seed| seed * count..(seed + 1) * count).map(Grammar::new)
}

fn as_given(_: &mut [DocBuf]) {}

fn in_any_order(answer: &mut [DocBuf]) {
    answer.sort_by(|a, b| a.as_bytes().cmp(b.as_bytes()));
}

fn evaluating(expression: &str, doc: &str, options: &str) -> String {
    format!(
        "{{aggregate: 1, pipeline: [{{$documents: {{$literal: [{doc}]}}}}, {{$project: {{r: {expression}}}}}], cursor: {{}}{options}}}"
    )
}

fn aggregating(stages: &str, options: &str) -> String {
    format!(r#"{{aggregate: "c", pipeline: [{stages}], cursor: {{batchSize: 100000}}{options}}}"#)
}

/// Now and then, a collation that ignores case.
fn options(grammar: &mut Grammar) -> &'static str {
    if grammar.chance.u8(..5) == 0 { r#", collation: {locale: "en", strength: 2}"# } else { "" }
}

fn fill(oracle: &mut Oracle, grammar: &mut Grammar) {
    for (name, count) in [("c", 8), ("other", 5)] {
        let documents =
            Vec::from_iter((0..count).map(|id| grammar.expand(&format!("{{_id: {id}, <fields>}}"))));
        oracle.fill(name, &documents);
    }
}

#[test]
fn expressions() {
    let mut oracle = Oracle::start();
    for mut grammar in grammars(20) {
        for template in [grammar.alternatives("expression"), grammar.alternatives("malformed")].concat() {
            let expression = grammar.expand(&template);
            let command = evaluating(&expression, &grammar.take_operands(), options(&mut grammar));
            oracle.compare(&template, &command, as_given);
        }
    }
    oracle.finish();
}

#[test]
fn operators_with_the_wrong_arguments() {
    let mut oracle = Oracle::start();
    for operator in Expression::operators() {
        for arguments in
            ["[]", r#""$a""#, r#"["$a", "$a"]"#, r#"["$a", "$a", "$a", "$a", "$a"]"#, "{}", "{other: 1}"]
        {
            let command = evaluating(&format!("{{{operator}: {arguments}}}"), "{a: null}", "");
            if operator != "$rand" {
                oracle.compare(operator, &command, as_given);
            }
        }
    }
    oracle.finish();
}

#[test]
fn projections() {
    let mut oracle = Oracle::start();
    for mut grammar in grammars(6) {
        fill(&mut oracle, &mut grammar);
        for template in grammar.alternatives("projection").iter().flat_map(|template| [template; 8]) {
            let command =
                grammar.expand(&format!(r#"{{find: "c", filter: <filter>, projection: {template}}}"#));
            oracle.compare(template, &command, as_given);
        }
    }
    oracle.finish();
}

#[test]
fn stages() {
    let mut oracle = Oracle::start();
    for mut grammar in grammars(6) {
        fill(&mut oracle, &mut grammar);
        let kinds = [
            ("ordered", 4, as_given as fn(&mut _)),
            ("unordered", 8, in_any_order),
            ("malformed_stage", 1, in_any_order),
        ];
        for (rule, times, arrange) in kinds {
            for template in grammar.alternatives(rule).iter().flat_map(|template| vec![template; times]) {
                let command = aggregating(&grammar.expand(template), options(&mut grammar));
                oracle.compare(template, &command, arrange);
            }
        }
    }
    oracle.finish();
}

#[test]
fn the_grammar_has_every_operator_and_stage() {
    let names = Expression::operators().chain(STAGES.iter().chain(ACCUMULATORS).copied());
    assert_eq!(Vec::from_iter(names.filter(|name| !SOURCE.contains(&format!("{{{name}: ")))), [""; 0]);
}

#[test]
fn what_is_refused_is_named_and_exists_in_mongodb() {
    let (mut oracle, mut unknown) = (Oracle::start(), Vec::new());
    let expressions =
        Expression::REFUSED.iter().map(|name| (name, format!("{{$set: {{r: {{{name}: 1}}}}}}")));
    for (name, stage) in REFUSED_STAGES.iter().map(|name| (name, format!("{{{name}: 1}}"))).chain(expressions)
    {
        let command = aggregating(&stage, "");
        let error = Memory::default().run(&command, Budget::new(0)).unwrap_err();
        assert!(error.code == Code::NotImplemented && error.message.contains(name), "{name}: {error}");
        let is_unknown = |error: Error| [Code(40324), Code::InvalidPipelineOperator].contains(&error.code);
        unknown.extend(oracle.ask(&command).is_err_and(is_unknown).then_some(*name));
    }
    assert_eq!(unknown, [""; 0]);
}

#[test]
fn only_stages_that_cannot_stream_run_out_of_memory() {
    let run = |stage: &str| {
        let many = r#"{$documents: {$map: {input: {$range: [0, 5000]}, in: {n: "$$this"}}}}"#;
        let command = aggregating(&format!("{many}, {stage}"), "");
        Memory::default().run(&command, Budget::new(20_000))
    };
    let holding = [
        ("$sort", "{$sort: {n: -1}}"),
        ("$group", r#"{$group: {_id: "$n"}}"#),
        ("$group", r#"{$group: {_id: 1, all: {$push: "$n"}}}"#),
        ("$facet", "{$facet: {all: [{$skip: 1}]}}"),
        ("$sample", "{$sample: {size: 4000}}"),
    ];
    for (name, stage) in holding {
        let error = run(stage).unwrap_err();
        assert!(error.code.0 == 292 && error.message.starts_with(name), "{stage}: {error}");
    }
    let streaming = [
        ("{$sort: {n: -1}}, {$skip: 2}, {$limit: 1}", "{n: 4997}"),
        (r#"{$group: {_id: 1, most: {$max: "$n"}}}"#, "{_id: 1, most: 4999}"),
        (r#"{$facet: {all: [{$count: "n"}]}}"#, "{all: [{n: 5000}]}"),
    ];
    for (stages, expected) in streaming {
        assert_eq!(run(stages).unwrap(), [parsed(expected)]);
    }
}
