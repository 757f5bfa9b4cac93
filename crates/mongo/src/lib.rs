//! MongoDB's side of a migration: reading dumps, exports and live servers, and writing dumps.
//!
//! A [`Source`] lists its [`Collection`]s when it is opened, and streams their documents as raw BSON. Each
//! [`Record`] carries a [`Position`] that a later run can resume after. The [`workload`] module reads what
//! the application asks of those collections. A [`Replica`] tells what changes in any
//! [`LiveSource`], such as a MongoDB [`Cluster`].

mod catalog;
mod changes;
mod collection;
mod error;
mod files;
mod generated_id;
mod legacy;
mod live;
mod options;
mod position;
mod record;
mod record_ids;
mod replica;
mod selection;
mod source;
mod timeseries;
pub mod workload;
mod writer;

pub use changes::{Change, Cluster, ClusterTime, Edit, Event, Refusal, Token};
pub use collection::{Collection, CollectionKind};
pub use error::Error;
pub use live::checkup::{Check as SourceCheck, Verdict as SourceVerdict, checkup};
pub use options::{CsvOptions, FileType, OpenOptions};
pub use position::{Id, Position, Range, SeekPoint};
pub use record::{Batch, Record, RecordLocation, Slice};
pub use record_ids::RecordIds;
pub use replica::{ChangeStream, Changes, Feed, FoundDocuments, LiveSource, Replica};
pub use selection::Selection;
pub use source::{BatchSender, ReadScope, SliceRead, Source};
pub use writer::{CollectionWriter, DumpWriter};
