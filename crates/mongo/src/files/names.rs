//! How files are named after collections, and collections after files.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha1::{Digest, Sha1};

use super::compression::Compression;
use super::path::FilePath;

/// The database of a file that names none, as in mongoimport.
pub const DEFAULT_DATABASE: &str = "test";

/// The longest stem that leaves room for `.metadata.json.gz` in a file name of 255 bytes.
const MAX_STEM: usize = 238;
/// A longer stem is cut here, and ends with an escaped `$` and a hash.
const CUT_AT: usize = 208;
const CUT_MARK: &str = "%24";

/// What a URL query escapes, as mongodump does. A space becomes `+` afterwards.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');

const NOT_IN_DATABASE_NAMES: [char; 7] = ['/', '\\', '.', ' ', '"', '$', '\0'];

/// What a file holds, going by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Bson,
    Metadata,
    Prelude,
    Archive,
    /// A zip or a tar.
    Bundle,
    Json,
    Csv,
    Tsv,
    Other,
}

const EXTENSIONS: [(&str, FileKind); 15] = [
    (".bson", FileKind::Bson),
    // mongorestore takes this for BSON too.
    (".bin", FileKind::Bson),
    (".metadata.json", FileKind::Metadata),
    (".archive", FileKind::Archive),
    (".json", FileKind::Json),
    (".jsonl", FileKind::Json),
    (".ndjson", FileKind::Json),
    (".csv", FileKind::Csv),
    (".tsv", FileKind::Tsv),
    (".zip", FileKind::Bundle),
    (".tar", FileKind::Bundle),
    (".tgz", FileKind::Bundle),
    (".tbz2", FileKind::Bundle),
    (".txz", FileKind::Bundle),
    (".tzst", FileKind::Bundle),
];

#[derive(Clone, Debug)]
pub struct FileName {
    pub path: FilePath,
    /// The name without its extensions, still escaped.
    pub stem: String,
    pub role: FileKind,
    pub compression: Option<Compression>,
}

impl FileName {
    pub fn parse(path: &FilePath) -> Self {
        let name = path.name();
        let unpacked = Compression::EXTENSIONS
            .iter()
            .find_map(|&(extension, compression)| Some((strip_extension(&name, extension)?, compression)));
        let (name, compression) = (unpacked.map_or(&*name, |(name, _)| name), unpacked.map(|(_, how)| how));
        let known =
            EXTENSIONS.iter().find_map(|&(extension, role)| Some((strip_extension(name, extension)?, role)));
        let (stem, role) = match known {
            _ if name == "prelude.json" => (name, FileKind::Prelude),
            Some(known) => known,
            None => (name, FileKind::Other),
        };
        Self { path: path.clone(), stem: stem.into(), role, compression }
    }
}

fn strip_extension<'a>(name: &'a str, extension: &str) -> Option<&'a str> {
    let (stem, found) = name.split_at_checked(name.len().checked_sub(extension.len())?)?;
    (found.eq_ignore_ascii_case(extension) && !stem.is_empty()).then_some(stem)
}

/// What operating systems and tools leave in folders: `._orders.bson`, `.git`, a volume's `lost+found`, and Excel's
/// lock file `~$orders.csv`.
pub fn is_clutter(name: &str, is_folder: bool) -> bool {
    match is_folder {
        true => name.starts_with('.') || matches!(name, "lost+found" | "__MACOSX"),
        false => ["._", "~$", ".~lock."].iter().any(|prefix| name.starts_with(prefix)),
    }
}

/// The stem of a collection's files.
pub fn stem_of(collection: &str) -> String {
    let escaped = utf8_percent_encode(collection, ESCAPED).to_string().replace(' ', "+");
    if escaped.len() <= MAX_STEM {
        return escaped;
    }
    format!("{}{CUT_MARK}{}", &escaped[..CUT_AT], URL_SAFE_NO_PAD.encode(Sha1::digest(collection)))
}

/// The collection that a stem stands for, unless it was cut.
pub fn collection_of(stem: &str) -> Option<String> {
    let is_cut = stem.len() == MAX_STEM && stem.as_bytes()[CUT_AT..].starts_with(CUT_MARK.as_bytes());
    (!is_cut).then(|| percent_decode_str(&stem.replace('+', " ")).decode_utf8_lossy().into_owned())
}

pub fn is_database_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(NOT_IN_DATABASE_NAMES)
}

/// The folder of a database: its name, with anything that MongoDB would refuse there escaped.
pub fn folder_of(database: &str) -> String {
    const REFUSED: &AsciiSet = &CONTROLS.add(b'/').add(b'\\').add(b'.').add(b' ').add(b'"').add(b'$');
    match database {
        "" => DEFAULT_DATABASE.into(),
        name if is_database_name(name) => name.into(),
        name => utf8_percent_encode(name, REFUSED).to_string(),
    }
}
