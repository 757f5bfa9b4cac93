//! Public test data. It keeps its own licences, so it lives outside the repository.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

/// The folder that `DYNAPORT_TEST_DATA` names. A test that needs it is marked `#[ignore]`, so that it does not
/// seem to pass without the data. `scripts/test` runs those tests too when the variable is set.
pub fn shared_data() -> PathBuf {
    let folder =
        PathBuf::from(env::var_os("DYNAPORT_TEST_DATA").expect("this test needs DYNAPORT_TEST_DATA"));
    assert!(folder.is_dir(), "DYNAPORT_TEST_DATA names {}, which is not a folder", folder.display());
    folder
}

/// One valid case of the BSON corpus in MongoDB's driver specifications.
#[derive(Clone, Debug)]
pub struct CorpusCase {
    /// The file's name, such as `double.json`.
    pub file: String,
    pub description: String,
    pub canonical_bson: Vec<u8>,
    /// An unusual encoding of the same document, such as an array with wrong keys.
    pub degenerate_bson: Option<Vec<u8>>,
    pub canonical_extjson: String,
    pub relaxed_extjson: Option<String>,
    /// An unusual spelling of the canonical text.
    pub degenerate_extjson: Option<String>,
    /// The text cannot say all that the bytes do, as with a NaN's payload.
    pub lossy: bool,
}

/// Every valid case, in the order of the files' names. It needs [`shared_data`].
pub fn bson_corpus() -> Vec<CorpusCase> {
    let mut files: Vec<PathBuf> = fs::read_dir(shared_data().join("bson-corpus"))
        .expect("the test data has a bson-corpus folder")
        .map(|entry| entry.expect("a readable folder").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .collect();
    files.sort();
    files.iter().flat_map(|path| cases_in(path)).collect()
}

fn cases_in(path: &Path) -> Vec<CorpusCase> {
    let suite: Value = serde_json::from_slice(&fs::read(path).expect("a readable file")).expect("JSON");
    let file = path.file_name().expect("a file name").to_string_lossy();
    let read_case = |case: &Value| {
        let text = |name: &str| case[name].as_str().map(str::to_owned);
        let bytes = |name: &str| text(name).map(|digits| hex::decode(digits).expect("hexadecimal"));
        CorpusCase {
            file: file.to_string(),
            description: text("description").expect("a description"),
            canonical_bson: bytes("canonical_bson").expect("canonical_bson"),
            degenerate_bson: bytes("degenerate_bson"),
            canonical_extjson: text("canonical_extjson").expect("canonical_extjson"),
            relaxed_extjson: text("relaxed_extjson"),
            degenerate_extjson: text("degenerate_extjson"),
            lossy: case["lossy"] == true,
        }
    };
    suite["valid"].as_array().expect("a list of valid cases").iter().map(read_case).collect()
}
