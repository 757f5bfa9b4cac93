//! A recorded read, made ready to be asked again.

use dynaport_mql::command::CommandSpec;
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Collation, Namespace, Sort, Verb, options};
use dynaport_workload::Observed;

/// What decides an answer. The rest of a recorded command belongs to its session.
const MEMBERS: [&str; 13] = [
    "filter",
    "query",
    "key",
    "pipeline",
    "projection",
    "sort",
    "skip",
    "limit",
    "collation",
    "let",
    "hint",
    "min",
    "max",
];
const WRITING: [&str; 2] = ["$out", "$merge"];
/// Two runs on one server would differ too.
const UNREPEATABLE: [&str; 5] = ["$sample", "$rand", "$sampleRate", "$$NOW", "$$CLUSTER_TIME"];
/// They give arrays in no promised order.
const SET_VALUED: [&str; 4] = ["$addToSet", "$setUnion", "$setIntersection", "$setDifference"];
/// Stages that keep the order, without and with a change to the documents.
const PASSING: &[&str] = &["$limit", "$skip", "$match"];
const RESHAPING: &[&str] = &["$project", "$set", "$addFields", "$unset"];

pub(super) struct ReplayedRead {
    pub namespace: Namespace,
    pub command: DocBuf,
    pub verb: Verb,
    /// Whether it is a change stream or a tailable cursor, which has no last document.
    pub tails: bool,
    /// Names fields, never values.
    pub shape: String,
}

impl ReplayedRead {
    /// `None` for anything that writes.
    pub fn of(observed: Observed) -> Option<Self> {
        let recorded = observed.command.as_doc();
        let operation = observed.interpret().ok()?.operation()?;
        let verb = operation.verb;
        let is_read = matches!(verb, Verb::Find | Verb::Count | Verb::Distinct | Verb::Aggregate);
        if !is_read || mentions(recorded.into(), &WRITING) {
            return None;
        }
        let mut command = Builder::new().with(verb.name(), observed.namespace.collection.as_str());
        let members = MEMBERS.iter().chain(CommandSpec::of(verb).options.refused);
        for (name, value) in members.filter_map(|name| Some((name, recorded.get(name)?))) {
            command.push(name, value);
        }
        if verb == Verb::Aggregate {
            command = command.with("cursor", DocBuf::default());
        }
        let shape = operation.shape(&observed.namespace);
        let tails =
            options::flag(recorded, "tailable") || operation.stages.iter().any(|it| it == "$changeStream");
        Some(Self { namespace: observed.namespace, command: command.finish(), verb, tails, shape })
    }

    pub fn is_repeatable(&self) -> bool {
        !mentions(self.command.as_doc().into(), &UNREPEATABLE)
    }

    pub fn gives_sets(&self) -> bool {
        self.verb == Verb::Distinct || mentions(self.command.as_doc().into(), &SET_VALUED)
    }

    /// The order that the answer is promised in. `inherited` is the collection's collation.
    pub fn order(&self, inherited: &Collation) -> Option<Sort> {
        let command = self.command.as_doc();
        let keeps_order = |stage: &Doc<'_>| PASSING.iter().any(|it| stage.get(it).is_some());
        let pattern = match self.verb {
            Verb::Aggregate => self.stages().filter(|stage| !keeps_order(stage)).last()?.get("$sort"),
            _ => command.get("sort"),
        };
        let named = command.get("collation").and_then(|_| Collation::in_options(command).ok());
        let scope =
            dynaport_mql::Scope { collation: named.unwrap_or(inherited.clone()), ..Default::default() };
        Sort::parse(pattern?.as_document()?, &scope).ok()
    }

    /// Whether an order is promised, even if the answer does not show the fields that it goes by.
    pub fn is_sorted(&self) -> bool {
        let keeps_order =
            |stage: &Doc<'_>| [PASSING, RESHAPING].concat().iter().any(|it| stage.get(it).is_some());
        let last_sort = || self.stages().filter(|stage| !keeps_order(stage)).last()?.get("$sort");
        let pattern = self.command.get("sort").or_else(last_sort).and_then(Value::as_document);
        pattern.is_some_and(|pattern| !pattern.is_empty() && pattern.get("$natural").is_none())
    }

    /// The same read with every tie broken by `_id`, if ties can change its documents or their order.
    pub fn without_ties(&self) -> Option<DocBuf> {
        let (member, value) = match self.verb {
            Verb::Find if ["sort", "limit", "skip"].iter().any(|name| self.command.get(name).is_some()) => {
                ("sort", then_by_id(self.command.get("sort")).into())
            }
            Verb::Aggregate => {
                let sort =
                    |pattern: Option<Value<'_>>| Builder::new().with("$sort", then_by_id(pattern)).finish();
                let pin = |stage: Doc<'_>| stage.get("$sort").map_or(stage.into(), |by| sort(Some(by)));
                let mut stages = Vec::from_iter(self.stages().map(pin));
                let matches = stages.iter().take_while(|stage| stage.get("$match").is_some()).count();
                if stages.get(matches).is_none_or(|stage| stage.get("$sort").is_none()) {
                    stages.insert(matches, sort(None));
                }
                ("pipeline", OwnedValue::array(stages.iter().map(|stage| stage.as_doc().into())))
            }
            _ => return None,
        };
        let mut command = Builder::new();
        let others = self.command.as_doc().fields().filter(|(name, _)| *name != member.as_bytes());
        others.for_each(|(name, value)| command.push(name, value));
        Some(command.with(member, value).finish())
    }

    fn stages(&self) -> impl Iterator<Item = Doc<'_>> {
        let pipeline = self.command.get("pipeline").and_then(Value::as_array).unwrap_or(Doc::EMPTY);
        pipeline.values().filter_map(Value::as_document)
    }
}

fn then_by_id(pattern: Option<Value<'_>>) -> DocBuf {
    let pattern = pattern.and_then(Value::as_document).filter(|pattern| pattern.get("$natural").is_none());
    let mut longer = Builder::new();
    longer.extend(pattern.unwrap_or(Doc::EMPTY));
    if pattern.is_some_and(|pattern| pattern.get("_id").is_some()) { longer } else { longer.with("_id", 1) }
        .finish()
}

/// Whether any name or string within the value is one of the words.
fn mentions(value: Value<'_>, words: &[&str]) -> bool {
    match value.as_document().or(value.as_array()) {
        Some(doc) => doc
            .fields()
            .any(|(name, value)| words.iter().any(|word| word.as_bytes() == name) || mentions(value, words)),
        None => value.as_str().is_some_and(|text| words.contains(&text)),
    }
}
