//! What is being asked of DynamoDB, for the retry rules, metrics and messages.

use std::fmt;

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
    DescribeStream GetShardIterator GetRecords
}

impl Operation {
    pub fn on(self, table: &str) -> RequestLabel<'_> {
        RequestLabel { operation: self, table }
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
}

impl fmt::Display for RequestLabel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.operation.name(), self.table)
    }
}
