//! The records of transactions that are too large for one request.
//!
//! A record is written before the first [`Mark`], and removed after the last has gone. Its state changes once.

use std::collections::BTreeMap;
use std::time::Duration;

use dynaport_dynamo::{Action, Write};
use dynaport_layout::{Attribute, Expression, Item, ItemKey, Mark, WireItem};
use dynaport_mql::raw::DocBuf;
use serde::{Deserialize, Serialize};

use super::{Blob, DAY, Log};
use crate::Error;
use crate::item::{self, VALUE, to_json};

const PARTITION: &str = "commits";
const RECORD: &str = "commit/";
/// These sort after the records, so a Query that misses a record which has just gone sees what took its place.
const LAST: &str = "last/";
const STATE: &str = "state";
const TIME: &str = "time";
/// For how long a commit that was interrupted can be finished.
const STAGED_LIFETIME: Duration = DAY.saturating_mul(35);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitRecord {
    pub mark: Mark,
    /// The gateway that ends it, for as long as that gateway's lease lasts.
    pub owner: String,
    /// The main tables of the collections that it writes.
    pub tables: Vec<String>,
    /// What is to become of each marked item.
    pub steps: Blob,
    #[serde(skip)]
    pub state: CommitState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommitState {
    #[default]
    Pending,
    /// With its time in the change log, if it is in there.
    Committed {
        time: Option<u64>,
    },
    Aborted,
}

/// All records.
#[derive(Clone, Debug, Default)]
pub struct Commits {
    pub records: Vec<CommitRecord>,
    /// By table, the last transaction that was rolled forward.
    pub last: BTreeMap<String, Mark>,
}

impl Log {
    pub async fn stage_steps(&self, steps: &mut (dyn Iterator<Item = DocBuf> + Send)) -> Result<Blob, Error> {
        self.put_blob(steps, STAGED_LIFETIME).await
    }

    pub async fn begin_commit(&self, record: &CommitRecord) -> Result<(), Error> {
        let item = item::wire_item(key(&record.mark), &[(VALUE, &to_json(record))]);
        // As a transaction, so that no repeat of the request brings the record back.
        Box::pin(self.dynamo.transact(&[Action::put(&self.table, item, Expression::absent())])).await?;
        Ok(())
    }

    /// Keeps a record's state, and replaces the rest. Only for a restored table, which nothing else is using.
    pub async fn rewrite_commit(&self, record: &CommitRecord) -> Result<(), Error> {
        let mut update = Expression::present();
        update.assign(VALUE, Attribute::Text(to_json(record)));
        self.write(Action::update(&self.table, key(&record.mark), update)).await.map(drop)
    }

    /// The write that commits. It is refused unless the transaction is pending.
    pub fn flip_commit(&self, mark: &Mark, time: Option<u64>) -> Action {
        let mut update = decision("committed");
        time.into_iter().for_each(|time| update.assign(TIME, Attribute::integer(time)));
        Action::update(&self.table, key(mark), update)
    }

    /// Aborts the transaction unless it has committed, and gives its state. `None` if its record has gone.
    pub async fn decide_commit(&self, mark: &Mark) -> Result<Option<CommitState>, Error> {
        Ok(match self.write(Action::update(&self.table, key(mark), decision("aborted"))).await? {
            Ok(()) => Some(CommitState::Aborted),
            Err(found) => (!found.is_empty()).then(|| state(&found)),
        })
    }

    /// For when the last mark has gone.
    pub async fn end_commit(&self, record: &CommitRecord) -> Result<(), Error> {
        if record.state != CommitState::Aborted {
            let last = |table| {
                WireItem::of_text(
                    item::key(PARTITION, format_args!("{LAST}{table}")),
                    &[(VALUE, &record.mark.0)],
                )
            };
            let writes =
                Vec::from_iter(record.tables.iter().map(|table| Write::put(&self.table, last(table))));
            Box::pin(self.dynamo.write_all(&writes)).await?;
        }
        self.write(Action::delete(&self.table, key(&record.mark), Expression::default())).await.map(drop)
    }

    /// `None` if the record has gone. An item that still has the mark after that got it from a late request.
    pub async fn commit_state(&self, mark: &Mark) -> Result<Option<CommitState>, Error> {
        Ok(self.get(&key(mark)).await?.as_ref().map(state))
    }

    pub async fn commits(&self) -> Result<Commits, Error> {
        let mut commits = Commits::default();
        for found in Box::pin(self.dynamo.query_metadata(&self.table, PARTITION, "")).await? {
            match item::name(&found).strip_prefix(LAST) {
                Some(table) => _ = commits.last.insert(table.into(), Mark(item::text(&found, VALUE).into())),
                None => commits
                    .records
                    .push(CommitRecord { state: state(&found), ..item::parse(&found, PARTITION, VALUE)? }),
            }
        }
        Ok(commits)
    }
}

fn key(mark: &Mark) -> ItemKey {
    item::key(PARTITION, format_args!("{RECORD}{}", mark.0))
}

fn decision(state: &str) -> Expression {
    let mut update = Expression::present().and_text(STATE, None);
    update.assign(STATE, Attribute::Text(state.into()));
    update
}

fn state(record: &Item) -> CommitState {
    match item::text(record, STATE) {
        "" => CommitState::Pending,
        "committed" => CommitState::Committed { time: record.get(TIME).and_then(Attribute::as_integer) },
        _ => CommitState::Aborted,
    }
}
