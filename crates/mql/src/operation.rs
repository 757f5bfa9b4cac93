//! What a command asks of a collection: which documents, in which order, and what becomes of them.

use std::collections::BTreeSet;

use crate::raw::{Doc, Kind, Value};
use crate::{Collation, Condition, IndexField, Namespace, Number, Path, Verb};

/// One read or write. A command with several statements is several operations.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub verb: Verb,
    pub filter: Condition,
    pub sort: Vec<IndexField>,
    /// How many matches are enough, the skipped ones included.
    pub limit: Option<u64>,
    /// The fields that the answer is made of. Unset means the whole document.
    pub returns: Option<Vec<Path>>,
    /// The top-level fields that a projection leaves out of an answer that is otherwise whole.
    pub omits: Vec<String>,
    /// Whether the outcome is the same in whatever order the matches come.
    pub ignores_order: bool,
    /// Whether the number of matches is all that is wanted.
    pub only_counts: bool,
    /// The field whose different values are all that is wanted.
    pub distinct: Option<Path>,
    /// Set if all that is wanted is so many of the collection's documents, drawn at random.
    pub sampled: Option<u64>,
    /// Unset means the collection's.
    pub collation: Option<Collation>,
    /// Whether it may be answered by a secondary, and so may miss the latest writes.
    pub accepts_lag: bool,
    pub change: Option<Change>,
    pub upserts: bool,
    /// Whether it is a write in a transaction of the application's.
    pub in_transaction: bool,
    /// Whether its collection is watched, so that each write also adds to the change log.
    pub is_logged: bool,
    /// The names of the pipeline's stages that come after the reading.
    pub stages: Vec<String>,
    /// The collection and the field that each `$lookup` joins on.
    pub lookups: Vec<(String, Path)>,
}

/// What a write does to each document that it matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// `is_plain` if it only sets fields and adds to integers, which needs no look at the document.
    Fields {
        paths: Vec<Path>,
        is_plain: bool,
        /// Those of the paths that are arrays which only gain elements, and those which only lose some.
        added_to: Vec<Path>,
        removed_from: Vec<Path>,
    },
    /// A replacement or a pipeline: any field may change.
    Whole,
    Remove,
}

impl Operation {
    /// It reads the change log, and no table.
    pub fn change_stream() -> Self {
        Self { stages: vec!["$changeStream".into()], ..Self::new(Verb::Aggregate) }
    }

    pub fn is_change_stream(&self) -> bool {
        self.stages.first().is_some_and(|stage| stage == "$changeStream")
    }

    /// The verb on every document, with no options.
    pub fn new(verb: Verb) -> Self {
        Self {
            verb,
            filter: Condition::ALWAYS,
            sort: Vec::new(),
            limit: None,
            returns: None,
            omits: Vec::new(),
            ignores_order: false,
            only_counts: false,
            distinct: None,
            sampled: None,
            collation: None,
            accepts_lag: false,
            change: None,
            upserts: false,
            in_transaction: false,
            is_logged: false,
            stages: Vec::new(),
            lookups: Vec::new(),
        }
    }

    /// What it has in common with operations that differ only in their values, in bounded space.
    pub fn shape(&self, namespace: &Namespace) -> String {
        const MAX_FIELDS: usize = 16;
        if self.verb == Verb::Insert {
            return format!("insert on {namespace}");
        }
        let list = |names: Vec<String>| {
            Vec::from_iter(names.iter().take(MAX_FIELDS).map(|name| format!("{name:.64}"))).join(", ")
        };
        let tested = self.filter.leaves().into_iter().filter_map(|leaf| match leaf {
            Condition::Field(path, _) => Some(path.to_string()),
            Condition::Other(operator) => Some(operator.to_string()),
            _ => None,
        });
        let tested = list(BTreeSet::from_iter(tested).into_iter().collect());
        let shape = format!("{} on {namespace} by {{{tested}}}", self.verb.name());
        match list(self.sort.iter().map(|field| field.path.to_string()).collect()) {
            order if order.is_empty() => shape,
            order => format!("{shape} sorted by {{{order}}}"),
        }
    }

    /// The fields of a projection that only picks some; see [`returns`](Self::returns).
    pub fn fields_returned_by(projection: Doc<'_>) -> Option<Vec<Path>> {
        let picked = |(name, value): (&[u8], Value<'_>)| {
            let is_picked = value.kind() == Kind::Bool && value.as_bytes() == [1]
                || Number::of(value.view()) > Some(Number::Zero);
            Path::parse(str::from_utf8(name).ok().filter(|_| is_picked)?).ok()
        };
        let only_id = projection.fields().count() == 1;
        let is_flag = |value: &Value<'_>| value.kind() == Kind::Bool || Number::of(value.view()).is_some();
        let fields =
            projection.fields().filter(|(name, value)| only_id || *name != b"_id" || !is_flag(value));
        fields.map(picked).collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty())
    }

    /// The fields of a projection that only drops some; see [`omits`](Self::omits).
    pub fn fields_omitted_by(projection: Doc<'_>) -> Vec<String> {
        let is_dropped = |value: Value<'_>| {
            value.kind() == Kind::Bool && value.as_bytes() == [0]
                || Number::of(value.view()) == Some(Number::Zero)
        };
        if !projection.values().all(is_dropped) {
            return Vec::new();
        }
        let names = projection.fields().filter_map(|(name, _)| str::from_utf8(name).ok());
        names.filter(|name| !name.contains('.')).map(String::from).collect()
    }
}

impl Change {
    /// What an update's operators, replacement or pipeline do.
    pub fn of(update: Value<'_>) -> Self {
        parse_change(Some(update))
    }

    /// The same, less the fields that the update only restates. Mappers set every field, even `_id`, which cannot
    /// change, and those that the filter has fixed.
    pub fn made_by(update: Value<'_>, filter: Doc<'_>) -> Self {
        let mut change = Self::of(update);
        let set = update.as_document().and_then(|update| update.get("$set")?.as_document());
        if let (Self::Fields { paths, is_plain, .. }, Some(set)) = (&mut change, set) {
            let is_restated = |name: &str| {
                set.get(name).is_some_and(|value| name == "_id" || filter.get(name) == Some(value))
            };
            let before = paths.len();
            paths.retain(|path| !is_restated(&path.to_string()));
            *is_plain &= paths.len() == before;
        }
        change
    }

    /// Whether the value at the path may be another afterwards.
    pub fn touches(&self, path: &Path) -> bool {
        match self {
            Self::Fields { paths, .. } => {
                paths.iter().any(|changed| changed.names().iter().zip(path.names()).all(|(a, b)| a == b))
            }
            Self::Whole => *path != Path::id(),
            Self::Remove => true,
        }
    }
}

fn parse_change(update: Option<Value<'_>>) -> Change {
    let is_operator = |(name, _): (&[u8], Value<'_>)| name.starts_with(b"$");
    let Some(operators) = update.and_then(Value::as_document).filter(|doc| doc.fields().any(is_operator))
    else {
        return Change::Whole;
    };
    let (mut paths, mut is_plain) = (Vec::new(), true);
    let (mut added_to, mut removed_from) = (Vec::new(), Vec::new());
    for (operator, fields) in operators.fields().filter(|(operator, _)| *operator != b"$setOnInsert") {
        for (name, value) in fields.as_document().unwrap_or(Doc::EMPTY).fields() {
            let name = String::from_utf8_lossy(name);
            // `a.$.b` and `a.3.b` change something in `a`; which element does not matter here.
            let is_position = |name: &&str| name.starts_with('$') || name.parse::<u64>().is_ok();
            let names: Vec<_> = name
                .split('.')
                .enumerate()
                .take_while(|(at, name)| *at == 0 || !is_position(name))
                .map(|(_, name)| name)
                .collect();
            let is_integer = matches!(value.kind(), Kind::Int32 | Kind::Int64);
            is_plain &=
                names.join(".") == name && (operator == b"$set" || (operator == b"$inc" && is_integer));
            match operator {
                b"$push" | b"$addToSet" => added_to.extend(Path::parse(&name).ok()),
                b"$pull" | b"$pullAll" | b"$pop" => removed_from.extend(Path::parse(&name).ok()),
                _ => {}
            }
            let renamed_to = value.as_str().filter(|_| operator == b"$rename");
            paths.extend(
                [&*names.join(".")].into_iter().chain(renamed_to).filter_map(|path| Path::parse(path).ok()),
            );
        }
    }
    paths.sort();
    paths.dedup();
    Change::Fields { paths, is_plain, added_to, removed_from }
}
