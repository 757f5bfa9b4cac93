//! The results of a job's attempts. They have a collection of their own, so a claim never reads them.

use bson::rawdoc;
use dynaport_store::Query;
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Queue, Result, Run, time};

const KEPT: i64 = 100;
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    /// It is tried again after a pause, if it has attempts left.
    Failed,
    /// The lease ran out, or its holder gave up. It is tried again at once, if it has attempts left.
    Abandoned,
}

/// How one attempt ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    scope: String,
    name: String,
    /// Counts the job's reports from 1.
    pub number: i64,
    pub run: Run,
    #[serde(with = "time")]
    pub finished_at: Timestamp,
    pub outcome: Outcome,
    /// Cut to 4 KB.
    pub message: String,
}

impl Report {
    pub(crate) fn new(job: &crate::Job, run: Run, outcome: Outcome, message: &str, now: Timestamp) -> Self {
        Self {
            scope: job.scope.clone(),
            name: job.name.clone(),
            number: job.reports,
            run,
            finished_at: now,
            outcome,
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
        }
    }
}

impl Queue {
    pub(crate) async fn history(&self, name: &str) -> Result<Vec<Report>> {
        let newest = Query::matching(self.named(name)).sorted(rawdoc! { "number": -1 }).limited(KEPT as u64);
        let reports: Vec<_> = self.reports.find(newest).await?.try_collect().await?;
        reports.iter().map(|report| Ok(report.deserialize()?)).collect()
    }

    /// Deletes the reports that this one has pushed out. If that fails, the next one does it.
    pub(crate) async fn trim_history(&self, newest: &Report) {
        if newest.number > KEPT {
            let older = rawdoc! { "scope": &*self.scope, "name": &*newest.name, "number": { "$lte": newest.number - KEPT } };
            if let Err(error) = self.reports.delete_many(Query::matching(older)).await {
                tracing::warn!("the old results of job {:?} are still there: {error}", newest.name);
            }
        }
    }
}
