//! Finds what dynaport would refuse in a statement, without running it.
//!
//! Each part goes to the parser that the store uses for it. A log may have cut a part short, and `$queryStats` and
//! recordings replace its values, so a parser may stop at another fault first. Such a part is searched for the names
//! in the parsers' own tables instead.

use std::slice;

use crate::expression::{REFUSED_VARIABLES, refused_variable};
use crate::pipeline::{Pipeline, REFUSED_STAGES};
use crate::raw::{Builder, Doc, DocBuf, Value};
use crate::{
    Code, Collation, Error, Expression, Filter, Modification, Projection, Query, Scope, Sort, Statement,
    Update,
};

/// Each table of refused names, with what the parser's message calls them.
const REFUSED_NAMES: [(&[&str], &str); 2] =
    [(REFUSED_STAGES, "the stage "), (Expression::REFUSED, "the expression ")];

impl Statement {
    /// The first operator, stage or collation in it that MongoDB has and dynaport lacks. Its message quotes no value.
    ///
    /// What depends on the collection or on its documents is not found here.
    pub fn refusal(&self) -> Option<Error> {
        // A constant that cannot be computed is then left alone, so its value stays out of the error.
        let scope = Scope { is_unoptimized: true, ..Scope::default() };
        if let Self::Aggregate(aggregation) = self {
            return in_collation(aggregation.collation.as_ref())
                .or_else(|| in_variables(aggregation.variables.as_doc(), &scope))
                .or_else(|| aggregation.pipeline.iter().find_map(|stage| in_stage(stage, &scope)));
        }
        let in_update = self.modification().and_then(|modification| in_modification(modification, &scope));
        in_update.or_else(|| in_query(self.query()?, &scope))
    }
}

fn in_query(query: &Query, scope: &Scope) -> Option<Error> {
    let [filter, projection, sort] = [&query.filter, &query.projection, &query.sort].map(DocBuf::as_doc);
    // `$natural` is no sort: the store reads the documents in that order.
    let sort = if sort.get("$natural").is_some() { Doc::EMPTY } else { sort };
    in_collation(query.collation.as_ref())
        .or_else(|| in_variables(query.variables.as_doc(), scope))
        .or_else(|| in_part(filter.into(), Filter::parse(filter, scope).err()))
        .or_else(|| in_part(projection.into(), Projection::parse(projection, scope).err()))
        .or_else(|| in_part(sort.into(), Sort::parse(sort, scope).err()))
}

fn in_modification(modification: &Modification, scope: &Scope) -> Option<Error> {
    let (update, filters) =
        (modification.update.as_value(), modification.array_filters.as_ref().map(DocBuf::as_doc));
    let error = Update::parse(update, filters, scope).err()?;
    in_part(update, Some(error)).or_else(|| by_name(filters?.into()))
}

fn in_stage(stage: &DocBuf, scope: &Scope) -> Option<Error> {
    in_part(stage.as_doc().into(), Pipeline::parse(slice::from_ref(stage), scope).err())
}

fn in_variables(variables: Doc<'_>, scope: &Scope) -> Option<Error> {
    variables.values().find_map(|value| in_part(value, Expression::parse(value, scope).err()))
}

/// No input masks a collation, so one that does not parse is one that the gateway would not take.
fn in_collation(collation: Option<&DocBuf>) -> Option<Error> {
    let options = Builder::new().with("collation", collation?.clone()).finish();
    Collation::in_options(options.as_doc()).err().map(Error::from)
}

/// `error` is what the part's parser made of it.
fn in_part(part: Value<'_>, error: Option<Error>) -> Option<Error> {
    match error? {
        refusal if refusal.code == Code::NotImplemented => Some(refusal),
        _ => by_name(part),
    }
}

fn by_name(part: Value<'_>) -> Option<Error> {
    if let Some(reference) = part.as_str().and_then(|text| text.strip_prefix("$$")) {
        let name = reference.split('.').next()?;
        return REFUSED_VARIABLES.contains(&name).then(|| refused_variable(name));
    }
    let fields = part.as_document().or(part.as_array())?.fields();
    fields.filter(|(name, _)| *name != b"$literal").find_map(|(name, value)| {
        let name = str::from_utf8(name).ok()?;
        match REFUSED_NAMES.iter().find(|(names, _)| names.contains(&name)) {
            Some((_, what)) => Some(Error::not_implemented(format_args!("{what}{name}"))),
            None => by_name(value),
        }
    })
}
