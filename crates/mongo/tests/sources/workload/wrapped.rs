//! Logs as containers, clouds, rotation and MongoDB's own commands and settings leave them.

use bson::doc;
use dynaport_testkit::Mongod;
use serde_json::json;

use super::forms::logged;
use super::*;

const TEXT: &str = "I COMMAND  [conn1] command shop.orders command: find { find: \"orders\", filter: { n: 1 } } nreturned:1 0ms";

#[track_caller]
fn assert_reads_as(text: &str, expected: &Outcome) {
    let windows =
        format!("\u{FEFF}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [Vec::from(text), windows] {
        let outcome = Outcome::of_files(&[&bytes]).unwrap_or_else(|error| panic!("{error}: {text:.500}"));
        assert_eq!(
            (outcome.transcript(), outcome.evidence().unreadable),
            (expected.transcript(), 0),
            "{text:.500}"
        );
    }
}

#[test]
fn a_log_reads_the_same_in_every_envelope() {
    let json_lines = [1, 2].map(|n| logged(n, n, 0).trim().to_owned());
    let text_lines = [1, 2].map(|n| format!("2019-06-18T12:00:0{n}.000+0000 {TEXT}"));
    for lines in [&json_lines, &text_lines] {
        let plain = Outcome::of_text(&lines.join("\n"));
        assert_eq!(plain.observed.len(), 2);
        let each = |wrap: &dyn Fn(&str) -> String| lines.each_ref().map(|line| wrap(line) + "\n").concat();
        let all = |wrap: &dyn Fn(&str) -> Value| Value::from_iter(lines.iter().map(|line| wrap(line)));
        let by_line = [
            each(&|line| json!({"log": format!("{line}\n"), "stream": "stdout"}).to_string()),
            each(&|line| json!({"MESSAGE": line, "_PID": "7"}).to_string()),
            each(&|line| json!({"message": json!({"log": line}).to_string()}).to_string()),
            each(&|line| format!("mongo-1  | {line}")),
            each(&|line| format!("[pod/mongo-0/mongod] 2024-01-02T03:04:05.123456789Z {line}")),
            each(&|line| {
                format!(
                    "2024-01-02T03:04:05Z stdout P {}\n2024-01-02T03:04:05Z stdout F {}",
                    &line[..70],
                    &line[70..]
                )
            }),
            each(&|line| {
                format!("EVENTS\t1704164645000\t{line}{}", if line.starts_with('{') { "\t17" } else { "" })
            }),
            format!(
                "@timestamp,@message\n{}",
                each(&|line| format!("2024-01-02 03:04:05.000,\"{}\"", line.replace('"', "\"\"")))
            ),
            format!(
                "{{\n  totalLinesWritten: Long('9'),\n  log: [\n{}    ... 7 more items\n  ],\n  ok: 1\n}}",
                each(&|line| format!("    '{line}',"))
            ),
        ];
        let whole = [
            json!({"events": all(&|line| json!({"timestamp": 1, "message": line}))}),
            json!({"results": all(&|line| json!([{"field": "@message", "value": line}]))}),
            all(&|line| json!({"textPayload": line})),
            all(
                &|line| json!({"jsonPayload": serde_json::from_str(line).unwrap_or(json!({"message": line}))}),
            ),
            all(&|line| line.into()),
        ];
        let whole = whole.iter().flat_map(|value| [format!("{value}"), format!("{value:#}")]);
        by_line.into_iter().chain(whole).for_each(|text| assert_reads_as(&text, &plain));
    }
}

#[test]
fn long_lines_and_long_envelopes_are_read_whole() {
    let long = logged(1, 1, 0)
        .replace("\"nreturned\"", &format!("\"pad\":\"{}\",\"nreturned\"", "x".repeat(40_000)));
    let pieces = long
        .as_bytes()
        .chunks(16_384)
        .map(|piece| json!({"log": str::from_utf8(piece).unwrap()}).to_string() + "\n");
    assert_reads_as(&pieces.collect::<String>(), &Outcome::of_text(&long));
    let events = json!({"events": vec![json!({"message": long}); 30]});
    for text in [format!("{events}"), format!("{events:#}")] {
        assert_reads_as(&text, &Outcome::of_text(&long.repeat(30)));
    }
}

#[test]
fn times_without_a_year_keep_their_distance_over_new_year() {
    let (_, message) = TEXT.split_once("  ").unwrap();
    for text in [
        format!("Tue Dec 31 23:59:59.000 {TEXT}\nWed Jan  1 00:00:01.000 {TEXT}"),
        format!(
            "Dec 31 23:59:59 db1 mongod.27017[812]: {message}\nJan  1 00:00:01 db1 mongod.27017[812]: {message}"
        ),
    ] {
        let outcome = Outcome::of_text(&text);
        assert_eq!(outcome.evidence().last.unwrap() - outcome.evidence().first.unwrap(), 2000, "{text}");
    }
}

#[test]
fn a_redacted_log_keeps_its_collections() {
    let outcome = Outcome::of_text(
        &logged(1, 1, 0).replace("\"orders\"", "\"###\"").replace("\"n\":1", "\"n\":\"###\""),
    );
    assert_eq!(outcome.transcript(), ["1 1 find: orders, filter: {n: ###}"]);
}

#[tokio::test]
async fn rotated_logs_are_one_record_and_nothing_in_them_counts_twice() {
    let hours = |hours: std::ops::Range<u64>| {
        String::from_iter(
            hours.flat_map(|hour| [0, 1].map(|half| logged(hour * 3_600_000 + half * 1_800_000, hour, 0))),
        )
        .into_bytes()
    };
    let files: [(&str, &[u8]); 7] = [
        ("mongod.log", &[vec![0; 2 << 20], hours(20..25)].concat()),
        ("mongod.log.1", &hours(10..20)),
        ("mongod.log.1.gz", &gzip(&hours(10..20))),
        ("old/mongod.log.2024-01-02T03-04-05", &hours(0..10)),
        ("mongod.log.3", b""),
        ("diagnostic.data/metrics.interim", b"?"),
        ("other.log", b"Hello"),
    ];
    let (loose, zipped) = (folder(&files), folder(&[("logs.zip", &crate::packed::zip(&files))]));
    for input in [loose.path().to_owned(), zipped.path().join("logs.zip")] {
        let outcome = Outcome::of(&[input]).await.unwrap();
        assert_eq!(outcome.observed.len(), 50);
        assert_mentions(
            &outcome.gaps(),
            &["no log or profile was found in `other.log`;", "shares 20 entries"],
        );
        assert!(!outcome.gaps().contains("record a whole day"), "{}", outcome.gaps());
    }
}

#[tokio::test]
async fn the_reply_to_get_log_is_a_log() {
    let server = Mongod::start();
    let client = connect(&server).await;
    client.database("shop").run_command(doc! { "profile": 0, "slowms": -1 }).await.unwrap();
    client
        .database("shop")
        .run_command(doc! { "find": "orders", "filter": { "customer": "it's" } })
        .await
        .unwrap();
    let reply = client.database("admin").run_command(doc! { "getLog": "global" }).await.unwrap();
    let text = json::to_canonical(dynaport_mql::raw::Doc::parse(&reply.to_vec().unwrap()).unwrap().into());
    let outcome =
        Outcome::of(&[folder(&[("reply.json", text.as_bytes())]).path().join("reply.json")]).await.unwrap();
    assert_eq!(outcome.transcript(), ["1 0 find: orders, filter: {customer: it's}"]);
}
