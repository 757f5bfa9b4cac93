//! A statement as the planner counts it: what it asks of its collection, whatever the design.

use std::sync::Arc;

use dynaport_layout::Table;
use dynaport_mql::pipeline::{Pipeline, Stage};
use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{
    Aggregation, Change, Code, Condition, Error, Filter, IndexField, Modification, Namespace, Number,
    Operation, Path, Query, Scope, Statement, Verb,
};

use crate::context::{CollectionInfo, PlanContext};
use crate::passes;
use crate::plan::{AccessPlan, Hint, QueryPlan, ReadPlan};

/// Describes any statement, even one whose values are masked or that would be refused.
pub fn shape_of(statement: &Statement, in_transaction: bool) -> Operation {
    let read = |query: &Query, returns| Operation {
        limit: query.limit.map(|limit| limit.saturating_add(query.skip)),
        returns,
        accepts_lag: query.accepts_lag,
        ..selecting(statement.verb(), query)
    };
    let write = |query: &Query, is_multi: bool| {
        let change = |given: &Modification| Change::made_by(given.update.as_value(), query.filter.as_doc());
        Operation {
            limit: (!is_multi).then_some(1),
            change: Some(statement.modification().map_or(Change::Remove, change)),
            upserts: statement.modification().is_some_and(|given| given.upsert),
            ignores_order: is_multi && statement.modification().is_none(),
            in_transaction,
            ..selecting(statement.verb(), query)
        }
    };
    let shape = match statement {
        Statement::Find(query) => Operation {
            omits: Operation::fields_omitted_by(query.projection.as_doc()),
            ..read(query, Operation::fields_returned_by(query.projection.as_doc()))
        },
        Statement::Count(query) => {
            Operation { ignores_order: true, only_counts: true, ..read(query, Some(Vec::new())) }
        }
        Statement::Distinct { key, query } => {
            let distinct = Path::parse(key).ok();
            Operation {
                ignores_order: true,
                distinct: distinct.clone(),
                ..read(query, distinct.map(|path| vec![path]))
            }
        }
        Statement::Aggregate(aggregation) => of_pipeline(aggregation),
        Statement::Insert(_) => Operation { in_transaction, ..Operation::new(Verb::Insert) },
        Statement::Update { query, is_multi, .. } | Statement::Delete { query, is_multi } => {
            write(query, *is_multi)
        }
        Statement::FindAndUpdate { query, .. } | Statement::FindAndDelete(query) => write(query, false),
    };
    let scope =
        statement.collation().and_then(|named| Scope::default().with_options(Some(named), Doc::EMPTY).ok());
    Operation { collation: scope.map(|scope| scope.collation), ..shape }
}

/// How the passes would have statements of this shape read the table. A hint that they refuse is left out.
pub fn plan_shape(table: &Table, shape: &Operation, hint: Option<&Hint>) -> AccessPlan {
    let access = |hint| planned(table, shape, hint).ok()?.read_mut()?.access.take();
    Arc::unwrap_or_clone(
        access(hint).or_else(|| access(None)).expect("only a hint can keep a read from being routed"),
    )
}

/// Why the passes refuse this hint for statements of this shape, if MongoDB would take it.
pub fn refusal_of_hint(table: &Table, shape: &Operation, hint: &Hint) -> Option<Error> {
    planned(table, shape, Some(hint)).err().filter(|error| error.code == Code::NotImplemented)
}

fn planned(table: &Table, shape: &Operation, hint: Option<&Hint>) -> Result<QueryPlan, Error> {
    let context = PlanContext::of(CollectionInfo::designed(table));
    let collation = shape.collation.as_ref().unwrap_or(table.collation()).clone();
    let scope = Scope { collation, ..Scope::default() };
    passes::run(QueryPlan::Read(Arc::new(ReadPlan::of_shape(shape, hint, &context, &scope))), &context)
}

fn selecting(verb: Verb, query: &Query) -> Operation {
    let field = |(name, direction): (&[u8], Value<'_>)| {
        let path = Path::parse(str::from_utf8(name).ok().filter(|name| !name.starts_with('$'))?).ok()?;
        Some(IndexField { path, descending: Number::of(direction.view())? < Number::Zero })
    };
    let sort = query.sort.as_doc().fields().filter_map(field).collect();
    // A variable of `let` can give `$expr` a constant that keys can use.
    let with_variables = || {
        let scope = Scope::default().with_options(None, query.variables.as_doc()).ok()?;
        Some(Filter::parse(query.filter.as_doc(), &scope).ok()?.condition().clone())
    };
    let filter = (!query.variables.as_doc().is_empty()).then(with_variables).flatten();
    Operation {
        filter: filter.unwrap_or_else(|| Condition::parse(query.filter.as_doc())),
        sort,
        ..Operation::new(verb)
    }
}

/// What the passes leave for the read, and the stages above it.
fn of_pipeline(aggregation: &Aggregation) -> Operation {
    let scope = Scope::default().with_options(None, aggregation.variables.as_doc()).unwrap_or_default();
    let stages = Pipeline::parse_leniently(&aggregation.pipeline, &scope).stages;
    let namespace = Namespace::new("", "");
    let context = PlanContext::absent(&namespace);
    let unplanned = Operation {
        accepts_lag: aggregation.accepts_lag,
        stages: stages.iter().flat_map(Stage::names).map(String::from).collect(),
        ..Operation::new(Verb::Aggregate)
    };
    let plan = QueryPlan::pipeline(stages, None, aggregation.accepts_lag, &context, &scope);
    let Ok(plan) = plan.and_then(|plan| passes::run(plan, &context)) else { return unplanned };
    let mut shape = plan.read().map_or(unplanned, |read| read.operation.clone());
    shape.stages.clear();
    for node in Vec::from_iter(plan.nodes()).into_iter().rev() {
        shape.stages.extend(stage_names(node).into_iter().map(String::from));
        if let QueryPlan::Stage { stage: Stage::Lookup(lookup), .. } = node {
            let field = lookup.foreign_field().and_then(|field| Path::parse(field).ok());
            shape.lookups.extend(lookup.foreign.collection.clone().zip(field));
        }
    }
    shape
}

fn stage_names(node: &QueryPlan) -> Vec<&str> {
    match node {
        QueryPlan::Stage { stage, .. } => stage.names(),
        QueryPlan::Count { group: Some(group), .. } => vec![group.name()],
        QueryPlan::Output { output, .. } => vec![output.name()],
        QueryPlan::CollectionStats { .. } => vec!["$collStats"],
        _ => Vec::new(),
    }
}
