use dynaport_mql::{Command, Namespace, Operation};

use super::*;
use crate::Interpretation;

const ONCE: Counts = Counts { executions: 1, measured: 1, documents: 2, upserted: 0 };

fn document(text: &str) -> DocBuf {
    DocBuf::parse(json::parse_document(text).unwrap()).unwrap()
}

fn operation(command: &DocBuf) -> Operation {
    Interpretation::of(&Namespace::new("db", "c"), command.as_doc()).unwrap().operation().unwrap()
}

fn shape(command: &str) -> RecordedShape {
    let command = Command::parse_shorthand("db", document(command).as_doc()).unwrap();
    let (namespace, statement) = command.statements().remove(0);
    RecordedShape::of_statement(namespace, &statement, &command.options)
}

fn mask(command: &str) -> DocBuf {
    shape(command).command
}

fn add(recording: &mut Recording, command: &str) {
    recording.add(shape(command), ONCE);
}

#[test]
fn a_command_keeps_its_shape_and_loses_its_values() {
    let mut recording = Recording::default();
    for command in [
        "{find: 'c', filter: {limit: 777, a: {$in: ['secret', 'x']}, b: null}, sort: {b: -1}, limit: 20, comment: 'secret'}",
        "{find: 'c', filter: {a: /^secret/, b: {$regex: 'secret'}, c: {$exists: 0}}, projection: {a: 777}}",
        "{count: 'c', query: {$or: [{a: {$gt: 777, $lt: 7777}}, {b: {c: ['secret']}}]}, $readPreference: {mode: 'nearest', tags: [{a: 'secret'}]}}",
        "{count: 'c', query: {d: 1}, readConcern: {level: 'available'}}",
        "{count: 'c', readConcern: {afterClusterTime: Timestamp(777, 1)}, $readPreference: {mode: 'nearest'}}",
        "{distinct: 'c', key: 'a', query: {_id: ObjectId('777777777777777777777777')}}",
        "{aggregate: 'c', pipeline: [{$match: {a: '$secret'}}, {$group: {_id: '$secret', n: {$sum: 777}}}], let: {a: 'secret'}}",
        "{update: 'c', updates: [{q: {a: 'secret'}, u: {$set: {a: 'secret 2', b: {secret: 1}}, $inc: {n: 777}}}], autocommit: false}",
        "{update: 'c', updates: [{q: {a: 'secret'}, u: {$set: {a: 'secret'}, $inc: {n: 777.5}}, multi: true}]}",
        "{update: 'c', updates: [{q: {}, u: [{$set: {a: '$$given'}}], c: {given: 'secret'}}]}",
        "{findAndModify: 'c', query: {a: true}, update: {secret: 'secret'}, upsert: true}",
        "{delete: 'c', deletes: [{q: {$where: 'secret'}, limit: 1}]}",
        "{insert: 'c', documents: [{secret: 1}], comment: 'secret'}",
    ] {
        let (before, after) = (operation(&document(command)), operation(&mask(command)));
        assert_eq!((after.to_string(), after.change), (before.to_string(), before.change));
        add(&mut recording, command);
    }
    let text = recording.to_string();
    assert!(!text.contains("secret") && !text.contains("777"), "{text}");
    assert_eq!(text.parse::<Recording>().unwrap(), recording);
}

#[test]
fn a_refusal_is_kept_without_the_value_that_it_quotes() {
    let mut recording = Recording::default();
    let refused = shape("{find: 'c'}").refused_for(Some(r#"dynaport does not support this "form": secret"#));
    recording.add(refused, ONCE);
    let group = document("{group: {ns: 'c', cond: {a: 'secret'}}}");
    recording.add(RecordedShape::of_refused_command("db", group.as_doc(), None).unwrap(), ONCE);
    let text = recording.to_string();
    assert!(!text.contains("secret") && text.contains("the command `group`"), "{text}");
    assert_eq!(text.parse::<Recording>().unwrap(), recording);
}

#[test]
fn a_line_with_no_refusal_shows_it_by_its_options_and_operators() {
    for (command, expected) in [
        ("{find: 'c', returnKey: true}", "`returnKey`"),
        (
            "{update: 'c', updates: [{q: {}, u: [], upsertSupplied: true}], autocommit: false}",
            "`upsertSupplied`",
        ),
        (
            "{aggregate: 'c', pipeline: [{$sample: {size: '$v'}}, {$listSampledQueries: {}}]}",
            "$listSampledQueries",
        ),
    ] {
        let found = Interpretation::of(&Namespace::new("db", "c"), document(command).as_doc()).unwrap();
        assert!(found.refusal.is_some_and(|refusal| refusal.contains(expected)), "{command}");
    }
}

#[test]
fn the_bounds_of_an_index_are_masked_and_stay_apart() {
    let masked = mask("{find: 'c', hint: 'a_1', min: {a: 'secret'}, max: {a: 'private'}}");
    let bound = |name| masked.as_doc().get(name).unwrap().as_document().unwrap().get("a").unwrap();
    let (min, max) = (bound("min").as_str().unwrap(), bound("max").as_str().unwrap());
    assert!(min < max && min != "secret" && max != "private", "{min} {max}");
}

#[test]
fn a_line_of_format_1_that_only_notes_a_bound_opens() {
    let found = Interpretation::of(&Namespace::new("db", "c"), document("{find: 'c', min: true}").as_doc());
    assert_eq!(found.unwrap().refusal, None);
}

#[test]
fn a_range_of_dates_keeps_about_its_width_and_whether_it_starts_at_midnight() {
    let find = |from: &str, until: &str| {
        format!("{{find: 'c', filter: {{at: {{$gte: ISODate('{from}Z'), $lt: ISODate('{until}Z')}}}}}}")
    };
    let recorded = |from, until| mask(&find(from, until));
    assert_eq!(
        recorded("2019-05-07T00:00:00", "2019-05-08T00:00:00"),
        document(&find("2024-01-01T00:00:00", "2024-01-02T00:00:00"))
    );
    assert_eq!(
        recorded("2019-05-07T13:14:15", "2019-05-13T13:14:15"),
        document(&find("2024-01-01T00:00:30", "2024-01-08T00:00:30"))
    );
}

#[test]
fn shapes_past_the_limit_are_only_counted() {
    let mut recording = Recording::default();
    for number in (0..MAX_SHAPES + 3).chain([0]) {
        add(&mut recording, &format!("{{find: 'c', filter: {{field{number}: {number}}}}}"));
    }
    let shapes = recording.shapes();
    assert_eq!((shapes.len(), shapes[0].1.executions, recording.uncounted), (MAX_SHAPES, 2, 3));
}

#[test]
fn a_damaged_recording_is_refused_at_its_line_or_read_as_far_as_it_goes() {
    let mut recording = Recording::default();
    add(&mut recording, "{find: 'c', filter: {a: 1}}");
    let text = recording.to_string();
    for cut in 0..text.len() - 1 {
        let kept = &text[..cut];
        match kept.parse::<Recording>() {
            Ok(read) => assert!(read.shapes().is_empty()),
            Err(InvalidRecording(line)) => assert_eq!(line, kept.lines().count().max(1)),
        }
    }
}

#[test]
fn lists_within_lists_are_not_multiplied() {
    let nested = (0..40).fold("1".to_owned(), |inner, _| format!("{{a: {{$in: [{inner}, 1]}}}}"));
    let command = format!("{{find: 'c', filter: {nested}}}");
    assert!(mask(&command).as_bytes().len() < 2 * document(&command).as_bytes().len());
}

#[test]
fn a_regex_keeps_a_prefix_only_if_the_router_sees_one() {
    let masked = |regex| mask(&format!("{{find: 'c', filter: {{a: {regex}}}}}"));
    assert_eq!(["/^.*x/", "/^(a|b)/", "/^a/i"].map(masked), ["/x/"; 3].map(masked));
    assert_eq!(masked("/^abc/s"), masked("/^x/"));
    assert_ne!(masked("/^x/"), masked("/x/"));
}
