//! What the writes that take a list of statements share: when to go on, and how to report a failure.

use std::collections::VecDeque;

use dynaport_mql::raw::Builder;
use dynaport_mql::{Error, Statement};
use dynaport_store::{Collection, Found, WRITE_CONCURRENCY};
use futures::{StreamExt, stream};

use crate::Result;
use crate::commands::writes;
use crate::context::CommandContext;
use crate::reply::{at, describe, with_list};
use crate::sessions::is_transient;

/// Past this, failures keep only their codes, so that the reply stays within a document's size.
const DESCRIBED_BYTES: usize = 4 * 1024 * 1024;

/// After so many statements an outage is noticed, and the rest are not tried.
const MAX_OVERLAPPING: usize = 4 * WRITE_CONCURRENCY;

/// The failures of a command's statements. They are reported inside a reply that is `ok`.
pub struct Failures<'a> {
    context: &'a CommandContext<'a>,
    /// Whether the first failure ends the command.
    is_ordered: bool,
    listed: Vec<(usize, Error)>,
    bytes: usize,
    /// Once DynamoDB is out of reach, the remaining statements need not each wait to find that out.
    outage: Option<Error>,
}

impl<'a> Failures<'a> {
    pub fn new(context: &'a CommandContext<'a>, is_ordered: bool) -> Self {
        Self { context, is_ordered, listed: Vec::new(), bytes: 0, outage: None }
    }

    /// Runs a statement, unless an earlier failure has ended the command. `None` if it did not succeed.
    pub async fn attempt<T>(
        &mut self,
        index: usize,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let outcome = match &self.outage {
            _ if self.is_ordered && !self.listed.is_empty() => return Ok(None),
            Some(error) => Err(error.clone()),
            None => work.await,
        };
        outcome.map(Some).or_else(|error| self.add(index, error).map(|()| None))
    }

    /// Runs updates or deletes, and gives the outcomes of those that succeed, each with its index. In an unordered
    /// command, statements that are independent of each other overlap.
    pub async fn attempt_all(
        &mut self,
        collection: &Collection,
        statements: Vec<Statement>,
    ) -> Result<Vec<(usize, Found)>> {
        let (mut left, mut index, mut outcomes) = (VecDeque::from(statements), 0, Vec::new());
        while !left.is_empty() {
            let mut together = 1;
            if !self.is_ordered && self.outage.is_none() && left.len() > 1 {
                let next = Vec::from_iter(
                    left.iter().take(MAX_OVERLAPPING).filter_map(|it| Some((it.query()?, it.modification()))),
                );
                // If that cannot be told, the statement reports the cause.
                together = collection.independent_statements(next.into_iter()).await.unwrap_or(0).max(1);
            }
            let works = Vec::from_iter(left.drain(..together).zip(index..).map(|(statement, index)| {
                writes::run(self.context, collection.clone().reserving_place(), index, statement)
            }));
            if together == 1 {
                for work in works {
                    outcomes.extend(self.attempt(index, work).await?.map(|outcome| (index, outcome)));
                }
            } else {
                for (index, outcome) in
                    (index..).zip(stream::iter(works).buffered(WRITE_CONCURRENCY).collect::<Vec<_>>().await)
                {
                    match outcome {
                        Ok(outcome) => outcomes.push((index, outcome)),
                        Err(error) => self.add(index, error)?,
                    }
                }
            }
            index += together;
        }
        Ok(outcomes)
    }

    /// Gives the error back if drivers must see it as the whole command's.
    pub fn add(&mut self, index: usize, error: Error) -> Result<()> {
        let mut error = self.context.with_memory_code(error);
        if error.is_interruption() || (self.context.transaction.is_some() && is_transient(error.code)) {
            return Err(error);
        }
        if error.is_outage() {
            self.outage.get_or_insert_with(|| error.clone());
        }
        self.context.statement_failure.get_or_init(|| error.code);
        self.bytes += error.message.len() + error.details.as_ref().map_or(0, |more| more.as_bytes().len());
        if self.bytes > DESCRIBED_BYTES && !self.listed.is_empty() {
            error = Error::new(error.code, "");
        }
        self.listed.push((index, error));
        Ok(())
    }

    pub fn listed(&self) -> &[(usize, Error)] {
        &self.listed
    }

    /// Adds `writeErrors` to a reply, if there are any.
    pub fn report(&self, reply: Builder) -> Builder {
        let entry = |(index, error): &(usize, Error)| describe(at("index", *index), error).finish();
        with_list(reply, "writeErrors", &Vec::from_iter(self.listed.iter().map(entry)))
    }
}
