//! `$setWindowFields`. It holds one partition in memory at a time.

mod bounds;
mod function;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::memory::footprint;
use super::run::later;
use super::stage::parse_sort;
use super::{Budget, Documents, ExternalSort, Stage};
use crate::expression::{FieldPath, NamedArguments, OPTIONAL, Result, fail};
use crate::raw::{Doc, DocBuf, Value};
use crate::{Code, Collation, Expression, Scope, Sort, SortKey};
pub use function::WINDOW_FUNCTIONS;
use function::WindowFunction;

#[derive(Debug)]
pub struct Window {
    /// `$setWindowFields`, or the shorthand that it stands for.
    pub(super) name: &'static str,
    partition: Option<Expression>,
    sort: Sort,
    outputs: Vec<(FieldPath, WindowFunction)>,
    collation: Collation,
}

impl Window {
    /// Without partitions, the sort is a stage of its own, which an index can serve.
    pub(super) fn parse(name: &'static str, argument: Value<'_>, scope: &Scope) -> Result<Vec<Stage>> {
        const OPTIONS: NamedArguments = NamedArguments::new(
            9,
            40415,
            &[("partitionBy", OPTIONAL), ("sortBy", OPTIONAL), ("output", 40414)],
        );
        let given = OPTIONS.read(name, argument)?;
        let document =
            |at: usize| match given[at].filter(|value| *value != Value::NULL).map(Value::as_document) {
                Some(None) => fail!(Code::TypeMismatch, "`sortBy` and `output` of {name} must be objects"),
                document => Ok(document.flatten()),
            };
        let sort =
            document(1)?.filter(|sort| !sort.is_empty()).map(|sort| parse_sort(sort, scope)).transpose()?;
        let sort = sort.unwrap_or_else(|| Sort::by(Vec::new(), &scope.collation));
        let Some(output) = document(2)? else { fail!(Code::IDLFailedToParse, "{name} requires 'output'") };
        let partition = given[0].map(|key| Expression::parse(key, scope)).transpose()?;
        if given[0].and_then(Value::as_array).is_some()
            || partition.as_ref().and_then(Expression::constant).is_some_and(|key| key.array().is_some())
        {
            return Err(array_as_key());
        }
        let mut outputs = Vec::<(FieldPath, _)>::new();
        for (field, function) in output.fields() {
            let path = FieldPath::parse(field)?;
            if outputs.iter().any(|(other, _)| other.0.starts_with(&path.0) || path.0.starts_with(&other.0)) {
                fail!(6307900, "{name} 'output' specification contains two conflicting paths");
            }
            outputs.push((path, WindowFunction::parse(function, &sort, scope)?));
        }
        let partition = partition.filter(|key| key.constant().is_none());
        let sorted = (partition.is_none() && !sort.is_empty()).then(|| Stage::Sort(sort.clone()));
        let window = Self { name, partition, sort, outputs, collation: scope.collation.clone() };
        Ok(sorted.into_iter().chain([Stage::Window(window.into())]).collect())
    }

    pub(super) fn run(self: Arc<Self>, mut input: Documents, budget: &Budget) -> Documents {
        let (budget, held) = (budget.clone(), budget.hold("$setWindowFields"));
        later(async move {
            if self.partition.is_some() {
                let this = self.clone();
                let key = move |doc: &DocBuf| {
                    Ok(this.partition_of(doc.as_doc())?.followed_by(this.sort.key(doc.as_doc())?))
                };
                let mut sorted = ExternalSort::new(key, usize::MAX, held);
                while let Some(doc) = input.try_next().await? {
                    sorted.push(doc)?;
                }
                input = sorted.finish()?;
            }
            let partitions =
                stream::try_unfold((input.fuse(), None), move |(mut input, first): (_, Option<DocBuf>)| {
                    let (this, mut held) = (self.clone(), budget.hold("$setWindowFields"));
                    async move {
                        let (mut partition, mut next) = (Vec::new(), first);
                        let mut key = None;
                        loop {
                            if next.is_none() {
                                next = input.try_next().await?;
                            }
                            let Some(found) =
                                next.as_ref().map(|doc| this.partition_of(doc.as_doc())).transpose()?
                            else {
                                break;
                            };
                            if *key.get_or_insert_with(|| found.clone()) != found {
                                break;
                            }
                            held.grow(next.as_ref().map_or(0, footprint))?;
                            partition.extend(next.take());
                        }
                        let filled = this.fill(&partition, &mut held)?;
                        Result::<_>::Ok((!filled.is_empty()).then(|| (held.release(filled), (input, next))))
                    }
                });
            Ok(partitions.try_flatten().boxed())
        })
    }

    fn partition_of(&self, doc: Doc<'_>) -> Result<SortKey> {
        let Some(partition) = &self.partition else { return Ok(SortKey::default()) };
        match partition.evaluate(doc)? {
            key if key.array().is_some() => Err(array_as_key()),
            key => Ok(SortKey::default().then(key.or_null(), false, &self.collation)),
        }
    }

    fn fill(&self, partition: &[DocBuf], held: &mut super::MemoryReservation) -> Result<Vec<DocBuf>> {
        let mut filled = partition.to_vec();
        for (path, function) in &self.outputs {
            function.evaluate(partition, &self.sort, &mut |at, value| {
                held.grow(value.size())?;
                filled[at] = path.set(filled[at].as_doc(), value.get())?;
                Ok(())
            })?;
        }
        Ok(filled)
    }
}

fn array_as_key() -> crate::Error {
    crate::Error::new(
        Code::TypeMismatch,
        "An expression used to partition cannot evaluate to value of type array",
    )
}
