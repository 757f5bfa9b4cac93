//! What is being asked of DynamoDB, for the retry rules, metrics and messages.

use std::fmt;
use std::time::Duration;

macro_rules! operations {
    ($($name:ident)*) => {
        /// An operation, named as in DynamoDB's API.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Operation {
            $($name,)*
        }

        impl Operation {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The header `x-amz-target` of a request for items.
            pub fn target(self) -> &'static str {
                match self {
                    $(Self::$name => concat!("DynamoDB_20120810.", stringify!($name)),)*
                }
            }
        }
    };
}

operations! {
    GetItem BatchGetItem TransactGetItems Query Scan
    PutItem UpdateItem DeleteItem BatchWriteItem TransactWriteItems
    CreateTable DeleteTable DescribeTable UpdateTable ListTagsOfResource DescribeTimeToLive UpdateTimeToLive
    TagResource DescribeContinuousBackups UpdateContinuousBackups RestoreTableToPointInTime ListTables DescribeLimits
    ListStreams DescribeStream GetShardIterator GetRecords
}

impl Operation {
    pub fn on(self, table: &str) -> RequestLabel<'_> {
        RequestLabel { operation: self, table, partition: None }
    }

    /// How long the first attempt at a read waits for its reply. Sending it again is cheaper than waiting out a server
    /// that has stalled.
    pub fn first_timeout(self) -> Option<Duration> {
        use Operation::*;
        match self {
            GetItem => Some(Duration::from_secs(2)),
            BatchGetItem | TransactGetItems | Query => Some(Duration::from_secs(5)),
            _ => None,
        }
    }

    /// These are the operations that a [`Deadline`](crate::Deadline) governs.
    pub fn writes_items(self) -> bool {
        use Operation::*;
        matches!(self, PutItem | UpdateItem | DeleteItem | BatchWriteItem | TransactWriteItems)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestLabel<'a> {
    pub operation: Operation,
    /// The first, if it names several.
    pub table: &'a str,
    /// The partition key, if it has only one.
    pub partition: Option<&'a str>,
}

impl<'a> RequestLabel<'a> {
    pub fn at(self, partition: &'a str) -> Self {
        Self { partition: Some(partition), ..self }
    }
}

impl fmt::Display for RequestLabel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.operation.name(), self.table)
    }
}
