//! What a command asks of a collection: which documents, in which order, and what becomes of them.

use std::collections::BTreeSet;

use crate::options::{self, Unsupported};
use crate::raw::{Doc, Kind, Value};
use crate::{Collation, Condition, IndexField, Namespace, Number, Path};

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
    /// Unset means the collection's.
    pub collation: Option<Collation>,
    /// Whether it may be answered by a secondary, and so may miss the latest writes.
    pub accepts_lag: bool,
    pub change: Option<Change>,
    pub upserts: bool,
    /// Whether it is a write in a transaction of the application's.
    pub in_transaction: bool,
    /// The names of the pipeline's stages that come after the reading.
    pub stages: Vec<String>,
    /// The collection and the field that each `$lookup` joins on.
    pub lookups: Vec<(String, Path)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Find,
    Count,
    Distinct,
    Aggregate,
    Insert,
    Update,
    Delete,
    FindAndModify,
}

/// What a write does to each document that it matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// `is_plain` if it only sets fields and adds to integers, which needs no look at the document.
    Fields {
        paths: Vec<Path>,
        is_plain: bool,
    },
    /// A replacement or a pipeline: any field may change.
    Whole,
    Remove,
}

impl Verb {
    const ALL: [Self; 8] = [
        Self::Find,
        Self::Count,
        Self::Distinct,
        Self::Aggregate,
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::FindAndModify,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|verb| verb.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        ["find", "count", "distinct", "aggregate", "insert", "update", "delete", "findAndModify"]
            [self as usize]
    }

    /// What a statement calls its filter.
    pub fn filter_name(self) -> &'static str {
        match self {
            Self::Find => "filter",
            Self::Update | Self::Delete => "q",
            _ => "query",
        }
    }
}

impl Operation {
    /// The verb on every document, with no options.
    pub fn new(verb: Verb) -> Self {
        Self {
            verb,
            filter: Condition::ALWAYS,
            sort: Vec::new(),
            limit: None,
            returns: None,
            collation: None,
            accepts_lag: false,
            change: None,
            upserts: false,
            in_transaction: false,
            stages: Vec::new(),
            lookups: Vec::new(),
        }
    }

    /// A find with this filter, sort and projection.
    pub fn find(filter: Doc<'_>, sort: Doc<'_>, projection: Doc<'_>) -> Self {
        let (filter, sort, returns) = (Condition::parse(filter), parse_sort(sort), included(projection));
        Self { filter, sort, returns, ..Self::new(Verb::Find) }
    }

    /// What it has in common with operations that differ only in their values, in bounded space.
    pub fn shape(&self, namespace: &Namespace) -> String {
        const MAX_FIELDS: usize = 16;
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

    /// Reads a command as a driver sends it. An insert is one operation, however many its documents.
    pub fn parse(command: Doc<'_>) -> Result<Vec<Self>, Unsupported> {
        Ok(Self::with_statements(command)?.into_iter().map(|(operation, _)| operation).collect())
    }

    /// Each operation beside the part of the command that it was read from.
    pub fn with_statements(command: Doc<'_>) -> Result<Vec<(Self, Doc<'_>)>, Unsupported> {
        let name = command.fields().next().map(|(name, _)| String::from_utf8_lossy(name)).unwrap_or_default();
        let verb = Verb::named(&name).ok_or_else(|| {
            Unsupported(format!(
                "a command starts with one of {}, not `{name}`",
                Verb::ALL.map(Verb::name).join(", ")
            ))
        })?;
        let statements = match verb {
            Verb::Update => documents(command, "updates")?,
            Verb::Delete => documents(command, "deletes")?,
            _ => vec![command],
        };
        let is_write = matches!(verb, Verb::Insert | Verb::Update | Verb::Delete | Verb::FindAndModify);
        let in_transaction = is_write && command.get("autocommit").is_some();
        statements
            .into_iter()
            .map(|statement| {
                Ok((Self { in_transaction, ..Self::parse_statement(verb, statement)? }, statement))
            })
            .collect()
    }

    fn parse_statement(verb: Verb, statement: Doc<'_>) -> Result<Self, Unsupported> {
        let mut operation = Self::new(verb);
        operation.filter = Condition::parse(document(statement, verb.filter_name())?);
        operation.sort = parse_sort(document(statement, "sort")?);
        operation.upserts = options::flag(statement, "upsert");
        operation.collation =
            statement.get("collation").map(|_| Collation::in_options(statement)).transpose()?;
        let limit = count(statement.get("limit"))
            .map(|limit| limit.saturating_add(count(statement.get("skip")).unwrap_or(0)));
        match verb {
            Verb::Find => {
                (operation.limit, operation.returns) = (limit, included(document(statement, "projection")?))
            }
            Verb::Count => (operation.limit, operation.returns) = (limit, Some(Vec::new())),
            Verb::Distinct => {
                operation.returns =
                    Some(vec![Path::parse(options::text(statement, "key")?.unwrap_or_default())?])
            }
            Verb::Aggregate => operation.read_pipeline(documents(statement, "pipeline")?),
            Verb::Insert => {}
            Verb::Update => {
                operation.limit = (!options::flag(statement, "multi")).then_some(1);
                operation.change = Some(parse_change(statement.get("u")));
            }
            Verb::Delete => (operation.limit, operation.change) = (limit, Some(Change::Remove)),
            Verb::FindAndModify => {
                let removes = options::flag(statement, "remove");
                operation.limit = Some(1);
                operation.change =
                    Some(if removes { Change::Remove } else { parse_change(statement.get("update")) });
            }
        }
        operation.leave_out_restated(document(statement, verb.filter_name())?, statement);
        let mode = document(statement, "$readPreference")?.get("mode").and_then(Value::as_str);
        // Drivers send primaryPreferred to any server that they connect to directly.
        let prefers_secondary = matches!(mode, Some("secondary" | "secondaryPreferred" | "nearest"));
        let concern = document(statement, "readConcern")?;
        let level = concern.get("level").and_then(Value::as_str);
        operation.accepts_lag = operation.change.is_none()
            && statement.get("autocommit").is_none()
            // A causal session must see its own writes.
            && concern.get("afterClusterTime").is_none()
            && (level == Some("available") || prefers_secondary && level != Some("linearizable"));
        Ok(operation)
    }

    /// Mappers set every field, even `_id`, which cannot change, and those that the filter has fixed.
    fn leave_out_restated(&mut self, filter: Doc<'_>, statement: Doc<'_>) {
        let update = statement.get(if self.verb == Verb::Update { "u" } else { "update" });
        let set = update.and_then(|update| update.as_document()?.get("$set")?.as_document());
        let (Some(Change::Fields { paths, is_plain }), Some(set)) = (&mut self.change, set) else { return };
        let is_restated =
            |name: &str| set.get(name).is_some_and(|value| name == "_id" || filter.get(name) == Some(value));
        let before = paths.len();
        paths.retain(|path| !is_restated(&path.to_string()));
        *is_plain &= paths.len() == before;
    }

    /// The stages at the front that only choose and order documents become the filter, sort and limit.
    fn read_pipeline(&mut self, pipeline: Vec<Doc<'_>>) {
        let (mut matches, mut skipped) = (Vec::new(), 0u64);
        for (name, argument) in pipeline.into_iter().filter_map(|stage| stage.fields().next()) {
            let (name, body) = (String::from_utf8_lossy(name), argument.as_document().unwrap_or(Doc::EMPTY));
            let is_leading = self.stages.is_empty() && self.limit.is_none();
            match &*name {
                "$match" if is_leading && skipped == 0 => matches.push(Condition::parse(body)),
                "$sort" if is_leading && skipped == 0 => self.sort = parse_sort(body),
                "$skip" if is_leading => skipped = skipped.saturating_add(count(Some(argument)).unwrap_or(0)),
                "$limit" if is_leading => {
                    self.limit = count(Some(argument)).map(|limit| limit.saturating_add(skipped))
                }
                _ => {
                    if self.stages.is_empty()
                        && (name == "$count" || (name == "$group" && !names_a_field(body)))
                    {
                        self.returns = Some(Vec::new());
                    }
                    let text = |name| body.get(name).and_then(Value::as_str);
                    let joined = text("foreignField").and_then(|field| Path::parse(field).ok());
                    self.lookups
                        .extend(text("from").map(String::from).zip(joined).filter(|_| name == "$lookup"));
                    self.stages.push(name.into());
                }
            }
        }
        self.filter = Condition::All(matches);
    }
}

impl Change {
    /// What an update's operators, replacement or pipeline do.
    pub fn of(update: Value<'_>) -> Self {
        parse_change(Some(update))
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

/// An option that is a document, or is left out or null.
fn document<'a>(owner: Doc<'a>, name: &str) -> Result<Doc<'a>, Unsupported> {
    if owner.get(name) == Some(Value::NULL) {
        Ok(Doc::EMPTY)
    } else {
        Ok(options::document(owner, name)?.unwrap_or(Doc::EMPTY))
    }
}

fn documents<'a>(owner: Doc<'a>, name: &str) -> Result<Vec<Doc<'a>>, Unsupported> {
    let list = owner
        .get(name)
        .and_then(Value::as_array)
        .and_then(|list| list.values().map(Value::as_document).collect());
    list.ok_or_else(|| Unsupported(format!("`{name}` must be a list of documents")))
}

/// Zero means no limit, and a negative limit means the same as a positive one.
fn count(value: Option<Value<'_>>) -> Option<u64> {
    Some(Number::whole(value?)?.unsigned_abs()).filter(|&count| count > 0)
}

fn parse_sort(sort: Doc<'_>) -> Vec<IndexField> {
    let field = |(name, direction): (&[u8], Value<'_>)| {
        let path = Path::parse(str::from_utf8(name).ok().filter(|name| !name.starts_with('$'))?).ok()?;
        Some(IndexField { path, descending: Number::of(direction.view())? < Number::Zero })
    };
    sort.fields().filter_map(field).collect()
}

/// The fields of a projection that only picks some.
fn included(projection: Doc<'_>) -> Option<Vec<Path>> {
    let picked = |(name, value): (&[u8], Value<'_>)| {
        let is_picked = value.kind() == Kind::Bool && value.as_bytes() == [1]
            || Number::of(value.view()) > Some(Number::Zero);
        Path::parse(str::from_utf8(name).ok().filter(|_| is_picked)?).ok()
    };
    let only_id = projection.fields().count() == 1;
    let is_flag = |value: &Value<'_>| value.kind() == Kind::Bool || Number::of(value.view()).is_some();
    let fields = projection.fields().filter(|(name, value)| only_id || *name != b"_id" || !is_flag(value));
    fields.map(picked).collect::<Option<Vec<_>>>().filter(|paths| !paths.is_empty())
}

fn names_a_field(expression: Doc<'_>) -> bool {
    expression.values().any(|value| {
        value.as_str().is_some_and(|text| text.starts_with('$'))
            || value.as_document().or(value.as_array()).is_some_and(names_a_field)
    })
}

fn parse_change(update: Option<Value<'_>>) -> Change {
    let is_operator = |(name, _): (&[u8], Value<'_>)| name.starts_with(b"$");
    let Some(operators) = update.and_then(Value::as_document).filter(|doc| doc.fields().any(is_operator))
    else {
        return Change::Whole;
    };
    let (mut paths, mut is_plain) = (Vec::new(), true);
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
            let renamed_to = value.as_str().filter(|_| operator == b"$rename");
            paths.extend(
                [&*names.join(".")].into_iter().chain(renamed_to).filter_map(|path| Path::parse(path).ok()),
            );
        }
    }
    paths.sort();
    paths.dedup();
    Change::Fields { paths, is_plain }
}
