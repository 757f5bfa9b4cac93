//! Either server, and what of its replies is compared.

use dynaport_mql::json;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_testkit::Connection;

/// A reply without its messages. A cursor is read to its end, and stands as `documents`.
#[derive(Debug, PartialEq)]
pub struct Answer {
    pub fields: DocBuf,
    pub documents: Vec<DocBuf>,
}

pub struct Server(pub Connection);

impl Server {
    /// `command` has no braces.
    pub fn run(&mut self, command: &str) -> Answer {
        self.answer(parsed(&format!("{{{command}}}")).as_doc())
    }

    pub fn answer(&mut self, command: Doc<'_>) -> Answer {
        let (mut reply, mut documents) = (self.send(command), Vec::new());
        while let Some(cursor) = reply.get("cursor").and_then(Value::as_document) {
            let batch =
                cursor.get("firstBatch").or(cursor.get("nextBatch")).and_then(Value::as_array).unwrap();
            documents.extend(batch.values().map(|doc| DocBuf::from(doc.as_document().unwrap())));
            let id = cursor.get("id").unwrap();
            if id == OwnedValue::from(0_i64).as_value() {
                return Answer { fields: DocBuf::default(), documents };
            }
            let more = Builder::new().with("getMore", id).with("collection", "c").with("batchSize", 3);
            reply = self.send(more.finish().as_doc());
        }
        Answer { fields: without_messages(reply.as_doc()), documents: Vec::new() }
    }

    pub fn contents(&mut self) -> Answer {
        self.run("find: 'c', sort: {_id: 1}")
    }

    fn send(&mut self, command: Doc<'_>) -> DocBuf {
        let mut addressed = Builder::new();
        addressed.extend(command);
        DocBuf::parse(self.0.run(addressed.with("$db", "test").finish().as_bytes())).unwrap()
    }
}

impl Answer {
    pub fn has_failed(&self) -> bool {
        self.fields.get("code").or(self.fields.get("writeErrors")).is_some()
    }
}

fn without_messages(reply: Doc<'_>) -> DocBuf {
    let mut kept = Builder::new();
    for (name, value) in reply.fields() {
        match (name, value.as_array()) {
            (b"errmsg" | b"codeName", _) => {}
            (b"writeErrors", Some(errors)) => {
                let errors = errors.values().map(|error| without_messages(error.as_document().unwrap()));
                let errors = Vec::from_iter(errors);
                kept.push(
                    name,
                    OwnedValue::array(errors.iter().map(|error| error.as_doc().into())).as_value(),
                );
            }
            _ => kept.push(name, value),
        }
    }
    kept.finish()
}

pub fn parsed(text: &str) -> DocBuf {
    DocBuf::parse(json::parse_document(text).unwrap_or_else(|error| panic!("{text}: {error}"))).unwrap()
}
