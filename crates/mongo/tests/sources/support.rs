use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use bson::{Document, RawDocumentBuf};
use dynaport_mongo::{Error, Position, Range, Record, Selection, Slice, Source};
use dynaport_testkit::{Mongod, tool};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::TryStreamExt;
use mongodb::{Client, Database};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// Documents by namespace.
pub type Contents = BTreeMap<String, Vec<Vec<u8>>>;

/// For property tests, which cannot be async.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

pub fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn encode(documents: impl IntoIterator<Item = Document>) -> Vec<Vec<u8>> {
    documents.into_iter().map(|document| document.to_vec().unwrap()).collect()
}

pub async fn open(spec: impl AsRef<Path>) -> Result<Source, Error> {
    open_only(spec, &[]).await
}

pub async fn open_only(spec: impl AsRef<Path>, globs: &[&str]) -> Result<Source, Error> {
    let globs: Vec<String> = globs.iter().map(ToString::to_string).collect();
    Source::open(spec.as_ref().to_str().unwrap(), &Selection::new(&globs)).await
}

pub fn names(source: &Source) -> Vec<String> {
    source.collections().iter().map(|collection| collection.namespace.to_string()).collect()
}

pub fn slice(namespace: &str, after: Option<Position>) -> Slice {
    Slice { namespace: namespace.parse().unwrap(), range: Range::default(), after }
}

/// The records of each slice, checking that each ends exactly once.
pub async fn read(source: &Source, slices: Vec<Slice>) -> Result<Vec<Vec<Record>>, Error> {
    let mut records = vec![Vec::new(); slices.len()];
    let mut ended = vec![false; slices.len()];
    let mut batches = source.read(slices);
    while let Some(batch) = batches.recv().await.transpose()? {
        assert!(!ended[batch.slice], "a batch came after the last one");
        ended[batch.slice] = batch.is_last;
        records[batch.slice].extend(batch.records);
    }
    assert!(ended.iter().all(|ended| *ended), "a slice never ended");
    Ok(records)
}

pub async fn records(source: &Source, namespace: &str, after: Option<Position>) -> Vec<Record> {
    read(source, vec![slice(namespace, after)]).await.unwrap().remove(0)
}

pub fn bytes_of(records: &[Record]) -> Vec<Vec<u8>> {
    records.iter().map(|record| record.bson.to_vec()).collect()
}

pub async fn contents(spec: impl AsRef<Path>) -> Result<Contents, Error> {
    let source = open(&spec).await?;
    let records = read(&source, names(&source).iter().map(|name| slice(name, None)).collect()).await?;
    Ok(names(&source).into_iter().zip(records.iter().map(|records| bytes_of(records))).collect())
}

/// The message with which a source is refused as bad input.
pub async fn refusal(spec: impl AsRef<Path>) -> String {
    let error = contents(spec).await.expect_err("the source is refused");
    assert!(error.is_bad_input(), "{error}");
    error.to_string()
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is missing from: {text}");
    }
}

/// Resuming after each of these records, through the JSON of a checkpoint, yields exactly the rest.
pub async fn assert_resumes(source: &Source, namespace: &str, every: usize) {
    let all = records(source, namespace, None).await;
    for (index, record) in all.iter().enumerate().step_by(every) {
        let saved = serde_json::to_string(&record.position).unwrap();
        let rest = records(source, namespace, serde_json::from_str(&saved).unwrap()).await;
        assert!(
            bytes_of(&rest) == bytes_of(&all[index + 1..]),
            "{namespace} after {saved}: {} left",
            rest.len()
        );
    }
}

pub async fn connect(server: &Mongod) -> Client {
    Client::with_uri_str(server.uri()).await.unwrap()
}

/// Inserts the bytes as they are, where the driver would add an `_id`.
pub async fn insert(database: &Database, collection: &str, documents: &[Vec<u8>]) {
    let documents = documents.iter().map(|bytes| RawDocumentBuf::from_bytes(bytes.clone()).unwrap());
    let command =
        bson::rawdoc! { "insert": collection, "documents": bson::RawArrayBuf::from_iter(documents) };
    let reply = database.run_raw_command(command).await.unwrap();
    assert!(!reply.contains_key("writeErrors"), "{reply}");
}

pub async fn find(database: &Database, collection: &str) -> Vec<Vec<u8>> {
    let cursor = database.collection::<RawDocumentBuf>(collection).find(Document::new()).await.unwrap();
    cursor.map_ok(RawDocumentBuf::into_bytes).try_collect().await.unwrap()
}

pub fn run_tool(name: &str, server: &Mongod, arguments: &[&str]) {
    let output = tool(name).arg("--uri").arg(server.uri()).args(arguments).output().unwrap();
    assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
