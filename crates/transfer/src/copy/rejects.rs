//! `rejects.jsonl`: every document that could not be stored, whole, with the reason.

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use dynaport_mongo::{Position, Record, Source};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Namespace, json};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::job::id_text;
use crate::journal::{Findings, Journal};
use crate::{Error, Observer};

/// A document that is not in the target, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reject {
    pub namespace: Namespace,
    /// As Extended JSON; unset if the document is too damaged to tell.
    #[serde(rename = "_id")]
    pub id: Option<String>,
    pub place: String,
    pub reason: String,
}

impl Reject {
    pub(crate) fn new(source: &Source, namespace: &Namespace, record: &Record, reason: String) -> Self {
        let place = source.locate(namespace, record.place);
        Self { namespace: namespace.clone(), id: id_text(&record.bson), place, reason }
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.namespace)?;
        self.id.iter().try_for_each(|id| write!(f, " _id {id}"))?;
        write!(f, " ({}): {}", self.place, self.reason)
    }
}

/// What tells one line's document from every other. Migrations under several prefixes can share the
/// file, so a namespace would not do.
#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Heading {
    table: String,
    position: Position,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    reject: &'a Reject,
    table: &'a str,
    position: &'a Position,
    /// As Extended JSON where that loses nothing, and otherwise as BSON in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bson: Option<String>,
}

pub(super) struct Rejects {
    journal: Journal,
    findings: Findings<Reject>,
    /// What an earlier run wrote. Those past its last checkpoint will be rejected again.
    listed: HashSet<Heading>,
}

impl Rejects {
    /// Keeps the lines of other tables and of the `resumed` ones, and drops those of the `fresh`.
    pub fn open(out: &Path, fresh: &HashSet<&str>, resumed: &HashSet<&str>) -> Result<Self, Error> {
        let path = out.join("rejects.jsonl");
        let (mut findings, mut listed) = (Findings::default(), HashSet::new());
        if path.exists() {
            let mut kept = Journal::replacing(path.with_extension("tmp"))?;
            for text in BufReader::new(File::open(&path).map_err(Error::output(&path))?).split(b'\n') {
                let text = text.map_err(Error::output(&path))?;
                // A line that a crash cut short lies past the checkpoint, so it will be written again.
                let Ok(whole) = serde_json::from_slice::<&RawValue>(&text) else { continue };
                match serde_json::from_slice::<Heading>(&text) {
                    Ok(heading) if fresh.contains(&*heading.table) => continue,
                    Ok(heading) if resumed.contains(&*heading.table) => {
                        serde_json::from_slice(&text).into_iter().for_each(|reject| findings.note(reject));
                        listed.insert(heading);
                    }
                    _ => {}
                }
                kept.append(&whole)?;
            }
            kept.sync()?;
            let replaced =
                if kept.path.exists() { fs::rename(&kept.path, &path) } else { fs::remove_file(&path) };
            replaced.map_err(Error::output(&path))?;
        }
        Ok(Self { journal: Journal::continuing(path), findings, listed })
    }

    pub fn add(&mut self, table: &str, reject: Reject, record: &Record) -> Result<(), Error> {
        if self.listed.contains(&Heading { table: table.into(), position: record.position.clone() }) {
            return Ok(());
        }
        let document = Doc::parse(&record.bson)
            .ok()
            .map(|doc| json::to_text(doc.into()))
            .filter(|text| json::parse_document(text).is_ok_and(|bson| bson == record.bson))
            .and_then(|text| RawValue::from_string(text).ok());
        let bson = document.is_none().then(|| BASE64_STANDARD.encode(&record.bson));
        self.journal.append(&Line { reject: &reject, table, position: &record.position, document, bson })?;
        self.findings.note(reject);
        Ok(())
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        self.journal.sync()
    }

    /// The catalog has the true count, since earlier runs may have had another `--out`.
    pub fn finish(self, count: u64, observer: &dyn Observer) -> Findings<Reject> {
        if self.findings.count < count {
            observer.warn(&format!(
                "{} lacks {} of the {count} rejected documents; an earlier run listed them in its own --out",
                self.journal.path.display(),
                count - self.findings.count
            ));
        }
        Findings { count, file: (self.findings.count > 0).then_some(self.journal.path), ..self.findings }
    }
}
