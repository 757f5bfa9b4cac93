//! The same collections in mongod and in memory, and the differences between their answers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use dynaport_layout::Stamp;
use dynaport_mql::pipeline::{self, Budget, Database, Documents, Execution, Pipeline, Stage};
use dynaport_mql::raw::{Builder, Doc, DocBuf};
use dynaport_mql::{Code, Collation, Error, Namespace, Query, Scope, Statement, json, options};
use dynaport_query::{PlanContext, QueryPlan, ReadPlan, passes};
use dynaport_testkit::{Connection, Differences, Mongod};
use futures::{StreamExt, TryStreamExt, stream};

use crate::support::{bson, view};

/// Where mongod's optimizer finds a mistake before its evaluator does, it has another code for it.
const SECOND_CODES: &[(i64, i64)] = &[
    (17310, 17046),
    (17311, 17042),
    (5887502, 17044),
    (50809, 40090),
    (159, 5166406),
    (9711600, 40096),
    (9711601, 40097),
];

/// All that may be refused as not supported, in the words of the refusal. Anything else must get mongod's answer.
const REFUSALS: &[&str] = &["as a date without a `format`"];

pub type Answer = Result<Vec<DocBuf>, Error>;

#[derive(Clone, Default)]
pub struct Memory(HashMap<String, Vec<DocBuf>>);

impl Memory {
    pub fn run(&self, command: &str, budget: Budget) -> Answer {
        let command = parsed(command);
        let command = command.as_doc();
        let mut scope = Scope { collation: Collation::in_options(command)?, ..Scope::default() };
        let part = |name| {
            command.get(name).and_then(|part| part.as_document().or(part.as_array())).unwrap_or(Doc::EMPTY)
        };
        scope.bind(part("let"))?;
        if command.get("find").is_some() {
            let find = Statement::Find(Query::matching(part("filter")).projected(part("projection")));
            let plan =
                dynaport_query::plan(&find, &PlanContext::absent(&Namespace::new("test", "c")), &scope)?;
            return self.read(plan.read().unwrap());
        }
        let stages =
            Vec::from_iter(part("pipeline").values().map(|stage| stage.as_document().unwrap().into()));
        let stages = Pipeline::parse(&stages, &scope)?.stages;
        let execution = Execution::new(scope, Arc::new(self.clone()), budget);
        futures::executor::block_on(self.aggregate(Some("c"), stages, execution).try_collect())
    }

    fn read(&self, read: &ReadPlan) -> Answer {
        let mut found = BTreeMap::new();
        for (position, doc) in self.0.get(&read.namespace.collection).into_iter().flatten().enumerate() {
            if read.matches(doc.as_doc())? {
                found.insert((read.order.key(doc.as_doc(), Stamp::default())?, position), doc.clone());
            }
        }
        let page = found.into_values().skip(read.skip as usize).take(read.limit.unwrap_or(u64::MAX) as usize);
        page.map(|doc| read.project(doc)).collect()
    }

    fn execute(&self, mut plan: &QueryPlan, execution: &Execution) -> Result<Documents, Error> {
        let mut stages = Vec::new();
        let input = loop {
            match plan {
                QueryPlan::Stage { stage, wanted, input } => {
                    stages.insert(0, (stage.clone(), *wanted));
                    plan = input;
                }
                QueryPlan::Output { input, .. } => plan = input,
                QueryPlan::Read(read) => break self.read(read)?,
                QueryPlan::Count { group: Some(group), input, .. } => {
                    break Vec::from_iter(group.of_count(self.read(input.read().unwrap())?.len() as u64)?);
                }
                _ => break Vec::new(),
            }
        };
        Ok(pipeline::run(stages, stream::iter(input).map(Ok).boxed(), execution))
    }
}

/// Runs the plan that the passes leave for a collection with no table.
impl Database for Memory {
    fn aggregate(&self, collection: Option<&str>, stages: Vec<Stage>, execution: Execution) -> Documents {
        let namespace = Namespace::new("test", collection.unwrap_or_default());
        let context = PlanContext::absent(&namespace);
        let documents = QueryPlan::pipeline(stages, None, false, &context, &execution.scope)
            .and_then(|plan| passes::run(plan, &context))
            .and_then(|plan| self.execute(&plan, &execution));
        stream::iter([documents]).try_flatten().boxed()
    }
}

pub struct Oracle {
    connection: Connection,
    _server: Mongod,
    memory: Memory,
    differences: Differences,
    /// One difference of each template is enough to read.
    differing: HashSet<String>,
    /// What was refused as not supported.
    refused: BTreeSet<String>,
}

impl Oracle {
    /// MongoDB has two engines, whose error codes differ.
    pub fn start() -> Self {
        let server = Mongod::classic();
        Self {
            connection: Connection::open(server.port()),
            _server: server,
            memory: Memory::default(),
            differences: Differences::default(),
            differing: HashSet::new(),
            refused: BTreeSet::new(),
        }
    }

    pub fn fill(&mut self, name: &str, documents: &[String]) {
        self.ask(&format!("{{delete: '{name}', deletes: [{{q: {{}}, limit: 0}}]}}")).unwrap();
        self.ask(&format!("{{insert: '{name}', documents: [{}]}}", documents.join(", "))).unwrap();
        self.memory.0.insert(name.into(), documents.iter().map(|text| parsed(text)).collect());
    }

    /// `arrange` takes out of an answer whatever MongoDB leaves open.
    pub fn compare(&mut self, template: &str, command: &str, arrange: fn(&mut [DocBuf])) {
        let mut ours = self.memory.run(command, Budget::new(1 << 26));
        if let Err(Error { code: Code::NotImplemented, message, .. }) = &ours {
            self.refused.insert(message.trim_start_matches("dynaport does not support ").to_owned());
        } else if !self.differing.contains(template) {
            let mut theirs = self.ask(command);
            ours.iter_mut().chain(&mut theirs).for_each(|documents| arrange(documents));
            if let (Ok(ours), Ok(theirs)) = (&mut ours, &mut theirs) {
                let same = ours.iter().zip(&*theirs).take_while(|(ours, theirs)| ours == theirs).count();
                for all in [ours, theirs] {
                    *all = all.iter().skip(same).take(1).cloned().collect();
                }
            }
            let said = theirs.as_ref().err().map(|error| format!(" ({error:.150})")).unwrap_or_default();
            let [theirs, ours] = [theirs, ours].map(|answer| answer.map_err(|error| error.code.0));
            if !self.differences.compare(&theirs, &ours, || format!("{command}{said}")) {
                self.differing.insert(template.into());
            }
        }
    }

    pub fn ask(&mut self, command: &str) -> Answer {
        let mut addressed = Builder::new();
        addressed.extend(parsed(command).as_doc());
        let reply = self.connection.run(addressed.with("$db", "test").finish().as_bytes());
        let reply = view(&reply);
        if let Some(code) = options::integer(reply, "code")? {
            let code =
                SECOND_CODES.iter().find(|(second, _)| *second == code).map_or(code, |(_, first)| *first);
            return Err(Error::new(Code(code as i32), json::to_text(reply.get("errmsg").unwrap())));
        }
        let batch =
            options::document(reply, "cursor")?.and_then(|cursor| cursor.get("firstBatch")?.as_array());
        Ok(batch.into_iter().flat_map(Doc::values).map(|found| found.as_document().unwrap().into()).collect())
    }

    pub fn finish(mut self) {
        self.differences.assert_none();
        self.refused.retain(|what| !REFUSALS.iter().any(|named| what.contains(named)));
        assert!(self.refused.is_empty(), "refused, but not in REFUSALS: {:#?}", self.refused);
    }
}

pub fn parsed(text: &str) -> DocBuf {
    view(&bson(text)).into()
}
