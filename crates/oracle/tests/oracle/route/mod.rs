//! Random queries, answered by mongod with no index to help it, and routed under every kind of plan.
//!
//! `DYNAPORT_SEEDS=100` runs more of them.

mod awkward;
mod plans;

use std::collections::{BTreeMap, HashSet};

use bson::{Document, RawDocumentBuf};
use dynaport_layout::key::MAX_SORT_BYTES;
use dynaport_layout::{ItemKey, SortRange, Stamp, Table};
use dynaport_mql::Command;
use dynaport_query::route::{Access, Method, Order, Route, Via};
use dynaport_query::{plan_shape, shape_of};
use dynaport_testkit::Mongod;
use fastrand::Rng;
use mongodb::{Client, Database};

use self::awkward::{Awkward, lengthened};
use crate::support::{bson, view};

const DOCUMENTS: usize = 200;
const QUERIES: usize = 600;
/// Where a sort key is cut; see docs/reference/format.md.
const KEPT_BYTES: usize = 988;

/// The numbers of the documents that match, each with its place in the sort. Ties share a place.
type Answer = BTreeMap<usize, usize>;

/// The keys of the table and of each index, in order, each with the number of its document.
struct Loaded<'t> {
    plan: &'t str,
    table: &'t Table,
    keys: BTreeMap<Via, Vec<(ItemKey, usize)>>,
    stored: HashSet<usize>,
}

impl<'t> Loaded<'t> {
    /// A document that the plan refuses, for an array in its key or a duplicate, is left out.
    fn new((plan, table): &'t (String, Table), documents: &[Vec<u8>]) -> Self {
        let mut loaded = Self { plan, table, keys: BTreeMap::new(), stored: HashSet::new() };
        let mut taken = HashSet::new();
        for (number, document) in documents.iter().enumerate() {
            let Ok(stored) = table.store(document, Stamp::default()) else { continue };
            if !stored.entries.iter().all(|entry| taken.insert(entry.key.clone())) {
                continue;
            }
            let mut add = |via, key| loaded.keys.entry(via).or_default().push((key, number));
            for entry in stored.entries {
                add(Via::Entries(entry.index.to_string()), entry.key);
            }
            for (index, native) in table.indexes().iter().filter_map(|at| Some((at, at.native.as_ref()?))) {
                let item = stored.item.to_item();
                let text = |name: &String| Some(item.get(name)?.as_text()?.to_owned());
                let sort = native.sort_attribute.as_ref().and_then(text);
                if let Some(partition) = text(&native.partition_attribute)
                    && sort.is_some() == native.sort_attribute.is_some()
                {
                    add(Via::of(index), ItemKey { partition, sort });
                }
            }
            add(Via::Table, stored.item.key);
            loaded.stored.insert(number);
        }
        loaded.keys.values_mut().for_each(|keys| keys.sort());
        loaded
    }

    /// What each key or range of the access returns, in DynamoDB's order.
    fn read(&self, access: &Access) -> Vec<Vec<&(ItemKey, usize)>> {
        let keys = self.keys.get(&access.via).map_or(&[][..], Vec::as_slice);
        let partition = |wanted: &str| {
            let start = keys.partition_point(|(key, _)| key.partition.as_str() < wanted);
            &keys[start..keys.partition_point(|(key, _)| key.partition.as_str() <= wanted)]
        };
        match &access.method {
            Method::Scan => vec![keys.iter().collect()],
            Method::Get(wanted) => Vec::from_iter(
                wanted
                    .iter()
                    .map(|it| partition(&it.partition).iter().filter(|(key, _)| key == it).collect()),
            ),
            Method::Query(ranges) => Vec::from_iter(ranges.iter().map(|range| {
                partition(&range.partition).iter().filter(|(key, _)| range.contains(key)).collect()
            })),
        }
    }

    /// On success, how many matches it found in each range that has an order.
    fn check(&self, route: &Route, answer: &Answer) -> Result<usize, String> {
        let (mut found, mut ordered) = (HashSet::new(), 0);
        for access in &route.accesses {
            check_keys(&access.method)?;
            // A write may skip its read on the strength of this.
            let is_exact = matches!(access.method, Method::Get(_)) && access.residual.is_empty();
            for range in self.read(access) {
                let (matches, others): (Vec<_>, Vec<_>) =
                    range.into_iter().partition(|(_, number)| answer.contains_key(number));
                if let Some((_, number)) = others.first().filter(|_| is_exact) {
                    return Err(format!("document {number} does not match, but nothing is left to filter"));
                }
                found.extend(matches.iter().map(|(_, number)| *number));
                if matches!(access.order, Order::Forward | Order::Backward) {
                    ordered += matches.len().saturating_sub(1);
                    check_order(matches, access.order, answer)?;
                }
            }
        }
        match answer.keys().find(|number| self.stored.contains(number) && !found.contains(number)) {
            Some(number) => Err(format!("document {number} matches, but is not read")),
            None => Ok(ordered),
        }
    }
}

/// DynamoDB refuses an empty or long key, and a range that ends before it begins.
fn check_keys(method: &Method) -> Result<(), String> {
    let fits = |sort: &String| (1..=MAX_SORT_BYTES).contains(&sort.len());
    let is_valid = match method {
        Method::Scan => true,
        Method::Get(keys) => keys.iter().all(ItemKey::is_valid),
        Method::Query(ranges) => ranges.iter().all(|range| {
            ItemKey { partition: range.partition.clone(), sort: None }.is_valid()
                && match &range.sort {
                    SortRange::All => true,
                    SortRange::BeginsWith(prefix) => fits(prefix),
                    SortRange::Between(low, high) => fits(low) && fits(high) && low <= high,
                }
        }),
    };
    if is_valid { Ok(()) } else { Err("DynamoDB would refuse a key".into()) }
}

fn check_order(mut matches: Vec<&(ItemKey, usize)>, order: Order, answer: &Answer) -> Result<(), String> {
    if order == Order::Backward {
        matches.reverse();
    }
    let kept = |key: &ItemKey| {
        let sort = key.sort.as_deref()?;
        Some(sort[..sort.ceil_char_boundary(KEPT_BYTES)].to_owned()).filter(|kept| kept.len() < sort.len())
    };
    // A reader sorts the keys that agree up to the cut again.
    for ties in matches.chunk_by_mut(|(a, _), (b, _)| kept(a).is_some() && kept(a) == kept(b)) {
        ties.sort_by_key(|(_, number)| answer[number]);
    }
    match matches.windows(2).find(|pair| answer[&pair[0].1] > answer[&pair[1].1]) {
        Some(pair) => Err(format!("document {} comes before document {}", pair[0].1, pair[1].1)),
        None => Ok(()),
    }
}

/// Breaking ties both ways shows which documents are tied.
async fn ask(database: &Database, options: &str, sort: &str) -> Answer {
    let numbers = async |direction: i32| {
        let sort = format!("sort: {{{sort} n: {direction}}}, projection: {{_id: 0, n: 1}}, batchSize: 1000");
        let find = bson(&lengthened(&format!("{{find: 'orders', {options}, {sort}}}")));
        let reply = database.run_command(Document::from_reader(&find[..]).unwrap()).await;
        let reply = reply.unwrap_or_else(|error| panic!("{options}: {error}"));
        let found = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
        Vec::from_iter(found.iter().map(|doc| doc.as_document().unwrap().get_i32("n").unwrap() as usize))
    };
    let (up, down) = (numbers(1).await, numbers(-1).await);
    let later: Answer = down.into_iter().zip(0..).collect();
    let ties = up.chunk_by(|a, b| later[a] > later[b]).enumerate();
    ties.flat_map(|(place, tied)| tied.iter().map(move |&number| (number, place))).collect()
}

#[tokio::test]
async fn every_match_is_read_and_ranges_come_in_the_order_asked_for() {
    let server = Mongod::start();
    let client = Client::with_uri_str(server.uri()).await.unwrap();
    let plans = plans::all();
    let (mut served, mut ordered, mut faults) = (vec![0; plans.len()], 0, BTreeMap::new());

    for seed in dynaport_testkit::seeds() {
        let mut awkward = Awkward(Rng::with_seed(seed));
        let texts = Vec::from_iter((0..DOCUMENTS).map(|number| awkward.document(number)));
        let documents = Vec::from_iter(texts.iter().map(|text| bson(&lengthened(text))));
        let database = client.database(&format!("seed{seed}"));
        let raw = documents.iter().map(|doc| RawDocumentBuf::from_bytes(doc.clone()).unwrap());
        database.collection::<RawDocumentBuf>("orders").insert_many(raw).await.unwrap();
        let loaded = Vec::from_iter(plans.iter().map(|plan| Loaded::new(plan, &documents)));

        for _ in 0..QUERIES {
            let collation = if awkward.chance(0.25) { plans::COLLATION } else { "{locale: 'simple'}" };
            let (options, sort) =
                (format!("filter: {}, collation: {collation}", awkward.filter()), awkward.sort());
            let answer = ask(&database, &options, &sort).await;
            // The limit makes the router look for an order. The checks pay it no heed.
            let command = format!("{{find: 'orders', {options}, sort: {{{sort}}}, limit: 1}}");
            let parsed =
                Command::parse_shorthand("shop", view(&bson(&lengthened(&command)))).unwrap().statements();
            let operation = shape_of(&parsed[0].1, false);
            for (loaded, served) in loaded.iter().zip(&mut served) {
                let plan = plan_shape(loaded.table, &operation, None);
                let route = &plan.route;
                if route.accesses[0].method == Method::Scan {
                    continue;
                }
                let via = loaded.table.indexes().iter().find(|index| &*index.name == "i");
                let via = via.map_or(Via::Table, Via::of);
                *served += usize::from(!answer.is_empty() && route.accesses[0].via == via);
                match loaded.check(route, &answer) {
                    Ok(pairs) => ordered += pairs,
                    Err(fault) => {
                        let named =
                            fault.split([' ', ',']).filter_map(|word| texts.get(word.parse::<usize>().ok()?));
                        let named = String::from_iter(named.map(|text| format!("{text}\n")));
                        let report =
                            format!("seed={seed}: {fault}\n{named}{}\n{command}\n{plan}", loaded.plan);
                        faults.entry(loaded.plan).or_insert(report);
                    }
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults.into_values()).join("\n"));
    for ((plan, _), served) in plans.iter().zip(served) {
        assert!(served > 0, "only {served} queries with an answer went by way of {plan}");
    }
    assert!(ordered > 5_000, "only {ordered} pairs were checked for their order");
}
