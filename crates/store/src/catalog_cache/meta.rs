//! What a namespace stands for.

use std::sync::Arc;

use dynaport_catalog::log::Log;
use dynaport_catalog::{Definition, Phase, RekeyStep};
use dynaport_dynamo::CollectionTables;
use dynaport_dynamo::Host;
use dynaport_layout::Table;
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{Cap, Code, Error, IndexSpec, Namespace, Unenforced, json, options};
use tokio::sync::OnceCell;

use super::Validator;
use super::index_uses::IndexUses;
use super::permit::Permits;
use crate::Result;
use crate::ddl::{declared_indexes, read_definition};
use crate::maintain::expiry::Deleter;

#[derive(Clone)]
pub(crate) enum NamespaceEntry {
    Collection(Arc<CollectionMeta>),
    View(Arc<View>),
}

pub(crate) struct CollectionMeta {
    pub namespace: Namespace,
    pub tables: CollectionTables,
    /// With the indexes that are ready.
    pub read: Table,
    /// With those too that are being built or retired.
    pub write: Table,
    pub definition: Definition,
    pub options: DocBuf,
    declared: Vec<DocBuf>,
    /// One that cannot be evaluated fails the writes that it would judge.
    validator: Result<Option<Validator>>,
    /// An option that it was migrated with, and that its writes would have to obey.
    unenforced: Option<Unenforced>,
    /// Set once the catalog says that the application writes to this copy, or need not say it.
    pub(super) is_noted_as_written: OnceCell<()>,
    pub deleter: Deleter,
    /// The TTL indexes whose expired documents are hidden until they are deleted.
    pub slow_expiry: Vec<IndexSpec>,
    pub(super) permits: Permits,
    pub index_uses: IndexUses,
    pub cap: Option<Cap>,
    /// Whether its writes add their events to the change log.
    pub is_watched: bool,
    pub log: Log,
    /// For the time at which documents expire or are validated, and for the ids of writes.
    pub host: Host,
}

/// What the collections of one store have in common.
pub(crate) struct Target {
    pub prefix: Prefix,
    pub log: Log,
    pub host: Host,
}

pub(crate) struct View {
    pub source: Namespace,
    pub pipeline: Vec<DocBuf>,
    pub collation: Option<DocBuf>,
}

impl CollectionMeta {
    pub fn new(definition: &Definition, target: &Target, deleter: Deleter, is_watched: bool) -> Result<Self> {
        let Target { prefix, log, host } = target;
        let plan = &definition.plan;
        let mut observed = definition.observed.clone();
        // The follower writes a document's entries apart from its item.
        if definition.lifecycle.is_followed() {
            observed.checked.extend(plan.indexes.iter().map(|index| index.name.clone()));
        }
        let compile = |plan: &CollectionPlan| {
            Table::new(plan)
                .map(|table| table.observing(&observed))
                .map_err(|cause| Error::new(Code::OperationFailed, format!("the catalog's plan for {cause}")))
        };
        let read = compile(plan)?;
        let write = definition.write_plan().map_or_else(|| Ok(read.clone()), |plan| compile(&plan))?;
        let if_built = |table: Table, generation: Option<_>| {
            if generation.is_some() { table } else { table.without_counters() }
        };
        let (read, write) =
            (if_built(read, definition.ready_generation()), if_built(write, definition.generation));
        let mut slow_expiry = deleter.slow_indexes(&read);
        // What a dropped index had expired stays hidden until the backfill has deleted it.
        if let Phase::Retiring { indexes } | Phase::Clearing { indexes, were_ready: true } =
            definition.phase()
            && deleter == Deleter::Sweeper
            && let Ok(former) = compile(&CollectionPlan { indexes: indexes.clone(), ..plan.clone() })
        {
            slow_expiry.extend(deleter.slow_indexes(&former));
        }
        let options = read_definition(plan.options.as_deref())?;
        Ok(Self {
            namespace: plan.namespace.clone(),
            tables: CollectionTables::new(prefix, &plan.table),
            declared: declared_indexes(plan)?,
            // The outcome is kept for every later command.
            validator: dynaport_mql::work::uninterrupted(|| Validator::in_options(options.as_doc())),
            // A validator fails only the writes that it would judge.
            unenforced: plan
                .unenforced()
                .into_iter()
                .map(|(_, found)| found)
                .find(|found| found.option != "validator"),
            definition: definition.clone(),
            is_noted_as_written: OnceCell::new(),
            permits: Permits::default(),
            index_uses: IndexUses::new(plan, host),
            host: host.clone(),
            log: log.clone(),
            cap: Cap::in_options(options.as_doc()),
            is_watched,
            deleter,
            slow_expiry,
            read,
            write,
            options,
        })
    }

    /// As `listIndexes` gives them, `_id_` first.
    pub fn declared_indexes(&self) -> Vec<DocBuf> {
        self.declared.clone()
    }

    /// Whether writes add to the entries of one of the indexes of [`write`](Self::write), as well as remove them.
    pub fn adds_to(&self, index: &str) -> bool {
        !matches!(self.definition.phase(), Phase::Announcing { .. })
            || self.read.entry_indexes().any(|ready| &*ready.name == index)
    }

    /// Whether the collection's validator lets a document be inserted, or replace `before`.
    pub fn validate(
        &self,
        before: Option<Doc<'_>>,
        after: Doc<'_>,
        host: &dynaport_dynamo::Host,
    ) -> Result<()> {
        match &self.validator {
            Ok(Some(validator)) => validator.check(&self.namespace, before, after, host),
            Ok(None) => Ok(()),
            Err(cause) => Err(Error::new(
                cause.code,
                format!("the validator of {} cannot be applied: {cause}", self.namespace),
            )),
        }
    }

    /// Whether a write has to know the whole document, to have it validated.
    pub fn has_validator(&self) -> bool {
        !matches!(self.validator, Ok(None))
    }

    /// The error for a document whose `values` in a unique index of [`write`](Self::write) are taken.
    ///
    /// An index that was dropped, but that the table's key rests on, is still enforced. MongoDB would
    /// have taken the document, so that is not reported as a duplicate key.
    pub fn duplicate_key(&self, index: &str, spec: &IndexSpec, values: &[Value<'_>]) -> Error {
        let plans = &self.write.plan().indexes;
        let is_declared = |name: &str| !plans.iter().any(|plan| plan.name == name && plan.proposed);
        let position = |path: &_| spec.fields.iter().position(|field| field.path == *path);
        let is_violated_too = |other: &IndexSpec| {
            (other.unique && other.is_total() && other.collation == spec.collation)
                && other.fields.iter().all(|field| position(&field.path).is_some())
        };
        let others = self.write.indexes().iter().filter(|other| is_violated_too(&other.spec));
        let mut violated = [(index, spec)].into_iter().chain(others.map(|other| (&*other.name, &other.spec)));
        let Some((name, declared)) = violated.find(|(name, _)| is_declared(name)) else {
            return Error::not_implemented(format_args!(
                "two documents with one key in `{index}`: that unique index was dropped, but the table of {} is keyed by it until a re-key has finished",
                self.namespace
            ));
        };

        let (mut pattern, mut key) = (Builder::new(), Builder::new());
        for field in &declared.fields {
            pattern = pattern.with(field.path.to_string(), if field.descending { -1 } else { 1 });
            key.push(field.path.to_string(), position(&field.path).map_or(Value::NULL, |at| values[at]));
        }
        let key = key.finish();
        let shown = key
            .as_doc()
            .fields()
            .map(|(field, value)| format!("{}: {}", String::from_utf8_lossy(field), json::to_text(value)));
        let shown = shown.collect::<Vec<_>>().join(", ");
        Error {
            code: Code::DuplicateKey,
            message: format!(
                "E11000 duplicate key error collection: {} index: {name} dup key: {{ {shown} }}",
                self.namespace
            ),
            details: Some(Builder::new().with("keyPattern", pattern.finish()).with("keyValue", key).finish()),
        }
    }

    /// Must precede every read of items. An unfinished copy would answer as if the rest did not exist.
    pub fn require_whole(&self) -> Result<()> {
        if self.definition.lifecycle.is_whole() {
            return Ok(());
        }
        let message = format!("{} cannot be read until its copy has finished", self.namespace);
        Err(Error::new(Code::IllegalOperation, message))
    }

    /// False for now if it is still opening or is switching tables, and an error if it never will.
    pub fn takes_writes(&self) -> Result<bool> {
        match &self.unenforced {
            Some(unenforced) => Err(Error::not_implemented(format_args!(
                "writes to {}, which was migrated with {unenforced}",
                self.namespace
            ))),
            None => Ok(!self.definition.is_opening()
                && !matches!(self.definition.keying.step, Some(RekeyStep::Switching { .. }))),
        }
    }
}

impl View {
    /// How many views may rest on one another.
    pub const MAX_DEPTH: usize = 20;

    pub fn new(plan: &ViewPlan) -> Result<Self> {
        let options = read_definition(Some(&plan.options))?;
        let options = options.as_doc();
        let stages = options.get("pipeline").and_then(Value::as_array).unwrap_or(Doc::EMPTY);
        Ok(Self {
            source: Namespace::new(
                &plan.namespace.database,
                options::text(options, "viewOn")?.unwrap_or_default(),
            ),
            pipeline: stages.values().filter_map(Value::as_document).map(DocBuf::from).collect(),
            collation: options::document(options, "collation")?.map(DocBuf::from),
        })
    }
}
