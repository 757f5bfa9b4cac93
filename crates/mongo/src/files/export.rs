//! JSON exports: one file for each collection, with no indexes or options.

use dynaport_mql::{Namespace, json};

use super::input::{Input, decode};
use super::names::{self, DEFAULT_DATABASE, FileName, Role};
use super::outlet::{Outlet, Stop};
use super::{Inputs, two_files};
use crate::catalog::{self, Catalog};
use crate::collection::Description;
use crate::{Error, Place};

pub fn open(files: &[FileName], catalog: &mut Catalog) -> Result<Inputs, Error> {
    let mut inputs = Inputs::new();
    for file in files.iter().filter(|file| matches!(file.role, Role::Json | Role::Csv)) {
        let namespace = namespace_of(&file.stem);
        if catalog::is_internal(&namespace) {
            catalog.warn_left_out(&namespace);
        }
        if !catalog.wants(&namespace) {
            continue;
        }
        if file.role == Role::Csv {
            let problem = "CSV has lost the documents' types and nesting; use mongodump, or export as JSON";
            return Err(Error::at(file.path.display(), problem));
        }
        let input = Input::by_content(&file.path)?;
        if input.head(1)?.is_empty() {
            catalog.warn(format!("{} is empty, as a failed export would leave it", file.path.display()));
        }
        if let Some(earlier) = inputs.insert(namespace.clone(), input) {
            return Err(two_files(&namespace, &earlier.path, &file.path));
        }
        catalog.add(namespace, Description::default());
    }
    Ok(inputs)
}

fn namespace_of(stem: &str) -> Namespace {
    let qualified =
        stem.parse().ok().filter(|namespace: &Namespace| names::is_database_name(&namespace.database));
    qualified.unwrap_or_else(|| Namespace::new(DEFAULT_DATABASE, stem))
}

pub fn read(input: &Input, outlet: &mut Outlet) -> Result<(), Stop> {
    let text = decode(input.open()?);
    let mut place = Place::Line(1);
    for parsed in json::Documents::new(text) {
        let parsed = parsed.map_err(|error| match error {
            json::ReadError::Io(cause) => input.read_error(place, cause),
            json::ReadError::Syntax(error) => Error::BadInput(format!("{}, {error}", input.path.display())),
        })?;
        place = Place::Line(parsed.line);
        outlet.push(parsed.bson.into(), input, place)?;
    }
    Ok(())
}
