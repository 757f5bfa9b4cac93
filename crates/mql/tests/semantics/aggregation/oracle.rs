//! The same collections in mongod and in memory, and the differences between their answers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bson::{Document, RawDocumentBuf, doc};
use dynaport_mql::pipeline::{Budget, Database, Documents, Execution, Leading, Pipeline, Source};
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{Code, Collation, Error, Matcher, Projection, Scope, Sort};
use dynaport_testkit::Mongod;
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::error::ErrorKind;

use crate::support::{bson, document, view};

pub type Answer = Result<Vec<DocBuf>, Error>;

#[derive(Clone, Default)]
pub struct Memory(HashMap<String, Vec<DocBuf>>);

impl Memory {
    pub async fn run(&self, command: Doc<'_>, budget: Budget) -> Answer {
        let mut scope = Scope { collation: Collation::in_options(command)?, ..Scope::default() };
        let part = |name| command.get(name).and_then(|part| part.as_document().or(part.as_array())).unwrap_or(Doc::EMPTY);
        scope.bind(part("let"))?;
        if command.get("find").is_some() {
            let (matcher, projection) = (Matcher::parse(part("filter"), &scope)?, Projection::parse(part("projection"), &scope)?);
            let found = self.find(Some("c"), &Leading { filter: part("filter").into(), ..Leading::default() }, &scope)?;
            return found.iter().map(|doc| projection.apply(doc.as_doc(), &matcher)).collect();
        }
        let stages = part("pipeline").values().map(|stage| stage.as_document().unwrap().into()).collect();
        let execution = Execution::new(scope, Arc::new(self.clone()), budget);
        self.aggregate(Some("c"), stages, execution).try_collect().await
    }

    fn find(&self, collection: Option<&str>, leading: &Leading, scope: &Scope) -> Answer {
        let Leading { filter, sort, skip, limit } = leading.clone().with_variables_as_keys(scope);
        let (matcher, sort) = (Matcher::parse(filter.as_doc(), scope)?, Sort::parse(sort.as_doc(), &scope.collation)?);
        let mut found = BTreeMap::new();
        for (position, doc) in collection.and_then(|name| self.0.get(name)).into_iter().flatten().enumerate() {
            if matcher.matches(doc.as_doc())? {
                found.insert((sort.key(doc.as_doc())?, position), doc.clone());
            }
        }
        Ok(found.into_values().skip(skip as usize).take(limit.unwrap_or(u64::MAX) as usize).collect())
    }
}

impl Database for Memory {
    fn aggregate(&self, collection: Option<&str>, stages: Vec<DocBuf>, execution: Execution) -> Documents {
        let documents = Pipeline::parse(&stages, &execution.scope).and_then(|pipeline| {
            let input = match &pipeline.source {
                Source::Find(leading) => self.find(collection, leading, &execution.scope)?,
                Source::Count(leading) => vec![DocBuf::default(); self.find(collection, leading, &execution.scope)?.len()],
                Source::Statistics { .. } | Source::Itself => Vec::new(),
            };
            Ok(pipeline.run(stream::iter(input).map(Ok).boxed(), &execution))
        });
        stream::iter([documents]).try_flatten().boxed()
    }
}

pub struct Oracle {
    _server: Mongod,
    database: mongodb::Database,
    memory: Memory,
    /// Under the template that each came from.
    differences: BTreeMap<String, Vec<String>>,
    compared: usize,
    refused: usize,
}

impl Oracle {
    /// MongoDB has two engines, whose error codes differ. The classic one can run everything.
    pub async fn start() -> Self {
        let server = Mongod::start_with(&["--setParameter", "internalQueryFrameworkControl=forceClassicEngine"]);
        let database = mongodb::Client::with_uri_str(server.uri()).await.unwrap().database("test");
        Self { _server: server, database, memory: Memory::default(), differences: BTreeMap::new(), compared: 0, refused: 0 }
    }

    pub async fn fill(&mut self, name: &str, documents: &[String]) {
        let collection = self.database.collection::<Document>(name);
        collection.delete_many(doc! {}).await.unwrap();
        collection.insert_many(documents.iter().map(|text| document(text))).await.unwrap();
        self.memory.0.insert(name.into(), documents.iter().map(|text| canonical(&document(text))).collect());
    }

    /// `arrange` takes out of an answer whatever MongoDB leaves open.
    pub async fn compare(&mut self, template: &str, command: &str, arrange: fn(&mut Vec<DocBuf>)) {
        let command = document(command);
        let mut ours = self.memory.run(canonical(&command).as_doc(), Budget::new(1 << 26)).await;
        self.compared += 1;
        if ours.as_ref().is_err_and(|error| error.code == Code::NotImplemented) {
            return self.refused += 1;
        }
        let mut theirs = self.ask(command.clone()).await;
        ours.iter_mut().chain(&mut theirs).for_each(arrange);
        let (ours, theirs) = match (ours, theirs) {
            (Err(ours), Err(theirs)) if ours.code == theirs.code => return,
            (Ok(ours), Ok(theirs)) => match (0..=ours.len()).find(|&at| ours.get(at) != theirs.get(at)) {
                None => return,
                Some(at) => [ours, theirs].map(|all| format!("#{at} of {}: {:?}", all.len(), all.get(at))).into(),
            },
            (ours, theirs) => [ours, theirs].map(|answer| match answer {
                Ok(all) => format!("{} documents: {:?}", all.len(), all.first()),
                Err(error) => format!("error {}: {error}", error.code.0),
            }).into(),
        };
        let difference = format!("{:?}\n    ours   {ours}\n    mongod {theirs}", canonical(&command));
        self.differences.entry(template.into()).or_default().push(difference);
    }

    pub async fn ask(&self, command: Document) -> Answer {
        match self.database.run_command(command).await.map_err(|error| *error.kind) {
            Ok(reply) => {
                let batch = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
                Ok(batch.iter().map(|found| canonical(found.as_document().unwrap())).collect())
            }
            Err(ErrorKind::Command(error)) => Err(Error::new(Code(error.code), error.message)),
            Err(other) => panic!("{other}"),
        }
    }

    /// Shows the shortest differences of each template.
    pub fn finish(mut self) {
        for (template, differences) in &mut self.differences {
            differences.sort_by_key(String::len);
            println!("{} from {template}", differences.len());
            differences.iter().take(2).for_each(|difference| println!("  {difference}"));
        }
        println!("{} compared, of which {} refused", self.compared, self.refused);
        assert!(self.differences.is_empty(), "{} templates differ", self.differences.len());
        assert!(self.refused * 20 <= self.compared, "too many are refused");
    }
}

/// What the driver sends for it.
fn canonical(doc: &Document) -> DocBuf {
    RawDocumentBuf::try_from(doc).unwrap().into()
}

pub fn parsed(text: &str) -> DocBuf {
    view(&bson(text)).into()
}
