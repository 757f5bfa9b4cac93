//! Random geospatial, text and window queries against mongod, between writes, and what the searches cost.

use std::sync::Arc;

use bson::{Bson, Document};
use dynaport_dynamo::{Dynamo, Meter};
use dynaport_local::Local;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Namespace, Query};
use dynaport_store::Store;
use dynaport_testkit::seeds;
use fastrand::Rng;
use futures::TryStreamExt;

use crate::socket::{assert_alike, beside_mongod, bson, found};

const QUERIES: usize = 150;
const WORDS: [&str; 17] = [
    "run", "running", "Runs", "cat", "cats", "the", "café", "CAFE", "dog", "dog's", "quickly", "quick",
    "and", "gatos", "re-run", "42", "english",
];

/// Doubles are compared to nine digits, since sums and distances are not computed in mongod's order.
fn rounded(value: Bson) -> Bson {
    match value {
        // mongod gives a deviation of zero as an integer, or with what is left of the values that it has subtracted.
        Bson::Double(number) if number.abs() < 1e-6 => 0.into(),
        Bson::Double(number) => format!("{number:.8e}").into(),
        Bson::Document(fields) => {
            Document::from_iter(fields.into_iter().map(|(name, value)| (name, rounded(value)))).into()
        }
        Bson::Array(values) => Vec::from_iter(values.into_iter().map(rounded)).into(),
        other => other,
    }
}

/// Each seed has a new collection of these indexes and documents. Every fifth command replaces or deletes one.
async fn compare(indexes: &str, fields: fn(&mut Rng) -> String, query: fn(&mut Rng) -> String) {
    let (_servers, mut sockets) = beside_mongod().await;
    for seed in seeds() {
        let rng = &mut Rng::with_seed(seed);
        let documents = Vec::from_iter((0..60).map(|id| format!("{{_id: {id}, {}}}", fields(rng))));
        let mut commands = vec![
            "drop: 'c'".into(),
            format!("insert: 'c', documents: [{}]", documents.join(", ")),
            format!("createIndexes: 'c', indexes: [{indexes}]"),
        ];
        commands.extend((0..QUERIES).map(|_| match (rng.u8(..10), rng.u8(..70)) {
            (0, id) => format!("delete: 'c', deletes: [{{q: {{_id: {id}}}, limit: 1}}]"),
            (1, id) => {
                format!("update: 'c', updates: [{{q: {{_id: {id}}}, u: {{{}}}, upsert: true}}]", fields(rng))
            }
            _ => query(rng),
        }));
        println!("seed {seed}");
        assert_alike(&mut sockets, &commands.join("\n"), |reply| rounded(found(reply).into())).await;
    }
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Around a city, the date line or a pole.
fn place(rng: &mut Rng) -> [f64; 2] {
    let [x, y] = [[10.0, 50.0], [10.0, 50.0], [179.0, -10.0], [-40.0, 84.0]][rng.usize(..4)];
    [(x + 4.0 * rng.f64() - 2.0 + 180.0).rem_euclid(360.0) - 180.0, y + 4.0 * rng.f64() - 2.0]
}

fn geometry(rng: &mut Rng, kinds: usize) -> String {
    let ([x, y], size) = (place(rng), 0.05 + 2.0 * rng.f64());
    let east = (x + size + 180.0).rem_euclid(360.0) - 180.0;
    let [a, b, c] = [[x, y], [east, y + size / 3.0], [x, y + size]];
    let (kind, coordinates) = match rng.usize(..kinds) {
        0 => ("Polygon", format!("{:?}", [[a, b, c, a]])),
        1 => ("LineString", format!("{:?}", [a, b, c])),
        2 => ("MultiPoint", format!("{:?}", [a, c])),
        _ => ("Point", format!("{a:?}")),
    };
    format!("{{type: '{kind}', coordinates: {coordinates}}}")
}

#[tokio::test]
async fn geospatial_queries_agree() {
    let fields =
        |rng: &mut Rng| format!("k: {}, at: {}, xy: {:?}", rng.u8(..3), geometry(rng, 7), place(rng));
    let query = |rng: &mut Rng| {
        let (centre, reach, also) = (place(rng), 3.0 * rng.f64(), pick(rng, &["", ", k: 1"]));
        let (point, metres) = (format!("{{type: 'Point', coordinates: {centre:?}}}"), reach * 1e5);
        let corner = centre.map(|part| part - reach);
        let (test, sort) = match rng.u8(..10) {
            0 => (format!("at: {{$geoWithin: {{$geometry: {}}}}}", geometry(rng, 1)), "_id: 1"),
            1 => (format!("at: {{$geoIntersects: {{$geometry: {}}}}}", geometry(rng, 2)), "_id: 1"),
            2 => (format!("at: {{$geoWithin: {{$centerSphere: [{centre:?}, {}]}}}}", reach / 60.0), "_id: 1"),
            3 => (format!("xy: {{$geoWithin: {{$box: [{corner:?}, {centre:?}]}}}}"), "_id: 1"),
            4 => (format!("xy: {{$geoWithin: {{$center: [{centre:?}, {reach}]}}}}"), "_id: 1"),
            5 => (format!("xy: {{$near: {centre:?}, $maxDistance: {reach}}}"), ""),
            // mongod's own 2d index misses matches across the date line.
            7 => (format!("xy: {{$geoWithin: {{$centerSphere: [[10, 50], {}]}}}}", reach / 60.0), "_id: 1"),
            8 => (format!("xy: {{$nearSphere: [-40, 84], $maxDistance: {}}}", reach / 60.0), ""),
            6 => (
                format!("at: {{$near: {{$geometry: {point}, $minDistance: 1, $maxDistance: {metres}}}}}"),
                "",
            ),
            _ => {
                let near = format!(
                    "near: {point}, key: 'at', distanceField: 'd', minDistance: 1, query: {{_id: {{$gte: 0}}{also}}}"
                );
                return format!(
                    "aggregate: 'c', pipeline: [{{$geoNear: {{{near}}}}}, {{$limit: 7}}, {{$project: {{d: 1}}}}], cursor: {{}}"
                );
            }
        };
        format!("find: 'c', filter: {{{test}{also}}}, sort: {{{sort}}}, projection: {{_id: 1}}")
    };
    compare("{name: 'sphere', key: {at: '2dsphere'}}, {name: 'flat', key: {xy: '2d'}}", fields, query).await;
}

#[tokio::test]
async fn polygons_that_only_touch_do_not_intersect() {
    let (_servers, mut sockets) = beside_mongod().await;
    let square = |[x, y, size]: [i32; 3]| {
        let ring = [[x, y], [x + size, y], [x + size, y + size], [x, y + size], [x, y]];
        format!("{{type: 'Polygon', coordinates: [{ring:?}]}}")
    };
    let squares = [[0, 0, 10], [10, 0, 10], [10, 10, 5], [0, 0, 4], [2, 2, 3], [5, 5, 10], [-5, -5, 30]];
    let stored =
        Vec::from_iter(squares.map(|at| format!("{{_id: '{at:?}', at: {}}}", square(at)))).join(", ");
    let find = format!(
        "find: 'c', filter: {{at: {{$geoIntersects: {{$geometry: {}}}}}}}, projection: {{_id: 1}}",
        square(squares[0])
    );
    assert_alike(&mut sockets, &format!("insert: 'c', documents: [{stored}]\n{find}"), found).await;
}

#[tokio::test]
async fn points_on_the_edges_of_a_legacy_polygon_agree() {
    let fields = |rng: &mut Rng| format!("xy: [{}, {}]", rng.u8(..7), rng.u8(..7));
    let query = |rng: &mut Rng| {
        let vertices = Vec::from_iter((0..rng.u8(3..6)).map(|_| [rng.u8(..7), rng.u8(..7)]));
        format!("find: 'c', filter: {{xy: {{$geoWithin: {{$polygon: {vertices:?}}}}}}}, sort: {{_id: 1}}")
    };
    compare("{name: 'flat', key: {xy: '2d'}}", fields, query).await;
}

#[tokio::test]
async fn an_index_takes_the_lists_of_places_that_mongods_takes() {
    let (_servers, mut sockets) = beside_mongod().await;
    #[rustfmt::skip]
    let places = [
        "[[1, 2], [3, 4]]", "[{x: 1, y: 2}]", "[{type: 'Point', coordinates: [1, 2]}]", "{a: [1, 2]}", "[]", "{}", "[null]",
        "[[1, 2], null]", "[[1, 2], []]", "[[1]]", "[1, 'x']", "['x', 1]", "'x'",
    ];
    for kind in ["2d", "2dsphere"] {
        let mut commands =
            vec![format!("createIndexes: 'c{kind}', indexes: [{{name: 'at', key: {{at: '{kind}'}}}}]")];
        let insert = |(id, at)| format!("insert: 'c{kind}', documents: [{{_id: {id}, at: {at}}}]");
        commands.extend(places.into_iter().enumerate().map(insert));
        commands.push(format!("find: 'c{kind}', filter: {{at: {{$nearSphere: [1, 2]}}}}, sort: {{_id: 1}}"));
        assert_alike(&mut sockets, &commands.join("\n"), found).await;
    }
}

#[tokio::test]
async fn letter_case_is_folded_as_mongod_folds_it() {
    let (_servers, mut sockets) = beside_mongod().await;
    let words =
        ["İzmir", "izmir", "Izmir", "ızmir", "ſun", "sun", "\u{b5}m", "\u{3bc}m", "ΟΔΟΣ", "οδος", "ẞ", "ß"];
    let documents = Vec::from_iter(words.map(|word| format!("{{_id: '{word}', t: '{word}'}}"))).join(", ");
    for language in ["english", "turkish"] {
        let index = format!("{{name: 't', key: {{t: 'text'}}, default_language: '{language}'}}");
        let mut commands = vec![
            format!("createIndexes: '{language}', indexes: [{index}]"),
            format!("insert: '{language}', documents: [{documents}]"),
        ];
        commands.extend(words.map(|word| {
            format!("find: '{language}', filter: {{$text: {{$search: '{word}'}}}}, sort: {{_id: 1}}")
        }));
        assert_alike(&mut sockets, &commands.join("\n"), found).await;
    }
}

#[tokio::test]
async fn text_ends_at_a_nul() {
    let (_servers, mut sockets) = beside_mongod().await;
    let commands = r"
        createIndexes: 'c', indexes: [{name: 't', key: {t: 'text'}}]
        insert: 'c', documents: [{_id: 1, t: 'red fish'}, {_id: 2, t: 'red\u0000fish'}, {_id: 3, t: 'fish'}]
        find: 'c', filter: {$text: {$search: 'red\u0000 fish'}}, sort: {_id: 1}
        find: 'c', filter: {$text: {$search: 'fish'}}, sort: {_id: 1}";
    assert_alike(&mut sockets, commands, found).await;
}

#[tokio::test]
async fn an_infinity_keeps_its_sign_in_a_covariance() {
    let (_servers, mut sockets) = beside_mongod().await;
    let covariance = |pair| {
        let window = "{$setWindowFields: {output: {r: {$covarianceSamp: ['$x', '$y']}}}}, {$project: {r: {$toString: '$r'}}}";
        format!(
            "aggregate: 1, cursor: {{}}, pipeline: [{{$documents: [{pair}, {{x: 1, y: 2}}, {{x: 2, y: 7}}]}}, {window}]\n"
        )
    };
    let pairs = [
        "{x: Infinity, y: -3}",
        "{x: 0, y: -Infinity}",
        "{x: -Infinity, y: -Infinity}",
        "{x: Infinity, y: -Infinity}",
    ];
    assert_alike(&mut sockets, &String::from_iter(pairs.map(covariance)), found).await;
}

fn words(rng: &mut Rng, most: usize) -> String {
    Vec::from_iter((0..rng.usize(1..=most)).map(|_| pick(rng, &WORDS))).join(" ")
}

#[tokio::test]
async fn text_searches_agree() {
    let fields = |rng: &mut Rng| {
        let language = pick(rng, &["english", "english", "spanish", "none"]);
        format!(
            "title: {:?}, body: [{:?}, {:?}], language: '{language}'",
            words(rng, 2),
            words(rng, 5),
            words(rng, 3)
        )
    };
    let query = |rng: &mut Rng| {
        let search = match rng.u8(..5) {
            4 => format!("{} -\"{}\"{}", words(rng, 1), words(rng, 2), words(rng, 2)),
            0 => format!("{} -{}", words(rng, 2), words(rng, 1)),
            1 => format!("\"{}\" {}", words(rng, 2), words(rng, 1)),
            _ => words(rng, 3),
        };
        let options =
            pick(rng, &["", "", "$language: 'spanish'", "$caseSensitive: true", "$diacriticSensitive: true"]);
        let filter = format!("$text: {{$search: {search:?}, {options}}}");
        format!(
            "find: 'c', filter: {{{filter}}}, sort: {{_id: 1}}, projection: {{_id: 1, score: {{$meta: 'textScore'}}}}"
        )
    };
    compare("{name: 'text', key: {title: 'text', body: 'text'}, weights: {title: 3}}", fields, query).await;
    compare("{name: 'text', key: {'$**': 'text'}, weights: {title: 2.7}}", fields, query).await;
}

#[tokio::test]
async fn window_functions_agree() {
    let fields = |rng: &mut Rng| {
        let value = pick(rng, &["1", "2", "-7", "2.5", "NumberLong('40')", "null", "0.125"]);
        format!("g: {}, t: {}, v: {value}, w: {}", rng.u8(..3), rng.u32(..1_000_000_000), rng.u8(..9))
    };
    let query = |rng: &mut Rng| {
        let [low, high] = [-rng.i32(0..4), rng.i32(0..3)];
        let window = match rng.u8(..4) {
            0 => format!("documents: [{low}, {high}]"),
            1 => "documents: ['unbounded', 'current']".into(),
            2 => format!("documents: [{}, 'unbounded']", high + 1),
            _ => format!("range: [{low}e8, {high}e8]"),
        };
        #[rustfmt::skip]
        let output = match rng.u8(..3) {
            0 => pick(rng, &[
                "$rank: {}", "$denseRank: {}", "$documentNumber: {}", "$locf: '$v'", "$linearFill: '$v'",
                "$shift: {output: '$v', by: -2, default: 'none'}", "$shift: {output: '$absent', by: 1, default: 9}", "$expMovingAvg: {input: '$v', N: 3}",
            ]).into(),
            _ => format!("{}, window: {{{window}}}", pick(rng, &[
                "$sum: '$w'", "$sum: {$toLong: '$w'}", "$avg: '$v'", "$min: '$v'", "$max: '$v'", "$push: '$v'", "$first: '$v'", "$last: '$v'", "$count: {}",
                "$stdDevPop: '$w'", "$covariancePop: ['$w', '$g']", "$derivative: {input: '$w'}", "$integral: {input: '$w'}",
                "$maxN: {input: '$w', n: 2}", "$top: {output: '$w', sortBy: {t: 1}}",
            ])),
        };
        let stage = match rng.u8(..8) {
            0 => format!("$bucketAuto: {{groupBy: '$w', buckets: {}}}", high + 2),
            1 => "$fill: {sortBy: {t: 1}, partitionByFields: ['g'], output: {v: {method: 'locf'}}}".into(),
            _ => format!(
                "$setWindowFields: {{{} sortBy: {{t: 1}}, output: {{r: {{{output}}}}}}}",
                pick(rng, &["", "partitionBy: '$g',"])
            ),
        };
        format!(
            "aggregate: 'c', pipeline: [{{{stage}}}, {{$sort: {{_id: 1}}}}, {{$unset: ['g', 't', 'w']}}], cursor: {{}}"
        )
    };
    compare("{name: 't', key: {t: 1}}", fields, query).await;
}

#[tokio::test]
async fn every_stop_word_is_one_of_mongods() {
    let (_servers, mut sockets) = beside_mongod().await;
    let mut commands = vec!["createIndexes: 'c', indexes: [{name: 'text', key: {t: 'text'}}]".to_owned()];
    let lists =
        include_str!("../../../mql/src/text/stop_words.txt").lines().filter_map(|line| line.split_once(' '));
    for (id, (language, words)) in lists.enumerate() {
        // Each stop word that counted would change the score.
        let text = format!("{words} zebra");
        commands
            .push(format!("insert: 'c', documents: [{{_id: {id}, language: '{language}', t: {text:?}}}]"));
        let filter = format!("_id: {id}, $text: {{$search: {text:?}, $language: '{language}'}}");
        commands.push(format!(
            "find: 'c', filter: {{{filter}}}, projection: {{_id: 1, score: {{$meta: 'textScore'}}}}"
        ));
    }
    assert!(commands.len() > 20);
    assert_alike(&mut sockets, &commands.join("\n"), |reply| rounded(found(reply).into())).await;
}

/// With `DYNAPORT_TEST_THOROUGH`, at 10,000 and 100,000 documents.
#[tokio::test]
async fn a_search_costs_the_same_among_ten_times_the_documents() {
    let least = if dynaport_testkit::is_thorough() { 10_000 } else { 200 };
    let (meter, mut costs) = (Arc::new(Meter::default()), Vec::new());
    let dynamo = Dynamo::embedded(&Local::in_memory().unwrap()).metered(meter.clone());
    let store = Store::open(dynamo, Default::default(), Default::default()).await.unwrap();
    let collection = store.collection(Namespace::new("test", "c"));
    let parsed = |fields: &str| DocBuf::parse(bson(fields)).unwrap();
    let indexes = ["key: {at: '2dsphere'}", "key: {t: 'text'}", "key: {'p.$**': 1}"];
    collection.create_indexes(indexes.map(parsed).into()).await.unwrap();
    let mut rng = Rng::with_seed(1);
    for ids in [0..least, least..10 * least] {
        // The first twenty are the answer. The others surround them, from 20 km away.
        let document = |id: u32| {
            let (away, angle) =
                (if id < 20 { 0.01 * rng.f64() } else { 0.3 + 5.0 * rng.f64() }, 7.0 * rng.f64());
            let (at, word) = (
                [10.0 + away * angle.cos(), 50.0 + away * angle.sin()],
                if id < 20 { "rare" } else { "common" },
            );
            parsed(&format!("_id: {id}, at: {at:?}, t: '{word}', p: {{kind: '{word}'}}"))
        };
        assert!(
            collection.insert_many(ids.map(document).collect(), false).await.unwrap().failures.is_empty()
        );
        let (mut units, _) = (Vec::new(), meter.take());
        for filter in [
            "at: {$geoWithin: {$centerSphere: [[10, 50], 0.0003]}}",
            "at: {$near: {$geometry: {type: 'Point', coordinates: [10, 50]}}}",
            "$text: {$search: 'rare'}",
            "'p.kind': 'rare'",
        ] {
            let query = Query { filter: parsed(filter), limit: Some(20), ..Query::default() };
            let found: Vec<_> = collection.find(query).await.unwrap().try_collect().await.unwrap();
            assert_eq!(found.len(), 20, "{filter}");
            units.push(meter.take().read_units);
        }
        costs.push(units);
    }
    println!("read units at {least} documents and at ten times as many: {costs:?}");
    assert_eq!(costs[1], costs[0]);
    assert!(costs[0].iter().all(|units| (20.0..100.0).contains(units)), "{costs:?}");
}
