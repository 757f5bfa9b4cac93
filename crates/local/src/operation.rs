//! The operations of DynamoDB and DynamoDB Streams that are answered here.

macro_rules! operations {
    ($($name:ident)*) => {
        /// An operation, named as in DynamoDB's API.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Operation {
            $($name,)*
        }

        impl Operation {
            fn named(name: &str) -> Option<Operation> {
                match name {
                    $(stringify!($name) => Some(Operation::$name),)*
                    _ => None,
                }
            }
        }
    };
}

operations! {
    CreateTable DeleteTable DescribeTable ListTables UpdateTable
    DescribeTimeToLive UpdateTimeToLive
    DescribeContinuousBackups UpdateContinuousBackups RestoreTableToPointInTime DescribeLimits
    ListTagsOfResource TagResource UntagResource
    GetItem BatchGetItem TransactGetItems Query Scan SearchVectors
    PutItem UpdateItem DeleteItem BatchWriteItem TransactWriteItems
    ExecuteStatement BatchExecuteStatement ExecuteTransaction
    ListStreams DescribeStream GetShardIterator GetRecords
}

impl Operation {
    /// Reads an `X-Amz-Target` header.
    pub(crate) fn from_target(target: &str) -> Option<Operation> {
        match target.split_once('.')? {
            ("DynamoDB_20120810" | "DynamoDBStreams_20120810", name) => Operation::named(name),
            _ => None,
        }
    }

    pub(crate) fn reads_items(self) -> bool {
        use Operation::*;
        matches!(self, GetItem | BatchGetItem | TransactGetItems | Query | Scan | SearchVectors)
    }

    /// Any PartiQL statement is taken for a write.
    pub(crate) fn writes_items(self) -> bool {
        use Operation::*;
        matches!(self, PutItem | UpdateItem | DeleteItem | BatchWriteItem | TransactWriteItems)
            || matches!(self, ExecuteStatement | BatchExecuteStatement | ExecuteTransaction)
    }

    pub(crate) fn defines_tables(self) -> bool {
        use Operation::*;
        matches!(
            self,
            CreateTable | DeleteTable | UpdateTable | UpdateTimeToLive | TagResource | UntagResource
        ) || self == UpdateContinuousBackups
    }

    /// How many items one request may name.
    pub(crate) fn max_entries(self) -> usize {
        match self {
            Operation::BatchWriteItem => 25,
            Operation::BatchGetItem | Operation::TransactGetItems | Operation::TransactWriteItems => 100,
            _ => 1,
        }
    }

    pub(crate) fn is_batch(self) -> bool {
        matches!(self, Operation::BatchWriteItem | Operation::BatchGetItem)
    }
}
