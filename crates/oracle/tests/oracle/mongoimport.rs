//! The JSON parser, against the real mongoimport.

use std::fs::{self, File};

use dynaport_mql::json::{self, Dialect, Documents, Parsed};
use dynaport_mql::raw::Doc;
use dynaport_testkit::{Mongod, shared_data, tool};

#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn public_files_give_the_bytes_that_mongoimport_stores() {
    let data = shared_data();
    let expected: serde_json::Value =
        serde_json::from_slice(&fs::read(data.join("expected.json")).unwrap()).unwrap();
    let server = Mongod::start();
    let run = |program: &str, arguments: &[&str]| {
        let output =
            tool(program).args(["--uri", &server.uri(), "--collection=c"]).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };

    let mut files = 0;
    for (name, input) in expected["inputs"].as_object().unwrap() {
        let Some(flags) = input["loaded_with"].as_str().unwrap().strip_prefix("mongoimport ") else {
            continue;
        };
        let path = data.join(name);
        let mut arguments = vec!["--drop", "--maintainInsertionOrder", path.to_str().unwrap()];
        arguments.extend(flags.split(' '));
        run("mongoimport", &arguments);
        let mut dump = &run("mongodump", &["--db=test", "--out=-"])[..];

        let documents = || Documents::new(File::open(&path).unwrap());
        let dialect = documents().detect_dialect().unwrap_or(Dialect::Current);
        for parsed in documents().in_dialect(move || dialect) {
            let Parsed { bson, line, .. } = parsed.unwrap();
            let length = u32::from_le_bytes(*dump.first_chunk().unwrap());
            let theirs = Doc::parse(dump.split_off(..length as usize).unwrap()).unwrap();
            assert_same_as_stored(Doc::parse(&bson).unwrap(), theirs, &format!("{name}:{line}"));
        }
        assert!(dump.is_empty(), "{name} has more documents");
        files += 1;
    }
    assert!(files > 0, "expected.json lists no JSON files");
}

/// The server puts `_id` first, or makes one up, and Go's NaN has a payload. All else is byte for byte.
fn assert_same_as_stored(ours: Doc, theirs: Doc, place: &str) {
    if let Some(id) = ours.get("_id") {
        assert_eq!(Some(id), theirs.get("_id"), "{place}");
    }
    let comparable = |doc: Doc| -> Vec<_> {
        let fields = doc.fields().filter(|(name, _)| name != b"_id");
        let fields = fields.map(|(name, value)| {
            let text = json::to_canonical(value);
            let bytes = (text != r#"{"$numberDouble": "NaN"}"#).then(|| value.as_bytes().to_vec());
            (name.escape_ascii().to_string(), text, bytes)
        });
        fields.collect()
    };
    assert_eq!(comparable(ours), comparable(theirs), "{place}");
}
