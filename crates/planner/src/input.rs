//! Reading the TOML files that people write: plans, workloads and prices.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::{Error, mistakes};

/// Room for a plan of 2,500 tables, the most that an account has by default, with 64 indexes each.
const MAX_BYTES: u64 = 64 * 1024 * 1024;

pub(crate) struct TomlFile {
    path: PathBuf,
    pub text: String,
}

impl TomlFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let read = || {
            let file = std::fs::File::open(path)?;
            if file.metadata()?.len() > MAX_BYTES {
                return Err(io::Error::other("it is over the limit of 64 MB"));
            }
            io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(file.take(MAX_BYTES))).map_err(
                |cause| match cause.kind() {
                    io::ErrorKind::InvalidData => io::Error::other("it is not UTF-8 text; save it as UTF-8"),
                    _ => cause,
                },
            )
        };
        Ok(Self {
            path: path.into(),
            text: read().map_err(|cause| Error::Read { path: path.into(), cause })?,
        })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            self.invalid(offset, mistakes::explain(&self.text, offset, error.message()))
        })
    }

    /// For a problem in the table whose heading is at `offset`. One that begins with a `key` is put on that key's line.
    pub fn invalid_table(&self, offset: usize, problem: String) -> Error {
        let key = problem.strip_prefix('`').and_then(|rest| Some(rest.split_once('`')?.0));
        let starts = self.text[offset..].match_indices('\n').map(|(end, _)| offset + end + 1);
        let mut in_table = starts.take_while(|&start| !self.text[start..].starts_with("[["));
        let own = in_table.find(|&start| self.text[start..].split(['=', '\n']).next().map(str::trim) == key);
        self.invalid(own.unwrap_or(offset), &problem)
    }

    pub fn invalid(&self, offset: usize, problem: impl ToString) -> Error {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Error::Invalid { path: self.path.clone(), line, problem: problem.to_string() }
    }
}
