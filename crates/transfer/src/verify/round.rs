//! One verification of one collection, as the catalog keeps it: its parts, and how far each has come.

use std::sync::Arc;
use std::time::Duration;

use dynaport_catalog::{Catalog, Lease, VerifyProgress, VerifyRound};
use dynaport_mongo::{Position, Range, ReadScope, Token};
use dynaport_mql::Namespace;

use crate::job::{Job, Surveyed};
use crate::share::{self, ClaimedPart, PartId, SharedJob};
use crate::state::timestamp;
use crate::{Context, CopyTally, Error, VerifyTally};

/// A part's number is its round's times this, plus its place in the round.
const PARTS_PER_ROUND: usize = 1 << 16;

/// How often a worker with nothing to do looks for a part that has come free.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

const DOCUMENTS_PER_SEGMENT: u64 = 100_000;
const MAX_SEGMENTS: u64 = 1024;

/// The lease under which rounds are begun.
const BEGINNING: &str = "verification";

pub(super) type Round = VerifyRound<Range, Token>;
type Progress = VerifyProgress<Position>;

/// A round for each of a job's collections.
pub(super) struct Rounds {
    pub each: Vec<(Namespace, Round)>,
    /// False for someone who may only read the target, or compares it with another source than its own.
    pub is_shared: bool,
}

/// Makes sure that a verification which is under way will not count.
pub(crate) async fn abandon(catalog: &Catalog, namespace: &Namespace) -> Result<(), Error> {
    Ok(catalog.update::<Round>(namespace, |_| None).await?)
}

impl Rounds {
    /// Goes on with the rounds that are unfinished, and begins the others.
    pub async fn begin(
        context: &Context,
        catalog: &Catalog,
        job: &Job,
        began: Option<&Token>,
    ) -> Result<Self, Error> {
        let definitions = catalog.definitions().await?;
        let is_own = |collection: &Arc<Surveyed>| {
            let copy = definitions.get(collection.namespace()).and_then(|found| found.lifecycle.copy());
            copy.is_some_and(|copy| copy.fingerprint == collection.survey.fingerprint)
        };
        if began.is_some() || job.collections.iter().all(is_own) {
            match Lease::acquire(catalog, BEGINNING).await {
                Err(error) if error.is_denied() => {}
                lease => return lease?.run(Self::begin_shared(context, catalog, job, began)).await,
            }
        }
        let mut each = Vec::new();
        for collection in &job.collections {
            each.push((collection.namespace().clone(), new_round(context, job, collection, began).await?));
        }
        Ok(Self { each, is_shared: false })
    }

    async fn begin_shared(
        context: &Context,
        catalog: &Catalog,
        job: &Job,
        began: Option<&Token>,
    ) -> Result<Self, Error> {
        let (mut saved, is_alone) =
            (catalog.all::<Round>().await?, share::workers::<Progress>(catalog).await?.is_empty());
        let mut each = Vec::new();
        for collection in &job.collections {
            let namespace = collection.namespace();
            let mut round = saved.remove(namespace).filter(|round| round.began.is_some() == began.is_some());
            if round.is_some() && is_alone {
                // What an earlier run found may have been mended since, and is not in this run's list.
                let parts = share::progress::<Progress>(catalog, namespace).await?;
                let has_no_findings =
                    parts.iter().all(|part| part.verdict.differences + part.tally.rejected == 0);
                // The application has been writing since, so what was equal then says nothing now.
                let is_outdated =
                    catalog.definition(namespace).await?.is_some_and(|found| found.lifecycle.is_cut_over());
                round.take_if(|_| {
                    !has_no_findings || is_outdated || parts.iter().all(|part| part.tally.read() == 0)
                });
                if let Some(Round { at, .. }) = &round {
                    context
                        .observer
                        .warn(&format!("{namespace}: going on with the verification that began at {at}"));
                }
            }
            let round = match round {
                Some(round) => round,
                None => {
                    let round = new_round(context, job, collection, began).await?;
                    share::forget::<Progress>(catalog, namespace).await?;
                    catalog.update(namespace, |_| Some(round.clone())).await?;
                    round
                }
            };
            each.push((namespace.clone(), round));
        }
        Ok(Self { each, is_shared: true })
    }

    /// The parts that go from the source to the target, each as its collection and its place in the round.
    pub fn ranges(&self) -> Vec<(usize, usize)> {
        self.places(|round| 0..round.ranges.len())
    }

    /// The parts that go back.
    pub fn scans(&self) -> Vec<(usize, usize)> {
        let count = |round: &Round| if round.began.is_some() { 2 * usize::from(round.segments) } else { 1 };
        self.places(|round| round.ranges.len()..round.ranges.len() + count(round))
    }

    fn places(&self, of: impl Fn(&Round) -> std::ops::Range<usize>) -> Vec<(usize, usize)> {
        self.each
            .iter()
            .enumerate()
            .flat_map(|(number, (_, round))| of(round).map(move |place| (number, place)))
            .collect()
    }
}

async fn new_round(
    context: &Context,
    job: &Job,
    collection: &Surveyed,
    began: Option<&Token>,
) -> Result<Round, Error> {
    let ranges = match job.source.reach(collection.namespace())? {
        ReadScope::Direct => job.ranges(collection).await?,
        // Each range would be reached by reading all that lies before it.
        ReadScope::WholeFile | ReadScope::WholeSource => vec![Range::default()],
    };
    let segments =
        (collection.survey.documents.unwrap_or(0) / DOCUMENTS_PER_SEGMENT).clamp(1, MAX_SEGMENTS) as u16;
    let (number, at) = (context.dynamo.random().u64() as u32, timestamp(context.dynamo.clock()));
    Ok(Round { number, at, began: began.cloned(), ranges, segments })
}

/// This worker's view of some parts.
pub(super) struct Workers {
    share: Option<Arc<SharedJob<Progress>>>,
    places: Vec<(usize, usize)>,
    progress: Vec<Progress>,
    /// How many parts a worker who shares with nobody has taken.
    taken: usize,
}

/// A part that this worker has to itself.
pub(super) struct VerifyTask {
    pub collection: usize,
    pub place: usize,
    pub progress: Progress,
    part: usize,
    claim: Option<ClaimedPart<Progress>>,
}

impl Workers {
    pub async fn join(
        catalog: &Catalog,
        rounds: &Rounds,
        places: Vec<(usize, usize)>,
    ) -> Result<Self, Error> {
        let part = |&(collection, place): &(usize, usize)| {
            let (namespace, round) = &rounds.each[collection];
            PartId { namespace: namespace.clone(), number: round.number as usize * PARTS_PER_ROUND + place }
        };
        let mut workers =
            Self { share: None, progress: vec![Progress::default(); places.len()], places, taken: 0 };
        if rounds.is_shared {
            let share = SharedJob::join(catalog, workers.places.iter().map(part).collect()).await?;
            workers.progress = share.poll().await?.1;
            workers.share = Some(share);
        }
        Ok(workers)
    }

    /// At least one part and at most so many, or `None` once every worker's parts are finished.
    pub async fn claim(&mut self, most: usize) -> Result<Option<Vec<VerifyTask>>, Error> {
        let Some(share) = self.share.clone() else {
            let parts = self.taken..self.places.len().min(self.taken.saturating_add(most));
            self.taken = parts.end;
            return Ok((!parts.is_empty()).then(|| parts.map(|part| self.task(part, None)).collect()));
        };
        loop {
            let job_status;
            (job_status, self.progress) = share.poll().await?;
            if job_status.is_finished() {
                return Ok(None);
            }
            let mut tasks = Vec::new();
            while tasks.len() < most
                && let Some(claim) = share.claim().await?
            {
                tasks.push(self.task(claim.part, Some(claim)));
            }
            if !tasks.is_empty() {
                return Ok(Some(tasks));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn task(&self, part: usize, claim: Option<ClaimedPart<Progress>>) -> VerifyTask {
        let (collection, place) = self.places[part];
        let progress = claim.as_ref().map(|claim| claim.progress().clone()).unwrap_or_default();
        VerifyTask { collection, place, progress, part, claim }
    }

    /// Call it after the work that it records.
    pub async fn save(&mut self, task: &mut VerifyTask, is_done: bool) -> Result<(), Error> {
        self.progress[task.part] = task.progress.clone();
        match &mut task.claim {
            Some(claim) => Ok(claim.save(task.progress.clone(), is_done).await?),
            None => Ok(()),
        }
    }

    /// By collection, over every worker.
    pub fn totals(&self, collections: usize) -> (Vec<CopyTally>, Vec<VerifyTally>) {
        let (mut tallies, mut verdicts) =
            (vec![CopyTally::default(); collections], vec![VerifyTally::default(); collections]);
        for ((collection, _), progress) in self.places.iter().zip(&self.progress) {
            tallies[*collection] += progress.tally;
            verdicts[*collection] += progress.verdict;
        }
        (tallies, verdicts)
    }

    pub async fn leave(self) -> Result<(), Error> {
        match self.share {
            Some(share) => Ok(share.lease().release().await?),
            None => Ok(()),
        }
    }
}
