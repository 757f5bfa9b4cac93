//! Running `$lookup`: a batch of documents at a time, asking nothing twice while memory lasts.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;

use super::lookup::{Lookup, Question, matching, one_of};
use super::memory::footprint;
use super::{Documents, Execution, Held};
use crate::expression::{Result, build};
use crate::raw::{DocBuf, OwnedValue};
use crate::{Code, Matcher};

/// A plain join asks for this many documents' keys in one query, so that without an index on the foreign
/// field they share a scan. Pipelines cannot be merged so, and run a few at a time.
const KEYS_PER_BATCH: usize = 100;
const PIPELINE_CONCURRENCY: usize = 8;

struct Join {
    lookup: Arc<Lookup>,
    execution: Execution,
    answers: HashMap<Question, OwnedValue>,
    held: Held,
}

pub(super) fn run(lookup: Arc<Lookup>, wanted: usize, input: Documents, execution: Execution) -> Documents {
    let batch = if lookup.foreign.stages.is_empty() { KEYS_PER_BATCH } else { PIPELINE_CONCURRENCY };
    let join = Join { lookup, answers: HashMap::new(), held: execution.budget.hold("$lookup"), execution };
    let state = (join, input.take(wanted).ready_chunks(batch), Vec::new().into_iter());
    let next = stream::try_unfold(state, |(mut join, mut batches, mut waiting)| async move {
        loop {
            if let Some((doc, question)) = waiting.next() {
                return Ok(Some((join.joined(&doc, question).await?, (join, batches, waiting))));
            }
            let Some(batch) = batches.next().await else { return Ok(None) };
            waiting = join.prepare(batch).await?.into_iter();
        }
    });
    next.boxed()
}

impl Join {
    /// Fetches ahead what a batch will need.
    async fn prepare(&mut self, batch: Vec<Result<DocBuf>>) -> Result<Vec<(DocBuf, Question)>> {
        let ask = |doc: Result<DocBuf>| doc.and_then(|doc| Ok((self.lookup.question(doc.as_doc())?, doc)));
        let batch = batch
            .into_iter()
            .map(ask)
            .map(|asked| asked.map(|(question, doc)| (doc, question)))
            .collect::<Result<Vec<_>>>()?;
        self.make_room();
        let new: IndexSet<_> = batch
            .iter()
            .map(|(_, question)| question)
            .filter(|question| !self.answers.contains_key(question))
            .collect();
        let new = Vec::from_iter(new);
        match self.fetch(&new).await {
            // One at a time, they may still fit.
            Err(error) if error.code == Code::QueryExceededMemoryLimitNoDiskUseAllowed => self.forget(),
            fetched => fetched?,
        }
        Ok(batch)
    }

    async fn joined(&mut self, doc: &DocBuf, question: Question) -> Result<DocBuf> {
        if !self.answers.contains_key(&question) {
            self.make_room();
            self.fetch(&[&question]).await?;
        }
        self.lookup.into.set(doc.as_doc(), self.answers.get(&question).map(OwnedValue::as_value))
    }

    fn make_room(&mut self) {
        if self.held.bytes() > self.execution.budget.spare() {
            self.forget();
        }
    }

    fn forget(&mut self) {
        self.answers.clear();
        self.held.shrink(usize::MAX);
    }

    async fn fetch(&mut self, questions: &[&Question]) -> Result<()> {
        let answers = match &self.lookup.on {
            Some((_, field)) if self.lookup.foreign.stages.is_empty() && questions.len() > 1 => {
                self.together(field, questions).await?
            }
            _ => try_join_all(questions.iter().map(|question| self.alone(question))).await?,
        };
        for (&question, (documents, held)) in questions.iter().zip(answers) {
            let answer: OwnedValue =
                build::array(documents.iter().map(|doc| doc.as_doc().into()))?.or_null().into();
            drop((documents, held));
            self.held.grow(question.size() + answer.as_value().as_bytes().len())?;
            self.answers.insert(question.clone(), answer);
        }
        Ok(())
    }

    fn read(&self, stages: Vec<DocBuf>, scope: crate::Scope) -> Documents {
        self.execution.read(self.lookup.foreign.collection.as_deref(), stages, scope)
    }

    async fn alone(&self, question: &Question) -> Result<(Vec<DocBuf>, Held)> {
        let (stages, scope) = self.lookup.pipeline(question, &self.execution.scope);
        let mut held = self.execution.budget.hold("$lookup");
        Ok((held.collect(self.read(stages, scope)).await?, held))
    }

    async fn together(&self, field: &str, questions: &[&Question]) -> Result<Vec<(Vec<DocBuf>, Held)>> {
        let (scope, mut matchers, mut keys, mut answers) =
            (&self.execution.scope, Vec::new(), Vec::new(), Vec::new());
        for question in questions {
            matchers.push(Matcher::parse(one_of(field, question.keys.as_doc().values()).as_doc(), scope)?);
            keys.extend(question.keys.as_doc().values());
            answers.push((Vec::new(), self.execution.budget.hold("$lookup")));
        }
        let mut found = self.read(vec![matching(one_of(field, keys.into_iter()))], scope.clone());
        while let Some(doc) = found.try_next().await? {
            for (matcher, (documents, held)) in matchers.iter().zip(&mut answers) {
                if matcher.matches(doc.as_doc())? {
                    held.grow(footprint(&doc))?;
                    documents.push(doc.clone());
                }
            }
        }
        Ok(answers)
    }
}
