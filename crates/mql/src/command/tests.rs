use std::time::Duration;

use super::*;
use crate::raw::DocBuf;
use crate::{Code, json};

fn document(fields: &str) -> DocBuf {
    DocBuf::parse(json::parse_document(&format!("{{{fields}}}")).unwrap()).unwrap()
}

fn parse(fields: &str) -> Result<Command> {
    Command::parse_shorthand("test", document(fields).as_doc())
}

#[test]
fn a_read_accepts_lag_only_if_it_says_so_and_needs_nothing_newer() {
    const SECONDARY: &str = "$readPreference: {mode: 'secondary'}";
    for (options, expected) in [
        (String::new(), false),
        ("readConcern: {level: 'available'}".into(), true),
        ("$readPreference: {mode: 'primaryPreferred'}".into(), false),
        (SECONDARY.into(), true),
        (format!("{SECONDARY}, readConcern: {{level: 'majority'}}"), true),
        (format!("{SECONDARY}, readConcern: {{level: 'linearizable'}}"), false),
        (format!("{SECONDARY}, readConcern: {{afterClusterTime: Timestamp(1, 1)}}"), false),
        (format!("{SECONDARY}, autocommit: false"), false),
    ] {
        for read in ["find: 'c'", "count: 'c'", "distinct: 'c', key: 'a'", "aggregate: 'c', pipeline: []"] {
            let statements = parse(&format!("{read}, {options}")).unwrap().statements();
            assert_eq!(statements[0].1.accepts_lag(), expected, "{read}, {options}");
        }
    }
    let write = parse(&format!("findAndModify: 'c', remove: true, {SECONDARY}")).unwrap();
    assert!(!write.statements()[0].1.accepts_lag());
}

#[test]
fn a_cache_older_than_the_staleness_bound_makes_a_read_strong() {
    let find = document("find: 'c', $readPreference: {mode: 'nearest', maxStalenessSeconds: 90}");
    let accepts_lag = |seconds| {
        let mut envelope = Envelope::parse(&reads::FIND, "test", find.as_doc(), &[]).unwrap();
        envelope.cache_age = Some(Duration::from_secs(seconds));
        envelope.open().unwrap().statements()[0].1.accepts_lag()
    };
    assert_eq!([89, 90].map(accepts_lag), [true, false]);
}

#[test]
fn an_explain_takes_its_read_preference_from_either_level_and_the_access_of_its_statement() {
    let explained = |fields: &str| match parse(fields).unwrap().body {
        Body::Explain(explain) => explain,
        other => panic!("{other:?}"),
    };
    let outer = explained("explain: {find: 'c'}, $readPreference: {mode: 'secondary'}");
    assert!(outer.statement.query().unwrap().accepts_lag && outer.access == Access::Read);
    assert_eq!(explained("explain: {aggregate: 'c', pipeline: [{$out: 'd'}]}").access, Access::Write);
    for inner in ["ping: 1", "explain: {find: 'c'}"] {
        assert_eq!(parse(&format!("explain: {{{inner}}}")).unwrap_err().code, Code::BadValue);
    }
}

#[test]
fn every_refused_option_is_refused_by_name_unless_it_is_false() {
    for spec in COMMANDS {
        let nested = spec.options.nested.iter().map(|(owner, options)| (Some(*owner), options));
        for (owner, options) in [(None, &spec.options)].into_iter().chain(nested) {
            for option in options.refused {
                let check = |value: bool| {
                    let field = format!("{option}: {value}");
                    let field = owner.map_or(field.clone(), |owner| format!("{owner}: [{{{field}}}]"));
                    let command = document(&format!("{}: 'c', {field}", spec.name()));
                    Envelope::parse(spec, "test", command.as_doc(), &[]).unwrap().check()
                };
                let error = check(true).unwrap_err();
                assert!(error.code == Code::NotImplemented && error.message.contains(option), "{error}");
                assert_eq!(check(false), Ok(()));
            }
        }
    }
}

#[test]
fn an_operator_is_found_refused_behind_values_that_do_not_parse() {
    let refusal = |fields: &str| {
        let (_, statement) = parse(fields).unwrap().statements().remove(0);
        statement.refusal().map(|error| error.message.replace("dynaport does not support ", ""))
    };
    let masked = "{$set: {day: {$dateTrunc: {date: '$v', unit: 'v1', nonsense: 1}}}}";
    for (fields, expected) in [
        (
            "find: 'c', filter: {a: {$size: 'v1'}, $expr: {$toHashedIndexKey: 1}}".into(),
            Some("the expression $toHashedIndexKey"),
        ),
        ("find: 'c', filter: {a: {$size: 'v1'}, b: {$eq: 1}}".into(), None),
        ("find: 'c', filter: {a: {$eq: {$toHashedIndexKey: 1}}}, sort: {$natural: -1}".into(), None),
        (format!("aggregate: 'c', pipeline: [{masked}, {{$search: {{}}}}]"), Some("the stage $search")),
        (
            format!("aggregate: 'c', pipeline: [{{$facet: {{a: [{masked}, {{$queryStats: {{}}}}]}}}}]"),
            Some("the stage $queryStats"),
        ),
        (
            "update: 'c', updates: [{q: {}, u: [{$set: {a: '$$unbound', b: {$toHashedIndexKey: '$v'}}}]}]"
                .into(),
            Some("the expression $toHashedIndexKey"),
        ),
        (
            "aggregate: 'c', pipeline: [{$set: {a: '$$unbound', b: {$literal: {$toHashedIndexKey: 1}}}}]"
                .into(),
            None,
        ),
        (
            "count: 'c', query: {$expr: {$eq: ['$$unbound', '$$USER_ROLES.role']}}".into(),
            Some("the variable $$USER_ROLES"),
        ),
    ] {
        let fields: String = fields;
        assert_eq!(refusal(&fields).as_deref(), expected, "{fields}");
    }
}
