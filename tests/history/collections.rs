//! The collections, how lists are stored in them, and the designs that a schedule can run on.

use std::fs;
use std::path::Path;

use bson::oid::ObjectId;
use bson::{Bson, Document, doc};

use crate::check::{Anomaly, Element, Filter, Key, Kind, family_of, keys_of};
use crate::wire::DATABASE;

/// The lists of even families. Its writes change index entries, so DynamoDB gets them as transactions.
pub const INDEXED: &str = "indexed";
/// The lists of odd families. It has no index and no tokens, so a command's write is a single request.
pub const PLAIN: &str = "plain";
/// Documents that come and go while indexes are built behind a frozen gateway's back. They are not lists, and
/// are only audited at the end.
pub const MAIL: &str = "mail";

/// A large transaction also inserts so many documents here, each with its first element.
pub const BALLAST: &str = "ballast";
pub const BALLAST_DOCUMENTS: usize = 101;

/// The time in the `_id` of key 0.
const FIRST_SECOND: u32 = 1_700_000_000;
/// Families from here on are only the planner's sample.
const SAMPLE_FAMILY: u32 = 1000;

/// What the planner is told: the queries name no `_id`, though the clients will.
const WORKLOAD: &str = "
    [[query]]
    namespace = 'history.indexed'
    find = '{ family: 1000, rank: { $gte: 1 } }'
    per_second = 5
    [[query]]
    namespace = 'history.indexed'
    insert = 1
    per_second = 5
    [[collection]]
    namespace = 'history.indexed'
    documents = 100_000
";

const RANKS: &str = "
partition_key = ['_id']

[[collection.index]]
name = 'family_rank'
definition = '{\"key\": {\"family\": 1, \"rank\": 1}}'
storage = 'entries'
partition_key = ['family']
sort_key = ['rank', '$natural']
";

/// Where the keys of `INDEXED` come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Design {
    /// The gateway's, for a collection that it makes.
    Gateway,
    /// The planner's, for the workload.
    Planned,
    /// Family and rank, so that most writes move their item.
    MovingKey,
    /// Ranks come and go, so an entry is often removed and put again.
    CheckedEntries,
    /// Reads by rank are answered by the entries alone.
    CoveringEntries,
    /// Most writes change counters, which the audit adds up.
    Counters,
}

impl Design {
    pub const ALL: [Design; 6] = [
        Design::Gateway,
        Design::Planned,
        Design::MovingKey,
        Design::CheckedEntries,
        Design::CoveringEntries,
        Design::Counters,
    ];

    /// Writes a dump and a workload from which the planner comes to this design. Gives the arguments that name them.
    pub fn write_inputs(self, folder: &Path) -> [&'static str; 3] {
        let pins = match self {
            Design::Gateway | Design::Planned => "",
            Design::MovingKey => "partition_key = ['family']\nsort_key = ['rank', '_id']\nindex_id = true",
            Design::CheckedEntries => &format!("{RANKS}checked = true"),
            Design::CoveringEntries => &format!("{RANKS}omit = []"),
            Design::Counters => "counter = [{fields = [], shards = 2}, {fields = ['rank']}]",
        };
        let sample = sample().flat_map(|document| document.to_vec().unwrap());
        let metadata = serde_json::json!({ "options": {}, "indexes": indexes() });
        let dump = folder.join("dump").join(DATABASE);
        fs::create_dir_all(&dump).unwrap();
        fs::write(dump.join(format!("{INDEXED}.bson")), Vec::from_iter(sample)).unwrap();
        fs::write(dump.join(format!("{INDEXED}.metadata.json")), metadata.to_string()).unwrap();
        fs::write(folder.join("workload.toml"), [WORKLOAD, pins].concat()).unwrap();
        ["dump", "--workload", "workload.toml"]
    }
}

/// What `INDEXED` holds before the clients start, if it is migrated.
pub fn sample() -> impl Iterator<Item = Document> {
    let first = keys_of(SAMPLE_FAMILY).start;
    (first..first + 8).map(|key| document(key, &[Element::new(0, key % 3, 0)]))
}

/// Those of `INDEXED` that never go.
pub fn indexes() -> [Document; 2] {
    [
        doc! { "name": "family_rank", "key": { "family": 1, "rank": 1 } },
        doc! { "name": "token", "key": { "token": 1 }, "unique": true, "sparse": true },
    ]
}

pub fn collection_of(family: u32) -> &'static str {
    if family.is_multiple_of(2) { INDEXED } else { PLAIN }
}

pub fn table_of(collection: &str) -> String {
    format!("{DATABASE}.{collection}")
}

/// The `_id` of a list. A planner is most tempted to leave ObjectIds unchecked.
pub fn id(key: Key) -> ObjectId {
    ObjectId::from_parts(FIRST_SECOND + key, [0; 5], [0; 3])
}

pub fn key_of(found: &Document) -> Option<Key> {
    let seconds = found.get_object_id("_id").ok()?.timestamp().timestamp_millis() / 1000;
    Key::try_from(seconds - i64::from(FIRST_SECOND)).ok()
}

/// Ranks and tokens are stored with their family in front, so that a query for one stays within the family.
fn stored(family: u32, digit: u32) -> u32 {
    family * 10 + digit
}

fn fields(key: Key, last: Element) -> Document {
    let family = family_of(key);
    let mut fields = doc! { "family": family, "rank": stored(family, last.rank()) };
    fields.extend(last.token().map(|token| ("token".to_owned(), stored(family, token).into())));
    fields
}

pub fn document(key: Key, list: &[Element]) -> Document {
    let mut document = doc! { "_id": id(key), "list": Vec::from_iter(list.iter().map(|element| element.0)) };
    document.extend(list.last().into_iter().flat_map(|last| fields(key, *last)));
    document
}

pub fn update(key: Key, element: Element) -> Document {
    let mut update = doc! { "$push": { "list": element.0 }, "$set": fields(key, element) };
    if element.token().is_none() {
        update.insert("$unset", doc! { "token": 1 });
    }
    update
}

/// `is_listed` spells ranks out, which suits an index on the rank alone.
pub fn query(family: u32, filter: &Filter, is_listed: bool) -> Document {
    match filter {
        Filter::Token(token) => doc! { "token": stored(family, *token) },
        Filter::Rank(ranks) if is_listed => {
            doc! { "rank": { "$in": Vec::from_iter(ranks.clone().map(|rank| stored(family, rank))) } }
        }
        Filter::Rank(ranks) => {
            let [low, high] = [ranks.start(), ranks.end()].map(|rank| stored(family, *rank));
            doc! { "family": family, "rank": { "$gte": low, "$lte": high } }
        }
    }
}

/// Fails unless the document is just what its list makes it.
pub fn parse(found: &Document) -> Result<(Key, Vec<Element>), Anomaly> {
    let key = key_of(found).unwrap_or_default();
    let numbers = found.get_array("list").into_iter().flatten().filter_map(Bson::as_i32);
    let list = Vec::from_iter(numbers.map(|number| Element(number as u32)));
    let expected = document(key, &list);
    if list.is_empty()
        || found.len() != expected.len()
        || expected.iter().any(|(name, it)| found.get(name) != Some(it))
    {
        return Err(Anomaly::new(Kind::WrongDocument, format!("no write leaves a document as {found}")));
    }
    Ok((key, list))
}
