//! From a statement to its plan as it was written. This is where its filter, sort, projection, update and pipeline
//! are parsed, once, and in the order in which MongoDB reports their faults.

use std::sync::Arc;

use dynaport_mql::pipeline::{self, Pipeline, Stage};
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{
    Change, Code, Distinct, Error, Filter, Modification, Operation, Query, Scope, Sort, Statement, Update,
    Verb,
};

use super::hint::without_natural;
use super::{CountMethod, Hint, QueryPlan, ReadPlan};
use crate::context::PlanContext;

type Result<T> = std::result::Result<T, Error>;

impl QueryPlan {
    /// The plan before any pass.
    pub fn new(statement: &Statement, context: &PlanContext<'_>, scope: &Scope) -> Result<Self> {
        let verb = statement.verb();
        Ok(match statement {
            Statement::Find(query) => Self::find(verb, query, context, scope)?,
            Statement::Count(query) => {
                let input = Self::find(verb, query, context, scope)?.into();
                Self::Count { method: CountMethod::Documents, group: None, input }
            }
            Statement::Distinct { key, query } => {
                Distinct::new(key, &scope.collation)?;
                Self::Distinct { key: key.clone(), input: Self::find(verb, query, context, scope)?.into() }
            }
            Statement::Aggregate(aggregation) => {
                let stages = Pipeline::parse(&aggregation.pipeline, scope)?.stages;
                let hint = Hint::parse(aggregation.hint.as_ref(), Doc::EMPTY)?;
                Self::pipeline(stages, hint, aggregation.accepts_lag, context, scope)?
            }
            Statement::Insert(documents) => Self::Insert { documents: documents.len() },
            Statement::Update { query, is_multi, .. } | Statement::Delete { query, is_multi } => {
                Self::write(verb, query, statement.modification(), *is_multi, context, scope)?
            }
            Statement::FindAndUpdate { query, .. } | Statement::FindAndDelete(query) => {
                Self::write(verb, query, statement.modification(), false, context, scope)?
            }
        })
    }

    /// The plan of stages that have been parsed, such as those that a `$lookup` runs on the other collection.
    pub fn pipeline(
        stages: Vec<Stage>,
        hint: Option<Hint>,
        accepts_lag: bool,
        context: &PlanContext<'_>,
        scope: &Scope,
    ) -> Result<Self> {
        let mut read = ReadPlan::everything(
            Operation { accepts_lag, ..Operation::new(Verb::Aggregate) },
            context,
            scope,
        );
        read.hint = hint;
        Self::through_views(read, stages, context)
    }

    /// An update, or with no modification a delete. The query's skip and limit do not apply.
    pub fn write(
        verb: Verb,
        query: &Query,
        modification: Option<&Modification>,
        is_multi: bool,
        context: &PlanContext<'_>,
        scope: &Scope,
    ) -> Result<Self> {
        if let Some(view) = context.views.first() {
            let message = format!("Namespace {} is a view, not a collection", view.namespace);
            return Err(Error::new(Code::CommandNotSupportedOnView, message));
        }
        let update = modification.map(|given| parse_update(given, is_multi, scope)).transpose()?;
        let change = |given: &Modification| Change::made_by(given.update.as_value(), query.filter.as_doc());
        let operation = Operation {
            change: Some(modification.map_or(Change::Remove, change)),
            upserts: modification.is_some_and(|given| given.upsert),
            ..Operation::new(verb)
        };
        let mut read = ReadPlan::of_query(operation, query, context, scope)?;
        read.set_page(0, (!is_multi).then_some(1));
        read.operation.returns = None;
        Ok(Self::Write { update: update.map(Box::new), input: Self::Read(Arc::new(read)).into() })
    }

    fn find(verb: Verb, query: &Query, context: &PlanContext<'_>, scope: &Scope) -> Result<Self> {
        let operation = Operation { accepts_lag: query.accepts_lag, ..Operation::new(verb) };
        if context.views.is_empty() {
            return Ok(Self::Read(Arc::new(ReadPlan::of_query(operation, query, context, scope)?)));
        }
        if !query.min.as_doc().is_empty() || !query.max.as_doc().is_empty() {
            return Err(Error::new(Code(168), "Options min and max are not supported on a view"));
        }
        // As in MongoDB, a find on a view is a pipeline, and so its projection is that of `$project`.
        let filter = Filter::parse(query.filter.as_doc(), scope)?;
        let sort = Sort::parse(without_natural(query.sort.as_doc()), scope)?;
        filter.searches().refuse_near()?;
        let projection = Some(query.projection.as_doc()).filter(|projection| !projection.is_empty());
        let stages = [
            (!filter.is_empty()).then_some(Stage::Match(filter)),
            (!sort.is_empty()).then_some(Stage::Sort(sort)),
            (query.skip > 0).then_some(Stage::Skip(query.skip)),
            query.limit.map(Stage::Limit),
            projection.map(|projection| Stage::project(projection, scope)).transpose()?,
        ];
        let mut read = ReadPlan::everything(operation, context, scope);
        read.hint = Hint::parse(query.hint.as_ref(), query.sort.as_doc())?;
        Self::through_views(read, stages.into_iter().flatten().collect(), context)
    }

    fn through_views(read: ReadPlan, stages: Vec<Stage>, context: &PlanContext<'_>) -> Result<Self> {
        pipeline::check_length(
            stages.len() + context.views.iter().map(|view| view.stages.len()).sum::<usize>(),
        )?;
        let mut plan = Self::Read(Arc::new(read));
        for view in context.views.iter().rev() {
            let input = view.stages.iter().cloned().try_fold(plan, Self::followed_by)?.into();
            plan = Self::View { namespace: view.namespace.clone(), input };
        }
        stages.into_iter().try_fold(plan, Self::followed_by)
    }

    fn followed_by(self, stage: Stage) -> Result<Self> {
        Ok(match (stage, self) {
            (Stage::Statistics { count, storage_scale }, Self::Read(_)) => {
                Self::CollectionStats { count, storage_scale }
            }
            (Stage::Statistics { .. }, Self::View { .. }) => {
                return Err(Error::new(Code::CommandNotSupportedOnView, "a view has no $collStats"));
            }
            (stage @ Stage::Documents(_), Self::Read(_)) => {
                Self::Stage { stage, wanted: None, input: Self::Empty.into() }
            }
            (stage @ (Stage::Statistics { .. } | Stage::Documents(_)), _) => {
                return Err(pipeline::not_first(&stage.names().concat()));
            }
            (Stage::Output(output), input) => Self::Output { output, input: input.into() },
            (stage, input) => Self::Stage { stage, wanted: None, input: input.into() },
        })
    }
}

fn parse_update(modification: &Modification, is_multi: bool, scope: &Scope) -> Result<Update> {
    let filters = modification.array_filters.as_ref().map(DocBuf::as_doc);
    match Update::parse(modification.update.as_value(), filters, scope)? {
        update if !is_multi => Ok(update),
        update if update.is_replacement() => {
            Err(Error::new(Code::FailedToParse, "multi update is not supported for replacement-style update"))
        }
        update => Ok(update.of_many()),
    }
}
