//! One seed's run: two servers that start empty and are sent the same commands.

use dynaport_catalog::{Catalog, CopyInfo, Definition, Lifecycle, Origin};
use dynaport_dynamo::{CollectionTables, Dynamo};
use dynaport_gateway::Config;
use dynaport_gateway::testing::TestGateway;
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::CollectionPlan;
use dynaport_layout::{Generation, Observed, Schema, Table};
use dynaport_local::Local;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Collation, Namespace, json};
use dynaport_store::Settings;
use dynaport_testkit::{Awkward, Connection, Differences, Mongod};
use tokio::runtime::Runtime;

use super::agreement::{Agreement, refused_form};
use super::designs::{Design, INDEXES};
use super::server::{Answer, Server, parsed};

/// mongod alone gets this hint. Through some indexes it answers otherwise than through a scan: a sparse
/// one loses documents from `{$lte: MaxKey}`, and `distinct` finds nulls that no document has.
pub const SCAN: &str = "hint: {$natural: 1}, ";

pub struct Trial<'a> {
    pub design: &'static Design,
    pub awkward: Awkward,
    pub mongod: Server,
    /// What mongod held after the last write.
    pub contents: Vec<DocBuf>,
    /// The names of those that exist.
    pub indexes: Vec<String>,
    /// How many random commands both servers were sent.
    pub commands: usize,
    pub is_in_step: bool,
    /// Those of the finds, as `explain` draws them.
    pub routes: String,
    pub gateway: Server,
    seed: u64,
    differences: &'a mut Differences,
    agreement: Agreement,
    /// Whether a document was large enough to be stored in parts.
    has_parts: bool,
    has_counters: bool,
    catalog: Catalog,
    served: (TestGateway, Runtime),
}

/// Which documents a command is about.
pub struct Selection {
    /// The filter's clauses, each followed by a comma. None is a `$nor`.
    pub clauses: String,
    /// `collation` and `hint`, each followed by a comma.
    pub options: String,
    pub variables: String,
}

impl Selection {
    pub fn filter(&self) -> String {
        format!("{{{}}}", self.clauses)
    }

    pub fn collation(&self) -> Collation {
        Collation::in_options(parsed(&format!("{{{}}}", self.options)).as_doc()).unwrap()
    }

    /// Leaves these documents out, and keeps the route.
    pub fn exclude<'d>(&mut self, documents: impl IntoIterator<Item = &'d DocBuf>) {
        let ids =
            Vec::from_iter(documents.into_iter().map(|doc| json::to_canonical(doc.get("_id").unwrap())));
        if !ids.is_empty() {
            self.clauses += &format!("$nor: [{{_id: {{$in: [{}]}}}}], ", ids.join(", "));
        }
    }
}

impl<'a> Trial<'a> {
    pub fn begin(
        design: &'static Design,
        seed: u64,
        mongod: &Mongod,
        differences: &'a mut Differences,
    ) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let plan = design.plan.map(|keys| {
            toml::from_str::<CollectionPlan>(&format!("namespace = 'test.c'\ntable = 'test.c'\n{keys}"))
                .unwrap()
        });
        let (gateway, agreement) = runtime.block_on(serve(plan.as_ref()));
        let mut trial = Self {
            design,
            // Each plan gets commands of its own.
            awkward: Awkward::new(
                design.name.bytes().fold(seed, |mixed, byte| mixed.wrapping_mul(257) ^ u64::from(byte)),
            ),
            mongod: Server(Connection::open(mongod.port())),
            contents: Vec::new(),
            indexes: vec!["_id_".into()],
            commands: 0,
            is_in_step: true,
            routes: String::new(),
            seed,
            gateway: Server(Connection::open(gateway.address.port())),
            differences,
            agreement,
            has_parts: false,
            has_counters: plan.iter().any(|plan| !plan.counters.is_empty()),
            catalog: runtime
                .block_on(Catalog::create(&Dynamo::embedded(&gateway.local), &Prefix::default()))
                .unwrap(),
            served: (gateway, runtime),
        };
        trial.mongod.run("drop: 'c'");
        for index in plan.iter().flat_map(|plan| &plan.indexes) {
            let definition = index.definition.as_str();
            let definition = &definition[1..definition.len() - 1];
            trial.declare(&format!("name: '{}', {definition}", index.name));
        }
        let declared = Vec::from_iter(INDEXES.iter().filter(|_| trial.awkward.chance(0.45)));
        declared.into_iter().for_each(|index| trial.declare(index));
        if trial.awkward.chance(0.02) {
            trial.insert_large();
            trial.has_parts = true;
        }
        trial.awkward.mistakes = 0.004;
        trial
    }

    pub fn step(&mut self) {
        match self.awkward.below(100) {
            _ if self.contents.len() < 10 => self.insert(),
            0..17 if self.has_counters => self.counted(),
            0..17 => self.find(),
            17..22 => self.unsorted(),
            22..30 => self.pages(),
            30..40 => self.count(),
            40..46 => self.distinct(),
            46..54 => self.aggregate(),
            54..58 => self.insert(),
            58..78 => self.update(),
            78..80 => self.update_batch(),
            80..94 => self.find_and_modify(),
            _ => self.delete(),
        }
    }

    /// Most filters are about the plan's keys or an index's, and many are about a document that exists.
    pub fn selection(&mut self) -> Selection {
        let mut paths = match self.awkward.below(10) {
            0..6 => self.design.keys[..=self.awkward.below(self.design.keys.len())].to_vec(),
            6..9 => self
                .awkward
                .pick::<&[_]>(&[&["_id"], &["u"], &["m"], &["s", "n"], &["n"], &["o.x"], &["t"]])
                .to_vec(),
            _ => Vec::new(),
        };
        if self.awkward.chance(0.1) {
            paths = self.design.keys.to_vec();
        }
        let model = self.contents.get(self.awkward.below(self.contents.len() + 3));
        let mut clauses = String::new();
        for path in paths {
            let test = match model.and_then(|doc| doc.get(path)).filter(|_| self.awkward.chance(0.7)) {
                Some(value) if self.awkward.chance(0.8) => json::to_canonical(value),
                Some(value) => format!("{{$gte: {}}}", json::to_canonical(value)),
                None => self.awkward.key_test(path),
            };
            clauses += &format!("'{path}': {test}, ");
        }
        if clauses.is_empty() || self.awkward.chance(0.3) {
            clauses += &format!("$and: [{}], ", self.awkward.filter());
        }
        let mut options = String::new();
        if self.awkward.chance(0.12) {
            options += &format!("collation: {}, ", self.awkward.collation());
        }
        if self.awkward.chance(0.08) {
            // Under some filters, the order of an index over arrays is refused. `unsorted` reads those.
            let has_arrays = |name: &&String| {
                self.observed().indexes.get(*name).is_some_and(|history| !history.arrays.is_empty())
            };
            let flat = Vec::from_iter(self.indexes.iter().filter(|name| !has_arrays(name)).cloned());
            let hint = flat.get(self.awkward.below(flat.len() + 1));
            options += &format!("hint: '{}', ", hint.map_or("unknown", |name| name));
        } else {
            options += SCAN;
        }
        Selection { clauses, options, variables: self.awkward.variables() }
    }

    /// Asks mongod alone which documents are selected, to see what the command would leave open.
    pub fn selected(&mut self, selection: &Selection, sort: &str) -> Vec<DocBuf> {
        let Selection { clauses, options, variables } = selection;
        self.mongod
            .run(&format!("find: 'c', filter: {{{clauses}}}, {options} let: {variables}, sort: {{{sort}}}"))
            .documents
    }

    /// The fields of a sort that leaves no order open: `_id` is added if there would be ties.
    pub fn total_sort(&mut self, selection: &Selection) -> String {
        let direction = self.awkward.pick(&[1, -1]);
        let mut sort = match self.awkward.below(10) {
            0..2 => String::new(),
            2..6 => format!("{}: {direction}, ", self.awkward.pick(&["t", "t", "u", "n"])),
            _ => format!("{}, ", self.awkward.sort()),
        };
        let [up, down] =
            [1, -1].map(|direction| self.selected(selection, &format!("{sort} _id: {direction}")));
        // Whether a lone document is sorted, and so refused for parallel arrays, depends on the route.
        if up.is_empty() && self.selected(selection, "").len() == 1 {
            return String::new();
        }
        if up != down || self.awkward.chance(0.1) {
            sort += &format!("_id: {}", if self.awkward.chance(0.7) { direction } else { -direction });
        }
        sort
    }

    pub fn read(&mut self, command: &str) {
        let command = format!("{}{}", command.trim_end_matches([',', ' ']), self.read_concern());
        let theirs = self.mongod.run(&command);
        self.note_route(&command);
        self.follow(&command, &theirs);
    }

    /// Half of the reads accept lag, of which there is none. It has a comma before it.
    pub fn read_concern(&mut self) -> &'static str {
        self.awkward.pick(&["", ", readConcern: {level: 'available'}"])
    }

    pub fn note_route(&mut self, command: &str) {
        if command.starts_with("find") || self.has_counters {
            let explain = format!("explain: {{{}}}, verbosity: 'queryPlanner'", command.replace(SCAN, ""));
            let reply = self.gateway.run(&explain).fields;
            self.routes += reply.get("dynamodb").and_then(|route| route.as_str()).unwrap_or_default();
        }
    }

    pub fn write(&mut self, command: &str) {
        let theirs = self.mongod.run(command);
        self.follow_write(command, &theirs);
    }

    /// Sends the gateway a write that mongod has had, and compares the collections as well as the replies.
    pub fn follow_write(&mut self, command: &str, theirs: &Answer) {
        self.follow(command, theirs);
        let (theirs, ours) = (self.mongod.contents(), self.gateway.contents());
        self.is_in_step = self.compare(&theirs, &ours, &format!("the collection after {command}"));
        self.contents = theirs.documents;
    }

    fn follow(&mut self, command: &str, theirs: &Answer) {
        self.commands += 1;
        let ours = self.ask(&command.replace(SCAN, ""));
        self.compare(theirs, &ours, command);
    }

    /// Sends the gateway a command. Every third one that succeeds is then sent again, in a form that is refused.
    pub fn ask(&mut self, command: &str) -> Answer {
        let answer = self.agreement.observe(command, None, self.observed(), || self.gateway.run(command));
        let is_due = self.commands.is_multiple_of(3) && !answer.has_failed();
        if let Some((refused, word)) = refused_form(command, self.commands / 3).filter(|_| is_due) {
            self.agreement.observe(&refused, Some(word), self.observed(), || self.gateway.run(&refused));
        }
        answer
    }

    fn observed(&self) -> Observed {
        let definition =
            self.served.1.block_on(self.catalog.definition(&Namespace::new("test", "c"))).unwrap();
        definition.map(|definition| definition.observed).unwrap_or_default()
    }

    pub fn disagreements(&self) -> Vec<String> {
        let plan = self.served.1.block_on(self.catalog.contents()).unwrap().whole_plan();
        self.served.1.block_on(self.agreement.check(plan, &self.observed(), self.has_parts))
    }

    /// Shows the first document that differs, and how many there were.
    pub fn compare(&mut self, theirs: &Answer, ours: &Answer, what: &str) -> bool {
        let shared = theirs.documents.iter().zip(&ours.documents).take_while(|(a, b)| a == b).count();
        let [theirs, ours] = [theirs, ours]
            .map(|Answer { fields, documents }| (fields, documents.len(), documents.get(shared)));
        let case =
            || format!("seed {}, command {}, indexes {:?}: {what}", self.seed, self.commands, self.indexes);
        self.differences.compare(&theirs, &ours, case)
    }

    fn declare(&mut self, index: &str) {
        let command = format!("createIndexes: 'c', indexes: [{{{index}}}]");
        for answer in [self.mongod.run(&command), self.gateway.run(&command)] {
            assert!(!answer.has_failed(), "{command}: {answer:?}");
        }
        self.indexes.push(index.split('\'').nth(1).expect("the name comes first").into());
    }
}

/// A gateway on a target that is empty, or as `migrate` leaves it for an empty collection.
async fn serve(plan: Option<&CollectionPlan>) -> (TestGateway, Agreement) {
    let (local, prefix) = (Local::in_memory().unwrap(), Prefix::default());
    if let Some(plan) = plan {
        let (dynamo, tables) = (Dynamo::embedded(&local), CollectionTables::new(&prefix, &plan.table));
        dynamo.tables().create(&tables.main, &Table::new(plan).unwrap().schema(), &prefix).await.unwrap();
        dynamo.tables().create(&tables.side, &Schema::SORTED, &prefix).await.unwrap();
        let catalog = Catalog::create(&dynamo, &prefix).await.unwrap();
        let mut copied =
            Definition::new(plan.clone(), Lifecycle::serving(Origin::Copied(CopyInfo::default())));
        copied.generation = copied.can_count().then_some(Generation::MIN);
        catalog
            .redefine([&plan.namespace], |_, _| Ok::<_, dynaport_catalog::Error>(Some(copied.clone())))
            .await
            .unwrap();
    }
    let agreement = Agreement::new(&local);
    let config = Config { recorder: Some(agreement.recorder.clone()), ..Config::default() };
    (TestGateway::on(&local, Settings::default(), config).await, agreement)
}
