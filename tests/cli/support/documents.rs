//! Documents as bytes, which is how they are compared.

use std::collections::BTreeMap;
use std::path::Path;

use dynaport_mongo::{Range, Selection, Slice, Source};
use dynaport_mql::json;
use dynaport_mql::raw::Doc;

use super::block_on;

/// Each namespace's documents, sorted by their bytes.
pub type Contents = BTreeMap<String, Vec<Vec<u8>>>;

/// A document in the shell's notation. Bare integers are int32.
pub fn bson(text: &str) -> Vec<u8> {
    json::parse_document(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

pub fn documents(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().copied().map(bson).collect()
}

/// `{_id: 0, name: "n0"}` and so on.
pub fn numbered(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|id| bson(&format!("{{_id: {id}, name: 'n{id}'}}"))).collect()
}

/// Like [`numbered`], but each makes one item: an ObjectId needs no entry for the order of insertion.
pub fn with_object_ids(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|id| bson(&format!("{{_id: ObjectId('{id:024x}'), name: 'n{id}'}}"))).collect()
}

/// All that a dump, an export or a server holds.
pub fn contents(source: impl AsRef<Path>) -> Contents {
    block_on(async {
        let source = Source::open(source.as_ref().to_str().unwrap(), &Selection::new(&[])).await.unwrap();
        let mut contents = Contents::new();
        for namespace in source.collections().iter().map(|collection| &collection.namespace) {
            let whole = Slice { namespace: namespace.clone(), range: Range::default(), after: None };
            let (mut batches, mut documents) = (source.read(vec![whole]), Vec::new());
            while let Some(batch) = batches.recv().await {
                documents.extend(batch.unwrap().records.iter().map(|record| record.bson.to_vec()));
            }
            documents.sort();
            contents.insert(namespace.to_string(), documents);
        }
        contents
    })
}

/// Fails unless both hold the same bytes, in any order, and shows only the first document that differs.
#[track_caller]
pub fn assert_same(found: &[Vec<u8>], expected: &[Vec<u8>]) {
    let [found, expected] = [found, expected].map(|documents| {
        let mut documents = Vec::from_iter(documents);
        documents.sort();
        documents
    });
    let stray = |of: &[&Vec<u8>], among: &[&Vec<u8>]| {
        let stray = of.iter().find(|document| among.binary_search(document).is_err())?;
        Some(format!("{:.500}", json::to_canonical(Doc::parse(stray).unwrap().into())))
    };
    assert_eq!((stray(&expected, &found), stray(&found, &expected)), (None, None), "(missing, extra)");
    assert!(found == expected, "found {} documents for {}", found.len(), expected.len());
}
