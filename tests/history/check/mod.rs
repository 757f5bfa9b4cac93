//! Checks a history, in the manner of Jepsen's Elle. There is no I/O here.
//!
//! `versions` recovers the order of each document's writes from the lists that were read. `order` then looks for
//! an order of all operations that explains those reads, by way of a `graph` of what must come before what.

mod graph;
mod history;
mod order;
mod tests;
mod versions;

use std::fmt;

pub use self::history::{Element, Filter, Key, Operation, Outcome, Step, family_of, keys_of};
use self::versions::Versions;

/// Adya's names, where he has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Two transactions each wrote before the other.
    G0,
    /// A write that failed was read.
    G1a,
    /// A transaction was read between two of its writes to one document.
    G1b,
    /// Two transactions each saw the other.
    G1c,
    /// A transaction saw part of another, or an effect without its cause.
    GSingle,
    /// Readers disagree on the order of two transactions.
    GNonadjacent,
    LostUpdate,
    /// A write that was acknowledged is not in the list.
    LostWrite,
    /// Only some of a transaction's writes are in the lists.
    PartialCommit,
    /// A write was retried after its client had gone.
    AbandonedWrite,
    DuplicateAppend,
    /// A list holds an element that nobody appended to it.
    Garbage,
    /// Of two reads of a list, neither is the beginning of the other.
    IncompatibleOrder,
    /// A transaction did not see its own write.
    Internal,
    /// A read missed a write that had been acknowledged, or read, before it began.
    StaleRead,
    /// Writes took effect in another order than real time allows.
    RealTime,
    /// A query left out a document that matched.
    MissedDocument,
    /// Two documents held one unique value at once.
    Uniqueness,
    /// One answer, or the batches of one cursor, held a document twice.
    DuplicateDocument,
    /// A document does not match the query that returned it, or its fields are not those of its last write.
    WrongDocument,
    /// A change stream lost, repeated or reordered an event, or two streams disagree.
    Events,
    /// An index, or the side table, does not agree with the items.
    Index,
    /// A gateway stopped serving by itself.
    Unavailable,
}

#[derive(Debug)]
pub struct Anomaly {
    pub kind: Kind,
    pub explanation: String,
}

impl Anomaly {
    pub fn new(kind: Kind, explanation: String) -> Anomaly {
        Anomaly { kind, explanation }
    }

    /// Lists the operations that the explanation names by number.
    fn among(kind: Kind, explanation: String, history: &[Operation], involved: &[usize]) -> Anomaly {
        let lines = involved.iter().map(|&number| format!("\n    #{number} {}", history[number]));
        Anomaly::new(kind, explanation + &lines.collect::<String>())
    }
}

impl fmt::Display for Anomaly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.explanation)
    }
}

/// Checks that each document is linearizable, that transactions have snapshot isolation, those that abort too,
/// and that tokens are unique. It reports nothing that did not happen, but can overlook an anomaly that rests on
/// several queries' misses at once.
///
/// The history must end with a read of every list that was written, after every write has landed.
pub fn check(history: &[Operation]) -> Vec<Anomaly> {
    let (mut anomalies, recovered) = Versions::recover(history);
    if let Some((versions, observations)) = recovered {
        anomalies.extend(order::check(history, &versions, observations));
    }
    anomalies
}
