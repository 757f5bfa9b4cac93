//! One table's items as S3 objects: shuffled lines of DynamoDB JSON, in gzip.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use dynaport_layout::Schema;
use dynaport_template::import::{self, Load};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::S3Table;
use super::shuffler::Shuffler;
use crate::Error;

/// A loader works on many objects at once. It takes up to 50,000, of up to 5 GB each.
const USUAL_OBJECTS: u64 = 2000;
const SMALLEST_OBJECT: u64 = 32 << 20;
const MAX_OBJECT: u64 = 4 << 30;

pub(super) struct Objects {
    name: String,
    schema: Schema,
    folder: PathBuf,
    shuffler: Shuffler,
    items: u64,
    json_bytes: u64,
}

impl Objects {
    pub fn new(export: &Path, name: &str, schema: Schema) -> Self {
        let (folder, shuffler) = (export.join(import::TABLES).join(name), Shuffler::new(export));
        Self { name: name.into(), schema, folder, shuffler, items: 0, json_bytes: 0 }
    }

    pub fn push(&mut self, item_json: &[u8]) -> Result<(), Error> {
        let line = [br#"{"Item":"#, item_json, b"}"].concat();
        self.items += 1;
        self.json_bytes += line.len() as u64 + 1;
        self.shuffler.push(line).map_err(Error::output(&self.folder))
    }

    /// Writes the table's folder.
    pub fn finish(self) -> Result<S3Table, Error> {
        let Self { name, schema, folder, shuffler, items, json_bytes } = self;
        let length = (json_bytes / USUAL_OBJECTS).clamp(SMALLEST_OBJECT, MAX_OBJECT);
        let mut series = Series::new(folder.join(import::ITEMS), length);
        let write = || {
            fs::create_dir_all(&series.folder)?;
            fs::write(folder.join(import::DEFINITION), import::definition(&name, &schema))?;
            shuffler.drain(&mut |line| series.write(line))?;
            series.close()
        };
        write().map_err(Error::output(&folder))?;
        let (load, Series { objects, gzip_bytes, .. }) = (Load::of(&schema, items), series);
        Ok(S3Table { name, load, items, objects, json_bytes, gzip_bytes })
    }
}

/// Numbered files, each closed once it has taken so many bytes.
struct Series {
    folder: PathBuf,
    length: u64,
    open: Option<(GzEncoder<File>, u64)>,
    objects: u64,
    gzip_bytes: u64,
}

impl Series {
    fn new(folder: PathBuf, length: u64) -> Self {
        Self { folder, length, open: None, objects: 0, gzip_bytes: 0 }
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let (object, taken) = match &mut self.open {
            Some(open) => open,
            none => {
                let file = File::create(self.folder.join(format!("{:05}.json.gz", self.objects)))?;
                none.insert((GzEncoder::new(file, Compression::new(3)), 0))
            }
        };
        object.write_all(line)?;
        object.write_all(b"\n")?;
        *taken += line.len() as u64 + 1;
        if *taken >= self.length { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> io::Result<()> {
        let Some((object, _)) = self.open.take() else { return Ok(()) };
        let file = object.finish()?;
        self.objects += 1;
        self.gzip_bytes += file.metadata()?.len();
        file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_end_between_lines_and_none_is_empty() {
        let folder = tempfile::tempdir().unwrap();
        let mut series = Series::new(folder.path().into(), 6);
        ["ab", "cd", "efghijk"].iter().for_each(|line| series.write(line.as_bytes()).unwrap());
        series.close().unwrap();
        let read =
            |name| io::read_to_string(flate2::read::GzDecoder::new(File::open(folder.path().join(name))?));
        assert_eq!(
            ["00000.json.gz", "00001.json.gz"].map(|name| read(name).unwrap()),
            ["ab\ncd\n", "efghijk\n"]
        );
        assert_eq!((series.objects, fs::read_dir(folder.path()).unwrap().count()), (2, 2));
    }
}
