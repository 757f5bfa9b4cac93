//! `rejects.jsonl`: every document that could not be stored, whole, with the reason.
//!
//! Workers and migrations may share the file, so each changes it only under a lock on its folder.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use dynaport_assess::id::id_text;
use dynaport_mongo::{Position, Record, Source};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Namespace, json};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Error, Findings, Observer};

/// Lines are written at each checkpoint, and sooner past this many bytes.
const BUFFER_BYTES: usize = 1024 * 1024;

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
        let place = source.locate(namespace, record.location);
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

/// Where a collection was going.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Destination {
    pub target: String,
    pub table: String,
    /// The id of the copy. A later copy into the same table replaces its lines.
    pub copy: String,
}

/// What tells one line's document from every other.
#[derive(Deserialize)]
struct Heading {
    #[serde(flatten)]
    destination: Destination,
    position: Position,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    reject: &'a Reject,
    #[serde(flatten)]
    destination: &'a Destination,
    position: &'a Position,
    /// As Extended JSON where that loses nothing, and otherwise as BSON in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bson: Option<String>,
}

pub(crate) struct Rejects {
    folder: PathBuf,
    path: PathBuf,
    /// For each of the job's collections.
    destinations: Vec<Destination>,
    unwritten: Vec<u8>,
}

impl Rejects {
    pub fn open(out: &Path, destinations: Vec<Destination>) -> Result<Self, Error> {
        let path = out.join("rejects.jsonl");
        let rejects = Self { folder: out.into(), path, destinations, unwritten: Vec::new() };
        rejects.tidy().map_err(Error::output(&rejects.path))?;
        Ok(rejects)
    }

    pub fn add(&mut self, collection: usize, reject: &Reject, record: &Record) -> Result<(), Error> {
        let document = Doc::parse(&record.bson)
            .ok()
            .map(|doc| json::to_text(doc.into()))
            .filter(|text| json::parse_document(text).is_ok_and(|bson| bson == record.bson))
            .and_then(|text| RawValue::from_string(text).ok());
        let bson = document.is_none().then(|| BASE64_STANDARD.encode(&record.bson));
        let (destination, position) = (&self.destinations[collection], &record.position);
        serde_json::to_writer(&mut self.unwritten, &Line { reject, destination, position, document, bson })
            .expect("a line has only text for keys");
        self.unwritten.push(b'\n');
        if self.unwritten.len() > BUFFER_BYTES { self.sync() } else { Ok(()) }
    }

    /// Makes the lines so far outlast a crash.
    pub fn sync(&mut self) -> Result<(), Error> {
        if !self.unwritten.is_empty() {
            self.append().map_err(Error::output(&self.path))?;
            self.unwritten.clear();
        }
        Ok(())
    }

    /// The catalog has the true count, since earlier runs and other workers may have had another `--out`.
    pub fn finish(mut self, count: u64, observer: &dyn Observer) -> Result<Findings<Reject>, Error> {
        self.sync()?;
        let listed = self.tidy().map_err(Error::output(&self.path))?;
        if listed.count < count {
            observer.warn(&format!(
                "{} lacks {} of the {count} rejected documents; another run or worker listed them in its own --out",
                self.path.display(),
                count - listed.count
            ));
        }
        Ok(Findings { count, file: (listed.count > 0).then_some(self.path), ..listed })
    }

    fn append(&self) -> io::Result<()> {
        let _lock = self.lock()?;
        let mut file = File::options().create(true).append(true).open(&self.path)?;
        // Another worker may have been killed in the middle of a line.
        if file.metadata()?.len() > 0 {
            file.write_all(b"\n")?;
        }
        file.write_all(&self.unwritten)?;
        file.sync_data()
    }

    /// Drops the lines of copies that these have replaced, and repeated ones. Gives those of these copies.
    fn tidy(&self) -> io::Result<Findings<Reject>> {
        let (mut findings, mut listed) = (Findings::default(), HashSet::new());
        if !self.path.exists() {
            return Ok(findings);
        }
        let _lock = self.lock()?;
        let lines = match File::open(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(findings),
            file => BufReader::new(file?).split(b'\n'),
        };
        let ours: HashMap<_, _> = self
            .destinations
            .iter()
            .map(|ours| ((ours.target.clone(), ours.table.clone()), &ours.copy))
            .collect();
        let draft = self.path.with_extension("tmp");
        let mut kept = BufWriter::new(File::create(&draft)?);
        for text in lines {
            let text = text?;
            // A line that a crash cut short lies past the checkpoint, so it will be written again.
            if serde_json::from_slice::<&RawValue>(&text).is_err() {
                continue;
            }
            if let Ok(heading) = serde_json::from_slice::<Heading>(&text)
                && let Some(&copy) = ours.get(&(heading.destination.target, heading.destination.table))
            {
                if *copy != heading.destination.copy || !listed.insert((copy, heading.position)) {
                    continue;
                }
                serde_json::from_slice(&text).into_iter().for_each(|reject| findings.note(reject));
            }
            kept.write_all(&text)?;
            kept.write_all(b"\n")?;
        }
        let kept = kept.into_inner()?;
        kept.sync_data()?;
        fs::rename(&draft, &self.path)?;
        if kept.metadata()?.len() == 0 {
            fs::remove_file(&self.path)?;
        }
        Ok(findings)
    }

    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let folder = File::open(&self.folder)?;
        folder.lock().map(|()| folder)
    }
}
