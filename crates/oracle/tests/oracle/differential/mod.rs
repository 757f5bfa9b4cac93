//! Random queries and updates on awkward documents: the same bytes, order and error code as mongod.

mod queries;
mod updates;

use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{Code, Collation, Scope};
use dynaport_testkit::{Awkward, Connection, Mongod};

use crate::support::bson;

type Answer<T> = Result<T, Code>;

/// A server with one collection, `c`.
struct Oracle {
    connection: Connection,
    _server: Mongod,
}

impl Oracle {
    fn start() -> Self {
        let server = Mongod::start();
        Self { connection: Connection::open(server.port()), _server: server }
    }

    /// `command` has no braces. A statement's error counts as the command's.
    fn run(&mut self, command: &str) -> Answer<DocBuf> {
        let reply =
            DocBuf::parse(self.connection.run(&bson(&format!("{{{command}, $db: 'test'}}")))).unwrap();
        let failure = reply.get("writeErrors").and_then(|errors| errors.as_array()?.get("0")?.as_document());
        match failure.unwrap_or(reply.as_doc()).get("code") {
            Some(code) => Err(Code(i32::from_le_bytes(code.as_bytes().try_into().unwrap()))),
            None => Ok(reply),
        }
    }

    fn find(&mut self, options: &str) -> Answer<Vec<DocBuf>> {
        let reply = self.run(&format!("find: 'c', batchSize: 10000, {options}"))?;
        let batch =
            reply.get("cursor").and_then(|cursor| cursor.as_document()?.get("firstBatch")?.as_array());
        Ok(batch.unwrap().values().map(|doc| doc.as_document().unwrap().into()).collect())
    }

    /// Leaves just these documents in the collection.
    fn load(&mut self, documents: &[String]) -> Answer<()> {
        self.run("delete: 'c', deletes: [{q: {}, limit: 0}]")?;
        if !documents.is_empty() {
            self.run(&format!("insert: 'c', documents: [{}]", documents.join(", ")))?;
        }
        Ok(())
    }
}

/// A command's `collation` and `let`.
struct Context {
    collation: String,
    variables: String,
}

impl Context {
    fn plain() -> Self {
        Self { collation: "{locale: 'simple'}".into(), variables: "{}".into() }
    }

    fn random(awkward: &mut Awkward) -> Self {
        let collation =
            if awkward.chance(0.25) { awkward.collation().into() } else { Self::plain().collation };
        Self { collation, variables: awkward.variables() }
    }

    fn scope(&self) -> Scope {
        let options = parsed(&format!("{{collation: {}}}", self.collation));
        let mut scope =
            Scope { collation: Collation::in_options(options.as_doc()).unwrap(), ..Scope::default() };
        scope.bind(parsed(&self.variables).as_doc()).unwrap();
        scope
    }
}

fn parsed(text: &str) -> DocBuf {
    Doc::parse(&bson(text)).unwrap().into()
}

fn awkward(seed: u64) -> Awkward {
    let mut awkward = Awkward::new(seed);
    awkward.mistakes = 0.015;
    awkward
}
