//! An `aggregate` that begins with `$changeStream`.

use super::Result;
use super::arguments::Arguments;
use super::concerns::{ReadConcernLevel, timestamp};
use super::parser::CommandParser;
use crate::pipeline::{Pipeline, Stage, not_first};
use crate::raw::{Doc, DocBuf, Value};
use crate::{Aggregation, Code, Error, Namespace, Scope};

pub(super) const STAGE: &str = "$changeStream";
const SPLIT: &str = "$changeStreamSplitLargeEvent";

const OPTIONS: [&str; 7] = [
    "resumeAfter",
    "startAfter",
    "startAtOperationTime",
    "fullDocument",
    "fullDocumentBeforeChange",
    "allChangesForCluster",
    "showExpandedEvents",
];
/// MongoDB's own tools use these.
const REFUSED_OPTIONS: [&str; 4] =
    ["showSystemEvents", "showMigrationEvents", "showRawUpdateDescription", "allowToRunOnConfigDB"];

/// What a change stream is asked for. The default is the events as they come, from now.
#[derive(Clone, Debug, Default)]
pub struct WatchOptions {
    pub start: WatchStart,
    pub full_document: Image,
    pub full_document_before_change: Image,
    /// `showExpandedEvents`.
    pub is_expanded: bool,
    /// Whether an event of over 16 MB is sent in fragments.
    pub splits_events: bool,
    /// The stages that the events pass through.
    pub aggregation: Aggregation,
}

#[derive(Clone, Debug, Default)]
pub enum WatchStart {
    #[default]
    Now,
    ResumeAfter(DocBuf),
    /// The same, but it can pass an invalidation.
    StartAfter(DocBuf),
    AtOperationTime(u64),
}

/// Whether an event has a version of its document, beyond what an insert or a replacement always has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Image {
    #[default]
    Off,
    /// As it is when the event is read.
    Lookup,
    WhenAvailable,
    Required,
}

#[derive(Clone, Debug)]
pub struct Watch {
    /// [`Namespace::without_collection`] for a database, and that of `admin` for everything.
    pub namespace: Namespace,
    pub options: WatchOptions,
    pub batch_size: Option<u64>,
}

impl WatchOptions {
    /// Fails unless each stage makes at most one event of each.
    pub fn stages(&self, scope: &Scope) -> Result<Vec<Stage>> {
        let stages = Pipeline::parse(&self.aggregation.pipeline, scope)?.stages;
        match stages
            .iter()
            .find(|stage| !matches!(stage, Stage::Match(_) | Stage::Reshape(_) | Stage::Redact(_)))
        {
            Some(stage) => {
                let message =
                    format!("{} is not permitted in a $changeStream pipeline", stage.names().concat());
                Err(Error::new(Code::IllegalOperation, message))
            }
            None => Ok(stages),
        }
    }
}

pub(super) fn parse(
    parser: &CommandParser<'_>,
    namespace: Namespace,
    mut aggregation: Aggregation,
) -> Result<Watch> {
    let first = aggregation.pipeline.remove(0);
    if first.as_doc().fields().count() > 1 {
        return Err(Error::new(
            Code(40323),
            "A pipeline stage specification object must contain exactly one field.",
        ));
    }
    let given = first.get(STAGE).and_then(Value::as_document);
    let given = given
        .ok_or_else(|| Error::new(Code(6188500), "$changeStream stage expects a document as argument"))?;
    check_names(given)?;
    let given = Arguments::new(STAGE, given);
    check_namespace(&namespace, given.strict_boolean("allChangesForCluster")? == Some(true))?;
    if parser.transaction.is_some() {
        return Err(Error::new(
            Code::OperationNotSupportedInTransaction,
            "$changeStream cannot be used in a transaction",
        ));
    }
    let names_level =
        parser.arguments.document("readConcern")?.is_some_and(|concern| concern.get("level").is_some());
    if names_level && parser.read.level != ReadConcernLevel::Majority {
        return Err(Error::new(Code::InvalidOptions, "$changeStream takes no read concern but majority"));
    }
    let token = |name| Ok::<_, Error>(given.document(name)?.map(DocBuf::from));
    let time = given.value("startAtOperationTime").map(|_| timestamp(given.body(), "startAtOperationTime"));
    let start = match (token("resumeAfter")?, token("startAfter")?, time.transpose()?.flatten()) {
        (None, None, None) => WatchStart::Now,
        (Some(token), None, None) => WatchStart::ResumeAfter(token),
        (None, Some(token), None) => WatchStart::StartAfter(token),
        (None, None, Some(time)) => WatchStart::AtOperationTime(time),
        (Some(_), Some(_), _) => {
            return Err(Error::new(Code(50865), "Do not specify both 'resumeAfter' and 'startAfter'"));
        }
        _ => {
            return Err(Error::new(
                Code(40674),
                "Only one type of resume option is allowed, but multiple were found",
            ));
        }
    };
    let splits_events = aggregation.pipeline.pop_if(|last| last.get(SPLIT).is_some()).is_some();
    if aggregation.pipeline.iter().any(|stage| stage.get(STAGE).is_some()) {
        return Err(not_first(STAGE));
    }
    let options = WatchOptions {
        start,
        full_document: image(given, "fullDocument", "default")?,
        full_document_before_change: image(given, "fullDocumentBeforeChange", "off")?,
        is_expanded: given.strict_boolean("showExpandedEvents")? == Some(true),
        splits_events,
        aggregation,
    };
    Ok(Watch { namespace, options, batch_size: parser.first_batch_size()? })
}

fn check_names(given: Doc<'_>) -> Result<()> {
    for (name, value) in given.fields() {
        let name = &*String::from_utf8_lossy(name);
        if REFUSED_OPTIONS.contains(&name) && crate::options::is_true(value) {
            return Err(Error::not_implemented(format_args!("the option `{name}` of $changeStream")));
        } else if !OPTIONS.contains(&name) && !REFUSED_OPTIONS.contains(&name) {
            return Err(Error::new(
                Code::IDLUnknownField,
                format!("BSON field '$changeStream.{name}' is an unknown field."),
            ));
        }
    }
    Ok(())
}

fn check_namespace(namespace: &Namespace, is_of_everything: bool) -> Result<()> {
    if is_of_everything && *namespace != Namespace::without_collection("admin") {
        let message = "A $changeStream with 'allChangesForCluster:true' may only be opened on the 'admin' database, and with no collection name";
        Err(Error::new(Code::InvalidOptions, message))
    } else if !is_of_everything && namespace.is_internal() {
        Err(Error::new(
            Code::InvalidNamespace,
            format!("$changeStream may not be opened on the internal namespace {namespace}"),
        ))
    } else {
        Ok(())
    }
}

fn image(given: Arguments<'_>, name: &str, off: &str) -> Result<Image> {
    match given.text(name)?.filter(|mode| *mode != off) {
        None => Ok(Image::Off),
        Some("updateLookup") if name == "fullDocument" => Ok(Image::Lookup),
        Some("whenAvailable") => Ok(Image::WhenAvailable),
        Some("required") => Ok(Image::Required),
        Some(other) => {
            let message = format!(
                "Enumeration value '{other:.100}' for field '$changeStream.{name}' is not a valid value."
            );
            Err(Error::new(Code::BadValue, message))
        }
    }
}
