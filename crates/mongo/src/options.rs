//! What the user may say about a source on disk.

use std::path::PathBuf;

use dynaport_mql::Namespace;
use dynaport_mql::json::Dialect;

use crate::Error;

#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// Unset, each JSON export is taken to be in the dialect that its values show.
    pub json_dialect: Option<Dialect>,
    /// The folder for the command's own files. If it lies inside the source, it is no part of it.
    pub output: Option<PathBuf>,
    /// For exports or one database of a dump, in place of what the names of their files and folder say.
    pub database: Option<String>,
    /// For a single export or a stream.
    pub collection: Option<String>,
    /// Unset, each export is of the type that its name or its first bytes show.
    pub file_type: Option<FileType>,
    pub csv: CsvOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileType {
    Json,
    Csv,
    Tsv,
}

/// mongoimport's options for CSV and TSV.
#[derive(Clone, Debug, Default)]
pub struct CsvOptions {
    /// The columns of a file that has no header.
    pub fields: Vec<String>,
    /// An empty cell gives no field, instead of an empty string.
    pub ignores_blanks: bool,
    /// The columns `tags.0` and `tags.1` make an array, instead of a document.
    pub has_array_indexes: bool,
}

impl OpenOptions {
    pub(crate) fn check_names(&self) -> Result<(), Error> {
        match (&self.database, &self.collection) {
            (Some(name), _) if !Namespace::is_valid_database(name) => {
                Err(Error::at("--db", format!("MongoDB allows no database to be called `{name}`")))
            }
            (_, Some(name)) if !Namespace::new("", name).has_valid_collection() => {
                Err(Error::at("--collection", format!("MongoDB allows no collection to be called `{name}`")))
            }
            _ => Ok(()),
        }
    }

    /// A reader takes the names that it uses. One that is left would otherwise be ignored.
    pub(crate) fn check_names_were_used(&self, source: &str) -> Result<(), Error> {
        let problem = match (&self.database, &self.collection) {
            (None, None) => return Ok(()),
            (Some(_), _) => {
                "--db names the database of exports or of one database's folder; to select, use --ns"
            }
            (_, Some(_)) => {
                "--collection names the collection of one export or a stream; to select, use --ns"
            }
        };
        Err(Error::at(source, problem))
    }
}
