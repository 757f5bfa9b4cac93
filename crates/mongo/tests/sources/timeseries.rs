//! Buckets, against the measurements that the server's `find` returns.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Decimal128, Document, Timestamp, bson, doc};
use dynaport_mql::raw::Doc;
use dynaport_testkit::{Mongod, arbitrary, config, shared_data};
use fastrand::Rng;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

const METADATA: &[u8] = br#"{"options": {"timeseries": {"timeField": "t", "metaField": "m"}}}"#;

/// A field whose values drift, stall, jump, vanish and change type, in spells of random length.
struct Signal {
    kind: u8,
    level: i64,
    step: i64,
    jitter: i64,
    absence: f32,
    children: Vec<Signal>,
    /// The chance that a spell ends at any one row.
    restlessness: f32,
}

impl Signal {
    fn new(rng: &mut Rng, depth: u8) -> Self {
        let kind = if depth < 3 && rng.u8(..4) == 0 { rng.u8(19..21) } else { rng.u8(..19) };
        let children =
            (0..if kind >= 19 { rng.u8(..4) } else { 0 }).map(|_| Self::new(rng, depth + 1)).collect();
        let (level, restlessness) = (rng.i64(..) >> rng.u32(..64), [0.0, 0.003, 0.1][rng.usize(..3)]);
        let mut signal = Self { kind, level, step: 0, jitter: 0, absence: 0.0, children, restlessness };
        signal.new_spell(rng);
        signal
    }

    fn new_spell(&mut self, rng: &mut Rng) {
        self.step = [0, 1, -7, 1 << rng.u32(..60)][rng.usize(..4)];
        self.jitter = [0, 0, 3, 1 << rng.u32(..40)][rng.usize(..4)];
        self.absence = [0.0, 0.0, 0.0, 0.3, 1.0][rng.usize(..5)];
    }

    fn next(&mut self, rng: &mut Rng) -> Option<Bson> {
        if rng.f32() < self.restlessness {
            if rng.u8(..4) == 0 { *self = Self::new(rng, 2) } else { self.new_spell(rng) }
        }
        if rng.f32() < self.absence {
            return None;
        }
        self.level = self.level.wrapping_add(self.step.wrapping_mul(1 + rng.i64(0..=self.jitter)));
        let (n, bytes) = (self.level, self.level.to_be_bytes());
        let binary = |bytes: Vec<u8>| Binary { subtype: BinarySubtype::Generic, bytes }.into();
        Some(match self.kind {
            0 => (n as i32).into(),
            1 => n.into(),
            2 => (n as f64).into(),
            3 => ((n % 1_000_000) as f64 / 100.0).into(),
            4 => ((n % 100_000) as f64 / [1.0, 10.0, 1e2, 1e4, 1e8][rng.usize(..5)]).into(),
            5 => f64::from_bits(n as u64).into(),
            6 => [0.0, -0.0, f64::NAN, f64::INFINITY, 1.5][n as usize % 5].into(),
            7 => (n % 3 == 0).into(),
            8 => DateTime::from_millis(n).into(),
            9 => Timestamp { time: (n >> 32) as u32 | 1, increment: n as u32 }.into(),
            10 => {
                ObjectId::from_parts((n >> 24) as u32, [(n >> 60) as u8; 5], [bytes[5], bytes[6], bytes[7]])
                    .into()
            }
            11 => n.to_string().into(),
            12 => ["", "\0a", "a\0", "sixteen letters.", "seventeen letters"][n as usize % 5].into(),
            13 => Bson::JavaScriptCode(format!("f({})", n % 1000)),
            14 => Decimal128::from_bytes((i128::from(n) << (self.jitter % 5 * 16)).to_le_bytes()).into(),
            15 => binary([[0; 8], bytes].concat()),
            16 => binary(bytes.repeat(3)[..n as usize / 50 % 24].to_vec()),
            17 => [Bson::Null, Bson::MinKey, Bson::MaxKey, bson!({}), bson!([])][n as usize / 9 % 5].clone(),
            18 => bson::Regex {
                pattern: format!("^{}", n / 200).try_into().unwrap(),
                options: "i".to_owned().try_into().unwrap(),
            }
            .into(),
            19 => Self::fields(&mut self.children, rng).into(),
            _ => self.children.iter_mut().filter_map(|child| child.next(rng)).collect(),
        })
    }

    fn fields(signals: &mut [Self], rng: &mut Rng) -> Document {
        signals
            .iter_mut()
            .enumerate()
            .filter_map(|(n, signal)| Some((format!("f{n}"), signal.next(rng)?)))
            .collect()
    }
}

fn measurements(seed: u64) -> Vec<Vec<u8>> {
    let rng = &mut Rng::with_seed(seed);
    let mut signals: Vec<_> = (0..rng.u8(1..6)).map(|_| Signal::new(rng, 0)).collect();
    let disorder = [0, 0, 5000][rng.usize(..3)];
    encode((0..rng.i64(1..900)).map(|row| {
        let time = DateTime::from_millis(1_700_000_000_000 + row * 1000 + rng.i64(0..=disorder));
        let mut measurement = doc! { "_id": (seed as i64) << 16 | row, "t": time };
        if seed > 0 {
            measurement.insert("m", doc! { "seed": seed as i64 });
        }
        measurement.extend(Signal::fields(&mut signals, rng));
        measurement
    }))
}

fn assert_same(decoded: Vec<Vec<u8>>, found: Vec<Vec<u8>>) {
    let (decoded, found) = (sorted(decoded), sorted(found));
    let first_missing = |of: &[Vec<u8>], from: &[Vec<u8>]| {
        of.iter()
            .find(|one| from.binary_search(one).is_err())
            .map(|one| Document::from_reader(&one[..]).unwrap())
    };
    assert_eq!(
        first_missing(&found, &decoded),
        None,
        "decoded instead: {:?}",
        first_missing(&decoded, &found)
    );
    assert_eq!(decoded.len(), found.len());
}

#[tokio::test]
async fn random_series_decode_to_the_bytes_that_find_returns() {
    let server = Mongod::start();
    let database = connect(&server).await.database("db");
    let options = doc! { "timeField": "t", "metaField": "m" };
    database.run_command(doc! { "create": "series", "timeseries": options }).await.unwrap();
    for seed in 0..80 {
        // Later inserts append to a compressed bucket, which takes other paths in the server's encoder.
        for batch in measurements(seed).chunks([1000, 1000, 37][seed as usize % 3]) {
            insert(&database, "series", batch).await;
        }
    }
    let dump = folder(&[]);
    run_tool("mongodump", &server, &["--out", dump.path().to_str().unwrap()]);
    let dumped = contents(&dump).await.unwrap().remove("db.series").unwrap();
    let live = open(server.uri()).await.unwrap();
    assert!(bytes_of(&records(&live, "db.series", None).await) == dumped);
    assert_resumes(&live, "db.series", dumped.len() / 3).await;
    assert_resumes(&open(&dump).await.unwrap(), "db.series", dumped.len() / 3).await;
    assert_same(dumped, find(&database, "series").await);
}

#[tokio::test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
async fn published_uncompressed_buckets_decode_to_the_bytes_that_find_returns() {
    let dump = shared_data().join("dumps/ts_dump");
    let server = Mongod::start();
    run_tool("mongorestore", &server, &["--nsInclude", "timeseries_test.*", dump.to_str().unwrap()]);
    let found = find(&connect(&server).await.database("timeseries_test"), "foo_ts").await;
    assert_same(contents(&dump).await.unwrap().remove("timeseries_test.foo_ts").unwrap(), found);
}

fn dump_of(bucket: Document) -> tempfile::TempDir {
    folder(&[("db/s.metadata.json", METADATA), ("db/system.buckets.s.bson", &bucket.to_vec().unwrap())])
}

#[tokio::test]
async fn uncompressed_columns_may_skip_rows_but_not_outlast_the_times() {
    let (first, second) = (DateTime::from_millis(1), DateTime::from_millis(2));
    let bucket = |version: i32, values: Document| {
        let data = doc! { "v": values, "t": { "0": first, "1": second }, "_id": { "0": 8, "1": 9 } };
        dump_of(doc! { "_id": 1, "control": { "version": version }, "meta": "a", "data": data })
    };
    let expected =
        [doc! { "t": first, "m": "a", "_id": 8 }, doc! { "t": second, "m": "a", "v": 5, "_id": 9 }];
    assert_eq!(contents(bucket(1, doc! { "1": 5 })).await.unwrap()["db.s"], encode(expected));
    assert_mentions(&refusal(bucket(1, doc! { "2": 5 })).await, &["byte 0", "no time", "mongoexport"]);
    assert_mentions(&refusal(bucket(4, doc! {})).await, &["version", "mongoexport"]);
}

/// The pieces of a column in any order, which gets further into the decoder than noise would.
fn column_like() -> impl Strategy<Value = Vec<u8>> {
    let reference = doc! { "a": 1, "b": ["x", {}], "c": { "d": 0.5 } }.to_vec().unwrap();
    let piece = prop_oneof![
        arbitrary::value().prop_map(|value| {
            let literal = doc! { "": value }.to_vec().unwrap();
            literal[4..literal.len() - 1].to_vec()
        }),
        (8..14u8, any::<[u8; 8]>()).prop_map(|(scale, word)| [&[scale << 4][..], &word].concat()),
        (0xF0..=0xF2u8).prop_map(move |control| [&[control][..], &reference].concat()),
        vec(prop_oneof![Just(0), any::<u8>()], 1..3),
    ];
    vec(piece, 0..6).prop_map(|pieces| [pieces.concat(), vec![0]].concat())
}

proptest! {
    #![proptest_config(config(256))]

    #[test]
    fn any_column_is_decoded_to_valid_bson_or_refused(bytes in column_like()) {
        let column = Binary { subtype: BinarySubtype::Column, bytes };
        let data = doc! { "t": column.clone(), "v": column };
        match block_on(contents(dump_of(doc! { "_id": 1, "control": { "version": 2 }, "data": data }))) {
            Ok(found) => prop_assert!(found["db.s"].iter().all(|bytes| Doc::parse(bytes).is_ok())),
            Err(error) => prop_assert!(error.is_bad_input(), "{}", error),
        }
    }
}
