//! Names a file that cannot be read for what it is, with the command that converts it.

use super::folder::Folder;
use super::input::Input;
use crate::Error;

const SPREADSHEET: &str = "a spreadsheet; save each sheet as CSV, or run `soffice --convert-to csv FILE`";
const WEB_PAGE: &str = "a web page, such as a failed download leaves; download the file again";
const PGP: &str = "encrypted; pipe `gpg --decrypt FILE` in, and name `-`";
const UTF16: &str = "UTF-16 without a byte-order mark; convert it with `iconv -f UTF-16LE -t UTF-8 FILE`";
const PICTURE: &str = "a picture, and holds no data to read";

const BY_MAGIC: &[(&[u8], &str)] = &[
    (b"7z\xBC\xAF\x27\x1C", "a 7-Zip archive; unpack it with `7z x FILE`"),
    (b"Rar!\x1A\x07", "a RAR archive; unpack it with `unrar x FILE`"),
    (b"\x04\x22\x4D\x18", "compressed with LZ4; unpack it with `lz4 -d FILE`"),
    (b"\xFF\x06\0\0", "compressed with Snappy or S2; unpack it with `s2d FILE`"),
    (b"\x1F\x9D", "compressed with compress; unpack it with `uncompress FILE`"),
    (b"\x1F\x8B\x08", "compressed with gzip once more than its name says; unpack it with `gzip -dc FILE`"),
    (b"PK\x03\x04", "a zip that was compressed again or renamed; pipe `gzip -dcf FILE` in, and name `-`"),
    (b"\xD0\xCF\x11\xE0", SPREADSHEET),
    (
        b"SQLite format 3\0",
        "an SQLite database; export a table with `sqlite3 -json FILE 'select * from TABLE'`",
    ),
    (b"PAR1\x15", "Parquet; convert it with `duckdb -c \"copy (from 'NAME.parquet') to 'NAME.json'\"`"),
    (b"Obj\x01", "Avro; convert it with `avro-tools tojson FILE`"),
    (b"PGDMP\x01", "a dump of PostgreSQL; restore it with `pg_restore FILE`, and export its tables as CSV"),
    (b"age-encryption.org/", "encrypted; pipe `age --decrypt FILE` in, and name `-`"),
    (b"Salted__", "encrypted; pipe `openssl enc -d -CIPHER -in FILE` in, and name `-`"),
    (b"-----BEGIN PGP MESSAGE", PGP),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the file itself with `git lfs pull`"),
    (b"<!DOCTYPE html", WEB_PAGE),
    (b"<!doctype html", WEB_PAGE),
    (b"<html", WEB_PAGE),
    (
        b"<?xml",
        "XML; if a download failed, repeat it, and otherwise convert it with `yq -p xml -o json FILE`",
    ),
    (
        b"\xFF\xFEm\0",
        "an archive that PowerShell's `>` has ruined by saving it as text; dump again with `mongodump --archive=FILE`",
    ),
    (b"{\0\"\0", UTF16),
    (b"[\0{\0", UTF16),
    (b"%PDF-", "a PDF, and holds no data to read"),
    (b"\x89PNG", PICTURE),
    (b"\xFF\xD8\xFF", PICTURE),
];

/// For those that have no magic number.
const BY_ENDING: &[(&str, &str)] = &[
    (".gpg", PGP),
    (".pgp", PGP),
    (".br", "compressed with Brotli; unpack it with `brotli -d FILE`"),
    (".lzma", "compressed with LZMA; unpack it with `unlzma FILE`"),
    (".xlsx", SPREADSHEET),
    (".ods", SPREADSHEET),
    (".sql", "SQL; load it into its database, and export the tables as CSV"),
    (
        ".wt",
        "one of a server's own files; run `mongod --dbpath` on a copy of its folder, and name that server's URI",
    ),
    (".toml.txt", "TOML under a name that an editor gave it; take `.txt` off the name"),
];

/// What the file is and how to convert it, if it is known.
pub fn describe(input: &Input) -> Option<String> {
    let (head, name) = (input.head(32).ok()?, input.path.name().to_ascii_lowercase());
    let by_ending = BY_ENDING.iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, what)| what);
    // A table whose first column begins with `m` starts like the ruined archive.
    let is_text = head.starts_with(b"\xFF\xFE") && head.get(5) == Some(&0) && head[4].is_ascii();
    let by_magic =
        BY_MAGIC.iter().find(|(magic, _)| !is_text && head.starts_with(magic)).map(|(_, what)| what);
    by_ending.or(by_magic).map(|what| sentence(input, what))
}

pub fn refusal(input: &Input) -> Option<Error> {
    describe(input).map(|what| Error::at(input.path.display(), what))
}

/// Excel's and LibreOffice's files are zips.
pub fn of_zip<'a>(input: &Input, mut names: impl Iterator<Item = &'a str>) -> Option<Error> {
    let is_spreadsheet =
        names.any(|name| name.starts_with("xl/workbook.") || name == "META-INF/manifest.xml");
    is_spreadsheet.then(|| Error::at(input.path.display(), sentence(input, SPREADSHEET)))
}

/// A copy of a server's disk, which is what a snapshot from Atlas or Ops Manager holds.
pub fn of_folder(folder: &Folder) -> Option<Error> {
    let is_servers =
        |name: &str| matches!(name, "WiredTiger" | "WiredTiger.wt" | "_mdb_catalog.wt" | "local.ns");
    folder.files.iter().any(|file| is_servers(&file.stem)).then(|| {
        let problem = "these are a server's own files; run `mongod --dbpath FOLDER` of the same version on an \
                       unpacked copy, and name that server's URI";
        Error::at(folder.path.display(), problem)
    })
}

fn sentence(input: &Input, what: &str) -> String {
    format!("this is {}", what.replace("FILE", &input.quoted()))
}
