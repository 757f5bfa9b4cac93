//! Dumps and exports that others published, against what the real tools load from them.

use std::collections::BTreeMap;
use std::fs;

use dynaport_mongo::CollectionKind;
use dynaport_testkit::shared_data;
use serde_json::Value;

use crate::support::*;

#[tokio::test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
async fn every_input_has_the_expected_documents_and_indexes() {
    let data = shared_data();
    let expected: Value = serde_json::from_slice(&fs::read(data.join("expected.json")).unwrap()).unwrap();
    for (input, expected) in expected["inputs"].as_object().unwrap() {
        let source = open(data.join(input)).await.unwrap();
        let contents = contents(data.join(input)).await.unwrap();
        let namespaces = expected.get("namespaces_after_oplog_replay").unwrap_or(&expected["namespaces"]);
        let namespaces: BTreeMap<_, _> = namespaces.as_object().unwrap().iter().collect();
        assert!(contents.keys().eq(namespaces.keys().copied()), "{input}: {:?}", contents.keys());

        for collection in source.collections() {
            let name = collection.namespace.to_string();
            let counts = namespaces[&name];
            let kind = match counts["type"].as_str() {
                Some("view") => CollectionKind::View,
                Some("timeseries") => CollectionKind::TimeSeries,
                _ => CollectionKind::Ordinary,
            };
            assert_eq!(collection.kind, kind, "{input}: {name}");
            if kind == CollectionKind::View {
                assert!(contents[&name].is_empty() && collection.indexes.is_empty(), "{input}: {name}");
                continue;
            }
            assert_eq!(counts["documents"], contents[&name].len(), "{input}: {name}");
            if !expected["loaded_with"].as_str().unwrap().contains("--noIndexRestore") {
                assert_eq!(counts["indexes"], collection.indexes.len() + 1, "{input}: {name}");
            }
        }
    }
}
