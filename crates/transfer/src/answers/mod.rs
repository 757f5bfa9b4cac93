//! `verify --workload`: puts the application's own reads to the source and to a gateway, and compares.
//!
//! MongoDB promises no order without a sort, nor among ties. Answers that differ only there are not wrong,
//! but an application may have come to rely on them, so their shapes are listed apart.

mod answer;
mod question;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use dynaport_mongo::Source;
use dynaport_mongo::workload::{self, Declined, ReplayClient};
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{Collation, Namespace, json};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::journal::Journal;
use crate::{Context, Error, Findings};
use answer::Answer;
use question::ReplayedRead;

const FILE: &str = "answers.jsonl";
const READS_OF_A_SHAPE: usize = 100;
const MAX_BYTES: usize = 64 * 1024 * 1024;
const AT_ONCE: usize = 8;
/// A source that takes writes is ahead of the target for a moment, so a difference has to last.
const RECHECKS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// What replaying a workload found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Answers {
    pub shapes: usize,
    pub replayed: u64,
    /// Reads that are random or never end, or that the source itself refuses.
    pub skipped: u64,
    /// For each shape, how many answers differ only where MongoDB promises no order.
    pub unordered: BTreeMap<String, u64>,
    pub differences: Findings<DifferentAnswer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct DifferentAnswer {
    pub namespace: Namespace,
    pub shape: String,
    /// In Extended JSON.
    pub command: String,
    pub problem: String,
}

enum Verdict {
    Same,
    Unordered,
    Skipped,
    Differs(String),
}

impl Verdict {
    fn refused(Declined { code, message }: Declined) -> Self {
        Self::Differs(format!("the target refuses it: {message} (code {code})"))
    }
}

struct Replayer<'a> {
    source: &'a Source,
    /// The source, and then the gateway.
    replay_clients: [ReplayClient; 2],
}

/// `uris` are those of `source` and of a gateway on the target.
pub async fn verify_answers(
    context: &Context,
    source: &Source,
    uris: [&str; 2],
    workloads: &[String],
) -> Result<Answers, Error> {
    let (questions, shapes) = sample(source, workloads).await?;
    if questions.is_empty() {
        context.observer.warn("the workload has no reads of the source's collections, so none was replayed");
    }
    let replay_clients = [ReplayClient::connect(uris[0]).await?, ReplayClient::connect(uris[1]).await?];
    let replayer = Replayer { source, replay_clients };
    let mut answers = Answers { shapes, ..Answers::default() };
    let mut journal = Journal::replacing(context.out.join(FILE))?;

    context.observer.begin("replaying", Some(questions.len() as u64), 0);
    let mut verdicts = stream::iter(questions).map(|question| replayer.settle(question)).buffered(AT_ONCE);
    while let Some((ReplayedRead { namespace, shape, command, .. }, verdict)) = verdicts.try_next().await? {
        context.observer.advance(1);
        answers.replayed += u64::from(!matches!(verdict, Verdict::Skipped));
        match verdict {
            Verdict::Same => {}
            Verdict::Skipped => answers.skipped += 1,
            Verdict::Unordered => *answers.unordered.entry(shape).or_default() += 1,
            Verdict::Differs(problem) => {
                let command = json::to_text(command.as_doc().into());
                let difference = DifferentAnswer { namespace, shape, command, problem };
                journal.append(&difference)?;
                answers.differences.note(difference);
                answers.differences.file = Some(journal.path.clone());
            }
        }
    }
    journal.sync().map(|()| answers)
}

/// The first distinct reads of each shape, and the number of shapes.
async fn sample(source: &Source, workloads: &[String]) -> Result<(Vec<ReplayedRead>, usize), Error> {
    let known = HashSet::<_>::from_iter(source.collections().iter().map(|collection| &collection.namespace));
    let (mut questions, mut asked, mut bytes) = (Vec::new(), BTreeMap::<String, HashSet<Vec<u8>>>::new(), 0);
    workload::read(workloads, &mut |_, observed| {
        let is_wanted = bytes < MAX_BYTES && known.contains(&observed.namespace);
        let Some(question) = is_wanted.then(|| ReplayedRead::of(observed)).flatten() else { return };
        let alike = asked.entry(question.shape.clone()).or_default();
        if alike.len() < READS_OF_A_SHAPE && alike.insert(question.command.as_bytes().into()) {
            bytes += question.command.as_bytes().len();
            questions.push(question);
        }
    })
    .await?;
    Ok((questions, asked.len()))
}

impl Replayer<'_> {
    async fn settle(&self, question: ReplayedRead) -> Result<(ReplayedRead, Verdict), Error> {
        let mut verdict = self.judge(&question).await?;
        for pause in RECHECKS {
            if let Verdict::Differs(_) = verdict {
                tokio::time::sleep(pause).await;
                verdict = self.judge(&question).await?;
            }
        }
        Ok((question, verdict))
    }

    async fn judge(&self, question: &ReplayedRead) -> Result<Verdict, Error> {
        if question.tails {
            return Ok(Verdict::Skipped);
        }
        if !question.is_repeatable() {
            return Ok(Verdict::Skipped);
        }
        let (expected, found) = match self.ask_both(question, &question.command).await? {
            (Ok(expected), Ok(found)) => (expected, found),
            (Err(_), _) => return Ok(Verdict::Skipped),
            (_, Err(declined)) => return Ok(Verdict::refused(declined)),
        };
        if expected.in_order == found.in_order {
            return Ok(Verdict::Same);
        }
        // Where the sort keys were not all seen, only the read without ties can vouch for the order.
        let is_order_unseen = question.is_sorted()
            && (question.command.get("projection").is_some()
                || (expected.sort_keys.len() as u64) < expected.count);
        let digest = |answer: &Answer| if is_order_unseen { answer.in_order } else { answer.in_any_order };
        let is_open = expected.sort_keys == found.sort_keys
            && match question.without_ties() {
                _ if digest(&expected) == digest(&found) => true,
                Some(pinned) if expected.count == found.count => {
                    let answers = self.ask_both(question, &pinned).await?;
                    matches!(answers, (Ok(expected), Ok(found)) if digest(&expected) == digest(&found))
                }
                _ => false,
            };
        Ok(if is_open { Verdict::Unordered } else { Verdict::Differs(expected.departure_of(&found)) })
    }

    async fn ask_both(&self, question: &ReplayedRead, command: &DocBuf) -> Result<(Reply, Reply), Error> {
        let order = question.order(&self.collation_of(&question.namespace));
        let ask = async |replay_client: &ReplayClient| {
            let mut answer = Answer::default();
            let mut visit = |doc: Doc<'_>| answer.add(question, order.as_ref(), doc);
            let outcome =
                replay_client.ask(&question.namespace.database, command.as_doc(), &mut visit).await?;
            Ok::<_, Error>(outcome.map(|()| answer))
        };
        futures::try_join!(ask(&self.replay_clients[0]), ask(&self.replay_clients[1]))
    }

    fn collation_of(&self, namespace: &Namespace) -> Collation {
        let collection =
            self.source.collections().iter().find(|collection| collection.namespace == *namespace);
        let options = collection.and_then(|collection| collection.options.to_vec().ok());
        options.and_then(|options| Collation::in_options(Doc::parse(&options).ok()?).ok()).unwrap_or_default()
    }
}

type Reply = Result<Answer, Declined>;

impl fmt::Display for DifferentAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.shape, self.problem)
    }
}
