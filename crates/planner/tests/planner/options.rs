//! An option in a dump's metadata that changes answers is honoured, or named.

use dynaport_mongo::{Selection, Source};
use dynaport_planner::{Review, design, review};

use crate::support::{Data, Folder};

async fn reviewed(metadata: &str) -> Review {
    let data = Data {
        documents: 1,
        seconds_apart: 1.0,
        fields: "a: 1".into(),
        indexes: Vec::new(),
        scale: None,
        waive: Vec::new(),
    };
    let folder = Folder::with(&data);
    let file = folder.write("dump/app/things.metadata.json", metadata);
    let dump = file.ancestors().nth(2).unwrap().to_str().unwrap();
    let source = Source::open(dump, &Selection::new(&[])).await.unwrap();
    review(&design(&Vec::from_iter(source.collections()), []), source.collections())
}

#[tokio::test]
async fn an_option_that_would_be_dropped_is_a_blocker() {
    let index = |options| format!("{{indexes: [{{name: 'a', key: {{a: 1}}, {options}}}]}}");
    let collection = |options| format!("{{indexes: [], options: {{{options}}}}}");
    for (metadata, name) in [
        (index("prepareUnique: true"), "`prepareUnique`"),
        (index("expireAfterSeconds: 5, collation: {locale: 'se'}"), "`expireAfterSeconds`"),
        (
            index("expireAfterSeconds: 5, partialFilterExpression: {b: {$geoWithin: {}}}"),
            "`expireAfterSeconds`",
        ),
        (index("unique: true, collation: {locale: 'se'}"), "unique"),
        (collection("validator: {$expr: {$toHashedIndexKey: '$p'}}"), "`validator`"),
    ] {
        let blockers = reviewed(&metadata).await.blockers;
        assert!(blockers.len() == 1 && blockers[0].contains(name), "{metadata}: {blockers:?}");
    }
    for metadata in [
        index("hidden: true, prepareUnique: false"),
        index("collation: {locale: 'se'}"),
        collection("changeStreamPreAndPostImages: {enabled: true}"),
        collection("validator: {$expr: {$toHashedIndexKey: '$p'}}, validationLevel: 'off'"),
        collection("clusteredIndex: {key: {_id: 1}, unique: true}, expireAfterSeconds: 5"),
    ] {
        assert_eq!(reviewed(&metadata).await.blockers, [""; 0], "{metadata}");
    }
}

#[tokio::test]
async fn a_collection_that_will_take_no_writes_is_named() {
    let review = reviewed("{indexes: [], options: {encryptedFields: {fields: []}}}").await;
    let is_named = review.warnings.iter().any(|warning| warning.contains("refuses writes"));
    assert!(is_named && review.blockers.is_empty(), "{review:?}");
}
