//! JSON exports: one file for each collection, with no indexes or options.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use dynaport_mql::Namespace;
use dynaport_mql::json::{self, Dialect};

use super::input::{Input, decode};
use super::names::{self, DEFAULT_DATABASE, FileName};
use super::slice_writer::{ReadStop, SliceWriter};
use super::{Inputs, two_files};
use crate::catalog::CollectionList;
use crate::collection::CollectionSpec;
use crate::{Error, RecordLocation};

pub const NO_CSV: &str = "CSV has lost the documents' types and nesting; use mongodump, or export as JSON";

pub struct Exports {
    pub inputs: Inputs,
    /// Each file's dialect. It is detected only once a value's type depends on it.
    dialects: BTreeMap<PathBuf, Arc<OnceLock<Option<Dialect>>>>,
}

impl Exports {
    pub fn open(files: &[&FileName], catalog: &mut CollectionList) -> Result<Self, Error> {
        let (mut inputs, mut dialects) = (Inputs::new(), BTreeMap::new());
        for file in files {
            let namespace = namespace_of(&file.stem);
            if namespace.is_internal() && catalog.is_selected(&namespace) {
                catalog.warn_left_out(&namespace);
            }
            if !catalog.wants(&namespace) {
                continue;
            }
            let input = Input::by_content(&file.path)?;
            if input.head(1)?.is_empty() {
                catalog.warn(format!("{} is empty, as a failed export would leave it", file.path.display()));
            }
            if let Some(earlier) = inputs.insert(namespace.clone(), input) {
                return Err(two_files(&namespace, &earlier.path, &file.path));
            }
            let stated = catalog.options.json_dialect.map(|dialect| OnceLock::from(Some(dialect)));
            dialects.insert(file.path.clone(), Arc::new(stated.unwrap_or_default()));
            catalog.add(namespace, CollectionSpec::default());
        }
        Ok(Self { inputs, dialects })
    }

    pub fn read(&self, input: &Input, slice_writer: &mut SliceWriter) -> Result<(), ReadStop> {
        let (dialect, again) = (self.dialects[&input.path].clone(), input.clone());
        let dialect = move || dialect.get_or_init(|| dialect_of(&again)).unwrap_or(Dialect::Current);
        let mut location = RecordLocation::Line(1);
        for parsed in json::Documents::new(decode(input.open()?)).in_dialect(dialect) {
            let parsed = parsed.map_err(|error| match error {
                json::ReadError::Io(cause) => input.read_error(location, cause),
                json::ReadError::Syntax(error) => {
                    Error::BadInput(format!("{}, {error}", input.path.display()))
                }
            })?;
            location = RecordLocation::Line(parsed.line);
            slice_writer.push(parsed.bson.into(), input, location)?;
        }
        Ok(())
    }

    pub fn guesses(&self) -> Vec<String> {
        let unknown = self.dialects.iter().filter(|(_, dialect)| dialect.get() == Some(&None));
        let guess = |(path, _): (&PathBuf, _)| {
            format!(
                "{}: a value such as {{\"$regex\": …, \"$options\": …}} is read as a document, as mongoimport \
                 reads it. If a tool from before MongoDB 4.2 wrote the file, give --json-dialect legacy",
                path.display()
            )
        };
        unknown.map(guess).collect()
    }
}

/// `None` if the file cannot be read. Reading its documents reports that error.
fn dialect_of(input: &Input) -> Option<Dialect> {
    json::Documents::new(decode(input.open().ok()?)).detect_dialect()
}

pub fn namespace_of(stem: &str) -> Namespace {
    let qualified =
        stem.parse().ok().filter(|namespace: &Namespace| names::is_database_name(&namespace.database));
    qualified.unwrap_or_else(|| Namespace::new(DEFAULT_DATABASE, stem))
}
