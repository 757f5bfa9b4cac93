//! A JSON export, and what reading it had to guess or approximate.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use dynaport_mql::json::{self, Approximation, Dialect};

use super::input::{Input, decode};
use super::slice_writer::{ReadStop, SliceWriter};
use crate::{Error, RecordLocation};

/// For each kind, how many values there were, and the line of the first one's document.
type Approximations = BTreeMap<Approximation, (u64, u64)>;

pub struct JsonFile {
    input: Input,
    /// It is detected only once a value's type depends on it.
    dialect: Arc<OnceLock<Option<Dialect>>>,
    /// Those of the read that found most. Every read starts at the top of the file.
    approximations: Mutex<Approximations>,
}

impl JsonFile {
    pub fn new(input: Input, stated: Option<Dialect>) -> Self {
        let dialect = stated.map(|dialect| OnceLock::from(Some(dialect))).unwrap_or_default();
        Self { input, dialect: dialect.into(), approximations: Mutex::default() }
    }

    pub fn read(&self, slice_writer: &mut SliceWriter) -> Result<(), ReadStop> {
        let (input, dialect, again) = (&self.input, self.dialect.clone(), self.input.clone());
        let dialect = move || dialect.get_or_init(|| dialect_of(&again)).unwrap_or(Dialect::Current);
        let (mut location, mut found) = (RecordLocation::Line(1), Approximations::new());
        for parsed in documents(input)?.in_dialect(dialect) {
            let parsed = parsed.map_err(|error| match error {
                json::ReadError::Io(cause) => input.read_error(location, cause),
                json::ReadError::Syntax(error) => {
                    Error::BadInput(format!("{}, {error}", input.path.display()))
                }
            })?;
            for kind in parsed.approximations {
                let here = found.entry(kind).or_insert((0, parsed.line));
                here.0 += 1;
                let mut all = self.approximations.lock().unwrap_or_else(PoisonError::into_inner);
                all.entry(kind).and_modify(|most| *most = (*most).max(*here)).or_insert(*here);
            }
            location = RecordLocation::Line(parsed.line);
            slice_writer.push(parsed.bson.into(), input, location)?;
        }
        Ok(())
    }

    pub fn guesses(&self) -> Vec<String> {
        let path = self.input.path.display();
        let dialect = (self.dialect.get() == Some(&None)).then(|| {
            format!(
                "{path}: a value such as {{\"$regex\": …, \"$options\": …}} is read as a document, as mongoimport \
                 reads it. If a tool from before MongoDB 4.2 wrote the file, give --json-dialect legacy"
            )
        });
        let approximations = self.approximations.lock().unwrap_or_else(PoisonError::into_inner);
        let approximated = approximations.iter().map(|(kind, (count, line))| {
            format!("{path}, line {line}: {kind}, as by mongoimport ({count} in this file)")
        });
        dialect.into_iter().chain(approximated).collect()
    }
}

fn documents(input: &Input) -> Result<json::Documents<impl Read + use<>>, Error> {
    Ok(json::Documents::new(decode(input.open()?)).approximating())
}

/// `None` if the file cannot be read. Reading its documents reports that error.
fn dialect_of(input: &Input) -> Option<Dialect> {
    documents(input).ok()?.detect_dialect()
}
