//! What must hold of dynaport's parsers for any input, one function for each fuzz target.
//!
//! A parser may refuse its input, but must not panic or hang. Each check also asserts something of what was
//! accepted, and returns whether anything was, so that tests can tell that their inputs get past the first byte.

use std::fs;
use std::sync::LazyLock;

use dynaport_layout::codec::decode;
use dynaport_layout::key::push_value;
use dynaport_layout::{Attribute, Item, Table};
use dynaport_mongo::{Error, Range, Selection, Slice, Source};
use dynaport_mql::json::{Dialect, Documents};
use dynaport_mql::raw::{Builder, Doc, Value};
use dynaport_mql::{Collation, Command, json, order};
use dynaport_wire::{Header, Message};
use dynaport_workload::{Format, Observed, Reader};
use tempfile::NamedTempFile;

/// A `mongodump --archive` file, with its metadata, time series and oplog, or a zip or a tar. An error must blame
/// the input, and every slice that is read to its end must end once.
pub fn archive(input: &[u8]) -> bool {
    async fn read(path: &str) -> Result<(), Error> {
        let source = Source::open(path, &Selection::new(&[])).await?;
        let slices = Vec::from_iter(source.collections().iter().map(|collection| Slice {
            namespace: collection.namespace.clone(),
            range: Range::default(),
            after: None,
        }));
        let mut ends = vec![0; slices.len()];
        let mut batches = source.read(slices);
        while let Some(batch) = batches.recv().await.transpose()? {
            ends[batch.slice] += u32::from(batch.is_last);
        }
        assert!(ends.iter().all(|&count| count == 1), "{ends:?}");
        Ok(())
    }

    let file = NamedTempFile::new().expect("a temporary file");
    fs::write(&file, input).expect("room for the input");
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let outcome = runtime.block_on(read(file.path().to_str().expect("a UTF-8 path")));
    outcome.inspect_err(|error| assert!(error.is_bad_input(), "{error}")).is_ok()
}

/// A BSON document. Its fields must add up to its bytes, and it must come back whole from its DynamoDB item.
pub fn bson(input: &[u8]) -> bool {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let plan = r#"{"namespace": "a.b", "table": "a.b", "partition_key": ["_id"]}"#;
        Table::new(&serde_json::from_str(plan).expect("a plan")).expect("a valid plan")
    });
    let Ok(doc) = Doc::parse(input) else { return false };
    let mut rebuilt = Builder::new();
    doc.fields().for_each(|(name, value)| rebuilt.push(name, value));
    assert_eq!(rebuilt.finish().as_bytes(), input);
    assert_prints_as_json(doc);

    // A document that overflows into parts is not all in its item.
    if let Ok(stored) = TABLE.store(input, dynaport_layout::Stamp::default())
        && stored.parts.is_empty()
    {
        assert_eq!(decode(&stored.item.to_item()).as_deref(), Ok(input));
    }
    true
}

/// An export in Extended JSON or the shell's notation. Every document must be well-formed BSON.
pub fn json(input: &[u8]) -> bool {
    let mut accepted = false;
    for dialect in [Dialect::Current, Dialect::Legacy] {
        for parsed in Documents::new(input).in_dialect(move || dialect).flatten() {
            assert_prints_as_json(Doc::parse(&parsed.bson).expect("well-formed BSON"));
            accepted = true;
        }
    }
    accepted
}

/// As text, the key of an item that an SDK wrote, which must decode to a document. As BSON, values whose keys must
/// be ordered as MongoDB orders the values.
pub fn keys(input: &[u8]) -> bool {
    if let Ok(key) = str::from_utf8(input) {
        let decoded = decode(&Item::from([("$pk".into(), Attribute::Text(key.into()))]));
        let bson = decoded.expect("an item needs only its key");
        assert!(Doc::parse(&bson).expect("well-formed BSON").get("_id").is_some());
    }
    let Ok(doc) = Doc::parse(input) else { return false };
    let with_key = |value| {
        let mut key = String::new();
        push_value(&mut key, value, &Collation::SIMPLE);
        (value, key)
    };
    let values: Vec<(Value<'_>, String)> = doc.values().take(32).map(with_key).collect();
    for (index, (a, a_key)) in values.iter().enumerate() {
        for (b, b_key) in &values[..index] {
            assert_eq!(a_key.cmp(b_key), order::compare(*a, *b, &Collation::SIMPLE), "{a_key} {b_key}");
        }
    }
    true
}

/// A server's log, an exported profile or a gateway's recording. Every command must be well-formed BSON.
pub fn logs(mut input: &[u8]) -> bool {
    let Some(Format::Text(format)) = Format::of(input) else { return false };
    let mut accepted = false;
    let mut visit = |_, observed: Observed| {
        assert!(!Doc::parse(observed.command.as_bytes()).expect("well-formed BSON").is_empty());
        accepted = true;
    };
    let mut reader = Reader::new(&mut visit, 1);
    if format.read("input", &mut input, &mut reader).is_ok() {
        assert_eq!(reader.finish().len(), 1);
    }
    accepted
}

/// A message from a client, and the command in it. Every document must be readable to its last value.
pub fn wire(input: &[u8]) -> bool {
    let Some((header, payload)) = input.split_first_chunk() else { return false };
    let header = Header(*header);
    // The payload is parsed whatever length the header gives, or most mutations would end here.
    assert!(!header.payload_length(input.len()).is_ok_and(|length| length > payload.len()));
    let Ok(message) = Message::parse(header, payload) else { return false };
    let documents = message.sequences.iter().flat_map(|sequence| &sequence.documents);
    documents.chain([&message.body]).copied().for_each(assert_prints_as_json);
    if let Ok(command) = Command::parse(message.database, message.body) {
        std::hint::black_box(command.statements());
    }
    true
}

/// Printing visits every value, and must give JSON.
fn assert_prints_as_json(doc: Doc<'_>) {
    for text in [json::to_text(doc.into()), json::to_canonical(doc.into())] {
        assert!(serde_json::from_str::<&serde_json::value::RawValue>(&text).is_ok(), "{text}");
    }
}
