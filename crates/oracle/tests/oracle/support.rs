use bson::{Document, RawDocumentBuf};
use dynaport_mql::json;
use dynaport_mql::raw::Doc;
use dynaport_testkit::Mongod;
use mongodb::{Client, Database};

pub fn bson(text: &str) -> Vec<u8> {
    json::parse_document(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

pub fn view(bson: &[u8]) -> Doc<'_> {
    Doc::parse(bson).unwrap()
}

pub fn document(text: &str) -> Document {
    RawDocumentBuf::from_bytes(bson(text)).unwrap().try_into().unwrap()
}

/// The database lasts as long as the server beside it.
pub async fn database() -> (Mongod, Database) {
    let server = Mongod::start();
    let database = Client::with_uri_str(server.uri()).await.unwrap().database("test");
    (server, database)
}

/// Runs a `find` command over documents that are numbered by `_id`, and gives their numbers.
pub async fn found(database: &Database, mut find: Document) -> Vec<usize> {
    find.insert("batchSize", i32::MAX);
    find.insert("projection", bson::doc! {"_id": 1});
    let reply = database.run_command(find.clone()).await.unwrap_or_else(|error| panic!("{find}: {error}"));
    let batch = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
    batch.iter().map(|found| found.as_document().unwrap().get_i32("_id").unwrap() as usize).collect()
}
