//! Clients: they send random commands and transactions to random gateways, and record what they see.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use bson::{Document, doc};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::check::{Anomaly, Element, Filter, Key, Kind, Operation, Outcome, Step, family_of, keys_of};
use crate::cluster::{Cluster, GATEWAYS};
use crate::collections::{self, BALLAST, BALLAST_DOCUMENTS, INDEXED, MAIL, collection_of, id};
use crate::wire::{Connection, Failure};

/// After this long a client hangs up, and the outcome is unknown. It waits twice as long next time, and comes back
/// down as replies arrive, so that a busy machine still gets work done.
const MIN_TIMEOUT: Duration = Duration::from_millis(700);
/// A duplicate key, a write conflict, an aborted transaction and an unknown outcome.
const USUAL_CODES: [i32; 4] = [11000, 112, 251, 89];
/// Then two fresh families take over, so that lists stay short and documents keep being created.
const ELEMENTS_PER_ROUND: u32 = 50;
/// In one schedule at most, since each takes hundreds of requests.
const LARGE_TRANSACTIONS: u32 = 6;
const RANKS: u32 = 4;
const TOKENS: u32 = 2;

/// What the clients of one schedule share.
pub struct Recorder {
    pub history: Mutex<Vec<Operation>>,
    /// What was wrong with an answer in itself.
    pub anomalies: Mutex<Vec<Anomaly>>,
    /// By error code, or `None` for no reply.
    pub failures: Mutex<BTreeMap<Option<i32>, usize>>,
    pub is_over: AtomicBool,
    /// The numbers of the operations that may have been answered by covering entries.
    trailing: Mutex<Vec<usize>>,
    large_transactions: AtomicU32,
    began: Instant,
    serial: AtomicU32,
}

impl Recorder {
    pub fn new() -> Recorder {
        let (history, anomalies, failures, is_over, trailing, large_transactions) = Default::default();
        Recorder {
            history,
            anomalies,
            failures,
            is_over,
            trailing,
            large_transactions,
            began: Instant::now(),
            serial: AtomicU32::new(1),
        }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn committed(&self) -> usize {
        self.history
            .lock()
            .unwrap()
            .iter()
            .filter(|operation| operation.outcome == Outcome::Committed)
            .count()
    }

    /// The indexed family that is in use. The next is the plain one.
    pub fn family(&self) -> u32 {
        self.serial.load(Relaxed) / ELEMENTS_PER_ROUND * 2
    }

    pub fn element(&self, rank: u32, token: u32) -> Element {
        Element::new(self.serial.fetch_add(1, Relaxed), rank, token)
    }

    pub fn record(
        &self,
        gateway: usize,
        is_transaction: bool,
        invoked: Duration,
        outcome: Outcome,
        steps: Vec<Step>,
    ) {
        let operation = Operation { gateway, is_transaction, invoked, completed: self.now(), outcome, steps };
        self.history.lock().unwrap().push(operation);
    }

    /// The history as it is checked. DynamoDB commits an item and its covering entry one by one, so a read of those that
    /// is not linearizable may miss a write that was unacknowledged when it began, and whatever followed that. It is
    /// taken to have begun with that write. It may also see the write before others do, so it is taken to end with it.
    pub fn checked_history(&self) -> Vec<Operation> {
        let mut history = self.history.lock().unwrap().clone();
        for &number in &*self.trailing.lock().unwrap() {
            let Operation { invoked, completed, steps, .. } = &history[number];
            let is_read = |key| {
                steps
                    .iter()
                    .any(|step| matches!(step, Step::Read(read, _) | Step::Miss(read, _) if *read == key))
            };
            let under_way = history.iter().filter(|write| {
                (write.completed > *invoked || write.outcome == Outcome::Unknown)
                    && write.appends().any(|(key, _)| is_read(key))
            });
            let seen = under_way.clone().filter(|write| write.invoked < *completed);
            let ended = seen.map(|write| write.completed).fold(*completed, Duration::max);
            let began = under_way.map(|write| write.invoked).fold(*invoked, Duration::min);
            (history[number].invoked, history[number].completed) = (began, ended);
        }
        history
    }

    /// The lists in one answer, by key.
    pub fn lists(&self, found: &[Document]) -> BTreeMap<Key, Vec<Element>> {
        let mut lists = BTreeMap::new();
        for parsed in found.iter().map(collections::parse) {
            match parsed.map(|(key, list)| (key, lists.insert(key, list))) {
                Ok((_, None)) => {}
                Ok((key, Some(_))) => {
                    let twice =
                        Vec::from_iter(found.iter().filter(|it| collections::key_of(it) == Some(key)));
                    self.report(Anomaly::new(
                        Kind::DuplicateDocument,
                        format!("one answer holds {} and {}", twice[0], twice[1]),
                    ));
                }
                Err(anomaly) => self.report(anomaly),
            }
        }
        lists
    }

    pub fn report(&self, anomaly: Anomaly) {
        self.anomalies.lock().unwrap().push(anomaly);
    }
}

/// What the clients of one schedule do beyond the usual.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// Whether a write or a commit that gets no reply is sent again, to any gateway.
    pub retries: bool,
    pub has_covering_entries: bool,
}

pub async fn work(cluster: &Cluster, recorder: &Recorder, habits: Habits, mut random: Rng) {
    // One session for all its transactions, so that those which follow lost ones read from snapshots.
    let (mut timeout, mut session) = (MIN_TIMEOUT, (random.u128(..), 0));
    let mut gateway = 0;
    while !recorder.is_over.load(Relaxed) {
        sleep(Duration::from_millis(random.u64(..40))).await;
        gateway = if random.bool() { gateway } else { random.usize(..GATEWAYS) };
        let invoked = recorder.now();
        let Ok(connection) = cluster.connect(gateway, timeout).await else { continue };
        session.1 += 1;
        let (family, steps) = (recorder.family(), Vec::new());
        let (own, is_transaction, mut may_have_written) = (random.fork(), random.u8(..3) == 0, true);
        let mut client = Client {
            cluster,
            recorder,
            habits,
            connection,
            session,
            random: own,
            family,
            steps,
            is_transaction,
            may_trail: false,
        };
        let result = match is_transaction {
            true => match client.transaction().await.inspect_err(|_| may_have_written = false) {
                Ok(()) => client.commit().await,
                failed => failed,
            },
            false if random.u8(..6) == 0 => client.change_mail().await,
            false if random.u8(..12) == 0 => client.count_ballast().await,
            false => client.statement().await,
        };
        let outcome = match &result {
            Ok(()) => Outcome::Committed,
            Err(failure) if may_have_written && !failure.is_definite() => Outcome::Unknown,
            Err(_) => Outcome::Aborted,
        };
        timeout = match result {
            Err(Failure::NoReply(_)) => (2 * timeout).min(16 * MIN_TIMEOUT),
            _ => timeout.mul_f64(0.9).max(MIN_TIMEOUT),
        };
        if let Err(failure) = result {
            if let Failure::Refused { code, message, .. } = &failure
                && !USUAL_CODES.contains(code)
            {
                println!("gateway {gateway} gave code {code}: {message}");
            }
            *recorder.failures.lock().unwrap().entry(failure.code()).or_default() += 1;
        }
        if !client.steps.is_empty() {
            let number = recorder.history.lock().unwrap().len();
            recorder.trailing.lock().unwrap().extend(client.may_trail.then_some(number));
            recorder.record(gateway, is_transaction, invoked, outcome, client.steps);
        }
    }
}

pub fn append_command(key: Key, element: Element) -> Document {
    let statement = doc! { "q": { "_id": id(key) }, "u": collections::update(key, element), "upsert": true };
    doc! { "update": collection_of(family_of(key)), "updates": [statement] }
}

/// One command or transaction in the making. An append is noted before it is sent, and a read once it is answered.
struct Client<'a> {
    cluster: &'a Cluster,
    recorder: &'a Recorder,
    habits: Habits,
    connection: Connection,
    /// With the number of this write or transaction.
    session: (u128, i64),
    may_trail: bool,
    random: Rng,
    /// The indexed one.
    family: u32,
    steps: Vec<Step>,
    is_transaction: bool,
}

impl Client<'_> {
    /// Everything but the commit.
    async fn transaction(&mut self) -> Result<(), Failure> {
        self.connection.begin(self.session);
        let kind = self.random.u8(..5);
        if kind == 0 {
            return self.move_token().await;
        }
        for _ in 0..self.random.u8(2..=if kind == 2 { 3 } else { 4 }) {
            match kind {
                1 => self.read().await?,
                2 => self.write().await?,
                _ => self.statement().await?,
            }
        }
        let first = self
            .steps
            .iter()
            .find_map(|step| if let Step::Append(_, element) = step { Some(element.0) } else { None });
        if let Some(element) = first.filter(|_| self.random.u8(..4) == 0)
            && self.recorder.large_transactions.fetch_add(1, Relaxed) < LARGE_TRANSACTIONS
        {
            let documents = Vec::from_iter(
                (0..BALLAST_DOCUMENTS)
                    .map(|number| doc! { "_id": format!("{element}/{number}"), "element": element }),
            );
            self.connection.run(doc! { "insert": BALLAST, "documents": documents }).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        match self.connection.commit().await {
            Err(Failure::NoReply(_)) if self.habits.retries => {
                let mut other = self.cluster.connect(self.random.usize(..GATEWAYS), 4 * MIN_TIMEOUT).await?;
                other.join(self.session);
                other.commit().await.map(drop)
            }
            outcome => outcome.map(drop),
        }
    }

    /// Now and then it is sent again though it was answered, as if the reply had been lost.
    async fn send_write(&mut self, command: Document) -> Result<Document, Failure> {
        if self.is_transaction || !self.habits.retries {
            return self.connection.run(command).await;
        }
        self.connection.number(self.session);
        let first = self.connection.run(command.clone()).await;
        if !matches!(first, Err(Failure::NoReply(_))) && self.random.u8(..6) > 0 {
            return first;
        }
        let retry = async {
            let mut other = self.cluster.connect(self.random.usize(..GATEWAYS), 4 * MIN_TIMEOUT).await?;
            other.number(self.session);
            other.run(command).await
        };
        // After two failures, nothing was written only if both say so.
        match (retry.await, first) {
            (Err(retry), Err(first)) => Err(if retry.is_definite() { first } else { retry }),
            (retry, first) => retry.or(first),
        }
    }

    async fn count_ballast(&mut self) -> Result<(), Failure> {
        let count = self.connection.run(doc! { "count": BALLAST }).await?.get_i32("n").unwrap();
        if !(count as usize).is_multiple_of(BALLAST_DOCUMENTS) {
            self.recorder.report(Anomaly::new(
                Kind::PartialCommit,
                format!("a count found {count} documents of ballast"),
            ));
        }
        Ok(())
    }

    async fn statement(&mut self) -> Result<(), Failure> {
        if self.random.bool() { self.read().await } else { self.write().await }
    }

    async fn move_token(&mut self) -> Result<(), Failure> {
        let token = self.random.u32(1..=TOKENS);
        for holder in self.find(self.family, Filter::Token(token)).await? {
            self.append(holder, 0).await?;
        }
        let taker = self.random.u32(keys_of(self.family));
        self.append(taker, token).await
    }

    async fn write(&mut self) -> Result<(), Failure> {
        let family = self.any_family();
        let key = self.random.u32(keys_of(family));
        let has_token = collection_of(family) == INDEXED && self.random.u8(..4) == 0;
        let token = if has_token { self.random.u32(1..=TOKENS) } else { 0 };
        if self.random.u8(..8) > 0 {
            return self.append(key, token).await;
        }
        let element = self.note_append(key, token);
        let document = collections::document(key, &[element]);
        self.send_write(doc! { "insert": collection_of(family), "documents": [document] }).await?;
        // In a transaction, an insert that conflicts may be refused only by the commit.
        self.steps.extend((!self.is_transaction).then(|| Step::Read(key, vec![element])));
        Ok(())
    }

    async fn append(&mut self, key: Key, token: u32) -> Result<(), Failure> {
        let element = self.note_append(key, token);
        if self.random.bool() {
            return self.send_write(append_command(key, element)).await.map(drop);
        }
        let reply = self
            .send_write(doc! {
                "findAndModify": collection_of(family_of(key)), "query": { "_id": id(key) },
                "update": collections::update(key, element), "upsert": true, "new": true,
            })
            .await?;
        self.note_reads(&[key], &Vec::from_iter(reply.get_document("value").cloned()));
        Ok(())
    }

    async fn read(&mut self) -> Result<(), Failure> {
        let family = self.any_family();
        let (key, rank, token) =
            (self.random.u32(keys_of(family)), self.random.u32(..RANKS), self.random.u32(1..=TOKENS));
        let (keys, filter) = match self.random.u8(..6) {
            0 | 1 => (vec![key], doc! { "_id": id(key) }),
            2 => (
                keys_of(family).collect(),
                doc! { "_id": { "$in": Vec::from_iter(keys_of(family).map(id)) } },
            ),
            3 => return self.find(self.family, Filter::Token(token)).await.map(drop),
            _ => return self.find(family, Filter::Rank(rank.saturating_sub(2)..=rank)).await.map(drop),
        };
        let found = self.connection.all(doc! { "find": collection_of(family), "filter": filter }).await?;
        self.note_reads(&keys, &found);
        Ok(())
    }

    /// Gives the keys that match.
    async fn find(&mut self, family: u32, filter: Filter) -> Result<Vec<Key>, Failure> {
        let query = collections::query(family, &filter, self.random.bool());
        let batch = if self.random.bool() { 1 } else { 100 };
        let mut find = doc! { "find": collection_of(family), "filter": &query, "batchSize": batch };
        if self.habits.has_covering_entries && !self.is_transaction && collection_of(family) == INDEXED {
            self.may_trail = self.random.bool();
            find.extend(
                (!self.may_trail)
                    .then(|| ("readConcern".to_owned(), doc! { "level": "linearizable" }.into())),
            );
        }
        let found = self.connection.all(find).await?;
        let lists = self.recorder.lists(&found);
        for (key, list) in &lists {
            if family_of(*key) != family || !list.last().is_some_and(|last| filter.matches(*last)) {
                self.recorder.report(Anomaly::new(
                    Kind::WrongDocument,
                    format!("{query} returned key {key} as {list:?}"),
                ));
            }
        }
        self.steps.extend(keys_of(family).map(|key| match lists.get(&key) {
            Some(list) => Step::Read(key, list.clone()),
            None => Step::Miss(key, filter.clone()),
        }));
        Ok(lists.into_keys().collect())
    }

    /// An address is its document's alone, so that a unique index on addresses can always be built.
    async fn change_mail(&mut self) -> Result<(), Failure> {
        let id = self.random.u32(..12);
        let (address, tags) = (format!("{id}-{}", self.random.u8(..3)), [0; 2].map(|_| self.random.u32(..5)));
        let fields = doc! { "address": address, "tags": tags.to_vec() };
        let command = match self.random.u8(..4) {
            0 => doc! { "delete": MAIL, "deletes": [{ "q": { "_id": id }, "limit": 1 }] },
            kind => {
                doc! { "update": MAIL, "updates": [{ "q": { "_id": id }, "u": { "$set": fields }, "upsert": kind > 1 }] }
            }
        };
        self.connection.run(command).await.map(drop)
    }

    fn any_family(&mut self) -> u32 {
        self.family + u32::from(self.random.u8(..3) == 0)
    }

    fn note_append(&mut self, key: Key, token: u32) -> Element {
        let element = self.recorder.element(self.random.u32(..RANKS), token);
        self.steps.push(Step::Append(key, element));
        element
    }

    fn note_reads(&mut self, keys: &[Key], found: &[Document]) {
        let mut lists = self.recorder.lists(found);
        self.steps.extend(keys.iter().map(|key| Step::Read(*key, lists.remove(key).unwrap_or_default())));
        for key in lists.keys() {
            self.recorder
                .report(Anomaly::new(Kind::WrongDocument, format!("a read of {keys:?} returned key {key}")));
        }
    }
}
