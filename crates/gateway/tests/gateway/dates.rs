//! Random texts read by random formats of `$dateFromString`, beside mongod.

use dynaport_testkit::{Differences, seeds};
use fastrand::Rng;

use crate::socket::{beside_mongod, code, connected, found};

const CASES: usize = 1500;
const DAYS: [&str; 8] = ["Ymd", "dmY", "bdY", "YBd", "Yj", "GVu", "GV", "G"];
const TIMES: [&str; 9] = ["", "H", "HM", "HMS", "HMSL", "HMz", "z", "Z", "M"];
const SEPARATORS: [&str; 7] = ["-", "-", " ", " ", ":", "T", ""];

/// The first is always right.
fn spellings(specifier: char) -> &'static [&'static str] {
    match specifier {
        'Y' | 'G' => &["2024", "2023", "24", "0", "9998", "20245"],
        'm' => &["02", "2", "12", "13", "00"],
        'd' => &["28", "29", "1", "31", "00"],
        'b' | 'B' => &["Feb", "september", "SEPT", "xi", "Febr"],
        'j' => &["059", "0", "365", "366"],
        'V' => &["24", "1", "53", "54", "0"],
        'u' => &["3", "7", "0", "8"],
        'H' => &["23", "5", "00", "24"],
        'M' | 'S' => &["59", "05", "5", "60"],
        'L' => &["123", "5", "05", "1234"],
        'Z' => &["+330", "-60", "60", "+"],
        _ => &[
            "+0530",
            "-08",
            "+5:30",
            "+530",
            "-01:02:03",
            "Z",
            "utc",
            "PDT",
            "CET",
            "GMT+2",
            "(GMT)",
            "+",
            "Asia/Tokyo",
        ],
    }
}

fn case(rng: &mut Rng) -> String {
    let (mut format, mut text) = (String::new(), String::new());
    let mut specifiers =
        Vec::from_iter([rng.choice(DAYS).unwrap(), rng.choice(TIMES).unwrap()].concat().chars());
    if rng.u8(..10) == 0 {
        let at = rng.usize(..specifiers.len());
        specifiers[at] = rng.choice("YmdjGVu".chars().collect::<Vec<_>>()).unwrap();
    }
    for (at, specifier) in specifiers.into_iter().enumerate() {
        let (separator, all) =
            (if at == 0 { "" } else { rng.choice(SEPARATORS).unwrap() }, spellings(specifier));
        format += &format!("{separator}%{specifier}");
        text += if rng.u8(..30) == 0 { rng.choice(["  ", "", "/"]).unwrap() } else { separator };
        text += if rng.bool() { all[0] } else { rng.choice(all).unwrap() };
    }
    let zone = if rng.u8(..5) == 0 { ", timezone: 'America/New_York'" } else { "" };
    format!("{{$dateFromString: {{dateString: '{text}', format: '{format}', onError: 'error'{zone}}}}}")
}

#[tokio::test]
async fn a_format_reads_what_mongods_reads() {
    let (_servers, [mut mongod, mut gateway]) = beside_mongod().await;
    let mut differences = Differences::default();
    for seed in seeds() {
        let (mut rng, mut refused) = (Rng::with_seed(seed), 0);
        for _ in 0..CASES {
            let read = case(&mut rng);
            let command =
                format!("aggregate: 1, cursor: {{}}, pipeline: [{{$documents: [{{date: {read}}}]}}]");
            let [theirs, ours] = [mongod.run(&command).await, gateway.run(&command).await]
                .map(|reply| (code(&reply), found(&reply)));
            // Two words that run together are the name of an unknown zone.
            if ours.0 == 238 {
                refused += 1;
            } else {
                differences.compare(&theirs, &ours, || format!("seed={seed} {read}"));
            }
        }
        assert!(refused < CASES / 50, "seed={seed}: {refused} were refused");
    }
    differences.assert_none();
}

#[tokio::test]
async fn only_a_time_is_joined_to_what_follows_a_space() {
    let (_gateway, mut socket) = connected().await;
    let read = |text| {
        format!("aggregate: 1, cursor: {{}}, pipeline: [{{$documents: [{{date: {{$toDate: '{text}'}}}}]}}]")
    };
    socket.ok(&read("2024-06-15T12:30:45 -06:00")).await;
    assert_ne!(socket.code(&read("2024 -06-15T12:30:45Z")).await, 0);
}
